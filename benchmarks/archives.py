"""Archives of recorded graphs: how quickly they load, and whether they run as fast as their plans."""

import os
import statistics
import time
from pathlib import Path

from common import ROOT, SCRATCH, graphlaunch, json_of, steady, table

RUNS = 3
WITHOUT_NVRTC = {**os.environ, "GRAPHLAUNCH_NVRTC": "none"}


def of_weights(buffers: int, elements: int) -> Path:
    """An archive with a launch for each of its buffers of random weights."""
    plan = Path(SCRATCH.name) / f"weights-{elements}.toml"
    plan.with_name("last.cu").write_text("__global__ void last(const float* w, int n, float* to) { *to = w[n - 1]; }")
    lines = [f'buffers.w{n} = {{ type = "f32", shape = [{elements}], random = [0, 1] }}' for n in range(buffers)]
    steps = [
        f'{{ launch = "last", grid = 1, block = 1, args = ["w{n}", {elements}, "y[{n}]"] }}' for n in range(buffers)
    ]
    lines += [f'buffers.y = {{ type = "f32", shape = [{buffers}] }}', f"graphs.main = [{', '.join(steps)}]"]
    plan.write_text("\n".join(['sources = ["last.cu"]', *lines]))
    graphlaunch("save", plan, "-o", plan.with_suffix(".glaunch"))
    return plan.with_suffix(".glaunch")


def whole_process(archive: Path) -> float:
    started = time.perf_counter()
    words = ["run", archive, "--device", "cuda", "--json", "--output", "y=/dev/null"]
    json_of(ROOT / "graphlaunch", *words, env=WITHOUT_NVRTC)
    return time.perf_counter() - started


def loading() -> None:
    """The same steps on almost no data are the floor: the CUDA context, and the process's end."""
    sizes = [1, 416_667]
    archives = [of_weights(150, elements) for elements in sizes]
    rounds = [[whole_process(archive) for archive in archives] for _ in range(RUNS + 1)][1:]
    rows = [
        [150 * elements * 4 / 1e6, archive.stat().st_size / 1e6, statistics.median(seconds)]
        for elements, archive, seconds in zip(sizes, archives, zip(*rounds, strict=True), strict=True)
    ]
    table("An archive of 150 buffers, with warm caches", ["weights, MB", "file, MB", "the whole process, s"], rows)


def replays() -> None:
    rows = []
    for plan in ("examples/hotspot/plan.toml", "examples/hotspot/stencil.toml"):
        archive = Path(SCRATCH.name) / "example.glaunch"
        graphlaunch("save", plan, "--wait", "-o", archive)
        words = ["bench", archive, "--device", "cuda", "--json", "--steady-only", "--modes", "auto"]
        saved = json_of(ROOT / "graphlaunch", *words, env=WITHOUT_NVRTC)["modes"][0]
        rows.append([plan, steady(plan, "--modes", "auto")["auto"]["pass_microseconds"], saved["pass_microseconds"]])
    table("Microseconds a pass", ["plan", "from the plan", "from its archive, without NVRTC"], rows)


def archives() -> None:
    loading()
    replays()
