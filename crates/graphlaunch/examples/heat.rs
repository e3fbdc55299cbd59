//! Ten thousand steps of a heat kernel: `cargo run --release --example heat`.

use graphlaunch::{Device, Graph};

fn main() -> graphlaunch::Result<()> {
    let n = 32;
    let start: Vec<f32> = (0..n * n).map(|cell| if cell == 0 { 1024.0 } else { 0.0 }).collect();

    let device = Device::auto()?;
    let heat = device.load_file(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/heat.cu"))?.kernel("heat")?;
    let (temp, next) = (device.upload(&start)?, device.zeros::<f32>(n * n)?);

    let mut graph = Graph::new(&device);
    graph.repeat(10_000, |g, _step| {
        // SAFETY: `heat` touches only the n x n cells of its two buffers.
        unsafe { g.launch(heat.threads([n, n]).block([16, 16]), (&temp, &next, n))? };
        g.swap(&temp, &next)
    })?;
    let stats = graph.compile()?.run()?;
    let result = temp.to_vec()?;

    println!("{}: {} kernels in {} launches", device.name(), stats.kernels(), stats.launches());
    println!("the hot corner is now {:.3}, the far one {:.3}", result[0], result[n * n - 1]);
    Ok(())
}
