"""Calls that are lifted around their breaks, and around launches whose effects are not known."""

import importlib
import re

import pytest
from lifting_checks import SEEDS, assert_calls_are_eager, assert_loop_is_eager, assert_steps_are_eager, same

import graphlaunch as gl
from graphlaunch._lifting import merging, stretches, vetting
from graphlaunch._lifting.journal import Journal, Step, View
from graphlaunch._lifting.meanings import Assignment
from graphlaunch._lifting.program import Program
from graphlaunch._tracing.regions import Ranges


@pytest.fixture
def programs(lifting):
    return importlib.import_module("array_programs")


@pytest.mark.parametrize("seed", SEEDS)
def test_random_programs_with_barriers_have_eagers_bits(programs, place, seed):
    step, first, text = programs.program(seed, place, is_exact=place == "cpu", has_barriers=True)
    print(text)
    report = assert_steps_are_eager(step, first, 11)
    assert "are merged into" in report and not re.search("failed|other bits", report), report


def test_operators_are_merged_on_both_sides_of_a_barrier(programs, lifting, place):
    def step(x):
        kept = x * 3 + 1
        return (programs.doubled(x * 2 - 1) * 0.25 + kept).abs() * 0.125

    report = assert_loop_is_eager(step, lambda: [lifting.arange(9.0, device=place)])
    assert "8 operators, 8 are merged into 2 kernels" in report and "Nothing is merged across" in report, report
    assert "not tiled across steps, because it launches kernels whose effects are not known" in report, report
    assert report._repr_html_().count("<rect") == 3


def test_a_barrier_runs_once_for_each_call(programs, lifting, place):
    @lifting.library.custom_op("test_barriers::count", mutates_args=("calls",))
    def count(x: lifting.Tensor, calls: lifting.Tensor) -> lifting.Tensor:
        return x + calls.add_(1)

    calls = lifting.zeros(1, device=place)
    fast, x = gl.graphed(lambda x: count(x * 2 + 1, calls) * 2 + 1), lifting.ones(3, device=place)
    assert [fast(x)[0].item() for _ in range(14)] == [2 * (3 + call) + 1 for call in range(1, 15)]
    assert "4 are merged" in gl.why(fast), gl.why(fast)


def test_operators_are_merged_on_both_sides_of_a_break(lifting, place):
    scaled = gl.eager(lambda x: x * x.sum().item())

    def step(x):
        kept = x * 3 + 1
        return (scaled(x * 2 - 1) + kept).abs() + lifting.rand_like(x) * 0

    report = assert_calls_are_eager(step, lambda: [lifting.arange(9.0, device=place)])
    assert "as 2 graphs" in report and "9 operators, 8 are merged" in report, report


def test_other_bits_in_one_stretch_leave_the_others_lifted(programs, lifting, place, monkeypatch):
    def verdicts(self):
        return {one: "{0}" if one.name == "neg" else one.candidates[0] for one in self._operations}

    monkeypatch.setattr(vetting.Vetting, "verdicts", verdicts)
    report = assert_calls_are_eager(lambda x: programs.doubled(-x + 1) * 2 + 1, lambda: [lifting.ones(9, device=place)])
    assert "kept neg, add (other kernels gave other bits on its data); merged mul, add" in report, report


