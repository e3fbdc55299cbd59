"""Eager Python programs that know nothing of graphlaunch, for accelerated.py.

usage: eager_jobs.py JOB

It runs the job once untimed and prints "ready". Then it runs the job once for each line of its input. After each it
prints one line of JSON: the microseconds of a step, and a hash of the result.
"""

import hashlib
import json
import sys
import time
from collections.abc import Callable
from typing import Any

# Runs some steps, and gives the result as an array on the host.
Job = Callable[[int], Any]


def pointwise() -> tuple[Job, int]:
    import torch

    start = torch.rand(4096, device="cuda")

    def run(steps: int) -> Any:
        x = start
        for _ in range(steps):
            for _ in range(10):
                x = torch.sin(x * 1.01 + 0.5) + start
            x = x.abs()
        return x.cpu().numpy()

    return run, 1000


def llama() -> tuple[Job, int]:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(hidden_size=512, intermediate_size=1376, num_hidden_layers=8, num_attention_heads=8)
    with torch.device("cuda"):
        model = LlamaForCausalLM(config).half().eval()
    prompt = torch.arange(3, 19, device="cuda")[None]

    def run(steps: int) -> Any:
        return model.generate(prompt, max_new_tokens=steps, min_new_tokens=steps, do_sample=False).cpu().numpy()

    return run, 64


def resnet(batch: int) -> tuple[Job, int]:
    import torch
    from torchvision.models import resnet50

    model, images = resnet50().cuda().eval(), torch.rand(batch, 3, 224, 224, device="cuda")

    def run(steps: int) -> Any:
        with torch.no_grad():
            return [model(images).cpu() for _ in range(steps)][-1].numpy()

    return run, 50


def training() -> tuple[Job, int]:
    import torch
    from torch import nn

    model = nn.Sequential(*(part for _ in range(6) for part in (nn.Linear(256, 256), nn.LayerNorm(256), nn.GELU())))
    optimizer, data = torch.optim.Adam(model.cuda().parameters()), torch.rand(16, 64, 256, device="cuda")

    def run(steps: int) -> Any:
        for step in range(steps):
            optimizer.zero_grad()
            loss = nn.functional.mse_loss(model(data[step % 16]), data[(step + 1) % 16])
            loss.backward()
            optimizer.step()
        return loss.detach().cpu().numpy()

    return run, 200


def libraries() -> tuple[Job, int]:
    """cuBLAS, cuFFT, cuSPARSE, CUB and NCCL with one rank."""
    import torch
    import torch.distributed as distributed

    distributed.init_process_group("nccl", store=distributed.HashStore(), rank=0, world_size=1)
    start = torch.rand(128, 128, device="cuda")
    sparse = torch.eye(128, device="cuda").roll(1, 0).to_sparse_csr()

    def run(steps: int) -> Any:
        x = start
        for step in range(steps):
            x = (x @ start + (x.half() @ start.half()).float()) / 128
            x = torch.fft.irfft2(torch.fft.rfft2(x) * 0.9)
            x = (sparse @ x).cumsum(1).sort(0).values.sin()
            if step % 8 == 0:
                x = x.contiguous()
                distributed.all_reduce(x)
        return x.cpu().numpy()

    return run, 200


def cupy() -> tuple[Job, int]:
    import cupy as cp

    start = cp.linspace(0, 1, 128 * 128).reshape(128, 128)

    def run(steps: int) -> Any:
        u = start.copy()
        for _ in range(steps):
            u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        return u.get()

    return run, 2000


def jax() -> tuple[Job, int]:
    import jax.numpy as jnp
    import numpy as np

    start = jnp.linspace(0, 1, 4096)

    def run(steps: int) -> Any:
        x = start
        for _ in range(steps):
            x = jnp.sin(x * 1.01 + 0.5) + start
        return np.asarray(x)

    return run, 1000


JOBS: dict[str, Callable[[], tuple[Job, int]]] = {
    "pointwise": pointwise,
    "llama": llama,
    "resnet": lambda: resnet(1),
    "resnet-64": lambda: resnet(64),
    "training": training,
    "libraries": libraries,
    "cupy": cupy,
    "jax": jax,
}


def main() -> None:
    if sys.argv[1] not in ("cupy", "jax"):
        import torch

        torch.manual_seed(0)
    run, steps = JOBS[sys.argv[1]]()
    run(steps)
    print("ready", flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        result = run(steps)
        microseconds = 1e6 * (time.perf_counter() - start) / steps
        print(json.dumps({"microseconds": microseconds, "hash": hashlib.sha256(result.tobytes()).hexdigest()}), flush=True)


if __name__ == "__main__":
    main()
