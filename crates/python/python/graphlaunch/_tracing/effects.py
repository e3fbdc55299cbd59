"""When copies may stand for a call's inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .regions import Ranges, Region
from .trace import Storage, storages_in

if TYPE_CHECKING:
    from .call import Call
    from .reach import Snapshot


class Effects:
    """Which inputs a call reads and writes, and what else they must not overlap if copies are to stand for them."""

    def __init__(self, call: Call, snapshot: Snapshot) -> None:
        operators, every = call.trace.operators, range(len(call.inputs))
        blocks = {array.base: array for array in snapshot.arrays.values()} | call.outside
        is_seen = all(own.framework.has_operators for region in call.inputs for own in region.members)
        if call.trace.launches or not is_seen:
            self.read = self.written = list(every)
            shared = list(blocks.values())
        else:
            used = {storage for one in operators for storage in storages_in((one.arguments, one.keywords))}
            changed = {storage for one in operators for storage in one.writes}
            self.read = [number for number in every if Storage("input", number) in used]
            self.written = [number for number in every if Storage("input", number) in changed]
            shared = [own for base, own in call.outside.items() if self.written or Storage("outside", base) in changed]
        self._shared = Ranges((array.base, array.base + array.size) for array in shared) or None

    def allow(self, inputs: Sequence[Region], leaves: list[Any]) -> list[int] | None:
        """Where each region starts among these leaves, unless they overlap in another way than `inputs` do."""
        starts = []
        for region in inputs:
            first = region.members[0]
            start = first.framework.address(leaves[first.position]) - first.offset
            for own in region.members[1:]:
                if own.framework.address(leaves[own.position]) - own.offset != start:
                    return None
            starts.append(start)
        return starts if self.are_apart(inputs, starts) else None

    def are_apart(self, inputs: Sequence[Region], starts: list[int]) -> bool:
        """Whether regions like `inputs`, at `starts`, keep clear of what is written."""
        if self._shared is not None:
            for number in self.read:
                if self._shared.overlap(starts[number], inputs[number].size):
                    return False
        for number in self.written:
            start, end = starts[number], starts[number] + inputs[number].size
            if sum(other < end and start < other + own.size for other, own in zip(starts, inputs, strict=True)) > 1:
                return False
        return True
