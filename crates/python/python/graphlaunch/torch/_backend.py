"""The back end of ``torch.compile(model, backend="graphlaunch")``, which its entry point names."""

import functools
import linecache
import re
import threading
from collections.abc import Sequence
from typing import Any

from .._tracing.graphed import Graphed
from .._tracing.obstacles import Site

#: While a thread lists the pieces that it runs, that list is its `pieces`.
_listing = threading.local()


def compile_graph(graph: Any, examples: list[Any]) -> Any:
    """Dynamo has made the breaks and the guards. Each piece, forward and backward, keeps eager's kernels."""
    from torch._dynamo.backends.common import aot_autograd

    return aot_autograd(fw_compiler=_graphed_piece, bw_compiler=_graphed_piece)(graph, examples)


def _graphed_piece(module: Any, examples: list[Any]) -> Any:
    piece = Piece(module)
    fast = piece.graphed

    def run(arguments: list[Any]) -> Any:
        given = tuple(arguments)
        # Autograd leaves it to the callee to free the saved tensors.
        arguments.clear()
        if (pieces := getattr(_listing, "pieces", None)) is not None:
            pieces[piece] = None
        return fast(*given)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


class Piece:
    """One graph of AOTAutograd's."""

    _followed_attributes = ("graphed",)

    def __init__(self, module: Any) -> None:
        self._module, self.graphed = module, Graphed(module.forward)

    @functools.cached_property
    def _traces(self) -> dict[str, str]:
        return {node.name: node.meta.get("stack_trace") or "" for node in self._module.graph.nodes}

    def users_line(self, generated: Site) -> Site:
        """Each generated line starts with the name of a node, which knows the stack that made it."""
        name = re.match(r"\s*(\w*)", linecache.getline(generated.file, generated.line))
        frames = re.findall(r'File "(.*)", line (\d+), in (\S+)', self._traces.get(name[1] if name else "", ""))
        own = [frame for frame in frames if "/torch/" not in frame[0]] or frames
        return Site(own[-1][0], int(own[-1][1]), own[-1][2]) if own else generated


def pieces_run_by(function: Any, arguments: Sequence[Any]) -> list[Piece]:
    """Calls `function`, if it is compiled."""
    if not hasattr(function, "_torchdynamo_orig_callable") and not hasattr(function, "_orig_mod"):
        return []
    _listing.pieces = pieces = dict[Piece, None]()
    try:
        function(*arguments)
    finally:
        _listing.pieces = None
    return list(pieces)
