"""PyTorch's operators: how they are noted, and what they mean."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from .._frameworks import Array
from . import arithmetic, meanings, scalars
from .journal import Journal, Moment, Step, Unfit, View, mapped, views_in
from .meanings import COPY, Assignment, Dialect, Operation

if TYPE_CHECKING:
    from .._frameworks import Framework
    from .._tracing.obstacles import Site

_EMPTY = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")
_CONSTANTS = {"zero": 0, "zeros": 0, "zeros_like": 0, "new_zeros": 0, "ones": 1, "ones_like": 1, "new_ones": 1}
_FILLS = {
    "fill": "value",
    "full": "fill_value",
    "full_like": "fill_value",
    "new_full": "fill_value",
    "scalar_tensor": "s",
}
_COPIES = ("clone", "_to_copy", "to", "contiguous", "lift_fresh_copy")
#: Given a slice, these return the same slice of a new block.
_LAID_OUT_AS_SELF = ("copy", "slice_scatter", "select_scatter")
_PADS = {
    f"{name}_pad{rank}d": mode
    for name, mode in [("replication", "replicate"), ("reflection", "reflect")]
    for rank in "123"
}
_REDUCTIONS = {"amax": "max", "amin": "min", "mean": "sum"} | {name: name for name in "max min all any sum".split()}
_PRODUCTS = ("mm", "mv", "dot", "linear", "matmul", "einsum", "conv", "attention")
#: These share plans or handles between streams.
_BOUND_TO_A_STREAM = ("fft", "linalg", "cholesky", "solve", "rnn", "lstm", "gru", "ctc", "sparse")
#: What PyTorch gives cuBLAS and cuBLASLt for each stream on the largest GPUs.
_CUBLAS_WORKSPACE = 33 << 20


@functools.cache
def dialect_of(framework: Framework) -> PyTorchDialect:
    return PyTorchDialect(framework)


class Called(NamedTuple):
    """An operator that has just run, by way of `function`. Of the `tensors` among its arguments, it wrote to `changed`."""

    operator: Any
    function: Any
    arguments: Any
    keywords: dict[str, Any]
    result: Any
    tensors: list[Any]
    changed: list[Any]
    start: Moment


def note(journal: Journal, framework: Framework, called: Called, site: Site | None) -> None:
    operator, result = called.operator, called.result
    # Another library's operator may do more than its schema says.
    if operator.namespace not in ("aten", "prims") or not all(map(is_plain, called.tensors)):
        return
    bases: set[int] = set()
    makes: list[int] = []

    def view(tensor: Any, *, is_result: bool = False) -> Any:
        array = framework.describe(tensor)
        if array is None:
            # A number on the host may change before the step is run again.
            return tensor.clone() if tensor.device.type == "cpu" and not tensor.dim() else tensor.shape
        if is_result and array.base not in bases and array.size:
            makes.append(journal.allocate(array.base, array.size, called.start, array.owner))
        bases.add(array.base)
        return journal.view(array, scalars.type_of(array.dtype))

    arguments = mapped(tuple(called.arguments), torch.Tensor, view)
    keywords = {name: mapped(value, torch.Tensor, view) for name, value in called.keywords.items()}
    writes = tuple(one for one in views_in(mapped(called.changed, torch.Tensor, view)) if one.size)
    results = mapped(result, torch.Tensor, functools.partial(view, is_result=True))
    # A view makes and changes nothing. An assertion has no result.
    if makes or writes or (result is None and bases and "record_stream" not in str(operator)):
        name = operator._schema.name.partition("::")[2]
        (part, first), (_, end) = called.start, journal.now()
        place = site, dialect_of(framework), part, range(first, end)
        journal.steps.append(
            Step(name, called.function, arguments, keywords, results, writes, tuple(makes), *place, operator._schema)
        )
        if name in _LAID_OUT_AS_SELF and makes and type(arguments[0]) is View:
            alike = journal.wholes.get(arguments[0].block, ())
            journal.note_wholes(
                [one._replace(block=makes[0]) for one in alike if one.span[1] <= journal.blocks[-1].size]
            )
    else:
        journal.note_wholes(views_in(arguments[:1]))


def is_plain(tensor: Any) -> bool:
    return type(tensor) in (torch.Tensor, torch.nn.Parameter) and not tensor.is_conj() and not tensor.is_neg()


def _bound(step: Step) -> dict[str, Any]:
    """The arguments by name, in the order of the schema."""
    bound = {}
    for place, parameter in enumerate(step.schema.arguments):
        is_given = place < len(step.arguments)
        bound[parameter.name] = (
            step.arguments[place] if is_given else step.keywords.get(parameter.name, parameter.default_value)
        )
    return bound


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, torch.Tensor) else value


def _common_type(operands: list[Any], target: View, name: str) -> str:
    """PyTorch's promotion: arrays without dimensions, and numbers, count only if they are of a higher kind."""

    def kind(dtype: Any) -> int:
        return 2 if dtype.is_floating_point else int(dtype != torch.bool)

    views = [one for one in operands if type(one) is View]
    tiers = [[one.dtype for one in views if bool(one.shape) == has_axes] for has_axes in (True, False)]
    kinds = {float: torch.float32, int: torch.int64}
    tiers.append([kinds[type(one)] for one in operands[: 3 if name in ("where", "clamp") else 2] if type(one) in kinds])
    common = None
    for tier in filter(None, tiers):
        promoted = functools.reduce(torch.promote_types, tier)
        common = promoted if common is None or kind(promoted) > kind(common) else common
    is_widened = common is None or (kind(common) < kind(target.dtype) and name not in arithmetic.TESTS)
    return target.type if is_widened or name == "masked_fill" else scalars.type_of(common)


