"""Plans: graphs as TOML files."""

from __future__ import annotations

import os
from typing import Any

from . import _native
from ._buffers import Buffer
from ._device import Device, device_of
from ._graph import Graph
from ._values import plain_number

Path = str | os.PathLike[str]


def text_of(value: float | str) -> str:
    """A number or an expression, as a plan would have it."""
    return value if isinstance(value, str) else repr(plain_number(value))


class Plan:
    """A graph as a TOML file, with its sources, constants and buffers. Reading one needs no device."""

    def __init__(self, path: Path) -> None:
        self._native = _native.Plan.open(path)

    @classmethod
    def parse(cls, text: str, *, name: str = "plan.toml", directory: Path = ".") -> Plan:
        """Reads a plan's `text`. Messages call it `name`, and its paths are relative to `directory`."""
        plan = cls.__new__(cls)
        plan._native = _native.Plan.parse(text, name, directory)
        return plan

    def set(self, /, **constants: float | str) -> None:
        """Replaces constants by numbers or expressions, as in ``set(n=64)``. Dependent constants follow."""
        for name, value in constants.items():
            self._native.set(name, text_of(value))

    def keep_as_parameter(self, *constants: str) -> None:
        """Makes constants parameters of the graph, which can be set between runs and in an `Archive`."""
        for name in constants:
            self._native.keep_as_parameter(name)

    def input(self, /, **files: Path) -> None:
        """Makes buffers start with the contents of files, as in ``input(temp="start.npy")``."""
        for name, path in files.items():
            self._native.input(name, path)

    def check(self) -> None:
        """Works out the constants and the buffers, which is all that is left to check without a device."""
        self._native.check()

    def load(self, device: Device | str | Any = "auto", *, contents: bool = True) -> LoadedPlan:
        """Compiles the sources, makes the buffers, and records the graph. Without `contents` they start as zeros.

        Nothing runs yet, but a plan is a program: load only those that you trust.
        """
        chosen = device_of(device)
        return LoadedPlan(chosen, self._native.load(chosen._native, contents))


class LoadedPlan:
    """A plan or an archive, with its kernels loaded and its graph recorded. ``loaded[name]`` is a buffer."""

    def __init__(self, device: Device, native: _native.LoadedPlan) -> None:
        self.device, self._native = device, native
        #: The graph ``main``.
        self.graph = Graph(device)
        self.graph._native = native.graph()
        #: Every buffer by its name.
        self.buffers = {name: self[name] for name in native.names()}
        #: The names of the buffers that were saved as inputs, and as outputs. A plan marks none.
        self.inputs, self.outputs = native.inputs(), native.outputs()
        #: The names that `Executable.set` takes.
        self.parameters = native.parameters()
        #: What was skipped or rounded in the input files, and the fallbacks taken to compile the sources.
        self.notes = native.notes()

    def __getitem__(self, name: str) -> Buffer:
        return Buffer(self.device, self._native.buffer(name))

    def __contains__(self, name: str) -> bool:
        return name in self.buffers

    def mute(self, muted: bool = True) -> None:
        """Makes ``print`` and ``save`` steps drop their values, for runs that are only timed or compared."""
        self._native.mute(muted)

    def check_output(self, name: str, path: Path) -> None:
        """Fails if `write` would, so that a long run is not wasted. It writes nothing."""
        self._native.check_output(name, path)

    def write(self, name: str, path: Path) -> None:
        """Writes a buffer to a file, whole or not at all: as ``.npy``, ``.npz`` or ``.safetensors`` by its ending, else as text."""
        self._native.write(name, path)

    def save(self, path: Path) -> None:
        """Saves the graph as an `Archive`, with the buffers as they are now, under the names that they have here."""
        self._native.save(path)

    def _repr_svg_(self) -> str:
        return self.graph._repr_svg_()
