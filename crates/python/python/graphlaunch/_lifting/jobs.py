"""Planning and compiling on threads, while the recording goes on being replayed."""

from __future__ import annotations

import concurrent.futures
import threading
from collections.abc import Callable
from typing import Any

from .journal import Unfit
from .machine import THREAD_NAME, Machine

Job = concurrent.futures.Future[Any]


def start(machine: Machine, work: Callable[[], object]) -> Job:
    """Python waits for the thread before it exits, since a process that ends while the compiler runs can crash."""
    job = Job()

    def run() -> None:
        try:
            job.set_result(machine.in_background(work))
        except Exception as error:
            job.set_exception(error)

    threading.Thread(target=run, name=THREAD_NAME, daemon=False).start()
    return job


def has_company() -> bool:
    """Whether the program has another thread, which could be using the GPU."""
    return sum(not thread.name.startswith(THREAD_NAME) for thread in threading.enumerate()) > 1


def reason_of(error: Exception) -> str:
    """Whatever goes wrong with another form, the framework's is still right. So it is reported, and not raised."""
    first_line = str(error).partition("\n")[0]
    if isinstance(error, Unfit):
        return first_line
    return f"making other kernels failed ({type(error).__name__}: {first_line})"
