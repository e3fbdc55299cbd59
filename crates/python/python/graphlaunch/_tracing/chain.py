"""How each replay of a loop gets its inputs from the one before, with no Python of the user's in between."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from . import trees
from .effects import Effects
from .inputs import ALIGNMENT
from .numbers import Tape
from .regions import Region
from .session import Move
from .template import Template

#: A target, a source and a size.
Copy = tuple[int, int, int]


class Column(NamedTuple):
    """An input or an output of a recording, and the rows of an array that its replays take or fill in turn."""

    own: int
    size: int
    first_row: int
    stride: int


class Following(NamedTuple):
    """The moves around the replays of one run. A replay is counted from the run's first."""

    #: Before a replay, from the outputs and the spares of the last. After it, from inputs to spares.
    carries: list[Copy]
    saves: list[Copy]
    #: For each number: its line on the tape, or else its value.
    numbers: list[tuple[int | None, Any]]
    #: The address of the output that ends the loop.
    flag: int | None = None
    feeds: Sequence[Column] = ()
    results: Sequence[Column] = ()

    def before(self, replay: int) -> list[Move]:
        return [*self.carries, *[(own, first + replay * stride, size) for own, size, first, stride in self.feeds]]

    def after(self, replay: int) -> list[Move]:
        return [*self.saves, *[(first + replay * stride, own, size) for own, size, first, stride in self.results]]

    def numbers_after(self, values: list[Any]) -> list[Any]:
        return [own if at is None else values[at] for at, own in self.numbers]


class Broken(Exception):
    """A call's outputs are not like its inputs."""


class Chain:
    """The first outputs are the next call's `leaves`, position for position. Any further inputs come from elsewhere."""

    def __init__(
        self,
        inputs: list[Region],
        outputs: Template,
        effects: Effects,
        tape: Tape,
        leaves: list[Any],
        number_positions: list[int],
        may_write: Callable[[int], bool],
    ) -> None:
        self._inputs, self._outputs, self._effects = inputs, outputs, effects
        self._carries: list[Copy] = []
        #: The inputs that come back in their places, and for those that are another's array next time, that other.
        self._staying: list[int] = []
        self._trades: dict[int, int] = {}
        self._own = [number for number, region in enumerate(inputs) if region.members[0].position < len(leaves)]
        for number in self._own:
            self._link(number, leaves)
        sources = [*self._trades.values(), *self._staying]
        #: Of the arrays that trade places, the inputs that a call may change.
        self._written = set(filter(may_write, {*self._trades, *self._traded}))
        # An array that drops out of the state would have to be given its last change at that very step.
        if len(set(sources)) < len(sources) or any(self._origin(one, len(inputs)) is None for one in self._written):
            raise Broken
        copied = {own.position for region in inputs for own in region.members}
        self._numbers: list[tuple[int | None, Any]] = []
        for position, leaf in enumerate(leaves):
            line, constant = outputs.lines.get(position), outputs.constants[position]
            if position in number_positions:
                self._numbers.append((line, constant))
                if type(constant if line is None else tape.values[line]) is not type(leaf):
                    raise Broken
            elif position not in copied and (line is not None or trees.comparable(constant) != trees.comparable(leaf)):
                raise Broken

    def _link(self, number: int, leaves: list[Any]) -> None:
        outputs, region = self._outputs, self._inputs[number]
        first = region.members[0].position
        if any(own.position >= len(leaves) for own in region.members):
            raise Broken
        if all(outputs.passed.get(own.position) == own.position for own in region.members):
            self._staying.append(number)
        elif first in outputs.passed:
            others = (other for other in self._own if self._inputs[other].members[0].position == outputs.passed[first])
            other = next(others, None)
            if other is None or not _are_alike(region, self._inputs[other]):
                raise Broken
            self._trades[number] = other
        else:
            source = next((one for one in outputs.regions if one.members[0].position == first), None)
            # One array under two names is one member of an output, but two of an input.
            distinct = tuple(own for own in region.members if own.position not in outputs.repeats)
            repeats = [own.position for own in region.members if own.position in outputs.repeats]
            if source is None or source.layout != region._replace(members=distinct).layout:
                raise Broken
            if any(leaves[position] is not leaves[outputs.repeats[position]] for position in repeats):
                raise Broken
            self._carries.append((region.start, source.start, region.size))

    @property
    def _traded(self) -> set[int]:
        return set(self._trades.values())

    @functools.cached_property
    def _spares(self) -> dict[int, Region]:
        """Moves run at once, so an input that goes to another's place goes by way of a spare."""
        return {number: self._inputs[number].allocate_twin() for number in sorted(self._traded)}

    def _origin(self, number: int, replays: int) -> int | None:
        """The input of the first replay whose array is this input that many replays later, unless it is a new one."""
        path = [number]
        while len(path) <= replays:
            if path[-1] not in self._trades:
                return None
            if self._trades[path[-1]] == number:
                return path[replays % len(path)]
            path.append(self._trades[path[-1]])
        return path[-1]

    def allows(self, starts: list[int]) -> bool:
        """Whether the caller's arrays, at `starts`, are also apart in the places that they will come to."""
        return all(
            self._effects.are_apart(
                self._inputs, [self._start_of(number, replays, starts) for number in range(len(starts))]
            )
            for replays in range(1, len(self._trades) + 1)
        )

    def _start_of(self, number: int, replays: int, starts: list[int]) -> int:
        is_callers = number in self._staying or number not in self._own
        origin = number if is_callers else self._origin(number, replays)
        return self._inputs[number].start if origin is None else starts[origin]

    def following(self) -> Following:
        inputs, needed = self._inputs, {*self._effects.read, *self._traded}
        wanted = {inputs[number].start for number in needed}
        traded = [(inputs[to].start, self._spares[other].start, inputs[to].size) for to, other in self._trades.items()]
        saves = [(spare.start, inputs[number].start, spare.size) for number, spare in self._spares.items()]
        return Following([copy for copy in (*self._carries, *traded) if copy[0] in wanted], saves, self._numbers)

    def unread(self, starts: list[int]) -> list[Move]:
        """Copies in the arrays that the first replay only passes on."""
        numbers = self._traded.difference(self._effects.read)
        return [(self._inputs[number].start, starts[number], self._inputs[number].size) for number in numbers]

    def ending(self, starts: list[int], given: list[Any], replays: int) -> tuple[list[Any], list[Move]]:
        """The leaves that the last replay stands for, if it came `replays` after the first, and the moves that fill them."""
        inputs, leaves, written = self._inputs, list(given), self._effects.written
        moves: list[Move] = [
            (starts[one], inputs[one].start, inputs[one].size) for one in self._staying if one in written
        ]
        for number, spare in self._spares.items():
            position, origin = inputs[number].members[0].position, self._origin(number, replays)
            if origin is None:
                twin = spare.allocate_twin()
                leaves[position] = twin.views()[position]
                moves.append((twin.start, spare.start, spare.size))
            else:
                leaves[position] = given[inputs[origin].members[0].position]
                moves += [(starts[origin], spare.start, spare.size)] * self._is_ever_written(number)
        return leaves, moves

    def _is_ever_written(self, number: int) -> bool:
        return any(self._origin(number, replays) in self._written for replays in range(len(self._inputs)))


def _are_alike(one: Region, other: Region) -> bool:
    def outline(region: Region) -> object:
        arrays = [(own.framework, own.array.shape, own.array.strides, own.array.dtype) for own in region.members]
        return arrays, region.start % ALIGNMENT

    return len(one.members) == 1 and outline(one) == outline(other)
