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
    """`generators` are those that the call was given, or `None` if it draws from none, the default one included.

    The new forms may take `spare` bytes more than the framework's.
    """

    def __init__(self, machine: Machine, code: dict[str, Any], generators: list[Any] | None, spare: int) -> None:
        self._machine, self._session, self._code = machine, machine.session, code
        self._generators, self._spare = generators, spare

    def replay(self, graph: Segment, planned: Sequence[Planned]) -> list[Choice]:
        """Makes one replay of `graph`, in the course of which it chooses.

        A barrier could not be undone, so it runs only once, and each stretch is tried when the replay has come to it.
        """
        session, choices = self._session, []
        try:
            pieces = self._pieces(graph, [one.program.stretch.nodes for one in planned])
        except FaultError:
            raise
        except Exception as error:
            session.launch(graph, [], [])
            return [Choice(one.program, refusal=jobs.reason_of(error)) for one in planned]
        waiting = {one.program.stretch.nodes: one for one in planned}
        with deferring_interrupts():
            for nodes, piece in pieces.items():
                if nodes in waiting:
                    choices.append(self._choose(waiting[nodes], piece, 1 / len(planned)))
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
            ours = rebuilding.capture([form], theirs, machine, self._generators)
            _check_kernels(program, ours, theirs)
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
        spare, stretch, dialect = self._spare, program.stretch, program.dialect
        # Only the whole of a call can take its temporaries from the memory of the framework's.
        if not stretch.is_whole and (spare := spare - branches.peak_of(plan)) < 0:
            raise Unfit("other kernels would take too much memory")
        workspaces = [0 if task.is_ours else dialect.workspace(program.steps[task.steps[0]]) for task in plan.tasks]
        turns = branches.turns_of(plan, workspaces, spare)
        has_merged = any(task.is_ours and task.steps for task in plan.tasks)
        is_shorter = stretch.is_whole or len(plan.tasks) < len(stretch.nodes)
        if not (has_merged and is_shorter) and not any(turn.lane for turn in turns):
            raise Unfit("none of its operators can be merged or run beside another")
        return Form(program, plan, turns, code)


def _check_kernels(program: Program, ours: Segment, theirs: Segment) -> None:
    """A setting that the call changes for a while could make other kernels, whose bits agree only on some data."""
    launched, first = {name for name, *_ in ours.nodes}, program.stretch.nodes.start
    for step in (program.steps[number] for number in program.kept):
        if any(theirs.nodes[position - first][0] not in launched for position in step.nodes):
            raise Unfit(f"`{step.name}` launches other kernels when it is called again")


def _cut(graph: Segment, stretches: list[range]) -> list[range]:
    """The stretches and what lies between them, in order."""
    cuts = sorted({0, len(graph.nodes), *(end for nodes in stretches for end in (nodes.start, nodes.stop))})
    return list(itertools.starmap(range, itertools.pairwise(cuts)))
