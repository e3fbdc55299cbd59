"""Functions for `graphed`, as people write them."""

from collections.abc import Callable
from typing import Any

MODELS = ("googlenet", "llama", "bert", "training", "heat_in_a_loop", "around_triton", "llama_large", "googlenet_large")


def heat_in_a_loop(u: Any) -> Any:
    for _ in range(100):
        u = u + 0.1 * (u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - 4 * u)
    return u


def around_triton() -> Callable[[Any], Any]:
    """Eight gated layers, each of which starts with a Triton kernel."""
    import torch
    from traced_kernels import normalized

    weights = [[torch.randn(256, 256, device="cuda") / 16 for _ in range(3)] for _ in range(8)]

    def layers(x: Any) -> Any:
        for gate, up, down in weights:
            hidden = normalized(x)
            x = x + 0.5 * ((torch.nn.functional.silu(hidden @ gate) * (hidden @ up + 1)) @ down).tanh()
        return x

    return layers


def model_of(name: str) -> tuple[Callable[..., Any], Any]:
    """A function, and its argument."""
    import torch

    import graphlaunch as gl

    torch.manual_seed(0)
    torch.set_grad_enabled(name == "training")
    if name == "heat_in_a_loop":
        return heat_in_a_loop, torch.rand(256, 256, device="cuda")
    if name == "around_triton":
        return around_triton(), torch.randn(16, 256, device="cuda")
    if name.startswith("googlenet"):
        import torchvision

        net = (
            torchvision.models.googlenet(init_weights=False).cuda().half().eval().to(memory_format=torch.channels_last)
        )
        images = torch.randn(64 if "large" in name else 1, 3, 224, 224, device="cuda")
        return net, images.half().to(memory_format=torch.channels_last)
    if name == "training":
        layers = [torch.nn.Linear(64, 256), torch.nn.ReLU(), torch.nn.Linear(256, 256), torch.nn.ReLU()]
        mlp = torch.nn.Sequential(*layers, torch.nn.Linear(256, 10)).cuda()
        optimizer, labels = gl.torch.capturable(torch.optim.Adam(mlp.parameters())), torch.randint(10, (32,)).cuda()

        def train(x: Any) -> Any:
            optimizer.zero_grad()
            loss = torch.nn.functional.cross_entropy(mlp(x), labels)
            loss.backward()
            optimizer.step()
            return loss.detach()

        return train, torch.randn(32, 64).cuda()
    import transformers as t

    with torch.device("cuda"):
        sizes = {"hidden_size": 1024, "intermediate_size": 3072, "num_attention_heads": 16, "num_key_value_heads": 8}
        model = (
            t.BertModel(t.BertConfig())
            if name == "bert"
            else t.LlamaForCausalLM(t.LlamaConfig(num_hidden_layers=8, **sizes))
        )
        tokens = torch.randint(1000, {"bert": (1, 64), "llama": (1, 4), "llama_large": (8, 128)}[name])
    model = model.bfloat16().eval()
    return lambda given: model(given, use_cache=False)[0], tokens
