#!/usr/bin/env python3
"""Times a redraw of a trace's whole timeline on `explain`'s page. It needs Playwright and Chromium, and no GPU."""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright  # type: ignore[import-not-found, unused-ignore]

LIMIT_MS, REDRAWS = 50, 21
# Reading a pixel makes the browser paint what it has only queued.
REDRAW = """() => {
    const start = performance.now();
    show(0, last);
    pen.getImageData(0, 0, 1, 1);
    return performance.now() - start;
}"""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphlaunch", default="graphlaunch", metavar="PATH")
    parser.add_argument("trace")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        html = Path(folder) / "page.html"
        subprocess.run([options.graphlaunch, "explain", options.trace, "--html", html], check=True, capture_output=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1300, "height": 900})
        page.goto(html.as_uri())
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        times = [page.evaluate(REDRAW) for _ in range(REDRAWS)]
        metrics = {metric["name"]: metric["value"] for metric in session.send("Performance.getMetrics")["metrics"]}
        events = page.evaluate("lanes.reduce((sum, lane) => sum + lane.events.length, 0)")
    print(f"{events} events: a median of {statistics.median(times):.1f} ms, and at most {max(times):.1f} ms")
    print(f"The page's thread used {1000 * metrics['TaskDuration'] / REDRAWS:.1f} ms of CPU for each")
    return 0 if statistics.median(times) < LIMIT_MS else 1


if __name__ == "__main__":
    sys.exit(main())
