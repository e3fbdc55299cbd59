"""A loop's `check`: its replays against the eager loop, from the same state."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from .._errors import Error
from .interrupts import Interrupts
from .obstacles import Obstacle
from .reach import Snapshot
from .session import Session

if TYPE_CHECKING:
    from .loop import Loop


def run_twice(loop: Loop, end: int, interrupts: Interrupts) -> None:
    recording = loop._replayer.recordings[0]
    session, before, first = recording.session, loop._replayer.snapshot(), loop.steps
    blocks = {array.base: array for array in before.arrays.values()} | recording.outside
    saved = {base: _read(session, base, block.size) for base, block in blocks.items()}
    generators = [one for own in session.frameworks for one in own.generators(session.ordinal)]
    positions = [(one, one.get_state()) for one in (*generators, *recording.watched.generators)]
    loop.run(end - first)
    replayed, last = _contents(session, loop._replayer.snapshot()), loop.steps
    before.restore()
    for base, contents in saved.items():
        session.upload(base, contents)
    session.leave()
    for generator, position in positions:
        generator.set_state(position)
    loop.steps = first
    while loop.steps < end and not loop._make_plain_step():
        interrupts.release()
    eager = _contents(session, loop._replayer.snapshot())
    for path in replayed:
        if eager.get(path) != replayed[path]:
            loop._refusal.append(Obstacle("its check failed", "Pass what changes in its state"))
            raise Error(
                f"after step {last}, `{path}` differs between the replay and the eager loop, whose state is kept. "
                "The step depends on something that changes out of sight, or is not deterministic, as with float "
                "atomics"
            )


def _read(session: Session, base: int, size: int) -> bytes:
    session.enter()
    return session.download(base, size) if size else b""


def _contents(session: Session, snapshot: Snapshot) -> dict[str, bytes]:
    blocks = {array.base: array.size for array in snapshot.arrays.values()}
    read = {base: _read(session, base, size) for base, size in blocks.items()}
    return {
        path: np.ndarray(array.shape, f"V{array.item_size}", read[array.base], array.offset, array.strides).tobytes()
        for path, array in snapshot.arrays.items()
        if 0 not in array.shape
    }
