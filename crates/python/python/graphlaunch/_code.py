"""Loaded device code."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from . import _native
from ._buffers import Buffer
from ._elements import DType, element_type
from ._errors import InputError

if TYPE_CHECKING:
    from ._device import Device

_EFFECTS = {"read": (True, False), "write": (False, True), "read_write": (True, True)}


class Kernel:
    """A kernel that is ready for `Graph.launch`. It keeps its module loaded."""

    def __init__(self, native: _native.Kernel) -> None:
        self._native = native

    @property
    def name(self) -> str:
        """The source name."""
        return self._native.name()

    def with_effects(self, *effects: Literal["read", "write", "read_write"]) -> Kernel:
        """The same kernel with its effects stated, one for each buffer among its arguments, in order.

        Effects are found from PTX, so this is for cubins, and for kernels that the report says are ordered against
        everything. Nothing checks the statement on a GPU: a false one gives wrong results.
        """
        for effect in effects:
            if effect not in _EFFECTS:
                raise InputError(f"there is no effect `{effect}`; choose from `read`, `write` and `read_write`")
        return Kernel(self._native.with_effects([_EFFECTS[effect] for effect in effects]))

    def __repr__(self) -> str:
        return f"<graphlaunch.Kernel {self.name}>"


class Module:
    """The kernels and variables of one source on one device. `Device.load` makes one."""

    def __init__(self, device: Device, native: _native.Module) -> None:
        self.device, self._native = device, native

    def kernel(self, name: str) -> Kernel:
        """The kernel with this source name, such as ``heat``, ``solver::step`` or ``scale<float, 4>``."""
        return Kernel(self._native.kernel(name))

    @property
    def kernel_names(self) -> list[str]:
        """The source names of the kernels. A template has one for each instance that was compiled."""
        return self._native.kernel_names()

    def variable(self, name: str, dtype: DType) -> Buffer:
        """The ``__device__`` or ``__constant__`` variable with this name, as a buffer with one axis."""
        return Buffer(self.device, self._native.variable(name, element_type(dtype)))

    def __repr__(self) -> str:
        return f"<graphlaunch.Module with {', '.join(self.kernel_names) or 'no kernels'}>"
