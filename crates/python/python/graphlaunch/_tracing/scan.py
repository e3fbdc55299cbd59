"""A loop over the rows of arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .. import _frameworks
from .._errors import InputError
from . import trees
from .chain import Column, Following
from .graphed import Graphed, replayer_of
from .inputs import ALIGNMENT, Given
from .regions import Region
from .replayer import Replayer, Run

if TYPE_CHECKING:
    from .recording import Recording


def scan(step: Callable[[Any, Any], tuple[Any, Any]], state: Any, xs: Any, /) -> tuple[Any, Any]:
    """Runs `step` once for each row of `xs`, as `repeat` would, and gives the last state and the stacked results.

    >>> for i, x in enumerate(xs):  # doctest: +SKIP
    ...     state, ys[i] = step(state, x)

    `xs` and `y` are arrays or nestings of arrays, and `y` may be `None`. With no rows, the results are `None`.
    A `graphed` step keeps its graphs from one scan to the next.
    """
    return Scan(step, xs).run(state)


class _Step:
    """The function that is traced. It gives each array of `y` as a new array of one row."""

    _followed_attributes = ("step",)

    def __init__(self, step: Callable[[Any, Any], tuple[Any, Any]]) -> None:
        self.step = step

    def __call__(self, state: Any, x: Any) -> tuple[Any, Any]:
        result = self.step(state, x)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError("the step must return its new state and a result, which may be None")
        leaves: list[Any] = []
        structure = trees.flatten(result[1], leaves, lambda _: True)
        rows = (own.stack([leaf]) if (own := _frameworks.owner_of(leaf)) else leaf for leaf in leaves)
        return result[0], trees.unflatten(structure, rows)


def _replayer_for(step: Callable[[Any, Any], tuple[Any, Any]]) -> Replayer:
    own = getattr(step, "_graphed", step)
    if not isinstance(own, Graphed):
        return replayer_of(step, _Step(step), serves_threads=False)
    own._scanner = own._scanner or replayer_of(own.__wrapped__, _Step(own.__wrapped__), serves_threads=True)
    return own._scanner


class Scan:
    def __init__(self, step: Callable[[Any, Any], tuple[Any, Any]], xs: Any) -> None:
        if not callable(step):
            raise TypeError(f"expected a step function, not {type(step).__name__}")
        self._columns: list[Any] = []
        self._structure = trees.flatten(xs, self._columns, lambda _: True)
        lengths = {tuple(column.shape[:1]) if _frameworks.owner_of(column) else () for column in self._columns}
        if len(lengths) != 1 or () in lengths:
            raise InputError("`xs` must be PyTorch or CuPy arrays, with the same length along their first axis")
        self._replayer = _replayer_for(step)
        self._row = self._replayed = 0
        #: The arrays that the present run fills, one for each leaf of `y`.
        self._filled: list[Any] | None = None

    def run(self, state: Any) -> tuple[Any, Any]:
        length, structures, pieces = len(self._columns[0]), set(), []
        while self._row < length:
            x = trees.unflatten(self._structure, (column[self._row] for column in self._columns))
            # Rows of another alignment have another recording, and only one need be made quick.
            run = None if self._row % ALIGNMENT else Run(length - self._row, self._count, rows=self)
            self._filled, self._replayed, row = None, 0, list[Any]()
            state, y = self._replayer.call((state, x), {}, run)
            structures.add(trees.flatten(y, row, lambda _: True))
            made = max(self._replayed, 1)
            pieces.append(self._first_rows(self._filled, made) or row)
            self._row += made
        if len(structures) > 1:
            raise InputError("the step's results must have the same structure for every row")
        return state, trees.unflatten(structures.pop(), map(_joined, zip(*pieces, strict=True))) if pieces else None

    def _count(self, replays: int) -> None:
        self._replayed += replays

    @staticmethod
    def _first_rows(arrays: list[Any] | None, count: int) -> list[Any]:
        return [None if array is None else array[:count] for array in arrays or ()]

    def following(self, recording: Recording, given: Given, starts: list[int], most: int) -> Following | None:
        """How `most` replays go on from this call, with no Python between them, if they can."""
        carried, outputs = len(given.leaves) - len(self._columns), recording.outputs
        assert outputs.structure is not None
        (values, arguments, _), (bound, result) = given.structure[3], outputs.structure[3]
        if (bound, result[3][0]) != (values, arguments[3][0]):
            return None
        if recording.chain is None:
            recording.link(given.leaves[:carried], given.numbers)
        feeds = self._feeds(recording, carried, starts, most)
        results = {one.members[0].position: one for one in outputs.regions if one.members[0].position >= carried}
        others = [place for place in range(carried, len(outputs.constants)) if place not in results]
        has_numbers = any(outputs.constants[place] is not None or place in outputs.lines for place in others)
        if recording.chain is None or not recording.chain.allows(starts) or feeds is None:
            return None
        if has_numbers or not all(map(_is_one_row, results.values())):
            return None
        filled = {place: _rows_like(region, most) for place, region in results.items()}
        self._filled = [filled.get(place) for place in range(carried, len(outputs.constants))]
        columns = [
            Column(region.start, region.size, region.members[0].framework.address(filled[place]), region.size)
            for place, region in results.items()
        ]
        return recording.chain.following()._replace(feeds=feeds, results=columns)

    def _feeds(self, recording: Recording, carried: int, starts: list[int], most: int) -> list[Column] | None:
        """Nothing unless a copy of each row, at one address, can stand for it."""
        feeds, wide, effects = [], list(recording.inputs), recording.effects
        fed = [number for number, region in enumerate(wide) if region.members[0].position >= carried]
        if len(fed) != len(self._columns):
            return None
        for number in fed:
            region = recording.inputs[number]
            column = _frameworks.describe(self._columns[region.members[0].position - carried])
            assert column is not None
            stride, is_number = column.strides[0], region.size == column.item_size
            if stride < 0 or (stride % ALIGNMENT and not is_number):
                return None
            wide[number] = region._replace(size=region.size + (most - 1) * stride)
            feeds.append(Column(region.start, region.size, starts[number], stride))
        return feeds if not any(map(recording.may_write, fed)) and effects.are_apart(wide, starts) else None


def _is_one_row(region: Region) -> bool:
    """Whether it is one array, whose elements lie in the order of their indices."""
    array = region.members[0].array
    strides = [stride for stride, extent in zip(array.strides, array.shape, strict=True) if extent > 1]
    is_ordered = all(one > other for one, other in itertools.pairwise(strides))
    return len(region.members) == 1 and array.is_dense and is_ordered and region.size > 0


def _rows_like(region: Region, count: int) -> Any:
    _, _, framework, array = region.members[0]
    return framework.maker_of(
        array._replace(shape=(count, *array.shape[1:]), strides=(region.size, *array.strides[1:]))
    )()


def _joined(pieces: tuple[Any, ...]) -> Any:
    if framework := _frameworks.owner_of(pieces[0]):
        return framework.concatenate(pieces)
    return None if pieces[0] is None else list(pieces)
