"""Writes the cells of a grid as few formulas. Only a value that a neighbour or several formulas need gets its own."""

from __future__ import annotations

import collections
from typing import NamedTuple

from . import cells
from .cells import Cell, Load
from .grid import Grid, Tap, varies


class Stencil(NamedTuple):
    result: Cell
    text: str
    #: By its name in the text, the cell that each input holds.
    inputs: dict[str, Cell]


class Stencils(NamedTuple):
    #: In the order in which they run.
    formulas: list[Stencil]
    #: The inputs that are read from memory that no pass changes. They are computed before the loop.
    constants: list[Cell]


def stencils_of(grid: Grid) -> Stencils:
    varying: dict[Cell, bool] = {}
    loading: set[Cell] = set()
    for cell in cells.needed(grid.updates.values()):
        if type(cell.source) is Load or not loading.isdisjoint(cell.operands):
            loading.add(cell)

    def is_constant(cell: Cell) -> bool:
        return cell in loading and not varies(cell, varying)

    order = cells.needed(grid.updates.values(), is_constant)
    computed = [cell for cell in order if cell.source is None and varies(cell, varying)]
    roots = {cell for cell in computed if cell in grid.updates.values()}
    roots |= {cell.operands[0] for cell in order if type(cell.source) is Tap and cell.operands[0].source is None}
    users: dict[Cell, set[Cell]] = collections.defaultdict(set)
    for cell in reversed(computed):
        if len(users[cell]) > 1:
            roots.add(cell)
        for operand in cell.operands:
            users[operand] |= {cell} if cell in roots else users[cell]
    # Tiles wait for their neighbours once for each level.
    levels: dict[Cell, int] = collections.defaultdict(int)
    for cell in order:
        is_exchanged = type(cell.source) is Tap and cell.operands[0] in roots
        levels[cell] = max((levels[operand] for operand in cell.operands), default=0) + is_exchanged

    def formula(result: Cell) -> Stencil:
        inputs: dict[Cell, str] = {}

        def is_given(cell: Cell) -> bool:
            return cell.source is not None or is_constant(cell) or (cell in roots and cell is not result)

        def given(cell: Cell) -> str | None:
            if not is_given(cell):
                return None
            if type(cell.source) is not Tap:
                return inputs.setdefault(cell, f"x{len(inputs)}")
            return (
                f"{inputs.setdefault(cell.operands[0], f'x{len(inputs)}')}({', '.join(map(str, cell.source.offsets))})"
            )

        lines, names = cells.statements(cells.needed([result], is_given), given)
        return Stencil(
            result, " ".join([*lines, f"return {names[result]};"]), {name: cell for cell, name in inputs.items()}
        )

    # A result that is only moved, or is the same in every pass, needs a formula too.
    results = sorted(
        {*roots, *(new for old, new in grid.updates.items() if new is not old)},
        key=lambda cell: (levels[cell], cell.number),
    )
    return Stencils([formula(result) for result in results], [cell for cell in order if is_constant(cell)])
