//! One block: its shared memory, its warps, and the barriers between them.

use super::warp::{Arrival, Outcome, Warp};
use super::{Faulting, Launch, Worker};
use crate::memory::Bytes;
use crate::registers::LANES;

/// How a block's turn ended.
pub enum Progress {
    Finished,
    Working,
    /// It keeps reading memory that another block might change.
    Polling,
}

/// A warp holds registers only while it runs, so that warps without barriers reuse one set.
enum Slot {
    NotStarted,
    Running(Box<Warp>),
    Waiting(Box<Warp>, usize),
    Finished,
}

/// What a warp sees of the block and the host thread that run it.
pub struct Context<'c, 'a> {
    pub worker: &'c mut Worker<'a>,
    pub block: [u32; 3],
    pub shared: &'c Bytes,
}

/// The warps that have arrived at one barrier, summed up.
struct Gathering {
    first: Arrival,
    warps: usize,
    true_for: u32,
    threads: u32,
}

pub struct Block {
    pub index: [u32; 3],
    shared: Bytes,
    warps: Vec<Slot>,
    live_warps: usize,
    gatherings: Vec<Gathering>,
}

impl Block {
    pub fn new(launch: &Launch, index: [u32; 3]) -> Self {
        let shared = Bytes::new(launch.program.dynamic_start + launch.dynamic_shared);
        // A GPU leaves this memory undefined. The fill here is a NaN in every format, so that any use of it
        // shows.
        shared.fill(0..shared.capacity(), 1, 0xFF);
        let warps: Vec<_> = launch.thread_indices.iter().map(|_| Slot::NotStarted).collect();
        Self { index, shared, live_warps: warps.len(), warps, gatherings: Vec::new() }
    }

    /// Gives each warp that can run one turn.
    pub fn run(&mut self, worker: &mut Worker) -> Faulting<Progress> {
        let launch = worker.launch;
        let mut progress = Progress::Working;
        for index in (launch.first_warp..self.warps.len()).chain(0..launch.first_warp) {
            let mut warp = match std::mem::replace(&mut self.warps[index], Slot::Finished) {
                Slot::NotStarted => Warp::start(launch, index),
                Slot::Running(warp) => warp,
                idle => {
                    self.warps[index] = idle;
                    continue;
                }
            };
            let outcome = warp.run(&mut Context { worker, block: self.index, shared: &self.shared })?;
            if warp.polled_in_turn {
                progress = Progress::Polling;
            }
            match outcome {
                Outcome::Finished => {
                    self.live_warps -= 1;
                    warp.recycle();
                }
                Outcome::Paused => self.warps[index] = Slot::Running(warp),
                Outcome::Arrived(arrival) => {
                    self.gather(launch, &warp, arrival)?;
                    self.warps[index] = if arrival.waits {
                        Slot::Waiting(warp, arrival.id)
                    } else {
                        warp.leave_barrier(launch.program, 0, 0);
                        Slot::Running(warp)
                    };
                }
            }
            self.release(launch);
        }
        if self.live_warps == 0 {
            return Ok(Progress::Finished);
        }
        self.check_for_deadlock(launch)?;
        Ok(progress)
    }

    fn gather(&mut self, launch: &Launch, warp: &Warp, arrival: Arrival) -> Faulting<()> {
        let Some(gathering) = self.gatherings.iter_mut().find(|g| g.first.id == arrival.id) else {
            let Arrival { true_for, threads, .. } = arrival;
            self.gatherings.push(Gathering { first: arrival, warps: 1, true_for, threads });
            return Ok(());
        };
        if !gathering.first.meets(&arrival) {
            return Err(warp.unreached_barrier(launch.program, gathering.first.pc));
        }
        gathering.warps += 1;
        gathering.true_for += arrival.true_for;
        gathering.threads += arrival.threads;
        Ok(())
    }

    /// Opens each barrier that has all its warps. Those that have exited count as arrived.
    fn release(&mut self, launch: &Launch) {
        let (warps, live) = (&mut self.warps, self.live_warps);
        self.gatherings.retain(|gathering| {
            let waits_here = |slot: &Slot| matches!(slot, Slot::Waiting(_, id) if *id == gathering.first.id);
            let is_full = gathering.first.expected.is_some_and(|threads| gathering.warps * LANES >= threads);
            let opens = is_full
                || gathering.warps >= live && warps.iter().filter(|slot| waits_here(slot)).count() == live;
            for slot in warps.iter_mut().take_while(|_| opens).filter(|slot| waits_here(slot)) {
                if let Slot::Waiting(mut warp, _) = std::mem::replace(slot, Slot::Finished) {
                    warp.leave_barrier(launch.program, gathering.true_for, gathering.threads);
                    *slot = Slot::Running(warp);
                }
            }
            !opens
        });
    }

    fn check_for_deadlock(&self, launch: &Launch) -> Faulting<()> {
        if self.warps.iter().any(|slot| matches!(slot, Slot::Running(_))) {
            return Ok(());
        }
        let stuck = self.warps.iter().find_map(|slot| match slot {
            Slot::Waiting(warp, id) => Some((warp, self.gatherings.iter().find(|g| g.first.id != *id))),
            _ => None,
        });
        match stuck {
            Some((warp, other)) => {
                Err(warp.unreached_barrier(launch.program, other.unwrap_or(&self.gatherings[0]).first.pc))
            }
            None => Ok(()),
        }
    }
}
