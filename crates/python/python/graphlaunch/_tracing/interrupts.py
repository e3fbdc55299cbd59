"""Ctrl-C during a run of replays."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def deferring_interrupts() -> Iterator[list[object]]:
    """Keeps Ctrl-C from coming between a launch, its count and its results. A second one is not held back."""
    heard: list[Any] = []
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield heard
        return
    signal.signal(signal.SIGINT, lambda *details: handler(*details) if heard else heard.append(details))
    try:
        yield heard
    finally:
        signal.signal(signal.SIGINT, handler)
        if heard:
            handler(*heard[0])
