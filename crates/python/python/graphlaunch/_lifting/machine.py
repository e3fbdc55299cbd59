"""All that lifting asks of the GPU beyond a session. It decides nothing, and tests replace it."""

from __future__ import annotations

import collections
import concurrent.futures
import contextlib
import functools
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from .. import _native
from .._buffers import Buffer
from .._code import Module
from .._executable import Executable
from .._graph import Graph
from .._kept import Kept
from .._options import options
from .._streams import Event, Stream, foreign_stream
from . import kernels
from .kernels import Kernel

if TYPE_CHECKING:
    from .._frameworks import Framework
    from .._tracing.session import Session

#: A buffer of ours, or the address and the bytes of a framework's memory.
Place = Buffer | tuple[int, int]

THREAD_NAME = "graphlaunch-lifting"
#: On an idle GPU, launching an empty kernel and waiting for it takes a tenth of this.
_BUSY_SECONDS = 100e-6

# As with a session's own stream, these are never destroyed, and have one user at a time.
_spare_lanes: dict[int, list[int]] = collections.defaultdict(list)
_lanes_of: weakref.WeakKeyDictionary[Session, list[int]] = weakref.WeakKeyDictionary()


class Machine:
    def __init__(self, session: Session) -> None:
        self.session, self.device = session, session.device

    def in_background(self, job: Callable[[], Any]) -> Any:
        """Runs `job` on the present thread, which is ours, so that it spoils no capture of another."""
        _native.exchange_capture_mode(_native.CaptureMode.relaxed())
        return job()

    def compile(self, wanted: Sequence[Kernel]) -> dict[str, Any]:
        if not wanted:
            return {}
        source = _native.Source.generated("lifted.cu", kernels.source_of(wanted))
        module = Module(self.device, _native.Module(self.device._native, source, [], []))
        return {name: module.kernel(name) for name in {kernel.name for kernel in wanted}}

    def compile_both(self, wanted: Sequence[Kernel], graph: Graph) -> tuple[dict[str, Any], Executable]:
        """The graph gets the tiling that the model rates best. Timing several would take seconds to compile."""
        with concurrent.futures.ThreadPoolExecutor(1, THREAD_NAME) as threads:
            code = threads.submit(self.in_background, functools.partial(self.compile, wanted))
            native = graph._native.compile(options("auto", None, True, (), True).untimed())
        return code.result(), Executable(self.device, native, Kept().include(graph._kept))

    def stream(self, lane: int | None = None) -> Stream:
        """A lane of the open capture, or else the stream that the session queues work on."""
        session = self.session
        handle = session.queue if lane is None else _lanes_of[session][lane - 1] if lane else session.capture_stream
        return foreign_stream(self.device, handle)

    def launch(self, code: Any, kernel: Kernel, places: Sequence[Place], lane: int | None = None) -> None:
        addresses = [place.address if isinstance(place, Buffer) else place[0] for place in places]
        self.stream(lane)._native.launch(code._native, kernel.blocks, kernels.THREADS, addresses)

    def run(self, executable: Executable) -> None:
        executable._native.enqueue(self.stream()._native)

    def append(self, executable: Executable, lane: int) -> None:
        executable._native.add_to_capture(self.stream(lane)._native)

    def write(self, buffer: Buffer, contents: bytes) -> None:
        self.session.upload(buffer.address, contents)

    def read(self, buffer: Buffer, size: int) -> bytes:
        return self.session.download(buffer.address, size)

    def mark(self, lane: int | None = None) -> Event:
        event = self.device.event()
        self.stream(lane).record(event)
        return event

    def seconds(self, work: Callable[[], object]) -> float:
        stream = self.stream()
        stream.synchronize()
        start = time.perf_counter()
        work()
        stream.synchronize()
        return time.perf_counter() - start

    @functools.cached_property
    def _scratch(self) -> Buffer:
        return self.device.zeros(1, "uint64")

    def is_busy(self) -> bool:
        """Whether other work is holding ours up just now."""
        store = functools.partial(self.session.move, [(self._scratch.address, bytes(8))])
        return self.seconds(store) > _BUSY_SECONDS

    def reserve_lanes(self, count: int, framework: Framework) -> None:
        """Comes before a capture that has this many."""
        session, spare = self.session, _spare_lanes[self.session.ordinal]
        if session not in _lanes_of:
            _lanes_of[session] = []
            weakref.finalize(session, spare.extend, _lanes_of[session])
        while len(_lanes_of[session]) < count - 1:
            if spare:
                _lanes_of[session].append(spare.pop())
                framework.forget_workspaces(self.stream(len(_lanes_of[session])))
            else:
                _lanes_of[session].append(_native.new_stream(session.ordinal, False))

    @contextlib.contextmanager
    def forked(self, count: int) -> Iterator[None]:
        """Has this many lanes take part in the open capture."""
        start = self.mark(0)
        for lane in range(1, count):
            self.wait(lane, start)
        try:
            yield
        finally:
            for lane in range(1, count):
                self.wait(0, self.mark(lane))

    def on_lane(self, lane: int, framework: Framework) -> contextlib.AbstractContextManager[object]:
        return framework.on_stream(self.stream(lane)) if lane else contextlib.nullcontext()

    def wait(self, lane: int, event: Event) -> None:
        self.stream(lane).wait(event)
