#!/usr/bin/env python3
"""Checks `graphlaunch explain` on a GPU: each cause and its repair, the predictions, occupancy, and mishaps.

It needs nvcc and PyTorch, and the GPU to itself. It prints a table, and exits with 1 if any row failed.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
CAUSES = (
    "launch-bound gpu-bound gpu-full lazy-loading copy-engine pageable-copy host-sync implicit-sync "
    "default-stream same-stream graph-rebuilt graph-too-small"
).split()
# What the first finding must say, apart from its cause.
WORDS = {"gpu-full": "only the last wave", "lazy-loading": "`solve<double>` was loaded"}
# Name, size and steps: the launch-bound sizes, then the largest.
WORKLOADS = [
    ("skeleton", 1000, 10_000),
    ("hotspot", 64, 10_000),
    ("hotspot3d", 64, 5000),
    ("fdtd", 25, 5000),
    ("skeleton", 10_000_000, 200),
    ("hotspot", 1024, 1000),
    ("hotspot3d", 512, 1000),
    ("fdtd", 300, 100),
]
TOLERANCE = 0.25

# Whether it passed, what was checked, and what was seen.
Row = tuple[bool, str, str]


@dataclass
class Explained:
    status: int
    output: str
    report: dict[str, Any]

    @property
    def causes(self) -> list[str]:
        return [finding["cause"] for finding in self.report["findings"]]

    @property
    def launches(self) -> int:
        return sum(kernel["launches"] for kernel in self.report["kernels"])

    @property
    def notes(self) -> str:
        return " ".join(self.report["notes"])


@dataclass
class Bench:
    graphlaunch: str
    programs: Path
    traces: Path | None

    def build(self, source: Path) -> None:
        flags = ["-O3", "-std=c++17", "-arch=native", "-ldl"]
        subprocess.run(["nvcc", *flags, source, "-o", self.programs / source.stem], check=True)

    def trace(self, name: str, command: list[str]) -> Explained:
        saving = ["--trace", str(self.traces / f"{name}.json.gz")] if self.traces else []
        words = [self.graphlaunch, "explain", "--json", *saving, "--", *command]
        done = subprocess.run(words, capture_output=True, text=True, timeout=120, check=False)
        if '"findings"' not in done.stdout:
            sys.exit(f"no report on {name}:\n{done.stderr}")
        return Explained(done.returncode, done.stderr, json.loads(done.stdout))

    def explain(self, program: str, *arguments: object) -> Explained:
        words = [str(argument) for argument in arguments]
        return self.trace("-".join([program, *words]), [str(self.programs / program), *words])


def check_causes(bench: Bench) -> Iterator[Row]:
    for cause in CAUSES:
        broken, fixed = bench.explain(cause), bench.explain(cause, "fixed")
        found = broken.causes[:1] == [cause] and WORDS.get(cause, "") in json.dumps(broken.report["findings"][0])
        # Quick kernels are launch-bound. Every other twin is healthy.
        allowed = {"launch-bound" if cause == "gpu-bound" else "gpu-bound"}
        repaired = fixed.launches > 0 and set(fixed.causes) <= allowed
        seen = f"{', '.join(broken.causes) or 'nothing'}; repaired: {', '.join(fixed.causes) or 'nothing'}"
        yield found and repaired and broken.status == fixed.status == 0, cause, seen


def compare(bench: Bench, workload: tuple[str, int, int]) -> tuple[float, str]:
    """How far the real speed-up lies from the predicted one, and both in words."""
    words = [str(bench.programs / "handwritten"), *map(str, workload), "3"]
    times = json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)
    real = times["stream_us"] / times["graph_us"]
    guess = bench.explain("workload", *workload).report["prediction"]
    if not guess:
        return float("inf"), "no prediction"
    error = real / guess["speedup"] - 1
    interval = f"{guess['speedup_low']:.2f} to {guess['speedup_high']:.2f}"
    return error, f"predicted {guess['speedup']:.2f}x ({interval}), measured {real:.2f}x: {error:+.0%}"


def check_predictions(bench: Bench) -> Iterator[Row]:
    for workload in WORKLOADS:
        error, seen = compare(bench, workload)
        if abs(error) > TOLERANCE:
            # The cost of a plain launch differs by up to 30% between two processes.
            error, seen = sorted([(error, seen), compare(bench, workload), compare(bench, workload)])[1]
            seen += " (median of 3)"
        yield abs(error) <= TOLERANCE, f"{workload[0]} {workload[1]}", seen


def check_occupancy(bench: Bench) -> Iterator[Row]:
    run = bench.explain("occupancy")
    rows = [[int(word) for word in line.split()] for line in run.output.splitlines() if line[:1].isdigit()]
    # A launch, and so a trace, has at least 16 registers.
    driver = {(max(registers, 16), *rest) for registers, *rest in rows}
    keys = ("threads", "shared_bytes", "blocks_per_multiprocessor")
    ours = {(max(kernel["registers"], 16), *map(kernel.get, keys)) for kernel in run.report["kernels"]}
    yield bool(driver) and ours == driver, "occupancy", f"{len(ours & driver)} of {len(driver)} shapes as the driver"


def check_mishaps(bench: Bench) -> Iterator[Row]:
    for mishap, status in [("exit", 7), ("crash", 128 + signal.SIGSEGV), ("interrupt", 128 + signal.SIGINT)]:
        run = bench.explain("mishaps", mishap)
        passed = (run.status, run.launches) == (status, 10) and "ten kernels ran" in run.output
        yield passed, mishap, f"status {run.status}, {run.launches} kernels kept"
    run = bench.trace("children", ["sh", "-c", '"$0" && "$0"', str(bench.programs / "same-stream")])
    processes = len({finding["process"] for finding in run.report["findings"]})
    yield processes == 2, "child processes", f"findings in {processes} processes"
    run = bench.explain("mishaps", "profiled")
    yield "another profiler" in run.notes, "another profiler", run.notes[:70]
    run = bench.trace("no-cuda", ["true"])
    yield "never used CUDA" in run.notes, "no CUDA", run.notes[:70]


def check_pytorch(bench: Bench) -> Row:
    run = bench.trace("pytorch", [sys.executable, str(HERE / "eager_model.py")])
    if run.status != 0:
        return False, "PyTorch", run.output.strip().rpartition("\n")[2]
    passed = run.causes[:1] == ["launch-bound"] and run.report["prediction"] is not None
    return passed, "PyTorch", f"{', '.join(run.causes)}; {run.launches} kernels on {run.report['device']}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphlaunch", default="graphlaunch", metavar="PATH", help="the program to check")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep the traces, such as for test fixtures")
    options = parser.parse_args()
    if options.save:
        options.save.mkdir(parents=True, exist_ok=True)
    # A shell's background jobs ignore Ctrl-C, and would pass that on. A handler is not inherited.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    with tempfile.TemporaryDirectory() as programs, ThreadPoolExecutor(os.cpu_count()) as pool:
        bench = Bench(options.graphlaunch, Path(programs), options.save)
        # PyTorch takes as long to start as the rest takes to compile.
        pytorch = pool.submit(check_pytorch, bench)
        list(pool.map(bench.build, [HERE.parent / "handwritten/handwritten.cu", *HERE.glob("*.cu")]))
        first = pytorch.result()
        # The calibration that it left was made on a busy machine.
        os.environ["GRAPHLAUNCH_CACHE_DIR"] = str(Path(programs) / "cache")
        checks = [check_causes, check_predictions, check_occupancy, check_mishaps]
        failures = 0
        for passed, what, seen in chain([first], *(check(bench) for check in checks)):
            print(f"{'ok' if passed else 'FAILED':6}  {what:18}  {seen}", flush=True)
            failures += not passed
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
