"""Plans a loop whose state is computed wholly by lifted steps, as stencils on one grid that the compiler can tile.

Each array of the state becomes one or more fields: copies on the grid, which wraps around. Reading beyond an array's
border is harmless, because the tests of the layers discard such values. Whatever no step changes is computed once.
The plan leaves out all that the next pass does not read, so the last step of a run is always an ordinary one.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from . import cells
from .cells import Cell, Index
from .contents import Contents, Layer, Lowering, Pins, Stored, laid_over, reached, sole_axis
from .journal import Unfit, View
from .meanings import COPY
from .program import Program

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
    """A changing number, by the byte at which the table has it."""

    offset: int


class Witness(NamedTuple):
    """A field that shows whether the loop's test may have been true after any pass so far."""

    #: If `start` is 1, it has not while some cell is still 1. If it is 0, it has not while all cells are 0.
    start: int


class Grid(NamedTuple):
    shape: tuple[int, ...]
    #: For each cell that holds state, its value in the next pass. The source of such a cell is a `Field` or a `Witness`.
    updates: dict[Cell, Cell]
    #: The steps that take part.
    steps: frozenset[int]


class Carry(NamedTuple):
    """A copy from a call's outputs to the next call's inputs."""

    to: int
    source: int
    size: int


def grid_of(program: Program, carries: Sequence[Carry], tables: Sequence[int], flag: int | None) -> Grid:
    """`tables` are the addresses of the changing numbers, and `flag` that of the output that ends the loop."""
    flow = _Flow(program, carries)
    table_blocks = {flow.block_around(address, is_lasting=True) for address in tables}
    reasons = []
    for has_fields in (True, False):
        try:
            return _GridLowering(flow, table_blocks, has_fields).grid(flag)
        except Unfit as reason:
            reasons.append(reason)
    raise reasons[0]


class _Flow:
    """Follows the contents of every block through one pass."""

    def __init__(self, program: Program, carries: Sequence[Carry]) -> None:
        self.program = program
        self.held: dict[int, Contents] = {block: Stored(block) for block in program.frames if program.is_lasting(block)}
        #: What each kept step was given as its first operand.
        self.given: dict[int, tuple[Contents, View]] = {}
        first, read = dict(self.held), list[Contents]()
        for number, step in enumerate(program.steps):
            for assignment in program.lifted.get(number, ()):
                block = assignment.target.block
                read += [self.held.get(view.block) for view in assignment.sources]
                self.held[block] = laid_over(self.held, program.frames[block], assignment, number)
            if number in program.kept:
                if not step.makes or any(program.is_lasting(view.block) for view in step.writes):
                    raise Unfit(f"`{step.name}` keeps its kernel, and has an effect in every step")
                read += [self.held.get(view.block) for view in step.operands]
                self.given |= {number: (self.held.get(view.block), view) for view in step.operands[:1]}
                self.held |= {
                    block: Stored(block, number) for block in (*step.makes, *(one.block for one in step.writes))
                }
        #: For each block of the state, the contents that the next pass finds in it, and their view in its frame's shape.
        self.state = {
            block: (self.held[block], program.frames[block]) for block in first if self.held[block] is not first[block]
        }
        for carry in carries:
            if (target := self.block_around(carry.to, is_lasting=True)) is not None:
                self.state[target] = self._carried(target, carry)
        is_read = reached(read)
        self.state = {block: own for block, own in self.state.items() if first[block] in is_read}
        if not self.state:
            raise Unfit("no step reads what the one before has computed")

    def block_around(self, address: int, *, is_lasting: bool) -> int | None:
        program = self.program
        blocks = (
            block for block in program.frames if (program.is_lasting(block) if is_lasting else block in program.outputs)
        )
        return next(
            (one for one in blocks if 0 <= address - program.blocks[one].address < program.blocks[one].size), None
        )

    def _carried(self, block: int, carry: Carry) -> tuple[Contents, View]:
        program, frame = self.program, self.program.frames[block]
        source = self.block_around(carry.source, is_lasting=False)
        start = program.blocks[block].address + frame.span[0] - carry.to
        if (
            source is None
            or source not in program.frames
            or start < 0
            or start + frame.size * frame.item_size > carry.size
        ):
            raise Unfit("its state is not what its operators return")
        offset, rest = divmod(carry.source + start - program.blocks[source].address, frame.item_size)
        if rest:
            raise Unfit("its state changes its type")
        return self.held.get(source), frame._replace(block=source, offset=offset)


def _is_field_axis(shape: tuple[int, ...], axis: int) -> bool:
    is_first = axis == 0 and len(shape) > 1 and shape[0] <= _SHORT_FIRST_AXIS and 2 * shape[0] <= max(shape)
    return is_first or shape[axis] <= _SHORT_AXIS


def varies(cell: Cell, known: dict[Cell, bool]) -> bool:
    """Whether it may change from pass to pass."""
    if cell not in known:
        for one in cells.needed([cell], known.__contains__):
            if one not in known:
                known[one] = isinstance(one.source, (Field, Entry, Witness)) or any(known[own] for own in one.operands)
    return known[cell]


