//! Runs work on the simulator.
//!
//! The nodes of a graph run one at a time, in a seeded order that respects only the edges. Two nodes that conflict
//! with no path between them are a fault, whichever of them ran first.

use std::ops::Range;
use std::sync::Arc;
use std::time::SystemTime;

use graphlaunch_sim::bare::{AccessLog, Ancestry, ConcurrentNodes, History, Request};
use graphlaunch_sys::driver::*;
use rand::Rng;

use crate::code::launch::Launch;
use crate::graph::executable::{Program, Shape};
use crate::queue::Job;
use crate::work::Work;
use crate::{Driver, Result, complain};

/// The error says what went wrong.
type Ran<T> = std::result::Result<T, String>;

/// The edges that really order the nodes of one graph, by their positions in it.
pub struct Order {
    followers: Vec<Vec<usize>>,
    edges_into: Vec<usize>,
    ancestry: Ancestry,
    /// For each node, the orders of its child or of its bodies.
    inner: Vec<Vec<Order>>,
}

impl Order {
    fn of(shape: &Shape, program: &Program) -> Self {
        let mut before: Vec<Vec<usize>> = Vec::new();
        let mut followers = vec![Vec::new(); shape.len()];
        for (position, slot) in shape.iter().enumerate() {
            let waits = matches!(&*program.works[slot.work], Work::Launch(launch) if launch.function.waits);
            let mut own = Vec::new();
            for &(from, edge) in &slot.after {
                // Behind a programmatic edge, a kernel that does not wait knows only that the other has started.
                if edge.is_plain() || waits { own.push(from) } else { own.extend(&before[from]) }
            }
            own.iter().for_each(|&from| followers[from].push(position));
            before.push(own);
        }
        let inner =
            shape.iter().map(|slot| slot.inner.iter().map(|inner| Self::of(inner, program)).collect());
        Self {
            followers,
            edges_into: before.iter().map(Vec::len).collect(),
            ancestry: Ancestry::new(&before),
            inner: inner.collect(),
        }
    }
}

/// The simulator describes a fault in words alone.
fn status_of(fault: &str) -> CUresult {
    let statuses = [
        ("is out of bounds", CUDA_ERROR_ILLEGAL_ADDRESS),
        ("is misaligned", CUDA_ERROR_MISALIGNED_ADDRESS),
        ("assertion `", CUDA_ERROR_ASSERT),
    ];
    statuses.iter().find(|(words, _)| fault.contains(words)).map_or(CUDA_ERROR_LAUNCH_FAILED, |found| found.1)
}

impl Driver {
    pub fn run(&mut self, job: &Job) -> Result {
        let ran = match job {
            Job::Single(work) => self.run_work(work, None).map(drop),
            Job::Graph(program) => self.run_program(program),
        };
        ran.inspect_err(|fault| complain(fault)).map_err(|fault| status_of(&fault))
    }

    fn run_program(&mut self, program: &Program) -> Ran<()> {
        for work in program.works.iter() {
            if let Work::Conditional { condition, .. } = &**work
                && let Some(default) = condition.default
            {
                self.write_word(condition.handle(), default);
            }
        }
        let order = program.order.get_or_init(|| Order::of(&program.shape, program));
        self.run_graph(program, &program.shape, order, None, &mut AccessLog::default())
    }

    /// Adds what the graph touches to `touched`, if there are `outer` nodes to check it against.
    fn run_graph(
        &mut self,
        program: &Program,
        shape: &Shape,
        order: &Order,
        outer: Option<&ConcurrentNodes<'_>>,
        touched: &mut AccessLog,
    ) -> Ran<()> {
        let mut history =
            (outer.is_some() || !order.ancestry.is_line()).then(|| History::new(&order.ancestry));
        let mut waiting_for = order.edges_into.clone();
        let mut ready: Vec<usize> = (0..shape.len()).filter(|&node| waiting_for[node] == 0).collect();
        while !ready.is_empty() {
            let node = ready.swap_remove(self.random.random_range(0..ready.len()));
            let (slot, concurrent) =
                (&shape[node], history.as_ref().map(|history| history.concurrent_with(node, outer)));
            let work = &*program.works[slot.work];
            let mut access_log =
                self.run_work(work, concurrent).map_err(|fault| format!("node {node}: {fault}"))?;
            let mut is_first = true;
            while let Some(inner) = self.next_inner(work, is_first, concurrent, &mut access_log)? {
                let (shape, order) = (&slot.inner[inner], &order.inner[node][inner]);
                self.run_graph(program, shape, order, concurrent.as_ref(), &mut access_log)?;
                is_first = false;
            }
            if let Some(history) = &mut history {
                history.add(node, &Arc::from(format!("node {node}")), access_log, touched);
            }
            for &next in &order.followers[node] {
                waiting_for[next] -= 1;
                ready.extend((waiting_for[next] == 0).then_some(next));
            }
        }
        Ok(())
    }

