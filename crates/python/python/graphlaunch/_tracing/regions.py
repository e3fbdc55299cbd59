"""The memory of the arrays that are copied into and out of a recording."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from .. import _frameworks
from .._frameworks import Array, Framework

#: Libraries choose kernels by alignment, so a copy lies like its original within this many bytes.
_ALIGNMENT = 256


class Member(NamedTuple):
    #: Its place among the leaves.
    position: int
    #: From the start of the region to its first element.
    offset: int
    framework: Framework
    array: Array


class Region(NamedTuple):
    """Bytes that one array covers, or several that overlap. They are copied as one, so views stay views."""

    start: int
    size: int
    members: tuple[Member, ...]

    @property
    def layout(self) -> tuple[object, ...]:
        """All but where it is."""
        arrays = [
            (own.position, own.offset, own.array.shape, own.array.strides, own.array.dtype) for own in self.members
        ]
        return self.size, arrays

    def allocate_twin(self) -> Region:
        """A region like it in new memory."""
        first, skip = self.members[0], self.start % _ALIGNMENT
        block = first.framework.allocate(skip + self.size, first.array.ordinal)
        place = {"base": block.base, "size": block.size, "owner": block.owner}
        members = [own._replace(array=own.array._replace(offset=skip + own.offset, **place)) for own in self.members]
        return Region(block.base + skip, self.size, tuple(members))

    def views(self) -> dict[int, Any]:
        """A new array object for each member, by its position."""
        return {own.position: own.framework.view(own.array) for own in self.members}


def regions_of(leaves: Sequence[Any], positions: Iterable[int]) -> list[Region]:
    """In the order of their first members."""
    spans = []
    for position in positions:
        framework = _frameworks.owner_of(leaves[position])
        array = framework and framework.describe(leaves[position])
        assert framework and array, "only arrays on a GPU are copied"
        spans.append((*array.span, position, framework, array))
    groups: list[list[Any]] = []
    for start, end, *member in sorted(spans, key=lambda span: span[:3]):
        if groups and start < groups[-1][1] and start < end:
            groups[-1][1] = max(groups[-1][1], end)
            groups[-1][2].append(member)
        else:
            groups.append([start, end, [member]])
    regions = []
    for start, end, members in groups:
        own = [Member(position, array.address - start, framework, array) for position, framework, array in members]
        regions.append(Region(start, end - start, tuple(sorted(own, key=lambda member: member.position))))
    return sorted(regions, key=lambda region: region.members[0].position)


class Ranges:
    """A set of addresses."""

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        self._starts: list[int] = []
        self._ends: list[int] = []
        for start, end in sorted(ranges):
            if self._ends and start <= self._ends[-1]:
                self._ends[-1] = max(self._ends[-1], end)
            elif start < end:
                self._starts.append(start)
                self._ends.append(end)
        self.lowest = min(self._starts, default=0)

    def overlap(self, start: int, size: int = 1) -> bool:
        after = bisect.bisect_right(self._ends, start)
        return after < len(self._starts) and self._starts[after] < start + size

    def __bool__(self) -> bool:
        return bool(self._starts)
