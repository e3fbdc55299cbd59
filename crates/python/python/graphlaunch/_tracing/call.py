"""One real call of the user's function, which the frameworks report to."""

from __future__ import annotations

import contextlib
import itertools
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from .. import _frameworks
from .._frameworks import Array
from .._lifting.journal import Journal
from . import obstacles, trees
from .constants import Constants, Question
from .numbers import Number, plain
from .observer import observing
from .obstacles import Obstacle, here
from .reach import Codes
from .regions import Region
from .trace import UNNAMED, Computed, Operand, Operator, Storage, Trace

#: One real call is watched at a time, since libraries are patched meanwhile, and PyTorch allows one capture.
turn = threading.RLock()
_watched: Call | None = None

_SEEDS = ("it seeds a random generator", "Seed it once, outside")
_BY_BUILTIN = {
    "_cuda_synchronize": obstacles.WAITS,
    "Generator.manual_seed": _SEEDS,
    "Generator.seed": _SEEDS,
    "Generator.set_state": _SEEDS,
    "Generator.set_offset": _SEEDS,
}
_RUNS_A_GRAPH = ("it runs a graph of its own", "Run that in a `@gl.eager` function, or record the loop with `Graph`")
_USES_DDP = (
    "`DistributedDataParallel` keeps events and autograd nodes of its own, which a capture would spoil",
    "Call the module inside it, and `all_reduce` the gradients after `backward`",
)
_BY_FUNCTION = {
    ("torch.nn.parallel.distributed", "_pre_forward"): _USES_DDP,
    ("torch.cuda.streams", "synchronize"): obstacles.WAITS,
    ("torch.cuda", "set_stream"): obstacles.SWITCHES_STREAM,
    ("torch.cuda.graphs", "replay"): _RUNS_A_GRAPH,
    ("graphlaunch._executable", "run"): _RUNS_A_GRAPH,
    ("graphlaunch._executable", "enqueue"): _RUNS_A_GRAPH,
}


class BreakResult(NamedTuple):
    """An array that one of the user's breaks returned. The rest of a replay has only a copy of it."""

    function: str
    array: Array
    storage: Storage
    #: Whether the trace shows what is written to it.
    is_seen: bool
    site: obstacles.Site | None


def current() -> Call | None:
    """The call that this thread is making, unless it is inside a break."""
    call = _watched
    return call if call is not None and call.thread == threading.get_ident() and not call.is_paused else None


def is_inside_call() -> bool:
    """Whether this thread is making a real call, or working for one."""
    call = _watched
    return call is not None and (call.thread == threading.get_ident() or _is_helper_thread())


def _is_helper_thread() -> bool:
    return any(framework.is_watched_here() for framework in _frameworks.imported())


def refuse_on_helper_thread() -> None:
    call = _watched
    if call is not None and not call.is_paused and _is_helper_thread():
        call.obstruct("a `@gl.eager` function runs in the backward pass", "Call it before or after `backward`")


def obstructing(obstacle: tuple[str, str]) -> Callable[[Any], Any]:
    """Wraps a library's function, so that calling it is this obstacle."""

    def wrap(function: Any) -> Any:
        def run(*arguments: Any, **keywords: Any) -> Any:
            if call := current():
                call.obstruct(*obstacle)
            return function(*arguments, **keywords)

        return run

    return wrap


