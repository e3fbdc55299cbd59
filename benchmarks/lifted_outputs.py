"""Solvers that give results on their way. Each gives the function that times it."""

import time
from collections.abc import Callable
from typing import Any

Timer = Callable[[], dict[str, Any]]


def seismogram() -> Timer:
    """A wave under `scan`: a source's signal goes in, and a row of receivers comes out. Compiling is counted."""
    import torch

    import graphlaunch as gl

    def step(state: Any, signal: Any) -> Any:
        before, now = state
        pull = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[1:-1, 1:-1]
        after = torch.zeros_like(now)
        after[1:-1, 1:-1] = 2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.2 * pull
        after[128, 128] += signal
        return (now, after), after[2]

    first = tuple(torch.zeros(256, 256, device="cuda") for _ in range(2))
    signals = torch.arange(2_000_000, device="cuda").mul(0.07).sin()

    def timer() -> dict[str, Any]:
        start = time.perf_counter()
        _, rows = gl.scan(step, first, signals)
        torch.cuda.synchronize()
        seconds, state, is_eager = time.perf_counter() - start, first, True
        for signal, row in zip(signals[:500], rows, strict=False):
            state, expected = step(state, signal)
            is_eager = is_eager and torch.equal(row, expected)
        return {"us": round(seconds / len(signals) * 1e6, 3), "eagers_bits": is_eager}

    return timer


def monitored() -> Timer:
    """Heat, whose energy is noted every 1,000 steps."""
    import torch

    import graphlaunch as gl

    energies = torch.zeros(1024, device="cuda")

    def step(number: int, u: Any) -> Any:
        if number % 1000 == 0:
            energies[number // 1000 % len(energies)] = (u * u).sum()
        return u + 0.1 * (u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4 * u)

    loop = gl.Loop(step, torch.rand(256, 256, device="cuda"), index=True)
    while "tiled" not in gl.why(loop) and loop.steps < 2_000_000:
        loop.run(10_000)

    def timer() -> dict[str, Any]:
        start = time.perf_counter()
        loop.run(200_000)
        torch.cuda.synchronize()
        seconds, u, first = time.perf_counter() - start, loop.state, loop.steps
        loop.run(1100)
        noted = energies.clone()
        for number in range(first, first + 1100):
            u = step(number, u)
        is_eager = torch.equal(u, loop.state) and torch.equal(noted, energies)
        return {"us": round(seconds / 200_000 * 1e6, 3), "eagers_bits": is_eager, "why": gl.why(loop).split("\n- ")[0]}

    return timer


WITH_OUTPUTS = {one.__name__: one for one in (seismogram, monitored)}
