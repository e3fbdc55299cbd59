//! The time of an untiled launch, fitted on an H200. Other devices scale by their multiprocessors.

/// From one kernel's end to the next one's in a batched graph, if it does nothing.
pub(crate) const LAUNCH_MICROSECONDS: f64 = 0.55;

const LOAD_MICROSECONDS: f64 = 0.3;
const THREAD_INSTRUCTIONS_A_MICROSECOND: f64 = 300_000.0;

/// The time to stream `bytes` through `instructions`, summed over threads, in `turns` dependent parts.
pub(crate) fn sweep_microseconds(bytes: f64, instructions: f64, multiprocessors: u32, turns: usize) -> f64 {
    let share = 1.0 / f64::from(multiprocessors.max(1));
    // The second-level cache holds less of a larger problem.
    let bytes_a_microsecond = match bytes * share {
        ..100_000.0 => 65_000.0,
        ..220_000.0 => 46_000.0,
        _ => 30_000.0,
    };
    let moving = bytes * share / bytes_a_microsecond;
    turns as f64 * LOAD_MICROSECONDS + moving.max(instructions * share / THREAD_INSTRUCTIONS_A_MICROSECOND)
}
