"""Finds the number of steps after which arrays that trade places, and flags that cycle, are back.

This is only for speed. A step whose period is not found is replayed with a copy of each such array.
"""

from typing import Any

from .. import _frameworks
from . import trees

_MOST_STEPS = 6


def found_in(history: list[list[Any]]) -> int | None:
    """`history` has the values of the variables that move, after each step. Gives nothing if it needs more."""
    states: list[list[Any]] = [[] for _ in history]
    for values, leaves in zip(history, states, strict=True):
        trees.flatten(values, leaves, lambda _: True)
    first, steps = states[0], len(states) - 1
    if len(first) != len(states[-1]):
        return 1
    if _has_no_trade(first, states[-1]) and _flags(first) == _flags(states[-1]):
        return steps
    if steps < _MOST_STEPS:
        return None
    # What has not come back is a counter.
    return next((steps for steps, state in enumerate(states) if steps and _has_no_trade(first, state)), 1)


def _flags(leaves: list[Any]) -> list[Any]:
    return [leaf for leaf in leaves if type(leaf) in (bool, int, str)]


def _has_no_trade(before: list[Any], after: list[Any]) -> bool:
    """Whether each name has the array that it had, or one that no name had."""
    old, new = _arrays(before), _arrays(after)
    return all(was == now or (now not in old and was not in new) for was, now in zip(old, new, strict=False))


def _arrays(leaves: list[Any]) -> list[object]:
    def identity(leaf: Any) -> object:
        array = _frameworks.describe(leaf)
        return array.base if array else id(leaf)

    return [identity(leaf) for leaf in leaves if type(leaf) not in trees.ATOMS]
