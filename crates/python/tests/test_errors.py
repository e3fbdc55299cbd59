"""Every message names the user's Python line, however late the error shows."""

import inspect

import numpy as np
import pytest

import graphlaunch as gl


def line_above():
    return f"{__file__}:{inspect.currentframe().f_back.f_lineno - 1}:"


def test_a_refused_step_names_its_line(device, module):
    with pytest.raises(gl.InputError, match="takes 3 arguments") as caught:
        gl.Graph(device).launch(module.kernel("add"), device.zeros(1), grid=1)
    assert str(caught.value).startswith(line_above())


def test_an_error_at_compile_time_names_the_line_that_recorded_the_step(cpu):
    graph = gl.Graph(cpu)
    graph.map("no_such(x)", cpu.zeros(4), x=cpu.zeros(4))
    line = line_above()
    with pytest.raises(gl.CodeError, match="no_such") as caught:
        graph.compile()
    assert line in str(caught.value).replace("(", ":").replace(")", "")


def test_an_error_at_run_time_names_the_line_that_recorded_the_step(device):
    graph = gl.Graph(device)
    with graph.repeat(graph.parameter("steps", 4)) as step:
        graph.fill(1, device.zeros(4)[step])
        line = line_above()
    executable = graph.compile()
    executable.set(steps=5)
    with pytest.raises(gl.InputError) as caught:
        executable.run()
    assert line in str(caught.value)
    with pytest.raises(gl.InputError, match="did you mean `steps`") as caught:
        executable.set(step=1)
    assert str(caught.value).startswith(line_above())


def test_a_fault_names_the_line_that_recorded_the_step(cpu):
    graph = gl.Graph(cpu)
    kernel = cpu.load(cuda="__global__ void stray(float* x) { x[9] = 1; }").kernel("stray")
    graph.launch(kernel, cpu.zeros(4), grid=1, block=1)
    line = line_above()
    with pytest.raises(gl.FaultError) as caught:
        graph.compile().run()
    assert line in str(caught.value)


@pytest.mark.parametrize(
    ("misuse", "kind", "message"),
    [
        (lambda g, x: g.fill(0, np.zeros(4)), gl.InputError, "Device.upload"),
        (lambda g, x: g.fill(0, [1]), TypeError, "not list"),
        (lambda g, x: g.fill("1", x), TypeError, "not str"),
        (lambda g, x: g.fill(1 << 70, x), gl.InputError, "does not fit"),
        (lambda g, x: g.swap(x[:2], x[2:]), gl.InputError, "whole buffer"),
        (lambda g, x: g.copy(x, g.device.zeros(4, "int32")), gl.InputError, "does not convert"),
        (lambda g, x: g.stencil("x(1)", x, edge="mirror", x=x), gl.InputError, "no edge `mirror`"),
        (lambda g, x: g.reduce("x", x[0], op="mean", x=x), gl.InputError, "no reduction `mean`"),
        (lambda g, x: g.launch("add", x, grid=1), TypeError, "Module.kernel"),
        (lambda g, x: g.host(None), TypeError, "expected a function"),
        (lambda g, x: g.compile(mode="fast"), gl.InputError, "no mode `fast`"),
        (lambda g, x: g.compile(disable="fuze"), gl.InputError, "did you mean `fuse`"),
        (lambda g, x: g.compile(batch=0), gl.InputError, "at least one pass"),
        (lambda g, x: g.draw().render("png"), gl.InputError, "png"),
        (lambda g, x: g.device.load("missing.cu"), gl.InputError, "cannot read missing.cu"),
        (lambda g, x: g.device.load("__global__ void k() {}"), gl.InputError, "not a path"),
        (lambda g, x: g.device.load(cuda="__global__ void k() { oops; }"), gl.CodeError, "oops"),
        (lambda g, x: g.adopt(1), gl.InputError, "the simulator cannot"),
        (lambda g, x: g.compile().enqueue("default"), TypeError, "expected a stream"),
    ],
)
def test_bad_input_gets_a_clear_error(cpu, misuse, kind, message):
    with pytest.raises(kind, match=message) as caught:
        misuse(gl.Graph(cpu), cpu.zeros(4))
    assert ".rs:" not in str(caught.value)


@pytest.mark.parametrize("block", ["repeat", "when", "switch"])
def test_a_forgotten_with_is_refused_and_not_run_as_a_straight_line(cpu, block):
    graph, flag = gl.Graph(cpu), cpu.zeros(1, "int32")
    getattr(graph, block)(10 if block == "repeat" else flag)
    line = line_above()
    graph.fill(1, flag)
    for use in (graph.compile, lambda: gl.Graph(cpu).call(graph)):
        with pytest.raises(gl.InputError, match=f"with graph.{block}") as caught:
            use()
        assert str(caught.value).startswith(line)


def test_python_control_flow_on_a_loop_says_what_to_write(cpu):
    graph = gl.Graph(cpu)
    with pytest.raises(TypeError, match="with graph.repeat"):
        iter(graph.repeat(10))
    with graph.repeat(2) as step, pytest.raises(TypeError, match="no value while the graph is recorded"):
        ["a", "b"][step % 2]
    graph.compile().run()
