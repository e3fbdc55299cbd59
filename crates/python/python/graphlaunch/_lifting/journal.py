"""The operators of a captured call, in enough detail to run them again, and to say what they compute."""

from __future__ import annotations

import math
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from .._frameworks import Array

if TYPE_CHECKING:
    from .._tracing.obstacles import Site
    from .meanings import Dialect

#: A part of the call, and the number of nodes that its graph has so far.
Moment = tuple[int, int]
ALWAYS, NEVER = (-1, 0), (sys.maxsize, 0)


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
    born: Moment

    def overlaps(self, other: Block) -> bool:
        return max(self.address, other.address) < min(self.address + self.size, other.address + other.size)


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
    dialect: Dialect
    #: The part of the call that it lies in, and the positions of its nodes in that graph.
    part: int
    nodes: range
    #: Whatever else its dialect needs to read it.
    schema: Any = None

    @property
    def operands(self) -> list[View]:
        return [view for view in views_in((self.arguments, tuple(self.keywords.values()))) if view.size]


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
    """What it leaves out of a call, as it must any operator whose effects are in doubt, is a barrier."""

    def __init__(self, now: Callable[[], Moment]) -> None:
        self.now = now
        self.steps: list[Step] = []
        self.blocks: list[Block] = []
        #: Whole arrays that the steps may name only by their parts, by their blocks.
        self.wholes: dict[int, dict[View, None]] = {}
        #: The blocks that no step allocated, with the lines that did.
        self.bare_allocations: dict[int, Site | None] = {}
        self.freed: dict[int, Moment] = {}
        self._latest: dict[int, int] = {}
        self._watchers: list[object] = []

    def close(self) -> None:
        self._watchers.clear()
        self.now = lambda: NEVER

    @property
    def lasting_bytes(self) -> int:
        return sum(block.size for block in self.blocks if block.lasting)

    def allocate(self, address: int, size: int, born: Moment, owner: object = None) -> int:
        """The block is freed with its `owner`, if it is given one."""
        self._latest[address] = number = len(self.blocks)
        self.blocks.append(Block(address, size, None, born))
        if owner is not None:
            self._watchers.append(weakref.ref(owner, lambda _: self.free(address, number)))
        return number

    def free(self, address: int, block: int | None) -> None:
        if block is not None and self._latest.get(address) == block:
            self.freed[self._latest.pop(address)] = self.now()

    def note_wholes(self, views: Iterable[View]) -> None:
        for view in views:
            self.wholes.setdefault(view.block, {})[view] = None

    def block_at(self, address: int) -> int | None:
        return self._latest.get(address)

    def view(self, array: Array, type: str) -> View:
        if array.base not in self._latest:
            self._latest[array.base] = len(self.blocks)
            self.blocks.append(Block(array.base, array.size, array, ALWAYS))
        item = array.item_size
        strides = tuple([stride // item for stride in array.strides])
        return View(self._latest[array.base], array.offset // item, array.shape, strides, array.dtype, type, item)
