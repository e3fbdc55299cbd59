"""What export makes of the state that functions keep. Its plain calls need no GPU."""

import importlib
import itertools
import types

import pytest

import graphlaunch as gl


def rehearse(torch, **functions):
    """Each function is an entry that takes three ones. Gives the rehearsal, with its calls undone."""
    module = importlib.import_module("graphlaunch.torch._variant")
    variants = [module.Variant(name, function, torch.ones(3)) for name, function in functions.items()]
    for variant in variants:
        variant.inputs = {name: torch.empty(3) for name in variant.examples}
    rehearsal = importlib.import_module("graphlaunch.torch._rehearsal").Rehearsal(variants, torch.device("cpu"))
    try:
        with torch.no_grad():
            rehearsal.run()
    except BaseException:
        rehearsal.undo_all()
        raise
    finally:
        rehearsal.start(variants[0])
    return rehearsal


def test_a_tensor_that_each_call_rebinds_is_refused_by_name_and_put_back(host_torch):
    class Filter(host_torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.tail = host_torch.zeros(1)

        def forward(self, x):
            joined = host_torch.cat([self.tail, x])
            self.tail = x[-1:].clone()
            return joined[1:] + joined[:-1]

    model = host_torch.nn.Sequential(Filter())
    with pytest.raises(gl.InputError, match=r"changes `run.0.tail` \(.*test_export_state.py:\d+, in forward\).*`copy_`"):
        rehearse(host_torch, run=model)


def test_a_refusal_leaves_the_users_variables_as_they_were(host_torch):
    state = types.SimpleNamespace(position=5, last=(first := host_torch.zeros(3)))

    def step(x):
        state.position += 1
        state.last = state.last + x * state.position
        return state.last

    with pytest.raises(gl.InputError, match="`state.position`, `state.last`"):
        rehearse(host_torch, step=step)
    assert state.position == 5 and state.last is first


def test_what_one_entry_leaves_in_python_for_another_is_refused(host_torch):
    shared = {}

    def encode(x):
        shared["memory"] = x * 2
        return x + 1

    with pytest.raises(gl.InputError, match=r"changes `shared\['memory'\]`"):
        rehearse(host_torch, encode=encode, decode=lambda x: x + shared["memory"])


def test_numbers_that_would_matter_only_later_are_refused(host_torch):
    window, calls, history, table = types.SimpleNamespace(length=0), itertools.count(), [], {"count": 0}

    def sliding(x):
        window.length += 1
        return x.roll(1) if window.length > 4096 else x + 1

    def remembering(x):
        history.append(x.clone())
        return x + 1 if len(history) < 100 else history[-100]

    def counting(x):
        table["count"] += 1
        return x + (table["count"] > 50)

    for name, step in [
        ("window.length", sliding),
        ("history", remembering),
        ("table", counting),
        ("calls", lambda x: x + (next(calls) > 50)),
    ]:
        with pytest.raises(gl.InputError, match=f"each call changes `{name}"):
            rehearse(host_torch, step=step)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_what_no_later_call_can_notice_is_allowed(host_torch):
    seen, log = types.SimpleNamespace(tally=0), []
    layer = host_torch.nn.utils.weight_norm(host_torch.nn.Linear(3, 3))

    def step(x):
        seen.tally += 1
        seen.hidden = layer(x)
        log.append("called")
        return seen.hidden + 1

    def train(x):
        with host_torch.enable_grad():
            layer.zero_grad()
            loss = layer(x).sum()
            loss.backward()
        return layer.bias.grad

    changed = rehearse(host_torch, step=step, train=train).variables.changed
    assert {"seen.tally", "seen.hidden", "log", "layer.weight"} <= set(changed)


def test_state_that_the_first_call_makes_is_saved_as_it_was_made(host_torch):
    cache = {}

    def step(x):
        if not cache:
            cache.update(total=host_torch.full((3,), 5.0), count=host_torch.empty(()).fill_(2))
        return cache["total"].add_(x) * cache["count"].add_(1)

    rehearse(host_torch, first=step, second=step)
    assert (cache["total"].tolist(), cache["count"].item()) == ([5] * 3, 2)


def test_new_state_whose_first_value_cannot_be_told_is_refused(host_torch):
    cache = []

    def step(x):
        if not cache:
            cache.append(host_torch.zeros(3).add_(7))
        return cache[0].add_(x).clone()

    with pytest.raises(gl.InputError, match=r"first call makes a tensor of torch.float32 and shape \[3\]"):
        rehearse(host_torch, step=step)


def test_only_parameters_that_nothing_writes_are_constant(host_torch):
    frozen, trained, zeroed = (host_torch.nn.Parameter(host_torch.zeros(3)) for _ in range(3))
    plain = host_torch.ones(3)

    def step(x):
        trained.detach().numpy()[:] += 1
        return frozen + zeroed.mul_(x) + plain

    described = rehearse(host_torch, step=step).state.descriptions()
    assert [described[one.data_ptr()].is_constant for one in (frozen, trained, zeroed, plain)] == [True, False, False, False]
    assert trained.tolist() == [0] * 3
