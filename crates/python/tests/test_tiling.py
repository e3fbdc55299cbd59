"""Loops of array code that are tiled across steps, with eager's bits."""

import importlib
import math
import re

import pytest
from lifting_checks import SEEDS, assert_loop_is_eager


@pytest.mark.parametrize("seed", SEEDS)
def test_random_stencils_have_eagers_bits(lifting, place, seed):
    programs = importlib.import_module("array_programs")
    step, first, text = programs.program(seed, place, is_stencil=True, is_exact=place == "cpu")
    print(text)
    report = assert_loop_is_eager(step, first, (50, 21))
    assert "are merged into" in report, report
    assert re.search("In a long run|not tiled .*(keeps its kernel|strides over)", report), report


def test_a_periodic_stencil_is_one_tiled_formula(xp):
    def step(u):
        return u + 0.1 * (xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1) - 4 * u)

    report = assert_loop_is_eager(step, lambda: [xp.field(12, 16)])
    assert "merged into 1 kernel, and 0 keep" in report and "1 formula on a grid of 12 x 16, tiled" in report, report


def test_each_stage_of_runge_kutta_is_computed_once(xp):
    def slope(x):
        return (xp.roll(x, -1, 0) - xp.roll(x, 2, 0)) * xp.roll(x, 1, 0) - x + 8.0

    def step(x, dt=0.001):
        a = slope(x)
        b = slope(x + dt / 2 * a)
        c = slope(x + dt / 2 * b)
        return x + dt / 6 * (a + 2 * b + 2 * c + slope(x + dt * c))

    report = assert_loop_is_eager(step, lambda: [xp.field(40)])
    assert "7 formulas on a grid of 40, tiled" in report, report


def test_slices_and_borders_are_tiled_in_place(xp):
    def step(u, v):
        old = xp.copy(u)
        u[1:-1, 1:-1] = old[1:-1, 1:-1] - 0.1 * v[1:-1, 1:-1] * (old[1:-1, 1:-1] - old[:-2, 1:-1])
        v[1:-1, 1:-1] += 0.1 * (old[1:-1, 2:] - 2 * old[1:-1, 1:-1] + old[1:-1, :-2])
        u[0, :], u[-1, :] = u[1, :], 1
        u[:, 0], u[:, -1] = u[:, -2], u[:, 1]

    report = assert_loop_is_eager(step, lambda: [xp.field(11, 14), xp.field(11, 14, seed=1)])
    assert "on a grid of 11 x 14, tiled" in report, report


def test_staggered_fields_share_a_grid(xp):
    depth = xp.field(9, 1, seed=3)

    def step(h, u, v):
        u[1:-1] -= 0.1 * (h[1:] - h[:-1])
        v[:, 1:-1] -= 0.1 * (h[:, 1:] - h[:, :-1])
        h -= depth * (u[1:] - u[:-1] + v[:, 1:] - v[:, :-1])

    report = assert_loop_is_eager(step, lambda: [xp.field(9, 12), xp.field(10, 12, seed=1), xp.field(9, 13, seed=2)])
    assert "on a grid of 10 x 13, tiled" in report, report


def test_a_leading_axis_holds_fields(xp):
    def step(cells):
        moved = [xp.roll(cells[number], number - 1, 0) for number in range(3)]
        mean = (moved[0] + moved[1] + moved[2]) * 0.33
        return xp.stack([one + 0.6 * (mean - one) for one in moved])

    assert "4 formulas on a grid of 20, tiled" in assert_loop_is_eager(step, lambda: [xp.field(3, 20)])


def test_red_and_black_cells_are_tiled(xp):
    def step(u):
        u[1:-1:2] = 0.5 * (u[:-2:2] + u[2::2])
        u[2:-1:2] = 0.5 * (u[1:-2:2] + u[3::2])

    assert "on a grid of 21, tiled" in assert_loop_is_eager(step, lambda: [xp.field(21)])


def test_a_source_that_depends_on_the_time_is_tiled(xp):
    source = xp.field(10, 12, seed=2)

    def step(before, now, t):
        after = xp.zeros_like(now)
        pull = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[1:-1, 1:-1]
        after[1:-1, 1:-1] = 2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.2 * pull
        after += source * math.sin(3 * t)
        after[4, 5] += t if t < 13 else 0.0
        return now, after, t + 0.1

    report = assert_loop_is_eager(step, lambda: [xp.field(10, 12), xp.field(10, 12, seed=1), 0.0], (120, 1, 140))
    assert "on a grid of 10 x 12, tiled" in report, report


def test_a_time_on_the_gpu_is_tiled(xp):
    def step(u, t):
        return u * 0.5 + xp.roll(u, 1, 0) * t / (1 + t), t + 0.1

    assert "on a grid of 20, tiled" in assert_loop_is_eager(step, lambda: [xp.field(20), xp.field(1)])


@pytest.mark.parametrize("test", ["max below", "all", "min above", "max above", "any"])
def test_a_tiled_loop_stops_on_eagers_step(xp, test):
    def step(u, change):
        new = xp.copy(u)
        new[1:-1] = 0.5 * (u[2:] + u[:-2])
        new[0], new[-1] = 2, 2
        return new, xp.abs(new - u).max()

    until = {
        "max below": lambda u, change: change < 1e-3,
        "all": lambda u, change: (u[1:-1] > 1.98).all(),
        "min above": lambda u, change: u.min() >= 1.98,
        "max above": lambda u, change: u[5:-5].max() > 1.98,
        "any": lambda u, change: (u[5:-5] > 1.98).any(),
    }[test]
    report = assert_loop_is_eager(step, lambda: [xp.field(19), xp.field(1)[0]], (5000, 3), until=until)
    assert "on a grid of 19, tiled" in report, report


def test_a_reduction_that_no_step_reads_does_not_keep_a_loop_from_tiles(xp):
    def step(u, energy):
        return 0.5 * (u + xp.roll(u, 1, 0)), (u * u).sum()

    report = assert_loop_is_eager(step, lambda: [xp.field(20), xp.field(1)[0]])
    assert "kept sum" in report and "tiled across" in report, report


def test_the_report_says_what_keeps_a_loop_from_tiles(xp):
    def step(u):
        return (u + xp.roll(u, 1, 0)) / u.sum()

    report = assert_loop_is_eager(step, lambda: [xp.field(20)])
    assert "not tiled across steps, because the next step needs the result of `sum`" in report, report
    assert f"test_tiling.py:{step.__code__.co_firstlineno + 1}, in step: merged" in report
    assert report._repr_html_().count("<rect") == 2
