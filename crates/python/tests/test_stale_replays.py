"""State that hides from a replay gives the eager result, or a loud error."""

import array
import builtins
import collections
import contextlib
import contextvars
import ctypes
import functools
import io
import itertools
import math
import os
import queue
import random
import threading
import types
import weakref

import numpy as np
import pytest
from same import bits

import graphlaunch as gl

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore::graphlaunch.FallbackWarning")


def attribute_of(make):
    def place(_):
        holder = make()
        holder.hidden = 0
        return lambda: holder.hidden, lambda value: setattr(holder, "hidden", value)

    return place


def item_of(make, key=0):
    def place(_):
        holder = make()
        return lambda: int(holder[key]), lambda value: holder.__setitem__(key, value)

    return place


def in_source(source):
    def place(_):
        scope = {"__name__": "solver"}
        exec(source, scope)
        return scope["get"], scope["put"]

    return place


def computed_name(_):
    holder, name = types.SimpleNamespace(**{"hid" + "den9": 0}), "".join(["hid", "den", "9"])
    return lambda: getattr(holder, name), lambda value: setattr(holder, name, value)


def behind_a_weak_reference(folder):
    holder = attribute_of.held = type("Held", (), {"hidden": 0})()
    reference = weakref.ref(holder)
    return lambda: reference().hidden, lambda value: setattr(reference(), "hidden", value)


def context_variable(_):
    variable = contextvars.ContextVar("hidden", default=0)
    return variable.get, variable.set


def environment(_):
    os.environ["HIDDEN"] = "0"
    return lambda: int(os.environ["HIDDEN"]), lambda value: os.environ.update(HIDDEN=str(value))


def c_variable(_):
    variable = ctypes.c_int(0)
    return lambda: variable.value, lambda value: setattr(variable, "value", value)


def position_of_a_stream(_):
    stream = io.BytesIO()
    return stream.tell, stream.seek


def contents_of_a_file(folder):
    (path := folder / "hidden").write_text("0")
    return lambda: int(path.read_text()), lambda value: path.write_text(str(value))


def length_of(make, add):
    def place(_):
        holder = make()
        size = getattr(holder, "qsize", None) or holder.__len__
        return size, lambda value: [getattr(holder, add)(number) for number in range(size(), value)]

    return place


def generator_frame(_):
    def keep(value=0):
        while True:
            value = new if (new := (yield value)) is not None else value

    next(generator := keep())
    return lambda: next(generator), generator.send


def cached_list(_):
    cell = functools.lru_cache(lambda: [0])
    return lambda: cell()[0], lambda value: cell().__setitem__(0, value)


#: Each gives a function that reads an integer, and one that raises it.
PLACES = {
    "namespace": attribute_of(types.SimpleNamespace),
    "module": attribute_of(lambda: types.ModuleType("settings")),
    "standard module": attribute_of(lambda: math),
    "builtins": attribute_of(lambda: builtins),
    "framework": attribute_of(lambda: torch),
    "class": attribute_of(lambda: type("Settings", (), {})),
    "slots": attribute_of(type("Slotted", (), {"__slots__": ("hidden",)})),
    "function": attribute_of(lambda: lambda: None),
    "thread": attribute_of(threading.Thread),
    "thread's own": attribute_of(threading.local),
    "exception": attribute_of(Exception),
    "tensor": attribute_of(lambda: torch.ones(1)),
    "torch module": attribute_of(lambda: torch.nn.Identity()),
    "partial": attribute_of(lambda: functools.partial(print)),
    "list": item_of(lambda: [0]),
    "dictionary": item_of(lambda: {"a": 0}, "a"),
    "default dictionary": item_of(lambda: collections.defaultdict(int)),
    "counter": item_of(collections.Counter),
    "chain of maps": item_of(lambda: collections.ChainMap({}, {0: 0})),
    "deque": item_of(lambda: collections.deque([0])),
    "array": item_of(lambda: array.array("q", [0])),
    "bytes": item_of(lambda: memoryview(bytearray(8)).cast("q")),
    "NumPy": item_of(lambda: np.zeros(1)),
    "NumPy's objects": item_of(lambda: np.zeros(1, object)),
    "long list": item_of(lambda: [0] * 30_000),
    "global": in_source("n = 0\ndef get(): return n\ndef put(value):\n global n\n n = value"),
    "globals()": in_source("n1 = 0\ndef get(): return globals()['n%d' % 1]\ndef put(v): globals()['n%d' % 1] = v"),
    "default argument": in_source("def get(n=0): return n\ndef put(value): get.__defaults__ = (value,)"),
    "code": in_source("def get(): return 0\ndef put(value): get.__code__ = eval(f'lambda: {value}').__code__"),
    "length of a list": length_of(list, "append"),
    "length of a set": length_of(set, "add"),
    "queue": length_of(queue.Queue, "put"),
    **{
        place.__name__: place
        for place in (computed_name, behind_a_weak_reference, context_variable, environment, c_variable)
        + (position_of_a_stream, contents_of_a_file, generator_frame, cached_list)
    },
}
#: No guard can see these, so only an audit finds a change.
UNSEEN = {"long list", "position_of_a_stream", "contents_of_a_file"}


