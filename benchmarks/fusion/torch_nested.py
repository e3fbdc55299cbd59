"""The program of examples/nested in PyTorch: four operators on each side of each call, and a break at the bottom.

Prints one line of JSON. Every mode reads one value at the break. Each run starts with empty compile caches.

    first_calls_s  the first ten synchronised calls together
    call_us        the median of the synchronised calls after those
    error          the greatest difference from eager PyTorch
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

CELLS = 1 << 20
FIRST_CALLS = 10
STEADY_CALLS = 300
MODES = {
    "eager": "no compiler",
    "breaks": "torch.compile, where the break splits every level",
    "nested": "torch.compile with nested_graph_breaks",
}


def program(torch: Any, depth: int) -> Callable[[Any], Any]:
    """Each level is a function of its own, since the compiler keeps what it learns by code object."""

    def read(x: Any) -> None:
        x[0].item()

    def four(x: Any) -> Any:
        return torch.tanh(torch.relu(x * 1.01 + 0.1))

    scope: dict[str, Any] = {"four": four, "read": torch.compiler.disable(read)}
    for level in range(1, depth + 1):
        inner = f"x = level{level - 1}(x)" if level > 1 else "read(x)"
        exec(f"def level{level}(x):\n    x = four(x)\n    {inner}\n    return four(x)", scope)  # noqa: S102
    outermost: Callable[[Any], Any] = scope[f"level{depth}"]
    return outermost


def measure(mode: str, depth: int) -> dict[str, object]:
    # PyTorch reads where its caches are when it is imported.
    import torch

    model, x = program(torch, depth), torch.rand(CELLS, device="cuda") * 2 - 1
    expected = model(x)
    torch.cuda.synchronize()

    began = time.perf_counter()
    torch._dynamo.config.nested_graph_breaks = mode == "nested"
    run = model if mode == "eager" else torch.compile(model, mode="reduce-overhead")
    times = [time.perf_counter() - began]
    with torch.no_grad():
        for _ in range(FIRST_CALLS + STEADY_CALLS):
            start = time.perf_counter()
            torch.compiler.cudagraph_mark_step_begin()
            result = run(x)
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
    return {
        "workload": "nested",
        "depth": depth,
        "mode": mode,
        "torch": str(torch.__version__),
        "first_calls_s": round(sum(times[:-STEADY_CALLS]), 4),
        "call_us": round(statistics.median(times[-STEADY_CALLS:]) * 1e6, 1),
        "error": (result - expected).abs().max().item(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=MODES, help="; ".join(f"{name}: {text}" for name, text in MODES.items()))
    parser.add_argument("--depth", type=int, default=8, help="levels of nesting (default: 8)")
    arguments = parser.parse_args()
    if arguments.depth < 1:
        parser.error("--depth must be at least 1")
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as caches:
        for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR", "CUDA_CACHE_PATH"):
            os.environ[name] = os.path.join(caches, name.lower())
        print(json.dumps(measure(arguments.mode, arguments.depth)), flush=True)


if __name__ == "__main__":
    main()
