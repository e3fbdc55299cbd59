"""The lifted form of some work, for a capture that someone else makes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

from .._errors import FaultError
from .._frameworks import Framework
from .._streams import foreign_stream
from .._tracing import call as real
from .._tracing.capture import CapturedCall
from .._tracing.regions import Ranges
from .._tracing.session import Ruined, Segment, Session
from . import forms, jobs, rebuilding, stretches, switch, vetting
from .journal import Unfit
from .machine import Machine
from .program import Program
from .rebuilding import Form
from .report import Report


class Embedded:
    """`work` has been warmed up, and leaves all its results in arrays that are there before it.

    Making this has the effect of one call of `work` at most. It waits for the compiler, and compares the two forms.
    """

    def __init__(self, work: Callable[[], object], ordinal: int, *, beside: Embedded | None = None) -> None:
        self.report = Report()
        self._form: Form | None = None
        # Forms that fork the same streams can share the memory of those streams.
        self._machine: Machine = beside._machine if beside else Machine(Session(ordinal))
        try:
            with real.turn:
                self._form = self._lift(work) if switch.is_on() else None
        except FaultError:
            raise
        except Exception as error:
            self.report.refusal = jobs.reason_of(error)

    @property
    def is_lifted(self) -> bool:
        return self._form is not None

    def _lift(self, work: Callable[[], object]) -> Form | None:
        machine, session = self._machine, self._machine.session
        session.choose_stream(is_blocking=not jobs.has_company())
        call = CapturedCall(session, [], {}, real.Call([], {}), [], finds_code=True)
        graph = _captured(call, work)
        assert call.journal is not None
        pool = session.pool_ranges()
        found = stretches.stretches_of(call.journal, {0: graph.nodes}, 1, [], Ranges(pool))
        if not found or not found[0].is_whole:
            raise Unfit("it launches kernels whose effects are not known")
        program = Program(found[0])
        (trial,) = vetting.vettings_of([program], machine)
        program = program.settled(trial.verdicts())
        # Tiles would have memory that the other capture knows nothing of.
        planned, code = forms.compiled([program], machine, tiles=False)
        held = call.journal.lasting_bytes + sum(end - start for start, end in pool)
        (choice,) = forms.Chooser(graph, machine, code, None, held // 2).replay(planned)
        machine.mark().synchronize()
        self.report.note_choices(0, [choice._replace(segment=None)])
        # The other capture must find no workspace of a library in the pool of these graphs.
        for lane in range(choice.form.lanes if choice.form else 0):
            program.dialect.framework.forget_workspaces(machine.stream(lane))
        return choice.form

    def queue(self, framework: Framework, stream: int) -> None:
        """Adds the lifted form to the capture that is open on `stream`. This object must outlive that graph."""
        assert self._form is not None
        machine, outer = self._machine, foreign_stream(self._machine.device, stream)
        machine.stream(0).wait(outer)
        try:
            with framework.on_stream(machine.stream(0)):
                rebuilding.queue(self._form, machine)
        finally:
            outer.wait(machine.stream(0))


def _captured(call: CapturedCall, work: Callable[[], Any]) -> Segment:
    """Nothing runs, unless the work has a break or an obstacle."""
    with contextlib.closing(call):
        try:
            call.begin()
            call.run(work, (), {})
            if call.has_run or call.obstacles:
                raise Unfit(call.obstacles[0].cause if call.obstacles else "it has a break")
            if call.draws:
                raise Unfit("it draws random numbers")
            call.is_capturing = False
            graph = call.session.end(draws=False)
        except Ruined as error:
            raise Unfit(str(error)) from None
        finally:
            call.discard()
    if graph is None:
        raise Unfit("it has no operators")
    return graph
