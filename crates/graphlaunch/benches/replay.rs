//! Times one replay from Rust, as benchmarks/python_timings.py does from Python.
//!
//! `replay PLAN` needs a GPU, and a plan with the constant `steps`. It prints one line of JSON.

use std::time::Instant;

use graphlaunch::{Device, Error, Options, Plan, Result};

const BURSTS: usize = 101;
/// Few enough for the driver's queue, so that queueing never waits for the GPU.
const CALLS: usize = 100;

fn main() -> Result<()> {
    let path = std::env::args().skip(1).find(|argument| argument != "--bench");
    let (mut plan, device) =
        (Plan::open(path.ok_or_else(|| Error::other("name a plan"))?)?, Device::cuda(0)?);
    plan.set("steps", "2")?;
    // SAFETY: whoever runs the benchmark vouches for the plan.
    let plan = unsafe { plan.load(&device) }?;
    let (mut executable, stream) =
        (plan.graph().compile_with(&Options::new().batch(2).wait(true))?, device.stream()?);
    let mut median = |waits: bool| {
        let mut times = Vec::new();
        for _ in 0..BURSTS {
            let start = Instant::now();
            for _ in 0..CALLS {
                let stats = if waits { executable.run() } else { executable.enqueue(&stream) }?;
                assert_eq!(stats.launches(), 1);
            }
            times.push(start.elapsed().as_secs_f64() * 1e6 / CALLS as f64);
            stream.synchronize()?;
        }
        times.sort_by(f64::total_cmp);
        Ok::<_, Error>(times[BURSTS / 2])
    };
    println!(r#"{{"run": {:.3}, "enqueue": {:.3}}}"#, median(true)?, median(false)?);
    Ok(())
}
