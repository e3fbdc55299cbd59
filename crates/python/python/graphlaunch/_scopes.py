"""What a Python function is given when it runs as a step."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike, NDArray

from . import _native
from ._buffers import Memory
from ._elements import decode, encode
from ._lending import buffer_of
from ._streams import Stream
from ._values import Number, value_of

if TYPE_CHECKING:
    from ._device import Device


class _Scope:
    def __init__(self, device: Device, native: _native.Scope) -> None:
        self._device, self._native = device, native

    def value(self, value: Number) -> Any:
        """One of the step's declared `values` on this pass, as an `int` or a `float`."""
        declared = value_of(value)
        return (self._native.real if declared._is_real else self._native.integer)(declared._native)


class HostScope(_Scope):
    """What the function of `Graph.host` or `Graph.callback` can reach. It is valid only during that call."""

    def read(self, memory: Memory) -> NDArray[Any]:
        """A copy of a declared buffer or view, as it is at this step."""
        view = buffer_of(self._device, memory)
        return decode(self._native.read(view._native), view._element, view._shape)

    def write(self, memory: Memory, data: ArrayLike) -> None:
        """Overwrites a buffer or a view that is among the step's `writes`."""
        view = buffer_of(self._device, memory)
        self._native.write(view._native, encode(data, view._element, view._shape))


class CaptureScope(_Scope):
    """What the function of `Graph.capture` may depend on. It is valid only during that call."""

    def __init__(self, stream: Stream, native: _native.Scope) -> None:
        super().__init__(stream.device, native)
        #: The stream to queue the work on. It is the current stream of PyTorch and CuPy.
        self.stream = stream

    def address(self, memory: Memory) -> int:
        """Where a declared buffer's contents are on this pass. Swaps and rebinding move them."""
        return self._native.address(buffer_of(self._device, memory)._native)

    def array(self, memory: Memory) -> Any:
        """The same as an object that ``torch.as_tensor`` and ``cupy.asarray`` use in place, for this call."""
        view = buffer_of(self._device, memory)
        if isinstance(view.dtype, str):
            raise TypeError("the CUDA array interface has no bfloat16; use `address`")
        return _CudaArray(self.address(view), view.shape, view.dtype.str)


class _CudaArray:
    def __init__(self, address: int, shape: tuple[int, ...], typestr: str) -> None:
        self.__cuda_array_interface__ = {"data": (address, False), "shape": shape, "typestr": typestr, "version": 3}
