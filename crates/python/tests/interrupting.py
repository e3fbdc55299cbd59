"""Presses Ctrl-C at lines all through a loop's run."""

import contextlib
import itertools
import signal
import sys

#: The places that are tried, spread evenly over the lines that a run executes.
_PLACES = 150


def _run_pressing(loop, count, line):
    """Gives the number of lines that it has executed."""
    lines = itertools.count()

    def trace(frame, event, argument):
        if event == "line" and next(lines) == line:
            signal.raise_signal(signal.SIGINT)
        return trace if "graphlaunch" in frame.f_code.co_filename else None

    sys.settrace(trace)
    try:
        loop.run(count)
    finally:
        sys.settrace(None)
    return next(lines)


def assert_interrupts_keep_count(loop, count, steps_in_state):
    total = min(_run_pressing(loop, count, None) for _ in range(2))
    for line in range(0, total, -(-total // _PLACES)):
        with contextlib.suppress(KeyboardInterrupt):
            assert _run_pressing(loop, count, line) <= line, "the interrupt was lost"
        assert steps_in_state() == loop.steps, f"at line {line} of {total}"
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
