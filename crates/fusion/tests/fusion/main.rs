//! The generated kernels, run on the simulator, or on the device that `GRAPHLAUNCH_DEVICE` names.

mod errors;
mod harness;
mod host;
mod random;
mod same_bits;
mod workloads;

fn device() -> graphlaunch::Device {
    graphlaunch::Device::open(&std::env::var("GRAPHLAUNCH_DEVICE").unwrap_or("cpu".into())).unwrap()
}

/// The seeds of a property test: `usual` of them, times `GRAPHLAUNCH_TEST_EFFORT`.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..usual * std::env::var("GRAPHLAUNCH_TEST_EFFORT").map_or(1, |effort| effort.parse().unwrap())
}
