"""Comparing what tracing gives with what eager code gives."""

import struct


def bits(tree):
    """Equal for two nestings only if their types, shapes and bits are."""
    if isinstance(tree, dict):
        return type(tree), {key: bits(part) for key, part in tree.items()}
    if isinstance(tree, (list, tuple)):
        return type(tree), [bits(part) for part in tree]
    if hasattr(tree, "tolist"):
        return str(tree.dtype), tuple(tree.shape), bits(tree.reshape(-1).tolist())
    return (type(tree), struct.pack("d", tree)) if isinstance(tree, float) else tree


def replays(fast):
    return getattr(fast, "_graphed", fast)._replayer.replays
