"""`repeat` and `Loop` give what the eager loop gives, on PyTorch, CuPy and a stand-in that needs no GPU."""

import functools
import os
import signal
import sys
import threading
import types

import pretend
import pytest
import steps
from interrupting import assert_interrupts_keep_count

import graphlaunch as gl

NEEDS_GPU = [pytest.param(name, marks=pytest.mark.gpu) for name in ("torch", "cupy")]


@pytest.fixture(params=["pretend", "host_torch", *NEEDS_GPU])
def new(request, monkeypatch):
    if request.param == "host_torch":
        torch = request.getfixturevalue("host_torch")
        return functools.partial(torch.tensor, dtype=torch.float64)
    if request.param == "torch":
        torch = request.getfixturevalue("torch")
        return functools.partial(torch.tensor, dtype=torch.float64, device="cuda")
    if request.param == "cupy":
        cupy = request.getfixturevalue("cupy")
        # With PyTorch at work, it would be the one to capture.
        monkeypatch.delitem(sys.modules, "torch", raising=False)
        return functools.partial(cupy.array, dtype="float64")
    pretend.install(monkeypatch, pretend.Pretend())
    return pretend.New()


def values(thing):
    if isinstance(thing, dict):
        return values(list(thing.values()))
    if isinstance(thing, (list, tuple)):
        return [values(part) for part in thing]
    return thing.tolist() if hasattr(thing, "tolist") else thing


def eagerly(case, new, counts):
    """All that could be seen after each run, looked at only in the end."""
    step, arguments, look = case(new)
    seen = []
    for count in counts:
        for _ in range(count):
            result = step(*arguments)
            if arguments and result is not None:
                arguments = list(result) if len(arguments) > 1 else [result]
        seen.append([arguments[0] if len(arguments) == 1 else arguments or None, list(look())])
    return values(seen)


def batched(case, new, counts, **options):
    step, arguments, look = case(new)
    made = gl.Loop(step, *arguments)
    seen = [[made.run(count, **options), list(look())] for count in counts]
    assert made.steps == sum(counts)
    return values(seen), made.replayed


@pytest.mark.parametrize("name", steps.BATCHED)
@pytest.mark.parametrize("counts", [[count] for count in (0, 1, 2, 3, 7, 12, 13)] + [[1, 1, 5, 0, 31, 2, 30]], ids=str)
def test_exactly_the_steps_asked_for(new, name, counts):
    case = steps.BATCHED[name]
    assert batched(case, new, counts)[0] == eagerly(case, new, counts)


@pytest.mark.parametrize("name", steps.BATCHED)
@pytest.mark.parametrize("check", [False, True])
def test_nearly_all_steps_are_replayed(new, name, check):
    case, counts = steps.BATCHED[name], [3107, 100]
    seen, replayed = batched(case, new, counts, check=check)
    assert seen == eagerly(case, new, counts)
    assert replayed > 3170


@pytest.mark.parametrize("name", steps.PLAIN)
def test_a_step_that_a_replay_cannot_stand_for_runs_plainly(new, name):
    case, reason = steps.PLAIN[name]
    with pytest.warns(gl.FallbackWarning, match=reason) as caught:
        assert batched(case, new, [45]) == (eagerly(case, new, [45]), 0)
    assert caught[0].filename == __file__
    assert gl.repeat(lambda u: u + 1, 30, new([0])).tolist() == [30]


def test_a_change_between_runs_is_noticed(new):
    own = {"u": new([0]), "rate": 1, "source": new([0])}

    def step():
        own["u"] += own["source"] + own["rate"]

    made = gl.Loop(step)
    made.run(50)
    own["rate"] = 2
    made.run(50)
    own["source"] = new([1])
    made.run(50)
    assert own["u"].tolist() == [300] and made.replayed > 120


