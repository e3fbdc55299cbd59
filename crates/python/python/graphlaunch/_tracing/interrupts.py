"""Ctrl-C during a loop or a capture."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


class Interrupts:
    """True while one is being held back."""

    def __init__(self, handler: Callable[..., Any] | None = None) -> None:
        self._handler, self._held = handler, list[tuple[Any, ...]]()

    def __bool__(self) -> bool:
        return bool(self._held)

    def __call__(self, *details: Any) -> None:
        self._held.append(details)
        if len(self._held) > 1:
            self.release()

    def release(self) -> None:
        """Calls the program's handler if one is held, which usually raises `KeyboardInterrupt`."""
        held, self._held = self._held, []
        if held and self._handler:
            self._handler(*held[-1])


@contextlib.contextmanager
def deferring_interrupts() -> Iterator[Interrupts]:
    """Keeps Ctrl-C from coming between a step, its count and its results. A second one is not held back."""
    handler: Any = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield Interrupts()
    elif isinstance(handler, Interrupts):
        yield handler
    else:
        signal.signal(signal.SIGINT, interrupts := Interrupts(handler))
        try:
            yield interrupts
        finally:
            if signal.getsignal(signal.SIGINT) is interrupts:
                signal.signal(signal.SIGINT, handler)
            interrupts.release()
