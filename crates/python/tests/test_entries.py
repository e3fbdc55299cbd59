"""graphlaunch.load, on the version 2 archive that the Rust tests describe."""

import concurrent.futures

import numpy as np
import pytest

import graphlaunch as gl

FIXTURE = "crates/graphlaunch/tests/api/archives/version2.glaunch"
#: Its tokens after the prompt 3, 4.
FIRST = [5, 1, 5, 3]


@pytest.fixture
def model(root, device):
    return gl.load(root / FIXTURE, device)


def generate(model, prompt, count):
    tokens = [model.prefill(ids=[prompt])["token"]]
    while len(tokens) < count:
        tokens.append(model["decode"](ids=tokens[-1])["token"])
    return [token.item() for token in tokens]


def test_entries_share_a_state_that_can_be_reset(model):
    assert list(model) == ["prefill", "decode"]
    assert generate(model, [3, 4], 4) == FIRST
    assert generate(model, [3, 4], 4) != FIRST
    model.reset()
    assert generate(model, [3, 4], 4) == FIRST


def test_buffers_go_in_and_new_buffers_come_out(model, device):
    first = model.prefill(ids=device.upload(np.array([[3, 4]])))
    second = model.prefill(ids=device.upload(np.array([[1, 2]])))
    assert [type(one) for one in first.values()] == [gl.Buffer] * 2
    assert (first["token"].item(), first["doubled"].numpy().tolist()) == (FIRST[0], [6, 8])
    assert second["doubled"].numpy().tolist() == [2, 4]


def test_wrong_calls_are_named_and_change_nothing(model):
    for inputs, said in [
        ({"ids": [[1, 2, 3]]}, r"no graph for ids \[1, 3\]; it was saved for\n  ids: i64\[1, 2\]\n  ids: i64\[1, 4\]"),
        ({"ids": [[1, 2], [3, 4]]}, r"no graph for ids \[2, 2\]"),
        ({"idz": [[1, 2]]}, "no input `idz`; did you mean `ids`"),
        ({"ids": [[1.5, 2]]}, "`ids` of `prefill`: the data is float64"),
        ({}, "several graphs for a call without inputs"),
    ]:
        with pytest.raises(gl.InputError, match=said):
            model.prefill(**inputs)
    with pytest.raises(TypeError, match="its inputs by name"):
        model.prefill([[1, 2]])
    with pytest.raises(AttributeError, match="no entry `encode`; choose from `prefill`, `decode`"):
        model.encode()
    assert generate(model, [3, 4], 4) == FIRST


def test_an_input_that_is_left_out_or_reshaped_is_warned_of(model):
    with pytest.warns(RuntimeWarning, match=r"`ids` has the shape \[1, 2\], but was given as \[2\]") as caught:
        assert model.prefill(ids=[3, 4])["token"].item() == FIRST[0]
    assert caught[0].filename == __file__
    with pytest.warns(RuntimeWarning, match="`decode`: the input `ids` was not given"):
        model.decode()


def test_threads_get_their_own_results(model):
    def doubled(number):
        return model.prefill(ids=[[number] * (2 + 2 * (number % 2))])["doubled"][0]

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(doubled, range(40))) == list(range(0, 80, 2))


def test_an_archive_without_entries_has_one_and_files_with_names_fill_it(cpu, tmp_path):
    x, y, graph = cpu.zeros((2, 3), "float32"), cpu.zeros((2, 3), "float32"), gl.Graph(cpu)
    graph.copy(x, y)
    graph.save(path := tmp_path / "copy.glaunch", inputs={"x": x}, outputs={"y": y})
    values = np.arange(6.0).reshape(2, 3)
    assert gl.load(path, cpu).main(x=values)["y"].tolist() == values.tolist()
    with pytest.raises(gl.InputError, match="`x` of `main`: overflow"):
        gl.load(path, cpu).main(x=values * 1e300)

    np.savez_compressed(tmp_path / "in.npz", other=np.zeros(5), x=values.ravel())
    archive = gl.Archive(path)
    archive.input(x=tmp_path / "in.npz")
    with pytest.warns(RuntimeWarning, match=r"has the shape \[2, 3\], but was given as \[6\]"):
        loaded = archive.load(cpu)
    loaded.graph.compile().run()
    loaded.write("y", tmp_path / "out.npz")
    assert {name: array.tolist() for name, array in np.load(tmp_path / "out.npz").items()} == {"y": values.tolist()}