def _copied(target: View, source: Any) -> Assignment:
    if type(source) is not View:
        return meanings.filled(target, torch.full((), _plain(source), dtype=target.dtype).item())
    if source.type and source.type == target.type:
        return Assignment(target, COPY, (source.broadcast(target.shape),))
    texts = []
    if source.type and target.type:
        through = scalars.converted(scalars.converted(COPY, source.type, "i64"), "i64", target.type)
        texts = [scalars.converted(COPY, source.type, target.type), *[through] * (target.type in ("u8", "i8", "i16"))]
    key, dtype = ("to", source.dtype, target.dtype), target.dtype
    return meanings.assigned(
        target, Operation(key, "to", lambda x: x.to(dtype), ((source, False),), target.type, tuple(texts))
    )


def _pointwise(step: Step, name: str, bound: dict[str, Any], target: View, *, in_lists: frozenset[str]) -> Assignment:
    """`in_lists` names the arguments that the operator takes as lists."""
    operands = [_plain(value) for parameter, value in bound.items() if parameter != "out"]
    if not all(one is None or isinstance(one, (View, int, float, str)) for one in operands):
        raise Unfit("there is no formula for these operands")
    views = [one for one in operands if type(one) is View]
    shaped = {view.dtype for view in views if view.shape}
    columns = tuple(
        (view, not view.shape and (key not in in_lists if in_lists else bool(shaped) and view.dtype not in shaped))
        for key, view in bound.items()
        if type(view) is View and key != "out"
    )
    is_typed = all(view.type for view in (*views, target))
    texts = arithmetic.candidates(name, operands, _common_type(operands, target, name), target.type) if is_typed else []

    def call(*arrays: Any) -> Any:
        rest = iter(arrays)
        given = {key: next(rest) if type(value) is View and key != "out" else value for key, value in bound.items()}
        if "out" in given:
            given["out"] = torch.empty(0, dtype=target.dtype, device=arrays[0].device)
        arguments = [[value] if key in in_lists else value for key, value in given.items()]
        count = len(step.arguments)
        result = step.function(*arguments[:count], **{key: given[key] for key in step.keywords})
        return arrays[0] if result is None else result[0] if in_lists else result

    numbers = [
        (type(value), repr(_plain(value))) if type(value) is not View else value.dtype for value in bound.values()
    ]
    key = step.function, *numbers, *(is_alone for _, is_alone in columns), target.dtype
    return meanings.assigned(target, Operation(key, name, call, columns, target.type, tuple(texts)))


def _for_each(step: Step, name: str, bound: dict[str, Any]) -> list[Assignment]:
    lists = frozenset(key for key, value in bound.items() if type(value) in (list, tuple))
    if "scalars" in bound and "scalars" not in lists or "out" in bound:
        raise Unfit("there is no formula for these operands")
    assignments = []
    for place, target in enumerate(step.results or bound["self"]):
        own = {key: value[place] if key in lists else value for key, value in bound.items()}
        if target.size and name in ("zero", "copy"):
            assignments.append(_copied(target, own.get("src", 0)))
        elif target.size:
            assignments.append(_pointwise(step, name, own, target, in_lists=lists))
    return assignments