def test_the_check_finds_what_cannot_be_seen(new, tmp_path):
    counter = os.open(tmp_path / "counter", os.O_CREAT | os.O_RDWR)
    with pytest.raises(gl.Error, match=r"`state\[0\]` differs"):
        gl.repeat(lambda u: u + os.lseek(counter, 1, os.SEEK_CUR) // 20, 30, new([0]), check=True)
    os.close(counter)


def test_a_cell_is_a_variable_like_any_other(new):
    holder = types.CellType(new([0]))
    gl.repeat(lambda: setattr(holder, "cell_contents", holder.cell_contents + 1), 30)
    assert holder.cell_contents.tolist() == [30]


def test_the_environment_forces_a_plain_loop(new, monkeypatch):
    monkeypatch.setenv("GRAPHLAUNCH_PLAIN", "1")
    made = gl.Loop(lambda u: u + 1, new([0]))
    assert (made.run(50).tolist(), made.replayed) == ([50], 0)


def test_a_loop_inside_a_step_is_part_of_it(new):
    assert gl.repeat(lambda u: gl.repeat(lambda u: u + 1, 10, u), 20, new([0])).tolist() == [200]


def test_arrays_on_the_host_run_plainly():
    with pytest.warns(gl.FallbackWarning, match="no PyTorch or CuPy array"):
        assert gl.repeat(lambda a, b: (b, a + b), 20, 0, 1) == (6765, 10946)


@pytest.mark.filterwarnings("ignore::graphlaunch.FallbackWarning")
def test_bad_input_is_refused():
    with pytest.raises(gl.InputError, match="cannot be -1"):
        gl.repeat(print, -1)
    with pytest.raises(TypeError, match="must return as many"):
        gl.repeat(lambda a, b: a, 1, 0, 1)
    with pytest.raises(TypeError, match="step function"):
        gl.repeat(5, 1)


@pytest.mark.parametrize("new", NEEDS_GPU, indirect=True)
def test_ctrl_c_leaves_the_state_at_the_step_that_it_gives(new):
    made = gl.Loop(lambda u: u + 1, new([0]))
    made.run(2000)
    threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        made.run(1 << 40)
    assert made.state.item() == made.steps > 2000


def test_ctrl_c_at_any_line_of_a_run_leaves_the_count_true(new):
    made = gl.Loop(lambda u: u + 1, new([0]))
    made.run(20)
    assert_interrupts_keep_count(made, 40, lambda: made.state.item())


@pytest.mark.parametrize("own_generator", [False, True])
def test_torch_draws_the_eager_numbers(torch, own_generator):
    def case(_):
        torch.manual_seed(3)
        generator = torch.Generator("cuda").manual_seed(4) if own_generator else None
        draw = functools.partial(torch.randn, 100, device="cuda", generator=generator)
        return lambda u: u + draw(), [draw()], lambda: [draw()]

    for check in (False, True):
        seen, replayed = batched(case, None, [1100, 43], check=check)
        assert seen == eagerly(case, None, [1100, 43]) and replayed > 1100


def test_a_step_that_seeds_runs_plainly(torch):
    def case(_):
        def step(u):
            torch.manual_seed(5)
            u += torch.rand(4, device="cuda")

        return step, [torch.zeros(4, device="cuda")], list

    with pytest.warns(gl.FallbackWarning, match="seeds a random generator"):
        assert batched(case, None, [20])[0] == eagerly(case, None, [20])


def test_cupy_draws_the_eager_numbers(cupy):
    def case(_):
        cupy.random.seed(3)
        return lambda u: u + cupy.random.rand(4), [cupy.zeros(4)], list

    seen, replayed = batched(case, None, [40])
    assert seen == eagerly(case, None, [40]) and replayed > 30


def test_training_is_batched(torch):
    def case(_):
        torch.manual_seed(0)
        model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1)).cuda()
        optimizer, x = torch.optim.Adam(model.parameters(), capturable=True), torch.rand(16, 8, device="cuda")

        def step():
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()

        return step, [], lambda: [part.clone() for weight in model.parameters() for part in (weight.data, weight.grad)]

    seen, replayed = batched(case, None, [40, 20])
    assert seen == eagerly(case, None, [40, 20]) and replayed > 40


def test_assigning_to_data_is_rebinding(torch):
    def case(_):
        u = torch.zeros(2, device="cuda")
        return lambda: setattr(u, "data", u + 1), [], lambda: [u.clone()]

    seen, replayed = batched(case, None, [30, 30])
    assert seen == eagerly(case, None, [30, 30]) and replayed > 40


def test_a_step_that_autograd_records_runs_plainly(torch):
    rate = torch.ones(1, device="cuda", requires_grad=True)
    with pytest.warns(gl.FallbackWarning, match="autograd"):
        gl.repeat(lambda u: u + rate, 30, torch.zeros(1, device="cuda")).backward()
    assert rate.grad.item() == 30


def test_both_frameworks_in_one_step(torch, cupy):
    ours = torch.zeros(4, device="cuda")
    theirs = cupy.asarray(ours)

    def step():
        ours.add_(1)
        theirs[:] = theirs * 1 + 1

    made = gl.Loop(step)
    made.run(100)
    assert ours.tolist() == [200] * 4 and made.replayed > 90


def test_work_on_the_default_stream_does_not_escape(torch):
    def step(u):
        with torch.cuda.stream(torch.cuda.default_stream()):
            u += 1

    with pytest.warns(gl.FallbackWarning):
        assert gl.repeat(step, 30, torch.zeros(1, device="cuda")).item() == 30
    assert torch.rand(1, device="cuda").item() < 1


def test_a_loop_follows_the_current_stream_and_owns_its_temporaries(torch):
    weights = torch.eye(64, device="cuda")
    other = gl.Loop(lambda u: u @ weights, torch.ones(64, 64, device="cuda"))
    other.run(20)
    with torch.cuda.stream(torch.cuda.Stream()):
        u = torch.zeros(64, 64, device="cuda")
        made = gl.Loop(lambda: u.copy_(u @ weights + 1))
        made.run(20)
        del other
        torch.cuda.empty_cache()
        bystanders = [torch.full((64, 64), 7.0, device="cuda") for _ in range(20)]
        torch.cuda._sleep(50_000_000)
        u.fill_(100)
        made.run(20)
        assert u.eq(120).all() and all(bystander.eq(7).all() for bystander in bystanders)
