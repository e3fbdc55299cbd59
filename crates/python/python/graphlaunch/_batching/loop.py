"""Runs a step function a number of times: eagerly until it is seen to repeat itself, then as CUDA graphs."""

from __future__ import annotations

import functools
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _native
from .._elements import count_of
from .._errors import Error, warn_of_fallback
from . import pattern
from .pattern import Mismatch, Move
from .session import CaptureInvalidated, Session
from .state import State, is_library

#: Learning keeps each state's arrays alive. Steps that leave this much behind are not bound by their launches.
_MOST_BYTES_HELD = 2 << 30
#: Each replay has a cost of its own, most of all if it carries arrays or draws random numbers. So a run of this many
#: periods also captures several in one.
_LONG_RUN, _PERIODS_TOGETHER = 1000, 8


def repeat(step: Callable[..., Any], count: int, /, *state: Any, check: bool = False) -> Any:
    """Runs a PyTorch or CuPy step function exactly `count` times, batched into CUDA graphs.

    It means the loop below, where a step that returns `None` has changed its arguments in place. With no `state`, the
    step takes no arguments and what it returns is dropped. The result is the last state.

    >>> for _ in range(count):  # doctest: +SKIP
    ...     state = step(*state)

    The first few steps run as they are, and count. The rest are replayed, which runs no Python, once the step is seen
    to leave all that it can reach as it was, apart from the contents of GPU arrays and names that it binds to new
    ones. Any other step runs as a plain loop, with a `FallbackWarning` that says why. What cannot be seen, such as
    printing, the clock or the inside of an extension's object, happens only in the steps that are not replayed.

    With `check`, the replayed steps are made again eagerly from the same state, and an `Error` is raised unless every
    bit agrees. The state is then the eager loop's.
    """
    return Loop(step, *state).run(count, check=check)


@dataclass
class _Recording:
    #: The state that it starts from, and ends in.
    state: State
    carried: set[str]
    period: int
    #: The steps in each of its captures, most first.
    sizes: list[int]


