"""Record repeated GPU work and run it as tuned CUDA Graphs.

`graphed` and `repeat` replay PyTorch and CuPy code as it is written. A `Graph` records kernels and formulas, in
order, and compiles to an `Executable` that gives the same bits as launching each step alone.
"""

import os as _os
import sys as _sys

from . import _native
from . import torch as torch
from ._accelerate import accelerate
from ._archive import Archive
from ._arguments import Address
from ._buffers import Buffer
from ._cache import Cache
from ._code import Kernel, Module
from ._collector import KernelCollector
from ._device import Device
from ._entries import Entries, load
from ._errors import (
    CodeError,
    DriverError,
    Error,
    FallbackWarning,
    FaultError,
    InputError,
    Interrupted,
    OutOfMemoryError,
    UnavailableError,
)
from ._executable import Executable
from ._graph import Graph
from ._native import RunStats
from ._plan import LoadedPlan, Plan
from ._results import CacheStats, Check, Difference, Drawing, LoopStats, Report, Snapshot
from ._scopes import CaptureScope, HostScope
from ._streams import Event, Stream
from ._tracing.breaks import eager
from ._tracing.graphed import graphed
from ._tracing.loop import Loop, repeat
from ._tracing.scan import scan
from ._tracing.why import why
from ._values import Value

__version__: str = _native.__version__

__all__ = [
    "Address",
    "Archive",
    "Buffer",
    "Cache",
    "CacheStats",
    "CaptureScope",
    "Check",
    "CodeError",
    "Device",
    "Difference",
    "Drawing",
    "DriverError",
    "Entries",
    "Error",
    "Event",
    "Executable",
    "FallbackWarning",
    "FaultError",
    "Graph",
    "HostScope",
    "InputError",
    "Interrupted",
    "Kernel",
    "KernelCollector",
    "LoadedPlan",
    "Loop",
    "LoopStats",
    "Module",
    "OutOfMemoryError",
    "Plan",
    "Report",
    "RunStats",
    "Snapshot",
    "Stream",
    "UnavailableError",
    "Value",
    "accelerate",
    "eager",
    "graphed",
    "load",
    "repeat",
    "scan",
    "why",
]

# Tracebacks then show the names that can be caught.
for _exception in (Error, FallbackWarning, *Error.__subclasses__()):
    _exception.__module__ = __name__

_native.search_python_packages([folder for folder in _sys.path if isinstance(folder, str) and _os.path.isabs(folder)])
