"""CuPy."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any

import cupy

from .._errors import InputError
from .._streams import Lender, Stream, foreign_stream
from .base import Array, Framework

if TYPE_CHECKING:
    from .._device import Device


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

    def allocating_from(self, pool: Any) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = cupy.cuda.using_allocator(pool.malloc)
        return context

    def host_state(self) -> dict[str, object]:
        return {"cupy.random": getattr(cupy.random._generator, "_random_states", None)}

    def caches(self) -> object:
        return list(cupy.fft.config.get_plan_cache())
