"""Lifting on the host: its kernels and formulas run on the simulator, beside real PyTorch on `pretend.Session`."""

import contextlib
import ctypes
import types

import numpy as np
from host_torch import Deferring
from pretend import MACHINE

import graphlaunch as gl
from graphlaunch._lifting import kernels, leaping, machine, switch, vetting

#: Every form takes this long, which keeps leaps short. Ours wins a tie.
SECONDS = 0.02


class Machine(machine.Machine):
    def __init__(self, session):
        self.session, self.device = session, gl.Device("cpu")

    def in_background(self, job):
        return job()

    def launch(self, code, kernel, places, lane=None):
        def work():
            buffers = [self._buffer(place) for place in places]
            self.device.stream()._native.launch(
                code._native, kernel.blocks, kernels.THREADS, [one.address for one in buffers]
            )
            for home, place, buffer in zip(kernel.homes, places, buffers, strict=True):
                if home in kernel.written and buffer is not place:
                    ctypes.memmove(place[0], buffer.numpy().tobytes(), place[1])

        MACHINE.queue(work, kernel.name)

    def _buffer(self, place):
        is_ours = isinstance(place, gl.Buffer)
        return place if is_ours else self.device.upload(np.frombuffer(ctypes.string_at(*place), np.uint8))

    def run(self, executable):
        executable.run()

    def append(self, executable, lane):
        MACHINE.queue(executable.run)

    def write(self, buffer, contents):
        values = np.frombuffer(contents, buffer.dtype)
        buffer[: len(values)].write(values)

    def read(self, buffer, size):
        return buffer.numpy().tobytes()[:size]

    def mark(self, lane=None):
        return types.SimpleNamespace(synchronize=lambda: None)

    def seconds(self, work):
        return SECONDS

    def reserve_lanes(self, count, framework):
        pass

    def forked(self, count):
        return Deferring()

    def on_lane(self, lane, framework):
        return contextlib.nullcontext()

    def wait(self, lane, event):
        pass


def install(monkeypatch):
    monkeypatch.setenv("GRAPHLAUNCH_LIFT", "1")
    monkeypatch.setattr(switch, "Machine", Machine)
    monkeypatch.setattr(vetting, "COUNT", 1024)
    monkeypatch.setattr(leaping, "COMPARED_STEPS", 20)
