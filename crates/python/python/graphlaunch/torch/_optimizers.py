"""Optimisers whose steps a graph can hold."""

from typing import Any, TypeVar

_Optimizer = TypeVar("_Optimizer")


def capturable(optimizer: _Optimizer, /) -> _Optimizer:
    """Keeps an optimiser's counters and learning rates on the GPU, so that a `graphed` function can hold its step.

    Schedulers then change the rate in place, so call this before making one. The rate becomes a `float32`, and `SGD`
    takes its fused kernel, so the last bits can differ from those without this call. Gives the same optimiser.
    """
    import torch

    own: Any = optimizer
    if not isinstance(own, torch.optim.Optimizer):
        raise TypeError(f"expected a `torch.optim.Optimizer`, not {type(own).__name__}")
    for group in own.param_groups:
        if not group["params"]:
            continue
        device = group["params"][0].device
        if "capturable" in group:
            # PyTorch refuses the flag for the host's parameters, which need none.
            group["capturable"] = device.type != "cpu"
        elif "fused" in group:
            group["fused"], group["foreach"] = True, False
        if "lr" in group and not (isinstance(group["lr"], torch.Tensor) and group["lr"].device == device):
            group["lr"] = torch.tensor(float(group["lr"]), dtype=torch.float32, device=device)
        for parameter in group["params"]:
            state = own.state.get(parameter, {})
            for name, value in state.items():
                if isinstance(value, torch.Tensor) and value.dim() == 0:
                    state[name] = value.to(parameter.device)
    # Its warning that a step is not being captured would come in each real call.
    own._warned_capturable_if_run_uncaptured = True
    return optimizer
