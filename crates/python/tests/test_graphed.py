"""`graphed`, `eager` and `why`, with real PyTorch on the host and on a GPU."""

import collections
import copy
import dataclasses
import functools
import math
import threading

import pytest
from same import bits, replays

import graphlaunch as gl
from graphlaunch._tracing import replayer

torch = pytest.importorskip("torch")
nn = torch.nn


def agrees(place, case, least, calls=30):
    """`case(wrap)` gives a function and a way to call it, whose results are kept and only looked at in the end."""
    seen = []
    for wrap in (lambda function: function, gl.graphed):
        torch.manual_seed(0)
        function, call = case(wrap)
        seen.append(bits([[call(number) for number in range(calls)], torch.rand(2, device=place)]))
    assert seen[0] == seen[1]
    assert replays(function) >= least
    return function


def rand(place, *shape, **options):
    return torch.rand(*shape, device=place, **options)


def test_a_module_is_replayed_and_its_results_are_the_callers(place):
    def case(wrap):
        model = wrap(nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Dropout(), nn.Linear(8, 2)).to(place))
        return model, torch.no_grad()(lambda _: [model(rand(place, 3, 4)), model.state_dict()["1.running_mean"] + 0])

    agrees(place, case, 25)


def test_a_graphed_module_is_the_module(place):
    model = nn.Sequential(nn.Linear(2, 2)).to(place)
    fast = gl.graphed(model)
    assert fast.eval() is fast and not model.training
    assert list(fast.state_dict()) == list(model.state_dict()) and next(fast.parameters()) is model[0].weight
    with torch.no_grad():
        assert torch.equal(copy.deepcopy(fast)(x := rand(place, 2)), model(x))


