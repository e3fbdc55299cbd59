"""A copy of all that calling a PyTorch function can change on a GPU."""

from __future__ import annotations

import gc
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch

from ._memory import Description


def random_state(device: torch.device) -> list[torch.Tensor]:
    return [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]


def _as_bytes(storage: torch.UntypedStorage) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def host_copy(storage: torch.UntypedStorage) -> torch.Tensor:
    return _as_bytes(storage).to("cpu", copy=True)


@dataclass
class _Kept:
    storage: torch.UntypedStorage
    copy: torch.Tensor
    dtype: str
    label: str
    #: Whether a call made it.
    is_new: bool
    is_parameter: bool = False
    has_changed: bool = False

    @property
    def fits(self) -> bool:
        return bool(self.storage.nbytes() == self.copy.numel())


class State:
    """Every live tensor of one device, on the host. Nothing tells beforehand which of them a function writes."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._random = device, random_state(device)
        self._kept: dict[torch.UntypedStorage, _Kept] = {}
        # A TorchScript module keeps its buffers in C++, and one that is half made has none.
        self._modules = [one for one in _instances(torch.nn.Module) if isinstance(vars(one).get("_buffers"), dict)]
        self._buffers = self.module_buffers()
        self._keep_all({}, is_new=False)

    def add_new_tensors(self, first_values: Mapping[torch.UntypedStorage, torch.Tensor]) -> None:
        """Keeps those that a call has made, as they were before it first changed them in place."""
        self._keep_all(first_values, is_new=True)

    def _keep_all(self, first_values: Mapping[torch.UntypedStorage, torch.Tensor], *, is_new: bool) -> None:
        self._synchronize()
        for tensor in _with_gradients(_instances(torch.Tensor)):
            try:
                storage = tensor.untyped_storage()
                if storage.device != self._device or not storage.nbytes() or not storage.data_ptr():
                    continue
            except (RuntimeError, TypeError, ValueError):
                # It is sparse, not yet made, or only stands for other tensors.
                continue
            if storage not in self._kept:
                label = f"a tensor of {tensor.dtype}" + ("" if tensor.is_nested else f" and shape {list(tensor.shape)}")
                copy = first_values[storage] if storage in first_values else host_copy(storage)
                self._kept[storage] = _Kept(storage, copy, str(tensor.dtype), label, is_new)
            self._kept[storage].is_parameter |= isinstance(tensor, torch.nn.Parameter)

    def note_changes(self) -> None:
        """Finds the tensors that differ from their copies."""
        self._synchronize()
        for kept in self._kept.values():
            kept.has_changed = kept.has_changed or not torch.equal(host_copy(kept.storage), kept.copy)

    def note_written(self, storages: Container[torch.UntypedStorage]) -> None:
        for kept in self._kept.values():
            kept.has_changed |= kept.storage in storages

    def changing_new_tensor(self) -> str | None:
        """The label of a tensor that one call made and others change."""
        return next((kept.label for kept in self._kept.values() if kept.is_new and kept.has_changed), None)

    def descriptions(self) -> dict[int, Description]:
        """By address. A kernel may write what its operator does not declare, so only parameters count as constant."""
        return {
            kept.storage.data_ptr(): Description(kept.dtype, kept.label, kept.is_parameter and not kept.has_changed)
            for kept in self._kept.values()
        }

    def module_buffers(self) -> list[dict[str, Any]]:
        return [dict(module._buffers) for module in self._modules]

    def replaced_buffer(self, before: list[dict[str, Any]]) -> str | None:
        """The name of a module's buffer that is another tensor than it was in `before`."""
        for module, buffers in zip(self._modules, before, strict=True):
            for name, tensor in buffers.items():
                if module._buffers.get(name) is not tensor:
                    return f"{type(module).__name__}.{name}"
        return None

    def restore_module_buffers(self) -> None:
        for module, buffers in zip(self._modules, self._buffers, strict=True):
            module._buffers.update(buffers)

    def restore(self) -> None:
        self._synchronize()
        for kept in self._kept.values():
            if kept.fits:
                _as_bytes(kept.storage).copy_(kept.copy)
        torch.set_rng_state(self._random[0])
        for state in self._random[1:]:
            torch.cuda.set_rng_state(state, self._device)
        self._synchronize()

    def _synchronize(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)


def _instances(kind: type) -> list[Any]:
    # `isinstance` would ask each object for its class, which lazy proxies answer by loading something.
    return [one for one in gc.get_objects() if issubclass(type(one), kind)]


def _with_gradients(tensors: list[torch.Tensor]) -> Iterator[torch.Tensor]:
    for tensor in tensors:
        yield tensor
        # A gradient is no Python object until it is asked for.
        if type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.is_leaf and tensor.grad is not None:
            yield tensor.grad
