"""What this package needs of an array library."""

from __future__ import annotations

import abc
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from .._streams import Lender, Stream

if TYPE_CHECKING:
    from .._device import Device
    from .._tracing.call import Call
    

Note = Callable[[int, int], None]


class Array(NamedTuple):
    """Where an array is on a GPU: in the block of `size` bytes at `base`, which `owner` keeps alive."""

    ordinal: int
    base: int
    size: int
    offset: int
    shape: tuple[int, ...]
    #: In bytes.
    strides: tuple[int, ...]
    dtype: Any
    item_size: int
    owner: Any

    @property
    def address(self) -> int:
        return self.base + self.offset

    @property
    def span(self) -> tuple[int, int]:
        """Its lowest address, and the one behind its highest."""
        low = high = self.base + self.offset
        if 0 in self.shape:
            return low, high
        for extent, stride in zip(self.shape, self.strides, strict=True):
            if stride < 0:
                low += (extent - 1) * stride
            else:
                high += (extent - 1) * stride
        return low, high + self.item_size

    @property
    def is_dense(self) -> bool:
        """Whether its elements fill its span, in some order of its axes."""
        axes = sorted((stride, extent) for stride, extent in zip(self.strides, self.shape, strict=True) if extent != 1)
        extents = [extent for _, extent in axes]
        return all(stride == self.item_size * math.prod(extents[:axis]) for axis, (stride, _) in enumerate(axes))


class Framework(abc.ABC):
    array_type: type

    def __init__(self) -> None:
        self._lenders: dict[int, Lender] = {}

    def is_active(self) -> bool:
        return True

    @abc.abstractmethod
    def describe(self, array: Any) -> Array | None:
        """None if it is not plain memory on a GPU."""

    def is_part(self, array: Array) -> bool:
        """Whether its block holds elements besides its own."""
        return math.prod(array.shape) * array.item_size < array.size

    def check_lendable(self, array: Any) -> None:
        """Refuses an array whose memory does not mean what its layout says."""

    def lender(self, device: Device) -> Lender:
        """The one function that gives its current stream on `device`."""
        if device._ordinal not in self._lenders:
            self._lenders[device._ordinal] = self._new_lender(device)
        return self._lenders[device._ordinal]

    @abc.abstractmethod
    def _new_lender(self, device: Device) -> Lender: ...

    @abc.abstractmethod
    def stream_handle(self, stream: object) -> int | None:
        """None if it is not one of its streams."""

    @abc.abstractmethod
    def stream_ordinal(self, stream: Any) -> int:
        """-1 if it is not known."""

    def stream_owner(self, stream: Any) -> object:
        """What keeps the stream alive, if anything does."""
        return None

    @abc.abstractmethod
    def on_stream(self, stream: Stream) -> AbstractContextManager[object]:
        """Makes `stream`, and its device, current."""

    @abc.abstractmethod
    def new_pool(self) -> object: ...

    @abc.abstractmethod
    def allocating_from(self, pool: Any, note: Note | None = None) -> AbstractContextManager[object]:
        """A framework without operators tells `note` the address and the size of each allocation."""

    # The rest is for tracing.

    #: Whether it reports its operators, and says what each of them reads and writes.
    has_operators = False
    #: Whether an array object can be bound to other memory, and can carry attributes.
    has_assignable_memory = False

    @abc.abstractmethod
    def watching(self, call: Call) -> AbstractContextManager[object]:
        """Reports to `call` what this thread does meanwhile."""

    def is_watched_here(self) -> bool:
        """Whether this thread works for a call that another is making."""
        return False

    def is_intercepted(self) -> bool:
        return False

    @abc.abstractmethod
    def is_capturing(self) -> bool:
        """Whether its current stream is being captured."""

    @abc.abstractmethod
    def stream_probe(self, ordinal: int) -> Callable[[], int]:
        """A quick function that gives the handle of its current stream."""

    def settings(self) -> object:
        return None

    def state_probes(self) -> list[Callable[[], object]]:
        """Quick functions whose answers stay the same only while those of `settings` and `is_intercepted` do."""
        return []

    def generators(self, ordinal: int) -> list[Any]:
        """Its default random generators, where a replay can advance them."""
        return []

    @abc.abstractmethod
    def address(self, array: Any) -> int: ...

    @abc.abstractmethod
    def signature(self, array: Any) -> object:
        """All that a call can tell of an array without reading it, but for its address."""

    def is_movable(self, array: Any) -> bool:
        """Whether a copy of its bytes, under the same signature, can stand for it."""
        return type(array) is self.array_type

    def likeness_test(self, arrays: list[Any]) -> Callable[..., bool]:
        """A function that tells whether its arguments are distinct movable arrays with the signatures of these."""
        signatures = list(map(self.signature, arrays))

        def are_alike(*others: Any) -> bool:
            is_plain = all(isinstance(one, self.array_type) and self.is_movable(one) for one in others)
            return is_plain and list(map(self.signature, others)) == signatures and len({*map(id, others)}) == len(others)

        return are_alike

    def records_gradients(self) -> bool:
        return False

    def is_differentiable(self, array: Any) -> bool:
        return False

    def forget_history(self, array: Any) -> None:
        """Drops autograd's record of how it was made."""

    def attached(self, array: Any, names: Collection[str]) -> list[str]:
        """Its own attributes that need guards, for code that uses these `names`."""
        return []

    def layout_probes(self, arrays: list[Any]) -> list[tuple[Callable[..., Any], tuple[Any, ...]]]:
        """Functions and their arguments, whose answers change if the layout of one of `arrays` does."""
        return []

    def contents_elsewhere(self, array: Any) -> object:
        """What can be compared of an array that `describe` does not know."""
        return None

    @abc.abstractmethod
    def allocate(self, size: int, ordinal: int) -> Array:
        """A new block of bytes."""

    @abc.abstractmethod
    def view(self, array: Array) -> Any:
        """A new object for the memory that `array` describes, in a block that came from this framework."""

    @abc.abstractmethod
    def maker_of(self, array: Array) -> Callable[[], Any]:
        """A quick function that makes a new array with the layout of this dense one, and any contents."""

    @abc.abstractmethod
    def dtype_of(self, code: str) -> Any:
        """Its type for one of `struct`'s formats."""

    def forget_workspaces(self, stream: Stream) -> None:
        """Lets go of what its libraries keep for a stream whose graphs are gone."""

    def prepare_for_numbers(self, ordinal: int) -> None:
        """Comes before a capture in which numbers change."""

    def elementwise_operands(self, function: Any, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        """The same operands of a ufunc, with each changing number as an array where that gives the same bits."""
        return operands

    @abc.abstractmethod
    def truth(self, flag: Any) -> Any:
        """An array of one boolean."""

    @abc.abstractmethod
    def stack(self, arrays: Sequence[Any]) -> Any: ...

    @abc.abstractmethod
    def concatenate(self, arrays: Sequence[Any]) -> Any: ...
