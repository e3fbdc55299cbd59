"""All that tracing asks of the GPU: capturing, launching and copying. It decides nothing, and tests replace it."""

from __future__ import annotations

import collections
import contextlib
import functools
import sys

import warnings
from collections.abc import Callable, Iterator
from typing import Any

from .. import _frameworks, _native
from .._device import Device
from .._errors import Error
from .._executable import Executable
from .._graph import Graph
from .._streams import foreign_stream

# Frameworks keep memory and workspaces by stream, so streams are used again rather than destroyed. Each has one user
# at a time, since PyTorch frees a stream's workspaces with any graph that was captured on it.
_spare_streams: dict[tuple[int, bool], list[int]] = collections.defaultdict(list)
# Values of `CUstreamCaptureStatus`.
_CAPTURING, _CAPTURE_FAILED = 1, 2
#: The handles up to this one are default streams, which are ordered with each other.
_LAST_DEFAULT_STREAM = 2
#: A launch costs a few microseconds more than a node, which only shows in a long run of small graphs.
_LONG_RUN, _SMALL_GRAPH = 64, 200
#: Making a graph costs about as much as this many launches, and one more for each node.
_FRAME_COST = 8


#: A copy, as its target, source and size, or a store, as its target and whole words of bytes. Those of one list run at
#: once, so none may write what another touches.
Move = tuple[int, int, int] | tuple[int, bytes]

_primary = functools.cache(_native.Primary)


class Ruined(Exception):
    """The work did something that a capture cannot hold. None of it has run."""


class Segment:
    """One graph. Each of its `nodes` is a name, a shape and the bytes of its arguments."""

    def __init__(self, nodes: list[tuple[str, str, list[bytes]]], graph: Any, launch: Callable[[int], None]) -> None:
        self.nodes, self.graph, self.launch = nodes, graph, launch
        self.can_be_batched = True
        self.batched: Executable | None = None
        #: Copies of the graph with moves inside, by whether they have any before its work and after it.
        self.framed: dict[tuple[bool, bool], _native.Framed] = {}
        #: The launches with moves beside them after which such a copy would have repaid its cost.
        self.launches_until_framed = len(nodes) + _FRAME_COST


class _OwnGraph:
    """A `CUgraph` that PyTorch did not capture."""

    def __init__(self, handle: int) -> None:
        self._handle = handle

    def raw_cuda_graph(self) -> int:
        return self._handle

    def __del__(self, destroy: Callable[[int], None] = _native.destroy_graph) -> None:
        destroy(self._handle)


