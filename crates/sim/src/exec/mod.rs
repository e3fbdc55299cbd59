//! Runs one launch: its blocks are spread over host threads, and each block's warps take turns.

mod access;
mod block;
mod call;
mod collective;
mod group;
mod printf;
mod step;
mod threads;
mod warp;

use std::collections::{HashSet, VecDeque};
use std::io::Write;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use graphlaunch_runtime::backend::{self, BackendError, Failure};
use rand::seq::SliceRandom;
use rand::{Rng, RngCore};

pub use self::threads::Threads;
use crate::memory::{AccessLog, Bytes, Rules, Views, lock};
use crate::program::{InCluster, Pc, Program};
use crate::registers::{LANES, Row};
use block::{Block, Progress};

/// The most local memory that a thread can have, over all its calls.
pub const MAX_LOCAL_BYTES: usize = 512 << 10;
/// The multiprocessors that kernels are told of.
pub const PROCESSORS: u32 = 132;

/// Blocks start in order, but for a shuffle within each wave of this many, much as on a GPU.
const WAVE: u64 = 128;
/// The most blocks that one host thread keeps started while they wait for one another.
pub const MAX_RESIDENT: usize = 2 * PROCESSORS as usize;
/// The ops, each of a whole warp, that make waking other host threads worth while.
const PARALLEL_OPS: u64 = 20_000;

/// What all launches of one simulator share.
pub struct Host {
    pub threads: Threads,
    pub stray_reads_warn: bool,
    pub warnings: Mutex<Warnings>,
    /// Where `printf` goes; `None` for standard output.
    pub output: Mutex<Option<Box<dyn Write + Send>>>,
    /// Counts requests to stop, so that one made while nothing runs stops nothing later.
    pub interrupts: AtomicU64,
}

/// The stray reads that were let pass.
#[derive(Default)]
pub struct Warnings {
    places: HashSet<Arc<str>>,
    pub pending: Vec<String>,
}

/// The error of work that [`Host::interrupts`] stopped.
pub fn interrupted(what: &str) -> BackendError {
    BackendError::new(Failure::Interrupted, format!("{what} was interrupted"))
}

/// What a thread did wrong.
struct Fault {
    pc: Pc,
    /// The thread's number within its block.
    thread: usize,
    cause: String,
}

type Faulting<T> = Result<T, Box<Fault>>;

/// The shape and the arguments of a launch.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// Blocks, x first.
    pub grid: [u32; 3],
    /// Threads a block, x first.
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory.
    pub shared: u32,
    /// The parameters, laid out as the kernel declares them.
    pub arguments: &'a [u8],
    /// Blocks a cluster, for the special registers alone. Without it, every block is a cluster of its own.
    pub cluster: Option<[u32; 3]>,
    /// For a cooperative launch, the address of 8 zeroed bytes that the grid's barrier counts in; else 0.
    pub grid_barrier: u64,
    /// What the clock registers count from.
    pub clock: u64,
}

impl<'a> From<&'a backend::Launch> for Request<'a> {
    fn from(launch: &'a backend::Launch) -> Self {
        let backend::Launch { grid, block, shared, ref arguments, .. } = *launch;
        Self { grid, block, shared, arguments, cluster: None, grid_barrier: 0, clock: 0 }
    }
}

/// What the blocks of one launch share.
pub struct Launch<'a> {
    host: &'a Host,
    program: &'a Program,
    rules: Rules<'a>,
    grid: [u32; 3],
    block: [u32; 3],
    cluster: Option<[u32; 3]>,
    grid_barrier: u64,
    clock: u64,
    threads: usize,
    dynamic_shared: usize,
    arguments: Bytes,
    /// For each warp, the thread indices along x, y and z.
    thread_indices: Vec<[Row; 3]>,
    blocks: u64,
    /// The order of blocks within a whole wave, and within the last, partial one.
    wave_orders: [Vec<u8>; 2],
    /// The warp that runs first in each block.
    first_warp: usize,
    started_blocks: AtomicU64,
    interrupts_at_start: u64,
    failed: AtomicBool,
    outcome: Mutex<backend::Result<AccessLog>>,
}

/// What one host thread keeps for the length of a launch.
struct Worker<'a> {
    launch: &'a Launch<'a>,
    views: Views<'a>,
    /// The ops executed so far.
    ops: u64,
    /// The ops that have made a stray read, so that the warnings are not locked for each read.
    strays: HashSet<Pc>,
}

