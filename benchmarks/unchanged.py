"""Unchanged kernels: steady speed, the choice of batch, and what it all costs."""

import os
import subprocess
from pathlib import Path

from common import ROOT, SCRATCH, Failure, geometric_mean, graphlaunch, json_of, output_of, peer, steady, table

PEER = "handwritten/handwritten.cu"
LAUNCH_BOUND = [("skeleton", 1000), ("hotspot", 64), ("hotspot3d", 64), ("fdtd", 25)]
LARGER = [
    ("skeleton", 100_000), ("skeleton", 1_000_000), ("skeleton", 10_000_000), ("hotspot", 512), ("hotspot", 1024),
    ("hotspot3d", 512), ("fdtd", 100), ("fdtd", 300),
]  # fmt: skip
STEPS = 2000


def plan(workload: str) -> str:
    return f"examples/{workload}/plan.toml"


def sizes() -> None:
    rows: list[list[object]] = []
    ratios = []
    for workload, n in LAUNCH_BOUND + LARGER:
        runs = 9 if (workload, n) in LAUNCH_BOUND else 3
        hand = json_of(peer(PEER), workload, n, STEPS, runs)
        columns = [hand["stream_us"], hand["graph_us"], hand["programmatic_us"]]
        ours = steady(plan(workload), "--runs", runs, "--modes", "plain,auto", n=n, steps=STEPS)["auto"][
            "pass_microseconds"
        ]
        ratios.append((columns[0] / ours, columns[1] / ours, min(columns) / ours))
        rows.append([f"{workload} {n:,}", *columns, ours, *ratios[-1]])
    rows.append(
        ["geometric mean of the first four", "", "", "", "", *map(geometric_mean, zip(*ratios[:4], strict=True))]
    )
    header = ["Workload", "Stream", "Graph", "Programmatic", "graphlaunch", "Over stream", "Over graph", "Over best"]
    table("Steady, microseconds a step", header, rows)


def branches() -> None:
    hand = json_of(peer(PEER), "solvers", 64, STEPS)
    ours = steady(plan("solvers"), "--modes", "plain,auto", steps=STEPS)["auto"]["pass_microseconds"]
    row = [hand["graph_us"], hand["programmatic_us"], hand["branches_us"], ours, hand["graph_us"] / ours]
    table(
        "Eight solvers, microseconds a step",
        ["Captured line", "Programmatic line", "Forked by hand", "graphlaunch", "Over the line"],
        [row],
    )


def batches() -> None:
    rows = []
    for workload, n in [("skeleton", 1000), ("hotspot", 512)]:
        for steps in [100, 10_000, 200_000]:
            sweep = graphlaunch(
                "bench", plan(workload), "--sweep", *(["--runs", 1] if steps > 10_000 else []), n=n, steps=steps
            )
            best = min(point["measured_seconds"] for point in sweep["batches"])
            times = [
                1e3 * seconds
                for seconds in (sweep["plain"]["measured_seconds"], best, sweep["auto"]["measured_seconds"])
            ]
            error = f"{sweep['auto_prediction_error']:+.1%}"
            rows.append(
                [
                    f"{workload} {n:,}",
                    f"{steps:,}",
                    sweep["best_batch"],
                    *(f"{time:.3f}" for time in times),
                    sweep["auto_over_best"],
                    error,
                ]
            )
    table(
        "Creation counted, milliseconds",
        ["Workload", "Steps", "Best batch", "Plain", "Best", "Model's choice", "Over best", "Prediction"],
        rows,
    )

    rows = []
    for workload, n in [*LAUNCH_BOUND, ("hotspot", 512)]:
        sweep = graphlaunch("bench", plan(workload), "--sweep", "--runs", 5, n=n, steps=10_000)
        best = min(point["measured_seconds"] for point in sweep["batches"])
        near = [point["batch"] for point in sweep["batches"] if point["measured_seconds"] < 1.02 * best]
        rows.append(
            [
                f"{workload} {n:,}",
                sweep["kernels"] // sweep["passes"],
                sweep["best_batch"],
                f"{min(near)} to {max(near)}",
            ]
        )
    table("The best batch at 10,000 steps", ["Workload", "Kernels a step", "Best batch", "Within 2%"], rows)


def peak_mebibytes(steps: int) -> float:
    command = [str(ROOT / "graphlaunch"), "run", plan("skeleton"), "--device", "cuda", "--set", f"steps={steps}"]
    process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        raise Failure(f"{' '.join(command)} failed")
    return usage.ru_maxrss / 1024


def overheads() -> None:
    cold = json_of(ROOT / "benches/calls", plan("skeleton"), "cold", "steps=10")["call_us"]
    stream = 10 * json_of(peer(PEER), "skeleton", 1000, 10, 301)["stream_us"]
    rows: list[list[object]] = [["Ten steps launched by hand, against compiling and running them, µs", stream, cold]]

    folder = Path(SCRATCH.name)
    (folder / "index.cu").write_text("__global__ void add(double* x, int step) { x[threadIdx.x] += step; }")
    times = []
    for argument in ["7", "$step"]:
        step = f'{{ launch = "add", grid = [1], block = [1000], args = ["x", "{argument}"] }}'
        text = f'sources = ["index.cu"]\nbuffers.x = {{ type = "f64", shape = [1000] }}\ngraphs.main = [{{ repeat = 20000, do = [{step}] }}]'
        (folder / "index.toml").write_text(text)
        times.append(steady(folder / "index.toml", "--modes", "plain,auto", "--runs", 5)["auto"]["pass_microseconds"])
    rows.append(["A constant against the step index as an argument, µs a step", *times])
    rows.append(
        [
            "Peak host memory at 100,000 against 3,000,000 passes, MiB",
            peak_mebibytes(100_000),
            peak_mebibytes(3_000_000),
        ]
    )
    table("Overheads", ["What", "First", "Second"], rows)


def host() -> None:
    print("\n### Compiling\n\n" + output_of(ROOT / "benches/compile"), flush=True)
