"""Reports what a real call asks of CuPy that a graph cannot hold. Its kernels are seen only in a capture."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from .._lifting import cupy as lifting
from .._tracing import call as real
from .._tracing import obstacles
from .._tracing.numbers import Number, plain
from .patches import patched

if TYPE_CHECKING:
    from .cupy import CuPy

_READING = "get item tolist __bool__ __float__ __int__ __index__ __complex__".split()
#: With these, a number is converted to the type of the arrays, so an array of that type does the same.
_EXACT = frozenset(
    "add subtract multiply divide true_divide maximum minimum less less_equal greater greater_equal".split()
)


@functools.cache
def _breaking(function: Any, needs_break: Callable[..., bool] = lambda *_: True) -> Any:
    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        call = real.current()
        if call is None or not needs_break(*arguments):
            return function(*arguments, **keywords)
        return call.run_break(function, arguments, keywords, is_users=False)

    return run


def _is_dense_product(*arguments: Any) -> bool:
    """Anything but the product of two vectors goes to cuBLAS, which CuPy refuses to capture."""
    return max((one.ndim for one in arguments if isinstance(one, cupy.ndarray)), default=0) > 1


def _has_dense_operand(_: Any, other: Any = None, *more: Any) -> bool:
    return isinstance(other, cupy.ndarray) and other.ndim > 0


def _cached_plans() -> list[object]:
    return [node for _, node in cupy.fft.config.get_plan_cache()]


def _are_cached(plans: list[object]) -> bool:
    return set(map(id, plans)) <= set(map(id, _cached_plans()))


def _keeping_plan(call: real.Call) -> Callable[[Any], Any]:
    def wrap(function: Any) -> Any:
        def run(*arguments: Any, **keywords: Any) -> Any:
            result = function(*arguments, **keywords)
            if real.current():
                # The probe keeps the plans alive. Once one is evicted, a real call would launch with another.
                call.dependencies[functools.partial(_are_cached, _cached_plans())] = True
            return result

        return run

    return wrap


@contextlib.contextmanager
def watching(framework: CuPy, call: real.Call) -> Iterator[None]:
    product = functools.partial(_breaking, needs_break=_is_dense_product)
    patches: list[tuple[Any, str, Any]] = [
        (cupy.ndarray, name, real.obstructing(obstacles.READS_BACK)) for name in _READING
    ]
    patches += [(cupy.ndarray, name, product) for name in ("__matmul__", "dot")]
    patches += [(cupy, name, product) for name in ("matmul", "tensordot", "einsum", "inner")]
    patches += [(cupy.cuda.Stream, name, real.obstructing(obstacles.SWITCHES_STREAM)) for name in ("__enter__", "use")]
    patches += [(cupy.cuda.Stream, "synchronize", real.obstructing(obstacles.WAITS))]
    patches += [(cupy.cuda.runtime, "deviceSynchronize", real.obstructing(obstacles.WAITS))]
    patches += [(sys.modules.get("cupy.fft._fft"), name, _keeping_plan(call)) for name in ("_exec_fft", "_exec_fftn")]
    # The host keeps the position of these generators.
    random = cupy.random.RandomState
    patches += [(random, name, _breaking) for name in vars(random) if name[0] != "_"]
    if sparse := sys.modules.get("cupyx.scipy.sparse"):
        sparse_product = functools.partial(_breaking, needs_break=_has_dense_operand)
        for kind in (sparse.csr_matrix, sparse.csc_matrix, sparse.coo_matrix, sparse.dia_matrix):
            patches += [(kind, name, sparse_product) for name in ("__matmul__", "__mul__", "dot")]
    with contextlib.ExitStack() as stack:
        for owner, name, wrap in patches:
            stack.enter_context(patched(owner, name, wrap))
        stack.enter_context(lifting.noting(call, framework))
        yield


def elementwise_operands(framework: CuPy, function: Any, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    name = (getattr(function, "name", None) or function.__name__).removeprefix("cupy_")
    pair = operands[:2]
    arrays = [one for one in pair if isinstance(one, cupy.ndarray)]
    if name not in _EXACT or len(arrays) != 1 or arrays[0].dtype.char not in "fd":
        return operands

    def converted(one: Any) -> Any:
        # NumPy's own scalars can widen the result.
        if type(one) is not Number or (type(plain(one)) not in (int, float) and arrays[0].dtype != np.float64):
            return one
        operand = one.tape.operand(one.line, arrays[0].dtype.char, framework)
        return one if operand is None else operand

    return (*map(converted, pair), *operands[2:])
