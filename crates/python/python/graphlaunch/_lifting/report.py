"""What was merged, tiled or kept, and why, by the user's lines."""

from __future__ import annotations

import collections
import html
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from .branches import dependencies_of
from .stretches import barriers_in

if TYPE_CHECKING:
    from .._tracing.obstacles import Site
    from .forms import Choice, Planned
    from .journal import Step
    from .loops import TiledLoop
    from .meanings import Node
    from .rebuilding import Form

_WIDTH, _HEIGHT, _GAP, _LETTERS = 250, 38, 14, 36
_MERGED, _KEPT, _BARRIER = "#cdeccd", "#e8e8e8", "#fbdcb4"


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def _names(names: Sequence[str]) -> str:
    return ", ".join(f"{name}{f' ×{count}' if count > 1 else ''}" for name, count in collections.Counter(names).items())


def _described(loop: TiledLoop) -> str:
    is_tiled, how = loop.tiling
    grid = f"{_counted(loop.formulas, 'formula')} on a grid of {' x '.join(map(str, loop.grid.shape))}"
    return f"{grid}, {'tiled across steps' if is_tiled else 'but not tiled'}: {how}"


class Report:
    def __init__(self) -> None:
        #: Why a call keeps the framework's graph, and why a loop of calls is not tiled.
        self.refusal: str | None = None
        self.loop_refusal: str | None = None
        #: Gives the user's line for one of generated code.
        self.locate: Callable[[Site], Site] = lambda site: site
        self._choices: dict[int, Sequence[Choice]] = {}
        #: The name of each node whose effects are not known, by its part and its position.
        self._barriers: dict[tuple[int, int], str] = {}
        self._loop = ""
        self._untiled: dict[Site | None, str] = {}

    def note_barriers(self, steps: Sequence[Step], graphs: Mapping[int, Sequence[Node]]) -> None:
        for part, nodes in graphs.items():
            self._barriers |= {(part, at): nodes[at][0][:_LETTERS] for at in barriers_in(steps, part, len(nodes))}

    def note_choices(self, part: int, choices: Sequence[Choice]) -> None:
        """It holds their forms, and so keeps their kernels loaded."""
        self._choices[part] = choices

    @property
    def _all_choices(self) -> list[Choice]:
        return [choice for _, own in sorted(self._choices.items()) for choice in own]

    def note_untiled(self, planned: Sequence[Planned]) -> None:
        for program, _, untiled in planned:
            for first, reason in untiled.items():
                self._untiled[program.steps[first].site] = reason

    def note_loop(self, loop: TiledLoop) -> None:
        self._loop = f"In a long run, {len(loop.grid.steps)} of them are {_described(loop)}."

    def lines(self) -> list[str]:
        choices = self._all_choices
        is_lifted = any(choice.form for choice in choices)
        refusal = self.refusal or next((choice.refusal for choice in choices), None)
        lines = [self._summary() if is_lifted else refusal and f"It keeps the framework's kernels, because {refusal}."]
        lines.append(f"It is not tiled across steps, because {self.loop_refusal}." if self.loop_refusal else self._loop)
        for form in (choice.form for choice in choices if choice.form):
            for steps, loop, _ in (task.tiles for task in form.plan.tasks if task.tiles):
                line = self._line(form.program.steps[steps.start].site)
                lines.append(f"The loop around {line} has {len(steps)} of them, as {_described(loop)}.")
        lines += [f"The loop around {self._line(at)} is not tiled, because {why}." for at, why in self._untiled.items()]
        if is_lifted and self._barriers:
            names = _names(list(self._barriers.values()))
            lines.append(f"Nothing is merged across launches whose effects are not known: {names}.")
        sites: dict[object, dict[str, list[str]]] = collections.defaultdict(lambda: collections.defaultdict(list))
        for choice in choices if is_lifted else ():
            for number, step in enumerate(choice.program.steps):
                reason = choice.form.program.kept.get(number, "") if choice.form else choice.refusal
                sites[self._line(step.site)][reason].append(step.name)
        for site, own in sites.items():
            parts = [
                f"kept {_names(names)} ({why})" if why else f"merged {_names(names)}" for why, names in own.items()
            ]
            lines.append(f"- {site}: {'; '.join(parts)}")
        return [line for line in lines if line]

    def _line(self, site: Site | None) -> str:
        return str(self.locate(site)) if site else "elsewhere"

    def _summary(self) -> str:
        choices = self._all_choices
        forms = [choice.form for choice in choices if choice.form]
        timings = [choice.timing for choice in choices if choice.form and choice.timing]
        steps, merged = sum(len(one.program.steps) for one in choices), sum(len(form.program.lifted) for form in forms)
        kernels = sum(task.kernel is not None for form in forms for task in form.plan.tasks)
        lanes = max(len({turn.lane for turn in form.turns}) for form in forms)
        ours, theirs = sum(one.ours for one in timings), sum(one.theirs for one in timings)
        timed = "One launch" if forms[0].program.stretch.is_whole else f"Alone, {_counted(len(forms), 'piece')} of it"
        times = f"{timed} took {ours * 1e6:.0f} µs, in place of {theirs * 1e6:.0f}."
        return (
            f"Of its {_counted(steps, 'operator')}, {merged} are merged into {_counted(kernels, 'kernel')}, and "
            f"{steps - merged} keep their own, on {_counted(lanes, 'stream')}. "
            f"{'The GPU was busy, so it will be timed again.' if any(one.is_disturbed for one in timings) else times}"
        )

    def picture(self) -> str | None:
        """SVG with a column for each stream, in which our kernels are green, and barriers are orange."""
        choices, picture = self._all_choices, _Picture(self.locate)
        if not any(choice.form for choice in choices):
            return None
        stretches = {(one.program.stretch.part, one.program.stretch.nodes.start): one for one in choices}
        for place in sorted({*stretches, *self._barriers}):
            choice = stretches.get(place)
            if choice is None:
                picture.add_box(picture.start_row(), self._barriers[place], [], "its effects are not known", _BARRIER)
            elif choice.form:
                picture.add_form(choice.form)
            else:
                steps = choice.program.steps
                picture.add_box(picture.start_row(), "", steps, f"kept: {choice.refusal}", _KEPT)
        return picture.svg()


