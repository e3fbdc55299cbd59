"""Exceptions and warnings."""

import sys
import warnings
from types import FrameType


class Error(Exception):
    """The base of this package's exceptions. A message names the step, the line that recorded it, and the remedy."""


class InputError(Error, ValueError):
    """An argument, a name, a shape or a file is wrong."""


class CodeError(Error):
    """A kernel's source does not compile, or its code cannot run on this device."""


class UnavailableError(Error):
    """The driver, the GPU or the compiler is missing or too old."""


class OutOfMemoryError(Error, MemoryError):
    """There is not enough memory."""


class FaultError(Error):
    """A kernel faulted, or the simulator caught it doing wrong."""


class Interrupted(Error):
    """The run was asked to stop. Ctrl-C raises `KeyboardInterrupt` instead."""


class DriverError(Error):
    """The driver refused a call."""


class FallbackWarning(RuntimeWarning):
    """The work is done a slower way, with the same result. The message says why."""


def warn_of_fallback(message: str) -> None:
    warn(message, FallbackWarning)


def warn(message: str, kind: type[Warning]) -> None:
    """Warns at the innermost line outside this package."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "graphlaunch":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, kind, stacklevel=level)
