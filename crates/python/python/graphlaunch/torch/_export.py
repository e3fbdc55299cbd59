"""From PyTorch functions to an archive. Importing this does not import PyTorch."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._errors import InputError


def export(fn: Callable[..., Any], example_inputs: Any, path: str | os.PathLike[str], *, verify: bool = True) -> None:
    """Captures ``fn`` as a CUDA Graph, and saves that with its kernels and weights as an archive that needs no PyTorch.

    `example_inputs` is a tensor, a tuple or list of arguments, or a dict of keyword arguments. Each tensor in it becomes
    an input of that type and shape, named after its parameter; the values are not saved. Anything else is a constant.
    The tensors that `fn` returns become outputs, named by their keys, or else ``output``, ``output_0`` and so on.

    `fn` is called several times, without gradients. Tensors that it changes in place are put back, and so is the state
    of the random number generators. With `verify`, the graph must give the bits of a plain call, and so must the file in
    a fresh process.

    The file is tied to this GPU's architecture. What it cannot hold raises `InputError`, and leaves `path` as it was.
    """
    from ._exporter import Exporter

    Exporter([(None, fn, example_inputs)]).save(path, verify)


def export_many(
    entries: Mapping[str, tuple[Callable[..., Any], Sequence[Any]]],
    path: str | os.PathLike[str],
    *,
    verify: bool = True,
) -> None:
    """Saves several functions, each for one or more shapes, as the entries of one archive. `graphlaunch.load` calls them.

    `entries` gives each name a function and a list of examples, each as `export` takes one. The tensors that the
    functions share, such as weights and a cache, are stored once, with the values that they have now. Each example is
    run from those values.
    """
    examples = [one for name, entry in _checked(entries).items() for one in _examples_of(name, entry)]
    from ._exporter import Exporter

    Exporter(examples).save(path, verify)


_FORM = '{"name": (function, [example, ...]), ...}'


def _checked(entries: Any) -> Mapping[Any, Any]:
    if not isinstance(entries, Mapping) or not entries:
        raise InputError(f"export_many needs at least one entry, as {_FORM}")
    return entries


def _examples_of(name: Any, entry: Any) -> list[tuple[str | None, Callable[..., Any], Any]]:
    if not isinstance(name, str) or not name.isidentifier() or name.startswith("_"):
        raise InputError(f"an entry is called like a method, so {name!r} cannot be its name")
    if not isinstance(entry, tuple | list) or len(entry) != 2:
        raise InputError(f"the entry `{name}` must be a function and its examples, as in {_FORM}")
    function, examples = entry
    # A tuple would look like the arguments of one example.
    if not isinstance(examples, list) or not examples:
        raise InputError(f"the examples of `{name}` must be a list of at least one, as in [(x, y)] or [{{'x': x}}]")
    return [(name, function, example) for example in examples]