class _Picture:
    def __init__(self, locate: Callable[[Site], Site]) -> None:
        self._locate = locate
        self._edges, self._boxes = list[str](), list[str]()
        self._right = self._bottom = _GAP

    def start_row(self) -> tuple[int, int]:
        return _GAP, self._bottom

    def add_form(self, form: Form) -> None:
        corners: list[tuple[int, int]] = []
        free = dict.fromkeys(range(form.lanes), self._bottom)
        for task, turn, after in zip(form.plan.tasks, form.turns, dependencies_of(form.plan), strict=True):
            x = _GAP + turn.lane * (_WIDTH + _GAP)
            y = max([free[turn.lane], *(corners[other][1] + _HEIGHT + _GAP for other in after)])
            corners.append((x, y))
            free[turn.lane] = y + _HEIGHT + _GAP
            self._edges += [
                f"M{corners[one][0] + _WIDTH // 2} {corners[one][1] + _HEIGHT}L{x + _WIDTH // 2} {y}" for one in after
            ]
            steps = [form.program.steps[number] for number in task.steps]
            reason = "merged" if task.kernel else "tiled" if task.tiles else f"kept: {form.program.kept[task.steps[0]]}"
            self.add_box((x, y), "copy", steps, reason, _MERGED if task.is_ours else _KEPT)

    def add_box(self, corner: tuple[int, int], name: str, steps: Sequence[Step], reason: str, colour: str) -> None:
        """It has the `name` only if it has no steps."""
        (x, y), names = corner, _names([step.name for step in steps]) or name
        lines = (self._locate(step.site) for step in steps if step.site)
        sites = dict.fromkeys(f"{site.file.rpartition('/')[2]}:{site.line}" for site in lines)
        texts = [text if len(text) <= _LETTERS else f"{text[: _LETTERS - 1]}…" for text in (names, ", ".join(sites))]
        labels = (
            f'<text x="{x + 6}" y="{y + 15 + 15 * row}">{html.escape(text)}</text>' for row, text in enumerate(texts)
        )
        self._boxes.append(
            f"<g><title>{html.escape(f'{names} ({reason})')}</title>"
            f'<rect x="{x}" y="{y}" width="{_WIDTH}" height="{_HEIGHT}" rx="4" fill="{colour}" stroke="#666"/>'
            f"{''.join(labels)}</g>"
        )
        self._right, self._bottom = max(self._right, x + _WIDTH + _GAP), max(self._bottom, y + _HEIGHT + _GAP)

    def svg(self) -> str:
        return (
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{self._right}" height="{self._bottom}" '
            f'font-family="monospace" font-size="11"><path d="{"".join(self._edges)}" stroke="#999" fill="none"/>'
            f"{''.join(self._boxes)}</svg>"
        )


class Explanation(str):
    """Text that a notebook shows with a picture."""

    report: Report

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self)}</pre>{self.report.picture() or ''}"
