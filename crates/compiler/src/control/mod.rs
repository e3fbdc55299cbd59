//! Moves choices, and the tests of loops' flags, from the host to the device.
//!
//! A pass of a WHILE node costs as much as several kernels, so its body is a block of many passes. After each
//! pass a small kernel counts it and tests the flag. Once the loop has ended, that kernel clears a latch, and
//! the kernels of the block's remaining passes read the latch and do nothing. The count then says which memory
//! holds each swapped buffer.

mod flag_loop;

use std::collections::BTreeSet;

use graphlaunch_ir::{
    Access, Buffer, BufferId, Builtin, Callee, Choice, Conditional, Counted, Expr, Loop, Note, Op, Operator,
    Pacing, Program, Reader, Renaming, ScalarType, Site, Slice, Stage, Step, Storage, Tallies, Tally,
};
use graphlaunch_model::{Driver, MAX_BATCH_NODES, flag_loop_block};

use self::flag_loop::FlagLoop;
use crate::aliases::Aliases;
use crate::builtins::loop_state;
use crate::flatten::Flattener;
use crate::moves::exchange;
use crate::pieces::{HostSwitch, Piece, straight};
use crate::{Target, swaps};

/// The longest cycle of swaps that the device undoes after a loop.
const MAX_PERIOD: u64 = 8;
/// A loop that may run more steps than this is paced by the host, if that must be able to stop it.
const MAX_UNWATCHED_STEPS: u64 = 100_000;
/// The passes between two deliveries of read-backs, unless their entries are large.
const READ_BACK_BLOCK: u64 = 16;
const MAX_RING_BYTES: u64 = 64 << 20;
const MAX_STAGED_ELEMENTS: u64 = 256;

/// What the control phase makes.
pub(crate) struct Controlled {
    pub pieces: Vec<Piece>,
    /// As in [`Schedule::tallies`](graphlaunch_ir::Schedule::tallies).
    pub tallies: Option<Tallies>,
    pub notes: Vec<Note>,
}

/// Lowers the loops and choices among `pieces`, innermost first. A short loop whose body has become straight
/// goes back to `flattener`.
pub(crate) fn lower(
    program: &mut Program,
    pieces: Vec<Piece>,
    target: &Target,
    flattener: &mut Flattener,
) -> Controlled {
    let mut control = Control { target, flattener, words: None, tallies: Vec::new(), notes: BTreeSet::new() };
    let pieces = control.pieces(program, pieces, false);
    control.finish(program, pieces)
}

struct Control<'a> {
    target: &'a Target,
    flattener: &'a mut Flattener,
    /// The buffer of all loops' states and all counts, in 64-bit words, once there is one.
    words: Option<BufferId>,
    tallies: Vec<Tally>,
    notes: BTreeSet<(&'static str, String)>,
}

fn internal(
    program: &mut Program,
    name: &str,
    ty: ScalarType,
    shape: Vec<usize>,
    storage: Storage,
) -> BufferId {
    program.buffers.push(Buffer { name: name.into(), ty, shape, storage, address: 0 })
}

fn is_read_back(piece: &Piece) -> bool {
    matches!(piece, Piece::Break(Step { op: Op::ReadBack(_, from), .. }) if from.len.count().is_some())
}

/// Why `pieces` cannot be the body of a conditional node, if they cannot.
fn obstacle(program: &Program, pieces: &[Piece]) -> Option<String> {
    pieces.iter().find_map(|piece| match piece {
        Piece::Step(step) if !step.op.is_foreign() => None,
        Piece::Step(step) | Piece::Break(step) => {
            Some(format!("it holds the {} at {}", program.title(&step.op), step.site))
        }
        Piece::Unrolled(..) => None,
        Piece::Cut => Some("it holds a nested graph, and flattening is disabled".into()),
        Piece::Loop(..) | Piece::Paced(_) | Piece::Switch(..) => {
            Some("it holds a loop or a choice that the host drives".into())
        }
    })
}

/// What one execution of `body` adds to a run's report.
fn meaning(body: &Stage) -> Vec<Counted> {
    let kernels = body
        .steps
        .iter()
        .filter(|step| matches!(&step.op, Op::Launch(launch) if matches!(launch.callee, Callee::Kernel(_))));
    body.unrolled
        .iter()
        .map(|(index, passes)| Counted::Passes(*index, *passes))
        .chain([Counted::Kernels(kernels.count() as u64)])
        .collect()
}

