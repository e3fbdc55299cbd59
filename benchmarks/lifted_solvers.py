"""Solvers as people write them, for any array library. Each gives its step, its first state, and perhaps its test.

`put(array, index, value)` is ``array[index] = value``, which JAX spells otherwise.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import s_

MOVES = [(0, 0), (1, 0), (0, 1), (-1, 0), (0, -1), (1, 1), (-1, 1), (-1, -1), (1, -1)]
INSIDE = s_[1:-1, 1:-1]


class Library(NamedTuple):
    xp: Any
    array: Callable[[Any], Any]
    copy: Callable[[Any], Any]
    put: Callable[[Any, Any, Any], Any]
    #: Of the time, which is a Python number unless a graph by hand needs it on the GPU.
    sin: Callable[[Any], Any]


class Solver(NamedTuple):
    step: Callable[..., Any]
    state: list[Any]
    until: Callable[..., Any] | None = None


def noise(library: Library, shape: tuple[int, ...], seed: int = 0) -> Any:
    return library.array((1 + 0.1 * np.random.default_rng(seed).random(shape)).astype("f4"))


def bump(size: int, width: float) -> Any:
    axis = np.linspace(-1, 1, size)
    return np.exp(-(axis[:, None] ** 2 + axis**2) / width**2).astype("f4")


def rolling(library: Library) -> Callable[[Any, tuple[int, ...]], Any]:
    return lambda x, by: library.xp.roll(x, by, tuple(range(len(by))))


def heat(library: Library, size: int) -> Solver:
    roll = rolling(library)

    def step(u: Any) -> Any:
        return u + 0.1 * (roll(u, (1, 0)) + roll(u, (-1, 0)) + roll(u, (0, 1)) + roll(u, (0, -1)) - 4 * u)

    return Solver(step, [noise(library, (size, size))])


def lorenz(library: Library) -> Solver:
    roll, dt = rolling(library), 0.001

    def slope(x: Any) -> Any:
        return (roll(x, (-1,)) - roll(x, (2,))) * roll(x, (1,)) - x + 8.0

    def step(x: Any) -> Any:
        a = slope(x)
        b = slope(x + dt / 2 * a)
        c = slope(x + dt / 2 * b)
        d = slope(x + dt * c)
        return x + dt / 6 * (a + 2 * b + 2 * c + d)

    return Solver(step, [noise(library, (4096,))])


def boltzmann(library: Library) -> Solver:
    roll = rolling(library)

    def step(*cells: Any) -> Any:
        f = [roll(cell, move) for cell, move in zip(cells, MOVES, strict=True)]
        rho = sum(f[1:], f[0])
        u, v = (f[1] + f[5] + f[8] - f[3] - f[6] - f[7]) / rho, (f[2] + f[5] + f[6] - f[4] - f[7] - f[8]) / rho
        speed, out = 1.5 * (u * u + v * v), []
        for (x, y), w, g in zip(MOVES, [4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, f, strict=True):
            along = 3 * (x * u + y * v)
            out.append(g + 1.2 * (w * rho * (1 + along + 0.5 * along * along - speed) - g))
        return tuple(out)

    return Solver(step, [noise(library, (128, 128), seed) for seed in range(9)])


def burgers(library: Library, size: int = 256) -> Solver:
    put, dx, dt, nu = library.put, 2 / (size - 1), 2e-4, 0.01

    def advanced(w: Any, u: Any, v: Any) -> Any:
        middle = w[INSIDE]
        carried = dt / dx * u[INSIDE] * (middle - w[1:-1, :-2]) + dt / dx * v[INSIDE] * (middle - w[:-2, 1:-1])
        spread = w[1:-1, 2:] - 2 * middle + w[1:-1, :-2] + w[2:, 1:-1] - 2 * middle + w[:-2, 1:-1]
        new = put(library.copy(w), INSIDE, middle - carried + nu * dt / dx**2 * spread)
        for border in (s_[0, :], s_[-1, :], s_[:, 0], s_[:, -1]):
            new = put(new, border, 1)
        return new

    def step(u: Any, v: Any) -> Any:
        return advanced(u, u, v), advanced(v, u, v)

    return Solver(step, [library.array(1 + bump(size, 0.3)) for _ in range(2)])


def shallow_water(library: Library, size: int = 256) -> Solver:
    """On a staggered grid, with walls."""
    put, g, depth, rate = library.put, 9.81, 10.0, 0.02

    def step(h: Any, u: Any, v: Any) -> Any:
        u = put(u, s_[1:-1, :], u[1:-1, :] - g * rate * (h[1:, :] - h[:-1, :]))
        v = put(v, s_[:, 1:-1], v[:, 1:-1] - g * rate * (h[:, 1:] - h[:, :-1]))
        u, v = put(put(u, s_[0, :], 0), s_[-1, :], 0), put(put(v, s_[:, 0], 0), s_[:, -1], 0)
        return h - depth * rate * (u[1:, :] - u[:-1, :] + v[:, 1:] - v[:, :-1]), u, v

    flows = [np.zeros(shape, "f4") for shape in ((size + 1, size), (size, size + 1))]
    return Solver(step, [library.array(one) for one in (0.1 * bump(size, 0.2), *flows)])


def wave(library: Library, size: int = 256) -> Solver:
    source, dt = library.array(bump(size, 0.05) + np.float32(1e-6)), 0.01

    def step(before: Any, now: Any, t: Any) -> Any:
        pull = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[INSIDE]
        inside = 2 * now[INSIDE] - before[INSIDE] + 0.2 * pull + dt**2 * library.sin(7 * t) * source[INSIDE]
        return now, library.put(library.xp.zeros_like(now), INSIDE, inside), t + dt

    return Solver(step, [*(library.array(np.zeros((size, size), "f4")) for _ in range(2)), 0.0])


def jacobi(library: Library, size: int = 256) -> Solver:
    def step(u: Any, change: Any) -> Any:
        new = library.put(library.copy(u), INSIDE, 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]))
        return new, library.xp.abs(new - u).max()

    plate = np.zeros((size, size), "f4")
    plate[0] = 1
    return Solver(step, [library.array(plate), library.array(np.ones((), "f4"))], lambda u, change: change < 1e-5)


def jacobi_by_norm(library: Library, size: int = 256) -> Solver:
    """Two arrays trade places, and the test is on the norm of their difference."""

    def step(u: Any, spare: Any) -> Any:
        return library.put(spare, INSIDE, 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])), u

    plate = np.zeros((size, size), "f4")
    plate[0] = 1
    return Solver(step, [library.array(plate) for _ in range(2)], lambda u, old: library.xp.linalg.norm(u - old) < 1e-3)


PERIODIC: dict[str, Callable[[Library], Solver]] = {
    "heat64": lambda library: heat(library, 64),
    "heat512": lambda library: heat(library, 512),
    "lorenz": lorenz,
    "boltzmann": boltzmann,
}
SLICED: dict[str, Callable[[Library], Solver]] = {
    one.__name__: one for one in (burgers, shallow_water, wave, jacobi, jacobi_by_norm)
}
