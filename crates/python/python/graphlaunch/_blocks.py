"""Loops and choices are ``with`` blocks. One whose ``with`` was forgotten would silently record nothing."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Concatenate, Generic, NoReturn, ParamSpec, TypeVar

if TYPE_CHECKING:
    from ._graph import Graph

_P = ParamSpec("_P")
_T = TypeVar("_T")


class _Block(Generic[_T]):
    """Stays in `unentered`, with what to tell the user, until it is entered."""

    def __init__(self, inner: AbstractContextManager[_T], unentered: dict[object, str], remedy: str) -> None:
        self._inner, self._unentered, self._remedy, self._key = inner, unentered, remedy, object()
        unentered[self._key] = remedy

    def __enter__(self) -> _T:
        self._unentered.pop(self._key, None)
        return self._inner.__enter__()

    def __exit__(self, *outcome: Any) -> bool | None:
        return self._inner.__exit__(*outcome)

    def __iter__(self) -> NoReturn:
        self._unentered.pop(self._key, None)
        raise TypeError(self._remedy)


def with_block(
    method: Callable[Concatenate[Graph, _P], Iterator[_T]],
) -> Callable[Concatenate[Graph, _P], AbstractContextManager[_T]]:
    """Makes a context manager of a method of `Graph`, so that the graph notices if it is never entered."""
    manager = contextlib.contextmanager(method)

    @functools.wraps(method)
    def begin(graph: Graph, /, *arguments: _P.args, **keywords: _P.kwargs) -> AbstractContextManager[_T]:
        caller, name = sys._getframe(1), method.__name__
        site = f"{caller.f_code.co_filename}:{caller.f_lineno}"
        remedy = f"{site}: `{name}` records a `with` block; write `with graph.{name}(...):` and indent its steps"
        return _Block(manager(graph, *arguments, **keywords), graph._unentered, remedy)

    return begin
