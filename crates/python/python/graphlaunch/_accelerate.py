"""Batching the launches of the whole process."""

from . import _native


def accelerate(*, skip_waits: bool = False) -> None:
    """Batches this process's launches from now on, whichever library makes them, as ``graphlaunch accelerate`` does.

    Call it before importing PyTorch, CuPy or JAX: it raises `InputError` if the driver is loaded already. On a machine
    with no driver it does nothing. With `skip_waits` it puts off waits that the program could not notice, and the
    program's own timers then read wrong.
    """
    _native.accelerate(skip_waits)
