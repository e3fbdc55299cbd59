"""PyTorch."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

from .._errors import InputError
from .._streams import Lender, Stream, foreign_stream
from .base import Array, Framework, Note

if TYPE_CHECKING:
    from .._device import Device
    from .._tracing.call import Call
    


class PyTorch(Framework):
    array_type = torch.Tensor
    has_operators = has_assignable_memory = True
    #: Whether `torch.tensor` has to copy its numbers from the host.
    copies_constants = True

    def is_active(self) -> bool:
        return bool(torch.cuda.is_initialized())

    def is_resident(self, array: Any) -> bool:
        return array.is_cuda  # type: ignore[no-any-return]

    def is_resident_device(self, device: Any) -> bool:
        return bool(device.type == "cuda")

    def describe(self, array: Any) -> Array | None:
        if not self.is_resident(array) or array.layout is not torch.strided:
            return None
        try:
            # Assigning to `array.data` cannot take the storage away.
            storage, item = array.untyped_storage(), array.element_size()
            block = (storage.data_ptr(), storage.nbytes(), array.storage_offset() * item)
            strides = tuple([stride * item for stride in array.stride()])
        except RuntimeError:
            # A nested tensor, or a subclass that wraps others.
            return None
        return Array(array.get_device(), *block, tuple(array.shape), strides, array.dtype, item, storage)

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

    def allocating_from(self, pool: Any, note: Note | None = None) -> AbstractContextManager[object]:
        context: AbstractContextManager[object] = torch.cuda.use_mem_pool(pool)
        return context

    def watching(self, call: Call) -> AbstractContextManager[object]:
        from .pytorch_operators import watching

        return watching(self, call)

    def is_watched_here(self) -> bool:
        return any(hasattr(mode, "traced_call") for mode in _get_current_dispatch_mode_stack())

    def is_intercepted(self) -> bool:
        return any([probe() for probe in _INTERCEPTIONS])

    def is_capturing(self) -> bool:
        return bool(torch.cuda.is_current_stream_capturing())

    def stream_probe(self, ordinal: int) -> Callable[[], int]:
        return functools.partial(torch._C._cuda_getCurrentRawStream, ordinal)

    def settings(self) -> object:
        return tuple([setting() for setting in _SETTINGS])

    def state_probes(self) -> list[Callable[[], object]]:
        autocast = _autocast if _autocast() else torch._C._is_any_autocast_enabled
        return [autocast if probe is _autocast else probe for probe in (*_SETTINGS, *_INTERCEPTIONS)]

    def generators(self, ordinal: int) -> list[Any]:
        return list(torch.cuda.default_generators[ordinal : ordinal + 1])

    address = staticmethod(torch.Tensor.data_ptr)

    def signature(self, array: Any) -> object:
        return array.shape, array.stride(), array.dtype, array.get_device(), array.requires_grad

    def is_movable(self, array: Any) -> bool:
        is_plain = type(array) is torch.Tensor and array.layout is torch.strided and not array.is_nested
        return is_plain and self.is_resident(array) and not (array.is_conj() or array.is_neg())

    def likeness_test(self, arrays: list[Any]) -> Callable[..., bool]:
        check = _guards_of(arrays).check
        return check if len(arrays) == 1 else lambda *others: len({*map(id, others)}) == len(others) and check(*others)

    def records_gradients(self) -> bool:
        return bool(torch.is_grad_enabled())

    def is_differentiable(self, array: Any) -> bool:
        return bool(array.requires_grad and (array.grad_fn is not None or torch.is_grad_enabled()))

    def forget_history(self, array: Any) -> None:
        if array.grad_fn is not None and not array._is_view():
            array.detach_()

    def attached(self, array: Any, names: Collection[str]) -> list[str]:
        if array.is_leaf and array.requires_grad and ("grad" in names or "backward" in names):
            return ["grad", "_backward_hooks", "_post_accumulate_grad_hooks"]
        return []

    def layout_probes(self, arrays: list[Any]) -> list[tuple[Callable[..., Any], tuple[Any, ...]]]:
        plain = tuple(array for array in arrays if type(array) in (torch.Tensor, torch.nn.Parameter))
        probes: list[Any] = [(_layout, (array,)) for array in arrays if type(array) not in (torch.Tensor, torch.nn.Parameter)]
        histories = [(getattr, (array, "grad_fn")) for array in arrays if not array.is_leaf]
        return [(_guards_of(plain).check, plain), *probes, *histories]

    def contents_elsewhere(self, array: Any) -> object:
        try:
            return array.detach().numpy()
        except (TypeError, RuntimeError):
            return None if array.is_inference() else array._version

    def _device(self, ordinal: int) -> Any:
        return torch.device("cuda", ordinal)

    def allocate(self, size: int, ordinal: int) -> Array:
        block = self.describe(torch.empty(size, dtype=torch.uint8, device=self._device(ordinal)))
        assert block is not None
        return block

    def view(self, array: Array) -> Any:
        item = array.item_size
        empty = torch.empty(0, dtype=array.dtype, device=self._device(array.ordinal))
        return empty.set_(array.owner, array.offset // item, array.shape, [stride // item for stride in array.strides])

    def maker_of(self, array: Array) -> Callable[[], Any]:
        layout = array.shape, tuple([stride // array.item_size for stride in array.strides])
        device = self._device(array.ordinal)
        # Compiled code allocates in this way, which skips the dispatcher but knows only the current GPU.
        quick = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}", None)
        if quick and torch.cuda.device_count() <= 1:
            return functools.partial(quick, *layout, array.dtype)
        return functools.partial(torch.empty_strided, *layout, dtype=array.dtype, device=device)

    def dtype_of(self, code: str) -> Any:
        return {"f": torch.float32, "d": torch.float64, "i": torch.int32, "q": torch.int64}[code]

    def forget_workspaces(self, stream: Stream) -> None:
        # PyTorch frees them with any graph that was captured on the stream.
        with self.on_stream(stream), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            graph = torch.cuda.CUDAGraph(keep_graph=True)
            graph.capture_begin(capture_error_mode="relaxed")
            graph.capture_end()
            graph.reset()

    def prepare_for_numbers(self, ordinal: int) -> None:
        from .pytorch_operands import learn_division

        learn_division(ordinal)

    def truth(self, flag: Any) -> Any:
        if flag.numel() != 1:
            raise InputError(f"`until` must give one element, not {flag.numel()}")
        return flag.to(torch.bool, copy=flag.dtype != torch.bool)

    def stack(self, arrays: Sequence[Any]) -> Any:
        return torch.stack(list(arrays))

    def concatenate(self, arrays: Sequence[Any]) -> Any:
        return torch.cat(list(arrays))


def _guards_of(arrays: Sequence[Any]) -> Any:
    """Their `check` compares the type, the layout, the device and `requires_grad` of each argument with these."""
    return torch._C._dynamo.guards.TensorGuards(*arrays, dynamic_dims_sizes=None, dynamic_dims_strides=None)


def _layout(array: Any) -> object:
    return tuple(array.shape), array.stride(), array.dtype, array.requires_grad


def _find_settings() -> list[Callable[[], object]]:
    """Those that this release has."""
    core = torch._C
    names = """cudnn_enabled cudnn_benchmark cudnn_deterministic deterministic_algorithms flash_sdp_enabled
        mem_efficient_sdp_enabled math_sdp_enabled cudnn_sdp_enabled cublas_allow_fp16_reduced_precision_reduction
        cublas_allow_bf16_reduced_precision_reduction cublas_allow_fp16_accumulation"""
    found = [getattr(core, f"_get_{name}") for name in names.split() if hasattr(core, f"_get_{name}")]
    if hasattr(core, "_get_fp32_precision_getter"):
        found += [functools.partial(core._get_fp32_precision_getter, "cuda", use) for use in ("matmul", "conv", "rnn")]
    else:
        found += [core._get_cublas_allow_tf32, core._get_cudnn_allow_tf32]
    modes = [torch.is_grad_enabled, torch.is_inference_mode_enabled, torch.get_default_dtype, torch.is_anomaly_enabled]
    return [*found, *modes, core._len_torch_function_stack, _autocast]


def _autocast() -> object:
    return torch._C._is_any_autocast_enabled() and tuple(
        torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device) for device in ("cuda", "cpu")
    )


_SETTINGS = _find_settings()
_INTERCEPTIONS = torch._C._len_torch_dispatch_stack, torch._C._is_tracing, torch._C._are_functorch_transforms_active