impl<'a> Launch<'a> {
    /// The shape must be within the device's limits.
    pub fn new<'r>(
        host: &'a Host,
        program: &'a Program,
        request: impl Into<Request<'r>>,
        rules: Rules<'a>,
        random: &mut impl RngCore,
        interrupts_at_start: u64,
    ) -> Self {
        let request = request.into();
        let threads = request.block.iter().product::<u32>() as usize;
        let blocks: u64 = request.grid.iter().map(|&extent| u64::from(extent)).product();
        let arguments = Bytes::new(request.arguments.len());
        arguments.write(0, request.arguments);
        let wave_orders = [if blocks < WAVE { 0 } else { WAVE }, blocks % WAVE].map(|length| {
            let mut order: Vec<u8> = (0..length as u8).collect();
            order.shuffle(random);
            order
        });
        Self {
            host,
            program,
            rules,
            grid: request.grid,
            block: request.block,
            cluster: request.cluster,
            grid_barrier: request.grid_barrier,
            clock: request.clock,
            threads,
            dynamic_shared: request.shared as usize,
            arguments,
            thread_indices: thread_indices(request.block, threads),
            blocks,
            wave_orders,
            first_warp: if program.has_atomics { random.random_range(0..threads.div_ceil(LANES)) } else { 0 },
            started_blocks: AtomicU64::new(0),
            interrupts_at_start,
            failed: AtomicBool::new(false),
            outcome: Mutex::new(Ok(AccessLog::default())),
        }
    }

    /// Runs all blocks. The first shows whether the rest are worth more threads.
    pub fn run(&self) -> backend::Result<AccessLog> {
        let mut worker = Worker::new(self);
        worker.run_blocks(1);
        let remaining = self.blocks - 1;
        let is_large = remaining >= 2 && worker.ops.saturating_mul(remaining) >= PARALLEL_OPS;
        let helpers = if is_large { (self.host.threads.helpers() as u64).min(remaining - 1) } else { 0 };
        if helpers == 0 {
            worker.finish();
        } else {
            self.host.threads.scope(|scope| self.share(scope, helpers, worker));
        }
        std::mem::replace(&mut *lock(&self.outcome), Ok(AccessLog::default()))
    }

    fn share<'s>(&'s self, scope: &rayon::Scope<'s>, helpers: u64, own: Worker) {
        for _ in 0..helpers {
            scope.spawn(|_| Worker::new(self).finish());
        }
        own.finish();
    }

    fn next_block(&self) -> Option<Block> {
        let turn = self.started_blocks.fetch_add(1, Relaxed);
        if turn >= self.blocks {
            return None;
        }
        let wave = turn / WAVE * WAVE;
        let order = &self.wave_orders[usize::from(wave + WAVE > self.blocks)];
        Some(Block::new(self, coordinates(wave + u64::from(order[(turn - wave) as usize]), self.grid)))
    }

    fn about_cluster(&self, block: [u32; 3], question: InCluster, axis: Option<usize>) -> u64 {
        let shape = self.cluster.unwrap_or([1; 3]);
        let place = |axis: usize| block[axis] % shape[axis];
        u64::from(match (question, axis) {
            (InCluster::Block, Some(axis)) => place(axis),
            (InCluster::Block, None) => place(0) + shape[0] * (place(1) + shape[1] * place(2)),
            (InCluster::Shape, Some(axis)) => shape[axis],
            (InCluster::Shape, None) => shape.iter().product(),
            (InCluster::Index, _) => axis.map_or(0, |axis| block[axis] / shape[axis]),
            (InCluster::Count, _) => axis.map_or(0, |axis| self.grid[axis] / shape[axis]),
            (InCluster::IsExplicit, _) => self.cluster.is_some().into(),
        })
    }

    fn fail(&self, error: BackendError) {
        if !self.failed.swap(true, Relaxed) {
            *lock(&self.outcome) = Err(error);
        }
    }

    fn describe(&self, block: [u32; 3], fault: &Fault) -> String {
        let [block, thread] =
            [block, coordinates(fault.thread as u64, self.block)].map(|[x, y, z]| (x, y, z));
        let (kernel, place) = (&self.program.name, &self.program.places[fault.pc]);
        format!("kernel `{kernel}` at {place}, block {block:?}, thread {thread:?}: {}", fault.cause)
    }
}

impl<'a> Worker<'a> {
    fn new(launch: &'a Launch<'a>) -> Self {
        Self { launch, views: Views::new(launch.rules), ops: 0, strays: HashSet::new() }
    }

    /// Runs blocks until none is left.
    fn finish(mut self) {
        self.run_blocks(u64::MAX);
        if let Ok(access_log) = &mut *lock(&self.launch.outcome) {
            self.views.add_to(access_log);
        }
    }

    /// Runs up to `count` blocks one by one. While one seems to wait for another, more are started.
    fn run_blocks(&mut self, count: u64) {
        let launch = self.launch;
        let mut resident = VecDeque::new();
        for _ in 0..count {
            let Some(block) = launch.next_block() else { return };
            resident.push_back(block);
            while let Some(mut block) = resident.pop_front() {
                if launch.host.interrupts.load(Relaxed) != launch.interrupts_at_start {
                    launch.fail(interrupted(&format!("kernel `{}`", launch.program.name)));
                }
                if launch.failed.load(Relaxed) {
                    return;
                }
                match block.run(self) {
                    Ok(Progress::Finished) => {}
                    Ok(Progress::Working) => resident.push_back(block),
                    Ok(Progress::Polling) => {
                        resident
                            .extend((resident.len() < MAX_RESIDENT).then(|| launch.next_block()).flatten());
                        resident.push_back(block);
                    }
                    Err(fault) => {
                        return launch
                            .fail(BackendError::new(Failure::Fault, launch.describe(block.index, &fault)));
                    }
                }
            }
        }
    }

    /// Warns of a stray read, once for each source line.
    fn warn(&mut self, block: [u32; 3], fault: &Fault) {
        let mut warnings = lock(&self.launch.host.warnings);
        if warnings.places.insert(self.launch.program.places[fault.pc].clone()) {
            warnings.pending.push(self.launch.describe(block, fault));
        }
    }
}

fn coordinates(number: u64, shape: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = shape.map(u64::from);
    [number % x, number / x % y, number / x / y].map(|index| index as u32)
}

fn thread_indices(block: [u32; 3], threads: usize) -> Vec<[Row; 3]> {
    let mut warps = vec![[[0; LANES]; 3]; threads.div_ceil(LANES)];
    let mut thread = 0;
    for z in 0..block[2] {
        for y in 0..block[1] {
            for x in 0..block[0] {
                let ([xs, ys, zs], lane) = (&mut warps[thread / LANES], thread % LANES);
                (xs[lane], ys[lane], zs[lane]) = (x, y, z);
                thread += 1;
            }
        }
    }
    warps
}
