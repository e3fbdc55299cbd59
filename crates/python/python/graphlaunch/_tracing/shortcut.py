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
        self._positions = [own.position for own in members]
        if members:
            framework, arrays = members[0].framework, [given.leaves[own.position] for own in members]
            self._are_alike, self._address = framework.likeness_test(arrays), framework.address
        # Where an input lies does not matter if it is only replaced, as a gradient is.
        used = range(len(members)) if recording.effects.written else recording.effects.read
        self._used = [(number, members[number].offset, self._address(arrays[number]) % ALIGNMENT) for number in used]
        probes = [probe for framework in _frameworks.imported() for probe in framework.state_probes()]
        self._state = _native.Guards([(probe, (), probe()) for probe in (*probes, _native.is_forced_plain)])

    def replay(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """Gives `ABSENT`, having done nothing, unless the call is one that the recording stands for."""
        values = tuple([get() for get in self._getters]) if self._getters else ()
        leaves = _native.leaves_matching(self._pattern, (values, arguments, keywords))
        if leaves is None:
            return ABSENT
        recording, starts = self.recording, [0] * len(self._positions)
        if starts:
            arrays = [leaves[position] for position in self._positions]
            if not self._are_alike(*arrays):
                return ABSENT
            for number, offset, alignment in self._used:
                if (address := self._address(arrays[number])) % ALIGNMENT != alignment:
                    return ABSENT
                starts[number] = address - offset
        step: tuple[list[Any], bytes] | None = [], b""
        if self._numbers:
            numbers = [leaves[place] for place in self._numbers]
            is_alike = all(map(operator.is_, map(type, numbers), self._number_types))
            step = recording.tape.evaluate(numbers) if is_alike else None
        if (
            step is None
            or recording.unaudited >= recording.audit_interval
            or not self._state.hold()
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
