"""Sends Numba's launches into a capture. By default they go to the legacy stream, which cannot be captured."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from numba import cuda

from .._tracing import call as real
from .._tracing import obstacles
from .._tracing.numbers import all_fixed
from . import owner_of
from .patches import patched


def _handle(stream: Any) -> int:
    handle = getattr(stream, "handle", stream)
    return int(getattr(handle, "value", handle) or 0)


def _launching(launch: Any) -> Any:
    def run(configuration: Any, *arguments: Any) -> Any:
        call: Any = real.current()
        if call is None:
            return launch(configuration, *arguments)
        if _handle(configuration.stream) > 2:
            call.obstruct(*obstacles.SWITCHES_STREAM)
        if any(type(one).__module__ == "numpy" and one.ndim for one in arguments):
            call.obstruct(*obstacles.COPIES_FROM_HOST)
        arguments = all_fixed(arguments, "a Numba kernel")
        with call.paused():
            call.ordinals.add(int(cuda.get_current_device().id))
            if call.is_capturing:
                call.keep((configuration.dispatcher, [one for one in arguments if not owner_of(one)]))
                # Left to itself, Numba would wait for the stream of a framework's array.
                arguments = tuple(cuda.as_cuda_array(one, sync=False) if owner_of(one) else one for one in arguments)
                stream = cuda.external_stream(call.session.capture_stream)
                shape = configuration.griddim, configuration.blockdim, stream, configuration.sharedmem
                configuration = type(configuration)(configuration.dispatcher, *shape)
            return launch(configuration, *arguments)

    return run


@contextlib.contextmanager
def watching(call: real.Call) -> Iterator[None]:
    arrays = sys.modules["numba.cuda.cudadrv.devicearray"]
    patches = [
        (sys.modules["numba.cuda.dispatcher"]._LaunchConfiguration, "__call__", _launching),
        (arrays.DeviceNDArrayBase, "copy_to_host", real.obstructing(obstacles.READS_BACK)),
        (arrays.DeviceNDArrayBase, "copy_to_device", real.obstructing(_OWN_COPY)),
        (arrays.DeviceNDArray, "__setitem__", real.obstructing(_OWN_COPY)),
        (cuda, "device_array", real.obstructing(_ALLOCATES)),
        (cuda, "device_array_like", real.obstructing(_ALLOCATES)),
        (cuda, "synchronize", real.obstructing(obstacles.WAITS)),
    ]
    with contextlib.ExitStack() as stack:
        for owner, name, wrap in patches:
            stack.enter_context(patched(owner, name, wrap))
        yield


_OWN_COPY = ("Numba copies on the legacy stream", "Copy with a kernel, or swap the arrays")
_ALLOCATES = ("Numba allocates an array", "Make it once, outside")
