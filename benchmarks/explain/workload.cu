// An example workload in a plain stream: the program whose speed-up is predicted.
//
//     workload skeleton|hotspot|hotspot3d|fdtd N STEPS

#include <map>
#include <string>

#include "../handwritten/workloads.cuh"

int main(int argc, char** argv) {
    const std::map<std::string, Workload (*)(State&, int)> workloads = {
        {"skeleton", skeleton}, {"hotspot", hotspot}, {"hotspot3d", hotspot3d}, {"fdtd", fdtd}};
    if (argc != 4 || !workloads.count(argv[1])) {
        fputs("usage: workload skeleton|hotspot|hotspot3d|fdtd N STEPS\n", stderr);
        return 2;
    }
    State state;
    const Workload workload = workloads.at(argv[1])(state, atoi(argv[2]));
    cudaStream_t stream;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    state.restore();
    workload.prepare(stream);
    for (int step = 0, steps = atoi(argv[3]); step < steps; step++) {
        for (const Solver& solver : workload.solvers) solver({stream, Edges::plain}, step);
    }
    CHECK(cudaStreamSynchronize(stream));
}
