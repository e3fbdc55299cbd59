"""Decides, for each call of a function, whether to replay it, audit it, learn from it or just make it.

A new kind of call is first made plainly. It is then watched until it leaves Python as it found it, and captured. The
capture is replayed once its trace agrees with that of the call before, and for as long as its guards hold.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from .. import _frameworks, _native
from .._errors import Error
from . import call as real
from . import numbers, trace, trees
from .attempt import Attempt, ran_unguarded_code
from .chain import Following
from .inputs import Given, Inputs
from .interrupts import deferring_interrupts
from .kinds import FEW_REPLAYS, Kind, Kinds
from .obstacles import Obstacle, listed
from .reach import Change, Codes, Snapshot
from .recording import Recording
from .session import Session
from .shortcut import Shortcut, Unfit
from .slots import ABSENT, Memory

if TYPE_CHECKING:
    from .scan import Scan

#: Each shortcut that a call passes by costs about a microsecond.
_MOST_SHORTCUTS = 12
#: Finding a call's key takes some tens of microseconds. So while all calls are refused, fewer and fewer are examined.
_REFUSALS_FOR_A_SKIP, _MOST_UNEXAMINED = 2, 15
#: On the way to a recording, the real calls that may meet an obstacle, and the real calls in all.
_MOST_OBSTRUCTED, _MOST_ATTEMPTS = 3, 10
#: The replays before the first audit, the factor by which that grows, and its limit.
_FIRST_AUDIT, _AUDIT_GROWTH, _RAREST_AUDIT = 256, 4, 65_536

_ON_THE_GPU = "Keep what changes in an array on the GPU, or move that code outside or into a `@gl.eager` function"
_NO_ARRAYS = Obstacle("it uses no PyTorch or CuPy array on a GPU", "Move its arrays to the GPU")
_THRASHES = Obstacle(
    "its recordings are dropped before they repay their cost, so no more are made",
    "Pad its arguments to fewer shapes, and change its settings less often",
)


class Run(NamedTuple):
    """Lets one call go on as a loop, in which each call follows the last with nothing in between."""

    most: int
    #: Is told of each number of replays.
    done: Callable[[int], None]
    #: Whether to stop after a call whose result is set.
    stops: bool = False
    audits: bool = False
    #: Has the call's last arguments for each step, and takes its last results.
    rows: Scan | None = None


class Replayer:
    """`roots` are what the function can reach. `patience` is how many calls in a row may each be of a new kind."""

    def __init__(
        self,
        function: Callable[..., Any],
        roots: dict[str, object],
        on_refusal: Callable[[list[Obstacle]], None],
        patience: int,
        serves_threads: bool = False,
    ) -> None:
        self._function, self._roots, self._on_refusal, self._patience = function, roots, on_refusal, patience
        self._serves_threads = serves_threads
        #: The thread that made the latest call, and whether another has made one.
        self._caller: int | None = None
        self._is_shared = False
        self.inputs = Inputs()
        self._kinds = Kinds()
        self._codes: Codes = {}
        #: For the recordings that were replayed since the last real call, the latest first.
        self._shortcuts: list[Shortcut] = []
        self._lock, self._is_busy = threading.RLock(), False
        self.has_begun = self._has_given_up = False
        #: Whether it runs a backward pass. Even its first calls must then be watched, to drop autograd's record.
        self._differentiates = False
        self._strangers = 0
        #: The refusals in a row, and the calls that are now made plainly without a look at their arguments.
        self._refused = self._unexamined = 0
        self._changed_before: set[object] = set()
        #: What real calls have met since the latest recording.
        self.obstacles: list[Obstacle] = []
        #: The former values of the variables that were found to move.
        self.first_values: list[Any] = []
        self.replays = 0

    @property
    def recordings(self) -> list[Recording]:
        return self._kinds.recordings

    @property
    def refusals(self) -> list[Obstacle]:
        return self._kinds.refusals

    def call(self, arguments: tuple[Any, ...], keywords: dict[str, Any], run: Run | None = None) -> Any:
        if self._unexamined > 0:
            self._unexamined -= 1
        elif not (self._has_given_up or real.is_inside_call()):
            with self._lock:
                if not self._is_busy:
                    self._is_busy = True
                    try:
                        if self._caller != threading.get_ident():
                            self._caller, self._is_shared = threading.get_ident(), self._caller is not None
                        for shortcut in () if run else self._shortcuts:
                            if (result := shortcut.replay(arguments, keywords)) is not ABSENT:
                                self._count(shortcut.recording, 1)
                                return result
                        is_hidden = _native.is_forced_plain() or _frameworks.is_intercepted()
                        result = ABSENT if is_hidden else self._decide(arguments, keywords, run)
                    finally:
                        self._is_busy = False
                    if result is not ABSENT:
                        return result
        return self._function(*arguments, **keywords)

    def _decide(self, arguments: tuple[Any, ...], keywords: dict[str, Any], run: Run | None) -> Any:
        """Gives `ABSENT` if the call is still to be made, plainly."""
        shortcuts, refused, self._shortcuts, self._refused = self._shortcuts, self._refused, [], 0
        given = self.inputs.of(arguments, keywords)
        kind = self._kinds.use(given.key)
        if kind is None:
            return self._meet(given)
        self._strangers = 0
        for recording in kind.recordings:
            step = recording.tape.evaluate([given.leaves[place] for place in given.numbers])
            if step is None or not recording.holds():
                continue
            if recording is not kind.recordings[0]:
                kind.recordings.sort(key=lambda other: other is not recording)
            starts = recording.effects.allow(recording.inputs, given.leaves)
            if starts is None or recording.session.is_inside_capture():
                return ABSENT
            if recording.unaudited >= recording.audit_interval or (run and run.audits and recording.unaudited):
                return self._audit(kind, recording, given)
            if run:
                self._shortcuts = shortcuts
                return self._run(recording, given, starts, step, run)
            self._keep_shortcut(shortcuts, kind, recording, given)
            result = recording.replay(starts, *step, given.leaves)
            self._count(recording, 1)
            return result
        if self._kinds.is_thrashing and _THRASHES not in self.obstacles:
            self.obstacles = [_THRASHES]
            self._on_refusal(self.obstacles)
        if kind.refusal is not None or self._kinds.is_thrashing:
            self._refused = 0 if self.recordings else refused + 1
            self._unexamined = min(self._refused // _REFUSALS_FOR_A_SKIP, _MOST_UNEXAMINED)
            return ABSENT
        return self._learn(kind, given)

    def _keep_shortcut(self, others: list[Shortcut], kind: Kind, recording: Recording, given: Given) -> None:
        # Guards that fail are slow, so a recording for the same key is not tried again.
        self._shortcuts = [one for one in others if one.recording is recording or one.recording not in kind.recordings]
        if len(self._shortcuts) < _MOST_SHORTCUTS and all(one.recording is not recording for one in others):
            with contextlib.suppress(Unfit):
                self._shortcuts.insert(0, Shortcut(recording, given, list(self.inputs.moving.values())))

    def _count(self, recording: Recording, replays: int) -> None:
        recording.unaudited += replays
        recording.replays += replays
        self.replays += replays

    def _run(
        self, recording: Recording, given: Given, starts: list[int], step: tuple[list[Any], bytes], run: Run
    ) -> Any:
        def done(count: int) -> None:
            self._count(recording, count)
            run.done(count)

        values, leaves, session, first = step[0], given.leaves, recording.session, recording.replays
        most = min(run.most, recording.audit_interval - recording.unaudited)
        following = _following(recording, given, starts, run, most) if most > 1 else None
        with deferring_interrupts() as interrupts:
            recording.begin_loop(starts, *step)
            try:
                done(1)
                if following and recording.chain:
                    session.move(recording.chain.unread(starts))
                    recording.follow(following, values, most - 1, done, interrupts)
            finally:
                if following and recording.chain:
                    leaves, moves = recording.chain.ending(starts, leaves, recording.replays - first - 1)
                    session.move(moves)
                result = recording.deliver(recording.outputs.leaves(session, values, leaves))
        return result

    def _meet(self, given: Given) -> Any:
        """A call of a new kind. It may compile, tune or make state, so nothing is learnt from it."""
        previous = given.form.previous
        if self.inputs.learn_from(given):
            self._kinds.drop_all_like(given, is_waste=True)
            given = self.inputs.of(given.arguments, given.keywords)
            if previous and previous.key[1] == given.key[1] and _are_alike(previous, given):
                return self._learn(self._kinds.add(given), given)
        self._kinds.add(given)
        self._strangers += 1
        if self._strangers > self._patience and not self.recordings:
            strangers = [] if _NO_ARRAYS in self.obstacles else self._describe_stranger(previous, given)
            self._give_up([*self.obstacles, *strangers])
        elif (not self.has_begun or self._differentiates) and not _frameworks.is_capturing():
            self.has_begun = True
            if not self._differentiates and not _frameworks.records_gradients():
                return ABSENT
            with real.turn:
                attempt = Attempt(self._function, self.inputs, given, Snapshot({}, {}))
                self._differentiates = attempt.watch(finds_code=False).has_differentiated
            self.obstacles = attempt.obstacles
            return attempt.result
        return ABSENT

    def _describe_stranger(self, previous: Given | None, given: Given) -> list[Obstacle]:
        if given.form.pinned:
            return list(given.form.pinned.values())
        if previous is None:
            moving = [slot.path for slot in self.inputs.moving.values()]
            what = f"`{moving[0]}` or its arguments have" if moving else "its arguments have"
            return [Obstacle(f"{what} another structure in every call", _ON_THE_GPU)]
        changed = zip(["", "a setting", *self.inputs.paths(given)], previous.key, given.key, strict=True)
        remedy = "Give it arrays on the GPU, padded to a few shapes, and keep other values the same"
        return [Obstacle(f"`{path}` is new in every call", remedy) for path, was, now in changed if was != now][:4]

    def _give_up(self, obstacles: list[Obstacle]) -> None:
        self._kinds.clear()
        self.inputs, self.obstacles, self._has_given_up = Inputs(), obstacles, True
        self._on_refusal(obstacles)

    def snapshot(self, given: Given | None = None) -> Snapshot:
        """The guards for a call; or else all that the function reaches, its moving variables included."""
        if given is None:
            return Snapshot(self._roots, self._codes)
        passed = {*given.arrays, *given.numbers}
        named = enumerate(zip(self.inputs.paths(given), given.leaves, strict=True))
        roots = self._roots | {path: leaf for place, (path, leaf) in named if place not in passed}
        wanted = roots, self._codes, set(self.inputs.moving)
        # Calls with other shapes mostly reach the same things.
        return next((one for one in self._kinds.latest_snapshots() if one.can_stand_for(*wanted)), None) or Snapshot(*wanted)

    def _learn(self, kind: Kind, given: Given) -> Any:
        if _frameworks.is_capturing():
            return ABSENT
        obstacles = self._review(kind)
        if len(self.inputs.moving) != len(given.values):
            given = self.inputs.of(given.arguments, given.keywords)
            self.inputs.learn_from(given)
            kind, obstacles = self._kinds.add(given), []
        kind.attempts += 1
        with real.turn:
            attempt = self._capture(kind, given) if kind.watched else self._watch(kind, given)
        if obstacles := list(dict.fromkeys(obstacles + attempt.obstacles)):
            self.obstacles = kind.obstacles = obstacles
            kind.obstructed += 1
        if len(self.inputs.moving) != len(given.values):
            # The next call has another key, but the same shapes.
            self._kinds.clear()
            following = self.inputs.of(given.arguments, given.keywords)
            self.inputs.learn_from(following)
            self._kinds.add(following).obstructed = kind.obstructed
        elif kind.obstructed >= _MOST_OBSTRUCTED or kind.attempts >= _MOST_ATTEMPTS:
            kind.refusal = kind.obstacles or [Obstacle("it runs other Python functions in every call", _ON_THE_GPU)]
            self.obstacles, kind.watched, kind.candidate = kind.refusal, None, None
            if not kind.recordings:
                self._on_refusal(kind.refusal)
        return attempt.result

    def _review(self, kind: Kind) -> list[Obstacle]:
        """Drops what the caller has outdated since the last call, and finds the variables that it keeps changing."""
        often: list[Change] = []
        for recording in list(kind.recordings):
            if not recording.holds():
                changes = recording.snapshot.changes()
                often += changes if recording.replays < FEW_REPLAYS else []
                # A flag, such as a module's `training`, tends to come back.
                if not changes or any(type(change.old) not in (bool, str) for change in changes):
                    kind.recordings.remove(recording)
                    self._kinds.note_dropped([recording])
        obstacles = []
        if kind.watched and not kind.watched[1].holds():
            changes = kind.watched[1].changes()
            often += changes
            cause = "`{}` changes between its calls"
            obstacles = [Obstacle(cause.format(one.path), "Pass it as an argument") for one in changes[:4]]
            kind.watched = kind.candidate = None
        places = {change.slot.place: change.slot for change in often if change.slot and _can_be_passed(change)}
        for place in [place for place in places if place in self._changed_before]:
            self.inputs.add_moving(places[place], {})
        self._changed_before = set(places) or self._changed_before
        return obstacles if kind.attempts > 1 else []

    def _watch(self, kind: Kind, given: Given) -> Attempt:
        attempt = Attempt(self._function, self.inputs, given, self.snapshot(given))
        call = attempt.watch(finds_code=True)
        self._follow_changes(attempt)
        if call.has_imported:
            return attempt
        self._codes = call.codes
        call.ordinals |= {region.members[0].array.ordinal for region in call.inputs}
        call.ordinals = call.ordinals or {array.ordinal for array in attempt.snapshot.arrays.values()}
        if len(call.ordinals) > 1:
            attempt.obstacles.append(Obstacle(f"it uses {len(call.ordinals)} GPUs", "Make a function for each"))
        elif not call.ordinals and not ran_unguarded_code(call, attempt.snapshot):
            attempt.obstacles.append(_NO_ARRAYS)
        if not (attempt.obstacles or attempt.changes or ran_unguarded_code(call, attempt.snapshot)):
            kind.watched = call, attempt.snapshot
        return attempt

    def _follow_changes(self, attempt: Attempt) -> None:
        """A variable that the call binds anew becomes an argument and a result. Any other change is an obstacle."""
        for change in attempt.changes:
            if change.slot is not None and not callable(change.slot.get()):
                self.inputs.add_moving(change.slot, attempt.snapshot.objects)
                self.first_values.append(change.old)
            else:
                cause = f"`{change.path}` changes in every call, and a replay runs no Python"
                attempt.obstacles.append(Obstacle(cause, _ON_THE_GPU, attempt.snapshot.site_naming(change.path)))

    def _session_on(self, ordinal: int) -> Session:
        session = self._kinds.session
        if session is None or session.ordinal != ordinal or session.frameworks != _frameworks.active():
            session = self._kinds.session = Session(ordinal)
        return session

    def _may_block(self, watched: real.Call, snapshot: Snapshot) -> bool:
        """Capturing a blocking stream keeps a launch on the legacy stream from escaping, but fails other threads'."""
        if not self._serves_threads:
            return True
        is_needed = bool(watched.extension or snapshot.extension)
        return not self._is_shared and (is_needed or threading.current_thread() is threading.main_thread())

    def _capture(self, kind: Kind, given: Given) -> Attempt:
        assert kind.watched is not None
        watched, snapshot = kind.watched
        attempt = Attempt(self._function, self.inputs, given, snapshot)
        if (extension := watched.extension or snapshot.extension) and not self._may_block(watched, snapshot):
            cause = f"`{extension}` may launch on the legacy stream, which cannot be watched while threads share it"
            attempt.call_plainly(Obstacle(cause, "Call it a few times with each shape before other threads do"))
            return attempt
        try:
            session = self._session_on(*watched.ordinals)
            session.choose_stream(is_blocking=self._may_block(watched, snapshot))
            call = attempt.capture(session, watched, finds_code=True)
        finally:
            if attempt.has_leaked:
                self._kinds.forget_recordings()
        self._follow_changes(attempt)
        recording, candidate, kind.candidate = attempt.recording, kind.candidate, None
        if call is None or recording is None or ran_unguarded_code(call, snapshot):
            self._codes = self._codes | (call.codes if call and not call.has_imported else {})
            kind.watched = None if call else kind.watched
        elif recording.tape.unfollowed:
            self._pin(given, recording)
        elif not recording.graphs:
            attempt.obstacles.append(Obstacle("it queues nothing on the current stream", "Launch on that stream"))
        elif recording.needs_capture and candidate is None:
            kind.candidate = recording
        elif difference := trace.difference((candidate or watched).trace, recording.trace):
            attempt.obstacles.append(difference)
            kind.candidate = recording if recording.needs_capture else None
            kind.watched = kind.watched if recording.needs_capture else None
        else:
            self._accept(kind, recording)
        return attempt

    def _pin(self, given: Given, recording: Recording) -> None:
        paths = self.inputs.paths(given)
        for use in recording.tape.unfollowed:
            for position in (given.numbers[source] for source in use.sources):
                cause = f"`{paths[position]}` changes, and a replay cannot follow it into {use.how}"
                given.form.pinned.setdefault(position, Obstacle(cause, "Keep it in an array on the GPU", use.site))
        self._kinds.drop_all_like(given, is_waste=False)

    def _accept(self, kind: Kind, recording: Recording) -> None:
        recording.audit_interval = _FIRST_AUDIT
        kind.watched, kind.attempts, kind.obstructed, kind.obstacles, self.obstacles = None, 0, 0, [], []
        self._kinds.keep(kind, recording)

    def _audit(self, kind: Kind, recording: Recording, given: Given) -> Any:
        """Makes a real call where a replay could stand, and compares the two."""
        attempt = Attempt(self._function, self.inputs, given, recording.snapshot)
        with real.turn:
            try:
                if recording.needs_capture:
                    recording.session.choose_stream(is_blocking=self._may_block(recording.watched, recording.snapshot))
                    call = attempt.capture(recording.session, recording.watched, finds_code=False)
                else:
                    call = attempt.watch(finds_code=False)
            finally:
                if attempt.has_leaked:
                    self._kinds.forget_recordings()
        found = attempt.obstacles + [Obstacle(f"it changed `{one.path}`", _ON_THE_GPU) for one in attempt.changes]
        if call is not None and (difference := trace.difference(recording.trace, call.trace)):
            found.append(difference)
        if found:
            kind.recordings = [other for other in kind.recordings if other is not recording]
            self.obstacles = found
            raise Error(
                f"the last {recording.unaudited} replays may have been stale. A real call has just been made, and it "
                f"differs from the recording, though nothing that can be seen from Python has changed:\n{listed(found)}"
            )
        if recording.unaudited >= recording.audit_interval:
            recording.audit_interval = min(recording.audit_interval * _AUDIT_GROWTH, _RAREST_AUDIT)
        recording.unaudited = 0
        return attempt.result


def _following(recording: Recording, given: Given, starts: list[int], run: Run, most: int) -> Following | None:
    """How `most` replays go on from this call, if they can."""
    if run.rows:
        return run.rows.following(recording, given, starts, most)
    if recording.chain is None or not recording.chain.allows(starts):
        return None
    return recording.chain.following()._replace(flag=recording.flag_address() if run.stops else None)


def _are_alike(one: Given, other: Given) -> bool:
    """Whether one call has warmed the other up. A new object, such as a cache, may still have to make its state."""

    def outline(leaf: Any) -> object:
        if framework := _frameworks.owner_of(leaf):
            return framework.signature(leaf)
        return None if type(leaf) in numbers.KINDS or trees.is_record(type(leaf)) else trees.comparable(leaf)

    return list(map(outline, one.leaves)) == list(map(outline, other.leaves))


def _can_be_passed(change: Change) -> bool:
    assert change.slot is not None
    value = change.slot.get()
    framework = _frameworks.owner_of(value)
    if framework is None:
        return type(value) in numbers.KINDS
    return (
        framework.is_movable(value) and not framework.is_differentiable(value) and not isinstance(change.slot, Memory)
    )
