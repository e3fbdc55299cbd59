"""Loops of array code that are tiled across steps, with eager's bits."""

import importlib
import math
import re

import numpy as np
import pytest
from interrupting import assert_interrupts_keep_count
from lifting_checks import SEEDS, assert_calls_are_eager, assert_loop_is_eager, same

import graphlaunch as gl
from graphlaunch._lifting import unrolled


@pytest.mark.parametrize("seed", SEEDS)
def test_random_stencils_have_eagers_bits(lifting, place, seed):
    programs = importlib.import_module("array_programs")
    step, first, text = programs.program(seed, place, is_stencil=True, is_exact=place == "cpu")
    print(text)
    report = assert_loop_is_eager(step, first, (50, 21))
    assert "are merged into" in report, report
    if "no step reads what the one before has computed" in report:
        assert same(gl.Loop(step, *first()).run(1)) == same(gl.Loop(step, *first()).run(2))
    else:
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


def relaxed(u, spare):
    spare[1:-1] = 0.5 * (u[2:] + u[:-2])
    return spare, u


@pytest.mark.parametrize("test", ["norm", "sum of squares", "relative", "mean above", "distance", "either", "mirrored"])
def test_a_tiled_loop_stops_on_eagers_step_for_sums_and_norms(xp, test):
    def first():
        u = xp.field(19)
        u[0], u[-1] = 2, 2
        return [u, xp.copy(u)]

    until = {
        "norm": lambda u, old: xp.linalg.norm(u - old) < 1e-2,
        "sum of squares": lambda u, old: ((u - old)[1:-1] ** 2).sum() <= 1e-4,
        "relative": lambda u, old: xp.linalg.norm(u - old) / xp.linalg.norm(u) < 1e-3,
        "mean above": lambda u, old: u.mean() > 1.98,
        "distance": lambda u, old: xp.abs(u.sum() - 37.5) < 0.01,
        "either": lambda u, old: (xp.abs(u - old).sum() < 1e-2) | (u.max() > 3),
        "mirrored": lambda u, old: np.float32(1e-3) > xp.abs(u - old).max(),
    }[test]
    report = assert_loop_is_eager(relaxed, first, (3000, 3), until=until)
    assert "on a grid of 19, tiled" in report, report


def test_a_test_that_is_true_for_one_step_only_is_not_missed(xp):
    def step(u):
        return xp.roll(u, 1, 0) * 1

    def first():
        u = xp.zeros_like(xp.field(150))
        u[0] = 1
        return [u]

    weights = xp.roll(first()[0], 140, 0)
    report = assert_loop_is_eager(step, first, (400, 400), until=lambda u: (u * weights).sum() > 0.5)
    assert "tiled across" in report, report


def test_the_report_names_a_test_that_has_no_bounds(xp):
    report = assert_loop_is_eager(relaxed, lambda: [xp.field(19), xp.field(19)], until=lambda u, old: u.std() < 0)
    assert "not tiled across steps, because its test is no" in report, report


@pytest.mark.parametrize("kind", ["two in place", "three in place", "one dropped", "one idle"])
def test_arrays_that_trade_places_under_a_test_stay_the_callers(xp, kind):
    def three(old, now, new):
        new[1:-1] = 2 * now[1:-1] - old[1:-1] + 0.25 * (now[2:] - 2 * now[1:-1] + now[:-2])
        return now, new, old

    step, count = {
        "two in place": (relaxed, 2),
        "three in place": (three, 3),
        "one dropped": (lambda old, now: (now, 2 * now - old + 0.25 * (xp.roll(now, 1, 0) - now)), 2),
        "one idle": (lambda u, spare, idle: (idle, *relaxed(u, spare)), 3),
    }[kind]
    ours, theirs = ([xp.field(21, seed=seed) for seed in range(count)] for _ in range(2))
    loop, state = gl.Loop(step, *ours, until=lambda first, *_: first.max() > 1e30), theirs
    for steps in (70, 1, 45, 2, 18):
        for _ in range(steps):
            state = step(*state)
        assert same([loop.run(steps), ours]) == same([state, theirs])
        assert [[one is own for own in ours] for one in loop.state] == [[one is own for own in theirs] for one in state]
    assert "tiled across steps:" in gl.why(loop) or kind == "one idle", gl.why(loop)


def test_a_reduction_now_and_then_does_not_keep_a_loop_from_tiles(xp):
    def step(u, number):
        u = 0.5 * (u + xp.roll(u, 1, 0))
        return u / u.sum() if number % 50 == 49 else u, number + 1

    report = assert_loop_is_eager(step, lambda: [xp.field(20), 0], (420, 1, 130))
    assert "tiled across steps:" in report, report


