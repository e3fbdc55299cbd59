"""Functions that run in every call, between two graphs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from . import call as real

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def eager(function: Callable[_Parameters, _Result], /) -> Callable[_Parameters, _Result]:
    """Marks a function that must run on every call of a graphed function or a step, however deep it lies.

    The work before it and the work after it become two graphs. It may read results back, print or keep its arguments,
    which are its own copies; what it changes in them in place is kept. It must return `None`, or arrays on the GPU
    whose shapes depend only on those of its arguments. Elsewhere it is an ordinary function.
    """
    if not callable(function):
        raise TypeError(f"expected a function, not {type(function).__name__}")

    @functools.wraps(function)
    def run(*arguments: _Parameters.args, **keywords: _Parameters.kwargs) -> _Result:
        call = real.current()
        if call is None:
            real.refuse_on_helper_thread()
            return function(*arguments, **keywords)
        result: _Result = call.run_break(function, arguments, keywords, is_users=True)
        return result

    return run
