"""Operators that are merged into our kernels, or run side by side, with eager's bits."""

import functools
import importlib
import itertools
import re
import threading

import numpy as np
import pytest
from lifting_checks import SEEDS, assert_calls_are_eager, assert_loop_is_eager, assert_steps_are_eager, same
from same import bits

import graphlaunch as gl
from graphlaunch._lifting import arithmetic, branches, jobs, kernels, merging, switch, vetting

_TOGETHER = 10


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_have_eagers_bits(lifting, place, seed):
    step, first, text = importlib.import_module("array_programs").program(seed, place, is_exact=place == "cpu")
    print(text)
    report = assert_steps_are_eager(step, first, 10)
    assert "are merged into" in report, report


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_random_programs_whose_chains_of_moves_are_cut_have_eagers_bits(lifting, place, seed, monkeypatch):
    monkeypatch.setattr(merging, "_MOST_REPEATS", seed % 3 * 4)
    test_random_programs_have_eagers_bits(lifting, place, seed)


def stream_and_collide(*fields):
    moved = [one.roll(by, (0, 1)) for one, by in zip(fields, [(1, 0), (0, 1), (-1, -1), (1, -1)], strict=True)]
    mean = 0.25 * sum(moved[1:], moved[0])
    return [one + 0.6 * (mean - one) for one in moved]


def upwind(u):
    u = u.clone()
    u[1:] = 0.9 * u[:-1]
    u[:, 1:] = 0.9 * u[:, :-1]
    u[0] = u[-1]
    return [u]


@pytest.mark.parametrize(("step", "count"), [(stream_and_collide, 4), (upwind, 1)])
def test_a_chain_of_rolls_or_shifts_makes_no_huge_kernel(lifting, place, monkeypatch, step, count):
    def function(*state):
        for _ in range(12):
            state = step(*state)
        return state

    def first():
        return [lifting.sin(lifting.arange(26.0 * 27, device=place) + at).view(26, 27) for at in range(count)]

    sources, source_of = [], kernels.source_of
    monkeypatch.setattr(kernels, "source_of", lambda wanted: sources.append(source_of(wanted)) or sources[-1])
    report = assert_calls_are_eager(function, first, 9)
    assert "are merged into" in report, report
    assert max(source.count("\n") for source in sources) < 2500


@pytest.mark.parametrize("start", SEEDS[::_TOGETHER])
def test_random_programs_in_one_call_have_eagers_bits(lifting, place, start):
    """They share kernels and streams."""
    make = functools.partial(importlib.import_module("array_programs").program, device=place, is_exact=place == "cpu")
    steps, firsts, texts = zip(*map(make, range(start, min(start + _TOGETHER, SEEDS.stop))), strict=True)
    print(*texts, sep="\n")
    counts = [len(first()) for first in firsts]

    def step(*state):
        rest = iter(state)
        results = [own(*itertools.islice(rest, count)) for own, count in zip(steps, counts, strict=True)]
        pairs = list(zip(results, counts, strict=True))
        return [one for own, count in pairs for one in own[:count]] + [
            one for own, count in pairs for one in own[count:]
        ]

    report = assert_steps_are_eager(step, lambda: [one for first in firsts for one in first()], 9)
    assert "are merged into" in report, report


@pytest.mark.parametrize("seed", SEEDS)
def test_random_cupy_programs_have_eagers_bits(cupy, prompt, seed):
    step, first, text = importlib.import_module("cupy_programs").program(seed)
    print(text)
    report = assert_loop_is_eager(step, first, (45, 1))
    assert "are merged into" in report and not re.search("failed|other bits", report), report


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16"])
def test_a_function_of_a_constant_array_is_left_to_the_gpu(torch, prompt, dtype):
    def step(x):
        constants = [torch.full_like(x, value) for value in (2, 0.3, 1.3, 0.7, 5.1)]
        return [x + function(one) for one in constants for function in (torch.sin, torch.rsqrt, torch.tanh, torch.log)]

    report = assert_calls_are_eager(step, lambda: [torch.zeros(6, dtype=getattr(torch, dtype), device="cuda")])
    assert "are merged into" in report, report


def test_cupys_floats_are_merged_with_doubles(cupy, prompt):
    """CuPy flushes a subnormal float as it widens it."""
    report = assert_calls_are_eager(lambda x: x + np.float64(0.12) * x, lambda: [cupy.array([1e-40, 3], "float32")])
    assert "2 are merged" in report, report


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


def test_a_timing_on_a_busy_gpu_is_made_again(lifting, place, monkeypatch):
    busy, times = [True], iter(range(1, 100))
    monkeypatch.setattr(switch, "SECOND_TIMING", 30)
    monkeypatch.setattr(switch.Machine, "is_busy", lambda _: busy[0])
    monkeypatch.setattr(switch.Machine, "seconds", lambda *_: next(times))
    fast, x = gl.graphed(lambda x: x * 2 + 1), lifting.ones(9, device=place)
    assert all(fast(x).tolist() == [3] * 9 for _ in range(12)) and "it will be timed again" in gl.why(fast)
    busy[0] = False
    assert all(fast(x).tolist() == [3] * 9 for _ in range(40))
    assert "It keeps the framework's kernels, because other kernels took" in gl.why(fast), gl.why(fast)


def test_a_setting_that_holds_only_inside_the_call_is_not_lost(torch, prompt, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    weight = torch.rand(256, 256, device="cuda")

    def step(x):
        torch.backends.cuda.matmul.allow_tf32 = False
        product = (x * 2 * 3) @ weight
        torch.backends.cuda.matmul.allow_tf32 = True
        return product

    fast = gl.graphed(step)
    for _ in range(12):
        fast(torch.zeros_like(weight))
    assert same(fast(weight + 1)) == same(step(weight + 1)) and "launches other kernels" in gl.why(fast), gl.why(fast)


def test_cupys_reductions_run_side_by_side(cupy, prompt):
    ballast = cupy.ones(1 << 16, "float32")

    def step(x):
        return cupy.stack([(x * number + ballast[:900]).sum() + (x - number).max() for number in range(3)])

    assert re.search("on [2-6] streams", assert_calls_are_eager(step, lambda: [cupy.arange(900, dtype="float32")]))
