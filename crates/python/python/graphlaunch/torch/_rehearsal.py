"""The plain calls before any capture: they warm the functions up, and show whether a file can stand for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch

from .._errors import InputError, warn
from ._state import State, random_state
from ._variables import Variables
from ._variant import Tensors, Variant, bytes_of, check_port
from ._watching import Accesses, new_accesses, noting_waits

#: A round of calls shows which code runs, and so which variables the next round must watch. First calls show too much:
#: they run imports and compilers.
_MOST_ROUNDS = 3


class _Call(NamedTuple):
    #: The bytes of each result, on the host.
    bits: Tensors
    #: Each result, without its elements.
    models: Tensors
    has_waited: bool


def _differing(one: Tensors, other: Tensors) -> str | None:
    return next((name for name in one if name not in other or not torch.equal(one[name], other[name])), None)


def _storage_of(value: Any) -> object | None:
    return value.untyped_storage() if isinstance(value, torch.Tensor) and value.layout is torch.strided else None


def _roots(variants: Sequence[Variant]) -> dict[str, object]:
    roots: dict[str, object] = {}
    for number, variant in enumerate(variants):
        own = "self" if isinstance(variant.fn, torch.nn.Module) else "function"
        roots[variant.entry or own] = variant.fn
        positional, keywords = variant.arguments
        given = [*((f"argument_{place}", one) for place, one in enumerate(positional)), *keywords.items()]
        roots |= {name + "'" * number: one for name, one in given if not isinstance(one, torch.Tensor)}
    return roots


class Rehearsal:
    """Every call starts from the same tensors and, once each function has been called, from the same variables."""

    def __init__(self, variants: Sequence[Variant], device: torch.device) -> None:
        self._variants, self._device = variants, device
        self.state, self.variables = State(device), Variables(_roots(variants), _storage_of)

    def start(self, variant: Variant) -> None:
        """Undoes the calls so far, and puts the example in the inputs."""
        self.variables.undo_call()
        self.state.restore()
        variant.fill_inputs()
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def undo_all(self) -> None:
        self.variables.undo_all()
        self.state.restore_module_buffers()

    def run(self) -> list[Tensors]:
        """Gives tensors with the names, shapes and types of each variant's results."""
        firsts = [self._first_call(variant) for variant in self._variants]
        self.variables.settle()
        eager = [self._steady_call(variant, new_accesses()) for variant in self._variants]
        for variant, call in zip(self._variants, eager, strict=True):
            variant.seems_captured = call.has_waited
        for _ in range(_MOST_ROUNDS):
            self.variables.settle()
            accesses, calls = new_accesses(), []
            for variant in self._variants:
                calls.append(self._steady_call(variant, accesses))
                self.state.note_changes()
            if self.variables.has_seen_all_code:
                break
        self.state.note_written(accesses.written)
        self.variables.check(accesses.used)
        for variant, first, second, last in zip(self._variants, firsts, eager, calls, strict=True):
            self._compare(variant, first, second.bits, None if last.has_waited else last.bits)
        return [call.models for call in calls]

    def _compare(self, variant: Variant, first: Tensors, eager: Tensors, as_saved: Tensors | None) -> None:
        if (made := self.state.changing_new_tensor()) and _differing(first, eager):
            with variant.blamed():
                raise InputError(
                    f"the first call makes {made}, which later calls change, and the value that it starts with "
                    "cannot be told; make that state before the export, for example with a call and a reset"
                )
        if variant.seems_captured and as_saved and (name := _differing(eager, as_saved)):
            warn(
                f"{variant} reads from the GPU unless it is being captured, so the file holds the path that it takes in "
                f"a CUDA Graph. That gives `{name}` other bits than eager code does",
                RuntimeWarning,
            )

    def _first_call(self, variant: Variant) -> Tensors:
        """It compiles, tunes, and makes what is made lazily, such as the tensors of a cache."""
        self.start(variant)
        with variant.blamed(), new_accesses(keeps_first_values=True) as accesses:
            results = variant.call()
        bits = self._bits(variant, results)
        del results
        self.state.add_new_tensors(accesses.first_values)
        return bits

    def _steady_call(self, variant: Variant, accesses: Accesses) -> _Call:
        self.start(variant)
        random, buffers = random_state(self._device), self.state.module_buffers()
        with variant.blamed():
            with noting_waits(self._device) as waits, self.variables.observed(), accesses:
                results = variant.call()
            if not all(map(torch.equal, random, random_state(self._device))):
                raise InputError(
                    "the function draws random numbers, and a file would give the same ones on every run; "
                    "call `eval()` on a model that has dropout, or pass the noise as an input"
                )
            if name := self.state.replaced_buffer(buffers):
                raise InputError(f"each call replaces the buffer {name}, which a graph cannot; change it in place instead")
        models = {name: torch.empty(one.shape, dtype=one.dtype, device="meta") for name, one in results.items()}
        call = _Call(self._bits(variant, results), models, bool(waits))
        self.variables.undo_call()
        return call

    def _bits(self, variant: Variant, results: Tensors) -> Tensors:
        with variant.blamed():
            for name, result in results.items():
                check_port(name, result, self._device)
                if name in variant.inputs:
                    raise InputError(f"an input and an output would both be called `{name}`; return it under another key")
        return {name: bytes_of(result) for name, result in results.items()}
