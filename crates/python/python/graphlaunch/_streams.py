"""Streams and events, and ordering against the streams of frameworks."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from . import _native
from ._errors import InputError

if TYPE_CHECKING:
    from ._device import Device


class Event:
    """A point in a stream or a graph that others can wait for. `Device.event` makes one."""

    def __init__(self, native: _native.Event) -> None:
        self._native = native

    def synchronize(self) -> None:
        """Waits until the point is reached."""
        self._native.synchronize()

    @property
    def handle(self) -> int | None:
        """The ``CUevent``. An event of the simulator has none."""
        return self._native.handle()


class Stream:
    """A queue of work on a device. `Device.stream` makes one. Dropping it waits for its work."""

    def __init__(self, device: Device, native: _native.Stream) -> None:
        self.device, self._native = device, native

    def synchronize(self) -> None:
        """Waits for all queued work."""
        self._native.synchronize()

    def record(self, event: Event) -> None:
        """Makes `event` stand for the work queued so far."""
        self._native.record(event._native)

    def wait(self, other: Event | Stream) -> None:
        """Makes later work wait for an event, or for the work so far on another stream."""
        if isinstance(other, Event):
            self._native.wait(other._native)
        elif other is not self:
            event = self.device.event()
            other.record(event)
            self._native.wait(event._native)

    @property
    def handle(self) -> int | None:
        """The ``CUstream``. A stream of the simulator has none."""
        return self._native.handle()

    def __cuda_stream__(self) -> tuple[int, int]:
        if self.handle is None:
            raise InputError("a stream of the simulator is no CUDA stream")
        return 0, self.handle

    def __repr__(self) -> str:
        return f"<graphlaunch.Stream on {self.device}>"


class Lender:
    """Gives the stream on which the owner of some memory works at this moment.

    `probe` gives the owner's own name for that, and `wrap` the stream of such a name. A replay cannot afford a call
    of Python code, so it compares `probe()` with `last` itself.
    """

    __slots__ = ("probe", "last", "_wrap")

    def __init__(self, probe: Callable[[], Any], wrap: Callable[[Any], Stream]) -> None:
        self.probe, self._wrap = probe, wrap
        name = probe()
        self.last = (name, wrap(name))

    def __call__(self) -> Stream:
        name, last = self.probe(), self.last
        if not name == last[0]:
            last = self.last = (name, self._wrap(name))
        return last[1]


_LEGACY, _PER_THREAD = 1, 2
_MOST_OWNED = 64
# Runs are ordered by their stream's identity, so each handle has one wrapper.
_owned: dict[tuple[int, int], Stream] = {}
# Dropping a wrapper waits for its stream, which may be gone by then. So these outlive even the interpreter.
_unowned: dict[tuple[int, int], Stream] = {}
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_unowned))


def foreign_stream(device: Device, handle: int, owner: object = None) -> Stream:
    """The wrapper of a framework's stream. `owner` is what keeps that alive, if anything does."""
    # The legacy stream is ordered with every thread's default stream, and means the same on all threads.
    key = (device._ordinal, _LEGACY if handle <= _PER_THREAD else handle)
    stream = _unowned.get(key) or _owned.get(key)
    if stream is None:
        stream = Stream(device, _native.Stream.borrow(device._native, key[1], owner))
        (_unowned if owner is None else _owned)[key] = stream
        for oldest in list(_owned)[:-_MOST_OWNED]:
            _owned.pop(oldest, None)
    return stream


def wait_for(lenders: Iterable[Lender]) -> None:
    for lender in lenders:
        lender().synchronize()
