"""Archives: graphs as ``.glaunch`` files."""

from __future__ import annotations

from typing import Any

from . import _native
from ._device import Device, device_of
from ._errors import warn
from ._plan import LoadedPlan, Path, text_of


class Archive:
    """A ``.glaunch`` file: a graph with its kernels and the contents of its buffers.

    Opening one needs no device, and loading one needs no compiler. ``print`` it to see what it holds.
    """

    def __init__(self, path: Path) -> None:
        self._native = _native.Archive.open(path)

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Archive:
        """Reads an archive that is in memory. `bytes` are not copied."""
        if not isinstance(data, bytes):
            data = memoryview(data).tobytes()
        archive = cls.__new__(cls)
        archive._native = _native.Archive.from_bytes(data)
        return archive

    def set(self, /, **parameters: float | str) -> None:
        """Gives parameters other first values, as in ``set(steps=100)``."""
        for name, value in parameters.items():
            self._native.set(name, text_of(value))

    def input(self, /, **files: Path) -> None:
        """Makes buffers start with the contents of files, as in ``input(temp="start.npy")``."""
        for name, path in files.items():
            self._native.input(name, path)

    def check(self) -> None:
        """Compares every checksum, without a device. Loading does so too."""
        self._native.check()

    def load(
        self, device: Device | str | Any = "auto", *, contents: bool = True, save_into: Path | None = None
    ) -> LoadedPlan:
        """Loads the kernels, makes the buffers, and records the graph. Without `contents` they start as zeros.

        A saved plan's ``save`` steps write inside the folder `save_into`, and are refused without one.
        An archive with several entries needs `graphlaunch.load`.
        Nothing runs yet, but an archive holds GPU code: trust it as you would a shared library.
        """
        chosen = device_of(device)
        loaded = LoadedPlan(chosen, self._native.load(chosen._native, contents, save_into))
        for warning in self._native.reshaped_inputs() if contents else ():
            warn(warning, RuntimeWarning)
        return loaded

    def __str__(self) -> str:
        return self._native.summary()
