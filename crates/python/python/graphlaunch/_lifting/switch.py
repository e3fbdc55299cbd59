"""Makes a recording's quicker forms while it is replayed, and switches to each once it has proved itself.

Threads plan and compile. All that needs the frameworks or the recording's memory happens just before a replay.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._errors import FaultError
from .._frameworks import Array
from .._tracing import call as real
from .._tracing.regions import Ranges
from .._tracing.session import Move, Segment
from . import forms, jobs, leaping, stretches, vetting
from .journal import Journal, Unfit
from .leaping import Leaper
from .machine import Machine
from .meanings import Operation
from .program import Program
from .report import Report
from .vetting import Vetting

if TYPE_CHECKING:
    from .._tracing.capture import CapturedCall
    from .._tracing.chain import Following

#: The replays that show a recording to be worth the effort.
PATIENCE = 16
#: A timing that others have disturbed is made again after this many replays, and then ever more rarely.
SECOND_TIMING, _TIMING_GROWTH = 1024, 8


def is_on() -> bool:
    return os.environ.get("GRAPHLAUNCH_LIFT") != "0"


class Lifting:
    """Puts quicker graphs in the place of those among `call.parts`. `outputs` hold the call's results."""

    def __init__(self, call: CapturedCall, outputs: Sequence[Array]) -> None:
        self._session, self._tape, self._tables = call.session, call.tape, call.table_addresses
        self._journal, self._outputs, self._parts = call.journal, outputs, call.parts
        #: The framework's graphs. They are kept, since they own memory that ours use.
        self._graphs = {number: part for number, part in enumerate(call.parts) if isinstance(part, Segment)}
        #: The random generators that it was given, or `None` if it draws from none, the default one included.
        self._generators = call.generators if call.draws else None
        # Only the default generators are watched for what barriers draw.
        self._barriers_draw = call.draws and (call.draws_unseen or bool(call.generators))
        self.report = Report()
        self._replays = 0
        self._job: jobs.Job | None = None
        self._stretches: list[stretches.Stretch] = []
        #: Set once the operations have been vetted.
        self._texts: dict[Operation, str | None] | None = None
        #: The parts whose forms are yet to be chosen, each with the replay from which that is due.
        self._due = dict.fromkeys(self._graphs, 0) if call.journal else {}
        self._is_choosing = self._may_tile = bool(self._due)
        #: The plan for tiles, and whether it only guesses the texts.
        self._loop_job: jobs.Job | None = None
        self._is_guess = False
        self._leaper: Leaper | None = None
        #: Whether replays have to go through `launch`.
        self.is_pending = bool(self._due)

    @functools.cached_property
    def _machine(self) -> Machine:
        return Machine(self._session)

    @property
    def is_done_without_tiles(self) -> bool:
        """Whether a long run will go on launching the graph that it has now."""
        return not self._is_choosing and not self._may_tile

    def may_write(self, address: int) -> bool:
        """Whether the call may change the block that has this address."""
        if self._journal is None:
            return True
        journal, nodes = self._completed(), {number: len(graph.nodes) for number, graph in self._graphs.items()}
        if len(nodes) < len(self._parts) or any(stretches.barriers_in(journal.steps, *one) for one in nodes.items()):
            return True
        written = (journal.blocks[view.block] for step in journal.steps for view in step.writes)
        return any(0 <= address - block.address < block.size for block in written)

    def _completed(self) -> Journal:
        assert self._journal is not None
        for dialect in {step.dialect for step in self._journal.steps}:
            dialect.complete(self._journal, {number: graph.nodes for number, graph in self._graphs.items()})
        return self._journal

    def launch(self, part: int, before: list[Move], after: list[Move]) -> None:
        """Replays one of the call's graphs between two lists of moves, and takes lifting further on the way."""
        session = self._session
        self._replays += part == next(iter(self._graphs))
        is_due = self._replays >= max(self._due.get(part, self._replays + 1), PATIENCE)
        if is_due and (self._job is None or self._job.done()) and real.turn.acquire(blocking=False):
            try:
                if chooser := self._advance(part):
                    session.move(before)
                    self._choose(part, chooser)
                    session.move(after)
                    return
            finally:
                real.turn.release()
        session.launch(self._segment(part), before, after)

    def _segment(self, part: int) -> Segment:
        segment = self._parts[part]
        assert isinstance(segment, Segment)
        return segment

    def _advance(self, part: int) -> forms.Chooser | None:
        """Takes the next step that launches nothing of the user's. Gives a chooser once the kernels are ready."""
        try:
            if self._job is None:
                self._stretches = self._cut()
                self._job = jobs.start(self._machine, self._prepare)
            elif self._texts is None:
                programs, trial = self._job.result()
                self._texts = texts = {key: text for one in trial for key, text in one.verdicts().items()}
                programs = [program.settled(texts) for program in programs]
                self._job = jobs.start(self._machine, functools.partial(forms.compiled, programs, self._machine))
            else:
                return self._chooser(self._graphs[part], self._job.result()[1])
        except FaultError:
            raise
        except Exception as error:
            self.report.refusal, self._job = jobs.reason_of(error), None
            self.is_pending = self._is_choosing = False
            self._may_tile = self._may_tile and self._texts is not None
        return None

    def _cut(self) -> list[stretches.Stretch]:
        journal, nodes = self._completed(), {number: graph.nodes for number, graph in self._graphs.items()}
        self.report.note_barriers(journal.steps, nodes)
        pool = Ranges(self._session.pool_ranges())
        found = stretches.stretches_of(journal, nodes, len(self._parts), self._outputs, pool)
        if not found:
            raise Unfit("it launches only kernels whose effects are not known")
        self._due = {stretch.part: 0 for stretch in found}
        return found

    def _prepare(self) -> tuple[list[Program], list[Vetting]]:
        programs = list(map(Program, self._stretches))
        return programs, vetting.vettings_of(programs, self._machine)

    def _chooser(self, graph: Segment, code: dict[str, Any]) -> forms.Chooser:
        assert self._journal is not None
        session = self._session
        if jobs.has_company():
            # A capture on a blocking stream would make their work fail. Staying on one stream saves memory, though.
            session.choose_stream(is_blocking=False)
        held = self._journal.lasting_bytes + sum(end - start for start, end in session.pool_ranges())
        return forms.Chooser(graph, self._machine, code, self._generators, held // 2)

    def _choose(self, part: int, chooser: forms.Chooser) -> None:
        """Makes the replay too."""
        assert self._job is not None
        graph, planned = self._graphs[part], [one for one in self._job.result()[0] if one.program.stretch.part == part]
        del self._due[part]
        self.is_pending = bool(self._due)
        choices = chooser.replay(planned, barriers_draw=self._barriers_draw)
        try:
            segment = chooser.joined(choices)
        except FaultError:
            raise
        except Exception as error:
            segment, choices = graph, [forms.Choice(one.program, refusal=jobs.reason_of(error)) for one in choices]
        if self._parts[part] is not graph:
            # The graph that goes may hold the last reference to kernels that are still queued.
            self._machine.mark().synchronize()
        self._parts[part] = segment
        self.report.note_choices(part, choices)
        self.report.note_untiled(planned)
        if any(choice.timing and choice.timing.is_disturbed for choice in choices):
            self._due[part], self.is_pending = max(SECOND_TIMING, self._replays * _TIMING_GROWTH), True
        self._is_choosing = 0 in self._due.values()

    def leap(self, following: Following, values: list[Any], replay: int, most: int) -> int:
        """After a replay, makes many more as a tiled loop if it can, and updates `values`. Gives their number."""
        if not self._may_tile or not self._stretches or most < leaping.LEAST_STEPS:
            return 0
        if self._leaper is None:
            try:
                self._leaper = self._proven_leaper(following, values, replay, most)
            except FaultError:
                raise
            except Exception as error:
                self._may_tile, self._loop_job, self.report.loop_refusal = False, None, jobs.reason_of(error)
        return self._leaper.leap(self._segment(0), following, values, replay, most) if self._leaper else 0

    def _proven_leaper(self, following: Following, values: list[Any], replay: int, most: int) -> Leaper | None:
        if self._generators is not None:
            raise Unfit("it draws random numbers")
        if not self._stretches[0].is_whole:
            raise Unfit("it launches kernels whose effects are not known")
        if self._is_guess and self._texts is not None:
            self._is_guess = False
            self._loop_job = self._loop_job if self._texts == vetting.guesses(self._texts) else None
        if self._loop_job is None:
            # Tiles take the longest to compile, so they do not wait for the vetting.
            self._is_guess = self._texts is None
            self._loop_job = jobs.start(self._machine, functools.partial(self._plan_leaps, following, self._texts))
        if self._is_choosing or not self._loop_job.done():
            return None
        leaper: Leaper = self._loop_job.result()
        if not leaper.prove(self._segment(0), following, values, replay, most):
            return None
        self.report.note_loop(leaper.loop)
        return leaper

    def _plan_leaps(self, following: Following, texts: dict[Operation, str | None] | None) -> Leaper:
        program = Program(self._stretches[0])
        program = program.settled(vetting.guesses(program.operations) if texts is None else texts)
        program.check_memory()
        return Leaper(program, following, self._tape, self._tables, self._machine)
