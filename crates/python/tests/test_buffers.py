import numpy as np
import pytest

import graphlaunch as gl

TYPES = "float16 float32 float64 int8 uint8 int16 uint16 int32 uint32 int64 uint64".split()


@pytest.mark.parametrize("dtype", TYPES)
def test_arrays_go_in_and_out(device, dtype):
    data = np.arange(24).astype(dtype).reshape(2, 3, 4)
    buffer = device.upload(data)
    assert (buffer.dtype, buffer.shape, buffer.size, len(buffer)) == (data.dtype, (2, 3, 4), 24, 2)
    np.testing.assert_array_equal(np.asarray(buffer), data, strict=True)
    assert buffer.numpy().flags.writeable


def test_any_layout_on_the_host_is_uploaded_by_its_values(cpu):
    data = np.arange(12.0).reshape(3, 4)
    for odd in (data.T, data[::-1, ::2], data.astype(">f8"), np.float64(3), data[:0], data > 5):
        np.testing.assert_array_equal(cpu.upload(odd).numpy(), odd)


def test_bfloat16_is_rounded_to_nearest_even(cpu):
    buffer = cpu.upload([1 + 2**-8, 1 + 3 * 2**-8, np.nan, -np.inf], "bfloat16")
    assert buffer.dtype == "bfloat16"
    np.testing.assert_array_equal(buffer.numpy(), [1, 1 + 2**-6, np.nan, -np.inf])


def test_views_are_cut_as_in_numpy(device):
    data = np.arange(24, dtype="int32").reshape(4, 6)
    buffer = device.upload(data)
    for cut in (1, -1, np.s_[1:], np.s_[-3:-1], np.s_[2:99], np.s_[3:1], (2, 5), np.s_[2, 1:4], np.s_[1:3, :]):
        np.testing.assert_array_equal(buffer[cut].numpy(), data[cut], strict=True)
    assert buffer.reshape(-1, 8).shape == buffer.reshape((3, 8)).shape == (3, 8)
    assert [row[0].item() for row in buffer] == [0, 6, 12, 18]
    buffer[1].write(7)
    assert buffer.numpy()[1].tolist() == [7] * 6


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda x: x[::2], "cannot have a step"),
        (lambda x: x[:, 1], "only its last index"),
        (lambda x: x.reshape(5), "do not make the shape"),
        (lambda x: x.write([1, 2]), r"shape \(2,\)"),
        (lambda x: x.write(np.zeros((4, 3), "int8")), r"shape \(4, 3\)"),
        (lambda x: x.write(0.5), "does not convert to int8"),
        (lambda x: x.write(300), "300, which does not fit"),
        (lambda x: x.device.zeros(-1), "cannot be -1"),
        (lambda x: x.device.zeros(1, "i8"), "8 bits in a plan"),
        (lambda x: x.device.zeros(1, "floot"), "cannot hold floot"),
        (lambda x: x.device.upload([1j]), "pairs of real numbers"),
        (lambda x: x.device.temporary(1).numpy(), "is temporary"),
    ],
)
def test_misuse_is_refused_and_nothing_is_lost(cpu, misuse, message):
    x = cpu.upload(np.ones((3, 4), "int8"))
    with pytest.raises(gl.InputError, match=message):
        misuse(x)
    assert (x.numpy() == 1).all()


def test_too_large_a_buffer_is_a_memory_error(device):
    with pytest.raises(MemoryError):
        device.zeros((1 << 40, 1 << 40))


def test_devices_of_one_name_are_equal(cpu):
    assert cpu == gl.Device("cpu") == gl.Device(cpu) != gl.Device.simulator(seed=3)
    with pytest.raises(gl.InputError, match="no device `tpu`"):
        gl.Device("tpu")
    with pytest.raises(gl.InputError, match="another device"):
        gl.Graph(cpu).fill(0, gl.Device.simulator().zeros(1))
