"""PyTorch models, exported and then run by the tool alone."""

import os
import re
import statistics
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from common import ROOT, SCRATCH, Failure, Json, json_of, table

MODELS = {"gpt2": "GPT-2", "resnet50": "ResNet-50", "bert": "BERT", "compiled": "torch.compile MLP"}
NEW_INPUTS = 3
FOREIGN_LIBRARIES = re.compile(r"python|torch|cublas|cudnn|cudart|nvrtc|cupti")


def folder_of(model: str) -> Path:
    return Path(SCRATCH.name, "export", model)


def peer(verb: str, model: str) -> Json:
    """The first process of a model leaves its bytecode and its compiled kernels on disk for the second."""
    caches = {"PYTHONPYCACHEPREFIX": f"{SCRATCH.name}/bytecode", "TORCHINDUCTOR_CACHE_DIR": f"{SCRATCH.name}/inductor"}
    env = {**os.environ, **caches, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPATH": f"{SCRATCH.name}/export/site"}
    folder_of(model).mkdir(exist_ok=True)
    return json_of(sys.executable, "benchmarks/export_peer.py", verb, model, folder_of(model), env=env)


def inputs(model: str, number: int) -> list[str]:
    return [f"{path.stem}={path}" for path in (folder_of(model) / f"input-{number}").iterdir()]


def run_tool(model: str, number: int, env: dict[str, str] | None = None) -> float:
    """The seconds from starting the tool until it has written its result and ended."""
    folder = folder_of(model)
    files = [word for given in inputs(model, number) for word in ("--input", given)]
    files += ["--output", f"output={folder}/ours-{number}.npy"]
    started = time.perf_counter()
    json_of(ROOT / "graphlaunch", "run", folder / "model.glaunch", "--device", "cuda", "--json", *files, env=env)
    return time.perf_counter() - started


def check_libraries(model: str) -> None:
    """Has the dynamic loader list what a run loads. That also warms the disk cache."""
    run_tool(model, 0, {**os.environ, "LD_DEBUG": "files", "LD_DEBUG_OUTPUT": f"{folder_of(model)}/loaded"})
    logs = "".join(log.read_text() for log in folder_of(model).glob("loaded.*"))
    loaded = {Path(path).name for path in re.findall(r"calling init: (\S+)", logs)}
    if "libcuda.so.1" not in loaded or any(map(FOREIGN_LIBRARIES.search, loaded)):
        raise Failure(f"{model} was run with {sorted(loaded)}")


def agreements(model: str, reference: str) -> int:
    def bits(kind: str, number: int) -> bytes:
        array = np.load(folder_of(model) / f"{kind}-{number}.npy")
        if not np.isfinite(array).all():
            raise Failure(f"{model} gives numbers that are not finite, so equal bits would show nothing")
        return bytes(array.tobytes())

    if len({bits(reference, number) for number in range(NEW_INPUTS)}) < NEW_INPUTS:
        raise Failure(f"{model} gives the same result for different inputs")
    return sum(bits("ours", number) == bits(reference, number) for number in range(NEW_INPUTS))


def export() -> None:
    wheels = list(ROOT.glob("wheel/graphlaunch-*.whl"))
    if len(wheels) != 1:
        raise Failure("there must be one wheel in the folder `wheel`; scripts/build-wheel makes it")
    zipfile.ZipFile(wheels[0]).extractall(f"{SCRATCH.name}/export/site")
    with ThreadPoolExecutor(len(MODELS)) as pool:
        prepared = dict(zip(MODELS, pool.map(lambda model: peer("prepare", model), MODELS), strict=True))

    files, replays, starts, differing = [], [], [], []
    for model, name in MODELS.items():
        archive = folder_of(model) / "model.glaunch"
        check_libraries(model)
        ours_start = statistics.median(run_tool(model, number) for number in range(NEW_INPUTS))
        ours = json_of(ROOT / "benches/exported", archive, *inputs(model, 0))
        started_at = time.time()
        theirs = peer("run", model)

        cubins = sum(one.file_size for one in zipfile.ZipFile(archive).infolist() if one.filename.endswith(".cubin"))
        weights, size = prepared[model]["weight_bytes"], archive.stat().st_size
        replayed, called = agreements(model, "replayed"), agreements(model, "called")
        differing += [name] * (replayed < NEW_INPUTS)
        sizes = [weights / 1e6, cubins / 1e6, size / 1e6, f"{size / (weights + cubins):.3f}"]
        files.append([name, *sizes, f"{replayed} of {NEW_INPUTS}", f"{called} of {NEW_INPUTS}"])
        pairs = [(theirs[way], ours[way]) for way in ("queued_us", "awaited_us")]
        replays.append([name, *(cell for peers, own in pairs for cell in (peers, own, f"{peers / own:.3f}"))])
        starts.append([name, theirs["first_result_at"] - started_at, ours_start, prepared[model]["export_seconds"]])

    header = ["Model", "Weights", "Cubins", "File", "File over both", "Bits of PyTorch's graph", "Bits of a plain call"]
    table("Exported models in fp16, megabytes", header, files)
    header = ["Model", "Queued: PyTorch's graph", "graphlaunch", "Speed", "Awaited: PyTorch's", "graphlaunch", "Speed"]
    table("Their replays, microseconds", header, replays)
    header = ["Model", "PyTorch", "`graphlaunch run`", "The export itself, four at a time"]
    table("From the start of a process to its first result, seconds", header, starts)
    if differing:
        raise Failure(f"the bits differ from PyTorch's for {', '.join(differing)}")
