"""CuPy's operators: how they are noted, and what they mean.

CuPy has no dispatcher. Its ufuncs ask each argument whether it wants to stand in, and the rest is patched. What is
missed here leaves nodes in the capture that no step accounts for, which are barriers.
"""

from __future__ import annotations

import ast
import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

from .._frameworks.patches import patched
from .._tracing import call as real
from .._tracing.numbers import Number
from .._tracing.obstacles import here
from . import arithmetic, meanings, scalars
from .journal import Journal, Step, Unfit, View, mapped, views_in
from .meanings import COPY, Assignment, Dialect, Node, Operation

if TYPE_CHECKING:
    from .._frameworks import Array, Framework

_HOOK = "__cupy_override_elementwise_kernel__"
_REDUCTIONS = ("max", "min", "all", "any", "sum", "prod", "mean", "std", "var", "argmax", "argmin")
#: Their names in `arithmetic`.
_NAMES = dict(
    pair.split("=")
    for pair in """subtract=sub multiply=mul true_divide=div divide=div negative=neg absolute=abs fabs=abs power=pow
        less=lt less_equal=le greater=gt greater_equal=ge equal=eq not_equal=ne invert=bitwise_not rint=round clip=clamp
        arcsin=asin arccos=acos arctan=atan arctan2=atan2 arcsinh=asinh arccosh=acosh arctanh=atanh positive=copy""".split()
)
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


@functools.cache
def dialect_of(framework: Framework) -> CuPyDialect:
    return CuPyDialect(framework)


def _assign(target: Any, value: Any) -> None:
    target[...] = value


def _is_basic(key: Any) -> bool:
    parts = key if type(key) is tuple else (key,)
    return all(
        part is None or part is Ellipsis or type(part) in (int, slice) or isinstance(part, np.integer) for part in parts
    )


def _is_aligned(array: Any) -> bool:
    return not any(size % array.itemsize for size in (array.data.ptr - array.data.mem.ptr, *array.strides))


class _Noter:
    def __init__(self, call: Any, journal: Journal, framework: Framework) -> None:
        self._call, self._journal, self._framework = call, journal, framework
        self._is_inside = False

    @property
    def is_listening(self) -> bool:
        return not self._is_inside and real.current() is self._call and self._call.is_capturing

    def __get__(self, array: Any, kind: Any = None) -> Callable[..., Any]:
        """Makes this the hook of every array, except while an operator runs, so that it can run."""
        if not self.is_listening:
            raise AttributeError(_HOOK)
        return self._stand_in

    def _stand_in(self, kernel: Any, *arguments: Any, **keywords: Any) -> Any:
        if number := [one for one in arguments if type(one) is Number]:
            return getattr(number[0], _HOOK)(kernel, *arguments, **keywords)
        if not isinstance(kernel, cupy.ufunc):
            with self._inside():
                return kernel(*arguments, **keywords)
        written = arguments[kernel.nin :], keywords.get("out")
        return self.run(kernel.name.removeprefix("cupy_"), kernel, arguments, keywords, written)

    @contextlib.contextmanager
    def _inside(self) -> Iterator[None]:
        self._is_inside = True
        try:
            yield
        finally:
            self._is_inside = False

    def _view(self, array: Any) -> View:
        whole, own = (self._framework.describe(one) for one in (array if array.base is None else array.base, array))
        assert own is not None and whole is not None
        self._journal.note_wholes([self._journal.view(whole, scalars.type_of(whole.dtype))])
        return self._journal.view(own, scalars.type_of(own.dtype))

    def run(self, name: str, function: Any, arguments: Any, keywords: dict[str, Any], written: Any) -> Any:
        journal = self._journal
        (part, first_node), first_block = journal.now(), len(journal.blocks)
        with self._inside():
            result = function(*arguments, **keywords)
        touched, arrays = (arguments, tuple(keywords.values()), result, written), list[Any]()
        mapped(touched, cupy.ndarray, arrays.append)
        last_part, end = journal.now()
        if self._call.is_capturing and last_part == part and end > first_node and all(map(_is_aligned, arrays)):
            given, values, results, writes = mapped(touched, cupy.ndarray, self._view)
            new = {view.block for view in views_in(results) if view.block >= first_block}
            makes = tuple(block for block in sorted(new) if journal.blocks[block].lasting is None)
            named = dict(zip(keywords, values, strict=True))
            place = here(), dialect_of(self._framework), part, range(first_node, end)
            journal.steps.append(Step(name, function, given, named, results, tuple(views_in(writes)), makes, *place))
        return result

    def note_allocation(self, address: int, size: int) -> None:
        journal = self._journal
        # What a break allocates is not in the pool, so it stays where it is.
        if self._call.is_capturing:
            block = journal.allocate(address, size, journal.now())
            if self.is_listening:
                journal.bare_allocations[block] = here()

    def note_release(self, address: int) -> None:
        block = self._journal.block_at(address)
        if block is not None and not self._journal.blocks[block].lasting:
            self._journal.free(address, block)

    def noting(self, name: str, *, writes_first: bool = False) -> Callable[[Any], Any]:
        def wrap(function: Any) -> Any:
            def run(*arguments: Any, **keywords: Any) -> Any:
                has_positional_out = name in _REDUCTIONS and any(isinstance(one, cupy.ndarray) for one in arguments[1:])
                if not self.is_listening or has_positional_out or any(type(one) is Number for one in arguments):
                    return function(*arguments, **keywords)
                written = arguments[2:3] if name == "concatenate" else arguments[: int(writes_first)]
                return self.run(name, function, arguments, keywords, (written, keywords.get("out")))

            return run

        return wrap

    def setting_items(self, function: Any) -> Any:
        def set_item(array: Any, key: Any, value: Any) -> None:
            if not self.is_listening or not _is_basic(key) or type(value) is Number:
                function(array, key, value)
            else:
                target = array[key]
                self.run("assign", _assign, (target, value), {}, target)

        return set_item


