"""A stretch with the meaning of each step, and with what the world outside sees of its memory."""

from __future__ import annotations

import collections
import copy
import itertools
from collections.abc import Collection, Iterable, Mapping

from . import frames
from .journal import Unfit, View, views_in
from .meanings import Assignment, Operation
from .stretches import Stretch

#: Generated kernels have 32-bit indices.
_MOST_BYTES = 1 << 30
#: A trial copies all that a stretch changes to the host.
_MOST_COMPARED = 512 << 20


class Program:
    def __init__(self, stretch: Stretch) -> None:
        self.stretch, self.steps, self.blocks = stretch, stretch.steps, stretch.blocks
        self.dialect, self.outputs = stretch.dialect, stretch.outputs
        #: The assignments of each lifted step, and the reason why each other step keeps its kernel.
        self.lifted: dict[int, list[Assignment]] = {}
        self.kept: dict[int, str] = {}
        for number, step in enumerate(self.steps):
            try:
                self.lifted[number] = self.dialect.meaning(step)
            except Unfit as reason:
                self.kept[number] = str(reason)
        self.frames = self._find_frames(stretch.wholes)
        for number, assignments in list(self.lifted.items()):
            views = [view for one in assignments for view in (one.target, *one.sources)]
            if any(self.blocks[view.block].size > _MOST_BYTES for view in views):
                self._keep(number, "an array is over 1 GiB")
            elif not all(frames.can_assign(self.frames[one.target.block], one.target) for one in assignments):
                self._keep(number, "it writes to an array that is also used with another shape or type")

    def _find_frames(self, wholes: list[View]) -> dict[int, View]:
        views: dict[int, dict[View, None]] = collections.defaultdict(dict)
        targets: dict[int, dict[View, None]] = collections.defaultdict(dict)
        for view in (*(view for step in self.steps for view in (*views_in(step.results), *step.operands)), *wholes):
            if view.size:
                views[view.block][view] = None
        for assignment in (one for assignments in self.lifted.values() for one in assignments):
            targets[assignment.target.block][assignment.target] = None
        return {block: frames.frame_of(list(own), list(targets[block])) for block, own in views.items()}

    def _keep(self, number: int, reason: str) -> None:
        del self.lifted[number]
        self.kept[number] = reason

    @property
    def operations(self) -> list[Operation]:
        return list(dict.fromkeys(one.operation for own in self.lifted.values() for one in own if one.operation))

    def settled(self, texts: Mapping[Operation, str | None]) -> Program:
        """The same, with the text that passed its vetting for each operation. A step that lacks one keeps its kernel."""
        other = copy.copy(self)
        other.lifted, other.kept = {}, dict(self.kept)
        for number, assignments in self.lifted.items():
            own = [one._replace(text=texts[one.operation] or "") if one.operation else one for one in assignments]
            if all(one.text for one in own):
                other.lifted[number] = own
            else:
                other.kept[number] = "no formula gives the framework's bits for it"
        return other

    def unlifted(self, reason: str) -> Program:
        """The same steps, all with their own kernels."""
        other = copy.copy(self)
        other.kept = self.kept | {number: reason for number, own in self.lifted.items() if own}
        other.lifted = {number: own for number, own in self.lifted.items() if not own}
        return other

    def excerpt(self, numbers: range, used: Collection[int], made: Collection[int]) -> Program:
        """Some of its lifted steps, which use these blocks and have made some of them."""
        other = copy.copy(self)
        other.steps, other.kept = self.steps[numbers.start : numbers.stop], {}
        other.lifted = {place: self.lifted[number] for place, number in enumerate(numbers)}
        other.frames = {block: self.frames[block] for block in used}
        other.outputs = frozenset(made)
        other.stretch = self.stretch._replace(lasting=frozenset(used) - other.outputs, outputs=other.outputs)
        return other

    def is_lasting(self, block: int) -> bool:
        return block in self.stretch.lasting

    @property
    def changed(self) -> list[int]:
        """The blocks that it writes, and that are needed after it."""
        written = {one.target.block for own in self.lifted.values() for one in own}
        for step in (self.steps[number] for number in self.kept):
            written |= {*step.makes, *(view.block for view in step.writes)}
        needed = (self.stretch.lasting - self.stretch.spent) | self.outputs
        return sorted(written & needed & self.frames.keys())

    @property
    def disturbed(self) -> list[int]:
        """All that must be put back for it to run again. The framework uses the memory of spent blocks for others."""
        return sorted({*self.changed, *(self.stretch.spent & self.frames.keys())})

    def check_memory(self) -> None:
        stretch = self.stretch
        if sum(self.frames[block].size * self.frames[block].item_size for block in self.disturbed) > _MOST_COMPARED:
            raise Unfit(f"it changes more than {_MOST_COMPARED >> 20} MiB, which is too much to compare")
        if self._overlap(stretch.lasting) or self._overlap((stretch.lasting - stretch.spent) | self.outputs):
            raise Unfit("two of its arrays share memory without being views of one")

    def _overlap(self, numbers: Iterable[int]) -> bool:
        blocks = sorted((self.blocks[one] for one in numbers if self.blocks[one].size), key=lambda block: block.address)
        return any(one.overlaps(other) for one, other in itertools.pairwise(blocks))
