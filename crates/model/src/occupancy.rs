//! How many blocks of a kernel fit on a multiprocessor, with no device at hand.
//!
//! This is what `cuOccupancyMaxActiveBlocksPerMultiprocessor` gives for a kernel with the default
//! shared-memory carve-out, no clusters and at most one barrier.

use std::fmt;

use crate::DeviceProfile;

const WARP: u32 = 32;
const MAX_REGISTERS_PER_THREAD: u32 = 255;
/// A multiprocessor has four schedulers, each with its own registers. A warp lives in one of them.
const SCHEDULERS: u32 = 4;
const REGISTERS_PER_SCHEDULER: u32 = 16_384;
/// A warp gets its registers in lots of this many.
const REGISTER_UNIT: u32 = 256;

/// What a multiprocessor runs out of first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limiter {
    /// Its resident threads.
    Threads,
    /// Its resident blocks: they are too small to fill it.
    Blocks,
    /// Its registers.
    Registers,
    /// Its shared memory.
    SharedMemory,
}

impl fmt::Display for Limiter {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Threads => "threads",
            Self::Blocks => "blocks",
            Self::Registers => "registers",
            Self::SharedMemory => "shared memory",
        })
    }
}

/// How a kernel fills a multiprocessor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Occupancy {
    /// The blocks that one multiprocessor holds at once, at least 1.
    pub blocks_per_multiprocessor: u32,
    /// What keeps it from holding more.
    pub limiter: Limiter,
    /// The share of its warps that those blocks take, from 0 to 1.
    pub fraction: f64,
}

impl Occupancy {
    /// How many times `blocks` fill a device. From 1 upwards, another kernel finds room only in the last wave.
    pub fn waves(&self, blocks: u64, multiprocessors: u32) -> f64 {
        blocks as f64 / (f64::from(self.blocks_per_multiprocessor) * f64::from(multiprocessors.max(1)))
    }
}

/// The occupancy of a kernel on compute capability `architecture` (90 for 9.0).
///
/// `shared_bytes` is a block's static and dynamic shared memory together. There is none if the
/// architecture is not one of 7.0 to 12.x, or if not even one block fits.
pub fn occupancy(
    architecture: u32,
    threads_per_block: u32,
    registers_per_thread: u32,
    shared_bytes: u32,
) -> Option<Occupancy> {
    let (max_warps, max_blocks, shared_kib) = match architecture {
        70 | 72 => (64, 32, 96),
        75 => (32, 16, 64),
        80 => (64, 32, 164),
        86 | 88 => (48, 16, 100),
        87 => (48, 16, 164),
        89 | 120..=129 => (48, 24, 100),
        90 | 100 | 103 => (64, 32, 228),
        101 | 110 => (48, 24, 228),
        _ => return None,
    };
    if !(1..=DeviceProfile::MAX_THREADS).contains(&threads_per_block)
        || registers_per_thread > MAX_REGISTERS_PER_THREAD
    {
        return None;
    }
    // From 8.0 the system keeps 1 KiB of shared memory in each block.
    let (reserved, shared_unit) = if architecture < 80 { (0, 256) } else { (1024, 128) };
    let shared = shared_bytes.checked_add(reserved)?.checked_next_multiple_of(shared_unit)?;
    let warps = threads_per_block.div_ceil(WARP);
    let warp_registers = (registers_per_thread.max(1) * WARP).next_multiple_of(REGISTER_UNIT);

    let (blocks, limiter) = [
        (max_warps / warps, Limiter::Threads),
        (max_blocks, Limiter::Blocks),
        (REGISTERS_PER_SCHEDULER / warp_registers * SCHEDULERS / warps, Limiter::Registers),
        (shared_kib * 1024 / shared.max(1), Limiter::SharedMemory),
    ]
    .into_iter()
    .min_by_key(|(blocks, _)| *blocks)?;
    (blocks > 0).then(|| Occupancy {
        blocks_per_multiprocessor: blocks,
        limiter,
        fraction: f64::from(blocks * warps) / f64::from(max_warps),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_grid_on_46_multiprocessors_of_1536_threads_takes_14_84_waves() {
        let found = occupancy(86, 256, 16, 0).unwrap();
        assert_eq!((found.blocks_per_multiprocessor, found.fraction), (6, 1.0));
        assert_eq!(format!("{:.2}", found.waves(4096, 46)), "14.84");
    }

    #[test]
    fn each_resource_can_be_the_limit() {
        for (architecture, threads, registers, shared, blocks, limiter) in [
            (75, 256, 32, 0, 4, Limiter::Threads),
            (75, 64, 32, 32 << 10, 2, Limiter::SharedMemory),
            (80, 64, 32, 41 << 10, 3, Limiter::SharedMemory),
            (89, 32, 16, 0, 24, Limiter::Blocks),
            (90, 256, 33, 0, 6, Limiter::Registers),
            (90, 96, 168, 0, 4, Limiter::Registers),
            (90, 128, 32, 227 << 10, 1, Limiter::SharedMemory),
            (120, 1024, 32, 0, 1, Limiter::Threads),
        ] {
            let found = occupancy(architecture, threads, registers, shared).unwrap();
            assert_eq!((found.blocks_per_multiprocessor, found.limiter), (blocks, limiter));
        }
    }

    #[test]
    fn what_cannot_run_has_no_occupancy() {
        for (architecture, threads, registers, shared) in [
            (61, 256, 32, 0),
            (90, 0, 32, 0),
            (90, 1025, 32, 0),
            (90, 1024, 65, 0),
            (90, 32, 256, 0),
            (86, 32, 32, 100 << 10),
            (90, 32, 32, u32::MAX),
        ] {
            assert_eq!(occupancy(architecture, threads, registers, shared), None);
        }
    }
}
