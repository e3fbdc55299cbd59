"""graphlaunch.torch.export_many, and calls of its files."""

import json
import re
import subprocess
import sys
import zipfile

import numpy as np
import pytest

import graphlaunch as gl
from graphlaunch.torch import export, export_many


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.glaunch"


@pytest.fixture
def transformers(torch):
    return pytest.importorskip("transformers")


def captures_of(path):
    return json.loads(zipfile.ZipFile(path).read("manifest.json"))["captures"]


def small(transformers, family, **more):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 4, "num_key_value_heads": 2}
    config = getattr(transformers, f"{family}Config")(vocab_size=300, num_hidden_layers=2, **sizes, **more)
    model = getattr(transformers, f"{family}ForCausalLM")(config).cuda().eval()
    cache = transformers.StaticCache(config, max_cache_len=32)

    def step(ids):
        logits = model(ids, past_key_values=cache).logits[:, -1:]
        return {"token": logits.argmax(-1), "logits": logits}

    return step, cache


@pytest.mark.parametrize(
    ("entries", "said"),
    [
        ({}, "at least one entry"),
        ({"a b": (abs, [()])}, "'a b' cannot be its name"),
        ({"f": abs}, "a function and its examples"),
        ({"f": (abs, (1, 2))}, "must be a list"),
        ({"f": (abs, [])}, "must be a list"),
    ],
)
def test_entries_of_the_wrong_form_are_refused(entries, said, path):
    with pytest.raises(gl.InputError, match=said):
        export_many(entries, path)


def test_entries_share_their_weights_and_state(torch, path):
    linear, total = torch.nn.Linear(16, 16).cuda().requires_grad_(False), torch.full((16,), 2.0, device="cuda")

    def add(x):
        return {"y": total.add_(linear(x).tanh().sum(0)) * 2}

    def scale(x, by):
        return linear(x) * total * by

    x = {rows: torch.randn(rows, 16, device="cuda") for rows in (1, 3, 8)}
    export_many({"add": (add, [(x[3],), (x[8],)]), "scale": (scale, [{"x": x[1], "by": 3}])}, path)
    data = [(one["at"]["bytes"], one.get("constant", False)) for one in captures_of(path)["data"]]
    assert sorted(data) == [(64, False), (64, True), (1024, True)]

    model = gl.load(path)
    assert list(model) == ["add", "scale"]
    for _ in range(2):
        results = [model.add(x=x[8] + 1)["y"], model.add(x=x[3].T.contiguous().T)["y"], model.scale(x=x[1])["output"]]
        assert all(map(torch.equal, results, [add(x[8] + 1)["y"], add(x[3])["y"], scale(x[1], 3)]))
        on_host = model.add(x=x[3].cpu().numpy())["y"]
        assert isinstance(on_host, np.ndarray) and on_host.tobytes() == add(x[3])["y"].cpu().numpy().tobytes()
        model.reset()
        total.fill_(2)
    with pytest.raises(gl.InputError, match=r"no graph for x \[2, 16\]; it was saved for\n  x: f32\[3, 16\]\n  x: f32\[8"):
        model.add(x=x[3][:2])
    with pytest.raises(gl.InputError, match="`x` is f32, but was given as f64"):
        model.add(x=x[3].double())
    with pytest.raises(gl.InputError, match=r"`add` for x \[3, 16\]: two examples have these shapes"):
        export_many({"add": (add, [(x[3],), (x[3].half(),)])}, path)


def test_other_libraries_arrays_go_in_and_come_out(torch, cupy, path):
    export_many({"f": (lambda x: x * 2 + 1, [(torch.ones(2, 3, device="cuda"),)])}, path)
    model, x = gl.load(path), np.arange(6, dtype=np.float32).reshape(2, 3)
    results = [model.f(x=given)["output"] for given in (cupy.asarray(x, order="F"), gl.Device().upload(x), x.tolist())]
    assert [type(result) for result in results] == [cupy.ndarray, gl.Buffer, np.ndarray]
    model.f(x=-x)
    assert results[0].tolist() == results[1].numpy().tolist() == results[2].tolist() == (2 * x + 1).tolist()


