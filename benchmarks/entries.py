"""Archives with several entries: a Llama that generates text from the tool and from C, and BERT on nine shapes."""

import json
import os
import subprocess
import sys
import time
import zipfile
from pathlib import Path
from statistics import median

import numpy as np
from common import ROOT, SCRATCH, Failure, Json, json_of, output_of, table

FOLDER = Path(SCRATCH.name, "serving")
LLAMA = FOLDER / "llama.glaunch"
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(FOLDER / "site")}
RUNS = 3


class Peer:
    def __init__(self, model: str) -> None:
        words = [sys.executable, str(ROOT / "benchmarks/serving/peer.py"), model, str(FOLDER)]
        self.process = subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=ENVIRONMENT)

    def answer(self) -> Json:
        for line in self.process.stdout or ():
            if line.startswith("{"):
                return dict(json.loads(line))
        raise Failure(f"{self.process.args!r} ended early")

    def ask(self) -> Json:
        print(file=self.process.stdin, flush=True)
        return self.answer()


def cubin_bytes(archive: Path) -> int:
    """As they are stored."""
    return sum(one.file_size for one in zipfile.ZipFile(archive).infolist() if ".cubin" in one.filename)


def from_the_tool(request: Json, *more: object) -> tuple[Json, list[int], float]:
    """Its report, its tokens, and the seconds from its start to its end."""
    np.save(FOLDER / "ids.npy", [request["ids"]])
    words = [LLAMA, "--device=cuda", "--json", f"--output=token={FOLDER}/tokens.npy"]
    started = time.perf_counter()
    report = json_of(ROOT / "graphlaunch", "run", *words, "--entry=prefill", f"--input=ids={FOLDER}/ids.npy", *more)
    return report, np.load(FOLDER / "tokens.npy").ravel().tolist(), time.perf_counter() - started


def from_c(request: Json) -> list[Json]:
    started = time.time()
    lines = output_of(FOLDER / "generate", LLAMA, len(request["tokens"]), *request["ids"]).splitlines()
    return [one | {"first_seconds": one["first_at"] - started} for one in map(json.loads, lines)]


def llama(peer: Peer, prepared: Json) -> None:
    requests = prepared["requests"]
    steps = len(requests[0]["tokens"]) - 1
    decode = ["--entry=decode", f"--steps={steps}", "--feed=token=ids"]
    tool = [from_the_tool(request, *decode) for request in requests]
    c, graphed = [from_c(request) for request in requests], [peer.ask() for _ in range(2 * RUNS - 1)]
    found = [[tokens, *(one["tokens"] for one in runs)] for (_, tokens, _), runs in zip(tool, c, strict=True)]
    if not all(one["is_eager"] for one in graphed):
        raise Failure("`graphed` does not give eager code's tokens")
    if any(tokens != request["tokens"] for request, own in zip(requests, found, strict=True) for tokens in own):
        raise Failure(f"the tokens are not PyTorch's: {found} against {requests}")

    weights, cubins, size = prepared["weight_bytes"], cubin_bytes(LLAMA), LLAMA.stat().st_size
    row = [weights / 1e6, cubins / 1e6, size / 1e6, f"{size / (weights + cubins):.3f}", prepared["export_seconds"]]
    table("A Llama with three prefills and a decode step", ["Weights, MB", "Cubins", "File", "Over both", "Export, s"], [row])

    first_token = median(from_the_tool(requests[0])[2] for _ in range(RUNS))
    fresh = median(report["calls"][1]["run_seconds"] for report, _, _ in tool)
    halves = ["--entry=decode", f"--steps={steps // 2}", "--feed=token=ids"] * 2
    again = median(from_the_tool(requests[0], *halves)[0]["calls"][2]["run_seconds"] for _ in range(RUNS))
    later = [one for runs in c for one in runs[1:]]
    rows = [
        ["`graphed`", "", "", 1e6 * median(one["seconds"] for one in graphed)],
        ["The tool", first_token, 1e6 * fresh / steps, 1e6 * again / (steps // 2)],
        [
            "C",
            median(runs[0]["first_seconds"] for runs in c),
            1e6 * median(runs[0]["rest_seconds"] for runs in c) / steps,
            1e6 * median(one["rest_seconds"] for one in later) / steps,
        ],
    ]
    table("Generating", ["From", "Start to first token, s", "A token of the first request, µs", "Of later ones"], rows)
    print(f"\nA reset takes {1e3 * median(one['reset_seconds'] for one in later):.2f} ms. Of `graphed`: {graphed[-1]['why']}")
    for request in requests:
        shared = len(os.path.commonprefix([request["tokens"], request["eager"]]))
        print(f"A text has {len({*request['tokens']})} different tokens, and {shared} in common with an eager prefill's.")


def bert(prepared: Json) -> None:
    requests, rows = sorted(FOLDER.glob("request-*.npz")), []
    for title, name, served in [("Its largest shape", "largest", requests[-1:]), ("Nine shapes", "nine", requests)]:
        archive = FOLDER / f"{name}.glaunch"
        found = json_of(sys.executable, "benchmarks/serving/encode.py", archive, *served, env=ENVIRONMENT)
        if found["same"] != len(served) or found["has_torch"]:
            raise Failure(f"{archive.name} gave {found} for {len(served)} requests")
        rows.append([title, cubin_bytes(archive) / 1e6, archive.stat().st_size / 1e6, found["device_bytes"] / 1e6])
    rows.append(["Ratio", *(f"{nine / one:.3f}" for one, nine in zip(rows[0][1:], rows[1][1:], strict=True))])
    table(f"BERT, with {prepared['weight_bytes'] / 1e6:.1f} MB of weights", ["", "Cubins, MB", "File", "Device memory"], rows)
    print(f"\nExporting the nine takes {prepared['export_seconds']:.1f} s.")


def prepare() -> tuple[Peer, Json, Json]:
    wheels = list(ROOT.glob("wheel/graphlaunch-*.whl"))
    if len(wheels) != 1:
        raise Failure("there must be one wheel in the folder `wheel`; scripts/build-wheel makes it")
    zipfile.ZipFile(wheels[0]).extractall(FOLDER / "site")
    peers = Peer("llama"), Peer("bert")
    library = [f"-I{ROOT}/c/include", f"-L{ROOT}/c/lib", "-lgraphlaunch", f"-Wl,-rpath={ROOT}/c/lib"]
    output_of("cc", "-O2", "benchmarks/serving/generate.c", *library, "-o", FOLDER / "generate")
    answers = peers[0].answer(), peers[1].answer()
    peers[1].process.wait()
    return peers[0], *answers


def serving() -> None:
    peer, of_llama, of_bert = prepare()
    with peer.process:
        llama(peer, of_llama)
    bert(of_bert)
