"""graphlaunch.torch.export. Its files are run by the command, as their users would."""

import collections
import dataclasses
import itertools
import json
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest

import graphlaunch as gl
from graphlaunch.torch import _memory, _ports, export


def tool(*words):
    done = subprocess.run([sys.executable, "-m", "graphlaunch", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def run(path, *outputs, **inputs):
    files = {name: path.with_name(f"{name}.npy") for name in (*inputs, *outputs)}
    for name, tensor in inputs.items():
        np.save(files[name], tensor.cpu().numpy())
    words = [f"--{'input' if name in inputs else 'output'}={name}={file}" for name, file in files.items()]
    tool("run", path, "--device=cuda", *words)
    return [np.load(files[name]) for name in outputs]


def assert_same_bits(arrays, tensors):
    for array, tensor in zip(arrays, tensors, strict=True):
        assert (array.shape, array.tobytes()) == (tensor.shape, tensor.detach().cpu().numpy().tobytes())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.glaunch"


def test_inputs_are_named_after_parameters():
    def model(tokens, state, scale=2, *more):
        pass

    def names(fn, examples):
        return list(_ports.inputs_of(fn, _ports.arguments_of(examples), float))

    assert names(model, (1.0, {"keys": [2.0, 3.0]}, 3, 4.0)) == ["tokens", "state_keys_0", "state_keys_1", "input_3"]
    assert names(model, {"state": 1.0, "a b": 2.0}) == ["state", "a_b"]
    assert names(lambda *anything: None, 1.0) == ["input"]
    with pytest.raises(gl.InputError, match="both be called `state_0`"):
        names(model, {"state": [1.0], "state_0": 2.0})


def test_inputs_are_replaced_inside_their_containers():
    Pair = collections.namedtuple("Pair", "left right")
    Box = dataclasses.make_dataclass("Box", ["inside", "label"])
    constant = [1, 2]
    arguments = ((Pair(0.5, "text"), constant), {"box": Box([0.5, {"deep": 0.5}], "label")})
    result = _ports.replaced(arguments, float, itertools.count(10).__next__)
    assert result == ((Pair(10, "text"), constant), {"box": Box([11, {"deep": 12}], "label")})
    assert result[0][1] is constant


def test_outputs_are_named_by_their_keys():
    Pair = collections.namedtuple("Pair", "values indices")
    results = [1.0, (1.0, None, [2.0]), Pair(1.0, 2.0), {"logits": 1.0, "hidden": (2.0,), "loss": None}]
    names = [["output"], ["output_0", "output_2_0"], ["values", "indices"], ["logits", "hidden_0"]]
    assert [list(_ports.outputs_of(result, float)) for result in results] == names
    with pytest.raises(gl.InputError, match="`cache` is a str"):
        _ports.outputs_of({"logits": 1.0, "cache": "text"}, float)
    with pytest.raises(gl.InputError, match="returns no tensor"):
        _ports.outputs_of(None, float)


def test_only_the_used_part_of_a_live_block_outside_the_capture_has_a_value():
    def segment(address, pool, stream, *blocks):
        listed = [{"size": 512, "requested_size": used, "state": state} for used, state in blocks]
        return {"address": address, "total_size": 2048, "segment_pool_id": pool, "stream": stream, "blocks": listed}

    live = "active_allocated"
    segments = [
        segment(0, (0, 0), 0, (100, live), (512, "inactive"), (8, live), (512, "active_pending_free")),
        segment(4096, (2, 0), 9, (512, live)),
        segment(8192, (1, 0), 7, (512, live)),
        segment(12288, (1, 0), 0, (16, live)),
    ]
    found = _memory.regions(segments, (2, 0), 7, {0: _memory.Description("torch.float16", "weights")})
    assert [region[:3] for region in found] == [
        *[(0, 100, "numbers"), (1024, 8, "bytes"), (12288, 16, "bytes")],
        *[(0, 2048, "free"), (4096, 2048, "scratch"), (8192, 2048, "scratch"), (12288, 2048, "free")],
    ]


def test_a_model_that_has_run_before_gives_its_bits_on_new_inputs(torch, path):
    nn = torch.nn
    layers = [nn.Conv2d(3, 32, 3, padding=1), nn.BatchNorm2d(32), nn.ReLU(), nn.Conv2d(32, 8, 3), nn.Flatten()]
    model = nn.Sequential(*layers, nn.Linear(8 * 14 * 14, 64)).cuda().half().eval()
    example, new = torch.randn(2, 4, 3, 16, 16, device="cuda").half()
    with torch.no_grad():
        expected = model(new)
    export(model, example, path)
    assert_same_bits(run(path, "output", input=new), [expected])
    shown = tool("show", path, "--device=cpu")
    assert "input: f16[4, 3, 16, 16]" in shown and "output: f16[4, 64]" in shown


def test_run_time_kernels_side_streams_and_odd_layouts_are_carried(torch, path):
    side = torch.cuda.Stream()

    def model(image, keep, scale):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            bessel = torch.special.i0e(image)
        spectrum = torch.view_as_real(torch.fft.rfft(image))
        torch.cuda.current_stream().wait_stream(side)
        return {"turned": (bessel * keep * scale).mT, "spectrum": spectrum, "same": image, "positive": image.sum() > 0}

    example, new = (torch.randn(2, 3, 8, 64, device="cuda").to(memory_format=torch.channels_last) for _ in range(2))
    keep = torch.rand(64, device="cuda") > 0.5
    expected = model(new, keep, 3)
    export(model, (example, ~keep, 3), path)
    assert_same_bits(run(path, *expected, image=new.contiguous(), keep=keep.byte()), expected.values())


def test_nothing_stale_or_private_is_in_the_file(torch, path):
    def secret(count):
        return torch.full((count,), 0x5EC2E75E, dtype=torch.int32, device="cuda")

    torch.cuda.empty_cache()
    freed = [secret(count) for count in (100, 5_000, 300_000, 3_000_000) for _ in range(4)]
    del freed
    kept, linear = secret(1000), torch.nn.Linear(1001, 333).cuda()
    # The second export finds the first one's cuBLAS workspace.
    for _ in range(2):
        export(lambda x: linear(x.float()).relu(), secret(8 * 1001).view(8, 1001), path)
        archive = zipfile.ZipFile(path)
        data = b"".join(archive.read(name) for name in archive.namelist() if name.startswith("data/"))
        spans = [one["at"]["bytes"] for one in json.loads(archive.read("manifest.json"))["captures"]["data"]]
        assert kept[:2].cpu().numpy().tobytes() not in data
        assert sorted(spans) == [linear.bias.nbytes, linear.weight.nbytes] and len(data) == sum(spans)


def test_state_is_saved_as_it_was_and_left_as_it_was(torch, path):
    total, x = torch.full((4,), 10.0, device="cuda"), torch.ones(4, device="cuda")
    random = torch.cuda.get_rng_state()
    export(lambda x: total.add_(x.mul_(2)).clone(), x, path)
    assert (total.tolist(), x.tolist()) == ([10] * 4, [1] * 4)
    assert torch.equal(random, torch.cuda.get_rng_state())
    assert run(path, "output", x=3 * x)[0].tolist() == [16] * 4


def test_what_cannot_be_exported_is_named_and_harms_nothing(torch, path):
    class Counter(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("count", torch.zeros(1, device="cuda"))

        def forward(self, x):
            self.count = self.count + 1
            return x + self.count

    x, counter, calls = torch.ones(64, device="cuda"), Counter(), itertools.count(1)
    pointers, pinned = torch.tensor([x.data_ptr()], device="cuda"), torch.ones(64).pin_memory()
    generator = torch.Generator("cuda")
    path.write_text("the old file")
    for fn, said in [
        (torch.nn.Dropout(), "draws random numbers"),
        (lambda x: x * torch.rand(()), "draws random numbers"),
        (lambda x: x * torch.rand(64, device="cuda", generator=generator), "cannot be captured"),
        (lambda x: x * x.sum().item(), "cannot be captured"),
        (lambda x: x * next(calls), "each call changes `calls`"),
        (lambda x: x * time.perf_counter(), "another `output` than a call"),
        (counter, "replaces the buffer Counter.count"),
        (lambda x: x + pointers, r"torch.int64 and shape \[1\].*stored pointer"),
        (lambda x: x + pinned.cuda(non_blocking=True), "copies from pinned host memory"),
        (lambda x: x.cpu(), "`output` is on cpu"),
        (lambda x: x * 1j, "`output`: .*complex64"),
    ]:
        with pytest.raises(gl.InputError, match=said):
            export(fn, x, path)
        assert path.read_text() == "the old file"
    with pytest.raises(gl.InputError, match="`x` is on cpu"):
        export(lambda x: x, x.cpu(), path)
    assert counter.count.item() == 0
    assert torch.rand(1, device="cuda").item() < 1
    export(lambda x: x + 1, x, path, verify=False)
    assert run(path, "output", x=x)[0].tolist() == [2] * 64


def test_a_training_step_goes_on_learning_from_the_weights_before_the_export(torch, path):
    model = torch.nn.Sequential(torch.nn.Linear(32, 64), torch.nn.Tanh(), torch.nn.Linear(64, 1)).cuda()

    def step(x):
        with torch.enable_grad():
            loss = (model(x) - 1).square().mean()
            gradients = torch.autograd.grad(loss, list(model.parameters()))
        for parameter, gradient in zip(model.parameters(), gradients, strict=True):
            parameter.data -= 0.1 * gradient
        return loss.detach()

    x = torch.randn(16, 32, device="cuda")
    export(step, x, path)
    loaded = gl.Archive(path).load("cuda")
    loaded["x"].write(x.cpu().numpy())
    executable = loaded.graph.compile()
    for _ in range(3):
        executable.run()
        assert_same_bits([loaded["output"].numpy()], [step(x)])


def test_a_file_for_another_architecture_is_refused(torch, path):
    export(lambda x: x + 1, torch.ones(4, device="cuda"), path)
    other = path.with_name("other.glaunch")
    with zipfile.ZipFile(path) as saved, zipfile.ZipFile(other, "w") as changed:
        manifest = json.loads(saved.read("manifest.json"))
        manifest["captures"]["architecture"] = 61
        for name in saved.namelist():
            changed.writestr(name, json.dumps(manifest) if name == "manifest.json" else saved.read(name))
    with pytest.raises(gl.CodeError, match=r"machine code for sm_61, but .* is sm_\d+"):
        gl.Archive(other).load("cuda")
