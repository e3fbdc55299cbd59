"""Unchanged programs, with and without `graphlaunch accelerate`.

Starting a process takes longer than timing it. So several start together, and then take turns on the GPU.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median

from common import ROOT, SCRATCH, Failure, Json, output_of, peer, start_building, table
from unchanged import LAUNCH_BOUND

PEER = "handwritten/ordinary.cu"
PROCESSES = 3
# By the steps of a loop: the batches that are tried by hand, which are the best of the sweep in `batches`.
BATCHES = {10_000: (20, 50), 100_000: (100, 200)}
ACCELERATE = [ROOT / "graphlaunch", "accelerate"]


def start_building_peers() -> None:
    """nvcc embeds PTX when it is given an architecture by name, and none for `native`."""
    capability = output_of("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").split()[0]
    start_building(PEER, architecture=f"sm_{capability.replace('.', '')}")
    start_building(PEER, variant="without-ptx")


class Program:
    """A process that runs its loop whenever it is asked. With `options` it runs under the stand-in."""

    def __init__(self, command: Sequence[object], options: Sequence[str] | None = None) -> None:
        self.report_file = Path(tempfile.mkdtemp(dir=SCRATCH.name)) / "report.json"
        tool = [] if options is None else [*ACCELERATE, *options, "--json", self.report_file, "--"]
        self.words = [str(word) for word in [*tool, *command]]
        variables = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        self.process = subprocess.Popen(self.words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=variables)
        self.runs: list[Json] = []

    def line_that_starts(self, start: str) -> str:
        assert self.process.stdout
        for line in self.process.stdout:
            if line.startswith(start):
                return str(line)
        raise Failure(f"{' '.join(self.words)} ended early")

    def run(self) -> None:
        print(file=self.process.stdin, flush=True)
        self.runs.append(json.loads(self.line_that_starts("{")))

    def report(self) -> Json:
        return dict(json.loads(self.report_file.read_text()))


def take_turns(programs: Sequence[Program], turns: int) -> None:
    for program in programs:
        program.line_that_starts("ready")
    for program in list(programs) * turns:
        program.run()
    for program in programs:
        assert program.process.stdin
        program.process.stdin.close()
    if failed := [program.words for program in programs if program.process.wait() != 0]:
        raise Failure(f"these failed at their end: {failed}")


def times(*forms: Sequence[Program]) -> list[float]:
    """The median time of each form of one program. All must have given the same results."""
    if len({tuple(run["hash"] for run in program.runs) for form in forms for program in form}) != 1:
        raise Failure(f"the results differ: {forms[0][0].words}")
    return [median(run["microseconds"] for program in form for run in program.runs) for form in forms]


def fresh(*forms: tuple[Sequence[object], Sequence[str] | None]) -> list[float]:
    """The same, where each process runs its loop once, so that no graph is there beforehand."""
    programs = [[Program(*form) for _ in range(PROCESSES)] for form in forms]
    take_turns([program for turn in zip(*programs, strict=True) for program in turn], 1)
    return times(*programs)


def loops() -> None:
    with_ptx, without_ptx = peer(PEER), peer(PEER, "without-ptx")
    rows = []
    for steps in BATCHES:
        for workload, n in LAUNCH_BOUND:
            loop = [workload, n, steps]
            by_hand = [([with_ptx, *loop, batch], None) for batch in BATCHES[steps]]
            plain, bare, full, *hands = fresh(
                ([with_ptx, *loop], None), ([without_ptx, *loop], []), ([with_ptx, *loop], []), *by_hand
            )
            hand = min(hands)
            rows.append([f"{workload} {n:,}", f"{steps:,}", plain, hand, bare, full, hand / bare, hand / full])
    header = ["Workload", "Steps", "Plain", "By hand", "No PTX", "With PTX", "No PTX over by hand", "PTX over by hand"]
    table("Unchanged loops, microseconds a step", header, rows)


def habits() -> None:
    rows = []
    for title, loop, options in [
        ("An argument and the grid change", ["changing", 8, 20_000], []),
        ("The same, with a wait after each launch", ["waiting", 8, 10_000], []),
        ("The same, with `--skip-waits`", ["waiting", 8, 10_000], ["--skip-waits"]),
        ("Long kernels, and a wait after ten", ["long", 4096, 1000], []),
        ("Launches that never repeat", ["irregular", 256, 20_000], []),
        ("Five launches, and the host polls for the last", ["polling", 5, 1000], []),
    ]:
        plain, ours = fresh(([peer(PEER), *loop], None), ([peer(PEER), *loop], options))
        rows.append([title, plain, ours, plain / ours])
    table("Other habits, microseconds a step", ["Program", "Plain", "Accelerated", "Gain"], rows)


def overheads() -> None:
    def milliseconds(*command: object) -> float:
        start = time.perf_counter()
        output_of(*command)
        return 1000 * (time.perf_counter() - start)

    added = median(milliseconds(*ACCELERATE, "--", "true") - milliseconds("true") for _ in range(11))
    program = Program([peer(PEER), "changing", 8, 1_000_000], [])
    take_turns([program], 10)
    first, last = (program.runs[index]["resident_kibibytes"] / 1024 for index in (0, -1))
    header = ["Start-up, ms", "MiB after a million launches", "After ten million"]
    table("What the stand-in costs", header, [[added, first, last]])


def frameworks() -> None:
    names = ["pointwise", "llama", "resnet", "resnet-64", "training", "libraries", "cupy", "jax"]
    commands = {name: [sys.executable, ROOT / "benchmarks/eager_jobs.py", name] for name in names}
    pairs = {name: (Program(command), Program(command, [])) for name, command in commands.items()}
    take_turns([program for pair in pairs.values() for program in pair], 3)
    rows = []
    for name, (plain, ours) in pairs.items():
        (before, after), report = times([plain], [ours]), ours.report()
        shares = [f"{100 * report[key] // report['launches']}%" for key in ["replayed", "patched"]]
        rows.append([name, f"{before:,.0f}", f"{after:,.0f}", before / after, *shares])
    table("Eager Python, microseconds a step", ["Job", "Plain", "Accelerated", "Gain", "Replayed", "Patched"], rows)
