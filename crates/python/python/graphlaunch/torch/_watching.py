"""What a call does to tensors' memory, and whether it waits for the GPU."""

from __future__ import annotations

import contextlib
import functools
import sys
import warnings
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .._frameworks.pytorch_operators import operands_of
from ._state import host_copy


def _storages(tensors: list[Any]) -> Iterator[torch.UntypedStorage]:
    for tensor in tensors:
        if tensor.layout is torch.strided and type(tensor) in (torch.Tensor, torch.nn.Parameter):
            yield tensor.untyped_storage()


class Accesses(TorchDispatchMode):  # type: ignore[misc]
    """Gathers over all the calls that are made inside it."""

    supports_higher_order_operators = True

    def __init__(self, *, keeps_first_values: bool) -> None:
        super().__init__()
        self._keeps_first_values = keeps_first_values
        #: The storages that operators were given, and those that they changed. A storage is its own key.
        self.used: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.written: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        #: What a storage that was made meanwhile held, on the host, before it was first changed.
        self.first_values: weakref.WeakKeyDictionary[torch.UntypedStorage, torch.Tensor] = weakref.WeakKeyDictionary()
        #: Those storages, until then, each with whether it has a value yet.
        self._new: weakref.WeakKeyDictionary[torch.UntypedStorage, bool] = weakref.WeakKeyDictionary()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Hiding this from Dynamo would import it, which takes seconds."""
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Compiled code stays compiled."""
        return True

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = keywords or {}
        if not hasattr(operator, "_schema"):
            return operator(*arguments, **keywords)
        given, changed = operands_of(operator, arguments, keywords)
        self.used.update(_storages(given))
        for storage in _storages(changed):
            self.written.add(storage)
            if self._new.get(storage):
                self.first_values[storage] = host_copy(storage)
                del self._new[storage]
            elif storage in self._new:
                # The first write to what `empty` gave is a part of making it.
                self._new[storage] = True
        result = operator(*arguments, **keywords)
        made = [one for one in (result if isinstance(result, tuple | list) else [result]) if isinstance(one, torch.Tensor)]
        for storage in _storages(made):
            if self._keeps_first_values and storage not in self.used:
                self._new[storage] = "empty" not in str(operator)
        return result


@functools.cache
def _hidden_from_dynamo() -> type[Accesses]:
    return type("Accesses", (Accesses,), {"__torch_dispatch__": torch.compiler.disable(Accesses.__torch_dispatch__)})


def new_accesses(*, keeps_first_values: bool = False) -> Accesses:
    kind = _hidden_from_dynamo() if "torch._dynamo" in sys.modules else Accesses
    return kind(keeps_first_values=keeps_first_values)


@contextlib.contextmanager
def noting_waits(device: torch.device) -> Iterator[list[object]]:
    """Gives a list that afterwards has an item for each time that PyTorch waited for the GPU, as for `item()`."""
    waits: list[object] = []
    if device.type != "cuda":
        yield waits
        return
    mode = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield waits
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    waits += [warning for warning in caught if "called a synchronizing" in str(warning.message)]
