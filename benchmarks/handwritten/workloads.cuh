// The examples' plans as C++: the same constants, buffers, launch shapes and kind of random start.
#pragma once

#include <cmath>
#include <functional>

#include "device.cuh"
#include "kernels.cuh"

// Both forms of a kernel, as `Queue::launch` takes them.
#define KERNEL(name) unchanged::name, waiting::name

// Queues one step of a solver. The step's number says which of two swapped buffers is current.
using Solver = std::function<void(const Queue&, int step)>;

struct Workload {
    std::vector<Solver> solvers;  // independent of each other
    std::function<void(cudaStream_t)> prepare = [](cudaStream_t) {};  // before the first step
};

inline Workload skeleton(State& state, int n) {
    double* values = state.random<double>(n, 0, 0.1);
    return {{[=](const Queue& queue, int) { queue.launch(KERNEL(grow), n, 1024, values, n); }}};
}

// The coefficients of both Hotspots.
struct Chip {
    static constexpr float ambient = 80;
    float heating, lateral, vertical;
    double max_power;

    Chip(int n, int layers) {
        const double side = 0.016, thickness = 0.0005, conductivity = 100, heat_capacity = 1.75e6;
        const double capacitance_factor = 0.5, max_power_density = 3e6, precision = 0.001;
        const double cell_area = (side / n) * (side / n);
        const double capacitance = capacitance_factor * heat_capacity * thickness * cell_area;
        const double dt =
            precision * capacitance_factor * thickness * heat_capacity / max_power_density;
        heating = dt / capacitance;
        lateral = dt / capacitance * 2 * conductivity * thickness;
        vertical = dt / capacitance * conductivity * cell_area * layers / thickness;
        max_power = max_power_density * cell_area;
    }
};

inline Workload hotspot(State& state, int n) {
    const Chip chip(n, 1);
    const size_t cells = size_t(n) * n;
    float* temp[] = {state.random<float>(cells, 323, 344), state.zeros<float>(cells)};
    float* power = state.random<float>(cells, 0, chip.max_power);
    return {{[=](const Queue& queue, int step) {
        queue.launch(KERNEL(hotspot), dim3(n, n), dim3(16, 16), temp[step % 2], power,
                     temp[1 - step % 2], n, chip.heating, chip.lateral, chip.vertical, Chip::ambient);
    }}};
}

inline Workload hotspot3d(State& state, int n) {
    const int layers = 8;
    const Chip chip(n, layers);
    const size_t cells = size_t(n) * n * layers;
    float* temp[] = {state.random<float>(cells, 320, 340), state.zeros<float>(cells)};
    float* power = state.random<float>(cells, 0, chip.max_power);
    return {{[=](const Queue& queue, int step) {
        queue.launch(KERNEL(hotspot3d), dim3(n, n), dim3(64, 4), temp[step % 2], power,
                     temp[1 - step % 2], n, layers, chip.heating, chip.lateral, chip.vertical,
                     Chip::ambient);
    }}};
}

inline Workload fdtd(State& state, int n) {
    const int nx = n, ny = n, nz = 10;
    const double dx = 0.002, dy = 0.002, dz = 0.003;
    const double eps0 = 8.8541878e-12, mu0 = 4 * M_PI / 1e7, light_speed = 299792458;
    const double dt = 1 / (light_speed * std::sqrt(1 / (dx * dx) + 1 / (dy * dy) + 1 / (dz * dz)));

    double* ex = state.random<double>(size_t(nx) * (ny + 1) * (nz + 1), 0, 1);
    double* ey = state.random<double>(size_t(nx + 1) * ny * (nz + 1), 0, 1);
    double* ez = state.random<double>(size_t(nx + 1) * (ny + 1) * nz, 0, 1);
    double* hx = state.zeros<double>(size_t(nx + 1) * ny * nz);
    double* hy = state.zeros<double>(size_t(nx) * (ny + 1) * nz);
    double* hz = state.zeros<double>(size_t(nx) * ny * (nz + 1));

    const dim3 threads(nx + 1, ny + 1, nz + 1), block(8, 8, 8);
    const Solver yee = [=](const Queue& queue, int) {
        queue.launch(KERNEL(update_h), threads, block, hx, hy, hz, ex, ey, ez, nx, ny, nz,
                     dt / (mu0 * dx), dt / (mu0 * dy), dt / (mu0 * dz));
        queue.launch(KERNEL(update_e), threads, block, ex, ey, ez, hx, hy, hz, nx, ny, nz,
                     dt / (eps0 * dx), dt / (eps0 * dy), dt / (eps0 * dz));
    };
    const auto walls = [=](cudaStream_t stream) {
        const Queue queue{stream, Edges::plain};
        queue.launch(unchanged::walls, nullptr, threads, block, ex, ey, ez, nx, ny, nz);
    };
    return {{yee}, walls};
}

inline Workload solvers(State& state, int n) {
    const size_t cells = size_t(n) * n;
    Workload workload;
    for (int i = 0; i < 8; i++) {
        float* u[] = {state.random<float>(cells, 0, 1), state.zeros<float>(cells)};
        workload.solvers.push_back([=](const Queue& queue, int step) {
            queue.launch(KERNEL(jacobi), dim3(n, n), dim3(16, 16), u[step % 2], u[1 - step % 2], n);
        });
    }
    return workload;
}