class _Allocations(cupy.cuda.MemoryHook):  # type: ignore[misc]
    name = "graphlaunch"

    def __init__(self, noter: _Noter) -> None:
        self._noter = noter

    def malloc_postprocess(self, **details: int) -> None:
        if details["mem_ptr"]:
            self._noter.note_allocation(details["mem_ptr"], details["mem_size"])

    def free_postprocess(self, **details: int) -> None:
        self._noter.note_release(details["mem_ptr"])


@contextlib.contextmanager
def noting(call: real.Call, framework: Framework) -> Iterator[None]:
    if call.journal is None:
        yield
        return
    noter = _Noter(call, call.journal, framework)
    patches = [(cupy.ndarray, name, noter.noting(name)) for name in (*_REDUCTIONS, "copy", "astype")]
    patches += [
        (owner, name, noter.noting("assign", writes_first=True))
        for owner, name in [(cupy.ndarray, "fill"), (cupy, "copyto")]
    ]
    patches += [(cupy._core, "concatenate_method", noter.noting("concatenate"))]
    patches += [(cupy.ndarray, "__setitem__", noter.setting_items)]
    with contextlib.ExitStack() as stack:
        for owner, name, wrap in patches:
            stack.enter_context(patched(owner, name, wrap))
        setattr(cupy.ndarray, _HOOK, noter)
        stack.callback(delattr, cupy.ndarray, _HOOK)
        stack.enter_context(_Allocations(noter))
        yield


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _copied(target: View, source: Any) -> Assignment:
    if type(source) is not View:
        return meanings.filled(target, _plain(source))
    if source.type and source.type == target.type:
        return Assignment(target, COPY, (source.broadcast(target.shape),))
    texts = []
    if source.type and target.type:
        inner = [f"gl_ftz_flush({COPY})", COPY] if source.type == "f32" else [COPY]
        texts = [scalars.converted(one, source.type, target.type) for one in inner]
        texts = [f"gl_ftz_flush({one})" for one in texts if target.type == "f32"] + texts
    key, dtype = ("astype", source.dtype, target.dtype), target.dtype
    return meanings.assigned(
        target, Operation(key, "to", lambda x: x.astype(dtype), ((source, False),), target.type, tuple(texts))
    )


