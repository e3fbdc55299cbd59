"""A journal with the meaning of each step, and with what the world outside sees of its memory."""

from __future__ import annotations

import collections
import copy
from collections.abc import Mapping, Sequence

from .._frameworks import Array
from . import frames
from .journal import Journal, Unfit, View, views_in
from .meanings import Assignment, Operation

#: Generated kernels have 32-bit indices.
_MOST_BYTES = 1 << 30


class Program:
    """`outputs` are the arrays that hold the call's results."""

    def __init__(self, journal: Journal, outputs: Sequence[Array]) -> None:
        assert journal.dialect is not None
        self.steps, self.blocks, self.dialect = journal.steps, journal.blocks, journal.dialect
        self.block_at = journal.block_at
        self.outputs_at = {array.base: array for array in outputs}
        self.outputs = {block for address in self.outputs_at if (block := journal.block_at(address)) is not None}
        #: The assignments of each lifted step, and the reason why each other step keeps its kernel.
        self.lifted: dict[int, list[Assignment]] = {}
        self.kept: dict[int, str] = {}
        for number, step in enumerate(self.steps):
            try:
                self.lifted[number] = self.dialect.meaning(step)
            except Unfit as reason:
                self.kept[number] = str(reason)
        self.frames = self._find_frames(journal.wholes)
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

    def settle(self, texts: Mapping[Operation, str | None]) -> None:
        """Gives each operation the text that passed its vetting. A step that lacks one keeps its kernel."""
        for number, assignments in list(self.lifted.items()):
            self.lifted[number] = [
                one._replace(text=texts[one.operation] or "") if one.operation else one for one in assignments
            ]
            if not all(one.text for one in self.lifted[number]):
                self._keep(number, "no formula gives the framework's bits for it")

    def unlifted(self, reason: str) -> Program:
        """The same steps, all with their own kernels."""
        other = copy.copy(self)
        other.kept = self.kept | {number: reason for number, own in self.lifted.items() if own}
        other.lifted = {number: own for number, own in self.lifted.items() if not own}
        return other

    def is_lasting(self, block: int) -> bool:
        return self.blocks[block].lasting is not None

    @property
    def changed(self) -> list[int]:
        """The blocks that the call changes, and that are there before or after it."""
        written = {view.block for step in self.steps for view in step.writes if self.is_lasting(view.block)}
        return sorted((written | self.outputs) & self.frames.keys())
