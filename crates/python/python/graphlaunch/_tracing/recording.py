"""The graphs of one captured call, and how a replay gets its arguments in and its results out."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from .. import _frameworks
from .._errors import Error
from .._lifting.switch import Lifting
from . import trees
from .call import Call, shares_memory
from .chain import Broken, Chain, Following
from .effects import Effects
from .interrupts import Interrupts
from .regions import Region
from .session import Move, Segment, Session
from .template import Template

if TYPE_CHECKING:
    from .capture import CapturedCall
    from .reach import Snapshot
    from .slots import Slot

#: About a tenth of a second of small kernels.
_NODES_BETWEEN_INTERRUPTS = 100_000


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
        moves: list[Move] = []
        for region in self._arguments.regions:
            first = region.members[0]
            moves.append((region.start, first.framework.address(passed[first.position]) - first.offset, region.size))
        session.move(moves)
        return passed, result

    def expect(
        self, structure: trees.Structure, results: list[Any], twins: list[Region], echoes: dict[int, int]
    ) -> None:
        self._expected, self._twins, self._echoes = (structure, _signatures(results)), twins, echoes

    def store(self, session: Session, passed: list[Any], result: Any) -> None:
        """Copies the results to where the next graph reads them."""
        results: list[Any] = []
        moves: list[Move] = []
        is_alike = (trees.flatten(result, results, _always), _signatures(results)) == self._expected
        for twin in self._twins if is_alike else ():
            starts = {own.framework.address(results[own.position]) - own.offset for own in twin.members}
            is_alike = is_alike and len(starts) == 1
            moves.append((twin.start, starts.pop(), twin.size))
        if not is_alike:
            self._fail("other shapes or types than", "Pad its results to one shape, or call it outside")
        echoes = {place: n for place, leaf in enumerate(results) for n, own in enumerate(passed) if own is leaf}
        if echoes != self._echoes or (self.is_users and shares_memory(results, passed)):
            self._fail("its argument, or a view of it, in other places than", "Have it always return a new array, as `clone` does")
        session.move(moves)

    def _fail(self, what: str, remedy: str) -> None:
        raise Error(
            f"`{self.function.__qualname__}` has returned {what} when the call around it was recorded, so that call "
            f"has stopped half-way. {remedy}"
        )


def _always(_: object) -> bool:
    return True


def _signatures(leaves: list[Any]) -> list[object]:
    return [own.signature(leaf) if (own := _frameworks.owner_of(leaf)) else type(leaf) for leaf in leaves]


class Recording:
    """It holds all that its graphs use."""

    def __init__(
        self, call: CapturedCall, watched: Call, snapshot: Snapshot, outputs: Template, rebound: dict[int, Slot]
    ) -> None:
        self.session, self.trace, self.tape, self.inputs = call.session, call.trace, call.tape, call.inputs
        self.watched, self.snapshot, self.outputs = watched, snapshot, outputs
        self.effects, self.outside = Effects(call, snapshot), call.outside
        #: The moving variables that it binds anew, by their numbers.
        self._rebound = list(rebound.items())
        self._unflatten = trees.builder_of(outputs.structure)
        self._reads = [(number, call.inputs[number].start, call.inputs[number].size) for number in self.effects.read]
        self._is_one_graph = len(call.parts) == 1 and isinstance(call.parts[0], Segment)
        #: Lifting puts other graphs into this list.
        self._parts, self._tables = call.parts, call.table_addresses
        self.lifting = Lifting(call, [region.members[0].array for region in outputs.regions])
        self._dependencies = call.dependencies
        self._held = call.held, call.tables, call.kept
        self.size = sum(region.size for region in (*call.inputs, *call.held))
        #: Only a capture shows all that such a call does, so only captures can be compared with it.
        self.needs_capture = bool(call.trace.launches or call.tape.values or call.indexes_by_array)
        #: The replays since a real call agreed, and how many there may be before the next.
        self.unaudited = self.audit_interval = self.replays = 0
        #: Set if a call's outputs can be the inputs of the next.
        self.chain: Chain | None = None
        self._carry: Segment | None = None

    @property
    def graphs(self) -> int:
        return sum(not isinstance(part, Break) for part in self._parts)

    def holds(self) -> bool:
        for probe, answer in self._dependencies.items():
            if probe() != answer:
                return False
        return self.snapshot.holds()

    def link(self, leaves: list[Any], number_positions: list[int]) -> None:
        """Prepares for a loop, in which the first outputs are the next `leaves`, position for position."""
        with contextlib.suppress(Broken):
            self.chain = Chain(self.inputs, self.outputs, self.effects, self.tape, leaves, number_positions, self.may_write)

    def may_write(self, number: int) -> bool:
        """Whether a call may change this input. Where the trace does not tell, the journal may."""
        return number in self.effects.written and self.lifting.may_write(self.inputs[number].start)

    def flag_address(self) -> int | None:
        """Where a replay leaves its last output, unless that is no array."""
        last = len(self.outputs.constants) - 1
        return next((one.start for one in self.outputs.regions if one.members[0].position == last), None)

    def replay(self, starts: list[int], values: list[Any], table: bytes, given: list[Any]) -> Any:
        """Stands for a call whose leaves are `given`, and gives its result."""
        self.session.enter()
        after = self.copies_back(starts, self.effects.written) if self.effects.written else []
        leaves = self.outputs.blank_leaves(after, values, given)
        self._launch(self._copies_in(starts), values, table, after)
        return self.deliver(leaves)

    def begin_loop(self, starts: list[int], values: list[Any], table: bytes) -> None:
        """A replay that leaves its outputs where they are, for `follow`."""
        self.session.enter()
        self._launch(self._copies_in(starts), values, table, self.copies_back(starts, self.effects.written))

    def deliver(self, leaves: list[Any]) -> Any:
        """Binds the moving variables to their part of the outputs, and gives the result."""
        self.session.leave()
        bound, result = self._unflatten(leaves)
        for number, slot in self._rebound:
            slot.set(bound[number])
        return result

    def _copies_in(self, starts: list[int]) -> list[Move]:
        return [(to, starts[number], size) for number, to, size in self._reads]

    def copies_back(self, starts: list[int], numbers: Sequence[int]) -> list[Move]:
        return [(starts[number], self.inputs[number].start, self.inputs[number].size) for number in numbers]

    def _launch(self, before: list[Move], values: list[Any], table: bytes, after: list[Move]) -> None:
        session = self.session
        if self._tables:
            before = before + [(address, table) for address in self._tables]
        for number, part in enumerate(self._parts):
            if isinstance(part, Segment):
                last = after if self._is_one_graph else []
                if self.lifting.is_pending:
                    self.lifting.launch(number, before, last)
                else:
                    session.launch(part, before, last)
                if self._is_one_graph:
                    return
                before = []
                continue
            session.move(before)
            before = []
            part.store(session, *part.call(session, values))
            if part.is_users and part is not self._parts[-1] and not self.snapshot.holds():
                raise Error(
                    f"`{part.function.__qualname__}` has changed `{self.snapshot.changes()[0].path}`, which the rest "
                    "of the call may use, so that call has stopped half-way. Return an array instead"
                )
        session.move(after)

    def follow(
        self,
        following: Following,
        values: list[Any],
        most: int,
        done: Callable[[int], None],
        interrupts: Interrupts,
    ) -> None:
        """After a replay, makes up to `most` more, each from the outputs of the last, and updates `values`.

        It stops once the flag is set, or `interrupts` has one. It tells `done` of each.
        """
        session, flag, made = self.session, following.flag, 0
        session.move(following.after(0))
        while made < most and not interrupts and (flag is None or session.download(flag, 1) == b"\0"):
            count = self._follow_at_once(following, values, made + 1, most - made) if self._is_one_graph else 0
            if not count:
                step = self.tape.evaluate(following.numbers_after(values))
                if step is None:
                    return
                self._launch(following.before(made + 1), *step, following.after(made + 1))
                values[:], count = step[0], 1
            done(count)
            made += count

    def _follow_at_once(self, following: Following, values: list[Any], replay: int, most: int) -> int:
        """Makes many replays as tiles or as a batch, if it can. Gives their number."""
        if count := self.lifting.leap(following, values, replay, most):
            return count
        (only,) = self._parts
        assert isinstance(only, Segment)
        is_uniform = not (values or following.saves or following.feeds) and following.flag is None
        if not (is_uniform and self.lifting.is_done_without_tiles and self.session.is_worth_batching(only, most)):
            return 0
        if following.carries and self._carry is None:
            self._carry = self.session.capture_moves([*following.carries])
        count = min(most, max(_NODES_BETWEEN_INTERRUPTS // len(only.nodes), 1))
        self.session.repeat([self._carry, only] if self._carry else [only], count)
        return count
