"""The command's flags. Its help suggests flags and values, and each is then tried, so one that a command hides counts too."""

import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from . import DEMANDS, output_of

NONSENSE = "no-such-value"


def facts(built: Path) -> set[str]:
    tool = built / "graphlaunch"
    top = output_of(tool, "-h")
    commands = [name for name in re.findall(r"^  (\w+)  ", top, re.M) if name != "help"]
    helps = {"": top} | {command: output_of(tool, command, "-h") for command in commands}
    suggested: dict[str, set[str]] = {}
    for text in helps.values():
        for flags, description in _options(text):
            for flag in flags:
                suggested.setdefault(flag, set()).update(re.findall(r"\b[a-z]+\b", description))
    return {line for command, text in helps.items() for line in _of_command(tool, command, text, suggested)}


def _options(text: str) -> Iterator[tuple[list[str], str]]:
    """The spellings of each option in a help text, and the rest of its line."""
    for short, long, rest in re.findall(r"^ +(?:(-\w), )?(--[\w-]+)(.*)", text, re.M):
        yield [flag for flag in (short, long) if flag], rest


def _of_command(tool: Path, command: str, text: str, suggested: dict[str, set[str]]) -> Iterator[str]:
    yield (name := f"graphlaunch {command}".strip())

    def refusal(word: str) -> str:
        # With --help behind it, a command reads its options and does nothing.
        return subprocess.run([tool, *command.split(), word, "--help"], capture_output=True, text=True).stderr

    usage = text.split("Usage:")[1].splitlines()[0]
    yield from (name + DEMANDS + flag for flag in re.findall(r"(?<= )--[\w-]+", usage))
    for position, bracket in enumerate(re.findall(r"^  ([<\[])", text, re.M), 1):
        yield f"{name} takes argument {position}"
        if bracket == "<":
            yield f"{name}{DEMANDS}argument {position}"
    for flags, description in _options(text):
        yield from (f"{name} {flags[-1]} is by default {one}" for one in re.findall(r"default: (\S+)\]", description))
        yield from (f"{name} {short} means {flags[-1]}" for short in flags[:-1])

    for flag in filter(lambda flag: flag.startswith("--"), suggested):
        said = refusal(f"{flag}={NONSENSE}")
        if "unexpected argument" in said:
            continue
        is_switch = "unexpected value" in said
        yield f"{name} {flag} {'is a switch' if is_switch else 'takes a value'}"
        if said and not is_switch:
            values = sorted(word for word in suggested[flag] if not refusal(f"{flag}={word}"))
            yield from (f"{name} {flag} takes {value}" for value in values)
            if values and not refusal(f"{flag}={values[0]},{values[0]}"):
                yield f"{name} {flag} takes a list"
