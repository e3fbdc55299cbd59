"""The Triton and Numba kernels of `traced_jobs.py` and `lifted_models.py`."""

# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-decorators

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl


@triton.jit
def smooth(source, to, size, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    sides = tl.load(source + (i + 1) % size) + tl.load(source + (i + size - 1) % size)
    tl.store(to + i, 0.5 * tl.load(source + i) + 0.25 * sides)


def triton_smoothing() -> Any:
    def step(u: Any) -> Any:
        following = torch.empty_like(u)
        smooth[(len(u) // 256,)](u, following, len(u), BLOCK=256)
        return following

    return step


@triton.jit
def normalize(source, to, WIDTH: tl.constexpr):
    i = tl.program_id(0) * WIDTH + tl.arange(0, WIDTH)
    row = tl.load(source + i)
    tl.store(to + i, row * tl.rsqrt(tl.sum(row * row) / WIDTH + 1e-6))


def normalized(x: Any) -> Any:
    result = torch.empty_like(x)
    normalize[(len(x),)](x, result, WIDTH=x.shape[1])
    return result


def numba_smoothing() -> Any:
    # NumPy 2.5 has dropped a name that Numba uses.
    vars(np).setdefault("row_stack", np.vstack)
    from numba import cuda

    @cuda.jit
    def kernel(source, to):
        i, size = cuda.grid(1), source.size
        to[i] = 0.5 * source[i] + 0.25 * (source[(i + 1) % size] + source[(i + size - 1) % size])

    return kernel, cuda