def test_each_shape_and_mode_gets_a_graph(place):
    def case(wrap):
        model = wrap(nn.Sequential(nn.Linear(4, 4), nn.Dropout()).to(place))
        return model, torch.no_grad()(lambda n: model.train(n // 30 % 2 == 0)(rand(place, 1 + n % 3, 4)))

    agrees(place, case, 90, calls=120)


Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass
class Batch:
    x: object
    name: str


def test_containers_go_in_and_come_out(place):
    def case(wrap):
        @wrap
        def function(batch, extra, *, pair):
            total = batch.x + extra["a"][0] * pair.first
            return {"total": total, "parts": Pair(total[1:], pair.second), "again": [total, batch.name, None]}

        def call(_):
            pair = Pair(rand(place, 3), rand(place, 2))
            result = function(Batch(rand(place, 3), "a"), {"a": [rand(place, 3)]}, pair=pair)
            assert result["parts"].second is pair.second and result["again"][0] is result["total"]
            result["total"] += 1
            return result

        return function, call

    agrees(place, case, 22)


def test_changes_in_place_and_views_of_arguments_are_kept(place):
    def case(wrap):
        function = wrap(lambda x, y: x.mul_(y)[:, 1])

        def call(n):
            x = rand(place, 4, 6)
            # Now and then the two overlap, which copies could not show.
            function(x[:, ::2], x[:, ::2] if n % 10 == 9 else rand(place, 4, 6)[:, ::2]).add_(1)
            return x

        return function, call

    agrees(place, case, 20)


def test_an_argument_that_aliases_what_is_written_runs_plainly(place):
    def case(wrap):
        total = rand(place, 4)
        function = wrap(lambda x: total.add_(1) + x)
        return function, lambda n: function(total if n % 10 == 9 else rand(place, 4))

    agrees(place, case, 20)


OPERANDS = {
    "arithmetic": lambda x, t: (x * t + t - x / (t + 3), t - x, t / x, (t * x).sub_(-t)),
    "maths": lambda x, t: x * math.sin(t) + abs(t) ** 1.5,
    "comparison": lambda x, t: torch.where(x < t / 9, x, 0),
    "fill": lambda x, t: (torch.full((2,), t, device=x.device), torch.empty_like(x).fill_(t), t + 1),
    "branch": lambda x, t: x + t if t > 3 else x - t,
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", OPERANDS)
def test_a_number_that_changes_is_patched(place, name, dtype):
    def case(wrap):
        function = wrap(OPERANDS[name])
        return function, lambda n: function(rand(place, 64, dtype=getattr(torch, dtype)), n / 7)

    agrees(place, case, 45, calls=60)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_number_is_patched_in_narrow_types(torch, dtype):
    def case(wrap):
        function = wrap(OPERANDS["arithmetic"])
        return function, lambda n: function(rand("cuda", 512, dtype=getattr(torch, dtype)), n / 7)

    agrees("cuda", case, 20)


def test_indices_that_change(place):
    def case(wrap):
        table, out = rand(place, 40, 3), rand(place, 2, 40)

        @wrap
        def function(x, i):
            out[1, i] = x[0]
            x[2] = 0
            return x * table[i] + table[-1 - i, 1]

        return function, lambda n: [function(rand(place, 3), n), out + 0]

    function = agrees(place, case, 22)
    with pytest.raises(IndexError):
        function(rand(place, 3), 40)


def test_indexing_by_a_tensor_of_no_dimensions(place):
    def case(wrap):
        table = rand(place, 40, 3)
        function = wrap(lambda x, i: x * table[i])
        return function, lambda n: function(rand(place, 3), torch.full((), n - 9, device=place))

    agrees(place, case, 22)


@pytest.mark.parametrize("writer", ["function", "break", "caller"])
def test_writing_through_a_changing_index_is_not_lost(place, writer):
    def case(wrap):
        table = rand(place, 99, 3)
        raise_row = {"function": lambda row: row.add_(1) + 0, "break": gl.eager(lambda row: row.add_(1) + 0)}
        function = wrap(lambda i: raise_row.get(writer, lambda row: row)(table[i]))
        return function, lambda n: [function(n).mul_(2) + 0, table + 0]

    with pytest.warns(gl.FallbackWarning, match="view"):
        agrees(place, case, 0, calls=99)


def test_a_number_that_is_a_size_selects_a_graph(place):
    def case(wrap):
        function = wrap(lambda x, length: x[:length] * length)
        return function, lambda n: function(rand(place, 8), 2 + n % 2)

    agrees(place, case, 14)


def test_variables_that_the_caller_keeps_changing(place):
    def case(wrap):
        own = Batch(None, 0.0)
        function = wrap(lambda: own.x * own.name)

        def call(n):
            own.x, own.name = rand(place, 3), n / 3
            return function()

        return function, call

    agrees(place, case, 18)


def test_a_method_and_a_counter_of_its_calls(place):
    def case(wrap):
        class Model:
            calls, state = 0, rand(place, 3)

            @wrap
            def step(self, x):
                self.calls += 1
                self.state = self.state * 0.5 + x
                return self.state

        model = Model()
        return vars(Model)["step"], lambda _: [model.step(rand(place, 3)), model.calls, model.state]

    agrees(place, case, 20)


def test_threads_share_one_function(place):
    weight = rand(place, 8, 8)
    fast, wrong = gl.graphed(lambda x: (x @ weight).tanh()), []
    inputs = [rand(place, 2 + number % 2, 8) for number in range(4)]
    # The stand-in for a capture takes in every thread's work.
    for x in inputs * 4 * (place == "cpu"):
        fast(x + 0)

    def serve(x):
        expected = (x @ weight).tanh()
        wrong.extend(not torch.equal(fast(x + 0), expected) for _ in range(50))

    threads = [threading.Thread(target=serve, args=(x,)) for x in inputs]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert wrong == [False] * 200 and replays(fast) > 180


def test_it_gives_up_when_every_shape_is_new(place):
    fast = gl.graphed(lambda x: x + 1)
    with pytest.warns(gl.FallbackWarning, match="`argument 1` is new in every call"):
        assert all(fast(torch.zeros(length, device=place)).sum() == length for length in range(1, 100))


def test_the_cache_is_bounded_in_bytes_and_gives_up_when_it_thrashes(place, monkeypatch):
    monkeypatch.setattr(replayer, "_MOST_BYTES", 4096)
    fast = gl.graphed(lambda x: x + 1)
    with pytest.warns(gl.FallbackWarning, match="repay"):
        for number in range(600):
            length = 1000 + number % 30
            assert fast(torch.zeros(length, device=place)).sum() == length
            assert len(fast._replayer.recordings) <= 1


def test_an_exception_comes_through_with_the_work_before_it(place):
    def case(wrap):
        total = torch.zeros(1, device=place)

        @wrap
        def function(n):
            total.add_(1)
            if n % 4 == 3:
                raise KeyError(n)

        def call(n):
            try:
                function(n)
            except KeyError as error:
                return int(error.args[0]), total + 0

        return function, call

    agrees(place, case, 0)


def test_eight_levels_around_a_break_make_two_graphs(place):
    def case(wrap):
        kept = []

        @gl.eager
        def inner(x):
            kept.append(x.mul_(2))
            return x * (1 if x.sum().item() > 4 else -1)

        def level(depth, x):
            x = (x * 1.01).tanh()
            return ((level(depth - 1, x) if depth > 1 else inner(x)) + x).sin()

        function = wrap(functools.partial(level, 8))
        return function, lambda _: [function(rand(place, 8)), list(kept)]

    assert gl.why(agrees(place, case, 25)) == "It is replayed, as 2 graphs."


def test_a_break_that_changes_its_shape_is_loud(place):
    positive = gl.eager(lambda x: x[x > 0])
    fast = gl.graphed(lambda x: positive(x + 0).sum())
    assert [fast(torch.ones(3, device=place)).item() for _ in range(9)] == [3] * 9
    with pytest.raises(gl.Error, match="other shapes"):
        fast(-torch.ones(3, device=place))


def test_a_break_that_reads_what_the_call_binds_runs_plainly(place):
    def case(wrap):
        own, seen = Batch(rand(place, 2), ""), []
        look = gl.eager(lambda: seen.append(own.x.tolist()))

        @wrap
        def function():
            own.x = own.x + 1
            look()

        return function, lambda _: [function(), list(seen)]

    with pytest.warns(gl.FallbackWarning, match="can reach `own.x`"):
        agrees(place, case, 0)


def test_why_gives_every_obstacle_with_its_line_and_remedy(place):
    losses = []

    def step(u):
        losses.append(1)
        u = u + u.sum().item()
        return u * u[u > 0].mean()

    first = step.__code__.co_firstlineno
    lines = gl.why(step, rand(place, 4)).splitlines()
    assert len(lines) == 4
    for offset, words in enumerate(
        [("`losses` changes", "@gl.eager"), ("reads a result back", "until="), ("shape", "where")], 1
    ):
        assert any(
            f"{__file__}:{first + offset}, in step" in line and all(word in line for word in words) for line in lines
        )
    assert gl.why(lambda u: u + 1, rand(place, 4)) == "It is replayed, as 1 graph."


def test_a_result_that_autograd_follows_runs_plainly(place):
    model = nn.Linear(2, 1).to(place)
    fast = gl.graphed(model)
    with pytest.warns(gl.FallbackWarning, match="no_grad"):
        for _ in range(9):
            fast(torch.ones(2, device=place)).backward()
    assert model.bias.grad.item() == 9


def optimizer_for(place, model, name):
    # On the host, only the fused optimisers keep their counters where `host_torch` counts as the GPU.
    options = {"fused": True} if place == "cpu" else {}
    options |= {"momentum": 0.9} if name == "SGD" else {}
    return gl.torch.capturable(getattr(torch.optim, name)(model.parameters(), lr=0.01, **options))


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("name", ["Adam", "AdamW", "SGD"])
def test_training_with_a_scheduler_clipping_and_dropout(place, name, autocast):
    def case(wrap):
        model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Dropout(), nn.Linear(16, 3)).to(place)
        optimizer = optimizer_for(place, model, name)
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 30)

        @wrap
        def train(x, y):
            optimizer.zero_grad()
            with torch.autocast(place, torch.bfloat16, enabled=autocast):
                loss = nn.functional.cross_entropy(model(x), y)
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 0.1)
            optimizer.step()
            return loss

        def call(_):
            loss = train(rand(place, 5, 8), torch.randint(3, (5,), device=place))
            scheduler.step()
            return loss, [(weight.detach() + 0, weight.grad) for weight in model.parameters()]

        return train, call

    agrees(place, case, 22)