class Session:
    """Graphs that share one pool of temporaries, and so run one at a time."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal, self._device, self._gpu = ordinal, Device(f"cuda:{ordinal}"), _primary(ordinal)
        self.frameworks = _frameworks.active()
        self._probes = [framework.stream_probe(ordinal) for framework in self.frameworks]
        torch = sys.modules.get("torch")
        self._torch: Any = torch if torch and torch.cuda.is_initialized() else None
        #: The streams that it has captured on, by whether they are blocking.
        self._streams: dict[bool, int] = {}
        #: The stream that work is queued on, and the frameworks' others.
        self._queue, self._beside = self._current_streams()
        self._has_moved = False
        #: The pools of the frameworks that need to be given one, by whether they are apart.
        self._pools = {
            is_apart: {one: one.new_pool() for one in self.frameworks if not one.has_operators}
            for is_apart in (False, True)
        }
        self._allocated: dict[int, int] = {}
        #: PyTorch's pool lasts only as long as one of its graphs.
        self._firsts: dict[bool, Any] = {}
        self._open: Any = None
        self._is_apart = False
        self._stack = contextlib.ExitStack()

    def __del__(self) -> None:
        if hasattr(self, "_stack"):
            with contextlib.suppress(Error):
                self.settle()
                self._firsts.clear()
                for is_blocking, stream in self._streams.items():
                    _spare_streams[self.ordinal, is_blocking].append(stream)

    def choose_stream(self, *, is_blocking: bool) -> None:
        """Comes before a capture. On a blocking stream, any thread's work for the legacy stream fails meanwhile."""
        if is_blocking not in self._streams:
            spare = _spare_streams[self.ordinal, is_blocking]
            self._streams[is_blocking] = spare.pop() if spare else _native.new_stream(self.ordinal, is_blocking)
        self.capture_stream = self._streams[is_blocking]
        self._stream = foreign_stream(self._device, self.capture_stream)

    @property
    def device(self) -> Device:
        return self._device

    @property
    def queue(self) -> int:
        return self._queue

    def settle(self) -> None:
        """Comes before memory is freed, which frameworks order only with the stream that it was allocated for."""
        if self._has_moved:
            foreign_stream(self._device, self._queue).synchronize()

    def _current_streams(self) -> tuple[int, list[int]]:
        first, *others = [probe() for probe in self._probes] or [0]
        return first, [one for one in others if one != first and max(one, first) > _LAST_DEFAULT_STREAM]

    def _wait(self, waiting: int, other: int) -> None:
        foreign_stream(self._device, waiting).wait(foreign_stream(self._device, other))

    def is_inside_capture(self) -> bool:
        for probe in self._probes:
            if (stream := probe()) and _native.capture_status(stream) in (_CAPTURING, _CAPTURE_FAILED):
                return True
        return False

    def enter(self) -> None:
        """Puts what follows behind the frameworks' work so far, and behind our own."""
        if len(self._probes) == 1:
            queue = self._probes[0]()
        else:
            queue, self._beside = self._current_streams()
            for other in self._beside:
                self._wait(queue, other)
        if queue != self._queue:
            self._wait(queue, self._queue)
            self._queue, self._has_moved = queue, True

    def leave(self) -> None:
        for other in self._beside:
            self._wait(other, self._queue)

    def launch(self, segment: Segment, before: list[Move], after: list[Move]) -> None:
        """Queues the graph between two lists of moves."""
        if framed := segment.framed.get((bool(before), bool(after))):
            framed.launch(before, after, self._queue)
            return
        self.move(before)
        segment.launch(self._queue)
        self.move(after)
        if (before or after) and segment.can_be_batched:
            segment.launches_until_framed -= 1
            if segment.launches_until_framed <= 0:
                self._frame(segment, (bool(before), bool(after)))

    def _frame(self, segment: Segment, sides: tuple[bool, bool]) -> None:
        try:
            segment.framed[sides] = self._gpu.framed(int(segment.graph.raw_cuda_graph()), *sides)
        except Error:
            # No graph can hold one that has allocations or conditions.
            segment.can_be_batched = False

    def move(self, moves: list[Move]) -> None:
        if moves:
            self._gpu.queue_moves(moves, self._queue)

    def upload(self, to: int, contents: bytes) -> None:
        self._gpu.upload(to, contents, self._queue)

    def download(self, source: int, size: int) -> bytes:
        return self._gpu.download(source, size, self._queue)

    def pool_ranges(self) -> list[tuple[int, int]]:
        ranges = list(self._allocated.items())
        if False in self._firsts:
            # Asking for one pool's snapshot frees that pool's number twice, which corrupts Python's heap once the
            # number is above 256: https://github.com/pytorch/pytorch/pull/196366
            pool = tuple(self._firsts[False].pool())
            segments = [one for one in self._torch.cuda.memory_snapshot() if tuple(one["segment_pool_id"]) == pool]
            ranges += [(one["address"], one["address"] + one["total_size"]) for one in segments]
        return ranges

    def _note_allocation(self, start: int, size: int) -> None:
        self._allocated[start] = max(start + size, self._allocated.get(start, 0))

    def begin(self, generators: list[Any], *, is_apart: bool = False) -> None:
        """Has the frameworks queue their work into a graph. It may draw from `generators`, and the default one.

        With `is_apart` its temporaries come from a second pool, so that it can use the first as earlier graphs do.
        """
        self._is_apart = is_apart
        self.enter()
        with contextlib.ExitStack() as stack:
            # PyTorch sets its generators up on the capture's stream.
            self._wait(self.capture_stream, self._queue)
            stack.callback(self._wait, self._queue, self.capture_stream)
            stack.enter_context(_frameworks.without_collection())
            for framework in self.frameworks:
                stack.enter_context(framework.on_stream(self._stream))
            for framework, pool in self._pools[is_apart].items():
                stack.enter_context(framework.allocating_from(pool, None if is_apart else self._note_allocation))
            if self._torch:
                self._open = self._torch.cuda.CUDAGraph(keep_graph=True)
                for generator in generators:
                    self._open.register_generator_state(generator)
                first = self._firsts.get(is_apart)
                self._open.capture_begin(first and first.pool(), capture_error_mode="relaxed")
            else:
                _native.begin_capture(self.capture_stream)
            self._stack = stack.pop_all()

    def position(self) -> int:
        """The number of nodes in the open graph."""
        try:
            return self._gpu.captured_so_far(self.capture_stream)
        except Error:
            # The capture has failed, which `end` reports.
            return 0

    def end(self, *, draws: bool) -> Segment | None:
        """The graph, unless it is empty."""
        with self._stack:
            graph: Any = self._end_in_torch() if self._torch else self._end()
        if graph is None:
            raise Ruined("it waits for the GPU, or launches on another stream")
        segment = self._segment(graph)
        if segment and draws:
            # Only PyTorch's own replay can advance its generators.
            segment.launch, segment.can_be_batched = lambda _: graph.replay(), False
        return segment

    def _segment(self, graph: Any) -> Segment | None:
        handle = int(graph.raw_cuda_graph())
        try:
            nodes = self._gpu.read(handle)
            if not all(is_repeatable for *_, is_repeatable in nodes):
                raise Ruined("it copies to or from ordinary host memory")
            return Segment([node[:3] for node in nodes], graph, self._gpu.instantiate(handle).launch) if nodes else None
        except Error as error:
            raise Ruined(str(error)) from None

    def _end(self) -> _OwnGraph | None:
        handle = _native.end_capture(self.capture_stream)
        return None if handle is None else _OwnGraph(handle)

    def _end_in_torch(self) -> Any:
        graph, self._open = self._open, None
        with _quietly():
            if _native.capture_status(self.capture_stream) == _CAPTURING:
                with contextlib.suppress(RuntimeError):
                    graph.capture_end()
                    self._firsts.setdefault(self._is_apart, graph)
                    return graph
            # PyTorch tidies its allocator and generators only after a capture that ends well, so it is given one.
            self._end()
            _native.begin_capture(self.capture_stream)
            graph.capture_end()
        self._end()
        return None

    def append_nodes(self, segment: Segment, nodes: range) -> None:
        """Adds some nodes of a graph to the open capture. That graph must outlive the new one."""
        self._gpu.append_nodes(int(segment.graph.raw_cuda_graph()), nodes.start, nodes.stop, self.capture_stream)

    def capture_nodes(self, segment: Segment, nodes: range) -> Segment:
        return self._capture(functools.partial(self.append_nodes, segment, nodes))

    def capture_moves(self, moves: list[Move]) -> Segment:
        return self._capture(functools.partial(self._gpu.queue_moves, moves, self.capture_stream))

    def _capture(self, queue: Callable[[], None]) -> Segment:
        _native.begin_capture(self.capture_stream)
        try:
            queue()
        finally:
            graph = self._end()
        segment = self._segment(graph)
        assert segment is not None
        return segment

    def is_worth_batching(self, segment: Segment, count: int) -> bool:
        is_long = count >= _LONG_RUN or segment.batched is not None
        return is_long and segment.can_be_batched and len(segment.nodes) <= _SMALL_GRAPH

    def repeat(self, segments: list[Segment], count: int) -> None:
        """Runs the graphs in turn, `count` times, batched as a recorded loop is."""
        last = segments[-1]
        if last.batched is None:
            graph = Graph(self._device)
            with graph.repeat(graph.parameter("count", 1)):
                for segment in segments:
                    graph.adopt(int(segment.graph.raw_cuda_graph()))
            last.batched = graph.compile()
        self._wait(self.capture_stream, self._queue)
        last.batched.set(count=count)
        last.batched._native.run(self._stream._native, None)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    with warnings.catch_warnings(), contextlib.suppress(RuntimeError):
        warnings.filterwarnings("ignore", "The CUDA Graph is empty")
        yield