@pytest.mark.parametrize("barrier_draws", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_random_numbers_beside_a_barrier_are_eagers(programs, lifting, place, barrier_draws):
    if barrier_draws and place == "cpu":
        pytest.skip("the host's generator has no offset")

    @lifting.library.custom_op("test_barriers::noisy", mutates_args=())
    def noisy(x: lifting.Tensor) -> lifting.Tensor:
        return x + lifting.rand_like(x) if barrier_draws else x + 1

    def results(function):
        lifting.manual_seed(1)
        return same([[function(lifting.ones(9, device=place)) for _ in range(14)], lifting.rand(2, device=place)])

    def step(x):
        return noisy(lifting.randn_like(noisy(x * 2 + 1 + lifting.rand_like(x)))) * 2 + 1

    fast = gl.graphed(step)
    assert results(fast) == results(step)
    assert ("may draw random numbers" if barrier_draws else "5 are merged") in gl.why(fast), gl.why(fast)


class Doubling:
    """A dialect in which every step doubles its operand."""

    def meaning(self, step):
        return [Assignment(step.results, "2 * {0}", step.arguments)]


def chain(addresses, barrier_at, pointers=()):
    """The stretches of steps that each double the block before, which is then freed. One node is a barrier."""
    now, dialect, views = [(0, 0)], Doubling(), []
    journal = Journal(lambda: now[0])
    for number, address in enumerate(addresses):
        position = number + (number >= barrier_at)
        block = journal.allocate(address, 32, (0, position))
        views.append(View(block, 0, (8,), (1,), "float32", "f32", 4))
        given = tuple(views[-2:-1]) or (views[0],)
        journal.steps.append(
            Step("twice", None, given, {}, views[-1], (), (block,), None, dialect, 0, range(position, position + 1))
        )
        now[0] = 0, position + 1
        if number:
            journal.free(addresses[number - 1], block - 1)
    nodes = [("", "", [pointer.to_bytes(8, "little") for pointer in pointers])] * (len(addresses) + 1)
    return stretches.stretches_of(journal, {0: nodes}, 2, [], Ranges(()))


def test_only_what_a_barrier_can_reach_is_stored():
    assert [one.outputs for one in chain([512, 1024, 1536, 2048], 3)] == [{2}, {3}]
    # The first block is freed by then, but the barrier is given its address.
    assert chain([512, 1024, 1536, 2048], 3, [520])[0].outputs == {0, 2}
    # Its memory now holds the third.
    assert chain([512, 1024, 512, 2048], 3, [520])[0].outputs == {2}


def test_a_result_in_the_memory_of_a_spent_input_is_stored_last():
    _, stretch = chain([512, 1024, 512], 1)
    assert (stretch.spent, stretch.outputs) == ({0}, {2})
    plan = merging.plan_of(Program(stretch))
    computing, delivering = plan.tasks
    assert computing.reads == {0} and not computing.writes & plan.fixed.keys()
    assert 0 in delivering.writes and 0 not in delivering.reads


def test_a_triton_kernel_is_a_barrier(torch, prompt):
    kernels = pytest.importorskip("triton_shift")
    weight = torch.rand(64, 64, device="cuda")

    def step(x):
        for _ in range(4):
            hidden = kernels.shifted((x * 0.5 + 1).tanh()) @ weight
            x = x + (hidden * 0.01 - 0.3).relu() * 2
        return x

    report = assert_calls_are_eager(step, lambda: [torch.linspace(0, 1, 512, device="cuda").view(8, 64)])
    assert "merged into 8 kernels, and 4 keep their own" in report and "shift ×4" in report, report


def test_a_raw_kernel_finds_an_array_that_was_freed_just_before(cupy, prompt):
    source = 'extern "C" __global__ void add(const float* x, float* y) { y[threadIdx.x] += x[threadIdx.x]; }'
    add = cupy.RawKernel(source, "add")

    def step(x):
        y = cupy.zeros_like(x) + x * 2
        add((1,), (32,), (cupy.uint64((x * 3 + 1).data.ptr), y))
        x += 1
        return (y * 2 + 1) / y.sum()

    report = assert_calls_are_eager(step, lambda: [cupy.arange(32, dtype="float32")])
    assert "into" in report and "not known: add" in report and "other bits" not in report, report


def test_a_call_may_use_both_frameworks(torch, cupy, prompt):
    shared = torch.zeros(32, device="cuda")
    alias = cupy.from_dlpack(shared)

    def step(x):
        shared.copy_(x * 2 + 1)
        alias[...] = alias * 3 - 1
        return shared * 0.125 + x

    assert "into 3 kernels" in assert_calls_are_eager(step, lambda: [torch.arange(32.0, device="cuda")])


def test_the_lifted_form_goes_into_anothers_capture(torch, prompt):
    from graphlaunch import _frameworks
    from graphlaunch._lifting.embedding import Embedded

    x, weight, result = (torch.rand(64, 64, device="cuda") for _ in range(3))
    ballast = torch.ones(1 << 26, device="cuda")

    def work():
        result.copy_(sum(((x * number + ballast[:64]).tanh() @ weight).relu() for number in range(3)))

    work()
    lifted, graph, stream = Embedded(work, 0), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    assert lifted.is_lifted, lifted.report.lines()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        lifted.queue(_frameworks.owner_of(x), stream.cuda_stream)
    x.add_(1)
    graph.replay()
    replayed = same(result)
    work()
    assert replayed == same(result)
