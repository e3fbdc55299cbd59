"""The names of a function's inputs and outputs."""

from __future__ import annotations

import dataclasses
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from .._errors import InputError

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


def _parts(value: Any) -> list[tuple[str, Any]] | None:
    """What a container holds, by key, field or position."""
    if isinstance(value, Mapping):
        return [(str(key), part) for key, part in value.items()]
    if isinstance(value, tuple | list):
        return list(zip(getattr(value, "_fields", map(str, range(len(value)))), value, strict=True))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def _leaves(value: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Any]]:
    parts = _parts(value)
    if parts is None:
        yield re.sub(r"[^\w.]+", "_", "_".join(path)), value
    for key, part in parts or ():
        yield from _leaves(part, (*path, key))


def _unique(leaves: list[tuple[str, Any]]) -> dict[str, Any]:
    named: dict[str, Any] = {}
    for name, leaf in leaves:
        if name in named:
            raise InputError(f"two tensors would both be called `{name}`; give them other keys")
        named[name] = leaf
    return named


def arguments_of(example_inputs: Any) -> Arguments:
    if isinstance(example_inputs, Mapping):
        return (), dict(example_inputs)
    return (tuple(example_inputs) if isinstance(example_inputs, tuple | list) else (example_inputs,)), {}


def _parameter_names(fn: Any, count: int) -> list[str]:
    # torch.compile wraps a module in another, whose `forward` takes anything.
    module = getattr(fn, "_orig_mod", fn)
    try:
        parameters = list(inspect.signature(getattr(module, "forward", module)).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [one.name for one in parameters if one.kind in (one.POSITIONAL_ONLY, one.POSITIONAL_OR_KEYWORD)]
    return names[:count] + ["input" if count == 1 else f"input_{number}" for number in range(len(names), count)]


def inputs_of(fn: Any, arguments: Arguments, kind: type) -> dict[str, Any]:
    """The leaves of this kind among the arguments, by name."""
    positional, keywords = arguments
    given = [*zip(_parameter_names(fn, len(positional)), positional, strict=True), *keywords.items()]
    leaves = (leaf for name, value in given for leaf in _leaves(value, (name,)))
    return _unique([(name, leaf) for name, leaf in leaves if isinstance(leaf, kind)])


def replaced(value: Any, kind: type, replacement: Callable[[], Any]) -> Any:
    """`value` with a replacement for each leaf of this kind, in the order of `inputs_of`."""
    if isinstance(value, kind):
        return replacement()
    if not any(isinstance(leaf, kind) for _, leaf in _leaves(value, ())):
        return value
    parts = [replaced(part, kind, replacement) for _, part in _parts(value) or ()]
    if isinstance(value, Mapping):
        return dict(zip(value, parts, strict=True))
    if isinstance(value, tuple | list):
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    fields = (field.name for field in dataclasses.fields(value))
    return dataclasses.replace(value, **dict(zip(fields, parts, strict=True)))


def outputs_of(result: Any, kind: type) -> dict[str, Any]:
    """The leaves of a function's result by name. All must be of this kind, or None."""
    has_keys = _parts(result) is not None and (not isinstance(result, tuple | list) or hasattr(result, "_fields"))
    leaves = [(name, leaf) for name, leaf in _leaves(result, () if has_keys else ("output",)) if leaf is not None]
    for name, leaf in leaves:
        if not isinstance(leaf, kind):
            raise InputError(
                f"the result's `{name}` is a {type(leaf).__name__}, and a file's outputs are tensors; "
                "export a function that returns only those"
            )
    if not leaves:
        raise InputError("the function returns no tensor, so a file would have no output")
    return _unique(leaves)
