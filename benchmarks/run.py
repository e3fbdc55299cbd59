"""Times graphlaunch beside its peers on this machine's GPU, and prints the tables of docs/performance.md."""

import argparse
from collections.abc import Callable

import accelerated
import archives
import entries
import existing
import export
import fused
import python_front
import unchanged
from common import ROOT, Failure, graphlaunch, json_of, peer, start_building

SECTIONS: dict[str, Callable[[], None]] = {
    "accelerated": accelerated.loops,
    "habits": accelerated.habits,
    "stand-in": accelerated.overheads,
    "eager": accelerated.frameworks,
    "sizes": unchanged.sizes,
    "branches": unchanged.branches,
    "batches": unchanged.batches,
    "overheads": unchanged.overheads,
    "host": unchanged.host,
    "convergence": existing.convergence,
    "captures": existing.captures,
    "converted": existing.converted,
    "heat": fused.heat,
    "examples": fused.examples,
    "nested": fused.nested,
    "torch": fused.torch,
    "python": python_front.python,
    "traced": python_front.traced,
    "lifted": python_front.lifted,
    "archives": archives.archives,
    "export": export.export,
    "serving": entries.serving,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"any of {', '.join(SECTIONS)}; by default all")
    chosen = parser.parse_args().sections or list(SECTIONS)
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"there is no section {', '.join(sorted(unknown))}")
    accelerated.start_building_peers()
    start_building(unchanged.PEER)
    start_building(existing.PEER)
    start_building(existing.CONVERTED, *existing.C_LIBRARY)
    start_building(existing.RECAPTURED, *existing.C_LIBRARY)
    start_building(fused.PEER, "-fmad=false")
    print(graphlaunch("run", "examples/skeleton/plan.toml", steps=1)["device_name"], flush=True)
    peer(unchanged.PEER)
    print(json_of(ROOT / "graphlaunch", "doctor", "--recalibrate", "--json")["devices"][0]["launch_costs_microseconds"])
    failed = []
    for section in chosen:
        try:
            SECTIONS[section]()
        except Failure as failure:
            print(f"\n{section}: {failure}", flush=True)
            failed.append(section)
    if failed:
        raise SystemExit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
