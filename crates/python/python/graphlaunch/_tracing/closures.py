"""What the guards can do for a function that `Graph.capture` is given, which is never compared with a real call."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from types import FrameType

from .. import _frameworks
from .._errors import FallbackWarning
from .._scopes import CaptureScope
from .observer import observing
from .reach import Change, Codes, Snapshot
from .slots import Field

_REMEDY = "Pass a number in `values`, keep the state in an array on the GPU, or use `repeat`"


class Protected:
    """Keeps alive the arrays that a capture reaches, and has a function that changes its variables called on each pass."""

    def __init__(self, function: Callable[[CaptureScope], object]) -> None:
        self._function = function
        self._roots: dict[str, object] = {"function": function}
        self._memory: dict[int, object] = {}
        #: All that the last watched call reached, as it left it.
        self._reached: Snapshot | None = None
        self._has_warned = False
        self._changes_variables = False

    def __call__(self, scope: CaptureScope) -> None:
        if scope._native.is_trial() and self._changes_variables:
            scope._native.forbid_replays()
        elif scope._native.is_trial():
            self._try_out(scope)
        elif self._has_warned or not _frameworks.is_capturing() or (self._reached and self._reached.holds()):
            self._function(scope)
        else:
            before, changes = self._watch(scope)
            if changes := [change for change in changes if type(change.old) in (int, float)]:
                self._has_warned = True
                _warn(before, changes[0], f"but a replay runs no Python, so work that uses it is stale. {_REMEDY}")

    def _try_out(self, scope: CaptureScope) -> None:
        first, changes = self._watch(scope)
        if not changes:
            return
        # A first call may only be filling caches.
        second, repeated = self._watch(scope)
        if not repeated:
            known = {id(array.owner) for array in first.arrays.values()}
            if any(id(array.owner) not in known for array in second.arrays.values()):
                problem = "but the work of that first call never runs, so an array that it made has no contents"
                _warn(second, changes[0], f"{problem}. Call the function once beforehand")
            return
        self._changes_variables = True
        scope._native.forbid_replays()
        first.restore()
        if lasting := _changes_since(first):
            problem = "so it is called on every pass, without a graph. Two trial calls have already changed it"
            _warn(first, lasting[0], f"{problem}, which cannot be undone. {_REMEDY}")
        else:
            _warn(first, repeated[0], f"so it is called on every pass, without a graph. {_REMEDY}", FallbackWarning)

    def _watch(self, scope: CaptureScope) -> tuple[Snapshot, list[Change]]:
        """Calls the function. Gives the user's variables as they were, and what the call changed."""
        before = Snapshot(self._roots, {})
        codes: Codes = {}

        def note(frame: FrameType) -> bool:
            if not str(frame.f_globals.get("__name__")).startswith("graphlaunch."):
                codes[id(frame.f_code), id(frame.f_globals)] = frame.f_code, frame.f_globals
            return True

        with observing(note):
            self._function(scope)
        # The code that ran also leads to the caches of libraries.
        self._reached = Snapshot(self._roots, codes)
        for array in (*before.arrays.values(), *self._reached.arrays.values()):
            self._memory[id(array.owner)] = array.owner
        return before, _changes_since(before)


def _changes_since(snapshot: Snapshot) -> list[Change]:
    # A training step binds its gradients anew, and reads only the new ones.
    return [one for one in snapshot.changes() if not (isinstance(one.slot, Field) and one.slot.key == "grad")]


def _warn(snapshot: Snapshot, change: Change, rest: str, kind: type[Warning] = RuntimeWarning) -> None:
    site = snapshot.site_naming(change.path)
    file, line = (site.file, site.line) if site else ("<captured function>", 0)
    warnings.warn_explicit(f"the captured function changes `{change.path}`, {rest}", kind, file, line)
