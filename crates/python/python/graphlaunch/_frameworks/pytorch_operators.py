"""Reports the operators of a real call, and what among them a graph cannot hold."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from .._lifting import pytorch as lifting
from .._tracing import call as real
from .._tracing import obstacles, trees
from .._tracing.trace import Operand, Operator
from .patches import patched
from .pytorch_operands import IndexingByArrays

if TYPE_CHECKING:
    from .pytorch import PyTorch

_aten = torch.ops.aten
_HOST_STATE = (
    "it changes a tensor on the host",
    "Keep that on the GPU; for an optimiser, call `gl.torch.capturable(optimizer)`",
)
_HOST_RANDOM = ("it draws random numbers on the host", "Draw them on the GPU, with `device=`")
_DATA_SHAPE = "Use a mask with `torch.where`, which keeps the shape"
#: The namespaces whose kernels depend on nothing but their operands and the settings.
_KNOWN = ("aten", "prims", "c10d", "_c10d_functional")
#: Beside the pointwise ones, the operators by which constants are made. None leaves any of its results unwritten.
_EXACT = frozenset(
    """arange full zeros ones scalar_tensor eye _to_copy clone cat stack diff cumsum all any sum amax amin max min
    tril triu flip roll copy_ fill_ zero_""".split()
)


class _Schema(NamedTuple):
    name: str
    #: The positions and the names of the arguments that it changes.
    written: tuple[tuple[int, str], ...]
    is_known: bool
    #: Whether it is one of PyTorch's own that may draw random numbers, and whether it is sure to.
    is_seeded: bool
    is_random: bool
    has_data_shape: bool
    reads_data: bool


@functools.cache
def _schema(operator: Any) -> _Schema:
    arguments, tags, name = list(enumerate(operator._schema.arguments)), operator.tags, str(operator)
    written = [(place, one.name) for place, one in arguments if one.alias_info and one.alias_info.is_write]
    # These change arguments without saying so.
    if "batch_norm" in name:
        written += [(place, one.name) for place, one in arguments if one.name.startswith("running_")]
    elif operator.namespace == "c10d":
        written = [(place, one.name) for place, one in arguments]
    if torch.Tag.inplace_view in tags:
        written = []
    # Attention has the tag for its dropout, which is mostly off. The generator's offset shows the rest.
    is_random = torch.Tag.nondeterministic_seeded in tags and "attention" not in name
    has_data_shape = torch.Tag.dynamic_output_shape in tags and operator is not _aten.one_hot.default
    reads_data = torch.Tag.data_dependent_output in tags or "_linalg_check_errors" in name
    is_seeded = torch.Tag.nondeterministic_seeded in tags and operator.namespace == "aten"
    return _Schema(name, tuple(written), operator.namespace in _KNOWN, is_seeded, is_random, has_data_shape, reads_data)


@functools.cache
def _is_exact(name: str) -> bool:
    namespace, own, overload = [*name.split("."), "", ""][:3]
    operator = getattr(getattr(_aten, own, None), overload, None) if namespace == "aten" else None
    if operator is None or torch.Tag.nondeterministic_seeded in operator.tags:
        return False
    return own in _EXACT or torch.Tag.pointwise in operator.tags


def _generator_offset() -> int:
    return sum(one.get_offset() for one in torch.cuda.default_generators)


def _tensors_in(values: Any) -> list[Any]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif type(value) in (list, tuple):
            found += _tensors_in(value)
    return found


def operands_of(operator: Any, arguments: Any, keywords: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """The tensors that an operator is given, and those of them that it changes."""
    written = [arguments[at] if at < len(arguments) else keywords.get(name) for at, name in _schema(operator).written]
    return _tensors_in((*arguments, *keywords.values())), _tensors_in(written)


class Operators(TorchDispatchMode):  # type: ignore[misc]
    supports_higher_order_operators = True

    def __init__(self, framework: PyTorch, call: real.Call) -> None:
        super().__init__()
        self._framework, self.traced_call = framework, call
        self._enclosing_backward = torch._C._current_graph_task_id()
        #: The storages that the call has made on the host. They are held, so that their addresses stay their own.
        self._on_host: dict[int, Any] = {}
        #: The integer that the last operator read back, which may be for ``table[index]``.
        self._read_back: int | None = None
        #: How far PyTorch's own random operators have advanced the default generators, outside a capture.
        self.drawn = 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Hiding this from Dynamo would import it, which takes seconds."""
        return False

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Compiled code stays compiled, and its kernels are launches like Triton's."""
        return True

    def __torch_dispatch__(self, operator: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        call, keywords = self.traced_call, keywords or {}
        if call.is_paused or not hasattr(operator, "_schema") or getattr(operator, "namespace", "") == "profiler":
            return operator(*arguments, **keywords)
        schema, resident = _schema(operator), self._framework.is_resident
        tensors, changed = operands_of(operator, arguments, keywords)
        if operator is _aten._local_scalar_dense.default and resident(arguments[0]):
            if question := call.constants.question(schema.name, self._described(arguments), _is_exact):
                self._read_back = None
                return call.read_constant(question, lambda: operator(*arguments))
        self._inspect(operator, schema, arguments, keywords, tensors, changed)
        if not schema.is_known:
            call.extension = schema.name
        given = (
            self._described(_without_seeds(schema, arguments)),
            tuple([(name, self._described(one)) for name, one in keywords.items()]),
        )
        writes = tuple([one.storage for one in map(self._described, changed) if type(one) is Operand])
        bases = {tensor.untyped_storage().data_ptr() for tensor in tensors if tensor.layout is torch.strided}
        function = _fit_for_capture(operator, schema, arguments, resident) if call.is_capturing else operator
        journal = call.journal if call.is_capturing else None
        start = journal.now() if journal else (0, 0)
        is_counted = schema.is_seeded and not call.is_capturing and all(map(lifting.is_plain, tensors))
        offset = _generator_offset() if is_counted else None
        with call.launching() if schema.is_known else contextlib.nullcontext():
            result = function(*arguments, **keywords)
        self.drawn += 0 if offset is None else _generator_offset() - offset
        if operator is _aten.lift_fresh.default:
            bases = set()
        if operator is _aten._local_scalar_dense.default and resident(arguments[0]) and type(result) is int:
            self._read_back = result if arguments[0].dim() == 0 else None
        made = self._described(_without_seeds(schema, result), bases)
        call.trace.operators.append(Operator(schema.name, *given, made, writes, obstacles.here()))
        if journal is not None:
            made_call = lifting.Called(operator, function, arguments, keywords, result, tensors, changed, start)
            lifting.note(journal, self._framework, made_call, call.trace.operators[-1].site)
        return result

    def _described(self, value: Any, bases: set[int] | None = None) -> Any:
        """`bases` is given for a result, and has the storages that it may be a view of."""
        if type(value) in (list, tuple):
            return tuple([self._described(part, bases) for part in value])
        if type(value) in trees.ATOMS:
            return trees.comparable(value)
        if not isinstance(value, torch.Tensor):
            if isinstance(value, torch.Generator):
                return value._cdata
            return (
                str(type(value))
                if isinstance(value, (torch.ScriptObject, torch.UntypedStorage))
                else trees.comparable(value)
            )
        if array := self._framework.describe(value):
            return self.traced_call.operand(array, is_new=bases is not None and array.base not in bases)
        if value.layout is torch.strided and bases is not None and value.untyped_storage().data_ptr() not in bases:
            self._on_host[value.untyped_storage().data_ptr()] = value.untyped_storage()
        is_number = bases is None and value.device.type == "cpu" and value.layout is torch.strided and value.dim() == 0
        return trees.comparable(value.item()) if is_number else (tuple(value.shape), value.dtype)

    def _inspect(
        self, operator: Any, schema: _Schema, arguments: Any, keywords: Any, tensors: Any, changed: Any
    ) -> None:
        call, resident = self.traced_call, self._framework.is_resident
        read_back, self._read_back = self._read_back, None
        if operator is _aten.select.int and arguments[2] == read_back and type(call) is real.Call:
            call.obstacles.pop()
            call.indexes_by_array = True
        here = [tensor for tensor in tensors if resident(tensor)]
        device = keywords.get("device")
        leaves = device is not None and not self._framework.is_resident_device(device)
        is_on_gpu = bool(here) if device is None else not leaves
        if here and (schema.reads_data or (leaves and operator is _aten._to_copy.default)):
            call.obstruct(*obstacles.READS_BACK)
        elif here and schema.has_data_shape and _needs_data(operator, arguments, keywords):
            call.obstruct(f"`{schema.name}` reads data back to learn a shape", _DATA_SHAPE)
        elif "index_put" in schema.name and here and _needs_data(operator, arguments, keywords):
            call.obstruct("assigning through a mask reads it back", _DATA_SHAPE)
        elif operator is _aten.lift_fresh.default and here and here[0].numel() and self._framework.copies_constants:
            call.obstruct(*obstacles.COPIES_FROM_HOST)
        elif any(tensor.layout is not torch.strided or tensor.is_nested for tensor in here):
            call.obstruct("it uses a sparse or nested tensor", "Do that work in a `@gl.eager` function")
        for tensor in tensors:
            if resident(tensor) or tensor.is_meta or tensor.layout is not torch.strided or not tensor.numel():
                continue
            if any(tensor is one for one in changed):
                if here:
                    call.obstruct(*obstacles.READS_BACK)
                elif tensor.untyped_storage().data_ptr() not in self._on_host:
                    call.obstruct(*_HOST_STATE)
            elif is_on_gpu and (tensor.dim() or operator is _aten._to_copy.default):
                call.obstruct(*obstacles.COPIES_FROM_HOST)
        if schema.is_random:
            call.draws = call.draws or is_on_gpu
            if not is_on_gpu and not self._framework.is_resident_device(device or torch.device("cpu")):
                call.obstruct(*_HOST_RANDOM)
        for value in (*arguments, *keywords.values()):
            if torch.Generator in type(value).__mro__ and all(value._cdata != one._cdata for one in call.generators):
                call.generators.append(value)
        if "_fft_" in schema.name and here and here[0].is_cuda:
            plans = _plans_of(here[0].get_device())
            call.dependencies[plans] = plans()
        is_backward = torch._C._current_graph_task_id() not in (-1, self._enclosing_backward)
        if is_backward and not torch._C._autograd._get_current_graph_task_keep_graph():
            call.has_differentiated = True


@functools.cache
def _hidden_from_dynamo() -> type[Operators]:
    return type("Operators", (Operators,), {"__torch_dispatch__": torch.compiler.disable(Operators.__torch_dispatch__)})


def _without_seeds(schema: _Schema, values: Any) -> Any:
    """Attention passes its dropout's seed on the host in eager code, and on the GPU in a capture."""
    if "attention" not in schema.name or type(values) not in (list, tuple):
        return values
    is_seed = [isinstance(one, torch.Tensor) and not one.dim() and not one.is_floating_point() for one in values]
    return [None if skips else one for one, skips in zip(values, is_seed, strict=True)]


def _is_number(value: Any, resident: Any) -> bool:
    """As in ``u[0] = 0``, where PyTorch would copy the number from the host."""
    return isinstance(value, torch.Tensor) and value.dim() == 0 and not resident(value)


def _fit_for_capture(operator: Any, schema: _Schema, arguments: Any, resident: Any) -> Any:
    """The operator, or a function that does the same without copying a number from the host."""

    def fill(target: Any, number: Any, *_: Any) -> Any:
        return target.fill_(number.to(target.dtype).item())

    def put(target: Any, indices: Any, number: Any, *more: Any, **keywords: Any) -> Any:
        value = torch.full((), number.item(), dtype=number.dtype, device=target.device)
        return operator(target, indices, value, *more, **keywords)

    if operator is _aten.copy_.default and _is_number(arguments[1], resident):
        return fill
    if "index_put" in schema.name and _is_number(arguments[2], resident):
        # Through a mask, PyTorch fills without reading the mask back only while the number is on the host.
        has_mask = any(index is not None and index.dtype in (torch.bool, torch.uint8) for index in arguments[1])
        return operator if has_mask else put
    return operator


def _needs_data(operator: Any, arguments: Any, keywords: Any) -> bool:
    if "index_put" in str(operator) or operator is _aten.index.Tensor:
        masks = [index for index in arguments[1] if index is not None and index.dtype in (torch.bool, torch.uint8)]
        # One number through one mask is `masked_fill_`.
        is_fill = len(arguments) > 2 and arguments[2].device.type == "cpu" and arguments[2].numel() == 1
        return bool(masks) and not (is_fill and sum(index is not None for index in arguments[1]) == 1)
    return keywords.get("output_size") is None


_plan_evictions = 0


@functools.cache
def _plans_of(ordinal: int) -> Any:
    """A function whose answer changes if cuFFT's plans may have been freed. PyTorch lets no one else hold them."""

    def counting(function: Any) -> Any:
        def call(*arguments: Any) -> Any:
            global _plan_evictions
            _plan_evictions += 1
            return function(*arguments)

        return call

    for name in ("_cufft_clear_plan_cache", "_cufft_set_plan_cache_max_size"):
        setattr(torch, name, counting(getattr(torch, name)))
    cache = torch.backends.cuda.cufft_plan_cache[ordinal]
    # A full cache evicts a plan for each new one.
    return lambda: _plan_evictions if cache.size < cache.max_size else object()


@contextlib.contextmanager
def watching(framework: PyTorch, call: real.Call) -> Iterator[None]:
    def as_if_eager(function: Any) -> Any:
        return lambda: function() and not real.is_inside_call()

    before = None if call.is_capturing else _generator_offset()
    operators = (_hidden_from_dynamo() if "torch._dynamo" in sys.modules else Operators)(framework, call)
    with contextlib.ExitStack() as stack:
        # Autocast would hand the call copies of weights that an earlier one made, or keep this one's.
        torch.clear_autocast_cache()
        stack.callback(torch.clear_autocast_cache)
        # Some libraries take another path, with other bits, when they see a capture.
        stack.enter_context(patched(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", as_if_eager))
        stack.enter_context(operators)
        if call.indexes_by_array:
            stack.enter_context(IndexingByArrays())
        yield
    if before is not None and (drawn := _generator_offset() - before):
        call.draws, call.draws_unseen = True, drawn != operators.drawn
