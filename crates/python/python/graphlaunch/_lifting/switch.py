"""Makes a recording's quicker forms while it is replayed, and switches to each once it has proved itself.

Threads plan and compile. All that needs the frameworks or the recording's memory happens just before a replay.
"""

from __future__ import annotations

import functools
import itertools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._errors import FaultError
from .._frameworks import Array
from .._tracing import call as real
from .._tracing.regions import Ranges
from . import branches, comparing, jobs, leaping, merging, rebuilding
from .comparing import Trial
from .journal import Journal, Unfit
from .leaping import Following, Leaper
from .machine import Machine
from .program import Program
from .report import Report
from .vetting import Vetting

if TYPE_CHECKING:
    from .._tracing.capture import CapturedCall
    from .._tracing.session import Move, Segment

#: The replays that show a recording to be worth the effort.
PATIENCE = 16


def is_on() -> bool:
    return os.environ.get("GRAPHLAUNCH_LIFT") != "0"


class Lifting:
    """`outputs` are the arrays in which the call has left its results."""

    def __init__(self, call: CapturedCall, outputs: Sequence[Array]) -> None:
        self.report = Report()
        self._session, self._tape, self._tables = call.session, call.tape, call.table_addresses
        self._journal, self._outputs = call.journal, outputs
        #: The random generators that it was given, or `None` if it draws from none, the default one included.
        self._generators = call.generators if call.draws else None
        self._replays = 0
        self._job: jobs.Job | None = None
        #: Set once its operations have been vetted.
        self._program: Program | None = None
        #: Keeps our kernels loaded.
        self._code: dict[str, Any] = {}
        self._loop_job: jobs.Job | None = None
        self._leaper: Leaper | None = None
        #: Whether `advance` has more to do.
        self.is_pending = call.journal is not None and len(call.parts) == 1
        if call.journal is not None and self.is_pending and (gap := _gap_in(call, call.journal)):
            self.is_pending, self.report.refusal = False, gap
        self._may_tile = self.is_pending

    @functools.cached_property
    def _machine(self) -> Machine:
        return Machine(self._session)

    @property
    def is_done_without_tiles(self) -> bool:
        """Whether a long run will go on launching the graph that it has now."""
        return not self.is_pending and (self._program is None or not self._may_tile)

    def advance(self, segment: Segment, before: list[Move]) -> Segment:
        """Comes before a replay whose inputs `before` puts in place. Gives the graph to launch from now on."""
        self._replays += 1
        if self._job is None and self._replays >= PATIENCE:
            self._job = jobs.start(self._machine, self._prepare)
        if self._job is None or not self._job.done() or not real.turn.acquire(blocking=False):
            return segment
        try:
            if self._program is None:
                program, vetting = self._job.result()
                program.settle(vetting.verdicts())
                self._check_memory(program)
                self._program, self._job = program, jobs.start(self._machine, functools.partial(self._merge, program))
                return segment
            self._session.move(before)
            segment = self._adopt(segment, self._program, *self._job.result())
        except FaultError:
            raise
        except Exception as error:
            self.report.refusal = jobs.reason_of(error)
        finally:
            real.turn.release()
        self.is_pending, self._job = False, None
        return segment

    def _prepare(self) -> tuple[Program, Vetting]:
        assert self._journal is not None
        program = Program(self._journal, self._outputs)
        comparing.check_size(program)
        return program, Vetting(program.operations, program.dialect, self._machine)

    def _check_memory(self, program: Program) -> None:
        pool, lasting = Ranges(self._session.pool_ranges()), _lasting_memory(program)
        if any(pool.overlap(*one) for one in lasting):
            raise Unfit("it resizes an array")
        if any(address + size > following for (address, size), (following, _) in itertools.pairwise(lasting)):
            raise Unfit("two of its arrays share memory without being views of one")

    def _merge(self, program: Program) -> tuple[merging.Plan, dict[str, Any]]:
        plan = merging.plan_of(program)
        return plan, self._machine.compile([task.kernel for task in plan.tasks if task.kernel])

    def _adopt(self, segment: Segment, program: Program, plan: merging.Plan, code: dict[str, Any]) -> Segment:
        """Tries the merged form, and if that is no quicker, the framework's own kernels side by side."""
        session, machine = self._session, self._machine
        held = sum(size for _, size in _lasting_memory(program)) + sum(end - at for at, end in session.pool_ranges())
        changed, defaults = comparing.spans_of(program, program.changed), program.dialect.framework.generators
        drawn = [] if self._generators is None else [*defaults(session.ordinal), *self._generators]
        if jobs.has_company():
            # A capture on a blocking stream would make their work fail. Staying on one stream saves memory, though.
            session.choose_stream(is_blocking=False)
        trial, slower = Trial(machine, changed, changed, drawn), None
        for is_merged in (True, False):
            if not is_merged:
                program = program.unlifted("merging made it slower")
                plan, code = self._merge(program)
            turns = branches.turns_of(plan, _workspaces(program, plan), held // 2)
            if not any(turn.lane for turn in turns) and not any(task.kernel and task.steps for task in plan.tasks):
                break
            other = rebuilding.capture(program, plan, turns, code, machine, self._generators)
            ours, theirs = trial.compare(*(functools.partial(session.launch, one, [], []) for one in (other, segment)))
            if ours <= theirs:
                self._code = code
                self.report.note_plan(program, plan, turns, ours, theirs)
                return other
            slower = slower or f"other kernels took {ours * 1e6:.0f} µs, and its own {theirs * 1e6:.0f}"
        raise Unfit(slower or "none of its operators can be merged or run beside another")

    def leap(self, segment: Segment, following: Following, values: list[Any], most: int) -> int:
        """After a replay, makes many more as a tiled loop if it can, and updates `values`. Gives their number."""
        if not self._may_tile or self._program is None or most < leaping.LEAST_STEPS:
            return 0
        if self._leaper is None:
            try:
                self._leaper = self._proven_leaper(self._program, segment, following, values)
            except FaultError:
                raise
            except Exception as error:
                self._may_tile, self._loop_job, self.report.loop_refusal = False, None, jobs.reason_of(error)
        return self._leaper.leap(segment, values, most) if self._leaper else 0

    def _proven_leaper(self, program: Program, segment: Segment, following: Following, values: list[Any]) -> Any:
        if self._generators is not None:
            raise Unfit("it draws random numbers")
        if self._loop_job is None:
            make = functools.partial(Leaper, program, following, self._tape, self._tables, self._machine)
            self._loop_job = jobs.start(self._machine, make)
        if self.is_pending or not self._loop_job.done():
            return None
        leaper: Leaper = self._loop_job.result()
        if not leaper.prove(segment, values):
            return None
        self.report.note_loop(leaper.loop)
        return leaper


def _gap_in(call: CapturedCall, journal: Journal) -> str | None:
    if journal.dialect:
        journal.dialect.complete(journal, getattr(call.parts[0], "nodes", ()))
    if len(call.trace.launches) != len(journal.nodes):
        return "it launches kernels whose effects are not known"
    return journal.gap or (None if journal.steps else "it has no operators")


def _lasting_memory(program: Program) -> list[tuple[int, int]]:
    return sorted((one.address, one.size) for one in program.blocks if one.lasting and one.size)


def _workspaces(program: Program, plan: merging.Plan) -> list[int | None]:
    dialect = program.dialect
    if not dialect.has_streams:
        return [None] * len(plan.tasks)
    return [0 if task.kernel else dialect.workspace(program.steps[task.steps[0]]) for task in plan.tasks]
