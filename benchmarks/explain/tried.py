#!/usr/bin/env python3
"""Compares the gain that `explain --try` measures with its prediction, for the ten programs of loops.cu.

It needs nvcc, and the GPU to itself for some minutes. It exits with 1 unless nine lie in the predicted range.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

# For each program, the passes of about one second of plain launches on an H200.
PASSES = {
    "jacobi": 200_000,
    "jacobi-large": 50_000,
    "gradients": 30_000,
    "paths": 200_000,
    "bitonic": 200_000,
    "jacobi-reads": 45_000,
    "jacobi-reads-rarely": 160_000,
    "gradients-reads": 25_000,
    "paths-waits": 90_000,
    "gaussian-waits": 45_000,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphlaunch", default="graphlaunch", metavar="PATH", help="the program to check")
    parser.add_argument("--seconds", type=float, default=1.0, help="about how long each plain loop runs")
    options = parser.parse_args()
    inside = 0
    print("| Program | The loop, predicted | The whole run, predicted | Measured | In range |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        source, program = Path(__file__).with_name("loops.cu"), f"{folder}/loops"
        subprocess.run(["nvcc", "-O3", "-std=c++17", "-arch=native", source, "-o", program], check=True)
        for name, passes in PASSES.items():
            words = [options.graphlaunch, "explain", "--json", "--try", "--", program, name]
            done = subprocess.run([*words, str(int(passes * options.seconds))], capture_output=True, text=True, check=False)
            report = json.loads(done.stdout)
            if not (report.get("tried") and report["prediction"]):
                sys.exit(f"{name} was not predicted and tried:\n{done.stderr}")
            loop, tried = report["prediction"]["accelerated"], report["tried"]
            is_inside = tried["predicted_low"] <= tried["speedup"] <= tried["predicted_high"]
            inside += is_inside
            cells = [
                name + (", `--skip-waits`" if tried["skip_waits"] else ""),
                f"{loop['speedup_low']:.2f} to {loop['speedup_high']:.2f}",
                f"{tried['predicted_low']:.2f} to {tried['predicted_high']:.2f}",
                f"{tried['speedup']:.2f}x",
                "yes" if is_inside else "no",
            ]
            print(f"| {' | '.join(cells)} |", flush=True)
    return 0 if inside >= len(PASSES) - 1 else 1


if __name__ == "__main__":
    sys.exit(main())