class Call:
    """Watches a call that runs eagerly. `capture.CapturedCall` queues the work into graphs instead."""

    is_capturing = False
    #: Takes the operators of a capture that may be lifted.
    journal: Journal | None = None

    def __init__(self, inputs: list[Region], known: dict[int, object], *, finds_code: bool = False) -> None:
        self.thread, self.is_paused = threading.get_ident(), False
        self.trace = Trace()
        self.constants = Constants(self.trace.operators)
        self.obstacles: list[Obstacle] = []
        #: The functions that ran outside the breaks, and inside the user's.
        self.codes: Codes = {}
        self.codes_in_breaks: Codes = {}
        self.roots_of_breaks: dict[str, object] = {}
        self.break_results: list[BreakResult] = []
        #: The memory that operators used, and that was there before the call, by its address.
        self.outside: dict[int, Array] = {}
        #: The GPUs that it is known to use.
        self.ordinals: set[int] = set()
        #: The random generators that operators were given, and whether the call drew from any on the GPU.
        self.generators: list[Any] = []
        self.draws = False
        #: Whether something other than the framework's random operators advanced a default generator.
        self.draws_unseen = False
        #: An extension's function that it called, and that may launch on any stream.
        self.extension: str | None = None
        #: Whether it imported a module, and so ran much code that no later call will.
        self.has_imported = False
        #: Whether a backward pass ran, and freed autograd's record.
        self.has_differentiated = False
        #: Whether an array was indexed by another's one element, which a capture can do without reading it back.
        self.indexes_by_array = False
        #: Each with the number of operators before it, its storage and its source's, and its line.
        self.copied_views: list[tuple[int, Storage, Storage, obstacles.Site | None]] = []
        #: What a recording depends on inside the frameworks, as functions whose answers must not change.
        self.dependencies: dict[Callable[[], object], object] = {}
        self.inputs, self._known, self._finds_code = inputs, known, finds_code
        #: By a block's address, its name and the offset of the array that it was made for.
        self._made: dict[int, tuple[Storage, int]] = {}
        self._made_count = 0
        self._our_codes: set[int] = set()
        self._codes: Codes | None = self.codes

    def run(self, function: Callable[..., Any], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        global _watched
        with contextlib.ExitStack() as stack:
            for framework in _frameworks.imported():
                stack.enter_context(framework.watching(self))
            if "numba.cuda" in sys.modules:
                from .._frameworks import numba

                stack.enter_context(numba.watching(self))
            if self._finds_code:
                stack.enter_context(observing(self._note_python, self._note_native))
            _watched, modules = self, len(sys.modules)
            try:
                return function(*arguments, **keywords)
            finally:
                _watched, self.has_imported = None, len(sys.modules) > modules

    def _note_python(self, frame: FrameType) -> bool:
        code, scope = frame.f_code, frame.f_globals
        if id(code) in self._our_codes:
            return False
        if self._codes is not None and (id(code), id(scope)) not in self._codes:
            module = str(scope.get("__name__"))
            if obstacle := _BY_FUNCTION.get((module, code.co_name)):
                if not self.is_paused:
                    self.obstruct(*obstacle)
            elif module.startswith(("graphlaunch.", "namedtuple_")):
                self._our_codes.add(id(code))
            else:
                self._codes[id(code), id(scope)] = code, scope
        return True

    def _note_native(self, function: Any) -> bool:
        obstacle = _BY_BUILTIN.get(function.__qualname__)
        is_extension = obstacles.is_extension(getattr(function, "__module__", None))
        if obstacle and not self.is_paused:
            self.obstruct(*obstacle)
        if is_extension and not self.is_paused:
            self.extension = function.__name__
        return bool(obstacle) or is_extension

    @contextlib.contextmanager
    def paused(self, codes: Codes | None = None) -> Iterator[None]:
        """Nothing is traced meanwhile. The functions that run are noted in `codes`."""
        was = self.is_paused, self._codes
        self.is_paused, self._codes = True, codes
        try:
            yield
        finally:
            self.is_paused, self._codes = was

    def obstruct(self, cause: str, remedy: str) -> None:
        """Notes that the call is about to do what a replay cannot."""
        self.obstacles.append(Obstacle(cause, remedy, here()))

    def read_constant(self, question: Question, read: Callable[[], Any]) -> Any:
        """Gives what `read` takes from arrays that hold only constants."""
        self.constants.answers.append((question, answer := read()))
        return answer

    def launching(self) -> contextlib.AbstractContextManager[object]:
        """Marks the launches of one operator, which the trace accounts for."""
        return contextlib.nullcontext()

    def note_copied_view(self, row: Any, source: Any) -> None:
        """Notes that a capture has a copy, `row`, where eager code has a view of `source`."""
        operands = [self.described(one) for one in (row, source)]
        storages = [one.storage for one in operands if isinstance(one, Operand)]
        self.copied_views.append((len(self.trace.operators), *storages, here()))  # type: ignore[arg-type]

    def keep(self, held: object) -> None:
        """Keeps alive something that a launch uses, for as long as the graph."""

    def operand(self, array: Array, *, is_new: bool = False, is_used: bool = True) -> Operand:
        # The stride of an axis with one element means nothing.
        strides = tuple([stride * (extent != 1) for stride, extent in zip(array.strides, array.shape, strict=True)])
        layout = array.shape, strides, array.dtype
        self.ordinals.add(array.ordinal)
        if not array.size or (0 in array.shape and not is_new):
            return Operand(UNNAMED, 0, *layout)
        if is_new:
            self._made[array.base] = Storage("made", self._made_count), array.offset
            self._made_count += 1
        if array.base in self._made:
            storage, start = self._made[array.base]
            return Operand(storage, array.offset - start, *layout)
        for number, region in enumerate(self.inputs):
            if 0 <= array.address - region.start < region.size and array.span[1] <= region.start + region.size:
                return Operand(Storage("input", number), array.address - region.start, *layout)
        if is_used:
            self.outside.setdefault(array.base, array)
        return Operand(Storage("outside", array.base), array.offset, *layout)

    def described(self, leaf: Any, *, is_new: bool = False) -> object:
        """A leaf of the results, or of a break's arguments, as the trace has it."""
        if type(leaf) is Number:
            return Computed(leaf.line)
        array = _frameworks.describe(leaf)
        return trees.comparable(leaf) if array is None else self.operand(array, is_new=is_new, is_used=False)

    def is_temporary(self, container: object) -> bool:
        return id(container) not in self._known

    def run_break(self, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any], *, is_users: bool) -> Any:
        """Runs a function that every replay must run too: the user's, or one that its library cannot capture."""
        name, site = getattr(function, "__qualname__", "a function"), here()
        with self.paused():
            leaves: list[Any] = []
            structure = trees.flatten((arguments, keywords), leaves, self.is_temporary)
            given = tuple(map(self.described, leaves))
            if is_users:
                self.roots_of_breaks[name] = (function, *[leaf for leaf in leaves if self._is_lasting(leaf)])
            result = self._make_break(function, structure, leaves, (arguments, keywords), is_users)
            after: list[Any] = []
            if trees.flatten((arguments, keywords), after, self.is_temporary) != structure or not all(
                now is was for now, was in zip(after, leaves, strict=True)
            ):
                self.obstruct(f"`{name}` changes a container that the call made", "Return the new values instead")
            results: list[Any] = []
            returned = trees.flatten(result, results, self.is_temporary)
            if cause := unfit_result(results):
                self.obstruct(f"`{name}` {cause}", "Have it return `None`, or detached arrays on the GPU")
            if is_users and shares_memory(results, leaves):
                self.obstruct(f"`{name}` returns a view of its argument", "Return a copy, or take the view outside")
            is_new = [not any(leaf is own for own in leaves) for leaf in results]
            made = [self.described(leaf, is_new=new) for leaf, new in zip(results, is_new, strict=True)]
            for leaf in itertools.compress(results, is_new) if is_users else ():
                if array := _frameworks.describe(leaf):
                    is_seen = getattr(_frameworks.owner_of(leaf), "has_operators", False)
                    self.break_results.append(BreakResult(name, array, self.operand(array).storage, is_seen, site))
            writes = tuple(one.storage for one in given if isinstance(one, Operand))
            identity = (trees.Identity(function), structure, *given)
            self.trace.operators.append(Operator(name, identity, (), (returned, *made), writes, site))
        return result

    def _is_lasting(self, leaf: object) -> bool:
        return _frameworks.owner_of(leaf) is None and type(leaf) is not Number

    def _make_break(
        self, function: Any, structure: trees.Structure, leaves: list[Any], given: Any, is_users: bool
    ) -> Any:
        if any(type(leaf) is Number for leaf in leaves):
            given = trees.unflatten(structure, map(plain, leaves))
        with self.paused(self.codes_in_breaks if is_users else None):
            return function(*given[0], **given[1])


def shares_memory(results: list[Any], arguments: list[Any]) -> bool:
    """Whether a result lies in the block of an argument, without being one of them."""
    blocks = {array.base for array in map(_frameworks.describe, arguments) if array and array.size}
    others = [leaf for leaf in results if not any(leaf is own for own in arguments)]
    return any(array and array.base in blocks for array in map(_frameworks.describe, others))


def unfit_result(leaves: list[Any]) -> str | None:
    """Why the next graph could not take what a break returned."""
    for leaf in leaves:
        framework = _frameworks.owner_of(leaf)
        if framework and framework.is_differentiable(leaf):
            return "returns a tensor that autograd follows"
        if leaf is not None and not (framework and framework.is_movable(leaf)):
            return f"returns a `{type(leaf).__name__}`, which the rest of the call could branch on"
    return None
