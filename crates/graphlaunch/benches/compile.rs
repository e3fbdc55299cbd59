//! The host's time to record and compile large graphs, edges and tasks included, on the simulator so
//! that no driver is counted: `cargo bench -p graphlaunch --bench compile`.

use std::time::Instant;

use graphlaunch::{Buffer, Device, Graph, Kernel, Options, Result, Source};

const KERNEL: &str = "__global__ void add(const float* a, const float* b, float* out) { *out = *a + *b; }";

/// Steps over overlapping slices of 64 buffers, in a scrambled order that gives branches and joins.
fn milliseconds(add: &Kernel, buffers: &[Buffer<f32>], nodes: usize) -> Result<[f64; 2]> {
    let view = |seed: usize| buffers[seed % 64].slice(seed % 997..seed % 997 + 16);
    let start = Instant::now();
    let mut graph = Graph::new(buffers[0].device());
    for node in 0..nodes {
        // SAFETY: the kernel touches the first element of each view.
        unsafe {
            graph.launch(add.grid(1).block(1), (view(node * 7)?, view(node * 13 + 1)?, view(node * 29 + 2)?))
        }?;
    }
    let recording = start.elapsed();
    let _executable = graph.compile_with(&Options::new().batch(1).wait(true))?;
    Ok([recording, start.elapsed() - recording].map(|time| time.as_secs_f64() * 1e3))
}

fn main() -> Result<()> {
    let device = Device::cpu()?;
    let add = device.load(Source::cuda("add.cu", KERNEL))?.kernel("add")?;
    let buffers = (0..64).map(|_| device.zeros(1024)).collect::<Result<Vec<_>>>()?;
    for nodes in [1000, 10_000, 100_000] {
        let mut times = (0..5).map(|_| milliseconds(&add, &buffers, nodes)).collect::<Result<Vec<_>>>()?;
        let [recording, compiling] = [0, 1].map(|part| {
            times.sort_by(|one, other| one[part].total_cmp(&other[part]));
            times[2][part]
        });
        println!("{nodes:>7} nodes: {recording:7.1} ms to record, {compiling:7.1} ms to compile");
    }
    Ok(())
}
