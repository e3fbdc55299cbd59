"""GPUs and the simulator."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from . import _frameworks, _native
from ._buffers import Buffer, Memory
from ._code import Module
from ._elements import DType, Shape, count_of, element_type, encode, extents
from ._errors import InputError, warn_of_fallback
from ._lending import buffer_of
from ._streams import Event, Stream, foreign_stream


class Device:
    """A GPU, or the simulator, which runs the same graphs on the CPU and checks every access.

    `name` is ``"cuda"``, ``"cuda:N"``, ``"cpu"``, the ``device`` of a PyTorch or CuPy array, or ``"auto"``: the first
    GPU, or else the simulator with a `FallbackWarning`. Devices of one name are equal.
    """

    def __init__(self, name: str | Any = "auto") -> None:
        cupy_ordinal = getattr(name, "id", None)
        spelling = str(name) if cupy_ordinal is None else f"cuda:{cupy_ordinal}"
        self._open(name._native if isinstance(name, Device) else _native.Device(spelling))
        if spelling == "auto" and self.fallback_reason:
            warn_of_fallback(f"using the CPU simulator, because {self.fallback_reason}")

    def _open(self, native: _native.Device) -> None:
        self._native = native
        self._ordinal = int(str(native).partition(":")[2] or -1)

    @classmethod
    def simulator(cls, *, seed: int = 0, threads: int | None = None, warn_of_stray_reads: bool = False) -> Device:
        """A new simulator, apart from all others. `seed` sets the order of independent nodes and blocks."""
        device = cls.__new__(cls)
        device._open(_native.Device.simulator(count_of(seed, "a seed"), threads, warn_of_stray_reads))
        return device

    @property
    def name(self) -> str:
        """The product name, such as ``NVIDIA H100 80GB HBM3``."""
        return self._native.name()

    @property
    def is_simulator(self) -> bool:
        """Whether this is the simulator, whose timings say nothing about a GPU."""
        return self._ordinal < 0

    @property
    def fallback_reason(self) -> str | None:
        """Why ``"auto"`` took the simulator, if it did."""
        return self._native.fallback_reason()

    def take_warnings(self) -> list[str]:
        """Takes the warnings that the simulator has gathered since the last call."""
        return self._native.take_warnings()

    def interrupt(self) -> None:
        """Stops a simulated kernel that is running on another thread. A GPU's kernels cannot be stopped."""
        self._native.interrupt()

    def zeros(self, shape: Shape, dtype: DType = "float32", *, name: str | None = None) -> Buffer:
        """A buffer of zeros. `name` is for messages and drawings."""
        return Buffer(self, _native.View.zeros(self._native, element_type(dtype), extents(shape), name))

    def upload(self, data: ArrayLike, dtype: DType = None, *, name: str | None = None) -> Buffer:
        """A buffer with a copy of `data`, made now. It has the data's shape, and by default its type."""
        array = np.asarray(data)
        element = element_type(array.dtype if dtype is None else dtype)
        encoded = encode(array, element, None)
        native = _native.View.zeros(self._native, element, list(array.shape), name)
        native.write(encoded)
        return Buffer(self, native)

    def pinned(self, shape: Shape, dtype: DType = "float32", *, name: str | None = None) -> Buffer:
        """A buffer of zeros in locked host memory. Steps read and write it on every run."""
        return Buffer(self, _native.View.pinned(self._native, element_type(dtype), extents(shape), name))

    def temporary(self, shape: Shape, dtype: DType = "float32", *, name: str | None = None) -> Buffer:
        """A buffer with no value before or after a run, which may share memory with others or vanish."""
        return Buffer(self, _native.View.temporary(self._native, element_type(dtype), extents(shape), name))

    def borrow(self, array: Memory, *, name: str | None = None) -> Buffer:
        """The buffer that stands for a PyTorch, CuPy or other GPU array, which it uses in place and keeps alive.

        Steps take such arrays directly. This is for giving one a name, or a view that moves with a loop's index.
        """
        buffer = buffer_of(self, array)
        if name is not None:
            buffer._native.rename(name)
        return buffer

    def load(
        self,
        path: str | os.PathLike[str] | None = None,
        *,
        cuda: str | None = None,
        ptx: str | None = None,
        cubin: bytes | None = None,
        name: str | None = None,
        options: Iterable[str] = (),
        instances: Iterable[str] = (),
    ) -> Module:
        """Loads a ``.cu``, ``.ptx`` or ``.cubin`` file, or such code given here, which messages then call `name`.

        `options` go to the compiler, as in ``["-DBLOCK=16"]``. `instances` are templates to compile with the rest,
        which only a source with variables needs. Compiled code is cached on disk.
        """
        if sum(given is not None for given in (path, cuda, ptx, cubin)) != 1:
            raise TypeError("give one of a path, `cuda`, `ptx` and `cubin`")
        if cuda is not None:
            source = _native.Source.cuda(name or "source.cu", cuda)
        elif ptx is not None:
            source = _native.Source.ptx(name or "source.ptx", ptx)
        elif cubin is not None:
            source = _native.Source.cubin(name or "source.cubin", bytes(cubin))
        elif path is None or "__global__" in str(path):
            raise InputError("this is code, not a path; give it as `load(cuda=...)`")
        else:
            source = _native.Source.file(path)
        return Module(self, _native.Module(self._native, source, words(options), words(instances)))

    def stream(self) -> Stream:
        """A new stream, independent of all others."""
        return Stream(self, _native.Stream(self._native))

    def borrow_stream(self, stream: int | Any) -> Stream:
        """Wraps a stream of PyTorch or CuPy, one with ``__cuda_stream__``, or a ``CUstream`` that outlives the result."""
        if isinstance(stream, Stream):
            return stream
        if isinstance(stream, int):
            return Stream(self, _native.Stream.borrow(self._native, count_of(stream, "a stream's handle"), None))
        for framework in _frameworks.imported():
            if (handle := framework.stream_handle(stream)) is not None:
                if framework.stream_ordinal(stream) not in (self._ordinal, -1):
                    raise InputError(f"the stream belongs to another device than {self}")
                return foreign_stream(self, handle, framework.stream_owner(stream))
        if not hasattr(stream, "__cuda_stream__"):
            raise TypeError(f"expected a stream, not {type(stream).__name__}")
        return foreign_stream(self, stream.__cuda_stream__()[1], stream)

    @functools.cached_property
    def _own_stream(self) -> _native.Stream:
        return _native.Stream(self._native)

    def event(self) -> Event:
        """A new event. Until it is first recorded, waiting for it returns at once."""
        return Event(_native.Event(self._native))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Device) and self._native == other._native

    def __hash__(self) -> int:
        return self._ordinal

    def __str__(self) -> str:
        return str(self._native)

    def __repr__(self) -> str:
        return f"<graphlaunch.Device {self}: {self.name}>"


def device_of(device: Device | str | Any) -> Device:
    return device if isinstance(device, Device) else Device(device)


def words(given: Iterable[str]) -> list[str]:
    """A string alone stands for a list of one."""
    return [given] if isinstance(given, str) else list(given)
