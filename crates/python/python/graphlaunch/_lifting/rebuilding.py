"""Captures a plan: kept steps are called again, with memory that the plan decides, and our kernels go between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from .._frameworks import Array, Framework
from .branches import Turn
from .journal import Step, Unfit, View, mapped, views_in
from .machine import Machine
from .merging import Plan, Task
from .program import Program

if TYPE_CHECKING:
    from .._tracing.session import Segment


class Form(NamedTuple):
    """A way to run a stretch. `code` has its kernels by name."""

    program: Program
    plan: Plan
    turns: Sequence[Turn]
    code: dict[str, Any]

    @property
    def lanes(self) -> int:
        return 1 + max((turn.lane for turn in self.turns), default=0)


def capture(pieces: Sequence[Form | range], graph: Segment, machine: Machine, generators: list[Any] | None) -> Segment:
    """A range stands for those nodes of `graph`. `generators` is `None` if no step draws random numbers.

    Steps are called in order, so they draw the same.
    """
    session, forms = machine.session, [piece for piece in pieces if isinstance(piece, Form)]
    for form in forms:
        machine.reserve_lanes(form.lanes, form.program.dialect.framework)
    session.begin(generators or [], is_apart=not forms[0].program.stretch.is_whole)
    try:
        for piece in pieces:
            queue(piece, machine) if isinstance(piece, Form) else session.append_nodes(graph, piece)
    finally:
        segment = session.end(draws=generators is not None)
    if segment is None:
        raise Unfit("nothing that it computes is used")
    return segment


def queue(form: Form, machine: Machine) -> None:
    """Adds a form to the capture that the session's stream takes part in."""
    with machine.forked(form.lanes), form.program.dialect.running():
        _Queue(form, machine).run(form.turns)


def array_in(framework: Framework, block: Array, view: View) -> Any:
    """The framework's array for a view, with `block` as its memory."""
    size = view.item_size
    strides, offset = tuple(stride * size for stride in view.strides), view.offset * size if view.size else 0
    return framework.view(
        block._replace(offset=offset, shape=view.shape, strides=strides, dtype=view.dtype, item_size=size)
    )


class _Queue:
    def __init__(self, form: Form, machine: Machine) -> None:
        self._program, self._plan, self._code, self._machine = form.program, form.plan, form.code, machine
        self._framework = form.program.dialect.framework
        #: Letting go of one gives it back to the allocator.
        self._memory: dict[int, Array] = {
            number: array for number in form.program.stretch.lasting if (array := form.program.blocks[number].lasting)
        }

    def run(self, turns: Sequence[Turn]) -> None:
        machine, awaited, marks = self._machine, {other for turn in turns for other in turn.waits}, dict[int, Any]()
        for number, (task, turn) in enumerate(zip(self._plan.tasks, turns, strict=True)):
            for other in turn.waits:
                machine.wait(turn.lane, marks[other])
            for home in turn.frees:
                self._memory.pop(home, None)
            with machine.on_lane(turn.lane, self._framework):
                self._queue(task, turn.lane)
            if number in awaited:
                marks[number] = machine.mark(turn.lane)

    def _block(self, home: int) -> Array:
        if home not in self._memory:
            address, size, ordinal = self._plan.fixed.get(home), self._plan.sizes[home], self._machine.session.ordinal
            borrow, allocate = self._program.dialect.borrow, self._framework.allocate
            self._memory[home] = borrow(address, size, ordinal) if address else allocate(size, ordinal)
        return self._memory[home]

    def _queue(self, task: Task, lane: int) -> None:
        if task.kernel:
            places = [(self._block(home).base, self._plan.sizes[home]) for home in task.kernel.homes]
            self._machine.launch(self._code[task.kernel.name], task.kernel, places, lane)
        elif task.tiles:
            _, loop, successors = task.tiles
            loop.queue(lambda home: self._block(home).base, lambda home: self._block(successors[home]).base, lane)
        else:
            self._call(self._program.steps[task.steps[0]])

    def _array(self, view: View) -> Any:
        block = self._block(view.block) if view.size else self._framework.allocate(0, self._machine.session.ordinal)
        return array_in(self._framework, block, view)

    def _call(self, step: Step) -> None:
        keywords = {name: mapped(value, View, self._array) for name, value in step.keywords.items()}
        result = step.function(*mapped(step.arguments, View, self._array), **keywords)
        arrays: list[Array | None] = []
        mapped(result, self._framework.array_type, lambda one: arrays.append(self._framework.describe(one)))
        for view, array in zip(views_in(step.results), filter(None, arrays), strict=True):
            if view.block in step.makes:
                size = view.item_size
                strides = [
                    (stride * size, own)
                    for stride, own, extent in zip(view.strides, array.strides, view.shape, strict=True)
                    if extent > 1
                ]
                if (array.offset, array.shape, array.dtype) != (view.offset * size, view.shape, view.dtype) or any(
                    one != own for one, own in strides
                ):
                    raise Unfit(f"`{step.name}` gives another layout when it is called again")
                self._memory[view.block] = array
