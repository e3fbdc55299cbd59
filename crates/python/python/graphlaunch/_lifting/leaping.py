"""Makes a loop's steps in leaps: many as tiles, and the last as an ordinary replay, which leaves all the outputs."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from . import comparing, loops, rows
from .comparing import Span, Trial
from .flow import Flow, block_around, carried_by
from .journal import Unfit
from .loops import MOST_ROWS, TiledLoop
from .machine import Machine
from .program import Program

if TYPE_CHECKING:
    from .._streams import Event
    from .._tracing.chain import Column, Following
    from .._tracing.numbers import Tape
    from .._tracing.session import Segment

#: The fewest steps that are worth copying the state into tiles, and about the longest that a leap takes.
LEAST_STEPS, _MOST_SECONDS = 16, 0.05
#: The steps on which tiles are compared, unless fewer update this many cells.
COMPARED_STEPS, _COMPARED_CELLS = 200, 1 << 28
#: With a test, leaps start short and grow while it stays false. One in which it may come true is made in vain.
_FIRST_WITH_TEST, _MOST_WITH_TEST = 256, 8192
#: The host reads about this many bytes of a column at a time.
_COLUMN_BYTES = 1 << 20


class Leaper:
    """Any thread may make one, which compiles. `tables` are the addresses of the tape's tables.

    Its methods come after a replay, whose numbers are `values`. `replay` is the number of the next in its run.
    """

    def __init__(self, program: Program, following: Following, tape: Tape, tables: list[int], machine: Machine) -> None:
        self._program, self._tape, self._tables = program, tape, tables
        self._machine, self._session = machine, machine.session
        traded = {spare: source for spare, source, _ in following.saves}
        copies = [(to, traded.get(source, source), size) for to, source, size in following.carries]
        flow = Flow(program, carried_by(program, copies))
        blocks = [block_around(program, feed.own, is_lasting=True) for feed in following.feeds]
        if any(block is not None and program.frames[block].size > 1 for block in blocks):
            raise Unfit("a row of `xs` has more than one element")
        if any(block in flow.state for block in blocks):
            raise Unfit("it changes a row of `xs`")
        numbers = [*tables, *(feed.own for feed in following.feeds)]
        plan = loops.plan_of(flow, numbers, following.flag, [result.own for result in following.results])
        self.loop = TiledLoop(plan, machine)
        if (self.loop.most_passes or MOST_ROWS) < LEAST_STEPS:
            raise Unfit("its grid is too short to carry the results of many steps")
        self._evaluate = rows.evaluator(tape, following.numbers) if following.numbers else None
        self._marks: list[Event] = []
        #: The steps of the next leap and their limit, and whether the last leap came off.
        self._length, self._longest, self._may_grow = 0, 0, True
        #: The single steps that are still to come after a short leap in vain, and their number after the next.
        self._pause, self._next_pause = 0, LEAST_STEPS
        #: The run that rows were last read for, and for each of its feeds the first of them and their bytes.
        self._read_for: Following | None = None
        self._read: dict[Column, tuple[int, bytes]] = {}

    def _rows(self, following: Following, values: list[Any], replay: int, count: int, most: int) -> rows.Rows:
        """The numbers of up to `count` steps, by their addresses. The run has `most` left."""
        count = min(count, most, self.loop.most_passes or count)
        found = rows.Rows(count, [], {})
        if self._evaluate:
            found = self._evaluate(min(count, MOST_ROWS), following.numbers_after(values))
        columns = {table + offset: column for table in self._tables for offset, column in found.columns.items()}
        if following is not self._read_for:
            self._read_for, self._read = following, {}
        return found._replace(
            columns=columns | {one.own: self._fed(one, replay, count, most) for one in following.feeds}
        )

    def _fed(self, feed: Column, replay: int, count: int, most: int) -> bytes:
        first, held = self._read.get(feed, (replay, b""))
        if (replay - first + count) * feed.size > len(held):
            first, count_read = replay, min(most, max(count, _COLUMN_BYTES // max(feed.stride, feed.size)))
            start = feed.first_row + replay * feed.stride
            span = self._session.download(start, (count_read - 1) * feed.stride + feed.size)
            self._read[feed] = first, (held := rows.packed(span, count_read, feed.stride, feed.size))
        return held[(replay - first) * feed.size : (replay - first + count) * feed.size]

    def _step(self, segment: Segment, following: Following, replay: int, table: bytes) -> None:
        """Its state is in place."""
        before = following.before(replay)[len(following.carries) :] + [(address, table) for address in self._tables]
        self._session.launch(segment, before, following.after(replay))

    def _results(self, following: Following, replay: int) -> list[int]:
        return [result.first_row + replay * result.stride for result in following.results]

    def prove(self, segment: Segment, following: Following, values: list[Any], replay: int, most: int) -> bool:
        """Compares the tiles with the next replays, and raises if they fail. Gives false if it is too soon to tell."""
        program, loop, session = self._program, self.loop, self._session
        wanted = max(min(_COMPARED_CELLS // math.prod(loop.grid.shape), COMPARED_STEPS), LEAST_STEPS)
        found, tables = self._rows(following, values, replay, wanted, most if following.feeds else wanted), []
        if found.steps < LEAST_STEPS:
            return False
        for _ in range(found.steps):
            step = self._tape.evaluate(following.numbers_after(values))
            assert step is not None
            values = step[0]
            tables.append(step[1])

        def step_by_step() -> None:
            for ahead, table in enumerate(tables):
                self._step(segment, following, replay + ahead, table)
                session.move([*following.carries])

        session.move([*following.carries])
        results = self._results(following, replay)
        kept = [
            Span(start, found.steps * result.size, type)
            for start, result, type in zip(results, following.results, loop.result_types, strict=True)
        ]
        copies = [Span(to, size, "u8") for to, _, size in (*following.saves, *following.carries)]
        changed = [*comparing.spans_of(program, sorted({*program.changed, *loop.state})), *copies, *kept]
        trial = Trial(self._machine, changed, [*comparing.spans_of(program, loop.state), *kept])
        timing = trial.compare(lambda: loop.run(found.steps, found.columns, results, heeds_test=False), step_by_step)
        if not timing.is_won:
            raise Unfit("it would be slower")
        self._length = self._longest = max(int(_MOST_SECONDS * found.steps / timing.ours), 4 * LEAST_STEPS)
        if loop.has_test:
            self._length, self._longest = min(self._longest, _FIRST_WITH_TEST), min(self._longest, _MOST_WITH_TEST)
        return True

    def leap(self, segment: Segment, following: Following, values: list[Any], replay: int, most: int) -> int:
        """Makes up to `most` more replays, and updates `values`. Gives their number, which may be 0."""
        if self._pause:
            self._pause -= 1
            return 0
        found = self._rows(following, values, replay, self._length, most)
        last = self._tape.evaluate(found.last) if found.steps >= LEAST_STEPS else None
        if last is None:
            return 0
        # The host stays no more than two leaps ahead, so that the GPU never idles and Ctrl-C is heard.
        if len(self._marks) == 2:
            self._marks.pop(0).synchronize()
        self._session.move([*following.carries])
        if not self.loop.run(found.steps - 1, found.columns, self._results(following, replay)):
            self._length, self._may_grow = max(found.steps // 4, LEAST_STEPS), False
            if found.steps < 4 * LEAST_STEPS:
                self._pause = self._next_pause = 2 * self._next_pause
            return 0
        values[:], table = last
        self._step(segment, following, replay + found.steps - 1, table)
        self._marks.append(self._machine.mark())
        if self._may_grow:
            self._length, self._next_pause = min(2 * self._length, self._longest), LEAST_STEPS
        self._may_grow = True
        return found.steps
