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
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from subprocess import PIPE
from typing import Any

HERE = Path(__file__).resolve().parent
CAUSES = (
    "launch-bound gpu-bound gpu-full lazy-loading copy-engine pageable-copy host-sync implicit-sync "
    "default-stream same-stream graph-rebuilt graph-too-small"
).split()
SOURCES = [
    HERE.parent / "handwritten/handwritten.cu",
    *(HERE / f"{name}.cu" for name in [*CAUSES, "lazy-threads", "workload", "occupancy", "mishaps"]),
]
INCLUDED = [*HERE.parent.glob("*/*.cuh"), *HERE.parents[1].glob("examples/*/*.cu")]
# Importing PyTorch takes seconds and no GPU, so it is done while other programs are checked.
AFTER_IMPORT = "import runpy, sys, torch; sys.stdin.read(); runpy.run_path(sys.argv.pop(), run_name='__main__')"
# What the first finding must say, apart from its cause.
WORDS = {"gpu-full": "only the last wave", "lazy-loading": "`solve<double>` was loaded"}
# Name, size and steps.
Workload = tuple[str, int, int]
LAUNCH_BOUND = [("skeleton", 1000, 10_000), ("hotspot", 64, 10_000), ("hotspot3d", 64, 5000), ("fdtd", 25, 5000)]
LARGE = [("skeleton", 10_000_000, 200), ("hotspot", 1024, 1000), ("hotspot3d", 512, 1000), ("fdtd", 300, 100)]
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


def finish(started: "subprocess.Popen[str]") -> Explained:
    """Closes the program's standard input, and waits for the report."""
    try:
        report, output = started.communicate(timeout=120)
    finally:
        started.terminate()
    if '"findings"' not in report:
        sys.exit(f"no report from {started.args!r}:\n{output}")
    return Explained(started.returncode, output, json.loads(report))


@dataclass
class Bench:
    graphlaunch: str
    programs: Path
    traces: Path | None

    def build(self, source: Path) -> None:
        program = self.programs / source.stem
        changed = max(file.stat().st_mtime for file in [source, *INCLUDED])
        if not program.exists() or program.stat().st_mtime < changed:
            subprocess.run(["nvcc", "-O3", "-std=c++17", "-arch=native", "-ldl", source, "-o", program], check=True)

    def start(self, name: str, command: list[str]) -> "subprocess.Popen[str]":
        saving = ["--trace", str(self.traces / f"{name}.json.gz")] if self.traces else []
        words = [self.graphlaunch, "explain", "--json", *saving, "--", *command]
        return subprocess.Popen(words, stdin=PIPE, stdout=PIPE, stderr=PIPE, text=True)

    def trace(self, name: str, command: list[str]) -> Explained:
        return finish(self.start(name, command))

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
    broken, fixed = bench.explain("lazy-threads"), bench.explain("lazy-threads", "fixed")
    found = "lazy-loading" in broken.causes and "gpu-bound" not in broken.causes
    seen = f"{', '.join(broken.causes) or 'nothing'}; repaired: {', '.join(fixed.causes) or 'nothing'}"
    yield found and fixed.launches > 0 and "lazy-loading" not in fixed.causes, "lazy-threads", seen
    run = bench.trace("children", ["sh", "-c", '"$0" && "$0"', str(bench.programs / "same-stream")])
    processes = len({finding["process"] for finding in run.report["findings"]})
    yield processes == 2, "child processes", f"findings in {processes} processes"


def measured_gain(bench: Bench, workload: Workload) -> float:
    words = [str(bench.programs / "handwritten"), *map(str, workload), "3"]
    line = subprocess.run(words, stdout=PIPE, text=True, check=True).stdout
    if bench.traces:
        with open(bench.traces / "handwritten.jsonl", "a") as saved:
            saved.write(line)
    times = json.loads(line)
    return float(times["stream_us"] / times["graph_us"])


def compare(bench: Bench, workload: Workload) -> tuple[float, str]:
    """How far the real speed-up lies from the predicted one, and both in words.

    On a shared host, launches take up to 60% longer for a while, and both gains grow with that. So each side gives its least.
    """
    turns = range(3 if workload in LAUNCH_BOUND else 1)
    runs = [(measured_gain(bench, workload), bench.explain("workload", *workload).report["prediction"]) for _ in turns]
    if not all(guess for _, guess in runs):
        return float("inf"), "no prediction"
    real, guess = min(real for real, _ in runs), min((guess for _, guess in runs), key=lambda one: one["speedup"])
    error = real / guess["speedup"] - 1
    interval = f"{guess['speedup_low']:.2f} to {guess['speedup_high']:.2f}"
    return error, f"predicted {guess['speedup']:.2f}x ({interval}), measured {real:.2f}x: {error:+.0%}"


