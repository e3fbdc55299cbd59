"""Arguments and results as a structure and a list of leaves.

An object is taken apart and rebuilt past its own constructor, properties and item methods, which have had their effect.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import enum
import functools
import operator
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .. import _frameworks
from .obstacles import package_of

#: A name in an object's dictionary, or one of its `__slots__`.
Attribute = str | types.MemberDescriptorType
#: A leaf is `None`. Anything else is its type, its keys, its attributes, and the structure of each part.
Structure = tuple[type, tuple[Any, ...], tuple[Attribute, ...], tuple[Any, ...]] | None
#: Says whether a container or an object is taken apart, or is a leaf.
Opens = Callable[[Any], bool]

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
_BASES = (object, dict, collections.OrderedDict, types.SimpleNamespace)
_MADE_AT_RUN_TIME = 1 << 9


class _Plain:
    """A class with no fields but its attributes."""


class Identity:
    """Equal to another only for the very same object, which it keeps alive."""

    __slots__ = ("held",)

    def __init__(self, held: object) -> None:
        self.held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and self.held is other.held

    def __hash__(self) -> int:
        return id(self.held)

    def __repr__(self) -> str:
        return f"<{type(self.held).__name__} at {id(self.held):#x}>"


def comparable(leaf: Any) -> object:
    """A hashable stand-in, which tells 1 from 1.0 and 0.0 from -0.0."""
    kind = type(leaf)
    if kind is float or kind is complex or kind is slice or issubclass(kind, np.generic):
        return kind, repr(leaf)
    if kind in ATOMS or issubclass(kind, np.dtype) or (kind.__module__, kind.__name__) == ("torch", "device"):
        return kind, leaf
    return Identity(leaf)


def is_written_in_python(kind: type) -> bool:
    def has_no_hidden_fields(base: type) -> bool:
        if base in _BASES or "__slots__" in vars(base):
            return True
        widest = max(parent.__basicsize__ for parent in base.__bases__) - object.__basicsize__
        return bool(base.__flags__ & _MADE_AT_RUN_TIME) and base.__basicsize__ <= _Plain.__basicsize__ + widest

    return all(map(has_no_hidden_fields, kind.__mro__))


@functools.lru_cache(maxsize=1024)
def can_be_rebuilt(kind: type) -> bool:
    is_array = any(issubclass(kind, own.array_type) for own in _frameworks.imported())
    if is_array or package_of(kind.__module__) in ("graphlaunch", "numba"):
        return False
    is_active = any("__call__" in vars(base) or "__del__" in vars(base) for base in kind.__mro__)
    return kind is not object and not is_active and not issubclass(kind, enum.Enum) and is_written_in_python(kind)


def is_record(kind: type) -> bool:
    """Whether objects of this class are made to carry values, as a batch is."""
    return dataclasses.is_dataclass(kind) or issubclass(kind, (Mapping, types.SimpleNamespace))


@functools.lru_cache(maxsize=1024)
def slots_of(kind: type) -> tuple[types.MemberDescriptorType, ...]:
    members = [member for base in kind.__mro__ if "__slots__" in vars(base) for member in vars(base).values()]
    slots = [one for one in members if isinstance(one, types.MemberDescriptorType) and issubclass(kind, one.__objclass__)]
    return tuple(dict.fromkeys(slots))


@functools.lru_cache(maxsize=1024)
def native_base(kind: type) -> Any:
    """The class whose methods reach an object's own storage."""
    natives = (base for base in kind.__mro__ if getattr(vars(base).get("__new__"), "__self__", None) is base)
    return collections.OrderedDict if issubclass(kind, collections.OrderedDict) else next(natives)


def _attributes_of(thing: Any) -> dict[Attribute, Any]:
    kind: Any = type(thing)
    attributes: dict[Attribute, Any] = {}
    for member in slots_of(kind):
        with contextlib.suppress(AttributeError):
            attributes[member] = member.__get__(thing)
    return attributes | _dictionary_of(thing) if kind.__dictoffset__ else attributes


def _dictionary_of(thing: Any) -> Any:
    return object.__getattribute__(thing, "__dict__")


def flatten(tree: Any, leaves: list[Any], opens: Opens, within: tuple[int, ...] = ()) -> Structure:
    """Appends the leaves, and gives the structure."""
    kind = type(tree)
    keys: tuple[Any, ...] = ()
    names: tuple[Attribute, ...] = ()
    if kind is tuple:
        parts = tree
    elif issubclass(kind, tuple):
        parts = list(tuple.__iter__(tree))
        if kind.__dictoffset__ and id(tree) not in within and (fields := _dictionary_of(tree)):
            within = (*within, id(tree))
            keys, names, parts = tuple(range(len(parts))), tuple(fields), [*parts, *fields.values()]
    elif (kind is list or kind is dict or can_be_rebuilt(kind)) and opens(tree) and id(tree) not in within:  # type: ignore[arg-type]
        within = (*within, id(tree))
        if kind is list:
            parts = tree
        elif kind is dict:
            keys, parts = tuple(tree), tree.values()
        else:
            items = dict(native_base(kind).items(tree)) if issubclass(kind, dict) else {}
            fields = _attributes_of(tree)
            keys, names, parts = tuple(items), tuple(fields), [*items.values(), *fields.values()]
    else:
        leaves.append(tree)
        return None
    return kind, keys, names, tuple([flatten(part, leaves, opens, within) for part in parts]) if parts else ()


def unflatten(structure: Structure, leaves: Iterator[Any]) -> Any:
    if structure is None:
        return next(leaves)
    kind, keys, names, inner = structure
    parts = [next(leaves) if part is None else unflatten(part, leaves) for part in inner]
    if kind is list:
        return parts
    if kind is tuple:
        return tuple(parts)
    if kind is dict:
        return dict(zip(keys, parts, strict=True))
    base, count = native_base(kind), len(parts) - len(names)
    if issubclass(kind, tuple):
        tree = base.__new__(kind, parts[:count])
    else:
        tree = base.__new__(kind)
        for key, part in zip(keys, parts, strict=False):
            base.__setitem__(tree, key, part)
    dictionary = _dictionary_of(tree) if kind.__dictoffset__ else {}
    for name, part in zip(names, parts[count:], strict=True):
        if isinstance(name, str):
            dictionary[name] = part
        else:
            name.__set__(tree, part)
    return tree


def builder_of(structure: Structure) -> Callable[[list[Any]], Any]:
    """`unflatten` for many lists of leaves. It is several times quicker for plain tuples, which most results are."""

    def build(structure: Structure, first: int) -> tuple[Callable[[list[Any]], Any], int]:
        if structure is None:
            return operator.itemgetter(first), first + 1
        kind, _, _, inner = structure
        if kind is tuple and not any(inner):
            some = slice(first, first + len(inner))
            return lambda leaves: tuple(leaves[some]), some.stop
        if kind is tuple and len(inner) == 2:
            left, middle = build(inner[0], first)
            right, end = build(inner[1], middle)
            return lambda leaves: (left(leaves), right(leaves)), end
        count = sum(1 for _ in paths(structure, ""))
        return lambda leaves: unflatten(structure, iter(leaves[first:])), first + count

    return build(structure, 0)[0]


def paths(structure: Structure, root: str) -> Iterator[str]:
    """How Python would spell each leaf."""
    if structure is None:
        yield root
        return
    _, keys, names, inner = structure
    steps = [f"[{key!r}]" for key in keys] + [f".{getattr(name, '__name__', name)}" for name in names]
    for position, part in enumerate(inner):
        yield from paths(part, root + (steps[position] if steps else f"[{position}]"))
