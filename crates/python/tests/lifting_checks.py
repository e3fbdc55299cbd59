"""What the tests of lifting share."""

import math
import os

import numpy as np
from same import bits

import graphlaunch as gl

#: As in ``GRAPHLAUNCH_TEST_SEEDS=0:2000``.
SEEDS = range(*map(int, os.environ.get("GRAPHLAUNCH_TEST_SEEDS", "0:12").split(":")))


def same(tree):
    """As `bits`, but one NaN is as good as another."""
    if isinstance(tree, (list, tuple)):
        return [same(part) for part in tree]
    if hasattr(tree, "nan_to_num"):
        return bits(tree.cpu().nan_to_num(123.0, math.inf, -math.inf))
    is_cupys = type(tree).__module__.startswith("cupy") and tree.dtype.kind == "f"
    return bits(np.nan_to_num(tree.get(), nan=123.0, posinf=math.inf, neginf=-math.inf) if is_cupys else tree)


def assert_loop_is_eager(step, first, counts=(70, 1, 45), **options):
    """Gives what `why` says of the loop."""
    loop, state, until, steps = gl.Loop(step, *first(), **options), first(), options.get("until"), 0
    for count in counts:
        for _ in range(count):
            result, steps = step(*state), steps + 1
            state = state if result is None else [result] if len(state) == 1 else result
            if until and until(*state):
                break
        assert same(loop.run(count)) == same(state[0] if len(state) == 1 else state)
        assert loop.steps == steps
    return gl.why(loop)


def assert_steps_are_eager(step, first, calls):
    """Each call gets the first results of the last. Nothing is read back until the end, which is quicker on a busy GPU."""

    def outcome(function):
        state, seen = first(), []
        for _ in range(calls):
            results = function(*state)
            seen.append([one.clone() for one in (*results, *state)])
            state = results[: len(state)]
        return seen

    fast = gl.graphed(step)
    ours, theirs = outcome(fast), outcome(step)
    assert same(ours) == same(theirs)
    return gl.why(fast)


def assert_calls_are_eager(function, first, calls=12):
    fast, ours, theirs = gl.graphed(function), first(), first()
    for _ in range(calls):
        assert same([fast(*ours), ours]) == same([function(*theirs), theirs])
    return gl.why(fast)
