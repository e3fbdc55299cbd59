"""Generated kernels: tiled stencils, and nested regions around a break."""

import json
import os
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

from common import ROOT, SCRATCH, geometric_mean, json_of, output_of, peer, steady, table

PEER = "fusion/peers.cu"
DEPTHS = [1, 2, 4, 8]


def compile_ahead(plans: list[tuple[str, int]]) -> None:
    """Fills the compilers' caches side by side. Tilings are still timed later, with the GPU to themselves."""

    def compile_one(plan: str, n: int) -> None:
        output_of(ROOT / "graphlaunch", "run", plan, "--device", "cuda", "--wait", "--set", f"n={n}")

    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda case: compile_one(*case), plans))
    cache = json_of(ROOT / "graphlaunch", "doctor", "--json")["cache"]
    for choice in Path(cache, "tuning").glob("*"):
        choice.unlink()


def heat() -> None:
    cases = [json.loads(line) for line in output_of(peer(PEER), "heat").splitlines()]
    plans = [(f"benchmarks/fusion/heat{2 if case['layers'] == 1 else 3}d.toml", case["n"]) for case in cases]
    compile_ahead(plans)
    rows: list[list[object]] = []
    gains = []
    for case, (plan, n) in zip(cases, plans, strict=True):
        ours = steady(plan, "--modes", "plain,auto", "--runs", 5, n=n)["auto"]["pass_microseconds"]
        gains.append((case["graph_us"] / ours, case["tiled_us"] / ours))
        grid = f"{n}²" if case["layers"] == 1 else f"{n}² × {case['layers']}"
        rows.append([grid, *(f"{time:.3f}" for time in (case["graph_us"], case["tiled_us"], ours)), *gains[-1]])
    rows.append(["geometric mean", "", "", "", *map(geometric_mean, zip(*gains, strict=True))])
    header = ["Grid", "Batched graph", "Best hand-picked tiling", "graphlaunch", "Over graph", "Over tiling"]
    table("Heat, microseconds a step", header, rows)


def examples() -> None:
    cases = [("hotspot", 64), ("hotspot", 1024), ("hotspot3d", 64), ("hotspot3d", 512), ("fdtd", 25), ("fdtd", 300)]
    compile_ahead([(f"examples/{workload}/stencil.toml", n) for workload, n in cases])
    rows = []
    for workload, n in cases:
        hand = json_of(peer("handwritten/handwritten.cu"), workload, n, 1000, 3)
        modes = steady(f"examples/{workload}/stencil.toml", "--modes", "plain,auto", "--runs", 3, n=n, steps=1000)
        ours = modes["auto"]["pass_microseconds"]
        rows.append([f"{workload} {n}", hand["graph_us"], ours, hand["graph_us"] / ours])
    table(
        "The examples as stencils, microseconds a step", ["Workload", "Batched graph", "Stencils", "Over graph"], rows
    )


def nested_plan(depth: int, calls: int = 1) -> Path:
    text = output_of(sys.executable, "benchmarks/fusion/nested_plan.py", depth)
    if calls > 1:
        text = text.replace("\nmain = [", f'\nmain = [{{ repeat = {calls}, do = "call" }}]\ncall = [')
    path = Path(SCRATCH.name, f"nested-{depth}-{calls}.toml")
    path.write_text(text)
    return path


def first_ten_calls(*options: str) -> float:
    """Seconds to compile and make ten calls, in a new process with empty caches."""
    with tempfile.TemporaryDirectory() as cache:
        env = {**os.environ, "GRAPHLAUNCH_CACHE_DIR": cache, "CUDA_CACHE_DISABLE": "1"}
        run = json_of(ROOT / "graphlaunch", "run", nested_plan(8, 10), "--device", "cuda", "--json", *options, env=env)
    return float(run["compile_seconds"] + run["run_seconds"])


def nested() -> None:
    rows = []
    for depth, line in zip(DEPTHS, output_of(peer(PEER), "nested").splitlines(), strict=True):
        ours, split = (json_of(ROOT / "benches/calls", nested_plan(depth), *more) for more in ([], ["no-flatten"]))
        hand, time = json.loads(line)["call_us"], ours["call_us"]
        rows.append([depth, hand, time, ours["launches"], split["call_us"], split["launches"], time / hand])
    header = ["Depth", "Two kernels by hand", "graphlaunch", "Launches", "Not flattened", "Launches", "Time over hand"]
    table("Nested regions, microseconds a synchronised call", header, rows)

    samples = [(first_ten_calls("--disable", "fuse,tile"), first_ten_calls()) for _ in range(3)]
    off, on = map(median, zip(*samples, strict=True))
    row = [f"{off:.3f}", f"{on:.3f}", on / off]
    table("The first ten calls at depth 8, empty caches, seconds", ["Fusion off", "Fusion on", "Ratio"], [row])


def torch() -> None:
    rows = []
    for mode in ["nested", "breaks"]:
        run = json_of(sys.executable, "benchmarks/fusion/torch_nested.py", mode, "--depth", 8)
        rows.append([mode, run["call_us"], run["first_calls_s"]])
    table("torch.compile at depth 8", ["Mode", "Steady, µs", "First ten calls, s"], rows)
