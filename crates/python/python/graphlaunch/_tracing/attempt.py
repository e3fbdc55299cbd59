"""Makes one real call, watched or captured, and finds all that keeps a replay from standing for it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

from .. import _frameworks
from .._errors import Error
from . import numbers, trees
from .call import Call
from .capture import CapturedCall
from .effects import Effects
from .inputs import Given, Inputs
from .interrupts import deferring_interrupts
from .obstacles import Obstacle, is_infrastructure, site_of
from .reach import Change, Snapshot
from .recording import Recording
from .regions import regions_of
from .session import Ruined, Session
from .template import Template


_DETACH = "Use `torch.no_grad()`, detach it, or call `backward` inside"


class Attempt:
    """Whatever else it finds, the call has its whole effect, and `result` is the caller's."""

    def __init__(self, function: Callable[..., Any], inputs: Inputs, given: Given, snapshot: Snapshot) -> None:
        self._function, self._inputs, self.given, self.snapshot = function, inputs, given, snapshot
        self._slots = list(inputs.moving.values())
        self.result: Any = None
        self.obstacles: list[Obstacle] = []
        #: What the call changed in Python, beside the moving variables.
        self.changes: list[Change] = []
        self.recording: Recording | None = None
        #: Whether the caller may now hold memory of the pool, which no replay must overwrite.
        self.has_leaked = False

    def watch(self, *, finds_code: bool) -> Call:
        given = self.given
        call = Call(regions_of(given.leaves, given.arrays), self.snapshot.objects, finds_code=finds_code)
        signatures = _signatures(given.leaves, given.arrays)
        self.result = call.run(self._function, given.arguments, given.keywords)
        _, leaves = self._outcome(call, self.result)
        self._judge(call, (given.values, given.arguments, given.keywords), given.leaves, leaves)
        if signatures != _signatures(given.leaves, given.arrays):
            cause = "it changes the shape or the `requires_grad` of an argument"
            self.obstacles.append(Obstacle(cause, "Do that to a view, or to `detach()` of it"))
        if call.has_differentiated:
            # A spent record would tie the next backward pass to this stream, and a capture has another.
            for leaf in leaves:
                if framework := _frameworks.owner_of(leaf):
                    framework.forget_history(leaf)
        return call

    def capture(self, session: Session, watched: Call, *, finds_code: bool) -> Call | None:
        """Gives nothing if the call had to be made plainly."""
        # Until the graph has run and its results are delivered, the caller's variables are bound to empty memory.
        with deferring_interrupts():
            return self._capture(session, watched, finds_code)

    def _capture(self, session: Session, watched: Call, finds_code: bool) -> Call | None:
        given = self.given
        regions = regions_of(given.leaves, given.arrays)
        starts = Effects(watched, self.snapshot).allow(regions, given.leaves) if _alike(watched, regions) else None
        if starts is None:
            cause = "it may change an argument that overlaps another array that it uses"
            self.call_plainly(Obstacle(cause, "Pass a copy"))
            return None
        twins = [region.allocate_twin() for region in regions]
        session.enter()
        session.move([(twin.start, own.start, own.size) for twin, own in zip(twins, regions, strict=True)])
        values = [given.leaves[position] for position in given.numbers]
        call = CapturedCall(session, twins, self.snapshot.objects, watched, values, finds_code=finds_code)
        views = {id(given.leaves[place]): view for twin in twins for place, view in twin.views().items()}
        stand_ins = [views[id(leaf)] if place in given.arrays else leaf for place, leaf in enumerate(given.leaves)]
        for line, position in enumerate(given.numbers):
            stand_ins[position] = numbers.Number(call.tape, line)
        tree = trees.unflatten(given.structure, iter(stand_ins))
        for slot, value in zip(self._slots, tree[0], strict=True):
            slot.set(value)
        result, failure = self._run_captured(call, tree[1], tree[2])
        if isinstance(failure, Exception) and not call.has_run:
            self.snapshot.restore()
            self.snapshot.replace_items(numbers.plain)
            for slot, value in zip(self._slots, given.values, strict=True):
                slot.set(value)
            self.call_plainly(self._describe(failure))
            return None
        self._finish(call, watched, tree, stand_ins, starts, result)
        if failure is not None:
            raise failure
        return call

    def _run_captured(self, call: CapturedCall, arguments: Any, keywords: Any) -> tuple[Any, BaseException | None]:
        result, failure = None, None
        try:
            with numbers.following_maths() if call.tape.values else contextlib.nullcontext():
                call.begin()
                result = call.run(self._function, arguments, keywords)
            with call.paused():
                self._outcome(call, result)
        except BaseException as error:
            failure = error
        try:
            call.discard() if isinstance(failure, Exception) and not call.has_run else call.end(is_last=True)
        except Ruined as error:
            failure = error
        call.close()
        if isinstance(failure, Ruined) and call.has_run:
            self.has_leaked = True
            raise Error(f"the call has stopped half-way, behind a break, because {failure}") from None
        return result, failure

    def _finish(
        self, call: CapturedCall, watched: Call, tree: Any, stand_ins: list[Any], starts: list[int], result: Any
    ) -> None:
        """Gives the caller what the captured call left, as a replay would."""
        given, session, own = self.given, call.session, call.own_memory()
        rebound = {number: slot for number, slot in enumerate(self._slots) if not slot.holds(tree[0][number])}
        structure, leaves = self._outcome(call, result)
        call.finish_trace(own)
        is_intact = self._judge(call, tree, stand_ins, leaves)
        outputs = Template(structure, leaves, own, call.inputs, stand_ins)
        recording = Recording(call, watched, self.snapshot, outputs, rebound)
        session.enter()
        session.move(recording.copies_back(starts, range(len(starts)) if self.obstacles else recording.effects.written))
        for slot, value in zip(self._slots, given.values, strict=True):
            slot.set(value)
        self.result = recording.deliver(outputs.leaves(session, call.tape.values, given.leaves))
        if self.changes:
            self.has_leaked = True
            self.snapshot.replace_items(numbers.plain)
        if not is_intact:
            raise Error(f"the call could not be given its whole effect, because {self.obstacles[-1]}")
        if not self.obstacles and not self.changes:
            assert structure is not None
            if structure[3][0] == given.structure[3][0] and not given.arguments and not given.keywords:
                recording.link(given.leaves, given.numbers)
            self.recording = recording

    def call_plainly(self, obstacle: Obstacle) -> None:
        self.obstacles.append(obstacle)
        self.result = self._function(*self.given.arguments, **self.given.keywords)

    def _describe(self, failure: Exception) -> Obstacle:
        remedy = "Move that into a `@gl.eager` function"
        if isinstance(failure, Ruined):
            return failure.args[0] if isinstance(failure.args[0], Obstacle) else Obstacle(str(failure), remedy)
        if "legacy stream" in str(failure):
            remedy = "Launch on the current stream, and drop or detach any loss that an earlier eager call made"
        if self.given.numbers:
            # A stand-in for a number may be what the code could not take.
            paths = self._inputs.paths(self.given)
            for position in self.given.numbers:
                cause = f"`{paths[position]}` changes, and goes where a replay cannot follow it ({failure})"
                self.given.form.pinned[position] = Obstacle(cause, "Keep it in an array on the GPU", site_of(failure))
        first_line = str(failure).partition("\n")[0]
        return Obstacle(f"it cannot be captured ({type(failure).__name__}: {first_line})", remedy, site_of(failure))

    def _outcome(self, call: Call, result: Any) -> tuple[trees.Structure, list[Any]]:
        leaves: list[Any] = []
        structure = trees.flatten((tuple(slot.get() for slot in self._slots), result), leaves, call.is_temporary)
        call.trace.results = (structure, *map(call.described, leaves))
        return structure, leaves

    def _judge(self, call: Call, tree: Any, before: list[Any], outputs: list[Any]) -> bool:
        """Gathers the obstacles. Gives false if one of them is an effect that copies of the inputs would lose."""
        self.obstacles += call.obstacles
        self.changes = [] if self.snapshot.holds() else self.snapshot.changes()
        if call.roots_of_breaks and self._inputs.moving:
            for path in Snapshot(call.roots_of_breaks, call.codes_in_breaks, self._inputs.moving).met:
                cause = f"a `@gl.eager` function can reach `{path}`, which changes from call to call"
                self.obstacles.append(Obstacle(cause, "Pass it as an argument", self.snapshot.site_naming(path)))
        self.obstacles += _lost_writes(call)
        count = len(self.obstacles)
        old = {*map(id, before), *self.snapshot.objects}
        if not call.has_differentiated and any(_is_differentiable(leaf) for leaf in outputs if id(leaf) not in old):
            self.obstacles.append(Obstacle("autograd records a result, and cannot follow a replay", _DETACH))
        elif call.has_differentiated and any(_is_differentiable(before[place]) for place in self.given.arrays):
            self.obstacles.append(Obstacle("autograd records an argument that changes", "Pass `detach()` of it"))
        after: list[Any] = []
        structure = trees.flatten(tree, after, self._inputs.opens)
        if structure != self.given.structure or any(now is not was for now, was in zip(after, before, strict=True)):
            cause = "it changes a list, a dictionary or a record among its arguments"
            self.obstacles.append(Obstacle(cause, "Return a new one, or change its arrays in place"))
        return count == len(self.obstacles)


