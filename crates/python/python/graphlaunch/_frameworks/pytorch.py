"""PyTorch."""

from __future__ import annotations

import functools
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any

import torch

from .._errors import InputError
from .._streams import Lender, Stream, foreign_stream
from .base import Array, Framework

if TYPE_CHECKING:
    from .._device import Device


class PyTorch(Framework):
    array_type = torch.Tensor

    def is_active(self) -> bool:
        return bool(torch.cuda.is_initialized())

    def describe(self, array: Any) -> Array | None:
        if not array.is_cuda or array.layout != torch.strided:
            return None
        try:
            # Another tensor over the same memory, which assigning to `array.data` cannot take away.
            alias = array.detach()
            storage, item = alias.untyped_storage(), array.element_size()
            block = (storage.data_ptr(), storage.nbytes(), array.storage_offset() * item)
            strides = tuple(stride * item for stride in array.stride())
        except RuntimeError:
            # A nested tensor, or a subclass that wraps others.
            return None
        return Array(array.device.index, *block, tuple(array.shape), strides, array.dtype, item, alias)

    def check_lendable(self, array: Any) -> None:
        if array.layout != torch.strided or array.is_nested or array.is_neg():
            raise InputError("the tensor is sparse, nested or lazily negated; give a dense one, or `resolve_neg()`")
        if array.requires_grad:
            raise InputError(
                "the tensor requires a gradient, and autograd cannot follow a graph; give `detach()` of it"
            )

    def _new_lender(self, device: Device) -> Lender:
        # The public way makes a stream object, which takes as long as a replay.
        handle_on = getattr(torch._C, "_cuda_getCurrentRawStream", lambda on: torch.cuda.current_stream(on).cuda_stream)
        return Lender(functools.partial(handle_on, device._ordinal), functools.partial(foreign_stream, device))

    def stream_handle(self, stream: object) -> int | None:
        return stream.cuda_stream if isinstance(stream, torch.cuda.Stream) else None

    def stream_ordinal(self, stream: Any) -> int:
        return int(stream.device.index)

    def on_stream(self, stream: Stream) -> AbstractContextManager[object]:
        with ExitStack() as stack:
            stack.enter_context(torch.cuda.device(stream.device._ordinal))
            stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(stream.handle)))
            return stack.pop_all()

    def new_pool(self) -> object:
        return torch.cuda.MemPool()

    def allocating_from(self, pool: Any) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = torch.cuda.use_mem_pool(pool)
        return context

    def host_state(self) -> dict[str, object]:
        return {
            "torch.default_generator": torch.default_generator,
            "torch's modes": (
                torch.is_grad_enabled(),
                torch.is_autocast_enabled() and str(torch.get_autocast_dtype("cuda")),
                str(torch.get_default_dtype()),
            ),
        }
