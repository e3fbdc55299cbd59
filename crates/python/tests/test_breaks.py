"""Functions marked `eager`, which run between two graphs."""

import functools
import types

import pytest
from graphed_checks import agrees, rand

import graphlaunch as gl

torch = pytest.importorskip("torch")


def test_eight_levels_around_a_break_make_two_graphs(place):
    def case(wrap):
        kept = []

        @gl.eager
        def inner(x):
            kept.append(x.mul_(2))
            return x * (1 if x.sum().item() > 4 else -1)

        def level(depth, x):
            x = (x * 1.01).tanh()
            return ((level(depth - 1, x) if depth > 1 else inner(x)) + x).sin()

        function = wrap(functools.partial(level, 8))
        return function, lambda _: [function(rand(place, 8)), list(kept)]

    assert gl.why(agrees(place, case, 25)).startswith("It is replayed, as 2 graphs.")


def test_a_break_that_changes_its_shape_is_loud(place):
    positive = gl.eager(lambda x: x[x > 0])
    fast = gl.graphed(lambda x: positive(x + 0).sum())
    assert [fast(torch.ones(3, device=place)).item() for _ in range(9)] == [3] * 9
    with pytest.raises(gl.Error, match="other shapes"):
        fast(-torch.ones(3, device=place))


@pytest.mark.parametrize("recorded, later", [(0, 1), (1, 0), (1, 2)])
def test_a_break_that_only_sometimes_returns_its_argument_is_loud(place, recorded, later):
    ways, chosen = [lambda x: x, lambda x: x + 0, lambda x: x[:]], [recorded]
    inner = gl.eager(lambda x: ways[chosen[0]](x))
    fast = gl.graphed(lambda x: (inner(y := x + 1).add_(1), y)[1])
    for _ in range(8):
        assert fast(torch.zeros(2, device=place)).tolist() == [2 - recorded] * 2
    chosen[0] = later
    with pytest.raises(gl.Error, match="always return a new array"):
        fast(torch.zeros(2, device=place))


@pytest.mark.parametrize("returned", ["view", "kept", "new"])
def test_a_write_to_what_a_break_returned_is_not_lost(place, returned, recwarn):
    def case(wrap):
        kept = torch.zeros(2, device=place)
        inner = gl.eager(lambda x: {"view": x[:2], "kept": kept, "new": kept + 1}[returned])
        fast = wrap(lambda x: (inner(y := x + 1).add_(1) + 0, y))
        return fast, lambda _: [fast(rand(place, 3)), kept + 0]

    agrees(place, case, 20 * (returned == "new"))
    assert any("Return a copy" in str(one.message) for one in recwarn) == (returned != "new")


def test_a_break_that_reads_what_the_call_binds_runs_plainly(place):
    def case(wrap):
        own, seen = types.SimpleNamespace(x=rand(place, 2)), []
        look = gl.eager(lambda: seen.append(own.x.tolist()))

        @wrap
        def function():
            own.x = own.x + 1
            look()

        return function, lambda _: [function(), list(seen)]

    with pytest.warns(gl.FallbackWarning, match="can reach `own.x`"):
        agrees(place, case, 0)
