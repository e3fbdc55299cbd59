"""Read-backs of arrays that a call makes from constants, which a replay can do without."""

import importlib

import pytest
from graphed_checks import agrees, rand

import graphlaunch as gl

torch = pytest.importorskip("torch")


def test_a_test_on_positions_is_replayed_for_each_shape(place):
    def step(x):
        positions = torch.arange(len(x), device=place)[None] + 2
        positions[:, 1:] *= 2
        is_long = (torch.diff(positions).cumsum(-1)[:, -1] > 8).all()
        return (x + 1 if is_long else x * 2) + int(positions.sum())

    agrees(place, lambda wrap: (fast := wrap(step), lambda number: fast(rand(place, 3 + number % 2 * 4))), 18)


def through_a_view(x, place):
    total = torch.zeros(2, device=place)
    total[1:].add_(x[:1])
    return total


SPOILT = {
    "an argument": lambda x, place: torch.ones(2, device=place) * x[0],
    "a view": through_a_view,
    "a copy": lambda x, place: torch.zeros(2, device=place).copy_(x[:2]),
    "random numbers": lambda x, place: torch.zeros(2, device=place).uniform_(),
    "a break": lambda x, place: (gl.eager(torch.Tensor.copy_)(total := torch.zeros(2, device=place), x[:2]), total)[1],
}


@pytest.mark.parametrize("name", SPOILT)
def test_what_anything_else_has_reached_is_read_in_every_call(place, name):
    def step(x):
        return x + SPOILT[name](x, place).sum().item()

    with pytest.warns(gl.FallbackWarning, match="reads a result back"):
        agrees(place, lambda wrap: (fast := wrap(step), lambda _: fast(rand(place, 3))), 0)


@pytest.mark.filterwarnings("ignore::graphlaunch.FallbackWarning")
@pytest.mark.parametrize("period", [2, 3, 5, 100])
def test_a_number_that_changes_is_no_constant(place, period):
    def step(x, number):
        return x + (torch.ones(2, device=place) * number).sum().item() + torch.arange(number, device=place).sum().item()

    agrees(place, lambda wrap: (fast := wrap(step), lambda number: fast(rand(place, 3), number % period)), 0)


def test_a_kernel_that_no_operator_launched_may_have_changed_it(torch):
    kernels = importlib.import_module("triton_shift")

    def step(x):
        total = torch.zeros(64, device="cuda")
        kernels.shift[(1,)](x, total, 64)
        return x + total.sum().item()

    with pytest.warns(gl.FallbackWarning, match="reads a result back"):
        agrees("cuda", lambda wrap: (fast := wrap(step), lambda _: fast(rand("cuda", 64))), 0)


def test_a_llama_without_a_cache_is_replayed(place):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2, "num_hidden_layers": 1}

    def case(wrap):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=50, **sizes)).to(place).eval()
        fast = wrap(lambda tokens: model(tokens, use_cache=False)[0])
        return fast, torch.no_grad()(lambda _: fast(torch.randint(50, (1, 4), device=place)))

    agrees(place, case, 22)
