"""Plans how tiles show that a loop's test was false after each of their passes. No tile can see the whole grid.

A test for all cells, or for any, needs one field of witnesses. For any other, each cell keeps the least or the greatest
of its terms over the passes. Rounding is monotonic, so the framework's own sum of those bounds its sum in every pass,
exactly. The rest of the test is then computed on those bounds.
"""

from __future__ import annotations

import itertools
import math
import re
from typing import NamedTuple

from . import cells
from .cells import Cell, Index, Load
from .contents import Contents, Layer, Lowering, Stored, reached
from .flow import block_around
from .grid import Extra, GridLowering
from .journal import Unfit, View
from .meanings import COPY
from .scalars import REALS

#: By a reduction and its comparison with a limit, whether the test is true only if it is for all cells.
_NEEDS_ALL = {("max", "l"): True, ("min", "g"): True, ("all", ""): True}
_NEEDS_ALL |= {("max", "g"): False, ("min", "l"): False, ("any", ""): False}
_COMPARISONS = ("lt", "le", "gt", "ge")
_RISING = ("sqrt", "to", "logical_and", "logical_or", "bitwise_and", "bitwise_or")
#: These are monotonic in each operand, and the second kind only on each side of zero. The library's `pow` may not be.
_MONOTONIC, _MONOTONIC_BY_SIGN = ("add", "sub", "rsub", "mul", "neg"), ("div", "reciprocal", "abs", "square", "pow")
_UNFIT = "its test is no `all` or `any`, and no comparison of sums, means, norms, maxima or minima"


class Witness(NamedTuple):
    """If its field starts at 1, the test was false while some cell is still 1. If at 0, while all cells are 0."""

    field: Cell


class Total(NamedTuple):
    """A reduction that keeps its kernel, of a field that has a bound of each of its terms."""

    step: int
    field: Cell
    #: The terms in the step's block, and the place on the grid of the first.
    terms: View
    corner: tuple[int, ...]


class Bounds(NamedTuple):
    totals: list[Total]
    #: Whether the test may have been true. The results of `totals` are the homes behind the program's blocks.
    doubt: Cell


def test_of(lowering: GridLowering, flag: int) -> Witness | Bounds:
    """Adds the fields that it needs to `lowering`. `flag` is the address of the output that ends the loop."""
    flow = lowering.flow
    block = block_around(flow.program, flag, is_lasting=False)
    if block is None or lowering.frames[block].shape:
        raise Unfit("its test is no array of its own")
    contents = flow.held[block]
    lowering.roots.append(contents)
    totals = _totals_in(contents)
    needs_all = _needs_all(lowering, contents, totals) if totals else False
    if needs_all is None:
        return _Bounding(lowering).bounds(contents, lowering.frames[block])
    tests: list[str] = []
    if totals:
        terms, view, index = _terms(lowering, totals[0])
        if view.type != lowering.frames[totals[0].home].type:
            raise Unfit("its test reduces to another type")
        for own, extent in zip(index, view.shape, strict=True):
            tests += lowering.within(own, 0, extent - 1)
        lowering.terms[totals[0]] = lowering.read(terms, view, index)
    made = lowering.cells
    field = made.make("", "bool", source=Extra("witness", int(needs_all)))
    operands = (
        field,
        made.make(" & ".join(tests) or "true", "bool"),
        lowering.read(contents, lowering.frames[block], ()),
    )
    lowering.updates[field] = made.make("{0} & {1} & !{2}" if needs_all else "{0} | ({1} & {2})", "bool", operands)
    lowering.terms.clear()
    return Witness(field)


def _totals_in(contents: Contents) -> list[Stored]:
    return [one for one in reached([contents]) if isinstance(one, Stored) and one.step is not None]


def _needs_all(lowering: GridLowering, contents: Contents, totals: list[Stored]) -> bool | None:
    """A test on the greatest or least of some terms is the same test on each, for all or for any. Else `None`."""
    program, test = lowering.flow.program, ""
    while isinstance(contents, Layer) and contents.below is None and contents.sources:
        _, text, sources, operation = contents.assignment
        is_test = operation is not None and operation.name in _COMPARISONS and not test
        if (text != COPY and not is_test) or totals[0] in reached(contents.sources[1:]):
            break
        test, contents = operation.name[0] if is_test and operation else test, contents.sources[0]
    if totals != [contents] or lowering.frames[totals[0].home].shape:
        return None
    return _NEEDS_ALL.get((program.dialect.reduction(program.steps[totals[0].step or 0]) or "", test))


