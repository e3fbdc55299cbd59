// One explicit time step of the temperature of a chip, on a grid of n x n cells.
//
// A cell gains `heating` times its power, trades `lateral` of its difference with each neighbour,
// and loses `cooling` of its difference with the ambient. The edges are insulated: a missing
// neighbour is the cell itself.

__global__ void hotspot(const float* __restrict__ temp, const float* __restrict__ power,
                        float* __restrict__ next, int n, float heating, float lateral,
                        float cooling, float ambient) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    const int y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x >= n || y >= n) return;

    const int cell = y * n + x;
    const float here = temp[cell];
    const float west = temp[x > 0 ? cell - 1 : cell];
    const float east = temp[x < n - 1 ? cell + 1 : cell];
    const float north = temp[y > 0 ? cell - n : cell];
    const float south = temp[y < n - 1 ? cell + n : cell];

    // The change is summed apart from the temperature, which would round its small terms away.
    const float around = (west - here) + (east - here) + (north - here) + (south - here);
    next[cell] = here + (heating * power[cell] + lateral * around + cooling * (ambient - here));
}
