//! Times runs of an archive on the GPU, as benchmarks/export_peer.py times PyTorch's replays. It prints JSON.
//!
//! Usage: exported ARCHIVE [NAME=FILE]...

use std::time::Instant;

use graphlaunch::{Archive, Device, Options, Result};

const ROUNDS: usize = 9;
const RUNS: u32 = 50;

/// The median microseconds of a run, over rounds of runs that `round` makes. The first round is a warm-up.
fn median(mut round: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut samples = Vec::new();
    for _ in 0..=ROUNDS {
        let started = Instant::now();
        round()?;
        samples.push(started.elapsed().as_secs_f64() * 1e6 / f64::from(RUNS));
    }
    samples[1..].sort_by(f64::total_cmp);
    Ok(samples[1 + ROUNDS / 2])
}

fn main() -> Result<()> {
    let mut words = std::env::args().skip(1).filter(|word| word != "--bench");
    let Some(path) = words.next() else {
        eprintln!("skipped: name an archive, as the section `export` of benchmarks/run.py does");
        return Ok(());
    };
    let (mut archive, device) = (Archive::open(path)?, Device::cuda(0)?);
    for word in words {
        let (name, file) =
            word.split_once('=').ok_or_else(|| graphlaunch::Error::other("an input is NAME=FILE"))?;
        archive.input(name, file)?;
    }
    // SAFETY: whoever names an archive trusts it.
    let loaded = unsafe { archive.load(&device) }?;
    let (stream, mut executable) =
        (device.stream()?, loaded.graph().compile_with(&Options::new().wait(true))?);
    let queued = median(|| {
        (0..RUNS).try_for_each(|_| executable.enqueue(&stream).map(drop))?;
        stream.synchronize()
    })?;
    let awaited = median(|| (0..RUNS).try_for_each(|_| executable.run().map(drop)))?;
    println!(r#"{{"queued_us": {queued}, "awaited_us": {awaited}}}"#);
    Ok(())
}
