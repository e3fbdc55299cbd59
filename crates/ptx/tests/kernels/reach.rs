use std::ops::Range;

use graphlaunch_nvrtc::{Request, compile};
use graphlaunch_ptx::{LaunchFacts, Module, ParamWord, effects, reach};

/// Bodies of a kernel, with the elements of `x` that two blocks of 32 threads may touch when `n` is 40. `other`
/// varies.
const CASES: &[(&str, Option<Range<i64>>)] = &[
    ("", Some(0..0)),
    ("x[i] = 1;", Some(0..64)),
    ("if (i < n) x[i] = 1;", Some(0..40)),
    ("if (i <= n) x[i] = 1;", Some(0..41)),
    ("if (i >= n) return; y[i] = x[i - 1] + x[i + 1];", Some(-1..41)),
    ("if (i > 0 && i < n - 1) y[i] = x[i - 1] + x[i + 1];", Some(0..40)),
    ("if (i < n || other) x[i] = 1;", Some(0..64)),
    ("if (i < other) x[i] = 1;", Some(0..64)),
    ("if (i < n) y[i] = 1; else x[i] = 2;", Some(40..64)),
    ("if (i < n) y[i] = x[(i + 1) % n];", Some(0..40)),
    ("y[i] = x[min(i + 5, n)] + x[max(i - 50, -2)];", Some(-2..41)),
    ("((int4*)x)[i] = make_int4(1, 2, 3, n);", Some(0..256)),
    ("atomicAdd(x + (y[i] & 7), 1);", Some(0..8)),
    ("x[*(signed char*)y] = 1;", Some(-128..128)),
    ("x[threadIdx.x - 1u] = 1;", Some(0..1 << 32)),
    ("x[other] = 1;", Some(-(1 << 31)..1 << 31)),
    ("__shared__ int tile[32]; tile[i % 32] = y[i]; __syncthreads(); x[i] = tile[y[0]];", Some(0..64)),
    ("x[*(long long*)y] = 1;", None),
    ("for (int* at = x; *at; at++) *at = 0;", None),
    ("(other ? x : y)[i] = 1;", None),
    ("int* both[2] = {x, y + 1}; both[other][i] = 1;", None),
    ("printf(\"%s\", (char*)x);", None),
];

#[test]
fn accesses_are_bounded_by_the_launch_and_the_kernels_tests() {
    let kernel = |(number, (body, _)): (usize, &(&str, _))| {
        format!(
            "extern \"C\" __global__ void k{number}(int* x, int* y, int n, int other) {{
                 const int i = blockIdx.x * blockDim.x + threadIdx.x; {body} }}\n"
        )
    };
    let text = CASES.iter().enumerate().map(kernel).collect();
    let request = Request { name: "reach.cu".into(), text, architecture: 90, ..Request::default() };
    let module = Module::parse(&compile(&request).unwrap().ptx).unwrap();
    let facts = LaunchFacts {
        grid: Some([2, 1, 1]),
        block: [32, 1, 1],
        pointers: [0, 1].map(|param| ParamWord { param, offset: 0 }).into(),
        params: vec![vec![None; 8], vec![None; 8], 40i32.to_le_bytes().map(Some).into(), vec![None; 4]],
    };
    let mut wrong = Vec::new();
    for (number, (body, expected)) in CASES.iter().enumerate() {
        let name = format!("k{number}");
        assert_eq!(effects(&module, &name, &facts.pointers).unknown, None, "{body}");
        let bytes = reach(module.function(&name).unwrap(), &facts).swap_remove(0);
        if bytes != expected.as_ref().map(|elements| 4 * elements.start..4 * elements.end) {
            wrong.push((body, bytes));
        }
    }
    assert_eq!(wrong, []);
}
