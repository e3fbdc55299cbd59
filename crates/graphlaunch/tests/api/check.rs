use graphlaunch::{Graph, Options, Verdict};

use crate::support::{assert_mentions, common, load};

const KERNELS: &str = "
    __global__ void sum(const float* x, float* total, int step) {
        if (step >= 3) atomicAdd(total + 1, x[blockIdx.x * blockDim.x + threadIdx.x]);
    }
    __global__ void root(float* x) { x[threadIdx.x] = sqrtf(x[threadIdx.x]); }";

on_both_devices! {
    fn a_sound_graph_passes_with_a_warning_of_nans(device) {
        let x = device.upload(&[4.0f32, 1.0, -1.0, -2.0])?.named("x");
        let mut graph = Graph::new(device);
        launch!(graph, load(device, KERNELS).kernel("root")?.grid(1).block(4), (&x,))?;
        let check = graph.check(&Options::new())?;
        assert_eq!(check.verdict(), Verdict::Same);
        assert_mentions(check, &["same bits", "`x` ends with NaN in 2 of 4 elements, the first at [2]"]);
        assert_eq!(x.to_vec()?, [4.0, 1.0, -1.0, -2.0]);
    }

    fn float_atomics_are_told_from_a_fault(device) {
        let len = if crate::support::is_simulated(device) { 1 << 10 } else { 1 << 20 };
        let x = device.upload(&(0..len).map(|cell| (cell as f32 * 1.7).sin() * 1.3f32.powi(cell % 37)).collect::<Vec<_>>())?;
        let (total, counter) = (device.zeros::<f32>(2)?.named("total"), device.zeros::<i32>(1)?);
        let (sum, count, mut graph) = (load(device, KERNELS).kernel("sum")?, common(device, "count"), Graph::new(device));
        graph.repeat(10, |g, step| {
            launch!(g, count.grid(1).block(1), (&counter,))?;
            launch!(g, sum.threads(len).block(32), (&x, &total, step))?;
            launch!(g, count.grid(1).block(1), (&counter,))
        })?;
        let check = graph.check(&Options::new())?;
        assert_eq!(check.verdict(), Verdict::NotDeterministic, "{check}");
        let difference = check.difference().unwrap();
        assert_mentions(difference.step(), &["check.rs:", "launch sum, on pass 3"]);
        assert_eq!((difference.buffer(), difference.element()), ("total", &[1][..]));
    }
}

#[test]
#[ignore = "needs a real GPU: kernels must overlap, where the test driver reports a race"]
fn a_false_statement_of_effects_is_a_difference_real_gpu() {
    let device = crate::support::gpu();
    let counter = device.zeros::<i32>(2).unwrap().named("counter");
    // SAFETY: the statement is false, but the race that follows stays inside the buffer.
    let slow = unsafe { common(&device, "slow_count").with_effects(&[graphlaunch::Access::Read]) };
    let mut graph = Graph::new(&device);
    graph.repeat(20, |g, _| launch!(g, slow.grid(1).block(1), (&counter, 100_000))).unwrap();
    let check = graph.check(&Options::new()).unwrap();
    assert_eq!(check.verdict(), Verdict::Different);
    assert_mentions(check, &["on pass 1", "counter[0]"]);
}
