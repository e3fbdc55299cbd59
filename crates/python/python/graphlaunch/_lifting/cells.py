"""The value of one element, as a graph of scalar operations on the indices of a sweep over some shape."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from .scalars import COMPUTED_AS

#: A constant, and a factor for each axis of the sweep. A fraction comes out whole wherever the value matters.
Index = tuple[Any, ...]


def combined(start: int, terms: Iterable[tuple[Any, Index]], rank: int) -> Index:
    total: list[Any] = [start] + [0] * rank
    for factor, index in terms:
        for place, own in enumerate(index):
            if own:
                total[place] += factor * own
    return tuple(total)


def along(axis: int, rank: int, start: int = 0) -> Index:
    return (start, *(int(other == axis) for other in range(rank)))


def index_range(index: Index, shape: Sequence[int]) -> tuple[Any, Any]:
    reaches = [factor * (extent - 1) for factor, extent in zip(index[1:], shape, strict=True)]
    return index[0] + sum(min(one, 0) for one in reaches), index[0] + sum(max(one, 0) for one in reaches)


def whole(index: Index) -> tuple[Index, int]:
    """The least multiple of an index that has no fractions, and its factor."""
    factor = math.lcm(*(Fraction(one).denominator for one in index))
    return tuple(int(one * factor) for one in index), factor


def index_text(index: Index) -> str:
    (start, *factors), divisor = whole(index)
    terms = [f"i{axis}" if factor == 1 else f"{factor} * i{axis}" for axis, factor in enumerate(factors) if factor]
    text = " + ".join(terms + [str(start)] * bool(start or not terms))
    return text if divisor == 1 else f"({text}) / {divisor}"


class Load(NamedTuple):
    """An element of memory, counted from the start of a block or of a temporary."""

    home: int
    address: Index


class Cell:
    """`text` is C in which ``{0}`` is the first operand. A cell that has a `source` gets its value from there."""

    __slots__ = ("text", "type", "operands", "source", "number")

    def __init__(self, text: str, type: str, operands: tuple[Cell, ...], source: Any, number: int) -> None:
        self.text, self.type, self.operands, self.source = text, type, operands, source
        #: Higher than those of its operands.
        self.number = number


class Cells:
    """Makes each cell once, so that equal cells are the same object."""

    def __init__(self) -> None:
        self._made: dict[Hashable, Cell] = {}

    def make(self, text: str, type: str, operands: tuple[Cell, ...] = (), source: Hashable = None) -> Cell:
        key = text, type, operands, source.__class__, source
        if key not in self._made:
            self._made[key] = Cell(text, type, operands, source, len(self._made))
        return self._made[key]

    def select(self, tests: Sequence[str], inside: Cell | None, outside: Cell | None) -> Cell | None:
        """`None` is a value that nobody has written, for which any other will do."""
        if inside is None or outside is None or inside is outside:
            return inside or outside
        return self.make("{0} ? {1} : {2}", inside.type, (self.make(" & ".join(tests), "bool"), inside, outside))


def needed(roots: Iterable[Cell], stops: Callable[[Cell], bool] = lambda _: False) -> list[Cell]:
    """The roots and all that they are computed from, operands first. It does not look behind those that `stops`."""
    found: set[Cell] = set()
    waiting = list(roots)
    while waiting:
        if (cell := waiting.pop()) not in found:
            found.add(cell)
            waiting += () if stops(cell) else cell.operands
    return sorted(found, key=lambda cell: cell.number)


def statements(cells: Sequence[Cell], given: Callable[[Cell], str | None]) -> tuple[list[str], dict[Cell, str]]:
    """C that computes `cells` in order, and their names. `given` has the text of those that are not computed."""
    lines, names = [], {cell: f"v{number}" for number, cell in enumerate(cells)}
    for cell in cells:
        text = given(cell) or cell.text.format(*(names[operand] for operand in cell.operands))
        lines.append(f"const {COMPUTED_AS[cell.type]} {names[cell]} = {text};")
    return lines, names
