"""Other libraries' GPU arrays as buffers, without a copy."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from . import _frameworks, _native
from ._buffers import Buffer
from ._elements import element_size, element_type
from ._errors import InputError
from ._streams import Lender, foreign_stream

if TYPE_CHECKING:
    from ._device import Device

_DLPACK_CUDA, _DLPACK_MANAGED = 2, 13
_DLPACK_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "uint"}
_LEGACY_STREAM = 1


class Offer(NamedTuple):
    """What an array says of itself. `strides` are in bytes, and `owner` keeps the memory alive."""

    ordinal: int
    address: int
    element: str
    shape: Sequence[int]
    strides: Sequence[int] | None
    owner: object
    stream: int = _LEGACY_STREAM
    #: The address and bytes of the larger array that it is a view of, if that is known.
    storage: tuple[int, int] | None = None
    is_read_only: bool = False


# An array must be the same buffer each time that it is given, or swaps would have to move data.
_borrowed: weakref.WeakValueDictionary[tuple[object, ...], Buffer] = weakref.WeakValueDictionary()


def is_array(candidate: object) -> bool:
    return hasattr(candidate, "__dlpack__") or hasattr(candidate, "__cuda_array_interface__")


def is_on_a_gpu(array: Any) -> bool:
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in (_DLPACK_CUDA, _DLPACK_MANAGED)
    return hasattr(array, "__cuda_array_interface__")


def buffer_of(device: Device, memory: object, *, is_only_read: bool = False) -> Buffer:
    """`memory` if it is a buffer, or else the buffer that stands for it."""
    if isinstance(memory, Buffer):
        return memory
    framework = _frameworks.owner_of(memory)
    if framework is not None:
        offer = _of_framework(framework, memory)
    elif hasattr(memory, "__dlpack__"):
        offer = _with_interface(_of_dlpack(memory), memory)
    elif hasattr(memory, "__cuda_array_interface__"):
        offer = _of_interface(memory, is_only_read)
    else:
        raise TypeError(f"expected a buffer or an array on the GPU, not {type(memory).__name__}")
    if offer.is_read_only and not is_only_read:
        raise _read_only()
    check_layout(offer)
    if offer.ordinal != device._ordinal:
        raise InputError(f"the array is on cuda:{offer.ordinal}, but the graph is for {device}")
    key = (offer.ordinal, offer.address, offer.element, *offer.shape, framework or offer.stream)
    buffer = _borrowed.get(key)
    if buffer is None:
        native = _native.View.borrow(device._native, offer.element, list(offer.shape), offer.address, offer.owner)
        if offer.storage is not None:
            native = native.inside(*offer.storage)
        lender = framework.lender(device) if framework else _fixed_lender(device, offer.stream)
        buffer = _borrowed[key] = Buffer(device, native, (lender,))
    return buffer


@functools.cache
def _fixed_lender(device: Device, handle: int) -> Lender:
    return Lender(lambda: handle, functools.partial(foreign_stream, device))


def _on_the_host() -> InputError:
    return InputError("the array is not on a GPU; move it there, or make a buffer of it with `Device.upload`")


def _read_only() -> InputError:
    return InputError("the array is read-only, and a graph may write what it is given; give it a copy")


def check_layout(offer: Offer) -> None:
    if offer.strides is None or 0 in offer.shape:
        return
    expected = element_size(offer.element)
    for extent, stride in zip(reversed(offer.shape), reversed(offer.strides), strict=True):
        if extent > 1 and stride != expected:
            raise InputError(
                f"the array is not contiguous in row-major order: its shape is {tuple(offer.shape)}, and its strides "
                f"are {tuple(offer.strides)} bytes. Give the whole array, or a copy from `contiguous()` or "
                "`ascontiguousarray`"
            )
        expected *= extent


def _of_framework(framework: _frameworks.Framework, memory: object) -> Offer:
    framework.check_lendable(memory)
    array = framework.describe(memory)
    if array is None:
        raise _on_the_host()
    element = element_type(array.dtype)
    offer = Offer(array.ordinal, array.base + array.offset, element, array.shape, array.strides, array.owner)
    is_part = 0 not in array.shape and framework.is_part(array)
    return offer._replace(storage=(array.base, array.size)) if is_part else offer


def _of_dlpack(memory: Any) -> Offer:
    kind, ordinal = memory.__dlpack_device__()
    if kind not in (_DLPACK_CUDA, _DLPACK_MANAGED):
        raise _on_the_host()
    try:
        capsule = memory.__dlpack__(stream=_LEGACY_STREAM, max_version=(1, 0), copy=False)
    except TypeError:
        capsule = memory.__dlpack__(stream=_LEGACY_STREAM)
    return of_capsule(capsule, ordinal)


def _with_interface(offer: Offer, memory: object) -> Offer:
    """DLPack orders only the work so far, and its older capsules have no read-only flag. The interface has both."""
    try:
        interface = memory.__cuda_array_interface__  # type: ignore[attr-defined]
    except (AttributeError, TypeError, ValueError, RuntimeError):
        # It may lack a name for the type of the elements.
        return offer
    is_read_only = offer.is_read_only or bool(interface["data"][1])
    return offer._replace(stream=interface.get("stream") or offer.stream, is_read_only=is_read_only)


def of_capsule(capsule: object, ordinal: int) -> Offer:
    tensor = _native.read_dlpack(capsule)
    lanes = "" if tensor["lanes"] == 1 else f"x{tensor['lanes']}"
    element = element_type(f"{_DLPACK_KINDS.get(tensor['code'], 'a type of width ')}{tensor['bits']}{lanes}")
    strides = tensor["strides"] and [stride * element_size(element) for stride in tensor["strides"]]
    offer = Offer(ordinal, tensor["address"], element, tensor["shape"], strides or None, capsule)
    return offer._replace(is_read_only=tensor["read_only"])


def _of_interface(memory: Any, is_only_read: bool) -> Offer:
    interface = memory.__cuda_array_interface__
    (address, is_read_only), dtype = interface["data"], np.dtype(interface["typestr"])
    if is_read_only and not is_only_read:
        raise _read_only()
    if interface.get("mask") is not None or not dtype.isnative:
        raise InputError("the array is masked, or its bytes are in the other order; give a plain copy")
    offer = Offer(0, address, element_type(dtype), interface["shape"], interface.get("strides"), memory)
    check_layout(offer)
    ordinal = _native.device_of(address)
    if ordinal is None:
        raise _on_the_host()
    return offer._replace(ordinal=ordinal, stream=interface.get("stream") or _LEGACY_STREAM)
