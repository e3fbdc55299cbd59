//! One warp: which of its lanes are where, and whose turn it is.
//!
//! Lanes at the same op under the same calls form a path. The path that is furthest behind runs, so that
//! diverged lanes reconverge. One that spins is set aside, so that the others progress.

use std::cell::RefCell;

use super::block::Context;
use super::{Fault, Faulting, Launch};
use crate::memory::Bytes;
use crate::program::{Action, Pc, Program};
use crate::registers::{LANES, Mask, Registers, StoredRow, first_lane};

/// The backward branches and calls in one turn of a warp.
const TURN: i32 = 1024;
/// What a loop's pass costs when it polls memory, so that a spinning warp soon gives way.
const POLL_COST: i32 = 64;
const BARRIERS: u64 = 16;

thread_local! {
    /// Warps that have finished, kept for their storage.
    #[expect(clippy::vec_box, reason = "warps move between here and blocks as boxes")]
    static SPARE: RefCell<Vec<Box<Warp>>> = const { RefCell::new(Vec::new()) };
}
const MAX_SPARE: usize = 32;

/// When two paths merge, the lesser state wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    SetAside,
    Ready,
    AtCollective,
    AtBarrier,
}

/// One call of a function.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Frame {
    pub routine: usize,
    pub first_row: usize,
    /// Its local address.
    pub start: usize,
}

/// Lanes that run together.
#[derive(Clone)]
pub struct Path {
    pub mask: Mask,
    pub pc: Pc,
    pub state: State,
    pub frame: Frame,
    /// Each call that led here, outermost first, with the frame that made it.
    pub callers: Vec<(Pc, Frame)>,
}

impl Path {
    /// Whether it should run before lanes that are at `pc` under `callers`.
    pub fn is_behind(&self, callers: &[(Pc, Frame)], pc: Pc, program: &Program) -> bool {
        fn ranks(callers: &[(Pc, Frame)], pc: Pc, program: &Program) -> impl Iterator<Item = u32> {
            callers.iter().map(|&(call, _)| call).chain([pc]).map(|pc| program.ranks[pc])
        }
        ranks(&self.callers, self.pc, program).lt(ranks(callers, pc, program))
    }

    /// The same place, for some of the lanes.
    pub fn part(&self, mask: Mask) -> Self {
        Self { mask, ..self.clone() }
    }
}

/// How a warp's turn ended.
pub enum Outcome {
    Finished,
    Paused,
    Arrived(Arrival),
}

/// Lanes at a barrier.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub pc: Pc,
    pub id: usize,
    pub expected: Option<usize>,
    /// Whether all threads of the block must be at this very op.
    strict: bool,
    pub waits: bool,
    pub threads: u32,
    /// The threads for which a reduction's predicate is true.
    pub true_for: u32,
}

impl Arrival {
    pub fn meets(&self, other: &Self) -> bool {
        self.id == other.id && (self.pc == other.pc || !(self.strict && other.strict))
    }
}

#[derive(Default)]
pub struct Warp {
    pub index: usize,
    /// The lanes that have not exited.
    pub live: Mask,
    /// All paths but the one that runs.
    pub paths: Vec<Path>,
    pub rows: Vec<StoredRow>,
    /// Each lane's local memory, one after another.
    pub local: Bytes,
    pub local_stride: usize,
    /// What is left of this turn.
    budget: i32,
    /// Whether it has looked for another thread's signal since the last backward branch.
    pub polling: bool,
    /// Whether it has done so in any loop of its latest turn.
    pub polled_in_turn: bool,
}

impl Warp {
    pub fn start(launch: &Launch, index: usize) -> Box<Self> {
        let mut warp = SPARE.with_borrow_mut(Vec::pop).unwrap_or_default();
        let kernel = &launch.program.routines[0];
        warp.index = index;
        warp.live = Mask::MAX >> (LANES - (launch.threads - index * LANES).min(LANES));
        warp.polling = false;
        warp.reserve(kernel.rows, kernel.frame_bytes);
        let (mask, frame) = (warp.live, Frame::default());
        warp.paths.push(Path { mask, pc: kernel.entry, state: State::Ready, frame, callers: Vec::new() });
        warp
    }

    pub fn recycle(self: Box<Self>) {
        SPARE.with_borrow_mut(|spare| spare.extend((spare.len() < MAX_SPARE).then_some(self)));
    }

    /// Makes room for this many rows, and this many local bytes in each lane.
    pub fn reserve(&mut self, rows: usize, local_bytes: usize) {
        if self.rows.len() < rows {
            self.rows.resize(rows, StoredRow::default());
        }
        if self.local_stride < local_bytes {
            let (old, stride) = (self.local_stride, local_bytes.next_power_of_two());
            let local = Bytes::new(stride * LANES);
            (0..LANES)
                .for_each(|lane| local.copy_from(lane * stride, &self.local, lane * old..(lane + 1) * old));
            (self.local, self.local_stride) = (local, stride);
        }
    }

