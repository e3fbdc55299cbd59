"""Says what keeps a function from being replayed."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from .. import _frameworks, _native
from .._lifting.report import Explanation
from . import trees
from .graphed import Graphed
from .loop import Loop
from .obstacles import Obstacle, Site, listed
from .replayer import Replayer

_MOST_CALLS, _PATIENCE = 24, 8


def why(step: Callable[..., Any] | Loop, /, *state: Any) -> str:
    """Every obstacle to replaying `step(*state)`, each with its line and its remedy; or else how it is replayed.

    It calls `step` until it knows, some five to twenty times, and those calls have their effects. A result that is like
    `state` is passed to the next call, as in `repeat`. Given only a `Loop` or a `graphed` function that has run, it
    makes no call, and says what that has found so far. A function that `torch.compile` has given to graphlaunch's back
    end is called once, and each piece that it runs is reported in that way.
    """
    if _native.is_forced_plain():
        return "It runs plainly, because GRAPHLAUNCH_PLAIN is set."
    own = getattr(step, "_graphed", step)
    if isinstance(own, Loop) or (isinstance(own, Graphed) and not state and own._replayer.has_begun):
        return _verdict(own._replayer)
    if isinstance(own, Graphed) and not state and own._scanner:
        return _verdict(own._scanner)
    if (backend := sys.modules.get("graphlaunch.torch._backend")) and (pieces := backend.pieces_run_by(step, state)):
        verdicts = [_verdict(piece.graphed._replayer, piece.users_line) for piece in pieces]
        return verdicts[0] if len(verdicts) == 1 else "\n".join(f"Piece {n}: {one}" for n, one in enumerate(verdicts, 1))
    function = own.__wrapped__ if isinstance(own, Graphed) else own
    if not callable(function):
        raise TypeError(f"expected a step function, not {type(function).__name__}")
    refusal: list[Obstacle] = []
    replayer = Replayer(function, {"step": function}, refusal.extend, _PATIENCE)
    for _ in range(_MOST_CALLS):
        result = replayer.call(state, {})
        following = tuple(result) if len(state) > 1 and isinstance(result, (tuple, list)) else (result,)
        if _outline(following) == _outline(state):
            state = following
        if refusal or replayer.replays:
            break
    return _verdict(replayer)


def _outline(tree: Any) -> object:
    leaves: list[Any] = []
    structure = trees.flatten(tree, leaves, lambda _: True)
    return structure, [(one.shape, one.dtype) if _frameworks.owner_of(one) else type(one) for one in leaves]


def _verdict(replayer: Replayer, locate: Callable[[Site], Site] | None = None) -> str:
    recordings = replayer.recordings
    if obstacles := [*replayer.obstacles, *replayer.refusals]:
        return f"{'Some calls run' if recordings else 'It runs'} plainly, because:\n{listed(obstacles)}"
    if not recordings:
        return "Nothing has stood in its way so far, but it is not yet recorded."
    busiest = max(reversed(recordings), key=lambda recording: recording.replays)
    graphs, report = busiest.graphs, busiest.lifting.report
    report.locate = locate or report.locate
    text = Explanation("\n".join([f"It is replayed, as {graphs} graph{'s' * (graphs != 1)}.", *report.lines()]))
    text.report = report
    return text
