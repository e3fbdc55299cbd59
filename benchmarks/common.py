"""What the benchmark sections share: running the tool and its peers, and printing tables."""

import json
import math
import subprocess
import tempfile
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
SCRATCH = tempfile.TemporaryDirectory()
Json = dict[str, Any]

_builds: dict[tuple[str, str], Future[str]] = {}
_builders = ThreadPoolExecutor()


class Failure(Exception):
    """A section cannot give its figures."""


def output_of(*command: object, env: dict[str, str] | None = None) -> str:
    """The standard output of a command that must succeed."""
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, cwd=ROOT, env=env)
    if done.returncode != 0:
        raise Failure(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def json_of(*command: object, env: dict[str, str] | None = None) -> Json:
    result: Json = json.loads(output_of(*command, env=env))
    return result


def graphlaunch(verb: str, plan: object, *options: object, **constants: object) -> Json:
    """Runs the tool on the GPU. `bench` fails if any mode's bits differ."""
    settings = [part for name, value in constants.items() for part in ("--set", f"{name}={value}")]
    return json_of(ROOT / "graphlaunch", verb, plan, "--device", "cuda", "--json", *options, *settings)


def steady(plan: object, *options: object, **constants: object) -> dict[str, Json]:
    """The steady figures of `bench`, by mode."""
    return {mode["mode"]: mode for mode in graphlaunch("bench", plan, "--steady-only", *options, **constants)["modes"]}


def start_building(source: str, *options: str, variant: str = "", architecture: str = "native") -> None:
    def build() -> str:
        program = f"{SCRATCH.name}/{Path(source).stem}{variant}"
        compiler = ["nvcc", "-O3", "-std=c++17", f"-arch={architecture}", *options]
        output_of(*compiler, f"benchmarks/{source}", "-o", program)
        return program

    _builds[source, variant] = _builders.submit(build)


def peer(source: str, variant: str = "") -> str:
    """The path of a built peer. It waits for all builds, so that none disturbs a timing."""
    return {name: build.result() for name, build in _builds.items()}[source, variant]


def geometric_mean(values: Iterable[float]) -> float:
    logarithms = [math.log(value) for value in values]
    return math.exp(sum(logarithms) / len(logarithms))


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    def line(cells: Sequence[object]) -> str:
        return "| " + " | ".join(f"{cell:.2f}" if isinstance(cell, float) else str(cell) for cell in cells) + " |"

    print(f"\n### {title}\n", line(header), "|---" * len(header) + "|", *map(line, rows), sep="\n", flush=True)
