"""A bounded cache of executables."""

import itertools
import threading
from collections.abc import Callable, Hashable
from typing import Any

from . import _native
from ._buffers import Buffer
from ._device import Device, device_of
from ._elements import count_of
from ._executable import Executable
from ._graph import Graph
from ._kept import Kept
from ._options import Mode, Optimizations, options
from ._results import CacheStats

_BUCKET = object()


class Cache:
    """A cache of up to `capacity` executables by key, such as a shape. A new one evicts the least recently used.

    They share one arena of temporaries. A new key is launched plainly, and gets CUDA graphs when it is used again. The
    keywords are those of `Graph.compile`.
    """

    def __init__(
        self,
        device: Device | str | Any,
        capacity: int,
        *,
        mode: Mode = "auto",
        batch: int | None = None,
        disable: Optimizations = (),
        interruptible: bool = True,
    ) -> None:
        self.device = device_of(device)
        chosen = options(mode, batch, False, disable, interruptible)
        self._native = _native.Cache(self.device._native, count_of(capacity, "a capacity"), chosen)
        self._entries: dict[Hashable, tuple[int, _native.Executable, Kept]] = {}
        self._numbers = itertools.count()
        self._lock = threading.RLock()
        self._length: Buffer | None = None

    def get(self, key: Hashable, record: Callable[[Graph], object]) -> Executable:
        """The executable for `key`, until it is evicted. If there is none, `record` is called with a new graph."""
        with self._lock:
            if key in self._entries:
                self._native.get(self._entries[key][0], None)
            else:
                self._add(key, record)
            _, native, kept = self._entries[key]
        return Executable(self.device, native, kept, self)

    def _add(self, key: Hashable, record: Callable[[Graph], object]) -> None:
        graph, number = Graph(self.device), next(self._numbers)
        record(graph)
        graph._check_closed()
        self._native.get(number, graph._native)
        gone = self._native.missing([entry[0] for entry in self._entries.values()])
        self._entries = {known: entry for known, entry in self._entries.items() if entry[0] not in gone}
        self._entries[key] = (number, self._native.executable(number), Kept().include(graph._kept))

    def get_bucket(self, length: int, record: Callable[[Graph, int, Buffer], object]) -> Executable:
        """The executable for the next power of two from `length`, so that few graphs serve all lengths.

        `record` gets a graph, that bucket, and one ``uint32`` in which kernels find the true length on each run.
        """
        bucket = 1 << max(count_of(length, "a length") - 1, 0).bit_length()

        def record_bucket(graph: Graph) -> None:
            if self._length is None:
                self._length = self.device.zeros(1, "uint32", name="length")
            graph.fill(graph.parameter("length", length), self._length)
            record(graph, bucket, self._length)

        executable = self.get((_BUCKET, bucket), record_bucket)
        executable.set(length=length)
        return executable

    def stats(self) -> CacheStats:
        """The counts so far."""
        return CacheStats(**self._native.stats())

    def __del__(self) -> None:
        # Queued runs may still need the functions, which could otherwise be freed first.
        if hasattr(self, "_native"):
            self._native.close()
