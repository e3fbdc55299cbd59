"""What only PyTorch programs need. Tensors work with all of `graphlaunch`, without this."""

from ._export import export

__all__ = ["export"]
