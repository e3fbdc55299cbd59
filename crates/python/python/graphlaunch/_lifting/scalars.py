"""The types of elements, and CUDA C for their constants and conversions.

A 16-bit float is computed as a `float` that has been rounded to its type.
"""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from .._elements import decode, element_type, encode
from .._errors import InputError

_INTEGERS = {
    "i8": "signed char",
    "u8": "unsigned char",
    "i16": "short",
    "u16": "unsigned short",
    "i32": "int",
    "u32": "unsigned",
    "i64": "long long",
    "u64": "unsigned long long",
}
NARROW = ("f16", "bf16")
REALS = (*NARROW, "f32", "f64")
COMPUTED_AS = _INTEGERS | {"bool": "bool", "f16": "float", "bf16": "float", "f32": "float", "f64": "double"}
STORED_AS = COMPUTED_AS | {"bool": "unsigned char", "f16": "unsigned short", "bf16": "unsigned short"}
SIZES = {type: 1 if type == "bool" else int(type.lstrip("bfiu")) // 8 for type in COMPUTED_AS}


@functools.cache
def type_of(dtype: Any) -> str:
    """Empty for a type that formulas lack."""
    try:
        return "bool" if str(dtype).endswith("bool") else element_type(dtype)
    except InputError:
        return ""


def element_of(type: str) -> str:
    """The type of a buffer that holds it."""
    return {"bool": "uint8", "u8": "uint8", "i8": "int8"}.get(type, type)


def widened(type: str) -> str:
    return "f32" if type in NARROW else type


def nearest(value: Any, type: str) -> Any:
    """The number that a type holds for `value`. Integers wrap around."""
    if type in REALS:
        with np.errstate(over="ignore"):
            return decode(
                bytearray(encode(np.array(float(value), widened(type).replace("f", "float")), type, None)), type, ()
            ).item()
    if type == "bool":
        return bool(value)
    modulus = 256 ** SIZES[type]
    least = -modulus // 2 if type[0] == "i" else 0
    return (int(value) - least) % modulus + least


def literal(value: Any, type: str) -> str:
    value = nearest(value, type)
    if type == "bool":
        return "true" if value else "false"
    if type not in REALS:
        return f"(({COMPUTED_AS[type]}){value % 2**64}ull)"
    if not math.isfinite(value):
        bits = int(np.array(value, np.float32).view(np.uint32))
        return f"(({COMPUTED_AS[type]})__uint_as_float({bits}u))"
    text = f"{value!r}{'' if type == 'f64' else 'f'}"
    return f"({text})" if text[0] == "-" else text


def converted(text: str, source: str, to: str) -> str:
    """`text` is a name, a call, or in brackets."""
    if source == to:
        return text
    if to == "bool":
        return f"({text} != 0)"
    if to in NARROW:
        return f"gl_from_{to}(gl_to_{to}((float){text}))"
    return text if COMPUTED_AS[source] == COMPUTED_AS[to] else f"(({COMPUTED_AS[to]}){text})"


def loaded(text: str, type: str) -> str:
    return f"gl_from_{type}({text})" if type in NARROW else f"({text} != 0)" if type == "bool" else text


def stored(text: str, type: str) -> str:
    return f"gl_to_{type}({text})" if type in NARROW else text


def same_bits(one: bytes, other: bytes, type: str) -> bool:
    """As everywhere in formulas, one NaN is as good as another."""
    if one == other or type not in REALS:
        return one == other
    first, second = (decode(bytearray(side), type, None) for side in (one, other))
    bits = f"u{first.itemsize}"
    return bool(((first.view(bits) == second.view(bits)) | (np.isnan(first) & np.isnan(second))).all())
