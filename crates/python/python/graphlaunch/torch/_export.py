"""From a PyTorch function to an archive. Importing this does not import PyTorch."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any


def export(fn: Callable[..., Any], example_inputs: Any, path: str | os.PathLike[str], *, verify: bool = True) -> None:
    """Captures ``fn`` as a CUDA Graph, and saves that with its kernels and weights as an archive that needs no PyTorch.

    `example_inputs` is a tensor, a tuple or list of arguments, or a dict of keyword arguments. Each tensor in it becomes
    an input of that type and shape, named after its parameter; the values are not saved. Anything else is a constant.
    The tensors that `fn` returns become outputs, named by their keys, or else ``output``, ``output_0`` and so on.

    `fn` is called several times, without gradients. Tensors that it changes in place are put back, and so is the state
    of the random number generators. With `verify`, a fresh process runs the file and must get the graph's bits.

    The file is tied to this GPU's architecture. What it cannot hold raises `InputError`, and leaves `path` as it was.
    """
    from ._capture import Exporter

    Exporter(fn, example_inputs).save(path, verify)