    /// Which of a node's inner graphs runs next, if any.
    fn next_inner(
        &self,
        work: &Work,
        is_first: bool,
        concurrent: Option<ConcurrentNodes<'_>>,
        access_log: &mut AccessLog,
    ) -> Ran<Option<usize>> {
        let Work::Conditional { condition, kind, bodies } = work else {
            return Ok((is_first && matches!(work, Work::Child(_))).then_some(0));
        };
        if !is_first && *kind != CU_GRAPH_COND_TYPE_WHILE {
            return Ok(None);
        }
        let cell = self.reach(condition.handle()..condition.handle() + 4, false, concurrent, access_log)?;
        // SAFETY: `reach` has checked these four bytes, which start an allocation.
        let value = unsafe { cell.cast::<u32>().read() } as usize;
        let body = if *kind == CU_GRAPH_COND_TYPE_SWITCH { value } else { usize::from(value == 0) };
        Ok((body < bodies.len()).then_some(body))
    }

    fn run_work(&mut self, work: &Work, concurrent: Option<ConcurrentNodes<'_>>) -> Ran<AccessLog> {
        let mut access_log = AccessLog::default();
        match work {
            Work::Launch(launch) => return self.run_launch(launch, concurrent),
            Work::Copy(copy) => {
                for (from, to) in copy.from.iter().zip(copy.to.iter()) {
                    let bytes = (from.end - from.start) as usize;
                    let mut storage = |row: Range<u64>, is_pageable, writing| match is_pageable {
                        true => Ok(row.start as *mut u8),
                        false => self.reach(row, writing, concurrent, &mut access_log),
                    };
                    let from = storage(from, copy.from.kind.is_none(), false)?;
                    // SAFETY: `reach` has checked the driver's memory, and the caller vouched for pageable memory.
                    unsafe { storage(to, copy.to.kind.is_none(), true)?.copy_from(from, bytes) };
                }
            }
            Work::Fill(fill) => {
                for row in fill.to.iter() {
                    let bytes = (row.end - row.start) as usize;
                    let start = self.reach(row, true, concurrent, &mut access_log)?;
                    // SAFETY: `reach` has checked the row, and nothing else runs.
                    let row = unsafe { std::slice::from_raw_parts_mut(start, bytes) };
                    repeat(&fill.given.value.to_le_bytes()[..fill.given.elementSize as usize], row);
                }
            }
            // SAFETY: the caller gave this function for this data.
            Work::Host(function, data) => unsafe { function(*data) },
            // Events and allocations have had their effect when the work was queued.
            Work::Wait(_) | Work::Record(_) | Work::Allocate(_) | Work::Free(_) => {}
            Work::Empty | Work::Child(_) | Work::Conditional { .. } => {}
        }
        Ok(access_log)
    }

    /// Checks an access, and gives where its bytes are stored.
    fn reach(
        &self,
        row: Range<u64>,
        writing: bool,
        concurrent: Option<ConcurrentNodes<'_>>,
        access_log: &mut AccessLog,
    ) -> Ran<*mut u8> {
        self.machine.touch(row.clone(), writing, concurrent, access_log)?;
        Ok(self.region(row.start).expect("the access was allowed").storage_of(row.start))
    }

    fn run_launch(&mut self, launch: &Launch, concurrent: Option<ConcurrentNodes<'_>>) -> Ran<AccessLog> {
        let function = &launch.function;
        if self.modules.get(function.module).is_err() {
            return Err(format!("the module of the kernel {:?} has been unloaded", function.name));
        }
        let barrier = launch.is_cooperative().then(|| self.own_allocation(8));
        let barrier =
            barrier.transpose().map_err(|status| format!("the grid has no barrier: error {status}"))?;
        let grid_barrier = barrier.as_ref().map_or(0, |barrier| barrier.addresses.start);
        if barrier.is_some() {
            [grid_barrier, grid_barrier + 4].into_iter().for_each(|word| self.write_word(word, 0));
        }
        let request = Request {
            grid: launch.grid,
            block: launch.block,
            shared: launch.shared,
            arguments: &launch.arguments,
            cluster: launch.cluster(),
            grid_barrier,
            clock: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64,
        };
        self.machine.launch(&function.kernel, request, concurrent, &mut self.random)
    }
}

/// Fills `row` with `element`, doubling what is done each time.
fn repeat(element: &[u8], row: &mut [u8]) {
    row[..element.len()].copy_from_slice(element);
    let mut done = element.len();
    while done < row.len() {
        let more = done.min(row.len() - done);
        row.copy_within(..more, done);
        done += more;
    }
}
