"""Runs many passes of a grid: copies the state into fields, runs the compiler's tiles, and copies it back."""

from __future__ import annotations

import math
from collections.abc import Mapping

from .._buffers import Buffer
from .._graph import Graph
from . import cells, kernels
from .cells import Cell, Cells, Index, Load
from .contents import sole_axis
from .grid import Entry, Field, Grid, Witness
from .journal import View
from .kernels import Kernel, Store, Sweep
from .machine import Machine, Place
from .program import Program
from .scalars import SIZES, element_of, literal
from .stencils import stencils_of

#: The most passes in a run whose numbers change. The tiles are chosen for runs of this length too.
MOST_ROWS = 8192


class TiledLoop:
    """Any thread may make one, which compiles."""

    def __init__(self, program: Program, grid: Grid, machine: Machine) -> None:
        self.grid, self._program, self._machine = grid, program, machine
        #: The program's blocks, and then our own buffers.
        self._places: list[Place] = [(block.address, block.size) for block in program.blocks]
        self._sizes = [block.size for block in program.blocks]
        stencils = stencils_of(grid)
        self._buffers: dict[Cell, Buffer] = {}
        self._homes: dict[Cell, int] = {}
        for cell in (*grid.updates, *stencils.constants):
            self._add_buffer(cell, grid.shape if cell in grid.updates or _has_index(cell) else (1,))
        inputs = {cell for formula in stencils.formulas for cell in formula.inputs.values()}
        self._tables = {
            cell: machine.device.zeros(MOST_ROWS, element_of(cell.type))
            for cell in inputs
            if type(cell.source) is Entry
        }
        self.formulas = len(stencils.formulas)
        self._witness = next((cell for cell in grid.updates if type(cell.source) is Witness), None)
        self._verdict = machine.device.zeros(1, "int32")

        graph = Graph(machine.device)
        with graph.repeat(graph.parameter("passes", MOST_ROWS)) as index:
            known = self._buffers | {cell: table[index] for cell, table in self._tables.items()}
            results: dict[Cell, Buffer] = {}
            for result, text, named in stencils.formulas:
                results[result] = machine.device.temporary(grid.shape, element_of(result.type))
                graph.stencil(text, results[result], edge="wrap", **{name: known[cell] for name, cell in named.items()})
                known.setdefault(result, results[result])
            changes = [(self._buffers[old], results[new]) for old, new in grid.updates.items() if new is not old]
            for place, (field, new) in enumerate(changes):
                is_last_use = all(other is not new for _, other in changes[place + 1 :])
                (graph.swap if is_last_use else graph.copy)(new, field)
        if self._witness:
            graph.reduce("w", self._verdict, op="max", w=self._buffers[self._witness])
        self._copies = self._copying_in(stencils.constants), self._copying_out()
        self._code = machine.compile(self._copies)
        self.executable = machine.tiled(graph)

    def _add_buffer(self, cell: Cell, shape: tuple[int, ...]) -> None:
        self._buffers[cell], self._homes[cell] = (
            self._machine.device.zeros(shape, element_of(cell.type)),
            len(self._places),
        )
        self._places.append(self._buffers[cell])
        self._sizes.append(math.prod(shape) * SIZES[cell.type])

    def _copying_in(self, constants: list[Cell]) -> Kernel:
        shape, made, sweeps = self.grid.shape, Cells(), []
        for cell in (*self.grid.updates, *constants):
            if type(cell.source) is Field:
                _, address = _part_of(cell.source, self._program.frames[cell.source.block], len(shape))
                value = made.make("", cell.type, source=Load(cell.source.block, address))
            else:
                value = made.make(literal(cell.source.start, "bool"), "bool") if type(cell.source) is Witness else cell
            own = shape if self._buffers[cell].shape == shape else (1,) * len(shape)
            sweeps.append(Sweep(own, (Store(self._homes[cell], kernels.dense_address(own), value),)))
        return kernels.kernel_of(sweeps, self._sizes)

    def _copying_out(self) -> Kernel:
        shape, made, sweeps = self.grid.shape, Cells(), []
        for cell in self.grid.updates:
            if type(cell.source) is Field:
                part, address = _part_of(cell.source, self._program.frames[cell.source.block], len(shape))
                value = made.make("", cell.type, source=Load(self._homes[cell], kernels.dense_address(shape)))
                sweeps.append(Sweep(part, (Store(cell.source.block, address, value),)))
        return kernels.kernel_of(sweeps, self._sizes)

    @property
    def state(self) -> list[int]:
        """The blocks that a run changes."""
        return sorted({cell.source.block for cell in self.grid.updates if type(cell.source) is Field})

    @property
    def has_test(self) -> bool:
        return self._witness is not None

    def run(self, passes: int, columns: Mapping[int, bytes], *, heeds_test: bool = True) -> bool:
        """Advances the call's inputs, unless the loop's test may have been true meanwhile. Gives whether it did.

        `columns` has the values of each changing number, pass by pass, by its place in the table.
        """
        machine = self._machine
        for cell, table in self._tables.items():
            machine.write(table, columns[cell.source.offset][: passes * SIZES[cell.type]])
        self._copy(self._copies[0])
        self.executable.set(passes=passes)
        machine.run(self.executable)
        if self._witness and heeds_test and machine.read(self._verdict, 4)[0] != self._witness.source.start:
            return False
        self._copy(self._copies[1])
        return True

    def _copy(self, kernel: Kernel) -> None:
        self._machine.launch(self._code[kernel.name], kernel, [self._places[home] for home in kernel.homes])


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
