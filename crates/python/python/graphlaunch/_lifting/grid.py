"""Plans a loop whose state is computed wholly by lifted steps, as stencils on one grid that the compiler can tile.

Each array of the state becomes one or more fields: copies on the grid, which wraps around. Reading beyond an array's
border is harmless, because the tests of the layers discard such values. Whatever no step changes is computed once.
The plan leaves out all that the next pass does not read, so the last step of a run is always an ordinary one.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from . import cells
from .cells import Cell, Index
from .contents import Contents, Layer, Lowering, Pins, Stored, reached, sole_axis
from .flow import Flow
from .journal import Unfit, View

#: An axis is taken for a list of fields if it is this short, or is the first and as short as a lattice's velocities.
_SHORT_AXIS, _SHORT_FIRST_AXIS, _MOST_FIELDS = 4, 27, 48
#: Computing up to this many operators again is quicker than getting a neighbour's result.
_CHEAP = 3


class Field(NamedTuple):
    """Part of a block of the state. Each coordinate of its frame is a constant, or follows an axis of the grid."""

    block: int
    coordinates: tuple[Index, ...]


class Tap(NamedTuple):
    """The value that the one operand has at these offsets."""

    offsets: tuple[int, ...]


class Entry(NamedTuple):
    """A number that the host knows for each pass, by the byte at which its block has it."""

    block: int
    offset: int


class Extra(NamedTuple):
    """A field that is no part of the state. Each run starts with `start` in all its cells."""

    name: Hashable
    start: float


class Grid(NamedTuple):
    shape: tuple[int, ...]
    #: For each cell that holds state, its value in the next pass. The source of such a cell is a `Field` or an `Extra`.
    updates: dict[Cell, Cell]
    #: The steps that take part.
    steps: frozenset[int]


def _is_field_axis(shape: tuple[int, ...], axis: int) -> bool:
    is_first = axis == 0 and len(shape) > 1 and shape[0] <= _SHORT_FIRST_AXIS and 2 * shape[0] <= max(shape)
    return is_first or shape[axis] <= _SHORT_AXIS


def varies(cell: Cell, known: dict[Cell, bool]) -> bool:
    """Whether it may change from pass to pass."""
    if cell not in known:
        for one in cells.needed([cell], known.__contains__):
            if one not in known:
                known[one] = isinstance(one.source, (Field, Entry, Extra)) or any(known[own] for own in one.operands)
    return known[cell]


class GridLowering(Lowering):
    """Lowers the state's `updates`, to which others may add fields. `tables` are the blocks of the changing numbers."""

    def __init__(self, flow: Flow, tables: set[int | None], has_fields: bool) -> None:
        self.flow, self._tables, self._has_fields = flow, tables, has_fields
        shapes = [self._spatial(flow.program.frames[block].shape) for block in flow.state]
        rank = max(map(len, shapes))
        if rank > 3:
            raise Unfit("its state has more than three long axes")
        aligned = [(1,) * (rank - len(own)) + tuple(own.values()) for own in shapes]
        # A formula takes an array of one element for a number, so a grid has at least two.
        super().__init__(flow.program.frames, tuple(map(max, zip(*aligned, strict=True))) or (2,))
        self._anchors: dict[tuple[Layer, tuple[object, ...]], tuple[Index, ...]] = {}
        self._stages: set[Cell] = set()
        self._varying: dict[Cell, bool] = {}
        #: While the loop's test is lowered, the term that stands for the reduction in it.
        self.terms: dict[Stored, Cell] = {}
        self.updates = self._state_updates()
        #: The contents that the updates are made of.
        self.roots = [contents for contents, _ in flow.state.values()]

    def _spatial(self, shape: tuple[int, ...]) -> dict[int, int]:
        return {
            axis: extent for axis, extent in enumerate(shape) if not (self._has_fields and _is_field_axis(shape, axis))
        }

    def _grid_axes(self, block: int) -> dict[int, int]:
        """The axis of the grid for each long axis of a frame. The last ones go together."""
        return dict(zip(reversed(self._spatial(self.frames[block].shape)), reversed(range(self.rank)), strict=False))

    def _fields(self, block: int) -> Iterator[Field]:
        axes = self._grid_axes(block)
        choices = [
            [cells.along(axes[axis], self.rank)]
            if axis in axes
            else [cells.along(-1, self.rank, at) for at in range(extent)]
            for axis, extent in enumerate(self.frames[block].shape)
        ]
        return (Field(block, coordinates) for coordinates in itertools.product(*choices))

    def _state_updates(self) -> dict[Cell, Cell]:
        fields = list(
            itertools.islice((one for block in self.flow.state for one in self._fields(block)), _MOST_FIELDS + 1)
        )
        if len(fields) > _MOST_FIELDS:
            raise Unfit(f"its state has more than {_MOST_FIELDS} fields")
        updates = {}
        for field in fields:
            contents, view = self.flow.state[field.block]
            updates[self.cells.make("", view.type, source=field)] = self.read(contents, view, field.coordinates)
        return updates

    @property
    def grid(self) -> Grid:
        steps = frozenset(one.step for one in reached(self.roots) if isinstance(one, Layer))
        return Grid(self.shape, self.updates, steps)

    def is_varying(self, contents: Contents) -> bool:
        """Whether it is computed from the state, or from numbers that change."""
        homes = {one.home for one in reached([contents]) if isinstance(one, Stored)}
        return not homes.isdisjoint({*self.flow.state, *self._tables})

    def _unpinned(self, block: int, coordinates: tuple[Index, ...], pins: Pins) -> tuple[tuple[Index, ...], Pins]:
        """Where only one row of the grid matters, a fixed row of an array is a neighbour of it."""
        left, axes, found = dict(pins), self._grid_axes(block), list(coordinates)
        for axis, own in axes.items():
            if own in left and not any(found[axis][1:]):
                found[axis] = cells.along(own, self.rank, found[axis][0] - left[own])
        used = {sole_axis(coordinate) for coordinate in found}
        return tuple(found), tuple(pin for pin in pins if pin[0] not in used)

    def load(self, contents: Stored, view: View, index: tuple[Index, ...], pins: Pins) -> Cell:
        block = contents.home
        if contents in self.terms:
            return self.terms[contents]
        if contents.step is not None:
            raise Unfit(
                f"the next step needs the result of `{self.flow.program.steps[contents.step].name}`, which keeps its kernel"
            )
        if block in self._tables:
            address = self.address(view, index)
            return self.cells.make("", view.type, source=Entry(block, int(address[0]) * view.item_size))
        if block not in self.flow.state:
            return super().load(contents, view, index, pins)
        coordinates, _ = self._unpinned(block, self.coordinates(view, index), pins)
        axes, offsets, own = self._grid_axes(block), [0] * self.rank, list(coordinates)
        for axis, coordinate in enumerate(coordinates):
            if sole_axis(coordinate) != axes[axis] if axis in axes else any(coordinate[1:]):
                raise Unfit("it transposes, reverses, strides over or broadcasts its state")
            if axis in axes:
                offsets[axes[axis]], own[axis] = int(coordinate[0]), cells.along(axes[axis], self.rank)
            else:
                # A field that does not exist is read only where the value does not matter.
                own[axis] = cells.along(
                    -1, self.rank, min(max(int(coordinate[0]), 0), self.frames[block].shape[axis] - 1)
                )
        return self.tap(self.cells.make("", view.type, source=Field(block, tuple(own))), offsets)

    def tap(self, cell: Cell, offsets: Sequence[int]) -> Cell:
        if isinstance(cell.source, Tap):
            return self.tap(
                cell.operands[0], [one + other for one, other in zip(offsets, cell.source.offsets, strict=True)]
            )
        nearest = tuple(
            (offset + extent // 2) % extent - extent // 2 for offset, extent in zip(offsets, self.shape, strict=True)
        )
        return self.cells.make("", cell.type, (cell,), Tap(nearest)) if any(nearest) else cell

    def at(self, contents: Contents, block: int, coordinates: tuple[Index, ...], pins: Pins = ()) -> Cell | None:
        """A value that is needed at several offsets is computed at one of them, its anchor, and tapped at the others."""
        if not isinstance(contents, Layer):
            return super().at(contents, block, coordinates, pins)
        coordinates, pins = self._unpinned(block, coordinates, pins)
        axes = [sole_axis(coordinate) for coordinate in coordinates]
        moving = {at: axis for at, axis in enumerate(axes) if axis is not None}
        slack = {at: self.shape[axis] - self.frames[block].shape[at] for at, axis in moving.items()}
        is_plain = all(at in moving or not any(own[1:]) for at, own in enumerate(coordinates))
        if pins or not is_plain or len(set(moving.values())) < len(moving) or min(slack.values(), default=-1) < 0:
            return super().at(contents, block, coordinates, pins)
        # The anchor must put all of the array on the grid.
        nearest = tuple(
            (min(max(own[0], -slack[at]), 0), *own[1:]) if at in moving else own for at, own in enumerate(coordinates)
        )
        anchor = self._anchors.setdefault(
            (contents, tuple(moving.get(at, own) for at, own in enumerate(coordinates))), nearest
        )
        cell = super().at(contents, block, anchor)
        if anchor == coordinates or cell is None or not varies(cell, self._varying) or self._is_cheap(cell):
            return super().at(contents, block, coordinates)
        self._stages.add(cell)
        offsets = [0] * self.rank
        for at, axis in moving.items():
            offsets[axis] = int(coordinates[at][0] - anchor[at][0])
        return self.tap(cell, offsets)

    def _is_cheap(self, cell: Cell) -> bool:
        def stops(one: Cell) -> bool:
            return one.source is not None or one in self._stages or not varies(one, self._varying)

        computed = [one for one in cells.needed([cell], stops) if not stops(one)]
        return (
            cell not in self._stages
            and len(computed) <= _CHEAP
            and not any("f(" in one.text or "/" in one.text for one in computed)
        )
