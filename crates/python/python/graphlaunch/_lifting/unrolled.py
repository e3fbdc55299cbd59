"""Finds the loops that a function has run in Python, among its steps, so that they can be tiled too."""

from __future__ import annotations

import bisect
import collections
from collections.abc import Iterator
from typing import NamedTuple

from .flow import Carried, Flow
from .journal import Unfit, View, views_in
from .program import Program

#: The fewest passes that are worth copying the state into tiles, and the periods that are tried from each step.
LEAST_PASSES, _MOST_PERIODS = 12, 32


class Repetition(NamedTuple):
    """`passes` times the same `period` steps. One more pass follows, which leaves all that later steps may read."""

    first: int
    period: int
    passes: int

    @property
    def steps(self) -> range:
        return range(self.first, self.first + self.period * self.passes)


class Unrolled(NamedTuple):
    repetition: Repetition
    #: Of the first pass.
    flow: Flow
    #: For each block of its state, the one that the pass after the last reads in its place.
    successors: dict[int, int]


class Finder:
    def __init__(self, program: Program) -> None:
        self._program = program
        #: For each new block: the first step that has it, and its place among that step's. No step makes an `empty` of CuPy.
        self._makers: dict[int, tuple[int, int]] = {}
        self._makes: list[list[int]] = []
        for number, step in enumerate(program.steps):
            blocks = dict.fromkeys([*step.makes, *(view.block for view in step.operands)])
            self._makes.append([one for one in blocks if not program.is_lasting(one) and one not in self._makers])
            self._makers |= {block: (number, place) for place, block in enumerate(self._makes[-1])}
        self._blocks: list[list[int]] = []
        self._kinds: list[int | None] = []
        kinds: dict[object, int] = {}
        for number, step in enumerate(program.steps):
            assignments = program.lifted.get(number, ())
            views = [view for one in assignments for view in (one.target, *one.sources)]
            sizes = [program.blocks[view.block].size for view in views]
            outline = (
                step.name,
                len(self._makes[number]),
                *(one.text for one in assignments),
                *(view[1:] for view in views),
                *sizes,
            )
            self._blocks.append([view.block for view in views])
            self._kinds.append(kinds.setdefault(outline, len(kinds)) if number in program.lifted else None)

    def repetitions(self) -> Iterator[Repetition]:
        places = collections.defaultdict(list)
        for number, kind in enumerate(self._kinds):
            places[kind].append(number)
        first = 0
        while first < len(self._kinds):
            alike = places[self._kinds[first]] if self._kinds[first] is not None else []
            start = bisect.bisect_right(alike, first)
            tried = (self._repetition(first, later - first) for later in alike[start : start + _MOST_PERIODS])
            found = next((one for one in tried if one.passes >= LEAST_PASSES), None)
            if found:
                yield found
            first = found.steps.stop + found.period if found else first + 1

    def _repetition(self, first: int, period: int) -> Repetition:
        """Each use of a block must be of the same block in every pass, or in every pass of the one made a pass later."""
        number = first
        while number + period < len(self._kinds) and self._kinds[number] == self._kinds[number + period] is not None:
            model = first + (number - first) % period
            uses = zip(*(self._blocks[own] for own in (number, number + period, model, model + period)), strict=True)
            if any(later != (now if one == other else self._shifted(now, period)) for now, later, one, other in uses):
                break
            number += 1
        return Repetition(first, period, (number - first) // period)

    def _shifted(self, block: int, steps: int) -> int | None:
        """The block that is made in its place, that many steps later."""
        number, place = self._makers.get(block, (len(self._kinds), 0))
        makes = self._makes[number + steps] if number + steps < len(self._kinds) else ()
        return makes[place] if place < len(makes) else None

    def unrolled(self, repetition: Repetition) -> Unrolled:
        program, (first, period, passes) = self._program, repetition
        own = range(first, first + period)
        pairs = {pair for at in own for pair in zip(self._blocks[at], self._blocks[at + period], strict=True)}
        made = {block for number in own for block in self._makes[number]}
        following = dict(pairs)
        if len(following) < len(pairs) or any(following.get(block) == block for block in made):
            raise Unfit("it keeps an array of its first pass")
        moving = {block: later for block, later in following.items() if block not in made and later != block}
        if not {*moving.values()} <= following.keys():
            raise Unfit("an array is left alone for a whole pass")
        carried: Carried = {block: program.frames[block]._replace(block=later) for block, later in moving.items()}
        flow = Flow(program.excerpt(own, following.keys(), made), carried)
        successors = {
            block: self._shifted(block, period * passes) if block in moving else block for block in flow.state
        }
        skipped = [program.steps[number] for number in repetition.steps]
        lost = {block for number in repetition.steps for block in self._makes[number]}
        lost |= {view.block for step in skipped for view in step.writes if following.get(view.block) != view.block}
        if not (lost - {*successors.values()}).isdisjoint(self._used_from(repetition.steps.stop)):
            raise Unfit("it keeps an array of one of its passes")
        found = {block: later for block, later in successors.items() if later is not None}
        if len(found) < len(successors) or any(
            _span(program.frames[one]) != _span(program.frames[found[one]]) for one in found
        ):
            raise Unfit("an array changes its shape from pass to pass")
        return Unrolled(repetition, flow, found)

    def _used_from(self, first: int) -> set[int]:
        steps, stretch = self._program.steps[first:], self._program.stretch
        used = {view.block for step in steps for view in (*step.operands, *views_in(step.results))}
        return used | stretch.outputs | (stretch.lasting - stretch.spent)


def _span(frame: View) -> object:
    return frame.span, frame.type
