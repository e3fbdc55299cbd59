"""Cuts a journal at its barriers: the breaks, and the nodes that no step accounts for.

Nothing is known of a barrier's effects, and its nodes hold the addresses of the first capture. So every block that is
alive at a barrier must then hold its value, at its first address. Between barriers each stretch is lifted by itself.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from .._frameworks import Array
from .._tracing.regions import Ranges
from .journal import NEVER, Block, Journal, Moment, Step, View, views_in
from .meanings import Dialect, Node


class Stretch(NamedTuple):
    """Steps of one framework, and all of the `nodes` that they queued into the graph that is this `part` of a call."""

    part: int
    nodes: range
    steps: list[Step]
    blocks: list[Block]
    wholes: list[View]
    #: The blocks that are there before it, those of them that it frees, and the new ones that are needed after it.
    lasting: frozenset[int]
    spent: frozenset[int]
    outputs: frozenset[int]
    #: Whether it is all of the call. Only then does it hold all the memory of the pool that it needs at a fixed address.
    is_whole: bool

    @property
    def dialect(self) -> Dialect:
        return self.steps[0].dialect


def stretches_of(
    journal: Journal, graphs: Mapping[int, Sequence[Node]], parts: int, results: Sequence[Array], pool: Ranges
) -> list[Stretch]:
    """`graphs` has the nodes of those of the call's `parts` that are no breaks. `results` are what the call gives."""
    blocks, groups = journal.blocks, list(_groups(journal.steps))
    freed = _with_dangling_uses(journal, graphs)
    returned = {block for array in results if (block := journal.block_at(array.base)) is not None}
    is_pool_used = any(pool.overlap(one.address, one.size) for one in blocks if one.lasting and one.size)
    found = []
    for steps in groups:
        part, nodes = steps[0].part, range(steps[0].nodes.start, steps[-1].nodes.stop)
        if not nodes:
            continue
        is_last = part == parts - 1 and nodes.stop == len(graphs[part])
        is_whole = is_last and (part, nodes.start) == (0, 0) and not is_pool_used
        used = {view.block for step in steps for view in (*step.operands, *views_in(step.results))}
        used |= journal.wholes.keys() if is_whole else set()
        lasting = frozenset(block for block in used if blocks[block].born < (part, nodes.start))
        alive = {block for block in used if freed.get(block, NEVER) > (part, nodes.stop)}
        outputs = frozenset((returned & used if is_last else alive) - lasting)
        wholes = [view for block in sorted(used) for view in journal.wholes.get(block, ())]
        found.append(Stretch(part, nodes, steps, blocks, wholes, lasting, lasting - alive, outputs, is_whole))
    return found


def barriers_in(steps: Sequence[Step], part: int, count: int) -> list[int]:
    """The positions of the nodes that no step accounts for, in a graph that has `count`."""
    return sorted(set(range(count)).difference(*(step.nodes for step in steps if step.part == part)))


def _groups(steps: Sequence[Step]) -> Iterator[list[Step]]:
    group: list[Step] = []
    for step in sorted(steps, key=lambda step: (step.part, step.nodes.start, step.nodes.stop)):
        if group and (group[-1].part, group[-1].nodes.stop, group[-1].dialect) != (
            step.part,
            step.nodes.start,
            step.dialect,
        ):
            yield group
            group = []
        group.append(step)
    if group:
        yield group


def _with_dangling_uses(journal: Journal, graphs: Mapping[int, Sequence[Node]]) -> dict[int, Moment]:
    """When each block was freed, or else last pointed to by a barrier.

    In ``launch((x * 2).data_ptr())`` the array is freed before the launch, which still finds its contents.
    """
    freed, blocks = dict(journal.freed), journal.blocks
    for part, nodes in graphs.items():
        for position in barriers_in(journal.steps, part, len(nodes)):
            words = (
                int.from_bytes(argument[at : at + 8], "little")
                for argument in nodes[position][2]
                for at in range(0, len(argument) - 7, 8)
            )
            targets = Ranges((word, word + 1) for word in words)
            earlier = [number for number, block in enumerate(blocks) if block.born <= (part, position)]
            for place, number in enumerate(earlier):
                block = blocks[number]
                is_dangling = freed.get(number, NEVER) <= (part, position) and targets.overlap(
                    block.address, block.size
                )
                if is_dangling and not any(
                    block.overlaps(blocks[later]) for later in itertools.islice(earlier, place + 1, None)
                ):
                    freed[number] = part, position + 1
    return freed
