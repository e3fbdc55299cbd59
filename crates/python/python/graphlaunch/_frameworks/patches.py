"""Replacing a library's function for the length of one real call."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def patched(owner: Any, name: str, wrap: Callable[[Any], Any]) -> Iterator[None]:
    """Puts `wrap(original)` in place of an attribute, if this release of the library has it.

    Other threads see the replacement too, so it must pass their calls on.
    """
    if not hasattr(owner, name):
        yield
        return
    own = vars(owner).get(name)
    setattr(owner, name, wrap(getattr(owner, name)))
    try:
        yield
    finally:
        delattr(owner, name) if own is None else setattr(owner, name, own)