def _pointwise(step: Step, name: str, target: View) -> Assignment:
    kernel: Any = step.function
    given = step.arguments[: kernel.nin]
    operands = list(map(_plain, given))
    views = [one for one in operands if type(one) is View]
    if not views or not all(isinstance(one, (View, int, float)) for one in operands):
        raise Unfit("there is no formula for these operands")
    common = np.result_type(*(one.dtype if type(one) is View else one for one in given[name == "where" :]))
    is_widened = common.kind != "f" and target.dtype.kind == "f"
    type_name = target.type if is_widened else scalars.type_of(common)
    is_typed = type_name and all(view.type for view in (*views, target))
    texts = arithmetic.candidates(name, operands, type_name, target.type, flushes=True) if is_typed else []

    def call(*arrays: Any) -> Any:
        rest = iter(arrays)
        out = cupy.empty(arrays[0].shape, target.dtype)
        return kernel(*(next(rest) if type(one) is View else one for one in given), out, casting="unsafe")

    key = kernel, target.dtype, *(one.dtype if type(one) is View else (type(one), repr(one)) for one in given)
    columns = tuple((view, False) for view in views)
    # An operation's name reads from its first array, and ``1 > x`` says that `x` is less.
    name = name if type(given[0]) is View else _MIRRORED.get(name, name)
    return meanings.assigned(target, Operation(key, name, call, columns, target.type, tuple(texts)))


class CuPyDialect(Dialect):
    def __init__(self, framework: Framework) -> None:
        self.framework = framework

    def borrow(self, address: int, size: int, ordinal: int) -> Array:
        pointer = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(address, size, None, ordinal), 0)
        block = self.framework.describe(cupy.ndarray((size,), "uint8", pointer))
        assert block is not None
        return block

    def complete(self, journal: Journal, graphs: Mapping[int, Sequence[Node]]) -> None:
        """`zeros` allocates an array and clears its bytes, which shows only in the capture."""
        taken = {(step.part, position) for step in journal.steps for position in step.nodes}
        for block, site in journal.bare_allocations.items():
            part, position = journal.blocks[block].born
            nodes = graphs.get(part, ())
            name, shape, arguments = nodes[position] if position < len(nodes) else ("", "", [])
            if name != "fill" or int.from_bytes(arguments[0], "little") != journal.blocks[block].address:
                continue
            (count, rows), _, width, value = ast.literal_eval(shape)
            views = (one for one in journal.wholes.get(block, ()) if one.size * one.item_size == count * width)
            whole = next((one for one in views if one.span == (0, count * width)), None)
            if whole and rows == 1 and not value and (part, position) not in taken:
                place = site, self, part, range(position, position + 1)
                journal.steps.append(Step("assign", _assign, (whole, 0), {}, None, (whole,), (), *place))
                taken.add((part, position))

    def meaning(self, step: Step) -> list[Assignment]:
        name, arguments, result = _NAMES.get(step.name, step.name), step.arguments, step.results
        if name == "assign" and len(arguments) == 2 and not step.keywords:
            return [_copied(*arguments)]
        if type(result) is View and not step.keywords.keys() & {"_where", "where"}:
            if name in ("copy", "astype"):
                return [_copied(result, arguments[0])]
            if name == "concatenate" and all(type(one) is View for one in arguments[0]):
                return meanings.joined(result, arguments[0], arguments[1] % len(result.shape), _copied)
            if (
                isinstance(step.function, cupy.ufunc)
                and arithmetic.is_known(name)
                and step.keywords.get("dtype") is None
            ):
                return [_pointwise(step, name, result)]
        raise Unfit("there is no formula for it")

    def workspace(self, step: Step) -> int | None:
        # Its pool keeps freed memory by stream, and its reductions take their scratch memory from there.
        return 0

    def reduction(self, step: Step) -> str | None:
        name = "sum" if step.name == "mean" else step.name
        return name if name in ("max", "min", "all", "any", "sum") and len(step.operands) == 1 else None
