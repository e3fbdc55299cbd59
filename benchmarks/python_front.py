"""The Python package: existing loops, a stencil on a tensor, and the cost of a replay."""

import json
import os
import sys
import zipfile

from common import ROOT, SCRATCH, Failure, Json, json_of, output_of, table

REPLAY_PLAN = "examples/skeleton/plan.toml"
REPLAY_PROCESSES = 3
JOBS = "training bert resnet linear diffusion rk4 boltzmann triton_loop numba_loop generate decode conjugate_gradients unfit"


def with_package() -> dict[str, str]:
    """An environment in which the wheel can be imported."""
    site = f"{SCRATCH.name}/site"
    if not os.path.isdir(site):
        wheels = list(ROOT.glob("wheel/graphlaunch-*.whl"))
        if len(wheels) != 1:
            raise Failure("there must be one wheel in the folder `wheel`; scripts/build-wheel makes it")
        zipfile.ZipFile(wheels[0]).extractall(site)
    return {**os.environ, "PYTHONPATH": site}


def timings(*arguments: str, script: str = "python_timings.py") -> Json:
    return json_of(sys.executable, f"benchmarks/{script}", *arguments, env=with_package())


def loops() -> None:
    rows = []
    for framework in ("cupy", "torch"):
        for name, run in timings(framework).items():
            times = [run[way] for way in ("eager", "graph", "repeat", "loop")]
            gains = [run["eager"] / run["repeat"], run["eager"] / run["loop"], run["graph"] / run["loop"]]
            rows.append([framework, name, *times, *gains])
    header = ["Framework", "Step", "Eager", "Its own graph", "`repeat`, with its capture", "`Loop`"]
    header += ["`repeat` over eager", "`Loop` over eager", "`Loop` over the graph"]
    table("Existing loops on 64 x 64, microseconds a step", header, rows)


def stencil() -> None:
    rows = [
        [side, run["compiled"], run["stencil"], run["compiled"] / run["stencil"], f"{run['error']:.1e}"]
        for side, run in timings("stencil").items()
    ]
    header = ["Side", "torch.compile, reduce-overhead", "`stencil`", "Gain", "Greatest difference, K"]
    table("Hotspot on a tensor, microseconds a step", header, rows)


def replay() -> None:
    # A host's speed drifts by more than Python adds, so the two sides take turns, and each gives its best.
    pairs = [
        (json_of(ROOT / "benches/replay", REPLAY_PLAN), timings("replay", REPLAY_PLAN)) for _ in range(REPLAY_PROCESSES)
    ]
    rows = []
    for memory, stream in (("buffers", "own"), ("CuPy", "legacy"), ("PyTorch", "legacy")):
        for call in ("run", "enqueue"):
            rust = min(ours[stream][call] for ours, _ in pairs)
            python = min(theirs[memory][call] for _, theirs in pairs)
            rows.append([memory, stream, f"`{call}`", rust, python, python - rust])
    table("One replay, microseconds, in the quickest burst of 100", ["Memory", "Stream", "Call", "Rust", "Python", "Added"], rows)


def traced() -> None:
    rows = []
    for job in JOBS.split():
        ways = timings(job, script="traced_jobs.py")
        ours = ways["graphlaunch"]
        if not ours["is_eager"] or bool(ours["fallbacks"]) != (job == "unfit"):
            raise Failure(f"{job} differs from eager code, or was not replayed as it should be: {ours}")
        times = [ways[way]["us"] if way in ways else "" for way in ("eager", "hand", "compile", "graphlaunch")]
        gains = [time and time / ours["us"] for time in times[:2]]
        rows.append([job, *times, *gains, ours["recording_seconds"], ours.get("host_us", "")])
    header = ["Job", "Eager", "By hand", "torch.compile", "graphlaunch", "Over eager", "Over by hand"]
    table("Traced jobs, microseconds a call", [*header, "Recording, s", "Host's time"], rows)


def lifted() -> None:
    jobs: dict[str, dict[str, Json]] = {}
    for run in map(json.loads, output_of(sys.executable, "benchmarks/lifted.py", env=with_package()).splitlines()):
        if "error" in run or not run.get("eagers_bits", True) or "runs plainly" in run.get("why", ""):
            raise Failure(f"{run['job']} has failed, runs plainly, or differs from eager code: {run}")
        jobs.setdefault(run["job"], {})[run["way"]] = run

    def times(job: str, *ways: str) -> list[object]:
        return [jobs[job][way]["us"] if way in jobs[job] else "" for way in ways]

    solvers, starts, models = [], [], []
    for job, ways in jobs.items():
        ours = ways["torch"]
        if "jax" in ways:
            gain = min(ways[way]["us"] for way in ("compile", "jax")) / ours["us"]
            solvers.append([job, *times(job, "graph", "compile", "jax", "torch", "cupy"), gain])
        elif "graph" not in ways:
            solvers.append([job, *times(job, "graph", "compile", "jax", "torch", "cupy"), ""])
        else:
            # The process makes the model anew for each way, so only the first has it once.
            peaks = [ways[way]["peak_mib_beyond_model"] + ways["graph"]["model_mib"] for way in ("torch", "graph")]
            gain = ways["graph"]["us"] / ours["us"]
            models.append([job, *times(job, "graph", "compile", "torch"), gain, peaks[0] / peaks[1]])
        if "tiled_after_s" in ours:
            starts.append([job, ours.get("merged_after_s", ""), ours["tiled_after_s"]])
    peers = ["torch.cuda.graph", "torch.compile in a graph"]
    table("Solvers, microseconds a step", ["Solver", *peers, "JAX", "PyTorch", "CuPy", "Over the best peer"], solvers)
    table("Seconds from the first call, with empty caches", ["Solver", "Merged", "Tiled"], starts)
    table("Models, microseconds a call", ["Model", *peers, "graphlaunch", "Over the graph", "Memory"], models)


def python() -> None:
    loops()
    stencil()
    replay()
