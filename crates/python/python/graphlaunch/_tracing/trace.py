"""What one real call launched, as plain data. Two calls agree if their traces are equal."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from .obstacles import Obstacle, Site


class Storage(NamedTuple):
    """Memory, named in a way that does not depend on where the allocator put a temporary."""

    #: An input is copied in before each replay. What is outside stays where it is.
    origin: Literal["made", "input", "outside"]
    #: Its place among those made or among the inputs, or else its address.
    number: int


#: A temporary that is empty, or that no operator made.
UNNAMED = Storage("made", -1)


class Operand(NamedTuple):
    storage: Storage
    #: In bytes, like the strides.
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any


class Computed(NamedTuple):
    """A number that changes from call to call: a line of the call's `numbers.Tape`."""

    line: int


@dataclass(frozen=True)
class Operator:
    """An operator of the framework, or a break. Arrays are `Operand`s, and other values `trees.comparable`."""

    #: As in ``aten.add.Tensor``.
    name: str
    arguments: tuple[Any, ...]
    keywords: tuple[tuple[str, Any], ...]
    results: Any
    #: What it changes in place.
    writes: tuple[Storage, ...]
    site: Site | None = field(compare=False)


class Launch(NamedTuple):
    """A node that no operator queued: a kernel of Triton, Numba, CuPy or an extension. Its effects are unknown."""

    name: str
    shape: str
    #: Its arguments in words of 8 bytes, with `None` for an address in the capture's own memory.
    words: tuple[int | None, ...]


@dataclass
class Trace:
    operators: list[Operator] = field(default_factory=list)
    #: Only a capture shows these.
    launches: list[Launch] = field(default_factory=list)
    #: The arithmetic and the tests on numbers that change.
    arithmetic: object = None
    #: The structure and the leaves of what the call returned, and of the variables that it bound.
    results: object = None


def storages_in(value: Any) -> Iterator[Storage]:
    if isinstance(value, Operand):
        yield value.storage
    elif type(value) is tuple:
        for part in value:
            yield from storages_in(part)


_REMEDY = "Pass what changes as an argument, or keep it in an array on the GPU"


def difference(one: Trace, other: Trace) -> Obstacle | None:
    for first, second in zip(one.operators, other.operators, strict=False):
        if first.name != second.name:
            return Obstacle(f"one call ran `{first.name}` where another ran `{second.name}`", _REMEDY, second.site)
        if first != second:
            was, now = _first_difference(*((own.arguments, own.keywords, own.results) for own in (first, second)))
            return Obstacle(f"`{first.name}` was given {was} in one call, and {now} in another", _REMEDY, second.site)
    if len(one.operators) != len(other.operators):
        shorter, longer = sorted((one.operators, other.operators), key=len)
        extra = longer[len(shorter)]
        return Obstacle(f"only some calls run `{extra.name}`", _REMEDY, extra.site)
    for launch, again in zip(one.launches, other.launches, strict=False):
        if launch != again:
            what = "another kernel or grid" if launch[:2] != again[:2] else "other arguments"
            return Obstacle(f"the launch of `{launch.name}` had {what} in another call", _REMEDY)
    if len(one.launches) != len(other.launches):
        return Obstacle(f"one call made {len(one.launches)} launches, and another {len(other.launches)}", _REMEDY)
    if one.arithmetic != other.arithmetic:
        return Obstacle("its arithmetic on Python numbers differs from call to call", _REMEDY)
    if one.results != other.results:
        was, now = _first_difference(one.results, other.results)
        return Obstacle(f"it left {was} after one call, and {now} after another", _REMEDY)
    return None


def _first_difference(one: Any, other: Any) -> tuple[str, str]:
    if type(one) is type(other) is tuple and len(one) == len(other):
        return next((_first_difference(a, b) for a, b in zip(one, other, strict=True) if a != b), ("", ""))
    return _describe(one), _describe(other)


def _describe(value: Any) -> str:
    if not isinstance(value, Operand):
        return str(value)[:80]
    origin, number = value.storage
    place = f"at {number + value.offset:#x}" if origin == "outside" else f"at byte {value.offset} of {origin} {number}"
    return f"an array of shape {value.shape} {place}"
