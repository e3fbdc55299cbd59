"""How the host's work grows with the size of a plan. It needs valgrind, and no GPU.

    python3 benchmarks/growth.py --graphlaunch target/release/graphlaunch

Each case runs on the simulator at sizes 1,000 and 10,000. Instructions are counted, so a busy machine changes nothing.
Those of size 1, which are the start-up, are subtracted.
"""

import argparse
import re
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

SIZES = (1_000, 10_000)
KERNEL = "__global__ void add(float* x) { *x += 1; }"

# The steps of a plan of some size, and the command that takes it.
Case = Callable[[int], tuple[list[str], str]]


def launch(place: str) -> str:
    return f'{{ launch = "add", grid = 1, block = 1, args = ["{place}"] }}'


def prints(size: int) -> tuple[list[str], str]:
    return [launch("x"), '{ print = "x[0]" }'] * size, "run --mute"


def slices(size: int) -> tuple[list[str], str]:
    return [launch(f"x[{index}]") for index in range(size)], "run --batch 1"


def batch(size: int) -> tuple[list[str], str]:
    return [f"{{ repeat = 100_000_000, do = [{launch('x')}] }}"], f"show --batch {1000 * size}"


CASES: dict[str, Case] = {
    "Pairs of a launch and a `print`, compiled and run": prints,
    "Launches on slices, compiled and simulated as one graph": slices,
    "`show --batch`, in thousands of passes": batch,
}


def instructions(graphlaunch: Path, folder: Path, case: Case, size: int) -> int:
    steps, words = case(size)
    (folder / "plan.toml").write_text(
        f'sources = ["add.cu"]\nbuffers.x = {{ type = "f32", shape = [{max(SIZES)}] }}\n'
        f"graphs.main = [{', '.join(steps)}]\n"
    )
    command = [str(graphlaunch), *words.split(), "plan.toml", "--device", "cpu"]
    if size == 1:
        # This fills the cache, so that the CUDA compiler is not counted.
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
    counter = ["valgrind", "--tool=cachegrind", "--cache-sim=no", "--cachegrind-out-file=counts"]
    subprocess.run(counter + command, cwd=folder, check=True, capture_output=True)
    (total,) = re.findall(r"^summary: (\d+)", (folder / "counts").read_text(), re.MULTILINE)
    return int(total)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphlaunch", type=Path, required=True)
    graphlaunch = parser.parse_args().graphlaunch.resolve()
    print("| Millions of instructions | Start-up | 1,000 | 10,000 | Growth |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "add.cu").write_text(KERNEL)
        for title, case in CASES.items():
            start = instructions(graphlaunch, folder, case, 1)
            small, large = (max(0, instructions(graphlaunch, folder, case, size) - start) / 1e6 for size in SIZES)
            growth = f"{large / small:.1f}x" if small >= 1 else "none" if large < 1 else "over 10x"
            print(f"| {title} | {start / 1e6:,.0f} | {small:,.0f} | {large:,.0f} | {growth} |", flush=True)


if __name__ == "__main__":
    main()
