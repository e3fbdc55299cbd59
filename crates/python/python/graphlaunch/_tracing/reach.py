"""The guards: all that a call reached in Python, as it was at one moment.

The walk starts from the function, its arguments and the globals of the code that ran. It follows only attributes that
this code names, so it stays small, and a change to anything else costs no recording. It refuses nothing: what it cannot
see is left to the comparison of traces, and to audits.
"""

from __future__ import annotations

import collections
import contextvars
import ctypes
import dis
import functools
import gc
import io
import itertools
import logging
import operator
import sys
import threading
import types
import weakref
from collections.abc import Callable, Collection, Iterable
from typing import Any, NamedTuple

import numpy as np

from .. import _frameworks, _native
from .._frameworks import Array
from .digests import digest_of_array, position_of, progress_of
from .obstacles import Site, is_extension, is_infrastructure, is_users, is_users_module, package_of
from .slots import ABSENT, ClassAttribute, Element, Entry, Field, Member, Memory, Slot
from .trees import ATOMS, is_written_in_python, slots_of

#: Each function that ran, as its code and its globals, by their identities.
Codes = dict[tuple[int, int], tuple[types.CodeType, dict[str, Any]]]

#: Compilers keep caches that change by themselves, and lead to much that a call has nothing to do with.
_CLOSED_PACKAGES = frozenset({"graphlaunch", "triton", "numba", "numba_cuda", "llvmlite", "cuda"})
#: So do CuPy's ufuncs and kernels, whenever any code calls one with other types.
_CLOSED_MODULES = frozenset({"cupy._core._kernel", "cupy._core._reduction"})
_CLOSED_TYPES = (logging.Logger, io.IOBase, types.CodeType, types.FrameType, type(threading.Lock()))
#: Code that uses one of these may reach an attribute that it does not name.
_REFLECTION = frozenset("getattr setattr vars __dict__ globals attrgetter eval exec __getattribute__".split())
#: Of a larger container only the length is guarded.
_MOST_ITEMS = 20_000
_MADE_AT_RUN_TIME = 1 << 9
#: The path of the guards that belong to no one variable.
LAYOUT = "an array's layout or autograd record"


class Change(NamedTuple):
    path: str
    #: The place and its former value, if a replay could bind it.
    slot: Slot | None = None
    old: Any = None


