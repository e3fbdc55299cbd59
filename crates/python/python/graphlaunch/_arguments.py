"""What can be passed to a kernel or a formula."""

import ctypes
import numbers
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import _native
from ._buffers import Buffer
from ._elements import count_of
from ._lending import is_array
from ._values import Typed, Value, value_of


@dataclass(frozen=True)
class Address:
    """A raw device address as a kernel's argument. A kernel that dereferences it is ordered against everything."""

    address: int


def argument_of(given: object, view_of: Callable[[object], _native.View]) -> _native.Argument:
    if isinstance(given, (bool, np.bool_)):
        return _native.Argument.boolean(bool(given))
    if isinstance(given, (np.integer, np.floating)):
        given = value_of(given).astype(given.dtype)
    if isinstance(given, Typed):
        return _native.Argument.typed(given.value._native, given.element)
    if isinstance(given, (Value, numbers.Real)):
        return _native.Argument.number(value_of(given)._native)
    if given is None or isinstance(given, Address):
        return _native.Argument.address(count_of(given.address, "an address") if given else 0)
    if isinstance(given, (tuple, list)):
        return _native.Argument.fields([argument_of(field, view_of) for field in given])
    if isinstance(given, (bytes, ctypes.Structure)):
        return _native.Argument.bytes(bytes(given))
    if isinstance(given, (np.void, np.ndarray)) and given.dtype.names and given.size == 1:
        return _native.Argument.bytes(given.tobytes())
    if isinstance(given, Buffer) or is_array(given):
        return _native.Argument.memory(view_of(given))
    raise TypeError(f"an argument is a buffer, a GPU array, a number or a struct, not {type(given).__name__}")