def _moved(name: str, bound: dict[str, Any], target: View) -> list[Assignment] | None:
    source = bound.get("self")
    if name in _EMPTY:
        return []
    if name in _CONSTANTS or name in _FILLS:
        return [_copied(target, _CONSTANTS[name] if name in _CONSTANTS else bound[_FILLS[name]])]
    if name in _COPIES or name == "copy":
        return [_copied(target, bound.get("src", source))]
    if name in ("cat", "stack"):
        axis = bound["dim"] % len(target.shape)
        return meanings.joined(
            target, [one.with_axis(axis) if name == "stack" else one for one in bound["tensors"]], axis, _copied
        )
    if type(source) is not View:
        return None
    if name == "roll" and (bound["dims"] or len(source.shape) == 1):
        return meanings.rolled(target, source, bound["shifts"], bound["dims"] or [0], _copied)
    if name == "flip" and source.shape:
        for axis in (axis % len(source.shape) for axis in bound["dims"]):
            source = source.cut(axis, source.shape[axis] - 1, source.shape[axis], -1)
        return [_copied(target, source)]
    if name in ("slice_scatter", "select_scatter"):
        part = _scattered(target, bound)
        return [_copied(target, source), *([_copied(part, bound["src"])] if part.size else [])]
    if name == "index_put":
        return _masked(target, source, bound)
    if name == "constant_pad_nd":
        return [_copied(target, bound["value"]), *meanings.padded(target, source, bound["pad"], "constant", _copied)]
    return meanings.padded(target, source, bound["padding"], _PADS[name], _copied) if name in _PADS else None


def _scattered(target: View, bound: dict[str, Any]) -> View:
    """The part that gets `src`. `torch.compile` writes each assignment to a slice in this way."""
    axis = bound["dim"] % len(target.shape)
    if "index" in bound:
        row = target.cut(axis, bound["index"] % target.shape[axis], 1)
        shape, strides = ((*own[:axis], *own[axis + 1 :]) for own in (row.shape, row.strides))
        return row._replace(shape=shape, strides=strides)
    places = range(target.shape[axis])[bound["start"] : bound["end"] : bound["step"]]
    return target.cut(axis, places.start, len(places), places.step)


def _masked(target: View, source: View, bound: dict[str, Any]) -> list[Assignment] | None:
    """As in ``u[mask] = 0``."""
    *skipped, mask = bound["indices"]
    if any(skipped) or type(mask) is not View or mask.type != "bool" or bound["accumulate"] or not target.type:
        return None
    if not isinstance(bound["values"], torch.Tensor):
        return None
    for _ in range(len(target.shape) - len(skipped) - len(mask.shape)):
        mask = mask.with_axis(len(mask.shape))
    number = _copied(target, bound["values"]).text
    return [Assignment(target, f"{{0}} ? {number} : {{1}}", (mask.broadcast(target.shape), source))]


class PyTorchDialect(Dialect):
    def __init__(self, framework: Framework) -> None:
        self.framework = framework

    def meaning(self, step: Step) -> list[Assignment]:
        name, bound = step.name.removesuffix("_"), _bound(step)
        each = name.removeprefix("_foreach_")
        if each != name and (arithmetic.is_known(each) or each == "zero"):
            return _for_each(step, each, bound)
        if type(step.results) is View and step.results.size:
            if (moves := _moved(name, bound, step.results)) is not None:
                return moves
            if arithmetic.is_known(name):
                return [_pointwise(step, name, bound, step.results, in_lists=frozenset())]
        raise Unfit("there is no formula for it")

    def reduction(self, step: Step) -> str | None:
        if type(step.results) is not View or len(set(step.operands)) != 1 or step.writes:
            return None
        if step.name in ("norm", "linalg_vector_norm"):
            bound = _bound(step)
            return "norm" if bound.get("ord", bound.get("p")) in (1, 2, math.inf) else None
        return (
            "norm" if step.name in ("dot", "vdot") else _REDUCTIONS.get(step.name) if len(step.operands) == 1 else None
        )

    def may_draw(self, step: Step) -> bool:
        return torch.Tag.nondeterministic_seeded in getattr(step.function, "tags", ())

    def borrow(self, address: int, size: int, ordinal: int) -> Array:
        nothing = self.framework.allocate(0, ordinal)
        storage = torch._C._construct_storage_from_data_pointer(address, nothing.owner.device, size)
        return nothing._replace(base=address, size=size, shape=(size,), owner=storage)

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with torch.no_grad(), torch._C._DisableAutocast(), torch._C.DisableTorchFunction():
            yield

    def workspace(self, step: Step) -> int | None:
        if any(word in step.name for word in _BOUND_TO_A_STREAM):
            return None
        # cuDNN takes its workspace from the allocator, like any other scratch memory.
        is_cudnn = "conv" in step.name and torch._C._get_cudnn_enabled()
        return _CUBLAS_WORKSPACE if any(word in step.name for word in _PRODUCTS) and not is_cudnn else 0
