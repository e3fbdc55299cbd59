"""What only PyTorch programs need. Tensors work with all of `graphlaunch`, without this."""

from ._export import export, export_many
from ._optimizers import capturable

__all__ = ["capturable", "export", "export_many"]
