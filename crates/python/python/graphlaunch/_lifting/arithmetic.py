"""The ways in which a framework may compute each pointwise operator, as CUDA C, the likeliest on a GPU first.

None of them is trusted: `vetting` finds the one that the installed framework agrees with. Operators have PyTorch's
names, and take their operands in its order.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from typing import Any

from . import scalars
from .journal import View
from .scalars import COMPUTED_AS, REALS, converted, literal, widened

_LIBRARY = "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 expm1 log log2 log10 log1p sqrt rsqrt"
_FUNCTIONS = {name: name for name in f"{_LIBRARY} erf erfc erfinv atan2 hypot fmod floor ceil trunc".split()}
_FUNCTIONS["round"] = "nearbyint"
#: The functions whose results IEEE 754 fixes, so that it does no harm if the compiler computes them.
_EXACT = frozenset("fma fmax fmin fabs fmod sqrt floor ceil trunc nearbyint".split())
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
_LOGIC = {"logical_and": "&", "logical_or": "|", "logical_xor": "^"}
_BITS = {"bitwise_and": "&", "bitwise_or": "|", "bitwise_xor": "^"}
TESTS = frozenset({*_COMPARISONS, *_LOGIC, "logical_not", "isnan", "isinf", "isfinite"})


class Term(str):
    """C for an operand, with its value if it is a constant."""

    value: Any = None


def _is_one(term: Term | None) -> bool:
    return term is None or term.value == 1


class _Any:
    """Each public method is an operator, and gives its candidates."""

    def __init__(self, type: str) -> None:
        self._type = type

    def _number(self, value: Any) -> str:
        return literal(value, widened(self._type))

    def copy(self, a: Term) -> list[str]:
        return [a]

    def where(self, test: Term, a: Term, b: Term) -> list[str]:
        return [f"{test} ? {a} : {b}"]

    def masked_fill(self, a: Term, mask: Term, value: Term) -> list[str]:
        return self.where(mask, value, a)

    def logical_not(self, a: Term) -> list[str]:
        return [f"{a} == 0"]

    def isnan(self, a: Term) -> list[str]:
        return [f"{a} != {a}"]

    def _extreme(self, a: str, b: str, sign: str) -> list[str]:
        return [f"({a} {sign} {b} ? {a} : {b})"]

    def maximum(self, a: Term, b: Term) -> list[str]:
        return self._extreme(a, b, ">")

    def minimum(self, a: Term, b: Term) -> list[str]:
        return self._extreme(a, b, "<")

    clamp_min, clamp_max = maximum, minimum

    def relu(self, a: Term) -> list[str]:
        return self._extreme(a, self._number(0), ">")

    def clamp(self, a: Term, low: Term | None = None, high: Term | None = None) -> list[str]:
        texts = [str(a)] if low is None else self._extreme(a, low, ">")
        return texts if high is None else [self._extreme(text, high, "<")[at] for at, text in enumerate(texts)]

    def hardtanh(self, a: Term, low: Term, high: Term) -> list[str]:
        return self.clamp(a, low, high)

    def threshold(self, a: Term, limit: Term, value: Term) -> list[str]:
        return [f"{a} <= {limit} ? {value} : {a}"]

    def threshold_backward(self, gradient: Term, a: Term, limit: Term) -> list[str]:
        return [f"{a} <= {limit} ? {self._number(0)} : {gradient}"]

    def sign(self, a: Term) -> list[str]:
        return [f"({a} > 0) - ({a} < 0)", f"{a} != {a} ? {a} : ({a} > 0) - ({a} < 0)"]

    sgn = sign

    def mul(self, a: Term, b: Term) -> list[str]:
        return [f"{a} * {b}"]

    def square(self, a: Term) -> list[str]:
        return self.mul(a, a)


class _Integers(_Any):
    def _wrapping(self, a: str, sign: str, b: str) -> str:
        """C leaves signed overflow undefined."""
        unsigned = "unsigned long long" if scalars.SIZES[self._type] == 8 else "unsigned"
        return f"(({unsigned}){a} {sign} ({unsigned}){b})"

    def add(self, a: Term, b: Term, alpha: Term | None = None) -> list[str]:
        return [self._wrapping(a, "+", self._wrapping(alpha or "1", "*", b))]

    def sub(self, a: Term, b: Term, alpha: Term | None = None) -> list[str]:
        return [self._wrapping(a, "-", self._wrapping(alpha or "1", "*", b))]

    def rsub(self, a: Term, b: Term, alpha: Term | None = None) -> list[str]:
        return self.sub(b, a, alpha)

    def mul(self, a: Term, b: Term) -> list[str]:
        return [self._wrapping(a, "*", b)]

    def neg(self, a: Term) -> list[str]:
        return [self._wrapping("0", "-", a)]

    def abs(self, a: Term) -> list[str]:
        return [f"{a} < 0 ? {self.neg(a)[0]} : {a}"]

    def bitwise_not(self, a: Term) -> list[str]:
        return [f"!{a}" if self._type == "bool" else f"~{a}"]

    def pow(self, a: Term, b: Term) -> list[str]:
        return self.mul(a, a) if b.value == 2 else []

    # A divisor that is an array could be zero, for which C promises nothing.

    def floor_divide(self, a: Term, b: Term) -> list[str]:
        return [f"{a} / {b} - ({a} % {b} < 0)"] if (b.value or 0) > 0 else []

    def remainder(self, a: Term, b: Term) -> list[str]:
        return [f"{a} % {b} + ({a} % {b} < 0 ? {b} : 0)"] if (b.value or 0) > 0 else []

    def div(self, a: Term, b: Term, rounding: str | None = None) -> list[str]:
        return self.floor_divide(a, b) if rounding == "floor" else [f"{a} / {b}"] if (b.value or 0) > 0 else []


class _Reals(_Any):
    def _call(self, name: str, *arguments: str) -> str:
        if name not in _EXACT:
            # An array may turn out to hold a constant.
            arguments = tuple(f"gl_veil({one})" if "{" in one else one for one in arguments)
        return f"{name}{'' if self._type == 'f64' else 'f'}({', '.join(arguments)})"

    def _rounded(self, text: str) -> str:
        return converted(f"({text})", widened(self._type), self._type)

    def _fused(self, a: str, b: str, c: str) -> list[str]:
        """``a * b + c``, which a framework's compiler may have contracted."""
        return [self._call("fma", a, b, c), f"({self._rounded(f'{a} * {b}')} + {c})"]

    def _extreme(self, a: str, b: str, sign: str) -> list[str]:
        ways = [self._call("fmax" if sign == ">" else "fmin", a, b)]
        ways += [f"{a} {sign}{tie} {b} ? {a} : {b}" for tie in ("", "=")]
        return [f"({a} != {a} ? {a} : {b} != {b} ? {b} : {way})" for way in ways]

    def add(self, a: Term, b: Term, alpha: Term | None = None) -> list[str]:
        return [f"{a} + {b}"] if _is_one(alpha) else self._fused(str(alpha), b, a)

    def sub(self, a: Term, b: Term, alpha: Term | None = None) -> list[str]:
        return [f"{a} - {b}"] if _is_one(alpha) else self._fused(f"-{alpha}", b, a)

    def rsub(self, a: Term, b: Term, alpha: Term | None = None) -> list[str]:
        return self.sub(b, a, alpha)

    def div(self, a: Term, b: Term, rounding: str | None = None) -> list[str]:
        held = scalars.nearest(b.value or 0, widened(self._type))
        inverses = [self._number(1 / divisor) for divisor in (held, b.value)] if held else []
        quotients = [*(f"{a} * {inverse}" for inverse in inverses), f"{a} / {b}"]
        return quotients if rounding is None else [self._call("trunc", one) for one in quotients if rounding == "trunc"]

    def remainder(self, a: Term, b: Term) -> list[str]:
        rest = self._call("fmod", a, b)
        return [f"{rest} != 0 && ({b} < 0) != ({rest} < 0) ? {rest} + {b} : {rest}"]

    def neg(self, a: Term) -> list[str]:
        return [f"-{a}"]

    def abs(self, a: Term) -> list[str]:
        return [self._call("fabs", a)]

    def isinf(self, a: Term) -> list[str]:
        return [f"{self._call('fabs', a)} == {self._number('inf')}"]

    def isfinite(self, a: Term) -> list[str]:
        return [f"{self._call('fabs', a)} < {self._number('inf')}"]

    def reciprocal(self, a: Term) -> list[str]:
        return [f"1 / {a}"]

    def pow(self, a: Term, b: Term) -> list[str]:
        square = self._rounded(f"{a} * {a}")
        shortcuts: dict[float, list[str]] = {
            0: ["1"],
            1: [a],
            2: [square],
            3: [f"{square} * {a}"],
            -1: [f"1 / {a}"],
            -2: [f"1 / {square}"],
            0.5: [self._call("sqrt", a)],
            -0.5: [self._call("rsqrt", a)],
        }
        return [*shortcuts.get(b.value, []), self._call("pow", a, b)]

    def lerp(self, a: Term, b: Term, weight: Term) -> list[str]:
        near, far = self._fused(weight, f"({b} - {a})", a), self._fused(f"-({b} - {a})", f"(1 - {weight})", b)
        return [f"{self._call('fabs', weight)} < 0.5f ? {one} : {other}" for one, other in zip(near, far, strict=True)]

    def addcmul(self, a: Term, b: Term, c: Term, value: Term) -> list[str]:
        plain = self._fused(b, c, a) if _is_one(value) else []
        return [*plain, *self._fused(value, f"({b} * {c})", a), *self._fused(f"({value} * {b})", c, a)]

    def addcdiv(self, a: Term, b: Term, c: Term, value: Term) -> list[str]:
        return [*self._fused(value, f"({b} / {c})", a), f"{a} + {value} * {b} / {c}"]

    def sigmoid(self, a: Term) -> list[str]:
        return [f"1 / (1 + {self._call('exp', f'-{a}')})"]

    def silu(self, a: Term) -> list[str]:
        return [f"{a} / (1 + {self._call('exp', f'-{a}')})"]

    def gelu(self, a: Term, approximation: str) -> list[str]:
        half = self._number(0.5)
        if approximation == "none":
            return [f"{a} * {half} * (1 + {self._call('erf', f'{a} * {self._number(0.5**0.5)}')})"]
        inner = self._fused(self._number(0.044715), f"({a} * {a} * {a})", a)
        scale = self._number(0.7978845608028654)
        return [f"{half} * {a} * (1 + {self._call('tanh', f'{scale} * {one}')})" for one in inner]

    def mish(self, a: Term) -> list[str]:
        return [f"{a} * {self._call('tanh', self._call('log1p', self._call('exp', a)))}"]

    def leaky_relu(self, a: Term, slope: Term) -> list[str]:
        return [f"{a} > 0 ? {a} : {a} * {slope}"]

    def elu(self, a: Term, alpha: Term, scale: Term, input_scale: Term) -> list[str]:
        return [f"{a} > 0 ? {a} * {scale} : {self._call('expm1', f'{a} * {input_scale}')} * ({alpha} * {scale})"]

    def softplus(self, a: Term, beta: Term, limit: Term) -> list[str]:
        return [f"{a} * {beta} > {limit} ? {a} : {self._call('log1p', self._call('exp', f'{a} * {beta}'))} / {beta}"]

    def _ramp(self, a: Term) -> str:
        return f"({a} + 3 < 0 ? 0 : {a} + 3 > 6 ? 6 : {a} + 3)"

    def hardsigmoid(self, a: Term) -> list[str]:
        return [f"{self._ramp(a)} * {sixth}" for sixth in (literal(1 / 6, "f32"), self._number(1 / 6))]

    def hardswish(self, a: Term) -> list[str]:
        return [f"{a} * {self._ramp(a)} * {sixth}" for sixth in (literal(1 / 6, "f32"), self._number(1 / 6))]

    def sigmoid_backward(self, gradient: Term, y: Term) -> list[str]:
        rest = self._rounded(f"1 - {y}")
        return [f"{self._rounded(f'{gradient} * {rest}')} * {y}", f"{gradient} * (1 - {y}) * {y}"]

    def tanh_backward(self, gradient: Term, y: Term) -> list[str]:
        return [f"{gradient} * {self._rounded(one)}" for one in self._fused(f"-{y}", y, "1")]


