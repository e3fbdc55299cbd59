"""Runs the programs of this folder with and without the stand-in, on a GPU or under scripts/with-test-driver.

With --programs, the programs are kept in that folder, and those that are there are not built again.
"""

import argparse
import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("tool", type=Path)
parser.add_argument("seeds", type=int, nargs="?", default=12)
parser.add_argument("--programs", type=Path, metavar="FOLDER")
parser.add_argument("--build-only", action="store_true")
OPTIONS = parser.parse_args()
TOOL, SEEDS = str(OPTIONS.tool.resolve()), range(OPTIONS.seeds)
IS_SIMULATED = "GRAPHLAUNCH_TEST_DRIVER_VERSION" in os.environ
SCRATCH = tempfile.TemporaryDirectory()
PROGRAMS = Path(OPTIONS.programs or SCRATCH.name).resolve()
CASES, RANDOM = f"{PROGRAMS}/cases", f"{PROGRAMS}/random"

Report = dict[str, Any]


def is_batched(report: Report) -> bool:
    # The timer sends more of a loop plainly the busier the machine is, so this asks for little.
    return bool(report["replayed"] > report["launches"] / 4 and report["refused"] == 0)


def noted(words: str) -> Callable[[Report], bool]:
    return lambda report: any(words in note["text"] for note in report["notes"])


@dataclass
class Case:
    name: str
    holds: Callable[[Report], bool] = is_batched
    options: tuple[str, ...] = ()
    variable: str | None = None
    program: str = "cases"


SKIP = ("--skip-waits",)
EXPECTED = [
    *map(Case, ["dlopen", "dlopen-link-name", "dlopen-path", "looked-up", "per-thread", "library", "unknown-call"]),
    *map(Case, ["bad-launches", "same-attribute", "unloading", "contexts", "fault", "exit", "fork", "slow-host"]),
    Case("linked", lambda report: is_batched(report) and report["launches"] == 1003 and report["cuts"] != []),
    Case("changing", lambda report: is_batched(report) and report["patched"] > report["replayed"] / 2),
    Case("attributes", lambda report: report["replayed"] > 0),
    Case("polling", lambda report: any(cut["cause"] == "a pause of the host" for cut in report["cuts"])),
    Case("long", lambda report: is_batched(report) and report["overlapped"] > 0),
    *(Case(f"exit-{whose}while-compiling", variable="CUDA_CACHE_DISABLE") for whose in ["", "of-a-thread-"]),
    Case("never-repeating", lambda report: report["launches"] == 9642 and 0 < report["replayed"] <= 1640),
    Case("independent", lambda report: is_batched(report) and report["branched"] > 0),
    Case("overlapping", lambda report: report["overlapped"] > 0 and report["branched"] == 0),
    Case("independent-with-clock", lambda report: report["branched"] == 0 and noted("a clock")(report)),
    Case("independent-with-stream", lambda report: report["branched"] == 0 and noted("cuStreamCreate")(report)),
    Case("linked", lambda report: report["replayed"] == 0, variable="CUDA_LAUNCH_BLOCKING"),
    Case("linked", noted("GRAPHLAUNCH_PLAIN"), variable="GRAPHLAUNCH_PLAIN"),
    Case("waits", lambda report: report["replayed"] == 0 and "--skip-waits" in report["cuts"][0]["remedy"]),
    Case("waits", lambda report: is_batched(report) and report["skipped_waits"] == 300, SKIP),
    Case("waits-with-pinned-memory", noted("cuMemHostAlloc"), SKIP),
    Case("waits-with-threads", lambda report: report["skipped_waits"] <= 101 and noted("one thread")(report), SKIP),
    Case("waits-with-printf", noted("printf"), SKIP),
]


# The forms of runtime.cu, with their options for nvcc.
RUNTIMES = {
    "static": [],
    "shared": ["-cudart", "shared", "-DREACHES_HOST"],
    "per-thread": ["--default-stream", "per-thread"],
}
ON_THE_RUNTIME = [
    *(Case(name, program=form) for form in RUNTIMES for name in ["loop", "threads", "copies", "attributes", "events"]),
    Case("libraries", program="static"),
    Case("printf", program="shared"),
    Case("waits", lambda report: is_batched(report) and report["skipped_waits"] >= 1000, SKIP, program="static"),
    Case("waits", lambda report: is_batched(report) and report["skipped_waits"] >= 1000, SKIP, program="per-thread"),
    *(Case(name, noted("waits were kept"), SKIP, program="shared") for name in ["managed", "printf"]),
]


def build(program: str) -> None:
    if Path(program).name in RUNTIMES:
        capability = run("nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader").stdout.split()[0]
        options = [f"-arch=sm_{capability.replace('.', '')}", *RUNTIMES[Path(program).name], "-lcublas"]
        subprocess.run(["nvcc", *options, Path(__file__).with_name("runtime.cu"), "-o", program], check=True)
        return
    # With a real driver, it is nvcc that knows where the header and the library are.
    compiler = ["c++", "-Wall", "-Wextra", "-Werror"] if IS_SIMULATED else ["nvcc", "-cudart", "none"]
    # The test driver does not record its name, so a program would ask for the one that it was linked by.
    libraries = ["-l:libcuda.so.1" if IS_SIMULATED else "-lcuda", "-ldl", "-lpthread"]
    source = Path(__file__).with_name(f"{Path(program).name}.cpp")
    subprocess.run([*compiler, "-std=c++14", source, *libraries, "-o", program], check=True)


