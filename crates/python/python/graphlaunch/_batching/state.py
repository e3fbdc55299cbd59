"""All that a step function can reach in Python, at one moment.

A replay runs no Python. So it can stand for a step only if the step leaves Python's side as it found it, and that
is learnt by comparing two of these.
"""

from __future__ import annotations

import collections
import dis
import functools
import gc
import io
import itertools
import logging
import operator
import random
import sys
import sysconfig
import threading
import types
import weakref
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .. import _frameworks
from .._executable import Executable
from .._frameworks import Array

#: The globals and classes of these and of the standard library are not followed. The objects that they make are.
_LIBRARIES = {"graphlaunch", "torch", "triton", "cupy", "cupyx", "cupy_backends", "numpy", "scipy"}
_STANDARD_FOLDER = sysconfig.get_path("stdlib")
_MADE_AT_RUN_TIME = 1 << 9
_ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})
#: These change by themselves, and lead to much that a step has nothing to do with.
_AMBIENT = (logging.Logger, threading.Thread, io.IOBase)
_MOST_OBJECTS = 200_000
#: A larger array on the host is sampled.
_MOST_HASHED = 64 << 20
_ABSENT = object()


def is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names or package not in sys.modules:
        return package in _LIBRARIES
    # The user's own `wave.py` is not the standard library's.
    return (getattr(sys.modules[package], "__file__", None) or _STANDARD_FOLDER).startswith(_STANDARD_FOLDER)


class _Plain:
    """A class with no fields but its attributes."""


class _Identity:
    """Equal to another only for the very same object, which it keeps alive."""

    __slots__ = ("held",)

    def __init__(self, held: object) -> None:
        self.held = held

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and self.held is other.held


