//! Rates of a GPU for the models, measured on an H100. Other devices scale by their multiprocessors.

/// From one kernel's end to the next one's in a batched graph, if it does nothing.
pub(crate) const LAUNCH_MICROSECONDS: f64 = 0.7;

const LOAD_MICROSECONDS: f64 = 0.3;
const THREAD_INSTRUCTIONS_A_MICROSECOND: f64 = 200_000.0;
/// For each multiprocessor, from the second-level cache and from memory.
const BYTES_A_MICROSECOND: [f64; 2] = [36_000.0, 21_000.0];
const CACHE_BYTES_A_MULTIPROCESSOR: f64 = 220_000.0;

/// The time to stream `bytes` through `instructions`, summed over threads, in `turns` dependent parts.
pub(crate) fn sweep_microseconds(bytes: f64, instructions: f64, multiprocessors: u32, turns: usize) -> f64 {
    let share = 1.0 / f64::from(multiprocessors.max(1));
    let is_cached = multiprocessors == 1 || bytes * share <= CACHE_BYTES_A_MULTIPROCESSOR;
    let moving = bytes * share / BYTES_A_MICROSECOND[usize::from(!is_cached)];
    turns as f64 * LOAD_MICROSECONDS + moving.max(instructions * share / THREAD_INSTRUCTIONS_A_MICROSECOND)
}
