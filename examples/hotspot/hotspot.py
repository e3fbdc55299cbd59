"""Hotspot from Python: the kernel of hotspot.cu, with the constants of plan.toml. It needs no GPU."""

import argparse
from pathlib import Path

import numpy as np

import graphlaunch as gl

SIDE = 0.016  # of the chip, m
THICKNESS = 0.0005  # m
CONDUCTIVITY = 100.0  # W / (m K)
HEAT_CAPACITY = 1.75e6  # J / (m^3 K)
CAPACITANCE_FACTOR = 0.5
MAX_POWER_DENSITY = 3.0e6  # W / m^2
PRECISION = 0.001  # the most that a cell may heat up in one step, K
AMBIENT = 80.0


def record(temp: gl.Buffer, power: gl.Buffer, steps: int) -> gl.Graph:
    device, n = temp.device, len(temp)
    cell_area = (SIDE / n) * (SIDE / n)
    dt = PRECISION * CAPACITANCE_FACTOR * THICKNESS * HEAT_CAPACITY / MAX_POWER_DENSITY
    heating = dt / (CAPACITANCE_FACTOR * HEAT_CAPACITY * THICKNESS * cell_area)
    lateral, cooling = heating * 2 * CONDUCTIVITY * THICKNESS, heating * CONDUCTIVITY * cell_area / THICKNESS

    hotspot = device.load(Path(__file__).with_name("hotspot.cu")).kernel("hotspot")
    graph, after = gl.Graph(device), device.zeros((n, n), name="next")
    with graph.repeat(steps):
        graph.launch(hotspot, temp, power, after, n, heating, lateral, cooling, AMBIENT, threads=(n, n), block=(16, 16))
        graph.swap(temp, after)
    return graph


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--size", type=int, default=64, help="the cells along each side, unless --temp is given")
    parser.add_argument("--temp", help="a square .npy file; by default random")
    parser.add_argument("--power", help="a .npy file of the same shape; by default random")
    parser.add_argument("--output", help="a .npy file for the last temperatures")
    given = parser.parse_args()

    random = np.random.default_rng(0)
    start = np.load(given.temp) if given.temp else random.uniform(323, 344, (given.size, given.size))
    most_power = MAX_POWER_DENSITY * (SIDE / len(start)) ** 2
    watts = np.load(given.power) if given.power else random.uniform(0, most_power, start.shape)
    if not start.shape == watts.shape == (len(start), len(start)):
        parser.error(f"the arrays must be square and alike, but are {start.shape} and {watts.shape}")

    device = gl.Device(given.device)
    temp, power = device.upload(start, "float32", name="temp"), device.upload(watts, "float32", name="power")
    stats = record(temp, power, given.steps).compile().run()
    result = temp.numpy()
    print(
        f"{stats.kernels} steps in {stats.launches} launches on {device}: from {result.min():.3f} to {result.max():.3f} K"
    )
    if given.output:
        np.save(given.output, result)


if __name__ == "__main__":
    main()