def test_gradients_accumulate_over_calls(place):
    def case(wrap):
        model = nn.Linear(4, 2).to(place)
        optimizer = optimizer_for(place, model, "SGD")

        @wrap
        def train(x, is_last):
            model(x).square().mean().backward()
            if is_last:
                optimizer.step()
                optimizer.zero_grad()

        return train, lambda n: [train(rand(place, 3, 4), n % 3 == 2), model.weight.detach() + 0]

    agrees(place, case, 40, calls=60)


def test_an_optimiser_that_counts_on_the_host_names_its_remedy(place):
    model = nn.Linear(2, 1).to(place)
    optimizer = torch.optim.Adam(model.parameters())

    def train(x):
        model(x).sum().backward()
        optimizer.step()

    assert "gl.torch.capturable" in gl.why(train, rand(place, 2))


def test_the_back_end_of_torch_compile(place, monkeypatch):
    from graphlaunch.torch import _backend

    pieces = []
    monkeypatch.setattr(_backend, "Graphed", lambda function: pieces.append(gl.graphed(function)) or pieces[-1])
    model = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).to(place)

    def function(x):
        x = model(x)
        torch._dynamo.graph_break()
        return model(x).sum()

    torch._dynamo.reset()
    fast = torch.compile(function, backend="graphlaunch")
    for _ in range(12):
        x = rand(place, 3, 4)
        results = [(loss := own(x), torch.autograd.grad(loss, list(model.parameters()))) for own in (function, fast)]
        assert bits(results[0]) == bits(results[1])
    assert len(pieces) == 4 and all(replays(piece) >= 7 for piece in pieces)


