import ctypes
import pickle
import itertools
import json
import xml.etree.ElementTree

import numpy as np
import pytest

import graphlaunch as gl


def run(graph, **options):
    executable = graph.compile(**options)
    executable.run()
    return executable


@pytest.mark.parametrize("mode", ["plain", "graph", "auto"])
def test_a_loop_with_a_swap_makes_exactly_its_passes(device, module, mode):
    x, y, graph = device.zeros(32), device.zeros(32), gl.Graph(device)
    steps, rate = graph.parameter("steps", 1), graph.parameter("rate", 1.0)
    graph.fill(0, x)
    with graph.repeat(steps) as step:
        graph.launch(module.kernel("add"), x, y, rate * step, grid=1, block=32)
        graph.swap(x, y)
    executable = graph.compile(mode=mode, batch=5)
    assert executable.mode == mode
    for count in (0, 1, 12, 13):
        executable.set(steps=np.int64(count), rate=0.5)
        assert executable.run().kernels == count
        assert x.numpy().tolist() == [0.5 * sum(range(count))] * 32


def test_arithmetic_is_pythons(cpu):
    formulas = [
        lambda i, k: (i - 5) // k,
        lambda i, k: (i - 5) % k,
        lambda i, k: i // 3 + i % 3,
        lambda i, k: i / 2 - 7 / k,
        lambda i, k: 20 // (i + 1) - 20 % (i + 1),
        lambda i, k: np.float64(2) * abs(-i + k),
    ]
    for formula, k in itertools.product(formulas, (3, -3)):
        out, graph = cpu.zeros(10, "float64"), gl.Graph(cpu)
        with graph.repeat(10) as i:
            graph.fill(formula(i, graph.parameter("k", k)), out[i])
        run(graph)
        assert out.numpy().tolist() == [formula(i, k) for i in range(10)]


def test_python_cannot_branch_on_an_index(cpu):
    with gl.Graph(cpu).repeat(3) as step:
        for misuse in (lambda: step % 2 == 0, lambda: step > 1, lambda: bool(step), lambda: float(step)):
            with pytest.raises(TypeError, match="no value while the graph is recorded"):
                misuse()


def test_structs_bools_and_pointers_are_arguments(device, module):
    class Numbers(ctypes.Structure):
        _fields_ = [("count", ctypes.c_int), ("scale", ctypes.c_double)]

    record = np.array((3, 2.0), np.dtype([("count", "int32"), ("scale", "float64")], align=True))
    real, whole, seven = device.zeros(3, "float64"), device.zeros(2, "int32"), device.upload([7], "int32")
    single, graph, one = device.zeros(1), gl.Graph(device), {"grid": 1, "block": 1}
    graph.launch(module.kernel("put"), (single, 5), **one)
    for position, numbers in enumerate([(np.int32(1), 2.0), Numbers(2, 2.0), record]):
        graph.launch(module.kernel("scaled"), numbers, real[position], **one)
    graph.launch(module.kernel("choose"), whole[0], True, None, **one)
    graph.launch(module.kernel("choose"), whole[1], False, gl.Address(seven.address), **one)
    graph.keep_alive(seven)
    run(graph)
    assert (single.item(), real.numpy().tolist(), whole.numpy().tolist()) == (5, [2, 4, 6], [1, 7])


def test_variables_templates_options_and_files_load(device, module, tmp_path):
    out, graph = device.zeros(5), gl.Graph(device)
    module.variable("table", np.float32).write([1, 2, 3, 4])
    graph.launch(module.kernel("look_up").with_effects("write"), out[:4], threads=4, block=4)
    (tmp_path / "set.cu").write_text("template <int N> __global__ void set(float* x) { *x = N * SCALE; }")
    graph.launch(device.load(tmp_path / "set.cu", options="-DSCALE=2").kernel("set<3>"), out[4], grid=1, block=1)
    run(graph)
    assert out.numpy().tolist() == [1, 2, 3, 4, 6]
    assert "look_up" in module.kernel_names


