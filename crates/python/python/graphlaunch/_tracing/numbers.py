"""Python numbers that change from call to call.

While a call is captured, each is a `Number`, which writes what is done with it on a `Tape`. A replay does that
arithmetic again in Python, checks that every test comes out as it did, and sends the operands to the GPU.
"""

from __future__ import annotations

import contextlib
import functools
import math
import operator
import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .. import _frameworks
from .._frameworks.patches import patched
from .obstacles import Site, here
from .trace import Computed
from .trees import comparable

KINDS = frozenset({int, float, np.float64, np.float32, np.int64, np.int32})
#: The bytes of GPU memory for one call's operands, and for each of them.
TABLE_SIZE, _ENTRY_SIZE = 4096, 8


class Use(NamedTuple):
    """A use of a number's value that a replay cannot follow."""

    #: The inputs that it was computed from.
    sources: frozenset[int]
    how: str
    site: Site | None


class Tape:
    def __init__(self, inputs: Sequence[Any], table: Callable[[Any, int, str], Any]) -> None:
        """`table` gives a framework's array of one element, by its offset in the table and its `struct` format."""
        self._table: Callable[[Any, int, str], Any] | None = table
        #: The value of each line in the call that was captured. The inputs come first.
        self.values = list(inputs)
        self._sources = [frozenset({line}) for line in range(len(inputs))]
        self._steps: list[tuple[Callable[..., Any], tuple[Any, ...]]] = []
        self._tests: list[tuple[int, bool]] = []
        self._operands: dict[tuple[int, str], int] = {}
        self.unfollowed: list[Use] = []

    @property
    def is_open(self) -> bool:
        return self._table is not None

    def close(self) -> None:
        self._table = None

    def apply(self, function: Callable[..., Any], *arguments: Any) -> Any:
        value = function(*map(plain, arguments))
        own = [one for one in arguments if type(one) is Number and one.tape is self]
        if not self.is_open:
            return value
        if type(value) not in KINDS and not isinstance(value, (bool, np.bool_)):
            for number in own:
                number.fixed(f"`{function.__name__}`")
            return value
        lines = tuple(Computed(one.line) if any(one is mine for mine in own) else plain(one) for one in arguments)
        self._steps.append((function, lines))
        self._sources.append(frozenset().union(*(self._sources[one.line] for one in own)))
        self.values.append(value)
        if type(value) in KINDS:
            return Number(self, len(self.values) - 1)
        self._tests.append((len(self.values) - 1, bool(value)))
        return value

    def fix(self, line: int, how: str) -> None:
        if self.is_open:
            self.unfollowed.append(Use(self._sources[line], how, here()))

    def operand(self, line: int, code: str, framework: Any) -> Any:
        """An array on the GPU that holds this line's value in each replay, if there is room for one."""
        if self._table is None or len(self._operands) >= TABLE_SIZE // _ENTRY_SIZE:
            return None
        try:
            struct.pack(code, self.values[line])
        except (struct.error, OverflowError):
            return None
        return self._table(framework, _ENTRY_SIZE * self._operands.setdefault((line, code), len(self._operands)), code)

    @property
    def program(self) -> tuple[list[Any], list[tuple[int, bool]], list[tuple[int, int, str]]]:
        """Its steps, its tests, and each entry of the table as an offset, a line and a `struct` format."""
        return self._steps, self._tests, [(_ENTRY_SIZE * place, *entry) for entry, place in self._operands.items()]

    def summary(self) -> object:
        def described(one: Any) -> object:
            return one if type(one) is Computed else comparable(one)

        steps = [(function, *map(described, lines)) for function, lines in self._steps]
        return (steps, self._tests, list(self._operands)) if steps or self._operands else None

    def evaluate(self, inputs: list[Any]) -> tuple[list[Any], bytes] | None:
        """Every line's value and the table, unless a real call would take another path or raise."""
        if not inputs:
            return [], b""
        values = inputs.copy()
        try:
            for function, lines in self._steps:
                value = function(*[values[one.line] if type(one) is Computed else one for one in lines])
                if type(value) is not type(self.values[len(values)]):
                    return None
                values.append(value)
            if any(values[line] != outcome for line, outcome in self._tests):
                return None
            return values, self.packed(values)
        except (ArithmeticError, ValueError, struct.error):
            return None

    def packed(self, values: list[Any]) -> bytes:
        return b"".join([struct.pack(code, values[line]).ljust(_ENTRY_SIZE, b"\0") for line, code in self._operands])


