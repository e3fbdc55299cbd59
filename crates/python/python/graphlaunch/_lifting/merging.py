"""Plans one call: the steps that keep their kernels, and between them as few kernels of ours as possible.

A lifted step is put off until something needs its result in memory. What nothing needs there is never stored.
"""

from __future__ import annotations

import collections
import contextlib
import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from . import cells, frames, kernels
from .cells import Load
from .contents import BoundedLowering, Contents, Layer, Stored, Swollen, laid_over, reached, settled
from .journal import View
from .kernels import Kernel, Store, Sweep
from .meanings import COPY, Assignment
from .program import Program
from .scalars import SIZES

if TYPE_CHECKING:
    from .loops import TiledLoop

#: Bounds on a kernel, for the depth of Python's stack, its 4 KiB of parameters and its time to compile.
_MOST_DEPTH, _MOST_POINTERS, _MOST_SWEEPS = 100, 192, 32
#: Computing about this many operators again takes as long as one more launch.
_WORK_OF_A_LAUNCH = 4_000_000
#: How often one sweep may compute an operator again for another place. Each time is a line or two to compile.
_MOST_REPEATS = 1000


class Tiles(NamedTuple):
    """Stands for some `steps`. It leaves each block of its state in that block's successor."""

    steps: range
    loop: TiledLoop
    successors: dict[int, int]


class Task(NamedTuple):
    """A kernel of ours, or tiles, or else the one step that keeps its own. Memory is named by its home."""

    kernel: Kernel | None
    steps: tuple[int, ...]
    reads: frozenset[int]
    writes: frozenset[int]
    tiles: Tiles | None = None

    @property
    def is_ours(self) -> bool:
        return bool(self.kernel or self.tiles)


class Plan(NamedTuple):
    tasks: list[Task]
    #: The bytes of each home. The first homes are the program's blocks.
    sizes: list[int]
    #: The addresses of the homes that are not allocated anew.
    fixed: dict[int, int]


def plan_of(program: Program, loops: Sequence[Tiles] = ()) -> Plan:
    """A *move* reads or writes other than a whole array, as each piece of a roll does.

    A cell computes all the pieces that it may lie in, so a chain of moves multiplies the code. If that swells a kernel,
    the chains are cut shorter. With none left, nothing can swell.
    """
    for most_moves in (math.inf, 1):
        with contextlib.suppress(Swollen):
            return _Planner(program, most_moves).plan(loops)
    return _Planner(program, 0).plan(loops)


