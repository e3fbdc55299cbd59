"""Finds the number of steps after which a step function repeats itself.

Python's side must be as it was, except that a name may be bound to a new array of the same layout. The block of such
an array is *carried*: a recording ends by copying it to where the recording began, so that it can follow itself.
Names that only trade arrays are never carried, since others may hold those arrays: they repeat when they are back.
"""

from collections.abc import Sequence
from typing import NamedTuple

from .state import State

MOST_STEPS = 6


class Move(NamedTuple):
    """A carried block: where it was, and where it is."""

    old: int
    new: int
    size: int


class Mismatch(Exception):
    """Why one state does not lead to the same steps as another."""


def moves(before: State, after: State) -> dict[str, Move]:
    """The carried block of each name that is bound to another array `after` than `before`, or else a `Mismatch`."""
    if before.values != after.values:
        missing = object()
        paths = (*before.values, *after.values)
        path = next(path for path in paths if before.values.get(path, missing) != after.values.get(path, missing))
        if path in after.arrays and path in before.arrays:
            raise Mismatch(f"`{path}` carries autograd's record of each step; detach it, or use `torch.no_grad`")
        raise Mismatch(
            f"`{path}` changes from step to step, and a replay runs no Python. Keep what changes in an array on the GPU"
        )
    carried, targets, sources = {}, dict[int, int](), dict[int, int]()
    old_blocks, new_blocks = before.blocks(), after.blocks()
    for path, old in before.arrays.items():
        new = after.arrays[path]
        if old.layout != new.layout:
            raise Mismatch(f"`{path}` changes its shape, its type or its place from step to step")
        is_one_to_one = (targets.setdefault(old.base, new.base), sources.setdefault(new.base, old.base))
        is_traded = old.base != new.base and (new.base in old_blocks or old.base in new_blocks)
        if is_traded or is_one_to_one != (new.base, old.base):
            raise Mismatch(f"`{path}` takes other arrays in a pattern that does not repeat within {MOST_STEPS} steps")
        if old.base != new.base:
            carried[path] = Move(old.base, new.base, old.size)
    return carried


def are_new(carried: dict[str, Move], start: State) -> bool:
    """Whether steps made the blocks since `start`. Only then can the caller hold none, and they may be overwritten."""
    known = start.blocks()
    return not any(move.new in known for move in carried.values())


def period(history: Sequence[State]) -> tuple[int, dict[str, Move]]:
    """The fewest steps that led to the last state from one like it, and what they carry, or else a `Mismatch`."""
    first = None
    for steps in range(1, min(MOST_STEPS, len(history) - 1) + 1):
        try:
            return steps, moves(history[-1 - steps], history[-1])
        except Mismatch as mismatch:
            first = first or str(mismatch)
    raise Mismatch(first or "no step has run")
