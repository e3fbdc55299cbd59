"""What a block holds at some point of a call, and how that becomes a cell.

An assignment computes nothing. It lays a `Layer` over the block's contents, which remembers those of its sources.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

from . import cells, frames
from .cells import Cell, Cells, Index, Load
from .journal import Unfit, View
from .meanings import COPY, Assignment
from .scalars import literal


@dataclasses.dataclass(eq=False)
class Stored:
    """What memory holds until it is next written."""

    home: int
    #: The kept step that wrote it.
    step: int | None = None


@dataclasses.dataclass(eq=False)
class Layer:
    assignment: Assignment
    step: int
    sources: tuple[Contents, ...]
    #: What shows outside the assignment's target.
    below: Contents
    #: The longest chain of layers that it is computed through.
    depth: int
    #: Set once a kernel has written it to memory.
    stored: Stored | None = None


#: `None` is memory that nobody has written.
Contents = Stored | Layer | None
#: For an axis of the sweep, the only index at which a value matters.
Pins = tuple[tuple[int, int], ...]


def settled(contents: Contents) -> Contents:
    return (contents.stored or contents) if isinstance(contents, Layer) else contents


def laid_over(held: Mapping[int, Contents], frame: View, assignment: Assignment, step: int) -> Layer:
    sources = tuple(settled(held.get(view.block)) for view in assignment.sources)
    below = None if assignment.target.size == frame.size else settled(held.get(frame.block))
    depth = 1 + max((one.depth for one in (*sources, below) if isinstance(one, Layer)), default=0)
    return Layer(assignment, step, sources, below, depth)


def reached(roots: Iterable[Contents]) -> dict[Stored | Layer, None]:
    """The roots, and all the contents that they are computed from."""
    found: dict[Stored | Layer, None] = {}
    waiting = list(roots)
    while waiting:
        contents = settled(waiting.pop())
        if contents is not None and contents not in found:
            found[contents] = None
            waiting += (*contents.sources, contents.below) if isinstance(contents, Layer) else ()
    return found


class Lowering:
    """Makes the cells of a sweep over `shape`. An index may be out of range wherever its value does not matter."""

    def __init__(self, frames: Mapping[int, View], shape: tuple[int, ...]) -> None:
        self.frames, self.shape, self.rank, self.cells = frames, shape, len(shape), Cells()
        self._known: dict[tuple[Layer, tuple[Index, ...], Pins], Cell | None] = {}

    def address(self, view: View, index: Iterable[Index]) -> Index:
        return cells.combined(view.offset, zip(view.strides, index, strict=True), self.rank)

    def load(self, contents: Stored, view: View, index: tuple[Index, ...], pins: Pins) -> Cell:
        return self.cells.make("", view.type, source=Load(contents.home, self.address(view, index)))

    def coordinates(self, view: View, index: tuple[Index, ...]) -> tuple[Index, ...]:
        placement = frames.place(self.frames[view.block], view)
        if placement is None:
            raise Unfit("an array is reshaped between two operators")
        return tuple(
            cells.combined(start, ((step, index[axis]) for axis, step in steps), self.rank)
            for start, steps in placement
        )

    def read(self, contents: Contents, view: View, index: tuple[Index, ...], pins: Pins = ()) -> Cell:
        contents = settled(contents)
        if isinstance(contents, Stored):
            return self.load(contents, view, index, pins)
        cell = contents and self.at(contents, view.block, self.coordinates(view, index), pins)
        return cell or self.cells.make(literal(0, view.type), view.type)

    def at(self, contents: Contents, block: int, coordinates: tuple[Index, ...], pins: Pins = ()) -> Cell | None:
        contents = settled(contents)
        if not isinstance(contents, Layer):
            return self.load(contents, self.frames[block], coordinates, pins) if contents else None
        key = contents, coordinates, pins
        if key not in self._known:
            self._known[key] = self._evaluate(contents, coordinates, pins)
        return self._known[key]

    def _evaluate(self, layer: Layer, coordinates: tuple[Index, ...], pins: Pins) -> Cell | None:
        target, text, sources, _ = layer.assignment
        frame, tests, inner_pins = self.frames[target.block], [], dict(pins)
        index = [(0,) * (self.rank + 1)] * len(target.shape)
        for own, coordinate, extent in zip(frames.place(frame, target) or (), coordinates, frame.shape, strict=True):
            low, high = frames.bounds(own, target.shape)
            found = self.within(coordinate, low if low else None, high if high < extent - 1 else None)
            for axis, step in own.steps:
                inverse: Any = step if abs(step) == 1 else Fraction(1, step)
                index[axis] = cells.combined(-own.start * inverse, [(inverse, coordinate)], self.rank)
                found += _is_whole(index[axis]) if abs(step) > 1 else []
            if "false" in found:
                return self.at(layer.below, target.block, coordinates, pins)
            if low == high and (axis_of_sweep := sole_axis(coordinate)) is not None:
                inner_pins[axis_of_sweep] = low - int(coordinate[0])
            tests += found
        inner = tuple(sorted(inner_pins.items()))
        operands = [
            self.read(held, view, tuple(index), inner) for held, view in zip(layer.sources, sources, strict=True)
        ]
        cell = (
            operands[0]
            if text == COPY and sources[0].type == target.type
            else self.cells.make(text, target.type, tuple(operands))
        )
        return self.cells.select(tests, cell, self.at(layer.below, target.block, coordinates, pins)) if tests else cell

    def within(self, index: Index, low: int | None, high: int | None) -> list[str]:
        """The tests that the sweep's shape leaves open. One that always fails is ``false``."""
        least, most = cells.index_range(index, self.shape)
        if (low is not None and most < low) or (high is not None and least > high):
            return ["false"]
        (start, *factors), scale = cells.whole(index)
        text = cells.index_text((0, *factors))
        tests = [f"({text} >= {low * scale - start})"] if low is not None and least < low else []
        return tests + ([f"({text} <= {high * scale - start})"] if high is not None and most > high else [])


class Swollen(Exception):
    """A sweep would compute the same layers at too many places."""


class BoundedLowering(Lowering):
    """Gives up once it has computed layers again, at other coordinates, more than `most_repeats` times."""

    def __init__(self, frames: Mapping[int, View], shape: tuple[int, ...], most_repeats: float) -> None:
        super().__init__(frames, shape)
        self._repeats_left, self._evaluated = most_repeats, set[Layer]()

    def at(self, contents: Contents, block: int, coordinates: tuple[Index, ...], pins: Pins = ()) -> Cell | None:
        # Pins change no cell here, so they would only make repeats.
        return super().at(contents, block, coordinates)

    def _evaluate(self, layer: Layer, coordinates: tuple[Index, ...], pins: Pins) -> Cell | None:
        self._repeats_left -= layer in self._evaluated
        if self._repeats_left < 0:
            raise Swollen
        self._evaluated.add(layer)
        return super()._evaluate(layer, coordinates, pins)


def _is_whole(index: Index) -> list[str]:
    multiple, factor = cells.whole(index)
    if not any(one % factor for one in multiple[1:]):
        return ["false"] * bool(multiple[0] % factor)
    return [f"(({cells.index_text(multiple)}) % {factor} == 0)"]


def sole_axis(index: Index) -> int | None:
    """The axis of the sweep, if the index is that axis's plus a whole number."""
    axes = [axis for axis, factor in enumerate(index[1:]) if factor]
    return axes[0] if len(axes) == 1 and index[axes[0] + 1] == 1 and index[0] == int(index[0]) else None
