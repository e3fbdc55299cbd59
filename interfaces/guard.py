"""Checks that the released interfaces still hold. Run it from the repository's root, as `make test-interfaces` does.

Each module of `facts` describes one interface as a set of lines, and `released` has those of the last release.
Most lines are promises: new ones may come, and none may go. A line `OWNER demands THING` is the reverse, such as a
required argument: it may go, but a released OWNER may get no new one.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

from facts import DEMANDS, Unreadable, c, flags, json_keys, python, rust

RELEASED = Path(__file__).parent / "released"
INTERFACES: dict[str, Callable[[Path], set[str]]] = {
    "rust": rust.facts,
    "c": c.facts,
    "python": python.facts,
    "flags": flags.facts,
    "json": json_keys.facts,
}


def breaks(released: set[str], present: set[str]) -> list[str]:
    """How `present` breaks what was released, a line for each."""
    gone = [line for line in released - present if DEMANDS not in line]
    demanded = [line for line in present - released if DEMANDS in line and line.split(DEMANDS)[0] in released]
    return [f"removed or changed: {line}" for line in sorted(gone)] + [f"new: {line}" for line in sorted(demanded)]


def check(name: str, present: set[str]) -> bool:
    released = set((RELEASED / f"{name}.txt").read_text().splitlines())
    found = breaks(released, present)
    if not found:
        print(f"{name}: all {len(released)} released facts hold")
        return True
    print(f"{name}: this would break users of the last release:", *found, sep="\n    ")
    if added := sorted(present - released):
        print("  For comparison, these are not in the release:", *added, sep="\n    ")
    return False


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("built", type=Path, help="the folder that `cargo test --workspace` built into")
    parser.add_argument("--only", choices=INTERFACES, action="append", help="leave the other interfaces out")
    parser.add_argument("--record", action="store_true", help="make the present interfaces the released ones")
    options = parser.parse_args()

    all_hold = True
    for name in options.only or INTERFACES:
        try:
            present = INTERFACES[name](options.built.resolve())
        except Unreadable as error:
            print(f"{name}: {error}")
            all_hold = False
            continue
        if options.record:
            (RELEASED / f"{name}.txt").write_text("".join(f"{line}\n" for line in sorted(present)))
        all_hold &= check(name, present)
    return 0 if all_hold else 1


if __name__ == "__main__":
    sys.exit(main())
