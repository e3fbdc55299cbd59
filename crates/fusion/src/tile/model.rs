//! What a tiled launch asks of a multiprocessor, and how long that takes.
//!
//! The times are a least-squares fit, on their logarithms, to 2400 launches of the workloads of
//! `benches/tilings.rs` on an H200. The typical error is 8%.

use graphlaunch_ir::ScalarType;
use graphlaunch_model::DeviceProfile;

use super::body::Body;
use super::exchange::Traffic;
use super::layout::Layout;

const REGISTERS: usize = 65_536;
const MAX_REGISTERS_A_THREAD: usize = 255;
const MAX_RESIDENT_THREADS: usize = 1536;
const MAX_RESIDENT_BLOCKS: usize = 16;
/// Room for the tables of numbers, and for what the driver keeps.
const OTHER_SHARED_BYTES: usize = 2048;
/// The most instructions in a thread's pass, for the instruction cache and the time to compile.
const MAX_INSTRUCTIONS: f64 = 1600.0;

// In nanoseconds. Once for each launch:
const LAUNCH: f64 = 888.0;
const ACCESS: f64 = 4.8;
const CACHE_LINE: f64 = 0.77;
const UNCACHED_BYTE: f64 = 0.0236;
const COPY: f64 = 2000.0;
// In each pass:
const INSTRUCTION: f64 = 0.528;
const WORD: f64 = 0.474;
const WORD_LATENCY: f64 = 0.104;
const BARRIER: f64 = 14.5;
const WARP_AT_BARRIER: f64 = 0.98;
const LOOP_INSTRUCTIONS: f64 = 3.0;

/// The bytes for each multiprocessor that stay in the second-level cache from one launch to the next.
const CACHED_BYTES: f64 = 150_000.0;
/// The fraction of the shorter of arithmetic time and exchange time that does not overlap the longer.
const EXPOSED: f64 = 0.36;
/// The fraction of the shorter of memory time and pass time that overlaps the longer when blocks share a
/// multiprocessor.
const HIDDEN: f64 = 0.34;
/// The part of the gaps in a last wave that other blocks fill.
const FILLED: f64 = 0.3;

/// The inputs of the model. Unless they say otherwise, they are for one thread and one pass.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Demand {
    /// The passes in a launch.
    pub passes: u64,
    /// The blocks of a launch for each multiprocessor, on average.
    pub blocks: f64,
    /// How many of them it runs at once.
    pub resident: usize,
    /// The warps of a block.
    pub warps: usize,
    /// The formulas' instructions, those on 64 bits counting twice.
    pub arithmetic: f64,
    /// The instructions that choose a value at a boundary.
    pub selections: usize,
    /// Shared loads and stores, and shuffles.
    pub moves: usize,
    /// The 32-bit words that those move.
    pub words: usize,
    /// The barriers.
    pub barriers: usize,
    /// The global loads and stores in a launch.
    pub accesses: usize,
    /// The cache lines that those touch for a warp.
    pub lines: f64,
    /// The bytes of all that a launch reads and writes, for each multiprocessor.
    pub footprint: f64,
    /// The fields that must be copied back after a launch.
    pub copies: usize,
}

