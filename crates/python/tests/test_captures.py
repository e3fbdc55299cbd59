"""`Graph.capture` with functions that change their own variables. They need no framework, so the test driver runs them."""

import ctypes
import functools
import itertools
import types
import warnings

import pytest

import graphlaunch as gl

PASSES = 100


def store(scope, cell, number):
    """Queues a fill of one `uint32`."""
    address, stream = ctypes.c_uint64(cell), ctypes.c_void_p(scope.stream.handle)
    assert ctypes.CDLL("libcuda.so.1").cuMemsetD32Async(address, number, ctypes.c_size_t(1), stream) == 0


def summing(graph, next_number):
    """Records a loop that sums what `next_number` gives in a captured function, and returns the sum's buffer."""
    cell, total = graph.device.zeros(1, "uint32"), graph.device.zeros(1, "uint32")
    with graph.repeat(PASSES):
        graph.capture(lambda scope: store(scope, scope.address(cell), next_number()), writes=cell)
        graph.map("total + cell", total, total=total, cell=cell)
    return total


def counter():
    state = types.SimpleNamespace(t=0)

    def advance():
        state.t += 1
        return state.t - 1

    return advance


@pytest.mark.parametrize("options", [{}, {"wait": True}, {"batch": 4}, {"mode": "graph"}], ids=str)
def test_a_counter_is_not_frozen(gpu, options):
    total = summing(graph := gl.Graph(gpu), counter())
    with pytest.warns(gl.FallbackWarning, match="changes `state.t`") as caught:
        executable = graph.compile(**options)
    executable.run()
    assert total.item() == sum(range(PASSES)) and caught[0].filename == __file__
    executable.run()
    assert total.item() == sum(range(2 * PASSES))
    assert "must be called on every pass" in str(executable.report())
    assert "repay" not in str(executable.report())


@pytest.mark.filterwarnings("ignore::graphlaunch.FallbackWarning")
def test_nor_in_a_cache_or_after_an_update(gpu):
    cache, totals = gl.Cache(gpu, 2), []
    for _ in range(5):
        cache.get("key", lambda graph: totals.append(summing(graph, counter()))).run()
    assert totals[0].item() == sum(range(5 * PASSES))

    summing(steady := gl.Graph(gpu), lambda: 1)
    (executable := steady.compile(batch=10)).run()
    total = summing(counting := gl.Graph(gpu), counter())
    executable.update(counting)
    executable.run()
    assert total.item() == sum(range(PASSES))


def test_an_iterator_that_the_trials_advanced_is_named(gpu):
    numbers = itertools.count()
    total = summing(graph := gl.Graph(gpu), lambda: next(numbers))
    with pytest.warns(RuntimeWarning, match="changes `numbers`.*Two trial calls"):
        graph.compile().run()
    assert total.item() == sum(range(2, PASSES + 2))


def test_a_function_that_only_fills_a_cache_is_replayed(gpu):
    three = functools.lru_cache(lambda: 3)
    total = summing(graph := gl.Graph(gpu), three)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert graph.compile(batch=10).run().launches == PASSES // 10
    assert total.item() == 3 * PASSES
