"""The PyTorch side of the section `serving`. Usage: peer.py llama|bert FOLDER

It exports the model, saves new inputs with PyTorch's results for them, and prints a JSON line. The Llama then times
`graphed` for each line on its input.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import graphlaunch as gl

TOKENS, LENGTHS = 128, (16, 32, 64)


def weight_bytes(model: Any) -> int:
    return sum(tensor.nbytes for tensor in (*model.parameters(), *model.buffers()))


def llama(folder: Path) -> None:
    sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16, "num_key_value_heads": 8}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(num_hidden_layers=8, **sizes)).cuda().bfloat16().eval()
    cache = transformers.StaticCache(model.config, max_cache_len=256)

    def step(ids: Any) -> Any:
        return {"token": model(ids, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)}

    def prompt(length: int) -> Any:
        return torch.randint(1000, (1, length), device="cuda")

    started = time.perf_counter()
    entries = {"prefill": (step, [(prompt(length),) for length in LENGTHS]), "decode": (step, [(prompt(1),)])}
    gl.torch.export_many(entries, folder / "llama.glaunch")
    export_seconds = time.perf_counter() - started

    def in_a_graph(ids: Any) -> Any:
        """Transformers' prefill has other bits there than in eager code, since it cannot ask whether the cache is empty."""
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            result = step(ids)
        graph.replay()
        return {"token": result["token"].clone()}

    def generate(ids: Any, following: Any, prefill: Any = step) -> tuple[list[int], float]:
        cache.reset()
        tokens = [prefill(ids)["token"]]
        torch.cuda.synchronize()
        started = time.perf_counter()
        for _ in range(TOKENS - 1):
            tokens.append(following(tokens[-1])["token"])
        return torch.cat(tokens).flatten().tolist(), (time.perf_counter() - started) / (TOKENS - 1)

    prompts, fast = [prompt(length) for length in LENGTHS], gl.graphed(step)
    requests = [
        {"ids": ids[0].tolist(), "eager": generate(ids, step)[0], "tokens": generate(ids, step, in_a_graph)[0]}
        for ids in prompts
    ]
    # Its kernels are compiled in the background.
    deadline = time.perf_counter() + 30
    generate(prompts[0], fast)
    while "are merged into" not in gl.why(fast) and time.perf_counter() < deadline:
        generate(prompts[0], fast)
    print(json.dumps({"weight_bytes": weight_bytes(model), "export_seconds": export_seconds, "requests": requests}))
    for _ in sys.stdin:
        tokens, seconds = generate(prompts[0], fast)
        print(json.dumps({"is_eager": tokens == requests[0]["eager"], "seconds": seconds, "why": gl.why(fast)}))


def bert(folder: Path) -> None:
    model = transformers.BertModel(transformers.BertConfig()).cuda().bfloat16().eval()

    def encode(ids: Any) -> Any:
        return {"hidden": model(ids).last_hidden_state}

    shapes = [(batch, length) for batch in (1, 2, 4) for length in (16, 32, 64)]
    examples = [(torch.randint(1000, shape, device="cuda"),) for shape in shapes]
    gl.torch.export_many({"encode": (encode, examples[-1:])}, folder / "largest.glaunch")
    started = time.perf_counter()
    gl.torch.export_many({"encode": (encode, examples)}, folder / "nine.glaunch")
    export_seconds = time.perf_counter() - started
    for number, shape in enumerate(shapes):
        ids = torch.randint(1000, shape, device="cuda")
        np.savez(folder / f"request-{number}.npz", ids=ids.cpu(), hidden=encode(ids)["hidden"].float().cpu())
    print(json.dumps({"weight_bytes": weight_bytes(model), "export_seconds": export_seconds}))


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    torch.manual_seed(0)
    with torch.no_grad():
        {"llama": llama, "bert": bert}[sys.argv[1]](Path(sys.argv[2]))
