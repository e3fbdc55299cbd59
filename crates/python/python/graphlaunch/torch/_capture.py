"""Warms a PyTorch function up, captures it, and hands the graph to the library."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch

from .. import _native
from .._collector import KernelCollector
from .._device import Device
from .._elements import element_type
from .._errors import InputError, UnavailableError
from .._streams import Stream
from . import _memory, _ports
from ._state import State, random_state

Tensors = dict[str, torch.Tensor]


@functools.cache
def _capture_stream(ordinal: int) -> Stream:
    """PyTorch hands its own streams to several users, whose memory could then not be told from a capture's."""
    return Device(f"cuda:{ordinal}").stream()


def _check_port(name: str, tensor: torch.Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise InputError(f"`{name}` is on {tensor.device}, but a file's inputs and outputs are all on one GPU")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.numel() == 0:
        raise InputError(f"`{name}` is sparse, nested or empty, and a file's inputs and outputs are dense arrays")
    try:
        element_type(tensor.dtype)
    except InputError as error:
        raise InputError(f"`{name}`: {error}") from None


def _contiguous_like(tensors: Tensors) -> Tensors:
    return {name: torch.empty(one.shape, dtype=one.dtype, device=one.device) for name, one in tensors.items()}


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream) -> Iterator[None]:
    # PyTorch does not recover from a capture that the driver invalidated, so a wait must fail before it gets there.
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(), torch.cuda.stream(stream):
        warnings.filterwarnings("ignore", "Synchronization debug mode|The CUDA Graph is empty")
        graph.capture_begin(capture_error_mode="thread_local")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        except BaseException:
            with suppress(RuntimeError):
                graph.capture_end()
            raise
        finally:
            torch.cuda.set_sync_debug_mode(mode)
        graph.capture_end()