class _Planner:
    def __init__(self, program: Program, most_moves: float) -> None:
        self._program, self._frames, self._tasks = program, dict(program.frames), list[Task]()
        self._sizes = [block.size for block in program.blocks]
        blocks, lasting, spent = program.blocks, program.stretch.lasting, program.stretch.spent
        made_by_kept = {block for number in program.kept for block in program.steps[number].makes}
        #: The outputs that lie where a spent block did, which may be read until the end.
        self._heirs = {one for one in program.changed if any(blocks[one].overlaps(blocks[other]) for other in spent)}
        #: A kept step allocates its own results, so those that are needed afterwards are copied to where they were.
        self._delivered = sorted(program.outputs & made_by_kept | self._heirs)
        self._fixed = {block: blocks[block].address for block in (lasting | program.outputs) - {*self._delivered}}
        self._held: dict[int, Contents] = {block: Stored(block) for block in lasting}
        self._last_use = {view.block: number for number, step in enumerate(program.steps) for view in step.operands}
        self._last_use |= dict.fromkeys((lasting - spent) | program.outputs, len(program.steps))
        self._now = 0
        #: For a temporary that a store goes to first, the block that it is meant for.
        self._detours: dict[int, int] = {}
        #: The blocks whose contents are not in memory, and the views through which each layer has been read.
        self._pending: dict[int, Layer] = {}
        self._views: dict[Layer, set[View]] = collections.defaultdict(set)
        #: For each layer, the longest chain of moves between it and the layers that it is computed from.
        self._moves: dict[Contents, int] = {}
        self._most_moves = most_moves

    def plan(self, loops: Sequence[Tiles]) -> Plan:
        program, tiled = self._program, {number: tiles for tiles in loops for number in tiles.steps}
        for self._now, step in enumerate(program.steps):
            if tiles := tiled.get(self._now):
                if self._now == tiles.steps.start:
                    reads, writes = frozenset(tiles.loop.inputs), frozenset(tiles.successors.values())
                    self._add(Task(None, tuple(tiles.steps), reads, writes, tiles))
            elif self._now in program.lifted:
                for assignment in program.lifted[self._now]:
                    self._assign(assignment)
            else:
                reads = frozenset(view.block for view in step.operands)
                self._add(
                    Task(None, (self._now,), reads, frozenset({*(one.block for one in step.writes), *step.makes}))
                )
        self._now = len(program.steps)
        spent = program.stretch.spent
        if self._heirs:
            self._store((self._fixed.keys() - spent) | self._heirs)
        first_delivery = len(self._tasks)
        for block in self._delivered:
            twin = self._new_home(self._sizes[block])
            self._fixed[twin], self._last_use[twin] = program.blocks[block].address, self._now
            self._frames[twin] = self._frames[block]._replace(block=twin)
            self._assign(Assignment(self._frames[twin], COPY, (self._frames[block],)))
        self._store(self._fixed.keys() - spent)
        if self._heirs:
            self._tasks[first_delivery:] = [
                one._replace(writes=one.writes | spent) for one in self._tasks[first_delivery:]
            ]
        return Plan(self._tasks, self._sizes, self._fixed)

    def _add(self, task: Task) -> None:
        """A task that needs its operands in memory."""
        self._store(task.reads, task.writes & self._held.keys())
        self._tasks.append(task)
        self._held |= {block: Stored(block) for block in task.writes}

    def _new_home(self, size: int) -> int:
        self._sizes.append(size)
        return len(self._sizes) - 1

    def _assign(self, assignment: Assignment) -> None:
        block = assignment.target.block
        if self._moves_of(assignment) > self._most_moves:
            # All at once, since a solver's fields then share one kernel.
            self._store([one for one in self._pending if self._last_use.get(one, -1) >= self._now])
        wanted = [view.block for view in assignment.sources if self._is_better_stored(view, assignment.target)]
        self._store(wanted + [block] * (block in self._pending and self._pending[block].depth > _MOST_DEPTH))
        layer = laid_over(self._held, self._frames[block], assignment, self._now)
        self._moves[layer] = max(self._moves_of(assignment), self._moves.get(layer.below, 0))
        self._held[block] = self._pending[block] = layer

    def _moves_of(self, assignment: Assignment) -> int:
        is_partial = assignment.target != self._frames[assignment.target.block]
        chains = [
            self._moves[self._pending[view.block]] + (is_partial or view != self._frames[view.block])
            for view in assignment.sources
            if view.block in self._pending
        ]
        return max(chains, default=0)

    def _is_better_stored(self, view: View, target: View) -> bool:
        layer, frame = self._pending.get(view.block), self._frames[view.block]
        if layer is None:
            return False
        if layer.depth > _MOST_DEPTH or frames.place(frame, view) is None:
            return True
        is_broadcast = view.size > frame.size
        # A border that is copied from the inside has every cell compute the inside again.
        if is_broadcast or (view.block == target.block and view != target):
            return _operators(layer) * max(view.size, frame.size) > _WORK_OF_A_LAUNCH
        self._views[layer].add(view)
        if not self._is_recomputed(layer):
            return False
        # A stencil of a stencil of a stencil would multiply the work each time.
        inner = [one for one in reached([layer]) if isinstance(one, Layer) and one is not layer]
        return any(map(self._is_recomputed, inner)) or _operators(layer) * frame.size > _WORK_OF_A_LAUNCH

    def _is_recomputed(self, layer: Layer) -> bool:
        size = self._frames[layer.assignment.target.block].size
        return sum(view.size for view in self._views.get(layer, ())) > 1.5 * size and _operators(layer) > 0

    def _store(self, wanted: Iterable[int], overwritten: Iterable[int] = ()) -> None:
        """Brings blocks to memory, and with them all that could not be computed once those and `overwritten` change."""
        batch, lost = {block for block in wanted if block in self._pending}, set(overwritten)
        if not batch and not lost:
            return
        self._pending = {
            block: one
            for block, one in self._pending.items()
            if block in batch or self._last_use.get(block, -1) >= self._now
        }
        uses = {block: reached([layer]) for block, layer in self._pending.items()}
        homes = {block: {one.home for one in own if isinstance(one, Stored)} for block, own in uses.items()}
        # A layer that is stored now is read from memory afterwards.
        for block in lost & self._pending.keys():
            batch |= {other for other, own in uses.items() if self._pending[block] in own}
        while True:
            computed, lost = {one for block in batch for one in uses[block]}, lost | batch
            # What is computed on the way, and is needed again, is stored too.
            more = {
                block
                for block, layer in self._pending.items()
                if block not in batch and (homes[block] & lost or (layer in computed and _operators(layer) > 0))
            }
            if not more:
                break
            batch |= more
        steps = {block: {one.step for one in uses[block] if isinstance(one, Layer)} for block in batch}
        sweeps, copies = self._without_races(self._sweeps(sorted(batch), homes))
        blocks = [[self._detours.get(store.home, store.home) for store in sweep.stores] for sweep in sweeps]
        self._launch(sweeps, [{step for block in own for step in steps[block]} for own in blocks])
        self._launch(copies, [set() for _ in copies])
        for block in batch:
            self._held[block] = self._pending.pop(block).stored = Stored(block)

    def _sweeps(self, batch: list[int], homes: dict[int, set[int]]) -> list[Sweep]:
        """Blocks share a sweep if their changed parts have one shape, and they use some of the same memory."""
        groups: list[tuple[tuple[int, ...], set[int], list[int]]] = []
        boxes = {block: self._box(block) for block in batch}
        for block in batch:
            shape = tuple(extent for _, extent in boxes[block] if extent > 1)
            used = {home for home in homes[block] if self._frames[home].size > 1 or not shape} | {block}
            near = [group for group in groups if group[0] == shape and group[1] & used]
            groups = [group for group in groups if group not in near]
            groups.append((shape, used.union(*(one[1] for one in near)), [*(b for one in near for b in one[2]), block]))
        sweeps = []
        for shape, _, blocks in groups:
            lowering, stores = BoundedLowering(self._frames, shape, _MOST_REPEATS if self._most_moves else math.inf), []
            for block in blocks:
                axes = iter(range(len(shape)))
                index = tuple(
                    cells.along(next(axes) if extent > 1 else -1, len(shape), low) for low, extent in boxes[block]
                )
                frame = self._frames[block]
                stores.append(
                    Store(block, lowering.address(frame, index), lowering.read(self._pending[block], frame, index))
                )
            sweeps.append(Sweep(shape, tuple(stores)))
        return sweeps

    def _box(self, block: int) -> list[tuple[int, int]]:
        """Along each axis of the frame, the start and the extent of what has been assigned."""
        found, layer = [], settled(self._pending[block])
        while isinstance(layer, Layer):
            target = layer.assignment.target
            found.append([frames.bounds(own, target.shape) for own in frames.place(self._frames[block], target) or ()])
            layer = settled(layer.below)
        spans = [(min(low for low, _ in axis), max(high for _, high in axis)) for axis in zip(*found, strict=True)]
        return [(low, high - low + 1) for low, high in spans]

    def _without_races(self, sweeps: list[Sweep]) -> tuple[list[Sweep], list[Sweep]]:
        """A store goes to a temporary if another thread may load what it replaces. The second sweeps copy those."""
        readers = collections.defaultdict(set)
        for number, sweep in enumerate(sweeps):
            for cell in sweep.loads:
                readers[cell.source.home].add((number, cell.source.address, cell.type))
        safe, copies = [], []
        for number, (shape, stores) in enumerate(sweeps):
            own, dense = [], kernels.dense_address(shape)
            for store in stores:
                if readers[store.home] - {(number, store.address, store.cell.type)}:
                    detour = self._new_home(math.prod(shape) * SIZES[store.cell.type])
                    self._detours[detour] = store.home
                    load = cells.Cells().make("", store.cell.type, source=Load(detour, dense))
                    copies.append(Sweep(shape, (store._replace(cell=load),)))
                    store = Store(detour, dense, store.cell)
                own.append(store)
            safe.append(Sweep(shape, tuple(own)))
        return safe, copies

    def _launch(self, sweeps: list[Sweep], steps: list[set[int]]) -> None:
        reads = [{cell.source.home for cell in sweep.loads} for sweep in sweeps]
        groups: list[list[int]] = []
        pointers = 0
        for number, sweep in enumerate(sweeps):
            own = len(reads[number]) + len(sweep.stores)
            if not groups or pointers + own > _MOST_POINTERS or len(groups[-1]) == _MOST_SWEEPS:
                groups.append([])
                pointers = 0
            groups[-1].append(number)
            pointers += own
        for group in groups:
            kernel = kernels.kernel_of([sweeps[number] for number in group], self._sizes)
            merged = sorted({step for number in group for step in steps[number] if step < len(self._program.steps)})
            read = frozenset(home for number in group for home in reads[number])
            self._tasks.append(Task(kernel, tuple(merged), read, kernel.written))


def _operators(layer: Layer) -> int:
    """A guess at the instructions for one element. Copies and casts are free, and a call of the library is not."""
    operations = [one.assignment for one in reached([layer]) if isinstance(one, Layer) and one.assignment.operation]
    costly = ("pow", "exp", "log", "sin", "cos", "tan", "erf")
    return sum(
        30 if any(word in one.text for word in costly) else 1
        for one in operations
        if one.operation and one.operation.name != "to"
    )
