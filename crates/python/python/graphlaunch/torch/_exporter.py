"""Captures PyTorch functions in their quickest form, and hands the graphs to the library."""

from __future__ import annotations

import functools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch

from .. import _frameworks, _native
from .._collector import KernelCollector
from .._device import Device
from .._errors import InputError, UnavailableError
from .._lifting.embedding import Embedded
from .._streams import Stream
from . import _memory
from ._rehearsal import Rehearsal
from ._variant import Variant, allocate_ports, bytes_of, check_port, check_shapes_differ


@functools.cache
def _capture_stream(ordinal: int) -> Stream:
    """PyTorch hands its own streams to several users, whose memory could then not be told from a capture's."""
    return Device(f"cuda:{ordinal}").stream()


@contextmanager
def _capturing(graph: torch.cuda.CUDAGraph, stream: torch.cuda.Stream, pool: Any) -> Iterator[None]:
    # PyTorch does not recover from a capture that the driver invalidated, so a wait must fail before it gets there.
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(), _frameworks.without_collection(), torch.cuda.stream(stream):
        warnings.filterwarnings("ignore", "Synchronization debug mode|The CUDA Graph is empty")
        torch.clear_autocast_cache()
        graph.capture_begin(pool, capture_error_mode="thread_local")
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        except BaseException:
            with suppress(RuntimeError):
                graph.capture_end()
            raise
        finally:
            torch.cuda.set_sync_debug_mode(mode)
            torch.clear_autocast_cache()
        graph.capture_end()


class Exporter:
    """Takes the name of an entry, a function and an example for each graph. A file without entries has no name."""

    def __init__(self, graphs: Sequence[tuple[str | None, Callable[..., Any], Any]]) -> None:
        self.variants = [Variant(*graph) for graph in graphs]
        check_shapes_differ(self.variants)
        if not hasattr(torch.cuda.CUDAGraph, "raw_cuda_graph"):
            raise UnavailableError(f"export needs PyTorch 2.8 or later, and this is {torch.__version__}")
        if not torch.cuda.is_available():
            raise UnavailableError("export needs a GPU, and PyTorch sees none")
        if torch.cuda.get_allocator_backend() != "native":
            raise UnavailableError("export needs PyTorch's own allocator; take `backend` out of PYTORCH_ALLOC_CONF")
        on_gpu = (one.device for variant in self.variants for one in variant.examples.values() if one.is_cuda)
        self.device = next(on_gpu, torch.device("cuda", torch.cuda.current_device()))
        for variant in self.variants:
            with variant.blamed():
                for name, example in variant.examples.items():
                    check_port(name, example, self.device)

    def save(self, path: str | os.PathLike[str], verify: bool) -> None:
        if os.path.isdir(path) or not os.access(os.path.dirname(path) or ".", os.W_OK):
            raise InputError(f"cannot save {path}: it is a folder, or its folder is missing or cannot be written")
        queue = _capture_stream(self.device.index)
        with torch.cuda.device(self.device), torch.no_grad(), KernelCollector():
            stream = torch.cuda.ExternalStream(queue.handle)
            inputs = allocate_ports(self.variants, [variant.examples for variant in self.variants], self.device)
            for variant, own in zip(self.variants, inputs, strict=True):
                variant.inputs = own
            rehearsal = Rehearsal(self.variants, self.device)
            try:
                # The lifted forms hold the kernels of the graphs.
                graphs, _lifted = self._capture_all(rehearsal, stream, verify)
            except BaseException:
                rehearsal.undo_all()
                raise
            finally:
                rehearsal.variables.undo_call()
                rehearsal.state.restore()
            segments = (one for one in torch.cuda.memory_snapshot() if one["device"] == self.device.index)
            pool = graphs[self.variants[0]].pool()
            memory = _memory.regions(segments, pool, stream.cuda_stream, rehearsal.state.descriptions())
            # The proof makes its own copy of what the graphs change.
            del rehearsal
            described = [(one.entry, graphs[one].raw_cuda_graph(), *one.ports()) for one in self.variants]
            _native.export(queue.device._native, described, memory, path, verify)

    def _capture_all(
        self, rehearsal: Rehearsal, stream: torch.cuda.Stream, verify: bool
    ) -> tuple[dict[Variant, torch.cuda.CUDAGraph], list[Embedded]]:
        for variant, own in zip(self.variants, allocate_ports(self.variants, rehearsal.run(), self.device), strict=True):
            variant.outputs = own
        # The graphs share one pool, in which the smaller can use the blocks of the larger.
        largest_first = sorted(self.variants, key=lambda one: -sum(map(torch.numel, one.examples.values())))
        expected: list[list[torch.Tensor]] = []
        lifted: list[Embedded] = []
        for variant in largest_first:
            with variant.blamed():
                rehearsal.start(variant)
                variant.run()
                expected.append([bytes_of(output) for output in variant.outputs.values()])
                rehearsal.start(variant)
                lifted.append(Embedded(variant.run, self.device.index, beside=lifted[0] if lifted else None))
        graphs: dict[Variant, torch.cuda.CUDAGraph] = {}
        for variant, form, bits in zip(largest_first, lifted, expected, strict=True):
            with variant.blamed():
                rehearsal.start(variant)
                graphs[variant] = _captured(variant, form, stream, graphs[largest_first[0]].pool() if graphs else None)
                if verify:
                    _compare_with_a_call(rehearsal, variant, graphs[variant], bits)
        return graphs, lifted


def _captured(variant: Variant, form: Embedded, stream: torch.cuda.Stream, pool: Any) -> torch.cuda.CUDAGraph:
    graph, framework = torch.cuda.CUDAGraph(keep_graph=True), _frameworks.owner_of(torch.empty(0))
    assert framework is not None
    try:
        with _capturing(graph, stream, pool):
            form.queue(framework, stream.cuda_stream) if form.is_lifted else variant.run()
    except RuntimeError as error:
        if isinstance(error, torch.cuda.OutOfMemoryError):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"the function cannot be captured as a CUDA Graph: {cause}. It must only queue work on the GPU: "
            "no `item()`, copy from or to the host, shape that depends on data, or random number generator"
        ) from error
    return graph


def _compare_with_a_call(
    rehearsal: Rehearsal, variant: Variant, graph: torch.cuda.CUDAGraph, expected: list[torch.Tensor]
) -> None:
    rehearsal.start(variant)
    for output in variant.outputs.values():
        output.zero_()
    graph.replay()
    for (name, output), bits in zip(variant.outputs.items(), expected, strict=True):
        if not torch.equal(bytes_of(output), bits):
            suspects = "".join(f", perhaps `{path}`" for path in rehearsal.variables.changed[:1])
            raise InputError(
                f"a replay of the captured graph gives another `{name}` than a call. The function depends on something "
                f"on the host that changes{suspects}, or queues work on a stream that it does not join, or has kernels "
                "that are not deterministic; see `torch.use_deterministic_algorithms`, or pass `verify=False`"
            )
    rehearsal.state.note_changes()
