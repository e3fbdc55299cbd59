"""Operators that are merged into our kernels, tiled across steps, or run side by side, with eager's bits."""

import concurrent.futures
import functools
import importlib
import math
import os
import re
import threading
import types

import numpy as np
import pytest
from same import bits

import graphlaunch as gl
from graphlaunch._lifting import arithmetic, branches, jobs, switch, vetting

#: As in ``GRAPHLAUNCH_TEST_SEEDS=0:2000``.
SEEDS = range(*map(int, os.environ.get("GRAPHLAUNCH_TEST_SEEDS", "0:12").split(":")))


def at_once(machine, job):
    future = concurrent.futures.Future()
    try:
        future.set_result(job())
    except Exception as error:
        future.set_exception(error)
    return future


@pytest.fixture
def prompt(monkeypatch):
    """Lifting starts with the first replay and needs no threads, and our kernels count as the quicker."""
    monkeypatch.setenv("GRAPHLAUNCH_LIFT", "1")
    monkeypatch.setattr(switch, "PATIENCE", 1)
    monkeypatch.setattr(jobs, "start", at_once)
    monkeypatch.setattr(switch.Machine, "seconds", lambda *_: 0.02)


@pytest.fixture
def lifting(place, prompt, monkeypatch):
    """PyTorch, on the host or on a GPU."""
    if place == "cpu":
        importlib.import_module("host_lifting").install(monkeypatch)
    return importlib.import_module("torch")


@pytest.fixture(params=["host_torch", *[pytest.param(name, marks=pytest.mark.gpu) for name in ("torch", "cupy")]])
def xp(request, prompt, monkeypatch):
    """The part of PyTorch and CuPy that is spelt alike, and `field`, which makes a random array."""
    library, name = request.getfixturevalue(request.param), request.param
    if name == "host_torch":
        importlib.import_module("host_lifting").install(monkeypatch)
    new = (
        library.asarray
        if name == "cupy"
        else functools.partial(library.tensor, device="cuda" if name == "torch" else "cpu")
    )
    shared = {one: getattr(library, one) for one in "roll stack concatenate where zeros_like abs maximum".split()}
    return types.SimpleNamespace(
        field=lambda *shape, seed=0: new(np.random.default_rng(seed).random(shape, np.float32)),
        copy=library.copy if name == "cupy" else library.clone,
        **shared,
    )


def same(tree):
    """As `bits`, but one NaN is as good as another."""
    if isinstance(tree, (list, tuple)):
        return [same(part) for part in tree]
    return bits(tree.nan_to_num(123.0, math.inf, -math.inf) if hasattr(tree, "nan_to_num") else tree)


def assert_loop_is_eager(step, first, counts=(70, 1, 45), **options):
    """Gives what `why` says of the loop."""
    loop, state, until, steps = gl.Loop(step, *first(), **options), first(), options.get("until"), 0
    for count in counts:
        for _ in range(count):
            result, steps = step(*state), steps + 1
            state = state if result is None else [result] if len(state) == 1 else result
            if until and until(*state):
                break
        assert same(loop.run(count)) == same(state[0] if len(state) == 1 else state)
        assert loop.steps == steps
    return gl.why(loop)


def assert_calls_are_eager(function, first, calls=12):
    fast, ours, theirs = gl.graphed(function), first(), first()
    for _ in range(calls):
        assert same([fast(*ours), ours]) == same([function(*theirs), theirs])
    return gl.why(fast)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_have_eagers_bits(lifting, place, seed):
    step, first, text = importlib.import_module("array_programs").program(seed, place, is_exact=place == "cpu")
    print(text)
    fast, ours, theirs = gl.graphed(step), first(), first()
    for _ in range(10):
        results = fast(*ours), step(*theirs)
        assert same([results[0], ours]) == same([results[1], theirs])
        ours, theirs = (list(one[: len(ours)]) for one in results)
    assert "are merged into" in gl.why(fast), gl.why(fast)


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
    assert f"test_lifting.py:{step.__code__.co_firstlineno + 1}, in step: merged" in report
    assert report._repr_html_().count("<rect") == 2


def test_arrays_that_trade_their_neighbours_in_place_do_not_race(xp):
    def step(u, v):
        old = xp.copy(u)
        u[...] = xp.roll(v, 300, 0)
        v[...] = xp.roll(old, -301, 0) + 1

    assert "into 2 kernels" in assert_calls_are_eager(step, lambda: [xp.field(700), xp.field(700, seed=1)])


