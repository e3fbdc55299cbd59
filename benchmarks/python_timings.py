"""Times the Python package beside the frameworks' own ways, and prints one line of JSON, in microseconds.

cupy, torch   heat and wave steps: eager, as the framework's one-step graph, by `repeat` and by a `Loop`
stencil       Hotspot on a tensor: by torch.compile's mode reduce-overhead, and by `stencil`
replay PLAN   one replay, as crates/graphlaunch/benches/replay.rs times it from Rust
"""

import importlib
import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import graphlaunch as gl

Times = dict[str, float]

SIDE, STEPS, EAGER_STEPS, RUNS = 64, 10_000, 1000, 5
BURSTS, CALLS = 500, 100
HOTSPOT = """
float around = (t(0, -1) - t) + (t(0, 1) - t) + (t(-1, 0) - t) + (t(1, 0) - t);
return t + (heating * power + lateral * around + cooling * (ambient - t));"""


def a_step(run: Callable[[], object], steps: int, wait: Callable[[], object]) -> float:
    times = []
    for _ in range(1 + RUNS):
        wait()
        start = time.perf_counter()
        run()
        wait()
        times.append((time.perf_counter() - start) * 1e6 / steps)
    return statistics.median(times[1:])


def around(u: Any) -> Any:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def heat(u: Any, _: Any) -> None:
    u[1:-1, 1:-1] += 0.2 * around(u)


def wave(u: Any, speed: Any) -> tuple[Any, Any]:
    speed[1:-1, 1:-1] += 0.2 * around(u)
    return u + 0.5 * speed, speed


def time_loop(xp: Any, step: Callable[[Any, Any], Any]) -> Times:
    is_torch = xp.__name__ == "torch"
    wait = xp.cuda.synchronize if is_torch else xp.cuda.Device().synchronize

    def start() -> list[Any]:
        arrays = [np.random.default_rng(0).random((SIDE, SIDE), "float32"), np.zeros((SIDE, SIDE), "float32")]
        return [xp.tensor(array, device="cuda") if is_torch else xp.asarray(array) for array in arrays]

    def eager(steps: int) -> Any:
        state = start()
        for _ in range(steps):
            state = step(*state) or state
        return state

    if gl.repeat(step, EAGER_STEPS, *start())[0].tolist() != eager(EAGER_STEPS)[0].tolist():
        raise SystemExit("`repeat` differs from the eager loop")

    static = start()

    def in_place() -> None:
        for home, new in zip(static, step(*static) or static, strict=True):
            if new is not home:
                home[...] = new

    if is_torch:
        graph = xp.cuda.CUDAGraph()
        with xp.cuda.graph(graph):
            in_place()
        replay = graph.replay
    else:
        with (
            xp.cuda.Stream(non_blocking=True) as stream,
            xp.cuda.using_allocator((_pool := xp.cuda.MemoryPool()).malloc),
        ):
            stream.begin_capture()
            in_place()
            replay = stream.end_capture().launch

    def replays() -> None:
        for _ in range(STEPS):
            replay()

    loop = gl.Loop(step, *start())
    return {
        "eager": a_step(lambda: eager(EAGER_STEPS), EAGER_STEPS, wait),
        "graph": a_step(replays, STEPS, wait),
        "repeat": a_step(lambda: gl.repeat(step, STEPS, *start()), STEPS, wait),
        "loop": a_step(lambda: loop.run(STEPS), STEPS, wait),
    }


def time_hotspot(torch: Any, side: int) -> Times:
    # The constants of examples/hotspot/plan.toml.
    area = (0.016 / side) ** 2
    heating = 0.001 / 3.0e6 / area
    lateral, cooling, ambient = heating * 0.1, heating * 100 * area / 0.0005, 80.0
    first, power = (
        323 + 21 * torch.rand(side, side, device="cuda"),
        3.0e6 * area * torch.rand(side, side, device="cuda"),
    )

    def step(t: Any, power: Any) -> None:
        edged = torch.nn.functional.pad(t[None], (1, 1, 1, 1), mode="replicate")[0]
        sides = (edged[1:-1, :-2] - t) + (edged[1:-1, 2:] - t) + (edged[:-2, 1:-1] - t) + (edged[2:, 1:-1] - t)
        t += heating * power + lateral * sides + cooling * (ambient - t)

    # Static addresses and an update in place spare the compiled graph every copy.
    theirs, ours = first.clone(), first.clone()
    for tensor in (theirs, power):
        torch._dynamo.mark_static_address(tensor)
    torch.compiler.reset()
    compiled = torch.compile(step, mode="reduce-overhead", fullgraph=True, dynamic=False)

    def run_compiled() -> None:
        with torch.no_grad():
            for _ in range(EAGER_STEPS):
                compiled(theirs, power)

    graph, after = gl.Graph(first.device), torch.empty_like(first)
    with graph.repeat(EAGER_STEPS):
        graph.stencil(
            HOTSPOT, after, t=ours, power=power, heating=heating, lateral=lateral, cooling=cooling, ambient=ambient
        )
        graph.swap(ours, after)
    times = {
        "compiled": a_step(run_compiled, EAGER_STEPS, torch.cuda.synchronize),
        "stencil": a_step(graph.compile(wait=True).run, EAGER_STEPS, torch.cuda.synchronize),
    }
    if torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]:
        raise SystemExit("torch.compile used no CUDA graph")
    return times | {"error": (theirs - ours).abs().max().item()}


def time_replay(path: str, make: Callable[[Any], Any] | None) -> Times:
    plan = gl.Plan(path)
    plan.set(steps=2)
    loaded = plan.load("cuda")
    executable, values = loaded.graph.compile(batch=2, wait=True), loaded["values"]
    if make:
        executable.rebind(values, make(values.numpy()))

    def quickest(call: Callable[[], gl.RunStats]) -> float:
        times = []
        for _ in range(BURSTS):
            start = time.perf_counter()
            for _ in range(CALLS):
                call()
            times.append((time.perf_counter() - start) * 1e6 / CALLS)
            if executable.run().launches != 1:
                raise SystemExit("a run is not one replay")
        return min(times)

    return {"run": quickest(executable.run), "enqueue": quickest(executable.enqueue)}


def measure(what: str, *arguments: str) -> dict[str, Times]:
    if what in ("cupy", "torch"):
        return {step.__name__: time_loop(importlib.import_module(what), step) for step in (heat, wave)}
    torch = importlib.import_module("torch")
    if what == "stencil":
        return {str(side): time_hotspot(torch, side) for side in (64, 512)}
    makers = {"buffers": None, "CuPy": importlib.import_module("cupy").asarray}
    makers["PyTorch"] = lambda array: torch.tensor(array, device="cuda")
    return {name: time_replay(arguments[0], make) for name, make in makers.items()}


if __name__ == "__main__":
    if len(sys.argv) < 2 or sys.argv[1] not in ("cupy", "torch", "stencil", "replay"):
        raise SystemExit(__doc__)
    print(json.dumps(measure(*sys.argv[1:])))
