"""Recognises a call like one that was just replayed, in a small part of the time that finding its key takes."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from .. import _frameworks, _native
from . import trees
from .inputs import ALIGNMENT, Given
from .recording import Recording
from .slots import ABSENT, Slot


class Unfit(Exception):
    """The call's inputs are not plain enough for a shortcut."""


class Shortcut:
    """It accepts no call whose key differs from that of `given`, but may turn down one whose key is the same."""

    def __init__(self, recording: Recording, given: Given, slots: list[Slot]) -> None:
        regions = recording.inputs
        members = [region.members[0] for region in regions]
        if len(members) != len(given.arrays) or len({own.framework for own in members}) > 1:
            raise Unfit
        self.recording, self._getters = recording, [slot.get for slot in slots]
        passed = {*given.arrays, *given.numbers}
        leaves = (None if place in passed else (leaf,) for place, leaf in enumerate(given.leaves))
        self._pattern = _pattern(given.structure, leaves)
        self._numbers, self._number_types = given.numbers, [type(given.leaves[place]) for place in given.numbers]
        self._arrays = [(own.position, own.offset) for own in members]
        if members:
            framework, arrays = members[0].framework, [given.leaves[own.position] for own in members]
            self._are_alike, self._address = framework.likeness_test(arrays), framework.address
            self._alignments = [self._address(array) % ALIGNMENT for array in arrays]
        probes = [probe for framework in _frameworks.imported() for probe in framework.state_probes()]
        answers = [part for probe in (*probes, _native.is_forced_plain) for part in (probe, (), probe())]
        self._state = (), (), (), tuple(answers), ABSENT

    def replay(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Gives `ABSENT`, having done nothing, unless the call is one that the recording stands for."""
        values = tuple([get() for get in self._getters]) if self._getters else ()
        leaves = _native.leaves_matching(self._pattern, (values, arguments, keywords))
        if leaves is None:
            return ABSENT
        recording, starts = self.recording, []
        if self._arrays:
            arrays = [leaves[position] for position, _ in self._arrays]
            if not self._are_alike(*arrays):
                return ABSENT
            for array, (_, offset), alignment in zip(arrays, self._arrays, self._alignments, strict=False):
                if (address := self._address(array)) % ALIGNMENT != alignment:
                    return ABSENT
                starts.append(address - offset)
        step: tuple[list[Any], bytes] | None = [], b""
        if self._numbers:
            numbers = [leaves[place] for place in self._numbers]
            is_alike = all(map(operator.is_, map(type, numbers), self._number_types))
            step = recording.tape.evaluate(numbers) if is_alike else None
        if (
            step is None
            or recording.unaudited >= recording.audit_interval
            or not _native.guards_hold(*self._state)
            or not recording.holds()
            or not recording.effects.are_apart(recording.inputs, starts)
            or recording.session.is_inside_capture()
        ):
            return ABSENT
        return recording.replay(starts, *step, leaves)


def _pattern(structure: trees.Structure, leaves: Iterator[object]) -> object:
    """What `_native.leaves_matching` takes."""
    if structure is None:
        return next(leaves)
    kind, keys, _, parts = structure
    if kind not in (tuple, list, dict):
        raise Unfit
    return kind, keys, tuple([_pattern(part, leaves) for part in parts])
