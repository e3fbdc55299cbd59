use graphlaunch::{Access, ErrorKind, Graph, Options, Source};

use crate::support::{assert_mentions, gpu, load, simulator};

const WHOLE_PROGRAM: &str = r#"
#include <cstdio>
#include <iostream>
#include <math.h>
#include <vector>

__constant__ float gain;
namespace physics {
__global__ void amplify(float* x) { x[threadIdx.x] = sqrtf(x[threadIdx.x]) * gain; }
}

int main() {
    std::vector<float> host(4, 4.0f);
    float* x;
    cudaMalloc(&x, 16);
    physics::amplify<<<1, 4>>>(x);
    std::cout << host[0] << std::endl;
}
"#;

const TEMPLATES: &str = "
    template <class T, int N> __global__ void scale(T* x) { *x *= N; }
    __global__ void twice(float* x) { *x *= 2; }
    __global__ void twice(int* x) { *x *= 2; }";

on_both_devices! {
    fn a_whole_program_loads_unchanged(device) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("my solver.cu");
        std::fs::write(&path, WHOLE_PROGRAM).unwrap();
        let (module, x) = (device.load_file(&path)?, device.upload(&[4.0f32, 9.0])?);
        module.variable::<f32>("gain")?.write(&[10.0])?;
        let mut graph = Graph::new(device);
        launch!(graph, module.kernel("physics::amplify")?.grid(1).block(2), (&x,))?;
        graph.compile()?.run()?;
        assert_eq!(x.to_vec()?, [20.0, 30.0]);
    }

    fn template_instances_and_overloads_have_their_source_names(device) {
        let (module, x) = (load(device, TEMPLATES), device.upload(&[1])?);
        assert_mentions(module.kernel("twice").unwrap_err(), &["several kernels", "twice(int*)"]);
        let mut graph = Graph::new(device);
        for name in ["scale<int, 3>", "scale<int,5>", "twice(int*)"] {
            launch!(graph, module.kernel(name)?.grid(1).block(1), (&x,))?;
        }
        graph.compile()?.run()?;
        assert_eq!(x.to_vec()?, [30]);
    }

    fn a_late_instance_never_gets_its_own_copy_of_a_variable(device) {
        let text = "__device__ int calls; template <int N> __global__ void call() { calls += N; }";
        assert_mentions(load(device, text).kernel("call<2>").unwrap_err(), &["`calls`", "Source::instantiate"]);
        let module = device.load(Source::cuda("calls.cu", text).instantiate("call<2>"))?;
        let mut graph = Graph::new(device);
        graph.repeat(50, |g, _| launch!(g, module.kernel("call<2>")?.grid(1).block(1), ()))?;
        graph.compile_with(&Options::new().wait(true))?.run()?;
        assert_eq!(module.variable::<i32>("calls")?.to_vec()?, [100]);
    }
}

#[test]
fn the_simulator_refuses_a_cubin() {
    let error = simulator().load(Source::cubin("fast.cubin", *b"\x7fELF")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Code);
    assert_mentions(error, &["fast.cubin"]);
}

#[test]
#[ignore = "needs a GPU and nvcc"]
fn a_cubin_runs_behind_plain_edges_gpu() {
    let (device, folder) = (gpu(), tempfile::tempdir().unwrap());
    let text = "__constant__ int amount; __device__ int calls; __global__ void grow(int* x, short by) { *x += by * amount; atomicAdd(&calls, 1); }";
    let bytes = crate::support::cubin(&device, text);
    std::fs::write(folder.path().join("grow.cubin"), &bytes).unwrap();
    assert_mentions(
        device.load(Source::cubin("cut.cubin", &bytes[..bytes.len() / 2])).unwrap_err(),
        &["not a whole cubin"],
    );

    let module = device.load_file(folder.path().join("grow.cubin")).unwrap();
    module.variable::<i32>("amount").unwrap().write(&[10]).unwrap();
    let (unknown, x) = (module.kernel("grow").unwrap(), device.zeros::<i32>(1).unwrap());
    // SAFETY: the kernel updates its one buffer, and its module's variables.
    let stated = unsafe { unknown.with_effects(&[Access::ReadWrite]) };
    for (kernel, is_unknown) in [(unknown, true), (stated, false)] {
        let mut graph = Graph::new(&device);
        assert_mentions(launch!(graph, kernel.grid(1).block(1), (&x, 2)).unwrap_err(), &["2 bytes", "i32"]);
        graph.repeat(100, |g, _| launch!(g, kernel.grid(1).block(1), (&x, 2i16))).unwrap();
        let mut executable = graph.compile().unwrap();
        executable.run().unwrap();
        let report = executable.report().to_string();
        assert_mentions(&report, &["`grow` keeps plain edges: it is a cubin"]);
        assert_eq!(report.contains("ordered against everything"), is_unknown);
    }
    assert_eq!(
        (x.to_vec().unwrap(), module.variable::<i32>("calls").unwrap().to_vec().unwrap()),
        (vec![4000], vec![200])
    );
}

#[test]
fn the_compilers_warnings_are_in_the_report() {
    let device = crate::support::simulator();
    let text =
        "__device__ int sign(int x) { if (x > 0) return 1; }\n__global__ void k(int* x) { *x = sign(*x); }";
    // The second load comes from the cache.
    for _ in 0..2 {
        let (kernel, x) =
            (crate::support::load(&device, text).kernel("k").unwrap(), device.upload(&[1]).unwrap());
        let mut graph = Graph::new(&device);
        launch!(graph, kernel.grid(1).block(1), (&x,)).unwrap();
        assert_mentions(
            graph.compile().unwrap().report(),
            &["test.cu(1): warning", "missing return statement"],
        );
    }
}