fn settling(program: &Program, mut renaming: Renaming, site: &Site) -> Vec<Step> {
    renaming.settle().into_iter().filter_map(|(one, other)| exchange(program, one, other, site)).collect()
}

fn conditional(
    site: &Site,
    flag: Slice,
    choice: Choice,
    tally: Option<Slice>,
    bodies: Vec<Vec<Step>>,
) -> Step {
    Step { op: Op::Conditional(Box::new(Conditional { flag, choice, tally, bodies })), site: site.clone() }
}

impl Control<'_> {
    /// `is_inner` says whether the pieces are in a loop or a choice.
    fn pieces(&mut self, program: &mut Program, pieces: Vec<Piece>, is_inner: bool) -> Vec<Piece> {
        if pieces.iter().all(Piece::is_straight) {
            return pieces;
        }
        let mut lowered = Vec::with_capacity(pieces.len());
        for piece in pieces {
            match piece {
                Piece::Loop(repeat, body) => {
                    let body = self.pieces(program, body, true);
                    if !self.flattener.unroll(&repeat, &body, is_inner, &mut lowered) {
                        lowered.extend(self.repeat(program, repeat, body, is_inner));
                    }
                }
                Piece::Switch(mut switch) => {
                    switch
                        .cases
                        .iter_mut()
                        .for_each(|case| *case = self.pieces(program, std::mem::take(case), true));
                    lowered.push(self.switch(program, switch));
                }
                Piece::Break(step) => lowered.extend(self.pause(program, step)),
                Piece::Step(_) | Piece::Unrolled(..) | Piece::Paced(_) | Piece::Cut => lowered.push(piece),
            }
        }
        lowered
    }

    /// Reserves `count` words, and gives the first one's position and the slice.
    fn reserve(&mut self, program: &mut Program, count: usize) -> (usize, Slice) {
        let buffer = *self.words.get_or_insert_with(|| {
            internal(program, "control", ScalarType::U64, vec![0], Storage::Temporary)
        });
        let first = program[buffer].elements();
        program.buffers[buffer].shape[0] += count;
        (first, Slice { buffer, start: Expr::int(first), len: Expr::int(count) })
    }

    /// Clears the counts as a run starts, and passes them to the host as it ends.
    fn finish(self, program: &mut Program, mut pieces: Vec<Piece>) -> Controlled {
        let notes = self.notes.into_iter().map(|(topic, text)| Note { topic, text }).collect();
        let Some(words) = self.words.map(|words| Slice::whole(program, words)) else {
            return Controlled { pieces, tallies: None, notes };
        };
        let counts = internal(
            program,
            "counts",
            ScalarType::U64,
            program[words.buffer].shape.clone(),
            Storage::Staging,
        );
        let step = |op| Piece::Step(Step { op, site: Site::new("graphlaunch", 0) });
        pieces.insert(0, step(Op::Fill { value: Expr::int(0), to: words.clone() }));
        pieces.push(step(Op::Copy { from: words, to: Slice::whole(program, counts) }));
        Controlled { pieces, tallies: Some(Tallies { buffer: counts, counts: self.tallies }), notes }
    }

    fn rename(&mut self, program: &Program, body: &mut Stage) {
        let mut notes = BTreeSet::new();
        swaps::rename_stage(
            program,
            &Aliases::new(program),
            body,
            self.target.optimizations.rename,
            &mut notes,
        );
        self.notes.extend(notes.into_iter().map(|text| ("swap", text)));
    }

    fn switch(&mut self, program: &mut Program, switch: Box<HostSwitch>) -> Piece {
        let HostSwitch { cases, site, .. } = &*switch;
        let needs_newer_driver =
            (cases.len() > 1 || switch.choice == Choice::Case) && !self.target.device.has_switch_nodes();
        let obstacle = cases
            .iter()
            .find_map(|case| obstacle(program, case))
            .or(needs_newer_driver.then(|| "the driver is older than CUDA 12.8".into()));
        if !self.target.optimizations.control || obstacle.is_some() || cases.is_empty() {
            self.notes.extend(
                obstacle
                    .filter(|_| self.target.optimizations.control)
                    .map(|why| ("control", format!("the host makes the choice at {site}: {why}"))),
            );
            return Piece::Switch(switch);
        }
        let HostSwitch { flag, choice, cases, ref site } = *switch;
        let (first, tally) = self.reserve(program, cases.len());
        let mut bodies = Vec::new();
        for (word, case) in (first..).zip(cases) {
            let mut body = straight(case);
            self.tallies.push(Tally { word, means: meaning(&body) });
            self.rename(program, &mut body);
            bodies.push([body.steps, settling(program, body.renaming, site)].concat());
        }
        self.notes.insert(("control", format!("the device makes the choice at {site}")));
        Piece::Step(conditional(site, flag, choice, Some(tally), bodies))
    }

    /// The pieces for a break. The steps before it copy a few values that it only reads to the host,
    /// which saves a second wait for the device.
    fn pause(&self, program: &mut Program, mut step: Step) -> Vec<Piece> {
        let mut pieces = Vec::new();
        if let Op::Break(_, declared) = &mut step.op {
            let is_small = |(slice, access): &(Slice, Access)| {
                !access.writes && slice.len.count().is_some_and(|len| len <= MAX_STAGED_ELEMENTS)
            };
            let stages = self.target.optimizations.control && declared.operands.iter().all(is_small);
            for (slice, _) in declared.operands.iter_mut().filter(|_| stages) {
                let shape = vec![slice.len.count().unwrap_or(0) as usize];
                let copy = internal(
                    program,
                    "values for the host",
                    program[slice.buffer].ty,
                    shape,
                    Storage::Staging,
                );
                let to = Slice::whole(program, copy);
                pieces.push(Piece::Step(Step {
                    op: Op::Copy { from: std::mem::replace(slice, to.clone()), to },
                    site: step.site.clone(),
                }));
            }
        }
        pieces.push(Piece::Break(step));
        pieces
    }

    /// The pieces for a loop that is not written out.
    fn repeat(
        &mut self,
        program: &mut Program,
        repeat: Loop,
        body: Vec<Piece>,
        is_inner: bool,
    ) -> Vec<Piece> {
        let reads_back = body.iter().any(is_read_back);
        if !self.target.optimizations.control || repeat.stop.is_none() && !reads_back {
            return vec![Piece::Loop(repeat, body)];
        }
        self.try_repeat(program, &repeat, &body, is_inner).unwrap_or_else(|why| {
            self.notes.insert(("control", format!("the loop at {} waits for the host: {why}", repeat.site)));
            vec![Piece::Loop(repeat, body)]
        })
    }

    /// The pieces for a loop that need not wait for the host on each pass, or why it must.
    fn try_repeat(
        &mut self,
        program: &mut Program,
        repeat: &Loop,
        pieces: &[Piece],
        is_inner: bool,
    ) -> Result<Vec<Piece>, String> {
        let others: Vec<Piece> = pieces.iter().filter(|piece| !is_read_back(piece)).cloned().collect();
        let (reads_back, obstacle) = (others.len() < pieces.len(), obstacle(program, &others));
        let Some(stop) = &repeat.stop else {
            if !others.iter().all(Piece::is_straight) {
                return Err(obstacle.unwrap_or_default());
            }
            let mut body = self.with_rings(program, repeat, pieces, READ_BACK_BLOCK);
            body.repeat = Some(repeat.clone());
            return Ok(vec![Piece::Paced(Box::new(body))]);
        };
        obstacle.map_or(Ok(()), Err)?;

        let mut plain = straight(others);
        self.rename(program, &mut plain);
        let (nodes, period) = (plain.steps.len() as u64 + 1, plain.renaming.period());
        let most = repeat.count.count().unwrap_or(u64::MAX);
        let [on_device, on_host] = [Driver::Device, Driver::Host]
            .map(|driver| flag_loop_block(&self.target.costs, driver, nodes, most));
        let needs_host = if reads_back {
            Some("it reads results back")
        } else if plain.steps.iter().any(|step| step.op.uses(repeat.index)) {
            Some("it uses its index")
        } else if period > MAX_PERIOD || period > 2 && !self.target.device.has_switch_nodes() {
            Some("its swaps take many passes to come round")
        } else if self.target.optimizations.interruptible && most.saturating_mul(nodes) > MAX_UNWATCHED_STEPS
        {
            Some("it may be long, and must be interruptible")
        } else {
            (!is_inner && on_host.1 < on_device.1).then_some("that is faster here")
        };

        let (first, state) = self.reserve(program, loop_state::WORDS);
        let means = [meaning(&plain), vec![Counted::Passes(repeat.index, 1)]].concat();
        let ends = [
            (loop_state::STOPPED, vec![Counted::Stopped(repeat.index)]),
            (loop_state::EXHAUSTED, vec![Counted::Exhausted(repeat.index)]),
        ];
        self.tallies.extend(
            ends.into_iter()
                .chain([(loop_state::PASSES, means)])
                .map(|(word, means)| Tally { word: first + word, means }),
        );
        let flagged = FlagLoop { repeat, stop, state, first, period };
        let block = |advised: u64| {
            self.target.optimizations.batch.unwrap_or(advised).min(most).min(MAX_BATCH_NODES / nodes).max(1)
        };
        let (device_block, host_block) = (block(on_device.0), block(on_host.0));

        let Some(why) = needs_host else {
            let (steps, block) = flagged.on_device(program, self.target, plain, device_block);
            self.notes.insert((
                "control",
                format!("the loop at {} runs on the device, in blocks of {block}", repeat.site),
            ));
            return Ok(steps.into_iter().map(Piece::Step).collect());
        };
        let mut body = self.with_rings(
            program,
            repeat,
            pieces,
            if period <= MAX_PERIOD { host_block.next_multiple_of(period) } else { host_block },
        );
        self.rename(program, &mut body);
        let report = internal(program, "report", ScalarType::U64, vec![1], Storage::Staging);
        body.steps = body.steps.into_iter().map(|step| flagged.guarded(program, self.target, step)).collect();
        body.steps.push(flagged.step(program, Builtin::Test, &body.renaming, Some(report)));
        body.repeat = Some(Loop { stop: None, ..repeat.clone() });
        body.unrolled.clear();
        body.pacing.iter_mut().for_each(|pacing| pacing.report = Some(report));
        self.notes.insert((
            "control",
            format!("the host replays blocks of the loop at {} without stalling it: {why}", repeat.site),
        ));
        Ok(vec![
            Piece::Step(flagged.step(program, Builtin::Begin, &Renaming::default(), Some(report))),
            Piece::Paced(Box::new(body)),
        ])
    }

    /// A paced stage of `pieces`, in which each read-back is a copy into a ring on the host.
    fn with_rings(&self, program: &mut Program, repeat: &Loop, pieces: &[Piece], block: u64) -> Stage {
        let source = |piece: &Piece| match piece {
            Piece::Break(step @ Step { op: Op::ReadBack(_, from), .. }) => Some((step.clone(), from.clone())),
            _ => None,
        };
        let bytes =
            |(_, from): (Step, Slice)| from.len.count().unwrap_or(0) * program[from.buffer].ty.size() as u64;
        let block = block
            .min(MAX_RING_BYTES / 2 / pieces.iter().filter_map(source).map(bytes).sum::<u64>().max(1))
            .max(1);
        let mut readers = Vec::new();
        let mut copy_to_ring = |(step, from): (Step, Slice)| {
            let shape = vec![2 * block as usize, from.len.count().unwrap_or(0) as usize];
            let ring = internal(program, "ring", program[from.buffer].ty, shape, Storage::Staging);
            let entry = Expr::Var(repeat.index).binary(Operator::Remainder, Expr::int(2 * block));
            let to = Slice {
                buffer: ring,
                start: entry.binary(Operator::Multiply, from.len.clone()),
                len: from.len.clone(),
            };
            let copy = Step { op: Op::Copy { from, to }, site: step.site.clone() };
            readers.push(Reader { step, ring });
            Piece::Step(copy)
        };
        let stage = straight(
            pieces.iter().map(|piece| source(piece).map_or_else(|| piece.clone(), &mut copy_to_ring)),
        );
        Stage { pacing: Some(Pacing { block, report: None, readers }), ..stage }
    }
}
