"""A copy of all that calling a PyTorch function can change on a GPU."""

from __future__ import annotations

import gc
from typing import Any

import torch


def random_state(device: torch.device) -> list[torch.Tensor]:
    return [torch.get_rng_state(), torch.cuda.get_rng_state(device)]


class State:
    """Every live tensor of one device, on the host. Nothing tells beforehand which of them a function writes."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._random = device, random_state(device)
        self._copies: list[tuple[torch.UntypedStorage, torch.UntypedStorage]] = []
        #: The type and a label of the tensor at each address.
        self.tensors: dict[int, tuple[str, str]] = {}
        # `isinstance` would ask each object for its class, which lazy proxies answer by loading something.
        everything = gc.get_objects()
        modules = (one for one in everything if issubclass(type(one), torch.nn.Module))
        # A TorchScript module keeps its buffers in C++, and one that is half made has none.
        self._modules = [module for module in modules if isinstance(vars(module).get("_buffers"), dict)]
        self._buffers = self.module_buffers()
        torch.cuda.synchronize(device)
        for tensor in (one for one in everything if issubclass(type(one), torch.Tensor)):
            self._keep(tensor)

    def _keep(self, tensor: torch.Tensor) -> None:
        try:
            storage = tensor.untyped_storage()
            address = storage.data_ptr() if storage.device == self._device and storage.nbytes() else 0
        except (RuntimeError, TypeError, ValueError):
            # It is sparse, not yet made, or only stands for other tensors.
            return
        if address and address not in self.tensors:
            shape = "" if tensor.is_nested else f" and shape {list(tensor.shape)}"
            self.tensors[address] = (str(tensor.dtype), f"a tensor of {tensor.dtype}{shape}")
            self._copies.append((storage, storage.cpu()))
        # A gradient is no Python object until it is asked for.
        if address and tensor.is_leaf and tensor.grad is not None:
            self._keep(tensor.grad)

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
        torch.cuda.synchronize(self._device)
        for storage, copy in self._copies:
            if storage.nbytes() == copy.nbytes():
                storage.copy_(copy)
        torch.set_rng_state(self._random[0])
        torch.cuda.set_rng_state(self._random[1], self._device)
        torch.cuda.synchronize(self._device)