class State:
    """Each thing has a path, such as ``self.fields['u']``, which is the same in two states of the same form."""

    def __init__(self, roots: dict[str, object]) -> None:
        #: What can be compared of each thing, the arrays on a GPU apart.
        self.values: dict[str, object] = {}
        self.arrays: dict[str, Array] = {}
        #: PyTorch's generators on a GPU, which a replay can advance.
        self.generators: list[Any] = []
        #: Why no comparison can show that the step repeats itself, if that is so.
        self.obstacle: str | None = None
        self._undo: list[Callable[[], object]] = []
        self._frameworks = _frameworks.imported()
        self._seen: dict[int, tuple[str, object]] = {}
        self._seen_names: set[tuple[int, str]] = set()
        self._waiting = collections.deque((roots | _host_generators(self._frameworks)).items())
        while self._waiting and self.obstacle is None:
            path, thing = self._waiting.popleft()
            try:
                self._visit(path, thing)
            except Exception as error:
                self.obstacle = f"`{path}` cannot be examined ({type(error).__name__}: {error})"

    def restore(self) -> None:
        """Binds every variable, attribute and item as it was. The contents of arrays stay as they are."""
        for undo in self._undo:
            undo()

    def blocks(self) -> dict[int, Array]:
        """An array in each block of memory, by the block's address."""
        return {array.base: array for array in self.arrays.values()}

    def _add(self, path: str, thing: object) -> None:
        self._waiting.append((path, thing))

    def _visit(self, path: str, thing: Any) -> None:
        if path in self.values:
            path = f"{path} ({len(self.values)})"
        if type(thing) in _ATOMS or isinstance(thing, np.generic):
            self.values[path] = (type(thing), thing)
        elif len(self.values) > _MOST_OBJECTS:
            self.obstacle = f"it can reach more than {_MOST_OBJECTS} objects, such as `{path}`; give it less"
        elif any(isinstance(thing, framework.array_type) for framework in self._frameworks):
            self._visit_array(path, thing)
        elif id(thing) in self._seen:
            self.values[path] = self._seen[id(thing)][0]
        else:
            self._seen[id(thing)] = (path, thing)
            self.values[path] = (type(thing), self._open(path, thing))

    def _visit_array(self, path: str, thing: Any) -> None:
        framework = next(framework for framework in self._frameworks if isinstance(thing, framework.array_type))
        array, is_tensor = framework.describe(thing), hasattr(thing, "grad_fn")
        if array is None:
            self.values[path] = _tensor_elsewhere(thing)
        elif 0 in array.shape:
            self.values[path] = (array.shape, array.dtype)
        else:
            # A replay cannot extend autograd's record, so a step that does so must not look periodic.
            self.values[path] = is_tensor and (thing.requires_grad, _Identity(thing.grad_fn))
            self.arrays[path] = array
        if is_tensor and array is not None:
            self._undo.append(functools.partial(_put_back_memory, thing, array))
        if is_tensor and thing.is_leaf and thing.requires_grad:
            self._undo.append(functools.partial(setattr, thing, "grad", thing.grad))
            self._add(f"{path}.grad", thing.grad)

    def _open(self, path: str, thing: Any) -> object:
        """Adds what `thing` holds, and gives what else there is to compare of it."""
        if type(thing) in weakref.ProxyTypes or type(thing) is weakref.ref:
            self._add(path, thing() if type(thing) is weakref.ref else thing.__repr__.__self__)
            return None
        if isinstance(thing, Executable):
            self.obstacle = f"`{path}` is a compiled graph; record the loop around its steps with `Graph.repeat`"
        elif any(framework.stream_handle(thing) for framework in self._frameworks):
            self.obstacle = f"`{path}` is a stream, whose work could escape a capture; use `Graph.capture` for that"
        elif isinstance(thing, types.FunctionType):
            return self._open_function(path, thing)
        elif isinstance(thing, (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType)):
            self._add("self" if path == "step" else f"{path}.__self__", thing.__self__)
            self._add(f"{path}.__func__", getattr(thing, "__func__", None))
            return getattr(thing, "__name__", None)
        elif isinstance(thing, (staticmethod, classmethod)):
            self._add(path, thing.__func__)
        elif isinstance(thing, property):
            self._add(path, (thing.fget, thing.fset))
        elif isinstance(thing, type):
            self._open_class(thing)
        elif isinstance(thing, types.ModuleType):
            code = (type, types.FunctionType, types.ModuleType)
            data = [name for name, held in vars(thing).items() if name[:2] != "__" and not isinstance(held, code)]
            self._follow_names(vars(thing), data)
        elif not isinstance(thing, _AMBIENT):
            self._open_attributes(path, thing)
            return self._open_contents(path, thing)
        return _Identity(thing)

    def _open_function(self, path: str, function: types.FunctionType) -> object:
        names, modules = _names_in(function.__code__)
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if (id(cell), "") in self._seen_names:
                continue
            self._seen_names.add((id(cell), ""))
            try:
                held = cell.cell_contents
            except ValueError:
                continue
            self._undo.append(functools.partial(setattr, cell, "cell_contents", held))
            self._add_named(name, held, names)
        self._add(f"{path}.__defaults__", (function.__defaults__, function.__kwdefaults__))
        self._open_mapping(path, vars(function), is_attributes=True)
        self._follow_names(function.__globals__, names)
        for module in filter(None, map(sys.modules.get, modules)):
            self._follow_names(vars(module), names)
        return function.__code__

    def _add_named(self, path: str, thing: object, names: list[str]) -> None:
        if isinstance(thing, types.ModuleType):
            self._follow_names(vars(thing), names)
        else:
            self._add(path, thing)

    def _follow_names(self, namespace: dict[str, Any], names: list[str]) -> None:
        module = namespace.get("__name__") or ""
        if is_library(module):
            return
        for name in names:
            held = namespace.get(name, _ABSENT)
            # Other functions may name other things in a module, so only a cycle of modules is cut.
            key = (id(namespace), f"{name} {id(names)}" if isinstance(held, types.ModuleType) else name)
            if held is not _ABSENT and key not in self._seen_names:
                self._seen_names.add(key)
                self._undo.append(functools.partial(namespace.__setitem__, name, held))
                self._add_named(name if module in ("", "__main__") else f"{module}.{name}", held, names)

    def _open_class(self, kind: type) -> None:
        # A class from `exec` says that it is built in.
        if is_library(kind.__module__) and not (kind.__module__ == "builtins" and kind.__flags__ & _MADE_AT_RUN_TIME):
            return
        for name, held in vars(kind).items():
            if name[:2] != "__" or isinstance(held, types.FunctionType):
                self._undo.append(functools.partial(_put_back_attribute, kind, name, held))
                self._add(f"{kind.__name__}.{name}", held)
        for base in kind.__bases__:
            self._add(base.__name__, base)

    def _open_attributes(self, path: str, thing: object) -> None:
        kind = type(thing)
        if kind in (list, tuple, dict):
            return
        if id(kind) not in self._seen:
            self._add(kind.__name__, kind)
        # Not `getattr`, which could run the object's own code.
        for base in kind.__mro__:
            for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
                if isinstance(slot, types.MemberDescriptorType):
                    try:
                        held = slot.__get__(thing)
                    except AttributeError:
                        continue
                    self._undo.append(functools.partial(slot.__set__, thing, held))
                    self._add(f"{path}.{name}", held)
        try:
            attributes = object.__getattribute__(thing, "__dict__")
        except (AttributeError, TypeError):
            return
        if isinstance(attributes, dict):
            self._open_mapping(path, attributes, is_attributes=True)

    def _open_mapping(self, path: str, mapping: dict[Any, Any], *, is_attributes: bool = False) -> object:
        items = list(mapping.items())
        self._undo.append(functools.partial(_put_back_items, mapping, items))
        if not is_attributes and _ATOMS.issuperset(map(type, itertools.chain.from_iterable(items))):
            return items
        for position, (key, held) in enumerate(items):
            if type(key) in _ATOMS:
                self._add(f"{path}.{key}" if is_attributes else f"{path}[{key!r}]", held)
            else:
                self._add(f"{path}[key {position}]", key)
                self._add(f"{path}[value {position}]", held)
        return len(items)

    def _open_contents(self, path: str, thing: Any) -> object:
        if isinstance(thing, dict):
            return self._open_mapping(path, thing)
        if isinstance(thing, (list, tuple, set, frozenset, collections.deque)):
            return self._open_collection(path, thing)
        if isinstance(thing, functools.partial):
            self._add(f"{path}.func", thing.func)
            self._add(f"{path}.args", (thing.args, thing.keywords))
            return None
        if isinstance(thing, np.ndarray):
            return self._open_collection(path, list(thing.flat)) if thing.dtype == object else _digest(thing)
        if isinstance(thing, (slice, itertools.count)):
            return repr(thing)
        if isinstance(thing, Iterator):
            if hasattr(thing, "__length_hint__"):
                return operator.length_hint(thing)
            self.obstacle = f"`{path}` is an iterator, and whether a step advances it cannot be seen"
        if (position := self._position_of_generator(thing)) is not None:
            return position
        try:
            return zlib.crc32(memoryview(thing))
        except (TypeError, ValueError, BufferError):
            pass
        if isinstance(thing, types.SimpleNamespace) or all(map(_is_written_in_python, type(thing).__mro__)):
            return None
        # Of an extension's object, only what it shows the cycle collector can be seen.
        self._add(f"{path}'s contents", tuple(gc.get_referents(thing)))
        return _Identity(thing)

    def _open_collection(self, path: str, collection: Any) -> object:
        items = list(collection)
        if not isinstance(collection, (tuple, frozenset)):
            self._undo.append(functools.partial(_put_back_elements, collection, items))
        if _ATOMS.issuperset(map(type, items)):
            return items
        for position, held in enumerate(items):
            self._add(f"{path}[{position}]", held)
        return len(items)

    def _position_of_generator(self, thing: Any) -> object:
        if isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom):
            return thing.getstate()
        if isinstance(thing, np.random.RandomState):
            return _comparable(thing.get_state(legacy=False))
        if isinstance(thing, (np.random.Generator, np.random.BitGenerator)):
            return _comparable((thing.bit_generator if isinstance(thing, np.random.Generator) else thing).state)
        if not isinstance(thing, getattr(sys.modules.get("torch"), "Generator", ())):
            return None
        if thing.device.type == "cpu":
            return _digest(thing.get_state().numpy())
        self.generators.append(thing)
        return _Identity(thing)