def test_formulas_match_numpy(device):
    start = np.random.default_rng(1).integers(0, 9, (6, 8)).astype("float32")
    x, total, graph = device.upload(start), device.zeros(1), gl.Graph(device)
    outs = {edge: device.zeros((6, 8)) for edge in ("clamp", "wrap", 2.0)}
    doubled = device.temporary((6, 8))
    graph.map("x * a", doubled, x=x, a=2)
    for edge, out in outs.items():
        graph.stencil("t(-1, 0)", to=out, edge=edge, t=doubled)
    graph.reduce("x", total, op="max", x=doubled)
    run(graph, wait=True)
    for out, first_row in zip(outs.values(), (2 * start[0], 2 * start[-1], np.full(8, 2)), strict=True):
        np.testing.assert_array_equal(out.numpy(), np.vstack([first_row, 2 * start[:-1]]))
    assert total.item() == 2 * start.max()


def test_a_flag_stops_a_loop(device, module):
    x, done, graph = device.upload([100], "float32"), device.zeros(1, "int32"), gl.Graph(device)
    with graph.repeat(1000, until=done):
        graph.launch(module.kernel("halve"), x, done, grid=1, block=1)
    with graph.repeat(1000, while_=done, every=3):
        graph.fill(0, done)
    loops = run(graph).loops()
    assert [(loop.passes, loop.stopped, loop.exhausted) for loop in loops] == [(7, True, False), (3, True, False)]
    assert loops[0].site.startswith(__file__)


def test_choices(device):
    flag, out, graph = device.zeros(1, "int32"), device.zeros(2, "int32"), gl.Graph(device)
    graph.fill(0, out)
    with graph.when(flag):
        graph.fill(1, out[0])
    with graph.otherwise():
        graph.fill(2, out[0])
    with graph.switch(flag):
        for number in (2, 0):
            with graph.case(number):
                graph.fill(10 + number, out[1])
    executable = graph.compile()
    for value, expected in enumerate([[2, 10], [1, 0], [1, 12], [1, 0]]):
        flag.write(value)
        executable.run()
        assert out.numpy().tolist() == expected


def test_misplaced_blocks_are_refused_and_leave_nothing(cpu):
    flag, graph = cpu.zeros(1, "int32"), gl.Graph(cpu)
    with pytest.raises(gl.InputError, match="straight after a `when`"), graph.otherwise():
        graph.fill(1, flag)
    with pytest.raises(gl.InputError, match="directly inside a `switch`"), graph.case(0):
        pass
    with pytest.raises(gl.InputError, match="inside a `case`"), graph.switch(flag):
        graph.fill(1, flag)
    with pytest.raises(gl.InputError, match="i32"), graph.repeat(2, until=cpu.zeros(1)):
        graph.fill(1, flag)
    with pytest.raises(gl.InputError, match="after the block"), graph.repeat(2):
        graph.fill(1, flag)
        graph.compile()
    run(graph)
    assert flag.item() == 0


def test_an_executable_can_be_rebound_and_updated(device, module):
    x, y, other, graph = device.zeros(4), device.zeros(4), device.upload([5] * 4, "f32"), gl.Graph(device)
    graph.launch(module.kernel("add"), x, y, 1, grid=1, block=4)
    outer = gl.Graph(device)
    outer.call(graph)
    outer.call(graph)
    with graph.compile(wait=True) as executable:
        executable.rebind(x, other)
        executable.enqueue()
        assert y[0].item() == 6
        executable.update(outer)
        assert executable.enqueue(device.stream()).kernels == 2
        assert y[0].item() == 1
    with pytest.raises(gl.Error, match="is closed"):
        executable.run()


def test_events_order_streams(device):
    x, event, stream, graph = device.zeros(1), device.event(), device.stream(), gl.Graph(device)
    stream.record(event)
    graph.wait(event)
    graph.fill(3, x)
    graph.record(event)
    executable = graph.compile()
    executable.enqueue(stream)
    event.synchronize()
    assert x.item() == 3
    assert (stream.handle is None) == device.is_simulator


def test_a_check_and_a_snapshot_leave_the_state(device, module):
    x, graph = device.zeros(4), gl.Graph(device)
    with graph.repeat(9):
        graph.launch(module.kernel("add"), x, x, 1, grid=1, block=4)
    before, check = graph.snapshot(), graph.check(batch=2)
    assert check and (check.verdict, check.difference) == ("same", None)
    assert graph.snapshot() == before
    run(graph)
    assert graph.snapshot() != before
    before.restore()
    assert x[0].item() == 0


