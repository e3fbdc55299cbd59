"""Chooses the form of each stretch of a graph, by trying it on the user's data beside the framework's own."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._errors import FaultError
from .._tracing.interrupts import deferring_interrupts
from . import branches, comparing, jobs, loops, merging, rebuilding, unrolled
from .comparing import Timing, Trial
from .journal import Unfit
from .loops import TiledLoop
from .machine import Machine
from .merging import Plan, Tiles
from .program import Program
from .rebuilding import Form

if TYPE_CHECKING:
    from .._tracing.session import Segment

#: Each loop that is tiled takes a compilation, and memory of its own.
_MOST_LOOPS = 8


class Choice(NamedTuple):
    program: Program
    #: The form that has won and its graph, or else why the stretch keeps the framework's kernels.
    form: Form | None = None
    segment: Segment | None = None
    refusal: str = ""
    timing: Timing | None = None
    #: If no form has won, what stands for the framework's nodes where they cannot be copied.
    plain: Form | None = None


class Planned(NamedTuple):
    program: Program
    #: With merged kernels, and perhaps also with tiles for its loops.
    plans: list[Plan]
    #: Why each loop in it that is not tiled is not, by its first step.
    untiled: dict[int, str]


def compiled(
    programs: Sequence[Program], machine: Machine, *, tiles: bool = True
) -> tuple[list[Planned], dict[str, Any]]:
    """Any thread may call this."""
    planned = []
    for program in programs:
        found, untiled = _tiles_in(program, machine) if tiles else ([], {})
        plans = [merging.plan_of(program, own) for own in ([[], found] if found else [[]])]
        planned.append(Planned(program, plans, untiled))
    tasks = (task for one in planned for plan in one.plans for task in plan.tasks)
    return planned, machine.compile([task.kernel for task in tasks if task.kernel])


def _tiles_in(program: Program, machine: Machine) -> tuple[list[Tiles], dict[int, str]]:
    finder, found, untiled = unrolled.Finder(program), list[Tiles](), {}
    for repetition in itertools.islice(finder.repetitions(), _MOST_LOOPS):
        try:
            _, flow, successors = finder.unrolled(repetition)
            loop = TiledLoop(loops.plan_of(flow), machine, repetition.passes)
            is_tiled, how = loop.tiling
            if not is_tiled:
                raise Unfit(how)
            found.append(Tiles(repetition.steps, loop, successors))
        except Unfit as reason:
            untiled[repetition.first] = str(reason)
    return found, untiled


class Chooser:
    """Chooses for one `graph` of a call. The new forms may take `spare` bytes more than it does.

    `generators` are those that the call was given, or `None` if it draws from none, the default one included.
    """

    def __init__(
        self, graph: Segment, machine: Machine, code: dict[str, Any], generators: list[Any] | None, spare: int
    ) -> None:
        self._graph, self._machine, self._session, self._code = graph, machine, machine.session, code
        self._generators, self._spare = generators, spare

    def replay(self, planned: Sequence[Planned], *, barriers_draw: bool = False) -> list[Choice]:
        """Makes one replay of the graph, in the course of which it chooses.

        A barrier could not be undone, so it runs only once, and each stretch is tried when the replay has come to it.
        """
        session, choices = self._session, []
        waiting = {one.program.stretch.nodes: one for one in planned}
        try:
            if barriers_draw and range(len(self._graph.nodes)) not in waiting:
                raise Unfit("a launch whose effects are not known may draw random numbers")
            pieces = {nodes: self._piece(nodes, waiting.get(nodes)) for nodes in _cut(self._graph, list(waiting))}
        except FaultError:
            raise
        except Exception as error:
            session.launch(self._graph, [], [])
            return [Choice(one.program, refusal=jobs.reason_of(error)) for one in planned]
        with deferring_interrupts():
            for nodes, (piece, plain) in pieces.items():
                if nodes in waiting:
                    choices.append(self._choose(waiting[nodes], piece, 1 / len(planned))._replace(plain=plain))
                session.launch(piece, [], [])
        return choices

    def _piece(self, nodes: range, planned: Planned | None) -> tuple[Segment, Form | None]:
        """The framework's own kernels for some nodes. With their form, if its operators had to be called again."""
        if nodes == range(len(self._graph.nodes)):
            return self._graph, None
        if (
            not planned
            or self._generators is None
            or not any(map(planned.program.dialect.may_draw, planned.program.steps))
        ):
            return self._session.capture_nodes(self._graph, nodes), None
        # A generator advances only for the operators that were called in the capture of the graph that is replayed.
        program = planned.program.unlifted("")
        program.check_memory()
        ((_, (plan,), _),), code = compiled([program], self._machine, tiles=False)
        self._spare_beside(program, plan)
        form = Form(program, plan, branches.turns_of(plan, [None] * len(plan.tasks), 0), code)
        return self._captured(form), form

    def joined(self, choices: Sequence[Choice]) -> Segment:
        """One graph with the forms that have won, and the framework's nodes between them."""
        graph, winners = self._graph, [choice for choice in choices if choice.segment]
        if not winners:
            return graph
        if winners[0].segment and winners[0].program.stretch.nodes == range(len(graph.nodes)):
            return winners[0].segment
        forms = {one.program.stretch.nodes: form for one in choices if (form := one.form or one.plain)}
        pieces = [forms.get(nodes) or nodes for nodes in _cut(graph, list(forms))]
        return rebuilding.capture(pieces, graph, self._machine, self._generators)

    def _captured(self, form: Form) -> Segment:
        """A setting that the call changes for a while could make other kernels, whose bits agree only on some data."""
        segment = rebuilding.capture([form], self._graph, self._machine, self._generators)
        launched = {name for name, *_ in segment.nodes}
        for step in (form.program.steps[number] for number in form.program.kept):
            if any(self._graph.nodes[position][0] not in launched for position in step.nodes):
                raise Unfit(f"`{step.name}` launches other kernels when it is called again")
        return segment

    def _choose(self, planned: Planned, theirs: Segment, share: float) -> Choice:
        """Tries each plan, and if they are slower, the framework's own kernels side by side."""
        program, tried = planned.program, list[Choice]()
        for plan in planned.plans:
            tried.append(self._tried(program, plan, self._code, theirs, share))
        if won := [(choice.timing.ours, place) for place, choice in enumerate(tried) if choice.form and choice.timing]:
            return tried[min(won, key=lambda pair: (pair[0], -pair[1]))[1]]
        if tried[0].timing:
            other = self._tried(program.unlifted("merging made it slower"), None, {}, theirs, share)
            return other if other.form else tried[0]
        return tried[0]

    def _tried(
        self, program: Program, plan: Plan | None, code: dict[str, Any], theirs: Segment, share: float
    ) -> Choice:
        """Without a plan, it makes one."""
        session, machine = self._session, self._machine
        try:
            program.check_memory()
            if plan is None:
                ((_, (plan,), _),), code = compiled([program], machine, tiles=False)
            form = self._form(program, plan, code)
            defaults = program.dialect.framework.generators
            drawn = [] if self._generators is None else [*defaults(session.ordinal), *self._generators]
            disturbed, changed = (comparing.spans_of(program, own) for own in (program.disturbed, program.changed))
            trial = Trial(machine, disturbed, changed, drawn, share)
            ours = self._captured(form)
            timing = trial.compare(*(functools.partial(session.launch, one, [], []) for one in (ours, theirs)))
        except FaultError:
            raise
        except Exception as error:
            return Choice(program, refusal=jobs.reason_of(error))
        if timing.is_won:
            return Choice(program, form, ours, timing=timing)
        refusal = f"other kernels took {timing.ours * 1e6:.0f} µs, and its own {timing.theirs * 1e6:.0f}"
        return Choice(program, refusal=refusal, timing=timing)

    def _form(self, program: Program, plan: Plan, code: dict[str, Any]) -> Form:
        """Raises if it could be no quicker."""
        stretch, dialect = program.stretch, program.dialect
        workspaces = [0 if task.is_ours else dialect.workspace(program.steps[task.steps[0]]) for task in plan.tasks]
        turns = branches.turns_of(plan, workspaces, self._spare_beside(program, plan))
        has_merged = any(task.is_ours and task.steps for task in plan.tasks)
        is_shorter = stretch.is_whole or len(plan.tasks) < len(stretch.nodes)
        if not (has_merged and is_shorter) and not any(turn.lane for turn in turns):
            raise Unfit("none of its operators can be merged or run beside another")
        return Form(program, plan, turns, code)

    def _spare_beside(self, program: Program, plan: Plan) -> int:
        """Only the whole of a call can take its temporaries from the memory of the framework's."""
        spare = self._spare - (0 if program.stretch.is_whole else branches.peak_of(plan))
        if spare < 0:
            raise Unfit("other kernels would take too much memory")
        return spare


def _cut(graph: Segment, stretches: list[range]) -> list[range]:
    """The stretches and what lies between them, in order."""
    cuts = sorted({0, len(graph.nodes), *(end for nodes in stretches for end in (nodes.start, nodes.stop))})
    return list(itertools.starmap(range, itertools.pairwise(cuts)))
