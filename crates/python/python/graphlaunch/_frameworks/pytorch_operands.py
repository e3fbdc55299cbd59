"""Gives PyTorch a changing number or index from the GPU's memory, in ways that keep the eager operator's bits.

Any other use of a number takes its value, and so holds only for that value.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from .. import _frameworks
from .._tracing import call as real
from .._tracing.numbers import Number, all_fixed, plain

#: The type in which PyTorch computes with each type, as a `struct` format.
_ARITHMETIC = {torch.float16: "f", torch.bfloat16: "f", torch.float32: "f", torch.float64: "d"}
_INTEGERS = {torch.int32: "i", torch.int64: "q"}
_FUNCTIONS = {
    **dict.fromkeys(("add", "__radd__"), torch.add),
    **dict.fromkeys(("mul", "__rmul__", "multiply"), torch.mul),
    **dict.fromkeys(("sub", "subtract"), torch.sub),
    **dict.fromkeys(("div", "divide", "true_divide"), torch.div),
    **dict.fromkeys(("rsub", "__rsub__"), lambda tensor, number: number - tensor),
    **dict.fromkeys(("__rdiv__", "__rtruediv__"), torch.mul),
}
_COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")


def call_with_numbers(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    name = getattr(function, "__name__", "")
    result = NotImplemented
    if real.current() is not None:
        if name in ("__getitem__", "__setitem__"):
            result = _indexed(*arguments)
        elif name in ("full", "full_like", "new_full", "fill_"):
            result = _filled(function, arguments, keywords)
        elif len(arguments) == 2 and not keywords:
            result = _binary(name, *arguments)
    if result is NotImplemented:
        return function(*all_fixed(arguments, f"`{name}`"), **all_fixed(keywords, f"`{name}`"))
    return result


def _operand(number: Any, tensor: Any, code: str | None) -> Any:
    """An array that holds `number`, if there is an exact one to go with `tensor`."""
    framework: Any = _frameworks.owner_of(tensor)
    is_whole = isinstance(plain(number), (int, np.integer))
    if code is None or framework is None or not framework.is_resident(tensor) or (code in "iq" and not is_whole):
        return None
    # Beyond this, a whole number would be rounded twice on its way.
    if is_whole and code == "f" and not -(2**53) < number < 2**53:
        return None
    return number.tape.operand(number.line, code, framework)


def _binary(name: str, tensor: Any, number: Any) -> Any:
    if type(tensor) is Number and name in ("add", "mul"):
        tensor, number = number, tensor
    if type(number) is not Number or not isinstance(tensor, torch.Tensor):
        return NotImplemented
    is_in_place = name.endswith("_") and not name.endswith("__")
    name, dtype = name[:-1] if is_in_place else name, tensor.dtype
    is_narrow = dtype in (torch.float16, torch.bfloat16)
    if name.strip("_") in _COMPARISONS and not is_in_place and not is_narrow:
        operand = _operand(number, tensor, (_ARITHMETIC | _INTEGERS).get(dtype))
        return NotImplemented if operand is None else getattr(torch, name.strip("_"))(tensor, operand)
    function, is_reciprocal = _FUNCTIONS.get(name), name in ("__rdiv__", "__rtruediv__")
    # The host's processor rounds the number first, and a quotient's gradient divides by the number again.
    if function is None or (is_narrow and not tensor.is_cuda) or (function is torch.div and tensor.requires_grad):
        return NotImplemented
    code = _ARITHMETIC.get(dtype) or (None if function is torch.div or is_reciprocal else _INTEGERS.get(dtype))
    if function is torch.div and tensor.is_cuda and code:
        if (invert := _INVERSIONS.get(code)) is None:
            return NotImplemented
        function, number = torch.mul, number.tape.apply(invert, number)
    operand = _operand(number, tensor, code)
    if operand is None:
        return NotImplemented
    source = tensor.reciprocal() if is_reciprocal else tensor
    result = function(source.float(), operand).to(dtype) if is_narrow else function(source, operand)
    return tensor.copy_(result) if is_in_place else result


def _invert_widely(number: Any) -> float:
    return 1.0 / float(number)


def _invert_narrowly(number: Any) -> float:
    return float(np.float32(1.0 / float(np.float32(number))))


#: On a GPU, dividing by a number is multiplying by its reciprocal. Releases differ in how they round that.
_INVERSIONS: dict[str, Any] = {}


@functools.cache
def learn_division(ordinal: int) -> None:
    """Finds the rounding by trying it, which cannot be done during a capture."""
    divisors = [3 + step / 7 for step in range(16)]
    for code, dtype in ("f", torch.float32), ("d", torch.float64):
        tensor = torch.linspace(1, 2, 16, dtype=dtype, device=torch.device("cuda", ordinal))
        quotients = torch.stack([tensor / divisor for divisor in divisors])
        for invert in (_invert_widely, _invert_narrowly):
            if torch.equal(quotients, torch.stack([tensor * invert(divisor) for divisor in divisors])):
                _INVERSIONS[code] = invert


def _filled(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    *first, number = arguments
    if type(number) is not Number or keywords.get("requires_grad") or "out" in keywords:
        return NotImplemented
    if function.__name__ == "fill_":
        tensor = first[0]
    else:
        tensor = function(*all_fixed(first, "a shape"), number.__class__(0), **all_fixed(keywords, "`full`"))
    is_whole = isinstance(plain(number), (int, np.integer))
    code = "q" if is_whole else "d"
    if tensor.dtype in (torch.float16, torch.bfloat16) or not (tensor.is_floating_point() or is_whole):
        code = ""
    operand = _operand(number, tensor, code or None)
    return tensor.fill_(number.fixed("`fill_`")) if operand is None else tensor.copy_(operand)


def _is_index(part: Any) -> bool:
    if type(part) is Number:
        return isinstance(plain(part), (int, np.integer))
    framework: Any = _frameworks.owner_of(part)
    is_tensor = isinstance(part, torch.Tensor) and framework.is_resident(part)
    return is_tensor and part.dim() == 0 and part.dtype in _INTEGERS


def _indexed(tensor: Any, key: Any, *value: Any) -> Any:
    """``tensor[key]``, or an assignment to it, where one part of the key changes and the others are plain."""
    parts = list(key) if type(key) is tuple else [key]
    changing = [place for place, part in enumerate(parts) if _is_index(part)]
    others = [part for place, part in enumerate(parts) if place not in changing]
    if any(type(part) not in (int, slice) for part in others) or len(changing) > 1 or tensor.dim() < len(parts):
        return NotImplemented
    # A copied row is only checked when its graph ends, and behind a break that is too late to run the call again.
    if changing and not value and getattr(real.current(), "has_run", True):
        return NotImplemented
    if not changing:
        if not value or type(value[0]) is not Number:
            return NotImplemented
        tensor[key].fill_(value[0])
        return None
    (place,) = changing
    index, parts[place] = parts[place], slice(None)
    rows, axis = tensor[tuple(parts)], sum(type(part) is slice for part in parts[:place])
    length = rows.shape[axis]
    if type(index) is Number:
        # A replay makes these tests too, so an index that is out of range raises as in eager code.
        index = _operand(index % length, tensor, "q") if -length <= index < length else None
    else:
        index = torch.where(index < 0, index + length, index).long()
    if index is None or (
        value and not isinstance(value[0], torch.Tensor) and type(value[0]) not in (int, float, Number)
    ):
        return NotImplemented
    if not value:
        return _copied_row(rows, axis, index)
    row = torch.empty_like(rows.select(axis, 0))
    row[...] = value[0]
    rows.index_copy_(axis, index.view(1), row.unsqueeze(axis))
    return None


def _copied_row(rows: Any, axis: int, index: Any) -> Any:
    """Eager code has a view here, so the copy is right only while neither is written, and the row is not kept."""
    call = real.current()
    assert call is not None
    row = rows.index_select(axis, index.view(1)).squeeze(axis)
    call.note_copied_view(row, rows)
    return row


class IndexingByArrays(TorchFunctionMode):  # type: ignore[misc]
    """PyTorch reads back an index that is a tensor of no dimensions."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        if name in ("__getitem__", "__setitem__") and (call := real.current()) and call.is_capturing:
            if (result := _indexed(*arguments)) is not NotImplemented:
                return result
        return function(*arguments, **(keywords or {}))
