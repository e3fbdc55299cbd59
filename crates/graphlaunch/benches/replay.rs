//! Times one replay from Rust, as benchmarks/python_timings.py does from Python.
//!
//! `replay PLAN` needs a GPU, and a plan with the constant `steps`. It prints one line of JSON.

use std::time::Instant;

use graphlaunch::{Device, Error, Executable, Options, Plan, Result, RunStats, Stream};
use serde_json::json;

/// The quickest burst counts: a host's speed drifts by more than Python adds.
const BURSTS: usize = 500;
/// Few enough for the driver's queue, so that queueing never waits for the GPU.
const CALLS: usize = 100;

fn main() -> Result<()> {
    let path = std::env::args().skip(1).find(|argument| argument != "--bench");
    let (mut plan, device) =
        (Plan::open(path.ok_or_else(|| Error::other("name a plan"))?)?, Device::cuda(0)?);
    plan.set("steps", "2")?;
    // SAFETY: whoever runs the benchmark vouches for the plan.
    let plan = unsafe { plan.load(&device) }?;
    let mut executable = plan.graph().compile_with(&Options::new().batch(2).wait(true))?;
    // SAFETY: the legacy default stream, which is the frameworks' own default, is always there.
    let (own, legacy) = (device.stream()?, unsafe { device.borrow_stream(std::ptr::null_mut()) }?);
    let mut quickest = |stream: &Stream, call: fn(&mut Executable, &Stream) -> Result<RunStats>| {
        let mut least = f64::INFINITY;
        for _ in 0..BURSTS {
            let start = Instant::now();
            for _ in 0..CALLS {
                assert_eq!(call(&mut executable, stream)?.launches(), 1);
            }
            least = least.min(start.elapsed().as_secs_f64() * 1e6 / CALLS as f64);
            stream.synchronize()?;
        }
        Ok::<_, Error>(least)
    };
    let on_own = json!({
        "run": quickest(&own, |executable, _| executable.run())?,
        "enqueue": quickest(&own, Executable::enqueue)?,
    });
    let on_legacy = json!({
        "run": quickest(&legacy, |executable, stream| executable.enqueue(stream).and_then(|stats| stream.synchronize().map(|()| stats)))?,
        "enqueue": quickest(&legacy, Executable::enqueue)?,
    });
    println!("{}", json!({ "own": on_own, "legacy": on_legacy }));
    Ok(())
}
