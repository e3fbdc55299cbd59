"""A real call whose work is queued into graphs. Each graph is launched as it ends, so the call has its effect."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import struct
import sys
from collections.abc import Callable, Iterator
from typing import Any

from .. import _frameworks
from .._frameworks import Framework
from .._lifting import switch
from .._lifting.journal import Journal, Moment
from . import numbers, trees
from .call import Call, unfit_result
from .constants import Question
from .obstacles import READS_BACK, Obstacle
from .recording import Break
from .regions import Ranges, Region, regions_of
from .session import Ruined, Segment, Session
from .template import Template
from .trace import UNNAMED, Launch, Operand, Storage, storages_in


class CapturedCall(Call):
    """`watched` is an eager call just like it, and `values` are the numbers that change."""

    def __init__(
        self,
        session: Session,
        inputs: list[Region],
        known: dict[int, object],
        watched: Call,
        values: list[Any],
        *,
        finds_code: bool,
    ) -> None:
        super().__init__(inputs, known, finds_code=finds_code)
        self.session, self.indexes_by_array = session, watched.indexes_by_array
        self._generators, self.draws = watched.generators, watched.draws
        self.draws_unseen, self._answers = watched.draws_unseen, iter(watched.constants.answers)
        self.journal = Journal(self._now) if finds_code and switch.is_on() else None
        self.parts: list[Segment | Break] = []
        self.tape = numbers.Tape(values, self._table_entry)
        self.tables = {one: one.allocate(numbers.TABLE_SIZE, session.ordinal) for one in session.frameworks if values}
        for framework in self.tables:
            framework.prepare_for_numbers(session.ordinal)
        #: Whether anything has run, so that the call can no longer be made again from its start.
        self.has_run = False
        #: Memory that the graphs use, beside their pool and their inputs.
        self.held: list[Region] = []
        #: What keeps alive the arguments of launches that no operator made.
        self.kept: list[object] = []
        self._ruin: Ruined | None = None
        self._accounted: set[int] = set()
        self._unaccounted: list[tuple[str, str, list[bytes]]] = []
        self._table_users: set[Framework] = set()

    def _table_entry(self, framework: Framework, offset: int, code: str) -> Any:
        if not self.is_capturing or self.is_paused or framework not in self.tables:
            return None
        self._table_users.add(framework)
        layout = {"shape": (), "strides": (), "dtype": framework.dtype_of(code), "item_size": struct.calcsize(code)}
        with self.paused():
            return framework.view(self.tables[framework]._replace(offset=offset, **layout))

    @property
    def table_addresses(self) -> list[int]:
        return [self.tables[framework].base for framework in self._table_users]

    def _now(self) -> Moment:
        # Between two captures, all the nodes of the part so far have been queued.
        return len(self.parts), self.session.position() if self.is_capturing else sys.maxsize

    def close(self) -> None:
        self.tape.close()
        if self.journal:
            self.journal.close()

    def begin(self) -> None:
        with self.paused():
            self.session.begin(self._generators)
        self.is_capturing, self._accounted = True, set()

    def end(self, *, is_last: bool = False) -> None:
        """Ends the open graph, if there is one, and launches it."""
        if self._ruin:
            # The user's code may have caught this when it was first raised.
            raise self._ruin
        if not self.is_capturing:
            return
        try:
            self._end(is_last)
        except Ruined as error:
            self._ruin = error
            raise

    def _end(self, is_last: bool) -> None:
        if obstacle := self._misused_view(is_last):
            self.discard()
            raise Ruined(obstacle)
        self.is_capturing = False
        with self.paused():
            segment = self.session.end(draws=self.draws)
            if segment is None:
                return
            self._unaccounted += [node for place, node in enumerate(segment.nodes) if place not in self._accounted]
            self.parts.append(segment)
            table = self.tape.packed(self.tape.values)
            self.has_run = True
            self.session.launch(segment, [(address, table) for address in self.table_addresses], [])
            self.session.leave()

    def discard(self) -> None:
        if self.is_capturing:
            self.is_capturing = False
            with contextlib.suppress(Ruined), self.paused():
                self.session.end(draws=False)

    def obstruct(self, cause: str, remedy: str) -> None:
        super().obstruct(cause, remedy)
        # The rest of the call runs eagerly.
        self.end()
        self.has_run = True

    def read_constant(self, question: Question, read: Callable[[], Any]) -> Any:
        asked, answer = next(self._answers, (None, None))
        # A break or a launch that no operator made may have changed any array.
        is_all_seen = self.is_capturing and not self.has_run and self.session.position() == len(self._accounted)
        if is_all_seen and asked == question:
            return super().read_constant(question, lambda: answer)
        self.obstruct(*READS_BACK)
        return read()

    @contextlib.contextmanager
    def launching(self) -> Iterator[None]:
        first = self.session.position() if self.is_capturing else None
        yield
        if first is not None and self.is_capturing:
            self._accounted.update(range(first, self.session.position()))

    def keep(self, held: object) -> None:
        self.kept.append(held)

    def own_memory(self) -> Ranges:
        """What only this capture uses."""
        regions = [(region.start, region.start + region.size) for region in (*self.inputs, *self.held)]
        tables = [(table.base, table.base + table.size) for table in self.tables.values()]
        return Ranges([*regions, *tables, *self.session.pool_ranges()])

    def _misused_view(self, is_last: bool) -> Obstacle | None:
        """A copy stands for a view only if it is never written or kept, and is not used once its source is written."""
        if not self.copied_views:
            return None
        # What breaks, other launches and the caller do with a row cannot be seen.
        is_all_seen = is_last and self.session.position() == len(self._accounted)
        for first, row, source, site in self.copied_views:
            is_safe, is_outdated = is_all_seen and row not in storages_in(self.trace.results), False
            for operator in self.trace.operators[first:]:
                is_used = is_outdated and row in storages_in((operator.arguments, operator.keywords))
                is_safe = is_safe and not is_used and row not in operator.writes
                is_outdated = is_outdated or source in operator.writes
            if not is_safe:
                cause = "a changing index selects a view that may be kept or written, and a replay has only a copy"
                return Obstacle(cause, "Use `index_select` with an index on the GPU, or assign to `array[index]`", site)
        return None

    def finish_trace(self, own: Ranges) -> None:
        for name, shape, arguments in self._unaccounted:
            defined = [word for one in arguments for word in _defined_words(name, one)]
            words = [None if word >= own.lowest and own.overlap(word) else word for word in defined]
            self.trace.launches.append(Launch(name, shape, tuple(words)))
        self.trace.arithmetic = self.tape.summary()

        # What CuPy or compiled code allocates comes from no operator, and so has been taken for outside memory.
        def renamed(value: Any) -> Any:
            if type(value) is tuple:
                return tuple(map(renamed, value))
            if type(value) is Operand:
                return value._replace(storage=renamed(value.storage))
            is_own = type(value) is Storage and value.origin == "outside" and own.overlap(value.number)
            return UNNAMED if is_own else value

        count = len(self.outside)
        self.outside = {base: array for base, array in self.outside.items() if not own.overlap(base)}
        self.trace.results = renamed(self.trace.results)
        for place, one in enumerate(self.trace.operators if self._unaccounted or len(self.outside) < count else ()):
            parts = {name: renamed(getattr(one, name)) for name in ("arguments", "keywords", "results", "writes")}
            self.trace.operators[place] = dataclasses.replace(one, **parts)

    def _make_break(
        self, function: Any, structure: trees.Structure, leaves: list[Any], given: Any, is_users: bool
    ) -> Any:
        if not self.is_capturing:
            return super()._make_break(function, structure, leaves, given, is_users)
        self.end()
        self.has_run = True
        # The user's function may keep its arguments, so it gets copies.
        template = Template(structure, leaves, self.own_memory() if is_users else Ranges(()))
        part = Break(function, template, is_users)
        passed, result = part.call(self.session, self.tape.values)
        results: list[Any] = []
        returned = trees.flatten(result, results, self.is_temporary)
        if unfit_result(results):
            return result
        # The next graph needs its results at addresses that stay.
        echoes = {place: n for place, leaf in enumerate(results) for n, own in enumerate(passed) if own is leaf}
        arrays = [place for place, leaf in enumerate(results) if _frameworks.owner_of(leaf) and place not in echoes]
        twins = [region.allocate_twin() for region in regions_of(results, arrays)]
        self.held += twins
        part.expect(returned, results, twins, echoes)
        part.store(self.session, passed, result)
        self.parts.append(part)
        views = {place: view for twin in twins for place, view in twin.views().items()}
        views |= {place: leaves[number] for place, number in echoes.items()}
        self.begin()
        return trees.unflatten(returned, (views.get(place, leaf) for place, leaf in enumerate(results)))


def _defined_words(symbol: str, argument: bytes) -> list[int]:
    """An argument in words of 8 bytes, without those that its launcher may have left as it found them."""
    # A C++ struct has padding, and CUB's empty functors have a byte each.
    if symbol.startswith("_Z") and (len(argument) > 8 or (len(argument) == 1 and "cub" in symbol)):
        return []
    words = memoryview(argument + bytes(-len(argument) % 8)).cast("Q").tolist()
    # CuPy's indexer is a size, a shape, and room for the kernel's own index.
    rank = len(words) // 2
    is_indexer = rank and len(words) % 2 and words[0] == math.prod(words[1 : 1 + rank])
    return words[: 1 + rank] if is_indexer else words
