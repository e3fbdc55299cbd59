"""Chooses the form of each stretch of a graph, by trying it on the user's data beside the framework's own."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import FaultError
from .._tracing.interrupts import deferring_interrupts
from . import branches, comparing, jobs, merging, rebuilding
from .comparing import Timing, Trial
from .journal import Unfit
from .machine import Machine
from .merging import Plan
from .program import Program
from .rebuilding import Form

if TYPE_CHECKING:
    from .._tracing.session import Segment


class Choice(NamedTuple):
    program: Program
    #: The form that has won and its graph, or else why the stretch keeps the framework's kernels.
    form: Form | None = None
    segment: Segment | None = None
    refusal: str = ""
    timing: Timing | None = None


def compiled(programs: Sequence[Program], machine: Machine) -> tuple[list[Plan], dict[str, Any]]:
    """Any thread may call this."""
    plans = [merging.plan_of(program) for program in programs]
    return plans, machine.compile([task.kernel for plan in plans for task in plan.tasks if task.kernel])


class Chooser:
    """`generators` are those that the call was given, or `None` if it draws from none, the default one included.

    The new forms may take `spare` bytes more than the framework's.
    """

    def __init__(self, machine: Machine, code: dict[str, Any], generators: list[Any] | None, spare: int) -> None:
        self._machine, self._session, self._code = machine, machine.session, code
        self._generators, self._spare = generators, spare

    def replay(self, graph: Segment, planned: Sequence[tuple[Program, Plan]]) -> list[Choice]:
        """Makes one replay of `graph`, in the course of which it chooses.

        A barrier could not be undone, so it runs only once, and each stretch is tried when the replay has come to it.
        """
        session, choices = self._session, []
        try:
            pieces = self._pieces(graph, [program.stretch.nodes for program, _ in planned])
        except FaultError:
            raise
        except Exception as error:
            session.launch(graph, [], [])
            return [Choice(program, refusal=jobs.reason_of(error)) for program, _ in planned]
        waiting = {program.stretch.nodes: (program, plan) for program, plan in planned}
        with deferring_interrupts():
            for nodes, piece in pieces.items():
                if nodes in waiting:
                    choices.append(self._choose(*waiting[nodes], piece, 1 / len(planned)))
                session.launch(piece, [], [])
        return choices

    def _pieces(self, graph: Segment, stretches: list[range]) -> dict[range, Segment]:
        if stretches == [range(len(graph.nodes))]:
            return {stretches[0]: graph}
        if self._generators is not None:
            # Only PyTorch's replay of the whole graph can advance the generators that its nodes read.
            raise Unfit("it draws random numbers, and also launches kernels whose effects are not known")
        return {nodes: self._session.capture_nodes(graph, nodes) for nodes in _cut(graph, stretches)}

    def joined(self, graph: Segment, choices: Sequence[Choice]) -> Segment:
        """One graph with the forms that have won, and the nodes of `graph` between them."""
        winners = {choice.program.stretch.nodes: choice for choice in choices if choice.form}
        if whole := winners.get(range(len(graph.nodes))):
            assert whole.segment is not None
            return whole.segment
        if not winners:
            return graph
        pieces = [(winners[nodes].form if nodes in winners else None) or nodes for nodes in _cut(graph, list(winners))]
        return rebuilding.capture(pieces, graph, self._machine, None)

    def _choose(self, program: Program, plan: Plan, theirs: Segment, share: float) -> Choice:
        """Tries the merged form, and if that is no quicker, the framework's own kernels side by side."""
        session, refusal, timing = self._session, "", None
        try:
            program.check_memory()
            defaults = program.dialect.framework.generators
            drawn = [] if self._generators is None else [*defaults(session.ordinal), *self._generators]
            disturbed, changed = (comparing.spans_of(program, own) for own in (program.disturbed, program.changed))
            trial = None
            for form in self._forms(program, plan):
                trial = trial or Trial(self._machine, disturbed, changed, drawn, share)
                ours = rebuilding.capture([form], theirs, self._machine, self._generators)
                timing = trial.compare(*(functools.partial(session.launch, one, [], []) for one in (ours, theirs)))
                if timing.is_won:
                    return Choice(program, form, ours, timing=timing)
                refusal = (
                    refusal or f"other kernels took {timing.ours * 1e6:.0f} µs, and its own {timing.theirs * 1e6:.0f}"
                )
        except FaultError:
            raise
        except Exception as error:
            refusal = refusal or jobs.reason_of(error)
        return Choice(program, refusal=refusal or "none of its operators can be merged or run beside another")

    def _forms(self, program: Program, plan: Plan) -> Iterator[Form]:
        if form := self._form(program, plan, self._code):
            yield form
            with contextlib.suppress(Unfit):
                program = program.unlifted("merging made it slower")
                (plan,), code = compiled([program], self._machine)
                if form := self._form(program, plan, code):
                    yield form

    def _form(self, program: Program, plan: Plan, code: dict[str, Any]) -> Form | None:
        """Nothing if it could be no quicker."""
        spare, stretch, dialect = self._spare, program.stretch, program.dialect
        # Only the whole of a call can take its temporaries from the memory of the framework's.
        if not stretch.is_whole and (spare := spare - branches.peak_of(plan)) < 0:
            raise Unfit("other kernels would take too much memory")
        workspaces = [0 if task.kernel else dialect.workspace(program.steps[task.steps[0]]) for task in plan.tasks]
        turns = branches.turns_of(plan, workspaces, spare)
        has_merged = any(task.kernel and task.steps for task in plan.tasks)
        is_shorter = stretch.is_whole or len(plan.tasks) < len(stretch.nodes)
        return (
            Form(program, plan, turns, code) if (has_merged and is_shorter) or any(one.lane for one in turns) else None
        )


def _cut(graph: Segment, stretches: list[range]) -> list[range]:
    """The stretches and what lies between them, in order."""
    cuts = sorted({0, len(graph.nodes), *(end for nodes in stretches for end in (nodes.start, nodes.stop))})
    return list(itertools.starmap(range, itertools.pairwise(cuts)))
