"""What the tests of `graphed` share."""

import pytest
from same import bits, replays

import graphlaunch as gl

torch = pytest.importorskip("torch")


def agrees(place, case, least, calls=30):
    """`case(wrap)` gives a function and a way to call it, whose results are kept and only looked at in the end."""
    seen = []
    for wrap in (lambda function: function, gl.graphed):
        torch.manual_seed(0)
        function, call = case(wrap)
        seen.append(bits([[call(number) for number in range(calls)], torch.rand(2, device=place)]))
    assert seen[0] == seen[1]
    assert replays(function) >= least
    return function


def rand(place, *shape, **options):
    return torch.rand(*shape, device=place, **options)
