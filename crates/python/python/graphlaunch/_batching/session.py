"""The GPU's side of batching a step function: its stream, its capture and its replays."""

from __future__ import annotations

import collections
import contextlib
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from .. import _frameworks, _native
from .._device import Device
from .._errors import Error
from .._executable import Executable
from .._frameworks import Array
from .._graph import Graph
from .._streams import foreign_stream

# Frameworks keep memory and workspaces by stream, so streams are used again rather than destroyed. Each has one user
# at a time, since PyTorch frees a stream's workspaces with any graph that was captured on it.
_spare_streams: dict[int, list[int]] = collections.defaultdict(list)
# PyTorch allows one capture at a time.
_capturing = threading.RLock()
# Values of `CUstreamCaptureStatus`.
_CAPTURING, _CAPTURE_FAILED = 1, 2


class CaptureInvalidated(Exception):
    """The work did something that invalidated the stream capture."""


class Session:
    """Holds captures, numbered from 0. They share workspaces, so they are freed together."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._device = ordinal, Device(f"cuda:{ordinal}")
        self._spare = _spare_streams[ordinal]
        self._handle = self._spare.pop() if self._spare else _native.blocking_stream(ordinal)
        self._stream = foreign_stream(self._device, self._handle)
        # For each capture, our loop around it, or else PyTorch's graph.
        self._replayers: list[Any] = []
        self._held: list[Any] = []

    def forget(self) -> None:
        """Drops the captures."""
        if self._held:
            self._stream.synchronize()
        self._replayers, self._held = [], []

    def __del__(self) -> None:
        if hasattr(self, "_held"):
            with contextlib.suppress(Error):
                self.forget()
                self._spare.append(self._handle)

    def is_inside_capture(self) -> bool:
        streams = (framework.lender(self._device)() for framework in _frameworks.active())
        return any(_native.capture_status(stream.handle or 0) in (_CAPTURING, _CAPTURE_FAILED) for stream in streams)

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Has the frameworks work on our stream, ordered as if the work were on their current ones."""
        frameworks = _frameworks.active()
        theirs = {framework.lender(self._device)() for framework in frameworks}
        with contextlib.ExitStack() as stack:
            for stream in theirs:
                self._stream.wait(stream)
                stack.callback(stream.wait, self._stream)
            for framework in frameworks:
                stack.enter_context(framework.on_stream(self._stream))
            yield

    def _torch(self) -> Any:
        torch = sys.modules.get("torch")
        return torch if torch and torch.cuda.is_initialized() else None

    def generators(self, reached: list[Any]) -> list[Any]:
        """PyTorch's generators on this GPU: its own, and those that a step can reach."""
        torch = self._torch()
        own = [torch.cuda.default_generators[self.ordinal]] if torch else []
        return own + [one for one in reached if one not in own and one.device.index in (None, self.ordinal)]

    def record(self, work: Callable[[], None], generators: list[Any], *, draws: bool) -> bool:
        """Captures `work`, which `draws` from the generators or does not. Gives whether it queued anything here."""
        torch = self._torch()
        with _capturing, contextlib.ExitStack() as stack:
            stack.enter_context(_frameworks.without_collection())
            for framework in _frameworks.active():
                if not torch or framework.array_type is not torch.Tensor:
                    self._held += [pool := framework.new_pool(), framework.caches()]
                    stack.enter_context(framework.allocating_from(pool))
            graph = self._capture_in_torch(torch, work, generators) if torch else self._capture(work)
        try:
            if _native.node_count(graph) == 0:
                return False
            # This also refuses what a replay could not repeat, such as a copy from ordinary host memory.
            executable = self._batched(graph)
            # Only PyTorch's own replay can advance its generators.
            self._replayers.append(self._held[-1] if draws else executable)
        except Error as error:
            raise CaptureInvalidated(str(error).rpartition("capture: ")[2]) from None
        finally:
            if not torch:
                _native.destroy_graph(graph)
        return True

    def _capture(self, work: Callable[[], None]) -> int:
        _native.begin_capture(self._handle)
        try:
            work()
        except BaseException:
            _native.destroy_graph(_native.end_capture(self._handle))
            raise
        if (graph := _native.end_capture(self._handle)) is None:
            raise CaptureInvalidated("it waits for the GPU, or uses another stream")
        return graph

    def _capture_in_torch(self, torch: Any, work: Callable[[], None], generators: list[Any]) -> int:
        graph = torch.cuda.CUDAGraph(keep_graph=True)
        self._held.append(graph)
        # Autocast would hand the capture copies that it frees when its block ends.
        was_caching = torch.is_autocast_cache_enabled()
        with _other_seeds(generators):
            for generator in generators[1:]:
                graph.register_generator_state(generator)
            graph.capture_begin(capture_error_mode="relaxed")
            try:
                torch.set_autocast_cache_enabled(False)
                work()
            finally:
                torch.set_autocast_cache_enabled(was_caching)
                is_sound = self._end_in_torch(graph)
        if not is_sound:
            raise CaptureInvalidated("it waits for the GPU, or uses another stream")
        return int(graph.raw_cuda_graph())

    def _end_in_torch(self, graph: Any) -> bool:
        with warnings.catch_warnings(), contextlib.suppress(RuntimeError):
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            if _native.capture_status(self._handle) == _CAPTURING:
                with contextlib.suppress(RuntimeError):
                    graph.capture_end()
                    return True
            # PyTorch tidies its allocator and generators only after a capture that ends well, so it is given one.
            _native.destroy_graph(_native.end_capture(self._handle))
            _native.begin_capture(self._handle)
            graph.capture_end()
        _native.destroy_graph(_native.end_capture(self._handle))
        return False

    def _batched(self, captured: int) -> Executable:
        graph = Graph(self._device)
        with graph.repeat(graph.parameter("count", 1)):
            graph.adopt(captured)
        return graph.compile()

    def replay(self, capture: int, count: int, done: Callable[[int], None]) -> None:
        """Replays a capture `count` times. It tells `done` how many it made, even if it is interrupted."""
        replayer = self._replayers[capture]
        # A builtin records the progress, so that Ctrl-C cannot come between a batch and its record.
        made: dict[int, int | None] = {0: None}
        try:
            if isinstance(replayer, Executable):
                replayer.set(count=count)
                replayer._native.run(self._stream._native, made.__setitem__)
                made[count] = None
            else:
                for number in range(1, count + 1):
                    made = {number: None}
                    replayer.replay()
        finally:
            done(max(made))

    def copy(self, to: int, source: int, size: int) -> None:
        _native.queue_copy(to, source, size, self._handle)

    def _bytes_of(self, block: Array) -> _native.View:
        self._stream.synchronize()
        return _native.View.borrow(self._device._native, "u8", [block.size], block.base, block.owner)

    def read(self, block: Array) -> bytearray:
        return self._bytes_of(block).read()

    def write(self, block: Array, contents: bytearray) -> None:
        self._bytes_of(block).write(bytes(contents))


@contextlib.contextmanager
def _other_seeds(generators: list[Any]) -> Iterator[None]:
    """A capture ignores seeding a generator with the seed that it has, and refuses any other. It must refuse."""
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(generator.initial_seed() ^ 0x5DEECE66D)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)
