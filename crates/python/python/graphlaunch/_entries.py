"""An archive's entries, as functions of arrays."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import _frameworks, _native
from ._buffers import Buffer
from ._device import Device, device_of
from ._elements import encode, numpy_type
from ._errors import InputError, warn
from ._lending import buffer_of, is_on_a_gpu
from ._plan import Path
from ._streams import wait_for

Entry = Callable[..., dict[str, Any]]


def load(path: Path, device: Device | str | Any = "auto") -> Entries:
    """Puts an archive's weights and state on `device`, and gives its entries. It needs no PyTorch.

    An archive without entries has one, called ``main``. It holds GPU code: trust it as you would a shared library.
    """
    archive, chosen = _native.Archive.open(path), device_of(device)
    return Entries(chosen, archive.load_entries(chosen._native))


class Entries:
    """The entries of an archive, over one copy of their weights and state. `load` makes it.

    ``entries.name(**inputs)``, or ``entries["name"](**inputs)``, runs the graph that was saved for the inputs' shapes,
    and gives a dict of new arrays. They are PyTorch's or CuPy's if an input is, buffers for any other input on the GPU,
    and else NumPy's. Iterating gives the entries' names. Threads take turns.
    """

    def __init__(self, device: Device, native: _native.Entries) -> None:
        self._device, self._native, self._turn = device, native, threading.Lock()
        self._entries = {name: _Entry(device, native, self._turn, name) for name in native.names()}
        # An entry that is called `reset` comes before the method.
        vars(self).update({name: entry for name, entry in self._entries.items() if not name.startswith("_")})

    def reset(self) -> None:
        """Makes the state, such as a cache, as it was after loading."""
        with self._turn:
            self._native.reset()

    def __getitem__(self, name: str) -> Entry:
        if name not in self._entries:
            raise InputError(self._lacks(name))
        return self._entries[name]

    def __getattr__(self, name: str) -> Entry:
        raise AttributeError(name if name.startswith("_") else self._lacks(name))

    def _lacks(self, name: str) -> str:
        return f"the archive has no entry `{name}`; choose from `{'`, `'.join(self._entries)}`"

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __repr__(self) -> str:
        return f"<graphlaunch.Entries on {self._device}: {', '.join(self._entries)}>"


class _Entry:
    def __init__(self, device: Device, native: _native.Entries, turn: threading.Lock, name: str) -> None:
        self._device, self._native, self._turn, self.__name__ = device, native, turn, name

    def __call__(self, /, *unnamed: Any, **inputs: Any) -> dict[str, Any]:
        if unnamed:
            raise TypeError(f"give `{self.__name__}` its inputs by name; `print(graphlaunch.Archive(path))` lists them")
        on_device = {name: _dense(one) for name, one in inputs.items() if isinstance(one, Buffer) or is_on_a_gpu(one)}
        buffers = {name: buffer_of(self._device, array, is_only_read=True) for name, array in on_device.items()}
        on_host = {name: _on_host(array) for name, array in inputs.items() if name not in buffers}
        with self._turn:
            encoded = self._encoded(on_host, buffers) if on_host else []
            wait_for(dict.fromkeys(lender for buffer in buffers.values() for lender in buffer._lenders))
            views, warnings = self._native.call(self.__name__, encoded, [(n, b._native) for n, b in buffers.items()])
            results = self._copies({name: Buffer(self._device, view) for name, view in views}, list(on_device.values()))
        for warning in warnings:
            warn(warning, RuntimeWarning)
        return results

    def _encoded(self, arrays: dict[str, Any], others: dict[str, Buffer]) -> list[tuple[str, str, list[int], bytes]]:
        shapes = [(name, list(array.shape)) for name, array in (arrays | others).items()]
        encoded = []
        for (name, array), element in zip(arrays.items(), self._native.input_types(self.__name__, shapes), strict=False):
            try:
                with np.errstate(over="raise"):
                    encoded.append((name, element, list(array.shape), encode(array, element, None)))
            except (InputError, FloatingPointError) as error:
                raise InputError(f"the input `{name}` of `{self.__name__}`: {error}") from None
        return encoded

    def _copies(self, outputs: dict[str, Buffer], on_device: list[Any]) -> dict[str, Any]:
        """The next call overwrites `outputs`."""
        if not on_device:
            return {name: output.numpy() for name, output in outputs.items()}
        model = next((array for array in on_device if _frameworks.owner_of(array)), on_device[0])
        copies = {name: _empty_like(output, model) for name, output in outputs.items()}
        pairs = [[outputs[name]._native, buffer_of(self._device, copy)._native] for name, copy in copies.items()]
        self._native.copy(pairs)
        return copies

    def __repr__(self) -> str:
        return f"<the entry `{self.__name__}` of an archive>"


def _is_of(library: str, kind: str, array: object) -> bool:
    return library in sys.modules and isinstance(array, getattr(sys.modules[library], kind))


def _dense(array: Any) -> Any:
    if _is_of("torch", "Tensor", array):
        return array.detach().contiguous()
    return array.copy(order="C") if _is_of("cupy", "ndarray", array) and not array.flags.c_contiguous else array


def _on_host(array: Any) -> Any:
    if _is_of("torch", "Tensor", array):
        array = array.detach().float() if array.dtype == sys.modules["torch"].bfloat16 else array.detach()
        return array.numpy()
    return np.asarray(array)


def _empty_like(output: Buffer, model: Any) -> Any:
    """An array for a copy of `output`, from the library of `model`, whose stream has been waited for."""
    dtype = str(numpy_type(output._element))
    if _is_of("torch", "Tensor", model):
        return model.new_empty(output.shape, dtype=getattr(sys.modules["torch"], dtype))
    if _is_of("cupy", "ndarray", model) and dtype != "bfloat16":
        with model.device:
            return sys.modules["cupy"].empty(output.shape, dtype)
    return output.device.zeros(output.shape, dtype)
