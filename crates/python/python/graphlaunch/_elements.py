"""Element types and shapes, and arrays on the host as bytes."""

import operator
from collections.abc import Iterable
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._errors import InputError

#: A NumPy, PyTorch or CuPy type, or a name such as ``"float32"``, ``"bfloat16"`` or ``"f32"``.
DType = Any
Shape = SupportsIndex | Iterable[SupportsIndex]

_NAMES = {"bf16": "bfloat16"} | {
    f"{kind[0]}{bits}": f"{kind}{bits}"
    for kind, widths in (("float", (16, 32, 64)), ("int", (8, 16, 32, 64)), ("uint", (8, 16, 32, 64)))
    for bits in widths
}
_TYPES = {name: short for short, name in _NAMES.items()} | {"bool": "u8"}


def element_type(dtype: DType) -> str:
    """The library's name for a type, such as ``f32``."""
    if isinstance(dtype, str) and dtype in ("i8", "u8"):
        raise InputError(f"`{dtype}` is 8 bits in a plan and 8 bytes in NumPy; write the type in full, such as `int8`")
    name = str(dtype).removeprefix("torch.")
    if name in _NAMES:
        return name
    if name not in _TYPES and dtype is not None:
        try:
            name = np.dtype(dtype).name
        except TypeError:
            pass
    if name not in _TYPES:
        hint = "view it as pairs of real numbers" if "complex" in name else f"choose from {', '.join(_NAMES.values())}"
        raise InputError(f"a buffer cannot hold {name}; {hint}")
    return _TYPES[name]


def numpy_type(element: str) -> np.dtype[Any] | str:
    """NumPy's type for the library's, or the name of the one that it lacks."""
    return "bfloat16" if element == "bf16" else np.dtype(_NAMES[element])


def element_size(element: str) -> int:
    return int(element.lstrip("bfiu")) // 8


def count_of(number: SupportsIndex, what: str) -> int:
    """`number`, if it can count something."""
    count = operator.index(number)
    if not 0 <= count < 1 << 63:
        raise InputError(f"{what} cannot be {count}")
    return count


def extents(shape: Shape, what: str = "an extent") -> list[int]:
    if isinstance(shape, Iterable) and getattr(shape, "ndim", 1) != 0:
        return [count_of(extent, what) for extent in shape]
    return [count_of(shape, what)]  # type: ignore[arg-type]


def decode(data: bytearray, element: str, shape: tuple[int, ...] | None) -> NDArray[Any]:
    """An array that takes over `data`. With no shape it has one axis."""
    if element == "bf16":
        flat: NDArray[Any] = (np.frombuffer(data, np.uint16).astype(np.uint32) << 16).view(np.float32)
    else:
        flat = np.frombuffer(data, _NAMES[element])
    return flat if shape is None else flat.reshape(shape)


def encode(data: ArrayLike, element: str, shape: tuple[int, ...] | None) -> bytes:
    """`data`, broadcast to `shape`. Real numbers are rounded; any other loss is refused."""
    array, name = np.asarray(data), _NAMES[element]
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.size and array.dtype.kind not in ("biuf" if "float" in name else "biu"):
        raise InputError(f"the data is {array.dtype}, which does not convert to {name}; use `astype` if it should")
    if "int" in name and array.size and not np.can_cast(array.dtype, name):
        limits = np.iinfo(name)
        for extreme in (int(array.min()), int(array.max())):
            if not limits.min <= extreme <= limits.max:
                raise InputError(f"the data holds {extreme}, which does not fit {name}")
    if shape is not None:
        try:
            array = np.broadcast_to(array.reshape(()) if array.size == 1 else array, shape)
        except ValueError:
            raise InputError(f"the data has the shape {array.shape}, but the buffer has {shape}") from None
    return _to_bfloat16(array).tobytes() if element == "bf16" else array.astype(name, copy=False).tobytes()


def _to_bfloat16(array: NDArray[Any]) -> NDArray[np.uint16]:
    """Rounds to nearest, with ties to even."""
    single = array.astype(np.float32).ravel()
    bits = single.view(np.uint32)
    rounded = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(single), bits >> 16 | 0x40, rounded).astype(np.uint16)
