"""What graphs and executables tell of themselves."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from . import _native
from ._streams import Lender, wait_for

Format = Literal["text", "dot", "svg", "json", "cuda", "ptx"]
Verdict = Literal["same", "not_deterministic", "frozen", "different"]


class Drawing:
    """A picture of a graph, with its loops folded. It prints as text, and a notebook shows it as an image."""

    def __init__(self, native: _native.Drawing) -> None:
        self._native = native

    def render(self, format: Format = "text") -> str:
        """The drawing in a format of ``graphlaunch show``."""
        return self._native.render(format)

    def __str__(self) -> str:
        return self.render()

    __repr__ = __str__

    def _repr_svg_(self) -> str:
        return self.render("svg")


class Snapshot:
    """A copy on the host of all the buffers that a graph names. Two are equal if all their bits are."""

    def __init__(self, native: _native.Snapshot, lenders: tuple[Lender, ...]) -> None:
        self._native, self._lenders = native, lenders

    def restore(self) -> None:
        """Writes the contents back."""
        wait_for(self._lenders)
        self._native.restore()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Snapshot) and self._native.equals(other._native)


@dataclass(frozen=True, repr=False)
class Report:
    """What each optimisation did, or why it did nothing. It prints as a line for each note."""

    #: Each note, after the name of the optimisation that it is about. The wording may change.
    notes: list[tuple[str, str]]

    def __repr__(self) -> str:
        return "\n".join(f"{topic:<8}{text}" for topic, text in self.notes)


@dataclass(frozen=True)
class LoopStats:
    """What one loop did in the last run."""

    #: The file and line of the loop.
    site: str
    #: The passes that it made, summed over all the times that it ran.
    passes: int
    #: Whether its flag, or a read-back, ended it each time that it ran.
    stopped: bool
    #: Whether it has a flag, yet at least once made all its passes: it did not converge.
    exhausted: bool


@dataclass(frozen=True)
class Difference:
    """The first place at which two runs differ."""

    #: The step, with its file, line and pass.
    step: str
    buffer: str
    #: The element's indices, slowest axis first.
    element: tuple[int, ...]


@dataclass(frozen=True, repr=False)
class Check:
    """The outcome of `Graph.check`. It is true if every bit agrees, and prints as a short report."""

    verdict: Verdict
    difference: Difference | None
    #: The buffers that end with NaNs, and the simulator's warnings.
    warnings: list[str]
    _text: str

    def __bool__(self) -> bool:
        return self.verdict == "same"

    def __repr__(self) -> str:
        return self._text


@dataclass(frozen=True)
class CacheStats:
    """What a `Cache` has done, and why."""

    hits: int
    misses: int
    evictions: int
    #: The calls that were launched plainly, because their key was new or the cache was thrashing.
    plain: int
    #: The graphs that were instantiated, and those that were made by updating an evicted one.
    built: int
    updated: int
    #: Why an evicted graph last could not be updated.
    last_refusal: str | None
    #: Whether most of the recent calls evicted a key.
    thrashing: bool
    entries: int
    #: The device memory of the temporaries, which all entries share.
    temporary_bytes: int