def test_compiled_code_inside_a_step_stays_compiled(torch):
    def case(wrap):
        weight = rand("cuda", 8, 8)
        compiled = torch.compile(lambda x: (x.sin() * 3 + 1) @ weight)
        function = wrap(lambda x: compiled(x) + 1)
        return function, lambda _: function(rand("cuda", 8, 8))

    agrees("cuda", case, 20)


def test_training_under_torch_distributed(torch, tmp_path):
    torch.distributed.init_process_group("nccl", f"file://{tmp_path}/group", rank=0, world_size=1)

    def case(wrap):
        model = nn.Linear(4, 2).cuda()
        optimizer = optimizer_for("cuda", model, "Adam")

        @wrap
        def train(x):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            for weight in model.parameters():
                torch.distributed.all_reduce(weight.grad, torch.distributed.ReduceOp.AVG)
            optimizer.step()

        return train, lambda _: [train(rand("cuda", 3, 4)), model.weight.detach() + 0]

    try:
        agrees("cuda", case, 20)
    finally:
        torch.distributed.destroy_process_group()


def test_a_transformers_model_generates_with_a_static_cache(place):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}

    def case(wrap):
        model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=99, **sizes)).to(place).eval()
        model.forward = wrap(model.forward)
        options = {"cache_implementation": "static", "disable_compile": True, "min_new_tokens": 20}
        prompt = functools.partial(torch.randint, 99, (1, 5), device=place)
        return model.forward, lambda _: model.generate(prompt(), max_new_tokens=20, **options)

    # A new cache makes its arrays in its first call, which must not be taken for variables that keep changing.
    assert not agrees(place, case, 42, calls=3)._replayer.inputs.moving
