"""Other libraries' arrays and streams in graphs."""

import gc
import functools
import weakref

import numpy as np
import pytest

import graphlaunch as gl
from graphlaunch import _lending

BUSY = 50_000_000  # cycles


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class OnlyInterface:
    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes


def add_one(device, array, passes=1):
    graph = gl.Graph(device)
    with graph.repeat(passes):
        graph.map("x + 1", array, x=array)
    return graph.compile(wait=True)


@pytest.mark.parametrize("versioned", [False, True])
def test_a_capsule_is_read_and_keeps_its_memory(versioned):
    whole = np.zeros((4, 6), "int16")
    part, alive = whole[1:, ::2], weakref.ref(whole)
    offer = _lending.of_capsule(part.__dlpack__(**({"max_version": (1, 0)} if versioned else {})), 0)
    assert offer[1:5] == (part.ctypes.data, "i16", [3, 3], [12, 4])
    with pytest.raises(gl.InputError, match="not contiguous"):
        _lending.check_layout(offer)
    del whole, part
    assert alive() is not None
    del offer
    assert alive() is None


def test_layouts_are_refused_before_any_gpu_is_needed(cpu):
    def offered(**changes):
        interface = {"data": (256, False), "shape": (2, 2), "typestr": "<f4", "version": 3} | changes
        return type("Offered", (), {"__cuda_array_interface__": interface})()

    for changes, message in [
        ({"strides": (4, 8)}, "not contiguous"),
        ({"data": (256, True)}, "read-only"),
        ({"typestr": ">f4"}, "other order"),
        ({"typestr": "<c8"}, "pairs of real numbers"),
    ]:
        with pytest.raises(gl.InputError, match=message):
            gl.Graph(cpu).fill(0, offered(**changes))


@pytest.mark.parametrize("wrap", [lambda array: array, OnlyDLPack, OnlyInterface])
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_an_array_is_used_in_place(gpu, torch, cupy, library, wrap):
    whole = torch.zeros(3, 4, device="cuda") if library == "torch" else cupy.zeros((3, 4), "float32")
    add_one(whole.device, wrap(whole[1]), 5).run()
    assert whole.tolist() == [[0] * 4, [5] * 4, [0] * 4]


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_kernel_may_read_around_its_view(gpu, torch, cupy, library):
    def zeros(count):
        return torch.zeros(count, device="cuda") if library == "torch" else cupy.zeros(count, "float32")

    module = gpu.load(
        cuda="""
        __global__ void tick(float* cell) { *cell += 1; }
        __global__ void look(const float* u, const float* where, float* out) { *out += u[(int)*where]; }"""
    )
    u, where, out, other, graph = zeros(9), zeros(1) + 8, zeros(1), zeros(1), gl.Graph(gpu)
    with graph.repeat(8):
        graph.launch(module.kernel("tick"), u[8:], grid=1, block=1)
        graph.launch(module.kernel("look"), u[:8], where, out, grid=1, block=1)
        graph.swap(out, other)
    executable = graph.compile(wait=True)
    executable.run()
    assert "depends on the one before it" in str(executable.report())
    assert "moves data" not in str(executable.report())
    assert (out.tolist(), other.tolist()) == ([16], [20])


def test_every_type_of_tensor(gpu, torch):
    for dtype in (torch.bfloat16, torch.float16, torch.float64, torch.int8, torch.int64, torch.bool):
        tensor = torch.zeros(3, dtype=dtype, device="cuda")
        add_one(gpu, tensor).run()
        assert tensor.tolist() == gpu.borrow(tensor).numpy().tolist() == [1, 1, 1]


def test_an_array_lives_as_long_as_its_executable(gpu, torch):
    before = torch.cuda.memory_allocated()
    executable = add_one(gpu, torch.zeros(1 << 18, device="cuda"))
    gc.collect()
    bystanders = [torch.zeros(1 << 18, device="cuda") for _ in range(20)]
    executable.run()
    assert not any(bystander.any() for bystander in bystanders)
    del executable, bystanders
    assert torch.cuda.memory_allocated() <= before


def test_swapped_tensors_are_only_renamed(gpu, torch):
    one, other, graph = torch.zeros(64, device="cuda"), torch.zeros(64, device="cuda"), gl.Graph(gpu)
    with graph.repeat(1001):
        graph.stencil("t(1) + 1", other, t=one)
        graph.swap(one, other)
    assert gpu.borrow(one) is gpu.borrow(one.detach())
    assert graph.check()
    graph.compile().run()
    assert (one[0].item(), other[0].item()) == (1001, 1000)


def test_unusable_tensors_are_refused(gpu, torch, cpu):
    good = torch.zeros(4, 4, device="cuda")
    for bad, message in [
        (good.T, "not contiguous"),
        (good[0].expand(4, 4), "not contiguous"),
        (good.cpu(), "not on a GPU"),
        (good.to_sparse(), "sparse"),
        (good.clone().requires_grad_(), "detach"),
        (good.to(torch.complex64), "pairs of real numbers"),
    ]:
        with pytest.raises(gl.InputError, match=message):
            gl.Graph(gpu).fill(0, bad)
    with pytest.raises(gl.InputError, match="the graph is for cpu"):
        gl.Graph(cpu).fill(0, good)