def test_numbers_are_assigned_through_masks_and_indices(lifting, place):
    rows, corners = lifting.arange(6, device=place) % 3 == 0, lifting.tensor([0, 5], device=place)

    def masked(u):
        u = u + u.roll(1, 0) * 0.25
        u[rows], u[:, rows], u[u > 2] = 0.3, 1, 0
        return u

    def indexed(u):
        u = masked(u)
        u[corners] = 2
        return u * 0.5

    def first():
        return [lifting.linspace(0, 2, 36, device=place).view(6, 6)]

    assert "on a grid of 6 x 6, tiled" in assert_loop_is_eager(masked, first)
    assert "kept index_put_" in assert_calls_are_eager(indexed, first)


def test_empty_arrays_are_no_obstacle(lifting, place):
    def step(u):
        u[4:4, 1:] += 1
        return lifting.cat([lifting.tensor([], device=place), u * 2 + 1])

    assert "into 1 kernel" in assert_calls_are_eager(step, lambda: [lifting.ones(4, 3, device=place)])


def model_of(torch, place):
    torch.manual_seed(0)
    layers = [torch.nn.Linear(8, 16), torch.nn.ReLU(inplace=True), torch.nn.Linear(16, 16), torch.nn.Hardtanh()]
    return torch.nn.Sequential(*layers, torch.nn.Linear(16, 2)).to(place)


def test_a_training_step_is_partly_lifted(lifting, place):
    def trainer(wrap):
        model = model_of(lifting, place)
        optimizer = lifting.optim.SGD(model.parameters(), 0.125, momentum=0.5, foreach=True)

        def step(x):
            optimizer.zero_grad()
            loss = (model(x) - 1).square().mean()
            loss.backward()
            optimizer.step()
            return loss

        train = wrap(step)
        return train, [[train(lifting.rand(5, 8).to(place)) for _ in range(20)], list(model.parameters())]

    fast, ours = trainer(gl.graphed)
    assert bits(ours) == bits(trainer(lambda step: step)[1])
    assert "merged _foreach_mul_" in gl.why(fast) and "kept addmm" in gl.why(fast), gl.why(fast)


def test_random_numbers_are_eagers(lifting, place):
    def step(x):
        return (x + lifting.rand_like(x) * 2).relu() - lifting.randn_like(x) * 4

    def results(function):
        lifting.manual_seed(1)
        return [function(lifting.ones(9, device=place)) for _ in range(14)], lifting.rand(3, device=place)

    fast = gl.graphed(step)
    assert bits(results(fast)) == bits(results(step)) and "5 are merged" in gl.why(fast), gl.why(fast)


def test_independent_operators_run_side_by_side(lifting, place):
    ballast = lifting.ones(1 << 16, device=place)

    def step(x):
        return lifting.cat([(x * number + ballast[:9]).cumsum(0).cummax(0).values for number in range(3)])

    assert "on 3 streams" in assert_calls_are_eager(step, lambda: [lifting.arange(9.0, device=place)])


def test_lanes_keep_every_dependency_and_free_nothing_in_use():
    from graphlaunch._lifting.merging import Plan, Task

    for seed in range(200):
        dice, tasks = np.random.default_rng(seed), []
        for number in range(30):
            reads = frozenset(dice.integers(max(number - 6, 0), number + 1, 2).tolist())
            tasks.append(
                Task(None, (number,), reads, frozenset({number + 1, *list(reads)[: int(dice.random() < 0.2)]}))
            )
        plan = Plan(tasks, [1000] * 31, {0: 0})
        workspaces = dice.choice([0, 0, 5000, None], 30).tolist()
        turns = branches.turns_of(plan, workspaces, int(dice.choice([0, 8000, 1 << 30])))
        behind, home_lanes = [], {}
        for number, (task, turn) in enumerate(zip(tasks, turns, strict=True)):
            before = [*turn.waits, *[other for other in range(number) if turns[other].lane == turn.lane][-1:]]
            behind.append(set(before).union(*(behind[other] for other in before)))
            for other, earlier in enumerate(tasks[:number]):
                clashes = task.writes & (earlier.reads | earlier.writes) or task.reads & earlier.writes
                assert other in behind[number] or not clashes
            for home in turn.frees:
                users = {other for other, one in enumerate(tasks) if home in one.reads | one.writes}
                assert users <= behind[number] and home_lanes[home] == turn.lane
            home_lanes = dict.fromkeys(task.writes, turn.lane) | home_lanes
            assert workspaces[number] is not None or turn.lane == 0


