"""Runs many passes of a grid: copies the state into fields, runs the compiler's tiles, and copies it back."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._buffers import Buffer
from .._frameworks import Array
from .._graph import Graph
from . import belts, cells, kernels, rebuilding, stopping
from .belts import Belt
from .cells import Cell, Cells, Index, Load
from .contents import sole_axis
from .flow import Flow, block_around
from .grid import Entry, Extra, Field, Grid, GridLowering
from .journal import Unfit, View, mapped
from .kernels import Kernel, Store, Sweep
from .machine import Machine, Place
from .scalars import SIZES, element_of, literal
from .stencils import Stencils, stencils_of
from .stopping import Bounds, Total, Witness

#: The most passes in a run whose numbers change. The tiles are chosen for runs of this length too.
MOST_ROWS = 8192


class LoopPlan(NamedTuple):
    flow: Flow
    grid: Grid
    test: Witness | Bounds | None
    belts: list[Belt]


def plan_of(flow: Flow, tables: Sequence[int] = (), flag: int | None = None, results: Sequence[int] = ()) -> LoopPlan:
    """The addresses are those of the numbers that change, of the output that ends the loop, and of those that are kept."""
    reasons, blocks = [], {block_around(flow.program, address, is_lasting=True) for address in tables}
    for has_fields in (True, False):
        try:
            lowering = GridLowering(flow, blocks, has_fields)
            test = None if flag is None else stopping.test_of(lowering, flag)
            kept = [belts.belt_of(lowering, address) for address in results]
            return LoopPlan(flow, lowering.grid, test, kept)
        except Unfit as reason:
            reasons.append(reason)
    raise reasons[0]


class TiledLoop:
    """Any thread may make one, which compiles. `passes` is the count of every run, if that is known."""

    def __init__(self, plan: LoopPlan, machine: Machine, passes: int | None = None) -> None:
        self.grid, self._program, self._machine = plan.grid, plan.flow.program, machine
        self._test, self._belts = plan.test, plan.belts
        self._totals = plan.test.totals if isinstance(plan.test, Bounds) else []
        #: The homes: the program's blocks, the results of the totals, their terms, the belts' rows, and our buffers.
        self._sizes = [block.size for block in self._program.blocks]
        self._results = [self._new_home(self._program.steps[total.step].results.item_size) for total in self._totals]
        self._terms = [self._new_home(self._sizes[total.terms.block]) for total in self._totals]
        self._rows = [self._new_home(self.grid.shape[one.axis] * _row_bytes(one)) for one in self._belts]
        self._places: dict[int, Place] = {}
        stencils = stencils_of(self.grid)
        self.formulas = len(stencils.formulas)
        self._buffers: dict[Cell, Buffer] = {}
        self._homes: dict[Cell, int] = {}
        for cell in (*self.grid.updates, *stencils.constants):
            shape = self.grid.shape if cell in self.grid.updates or _has_index(cell) else (1,)
            self._homes[cell], self._buffers[cell] = self._new_buffer(shape, cell.type)
        inputs = {cell for formula in stencils.formulas for cell in formula.inputs.values()}
        self._tables = {
            cell: machine.device.zeros(MOST_ROWS, element_of(cell.type))
            for cell in inputs
            if type(cell.source) is Entry
        }
        verdict, self._verdict = self._new_buffer((1,), "i32")
        self._entering, self._leaving = self._copying_in(stencils.constants), self._copying_out()
        self._judging: list[Kernel] = []
        if isinstance(self._test, Bounds):
            doubt = Cell("(int){0}", "i32", (self._test.doubt,), None, self._test.doubt.number + 1)
            sweeps = [
                list(map(self._sweep_of_terms, self._totals, self._terms)),
                [Sweep((), (Store(verdict, (0,), doubt),))],
            ]
            self._judging = [kernels.kernel_of(own, self._sizes) for own in sweeps]
        graph = self._graph(stencils, passes)
        self._code, self.executable = machine.compile_both([self._entering, self._leaving, *self._judging], graph)

    def _new_home(self, size: int) -> int:
        self._sizes.append(size)
        return len(self._sizes) - 1

    def _new_buffer(self, shape: tuple[int, ...], type: str) -> tuple[int, Buffer]:
        home = self._new_home(math.prod(shape) * SIZES[type])
        self._places[home] = buffer = self._machine.device.zeros(shape, element_of(type))
        return home, buffer

    def _graph(self, stencils: Stencils, passes: int | None) -> Graph:
        device, grid = self._machine.device, self.grid
        graph = Graph(device)
        with graph.repeat(passes or graph.parameter("passes", self.most_passes or MOST_ROWS)) as index:
            known = self._buffers | {cell: table[index] for cell, table in self._tables.items()}
            results: dict[Cell, Buffer] = {}
            for result, text, named in stencils.formulas:
                results[result] = device.temporary(grid.shape, element_of(result.type))
                graph.stencil(text, results[result], edge="wrap", **{name: known[cell] for name, cell in named.items()})
                known.setdefault(result, results[result])
            changes = [(self._buffers[old], results[new]) for old, new in grid.updates.items() if new is not old]
            for place, (field, new) in enumerate(changes):
                is_last_use = all(other is not new for _, other in changes[place + 1 :])
                (graph.swap if is_last_use else graph.copy)(new, field)
        if isinstance(self._test, Witness):
            graph.reduce("w", self._verdict, op="max", w=self._buffers[self._test.field])
        return graph

    def _copying_in(self, constants: list[Cell]) -> Kernel:
        shape, made, sweeps = self.grid.shape, Cells(), []
        for cell in (*self.grid.updates, *constants):
            if type(cell.source) is Field:
                _, address = _part_of(cell.source, self._program.frames[cell.source.block], len(shape))
                value = made.make("", cell.type, source=Load(cell.source.block, address))
            else:
                is_extra = type(cell.source) is Extra
                value = made.make(literal(cell.source.start, cell.type), cell.type) if is_extra else cell
            own = shape if self._buffers[cell].shape == shape else (1,) * len(shape)
            sweeps.append(Sweep(own, (Store(self._homes[cell], kernels.dense_address(own), value),)))
        return kernels.kernel_of(sweeps, self._sizes)

    def _copying_out(self) -> Kernel:
        shape, sweeps = self.grid.shape, []
        for cell in self.grid.updates:
            if type(cell.source) is Field:
                part, address = _part_of(cell.source, self._program.frames[cell.source.block], len(shape))
                index = [cells.along(axis, len(shape)) for axis in range(len(shape))]
                sweeps.append(Sweep(part, (Store(cell.source.block, address, self._load(cell, index)),)))
        for belt, home in zip(self._belts, self._rows, strict=True):
            sweeps += self._sweeps_of_belt(belt, home)
        return kernels.kernel_of(sweeps, self._sizes)

    def _load(self, field: Cell, index: Sequence[Index]) -> Cell:
        strides = kernels.dense_address(self.grid.shape)[1:]
        address = cells.combined(0, zip(strides, index, strict=True), len(index[0]) - 1)
        return Cells().make("", field.type, source=Load(self._homes[field], address))

    def _sweep_of_terms(self, total: Total, home: int) -> Sweep:
        view, rank = total.terms, len(self.grid.shape)
        shape, strides = zip(*(pair for pair in zip(view.shape, view.strides, strict=True) if pair[0] > 1), strict=True)
        index = [cells.along(axis, rank, start) for axis, start in enumerate(total.corner)]
        return Sweep(shape, (Store(home, (view.offset, *strides), self._load(total.field, index)),))

    def _sweeps_of_belt(self, belt: Belt, home: int) -> list[Sweep]:
        """They store its rows from the oldest to the latest. The belt wraps around, so there are two."""
        length, place, rank = self.grid.shape[belt.axis], belt.corner[belt.axis], 1 + len(belt.shape)
        sweeps = []
        for first, count, start in (0, place, place - 1), (place, length - place, length - 1):
            index = [cells.along(-1, rank, own) for own in belt.corner]
            index[belt.axis] = (start, -1, *[0] * len(belt.shape))
            for own, axis in enumerate(belt.axes):
                index[axis] = cells.along(1 + own, rank, belt.corner[axis])
            address = kernels.dense_address((count, *belt.shape), first * math.prod(belt.shape))
            sweeps += [Sweep((count, *belt.shape), (Store(home, address, self._load(belt.field, index)),))] * (
                count > 0
            )
        return sweeps

    @property
    def state(self) -> list[int]:
        """The blocks that a run changes."""
        return sorted({cell.source.block for cell in self.grid.updates if type(cell.source) is Field})

    @property
    def inputs(self) -> list[int]:
        """The blocks that a run reads."""
        return [home for home in self._entering.homes if home < len(self._program.blocks)]

    @property
    def tiling(self) -> tuple[bool, str]:
        """Whether the compiler has tiled it, and how, or why not."""
        notes = [text for topic, text in self.executable.report().notes if topic == "tile"]
        return not any(text.startswith("not ") for text in notes), "; ".join(text.partition(": ")[2] for text in notes)

    @property
    def has_test(self) -> bool:
        return self._test is not None

    @property
    def result_types(self) -> list[str]:
        return [belt.field.type for belt in self._belts]

    @property
    def most_passes(self) -> int | None:
        """Of a run, if there is a limit."""
        limits = [self.grid.shape[belt.axis] for belt in self._belts] + [MOST_ROWS] * bool(self._tables)
        return min(limits, default=None)

    @functools.cached_property
    def _staging(self) -> dict[int, Array]:
        """The framework's memory, which only the thread that owns the session may allocate."""
        allocate, ordinal = self._program.dialect.framework.allocate, self._machine.session.ordinal
        return {home: allocate(self._sizes[home], ordinal) for home in (*self._terms, *self._rows)}

    def run(
        self, passes: int, columns: Mapping[int, bytes], results: Sequence[int] = (), *, heeds_test: bool = True
    ) -> bool:
        """Advances the call's inputs, unless the loop's test may have been true meanwhile. Gives whether it did.

        `columns` has the values of each changing number, pass by pass, by its address. The rows of each belt go to
        an address of `results`.
        """
        machine, blocks = self._machine, self._program.blocks
        for cell, table in self._tables.items():
            address = blocks[cell.source.block].address + cell.source.offset
            machine.write(table, columns[address][: passes * SIZES[cell.type]])
        self._launch(self._entering, self._address_of)
        self.executable.set(passes=passes)
        machine.run(self.executable)
        if heeds_test and self._may_have_stopped():
            return False
        self._launch(self._leaving, self._address_of)
        rows = zip(results, self._rows, map(_row_bytes, self._belts), strict=True)
        ends = [(to, self._address_of(home) + self._sizes[home], passes * size) for to, home, size in rows]
        machine.session.move([(to, end - size, size) for to, end, size in ends])
        return True

    def queue(self, first: Callable[[int], int], last: Callable[[int], int], lane: int) -> None:
        """Adds a run to the open capture. The two functions give the address of each block before it and after it."""
        self._launch(self._entering, first, lane)
        self._machine.append(self.executable, lane)
        self._launch(self._leaving, last, lane)

    def _address_of(self, home: int) -> int:
        blocks = self._program.blocks
        return blocks[home].address if home < len(blocks) else self._staging[home].base

    def _launch(self, kernel: Kernel, address_of: Callable[[int], int], lane: int | None = None) -> None:
        """Queues one of its own kernels. `address_of` is asked for the homes that are not its buffers."""
        places = [
            self._places[home] if home in self._places else (address_of(home), self._sizes[home])
            for home in kernel.homes
        ]
        self._machine.launch(self._code[kernel.name], kernel, places, lane)

    def _may_have_stopped(self) -> bool:
        if isinstance(self._test, Witness):
            return bool(self._machine.read(self._verdict, 4)[0] != self._test.field.source.start)
        if self._test is None:
            return False
        session, dialect = self._machine.session, self._program.dialect
        self._launch(self._judging[0], self._address_of)
        session.leave()
        with dialect.running():
            totals = list(map(self._reduced, self._totals, self._terms))
        session.enter()
        addresses = dict(zip(self._results, map(dialect.framework.address, totals), strict=True))
        self._launch(self._judging[1], lambda home: addresses.get(home) or self._address_of(home))
        return any(self._machine.read(self._verdict, 4))

    def _reduced(self, total: Total, home: int) -> Any:
        step, framework = self._program.steps[total.step], self._program.dialect.framework
        array = functools.partial(rebuilding.array_in, framework, self._staging[home])
        keywords = {name: mapped(value, View, array) for name, value in step.keywords.items()}
        return step.function(*mapped(step.arguments, View, array), **keywords)


def _row_bytes(belt: Belt) -> int:
    return math.prod(belt.shape) * SIZES[belt.field.type]


def _has_index(cell: Cell) -> bool:
    """Whether its value may differ from place to place."""
    return any(
        any(one.source.address[1:]) if type(one.source) is Load else any(f"i{axis}" in one.text for axis in range(3))
        for one in cells.needed([cell])
    )


def _part_of(field: Field, frame: View, rank: int) -> tuple[tuple[int, ...], Index]:
    """The part of the grid that a field fills, and the address of those cells in its block."""
    shape = [1] * rank
    for coordinate, extent in zip(field.coordinates, frame.shape, strict=True):
        if (axis := sole_axis(coordinate)) is not None:
            shape[axis] = extent
    return tuple(shape), cells.combined(frame.offset, zip(frame.strides, field.coordinates, strict=True), rank)