def driver_path() -> str:
    """The driver's file, as a program that loads it by its path would name it."""
    ctypes.CDLL("libcuda.so.1")
    name = "libgraphlaunch_test_driver" if IS_SIMULATED else "libcuda.so"
    return next(line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines() if name in line)


def run(*command: str, variable: str | None = None) -> subprocess.CompletedProcess[str]:
    variables = os.environ | ({variable: "1"} if variable else {})
    return subprocess.run(command, capture_output=True, text=True, timeout=120, env=variables)


def compare(command: list[str], options: tuple[str, ...] = (), variable: str | None = None) -> Report:
    """The report of a command, which must succeed and print the same as it does plainly."""
    with tempfile.NamedTemporaryFile() as file:
        plain = run(*command, variable=variable)
        ours = run(TOOL, "accelerate", *options, "--json", file.name, "--", *command, variable=variable)
        assert plain.returncode == 0, plain
        assert (ours.returncode, ours.stdout) == (0, plain.stdout), (plain, ours)
        report: Report = json.loads(Path(file.name).read_text())
        return report


def check_case(case: Case) -> None:
    report = compare([f"{PROGRAMS}/{case.program}", case.name], case.options, case.variable)
    assert case.holds(report), report


def check_child_processes() -> None:
    report = compare(["sh", "-c", '"$0" linked && "$1" accelerate -- "$0" changing', CASES, TOOL])
    assert is_batched(report) and report["processes"] == 2, report


def check_under_tool(tool: list[str], words: str) -> None:
    """The tool may stand on either side of the command, and must have seen the kernel or run the program."""
    ours, program = [TOOL, "accelerate", "--"], [f"{PROGRAMS}/static", "copies"]
    expected = run(*program).stdout
    for command in [[*tool, *ours, *program], [*ours, *tool, *program]]:
        done = run(*command)
        assert done.returncode == 0 and expected in done.stdout and words in done.stdout, done


def check_random(seed: int) -> None:
    report = compare([RANDOM, str(seed), str(2 + seed % 3)])
    assert report["replayed"] > 0 and report["refused"] == 0, report
    report = compare([RANDOM, str(seed), "1"], SKIP)
    assert report["skipped_waits"] > 0, report


def check_missing_flush_is_caught(function: str) -> None:
    def differs(seed: int) -> bool:
        command = [RANDOM, str(seed), "1"]
        return run(TOOL, "accelerate", "--", *command, function).stdout != run(*command).stdout

    assert any(map(differs, range(40)))


def passes(name: str, check: Callable[[], None]) -> bool:
    try:
        check()
    except (AssertionError, subprocess.TimeoutExpired) as error:
        print(f"FAILED: {name}: {error!r:.3000}", flush=True)
        return False
    return True


def main() -> int:
    os.environ["DRIVER_PATH"] = driver_path()
    checks: dict[str, Callable[[], None]] = {"child processes": check_child_processes}
    for case in EXPECTED + ON_THE_RUNTIME * (not IS_SIMULATED):
        checks[" ".join([case.program, case.name, *case.options, case.variable or ""])] = partial(check_case, case)
    checks |= {f"random program {seed}": partial(check_random, seed) for seed in SEEDS}
    # A GPU may happen to give the right result even so, and freeing early would fault it.
    for function in ["cuEventRecord", "cuMemcpyDtoHAsync_v2", "cuMemFree_v2", "cuStreamSynchronize"] * IS_SIMULATED:
        checks[f"no flush before {function}"] = partial(check_missing_flush_is_caught, function)

    for tool, words in [
        (["mpirun", "--allow-run-as-root", "--oversubscribe", "-n", "2"], ""),
        (["compute-sanitizer", "--error-exitcode", "1"], "0 errors"),
        ([TOOL, "explain", "--"], "launches"),
    ]:
        if IS_SIMULATED or not shutil.which(tool[0]):
            print(f"skipped: running under {Path(tool[0]).name}, which needs it and a GPU")
        else:
            checks[f"under {tool[0]}"] = partial(check_under_tool, tool, words)

    programs = [PROGRAMS / name for name in ["cases", "random", *([] if IS_SIMULATED else RUNTIMES)]]
    PROGRAMS.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(max(1, (os.cpu_count() or 1) // 2)) as pool:
        list(pool.map(build, [str(program) for program in programs if not program.exists()]))
        if OPTIONS.build_only:
            return 0
        passed = sum(pool.map(passes, checks, checks.values()))
    print(f"accelerate: {passed} of {len(checks)} passed")
    return int(passed < len(checks))


if __name__ == "__main__":
    sys.exit(main())