def test_the_file_has_fused_kernels_and_branches(torch, path, prompt):
    def model(x):
        # Products would stay on one stream, since another workspace for cuBLAS would take more memory than all this.
        return (x.sum(0).sin() * 2 + 1).relu() - (x.amax(0).cos() * 3 - 1).abs()

    x = torch.randn(8, 64, device="cuda")
    export(model, x, path)
    manifest = json.loads(zipfile.ZipFile(path).read("manifest.json"))
    nodes = manifest["graphs"][0][0]["op"]["captured"]["nodes"]
    launches = [node for node in nodes if "launch" in node["work"]]
    assert len(launches) <= 5 and sum(not node["after"] for node in launches) == 2, nodes
    assert torch.equal(gl.load(path).main(x=x + 1)["output"], model(x + 1))


@pytest.mark.filterwarnings("ignore:.*other bits than eager")
def test_a_llama_whose_cache_is_made_by_the_first_call_generates_pytorchs_tokens(torch, transformers, path):
    step, cache = small(transformers, "Llama")
    prompts = [torch.randint(300, (1, length), device="cuda") for length in (4, 20, 1, 20)]
    export_many({"prefill": (step, [prompts[:1], prompts[1:2]]), "decode": (step, [prompts[2:3]])}, path)
    model = gl.load(path)
    for _ in range(2):
        with torch.no_grad():
            ours, theirs = model.prefill(ids=prompts[3]), step(prompts[3])
            for _ in range(6):
                # The file's prefill has a mask where eager code has found the cache empty.
                assert torch.allclose(ours["logits"], theirs["logits"], atol=1e-5) and ours["token"] == theirs["token"]
                ours, theirs = model.decode(ids=ours["token"]), step(theirs["token"])
        model.reset()
        cache.reset()


def test_a_capture_is_hidden_from_a_library_unless_its_eager_path_reads_back(torch, path):
    def either(x):
        return x + torch.cuda.is_current_stream_capturing()

    def reading(x):
        return x * 3 if torch.cuda.is_current_stream_capturing() else x * x.sum().item()

    x = torch.ones(2, device="cuda")
    with pytest.warns(RuntimeWarning, match=r"`reading` for x \[2\] reads from the GPU.*`output` other bits") as caught:
        export_many({"either": (either, [x]), "reading": (reading, [x])}, path)
    model = gl.load(path)
    assert [model[name](x=x)["output"].tolist() for name in model] == [[1, 1], [3, 3]]
    assert sum("reads from the GPU" in str(one.message) for one in caught) == 1


def test_a_sliding_cache_is_refused_by_name(torch, transformers, path):
    step, _ = small(transformers, "Mistral", sliding_window=8)
    with pytest.raises(gl.InputError, match=r"changes `cache.layers\[0\].cumulative_length.*sliding_window"):
        export(step, torch.ones(1, 1, dtype=torch.long, device="cuda"), path)
    assert not path.exists()


def test_a_single_bit_that_differs_from_a_plain_call_is_refused(torch, path, monkeypatch):
    monkeypatch.setenv("GRAPHLAUNCH_LIFT", "0")

    def model(x):
        y = x.clone()
        # It asks in a way that export does not hide.
        y[:1] += 2.0**-23 * torch._C._cuda_isCurrentStreamCapturing()
        return y

    with pytest.raises(gl.InputError, match="another `output` than a call"):
        export(model, torch.ones(1000, device="cuda"), path)


def test_the_guides_program_and_command_give_the_same_tokens(torch, transformers, root, tmp_path, monkeypatch):
    blocks = dict(re.findall(r"^```(\w+)\n(.*?)^```", (root / "docs/entries.md").read_text(), re.S | re.M))
    monkeypatch.chdir(tmp_path)
    exec(blocks["python"], scope := {"__name__": "guide"})
    command = blocks["sh"].replace("graphlaunch run", f"{sys.executable} -m graphlaunch run")
    subprocess.run(["sh", "-ec", command], check=True)
    assert np.load("tokens.npy")[:8].tolist() == [token.tolist() for token in scope["tokens"]]
