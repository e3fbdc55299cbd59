"""Classifies the memory of PyTorch's allocator by how a captured graph uses it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple


class Region(NamedTuple):
    start: int
    size: int
    #: "numbers", "bytes" if they could hold addresses, "scratch" or "free".
    use: str
    #: What messages call it.
    label: str
    is_constant: bool = False


class Description(NamedTuple):
    dtype: str
    label: str
    is_constant: bool = False


_DEFAULT_POOL = (0, 0)
_MAY_HOLD_ADDRESSES = ("torch.uint8", "torch.int8", "torch.int64", "torch.uint64")


def regions(
    segments: Iterable[Mapping[str, Any]], pool: tuple[int, int], stream: int, tensors: Mapping[int, Description]
) -> list[Region]:
    """Describes the `segments` of a memory snapshot, live blocks first.

    The graphs were captured on `stream` into `pool`. `tensors` says what is at some addresses.
    """
    live, rest = [], []
    for segment in segments:
        start, size, owner = segment["address"], segment["total_size"], tuple(segment["segment_pool_id"])
        # cuBLAS keeps its workspace for a stream, so that may be in the pool of an earlier capture.
        if owner == pool or owner != _DEFAULT_POOL and segment["stream"] == stream:
            rest.append(Region(start, size, "scratch", "the graph's activations"))
            continue
        rest.append(Region(start, size, "free", "memory that PyTorch has freed"))
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                # The rest of a block still holds what an earlier tensor left there.
                used = block["requested_size"]
                dtype, label, is_constant = tensors.get(start, Description("torch.uint8", f"a tensor of {used} bytes"))
                use = "bytes" if dtype in _MAY_HOLD_ADDRESSES else "numbers"
                live.append(Region(start, used, use, label, is_constant))
            start += block["size"]
    return live + rest
