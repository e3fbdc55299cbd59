// One explicit time step of the temperature of a stacked chip, of `layers` grids of n x n cells.
//
// A cell gains `heating` times its power, trades `lateral` of its difference with each neighbour in
// its layer, and `vertical` of its difference with the cells above and below and with the ambient.
// All faces are insulated: a missing neighbour is the cell itself.

// A thread walks one column of cells, this many layers at a time. It computes them all before it
// stores any, so that their loads are in flight together.
constexpr int LAYERS_AT_ONCE = 8;

__global__ void hotspot3d(const float* __restrict__ temp, const float* __restrict__ power,
                          float* __restrict__ next, int n, int layers, float heating,
                          float lateral, float vertical, float ambient) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    const int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;

    const int column = y * n + x, plane = n * n;
    const int west = x > 0 ? -1 : 0, east = x < n - 1 ? 1 : 0;
    const int north = y > 0 ? -n : 0, south = y < n - 1 ? n : 0;

    float here = temp[column], below = here;
    for (int first = 0; first < layers; first += LAYERS_AT_ONCE) {
        float updated[LAYERS_AT_ONCE];
#pragma unroll
        for (int i = 0; i < LAYERS_AT_ONCE; i++) {
            // Past the top, read the top layer again: a branch here would hold back the loads.
            const int cell = column + min(first + i, layers - 1) * plane;
            const float above = temp[column + min(first + i + 1, layers - 1) * plane];
            const float around = (temp[cell + west] - here) + (temp[cell + east] - here) +
                                 (temp[cell + north] - here) + (temp[cell + south] - here);
            const float through = (above - here) + (below - here) + (ambient - here);
            updated[i] = here + (heating * power[cell] + lateral * around + vertical * through);
            below = here;
            here = above;
        }
#pragma unroll
        for (int i = 0; i < LAYERS_AT_ONCE; i++) {
            if (first + i < layers) next[column + (first + i) * plane] = updated[i];
        }
    }
}
