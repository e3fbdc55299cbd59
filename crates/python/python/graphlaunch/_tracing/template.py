"""How the results of a captured call, or the arguments of a break, are made anew for each replay."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import _frameworks
from . import trees
from .numbers import Number
from .regions import Ranges, Region, regions_of
from .session import Move, Session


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
        #: Plain arrays are the quickest to make. Each is its position, a function that makes one, a function that
        #: gives its address, and where its bytes are.
        self._dense: list[tuple[int, Callable[[], Any], Callable[[Any], int], int, int]] = []
        self._others = [one for one in self.regions if len(one.members) > 1 or not one.members[0].array.is_dense]
        for region in self.regions:
            if not any(region is other for other in self._others):
                position, _, framework, array = region.members[0]
                self._dense.append((position, framework.maker_of(array), framework.address, region.start, region.size))
        self._is_plain = not (self._others or self._views or self.passed or self.lines or self.repeats)

    def leaves(self, session: Session, values: Sequence[Any], given: Sequence[Any] = ()) -> list[Any]:
        moves: list[Move] = []
        leaves = self.blank_leaves(moves, values, given)
        session.move(moves)
        return leaves

    def blank_leaves(self, moves: list[Move], values: Sequence[Any], given: Sequence[Any]) -> list[Any]:
        """Appends the `moves` that fill the new arrays."""
        leaves = self.constants.copy()
        for position, make, address, start, size in self._dense:
            leaves[position] = array = make()
            moves.append((address(array), start, size))
        if self._is_plain:
            return leaves
        for region in self._others:
            twin = region.allocate_twin()
            moves.append((twin.start, region.start, region.size))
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