@pytest.fixture(autouse=True)
def tidy(monkeypatch):
    monkeypatch.setenv("HIDDEN", "")
    yield
    for module in (math, builtins, torch):
        vars(module).pop("hidden", None)


def outcome(place, name, folder, use, is_batched):
    numbers = random.Random(f"{name} {use}")
    get, put = PLACES[name](folder)
    u, period = torch.zeros(2, device=place), numbers.randrange(9, 20)

    def step():
        if use != "setting":
            put(get() + 1)
        u.add_(get() if use != "rare" else 100 if get() % period == 0 else 1)

    run = gl.Loop(step).run if is_batched else lambda count: [step() for _ in range(count)]
    for _ in range(3):
        run(numbers.randrange(32, 50))
        put(get() + 1)
    return bits([u, get()])


@pytest.mark.parametrize("use", ["counter", "setting", "rare"])
@pytest.mark.parametrize("name", PLACES)
def test_a_hidden_number(place, name, use, tmp_path):
    if use == "rare" and name in UNSEEN:
        # Calls that agree, and no guard: only `check` can tell.
        get, put = PLACES[name](tmp_path)
        with pytest.raises(gl.Error, match="differs"):
            gl.repeat(lambda u: (put(get() + 1), u + get() // 20)[1], 40, torch.zeros(2, device=place), check=True)
    elif use == "setting" and name in UNSEEN:
        with pytest.raises(gl.Error, match="may have been stale"):
            outcome(place, name, tmp_path, use, True)
    else:
        assert outcome(place, name, tmp_path, use, True) == outcome(place, name, tmp_path, use, False)


def test_an_audit_comes_now_and_then(place):
    stream, x = io.BytesIO(), torch.zeros(1, device=place)
    fast = gl.graphed(lambda: x + stream.tell())
    for number in itertools.count():
        if number == 9:
            stream.seek(5)
        try:
            fast()
        except gl.Error as error:
            assert "256 replays" in str(error) and "was given 0 in one call, and 5 in another" in str(error)
            break
        assert number < 300
    assert [fast().item() for _ in range(9)] == [5] * 9


CHANGES = {}


def change(case):
    CHANGES[case.__name__] = case
    return case


@change
def a_tensor_on_a_tensor(model, optimizer, extra):
    model.weight.scale = 3 * model.weight.scale


@change
def a_gradient_hook(model, optimizer, extra):
    model.weight.register_hook(lambda gradient: 2 * gradient)


@change
def a_forward_hook(model, optimizer, extra):
    model.register_forward_hook(lambda _, __, result: 2 * result)


@change
def a_hook_on_every_module(model, optimizer, extra):
    extra.callback(torch.nn.modules.module.register_module_forward_hook(lambda _, __, result: 2 * result).remove)


@change
def the_precision(model, optimizer, extra):
    torch.set_float32_matmul_precision("high")
    extra.callback(torch.set_float32_matmul_precision, "highest")


@change
def autocast(model, optimizer, extra):
    extra.enter_context(torch.autocast(model.weight.device.type, torch.bfloat16, cache_enabled=False))


@change
def an_unfrozen_weight(model, optimizer, extra):
    model.bias.requires_grad_()


@change
def the_weight_decay(model, optimizer, extra):
    optimizer.param_groups[0]["weight_decay"] = 0.5


@change
def assigned_weights(model, optimizer, extra):
    model.load_state_dict({"bias": model.bias + 1}, strict=False, assign=True)


@change
def new_data(model, optimizer, extra):
    model.weight.data = model.weight.data + 1


@change
def a_transposed_weight(model, optimizer, extra):
    model.weight.data = model.weight.data.t()


@change
def a_cleared_cache(model, optimizer, extra):
    model.table.cache_clear()
    extra.bystanders = [torch.full((64,), 7.0, device=model.weight.device) for _ in range(20)]


@change
def dropped_fft_plans(model, optimizer, extra):
    if model.weight.is_cuda:
        torch.backends.cuda.cufft_plan_cache.clear()
        torch.fft.fft(torch.ones(5, device="cuda"))


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_shows_in_the_very_next_step(place, name):
    def outcome(is_batched):
        torch.manual_seed(0)
        model, x = torch.nn.Linear(64, 64).to(place), torch.rand(64, 64, device=place)
        model.bias.requires_grad, model.weight.scale = False, torch.ones(64, device=place)
        model.table = functools.lru_cache(lambda: torch.ones(64, device=place))
        optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

        def step():
            optimizer.zero_grad()
            y = model(x + torch.fft.fft(x, 257).real[:, :64]) * model.weight.scale * model.table()
            y.square().mean().backward()
            optimizer.step()

        loop = gl.Loop(step)
        run = loop.run if is_batched else lambda count: [step() for _ in range(count)]
        with contextlib.ExitStack() as extra:
            run(20)
            CHANGES[name](model, optimizer, extra)
            run(1)
            run(20)
        assert not is_batched or loop.replayed > 26
        return bits([model.weight, model.bias])

    assert outcome(True) == outcome(False)
