"""An array library and a session that capture and replay on the host, so that tracing's decisions need no GPU.

Like CuPy, the library reports no operators: only a capture shows its launches.
"""

import contextlib
import ctypes
import struct

import numpy as np

from graphlaunch import _frameworks
from graphlaunch._frameworks import Array, Framework
from graphlaunch._tracing import numbers, obstacles, replayer
from graphlaunch._tracing.session import Segment


class Machine:
    def __init__(self):
        #: The open capture's nodes, each with the function that does its work, and its session.
        self.capture = self.session = None
        self.launches = 0
        #: For each captured call, whether its stream was to be a blocking one.
        self.blocking = []

    def queue(self, work, name="", arguments=()):
        work() if self.capture is None else self.capture.append(((name, "", arguments), work))

    def note_allocation(self, owner, start, size):
        if self.capture is not None:
            self.session.pool.append((start, start + size, owner))


MACHINE = Machine()


class Vector:
    def __init__(self, length, block=None, start=0):
        self.length, self.block, self.start = length, np.full(length, np.nan) if block is None else block, start
        self.shape, self.dtype = (length,), "float64"
        if block is None:
            MACHINE.note_allocation(self.block, self.block.ctypes.data, self.block.nbytes)

    @property
    def cells(self):
        return self.block[self.start : self.start + self.length]

    def apply(self, function, other, to):
        if type(other) is numbers.Number:
            other = other.tape.operand(other.line, "d", _frameworks.owner_of(self)) or other.fixed("a kernel")
        operands = self.cells, getattr(other, "cells", other), to.cells
        words = [struct.pack("Q", one.ctypes.data) if np.ndim(one) else struct.pack("d", one) for one in operands]
        MACHINE.queue(lambda: function(*operands), function.__name__, words)
        return to

    def __add__(self, other):
        return self.apply(np.add, other, Vector(self.length))

    def __mul__(self, other):
        return self.apply(np.multiply, other, Vector(self.length))

    __rmul__ = __mul__

    def __iadd__(self, other):
        return self.apply(np.add, other, self)

    def __getitem__(self, cut):
        return Vector(self.length - cut.start, self.block, self.start + cut.start)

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
    _new_lender = stream_ordinal = on_stream = new_pool = allocating_from = stream_probe = None
    truth = stack = concatenate = None

    def describe(self, array):
        block = array.block
        return Array(0, block.ctypes.data, block.nbytes, 8 * array.start, array.shape, (8,), "float64", 8, block)

    def stream_handle(self, stream):
        return None

    def watching(self, call):
        return contextlib.nullcontext()

    def is_capturing(self):
        return MACHINE.capture is not None

    def address(self, array):
        return array.cells.ctypes.data

    def signature(self, array):
        return array.length

    def allocate(self, size, ordinal):
        return self.describe(Vector(-(-size // 8)))

    def view(self, array):
        return Vector(array.shape[0] if array.shape else 1, array.owner, array.offset // 8)

    def maker_of(self, array):
        return lambda: Vector(array.shape[0])

    def dtype_of(self, code):
        return "float64"


class New:
    def __call__(self, numbers):
        vector = Vector(len(numbers))
        vector.cells[:] = numbers
        return vector


class Session:
    def __init__(self, ordinal):
        self.ordinal, self.frameworks, self.pool = ordinal, _frameworks.active(), []

    def enter(self):
        pass

    leave = settle = enter

    def choose_stream(self, *, is_blocking):
        MACHINE.blocking.append(is_blocking)

    def is_inside_capture(self):
        return MACHINE.capture is not None

    def launch(self, segment, before, after):
        MACHINE.launches += 1
        self.move(before)
        for work in segment.graph:
            work()
        self.move(after)

    def move(self, moves):
        """A GPU does them all at once, so an order among them would be a fault."""
        contents = [ctypes.string_at(*one[1:]) if len(one) == 3 else one[1] for one in moves]
        for number, ((to, *_), own) in enumerate(zip(moves, contents, strict=True)):
            for other, (target, source, *_) in enumerate(moves):
                for start in [target] * (other != number) + [source] * (type(source) is int):
                    assert max(to, start) >= min(to + len(own), start + len(contents[other]))
            ctypes.memmove(to, own, len(own))

    def upload(self, to, contents):
        self.move([(to, contents)])

    def download(self, source, size):
        return ctypes.string_at(source, size)

    def pool_ranges(self):
        return [(start, end) for start, end, _ in self.pool]

    def begin(self, generators, *, is_apart=False):
        MACHINE.capture, MACHINE.session = [], self

    def position(self):
        return len(MACHINE.capture)

    def end(self, *, draws):
        nodes, MACHINE.capture = MACHINE.capture, None
        return Segment([node for node, _ in nodes], [work for _, work in nodes], None) if nodes else None

    def append_nodes(self, segment, nodes):
        MACHINE.capture += [(segment.nodes[position], segment.graph[position]) for position in nodes]

    def capture_nodes(self, segment, nodes):
        return Segment(segment.nodes[nodes.start : nodes.stop], segment.graph[nodes.start : nodes.stop], None)

    def capture_moves(self, moves):
        return Segment([], [lambda: self.move(moves)], None)

    def is_worth_batching(self, segment, count):
        return count >= 64

    def repeat(self, segments, count):
        for segment in segments * count:
            self.launch(segment, [], [])


def install(monkeypatch, framework):
    """Makes `framework` the only one, and the host its GPU."""
    # `host_lifting` has what that needs.
    monkeypatch.setenv("GRAPHLAUNCH_LIFT", "0")
    monkeypatch.setattr(_frameworks, "imported", lambda: [framework])
    monkeypatch.setattr(_frameworks, "_owners", {})
    monkeypatch.setattr(replayer, "Session", Session)
    monkeypatch.setattr(obstacles, "FRAMEWORKS", obstacles.FRAMEWORKS | {"pretend", "host_torch"})
