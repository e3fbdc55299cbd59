"""Unchanged array code through graphlaunch, beside PyTorch's own graph, `torch.compile` in a graph, and JAX.

Usage: lifted.py [--ways WAY,...] [JOB...]. Prints a line of JSON for each job and way: microseconds a step or a call.
A process for each job and library gets ready at once, since compiling takes long. They are then timed in turn.
"""

import argparse
import functools
import itertools
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from lifted_models import MODELS, model_of
from lifted_outputs import WITH_OUTPUTS, Timer
from lifted_solvers import PERIODIC, SLICED, Library, Solver

WAYS = ("graph", "compile", "torch", "cupy", "jax")
#: A solver with a test stops long before this.
MOST_STEPS = 1_000_000


def least_seconds(work: Callable[[], object], repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def put(array: Any, index: Any, value: Any) -> Any:
    array[index] = value
    return array


def library_of(name: str) -> tuple[Library, Callable[[], object]]:
    """With the function that waits for the GPU."""
    if name == "cupy":
        import cupy

        return Library(
            cupy, cupy.asarray, cupy.copy, put, lambda t: math.sin(t)
        ), cupy.cuda.get_current_stream().synchronize
    import torch

    array = functools.partial(torch.tensor, device="cuda")
    return Library(torch, array, torch.clone, put, lambda t: math.sin(t)), torch.cuda.synchronize


def advanced(step: Callable[..., Any], state: Any) -> list[Any]:
    return [step(*state)] if len(state) == 1 else list(step(*state))


def solver_in_graphlaunch(make: Callable[[Library], Solver], name: str, is_cold: bool) -> Timer:
    import graphlaunch as gl

    library, wait = library_of(name)
    step, first, until = make(library)
    advanced(step, make(library).state)
    loop = gl.Loop(step, *make(library).state, until=until)

    def state() -> list[Any]:
        return [loop.state] if len(first) == 1 else list(loop.state)

    def restart() -> None:
        for now, original in zip(state(), first, strict=True):
            if type(now) is not float:
                now[...] = original

    def warm_up() -> dict[str, Any]:
        start, found, report = time.perf_counter(), dict[str, Any](), ""
        while "tiled" not in report and time.perf_counter() - start < 20:
            restart()
            loop.run(2000)
            report = gl.why(loop)
            for key, sign in ("merged_after_s", "are merged"), ("tiled_after_s", "In a long run"):
                if sign in report:
                    found.setdefault(key, round(time.perf_counter() - start, 2))
        return found

    def timer() -> dict[str, Any]:
        found, steps = warm_up() if is_cold else {}, 200_000
        restart()
        eager = [one if type(one) is float else library.copy(one) for one in state()]
        for _ in range(100):
            eager = advanced(step, eager)
        loop.run(100)
        pairs = [(one, other) for one, other in zip(state(), eager, strict=True) if type(one) is not float]
        found["eagers_bits"] = all(bool((one == other).all()) for one, other in pairs)

        def run() -> None:
            nonlocal steps
            restart()
            before = loop.steps
            loop.run(MOST_STEPS if until else 200_000)
            wait()
            steps = loop.steps - before

        seconds = least_seconds(run, 3 if until else 2)
        return found | {"us": round(seconds / steps * 1e6, 3), "steps": steps, "why": gl.why(loop).split("\n- ")[0]}

    if not is_cold:
        warm_up()
    return timer


def solver_in_a_graph(make: Callable[[Library], Solver], compiles: bool) -> Timer:
    """Ten steps in a graph; or one, if the host must test each."""
    import torch

    library = library_of("torch")[0]._replace(sin=torch.sin)
    step, first, until = make(library)
    first = [library.array(one) if type(one) is float else one for one in first]
    state, graph, length = [one.clone() for one in first], torch.cuda.CUDAGraph(), 1 if until else 10

    def tested(*now: Any) -> Any:
        new = advanced(step, now)
        return new, until and until(*new)

    function = torch.compile(tested) if compiles else tested
    function(*function(*state)[0])
    with torch.cuda.graph(graph):
        now = state
        for _ in range(length):
            now, flag = function(*now)
        torch._foreach_copy_(state, now)

    def timer() -> dict[str, Any]:
        def run() -> None:
            torch._foreach_copy_(state, first)
            for _ in range(1000 // length):
                graph.replay()
                if until and flag.item():
                    break
            torch.cuda.synchronize()

        return {"us": round(least_seconds(run, 2) * 1e3, 3)}

    return timer


def solver_in_jax(make: Callable[[Library], Solver]) -> Timer:
    import jax
    import jax.numpy as jnp

    step, first, until = make(
        Library(jnp, jnp.asarray, lambda one: one, lambda one, at, value: one.at[at].set(value), jnp.sin)
    )

    def loop(state: Any) -> Any:
        if until is None:
            return jax.lax.fori_loop(0, 2000, lambda _, now: advanced(step, now), state, unroll=4)
        return jax.lax.while_loop(
            lambda now: (now[0] < 2000) & ~until(*now[1]),
            lambda now: (now[0] + 1, advanced(step, now[1])),
            (1, advanced(step, state)),
        )

    compiled, state = jax.jit(loop), [jnp.asarray(one, jnp.float32) for one in first]
    jax.block_until_ready(compiled(state))
    return lambda: {"us": round(least_seconds(lambda: jax.block_until_ready(compiled(state))) / 2000 * 1e6, 3)}


def model_by(way: str, name: str) -> Timer:
    """Every way copies its argument in and its result out."""
    import torch

    import graphlaunch as gl

    function, argument = model_of(name)
    function(argument)
    found, before = dict[str, Any](), torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    if way == "torch":
        call, calls = gl.graphed(function), 0
        while calls < 3000 and (calls < 5 or "\n" not in gl.why(call)):
            call(argument)
            calls += 1
            time.sleep(0.002)
    else:
        graph, static, stream = torch.cuda.CUDAGraph(), argument.clone(), torch.cuda.Stream()
        inner = torch.compile(function) if way == "compile" else function
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):
                inner(static)
        with torch.cuda.graph(graph, stream=stream):
            output = inner(static)

        def call(given: Any, weights: Any = function) -> Any:
            static.copy_(given)
            graph.replay()
            return output.clone()

    found["peak_mib_beyond_model"] = round((torch.cuda.max_memory_allocated() - before) / 2**20)
    found["model_mib"] = round(before / 2**20)
    if way == "torch":
        result, (twin, _) = call(argument), model_of(name)
        expected = [twin(argument) for _ in range(calls + 2 if name == "training" else 1)][-1]
        found |= {"eagers_bits": torch.equal(result, expected), "why": gl.why(call).split("\n- ")[0]}
        found["kept"] = sorted(
            {part for line in gl.why(call).split("\n- ") for part in line.split("; ") if "bits" in part}
        )
    count = 10 if "large" in name else 50

    def run() -> None:
        for _ in range(count):
            call(argument)
        torch.cuda.synchronize()

    return lambda: found | {"us": round(least_seconds(run, 4) / count * 1e6, 1)}


def work(job: str, ways: list[str]) -> None:
    timers = {}
    for way in ways:
        try:
            if job in MODELS:
                timers[way] = model_by(way, job)
            elif job in WITH_OUTPUTS:
                timers[way] = WITH_OUTPUTS[job]()
            elif way == "jax":
                timers[way] = solver_in_jax((PERIODIC | SLICED)[job])
            elif way in ("graph", "compile"):
                timers[way] = solver_in_a_graph((PERIODIC | SLICED)[job], way == "compile")
            else:
                timers[way] = solver_in_graphlaunch((PERIODIC | SLICED)[job], way, job in PERIODIC)
        except Exception:
            print(json.dumps({"job": job, "way": way, "error": traceback.format_exc()[-1500:]}), flush=True)
    print("ready", flush=True)
    input()
    for way, timer in timers.items():
        print(json.dumps({"job": job, "way": way, **timer()}), flush=True)
    print("done", flush=True)


def groups_of(job: str) -> list[list[str]]:
    """The ways that share a process."""
    if job in WITH_OUTPUTS:
        return [["torch"]]
    if job in MODELS:
        return [["graph", "torch"], *[["compile"]] * ("large" not in job)]
    return [["torch", "graph", "compile"], ["jax"], *[["cupy"]] * (job in SLICED)]


def start_workers(jobs: list[str], ways: list[str], caches: str) -> list[subprocess.Popen[str]]:
    workers: list[subprocess.Popen[str]] = []
    for job in jobs:
        for group in filter(None, ([way for way in group if way in ways] for group in groups_of(job))):
            own = {name: f"{caches}/{len(workers)}" for name in ("GRAPHLAUNCH_CACHE_DIR", "CUDA_CACHE_PATH")}
            own |= {"XLA_PYTHON_CLIENT_PREALLOCATE": "false", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
            command = [sys.executable, __file__, "--worker", "--ways", ",".join(group), job]
            environment = os.environ | own | {"OMP_NUM_THREADS": "1"}
            workers.append(
                subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
    return workers


def lines_until(worker: subprocess.Popen[str], last: str) -> Iterator[str]:
    assert worker.stdout
    while (line := worker.stdout.readline()) and line.strip() != last:
        yield line.strip()


def timings_of(worker: subprocess.Popen[str]) -> Iterator[str]:
    if worker.poll() is None:
        print(file=worker.stdin, flush=True)
    yield from lines_until(worker, "done")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*PERIODIC, *SLICED, *WITH_OUTPUTS, *MODELS])
    parser.add_argument("--ways", default=",".join(WAYS))
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    ways = options.ways.split(",")
    if options.worker:
        return work(options.jobs[0], ways)
    with tempfile.TemporaryDirectory() as caches:
        workers = start_workers(options.jobs, ways, caches)
        failures = [line for worker in workers for line in lines_until(worker, "ready")]
        for line in itertools.chain(failures, *map(timings_of, workers)):
            print(line, flush=True)
        for worker in workers:
            worker.wait()


if __name__ == "__main__":
    main()
