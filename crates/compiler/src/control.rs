//! Moves choices, and the tests of loops' flags, from the host to the device.
//!
//! A pass of a WHILE node costs as much as several kernels, so its body is a block of many passes.
//! After each pass a small kernel counts it and tests the flag. Once the loop has ended, that kernel
//! clears a latch, and the kernels of the block's remaining passes read the latch and do nothing.
//! The count then says how the swapped buffers lie.

use std::collections::BTreeSet;

use graphlaunch_ir::{
    Access, Buffer, BufferId, Builtin, Callee, Choice, Conditional, Counted, Expr, ForeignKind, Loop, Note,
    Op, Operator, Pacing, Program, Reader, Renaming, ScalarType, Site, Slice, Stage, Step, Stop, Storage,
    Switch, Tally,
};
use graphlaunch_model::{Driver, MAX_BATCH_NODES, flag_loop_block};

use crate::aliases::Aliases;
use crate::builtins::{Operand, builtin_launch, loop_state};
use crate::moves::{as_kernel, exchange};
use crate::pieces::{Piece, straight};
use crate::{Target, swaps};

/// The longest cycle of swaps that the device undoes after a loop.
const MAX_PERIOD: u64 = 8;
/// A loop that may run more steps than this is paced by the host, if that must be able to stop it.
const MAX_UNWATCHED_STEPS: u64 = 100_000;
/// The passes between two deliveries of read-backs, unless their entries are large.
const READ_BACK_BLOCK: u64 = 16;
const MAX_RING_BYTES: u64 = 64 << 20;
const MAX_STAGED_ELEMENTS: u64 = 256;

pub(crate) struct Control<'a> {
    target: &'a Target,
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
    program.add_buffer(Buffer { name: name.into(), ty, shape, storage, address: 0 })
}

fn is_read_back(piece: &Piece) -> bool {
    matches!(piece, Piece::Break(Step { op: Op::Foreign(foreign), .. }) if foreign.kind == ForeignKind::ReadBack && foreign.operands[0].0.len.count().is_some())
}

