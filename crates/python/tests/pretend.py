"""An array library and a session that capture and replay on the host, so that batching's decisions need no GPU."""

import contextlib
import itertools

import numpy as np

from graphlaunch._frameworks import Array, Framework


class Machine:
    def __init__(self):
        self.memory, self.capture, self.addresses = {}, None, itertools.count(1 << 20, 1 << 20)

    def queue(self, work):
        work() if self.capture is None else self.capture.append(work)


MACHINE = Machine()


class Vector:
    def __init__(self, length, base=None, start=0):
        self.length, self.base, self.start = length, base or next(MACHINE.addresses), start
        MACHINE.memory.setdefault(self.base, np.full(length, np.nan))

    @property
    def cells(self):
        return MACHINE.memory[self.base][self.start : self.start + self.length]

    def apply(self, function, other, to):
        MACHINE.queue(lambda: function(self.cells, getattr(other, "cells", other), out=to.cells))
        return to

    def __add__(self, other):
        return self.apply(np.add, other, Vector(self.length))

    def __mul__(self, other):
        return self.apply(np.multiply, other, Vector(self.length))

    __rmul__ = __mul__

    def __iadd__(self, other):
        return self.apply(np.add, other, self)

    def __getitem__(self, cut):
        return Vector(self.length - cut.start, self.base, self.start + cut.start)

    def __setitem__(self, _, other):
        other.apply(np.add, 0, self)

    def tolist(self):
        if MACHINE.capture is not None:
            raise RuntimeError("not while capturing")
        return self.cells.tolist()

    def item(self):
        return self.tolist()[0]


class Pretend(Framework):
    array_type = Vector
    _new_lender = stream_ordinal = on_stream = new_pool = allocating_from = None

    def describe(self, array):
        size = MACHINE.memory[array.base].nbytes
        return Array(0, array.base, size, 8 * array.start, (array.length,), (8,), "float64", 8, array)

    def stream_handle(self, stream):
        return None


class New:
    def __call__(self, numbers):
        vector = Vector(len(numbers))
        vector.cells[:] = numbers
        return vector


class Session:
    def __init__(self, ordinal):
        self.ordinal, self.recorded = ordinal, []

    def forget(self):
        self.recorded = []

    def is_inside_capture(self):
        return MACHINE.capture is not None

    def entered(self):
        return contextlib.nullcontext()

    def generators(self, reached):
        return []

    def record(self, work, generators, draws):
        MACHINE.capture = []
        self.recorded.append(MACHINE.capture)
        try:
            work()
        finally:
            MACHINE.capture = None
        return bool(self.recorded[-1])

    def replay(self, capture, count, done):
        for work in self.recorded[capture] * count:
            work()
        done(count)

    def copy(self, to, source, size):
        MACHINE.queue(lambda: np.copyto(MACHINE.memory[to], MACHINE.memory[source]))

    def read(self, block):
        return bytearray(MACHINE.memory[block.base].tobytes())

    def write(self, block, contents):
        MACHINE.memory[block.base][:] = np.frombuffer(contents)