class Loop:
    """The same as `repeat`, for many runs: it keeps its graphs, and records anew only if Python state has changed."""

    def __init__(self, step: Callable[..., Any], /, *state: Any) -> None:
        if not callable(step):
            raise TypeError(f"expected a step function, not {type(step).__name__}")
        self._step, self._state = step, list(state)
        #: The steps made so far, also by a run that an exception ended.
        self.steps = 0
        #: How many of them were replayed.
        self.replayed = 0
        self._session: Session | None = None
        self._recording: _Recording | None = None
        self._refusal: str | None = None

    @property
    def state(self) -> Any:
        """The step's arguments now: `None`, one of them, or a tuple."""
        return self._state[0] if len(self._state) == 1 else tuple(self._state) or None

    def run(self, count: int, /, *, check: bool = False) -> Any:
        """Makes `count` more steps, in order with the current stream, and gives the `state`."""
        end = self.steps + count_of(count, "the number of steps")
        if self.steps < end and not _native.is_forced_plain():
            try:
                reason = self._refusal or self._batch(end, check)
            except BaseException:
                # The caller may now hold arrays that a replay would overwrite.
                self._recording = None
                raise
            if reason and self.steps < end:
                warn_of_fallback(f"the step runs as a plain loop, because {reason}")
        while self.steps < end:
            self._make_step()
        return self.state

    def _call(self) -> None:
        result = self._step(*self._state)
        if result is None or not self._state:
            return
        if len(self._state) == 1:
            self._state[0] = result
        elif isinstance(result, (tuple, list)) and len(result) == len(self._state):
            self._state[:] = result
        else:
            raise TypeError(f"the step takes {len(self._state)} arguments, so it must return as many, or None")

    def _make_step(self) -> None:
        self._call()
        self.steps += 1

    def _look(self) -> State:
        return State({"step": self._step, "state": self._state})

    def _batch(self, end: int, check: bool) -> str | None:
        """Makes as many of the steps as it can. Gives the reason if it leaves more than a remainder."""
        is_reused = self.steps > 0
        start = now = self._look()
        if not now.arrays and not now.obstacle:
            # The step may make its arrays when it is first called.
            self._make_step()
            now = self._look()
        ordinals = {array.ordinal for array in now.arrays.values()}
        if now.obstacle or len(ordinals) != 1:
            arrays = f"arrays on {len(ordinals)} GPUs" if ordinals else "no PyTorch or CuPy array on a GPU"
            return now.obstacle or f"it uses {arrays}"
        if self._session is None or {self._session.ordinal} != ordinals:
            self._session, self._recording = Session(ordinals.pop()), None
        if self._session.is_inside_capture():
            return None
        if self._recording is None:
            self._session.forget()
        with self._session.entered():
            return self._learn_and_replay(self._session, start, now, end, check, is_reused)

    def _learn_and_replay(
        self, session: Session, start: State, now: State, end: int, check: bool, is_reused: bool
    ) -> str | None:
        history, offsets, reason = [now], [_offsets(session, now)], "it does not settle"
        while self.steps < end or self._recording is None:
            left = end - self.steps
            if self._recording and (carried := _moves_into_recording(self._recording, now, start)) is not None:
                if left >= self._recording.period:
                    replay = functools.partial(self._replay, session, self._recording, set(carried.values()), end)
                    self._check(session, now, replay) if check else replay()
                return None
            if self._recording and len(history) > 2 * self._recording.period:
                # Dropping the captures can free workspaces, so the steps must warm up again.
                self._recording, history, offsets = None, [now], offsets[-1:]
                session.forget()
            if self._recording is None and len(history) > 1:
                try:
                    period, carried = pattern.period(history)
                except Mismatch as mismatch:
                    reason = str(mismatch)
                else:
                    # The blocks that a recording carries must be out of the caller's reach before the run ends.
                    if left < 2 * period and (carried or not is_reused):
                        return None
                    if pattern.are_new(carried, start):
                        sizes = [_PERIODS_TOGETHER * period, period] if left >= _LONG_RUN * period else [period]
                        self._record(session, _Recording(now, set(carried), period, sizes), offsets)
                        if self._refusal:
                            return self._refusal
                        history, offsets = [now], offsets[-1:]
                        continue
            if left == 0:
                break
            if len(history) > 2 * pattern.MOST_STEPS + 1:
                return reason
            if _bytes_left_behind(history) > _MOST_BYTES_HELD:
                return "it makes arrays so large that launches cannot be what it waits for"
            self._make_step()
            now = self._look()
            if now.obstacle:
                return now.obstacle
            history.append(now)
            offsets.append(_offsets(session, now))
        return None

    def _record(self, session: Session, recording: _Recording, offsets: list[list[int]]) -> None:
        """Sets the recording, or else the refusal."""
        draws = offsets[-1 - recording.period] != offsets[-1]
        for steps in recording.sizes:
            self._refusal = self._capture(session, recording, steps, draws)
            if self._refusal:
                session.forget()
                return
        self._recording = recording

    def _capture(self, session: Session, recording: _Recording, steps: int, draws: bool) -> str | None:
        """Captures steps that never run as such, and undoes what they did in Python. Gives the reason if it cannot."""

        def work() -> None:
            for _ in range(steps):
                self._call()
            carried = pattern.moves(recording.state, self._look())
            if carried.keys() != recording.carried:
                raise Mismatch("it binds other names while it is captured")
            for move in set(carried.values()):
                session.copy(move.old, move.new, move.size)

        has_run, reason = False, None
        try:
            has_run = not session.record(work, session.generators(recording.state.generators), draws=draws)
        except (Mismatch, CaptureInvalidated) as error:
            reason = str(error)
        except Exception as error:
            reason = _describe_failure(error)
        finally:
            if not has_run:
                recording.state.restore()
        if has_run:
            # Steps that queued nothing on this stream were not captured, and have really run.
            self.steps += steps
            return "it queues nothing on the current stream"
        blocks = {path: array.base for path, array in self._look().arrays.items()}
        stuck = [path for path, array in recording.state.arrays.items() if blocks.get(path) != array.base]
        if not stuck:
            return reason
        cause = f"it binds `{stuck[0]}` to a new array where that cannot be undone"
        if reason:
            raise Error(f"the step has failed half-way, and left an array without a value: {cause}, and {reason}")
        # The new array has its value once the captured steps have run.
        session.replay(recording.sizes.index(steps), 1, functools.partial(self._count, steps))
        return f"{cause}; keep it in a variable, an attribute, a list or a dictionary"

    def _count(self, steps: int, replays: int) -> None:
        self.steps += replays * steps
        self.replayed += replays * steps

    def _replay(self, session: Session, recording: _Recording, moves: set[Move], end: int) -> None:
        for move in moves:
            session.copy(move.old, move.new, move.size)
        try:
            for capture, steps in enumerate(recording.sizes):
                if count := (end - self.steps) // steps:
                    session.replay(capture, count, functools.partial(self._count, steps))
        finally:
            for move in moves:
                session.copy(move.new, move.old, move.size)

    def _check(self, session: Session, now: State, replay: Callable[[], None]) -> None:
        """Replays, and then makes the same steps eagerly from the same state."""
        saved = [(block, session.read(block)) for block in now.blocks().values()]
        positions = [(generator, generator.get_state()) for generator in session.generators(now.generators)]
        first = self.steps
        replay()
        replayed = _contents(session, now)
        for block, contents in saved:
            session.write(block, contents)
        for generator, position in positions:
            generator.set_state(position)
        end, self.steps = self.steps, first
        while self.steps < end:
            self._make_step()
        eager = _contents(session, self._look())
        for path in replayed:
            if eager.get(path) != replayed[path]:
                self._refusal = "its check failed"
                raise Error(
                    f"after step {end}, `{path}` differs between the replay and the eager loop, whose state is kept. "
                    "The step depends on something that changes out of sight, or is not deterministic, as with float "
                    "atomics"
                )

    def __repr__(self) -> str:
        return f"<graphlaunch.Loop: {self.steps} steps, {self.replayed} of them replayed>"


def _moves_into_recording(recording: _Recording, now: State, start: State) -> dict[str, Move] | None:
    """The blocks to copy into the recording's own, if it can stand for the steps that come next."""
    try:
        carried = pattern.moves(recording.state, now)
    except Mismatch:
        return None
    return carried if carried.keys() == recording.carried and pattern.are_new(carried, start) else None


def _offsets(session: Session, state: State) -> list[int]:
    return [generator.get_offset() for generator in session.generators(state.generators)]


def _bytes_left_behind(history: list[State]) -> int:
    live = history[-1].blocks()
    return sum(
        {base: block.size for state in history for base, block in state.blocks().items() if base not in live}.values()
    )


def _contents(session: Session, state: State) -> dict[str, bytes]:
    blocks = {base: session.read(block) for base, block in state.blocks().items()}
    return {
        path: np.ndarray(array.shape, f"V{array.item_size}", blocks[array.base], array.offset, array.strides).tobytes()
        for path, array in state.arrays.items()
    }


def _describe_failure(error: Exception) -> str:
    place = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if not is_library(frame.f_globals.get("__name__")):
            place = f" at {frame.f_code.co_filename}:{line}"
    cause = str(error).partition("\n")[0]
    return (
        f"it cannot be captured{place} ({type(error).__name__}: {cause}). "
        "A captured step cannot read a result back, wait for the GPU, or copy from the host"
    )
