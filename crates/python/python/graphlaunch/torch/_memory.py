"""Classifies the memory of PyTorch's allocator by how a captured graph uses it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

#: The first address, the number of bytes, their use, and what messages call them.
Region = tuple[int, int, str, str]

_DEFAULT_POOL = (0, 0)
_MAY_HOLD_ADDRESSES = ("torch.uint8", "torch.int8", "torch.int64", "torch.uint64")


def regions(
    segments: Iterable[Mapping[str, Any]], pool: tuple[int, int], stream: int, tensors: Mapping[int, tuple[str, str]]
) -> list[Region]:
    """Describes the `segments` of a memory snapshot, live blocks first.

    The graph was captured on `stream` into `pool`. `tensors` has the type and the label of what is at some addresses.
    """
    live, rest = [], []
    for segment in segments:
        start, size, owner = segment["address"], segment["total_size"], tuple(segment["segment_pool_id"])
        # cuBLAS keeps its workspace for a stream, so that may be in the pool of an earlier capture.
        if owner == pool or owner != _DEFAULT_POOL and segment["stream"] == stream:
            rest.append((start, size, "scratch", "the graph's activations"))
            continue
        rest.append((start, size, "free", "memory that PyTorch has freed"))
        for block in segment["blocks"]:
            if block["state"] == "active_allocated":
                # The rest of a block still holds what an earlier tensor left there.
                used = block["requested_size"]
                dtype, label = tensors.get(start, ("torch.uint8", f"a tensor of {used} bytes"))
                live.append((start, used, "bytes" if dtype in _MAY_HOLD_ADDRESSES else "numbers", label))
            start += block["size"]
    return live + rest
