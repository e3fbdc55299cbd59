"""The few driver calls that working beside a framework takes. None is made on a path that a replay waits for."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

from .._errors import DriverError, UnavailableError

_RELAXED = 2
_DEVICE_ORDINAL = 9
NOT_CAPTURING, CAPTURING = 0, 1


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise UnavailableError(f"there is no CUDA driver: {error}") from None


def _call(function: str, *arguments: object) -> None:
    if status := getattr(_library(), function)(*arguments):
        text = ctypes.c_char_p()
        _library().cuGetErrorString(status, byref(text))
        raise DriverError(f"{function} failed: {(text.value or b'an unknown error').decode()}")


def device_of(address: int) -> int | None:
    """The GPU that has this address, if any does."""
    ordinal = c_int()
    return (
        None if _library().cuPointerGetAttribute(byref(ordinal), _DEVICE_ORDINAL, c_uint64(address)) else ordinal.value
    )


def blocking_stream(ordinal: int) -> int:
    """A stream that is never destroyed. While it is captured, work for the legacy stream fails instead of running."""
    device, context, stream = c_int(), c_void_p(), c_void_p()
    _call("cuDeviceGet", byref(device), ordinal)
    _call("cuDevicePrimaryCtxRetain", byref(context), device)
    _call("cuCtxPushCurrent_v2", context)
    try:
        _call("cuStreamCreate", byref(stream), 0)
    finally:
        _call("cuCtxPopCurrent_v2", byref(context))
    return stream.value or 0


@contextlib.contextmanager
def relaxed_capture_rules() -> Iterator[None]:
    """Lets this thread allocate during a capture, as a pool must when it grows."""
    mode = c_int(_RELAXED)
    _call("cuThreadExchangeStreamCaptureMode", byref(mode))
    try:
        yield
    finally:
        _call("cuThreadExchangeStreamCaptureMode", byref(mode))


def capture_status(stream: int) -> int:
    status = c_int()
    return -1 if _library().cuStreamIsCapturing(c_void_p(stream), byref(status)) else status.value


def begin_capture(stream: int) -> None:
    _call("cuStreamBeginCapture_v2", c_void_p(stream), _RELAXED)


def end_capture(stream: int) -> int | None:
    """The graph, unless the capture was ruined. The stream is free again either way."""
    graph = c_void_p()
    _library().cuStreamEndCapture(c_void_p(stream), byref(graph))
    return graph.value


def node_count(graph: int) -> int:
    count = c_size_t()
    _call("cuGraphGetNodes", c_void_p(graph), None, byref(count))
    return count.value


def destroy_graph(graph: int | None) -> None:
    if graph:
        _call("cuGraphDestroy", c_void_p(graph))


def copy(to: int, source: int, size: int, stream: int) -> None:
    _call("cuMemcpyAsync", c_uint64(to), c_uint64(source), c_size_t(size), c_void_p(stream))
