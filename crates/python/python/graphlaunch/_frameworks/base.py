"""What this package needs of an array library."""

from __future__ import annotations

import abc
import math
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple

from .._streams import Lender, Stream

if TYPE_CHECKING:
    from .._device import Device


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
    def layout(self) -> tuple[object, ...]:
        """All but which block it is in."""
        return self.ordinal, self.size, self.offset, self.shape, self.strides, self.dtype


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
    def allocating_from(self, pool: Any) -> AbstractContextManager[object]: ...

    def host_state(self) -> dict[str, object]:
        """The state that it keeps on the host and that steps can advance, by name."""
        return {}

    def caches(self) -> object:
        """What holds the workspaces that it may have given to captured work, and could free."""
        return None