class Snapshot:
    """`moving` has the places that are left out, since they are passed to each replay like arguments."""

    def __init__(self, roots: dict[str, object], codes: Codes, moving: Collection[object] = ()) -> None:
        self.codes, self._moving, self._roots = codes, moving, _identities(roots)
        self._frameworks = _frameworks.imported()
        #: Those, and the user's functions that the walk came to.
        self.functions = dict(codes)
        # A hook that autograd's thread runs is found only by the walk, and brings names of its own.
        while True:
            count = len(self.functions)
            self._walk(roots)
            if len(self.functions) == count:
                break
        self._gather_guards()

    def holds(self) -> bool:
        """Whether all is as it was."""
        if self._guards.hold():
            return True
        if self.changes():
            return False
        self._gather_guards()
        return True

    def can_stand_for(self, roots: dict[str, object], codes: Codes, moving: Collection[object]) -> bool:
        """Whether a new walk would find no more than this one did."""
        is_wide_enough = (self._roots, self._moving) == (_identities(roots), moving) and codes.keys() <= self.codes.keys()
        return is_wide_enough and self._frameworks == _frameworks.imported() and self._guards.hold()

    def changes(self) -> list[Change]:
        changes = [Change(slot.path, slot, old) for slot, old in self._slots if not slot.holds(old)]
        changes += [Change(path) for path, container, size in self._sizes if len(container) != size]
        for prefix, namespace, keys, names in self._namespaces:
            added = [key for key in namespace.keys() - keys if names is None or key in names]
            changes += [Change(f"{prefix}{key}") for key in added if (id(namespace), key) not in self._moving]
        for path, *probe in self._probes:
            if not _native.Guards([tuple(probe)]).hold():
                changes.append(Change(path))
        return changes

    def restore(self) -> None:
        """Binds every place as it was. The contents of arrays stay as they are."""
        for slot, old in self._slots:
            if not slot.holds(old):
                slot.set(old)

    def replace_items(self, function: Callable[[Any], Any]) -> None:
        """Applies `function` to what has been put into a place or a container since."""
        changed = [slot for slot, old in self._slots if not slot.holds(old)]
        for path, container, size in self._sizes:
            if len(container) != size and not isinstance(container, set):
                is_mapping = isinstance(container, dict)
                keys = list(container) if is_mapping else range(len(container))
                changed += [(Entry if is_mapping else Element)(path, container, key) for key in keys]
        for path, namespace, known, _ in self._namespaces:
            changed += [Entry(path, namespace, key) for key in namespace.keys() - known]
        for slot in changed:
            if (new := function(old := slot.get())) is not old:
                slot.set(new)

    def site_naming(self, path: str) -> Site | None:
        """A line of the user's that assigns to the last name in `path`, or else uses it."""
        name, found = path.partition("[")[0].rpartition(".")[2], None
        for code, scope in self.functions.values():
            if is_users(scope.get("__name__"), code.co_filename):
                lines = dict(dis.findlinestarts(code))
                line = code.co_firstlineno
                for step in dis.get_instructions(code):
                    line = lines.get(step.offset) or line
                    if step.argval == name and step.opname.startswith(("STORE", "LOAD")):
                        site = Site(code.co_filename, line, code.co_name)
                        if step.opname.startswith("STORE"):
                            return site
                        found = found or site
        return found

    def _gather_guards(self) -> None:
        entries: list[object] = []
        probes = [probe[1:] for probe in self._probes]
        positions: dict[int, dict[Any, int]] = {}
        for slot, old in self._slots:
            old = old if isinstance(slot, Memory) or not slot.holds(old) else slot.get()
            if isinstance(slot, (Entry, ClassAttribute)):
                holder = slot.holder if isinstance(slot, Entry) else _attributes_of_class(slot.holder)
                if id(holder) not in positions:
                    positions[id(holder)] = {key: position for position, key in enumerate(dict.keys(holder))}
                entries.append((holder, positions[id(holder)].get(slot.key, 0), slot.key, old))
            elif isinstance(slot, Memory):
                probes.append((slot.holder.data_ptr, (), old.data_ptr()))
            elif old is ABSENT:
                probes.append((slot.get, (), old))
            elif isinstance(slot, Field):
                probes.append((getattr, (slot.holder, slot.key), old))
            elif isinstance(slot, Member):
                probes.append((slot.key.__get__, (slot.holder,), old))
            elif id(slot.holder) not in self._lists:
                probes.append((operator.getitem, (slot.holder, slot.key), old))
        sizes = [(container, size) for _, container, size in self._sizes]
        sizes += [(namespace, len(namespace)) for _, namespace, _, _ in self._namespaces]
        sequences = [(own, tuple(own)) for own in self._lists.values()]
        self._guards = _native.Guards(probes, entries, sizes, sequences, ABSENT)

    def _walk(self, roots: dict[str, object]) -> None:
        #: The arrays on a GPU, by their paths.
        self.arrays: dict[str, Array] = {}
        #: Each object, by its identity.
        self.objects: dict[int, object] = {}
        #: The paths of the moving places that the walk came to.
        self.met: list[str] = []
        #: The path of a native function whose calls cannot be observed.
        self.extension: str | None = None
        self._slots: list[tuple[Slot, Any]] = []
        self._places: set[object] = set()
        self._sizes: list[tuple[str, Any, int]] = []
        self._lists: dict[int, list[Any]] = {}
        self._namespaces: list[tuple[str, dict[Any, Any], set[Any], Collection[str] | None]] = []
        self._probes: list[tuple[str, Callable[..., Any], tuple[Any, ...], Any]] = []
        self._tensors: list[Any] = []
        self._waiting = collections.deque(roots.items())
        self._names: set[str] = set()
        self._users_names: set[str] = set()
        functions = list(self.functions.values())
        for code, scope in functions:
            self._names |= _names_in(code)
            if is_users(scope.get("__name__"), code.co_filename):
                self._users_names |= _names_in(code)
        self._is_reflective = not _REFLECTION.isdisjoint(self._users_names)
        self._visit_waiting()
        for code, scope in functions:
            self._follow_globals(code, scope)
        self._visit_waiting()
        for framework in self._frameworks:
            own = [array for array in self._tensors if isinstance(array, framework.array_type)]
            for function, arguments in framework.layout_probes(own):
                self._probe(LAYOUT, function, *arguments)

    def _visit_waiting(self) -> None:
        while self._waiting:
            path, thing = self._waiting.popleft()
            if type(thing) not in ATOMS and id(thing) not in self.objects and thing is not ABSENT:
                self.objects[id(thing)] = thing
                self._visit(path, thing)

    def _add(self, slot: Slot) -> None:
        if slot.place in self._moving:
            self.met.append(slot.path)
        elif slot.place not in self._places:
            self._places.add(slot.place)
            self._slots.append((slot, value := slot.get()))
            if not isinstance(slot, Memory):
                self._waiting.append((slot.path, value))

    def _probe(self, path: str, function: Callable[..., Any], *arguments: Any) -> None:
        self._probes.append((path, function, arguments, function(*arguments)))

    def _follow_globals(self, code: types.CodeType, scope: dict[str, Any]) -> None:
        module = scope.get("__name__")
        if is_infrastructure(module, code.co_filename):
            # Hooks that apply to every module or optimiser.
            names = [name for name in code.co_names if name.startswith("_global_") and name.endswith("hooks")]
        elif "globals" in code.co_names or "eval" in code.co_names:
            names = [name for name in scope if name[:2] != "__"]
        else:
            names = _globals_in(code)[0]
            self._waiting.extend((name, sys.modules.get(name)) for name in _globals_in(code)[1])
        builtins = vars(sys.modules["builtins"])
        for name in names:
            self._add(Entry(name, scope, name))
            if name not in scope and is_users(module, code.co_filename):
                self._add(Entry(name, builtins, name))

    def _visit(self, path: str, thing: Any) -> None:
        kind = type(thing)
        if kind in weakref.ProxyTypes:
            self._waiting.extend((path, target) for target in _targets_of_proxy(thing))
        elif framework := _frameworks.owner_of(thing):
            self._visit_array(path, thing, framework)
        elif issubclass(kind, types.ModuleType):
            self._visit_module(thing)
        elif issubclass(kind, type):
            self._visit_class(thing)
        elif kind is types.FunctionType:
            self._visit_function(path, thing)
        elif _is_opaque_function(thing):
            self.extension = path
        elif hasattr(kind, "_followed_attributes"):
            for name in kind._followed_attributes:
                self._add(Entry(f"{path}.{name}", vars(thing), name))
        elif hasattr(kind, "_graphed"):
            self._waiting.append((path, thing._graphed))
        elif not _is_closed(kind):
            self._visit_attributes(path, thing)
            self._visit_contents(path, thing)

    def _visit_array(self, path: str, thing: Any, framework: _frameworks.Framework) -> None:
        array = framework.describe(thing)
        if array is not None:
            if (id(thing), "data") not in self._moving:
                self.arrays[path if path not in self.arrays else f"{path} ({len(self.arrays)})"] = array
            if framework.has_assignable_memory:
                self._add(Memory(f"{path}.data", thing, "data"))
            self._tensors.append(thing)
        else:
            self._probe(path, digest_of_array, framework, thing)
        for name in framework.attached(thing, self._names):
            self._add(Field(f"{path}.{name}", thing, name))
        if isinstance(attributes := getattr(thing, "__dict__", None), dict) and framework.has_assignable_memory:
            self._visit_namespace(f"{path}.", attributes, None if self._is_reflective else self._names)

    def _visit_module(self, module: types.ModuleType) -> None:
        scope = vars(module)
        name = scope.get("__name__")
        names = self._names if is_users_module(name) else self._users_names
        if self._is_reflective and is_users_module(name):
            code = (type, types.FunctionType, types.ModuleType)
            names = names | {key for key, held in scope.items() if not issubclass(type(held), code)}
        for key in [key for key in scope if key in names and key[:2] != "__"]:
            self._add(Entry(f"{name}.{key}", scope, key))

    def _visit_class(self, kind: type) -> None:
        if not kind.__flags__ & _MADE_AT_RUN_TIME or package_of(kind.__module__) in _CLOSED_PACKAGES:
            return
        # A class from `exec` says that it is built in.
        is_own = is_users_module(kind.__module__) or kind.__module__ == "builtins"
        attributes = _attributes_of_class(kind)
        for name, held in list(attributes.items()):
            is_named = name in self._names or (is_own and self._is_reflective and name[:2] != "__")
            if is_named and (name[:2] != "__" or isinstance(held, types.FunctionType)):
                self._add(ClassAttribute(f"{kind.__name__}.{name}", kind, name))
        if is_own:
            self._namespaces.append((f"{kind.__name__}.", attributes, set(attributes), self._users_names))
        self._waiting.extend((base.__name__, base) for base in kind.__bases__)

    def _visit_function(self, path: str, function: types.FunctionType) -> None:
        code, scope = function.__code__, function.__globals__
        if scope.get("__name__") == "graphlaunch._tracing.breaks":
            # A break runs in every replay, so what it reaches needs no guard.
            return
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            self._add(Field(name, cell, "cell_contents"))
        if is_users(scope.get("__name__"), code.co_filename):
            self.functions.setdefault((id(code), id(scope)), (code, scope))
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                self._add(Field(f"{function.__name__}.{name}", function, name))
            self._visit_namespace(f"{function.__name__}.", vars(function), self._users_names)

    def _visit_namespace(self, prefix: str, namespace: dict[Any, Any], names: Collection[str] | None) -> None:
        for name in [name for name in namespace if names is None or name in names]:
            self._add(Entry(f"{prefix}{name}", namespace, name))
        self._namespaces.append((prefix, namespace, set(namespace), names))

    def _visit_attributes(self, path: str, thing: object) -> None:
        kind = type(thing)
        if kind in (list, tuple, dict, collections.OrderedDict, types.MethodType):
            return
        self._waiting.append((kind.__name__, kind))
        for member in slots_of(kind):  # type: ignore[arg-type]
            if member.__name__ in self._names or self._is_reflective:
                self._add(Member(f"{path}.{member.__name__}", thing, member))
        try:
            # Not `getattr`, which could run the object's own code.
            attributes = object.__getattribute__(thing, "__dict__")
        except (AttributeError, TypeError):
            attributes = vars(thing) if isinstance(thing, threading.local) else None
        if isinstance(attributes, dict):
            self._visit_namespace(f"{path}.", attributes, None if self._is_reflective else self._names)

    def _visit_contents(self, path: str, thing: Any) -> None:
        kind = type(thing)
        if issubclass(kind, (dict, list, collections.deque, set)):
            self._visit_container(path, thing)
        elif issubclass(kind, (tuple, frozenset)):
            items = itertools.islice(thing, _MOST_ITEMS)
            self._waiting.extend((f"{path}[{position}]", item) for position, item in enumerate(items))
        elif kind in (types.MethodType, types.BuiltinMethodType, types.MethodWrapperType):
            self._waiting.append(("self" if "." not in path else f"{path}.__self__", thing.__self__))
            self._waiting.append((path, getattr(thing, "__func__", None)))
        elif issubclass(kind, weakref.ref):
            self._waiting.append((path, weakref.ref.__call__(thing)))
        elif issubclass(kind, contextvars.ContextVar):
            self._probe(path, thing.get, ABSENT)
            self._waiting.append((path, thing.get(None)))
        elif position := position_of(thing):
            self._probe(path, position, thing)
        elif kind in (property, staticmethod, classmethod, functools.partial, types.MappingProxyType):
            self._waiting.extend((path, part) for part in gc.get_referents(thing))
        elif kind is types.CellType:
            self._add(Field(f"{path}.cell_contents", thing, "cell_contents"))
        elif not is_written_in_python(kind) and not issubclass(kind, threading.local):
            self._visit_extension(path, thing)

    def _visit_container(self, path: str, thing: Any) -> None:
        self._sizes.append((path, thing, len(thing)))
        if len(thing) > _MOST_ITEMS:
            return
        if isinstance(thing, dict):
            for position, key in enumerate(list(dict.keys(thing))):
                self._add(Entry(f"{path}[{repr(key) if type(key) in ATOMS else f'key {position}'}]", thing, key))
                self._waiting.append((f"a key of {path}", key))
        elif isinstance(thing, set):
            if thing:
                self._probe(path, tuple, thing)
                self._waiting.extend((f"a member of {path}", member) for member in thing)
        else:
            met = len(self.met)
            for position in range(len(thing)):
                self._add(Element(f"{path}[{position}]", thing, position))
            if isinstance(thing, list) and len(self.met) == met:
                self._lists[id(thing)] = thing

    def _visit_extension(self, path: str, thing: Any) -> None:
        """Of an extension's object, only what it shows the cycle collector can be seen."""
        parts = gc.get_referents(thing)
        if hasattr(type(thing), "cache_info"):
            # Each hit reorders an `lru_cache`.
            self._probe(path, lambda: thing.cache_info()[1:])
        elif isinstance(thing, np.ndarray):
            parts = list(thing.flat[:_MOST_ITEMS])
            self._probe(path, lambda: tuple(thing.flat[:_MOST_ITEMS]))
        elif hasattr(type(thing), "__next__"):
            self._probe(path, progress_of, thing)
        elif any(type(part) in ATOMS for part in parts):
            self._probe(path, lambda: tuple(part for part in gc.get_referents(thing) if type(part) in ATOMS))
        # Globals are followed by name, and only for code that runs.
        self._waiting.extend((path, part) for part in parts if type(part) is not dict or "__name__" not in part)


