"""The public names of the Python package and their signatures, as griffe reads them from the source and the stubs."""

from collections.abc import Iterator
from pathlib import Path

import griffe
from griffe import ParameterKind

from . import DEMANDS

BY_POSITION = (ParameterKind.positional_only, ParameterKind.positional_or_keyword)
BY_NAME = (ParameterKind.keyword_only, ParameterKind.positional_or_keyword)
# Users do not call these, and cannot tell if one goes.
UNSEEN = ("__all__", "__slots__", "__del__")


def facts(_: Path) -> set[str]:
    package = griffe.load("graphlaunch", search_paths=["crates/python/python"], allow_inspection=False)
    return set(_of(package, "graphlaunch"))


def _is_public(member: griffe.Object | griffe.Alias) -> bool:
    if member.is_special:
        return member.name not in UNSEEN and (member.is_alias or not member.is_module)
    return not member.is_private and (member.is_public or (not member.is_alias and member.is_module))


def _of(thing: griffe.Object | griffe.Alias, path: str) -> Iterator[str]:
    target = thing.final_target if isinstance(thing, griffe.Alias) else thing
    yield path
    if isinstance(target, griffe.Function):
        yield from _of_function(target, path)
    elif isinstance(target, griffe.Attribute):
        # Operators are made by assignment, which users cannot tell.
        if not target.is_special:
            yield f"{path} is a value"
        if "writable" in target.labels:
            yield f"{path} can be set"
    else:
        if isinstance(target, griffe.Class):
            ancestors = [str(base) for one in (target, *target.mro()) for base in one.bases]
            yield from (f"{path} derives from {base}" for base in ancestors if not base.startswith("_"))
        for name, member in target.all_members.items():
            if _is_public(member) and not _is_private_constructor(member):
                yield from _of(member, f"{path}.{name}")


def _is_private_constructor(member: griffe.Object | griffe.Alias) -> bool:
    """Whether only the package calls it: it is a result's, or needs an object of the native module."""
    target = member.final_target if isinstance(member, griffe.Alias) else member
    if not isinstance(target, griffe.Function) or target.name != "__init__":
        return False
    needs_native = any("_native." in str(one.annotation) and one.default is None for one in target.parameters)
    return needs_native or target.path.startswith("graphlaunch._results.")


def _of_function(function: griffe.Function, path: str) -> Iterator[str]:
    yield f"{path} gives {function.returns}"
    yield from (f"{path} is a {label}" for label in function.labels & {"staticmethod", "classmethod"})
    taken = [parameter for parameter in function.parameters if parameter.name not in ("self", "cls")]
    for position, parameter in enumerate(taken, 1):
        name = f"argument {position}" if parameter.kind is ParameterKind.positional_only else parameter.name
        if parameter.kind is ParameterKind.var_positional:
            yield f"{path} takes any more arguments from position {position}"
        elif parameter.kind is ParameterKind.var_keyword:
            yield f"{path} takes any more names"
        elif parameter.default is None:
            yield path + DEMANDS + name
        else:
            yield f"{path} has {name} = {parameter.default}"
        if parameter.kind in BY_POSITION:
            yield f"{path} takes {name} at position {position}"
        if parameter.kind in BY_NAME:
            yield f"{path} takes {name} by name"
