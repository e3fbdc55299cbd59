// Maxwell's equations on a Yee grid, in a vacuum box of nx x ny x nz cells with conducting walls.
//
// E lies on the edges of the cells and H on their faces, so each component has its own extents.
// Thread (i, j, k) owns the three edges and the three faces that meet at that corner.

// Where each component's element (i, j, k) lies in its array. x varies fastest.
struct Box {
    int nx, ny, nz;

    __device__ int ex(int i, int j, int k) const { return (k * (ny + 1) + j) * nx + i; }
    __device__ int ey(int i, int j, int k) const { return (k * ny + j) * (nx + 1) + i; }
    __device__ int ez(int i, int j, int k) const { return (k * (ny + 1) + j) * (nx + 1) + i; }
    __device__ int hx(int i, int j, int k) const { return (k * ny + j) * (nx + 1) + i; }
    __device__ int hy(int i, int j, int k) const { return (k * (ny + 1) + j) * nx + i; }
    __device__ int hz(int i, int j, int k) const { return (k * ny + j) * nx + i; }
};

// Zeroes the E that is tangential to a wall. The updates rely on that, and keep it so.
__global__ void walls(double* ex, double* ey, double* ez, int nx, int ny, int nz) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const int j = blockIdx.y * blockDim.y + threadIdx.y;
    const int k = blockIdx.z * blockDim.z + threadIdx.z;
    if (i > nx || j > ny || k > nz) return;

    const Box at{nx, ny, nz};
    const bool x_wall = i == 0 || i == nx, y_wall = j == 0 || j == ny, z_wall = k == 0 || k == nz;
    if (i < nx && (y_wall || z_wall)) ex[at.ex(i, j, k)] = 0.0;
    if (j < ny && (x_wall || z_wall)) ey[at.ey(i, j, k)] = 0.0;
    if (k < nz && (x_wall || y_wall)) ez[at.ez(i, j, k)] = 0.0;
}

// H -= dt / mu0 * curl E, where cx is dt / (mu0 * dx), and so on.
__global__ void update_h(double* __restrict__ hx, double* __restrict__ hy, double* __restrict__ hz,
                         const double* __restrict__ ex, const double* __restrict__ ey,
                         const double* __restrict__ ez, int nx, int ny, int nz, double cx,
                         double cy, double cz) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const int j = blockIdx.y * blockDim.y + threadIdx.y;
    const int k = blockIdx.z * blockDim.z + threadIdx.z;
    // A face in a far wall has only zero E around it, so its H never changes.
    if (i >= nx || j >= ny || k >= nz) return;

    const Box at{nx, ny, nz};
    const double x = ex[at.ex(i, j, k)], y = ey[at.ey(i, j, k)], z = ez[at.ez(i, j, k)];
    const double curl_x = cy * (ez[at.ez(i, j + 1, k)] - z) - cz * (ey[at.ey(i, j, k + 1)] - y);
    const double curl_y = cz * (ex[at.ex(i, j, k + 1)] - x) - cx * (ez[at.ez(i + 1, j, k)] - z);
    const double curl_z = cx * (ey[at.ey(i + 1, j, k)] - y) - cy * (ex[at.ex(i, j + 1, k)] - x);
    const double new_x = hx[at.hx(i, j, k)] - curl_x;
    const double new_y = hy[at.hy(i, j, k)] - curl_y;
    const double new_z = hz[at.hz(i, j, k)] - curl_z;

    hx[at.hx(i, j, k)] = new_x;
    hy[at.hy(i, j, k)] = new_y;
    hz[at.hz(i, j, k)] = new_z;
}

// E += dt / eps0 * curl H, where cx is dt / (eps0 * dx), and so on.
__global__ void update_e(double* __restrict__ ex, double* __restrict__ ey, double* __restrict__ ez,
                         const double* __restrict__ hx, const double* __restrict__ hy,
                         const double* __restrict__ hz, int nx, int ny, int nz, double cx,
                         double cy, double cz) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    const int j = blockIdx.y * blockDim.y + threadIdx.y;
    const int k = blockIdx.z * blockDim.z + threadIdx.z;
    if (i >= nx || j >= ny || k >= nz) return;

    // An edge in a near wall is computed like any other and then given no weight, since a branch
    // would hold back the loads. Its missing neighbours are clamped into the box.
    const int i0 = max(i - 1, 0), j0 = max(j - 1, 0), k0 = max(k - 1, 0);
    const double free_x = j > 0 && k > 0, free_y = i > 0 && k > 0, free_z = i > 0 && j > 0;

    const Box at{nx, ny, nz};
    const double x = hx[at.hx(i, j, k)], y = hy[at.hy(i, j, k)], z = hz[at.hz(i, j, k)];
    const double curl_x = cy * (z - hz[at.hz(i, j0, k)]) - cz * (y - hy[at.hy(i, j, k0)]);
    const double curl_y = cz * (x - hx[at.hx(i, j, k0)]) - cx * (z - hz[at.hz(i0, j, k)]);
    const double curl_z = cx * (y - hy[at.hy(i0, j, k)]) - cy * (x - hx[at.hx(i, j0, k)]);
    const double new_x = ex[at.ex(i, j, k)] + free_x * curl_x;
    const double new_y = ey[at.ey(i, j, k)] + free_y * curl_y;
    const double new_z = ez[at.ez(i, j, k)] + free_z * curl_z;

    ex[at.ex(i, j, k)] = new_x;
    ey[at.ey(i, j, k)] = new_y;
    ez[at.ez(i, j, k)] = new_z;
}
