"""Makes a loop's steps in leaps: many as tiles, and the last as an ordinary replay, which leaves all the outputs."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

from . import comparing, rows
from .comparing import Trial
from .grid import Carry, grid_of
from .journal import Unfit
from .loops import MOST_ROWS, TiledLoop
from .machine import Machine
from .program import Program

if TYPE_CHECKING:
    from .._streams import Event
    from .._tracing.numbers import Tape
    from .._tracing.session import Segment

#: The fewest steps that are worth copying the state into tiles, and about the longest that a leap takes.
LEAST_STEPS, _MOST_SECONDS = 16, 0.05
#: The steps on which tiles are compared, unless fewer update this many cells.
COMPARED_STEPS, _COMPARED_CELLS = 200, 1 << 28
#: With a test, leaps start short and grow while it stays false. One in which it may come true is made in vain.
_FIRST_WITH_TEST, _MOST_WITH_TEST = 256, 8192


class Following(NamedTuple):
    """How each step of a loop gets its inputs from the one before."""

    carries: list[Any]
    #: For each number: its line on the tape, or else its value.
    numbers: list[tuple[int | None, Any]]
    #: The address of the output that ends the loop.
    flag: int | None


class Leaper:
    """Any thread may make one, which compiles. `tables` are the addresses of the tape's tables."""

    def __init__(self, program: Program, following: Following, tape: Tape, tables: list[int], machine: Machine) -> None:
        self._program, self._following, self._tape, self._tables = program, following, tape, tables
        self._machine, self._session = machine, machine.session
        carries = [Carry(*one) for one in following.carries]
        self.loop = TiledLoop(program, grid_of(program, carries, tables, following.flag), machine)
        self._evaluate = rows.evaluator(tape, following.numbers) if following.numbers else None
        self._marks: list[Event] = []
        #: The steps of the next leap and their limit, and whether the last leap came off.
        self._length, self._longest, self._may_grow = 0, 0, True
        #: The single steps that are still to come after a short leap in vain, and their number after the next.
        self._pause, self._next_pause = 0, LEAST_STEPS

    def _inputs_after(self, values: list[Any]) -> list[Any]:
        return [own if at is None else values[at] for at, own in self._following.numbers]

    def _rows(self, values: list[Any], count: int) -> rows.Rows:
        if self._evaluate is None:
            return rows.Rows(count, [], {})
        return self._evaluate(min(count, MOST_ROWS), self._inputs_after(values))

    def _step(self, segment: Segment, table: bytes) -> None:
        self._session.launch(segment, [(address, table) for address in self._tables], [])

    def prove(self, segment: Segment, values: list[Any]) -> bool:
        """Compares the tiles with the next replays, and raises if they fail. Gives false if it is too soon to tell."""
        program, loop, session = self._program, self.loop, self._session
        affordable = _COMPARED_CELLS // math.prod(loop.grid.shape)
        found, tables = self._rows(values, max(min(affordable, COMPARED_STEPS), LEAST_STEPS)), []
        if found.steps < LEAST_STEPS:
            return False
        for _ in range(found.steps):
            step = self._tape.evaluate(self._inputs_after(values))
            assert step is not None
            values = step[0]
            tables.append(step[1])

        def step_by_step() -> None:
            for table in tables:
                self._step(segment, table)
                session.move(self._following.carries)

        session.move(self._following.carries)
        changed = comparing.spans_of(program, sorted({*program.changed, *loop.state}))
        trial = Trial(self._machine, changed, comparing.spans_of(program, loop.state))
        timing = trial.compare(lambda: loop.run(found.steps, found.columns, heeds_test=False), step_by_step)
        if not timing.is_won:
            raise Unfit("it would be slower")
        self._length = self._longest = max(int(_MOST_SECONDS * found.steps / timing.ours), 4 * LEAST_STEPS)
        if loop.has_test:
            self._length, self._longest = min(self._longest, _FIRST_WITH_TEST), min(self._longest, _MOST_WITH_TEST)
        return True

    def leap(self, segment: Segment, values: list[Any], most: int) -> int:
        """After a replay, makes up to `most` more, and updates `values`. Gives their number, which may be 0."""
        if self._pause:
            self._pause -= 1
            return 0
        found = self._rows(values, min(most, self._length))
        last = self._tape.evaluate(found.last) if found.steps >= LEAST_STEPS else None
        if last is None:
            return 0
        # The host stays no more than two leaps ahead, so that the GPU never idles and Ctrl-C is heard.
        if len(self._marks) == 2:
            self._marks.pop(0).synchronize()
        self._session.move(self._following.carries)
        if not self.loop.run(found.steps - 1, found.columns):
            self._length, self._may_grow = max(found.steps // 4, LEAST_STEPS), False
            if found.steps < 4 * LEAST_STEPS:
                self._pause = self._next_pause = 2 * self._next_pause
            return 0
        values[:], table = last
        self._step(segment, table)
        self._marks.append(self._machine.mark())
        if self._may_grow:
            self._length, self._next_pause = min(2 * self._length, self._longest), LEAST_STEPS
        self._may_grow = True
        return found.steps
