"""The package as it is installed: its command, its examples and its guide."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphlaunch as gl

GUIDE = Path(__file__).resolve().parents[3] / "docs/python.md"


def python(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, timeout=300)


def test_importing_it_imports_no_framework():
    done = python("-c", "import sys, graphlaunch, graphlaunch.torch; print({'torch', 'cupy'} & set(sys.modules))")
    assert done.stdout == "set()\n", done.stderr


def test_everything_public_is_documented():
    for name in gl.__all__:
        thing = getattr(gl, name)
        members = [member for key, member in vars(thing).items() if key[0] != "_"] if inspect.isclass(thing) else []
        for part in [thing, *members]:
            assert part.__doc__, (name, part)


def test_the_command_is_inside(root):
    plan = root / "examples/hotspot/plan.toml"
    done = python("-m", "graphlaunch", "run", plan, "--device=cpu", "--set=n=16", "--set=steps=3", "--json")
    assert json.loads(done.stdout)["kernels"] == 3
    assert python("-m", "graphlaunch", "run", "missing.toml").returncode == 2
    assert gl.__version__ in python("-m", "graphlaunch", "--version").stdout


def test_the_tracer_is_inside(cupy, monkeypatch):
    # Under `graphlaunch accelerate`, the program would no longer be bound by its launches.
    monkeypatch.delenv("LD_PRELOAD", raising=False)
    program = "import cupy\nx = cupy.zeros(8)\nfor _ in range(3000): x += 1\nx.get()"
    done = python("-m", "graphlaunch", "explain", "--json", "--", sys.executable, "-c", program)
    assert "launch-bound" in [finding["cause"] for finding in json.loads(done.stdout)["findings"]], done.stderr


def test_the_hotspot_example_gives_the_bits_of_the_plan(device, root, tmp_path):
    plan = gl.Plan(root / "examples/hotspot/plan.toml")
    plan.set(n=32, steps=11)
    loaded = plan.load(device)
    for name in ("temp", "power"):
        loaded.write(name, tmp_path / f"{name}.npy")
    loaded.graph.compile().run()
    files = [f"--{name}={tmp_path / name}.npy" for name in ("temp", "power", "output")]
    done = python(root / "examples/hotspot/hotspot.py", f"--device={device}", "--steps=11", *files)
    assert done.returncode == 0, done.stderr
    np.testing.assert_array_equal(np.load(tmp_path / "output.npy"), loaded["temp"].numpy())


def guide_programs():
    text = GUIDE.read_text() + GUIDE.with_name("lifting.md").read_text()
    for number, code in enumerate(re.findall(r"^```python\n(.*?)^```", text, re.S | re.M)):
        needs = re.findall(r"^import (torch|cupy)", code, re.M)
        yield pytest.param(code, needs, id=str(number), marks=[pytest.mark.gpu] if needs else [])


@pytest.mark.filterwarnings("ignore:using the CPU simulator")
@pytest.mark.parametrize(("code", "needs"), list(guide_programs()))
def test_the_guide_runs(code, needs, request, root, monkeypatch):
    for name in needs:
        request.getfixturevalue(name)
    monkeypatch.chdir(root)
    exec(compile(code, str(GUIDE), "exec"), {"__name__": "guide"})


def test_the_tutorial_runs(root, tmp_path, monkeypatch):
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", (root / "docs/tutorial.md").read_text(), re.S | re.M))
    (tmp_path / "smooth.cu").write_text(blocks["cuda"])
    monkeypatch.chdir(tmp_path)
    exec(blocks["python"], {})