def test_a_check_names_what_differs(cpu):
    x, graph, calls = cpu.zeros(2, name="x"), gl.Graph(cpu), itertools.count(1)
    graph.host(lambda scope: scope.write(x, [0, next(calls)]), writes=x)
    check = graph.check()
    assert not check and (check.difference.buffer, check.difference.element) == ("x", (1,))


def test_a_notebook_gets_an_image(cpu):
    graph = gl.Graph(cpu)
    with graph.repeat(100):
        graph.copy(cpu.zeros(8, name="here"), cpu.temporary(8))
    executable = run(graph)
    for shown in (graph, executable, graph.draw()):
        assert xml.etree.ElementTree.fromstring(shown._repr_svg_()).tag.endswith("svg")
    assert "here" in str(graph.draw()) and json.loads(executable.draw().render("json"))
    assert "batch" in dict(executable.report().notes) and executable.footprint >= 32
    assert executable.predict(1e-6) > 0


def test_a_cache_is_bounded(device, module):
    x, cache = device.zeros(100, "int32"), gl.Cache(device, 4)

    def record(graph, bucket, length):
        graph.launch(module.kernel("count"), x, length, threads=bucket)

    first = cache.get_bucket(1, record)
    for length in range(1, 101):
        cache.get_bucket(length, record).run()
    assert x.numpy().tolist() == list(range(100, 0, -1))
    stats = cache.stats()
    assert (stats.misses, stats.evictions, stats.entries) == (8, 4, 4)
    with pytest.raises(gl.Error, match="left its cache"):
        first.run()
    gl.Cache(device, 1).get(("any", "key"), lambda graph: graph.fill(0, x)).run()
    assert x[0].item() == 0


def test_the_environment_forces_mode_plain(cpu, monkeypatch):
    monkeypatch.setenv("GRAPHLAUNCH_PLAIN", "1")
    assert gl.Graph(cpu).compile(mode="auto").mode == "plain"
    assert gl.Cache(cpu, 1).get(0, lambda graph: None).mode == "plain"


def test_a_plan_runs_with_other_constants_and_memory(device, tmp_path):
    plan = gl.Plan.parse("""
        constants = { n = 2, k = 1.0 }
        buffers = { x = { type = "f32", shape = ["n"] }, y = { type = "f32", shape = ["n"] } }
        graphs.main = [{ map = "x * k", with = { x = "x", k = "k" }, to = "y" }]
    """)
    np.save(tmp_path / "x.npy", np.float32([1, 2, 3]))
    plan.set(n=3, k="n / 2.0")
    plan.input(x=tmp_path / "x.npy")
    plan.check()
    loaded = plan.load(device)
    executable = run(loaded.graph)
    loaded.write("y", tmp_path / "y.npy")
    assert np.load(tmp_path / "y.npy").tolist() == [1.5, 3, 4.5]
    executable.rebind(loaded["x"], device.upload([2, 2, 2], "f32"))
    executable.run()
    assert loaded.buffers["y"].numpy().tolist() == [3, 3, 3]
    with pytest.raises(gl.InputError, match="no buffer `z`"):
        loaded["z"]


def test_results_can_be_pickled(cpu):
    graph = gl.Graph(cpu)
    graph.fill(1, cpu.zeros(4))
    executable = graph.compile()
    for result in (executable.run(), executable.report(), graph.check()):
        assert pickle.loads(pickle.dumps(result)) == result


def test_a_grid_may_use_the_index_and_a_parameter(device, module):
    x, length, graph = device.zeros(8, "int32"), device.upload(np.array([8], "uint32")), gl.Graph(device)
    extra = graph.parameter("extra", 0)
    with graph.repeat(4) as step:
        graph.launch(module.kernel("count"), x, length, grid=step + 1, block=1)
        graph.launch(module.kernel("count"), x, length, threads=(2 * step + extra + 1, 1), block=2)
    executable = graph.compile(batch=2)
    executable.run()
    assert x.numpy().tolist() == [8, 7, 5, 4, 2, 2, 1, 1]
    executable.set(extra=-1)
    with pytest.raises(gl.InputError, match="0 blocks along x"):
        executable.run()
    with pytest.raises(TypeError, match="must be an integer"):
        graph.launch(module.kernel("count"), x, length, grid=extra / 2)
    with pytest.raises(gl.InputError, match="one to three axes"):
        graph.launch(module.kernel("count"), x, length, grid=[extra] * 4)