    pub fn run(&mut self, context: &mut Context) -> Faulting<Outcome> {
        let program = context.worker.launch.program;
        (self.budget, self.polled_in_turn) = (TURN, false);
        loop {
            while let Some(path) = self.take_ready(program) {
                self.advance(path, context)?;
                if self.budget <= 0 {
                    if self.paths.iter().all(|path| path.state != State::SetAside) {
                        return Ok(Outcome::Paused);
                    }
                    self.budget = TURN;
                }
            }
            if self.paths.is_empty() {
                return Ok(Outcome::Finished);
            }
            let completed = self.complete_collectives(program);
            if self.paths.iter().any(|path| path.state == State::SetAside) {
                if completed {
                    continue;
                }
                self.paths
                    .iter_mut()
                    .filter(|p| p.state == State::SetAside)
                    .for_each(|p| p.state = State::Ready);
                return Ok(Outcome::Paused);
            } else if !completed {
                return self.arrival(program).map(Outcome::Arrived);
            }
        }
    }

    fn take_ready(&mut self, program: &Program) -> Option<Path> {
        let ready = self.paths.iter().enumerate().filter(|(_, path)| path.state == State::Ready);
        let (index, _) =
            ready.reduce(|a, b| if b.1.is_behind(&a.1.callers, a.1.pc, program) { b } else { a })?;
        Some(self.paths.swap_remove(index))
    }

    /// Puts a path back, merged with any that is at the same place.
    pub fn park(&mut self, path: Path) {
        match self.paths.iter_mut().find(|other| other.pc == path.pc && other.callers == path.callers) {
            Some(other) => (other.mask, other.state) = (other.mask | path.mask, other.state.min(path.state)),
            None => self.paths.push(path),
        }
    }

    /// Counts a step that could repeat for ever, and tells whether the turn is over.
    #[inline]
    pub fn spend(&mut self, path: &mut Path, program: &Program) -> bool {
        self.polled_in_turn |= self.polling;
        self.budget -= if std::mem::take(&mut self.polling) { POLL_COST } else { 1 };
        if self.budget <= 0 && (self.polled_in_turn || program.has_atomics) {
            path.state = State::SetAside;
        }
        self.budget <= 0
    }

    /// Sums up the paths when none can run, which is sound only if all are at one barrier.
    fn arrival(&mut self, program: &Program) -> Faulting<Arrival> {
        let mut total: Option<Arrival> = None;
        for path in &self.paths {
            let lane = first_lane(path.mask);
            let Action::Barrier(barrier) = &program.ops[path.pc].action else {
                let cause = "the threads of its mask do not all reach this warp-wide operation";
                return Err(self.fault(path.pc, lane, cause.into()));
            };
            let registers =
                Registers { rows: &mut self.rows[path.frame.first_row..], constants: &program.constants };
            let id = registers.get(barrier.id, lane);
            let truth =
                barrier.reduction.as_ref().map_or(0, |reduction| registers.truth(reduction.input.low));
            let arrival = Arrival {
                pc: path.pc,
                id: id as usize,
                expected: barrier.threads.map(|threads| registers.get(threads, lane) as usize),
                strict: barrier.aligned && barrier.threads.is_none(),
                waits: barrier.waits,
                threads: path.mask.count_ones(),
                true_for: (truth & path.mask).count_ones(),
            };
            if id >= BARRIERS {
                return Err(self.fault(
                    path.pc,
                    lane,
                    format!("there is no barrier {id}: a block has {BARRIERS}"),
                ));
            }
            total = Some(match total {
                None => arrival,
                Some(sum) if sum.meets(&arrival) => Arrival {
                    threads: sum.threads + arrival.threads,
                    true_for: sum.true_for + arrival.true_for,
                    ..sum
                },
                Some(sum) => return Err(self.fault(path.pc, lane, unreached(program, sum.pc))),
            });
        }
        Ok(total.expect("a warp that has not finished has a path"))
    }

    /// The fault of a warp that waits at a barrier while other threads wait at `other`.
    pub fn unreached_barrier(&self, program: &Program, other: Pc) -> Box<Fault> {
        self.fault(self.paths[0].pc, first_lane(self.paths[0].mask), unreached(program, other))
    }

    pub fn leave_barrier(&mut self, program: &Program, true_for: u32, threads: u32) {
        for path in &mut self.paths {
            if let Action::Barrier(barrier) = &program.ops[path.pc].action
                && let Some(reduction) = &barrier.reduction
            {
                let mut registers =
                    Registers { rows: &mut self.rows[path.frame.first_row..], constants: &[] };
                registers.broadcast(reduction.result, path.mask, (reduction.combine)(true_for, threads));
            }
            (path.pc, path.state) = (path.pc + 1, State::Ready);
        }
    }

    #[cold]
    pub fn fault(&self, pc: Pc, lane: usize, cause: String) -> Box<Fault> {
        Box::new(Fault { pc, thread: self.index * LANES + lane, cause })
    }
}

fn unreached(program: &Program, other: Pc) -> String {
    let place = &program.places[other];
    format!("not all threads of the block reach this barrier: others wait at the barrier at {place}")
}
