"""What each block holds at the end of one pass of a loop, and so what the next pass starts from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from .contents import Contents, Stored, laid_over, reached
from .journal import Unfit, View
from .program import Program


class Carry(NamedTuple):
    """A copy to the next call's inputs, from a call's outputs or from its other inputs."""

    to: int
    source: int
    size: int


class Flow:
    """Follows the contents of every block through one pass."""

    def __init__(self, program: Program, carries: Sequence[Carry]) -> None:
        self.program = program
        self.held: dict[int, Contents] = {block: Stored(block) for block in program.frames if program.is_lasting(block)}
        #: What each kept step was given as its first operand.
        self.given: dict[int, tuple[Contents, View]] = {}
        first, read = dict(self.held), list[Contents]()
        for number, step in enumerate(program.steps):
            for assignment in program.lifted.get(number, ()):
                block = assignment.target.block
                read += [self.held.get(view.block) for view in assignment.sources]
                self.held[block] = laid_over(self.held, program.frames[block], assignment, number)
            if number in program.kept:
                if not step.makes or any(program.is_lasting(view.block) for view in step.writes):
                    raise Unfit(f"`{step.name}` keeps its kernel, and has an effect in every step")
                read += [self.held.get(view.block) for view in step.operands]
                self.given |= {number: (self.held.get(view.block), view) for view in step.operands[:1]}
                self.held |= {
                    block: Stored(block, number) for block in (*step.makes, *(one.block for one in step.writes))
                }
        #: For each block of the state, the contents that the next pass finds in it, and their view in its frame's shape.
        self.state = {
            block: (self.held[block], program.frames[block]) for block in first if self.held[block] is not first[block]
        }
        for carry in carries:
            if (target := self.block_around(carry.to, is_lasting=True)) is not None:
                self.state[target] = contents, view = self._carried(target, carry)
                # An array that goes to another's place takes along what no step has read so far.
                read += [contents] * program.is_lasting(view.block)
        is_read = reached(read)
        self.state = {block: own for block, own in self.state.items() if first[block] in is_read}
        if not self.state:
            raise Unfit("no step reads what the one before has computed")

    def block_around(self, address: int, *, is_lasting: bool) -> int | None:
        program = self.program
        blocks = (
            block for block in program.frames if (program.is_lasting(block) if is_lasting else block in program.outputs)
        )
        return next(
            (one for one in blocks if 0 <= address - program.blocks[one].address < program.blocks[one].size), None
        )

    def _carried(self, block: int, carry: Carry) -> tuple[Contents, View]:
        program, frame = self.program, self.program.frames[block]
        sources = (self.block_around(carry.source, is_lasting=is_lasting) for is_lasting in (False, True))
        source = next((one for one in sources if one is not None), None)
        start = program.blocks[block].address + frame.span[0] - carry.to
        if (
            source is None
            or source not in program.frames
            or start < 0
            or start + frame.size * frame.item_size > carry.size
        ):
            raise Unfit("its state is not what its operators return")
        offset, rest = divmod(carry.source + start - program.blocks[source].address, frame.item_size)
        if rest:
            raise Unfit("its state changes its type")
        return self.held.get(source), frame._replace(block=source, offset=offset)
