"""One function with one example: what becomes one graph of a file."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from .._elements import element_type
from .._errors import InputError
from .._frameworks.patches import patched
from . import _ports

Tensors = dict[str, torch.Tensor]
#: A name, an address, an element type and a shape.
Port = tuple[str, int, str, list[int]]


def check_port(name: str, tensor: torch.Tensor, device: torch.device) -> None:
    if tensor.device != device:
        raise InputError(f"`{name}` is on {tensor.device}, but a file's inputs and outputs are all on one GPU")
    if tensor.layout != torch.strided or tensor.is_nested or tensor.numel() == 0:
        raise InputError(f"`{name}` is sparse, nested or empty, and a file's inputs and outputs are dense arrays")
    try:
        element_type(tensor.dtype)
    except InputError as error:
        raise InputError(f"`{name}`: {error}") from None


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """A copy of the elements on the host, in row-major order."""
    dense = torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor.detach())
    return dense.view(-1).view(torch.uint8)


def outline(tensors: Tensors) -> list[tuple[str, Any, Any]]:
    return [(name, one.shape, one.dtype) for name, one in tensors.items()]


class Variant:
    def __init__(self, entry: str | None, fn: Callable[..., Any], example: Any) -> None:
        self.entry, self.fn, self.arguments = entry, fn, _ports.arguments_of(example)
        self.examples: Tensors = {}
        with self.blamed():
            if not callable(fn):
                raise InputError(f"export needs a function or a module, not a {type(fn).__name__}")
            self.examples = _ports.inputs_of(fn, self.arguments, torch.Tensor)
        #: Where its graph reads and writes.
        self.inputs: Tensors = {}
        self.outputs: Tensors = {}
        #: What libraries are told when they ask whether they are being captured. Some then take another path, with other
        #: bits, so they are told so only if their usual path cannot be captured.
        self.seems_captured = False

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Has a refusal say which of several graphs it is about."""
        try:
            yield
        except InputError as error:
            if self.entry is None:
                raise
            raise InputError(f"{self}: {error}") from error.__cause__

    def __str__(self) -> str:
        shapes = ", ".join(f"{name} {list(example.shape)}" for name, example in self.examples.items())
        return f"the entry `{self.entry}`{shapes and ' for '}{shapes}" if self.entry else "the function"

    def fill_inputs(self) -> None:
        for name, example in self.examples.items():
            self.inputs[name].copy_(example)

    def call(self) -> Tensors:
        def laid_out(port: torch.Tensor, example: torch.Tensor) -> torch.Tensor:
            # A file's arrays are contiguous, but the function keeps the kernels that its example would get.
            return port if example.is_contiguous() else torch.empty_like(example).copy_(port)

        given = map(laid_out, self.inputs.values(), self.examples.values())
        positional, keywords = _ports.replaced(self.arguments, torch.Tensor, given.__next__)
        with patched(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", lambda _: lambda: self.seems_captured):
            return _ports.outputs_of(self.fn(*positional, **keywords), torch.Tensor)

    def run(self) -> None:
        """A result reuses the memory of an earlier activation, which a file could not tell from it. So it is copied."""
        results = self.call()
        if outline(results) != outline(self.outputs):
            raise InputError("the function's results have other names, shapes or types from one call to the next")
        for name, result in results.items():
            self.outputs[name].copy_(result)

    def ports(self) -> tuple[list[tuple[Port, bytes]], list[Port]]:
        """The inputs, each with its example, and the outputs."""

        def port(name: str, tensor: torch.Tensor) -> Port:
            return name, tensor.data_ptr(), element_type(tensor.dtype), list(tensor.shape)

        inputs = [(port(name, one), bytes_of(self.examples[name]).numpy().tobytes()) for name, one in self.inputs.items()]
        return inputs, [port(name, one) for name, one in self.outputs.items()]


def check_shapes_differ(variants: Sequence[Variant]) -> None:
    seen = set()
    for variant in variants:
        key = (variant.entry, frozenset((name, example.shape) for name, example in variant.examples.items()))
        with variant.blamed():
            if key in seen:
                raise InputError(
                    "two examples have these shapes, and a call picks its graph by the shapes alone; "
                    "for other types or constants, make another entry"
                )
        seen.add(key)


def allocate_ports(variants: Sequence[Variant], models: Sequence[Tensors], device: torch.device) -> list[Tensors]:
    """Contiguous tensors like each variant's `models`. Those of one name in one entry share their memory."""
    sizes: dict[tuple[str | None, str], int] = collections.defaultdict(int)
    for variant, tensors in zip(variants, models, strict=True):
        for name, model in tensors.items():
            sizes[variant.entry, name] = max(sizes[variant.entry, name], model.nbytes)
    blocks = {key: torch.empty(size, dtype=torch.uint8, device=device).untyped_storage() for key, size in sizes.items()}

    def over(block: torch.UntypedStorage, model: torch.Tensor) -> torch.Tensor:
        return torch.empty(0, dtype=model.dtype, device=device).set_(block, 0, model.shape)

    pairs = zip(variants, models, strict=True)
    return [{name: over(blocks[one.entry, name], model) for name, model in tensors.items()} for one, tensors in pairs]
