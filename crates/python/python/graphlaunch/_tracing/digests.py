"""Comparable summaries of state that lives inside native objects: generators, iterators and the host's arrays."""

from __future__ import annotations

import gc
import itertools
import operator
import random
import zlib
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import _frameworks
from .trees import ATOMS

#: Of a larger array only a sample is guarded.
_MOST_HASHED = 1 << 20


def position_of(thing: Any) -> Callable[[Any], object] | None:
    """A function that tells apart the states of a random generator, a counter or a buffer."""
    if isinstance(thing, random.Random) and not isinstance(thing, random.SystemRandom):
        return lambda generator: hash(generator.getstate())
    if isinstance(thing, np.random.RandomState):
        return lambda generator: _frozen(generator.get_state(legacy=False))
    if isinstance(thing, (np.random.Generator, np.random.BitGenerator)):
        return lambda generator: _frozen(getattr(generator, "bit_generator", generator).state)
    if isinstance(thing, itertools.count):
        return repr
    if isinstance(thing, np.ndarray):
        return None if thing.dtype == object else _frozen
    try:
        memoryview(thing).release()
    except (TypeError, ValueError, BufferError):
        return None
    return lambda buffer: _frozen(np.asarray(memoryview(buffer)))


def progress_of(iterator: Any) -> object:
    if frame := getattr(iterator, "gi_frame", None):
        return frame.f_lasti, tuple(value for value in frame.f_locals.values() if type(value) in ATOMS)
    return operator.length_hint(iterator), tuple(part for part in gc.get_referents(iterator) if type(part) in ATOMS)


def _frozen(state: Any) -> object:
    if isinstance(state, dict):
        return tuple(map(_frozen, state.values()))
    if not isinstance(state, np.ndarray):
        return state
    sample = state if state.nbytes <= _MOST_HASHED else state.flat[:: state.nbytes // (_MOST_HASHED >> 6) | 1]
    return state.shape, state.dtype.str, zlib.crc32(sample.tobytes())


def digest_of_array(framework: _frameworks.Framework, array: Any) -> object:
    return _frozen(framework.contents_elsewhere(array))
