"""What each block holds at the end of one pass of a loop, and so what the next pass starts from."""

from __future__ import annotations

from collections.abc import Iterable

from .contents import Contents, Layer, Stored, laid_over, reached
from .journal import Unfit, View
from .program import Program

#: For a block that is there before a pass, what of that pass the next one finds in it, in the shape of its frame.
Carried = dict[int, View]
#: Lowering goes through a chain of layers by recursion.
_MOST_DEPTH = 150


def block_around(program: Program, address: int, *, is_lasting: bool) -> int | None:
    """Among those that are there before a call, or else among its outputs."""
    own = program.stretch.lasting if is_lasting else program.outputs
    blocks = ((number, program.blocks[number]) for number in own if number in program.frames)
    return next((number for number, block in blocks if 0 <= address - block.address < block.size), None)


def carried_by(program: Program, copies: Iterable[tuple[int, int, int]]) -> Carried:
    """Each of `copies` is the target, the source and the size of a copy to the next call's inputs."""
    carried = {}
    for to, origin, size in copies:
        if (block := block_around(program, to, is_lasting=True)) is None:
            continue
        sources = (block_around(program, origin, is_lasting=is_lasting) for is_lasting in (False, True))
        source, frame = next((one for one in sources if one is not None), None), program.frames[block]
        start = program.blocks[block].address + frame.span[0] - to
        if source is None or start < 0 or start + frame.size * frame.item_size > size:
            raise Unfit("its state is not what its operators return")
        offset, rest = divmod(origin + start - program.blocks[source].address, frame.item_size)
        if rest:
            raise Unfit("its state changes its type")
        carried[block] = frame._replace(block=source, offset=offset)
    return carried


class Flow:
    """Follows the contents of every block through one pass."""

    def __init__(self, program: Program, carried: Carried) -> None:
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
        for block, view in carried.items():
            self.state[block] = self.held.get(view.block), view
            # An array that goes to another's place takes along what no step has read so far.
            read += [self.held.get(view.block)] * program.is_lasting(view.block)
        if any(isinstance(one, Layer) and one.depth > _MOST_DEPTH for one in self.held.values()):
            raise Unfit(f"one step is a chain of over {_MOST_DEPTH} operators")
        is_read = reached(read)
        self.state = {block: own for block, own in self.state.items() if first[block] in is_read}
        if not self.state:
            raise Unfit("no step reads what the one before has computed")
