"""Finds state that Python keeps between calls. A file runs no Python, so it would have that state frozen."""

from __future__ import annotations

import contextlib
import dis
import functools
import re
import types
from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any

from .._errors import InputError
from .._tracing.observer import observing
from .._tracing.obstacles import is_infrastructure, is_users
from .._tracing.reach import LAYOUT, Change, Codes, Snapshot
from .._tracing.slots import Entry
from .._tracing.trees import flatten

#: Their kernels take tensors without an operator that shows it.
_COMPILERS = ("torch._inductor", "triton")
_GROWING = ("append", "appendleft", "extend", "add")


class Variables:
    """All that some functions reach in Python. `storage_of` gives the storage of a tensor, and None for anything else."""

    def __init__(self, roots: dict[str, object], storage_of: Callable[[Any], object | None]) -> None:
        self._roots, self._storage_of = roots, storage_of
        self._codes: Codes = {}
        # Before any call, only the user's own code shows where to look.
        forwards = {f"{path}.forward": getattr(root, "forward", None) for path, root in roots.items()}
        self._before = Snapshot(roots | forwards, {})
        self._settled: Snapshot | None = None
        self._changes: dict[str, Change] = {}

    @contextlib.contextmanager
    def observed(self) -> Iterator[None]:
        """Learns which code runs, and so which variables matter."""

        def note(frame: types.FrameType) -> bool:
            if not str(frame.f_globals.get("__name__")).startswith("graphlaunch."):
                self._codes[id(frame.f_code), id(frame.f_globals)] = frame.f_code, frame.f_globals
            return True

        with observing(note):
            yield

    def settle(self) -> None:
        """Takes the variables as they are now for those that every later call starts from."""
        self._settled, self._changes = Snapshot(self._roots, dict(self._codes)), {}

    @property
    def has_seen_all_code(self) -> bool:
        """Whether only frameworks have run other code since `settle`."""
        known = self._settled.codes if self._settled else {}
        return all(_is_framework(*self._codes[key]) for key in self._codes.keys() - known.keys())

    def undo_call(self) -> None:
        """Notes what has changed since `settle`, and binds it as it was."""
        if self._settled:
            self._changes |= {change.path: change for change in self._settled.changes() if change.path != LAYOUT}
            self._settled.restore()

    def undo_all(self) -> None:
        """Also binds as they were before the first call the variables that every call changes, if they are known."""
        self.undo_call()
        changing = {change.slot.place for change in self._changes.values() if change.slot}
        for change in self._before.changes():
            if change.slot and change.slot.place in changing:
                change.slot.set(change.old)
        self._settled = None

    @property
    def changed(self) -> list[str]:
        return list(self._changes)

    def check(self, used: Container[object]) -> None:
        """Refuses the changes that a later call could notice. `used` has the storages that operators were given."""
        kept = [change for change in self._changes.values() if self._matters(change, used)]
        if not kept:
            return
        assert self._settled
        site = self._settled.site_naming(_spelt(kept[0].path))
        names = ", ".join(f"`{_spelt(change.path)}`" for change in kept[:4]) + f" and {len(kept) - 4} more" * (len(kept) > 4)
        remedy = "Keep that state in a tensor on the GPU, and change it in place, as with `copy_` or `add_`"
        if any(_is_in_a_cache_of_transformers(change) for change in kept):
            remedy = "Use a `StaticCache` with no sliding window: set the model's `sliding_window` to None"
        raise InputError(f"each call changes {names}{f' ({site})' if site else ''}, which Python keeps and a file cannot. {remedy}")

    def _matters(self, change: Change, used: Container[object]) -> bool:
        """A result that is only stashed for someone else does not, nor does a count or a log that nothing consults."""
        leaves: list[Any] = []
        flatten(change.old, leaves, lambda _: False)
        storages = [self._storage_of(leaf) for leaf in leaves if leaf is not None]
        name = _last_name(change.path)
        if not storages or any(storage is None for storage in storages):
            return _is_consulted(name, (code for code, scope in self._functions() if not _is_framework(code, scope))) is not False
        is_compiled = any(str(scope.get("__name__")).startswith(_COMPILERS) for _, scope in self._codes.values())
        users = (code for code, scope in self._functions() if is_users(scope.get("__name__"), code.co_filename))
        return any(storage in used for storage in storages) or (is_compiled and bool(_is_consulted(name, users)))

    def _functions(self) -> Iterable[tuple[types.CodeType, dict[str, Any]]]:
        """Compiled code runs in place of the functions that it was made from, and the walk finds those."""
        return (self._codes | self._before.functions | (self._settled.functions if self._settled else {})).values()


def _is_framework(code: types.CodeType, scope: dict[str, Any]) -> bool:
    return is_infrastructure(scope.get("__name__"), code.co_filename)


def _spelt(path: str) -> str:
    """As its user would write it."""
    return re.sub(r"\._(?:modules|buffers|parameters)\['(\w+)'\]", r".\1", path)


def _last_name(path: str) -> str:
    return re.sub(r"\[.*?\]", "", _spelt(path)).rpartition(".")[2]


def _is_in_a_cache_of_transformers(change: Change) -> bool:
    return isinstance(change.slot, Entry) and "is_initialized" in change.slot.holder and ".layers[" in change.path


def _is_consulted(name: str, codes: Iterable[types.CodeType]) -> bool | None:
    """Whether any of `codes` uses the value of `name`, other than to update it. None if none of them names it."""
    uses = [_uses_in(code)[name] for code in codes if name in _uses_in(code)]
    return any(uses) if uses else None


@functools.lru_cache(maxsize=8192)
def _uses_in(code: types.CodeType) -> dict[str, bool]:
    """For each name of a variable or an attribute, whether it is loaded more often than by `+=` and by `append`."""
    loads: dict[str, int] = {}
    steps = [step for step in dis.get_instructions(code) if step.opname not in ("SWAP", "ROT_TWO", "EXTENDED_ARG")]
    for before, step, after in zip(steps[-1:] + steps, steps, steps[1:] + steps[:1], strict=False):
        if not isinstance(step.argval, str) or "FAST" in step.opname or step.opname == "LOAD_CLOSURE":
            continue
        if step.opname.startswith("LOAD"):
            # A constant may be a name for `getattr`.
            is_growing = step.opname != "LOAD_CONST" and after.opname.startswith("LOAD") and after.argval in _GROWING
            loads[step.argval] = loads.get(step.argval, 0) + (not is_growing)
        elif step.opname.startswith("STORE"):
            is_update = before.opname.startswith("INPLACE") or (before.opname == "BINARY_OP" and "=" in before.argrepr)
            loads[step.argval] = loads.get(step.argval, 0) - is_update
    return {name: count > 0 for name, count in loads.items()}