def test_an_operator_with_other_bits_at_an_edge_keeps_its_kernel(lifting, place, monkeypatch):
    monkeypatch.setattr(vetting, "_verdicts", {})
    monkeypatch.setattr(arithmetic._Reals, "neg", lambda _, a: [f"0 - {a}"])
    report = assert_calls_are_eager(lambda x: -(x * 2 + 1) * 3, lambda: [lifting.ones(9, device=place)])
    assert "kept neg (no formula gives the framework's bits for it)" in report, report


def test_other_bits_on_the_users_data_keep_the_frameworks_kernels(lifting, place, monkeypatch):
    monkeypatch.setattr(vetting.Vetting, "verdicts", lambda self: dict.fromkeys(self._operations, "{0}"))

    def step(x):
        x += 1

    report = assert_loop_is_eager(step, lambda: [lifting.ones(9, device=place)])
    assert "It keeps the framework's kernels, because other kernels gave other bits on its data" in report, report


def test_slower_kernels_are_not_used(lifting, place, monkeypatch):
    times = iter(range(1, 100))
    monkeypatch.setattr(switch.Machine, "seconds", lambda *_: next(times))
    report = assert_calls_are_eager(lambda x: x * 2 + 1, lambda: [lifting.ones(9, device=place)])
    assert "It keeps the framework's kernels, because other kernels took" in report, report


def test_calls_go_on_while_a_thread_compiles(lifting, place, monkeypatch, start=jobs.start):
    release = threading.Event()
    monkeypatch.setattr(jobs, "start", lambda machine, job: start(machine, lambda: release.wait() and job()))
    fast, x = gl.graphed(lambda x: x * 2 + 1), lifting.ones(9, device=place)
    try:
        assert all(fast(x).tolist() == [3] * 9 for _ in range(30))
        assert gl.why(fast) == "It is replayed, as 1 graph."
    finally:
        release.set()
    while "merged" not in gl.why(fast):
        assert fast(x).tolist() == [3] * 9 and "keeps" not in gl.why(fast)


def test_lifting_can_be_switched_off(lifting, place, monkeypatch):
    monkeypatch.setenv("GRAPHLAUNCH_LIFT", "0")
    report = assert_calls_are_eager(lambda x: x * 2 + 1, lambda: [lifting.ones(9, device=place)])
    assert report == "It is replayed, as 1 graph."


_UNARY = """sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 expm1 log log2 log10 log1p sqrt rsqrt erf erfc
    floor ceil trunc round sign neg abs reciprocal sigmoid relu isnan logical_not"""
_ACTIVATIONS = "silu gelu mish leaky_relu elu softplus hardtanh hardsigmoid hardswish"
_BINARY = "add sub mul div atan2 hypot fmod remainder pow maximum minimum lt ge eq logical_and"


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "float16"])
def test_the_usual_operators_are_lifted_on_a_gpu(torch, prompt, dtype, monkeypatch):
    """Vetting tries the edges, here on more values than usual."""
    monkeypatch.setattr(vetting, "COUNT", 1 << 18)
    monkeypatch.setattr(vetting, "_verdicts", {})
    functional = torch.nn.functional

    def step(a, b):
        results = [getattr(torch, name)(a) for name in _UNARY.split()]
        results += [getattr(functional, name)(a) for name in _ACTIVATIONS.split()]
        results += [getattr(torch, name)(a, b) for name in _BINARY.split()]
        results += [a / 0.3, a * 0.3, 0.3 - a, a**2, a**3, a**1.7, a**-0.5, a.add(b, alpha=0.3), a.clamp(-0.3, 1)]
        results += [a.lerp(b, 0.1), a.addcmul(a, b, value=0.3), a.addcdiv(a, b), functional.gelu(a, approximate="tanh")]
        return [*results, a.int(), a.bool(), a.double(), a.half(), a.bfloat16(), torch.where(a > 0.3, a, b)]

    values = (3 * torch.randn(2, 999, device="cuda")).to(getattr(torch, dtype))
    report = assert_calls_are_eager(step, lambda: list(values.clone()))
    # PyTorch's `pow` of doubles is compiled with contractions that formulas never have.
    assert "are merged" in report and set(re.findall(r"kept (\w+)", report)) <= (
        {"pow"} if dtype == "float64" else set()
    )
