"""How to compile a graph."""

from collections.abc import Iterable
from typing import Literal

from . import _native
from ._device import words
from ._elements import count_of

Mode = Literal["plain", "graph", "auto"]
Optimizations = Iterable[Literal["flatten", "fuse", "tile", "branch", "overlap"]] | str


def options(mode: Mode, batch: int | None, wait: bool, disable: Optimizations, interruptible: bool) -> _native.Options:
    passes = None if batch is None else count_of(batch, "a batch")
    return _native.Options(mode, passes, wait, words(disable), interruptible)