/// Why `pieces` cannot be the body of a conditional node, if they cannot.
fn obstacle(program: &Program, pieces: &[Piece]) -> Option<String> {
    pieces.iter().find_map(|piece| match piece {
        Piece::Step(step @ Step { op: Op::Foreign(_), .. }) | Piece::Break(step) => {
            Some(format!("it holds the {} at {}", program.title(&step.op), step.site))
        }
        Piece::Step(_) | Piece::Unrolled(..) => None,
        Piece::Boundary => Some("it holds a nested graph, and flattening is disabled".into()),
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

impl<'a> Control<'a> {
    pub fn new(target: &'a Target) -> Self {
        Self { target, words: None, tallies: Vec::new(), notes: BTreeSet::new() }
    }

    /// Reserves `count` words, and gives the first one's position and the slice.
    fn reserve(&mut self, program: &mut Program, count: usize) -> (usize, Slice) {
        let buffer = *self.words.get_or_insert_with(|| {
            internal(program, "control", ScalarType::U64, vec![0], Storage::Temporary)
        });
        let first = program[buffer].elements();
        program.buffers[buffer.index()].shape[0] += count;
        (first, Slice { buffer, start: Expr::int(first), len: Expr::int(count) })
    }

    /// Clears the counts as a run starts, and passes them to the host as it ends.
    pub fn finish(
        self,
        program: &mut Program,
        pieces: &mut Vec<Piece>,
        notes: &mut Vec<Note>,
    ) -> Option<(BufferId, Vec<Tally>)> {
        notes.extend(self.notes.into_iter().map(|(pass, text)| Note { pass, text }));
        let words = Slice::whole(program, self.words?);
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
        Some((counts, self.tallies))
    }

    fn rename(&mut self, program: &Program, body: &mut Stage) {
        let mut notes = BTreeSet::new();
        swaps::rename_stage(program, &Aliases::new(program), body, &mut notes);
        self.notes.extend(notes.into_iter().map(|text| ("swap", text)));
    }

    pub fn switch(
        &mut self,
        program: &mut Program,
        site: &Site,
        switch: &Switch,
        cases: Vec<Vec<Piece>>,
    ) -> Piece {
        let needs_newer_driver =
            (cases.len() > 1 || switch.choice == Choice::Case) && !self.target.device.has_switch_nodes();
        let obstacle = cases
            .iter()
            .find_map(|case| obstacle(program, case))
            .or(needs_newer_driver.then(|| "the driver is older than CUDA 12.8".into()));
        if !self.target.passes.control || obstacle.is_some() || cases.is_empty() {
            self.notes.extend(
                obstacle
                    .filter(|_| self.target.passes.control)
                    .map(|why| ("control", format!("the host makes the choice at {site}: {why}"))),
            );
            return Piece::Switch(switch.flag.clone(), switch.choice, cases);
        }
        let (first, tally) = self.reserve(program, cases.len());
        let mut bodies = Vec::new();
        for (word, case) in (first..).zip(cases) {
            let mut body = straight(case);
            self.tallies.push(Tally { word, means: meaning(&body) });
            self.rename(program, &mut body);
            bodies.push([body.steps, settling(program, body.renaming, site)].concat());
        }
        self.notes.insert(("control", format!("the device makes the choice at {site}")));
        Piece::Step(conditional(site, switch.flag.clone(), switch.choice, Some(tally), bodies))
    }

    /// The pieces for a break. The steps before it copy a few values that it only reads to the host,
    /// which saves a second wait for the device.
    pub fn pause(&self, program: &mut Program, step: &Step) -> Vec<Piece> {
        let (mut step, mut pieces) = (step.clone(), Vec::new());
        if let Op::Foreign(foreign) = &mut step.op {
            let is_small = |(slice, access): &(Slice, Access)| {
                !access.writes && slice.len.count().is_some_and(|len| len <= MAX_STAGED_ELEMENTS)
            };
            let stages = self.target.passes.control && foreign.operands.iter().all(is_small);
            for (slice, _) in foreign.operands.iter_mut().filter(|_| stages) {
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
    pub fn repeat(
        &mut self,
        program: &mut Program,
        repeat: Loop,
        body: Vec<Piece>,
        inside: bool,
    ) -> Vec<Piece> {
        let reads_back = body.iter().any(is_read_back);
        if !self.target.passes.control || repeat.stop.is_none() && !reads_back {
            return vec![Piece::Loop(repeat, body)];
        }
        self.lower(program, &repeat, &body, inside).unwrap_or_else(|why| {
            self.notes.insert(("control", format!("the loop at {} waits for the host: {why}", repeat.site)));
            vec![Piece::Loop(repeat, body)]
        })
    }

    fn lower(
        &mut self,
        program: &mut Program,
        repeat: &Loop,
        pieces: &[Piece],
        inside: bool,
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
        } else if self.target.passes.interruptible && most.saturating_mul(nodes) > MAX_UNWATCHED_STEPS {
            Some("it may be long, and must be interruptible")
        } else {
            (!inside && on_host.1 < on_device.1).then_some("that is faster here")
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
            self.target.passes.batch.unwrap_or(advised).min(most).min(MAX_BATCH_NODES / nodes).max(1)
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
            Piece::Break(step @ Step { op: Op::Foreign(foreign), .. }) => {
                Some((step.clone(), foreign.operands[0].0.clone()))
            }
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

/// A loop with a flag, and its state on the device.
struct FlagLoop<'a> {
    repeat: &'a Loop,
    stop: &'a Stop,
    state: Slice,
    first: usize,
    period: u64,
}

impl FlagLoop<'_> {
    fn word(&self, word: usize) -> Slice {
        Slice { buffer: self.state.buffer, start: Expr::int(self.first + word), len: Expr::int(1) }
    }

    /// The kernel that starts the loop, or that tests it after a pass that ends with `renaming`.
    fn step(
        &self,
        program: &Program,
        builtin: Builtin,
        renaming: &Renaming,
        report: Option<BufferId>,
    ) -> Step {
        let flag = Slice { buffer: renaming.holder(self.stop.flag.buffer), ..self.stop.flag.clone() };
        let number = |value: Expr| Operand::Number(value, ScalarType::U64);
        let operands = [
            Operand::Memory(self.state.clone(), Access::READ_WRITE),
            Operand::Memory(flag, Access::READ),
            number(self.repeat.count.clone()),
            number(Expr::int(u8::from(self.stop.while_set))),
            number(Expr::int(self.stop.every)),
            number(Expr::int(self.period)),
            report.map_or(number(Expr::int(0)), |report| {
                Operand::Memory(Slice::whole(program, report), Access::WRITE)
            }),
        ];
        Step { op: builtin_launch(builtin, 8, [1, 1], operands), site: self.repeat.site.clone() }
    }

    /// `step` as a kernel that reads the latch, if it can be one.
    fn with_guard(&self, program: &Program, target: &Target, step: &Step) -> Option<Step> {
        let mut op = as_kernel(program, &step.op).unwrap_or_else(|| step.op.clone());
        let Op::Launch(launch) = &mut op else { return None };
        let launch = std::sync::Arc::make_mut(launch);
        // The guard is part of the waiting twin.
        let has_twin = matches!(launch.callee, Callee::Builtin(..))
            || target.keeps_plain_edges(program, launch).is_none();
        launch.guard = Some(self.word(loop_state::GOING));
        has_twin.then(|| Step { op, site: step.site.clone() })
    }

    fn while_going(&self, choice: Choice, steps: Vec<Step>) -> Step {
        conditional(&self.repeat.site, self.word(loop_state::GOING), choice, None, vec![steps])
    }

    /// `step`, made to do nothing once the loop has ended.
    fn guarded(&self, program: &Program, target: &Target, step: Step) -> Step {
        self.with_guard(program, target, &step).unwrap_or_else(|| self.while_going(Choice::If, vec![step]))
    }

    /// The loop as a WHILE node, and the passes in its body.
    fn on_device(&self, program: &Program, target: &Target, body: Stage, block: u64) -> (Vec<Step>, u64) {
        let guarded: Option<Vec<Step>> =
            body.steps.iter().map(|step| self.with_guard(program, target, step)).collect();
        // An IF node costs as much as a pass of the WHILE, so without guards a block is one period.
        let block = if guarded.is_some() { block.next_multiple_of(self.period) } else { self.period };
        let (mut steps, mut renaming) = (Vec::new(), Renaming::default());
        for pass in 0..block {
            let mut own = guarded.as_ref().filter(|_| pass > 0).unwrap_or(&body.steps).clone();
            own.push(self.step(program, Builtin::Test, &body.renaming, None));
            own.iter_mut().for_each(|step| step.op.rename(|buffer| renaming.holder(buffer)));
            steps.extend(if pass == 0 || guarded.is_some() {
                own
            } else {
                vec![self.while_going(Choice::If, own)]
            });
            renaming.then(&body.renaming);
        }
        let site = &self.repeat.site;
        let mut all = vec![
            self.step(program, Builtin::Begin, &Renaming::default(), None),
            self.while_going(Choice::While, steps),
        ];
        let settle = |phase| settling(program, body.renaming.repeated(phase), site);
        match self.period {
            1 => {}
            2 => all.push(conditional(site, self.word(loop_state::PHASE), Choice::If, None, vec![settle(1)])),
            period => all.push(conditional(
                site,
                self.word(loop_state::PHASE),
                Choice::Case,
                None,
                (0..period).map(settle).collect(),
            )),
        }
        (all, block)
    }
}
