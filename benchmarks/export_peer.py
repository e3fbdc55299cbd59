"""The PyTorch side of the section `export`. Usage: export_peer.py prepare|run MODEL FOLDER

`prepare` exports the model, and saves its weights, three new inputs and PyTorch's results for them.
`run` starts as a server would, from those weights, says when it has a result, and then times its own CUDA Graph.
"""

import json
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

Tensors = dict[str, torch.Tensor]
Model = tuple[torch.nn.Module, Callable[..., torch.Tensor], Callable[[], Tensors]]

NEW_INPUTS, ROUNDS, RUNS = 3, 9, 50


def padded_tokens(count: int) -> Tensors:
    mask = torch.arange(count) < torch.randint(count // 2, count, (1, 1))
    return {"input_ids": torch.randint(30_000, (1, count)).cuda(), "attention_mask": mask.long().cuda()}


def gpt2() -> Model:
    from transformers import GPT2Config, GPT2LMHeadModel

    model = GPT2LMHeadModel(GPT2Config(use_cache=False))
    return model, lambda **inputs: model(**inputs).logits, lambda: padded_tokens(16)


def bert() -> Model:
    from transformers import BertConfig, BertModel

    model = BertModel(BertConfig(), add_pooling_layer=False)
    return model, lambda **inputs: model(**inputs).last_hidden_state, lambda: padded_tokens(128)


def resnet50() -> Model:
    from torchvision.models import resnet50

    model = resnet50()
    return model, model, lambda: {"x": torch.randn(1, 3, 224, 224).half().cuda()}


def compiled() -> Model:
    """Twelve residual blocks of a gated MLP."""
    nn = torch.nn
    blocks = nn.ModuleList(
        nn.Sequential(nn.LayerNorm(1024), nn.Linear(1024, 8192), nn.GLU(), nn.Linear(4096, 1024)) for _ in range(12)
    )

    def forward(x: torch.Tensor) -> torch.Tensor:
        for block in blocks:
            x = x + block(x)
        return x

    return blocks, torch.compile(forward), lambda: {"x": torch.randn(64, 1024).half().cuda()}


MODELS: dict[str, Callable[[], Model]] = {model.__name__: model for model in (gpt2, resnet50, bert, compiled)}


def weights(model: torch.nn.Module) -> Tensors:
    """With those that a state dict leaves out, and shared ones once."""
    return dict(model.named_parameters()) | dict(model.named_buffers())


def capture(fn: Callable[..., torch.Tensor], inputs: Tensors) -> tuple[torch.cuda.CUDAGraph, torch.Tensor]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output = fn(**inputs)
    return graph, output


def prepare(name: str, folder: Path) -> dict[str, Any]:
    import graphlaunch.torch

    torch.manual_seed(0)
    with torch.device("cuda"):
        model, fn, make_inputs = MODELS[name]()
    model.half().eval()
    inputs = make_inputs()
    # As a user would have, so that export finds the kernels loaded already.
    fn(**inputs)
    started = time.perf_counter()
    graphlaunch.torch.export(fn, inputs, folder / "model.glaunch")
    export_seconds = time.perf_counter() - started
    torch.save(weights(model), folder / "weights.pt")

    graph, output = capture(fn, inputs)
    for number in range(NEW_INPUTS):
        (folder / f"input-{number}").mkdir()
        for key, tensor in make_inputs().items():
            np.save(folder / f"input-{number}/{key}.npy", inputs[key].copy_(tensor).cpu().numpy())
        graph.replay()
        np.save(folder / f"replayed-{number}.npy", output.cpu().numpy())
        np.save(folder / f"called-{number}.npy", fn(**inputs).cpu().numpy())
    weight_bytes = sum(tensor.nbytes for tensor in weights(model).values())
    return {"weight_bytes": weight_bytes, "export_seconds": export_seconds}


def median_microseconds(one_round: Callable[[], object]) -> float:
    """As crates/graphlaunch/benches/exported.rs does."""
    samples = []
    for _ in range(ROUNDS + 1):
        started = time.perf_counter()
        one_round()
        torch.cuda.synchronize()
        samples.append((time.perf_counter() - started) * 1e6 / RUNS)
    return statistics.median(samples[1:])


def run(name: str, folder: Path) -> dict[str, Any]:
    # Nothing is initialised, only to be overwritten.
    with torch.device("meta"):
        model, fn, _ = MODELS[name]()
    model.half().eval()
    saved, own = torch.load(folder / "weights.pt", map_location="cuda", mmap=True), weights(model)
    loaded = {id(own[key]): tensor for key, tensor in saved.items()}
    for module in model.modules():
        for table in (module._parameters, module._buffers):
            table.update({key: loaded[id(tensor)] for key, tensor in table.items() if tensor is not None})
    files = {path.stem: path for path in (folder / "input-0").iterdir()}
    inputs = {key: torch.from_numpy(np.load(path)).cuda() for key, path in files.items()}
    np.save(folder / "started.npy", fn(**inputs).cpu().numpy())
    first_result_at = time.time()

    graph, _ = capture(fn, inputs)

    def awaited() -> None:
        for _ in range(RUNS):
            graph.replay()
            torch.cuda.synchronize()

    queued_us = median_microseconds(lambda: [graph.replay() for _ in range(RUNS)])
    return {"first_result_at": first_result_at, "queued_us": queued_us, "awaited_us": median_microseconds(awaited)}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    print(json.dumps({"prepare": prepare, "run": run}[sys.argv[1]](sys.argv[2], Path(sys.argv[3]))), flush=True)
