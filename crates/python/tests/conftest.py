import concurrent.futures
import functools
import importlib
import os
import signal
import types
import zlib
from pathlib import Path

import numpy as np
import pretend
import pytest

import graphlaunch as gl
from graphlaunch._lifting import comparing, jobs, switch

KERNELS = """
struct Pair { float* to; int value; };
struct Numbers { int count; double scale; };
__constant__ float table[4];

__global__ void add(const float* x, float* y, float a) { y[threadIdx.x] = x[threadIdx.x] + a; }
__global__ void halve(float* x, int* done) { *x /= 2; *done = !(*x >= 1); }
__global__ void put(Pair pair) { *pair.to = pair.value; }
__global__ void scaled(Numbers numbers, double* to) { *to = numbers.count * numbers.scale; }
__global__ void choose(int* to, bool flag, const int* maybe) { *to = maybe ? *maybe : flag; }
__global__ void look_up(float* to) { to[threadIdx.x] = table[threadIdx.x]; }
__global__ void count(int* x, const unsigned* length) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < *length) x[i]++;
}
"""


def lacking(what):
    if os.environ.get("GRAPHLAUNCH_REQUIRE_GPU") == "1":
        pytest.fail(f"GRAPHLAUNCH_REQUIRE_GPU is set, but {what}", pytrace=False)
    pytest.skip(what)


def pytest_addoption(parser):
    parser.addoption("--share", default="1/1", help="K/N runs the Kth of N shares of the tests, for N processes")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    share, shares = map(int, config.getoption("share").split("/"))
    items[:] = [item for item in items if zlib.crc32(item.nodeid.encode()) % shares == share - 1]
    for item in items:
        if "gpu" in item.fixturenames:
            item.add_marker(pytest.mark.gpu)


@pytest.fixture(scope="session", autouse=True)
def ctrl_c_is_heard():
    """A shell's background jobs start with Ctrl-C ignored, so a test that presses it would never end.

    Child processes are covered too: they inherit an ignored signal, but not a handler.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def gpu():
    try:
        return gl.Device("cuda")
    except gl.UnavailableError:
        lacking("there is no GPU")


def framework(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        lacking(f"{name} is not installed")


@pytest.fixture(scope="session")
def torch(gpu):
    return framework("torch")


@pytest.fixture(scope="session")
def cupy(gpu):
    return framework("cupy")


@pytest.fixture
def host_torch(monkeypatch):
    """PyTorch, with the host standing in for a GPU."""
    torch = pytest.importorskip("torch")
    pretend.install(monkeypatch, importlib.import_module("host_torch").HostTorch())
    return torch


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def place(request):
    """Makes a test of PyTorch on the host and one on a GPU of one body. Gives the device's name."""
    request.getfixturevalue("host_torch" if request.param == "cpu" else "torch").manual_seed(0)
    return request.param


def at_once(machine, job):
    future = concurrent.futures.Future()
    try:
        future.set_result(job())
    except Exception as error:
        future.set_exception(error)
    return future


@pytest.fixture
def prompt(monkeypatch):
    """Lifting starts with the first replay and needs no threads, and our kernels count as the quicker."""
    monkeypatch.setenv("GRAPHLAUNCH_LIFT", "1")
    monkeypatch.setattr(switch, "PATIENCE", 1)
    monkeypatch.setattr(comparing, "MOST_ROUNDS", 1)
    monkeypatch.setattr(jobs, "start", at_once)
    monkeypatch.setattr(switch.Machine, "seconds", lambda *_: 0.02)
    monkeypatch.setattr(switch.Machine, "is_busy", lambda _: False)


@pytest.fixture
def lifting(place, prompt, monkeypatch):
    """PyTorch, on the host or on a GPU."""
    if place == "cpu":
        importlib.import_module("host_lifting").install(monkeypatch)
    return importlib.import_module("torch")


@pytest.fixture(params=["host_torch", *[pytest.param(name, marks=pytest.mark.gpu) for name in ("torch", "cupy")]])
def xp(request, prompt, monkeypatch):
    """The part of PyTorch and CuPy that is spelt alike, and `field`, which makes a random array."""
    library, name = request.getfixturevalue(request.param), request.param
    if name == "host_torch":
        importlib.import_module("host_lifting").install(monkeypatch)
    new = (
        library.asarray
        if name == "cupy"
        else functools.partial(library.tensor, device="cuda" if name == "torch" else "cpu")
    )
    shared = {
        one: getattr(library, one) for one in "linalg roll stack concatenate where zeros_like abs maximum".split()
    }
    return types.SimpleNamespace(
        field=lambda *shape, seed=0: new(np.random.default_rng(seed).random(shape, np.float32)),
        copy=library.copy if name == "cupy" else library.clone,
        **shared,
    )


@pytest.fixture
def cpu():
    return gl.Device("cpu")


@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def device(request):
    """Makes a simulator test and a GPU test of one body."""
    return request.getfixturevalue(request.param)


@pytest.fixture
def module(device):
    return device.load(cuda=KERNELS, name="kernels.cu")


@pytest.fixture(scope="session")
def root():
    """The folder that has `examples` and `docs`."""
    return Path(__file__).resolve().parents[3]