@pytest.mark.parametrize("how", ["run", "enqueue", "elsewhere"])
@pytest.mark.parametrize("is_default", [False, True])
def test_a_run_is_ordered_with_the_current_stream_of_torch(gpu, torch, how, is_default):
    x, own = torch.zeros(4, device="cuda"), torch.cuda.Stream()
    executable = add_one(gpu, x, 2000)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.default_stream() if is_default else torch.cuda.Stream()):
        torch.cuda._sleep(BUSY)
        x.fill_(10)
        executable.enqueue(own) if how == "elsewhere" else getattr(executable, how)()
        assert (x * 2).tolist() == [4020] * 4
        torch.cuda._sleep(BUSY)
        x.fill_(3)
        assert gpu.borrow(x)[0].item() == 3


def test_a_run_is_ordered_with_the_current_stream_of_cupy(gpu, cupy):
    source = (
        'extern "C" __global__ void late(float* x) { long long t = clock64(); while (clock64() - t < BUSY); *x = 9; }'
    )
    x = cupy.zeros(1, "float32")
    executable, late = add_one(gpu, x, 2000), cupy.RawKernel(source.replace("BUSY", str(BUSY)), "late")
    for _ in range(70):
        with cupy.cuda.Stream(non_blocking=True):
            executable.run()
    with cupy.cuda.Stream(non_blocking=True):
        late((1,), (1,), (x,))
        executable.enqueue()
        assert (x * 1).item() == 2009


def test_a_plan_runs_on_a_tensor(gpu, torch, root):
    plan = gl.Plan(root / "examples/hotspot/stencil.toml")
    plan.set(n=32, steps=25)
    loaded = plan.load(gpu)
    tensor, executable = torch.tensor(loaded["temp"].numpy(), device="cuda"), loaded.graph.compile()
    executable.run()
    executable.rebind(loaded["temp"], tensor)
    executable.run()
    np.testing.assert_array_equal(tensor.cpu(), loaded["temp"].numpy())


@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_a_framework_is_captured_as_a_step(gpu, torch, cupy, library):
    torch.cuda.init()
    x, y, graph = gpu.zeros(1 << 10), gpu.zeros(1 << 10), gl.Graph(gpu)
    wrap = cupy.asarray if library == "cupy" else lambda array: torch.as_tensor(array, device="cuda")

    def code(scope):
        wrap(scope.array(y))[:] = wrap(scope.array(x)) * 1 + 1

    with graph.repeat(21):
        graph.capture(code, reads=x, writes=y)
        graph.swap(x, y)
    executable = graph.compile(batch=4)
    executable.run()
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()
    executable.run()
    assert x.numpy().tolist() == [42] * (1 << 10)


def test_a_capture_that_reads_back_is_explained(gpu, torch):
    x, graph = torch.zeros(1, device="cuda"), gl.Graph(gpu)
    graph.capture(lambda _: x.add_(1).item(), writes=x)
    with pytest.raises(gl.Error, match="read a result back") as caught:
        graph.compile()
    assert __file__ in str(caught.value) and (x + 1).item() == 1


def test_graphs_go_into_and_come_from_those_of_torch(gpu, torch):
    x, theirs, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph(keep_graph=True), gl.Graph(gpu)
    executable = add_one(gpu, x, 3)
    with torch.cuda.graph(theirs):
        executable.add_to_capture()
        x *= 2
    with graph.repeat(2):
        graph.adopt(theirs.raw_cuda_graph(), writes=x)
    graph.compile().run()
    assert x.item() == 18


@pytest.mark.parametrize("is_filled_late", [False, True])
def test_a_captured_function_keeps_the_arrays_that_a_cache_drops(torch, is_filled_late):
    x = torch.zeros(64, device="cuda")
    table = functools.lru_cache(lambda: torch.ones(64, device="cuda"))
    table()
    graph = gl.Graph(x.device)
    with graph.repeat(100):
        graph.capture(lambda _: x.add_(table()), writes=x)
    executable = graph.compile(batch=10)
    if is_filled_late:
        table.cache_clear()
        table()
    executable.run()
    table.cache_clear()
    bystanders = [torch.full((64,), 7.0, device="cuda") for _ in range(20)]
    assert executable.run().launches == 10
    assert x.eq(200).all() and all(bystander.eq(7).all() for bystander in bystanders)


def test_a_captured_function_that_counts_gives_the_eager_sum(torch):
    x, t = torch.zeros(1, device="cuda"), 0

    def code(_):
        nonlocal t
        x.add_(t)
        t += 1

    graph = gl.Graph(x.device)
    with graph.repeat(100):
        graph.capture(code, writes=x)
    with pytest.warns(gl.FallbackWarning, match="changes `t`"):
        graph.compile(wait=True).run()
    assert (x.item(), t) == (4950, 100)


def test_an_array_with_both_protocols_keeps_its_stream_and_its_flag():
    offer = _lending.Offer(0, 256, "f32", (1,), None, None)
    array = type("Offered", (), {"__cuda_array_interface__": {"data": (256, False), "stream": 77}})()
    assert _lending._with_interface(offer, array).stream == 77
    assert _lending._with_interface(offer, object()) == offer
    array.__cuda_array_interface__["data"] = (256, True)
    assert _lending._with_interface(offer, array).is_read_only
