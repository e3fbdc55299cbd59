"""`index`, `until`, `scan` and numbers in the state, and the libraries whose launches no operator reports."""

import functools
import math

import numpy as np
import pytest
from conftest import framework
from same import bits, replays

import graphlaunch as gl


@pytest.fixture(params=["host_torch", *[pytest.param(name, marks=pytest.mark.gpu) for name in ("torch", "cupy")]])
def new(request):
    library = request.getfixturevalue(request.param)
    if request.param == "cupy":
        return functools.partial(library.array, dtype="float32")
    return functools.partial(
        library.tensor, dtype=library.float32, device="cuda" if request.param == "torch" else "cpu"
    )


def test_the_time_is_pythons_number(new):
    def step(u, t):
        return u * 0.5 + t * u / (1 + t) + math.cos(t), t + 0.1

    loop, state = gl.Loop(step, new([1, 2]), 0), (new([1, 2]), 0)
    for count in (300, 1, 40):
        for _ in range(count):
            state = step(*state)
        assert bits(loop.run(count)) == bits(state)
    assert loop.replayed > 325


def test_the_index_goes_on_from_run_to_run(new):
    loop = gl.Loop(lambda i, u: u + i, new([0]), index=True)
    assert [loop.run(50).item(), loop.run(50).item()] == [1225, 4950] and loop.replayed > 85


@pytest.mark.parametrize("limit", [0, 2, 5, 6, 7, 8, 77, 400, math.nan])
def test_until_stops_on_the_eager_loops_step(new, limit):
    loop = gl.Loop(lambda u: u + 1, new([0]), until=lambda u: u >= limit)
    expected = 500 if math.isnan(limit) else max(limit, 1)
    assert (loop.run(500).item(), loop.steps) == (expected, expected)
    assert loop.replayed >= expected - 8


def test_until_may_test_a_number(new):
    u, t = gl.repeat(lambda u, t: (u + t, t + 1), 500, new([0]), 0, until=lambda u, t: t >= 100)
    assert (u.item(), t) == (4950, 100)


def test_scan_stacks_the_results(new):
    def step(total, x):
        return total * 0.5 + x["a"], (total + x["b"], None)

    xs = {"a": new(np.arange(160).reshape(40, 4)), "b": new(np.arange(40))}
    total, rows = new([0] * 4), []
    for a, b in zip(*xs.values(), strict=True):
        total, (row, _) = step(total, {"a": a, "b": b})
        rows.append(row)
    last, (ys, nothing) = gl.scan(step, new([0] * 4), xs)
    assert bits([last, list(ys), nothing]) == bits([total, rows, None])


def test_bad_input_is_refused(new):
    with pytest.raises(gl.InputError, match="same length"):
        gl.scan(lambda state, x: (state, x), 0, (new([1]), new([1, 2])))
    with pytest.raises(TypeError, match="new state and a result"):
        gl.scan(lambda state, x: state, 0, new([1]))
    with pytest.raises(gl.InputError, match="one element"):
        gl.repeat(lambda u: u, 5, new([1, 2]), until=lambda u: u > 0)
    for bad in (gl.graphed, gl.eager, gl.why, lambda bad: gl.Loop(print, until=bad)):
        with pytest.raises(TypeError, match="expected a"):
            bad(5)


def test_a_break_runs_in_every_step(new):
    frames = []
    keep = gl.eager(lambda u: frames.append(u))
    loop = gl.Loop(lambda u: (keep(u + 1), u + 1)[1], new([0]))
    loop.run(50)
    assert [frame.item() for frame in frames] == list(range(1, 51)) and loop.replayed > 40


def test_cupy_products_and_random_numbers_are_breaks(cupy):
    sparse = framework("cupyx.scipy.sparse").eye(16, format="csr") * 0.5

    def outcome(wrap):
        cupy.random.seed(1)
        dense = cupy.random.rand(16, 16) / 16
        function = wrap(lambda x: (sparse @ (dense @ x + 1)) * (x @ x) + cupy.random.standard_normal(16))
        return function, bits([function(cupy.random.rand(16)) for _ in range(30)])

    fast, seen = outcome(gl.graphed)
    assert seen == outcome(lambda function: function)[1] and replays(fast) > 20


def test_cupy_reductions_and_transforms_are_recorded(cupy):
    def step(u):
        smooth = cupy.fft.ifft2(cupy.fft.fft2(u) * 0.5).real
        return smooth / smooth.max() + u.sum(0) / u.sum() + cupy.linalg.norm(u[0]) * 1e-3

    u = cupy.random.rand(64, 64)
    loop = gl.Loop(step, u)
    for _ in range(3):
        for _ in range(300):
            u = step(u)
        assert bits(loop.run(300)) == bits(u)
        cupy.fft.config.get_plan_cache().clear()
    assert loop.replayed > 860


def test_using_a_ufunc_with_other_types_costs_no_recording(cupy):
    loop = gl.Loop(lambda u: cupy.tanh(u) + cupy.sum(u) * 0, cupy.ones(8))
    loop.run(30)
    before = loop.replayed
    cupy.sum(cupy.tanh(cupy.ones((2, 3, 4), "float16")[:, ::2, ::2]), axis=1)
    loop.run(10)
    assert before > 0 and loop.replayed == before + 10


def test_a_counter_that_only_a_launch_shows_runs_plainly(cupy, tmp_path):
    with open(tmp_path / "counter", "wb") as file, pytest.warns(gl.FallbackWarning, match="other arguments"):
        assert gl.repeat(lambda u: u + file.seek(1, 1), 30, cupy.zeros(1)).item() == 465


def test_triton_launches_are_recorded(torch):
    triton, language = framework("triton"), framework("triton.language")
    globals()["language"] = language

    @triton.jit
    def add(source, to, amount):
        places = language.arange(0, 16)
        language.store(to + places, language.load(source + places) + amount)

    def step(u):
        v = torch.empty_like(u)
        add[(1,)](u, v, 2.0)
        return v - 1

    loop = gl.Loop(step, torch.zeros(16, device="cuda"))
    assert loop.run(400).tolist() == [400] * 16 and loop.replayed > 385


@pytest.mark.filterwarnings("ignore:.*Grid size")
@pytest.mark.parametrize("is_own", [True, False])
def test_numba_launches_are_recorded(cupy, is_own, monkeypatch):
    # NumPy 2.5 has dropped a name that Numba uses.
    monkeypatch.setattr(np, "row_stack", np.vstack, raising=False)
    cuda = framework("numba.cuda")

    @cuda.jit
    def add(source, to):
        to[cuda.threadIdx.x] = source[cuda.threadIdx.x] + 1

    def step(u, v):
        add[1, 16](u, v)
        return v, u

    make = cuda.to_device if is_own else cupy.asarray
    loop = gl.Loop(step, make(np.zeros(16)), make(np.zeros(16)))
    assert cupy.asarray(loop.run(401)[0]).tolist() == [401] * 16 and loop.replayed > 375
