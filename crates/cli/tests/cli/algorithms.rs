//! Classic GPU algorithms whose grids and arguments follow their loops' indices, as plans.

use crate::Folder;

const KERNELS: &str = "
    __global__ void compare(int* x, int run, int distance) {
        int at = threadIdx.x, other = at ^ distance, key = x[at];
        if (other > at && (key > x[other]) == ((at & run) == 0)) x[at] = x[other], x[other] = key;
    }
    __global__ void divide(int* x, int pivot, int n) { x[(pivot + 1 + blockIdx.x) * n + pivot] /= x[pivot * n + pivot]; }
    __global__ void eliminate(int* x, int pivot, int n) {
        int row = pivot + 1 + blockIdx.y, column = pivot + 1 + blockIdx.x;
        x[row * n + column] -= x[row * n + pivot] * x[pivot * n + column];
    }
    // The cells of one antidiagonal of the edit distances between two words.
    __global__ void align(int* x, int diagonal, int n) {
        int row = max(0, diagonal - n + 1) + blockIdx.x, column = diagonal - row, at = row * n + column;
        if (row == 0 || column == 0) x[at] = diagonal;
        else x[at] = min(min(x[at - 1], x[at - n]) + 1, x[at - n - 1] + (\"cat\"[row - 1] != \"act\"[column - 1]));
    }";

#[track_caller]
fn assert_gives(steps: &str, input: &[i32], expected: &[i32]) {
    let buffer = format!("buffers.x = {{ type = 'i32', shape = [{}] }}", input.len());
    let folder = Folder::new(&format!("sources = ['kernels.cu']\n{buffer}\ngraphs.main = [{steps}]"));
    folder.write("kernels.cu", KERNELS);
    folder.write("in", input.iter().map(|value| format!("{value} ")).collect::<String>());
    let expected: Vec<f64> = expected.iter().copied().map(f64::from).collect();
    for options in ["--mode plain", "--mode graph", "--batch 2"] {
        assert_eq!(folder.result("x", &format!("--input x=in {options}")), expected, "{options}");
    }
}

#[test]
fn a_bitonic_sort() {
    let steps = "{ repeat = 3, as = 'stage', do = [{ repeat = 'stage + 1', as = 'turn', do = [
        { launch = 'compare', grid = 1, block = 8, args = ['x', '2 << stage', '1 << stage - turn'] },
    ] }] }";
    assert_gives(steps, &[5, 3, 8, 1, 9, 2, 7, 4], &[1, 2, 3, 4, 5, 7, 8, 9]);
}

#[test]
fn gaussian_elimination_into_lu_factors() {
    let steps = "{ repeat = 2, as = 'k', do = [
        { launch = 'divide', grid = '2 - k', block = 1, args = ['x', 'k', 3] },
        { launch = 'eliminate', grid = ['2 - k', '2 - k'], block = 1, args = ['x', 'k', 3] },
    ] }";
    assert_gives(steps, &[2, 1, 1, 4, 3, 3, 8, 7, 9], &[2, 1, 1, 2, 1, 1, 4, 3, 2]);
}

#[test]
fn the_wavefront_of_needleman_wunsch() {
    let steps = "{ repeat = 7, as = 'd', do = [
        { launch = 'align', grid = 'min(d + 1, 7 - d)', block = 1, args = ['x', 'd', 4] },
    ] }";
    assert_gives(steps, &[9; 16], &[0, 1, 2, 3, 1, 1, 1, 2, 2, 1, 2, 2, 3, 2, 2, 2]);
}
