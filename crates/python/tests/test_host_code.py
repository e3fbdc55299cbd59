"""Python functions as steps, threads and Ctrl-C."""

import gc
import signal
import subprocess
import sys
import threading
import weakref

import pytest

import graphlaunch as gl


def test_a_break_reads_and_writes_by_its_scope(device):
    x, graph, seen, scopes = device.zeros(3), gl.Graph(device), [], []
    with graph.repeat(3) as step:
        cell, half = x[step], step / 2

        def code(scope):
            scope.write(cell, scope.value(half))
            seen.append((scope.value(step), scope.read(cell).item(), x.numpy().sum()))
            scopes.append(scope)

        graph.host(code, writes=cell, values=[step, half])
    graph.compile().run()
    assert seen == [(0, 0, 0), (1, 0.5, 0.5), (2, 1, 1.5)]
    with pytest.raises(gl.InputError, match="only the call"):
        scopes[0].read(cell)


def test_a_callback_runs_in_order_even_if_its_executable_is_dropped(device):
    pinned, graph, seen = device.pinned(1, "int32"), gl.Graph(device), []
    with graph.repeat(20) as step:
        graph.fill(step, pinned)
        graph.callback(lambda scope: seen.append(scope.read(pinned).item()), reads=pinned)
    executable = graph.compile()
    del graph
    executable.enqueue()
    del executable
    assert seen == list(range(20))


def test_a_reader_ends_its_loop(device):
    token, graph, seen = device.zeros(1, "int32"), gl.Graph(device), []
    with graph.repeat(1_000_000) as step:
        graph.fill(step, token)
        graph.read_back(token, lambda copy: seen.append(copy[0]) or copy[0] == 50)
    graph.compile().run()
    assert seen == list(range(51))


@pytest.mark.parametrize("kind", ["host", "callback", "read_back"])
def test_an_exception_of_a_step_comes_through_as_it_is(device, kind):
    def fail(_):
        raise KeyError("mine")

    graph = gl.Graph(device)
    getattr(graph, kind)(*([device.zeros(1)] if kind == "read_back" else []), fail)
    with pytest.raises(KeyError, match="mine") as caught:
        graph.compile().run()
    assert caught.traceback[-1].name == "fail" and __file__ in caught.value.__notes__[0]


def failing_later(failure):
    """An executable whose callback has raised `failure`, and the stream that will tell of it."""

    def fail(_):
        raise failure

    device = gl.Device("cpu")
    graph, stream = gl.Graph(device), device.stream()
    graph.callback(fail)
    executable = graph.compile()
    executable.enqueue(stream)
    return executable, stream


def test_many_waiting_exceptions_of_one_text_each_reach_their_own_caller():
    failures = [KeyError("same") for _ in range(20)]
    waiting = [failing_later(failure) for failure in failures]
    for failure, (_, stream) in zip(failures, waiting, strict=True):
        with pytest.raises(KeyError) as caught:
            stream.synchronize()
        assert caught.value is failure


def test_an_executable_does_not_keep_an_exception_that_it_has_raised():
    class Failure(Exception):
        pass

    def fail(_):
        raise Failure

    device = gl.Device("cpu")
    graph, stream = gl.Graph(device), device.stream()
    graph.callback(fail)
    executable = graph.compile()
    executable.enqueue(stream)
    try:
        stream.synchronize()
    except Failure as failure:
        alive = weakref.ref(failure)
    gc.collect()
    assert alive() is None


def test_a_step_cannot_run_its_own_executable(cpu):
    graph = gl.Graph(cpu)
    graph.host(lambda _: executable.run())
    executable = graph.compile()
    with pytest.raises(gl.Error, match="the object that is calling it"):
        executable.run()


def test_an_object_whose_method_is_a_step_is_collected(device):
    class Solver:
        def __init__(self):
            self.graph = gl.Graph(device)
            self.graph.host(self.report)
            self.executable = self.graph.compile()

        def report(self, _):
            pass

    solver = Solver()
    solver.executable.run()
    alive = weakref.ref(solver)
    del solver
    gc.collect()
    assert alive() is None


def endless(device):
    x, graph = device.zeros(1, "int64"), gl.Graph(device)
    with graph.repeat(1 << 50):
        graph.map("x + 1", x, x=x)
    return x, graph.compile(disable=["fuse", "tile"])


def test_progress_can_stop_a_run_at_a_known_step(device):
    (x, executable), seen = endless(device), []
    with pytest.raises(gl.Interrupted, match="before"):
        executable.run(progress=lambda done, total: seen.append((done, total)) or done < 10)
    assert seen[-1] == (x.item(), 1 << 50)


def test_other_threads_run_meanwhile_and_ctrl_c_stops_the_run(device):
    x, executable = endless(device)
    threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt) as caught:
        executable.run()
    assert caught.value.__notes__[0].endswith(f"on pass {x.item()}")


@pytest.mark.parametrize("in_a_fork", [False, True])
def test_ctrl_c_stops_a_simulated_kernel_that_never_ends(in_a_fork):
    program = """if True:
        import graphlaunch as gl, os, signal, sys, threading
        device = gl.Device("cpu")
        gl.Graph(device).compile().run()
        if sys.argv[1] == "True" and os.fork():
            sys.exit(os.wait()[1])
        signal.alarm(90)
        graph, spin = gl.Graph(device), device.load(cuda="__global__ void spin(volatile int* x) { while (!*x); }")
        graph.launch(spin.kernel("spin"), device.zeros(1, "int32"), grid=1, block=1)
        executable = graph.compile()
        def press():
            while not stopped.wait(2):
                signal.raise_signal(signal.SIGINT)
        stopped = threading.Event()
        threading.Thread(target=press).start()
        try:
            executable.run()
        except KeyboardInterrupt:
            stopped.set()
            print("stopped")
    """
    done = subprocess.run([sys.executable, "-c", program, str(in_a_fork)], capture_output=True, text=True, timeout=100)
    assert done.stdout == "stopped\n", done.stderr


@pytest.mark.parametrize("kind", ["callback", "host", "read_back", "progress"])
def test_python_exits_while_a_daemon_thread_runs_host_code(device, kind):
    program = """if True:
        import graphlaunch as gl, sys, threading, time
        device, kind, started = gl.Device(sys.argv[1]), sys.argv[2], threading.Event()
        def pause(*_):
            started.set()
            time.sleep(0.001)
        x, graph = device.zeros(4), gl.Graph(device)
        with graph.repeat(10**9) as step:
            graph.fill(step % 7, x)
            if kind == "read_back":
                graph.read_back(x, pause)
            elif kind != "progress":
                getattr(graph, kind)(pause)
        run = graph.compile(batch=10).run
        threading.Thread(target=run, args=[pause] if kind == "progress" else [], daemon=True).start()
        started.wait()
    """
    done = subprocess.run([sys.executable, "-c", program, str(device), kind], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


def test_threads_take_turns_with_one_executable(device):
    x, graph = device.zeros(1, "int32"), gl.Graph(device)
    graph.map("x + 1", x, x=x)
    graph.host(lambda _: None)
    executable = graph.compile()
    threads = [threading.Thread(target=lambda: [executable.run() for _ in range(50)]) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert x.item() == 200
