"""The back end of ``torch.compile(model, backend="graphlaunch")``, which its entry point names."""

from typing import Any

from .._tracing.graphed import Graphed


def compile_graph(graph: Any, examples: list[Any]) -> Any:
    """Dynamo has made the breaks and the guards. Each piece, forward and backward, keeps eager's kernels."""
    from torch._dynamo.backends.common import aot_autograd

    return aot_autograd(fw_compiler=_graphed_piece, bw_compiler=_graphed_piece)(graph, examples)


def _graphed_piece(piece: Any, examples: list[Any]) -> Any:
    fast = Graphed(piece.forward)

    def run(arguments: list[Any]) -> Any:
        given = tuple(arguments)
        # Autograd leaves it to the callee to free the saved tensors.
        arguments.clear()
        return fast(*given)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
