"""What was merged, tiled or kept, and why, by the user's lines."""

from __future__ import annotations

import collections
import html
from collections.abc import Sequence
from typing import TYPE_CHECKING

from .branches import dependencies_of

if TYPE_CHECKING:
    from .branches import Turn
    from .loops import TiledLoop
    from .merging import Plan
    from .program import Program

_WIDTH, _HEIGHT, _GAP, _LETTERS = 250, 38, 14, 36


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _names(names: Sequence[str]) -> str:
    return ", ".join(f"{name}{f' ×{count}' if count > 1 else ''}" for name, count in collections.Counter(names).items())


class Report:
    def __init__(self) -> None:
        #: Why a call keeps the framework's graph, and why a loop of calls is not tiled.
        self.refusal: str | None = None
        self.loop_refusal: str | None = None
        self._plan: tuple[Program, Plan, Sequence[Turn]] | None = None
        self._summary = self._loop = ""

    def note_plan(self, program: Program, plan: Plan, turns: Sequence[Turn], ours: float, theirs: float) -> None:
        self._plan = program, plan, turns
        kernels, lanes = sum(task.kernel is not None for task in plan.tasks), len({turn.lane for turn in turns})
        self._summary = (
            f"Of its {_counted(len(program.steps), 'operator')}, {len(program.lifted)} are merged into "
            f"{_counted(kernels, 'kernel')}, and {len(program.kept)} keep their own, on {_counted(lanes, 'stream')}. "
            f"One launch took {ours * 1e6:.0f} µs, in place of {theirs * 1e6:.0f}."
        )

    def note_loop(self, loop: TiledLoop) -> None:
        tiling = "; ".join(text.partition(": ")[2] for topic, text in loop.executable.report().notes if topic == "tile")
        is_tiled = not any(
            topic == "tile" and text.startswith("not ") for topic, text in loop.executable.report().notes
        )
        self._loop = (
            f"In a long run, {len(loop.grid.steps)} of them are {_counted(loop.formulas, 'formula')} on a grid of "
            f"{' x '.join(map(str, loop.grid.shape))}, {'tiled across steps:' if is_tiled else 'but not tiled:'} {tiling}."
        )

    def lines(self) -> list[str]:
        lines = [f"It keeps the framework's kernels, because {self.refusal}." if self.refusal else self._summary]
        lines.append(f"It is not tiled across steps, because {self.loop_refusal}." if self.loop_refusal else self._loop)
        if self._plan:
            program = self._plan[0]
            sites: dict[object, dict[str, list[str]]] = collections.defaultdict(lambda: collections.defaultdict(list))
            for number, step in enumerate(program.steps):
                sites[step.site or "elsewhere"][program.kept.get(number, "")].append(step.name)
            for site, own in sites.items():
                parts = [
                    f"kept {_names(names)} ({why})" if why else f"merged {_names(names)}" for why, names in own.items()
                ]
                lines.append(f"- {site}: {'; '.join(parts)}")
        return list(filter(None, lines))

    def picture(self) -> str | None:
        """SVG with a column for each stream, in which our kernels are green."""
        if self._plan is None:
            return None
        program, plan, turns = self._plan
        corners: list[tuple[int, int]] = []
        free, edges, boxes = collections.Counter[int](), [], []
        for task, turn, after in zip(plan.tasks, turns, dependencies_of(plan), strict=True):
            x = _GAP + turn.lane * (_WIDTH + _GAP)
            y = max([_GAP, free[turn.lane], *(corners[other][1] + _HEIGHT + _GAP for other in after)])
            corners.append((x, y))
            free[turn.lane] = y + _HEIGHT + _GAP
            edges += [
                f"M{corners[one][0] + _WIDTH // 2} {corners[one][1] + _HEIGHT}L{x + _WIDTH // 2} {y}" for one in after
            ]
            steps = [program.steps[number] for number in task.steps]
            names = _names([step.name for step in steps]) or "copy"
            sites = dict.fromkeys(
                f"{step.site.file.rpartition('/')[2]}:{step.site.line}" for step in steps if step.site
            )
            reason = "merged" if task.kernel else f"kept: {program.kept[task.steps[0]]}"
            texts = [
                text if len(text) <= _LETTERS else f"{text[: _LETTERS - 1]}…" for text in (names, ", ".join(sites))
            ]
            boxes.append(
                f"<g><title>{html.escape(f'{names} ({reason})')}</title>"
                f'<rect x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="4" fill="{"#cdeccd" if task.kernel else "#e8e8e8"}" stroke="#666"/>'
                + "".join(
                    f'<text x="{x + 6}" y="{y + 15 + 15 * row}">{html.escape(text)}</text>'
                    for row, text in enumerate(texts)
                )
                + "</g>"
            )
        size = f'width="{max(x for x, _ in corners) + _WIDTH + _GAP}" height="{max(free.values())}"'
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="monospace" font-size="11">'
            f'<path d="{"".join(edges)}" stroke="#999" fill="none"/>{"".join(boxes)}</svg>'
        )


class Explanation(str):
    """Text that a notebook shows with a picture."""

    report: Report

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>{self.report.picture() or ''}"