class Number:
    """Stands for an `int` or a `float`. It is no subclass, since C code would then read its value unseen."""

    __slots__ = ("tape", "line")

    def __init__(self, tape: Tape, line: int) -> None:
        self.tape, self.line = tape, line

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(plain(self))

    def fixed(self, how: str) -> Any:
        """Its value, for a use that holds only for that value."""
        self.tape.fix(self.line, how)
        return plain(self)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(plain(self), name):
            raise AttributeError(f"'{self.__class__.__name__}' object has no attribute '{name}'")
        return getattr(self.fixed(f"`.{name}`"), name)

    def __bool__(self) -> bool:
        return bool(self.tape.apply(operator.truth, self))

    def __round__(self, *digits: Any) -> Any:
        return self.tape.apply(round, self, *digits)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self.fixed("NumPy"), dtype)

    def __array_ufunc__(self, function: Any, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method == "__call__" and not keywords and all(map(_is_scalar, inputs)):
            return self.tape.apply(function, *inputs)
        return _given_to_arrays(getattr(function, method) if method != "__call__" else function, inputs, keywords)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *inputs: Any, **keywords: Any) -> Any:
        return _given_to_arrays(kernel, inputs, keywords)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        from .._frameworks.pytorch_operands import call_with_numbers

        return call_with_numbers(function, arguments, keywords or {})


def plain(value: Any) -> Any:
    return value.tape.values[value.line] if type(value) is Number else value


def all_fixed(value: Any, how: str) -> Any:
    """The same arguments with no `Number` among them."""
    if type(value) in (list, tuple):
        return type(value)(all_fixed(part, how) for part in value)
    if type(value) is dict:
        return {key: all_fixed(part, how) for key, part in value.items()}
    return value.fixed(how) if type(value) is Number else value


def _is_scalar(value: Any) -> bool:
    return type(value) in KINDS or type(value) in (Number, bool, complex)


def _given_to_arrays(function: Any, inputs: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    framework = next(filter(None, map(_frameworks.owner_of, inputs)), None)
    operands = framework.elementwise_operands(function, inputs) if framework and "dtype" not in keywords else inputs
    how = f"`{getattr(function, '__name__', 'a kernel')}`"
    return function(*all_fixed(operands, how), **all_fixed(keywords, how))


def _add_operators() -> None:
    def binary(function: Any, is_reflected: bool) -> Any:
        def method(self: Number, other: Any) -> Any:
            pair = (other, self) if is_reflected else (self, other)
            if _is_scalar(other):
                return self.tape.apply(function, *pair)
            if _frameworks.owner_of(other):
                return NotImplemented
            return function(*all_fixed(pair, f"an operation with a `{type(other).__name__}`"))

        return method

    def unary(function: Any) -> Any:
        return lambda self: self.tape.apply(function, self)

    def conversion(function: Any, how: str) -> Any:
        return lambda self, *more: function(self.fixed(how), *more)

    for name in "add sub mul truediv floordiv mod pow and or xor lshift rshift divmod".split():
        function = getattr(operator, f"__{name}__", divmod)
        setattr(Number, f"__{name}__", binary(function, False))
        setattr(Number, f"__r{name}__", binary(function, True))
    for name in "eq ne lt le gt ge".split():
        setattr(Number, f"__{name}__", binary(getattr(operator, name), False))
    for name in "neg pos abs invert floor ceil trunc".split():
        setattr(Number, f"__{name}__", unary(getattr(operator, name, None) or getattr(math, name)))
    for function in (float, int, complex, hash, str, repr, format):
        setattr(Number, f"__{function.__name__}__", conversion(function, f"`{function.__name__}`"))
    Number.__index__ = conversion(operator.index, "an index or a size")  # type: ignore[attr-defined]


_add_operators()
_MATHS = "sin cos tan asin acos atan atan2 sinh cosh tanh exp expm1 log log1p log2 log10 sqrt pow fabs fmod hypot erf"


@contextlib.contextmanager
def following_maths() -> Iterator[None]:
    """Lets ``math.sin(t)`` be computed again. A function that was imported by name sees only `float(t)`."""

    def following(function: Any) -> Any:
        @functools.wraps(function)
        def call(*arguments: Any) -> Any:
            number = next((one for one in arguments if type(one) is Number), None)
            return function(*arguments) if number is None else number.tape.apply(function, *arguments)

        return call

    with contextlib.ExitStack() as stack:
        for name in _MATHS.split():
            stack.enter_context(patched(math, name, following))
        yield
