"""What an operator computes, as assignments to views. Moving data is assigning copies to parts of the result."""

from __future__ import annotations

import abc
import dataclasses
import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any, NamedTuple

from . import scalars
from .journal import Journal, Step, Unfit, View

if TYPE_CHECKING:
    from .._frameworks import Array, Framework


@dataclasses.dataclass(frozen=True)
class Operation:
    """One use of a pointwise operator, apart from the shapes. Two with one `key` have the same bits."""

    key: Hashable
    name: str = dataclasses.field(compare=False)
    #: Has the framework compute it from arrays, which it may change.
    call: Callable[..., Any] = dataclasses.field(compare=False)
    #: Each array, and whether it must have no dimensions to be promoted as it was.
    operands: tuple[tuple[View, bool], ...] = dataclasses.field(compare=False)
    result: str = dataclasses.field(compare=False)
    candidates: tuple[str, ...] = dataclasses.field(compare=False)


class Assignment(NamedTuple):
    """Reads all of `sources`, which have the shape of `target`, and then writes it."""

    target: View
    #: C in which ``{0}`` is an element of the first source. Until an operation has been vetted, it has none.
    text: str
    sources: tuple[View, ...] = ()
    operation: Operation | None = None


COPY = "{0}"
#: As a `Segment` has it.
Node = tuple[str, str, list[bytes]]


class Dialect(abc.ABC):
    """What lifting must know of a framework's operators."""

    framework: Framework

    @abc.abstractmethod
    def meaning(self, step: Step) -> list[Assignment]:
        """Raises `Unfit` if the step must keep its kernel."""

    @abc.abstractmethod
    def reduction(self, step: Step) -> str | None:
        """How the step combines the elements of its one array, if that is monotonic.

        That is ``max``, ``min``, ``all`` or ``any``, ``sum`` for means too, or ``norm`` if only their sizes count.
        """

    @abc.abstractmethod
    def borrow(self, address: int, size: int, ordinal: int) -> Array:
        """A block of bytes in memory that something else keeps alive."""

    def may_draw(self, step: Step) -> bool:
        """Whether the step may advance a random generator."""
        return False

    def complete(self, journal: Journal, graphs: Mapping[int, Sequence[Node]]) -> None:
        """Adds the steps that show only in the nodes of the capture."""

    def running(self) -> AbstractContextManager[object]:
        """Meanwhile a step's function does just what it did when it was noted."""
        return nullcontext()

    @abc.abstractmethod
    def workspace(self, step: Step) -> int | None:
        """The bytes that a library keeps for each stream that runs the step. `None` if it must not change streams."""


def assigned(target: View, operation: Operation) -> Assignment:
    if not operation.candidates or not all(view.type for view in (target, *(view for view, _ in operation.operands))):
        raise Unfit("there is no formula for these types")
    return Assignment(target, "", tuple(view.broadcast(target.shape) for view, _ in operation.operands), operation)


def filled(target: View, value: Any) -> Assignment:
    if not target.type or not isinstance(value, (int, float)):
        raise Unfit("there is no formula for these types")
    return Assignment(target, scalars.literal(value, target.type))


Copier = Callable[[View, View], Assignment]


def rolled(result: View, source: View, shifts: Sequence[int], axes: Sequence[int], copy: Copier) -> list[Assignment]:
    totals = [0] * len(source.shape)
    for shift, axis in zip(shifts, axes, strict=True):
        totals[axis] += shift
    pieces = []
    for total, extent in zip(totals, source.shape, strict=True):
        by = total % extent
        pieces.append([(0, extent - by, by, 1), (by, 0, extent - by, 1)])
    return _pieced(result, source, pieces, copy)


def padded(result: View, source: View, widths: Sequence[int], mode: str, copy: Copier) -> list[Assignment]:
    """`widths` come in pairs, from the last axis backwards. In mode ``constant`` the border is left as it is."""
    pieces = []
    for axis, extent in enumerate(source.shape):
        back = 2 * (len(source.shape) - 1 - axis)
        low, high = widths[back : back + 2] or (0, 0)
        if min(low, high) < 0:
            raise Unfit("a padding is negative")
        borders = {
            "constant": [],
            "replicate": [(0, 0, low, 0), (low + extent, extent - 1, high, 0)],
            "reflect": [(0, low, low, -1), (low + extent, extent - 2, high, -1)],
        }
        pieces.append([*borders[mode], (low, 0, extent, 1)])
    return _pieced(result, source, pieces, copy)


def _pieced(
    result: View, source: View, pieces: list[list[tuple[int, int, int, int]]], copy: Copier
) -> list[Assignment]:
    """Along each axis, a piece has its start in the result, and its start, extent and step in the source."""
    assignments = []
    for choice in itertools.product(*pieces):
        to, part = result, source
        for axis, (place, start, extent, step) in enumerate(choice):
            to, part = to.cut(axis, place, extent), part.cut(axis, start, extent, step)
        if to.size:
            assignments.append(copy(to, part))
    return assignments


def joined(result: View, sources: Sequence[View], axis: int, copy: Copier) -> list[Assignment]:
    assignments, start = [], 0
    for source in sources:
        if source.size:
            assignments.append(copy(result.cut(axis, start, source.shape[axis]), source))
            start += source.shape[axis]
    return assignments
