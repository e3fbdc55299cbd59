"""Arrays on a device."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any, Protocol, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._elements import Shape, decode, encode, extents, numpy_type
from ._errors import InputError
from ._streams import Lender, wait_for
from ._values import Value, value_of

if TYPE_CHECKING:
    from ._device import Device

Index = SupportsIndex | Value | slice


class Buffer:
    """An array on a device, or consecutive elements of one. A `Device` makes them.

    ``buffer[i]`` and ``buffer[a:b]`` are views along the first axis, and ``buffer[i, a:b]`` goes on to the next. A
    view's place may use a loop's index or a parameter. The memory lives as long as any view or graph uses it.
    """

    def __init__(self, device: Device, native: _native.View, lenders: tuple[Lender, ...] = ()) -> None:
        self.device, self._native, self._lenders = device, native, lenders
        self._element = native.element_type()
        shape = native.shape()
        self._shape = None if shape is None else tuple(shape)

    def _view(self, native: _native.View) -> Buffer:
        return Buffer(self.device, native, self._lenders)

    @property
    def name(self) -> str:
        """What messages and drawings call the whole buffer."""
        return self._native.name()

    @property
    def dtype(self) -> np.dtype[Any] | str:
        """The element type: NumPy's, or ``"bfloat16"``."""
        return numpy_type(self._element)

    @property
    def shape(self) -> tuple[int, ...]:
        """The extents, slowest axis first."""
        if self._shape is None:
            raise InputError(f"the length of this view of `{self.name}` varies, so it has no shape")
        return self._shape

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def is_temporary(self) -> bool:
        """Whether it has no value outside a run."""
        return self._native.is_temporary()

    @property
    def address(self) -> int:
        """The first element's device address. If kernels reach the buffer only by it, call `Graph.keep_alive`."""
        return self._native.address()

    def reshape(self, shape: Shape, *more: SupportsIndex) -> Buffer:
        """The same elements with other extents, of which one may be -1."""
        wanted: list[Any] = [*np.atleast_1d(shape).tolist(), *more]  # type: ignore[call-overload]
        known = -math.prod(wanted)
        if wanted.count(-1) == 1 and known > 0:
            wanted[wanted.index(-1)] = self.size // known
        return self._view(self._native.reshape(extents(wanted)))

    def __getitem__(self, indices: Index | tuple[Index, ...]) -> Buffer:
        view, each = self, indices if isinstance(indices, tuple) else (indices,)
        while len(each) > 1 and isinstance(each[-1], slice) and _is_whole(each[-1]):
            each = each[:-1]
        if any(isinstance(index, slice) for index in each[:-1]):
            raise InputError("a view is consecutive elements, so only its last index can be a slice")
        for index in each:
            view = view._slice(index) if isinstance(index, slice) else view._at(index)
        return view

    def _at(self, index: SupportsIndex | Value) -> Buffer:
        if not isinstance(index, Value):
            index, length = operator.index(index), len(self)
            if not -length <= index < length:
                raise IndexError(f"index {index} is outside `{self.name}`, whose axis has {length} entries")
            index %= length
        return self._view(self._native.at(value_of(index)._native))

    def _slice(self, cut: slice) -> Buffer:
        if isinstance(cut.step, Value) or cut.step not in (None, 1):
            raise InputError("a view is consecutive elements, so a slice cannot have a step")
        moves = [isinstance(bound, Value) for bound in (cut.start, cut.stop)]
        start, stop, _ = slice(None if moves[0] else cut.start, None if moves[1] else cut.stop).indices(len(self))
        first, end = cut.start if moves[0] else start, cut.stop if moves[1] else max(start, stop)
        return self._view(self._native.slice(value_of(first)._native, value_of(end)._native))

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError(f"this element of `{self.name}` has no axis")
        return self.shape[0]

    def __bool__(self) -> bool:
        raise TypeError("a buffer is neither true nor false; use `item()` now, or `Graph.when` in a graph")

    def numpy(self) -> NDArray[Any]:
        """A copy on the host, once the queued work that writes it is done. ``bfloat16`` comes as ``float32``."""
        wait_for(self._lenders)
        return decode(self._native.read(), self._element, self._shape)

    def item(self) -> Any:
        """The one element, as a Python number."""
        return self.numpy().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise InputError("a buffer is on a device, so NumPy can only have a copy")
        return np.asarray(self.numpy(), dtype)

    def write(self, data: ArrayLike) -> None:
        """Overwrites the elements now, once the queued work that uses them is done. `data` is broadcast."""
        encoded = encode(data, self._element, self._shape)
        wait_for(self._lenders)
        self._native.write(encoded)

    def __repr__(self) -> str:
        return f"<graphlaunch.Buffer `{self.name}`: {self.dtype} {self._shape or '()'} on {self.device}>"


def _is_whole(cut: slice) -> bool:
    return cut.start is None and cut.stop is None and cut.step is None


class _HasDLPack(Protocol):
    def __dlpack_device__(self) -> Any: ...


class _HasCudaArrayInterface(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...


#: A buffer, or a GPU array of PyTorch, CuPy or another library, which is used in place.
Memory = Buffer | _HasDLPack | _HasCudaArrayInterface
