"""A compiled graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from . import _native
from ._buffers import Memory
from ._errors import InputError
from ._kept import Kept
from ._lending import buffer_of
from ._native import RunStats
from ._results import Drawing, LoopStats, Report
from ._streams import Stream
from ._values import plain_number

if TYPE_CHECKING:
    from ._device import Device
    from ._graph import Graph


class Executable:
    """A compiled graph, which can run any number of times. `Graph.compile` makes one.

    It keeps alive all that it uses. Closing it, by `close`, a ``with`` block or its last reference, waits for its
    queued runs.
    """

    def __init__(self, device: Device, native: _native.Executable, kept: Kept, cache: object = None) -> None:
        self.device, self._native, self._kept, self._cache = device, native, kept, cache

    def run(self, progress: Callable[[int, int | None], object] | None = None) -> RunStats:
        """Runs the graph and waits for it. It follows the work on the current streams of its PyTorch and CuPy arrays.

        `progress` is called between batches with the steps done and, if known, their total. It must not read the
        buffers. If it returns `False` or raises, or on Ctrl-C, the run stops, and the exception names the step that
        the buffers are at.
        """
        kept = self._kept
        if not kept.lenders:
            return self._native.run(None, progress)
        if only := kept.only:
            name, stream = only.last
            if only.probe() == name:
                return self._native.run(stream._native, progress)
        stream = kept.lenders[0]()
        for other in self._others(stream):
            stream.wait(other)
        return self._native.run(stream._native, progress)

    def _others(self, stream: Stream) -> list[Stream]:
        streams = dict.fromkeys([*(lender() for lender in self._kept.lenders), *self._kept.capture_streams])
        return [other for other in streams if other is not stream]

    def enqueue(self, stream: Stream | Any = None) -> RunStats:
        """Queues a run, and returns without waiting for it, or only for the last step that needs the host.

        `stream` may be PyTorch's or CuPy's. It is by default the current stream of the graph's arrays, or else one of
        the device's own. The run is ordered with those current streams either way, and with other runs, reads and
        writes of the same buffers.
        """
        kept = self._kept
        if stream is not None:
            queue = stream if isinstance(stream, Stream) else self.device.borrow_stream(stream)
            if not kept.lenders or kept.only and kept.only() is queue:
                return self._native.enqueue(queue._native)
        elif not kept.lenders:
            return self._native.enqueue(self.device._own_stream)
        else:
            if only := kept.only:
                name, queue = only.last
                if only.probe() == name:
                    return self._native.enqueue(queue._native)
            queue = kept.lenders[0]()
        others = self._others(queue)
        for other in others:
            queue.wait(other)
        try:
            return self._native.enqueue(queue._native)
        finally:
            for other in others:
                other.wait(queue)

    def add_to_capture(self, stream: Stream | Any = None) -> None:
        """Adds one run, with every pass written out, to the capture that someone else has open on `stream`.

        That is by default the current stream of the graph's arrays. This executable must outlive the captured graph,
        and be neither updated nor rebound.
        """
        if stream is None and not self._kept.lenders:
            raise InputError("give the stream that is being captured")
        queue = self._kept.lenders[0]() if stream is None else self.device.borrow_stream(stream)
        self._native.add_to_capture(queue._native)

    def set(self, /, **parameters: float) -> None:
        """Changes parameters for later runs, as in ``set(steps=100)``. Only the nodes that use them are patched."""
        for name, value in parameters.items():
            self._native.set(name, value if type(value) in (int, float) else plain_number(value))

    def rebind(self, buffer: Memory, memory: Memory) -> None:
        """Makes later runs use `memory`, of the same type and length, wherever the graph was recorded with `buffer`.

        Only the nodes that use it are patched, unless it overlaps another of the graph's buffers or is not aligned to
        256 bytes: then the graph is compiled again.
        """
        new = buffer_of(self.device, memory)
        self._native.rebind(buffer_of(self.device, buffer)._native, new._native)
        self._kept.follow(new._lenders)

    def update(self, graph: Graph) -> None:
        """Replaces the whole graph, once the queued runs are done. Matching CUDA graphs are updated in place."""
        graph._check_closed()
        self._native.update(graph._native)
        # A cache shares this object.
        vars(self._kept).update(vars(Kept().include(graph._kept)))

    @property
    def mode(self) -> str:
        """The mode that it runs in, which ``GRAPHLAUNCH_PLAIN`` may have forced to ``"plain"``."""
        return self._native.mode()

    @property
    def footprint(self) -> int:
        """The bytes of device memory that its temporaries take."""
        return self._native.footprint()

    def report(self) -> Report:
        """What each optimisation did, or why it did nothing, and the batches of the last run."""
        return Report(self._native.notes())

    def loops(self) -> list[LoopStats]:
        """The loops in recorded order, with what each did in the last run. This may wait for that run."""
        return [LoopStats(*loop) for loop in self._native.loops()]

    def predict(self, step_seconds: float) -> float | None:
        """The cost model's seconds for the next run, if a step takes this long. `None` with flags or breaks."""
        return self._native.predict(step_seconds)

    def raw_graphs(self) -> list[tuple[int, int]]:
        """The ``CUgraph`` and ``CUgraphExec`` of each CUDA graph built so far, until the next run or change."""
        return self._native.raw_graphs()

    def draw(self) -> Drawing:
        """Draws what the compiler made: the edges with their reasons, and the critical path."""
        return Drawing(self._native.draw())

    def _repr_svg_(self) -> str:
        return self.draw().render("svg")

    def close(self) -> None:
        """Waits for the queued runs, and lets go of all that it holds. A `Cache` closes its own executables."""
        self._native.close()
        if self._cache is None:
            self._kept = Kept()

    def __enter__(self) -> Executable:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self) -> None:
        # Queued runs may still need the functions, which could otherwise be freed first.
        self._native.close()

    def __repr__(self) -> str:
        return f"<graphlaunch.Executable on {self.device}>"