class _GridLowering(Lowering):
    def __init__(self, flow: _Flow, tables: set[int | None], has_fields: bool) -> None:
        self._flow, self._tables, self._has_fields = flow, tables, has_fields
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
        self._terms: dict[Stored, Cell] = {}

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

    def grid(self, flag: int | None) -> Grid:
        fields = list(
            itertools.islice((one for block in self._flow.state for one in self._fields(block)), _MOST_FIELDS + 1)
        )
        if len(fields) > _MOST_FIELDS:
            raise Unfit(f"its state has more than {_MOST_FIELDS} fields")
        updates = {}
        for field in fields:
            contents, view = self._flow.state[field.block]
            updates[self.cells.make("", view.type, source=field)] = self.read(contents, view, field.coordinates)
        roots = [contents for contents, _ in self._flow.state.values()]
        if flag is not None:
            updates |= self._witness(flag, roots)
        return Grid(self.shape, updates, frozenset(one.step for one in reached(roots) if isinstance(one, Layer)))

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
        if contents in self._terms:
            return self._terms[contents]
        if contents.step is not None:
            raise Unfit(
                f"the next step needs the result of `{self._flow.program.steps[contents.step].name}`, which keeps its kernel"
            )
        if block in self._tables:
            return self.cells.make("", view.type, source=Entry(view.offset * view.item_size))
        if block not in self._flow.state:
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
        return self._tap(self.cells.make("", view.type, source=Field(block, tuple(own))), offsets)

    def _tap(self, cell: Cell, offsets: Sequence[int]) -> Cell:
        if isinstance(cell.source, Tap):
            return self._tap(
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
        return self._tap(cell, offsets)

    def _is_cheap(self, cell: Cell) -> bool:
        def stops(one: Cell) -> bool:
            return one.source is not None or one in self._stages or not varies(one, self._varying)

        computed = [one for one in cells.needed([cell], stops) if not stops(one)]
        return (
            cell not in self._stages
            and len(computed) <= _CHEAP
            and not any("f(" in one.text or "/" in one.text for one in computed)
        )

    def _witness(self, flag: int, roots: list[Contents]) -> dict[Cell, Cell]:
        """A test on the greatest or least of some terms is the same test on each of them, for all or for any."""
        flow, block = self._flow, self._flow.block_around(flag, is_lasting=False)
        if block is None or self.frames[block].shape:
            raise Unfit("its test is no array of its own")
        contents, tests, needs_all = flow.held[block], list[str](), False
        roots.append(contents)
        if totals := [one for one in reached([contents]) if isinstance(one, Stored) and one.step is not None]:
            needs_all = self._needs_all(contents, totals)
            assert totals[0].step is not None
            terms, view = flow.given[totals[0].step]
            long = [axis for axis, extent in enumerate(view.shape) if extent > 1]
            if len(long) != self.rank or any(
                view.shape[axis] > extent for axis, extent in zip(long, self.shape, strict=True)
            ):
                raise Unfit("its test reduces an array that does not lie on the grid")
            index = [cells.along(-1, self.rank)] * len(view.shape)
            for own, axis in enumerate(long):
                index[axis] = cells.along(own, self.rank, (view.shape[axis] - self.shape[own] + 1) // 2)
                tests += self.within(index[axis], 0, view.shape[axis] - 1)
            if view.type != self.frames[totals[0].home].type:
                raise Unfit("its test reduces to another type")
            self._terms[totals[0]] = self.read(terms, view, tuple(index))
            roots.append(terms)
        witness = self.cells.make("", "bool", source=Witness(int(needs_all)))
        operands = (
            witness,
            self.cells.make(" & ".join(tests) or "true", "bool"),
            self.read(contents, self.frames[block], ()),
        )
        return {witness: self.cells.make("{0} & {1} & !{2}" if needs_all else "{0} | ({1} & {2})", "bool", operands)}

    def _needs_all(self, contents: Contents, totals: list[Stored]) -> bool:
        program, test = self._flow.program, ""
        while isinstance(contents, Layer) and contents.below is None and contents.sources:
            _, text, sources, operation = contents.assignment
            is_test = operation is not None and operation.name in ("lt", "le", "gt", "ge") and not test
            if (text != COPY and not is_test) or totals[0] in reached(contents.sources[1:]):
                break
            test, contents = operation.name[0] if is_test and operation else test, contents.sources[0]
        step = program.steps[totals[0].step or 0]
        is_whole = totals == [contents] and not self.frames[totals[0].home].shape
        kinds = {
            ("max", "l"): True,
            ("min", "g"): True,
            ("all", ""): True,
            ("max", "g"): False,
            ("min", "l"): False,
            ("any", ""): False,
        }
        needs_all = kinds.get((program.dialect.reduction(step) or "", test)) if is_whole else None
        if needs_all is None:
            raise Unfit("its test is no `all` or `any`, and no comparison of a `max` or `min`")
        return needs_all
