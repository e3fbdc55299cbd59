"""Recording a graph."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal

from numpy.typing import NDArray

from . import _frameworks, _native
from ._arguments import argument_of
from ._blocks import with_block
from ._buffers import Buffer, Memory
from ._code import Kernel
from ._device import Device, device_of
from ._elements import Shape, count_of, decode, extents
from ._errors import InputError
from ._executable import Executable
from ._kept import Kept
from ._lending import buffer_of, is_array
from ._options import Mode, Optimizations, options
from ._results import Check, Difference, Drawing, Snapshot, Verdict
from ._scopes import CaptureScope, HostScope
from ._streams import Event, Stream, wait_for
from ._tracing.closures import Protected
from ._values import Number, Value, value_of

Memories = Memory | Iterable[Memory]
Numbers = Value | Iterable[Number]
Size = Shape | Value | Sequence[int | Value]

_VERDICTS: dict[str, Verdict] = {"Same": "same", "NotDeterministic": "not_deterministic", "Frozen": "frozen"}
_MOST_CASES = 1024


class Graph:
    """Steps in the order in which they are to happen. Recording runs nothing.

    A graph keeps alive all that it is given. Wherever a buffer goes, so may a PyTorch or CuPy array. A step that is
    refused is not recorded, nor is a ``with`` block that an exception leaves, and the graph stays usable.
    """

    def __init__(self, device: Device | str | Any = "auto") -> None:
        self.device = device_of(device)
        self._native = _native.Graph(self.device._native)
        self._kept = Kept()
        # For each open block, its cases if it is a switch.
        self._blocks: list[dict[int, _native.Body] | None] = []
        self._unentered: dict[object, str] = {}

    def _view(self, memory: object) -> _native.View:
        buffer = buffer_of(self.device, memory)
        if buffer._lenders:
            self._kept.keep(buffer)
            self._kept.follow(buffer._lenders)
        return buffer._native

    def launch(
        self,
        kernel: Kernel,
        /,
        *arguments: object,
        threads: Size | None = None,
        grid: Size | None = None,
        block: Shape | None = None,
        shared: int = 0,
        cooperative: bool = False,
        cluster: Shape | None = None,
    ) -> None:
        """Launches a kernel on `threads`, rounded up to whole blocks, or on a `grid` of blocks. All run x first.

        The arguments are checked against the kernel's signature. A tuple is a struct by its fields; `bytes`, a
        ``ctypes.Structure`` or a NumPy record is one byte for byte; `None` is a null pointer. `block` is by default
        256, 16 x 16 or 8 x 8 x 4 threads, and `shared` its bytes of dynamic shared memory.

        `threads` and `grid` may use loop indices and parameters, and must then be at least 1 on every pass. Such a
        graph cannot be saved.

        The kernel must stay inside its arguments. Only the simulator checks that.
        """
        size = grid if threads is None else threads
        if size is None or not (threads is None or grid is None):
            raise TypeError("give one of `threads` and `grid`")
        if not isinstance(kernel, Kernel):
            raise TypeError(f"expected a kernel from `Module.kernel`, not {type(kernel).__name__}")
        shape = {
            "size": _varying_axes(size),
            "size_is_threads": grid is None,
            "block": None if block is None else _axes(block),
            "shared": count_of(shared, "the shared memory"),
            "cooperative": cooperative,
            "cluster": None if cluster is None else _axes(cluster),
        }
        self._native.launch(kernel._native, shape, [argument_of(given, self._view) for given in arguments])

    def copy(self, source: Memory, to: Memory) -> None:
        """Copies `source` to `to`, which have one type and length and do not overlap."""
        self._native.copy(self._view(source), self._view(to))

    def fill(self, value: Number, to: Memory) -> None:
        """Sets every element of `to`."""
        self._native.fill(value_of(value)._native, self._view(to))

    def swap(self, one: Memory, other: Memory) -> None:
        """Exchanges the contents of two whole buffers of one shape. In a loop this normally moves no data."""
        self._native.swap(self._view(one), self._view(other))

    def _names(self, names: dict[str, Memory | Number]) -> list[tuple[str, _native.Argument]]:
        return [(name, argument_of(operand, self._view)) for name, operand in names.items()]

    def map(self, formula: str, /, to: Memory, **names: Memory | Number) -> None:
        """Sets each cell of `to` to a CUDA C expression, as in ``map("tanhf(x * a)", y, x=x, a=2.0)``.

        A buffer's name is the cell itself, and ``i0``, ``i1`` and ``i2`` are its indices. Text with a ``return`` is a
        function body. All inputs are read before the output is written. Neighbouring formulas are fused.
        """
        self._native.map(formula, self._names(names), self._view(to))

    def stencil(
        self, formula: str, /, to: Memory, *, edge: Literal["clamp", "wrap"] | float = "clamp", **names: Memory | Number
    ) -> None:
        """The same as `map`, with neighbours at constant offsets, slowest axis first: ``t(-1, 0)``.

        Beyond an input's bounds lies the nearest cell, the opposite side, or the number that `edge` gives.
        """
        if isinstance(edge, str) and edge not in ("clamp", "wrap"):
            raise InputError(f"there is no edge `{edge}`; choose `clamp`, `wrap` or a number")
        fixed = None if isinstance(edge, str) else value_of(edge)._native
        self._native.stencil(formula, self._names(names), self._view(to), fixed is None and edge == "wrap", fixed)

    def reduce(
        self, formula: str, /, to: Memory, *, op: Literal["sum", "min", "max"] = "sum", **names: Memory | Number
    ) -> None:
        """Combines the formula's values at all cells of its inputs into the one element of `to`, in a fixed order."""
        self._native.reduce(formula, self._names(names), self._view(to), op)

    def call(self, other: Graph) -> None:
        """Runs the steps that `other` has now. Its parameters become this graph's too."""
        other._check_closed()
        self._native.call(other._native)
        self._kept.include(other._kept)

    def parameter(self, name: str, initial: float) -> Value:
        """A number that `Executable.set` can change between runs. It stays an `int` or a `float`, as `initial` is."""
        value = value_of(initial)
        return Value(self._native.parameter(name, value._native), value._is_real, False)

    def keep_alive(self, *buffers: Memory) -> None:
        """Keeps, and counts as the graph's state, buffers that kernels reach only through a raw or stored pointer."""
        for buffer in buffers:
            self._native.keep_alive(self._view(buffer))

    def lockstep(self, batch: int) -> None:
        """Marks the graph as one that several processes must capture and launch alike, as NCCL needs.

        Each loop then runs as graphs of `batch` passes and a plain remainder, whatever the timings.
        """
        self._native.lockstep(count_of(batch, "a batch"))

    @contextlib.contextmanager
    def _block(self, cases: dict[int, _native.Body] | None = None) -> Iterator[_native.Body]:
        body = self._native.open_body()
        self._blocks.append(cases)
        try:
            yield body
        finally:
            self._blocks.pop()
            steps = self._native.close_body(body)
        if cases is not None and steps:
            raise InputError("each step of a `switch` must be inside a `case`")

    @with_block
    def repeat(
        self, count: Number, *, until: Memory | None = None, while_: Memory | None = None, every: int = 1
    ) -> Iterator[Value]:
        """Repeats the steps of a ``with`` block, which is recorded once. It gives the pass number, from 0.

        A flag is one ``int32`` or ``uint32``, which is never cleared for you. The loop stops early when `until` is
        not zero after a pass, or `while_` is zero before one, testing at multiples of `every`.
        `Executable.loops` says how it ended.
        """
        if until is not None and while_ is not None:
            raise TypeError("give `until` or `while_`, not both")
        passes, flag = value_of(count), while_ if until is None else until
        test = None if flag is None else (self._view(flag), until is None, count_of(every, "`every`"))
        if test is None and every != 1:
            raise TypeError("`every` needs `until` or `while_`")
        with self._block() as body:
            yield Value(body.index(), False, True)
        self._native.push_loop(body, passes._native, test)

    @with_block
    def when(self, flag: Memory) -> Iterator[None]:
        """Runs the steps of a ``with`` block if `flag`, one ``int32`` or ``uint32``, is not zero."""
        view = self._view(flag)
        with self._block() as body:
            yield
        self._native.push_when(body, view)

    @with_block
    def otherwise(self) -> Iterator[None]:
        """Runs the steps of a ``with`` block if those of the `when` straight before it did not run."""
        with self._block() as body:
            yield
        self._native.push_otherwise(body)

    @with_block
    def switch(self, selector: Memory) -> Iterator[None]:
        """Runs the `case` in a ``with`` block whose number `selector` holds, or none."""
        view = self._view(selector)
        cases: dict[int, _native.Body] = {}
        with self._block(cases) as body:
            yield
        self._native.push_switch(body, view, [cases.get(number) for number in range(max(cases, default=-1) + 1)])

    @with_block
    def case(self, number: int) -> Iterator[None]:
        """One ``with`` block of a `switch`."""
        cases = self._blocks[-1] if self._blocks else None
        if cases is None:
            raise InputError("a `case` must be directly inside a `switch`")
        if (number := count_of(number, "a case")) in cases or number >= _MOST_CASES:
            raise InputError(f"case {number} is there already, or is not below {_MOST_CASES}")
        with self._block() as body:
            yield
        cases[number] = body

    def _uses(self, reads: Memories, writes: Memories, values: Numbers, unknown: bool | None) -> _native.Uses:
        read, written = ([self._view(memory) for memory in _several(given)] for given in (reads, writes))
        numbers = [value_of(value)._native for value in _several(values)]
        return _native.Uses(read, written, numbers, not (read or written) if unknown is None else unknown)

    def _code(self, user_function: object, function: Callable[[Any], object]) -> _native.Code:
        if not callable(user_function):
            raise TypeError(f"expected a function, not {type(user_function).__name__}")
        code = _native.Code(function)
        self._kept.keep(code)
        return code

    def host(
        self,
        function: Callable[[HostScope], object],
        *,
        reads: Memories = (),
        writes: Memories = (),
        values: Numbers = (),
    ) -> None:
        """A break: waits for the steps so far, and calls `function` on the thread that runs the graph.

        It may do anything, and use buffers directly. It must declare, and ask its scope for, temporaries, rebound
        buffers, views that move, and values. No CUDA graph can span a break.
        """
        device = self.device
        code = self._code(function, lambda scope: function(HostScope(device, scope)))
        self._native.host(code, self._uses(reads, writes, values, False))

    def callback(self, function: Callable[[HostScope], object], *, reads: Memories = (), writes: Memories = ()) -> None:
        """Calls `function` on a thread of the driver when the device gets to this step.

        It can read and write the pinned buffers that it declares, and must not call CUDA. It needs the interpreter
        lock, so until a queued run is done, call no library that waits for the GPU while it holds that lock.
        """
        device = self.device
        code = self._code(function, lambda scope: function(HostScope(device, scope)))
        self._native.callback(code, self._uses(reads, writes, (), None))

    def read_back(self, memory: Memory, reader: Callable[[NDArray[Any]], object]) -> None:
        """Hands a copy of `memory` from each pass to `reader`, in order, without stalling the loop around this step.

        If `reader` returns something true, that loop ends. The passes that were queued already still run.
        """
        view = buffer_of(self.device, memory)
        code = self._code(reader, lambda data: bool(reader(decode(data, view._element, view._shape))))
        self._native.read_back(code, self._view(view))

    def capture(
        self,
        function: Callable[[CaptureScope], object],
        *,
        reads: Memories = (),
        writes: Memories = (),
        values: Numbers = (),
        unknown: bool | None = None,
        stream: Stream | Any = None,
    ) -> None:
        """Makes one step of the work that `function` queues on `stream`, by default a new one. It needs a GPU.

        Meanwhile that is the current stream of PyTorch and CuPy, and they allocate from pools that the graph keeps.
        `function` may be called more or fewer times than the step runs. So it must only queue work, which depends on
        nothing that changes but what its scope gives it; `check` finds code that breaks this rule. One that is seen
        to change its variables, as in ``t += 1``, is called on every pass instead, with a `FallbackWarning`. The arrays
        that it reaches are kept alive.

        The work must touch only what it declares. If it declares no memory, or is `unknown`, it may touch any, and
        is ordered against every other step.
        """
        own = self.device.stream() if stream is None else self.device.borrow_stream(stream)
        guest, protected = _frameworks.Guest(own), Protected(function)

        def enqueue(scope: _native.Scope) -> None:
            with guest.queueing():
                protected(CaptureScope(own, scope))

        self._native.capture(self._code(function, enqueue), self._uses(reads, writes, values, unknown), own._native)
        lenders = tuple(framework.lender(self.device) for framework in _frameworks.active() if own.handle)
        self._kept.include(Kept(lenders=lenders, capture_streams=(own,)))

    def adopt(self, graph: int, *, reads: Memories = (), writes: Memories = (), unknown: bool | None = None) -> None:
        """Makes one step of a copy of a ``CUgraph``, whose memory must outlive every run. It declares as `capture`."""
        if not count_of(graph, "a graph's handle"):
            raise InputError("the graph's handle is null")
        self._native.adopt(graph, self._uses(reads, writes, (), unknown))

    def record(self, event: Event) -> None:
        """Marks `event` once all the steps so far are done."""
        self._native.record(event._native)

    def wait(self, event: Event) -> None:
        """Makes all later steps wait for `event`, as it was last recorded when the run is queued."""
        self._native.wait(event._native)

    def compile(
        self,
        *,
        mode: Mode = "auto",
        batch: int | None = None,
        wait: bool = False,
        disable: Optimizations = (),
        interruptible: bool = True,
    ) -> Executable:
        """Compiles the steps so far. Nothing is launched, and every choice gives the same bits.

        Args:
            mode: ``"plain"`` launches each step alone, and ``"graph"`` is a batched chain, as written by hand.
            batch: the passes of a loop in one CUDA graph, in place of the cost model's choice.
            wait: builds now what many runs would lead to. Otherwise a graph is built once it would repay its cost.
            disable: optimisations to switch off.
            interruptible: has the host drive a long loop with a flag, so that Ctrl-C can stop it.
        """
        self._check_closed()
        native = self._native.compile(options(mode, batch, wait, disable, interruptible))
        return Executable(self.device, native, Kept().include(self._kept))

    def check(self, *, mode: Mode = "auto", batch: int | None = None, disable: Optimizations = ()) -> Check:
        """Runs mode ``plain`` and the optimised form from the same state, and compares every bit of the buffers.

        It restores them afterwards, and names the first step and element that differ.
        """
        self._check_closed()
        wait_for(self._kept.lenders)
        found = self._native.check(options(mode, batch, True, disable, True))
        first = found["difference"]
        difference = None if first is None else Difference(first[0], first[1], tuple(first[2]))
        return Check(_VERDICTS.get(found["verdict"], "different"), difference, found["warnings"], found["text"])

    def save(
        self,
        path: str | os.PathLike[str],
        *,
        inputs: Mapping[str, Memory] | None = None,
        outputs: Mapping[str, Memory] | None = None,
        verify: bool = True,
    ) -> None:
        """Saves the graph as an `Archive`, with its kernels and what its buffers hold now, whole or not at all.

        `inputs` and `outputs` name buffers or views; other buffers go by their own names. With `verify`, a file
        that has captured steps is replayed in a fresh process, and must give the same bits.
        """
        self._check_closed()
        ports = [
            [(name, buffer_of(self.device, memory)) for name, memory in (named or {}).items()]
            for named in (inputs, outputs)
        ]
        wait_for((*self._kept.lenders, *(lender for named in ports for _, one in named for lender in one._lenders)))
        given, wanted = ([(name, buffer._native) for name, buffer in named] for named in ports)
        _native.save_graph(self._native, path, given, wanted, verify)

    def _check_closed(self) -> None:
        if self._blocks:
            raise InputError("the graph is still recording a `with` block; do this after the block")
        for remedy in self._unentered.values():
            raise InputError(remedy)

    def snapshot(self) -> Snapshot:
        """Copies every buffer that the graph names to the host, temporaries apart."""
        wait_for(self._kept.lenders)
        return Snapshot(self._native.snapshot(), self._kept.lenders)

    def draw(self) -> Drawing:
        """Draws the steps as they were recorded. Nothing runs, but captured code is called."""
        self._check_closed()
        return Drawing(self._native.draw())

    def _repr_svg_(self) -> str:
        return self.draw().render("svg")

    def __repr__(self) -> str:
        return f"<graphlaunch.Graph on {self.device}>"


def _axes(size: Shape) -> list[int]:
    axes = extents(size, "a launch's extent")
    if not 1 <= len(axes) <= 3:
        raise InputError(f"a launch has one to three axes, not {len(axes)}")
    return axes


def _varying_axes(size: Any) -> list[_native.Value]:
    axes = size if isinstance(size, (tuple, list)) else [size]
    if not any(isinstance(axis, Value) for axis in axes):
        return [value_of(axis)._native for axis in _axes(size)]
    if any(isinstance(axis, Value) and axis._is_real for axis in axes):
        raise TypeError("a launch's extent must be an integer; divide with `//`")
    # This checks the rank, and the axes that are fixed.
    _axes([1 if isinstance(axis, Value) else axis for axis in axes])
    return [value_of(axis)._native for axis in axes]


def _several(given: Any) -> Iterable[Any]:
    """A single buffer or value counts as a list of one."""
    return [given] if isinstance(given, (Buffer, Value)) or is_array(given) else list(given)
