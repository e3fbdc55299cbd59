"""Coordinates for the elements of a block, so that views which overlap can be related to each other."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from .journal import View


class Along(NamedTuple):
    """A coordinate of the frame: `start`, plus each step times the view's index along that step's axis."""

    start: int
    steps: tuple[tuple[int, int], ...]


Placement = tuple[Along, ...]


def _as_frame(view: View) -> View | None:
    """The same elements in the order of memory, without axes of one element, if they leave no gaps."""
    axes = sorted(
        ((abs(stride), extent) for stride, extent in zip(view.strides, view.shape, strict=True) if extent > 1)
    )
    expected = 1
    for stride, extent in axes:
        if stride != expected:
            return None
        expected *= extent
    shape, strides = tuple(extent for _, extent in reversed(axes)), tuple(stride for stride, _ in reversed(axes))
    return view._replace(offset=view.span[0] // view.item_size, shape=shape, strides=strides)


def frame_of(views: Sequence[View], targets: Sequence[View]) -> View:
    """A dense view that holds all of `views`. It suits the most `targets`, and then the most of the others."""
    low, high = min(view.span[0] for view in views), max(view.span[1] for view in views)
    first = (*targets, *views)[0]
    if not first.type or low % first.item_size or high % first.item_size:
        return View(first.block, low, (high - low,), (1,), None, "u8", 1)
    frames = [frame for view in views if view.span == (low, high) and view.type and (frame := _as_frame(view))]
    count = (high - low) // first.item_size
    line = first._replace(offset=low // first.item_size, shape=(count,) * (count > 1), strides=(1,) * (count > 1))

    def merit(frame: View) -> tuple[int, int]:
        return sum(can_assign(frame, view) for view in targets), sum(place(frame, view) is not None for view in views)

    return max(dict.fromkeys([*frames, line]), key=merit)


def place(frame: View, view: View) -> Placement | None:
    """Nothing if the view runs on from one row of the frame into the next, or has another type."""
    if view.type != frame.type:
        return None
    return _place(view.offset - frame.offset, view.shape, view.strides, frame.shape, frame.strides)


@functools.lru_cache(maxsize=4096)
def _place(
    offset: int, shape: tuple[int, ...], strides: tuple[int, ...], extents: tuple[int, ...], units: tuple[int, ...]
) -> Placement | None:
    steps: list[list[tuple[int, int]]] = [[] for _ in extents]
    for axis, (extent, stride) in enumerate(zip(shape, strides, strict=True)):
        if extent > 1 and stride:
            along = next((along for along, unit in enumerate(units) if stride % unit == 0), None)
            if along is None:
                return None
            steps[along].append((axis, stride // units[along]))
    placement = []
    for extent, unit, own in zip(extents, units, steps, strict=True):
        start, offset = divmod(offset, unit)
        placement.append(Along(start, tuple(own)))
        low, high = bounds(placement[-1], shape)
        if low < 0 or high >= extent:
            return None
    return None if offset else tuple(placement)


def bounds(along: Along, shape: tuple[int, ...]) -> tuple[int, int]:
    """The least and the greatest coordinate of a view of this shape."""
    reaches = [step * (shape[axis] - 1) for axis, step in along.steps]
    return along.start + sum(min(one, 0) for one in reaches), along.start + sum(max(one, 0) for one in reaches)


def can_assign(frame: View, view: View) -> bool:
    """Whether each element of the frame tells by its coordinates which element of the view it is."""
    placement = place(frame, view)
    if placement is None or any(len(along.steps) > 1 for along in placement):
        return False
    return sum(len(along.steps) for along in placement) == sum(extent > 1 for extent in view.shape)
