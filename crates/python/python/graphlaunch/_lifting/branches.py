"""Spreads a plan's tasks over lanes, which are streams of one capture, so that independent tasks run side by side.

A framework's allocator gives freed memory only to the stream that it came from, and its libraries keep a workspace for
each stream. So an operator's hidden scratch memory is safe. A home is freed only once its lane is behind all its users.
"""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import NamedTuple

from .merging import Plan

MOST_LANES = 6
#: A task that writes this much keeps the GPU busy by itself.
_LARGE = 4 << 20


class Turn(NamedTuple):
    """How one task is queued."""

    lane: int
    #: The tasks on other lanes that it first waits for, and the homes that are freed before it.
    waits: tuple[int, ...]
    frees: tuple[int, ...]


def dependencies_of(plan: Plan) -> list[set[int]]:
    writer: dict[int, int] = {}
    readers: dict[int, list[int]] = collections.defaultdict(list)
    found = []
    for number, task in enumerate(plan.tasks):
        after = {writer[home] for home in task.reads | task.writes if home in writer}
        found.append(after.union(*(readers.pop(home, ()) for home in task.writes)))
        writer |= dict.fromkeys(task.writes, number)
        for home in task.reads - task.writes:
            readers[home].append(number)
    return found


def peak_of(plan: Plan) -> int:
    """The most bytes that its temporaries take on one lane."""
    homes = [(task.reads | task.writes) - plan.fixed.keys() for task in plan.tasks]
    last = {home: number for number, own in enumerate(homes) for home in own}
    held, peak = set[int](), 0
    for number, own in enumerate(homes):
        held = {home for home in held | own if last[home] >= number}
        peak = max(peak, sum(plan.sizes[home] for home in held))
    return peak


def turns_of(plan: Plan, workspaces: Sequence[int | None], spare: int) -> list[Turn]:
    """`workspaces` are as `Dialect.workspace` gives them. The lanes may take `spare` bytes more than one would."""
    tasks, turns = plan.tasks, list[Turn]()
    users: dict[int, list[int]] = collections.defaultdict(list)
    for number, task in enumerate(tasks):
        for home in (task.reads | task.writes) - plan.fixed.keys():
            users[home].append(number)
    #: For each task and each lane: the latest task of every lane that it is known to be behind.
    clocks: list[list[int]] = []
    lanes = [[-1] * MOST_LANES for _ in range(MOST_LANES)]
    ends: list[int] = []
    #: By lane: its workspace, the bytes of its homes now and at their most, and those that are no longer used.
    reserved, held, peaks = ([0] * MOST_LANES for _ in range(3))
    unused: list[list[int]] = [[] for _ in range(MOST_LANES)]

    def growth(lane: int, workspace: int, size: int) -> int:
        return max(workspace - reserved[lane], 0) + max(held[lane] + size - peaks[lane], 0)

    for number, (task, after, workspace) in enumerate(zip(tasks, dependencies_of(plan), workspaces, strict=True)):
        new = [home for home in task.reads | task.writes if users.get(home, [-1])[0] == number]
        size = sum(plan.sizes[home] for home in new)
        ready = max((ends[one] for one in after), default=0)
        room = spare * 3 // 4 - sum(reserved[1:]) - sum(peaks[1:])
        may_move = workspace is not None and size < _LARGE
        choices = [
            0,
            *(lane for lane in range(1, MOST_LANES) if may_move and growth(lane, workspace or 0, size) <= room),
        ]
        tails = {lane: lanes[lane][lane] for lane in choices}
        starts = {lane: max(ready, ends[tail] if tail >= 0 else 0) for lane, tail in tails.items()}
        # The soonest start wins, and then the lane that it has to follow anyway.
        lane = min(
            (starts[lane], tail not in after, -tail if tail in after else lane, lane) for lane, tail in tails.items()
        )[3]
        if sum(plan.sizes[home] for own in unused for home in own) > spare // 4:
            after = after.union(*(users[home] for home in unused[lane]))
        clock, waits = lanes[lane], []
        for other in sorted(after, reverse=True):
            if clock[turns[other].lane] < other:
                waits.append(other)
                clock[:] = map(max, clock, clocks[other])
        frees = [home for home in unused[lane] if all(clock[turns[user].lane] >= user for user in users[home])]
        unused[lane] = [home for home in unused[lane] if home not in frees]
        held[lane] += size - sum(plan.sizes[home] for home in frees)
        reserved[lane], peaks[lane] = max(reserved[lane], workspace or 0), max(peaks[lane], held[lane])
        clock[lane] = number
        clocks.append(clock.copy())
        # The framework's kernels, such as products, tend to take longer than ours.
        ends.append(starts[lane] + (1 if task.kernel else 2))
        turns.append(Turn(lane, tuple(waits), tuple(frees)))
        for home in task.reads | task.writes:
            if users.get(home, [-1])[-1] == number:
                unused[turns[users[home][0]].lane].append(home)
    return turns
