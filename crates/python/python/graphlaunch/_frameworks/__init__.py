"""PyTorch and CuPy. Neither is imported here: only one that the program has already imported is used."""

from __future__ import annotations

import contextlib
import functools
import gc
import sys
from collections.abc import Iterator
from typing import Any

from .. import _native
from .._streams import Stream
from .base import Array, Framework

__all__ = ["Array", "Framework", "Guest", "active", "imported", "owner_of", "without_collection"]

_MOST_TYPES = 1024
_owners: dict[type, Any] = {}


@functools.cache
def _adapter(name: str) -> Framework:
    if name == "torch":
        from .pytorch import PyTorch

        return PyTorch()
    from .cupy import CuPy

    return CuPy()


def imported() -> list[Framework]:
    # Each replay asks several times, and the answer changes only with an import.
    return _imported(len(sys.modules), "torch" in sys.modules, "cupy" in sys.modules)


@functools.lru_cache(maxsize=1)
def _imported(*_: object) -> list[Framework]:
    return [_adapter(name) for name in ("torch", "cupy") if hasattr(sys.modules.get(name), "cuda")]


def active() -> list[Framework]:
    """Those that may have work on a GPU."""
    return [framework for framework in imported() if framework.is_active()]


def owner_of(array: object) -> Framework | None:
    kind = type(array)
    owner = _owners.get(kind, False)
    if owner is False:
        owner = next((framework for framework in imported() if issubclass(kind, framework.array_type)), None)
        if len(_owners) < _MOST_TYPES:
            _owners[kind] = owner
    return owner  # type: ignore[no-any-return]


def describe(array: object) -> Array | None:
    """None unless it is a framework's plain array on a GPU."""
    framework = owner_of(array)
    return framework.describe(array) if framework else None


def settings() -> object:
    """The modes and the settings by which the frameworks choose their kernels now."""
    return tuple([framework.settings() for framework in imported()])


def is_intercepted() -> bool:
    """Whether another tool is watching this thread's operators, which a replay would hide from it."""
    for framework in imported():
        if framework.is_intercepted():
            return True
    return False


def records_gradients() -> bool:
    return any(framework.records_gradients() for framework in imported())


def is_capturing() -> bool:
    return any(framework.is_capturing() for framework in active())


@contextlib.contextmanager
def without_collection() -> Iterator[None]:
    """Garbage may hold a graph or a pool, and freeing one invalidates an open stream capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextlib.contextmanager
def _relaxed_capture_rules() -> Iterator[None]:
    """Lets this thread allocate during a capture, as a pool must when it grows."""
    mode = _native.exchange_capture_mode(_native.CaptureMode.relaxed())
    try:
        yield
    finally:
        _native.exchange_capture_mode(mode)


class Guest:
    """Has the frameworks work on a stream of ours, with memory that is not given to anyone else while this lives."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._pools: dict[Framework, Any] = {}

    @contextlib.contextmanager
    def queueing(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            stack.enter_context(without_collection())
            for framework in active():
                stack.enter_context(_relaxed_capture_rules())
                stack.enter_context(framework.on_stream(self._stream))
                if framework not in self._pools:
                    self._pools[framework] = framework.new_pool()
                stack.enter_context(framework.allocating_from(self._pools[framework]))
            yield
