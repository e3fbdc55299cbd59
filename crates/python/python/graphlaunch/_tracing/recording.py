"""The graphs of one captured call, and how a replay gets its arguments in and its results out."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .. import _frameworks
from .._errors import Error
from . import trees
from .numbers import Number
from .regions import Ranges, Region, regions_of
from .session import Segment, Session
from .trace import Storage, storages_in

if TYPE_CHECKING:
    from .call import Call
    from .capture import CapturedCall
    from .reach import Snapshot

#: About a tenth of a second of small kernels.
_NODES_BETWEEN_INTERRUPTS = 100_000


class Template:
    """Makes a tree like one that a captured call had, with copies of the arrays that lie in `copied`.

    What lies in one of `inputs` stands for the caller's own array instead, or for a view of it.
    """

    def __init__(
        self,
        structure: trees.Structure,
        leaves: list[Any],
        copied: Ranges,
        inputs: Sequence[Region] = (),
        given: Sequence[Any] = (),
    ) -> None:
        self.structure, self.constants = structure, list(leaves)
        #: By a leaf's position: its line on the tape, or the position of the input that it is.
        self.lines: dict[int, int] = {}
        self.passed: dict[int, int] = {}
        self._views: list[tuple[int, int, int, _frameworks.Framework, _frameworks.Array]] = []
        #: The first position of an array that appears again.
        self.repeats: dict[int, int] = {}
        firsts: dict[int, int] = {}
        members = {id(given[own.position]): own.position for region in inputs for own in region.members}
        for position, leaf in enumerate(leaves):
            framework = _frameworks.owner_of(leaf)
            array = framework and framework.describe(leaf)
            if type(leaf) is Number:
                self.lines[position] = leaf.line
            elif not framework or not array or (array.size and not copied.overlap(array.span[0])):
                continue
            elif id(leaf) in members:
                self.passed[position] = members[id(leaf)]
            elif region := next((one for one in inputs if 0 <= array.address - one.start < one.size), None):
                first = region.members[0]
                self._views.append((position, first.position, array.address - first.array.address, framework, array))
            elif firsts.setdefault(id(leaf), position) != position:
                self.repeats[position] = firsts[id(leaf)]
            self.constants[position] = None
        self.regions = regions_of(leaves, firsts.values())
        # A framework copies plain arrays quickest, and many at once.
        self._dense: dict[_frameworks.Framework, tuple[list[int], list[Any]]] = {}
        self._others = [one for one in self.regions if len(one.members) > 1 or not one.members[0].array.is_dense]
        for region in self.regions:
            if not any(region is other for other in self._others):
                member = region.members[0]
                positions, arrays = self._dense.setdefault(member.framework, ([], []))
                positions.append(member.position)
                arrays.append(member.framework.view(member.array))

    def leaves(self, session: Session, values: Sequence[Any], given: Sequence[Any] = ()) -> list[Any]:
        leaves = self.constants.copy()
        for framework, (positions, arrays) in self._dense.items():
            for position, copy in zip(positions, framework.duplicate(arrays, session), strict=True):
                leaves[position] = copy
        for region in self._others:
            twin = region.allocate_twin()
            session.copy(twin.start, region.start, region.size)
            for position, view in twin.views().items():
                leaves[position] = view
        for position, source, distance, framework, array in self._views:
            own = framework.describe(given[source])
            assert own is not None
            place = array._replace(base=own.base, size=own.size, offset=own.offset + distance, owner=own.owner)
            leaves[position] = framework.view(place)
        for position, source in self.passed.items():
            leaves[position] = given[source]
        for position, line in self.lines.items():
            leaves[position] = values[line]
        for position, first in self.repeats.items():
            leaves[position] = leaves[first]
        return leaves


class Break:
    """A function that runs between two graphs."""

    def __init__(self, function: Any, arguments: Template, is_users: bool) -> None:
        self.function, self.is_users, self._arguments = function, is_users, arguments

    def call(self, session: Session, values: Sequence[Any]) -> tuple[list[Any], Any]:
        passed = self._arguments.leaves(session, values)
        arguments, keywords = trees.unflatten(self._arguments.structure, iter(passed))
        session.leave()
        result = self.function(*arguments, **keywords)
        session.enter()
        for region in self._arguments.regions:
            first = region.members[0]
            session.copy(region.start, first.framework.address(passed[first.position]) - first.offset, region.size)
        return passed, result

    def expect(
        self, structure: trees.Structure, results: list[Any], twins: list[Region], echoes: dict[int, int]
    ) -> None:
        self._expected, self._twins, self._echoes = (structure, _signatures(results)), twins, echoes

    def store(self, session: Session, passed: list[Any], result: Any) -> None:
        """Copies the results to where the next graph reads them."""
        results: list[Any] = []
        is_alike = (trees.flatten(result, results, _always), _signatures(results)) == self._expected
        is_alike = is_alike and all(results[place] is passed[number] for place, number in self._echoes.items())
        for twin in self._twins if is_alike else ():
            starts = {own.framework.address(results[own.position]) - own.offset for own in twin.members}
            is_alike = is_alike and len(starts) == 1
            if is_alike:
                session.copy(twin.start, starts.pop(), twin.size)
        if not is_alike:
            raise Error(
                f"`{self.function.__qualname__}` has returned other shapes or types than when the call around it was "
                "recorded, so that call has stopped half-way. Pad its results to one shape, or call it outside"
            )


def _always(_: object) -> bool:
    return True


def _signatures(leaves: list[Any]) -> list[object]:
    return [own.signature(leaf) if (own := _frameworks.owner_of(leaf)) else type(leaf) for leaf in leaves]


class Effects:
    """Which inputs a call reads and writes, and what else they must not overlap if copies are to stand for them."""

    def __init__(self, call: Call, snapshot: Snapshot) -> None:
        operators, every = call.trace.operators, range(len(call.inputs))
        blocks = {array.base: array for array in snapshot.arrays.values()} | call.outside
        is_seen = all(own.framework.has_operators for region in call.inputs for own in region.members)
        if call.trace.launches or not is_seen:
            self.read = self.written = list(every)
            shared = list(blocks.values())
        else:
            used = {storage for one in operators for storage in storages_in((one.arguments, one.keywords))}
            changed = {storage for one in operators for storage in one.writes}
            self.read = [number for number in every if Storage("input", number) in used]
            self.written = [number for number in every if Storage("input", number) in changed]
            shared = [own for base, own in call.outside.items() if self.written or Storage("outside", base) in changed]
        self._shared = Ranges((array.base, array.base + array.size) for array in shared)

    def allow(self, inputs: Sequence[Region], leaves: list[Any]) -> list[int] | None:
        """Where each region starts among these leaves, unless they overlap in another way than `inputs` do."""
        starts = []
        for region in inputs:
            first = region.members[0]
            start = first.framework.address(leaves[first.position]) - first.offset
            for own in region.members[1:]:
                if own.framework.address(leaves[own.position]) - own.offset != start:
                    return None
            starts.append(start)
        if self._shared and any(self._shared.overlap(starts[number], inputs[number].size) for number in self.read):
            return None
        for number in self.written:
            start, end = starts[number], starts[number] + inputs[number].size
            if sum(other < end and start < other + own.size for other, own in zip(starts, inputs, strict=True)) > 1:
                return None
        return starts


class Recording:
    """It holds all that its graphs use."""

    def __init__(
        self, call: CapturedCall, watched: Call, snapshot: Snapshot, outputs: Template, rebound: list[int]
    ) -> None:
        self.session, self.trace, self.tape, self.inputs = call.session, call.trace, call.tape, call.inputs
        self.watched, self.snapshot, self.outputs = watched, snapshot, outputs
        self.effects, self.outside = Effects(call, snapshot), call.outside
        #: The numbers of the moving variables that it binds anew.
        self.rebound = rebound
        self._parts, self._tables = call.parts, call.table_addresses
        self._dependencies = call.dependencies
        self._held = call.held, call.tables, call.kept
        self.size = sum(region.size for region in (*call.inputs, *call.held))
        #: Only a capture shows all that such a call does, so only captures can be compared with it.
        self.needs_capture = bool(call.trace.launches or call.tape.values or call.indexes_by_array)
        #: The replays since a real call agreed, and how many there may be before the next.
        self.unaudited = self.audit_interval = self.replays = 0
        #: Where the next call's numbers come from, if its inputs are this call's outputs.
        self._next_values: list[tuple[int | None, Any]] | None = None
        self._carries: list[tuple[int, int, int]] = []
        self._staying: list[int] = []
        self._carry: Segment | None = None

    @property
    def graphs(self) -> int:
        return sum(not isinstance(part, Break) for part in self._parts)

    @property
    def can_follow_itself(self) -> bool:
        return self._next_values is not None

    def holds(self) -> bool:
        for probe, answer in self._dependencies.items():
            if probe() != answer:
                return False
        return self.snapshot.holds()

    def link(self, leaves: list[Any], number_positions: list[int]) -> None:
        """Prepares for a loop, in which the first outputs are the next `leaves`, position for position."""
        outputs = self.outputs
        made = {region.members[0].position: region for region in outputs.regions}
        copied = {own.position for region in self.inputs for own in region.members}
        carries, staying = [], []
        for number, region in enumerate(self.inputs):
            source = made.get(region.members[0].position)
            # One array under two names is one member of an output, but two of an input.
            distinct = tuple(own for own in region.members if own.position not in outputs.repeats)
            repeats = [own.position for own in region.members if own.position in outputs.repeats]
            if all(outputs.passed.get(own.position) == own.position for own in region.members):
                staying.append(number)
            elif source is None or source.layout != region._replace(members=distinct).layout:
                return
            elif any(leaves[position] is not leaves[outputs.repeats[position]] for position in repeats):
                return
            elif number in self.effects.read:
                carries.append((region.start, source.start, region.size))
        values = []
        for position, leaf in enumerate(leaves):
            line, constant = outputs.lines.get(position), outputs.constants[position]
            if position in number_positions:
                values.append((line, constant))
                if type(constant if line is None else self.tape.values[line]) is not type(leaf):
                    return
            elif position not in copied and (line is not None or trees.comparable(constant) != trees.comparable(leaf)):
                return
        self._next_values, self._carries, self._staying = values, carries, staying

    def replay(self, starts: list[int], values: list[Any], table: bytes) -> None:
        session, inputs = self.session, self.inputs
        session.enter()
        for number in self.effects.read:
            session.copy(inputs[number].start, starts[number], inputs[number].size)
        self._launch(values, table)
        if self.effects.written:
            self.write_back(starts, self.effects.written)

    def write_back(self, starts: list[int], numbers: Sequence[int]) -> None:
        for number in numbers:
            self.session.copy(starts[number], self.inputs[number].start, self.inputs[number].size)

    def _launch(self, values: list[Any], table: bytes) -> None:
        session = self.session
        for address in self._tables:
            session.upload(address, table)
        for part in self._parts:
            if type(part) is not Break:
                session.launch(part)  # type: ignore[arg-type]
                continue
            part.store(session, *part.call(session, values))
            if part.is_users and part is not self._parts[-1] and not self.snapshot.holds():
                raise Error(
                    f"`{part.function.__qualname__}` has changed `{self.snapshot.changes()[0].path}`, which the rest "
                    "of the call may use, so that call has stopped half-way. Return an array instead"
                )

    def follow(
        self, starts: list[int], values: list[Any], most: int, done: Callable[[int], None], flag: int | None
    ) -> None:
        """After a replay, makes up to `most` more, each from the outputs of the last, and updates `values`.

        It stops once the output at position `flag` is set. It tells `done` of each, even if it is interrupted.
        """
        assert self._next_values is not None
        session, parts = self.session, self._parts
        if self._carries and self._carry is None:
            self._carry = session.capture_copies(self._carries)
        carry = [self._carry] if self._carry else []
        address = next((one.start for one in self.outputs.regions if one.members[0].position == flag), None)
        only = parts[0] if len(parts) == 1 and not values and address is None else None
        try:
            with _deferring_interrupts() as interrupts:
                if isinstance(only, Segment) and session.is_worth_batching(only, most):
                    while most and not interrupts:
                        count = min(most, _NODES_BETWEEN_INTERRUPTS // len(only.nodes))
                        session.repeat([*carry, only], count)
                        done(count)
                        most -= count
                for _ in range(most):
                    if interrupts or (address is not None and session.download(address, 1) != b"\0"):
                        return
                    step = self.tape.evaluate([own if at is None else values[at] for at, own in self._next_values])
                    if step is None:
                        return
                    for segment in carry:
                        session.launch(segment)
                    self._launch(*step)
                    values[:] = step[0]
                    done(1)
        finally:
            self.write_back(starts, [number for number in self._staying if number in self.effects.written])


@contextlib.contextmanager
def _deferring_interrupts() -> Iterator[list[object]]:
    """Keeps Ctrl-C from coming between a launch and the count of it. A second one is not held back."""
    heard: list[Any] = []
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield heard
        return
    signal.signal(signal.SIGINT, lambda *details: handler(*details) if heard else heard.append(details))
    try:
        yield heard
    finally:
        signal.signal(signal.SIGINT, handler)
        if heard:
            handler(*heard[0])