def calibrate_anew(caches: Path) -> None:
    """A calibration is kept in the cache, and one that was made on a busy machine would mislead the later checks."""
    os.environ["GRAPHLAUNCH_CACHE_DIR"] = tempfile.mkdtemp(dir=caches)


def check_predictions(bench: Bench, caches: Path) -> Iterator[Row]:
    for workload in LAUNCH_BOUND + LARGE:
        error, seen = compare(bench, workload)
        if abs(error) > TOLERANCE:
            tries = [(error, seen)]
            for _ in range(4):
                calibrate_anew(caches)
                tries.append(compare(bench, workload))
            error, seen = sorted(tries)[2]
            seen += " (median of 5)"
        yield abs(error) <= TOLERANCE, f"{workload[0]} {workload[1]}", seen


def check_occupancy(bench: Bench) -> Row:
    run = bench.explain("occupancy")
    rows = [[int(word) for word in line.split()] for line in run.output.splitlines() if line[:1].isdigit()]
    # A launch, and so a trace, has at least 16 registers.
    driver = {(max(registers, 16), *rest) for registers, *rest in rows}
    keys = ("threads", "shared_bytes", "blocks_per_multiprocessor")
    ours = {(max(kernel["registers"], 16), *map(kernel.get, keys)) for kernel in run.report["kernels"]}
    return bool(driver) and ours == driver, "occupancy", f"{len(ours & driver)} of {len(driver)} shapes as the driver"


def check_ending(bench: Bench, mishap: str, status: int) -> Row:
    run = bench.explain("mishaps", mishap)
    passed = (run.status, run.launches) == (status, 10) and "ten kernels ran" in run.output
    return passed, mishap, f"status {run.status}, {run.launches} kernels kept"


def check_note(run: Explained, what: str, words: str) -> Row:
    return words in run.notes, what, run.notes[:70]


def check_untimed(bench: Bench) -> list[Row]:
    """These can share the GPU."""
    checks: list[Callable[[], Row]] = [
        lambda: check_occupancy(bench),
        lambda: check_ending(bench, "exit", 7),
        lambda: check_ending(bench, "crash", 128 + signal.SIGSEGV),
        lambda: check_ending(bench, "interrupt", 128 + signal.SIGINT),
        lambda: check_note(bench.explain("mishaps", "profiled"), "another profiler", "another profiler"),
        lambda: check_note(bench.trace("no-cuda", ["true"]), "no CUDA", "never used CUDA"),
    ]
    with ThreadPoolExecutor(len(checks)) as pool:
        return list(pool.map(lambda check: check(), checks))


def check_pytorch(run: Explained) -> Row:
    if run.status != 0:
        return False, "PyTorch", run.output.strip().rpartition("\n")[2]
    passed = run.causes[:1] == ["launch-bound"] and run.report["prediction"] is not None
    return passed, "PyTorch", f"{', '.join(run.causes)}; {run.launches} kernels on {run.report['device']}"


def check_all(bench: Bench, caches: Path) -> Iterator[Row]:
    calibrate_anew(caches)
    yield from check_untimed(bench)
    calibrate_anew(caches)
    with bench.start("pytorch", [sys.executable, "-c", AFTER_IMPORT, str(HERE / "eager_model.py")]) as pytorch:
        yield from check_causes(bench)
        yield check_pytorch(finish(pytorch))
    calibrate_anew(caches)
    yield from check_predictions(bench, caches)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphlaunch", default="graphlaunch", metavar="PATH", help="the program to check")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep the traces, such as for test fixtures")
    parser.add_argument("--programs", type=Path, metavar="FOLDER", help="keep the programs, and reuse those there")
    parser.add_argument("--build-only", action="store_true", help="stop once the programs are built")
    options = parser.parse_args()
    for folder in filter(None, [options.save, options.programs]):
        folder.mkdir(parents=True, exist_ok=True)
    # A shell's background jobs ignore Ctrl-C, and would pass that on. A handler is not inherited.
    signal.signal(signal.SIGINT, signal.default_int_handler)

    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(options.graphlaunch, (options.programs or Path(scratch)).resolve(), options.save)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(bench.build, SOURCES))
        for passed, what, seen in [] if options.build_only else check_all(bench, Path(scratch)):
            print(f"{'ok' if passed else 'FAILED':6}  {what:18}  {seen}", flush=True)
            failures += not passed
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
