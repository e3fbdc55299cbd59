"""Does a loop's arithmetic on Python numbers for many steps at once, so that a tile can read them from a table."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._tracing.numbers import Tape
from .._tracing.trace import Computed


class Rows(NamedTuple):
    #: The steps that take the recorded path, and the inputs of the last of them.
    steps: int
    last: list[Any]
    #: The values of each entry of the table, by its offset.
    columns: dict[int, bytes]


def packed(span: bytes, count: int, stride: int, size: int) -> bytes:
    """Rows of `size` bytes, without the gaps between them."""
    return np.ndarray((count,), f"V{size}", span, 0, (stride,)).tobytes()


def evaluator(tape: Tape, following: Sequence[tuple[int | None, Any]]) -> Callable[[int, list[Any]], Rows]:
    """`following` has, for each input of the next step, its line in this one, or else its value.

    It is `Tape.evaluate` in a loop, but written out as Python, which is ten times quicker.
    """
    steps, tests, entries = tape.program
    scope: dict[str, Any] = {}

    def named(value: Any) -> str:
        if type(value) is Computed:
            return f"v{value.line}"
        scope[f"c{len(scope)}"] = value
        return f"c{len(scope) - 1}"

    inputs = "".join(f"v{line}, " for line in range(len(following)))
    body = []
    for line, (function, operands) in enumerate(steps, len(following)):
        body.append(f"v{line} = {named(function)}({', '.join(map(named, operands))})")
        body.append(f"if type(v{line}) is not {named(type(tape.values[line]))}: break")
    body += [f"if v{line} != {outcome}: break" for line, outcome in tests]
    body += [f"add{number}(v{line})" for number, (_, line, _) in enumerate(entries)]
    body += [
        f"made += 1; last = {inputs}",
        f"{inputs} = {''.join(named(value if at is None else Computed(at)) + ', ' for at, value in following)}",
    ]
    lines = [
        f"def run(count, {inputs}{''.join(f'add{number}, ' for number in range(len(entries)))}):",
        "  made, last = 0, ()",
        "  try:",
        "    while made < count:",
        *(f"      {line}" for line in body),
        "  except (ArithmeticError, ValueError): pass",
        "  return made, last",
    ]
    exec("\n".join(lines), scope)

    def evaluate(count: int, first: list[Any]) -> Rows:
        lists: list[list[Any]] = [[] for _ in entries]
        made, last = scope["run"](count, *first, *(one.append for one in lists))
        try:
            columns = {
                offset: struct.pack(f"{made}{code}", *one)
                for (offset, _, code), one in zip(entries, lists, strict=True)
            }
        except (struct.error, OverflowError):
            return Rows(0, [], {})
        return Rows(made, list(last), columns)

    return evaluate
