"""A Triton kernel, in a module of its own so that tests can be collected without Triton."""

import torch
import triton
import triton.language as tl


@triton.jit
def shift(source, target, count: tl.constexpr):
    places = tl.arange(0, count)
    tl.store(target + places, tl.load(source + (places + 1) % count))


def shifted(x):
    result = torch.empty_like(x)
    shift[(1,)](x, result, x.numel())
    return result
