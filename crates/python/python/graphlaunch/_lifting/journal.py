"""The operators of a captured call, in enough detail to run them again, and to say what they compute."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from .._frameworks import Array

if TYPE_CHECKING:
    from .._tracing.obstacles import Site
    from .meanings import Dialect


class Unfit(Exception):
    """Says why a form cannot be made. It completes "because ..."."""


class View(NamedTuple):
    """An array. Unlike in a trace, the offset and the strides are the framework's own, and count elements."""

    block: int
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    #: The framework's type, and ours: one of `scalars.SIZES`, or empty.
    dtype: Any
    type: str
    item_size: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> tuple[int, int]:
        """Its first byte in the block, and the one behind its last."""
        reaches = [stride * (extent - 1) for stride, extent in zip(self.strides, self.shape, strict=True)]
        low = self.offset + sum(reach for reach in reaches if reach < 0)
        high = self.offset + sum(reach for reach in reaches if reach > 0)
        return low * self.item_size, (high + 1) * self.item_size

    def cut(self, axis: int, start: int, extent: int, step: int = 1) -> View:
        return self._replace(
            offset=self.offset + start * self.strides[axis],
            shape=(*self.shape[:axis], extent, *self.shape[axis + 1 :]),
            strides=(*self.strides[:axis], step * self.strides[axis], *self.strides[axis + 1 :]),
        )

    def with_axis(self, axis: int) -> View:
        shape, strides = self.shape, self.strides
        return self._replace(shape=(*shape[:axis], 1, *shape[axis:]), strides=(*strides[:axis], 0, *strides[axis:]))

    def broadcast(self, shape: tuple[int, ...]) -> View:
        own = [(1, 0)] * len(shape) + list(zip(self.shape, self.strides, strict=True))
        axes = own[len(own) - len(shape) :]
        return self._replace(shape=shape, strides=tuple(stride * (extent != 1) for extent, stride in axes))


class Block(NamedTuple):
    """One allocation. Memory that the allocator hands out again is another block."""

    address: int
    size: int
    #: An array in it, if it was there before the call.
    lasting: Array | None


class Step(NamedTuple):
    """A call of `function`. Each array among the rest is a `View`."""

    name: str
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    results: Any
    #: What it changes in place, and the blocks that it allocates for its results.
    writes: tuple[View, ...]
    makes: tuple[int, ...]
    site: Site | None
    #: Whatever else its dialect needs to read it.
    schema: Any = None

    @property
    def operands(self) -> list[View]:
        return [view for view in views_in((self.arguments, tuple(self.keywords.values()))) if view.size]


class BareAllocation(NamedTuple):
    """A block that no step allocated, with the numbers of steps and of nodes before it."""

    block: int
    steps: int
    position: int
    site: Site | None


def views_in(value: Any) -> Iterator[View]:
    if type(value) is View:
        yield value
    elif type(value) in (list, tuple):
        for part in value:
            yield from views_in(part)


def mapped(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """The same nesting of lists and tuples, with each `kind` converted."""
    if isinstance(value, kind):
        return convert(value)
    return type(value)([mapped(part, kind, convert) for part in value]) if type(value) in (list, tuple) else value


class Journal:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.blocks: list[Block] = []
        #: Whole arrays that the steps may name only by their parts.
        self.wholes: list[View] = []
        self.dialect: Dialect | None = None
        #: Why the steps are not all that the call did, or cannot be run again.
        self.gap: str | None = None
        #: The nodes of the capture that the steps account for, where the trace does not.
        self.nodes: set[int] = set()
        self.bare_allocations: list[BareAllocation] = []
        self._latest: dict[int, int] = {}

    def speak(self, dialect: Dialect) -> None:
        if self.dialect not in (None, dialect):
            self.gap = "it uses both PyTorch and CuPy"
        self.dialect = dialect

    def allocate(self, address: int, size: int) -> int:
        self._latest[address] = len(self.blocks)
        self.blocks.append(Block(address, size, None))
        return len(self.blocks) - 1

    def block_at(self, address: int) -> int | None:
        return self._latest.get(address)

    def view(self, array: Array, type: str) -> View:
        if array.base not in self._latest:
            self._latest[array.base] = len(self.blocks)
            self.blocks.append(Block(array.base, array.size, array))
        item = array.item_size
        if array.offset % item or any(stride % item for stride in array.strides):
            self.gap = "an array is not aligned to its elements"
        strides = tuple([stride // item for stride in array.strides])
        return View(self._latest[array.base], array.offset // item, array.shape, strides, array.dtype, type, item)
