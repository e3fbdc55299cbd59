"""CUDA C for sweeps over strided memory. Formulas cannot say these: they have several results, and any rank."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from . import cells, scalars
from .cells import Cell, Index, Load
from .scalars import COMPUTED_AS, SIZES, STORED_AS

THREADS = 256
#: Above this many cells a thread takes several, to have more loads in flight.
_MANY_CELLS, _CELLS_A_THREAD = 1 << 18, 4


class Store(NamedTuple):
    home: int
    address: Index
    cell: Cell


class Sweep(NamedTuple):
    """For each index of `shape`, it makes all its loads and then all its stores."""

    shape: tuple[int, ...]
    stores: tuple[Store, ...]

    @property
    def loads(self) -> list[Cell]:
        return [cell for cell in cells.needed(store.cell for store in self.stores) if type(cell.source) is Load]


class Kernel(NamedTuple):
    #: After its text, so that the layers of a model share their kernels.
    name: str
    source: str
    blocks: int
    #: What each parameter points to, and those that it writes.
    homes: tuple[int, ...]
    written: frozenset[int]


def dense_address(shape: Sequence[int], start: int = 0) -> Index:
    return (start, *(math.prod(shape[axis + 1 :]) for axis in range(len(shape))))


def kernel_of(sweeps: Sequence[Sweep], sizes: Mapping[int, int] | Sequence[int]) -> Kernel:
    """The sweeps run at once, each in blocks of its own. `sizes` has the bytes of each home."""
    homes: dict[int, int] = {}
    lines, blocks = [], 0
    for sweep in sweeps:
        each = _CELLS_A_THREAD if math.prod(sweep.shape) > _MANY_CELLS else 1
        first, blocks = blocks, blocks - (-math.prod(sweep.shape) // (THREADS * each))
        lines.append(f"if (blockIdx.x < {blocks}) {{")
        lines.append(f"const int first = (blockIdx.x - {first}) * {THREADS * each} + threadIdx.x;")
        lines += [*_sweep_lines(sweep, each, homes, sizes), "return; }"]
    text = f"({', '.join(f'char* p{number}' for number in homes.values())}) {{\n" + "\n".join(lines) + "\n}\n"
    name = f"lifted_{hashlib.sha256(text.encode()).hexdigest()[:16]}"
    source = f'extern "C" __global__ void __launch_bounds__({THREADS}) {name}{text}'
    return Kernel(name, source, blocks, tuple(homes), frozenset(store.home for one in sweeps for store in one.stores))


def _sweep_lines(sweep: Sweep, each: int, homes: dict[int, int], sizes: Mapping[int, int] | Sequence[int]) -> list[str]:
    shape, count = sweep.shape, math.prod(sweep.shape)
    dense = dense_address(shape)[1:]

    def element(home: int, address: Index, type: str) -> tuple[str, str]:
        place = (
            f"cell + {address[0]}"
            if address[1:] == dense and address[0] == int(address[0])
            else cells.index_text(address)
        )
        return f"(({STORED_AS[type]}*)p{homes.setdefault(home, len(homes))})[{place}]", place

    def load(cell: Cell) -> str | None:
        if type(cell.source) is not Load:
            return None
        text, place = element(*cell.source, cell.type)
        (least, most), length = (
            cells.index_range(cell.source.address, shape),
            sizes[cell.source.home] // SIZES[cell.type],
        )
        is_inside = least >= 0 and most <= length - 1
        return scalars.loaded(text if is_inside else f"((unsigned)({place}) < {length}u ? {text} : 0)", cell.type)

    indices = [f"const int i{axis} = (unsigned)cell / {unit}u % {shape[axis]}u;" for axis, unit in enumerate(dense)]
    loop = ["#pragma unroll", f"for (int k = 0; k < {each}; k++) {{"]
    computing, names = cells.statements(cells.needed(store.cell for store in sweep.stores), load)
    lines = [f"{COMPUTED_AS[store.cell.type]} r{at}[{each}];" for at, store in enumerate(sweep.stores)]
    lines += [*loop, f"const int cell = min(first + k * {THREADS}, {count - 1});", *indices, *computing]
    lines += [f"r{at}[k] = {names[store.cell]};" for at, store in enumerate(sweep.stores)]
    lines += ["}", *loop, f"const int cell = first + k * {THREADS};", f"if (cell >= {count}) break;", *indices]
    for at, (home, address, cell) in enumerate(sweep.stores):
        lines.append(f"{element(home, address, cell.type)[0]} = {scalars.stored(f'r{at}[k]', cell.type)};")
    return [*lines, "}"]


def source_of(kernels: Iterable[Kernel]) -> str:
    return "".join({kernel.name: kernel.source for kernel in kernels}.values())
