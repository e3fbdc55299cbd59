"""A function that replays its calls."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Callable
from typing import Any, TypeVar, cast

from .._errors import warn_of_fallback
from .obstacles import Obstacle, listed
from .replayer import Replayer

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PATIENCE = 64


def graphed(function: _Function, /) -> _Function:
    """Makes a PyTorch, CuPy, Triton or Numba function, or a module, replay its calls as CUDA graphs.

    The result is called like the original, and gives its bits. Arguments and results are any nesting of arrays, numbers
    and containers. Results belong to the caller, and changes to arrays in place are kept. Each shape is recorded in its
    first few calls. A call that cannot be replayed is made plainly, with a `FallbackWarning`; `why` says the same.

    A replay runs no Python. It binds the variables, attributes and items that real calls were seen to bind, and runs
    `eager` functions. Any other effect, such as printing, happens only in real calls.
    """
    if not callable(function):
        raise TypeError(f"expected a function or a module, not {type(function).__name__}")
    torch = sys.modules.get("torch")
    if torch and isinstance(function, torch.nn.Module):
        from ..torch._module import GraphedModule

        return cast(_Function, GraphedModule(function))
    return cast(_Function, Graphed(function))


def replayer_of(function: Callable[..., Any], traced: Callable[..., Any], *, serves_threads: bool) -> Replayer:
    """`traced` is the user's `function`, or calls it. The replayer warns of each refusal once."""
    name, warned = getattr(function, "__name__", type(function).__name__), set[str]()

    def warn(obstacles: list[Obstacle]) -> None:
        if (reasons := listed(obstacles)) not in warned:
            warned.add(reasons)
            warn_of_fallback(f"`{name}` runs plainly, because:\n{reasons}")

    return Replayer(traced, {name: function}, warn, _PATIENCE, serves_threads)


class Graphed:
    _followed_attributes = ("__wrapped__",)

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(self, function, updated=())
        self.__wrapped__ = function
        self._replayer = replayer_of(function, function, serves_threads=True)
        #: Keeps the recordings that `scan` makes of it.
        self._scanner: Replayer | None = None

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._replayer.call(arguments, keywords)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        is_method = instance is not None and isinstance(self.__wrapped__, types.FunctionType)
        return types.MethodType(self, instance) if is_method else self

    def __reduce__(self) -> tuple[Any, ...]:
        return Graphed, (self.__wrapped__,)

    def __repr__(self) -> str:
        return f"<graphlaunch.graphed {self.__wrapped__!r}: {self._replayer.replays} calls replayed>"
