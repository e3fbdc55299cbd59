"""Runs two forms from the same memory, compares what they leave, and puts the memory back."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from . import scalars
from .journal import Unfit
from .machine import Machine
from .program import Program

#: The forms are timed this often, or less once that has taken this many seconds.
MOST_ROUNDS, _ENOUGH_SECONDS = 12, 0.1

Work = Callable[[], object]


class Span(NamedTuple):
    address: int
    size: int
    type: str


def spans_of(program: Program, blocks: Sequence[int]) -> list[Span]:
    frames = [program.frames[block] for block in blocks]
    return [Span(program.blocks[one.block].address + one.span[0], one.size * one.item_size, one.type) for one in frames]


class Timing(NamedTuple):
    """The seconds of the two forms."""

    ours: float
    theirs: float
    #: Whether others kept the GPU or the host so busy that the times mean little.
    is_disturbed: bool

    @property
    def is_won(self) -> bool:
        """Ours has fewer launches, so it gets the benefit of the doubt."""
        return self.ours <= self.theirs or self.is_disturbed


class Trial:
    """The copies are on the host, so that they do not add to the GPU's peak. It may take a `share` of the usual time."""

    def __init__(
        self,
        machine: Machine,
        changed: list[Span],
        compared: list[Span],
        generators: Sequence[Any] = (),
        share: float = 1,
    ) -> None:
        self._machine, self._changed, self._compared, self._share = machine, changed, compared, share
        self._before, self._positions = self._read(changed), [(one, one.get_state()) for one in generators]

    def _read(self, spans: list[Span]) -> list[bytes]:
        return [self._machine.session.download(address, size) for address, size, _ in spans]

    @contextlib.contextmanager
    def _restoring(self) -> Iterator[None]:
        try:
            yield
        finally:
            for span, contents in zip(self._changed, self._before, strict=True):
                self._machine.session.upload(span.address, contents)
            for generator, position in self._positions:
                generator.set_state(position)

    def _outcome(self, work: Work) -> list[bytes]:
        with self._restoring():
            work()
            return self._read(self._compared)

    def compare(self, ours: Work, theirs: Work) -> Timing:
        """Raises unless both leave the same bits.

        Each run starts afresh, since a step too many could take an index out of its range.
        """
        types = [span.type for span in self._compared]
        if not all(map(scalars.same_bits, self._outcome(ours), self._outcome(theirs), types)):
            raise Unfit("other kernels gave other bits on its data")
        # They take turns, and the quickest counts, since others may be using the GPU too.
        times: dict[Work, list[float]] = {theirs: [], ours: []}
        start, busy = time.perf_counter(), list[bool]()
        for made in range(MOST_ROUNDS):
            if made >= 2 and time.perf_counter() - start > _ENOUGH_SECONDS * self._share:
                break
            for work, own in times.items():
                with self._restoring():
                    own.append(self._machine.seconds(work))
            busy.append(self._machine.is_busy())
        return Timing(min(times[ours]), min(times[theirs]), 2 * sum(busy) >= len(busy))
