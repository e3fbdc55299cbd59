"""The page of `explain --html` in a real browser. `make test-browser` runs these, with GRAPHLAUNCH set to the tool."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

RECORDED = Path(__file__).resolve().parents[1] / "explain/recorded"
OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="session")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)


@pytest.fixture
def open_page(browser, tmp_path):
    errors = []

    def open_page(trace, width=1200, **options):
        if trace == "training":
            if "TRACES_DIR" not in os.environ:
                pytest.skip("needs TRACES_DIR")
            path = Path(os.environ["TRACES_DIR"]) / "training.json.gz"
        else:
            path = RECORDED / f"{trace}.json.gz"
        html = tmp_path / "page.html"
        subprocess.run([os.environ["GRAPHLAUNCH"], "explain", path, "--html", html], check=True, capture_output=True)
        page = browser.new_page(viewport={"width": width, "height": 700}, **options)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(html.as_uri())
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not errors


def view(page):
    return page.evaluate("[from, to]")


def length(page):
    return page.evaluate("to - from")


def canvas_box(page):
    page.locator("canvas").scroll_into_view_if_needed()
    return page.locator("canvas").bounding_box()


def is_inside_window(page, selector):
    box, window = page.locator(selector).bounding_box(), page.viewport_size
    return 0 <= box["x"] <= window["width"] - box["width"] and 0 <= box["y"] <= window["height"] - box["height"]


def test_the_keyboard_chooses_a_finding_and_passes_through_its_card(open_page):
    page = open_page("gpu-full")
    page.evaluate("swallowed = []; addEventListener('keydown', (key) => key.defaultPrevented && swallowed.push(key.key))")
    for key in ("Tab", "Control+c", "Tab", "Space"):
        page.keyboard.press(key)
    assert "gpu-bound" in page.locator("[aria-pressed=true]").inner_text()
    for _ in range(5):
        page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.tagName") == "CANVAS"
    for key in ("Control+c", "Tab"):
        page.keyboard.press(key)
    assert page.evaluate("[document.activeElement.tagName, swallowed]") == ["BUTTON", []]


def test_the_keyboard_moves_zooms_and_reads_the_timeline(open_page):
    page = open_page("launch-bound")
    page.locator("canvas").focus()
    start, whole = view(page)[0], length(page)
    page.keyboard.press("ArrowRight")
    assert view(page)[0] == pytest.approx(start + whole / 5)
    page.keyboard.press("+")
    assert length(page) == pytest.approx(whole / 2)
    for key in ("ArrowDown", "ArrowDown", "n"):
        page.keyboard.press(key)
    assert "threads" in page.locator("#tip").inner_text() and is_inside_window(page, "#tip")
    page.keyboard.press("ArrowLeft")
    assert page.locator("#tip").is_hidden()


def test_dragging_stops_at_the_end_of_the_trace(open_page):
    page = open_page("copy-engine")
    page.click("#whole")
    box = canvas_box(page)
    for _ in range(4):
        page.mouse.move(box["x"] + 200, box["y"] + 40)
        page.mouse.down()
        page.mouse.move(box["x"] + 1000, box["y"] + 40)
        page.mouse.up()
    assert view(page)[0] == pytest.approx(-length(page) / 10)


def test_two_fingers_zoom_and_one_moves(open_page):
    page = open_page("launch-bound", width=400, has_touch=True)
    session, y = page.context.new_cdp_session(page), canvas_box(page)["y"] + 40

    def touch(*moments):
        for number, places in enumerate([*moments, []]):
            kind = "touchEnd" if not places else "touchMove" if number else "touchStart"
            points = [{"x": x, "y": y, "id": finger} for finger, x in enumerate(places)]
            session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})

    whole = length(page)
    touch([220, 260], [200, 280], [160, 320])
    assert length(page) < whole / 2
    start = view(page)[0]
    touch([300], [250], [200])
    assert view(page)[0] > start


@pytest.mark.parametrize("trace", ["pytorch-profiler", "training"])
def test_a_narrow_window_splits_no_number_and_does_not_scroll_sideways(open_page, trace):
    page = open_page(trace, width=400)
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    split = page.evaluate(r"""() => {
        const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), split = [], range = new Range();
        for (let node; (node = walker.nextNode()); ) {
            if (node.parentElement.closest("script, code, .words button")) continue;
            for (const number of node.data.matchAll(/(?<=^|\s)[\d.]+(\s(µs|ms|s))?(?=$|\s)/g)) {
                range.setStart(node, number.index), range.setEnd(node, number.index + number[0].length);
                if (new Set([...range.getClientRects()].map((box) => box.top)).size > 1) split.push(number[0]);
            }
        }
        return split;
    }""")
    assert split == [] and "`" not in page.locator("body").inner_text()


def test_a_tooltip_stays_in_the_window_and_goes_when_the_view_changes(open_page):
    page = open_page("gpu-bound", width=400)
    page.evaluate("scrollTo(0, scrollY + canvas.getBoundingClientRect().top + 72 - innerHeight)")
    box = page.locator("canvas").bounding_box()
    page.mouse.move(box["x"] + box["width"] - 40, box["y"] + 60)
    assert is_inside_window(page, "#tip")
    page.evaluate("byId('whole').click()")
    assert page.locator("#tip").is_hidden()


def test_a_gpu_that_is_mostly_idle_is_not_painted_solid(open_page):
    page = open_page("launch-bound")
    stated = int(re.search(r"a kernel runs (\d+)%", page.locator("body").inner_text())[1]) / 100
    painted = page.evaluate("""() => {
        highlight(null, [], () => false, ""), show(...data.steady);
        const pixels = pen.getImageData(gutter, AXIS + 2, right - gutter, BAR).data;
        return pixels.filter((value, at) => at % 4 === 3 && pixels[at - 3] < 100).reduce((sum, value) => sum + value / 255, 0) / (pixels.length / 4);
    }""")
    assert page.evaluate("lanes[0].title") == "GPU 0" and stated < 0.3 and painted == pytest.approx(stated, abs=0.04)


@pytest.mark.parametrize("trace", ["copy-engine", "graph-rebuilt", "launch-bound"])
def test_the_shading_is_the_time_that_the_card_gives(open_page, trace):
    page = open_page(trace)
    value, unit = re.search(r"([\d.]+)\s(µs|ms) lost", page.locator("section").first.inner_text()).groups()
    shaded = page.evaluate("shades.reduce((sum, [start, end]) => sum + end - start, 0)")
    assert shaded == pytest.approx(float(value) * {"µs": 1e3, "ms": 1e6}[unit], rel=0.01)


def test_a_gap_and_a_kernel_of_a_training_run_lead_to_the_timeline(open_page):
    page = open_page("training")
    page.locator("#gaps button").first.click()
    assert length(page) == pytest.approx(3 * 2.33e6, rel=0.01) and canvas_box(page)["y"] >= 0
    in_the_middle = """lanes.flatMap((lane) => lane.events.filter(([start, length]) =>
        start <= (from + to) / 2 && start + length >= (from + to) / 2)).map((event) => data.labels[event[2]][1])"""
    names = page.evaluate(in_the_middle)
    assert "BinaryCrossEntropyWithLogitsBackward0" in names and "busy" not in names
    row = page.locator("#kernels button").first
    row.click()
    assert row.get_attribute("data-kernel") in page.evaluate(in_the_middle)


def test_a_redraw_reads_the_width_once(open_page):
    reads = open_page("pytorch").evaluate("""() => {
        let reads = 0;
        Object.defineProperty(canvas, "clientWidth", { get: () => (reads++, 1000) });
        show(0, last);
        return reads;
    }""")
    assert reads == 1
