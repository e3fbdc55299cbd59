"""The keys of every `--json` output, and the kinds of their values, from runs on the simulator."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path

from . import output_of

# Its float atomics give `check` a difference to describe, unless `blocks` is 1.
PLAN = Path(__file__).parent.parent / "inputs/plan.toml"
TRACE = "crates/explain/tests/explain/recorded/launch-bound.json.gz"
# Their own keys depend on the machine.
OPEN = ("advice", "launch_costs_microseconds")
KINDS = {bool: "true or false", int: "a number", float: "a number", str: "a text", list: "a list", dict: "an object"}


def facts(built: Path) -> set[str]:
    found: set[str] = set()
    with tempfile.TemporaryDirectory() as folder:
        archive, cpu = f"{folder}/saved.glaunch", "--device=cpu"
        steady: list[str | Path] = [PLAN, cpu, "--runs=1", "--set=blocks=1"]
        calls: list[tuple[str, list[str | Path], int]] = [
            ("an error", ["run", f"{folder}/missing.toml", cpu], 2),
            ("run", ["run", PLAN, cpu, "--report"], 0),
            ("check", ["check", PLAN, cpu], 0),
            ("bench", ["bench", *steady], 0),
            ("bench --sweep", ["bench", *steady, "--sweep"], 0),
            ("save", ["save", PLAN, cpu, "--parameters=steps", "--output", archive], 0),
            ("show", ["show", PLAN, cpu], 0),
            ("show --optimized", ["show", PLAN, cpu, "--optimized"], 0),
            ("show ARCHIVE", ["show", archive, cpu], 0),
            ("explain", ["explain", TRACE], 0),
            ("doctor", ["doctor"], 0),
        ]
        for name, words, status in calls:
            text = output_of(built / "graphlaunch", "--json", *words, status=status, GRAPHLAUNCH_CACHE_DIR=folder)
            # Which of doctor's values are null depends on the machine too.
            found.update(_of(json.loads(text), f"{name}: ", with_kinds=name != "doctor"))
    return found


def _of(value: object, path: str, *, with_kinds: bool) -> Iterator[str]:
    if with_kinds and value is not None:
        yield f"{path.removesuffix(' ')} is {KINDS[type(value)]}"
    if isinstance(value, list):
        for item in value:
            yield from _of(item, f"{path}[]", with_kinds=with_kinds)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            if key not in OPEN:
                yield from _of(item, f"{path}.{key}", with_kinds=with_kinds)
