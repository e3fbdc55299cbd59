"""Plans how tiles keep a result of every pass, such as the value at a probe or along a row of them.

A tile stores only its last pass. So the result is put on a belt: a field that moves on by one cell in each pass.
"""

from __future__ import annotations

import contextlib
import itertools
import statistics
from typing import NamedTuple

from . import cells
from .cells import Cell, Index
from .contents import Contents, Pins
from .flow import block_around
from .grid import Extra, GridLowering, Tap
from .journal import Unfit, View


class Belt(NamedTuple):
    field: Cell
    #: The cell of the grid at which the first element of the latest result lies. Older ones follow along `axis`.
    corner: tuple[int, ...]
    axis: int
    #: The long axes of the result, and the axis of the grid for each.
    shape: tuple[int, ...]
    axes: tuple[int, ...]


def belt_of(lowering: GridLowering, address: int) -> Belt:
    """Adds its field to `lowering`. `address` is that of an output, which is dense."""
    block = block_around(lowering.flow.program, address, is_lasting=False)
    if block is None:
        raise Unfit("a result is not what its operators return")
    contents, frame = lowering.flow.held.get(block), lowering.frames[block]
    lowering.roots.append(contents)
    reason = Unfit("a result of every step is as large as the grid")
    for axes in itertools.combinations(range(lowering.rank), len(frame.shape)):
        fits = all(extent <= lowering.shape[axis] for extent, axis in zip(frame.shape, axes, strict=True))
        if fits and len(axes) < lowering.rank:
            try:
                return _belt_along(lowering, contents, frame, axes)
            except Unfit as failure:
                reason = failure
    raise reason


def _belt_along(lowering: GridLowering, contents: Contents, frame: View, axes: tuple[int, ...]) -> Belt:
    rank, shape = lowering.rank, lowering.shape

    def value_from(corner: list[int]) -> Cell:
        index: tuple[Index, ...] = tuple(cells.along(axis, rank, -corner[axis]) for axis in axes)
        pins: Pins = tuple((axis, corner[axis]) for axis in range(rank) if axis not in axes)
        return lowering.read(contents, frame, index, pins)

    # Computed at the grid's first cell, the result shows by its reach where it is nearest to what it reads.
    corner = [0] * rank
    taps = [cell.source.offsets for cell in cells.needed([value_from(corner)]) if type(cell.source) is Tap]
    for axis in range(rank):
        with contextlib.suppress(statistics.StatisticsError):
            corner[axis] = statistics.median_low(offsets[axis] for offsets in taps) % shape[axis]
    for axis, extent in zip(axes, frame.shape, strict=True):
        corner[axis] = corner[axis] if corner[axis] + extent <= shape[axis] else 0
    along = max((axis for axis in range(rank) if axis not in axes), key=shape.__getitem__)
    field = lowering.cells.make("", frame.type, source=Extra(("belt", frame.block), 0))
    behind = lowering.tap(field, [-(axis == along) for axis in range(rank)])
    value = lowering.cells.select([f"(i{along} == {corner[along]})"], value_from(corner), behind)
    assert value is not None
    lowering.updates[field] = value
    return Belt(field, tuple(corner), along, frame.shape, axes)
