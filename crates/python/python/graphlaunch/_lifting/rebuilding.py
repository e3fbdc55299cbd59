"""Captures a plan: kept steps are called again, with memory that the plan decides, and our kernels go between them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._frameworks import Array
from .branches import Turn
from .journal import Step, Unfit, View, mapped, views_in
from .machine import Machine
from .merging import Plan, Task
from .program import Program

if TYPE_CHECKING:
    from .._tracing.session import Segment


def capture(
    program: Program,
    plan: Plan,
    turns: Sequence[Turn],
    code: dict[str, Any],
    machine: Machine,
    generators: list[Any] | None,
) -> Segment:
    """`generators` is `None` if no step draws random numbers. Steps are called in order, so they draw the same."""
    session, lanes = machine.session, 1 + max((turn.lane for turn in turns), default=0)
    machine.reserve_lanes(lanes, program.dialect.framework)
    queue = _Queue(program, plan, code, machine)
    session.begin(generators or [])
    try:
        with machine.forked(lanes), program.dialect.running():
            queue.run(turns)
    finally:
        segment = session.end(draws=generators is not None)
    if segment is None:
        raise Unfit("nothing that it computes is used")
    return segment


class _Queue:
    def __init__(self, program: Program, plan: Plan, code: dict[str, Any], machine: Machine) -> None:
        self._program, self._plan, self._code, self._machine = program, plan, code, machine
        self._framework = program.dialect.framework
        #: Letting go of one gives it back to the allocator.
        self._memory: dict[int, Array] = {
            number: one.lasting for number, one in enumerate(program.blocks) if one.lasting
        }

    def run(self, turns: Sequence[Turn]) -> None:
        machine, awaited, marks = self._machine, {other for turn in turns for other in turn.waits}, dict[int, Any]()
        for number, (task, turn) in enumerate(zip(self._plan.tasks, turns, strict=True)):
            for other in turn.waits:
                machine.wait(turn.lane, marks[other])
            for home in turn.frees:
                self._memory.pop(home, None)
            with machine.on_lane(turn.lane, self._framework):
                self._launch(task, turn.lane) if task.kernel else self._call(self._program.steps[task.steps[0]])
            if number in awaited:
                marks[number] = machine.mark(turn.lane)

    def _block(self, home: int) -> Array:
        if home not in self._memory:
            fixed = self._plan.fixed.get(home)
            allocate = self._framework.allocate
            self._memory[home] = (
                self._program.outputs_at[fixed]
                if fixed
                else allocate(self._plan.sizes[home], self._machine.session.ordinal)
            )
        return self._memory[home]

    def _launch(self, task: Task, lane: int) -> None:
        assert task.kernel is not None
        places = [(self._block(home).base, self._plan.sizes[home]) for home in task.kernel.homes]
        self._machine.launch(self._code[task.kernel.name], task.kernel, places, lane)

    def _array(self, view: View) -> Any:
        block = self._block(view.block) if view.size else self._framework.allocate(0, self._machine.session.ordinal)
        size = view.item_size
        strides = tuple(stride * size for stride in view.strides)
        offset = view.offset * size if view.size else 0
        return self._framework.view(
            block._replace(offset=offset, shape=view.shape, strides=strides, dtype=view.dtype, item_size=size)
        )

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
