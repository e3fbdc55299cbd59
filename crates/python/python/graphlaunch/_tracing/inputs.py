"""Sorts what a call is given into what selects a recording, and what is passed to one."""

from __future__ import annotations

import dataclasses
from typing import Any

from .. import _frameworks
from . import numbers, trees
from .obstacles import Obstacle
from .slots import Slot

#: Kernels differ with the alignment of their operands, up to this many bytes.
ALIGNMENT = 16
_MOST_FORMS = 256


@dataclasses.dataclass
class Form:
    """What has been learnt of the calls whose inputs have one structure."""

    #: The positions of the arrays and numbers that vary. Any other array is used where it is, with no copy.
    varying: set[int]
    #: The numbers that a replay cannot follow, so that each value needs a recording.
    pinned: dict[int, Obstacle] = dataclasses.field(default_factory=dict)
    previous: Given | None = None


class Given:
    """One call's inputs: the values of the moving variables, and then its arguments."""

    __slots__ = ("values", "arguments", "keywords", "structure", "leaves", "form", "key", "arrays", "numbers")
    values: tuple[Any, ...]
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    structure: Any
    leaves: list[Any]
    form: Form
    #: Equal for two calls that one recording may stand for.
    key: tuple[Any, ...]
    #: The positions of the leaves that are copied in, and of those that are computed with.
    arrays: list[int]
    numbers: list[int]


class Inputs:
    def __init__(self) -> None:
        #: The variables that change from call to call, by their places. They are passed and returned like arguments.
        self.moving: dict[object, Slot] = {}
        self._opened: set[type] = {list, dict}
        self._forms: dict[object, Form] = {}

    def opens(self, container: object) -> bool:
        return type(container) in self._opened

    def add_moving(self, slot: Slot, known: dict[int, object]) -> None:
        def opens(container: object) -> bool:
            if id(container) not in known:
                self._opened.add(type(container))
            return id(container) not in known

        trees.flatten(slot.get(), [], opens)
        self.moving[slot.place] = slot
        self._forms.clear()

    def of(self, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Given:
        given = Given()
        given.arguments, given.keywords = arguments, keywords
        given.values = values = tuple([slot.get() for slot in self.moving.values()]) if self.moving else ()
        leaves: list[Any] = []
        given.leaves = leaves
        given.structure = structure = trees.flatten((values, arguments, keywords), leaves, self.opens)
        form = self._forms.get(structure)
        if form is None:
            if len(self._forms) >= _MOST_FORMS:
                self._forms.clear()
            first: list[Any] = []
            trees.flatten(values, first, self.opens)
            form = self._forms[structure] = Form(set(range(len(first))))
        given.form, given.arrays, given.numbers = form, [], []
        key: list[Any] = [structure, _frameworks.settings()]
        firsts: dict[int, int] = {}
        for position, leaf in enumerate(leaves):
            kind = type(leaf)
            if kind in numbers.KINDS:
                if position in form.varying and position not in form.pinned:
                    given.numbers.append(position)
                    key.append(kind)
                else:
                    key.append(trees.comparable(leaf))
            elif kind in trees.ATOMS or (framework := _frameworks.owner_of(leaf)) is None:
                key.append(trees.comparable(leaf))
            elif position in form.varying and framework.is_movable(leaf):
                given.arrays.append(position)
                alignment = framework.address(leaf) % ALIGNMENT
                key.append((framework.signature(leaf), alignment, firsts.setdefault(id(leaf), position)))
            else:
                # Whoever keeps the key keeps the array too.
                key.append(id(leaf))
        given.key = tuple(key)
        return given

    def learn_from(self, given: Given) -> bool:
        """Compares a call with the one before it. Gives whether the keys of such calls have changed."""
        form, before = given.form, (len(given.form.varying), len(self._opened))
        previous, form.previous = form.previous, given
        for position, (was, now) in enumerate(zip(previous.leaves if previous else (), given.leaves, strict=False)):
            kind = type(now)
            if was is now or type(was) is not kind:
                continue
            if _frameworks.owner_of(now) or (kind in numbers.KINDS and was != now):
                form.varying.add(position)
            elif trees.is_record(kind) and trees.can_be_rebuilt(kind):  # type: ignore[arg-type]
                self._opened.add(kind)
        return before != (len(form.varying), len(self._opened))

    def paths(self, given: Given) -> list[str]:
        """How the user would spell each leaf."""
        values, arguments, keywords = given.structure[3]
        roots = [(part, slot.path) for part, slot in zip(values[3], self.moving.values(), strict=False)]
        roots += [(part, f"argument {number}") for number, part in enumerate(arguments[3], 1)]
        roots += zip(keywords[3], keywords[1], strict=True)
        return [path for part, root in roots for path in trees.paths(part, root)]
