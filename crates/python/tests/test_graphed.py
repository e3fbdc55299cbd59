"""`graphed` and `why`, with real PyTorch on the host and on a GPU."""

import collections
import copy
import ctypes
import dataclasses
import functools
import math
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pretend
import pytest
from graphed_checks import agrees, rand
from same import bits, replays

import graphlaunch as gl
from graphlaunch import _frameworks
from graphlaunch._tracing import kinds

torch = pytest.importorskip("torch")
nn = torch.nn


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


@pytest.mark.filterwarnings("ignore::graphlaunch.FallbackWarning")
@pytest.mark.parametrize("kind", ["none", "ctypes", "operator"])
@pytest.mark.parametrize("is_shared", [False, True])
def test_an_extension_is_captured_only_where_its_legacy_launches_would_fail(host_torch, kind, is_shared):
    library = torch.library.Library("extension_of_a_test", "FRAGMENT")
    library.define("negated(Tensor x) -> Tensor")
    library.impl("negated", torch.neg, "CPU")
    native = {"none": abs, "ctypes": ctypes.CDLL(None).abs, "operator": abs}[kind]
    negated = torch.ops.extension_of_a_test.negated if kind == "operator" else torch.neg
    fast, x = gl.graphed(lambda x: negated(x) * native(-2)), torch.ones(2)
    if is_shared:
        fast(x)
    pretend.MACHINE.blocking.clear()
    with ThreadPoolExecutor(1) as worker:
        assert worker.submit(lambda: [fast(x).tolist() for _ in range(12)]).result() == [[-2, -2]] * 12
    library._destroy()
    if is_shared and kind != "none":
        assert not pretend.MACHINE.blocking and "may launch on the legacy stream" in gl.why(fast)
    else:
        assert set(pretend.MACHINE.blocking) == {kind != "none"} and replays(fast) > 4


@pytest.mark.parametrize("is_main", [True, False])
def test_a_launch_on_the_legacy_stream_is_never_dropped(torch, is_main):
    fill = ctypes.CDLL("libcuda.so.1").cuMemsetD32_v2

    def step(x):
        y = x + 1
        assert fill(ctypes.c_uint64(y.data_ptr()), 0, ctypes.c_size_t(1)) == 0
        return y

    def serve():
        return [fast(torch.full((2,), float(number), device="cuda")).tolist() for number in range(12)]

    fast = gl.graphed(step)
    with pytest.warns(gl.FallbackWarning), ThreadPoolExecutor(1) as worker:
        assert (serve() if is_main else worker.submit(serve).result()) == [[0, number + 1] for number in range(12)]


SHORTCUT_CHANGES = {
    "shape": lambda x: (x[:3], 2),
    "strides": lambda x: (x.t().contiguous().t(), 2),
    "type": lambda x: (x.double(), 2),
    "alignment": lambda x: (torch.cat([x.flatten()[:1], x.flatten()])[1:].view_as(x), 2),
    "lazy negation": lambda x: (x._neg_view(), 2),
    "constant": lambda x: (x + 0, 3),
    "constant's type": lambda x: (x.long(), 2.0),
    "container": lambda x: ([x + 0], 2),
}


@pytest.mark.parametrize("name", SHORTCUT_CHANGES)
def test_a_call_that_only_resembles_the_last_is_not_taken_for_it(place, name):
    def function(x, factor):
        x = x[0] + 1 if isinstance(x, list) else x
        return (x * factor).sum(1)

    fast, x = gl.graphed(function), 9 * rand(place, 4, 33)
    for _ in range(40):
        fast(x + 0, 2)
    before, arguments = replays(fast), SHORTCUT_CHANGES[name](x)
    assert fast._replayer._shortcuts
    assert bits(fast(*arguments)) == bits(function(*arguments)) and replays(fast) == before


def test_what_an_import_runs_is_not_taken_for_part_of_the_call(place, tmp_path, monkeypatch):
    source = "def start(): pass\nstart()"
    (tmp_path / f"late_{place}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    pending, x = [], rand(place, 2)
    fast = gl.graphed(lambda x: ([__import__(name) for name in pending], x + 1)[1])
    for number in range(20):
        pending += [f"late_{place}"] * (number == 1)
        assert torch.equal(fast(x), x + 1)
        assert all(code.co_name != "start" for code, _ in fast._replayer._codes.values())
    assert replays(fast) > 10


def test_a_long_run_of_refusals_does_not_keep_another_shape_from_its_graph(place):
    fast = gl.graphed(lambda x: x * (x.sum().item() if len(x) == 2 else 3))
    with pytest.warns(gl.FallbackWarning, match="reads a result back"):
        for length, expected in [(2, 2)] * 200 + [(3, 3)] * 40:
            assert fast(torch.ones(length, device=place)).tolist() == [expected] * length
    assert replays(fast) > 15


def test_it_gives_up_when_every_shape_is_new(place):
    fast = gl.graphed(lambda x: x + 1)
    with pytest.warns(gl.FallbackWarning, match="`argument 1` is new in every call"):
        assert all(fast(torch.zeros(length, device=place)).sum() == length for length in range(1, 100))


def test_the_cache_is_bounded_in_bytes_and_gives_up_when_it_thrashes(place, monkeypatch):
    monkeypatch.setattr(kinds, "_MOST_BYTES", 4096)
    fast = gl.graphed(lambda x: x + 1)
    with pytest.warns(gl.FallbackWarning, match="repay"):
        for number in range(600):
            length = 1000 + number % 30
            assert fast(torch.zeros(length, device=place)).sum() == length
            assert len(fast._replayer.recordings) <= 1


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_a_process_can_record_hundreds_of_functions(torch):
    """Python shares the integers up to 256, which hides a fault in PyTorch's handling of a pool's number."""
    for _ in range(260):
        with torch.cuda.stream(torch.cuda.Stream()):
            (graph := torch.cuda.CUDAGraph()).capture_begin()
            graph.capture_end()
    for number in range(20):
        fast = gl.graphed(lambda x: x + 1)
        assert [fast(torch.zeros(1, device="cuda") + number).item() for _ in range(8)] == [number + 1] * 8
        assert replays(fast) and fast._replayer._kinds.session.pool_ranges()


def test_the_graphs_go_with_the_last_reference_to_their_function(place):
    fast = gl.graphed(lambda x: x + 1)
    for _ in range(10):
        fast(rand(place, 2))
    recording = weakref.ref(fast._replayer.recordings[0])
    with _frameworks.without_collection():
        del fast
        assert recording() is None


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


def test_compiled_code_inside_a_step_stays_compiled(torch):
    def case(wrap):
        weight = rand("cuda", 8, 8)
        compiled = torch.compile(lambda x: (x.sin() * 3 + 1) @ weight)
        function = wrap(lambda x: compiled(x) + 1)
        return function, lambda _: function(rand("cuda", 8, 8))

    agrees("cuda", case, 20)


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
