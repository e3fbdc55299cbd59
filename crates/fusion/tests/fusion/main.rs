//! The generated kernels, run on the simulator and, in the GPU bundle, on a GPU.

use std::sync::atomic::{AtomicU64, Ordering};

/// Makes two tests of each function of a device: `NAME::cpu` on the simulator, and `NAME::gpu`.
macro_rules! on_both_devices {
    ($($name:ident),*) => {$(
        mod $name {
            #[test]
            fn cpu() {
                super::$name(&graphlaunch::Device::cpu().unwrap());
            }

            #[test]
            #[ignore = "needs a GPU"]
            fn gpu() {
                super::$name(&graphlaunch::Device::cuda(0).unwrap());
            }
        }
    )*};
}

mod errors;
mod harness;
mod host;
mod random;
mod same_bits;
mod workloads;

/// What `test` gives for each seed: `usual` of them, times `GRAPHLAUNCH_TEST_EFFORT`.
///
/// Most of the time goes to compiling, so the seeds are shared among the cores.
fn for_seeds<T: Send>(usual: u64, test: impl Fn(u64) -> T + Sync) -> Vec<T> {
    let count = usual * std::env::var("GRAPHLAUNCH_TEST_EFFORT").map_or(1, |effort| effort.parse().unwrap());
    let next = AtomicU64::new(0);
    let seeds =
        || std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < count);
    std::thread::scope(|scope| {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> =
            (0..cores).map(|_| scope.spawn(|| seeds().map(&test).collect::<Vec<_>>())).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a seed failed")).collect()
    })
}
