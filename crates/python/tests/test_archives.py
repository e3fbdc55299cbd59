"""Saving graphs and plans, and loading them again."""

import json
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import graphlaunch as gl


@pytest.fixture
def saved(device, module, tmp_path):
    """An archive that adds `amount` to x, `steps` times."""
    x, y = device.upload(np.arange(4, dtype=np.float32)), device.zeros(4, "float32")
    graph = gl.Graph(device)
    with graph.repeat(graph.parameter("steps", 3)):
        graph.launch(module.kernel("add"), x, y, graph.parameter("amount", 0.5), grid=1, block=4)
        graph.swap(x, y)
    graph.save(tmp_path / "add.glaunch", inputs={"x": x}, outputs={"x": x, "last": x[3:]})
    return tmp_path / "add.glaunch"


@pytest.mark.parametrize("wrap", [bytes, bytearray, memoryview])
def test_a_graph_runs_again_from_bytes(saved, device, wrap):
    loaded = gl.Archive.from_bytes(wrap(saved.read_bytes())).load(device)
    assert (loaded.inputs, loaded.outputs, loaded.parameters) == (["x"], ["x", "last"], ["steps", "amount"])
    loaded.graph.compile().run()
    assert loaded["x"].numpy().tolist() == [1.5, 2.5, 3.5, 4.5]
    assert loaded["last"].item() == 4.5


def test_parameters_and_inputs_change_before_loading(saved, device, tmp_path):
    np.save(tmp_path / "x.npy", np.full(4, 10, np.float32))
    archive = gl.Archive(saved)
    archive.set(steps=2, amount="1 / 4.0")
    archive.input(x=tmp_path / "x.npy")
    assert "steps = 2" in str(archive)
    loaded = archive.load(device)
    loaded.graph.compile().run()
    assert loaded["last"].item() == 10.5


def test_the_command_runs_it_without_a_compiler(saved, device, monkeypatch):
    monkeypatch.setenv("GRAPHLAUNCH_NVRTC", "nowhere")
    words = ["-m", "graphlaunch", "run", saved, f"--device={device}", "--output=last=/dev/stdout"]
    assert subprocess.run([sys.executable, *words], capture_output=True, text=True).stdout == "4.5\n"


def edit(path, change):
    """Changes the manifest, as another release or another GPU might have written it."""
    with zipfile.ZipFile(path) as file:
        assert file.testzip() is None
        entries = {name: file.read(name) for name in file.namelist()}
    manifest = json.loads(entries["manifest.json"])
    change(manifest)
    with zipfile.ZipFile(path, "w") as file:
        for name, data in {**entries, "manifest.json": json.dumps(manifest)}.items():
            file.writestr(name, data)


def test_formulas_run_without_a_compiler_even_if_no_hint_fits(device, tmp_path, monkeypatch):
    x, graph = device.upload(np.float32([1, 2])), gl.Graph(device)
    with graph.repeat(3):
        graph.map("2 * x", to=x, x=x)
    graph.save(tmp_path / "a.glaunch", outputs={"x": x})
    edit(tmp_path / "a.glaunch", lambda manifest: manifest["generated"].update(modules=[]))
    monkeypatch.setenv("GRAPHLAUNCH_NVRTC", "nowhere")
    loaded = gl.Archive(tmp_path / "a.glaunch").load(device)
    assert "plain kernels" in loaded.notes[0]
    loaded.graph.compile().run()
    assert loaded["x"].numpy().tolist() == [8, 16]


def test_code_for_another_gpu_is_refused_but_shown(saved, device):
    edit(saved, lambda manifest: manifest["modules"][0]["images"][0].update(architecture=990))
    with pytest.raises(gl.UnavailableError, match="needs a GPU of sm_990"):
        gl.Archive(saved).load(device)
    words = [sys.executable, "-m", "graphlaunch", "show", saved, f"--device={device}"]
    assert b"PTX for sm_990" in subprocess.check_output(words)
    assert json.loads(subprocess.check_output([*words, "--json"]))["archive"]["parameters"] == ["steps", "amount"]


def test_a_damaged_file_is_refused(saved, device):
    data = saved.read_bytes()
    with pytest.raises(gl.InputError, match="cut short"):
        gl.Archive.from_bytes(data[:-1])
    archive = gl.Archive.from_bytes(data.replace(np.arange(4, dtype=np.float32).tobytes(), bytes(16)))
    for attempt in (archive.check, lambda: archive.load(device)):
        with pytest.raises(gl.InputError, match="fails its checksum"):
            attempt()


def test_host_code_is_refused_at_its_line(cpu, tmp_path):
    graph = gl.Graph(cpu)
    graph.callback(lambda scope: None)
    with pytest.raises(gl.InputError, match=r"test_archives\.py:\d+.*host callback"):
        graph.save(tmp_path / "no.glaunch")
    assert not list(tmp_path.iterdir())


def test_a_plan_keeps_its_parameters_and_saves_where_it_is_told(cpu, tmp_path):
    text = """constants = { v = 1 }
        buffers.x = { type = "i32", shape = [1] }
        graphs.main = [{ fill = "v", to = "x" }, { save = "x", to = "x.txt" }]"""
    plan = gl.Plan.parse(text, directory=tmp_path)
    plan.keep_as_parameter("v")
    plan.load(cpu).save(tmp_path / "plan.glaunch")
    archive = gl.Archive(tmp_path / "plan.glaunch")
    with pytest.raises(gl.InputError, match="save_into"):
        archive.load(cpu)
    executable = archive.load(cpu, save_into=tmp_path).graph.compile()
    executable.set(v=7)
    executable.run()
    assert (tmp_path / "x.txt").read_text() == "7\n"


def test_tensors_are_saved_with_what_their_stream_writes(torch, gpu, tmp_path):
    whole, graph = torch.zeros(8, device="cuda"), gl.Graph(gpu)
    graph.map("x * 2", to=whole[4:], x=whole[:4])
    torch.cuda._sleep(50_000_000)
    whole += 3
    graph.save(tmp_path / "t.glaunch", outputs={"whole": whole})
    loaded = gl.Archive(tmp_path / "t.glaunch").load(gpu)
    loaded.graph.compile().run()
    assert loaded["whole"].numpy().tolist() == [3] * 4 + [6] * 4


@pytest.mark.filterwarnings("ignore:using the CPU simulator")
def test_the_guide_runs(root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (code,) = re.findall(r"^```python\n(.*?)^```", (root / "docs/archives.md").read_text(), re.S | re.M)
    exec(code, {})
    assert (tmp_path / "scale.glaunch").exists()