def is_known(name: str) -> bool:
    tables = (_FUNCTIONS, _COMPARISONS, _LOGIC, _BITS, dir(_Reals), dir(_Integers))
    return name[0] != "_" and any(name in table for table in tables)


def _texts(name: str, type: str, terms: list[Any]) -> list[str]:
    if sign := _COMPARISONS.get(name) or (type not in REALS and _BITS.get(name)):
        return [f"{terms[0]} {sign} {terms[1]}"]
    if name in _LOGIC:
        return [f"({terms[0]} != 0) {_LOGIC[name]} ({terms[1]} != 0)"]
    if name in _FUNCTIONS:
        is_fit = type in REALS and len(terms) == 1 + (name in ("atan2", "hypot", "fmod"))
        return [_Reals(type)._call(_FUNCTIONS[name], *terms)] if is_fit else []
    method = getattr((_Reals if type in REALS else _Integers)(type), name, None)
    return method(*terms) if method and len(terms) <= len(inspect.signature(method).parameters) else []


def candidates(name: str, operands: Sequence[Any], common: str, result: str, *, flushes: bool = False) -> list[str]:
    """Texts in which ``{0}``, ``{1}`` and so on stand for the arrays among `operands`.

    The operator is computed in the type `common`. With `flushes`, subnormal floats may count as zero.
    """
    found, wide = [], widened(common)
    # Some kernels round numbers and wider arrays to a 16-bit type first, and some do not.
    for arrays_type, numbers_type in dict.fromkeys([(common, wide), (common, common), (wide, wide)]):
        terms = _terms(operands, arrays_type, numbers_type)
        flushing = _flushing(name, common, terms) if flushes and wide == "f32" else []
        if flushes and wide == "f64":
            flushing = _texts(name, common, _terms(operands, arrays_type, numbers_type, flushes=True))
        for text in (*flushing, *_texts(name, common, terms)):
            if name in TESTS:
                found.append(converted(f"({text})", "bool", result))
            else:
                found.append(converted(converted(f"(({COMPUTED_AS[wide]})({text}))", wide, common), common, result))
    return list(dict.fromkeys(found))


