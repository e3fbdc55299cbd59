"""Runs a step function a number of times: as real calls until they agree, and then as CUDA graphs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _frameworks, _native
from .._elements import count_of
from .._errors import warn_of_fallback
from . import call as real
from . import check as checking
from . import period
from .interrupts import Interrupts, deferring_interrupts
from .obstacles import Obstacle, listed
from .replayer import Replayer, Run

#: A run of this many steps begins with a real one, which is compared with the recording.
_AUDITED_RUN = 32
_PATIENCE = 12


def repeat(
    step: Callable[..., Any],
    count: int,
    /,
    *state: Any,
    check: bool = False,
    index: bool = False,
    until: Callable[..., Any] | None = None,
) -> Any:
    """Runs a PyTorch, CuPy, Triton or Numba step function `count` times, batched into CUDA graphs.

    It means the loop below, where a step that returns `None` has changed its arguments in place. With no `state`, the
    step takes no arguments and what it returns is dropped. The result is the last state.

    >>> for i in range(count):  # doctest: +SKIP
    ...     state = step(*state)  # with `index`, step(i, *state)
    ...     if until(*state):
    ...         break

    The first few steps run as they are, and count. The rest are replayed, as the calls of a `graphed` function are. A
    step that cannot be replayed runs as a plain loop, with a `FallbackWarning` that says why.

    With `check`, the replayed steps are made again eagerly from the same state, and an `Error` is raised unless every
    bit agrees. The state is then the eager loop's.
    """
    return Loop(step, *state, index=index, until=until).run(count, check=check)


class _Steps:
    """The function that is traced: `period` steps, and the test after them."""

    _followed_attributes = ("step", "state", "index", "until")

    def __init__(self, step: Callable[..., Any], state: list[Any], index: bool, until: Any) -> None:
        self.step, self.state, self.index, self.until = step, state, [0] if index else [], until
        self.period = 1
        #: The steps that the latest call has finished.
        self.made = 0

    def __call__(self) -> Any:
        self.made = 0
        for _ in range(self.period):
            self.make_one()
            self.made += 1
        if self.until is None:
            return False
        flag = self.until(*self.state)
        framework = _frameworks.owner_of(flag)
        return framework.truth(flag) if framework else bool(flag)

    def make_one(self) -> None:
        state = self.state
        result = self.step(*self.index, *state)
        if self.index:
            self.index[0] += 1
        if result is None or not state:
            return
        if len(state) == 1:
            state[0] = result
        elif isinstance(result, (tuple, list)) and len(result) == len(state):
            state[:] = result
        else:
            raise TypeError(f"the step takes {len(state)} arguments, so it must return as many, or None")


class Loop:
    """The same as `repeat`, for many runs: it keeps its graphs, and records anew only if Python's side has changed.

    The index goes on from run to run.
    """

    _followed_attributes = ("_steps", "steps")

    def __init__(
        self, step: Callable[..., Any], /, *state: Any, index: bool = False, until: Callable[..., Any] | None = None
    ) -> None:
        if not callable(step):
            raise TypeError(f"expected a step function, not {type(step).__name__}")
        if until is not None and not callable(until):
            raise TypeError(f"expected a function of the state for `until`, not {type(until).__name__}")
        self._steps = _Steps(step, list(state), index, until)
        #: The steps made so far, also by a run that an exception ended.
        self.steps = 0
        #: How many of them were replayed.
        self.replayed = 0
        self._refusal: list[Obstacle] = []
        self._replayer = self._new_replayer()
        #: While the period is sought, what the moving variables held after each step.
        self._history: list[list[Any]] | None = [] if until is None else None
        #: A step at which a period began.
        self._origin = 0

    def _new_replayer(self) -> Replayer:
        own = self._steps
        roots = {"step": own.step, "state": own.state, "index": own.index, "until": own.until}
        return Replayer(own, roots, self._refusal.extend, _PATIENCE)

    @property
    def state(self) -> Any:
        """The step's arguments now: `None`, one of them, or a tuple."""
        state = self._steps.state
        return state[0] if len(state) == 1 else tuple(state) or None

    def run(self, count: int, /, *, check: bool = False) -> Any:
        """Makes `count` more steps, or fewer with `until`, in order with the current stream, and gives the `state`.

        Ctrl-C takes effect between two steps, so that `steps` and `state` agree. A second one does not wait.
        """
        end = self.steps + count_of(count, "the number of steps")
        with deferring_interrupts() as interrupts:
            self._run_to(end, check, interrupts)
        return self.state

    def _run_to(self, end: int, check: bool, interrupts: Interrupts) -> None:
        audits, has_warned, has_stopped = end - self.steps >= _AUDITED_RUN, False, False
        is_plain = _native.is_forced_plain() or real.is_inside_call()
        while self.steps < end and not has_stopped:
            interrupts.release()
            if self._refusal and not has_warned and not is_plain:
                has_warned = True
                warn_of_fallback(f"the step runs as a plain loop, because:\n{listed(self._refusal)}")
            size = self._steps.period
            if (
                is_plain
                or self._refusal
                or self._history
                or end - self.steps < size
                or (self.steps - self._origin) % size
            ):
                has_stopped = self._make_plain_step()
            elif check and self._replayer.recordings:
                checking.run_twice(self, end, interrupts)
                break
            else:
                has_stopped, audits = self._make_periods((end - self.steps) // size, audits), False
            if self._history is not None and not is_plain:
                self._seek_period(self._history)

    def _make_plain_step(self) -> bool:
        """Gives whether the loop is to stop."""
        own = self._steps
        own.make_one()
        self.steps += 1
        return own.until is not None and bool(own.until(*own.state))

    def _make_periods(self, most: int, audits: bool) -> bool:
        own = self._steps

        def done(count: int) -> None:
            self.steps += count * own.period
            self.replayed += count * own.period

        own.made = 0
        try:
            return bool(self._replayer.call((), {}, Run(most, done, own.until is not None, audits)))
        finally:
            self.steps += own.made

    def _seek_period(self, history: list[list[Any]]) -> None:
        """Arrays that trade places need no copies if several steps are recorded as one."""
        replayer = self._replayer
        slots = list(replayer.inputs.moving.values())
        if len(slots) != len(replayer.first_values) or not slots:
            history.clear()
            return
        own = [number for number, slot in enumerate(slots) if slot.holder is not self._steps.index]
        if not history:
            history.append([replayer.first_values[number] for number in own])
        history.append([slots[number].get() for number in own])
        if steps := period.found_in(history):
            self._history = None
            if steps > 1:
                self._steps.period, self._origin, self._replayer = steps, self.steps, self._new_replayer()

    def __repr__(self) -> str:
        return f"<graphlaunch.Loop: {self.steps} steps, {self.replayed} of them replayed>"
