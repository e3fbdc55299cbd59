"""A function's recordings, by the kind of call, within bounds on their number and their memory."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

from . import call as real
from . import trees
from .inputs import Given
from .obstacles import Obstacle
from .reach import Snapshot
from .recording import Recording
from .session import Session

#: The kinds of call that are remembered, those among them that hold an object of the caller's, and their recordings.
_MOST_KINDS, _MOST_WITH_OBJECTS, _MOST_VARIANTS = 256, 8, 4
#: The pool and the copies of inputs. Beyond this, all recordings are dropped.
_MOST_BYTES = 8 << 30
#: A recording with fewer replays was wasted. After this many more of those than of the others, learning stops.
FEW_REPLAYS, _MOST_WASTED = 8, 16
#: The latest kinds whose guards a new one tries to share.
_MOST_NEIGHBOURS = 12


@dataclasses.dataclass
class Kind:
    """The calls that have one key."""

    #: The leaves that the key names by their identity.
    held: list[Any]
    recordings: list[Recording] = dataclasses.field(default_factory=list)
    #: A call that left Python as it found it, and a capture that waits for a second to agree with.
    watched: tuple[real.Call, Snapshot] | None = None
    candidate: Recording | None = None
    attempts: int = 0
    obstructed: int = 0
    obstacles: list[Obstacle] = dataclasses.field(default_factory=list)
    refusal: list[Obstacle] | None = None


class Kinds:
    def __init__(self) -> None:
        self._wasted = 0
        self._by_key: collections.OrderedDict[tuple[Any, ...], Kind] = collections.OrderedDict()
        #: The owner of the pool that new recordings share.
        self.session: Session | None = None

    @property
    def recordings(self) -> list[Recording]:
        return [recording for kind in self._by_key.values() for recording in kind.recordings]

    @property
    def refusals(self) -> list[Obstacle]:
        return [obstacle for kind in self._by_key.values() for obstacle in kind.refusal or ()]

    @property
    def is_thrashing(self) -> bool:
        return self._wasted > _MOST_WASTED

    def latest_snapshots(self) -> Iterator[Snapshot]:
        for kind in list(itertools.islice(reversed(self._by_key.values()), _MOST_NEIGHBOURS)):
            if kind.watched or kind.recordings:
                yield kind.watched[1] if kind.watched else kind.recordings[0].snapshot

    def use(self, key: tuple[Any, ...]) -> Kind | None:
        if kind := self._by_key.get(key):
            self._by_key.move_to_end(key)
        return kind

    def add(self, given: Given) -> Kind:
        passed = {*given.arrays, *given.numbers}
        held = [leaf for place, leaf in enumerate(given.leaves) if place not in passed]
        kind = self._by_key[given.key] = Kind([leaf for leaf in held if type(leaf) not in trees.ATOMS])
        if len(self._by_key) > _MOST_KINDS:
            self._drop(next(iter(self._by_key)))
        # A new cache for each request must not pile up.
        if _objects_of(kind):
            groups: dict[object, list[tuple[Any, ...]]] = {}
            for key, other in self._by_key.items():
                if objects := _objects_of(other):
                    groups.setdefault(objects, []).append(key)
            for key in next(iter(groups.values())) if len(groups) > _MOST_WITH_OBJECTS else ():
                self._drop(key)
        return kind

    def keep(self, kind: Kind, recording: Recording) -> None:
        pool = sum(end - start for start, end in recording.session.pool_ranges())
        others = self.recordings
        if others and pool + sum(one.size for one in (recording, *others)) > _MOST_BYTES:
            # A pool never shrinks, so all that share it go together.
            for other in others:
                self.note_dropped([other])
            self.forget_recordings()
            return
        kind.recordings.insert(0, recording)
        if len(kind.recordings) > _MOST_VARIANTS:
            self.note_dropped([kind.recordings.pop()])

    def drop_all_like(self, given: Given, *, is_waste: bool) -> None:
        """Drops the kinds whose inputs have the structure of `given`."""
        for key in [key for key in self._by_key if key[0] == given.structure]:
            self._drop(key) if is_waste else self._by_key.pop(key)

    def _drop(self, key: tuple[Any, ...]) -> None:
        kind = self._by_key.pop(key)
        self.note_dropped(kind.recordings, was_tried=kind.attempts > 0)

    def note_dropped(self, recordings: list[Recording], *, was_tried: bool = True) -> None:
        if self.session:
            self.session.settle()
        if any(recording.replays >= FEW_REPLAYS for recording in recordings):
            self._wasted = max(self._wasted - 1, 0)
        elif recordings or was_tried:
            self._wasted += 1

    def forget_recordings(self) -> None:
        if self.session:
            self.session.settle()
        self.session = None
        for kind in self._by_key.values():
            kind.recordings, kind.candidate = [], None

    def clear(self) -> None:
        self.forget_recordings()
        self._by_key.clear()


def _objects_of(kind: Kind) -> tuple[int, ...]:
    return tuple(id(leaf) for leaf in kind.held if trees.can_be_rebuilt(type(leaf)))  # type: ignore[arg-type]
