"""Collecting the code of kernels, for saving captured steps."""

from __future__ import annotations

from . import _native


class KernelCollector:
    """Keeps the machine code of the kernels that the process loads or launches, so that captured steps can be saved.

    It is needed only for kernels that are compiled at run time, such as CuPy's and Triton's. Make one before they are
    loaded, or before a plain launch of them, and keep it until the graph is saved. `graphlaunch.torch.export` makes
    its own. It uses CUPTI, so no profiler can work until `close`, or the end of its ``with`` block.
    """

    def __init__(self) -> None:
        self._native = _native.KernelCollector()

    def close(self) -> None:
        """Stops collecting. The last one to close drops what has been collected."""
        self._native.close()

    def __enter__(self) -> KernelCollector:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
