"""What the guards can do for a function that `Graph.capture` is given, which is never compared with a real call."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from . import numbers
from .reach import Snapshot


class Protected:
    """Keeps alive the arrays that the function reaches, and warns if it advances a number, which would be frozen."""

    def __init__(self, function: Callable[[Any], object]) -> None:
        self._function = function
        self._memory: list[object] | None = None

    def __call__(self, scope: Any) -> None:
        if self._memory is not None:
            self._function(scope)
            return
        roots: dict[str, object] = {"function": self._function}
        before = Snapshot(roots, {})
        self._function(scope)
        self._memory = [array.owner for own in (before, Snapshot(roots, {})) for array in own.arrays.values()]
        for change in before.changes():
            if type(change.old) in numbers.KINDS:
                site = before.site_naming(change.path)
                warnings.warn_explicit(
                    f"the captured function changes `{change.path}`, but a replay runs no Python, so work that "
                    "depends on it would be stale. Pass it in `values`, keep it on the GPU, or use `repeat`",
                    RuntimeWarning,
                    site.file if site else "<captured function>",
                    site.line if site else 0,
                )
