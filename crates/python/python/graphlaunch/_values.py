"""Numbers that a graph works out for each pass."""

from __future__ import annotations

import numbers
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from . import _native
from ._elements import DType, element_type


class Value:
    """A loop's index, a parameter, or arithmetic on them: ``+ - * /``, and ``// %`` for integers, as in Python.

    It has no value while the graph is recorded, so Python cannot compare it or branch on it.
    """

    __slots__ = ("_native", "_is_real", "_is_natural")
    # NumPy's scalars then leave arithmetic to this class.
    __array_ufunc__ = None

    def __init__(self, native: _native.Value, is_real: bool, is_natural: bool) -> None:
        self._native, self._is_real, self._is_natural = native, is_real, is_natural

    def _apply(self, operator: str, other: Number) -> Value:
        right = value_of(other)
        is_natural = self._is_natural and right._is_natural and operator != "-"
        return Value(self._native.apply(operator, right._native), self._is_real or right._is_real, is_natural)

    def __add__(self, other: Number) -> Value:
        return self._apply("+", other)

    def __sub__(self, other: Number) -> Value:
        return self._apply("-", other)

    def __mul__(self, other: Number) -> Value:
        return self._apply("*", other)

    def __truediv__(self, other: Number) -> Value:
        return (self if self._is_real else self * 1.0)._apply("/", other)

    def __mod__(self, other: Number) -> Value:
        rest = self._apply("%", other)
        if rest._is_real:
            raise TypeError("`//` and `%` need integers on both sides")
        # The library's remainder has the sign of the left side, and Python's that of the right.
        return rest if rest._is_natural else (rest + other)._apply("%", other)

    def __floordiv__(self, other: Number) -> Value:
        rest = self % other
        return (self if rest._is_natural else self - rest)._apply("/", other)

    def __neg__(self) -> Value:
        return self * -1

    def __abs__(self) -> Value:
        return self.max(-self)

    def __radd__(self, other: Number) -> Value:
        return value_of(other) + self

    def __rsub__(self, other: Number) -> Value:
        return value_of(other) - self

    def __rmul__(self, other: Number) -> Value:
        return value_of(other) * self

    def __rtruediv__(self, other: Number) -> Value:
        return value_of(other) / self

    def __rmod__(self, other: Number) -> Value:
        return value_of(other) % self

    def __rfloordiv__(self, other: Number) -> Value:
        return value_of(other) // self

    def min(self, other: Number) -> Value:
        """The lesser of the two."""
        return self._apply("min", other)

    def max(self, other: Number) -> Value:
        """The greater of the two."""
        return self._apply("max", other)

    def sqrt(self) -> Value:
        """The square root, a real number."""
        return Value(self._native.sqrt(), True, True)

    def astype(self, dtype: DType) -> Typed:
        """The value as an argument of this type, for a kernel whose signature does not say."""
        return Typed(self, element_type(dtype))

    def _refuse(self, *_: object) -> NoReturn:
        raise TypeError(
            "a loop's index or a parameter has no value while the graph is recorded; "
            "pass it to a step, or `fill` a flag with it and use `when` or `switch`"
        )

    __bool__ = __int__ = __index__ = __float__ = _refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def __hash__(self) -> int:
        return id(self)

    def __repr__(self) -> str:
        return f"<graphlaunch.Value, {'a real number' if self._is_real else 'an integer'}>"


@dataclass(frozen=True, eq=False)
class Typed:
    """What `Value.astype` gives."""

    value: Value
    element: str


Number = int | float | np.integer[Any] | np.floating[Any] | Value


def plain_number(number: object) -> int | float:
    if isinstance(number, (numbers.Integral, np.bool_)):
        return int(number)
    if isinstance(number, numbers.Real):
        return float(number)
    raise TypeError(f"expected a number, not {type(number).__name__}")


def value_of(number: object) -> Value:
    if isinstance(number, Value):
        return number
    plain = plain_number(number)
    return Value(_native.Value(plain), isinstance(plain, float), plain >= 0)