def ran_unguarded_code(call: Call, snapshot: Snapshot) -> bool:
    """Whether the guards were gathered without some function that the call ran."""
    new = [call.codes[key] for key in call.codes.keys() - snapshot.codes.keys()]
    if isinstance(call, CapturedCall):
        # Stand-ins for numbers take paths of their own through the frameworks.
        return any(not is_infrastructure(scope.get("__name__"), code.co_filename) for code, scope in new)
    return bool(new)


def _lost_writes(call: Call) -> list[Obstacle]:
    """A copy cannot stand for an array that a break keeps, if the call may write to either."""
    results, call.break_results = call.break_results, []
    written = {storage for one in call.trace.operators if one.name not in call.roots_of_breaks for storage in one.writes}
    exposed = [one for one in results if one.storage in written or not one.is_seen]
    if not exposed or isinstance(call, CapturedCall):
        return []
    kept = {array.base for array in Snapshot(call.roots_of_breaks, call.codes_in_breaks).arrays.values()}
    cause = "`{}` returns an array that it keeps, and the call may change that in place"
    return [Obstacle(cause.format(one.function), "Return a copy", one.site) for one in exposed if one.array.base in kept]


def _alike(watched: Call, regions: Sequence[Any]) -> bool:
    return [region.layout for region in watched.inputs] == [region.layout for region in regions]


def _is_differentiable(leaf: Any) -> bool:
    framework = _frameworks.owner_of(leaf)
    return framework is not None and framework.is_differentiable(leaf)


def _signatures(leaves: list[Any], positions: list[int]) -> list[object]:
    return [
        own.signature(leaves[position]) for position in positions if (own := _frameworks.owner_of(leaves[position]))
    ]
