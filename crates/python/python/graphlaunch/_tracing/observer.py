"""Tells which functions a thread runs."""

from __future__ import annotations

import contextlib

import sys
import threading
import types
from collections.abc import Callable, Iterator
from typing import Any

from .obstacles import is_infrastructure

#: Is given a function's frame. Answers whether it wants to hear of that code again.
OnPython = Callable[[types.FrameType], bool]
#: Is given a function of an extension or of the interpreter. Answers whether that is one that it looks for.
OnNative = Callable[[Any], bool]

_NATIVE = (types.BuiltinFunctionType, types.MethodDescriptorType)
#: The numbers that `sys.monitoring` has not set aside for a kind of tool.
_FREE_TOOLS = (4, 3)


def observing(on_python: OnPython, on_native: OnNative | None = None) -> contextlib.AbstractContextManager[None]:
    monitoring = getattr(sys, "monitoring", None)
    for tool in _FREE_TOOLS if monitoring else ():
        if monitoring and monitoring.get_tool(tool) is None:
            return _monitoring(monitoring, tool, on_python, on_native)
    return _profiling(on_python, on_native)


@contextlib.contextmanager
def _monitoring(monitoring: Any, tool: int, on_python: OnPython, on_native: OnNative | None) -> Iterator[None]:
    """Most of what runs is the tracer and the framework. From Python 3.12, their events can be switched off."""
    thread, events = threading.get_ident(), monitoring.events

    def started(code: types.CodeType, offset: int) -> object:
        return None if threading.get_ident() != thread or on_python(sys._getframe(1)) else monitoring.DISABLE

    def called(code: types.CodeType, offset: int, function: object, argument: object) -> object:
        if threading.get_ident() != thread or (type(function) in _NATIVE and on_native and on_native(function)):
            return None
        # A line of a framework calls the same function each time.
        is_settled = is_infrastructure(sys._getframe(1).f_globals.get("__name__"), code.co_filename)
        return monitoring.DISABLE if is_settled else None

    monitoring.use_tool_id(tool, "graphlaunch")
    callbacks = {events.PY_START: started, events.PY_RESUME: started} | ({events.CALL: called} if on_native else {})
    try:
        for event, callback in callbacks.items():
            monitoring.register_callback(tool, event, callback)
        monitoring.set_events(tool, sum(callbacks))
        yield
    finally:
        monitoring.set_events(tool, 0)
        for event in callbacks:
            monitoring.register_callback(tool, event, None)
        monitoring.free_tool_id(tool)


@contextlib.contextmanager
def _profiling(on_python: OnPython, on_native: OnNative | None) -> Iterator[None]:
    def profile(frame: types.FrameType, event: str, argument: Any) -> None:
        if event == "call":
            on_python(frame)
        elif event == "c_call" and on_native:
            on_native(argument)

    previous: Any = sys.getprofile()
    sys.setprofile(profile)
    try:
        yield
    finally:
        # Before Python 3.12, `cProfile` holds this place with an object that only it can put back.
        sys.setprofile(previous if callable(previous) else None)
        if hasattr(previous, "enable"):
            previous.enable()