def _terms(lowering: GridLowering, total: Stored) -> tuple[Contents, View, tuple[Index, ...]]:
    """What a reduction of a whole array is given, and the index in it of each cell of the grid."""
    assert total.step is not None
    (terms, view), shape = lowering.flow.given[total.step], lowering.shape
    lowering.roots.append(terms)
    if view.size == lowering.frames[view.block].size and 0 not in view.strides and len(view.shape) < lowering.rank:
        # As in ``u.ravel()``.
        view = lowering.frames[view.block]
    long = [axis for axis, extent in enumerate(view.shape) if extent > 1]
    if len(long) != len(shape) or any(view.shape[axis] > extent for axis, extent in zip(long, shape, strict=True)):
        raise Unfit("its test reduces an array that does not lie on the grid")
    index = [cells.along(-1, len(shape))] * len(view.shape)
    for own, axis in enumerate(long):
        index[axis] = cells.along(own, len(shape), (view.shape[axis] - shape[own] + 1) // 2)
    return terms, view, tuple(index)


class _Bounding:
    """Interval arithmetic on arrays of one element. A NaN in any pass makes its comparisons false, and so is harmless."""

    def __init__(self, lowering: GridLowering) -> None:
        self._grid, self._program = lowering, lowering.flow.program
        self._scalars = Lowering(lowering.frames, ())
        self._make = self._scalars.cells.make
        self._totals: list[Total] = []
        #: Unless all of these are true, the bounds mean nothing.
        self._conditions: dict[Cell, None] = {}

    def bounds(self, contents: Contents, view: View) -> Bounds:
        doubt = self._bound(contents, view, is_upper=True)
        for condition in self._conditions:
            doubt = self._make("{0} | !{1}", "bool", (doubt, condition))
        return Bounds(self._totals, doubt)

    def _bound(self, contents: Contents, view: View, *, is_upper: bool) -> Cell:
        if view.size != 1 or self._scalars.frames[view.block].size != 1 and _totals_in(contents):
            raise Unfit(_UNFIT)
        if not _totals_in(contents):
            if self._grid.is_varying(contents):
                raise Unfit("its test compares a sum with something else that changes")
            return self._scalars.read(contents, view, ((0,),) * len(view.shape))
        if isinstance(contents, Stored):
            return self._finite(self._total(contents, view, is_upper))
        assert contents is not None
        target, text, sources, operation = contents.assignment
        name, given = operation.name if operation else "", list(zip(contents.sources, sources, strict=True))
        are_real = all(source.type in REALS for source in sources)
        if text == COPY and not operation:
            return self._bound(*given[0], is_upper=is_upper)
        if name in _COMPARISONS and are_real:
            sides = [is_upper == ((name[0] == "g") == (place == 0)) for place in range(len(given))]
        elif name in _RISING and (are_real and target.type in REALS) != all(
            one.type == "bool" for one in (target, *sources)
        ):
            sides = [is_upper] * len(given)
        elif (
            name in (*_MONOTONIC, *_MONOTONIC_BY_SIGN)
            and are_real
            and target.type in REALS
            and not re.search("pow|rsqrt", text)
        ):
            return self._extreme_corner(contents, name, is_upper)
        else:
            raise Unfit(_UNFIT)
        operands = tuple(self._bound(*one, is_upper=side) for one, side in zip(given, sides, strict=True))
        return self._finite(self._make(text, target.type, operands))

    def _extreme_corner(self, layer: Layer, name: str, is_upper: bool) -> Cell:
        target, text, sources, _ = layer.assignment
        given = zip(layer.sources, sources, strict=True)
        intervals = [tuple(self._bound(*one, is_upper=side) for side in (False, True)) for one in given]
        for interval in intervals if name in _MONOTONIC_BY_SIGN else ():
            self._conditions[self._make("({0} > 0) | ({1} < 0)", "bool", interval)] = None
        best, *others = (self._finite(self._make(text, target.type, one)) for one in itertools.product(*intervals))
        for other in others:
            best = self._make(f"{{0}} {'>' if is_upper else '<'} {{1}} ? {{0}} : {{1}}", target.type, (best, other))
        return best

    def _finite(self, cell: Cell) -> Cell:
        if cell.type in REALS:
            self._conditions[self._make("{0} - {0} == 0", "bool", (cell,))] = None
        return cell

    def _total(self, total: Stored, result: View, is_upper: bool) -> Cell:
        grid, program = self._grid, self._program
        assert total.step is not None
        kind = program.dialect.reduction(program.steps[total.step])
        if kind not in ("sum", "norm", "max", "min") or result.type not in REALS:
            raise Unfit(_UNFIT)
        terms, view, index = _terms(grid, total)
        if view.type not in REALS or 0 in (stride for stride, n in zip(view.strides, view.shape, strict=True) if n > 1):
            raise Unfit(_UNFIT)
        term = grid.read(terms, view, index)
        if kind == "norm":
            term = grid.cells.make("{0} < 0 ? -{0} : {0}", view.type, (term,))
        start = Extra((total.step, is_upper), -math.inf if is_upper else math.inf)
        field = grid.cells.make("", view.type, source=start)
        # A NaN stays.
        text = f"({{1}} {'>' if is_upper else '<'} {{0}}) | ({{1}} != {{1}}) ? {{1}} : {{0}}"
        grid.updates[field] = grid.cells.make(text, view.type, (field, term))
        found = Total(total.step, field, view, tuple(-int(own[0]) for own in index if any(own[1:])))
        self._totals += [found] * (found not in self._totals)
        return self._make("", result.type, source=Load(len(program.blocks) + self._totals.index(found), (0,)))