class Exporter:
    def __init__(self, fn: Callable[..., Any], example_inputs: Any) -> None:
        if not callable(fn):
            raise InputError(f"export needs a function or a module, not a {type(fn).__name__}")
        if not hasattr(torch.cuda.CUDAGraph, "raw_cuda_graph"):
            raise UnavailableError(f"export needs PyTorch 2.8 or later, and this is {torch.__version__}")
        self.fn, self.arguments = fn, _ports.arguments_of(example_inputs)
        self.examples: Tensors = _ports.inputs_of(fn, self.arguments, torch.Tensor)
        if not torch.cuda.is_available():
            raise UnavailableError("export needs a GPU, and PyTorch sees none")
        if torch.cuda.get_allocator_backend() != "native":
            raise UnavailableError("export needs PyTorch's own allocator; take `backend` out of PYTORCH_ALLOC_CONF")
        on_gpu = (example.device for example in self.examples.values() if example.is_cuda)
        self.device = next(on_gpu, torch.device("cuda", torch.cuda.current_device()))
        for name, example in self.examples.items():
            _check_port(name, example, self.device)
        self.inputs: Tensors = {}
        self.outputs: Tensors = {}

    def save(self, path: str | os.PathLike[str], verify: bool) -> None:
        if os.path.isdir(path) or not os.access(os.path.dirname(path) or ".", os.W_OK):
            raise InputError(f"cannot save {path}: it is a folder, or its folder is missing or cannot be written")
        queue = _capture_stream(self.device.index)
        with torch.cuda.device(self.device), torch.no_grad(), KernelCollector():
            stream = torch.cuda.ExternalStream(queue.handle)
            state = State(self.device)
            self.inputs = _contiguous_like(self.examples)
            try:
                graph = self._capture(state, stream)
                if verify:
                    self._compare_with_a_call(state, graph)
            except BaseException:
                state.restore_module_buffers()
                raise
            finally:
                self._reset(state)
            segments = (one for one in torch.cuda.memory_snapshot() if one["device"] == self.device.index)
            memory = _memory.regions(segments, graph.pool(), stream.cuda_stream, state.tensors)
            # The proof makes its own copy of what the graph reaches.
            del state
            ports = [
                [(name, one.data_ptr(), element_type(one.dtype), list(one.shape)) for name, one in tensors.items()]
                for tensors in (self.inputs, self.outputs)
            ]
            _native.export(queue.device._native, graph.raw_cuda_graph(), ports, memory, path, verify)

    def _reset(self, state: State) -> None:
        state.restore()
        self._fill_inputs()

    def _fill_inputs(self) -> None:
        for name, example in self.examples.items():
            self.inputs[name].copy_(example)
        torch.cuda.synchronize()

    def _call(self) -> Tensors:
        def laid_out(port: torch.Tensor, example: torch.Tensor) -> torch.Tensor:
            # A file's arrays are contiguous, but the function keeps the kernels that its example would get.
            return port if example.is_contiguous() else torch.empty_like(example).copy_(port)

        given = map(laid_out, self.inputs.values(), self.examples.values())
        positional, keywords = _ports.replaced(self.arguments, torch.Tensor, given.__next__)
        return _ports.outputs_of(self.fn(*positional, **keywords), torch.Tensor)

    def _capture(self, state: State, stream: torch.cuda.Stream) -> torch.cuda.CUDAGraph:
        # The first call compiles, tunes and fills caches. The second shows what every call does.
        self._fill_inputs()
        self._call()
        self._reset(state)
        random, buffers = random_state(self.device), state.module_buffers()
        results = self._call()
        if not all(map(torch.equal, random, random_state(self.device))):
            raise InputError(
                "the function draws random numbers, and a file would give the same ones on every run; "
                "call `eval()` on a model that has dropout, or pass the noise as an input"
            )
        if name := state.replaced_buffer(buffers):
            raise InputError(f"each call replaces the buffer {name}, which a graph cannot; change it in place instead")
        for name, result in results.items():
            _check_port(name, result, self.device)
            if name in self.inputs:
                raise InputError(f"an input and an output would both be called `{name}`; return it under another key")
        # A result reuses the memory of an earlier activation, so the two cannot be told apart in the file.
        self.outputs = _contiguous_like(results)
        del results
        torch.cuda.synchronize()

        graph = torch.cuda.CUDAGraph(keep_graph=True)
        try:
            with _capturing(graph, stream):
                self._store(self._call())
        except RuntimeError as error:
            if isinstance(error, torch.cuda.OutOfMemoryError):
                raise
            cause = str(error).strip().partition("\n")[0]
            raise InputError(
                f"the function cannot be captured as a CUDA Graph: {cause}. It must only queue work on the GPU: "
                "no `item()`, copy from or to the host, shape that depends on data, or random number generator"
            ) from error
        return graph

    def _store(self, results: Tensors) -> None:
        if [(name, one.shape, one.dtype) for name, one in results.items()] != [
            (name, one.shape, one.dtype) for name, one in self.outputs.items()
        ]:
            raise InputError("the function's results have other names, shapes or types from one call to the next")
        for name, result in results.items():
            self.outputs[name].copy_(result)

    def _compare_with_a_call(self, state: State, graph: torch.cuda.CUDAGraph) -> None:
        """Libraries may choose other kernels under capture, so only a difference far beyond rounding counts."""
        self._reset(state)
        called = {name: result.to("cpu", copy=True).double() for name, result in self._call().items()}
        self._reset(state)
        graph.replay()
        for name, expected in called.items():
            scale = expected.nan_to_num(0, 0, 0).abs().mean().item()
            close = torch.isclose(self.outputs[name].cpu().double(), expected, 0.05, 0.05 * scale, equal_nan=True)
            if close.double().mean() < 0.9:
                raise InputError(
                    f"a replay of the captured graph gives another `{name}` than a call. The function depends on "
                    "something on the host that changes, or queues work on a stream that it does not join"
                )