def _is_closed(kind: type) -> bool:
    module = str(kind.__module__)
    return issubclass(kind, _CLOSED_TYPES) or package_of(module) in _CLOSED_PACKAGES or module in _CLOSED_MODULES


def _is_opaque_function(thing: Any) -> bool:
    """Whether it is a function of ctypes, cffi or Cython, whose calls Python does not report."""
    kind = type(thing)
    if kind.__name__ == "cython_function_or_method":
        return is_extension(thing.__module__)
    return issubclass(kind, vars(ctypes)["_CFuncPtr"]) or (kind.__module__ == "_cffi_backend" and callable(thing))


def _identities(roots: dict[str, object]) -> dict[str, int]:
    return {path: id(root) for path, root in roots.items() if type(root) not in ATOMS}


def _attributes_of_class(kind: type) -> dict[str, Any]:
    attributes: dict[str, Any] = gc.get_referents(vars(kind))[0]
    return attributes


def _targets_of_proxy(proxy: Any) -> Iterable[object]:
    try:
        return [getattr(proxy.__repr__, "__self__", None)]
    except ReferenceError:
        return []


@functools.lru_cache(maxsize=8192)
def _names_in(code: types.CodeType) -> frozenset[str]:
    """The attributes that `code` and the functions inside it may look up."""
    names = {code.co_name, *code.co_names}
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names |= _names_in(constant)
        else:
            texts = constant if isinstance(constant, (tuple, frozenset)) else (constant,)
            names.update(text for text in texts if isinstance(text, str) and text.isidentifier())
    return frozenset(names)


@functools.lru_cache(maxsize=8192)
def _globals_in(code: types.CodeType) -> tuple[list[str], list[str]]:
    """The globals that `code` uses, and the modules that it imports."""
    steps = list(dis.get_instructions(code))
    names = [step.argval for step in steps if step.opname.endswith("_GLOBAL") or step.opname == "LOAD_NAME"]
    return list(dict.fromkeys(names)), [step.argval for step in steps if step.opname == "IMPORT_NAME"]
