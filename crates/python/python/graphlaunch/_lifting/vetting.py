"""Finds which candidate for an operation gives the installed framework's bits, by trying each of them."""

from __future__ import annotations

import functools
import itertools
import warnings
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._elements import encode
from .._frameworks import Array
from . import kernels, scalars
from .cells import Cells, Load
from .journal import View
from .kernels import Store, Sweep
from .machine import Machine
from .meanings import Dialect, Operation
from .program import Program
from .scalars import REALS, SIZES

#: The values that each operation is tried on, and the arrays that it may have.
COUNT, _COLUMNS = 16_384, 3
#: For an array without dimensions, the one value that stands for it.
_ALONE = -1

#: By dialect, GPU and operation.
_verdicts: dict[tuple[Dialect, int, Any], str | None] = {}


def _edges(type: str) -> list[Any]:
    if type not in REALS:
        half = 256 ** SIZES[type] // 2
        return [0, 1, -1, 2, half, half - 1]
    tiny, huge = {"f16": (2.0**-14, 65504.0), "f64": (2.0**-1022, 1e308)}.get(type, (2.0**-126, 3e38))
    sizes = [0.0, 1.0, np.inf, tiny / 4, tiny, huge]
    return [np.nan, 0.5, *sizes, *(-size for size in sizes)]


@functools.cache
def samples(type: str, column: int, count: int) -> bytes:
    """Every combination of edge values across the columns, then any bits at all, and then ordinary numbers."""
    random = np.random.default_rng(column)
    if type == "bool":
        return random.integers(0, 2, count, np.uint8).tobytes()
    corners = [corner[-1 - column] for corner in itertools.product(_edges(type), repeat=_COLUMNS)][: count // 2]
    ordinary = random.normal(size=count) * 10.0 ** random.integers(-1, 2, count)
    if type in REALS:
        ordinary[1::8] = np.round(2 * ordinary[1::8]) / 2
        first, last = (encode(np.array(part), type, None) for part in (corners, ordinary))
    else:
        unsigned = f"u{SIZES[type]}"
        first = np.array([one % 256 ** SIZES[type] for one in corners], unsigned).tobytes()
        last = ordinary.astype(np.int64).astype(unsigned).tobytes()
    return (first + random.bytes(count // 4 * SIZES[type]) + last)[: count * SIZES[type]]


def guesses(operations: Iterable[Operation]) -> dict[Operation, str | None]:
    """The texts that are likeliest to pass."""
    return {operation: operation.candidates[0] for operation in operations}


def vettings_of(programs: Sequence[Program], machine: Machine) -> list[Vetting]:
    """One for each framework."""
    wanted: dict[Dialect, dict[Operation, None]] = {}
    for program in programs:
        wanted.setdefault(program.dialect, {}).update(dict.fromkeys(program.operations))
    return [Vetting(list(operations), dialect, machine) for dialect, operations in wanted.items()]


class Vetting:
    """Any thread may make one, which compiles. Only the one that owns the session may ask for the `verdicts`."""

    def __init__(self, operations: Sequence[Operation], dialect: Dialect, machine: Machine) -> None:
        self._operations, self._dialect, self._machine = operations, dialect, machine
        self._new = [one for one in operations if self._key(one) not in _verdicts and len(one.operands) <= _COLUMNS]
        #: The first home has a row of results for each candidate. The others have the samples.
        self._columns = list({(view.type, at) for one in self._new for at, (view, _) in enumerate(one.operands)})
        self._columns.sort()
        cells, stores = Cells(), list[Store]()
        for one in self._new:
            loads = tuple(
                cells.make(
                    "",
                    view.type,
                    source=Load(1 + self._columns.index((view.type, at)), (COUNT + _ALONE, 0) if is_alone else (0, 1)),
                )
                for at, (view, is_alone) in enumerate(one.operands)
            )
            for text in one.candidates:
                stores.append(
                    Store(0, (len(stores) * COUNT * 8 // SIZES[one.result], 1), cells.make(text, one.result, loads))
                )
        self._sizes = [len(stores) * COUNT * 8, *(COUNT * SIZES[type] for type, _ in self._columns)]
        self._kernels = [kernels.kernel_of([Sweep((COUNT,), tuple(stores))], self._sizes)] if stores else []
        self._code = machine.compile(self._kernels)

    def _key(self, operation: Operation) -> tuple[Dialect, int, Any]:
        return self._dialect, self._machine.session.ordinal, operation.key

    def verdicts(self) -> dict[Operation, str | None]:
        session, framework = self._machine.session, self._dialect.framework
        for kernel in self._kernels:
            blocks = [framework.allocate(size, session.ordinal) for size in self._sizes]
            for block, column in zip(blocks[1:], self._columns, strict=True):
                session.upload(block.base, samples(*column, COUNT))
            self._machine.launch(
                self._code[kernel.name], kernel, [(blocks[home].base, self._sizes[home]) for home in kernel.homes]
            )
            rows = itertools.count(blocks[0].base, COUNT * 8)
            for one in self._new:
                right, size = self._expected(one, blocks), COUNT * SIZES[one.result]
                found = [(text, next(rows)) for text in one.candidates]
                passing = (
                    text
                    for text, row in found
                    if right and scalars.same_bits(session.download(row, size), right, one.result)
                )
                _verdicts[self._key(one)] = next(passing, None)
        return {one: _verdicts.get(self._key(one)) for one in self._operations}

    def _expected(self, operation: Operation, blocks: list[Array]) -> bytes | None:
        session, framework = self._machine.session, self._dialect.framework

        def column(at: int, view: View, is_alone: bool) -> Any:
            size = view.item_size
            layout = ((COUNT + _ALONE) * size, (), ()) if is_alone else (0, (COUNT,), (size,))
            block = blocks[1 + self._columns.index((view.type, at))]
            array = block._replace(
                offset=layout[0], shape=layout[1], strides=layout[2], dtype=view.dtype, item_size=size
            )
            copy = framework.maker_of(array)()
            session.move([(framework.address(copy), array.address, (1 if is_alone else COUNT) * size)])
            return copy

        try:
            with self._dialect.running(), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                result = operation.call(*(column(at, *operand) for at, operand in enumerate(operation.operands)))
        except (RuntimeError, TypeError, ValueError):
            # It takes these operands only in the shapes that it was given.
            return None
        array = framework.describe(result)
        if array is None or array.shape != (COUNT,) or scalars.type_of(array.dtype) != operation.result:
            return None
        return session.download(array.address, COUNT * array.item_size)