@pytest.mark.parametrize("result", ["none", "probe", "row", "column", "several", "sum", "field"])
def test_a_scan_is_tiled(xp, result):
    def step(state, x):
        before, now = state
        after = xp.zeros_like(now)
        pull = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * now[1:-1, 1:-1]
        after[1:-1, 1:-1] = 2 * now[1:-1, 1:-1] - before[1:-1, 1:-1] + 0.2 * pull
        after[4, 5] += x[0] * x[1]
        return (now, after), results[result](after)

    results = {
        "none": lambda u: [],
        "probe": lambda u: [u[13, 17]],
        "row": lambda u: [u[1, 3:15] * 2],
        "column": lambda u: [u[:, 16] - u[:, 15]],
        "several": lambda u: [u[0, 0] + 1, u[18]],
        "sum": lambda u: [u.sum()],
        "field": lambda u: [u],
    }
    xs, first = (xp.field(130, seed=2), xp.field(130, 3, seed=3)[:, 1]), (xp.field(20, 22), xp.field(20, 22, seed=1))
    state, rows = first, []
    for x in zip(*xs, strict=True):
        state, row = step(state, x)
        rows.append(row)
    expected, fast = same((state, [xp.stack(column) for column in zip(*rows, strict=True)])), gl.graphed(step)
    assert same(gl.scan(fast, first, xs)) == expected == same(gl.scan(fast, first, xs))
    report = gl.why(fast)
    assert ("tiled across steps:" in report) == (result not in ("sum", "field")) and "failed" not in report, report


@pytest.mark.parametrize("kind", ["new arrays", "in place", "swapped", "two levels", "reduced now and then"])
def test_a_loop_inside_a_function_is_tiled(xp, kind):
    def function(u, v):
        rate = v * 0.125
        for number in range(45):
            if kind == "in place":
                u[1:-1] += rate[1:-1] * (u[2:] - u[:-2])
            elif kind == "swapped":
                u, v = relaxed(u, v)
            elif kind == "two levels":
                v, u = u, 2 * u - v + 0.25 * (xp.roll(u, 1, 0) - u)
            else:
                u = u + rate * (xp.roll(u, 1, 0) - u)
            if kind == "reduced now and then" and number % 20 == 19:
                u = u / u.sum()
        return u * 1, v.sum()

    report = assert_calls_are_eager(function, lambda: [xp.field(21), xp.field(21, seed=1)])
    assert report.count("on a grid of 21, tiled") == 1 + (kind == "reduced now and then"), report


def test_a_loop_inside_a_function_is_not_tiled_if_its_passes_are_kept(xp):
    def function(u):
        kept = []
        for _ in range(20):
            kept.append(u := u + xp.roll(u, 1, 0))
        return kept[9], kept[-1]

    report = assert_calls_are_eager(function, lambda: [xp.field(21)])
    assert "is not tiled, because it keeps an array of one of its passes" in report, report


@pytest.mark.parametrize("seed", SEEDS)
def test_random_stencils_inside_a_function_have_eagers_bits(lifting, place, seed):
    programs = importlib.import_module("array_programs")
    step, first, text = programs.program(seed, place, is_stencil=True, is_exact=place == "cpu")
    print(text)

    def function(*state):
        for _ in range(unrolled.LEAST_PASSES + 3):
            state = step(*state)
            state = state if isinstance(state, tuple) else (state,)
        return state

    report = assert_calls_are_eager(function, first, 9)
    assert "are merged into" in report and not re.search("failed|other bits", report), report


def test_the_back_end_of_torch_compile_tiles_a_loop(lifting, place):
    from graphlaunch.torch import _backend

    def function(u):
        for _ in range(16):
            new = u.clone()
            new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
            new[0], new[:, -1] = new[1], new[:, -2]
            u = new
        return u

    lifting._dynamo.reset()
    fast = lifting.compile(function, backend=_backend.compile_graph)
    for _ in range(12):
        u = lifting.rand(9, 12, device=place)
        assert same(fast(u)) == same(function(u))
    report = gl.why(fast, u + 0)
    assert "on a grid of 9 x 12, tiled" in report, report
    assert f"{__file__}:{function.__code__.co_firstlineno + 3}, in function: merged add ×48" in report, report


def test_ctrl_c_at_any_line_of_a_tiled_run_leaves_the_count_true(xp):
    loop = gl.Loop(lambda u: xp.roll(u, 1, 0) + 1, xp.zeros_like(xp.field(9)))
    loop.run(70)
    assert_interrupts_keep_count(loop, 40, lambda: loop.state[0].item())
    assert "tiled across steps:" in gl.why(loop)