impl Demand {
    /// `None` if a block would not fit a multiprocessor.
    pub(super) fn new(
        body: &Body,
        layout: &Layout,
        traffic: &Traffic,
        device: &DeviceProfile,
    ) -> Option<Self> {
        let tiling = &layout.tiling;
        let (patch, warps) = (tiling.patch(), tiling.block().div_ceil(32));
        let size = |value: usize| body.values[value].ty.size();
        let mut arithmetic = 0.0;
        for update in body.updates() {
            let weight = match body.values[update.result].ty {
                // Only the chips made for data centres have many double-precision units.
                ScalarType::F64 if !matches!(device.architecture, 60 | 70 | 80 | 90 | 100) => 32.0,
                ty if ty.size() == 4 => 1.0,
                _ => 2.0,
            };
            arithmetic += weight * update.operation.instructions * patch as f64;
        }
        let instructions =
            body.updates().map(|update| update.operation.instructions).sum::<f64>() * patch as f64;
        let held: usize = body.fields.iter().map(|field| size(field.start).div_ceil(4) * patch).sum();
        let registers = (held + held / 8 + traffic.most_taken * 3 / 4 + 24).next_multiple_of(8);
        let shared = traffic.shared_bytes(tiling) + OTHER_SHARED_BYTES;
        let multiprocessors = device.multiprocessors.max(1) as usize;
        // Each of a multiprocessor's four schedulers has a quarter of the registers.
        let room_for_warps = REGISTERS / 4 / (32 * registers) * 4;
        let resident = (room_for_warps.min(MAX_RESIDENT_THREADS / 32) / warps)
            .min(device.max_shared_per_block as usize / shared)
            .min(MAX_RESIDENT_BLOCKS)
            .min(layout.blocks().div_ceil(multiprocessors));
        if resident == 0
            || registers > MAX_REGISTERS_A_THREAD
            || instructions + (traffic.selections + traffic.moves) as f64 > MAX_INSTRUCTIONS
        {
            return None;
        }

        let starts = || body.fields.iter().map(|field| field.start);
        let changed = || body.changed().map(|field| field.start);
        let (loaded, stored) = (starts().map(size).sum::<usize>(), changed().map(size).sum::<usize>());
        let cells = body.domain.iter().product::<usize>() as f64;
        let written = if layout.overlaps() { stored } else { 0 };
        let accesses = |value: usize| patch / layout.pack(body, value);
        let rows = 32.0 / tiling.threads[2].min(32) as f64;
        let lines = |value: usize| {
            accesses(value) as f64 * ((32 * tiling.cells[2] * size(value)) as f64 / 128.0 + rows)
        };
        Some(Self {
            passes: tiling.passes,
            blocks: layout.blocks() as f64 / multiprocessors as f64,
            resident,
            warps,
            arithmetic,
            selections: traffic.selections,
            moves: traffic.moves,
            words: traffic.words,
            barriers: traffic.barriers,
            accesses: starts().chain(changed()).map(accesses).sum(),
            lines: starts().chain(changed()).map(lines).sum(),
            footprint: (loaded + written) as f64 * cells / multiprocessors as f64,
            copies: if layout.overlaps() {
                body.changed().filter(|field| !field.can_swap).count()
            } else {
                0
            },
        })
    }

    /// The time of a launch in a batched graph.
    pub fn microseconds(&self) -> f64 {
        let (most, resident, warps) = (self.blocks.ceil(), self.resident as f64, self.warps as f64);
        let waves = (most / resident).ceil();
        let blocks = if waves > 1.0 { most - FILLED * (most - self.blocks) } else { most };

        let instructions =
            self.arithmetic + self.selections as f64 / 2.0 + self.moves as f64 + LOOP_INSTRUCTIONS;
        let warps_a_scheduler = (self.warps * self.resident).div_ceil(4) as f64;
        let issue = INSTRUCTION * instructions * warps_a_scheduler * blocks / resident;
        let exchange = WORD * self.words as f64 * warps * blocks;
        let latency =
            WORD_LATENCY * self.words as f64 + self.barriers as f64 * (BARRIER + WARP_AT_BARRIER * warps);
        let passes =
            self.passes as f64 * (issue.max(exchange) + EXPOSED * issue.min(exchange) + waves * latency);

        let memory = CACHE_LINE * self.lines * warps * blocks
            + UNCACHED_BYTE * (self.footprint - CACHED_BYTES).max(0.0);
        let hidden = if self.resident > 1 { HIDDEN * memory.min(passes) } else { 0.0 };
        let copies = self.copies as f64 * (COPY + UNCACHED_BYTE * self.footprint / 2.0);
        (LAUNCH + waves * ACCESS * self.accesses as f64 + memory + passes - hidden + copies) / 1000.0
    }
}
