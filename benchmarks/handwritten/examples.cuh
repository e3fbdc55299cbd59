// Included once for each form of the kernels, so it has no include guard.
#include "../../examples/fdtd/fdtd.cu"
#include "../../examples/hotspot/hotspot.cu"
#include "../../examples/hotspot3d/hotspot3d.cu"
#include "../../examples/skeleton/skeleton.cu"
#include "../../examples/solvers/solvers.cu"
#include "../../examples/cg/cg.cu"