def _terms(operands: Sequence[Any], arrays_type: str, numbers_type: str, *, flushes: bool = False) -> list[Any]:
    """With `flushes`, a subnormal float becomes zero as it is converted."""
    terms, count = list(operands), 0
    for place, operand in enumerate(operands):
        if type(operand) is View:
            own = f"gl_ftz_flush({{{count}}})" if flushes and operand.type == "f32" else f"{{{count}}}"
            terms[place], count = Term(converted(own, operand.type, arrays_type)), count + 1
        elif isinstance(operand, (int, float)):
            terms[place] = Term(literal(operand, numbers_type))
            terms[place].value = operand
    return terms


def _flushing(name: str, type: str, terms: list[Any]) -> list[str]:
    if name in ("add", "sub", "mul", "div") and len(terms) == 2:
        return [f"gl_ftz_{name}({terms[0]}, {terms[1]})"]
    if name == "square" or (name == "pow" and terms[1].value == 2):
        shortcut = [f"gl_ftz_mul({terms[0]}, {terms[0]})"]
    else:
        shortcut = []
    flushed = [Term(f"gl_ftz_flush({one})") if isinstance(one, Term) and one.value is None else one for one in terms]
    return shortcut + [text if name in TESTS else f"gl_ftz_flush({text})" for text in _texts(name, type, flushed)]
