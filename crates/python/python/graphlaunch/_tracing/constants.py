"""Read-backs that need no GPU in a replay, because the call has made their arrays from nothing but constants.

Transformers has them: it tests whether the positions that it has just counted out are packed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .trace import UNNAMED, Operator, Storage, storages_in

#: All the operators that have made or changed constants so far, and then the one that reads.
Question = tuple[object, ...]


class Constants:
    """Follows a call's `operators` as they grow."""

    def __init__(self, operators: Sequence[Operator]) -> None:
        self._operators, self._followed = operators, 0
        self._storages: set[Storage] = set()
        self._history: list[Operator] = []
        #: What each read-back of constants gave, in order.
        self.answers: list[tuple[Question, Any]] = []

    def question(self, name: str, given: Any, is_exact: Callable[[str], bool]) -> Question | None:
        """None unless all that the operator is `given` is constant. Calls with equal questions get equal answers.

        `is_exact` says of an operator's name whether its operands alone decide all of its results.
        """
        for one in self._operators[self._followed :]:
            if is_exact(one.name) and self._are_constant((one.arguments, one.keywords)):
                self._storages |= {*storages_in(one.results)} - {UNNAMED}
                self._history.append(one)
            else:
                self._storages -= {*one.writes}
        self._followed = len(self._operators)
        return (*self._history, name, given) if self._are_constant(given) else None

    def _are_constant(self, operands: Any) -> bool:
        return self._storages.issuperset(storages_in(operands))
