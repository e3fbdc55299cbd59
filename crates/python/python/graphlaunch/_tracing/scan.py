"""A loop over the rows of arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .. import _frameworks
from .._errors import InputError
from . import trees
from .graphed import Graphed


def scan(step: Callable[[Any, Any], tuple[Any, Any]], state: Any, xs: Any, /) -> tuple[Any, Any]:
    """Runs `step` once for each row of `xs`, as a `graphed` function, and gives the last state and the stacked results.

    >>> for x in xs:  # doctest: +SKIP
    ...     state, y = step(state, x)
    ...     ys.append(y)

    `xs` and `y` are arrays or nestings of arrays, and `y` may be `None`. With no rows, the results are `None`.
    """
    if not callable(step):
        raise TypeError(f"expected a step function, not {type(step).__name__}")
    columns: list[Any] = []
    structure = trees.flatten(xs, columns, lambda _: True)
    lengths = {tuple(column.shape[:1]) if _frameworks.owner_of(column) else () for column in columns}
    if len(lengths) != 1 or () in lengths:
        raise InputError("`xs` must be PyTorch or CuPy arrays, with the same length along their first axis")
    fast, shapes, rows = Graphed(step), set(), []
    for number in range(len(columns[0])):
        result = fast(state, trees.unflatten(structure, (column[number] for column in columns)))
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError("the step must return its new state and a result, which may be None")
        state, row = result[0], list[Any]()
        shapes.add(trees.flatten(result[1], row, lambda _: True))
        rows.append(row)
    if len(shapes) > 1:
        raise InputError("the step's results must have the same structure for every row")
    return state, trees.unflatten(shapes.pop(), map(_stacked, zip(*rows, strict=True))) if rows else None


def _stacked(values: tuple[Any, ...]) -> Any:
    if framework := _frameworks.owner_of(values[0]):
        return framework.stack(values)
    return None if values[0] is None else list(values)
