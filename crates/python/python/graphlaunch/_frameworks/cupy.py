"""CuPy."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any

import cupy

from .._errors import InputError
from .._streams import Lender, Stream, foreign_stream
from .base import Array, Framework, Note

if TYPE_CHECKING:
    from .._device import Device
    from .._tracing.call import Call
    


class CuPy(Framework):
    array_type = cupy.ndarray

    def describe(self, array: Any) -> Array | None:
        block = array.data.mem
        offset = array.data.ptr - block.ptr
        # Memory that CuPy has only borrowed may not know its size.
        reach = sum(max(stride, 0) * (extent - 1) for extent, stride in zip(array.shape, array.strides, strict=True))
        size = max(block.size, offset + reach + array.itemsize if array.size else 0)
        layout = (tuple(array.shape), tuple(array.strides), array.dtype, array.itemsize)
        return Array(array.data.device_id, block.ptr, size, offset, *layout, array)

    def is_part(self, array: Array) -> bool:
        # The pool rounds blocks up, so their size does not tell.
        whole = array.owner.base
        return array.offset > 0 or (whole is not None and whole.nbytes > array.owner.nbytes)

    def check_lendable(self, array: Any) -> None:
        if not array.dtype.isnative:
            raise InputError("the array's bytes are in the other order; give a plain copy")

    def _new_lender(self, device: Device) -> Lender:
        current = functools.partial(cupy.cuda.get_current_stream, device._ordinal)
        return Lender(current, lambda stream: foreign_stream(device, stream.ptr, self.stream_owner(stream)))

    def stream_handle(self, stream: Any) -> int | None:
        return int(stream.ptr) if isinstance(stream, (cupy.cuda.Stream, cupy.cuda.ExternalStream)) else None

    def stream_ordinal(self, stream: Any) -> int:
        return int(stream.device_id)

    def stream_owner(self, stream: Any) -> object:
        return stream if isinstance(stream, cupy.cuda.Stream) else None

    def on_stream(self, stream: Stream) -> AbstractContextManager[object]:
        with ExitStack() as stack:
            stack.enter_context(cupy.cuda.Device(stream.device._ordinal))
            # CuPy 14 has the first way, and warns of the second.
            wrap = getattr(cupy.cuda.Stream, "from_external", lambda ours: cupy.cuda.ExternalStream(ours.handle))
            stack.enter_context(wrap(stream))
            return stack.pop_all()

    def new_pool(self) -> object:
        return cupy.cuda.MemoryPool()

    def allocating_from(self, pool: Any, note: Note | None = None) -> AbstractContextManager[object]:
        def allocate(size: int) -> Any:
            pointer = pool.malloc(size)
            if note:
                note(pointer.ptr, pointer.mem.size)
            return pointer

        context: AbstractContextManager[object] = cupy.cuda.using_allocator(allocate)
        return context

    def watching(self, call: Call) -> AbstractContextManager[object]:
        from .cupy_calls import watching

        return watching(self, call)

    def is_capturing(self) -> bool:
        stream = cupy.cuda.get_current_stream()
        return bool(stream.ptr and stream.is_capturing())

    def stream_probe(self, ordinal: int) -> Callable[[], int]:
        return lambda: cupy.cuda.get_current_stream(ordinal).ptr

    def address(self, array: Any) -> int:
        return array.data.ptr  # type: ignore[no-any-return]

    def signature(self, array: Any) -> object:
        return array.shape, array.strides, array.dtype, array.data.device_id

    def layout_probes(self, arrays: list[Any]) -> list[tuple[Callable[..., Any], tuple[Any, ...]]]:
        return [(getattr, (array, "shape")) for array in arrays]

    def allocate(self, size: int, ordinal: int) -> Array:
        with cupy.cuda.Device(ordinal):
            block = self.describe(cupy.empty(size, "uint8"))
        assert block is not None
        return block

    def view(self, array: Array) -> Any:
        pointer = cupy.cuda.MemoryPointer(array.owner.data.mem, array.offset)
        return cupy.ndarray(array.shape, array.dtype, pointer, array.strides)

    def maker_of(self, array: Array) -> Callable[[], Any]:
        layout, size, ordinal = array._replace(owner=None), math.prod(array.shape) * array.item_size, array.ordinal

        def make() -> Any:
            with cupy.cuda.Device(ordinal):
                return cupy.ndarray(layout.shape, layout.dtype, cupy.cuda.alloc(size), layout.strides)

        return make

    def dtype_of(self, code: str) -> Any:
        return cupy.dtype(code)

    def elementwise_operands(self, function: Any, operands: tuple[Any, ...]) -> tuple[Any, ...]:
        from .cupy_calls import elementwise_operands

        return elementwise_operands(self, function, operands)

    def truth(self, flag: Any) -> Any:
        if flag.size != 1:
            raise InputError(f"`until` must give one element, not {flag.size}")
        return flag.astype(bool, copy=False)

    def stack(self, arrays: Sequence[Any]) -> Any:
        return cupy.stack(arrays)

    def concatenate(self, arrays: Sequence[Any]) -> Any:
        return cupy.concatenate(arrays)