def _host_generators(frameworks: list[_frameworks.Framework]) -> dict[str, object]:
    shared: dict[str, object] = {"random": random.random.__self__, "numpy.random": np.random.random.__self__}  # type: ignore[attr-defined]
    for framework in frameworks:
        shared |= framework.host_state()
    return shared


@functools.lru_cache(maxsize=4096)
def _names_in(code: types.CodeType) -> tuple[list[str], list[str]]:
    """The names that `code` and the functions inside it may look up, and the modules that they import."""
    names = [*code.co_names, *(text for text in code.co_consts if isinstance(text, str) and text.isidentifier())]
    modules = [step.argval for step in dis.get_instructions(code) if step.opname == "IMPORT_NAME"]
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            names, modules = names + _names_in(inner)[0], modules + _names_in(inner)[1]
    return list(dict.fromkeys(names)), modules


def _is_written_in_python(kind: type) -> bool:
    if kind is object or "__slots__" in vars(kind):
        return True
    return bool(kind.__flags__ & _MADE_AT_RUN_TIME) and kind.__basicsize__ <= _Plain.__basicsize__


def _digest(array: np.ndarray[Any, Any]) -> object:
    sample = array if array.nbytes <= _MOST_HASHED else array.flat[:: array.nbytes // (_MOST_HASHED >> 6) | 1]
    return array.shape, array.dtype, zlib.crc32(sample.tobytes())


def _comparable(state: Any) -> object:
    if isinstance(state, dict):
        return [_comparable(part) for part in state.values()]
    return _digest(state) if isinstance(state, np.ndarray) else state


def _tensor_elsewhere(tensor: Any) -> object:
    """What can be compared of a tensor on the host, or of a sparse one."""
    try:
        return _digest(tensor.detach().numpy())
    except (TypeError, RuntimeError):
        return _Identity(tensor), None if tensor.is_inference() else tensor._version


def _put_back_memory(tensor: Any, array: Array) -> None:
    if tensor.data_ptr() != array.base + array.offset:
        tensor.data = array.owner


def _put_back_attribute(kind: type, name: str, held: object) -> None:
    if vars(kind).get(name) is not held:
        setattr(kind, name, held)


def _put_back_items(mapping: dict[Any, Any], items: list[tuple[Any, Any]]) -> None:
    if len(mapping) != len(items) or any(now[0] is not was[0] for now, was in zip(mapping.items(), items, strict=True)):
        mapping.clear()
    for key, held in items:
        if mapping.get(key, _ABSENT) is not held:
            mapping[key] = held


def _put_back_elements(collection: Any, items: list[Any]) -> None:
    if len(collection) != len(items) or any(map(operator.is_not, collection, items)):
        collection.clear()
        (collection.update if isinstance(collection, set) else collection.extend)(items)
