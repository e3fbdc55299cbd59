//! Cuts a program into stages that are as long as they can be.
//!
//! Relaxed edges and branches stop at a graph's boundary, so nested graphs are written out in their
//! parents, and so are short loops inside other loops. Only breaks, long loops, and choices that the
//! host must make, end a stage.

use graphlaunch_ir::{BlockId, Expr, ForeignKind, Loop, Note, Op, Program, Repeat, Schedule, Step};

use crate::control::Control;
use crate::pieces::{Piece, gather};
use crate::{Target, counted};

/// An inner loop is written out if it comes to no more steps than this. A longer one hides the gap
/// between two replays well enough on its own.
const MAX_UNROLLED_LOOP: u64 = 256;
/// Inner loops stay loops once this many steps have been added to the program.
const MAX_UNROLLED_TOTAL: u64 = 100_000;

struct Flattener<'a> {
    program: Program,
    target: &'a Target,
    control: Control<'a>,
    merged_graphs: usize,
    unrolled_loops: usize,
    unrolled_steps: u64,
}

pub(crate) fn flatten(program: Program, target: &Target) -> Schedule {
    let main = program.main.clone();
    let mut flattener = Flattener {
        program,
        target,
        control: Control::new(target),
        merged_graphs: 0,
        unrolled_loops: 0,
        unrolled_steps: 0,
    };
    let mut pieces = Vec::new();
    flattener.expand(&main, false, &mut pieces);
    let text = match (target.passes.flatten, flattener.merged_graphs, flattener.unrolled_loops) {
        (false, ..) => "disabled: each nested graph runs apart from its parent".into(),
        (true, 0, 0) => "nothing is nested".into(),
        (true, graphs, loops) => {
            format!("merged {} and {}", counted(graphs, "nested graph"), counted(loops, "short loop"))
        }
    };
    let Flattener { mut program, control, .. } = flattener;
    let mut notes = vec![Note { pass: "flatten", text }];
    let tallies = control.finish(&mut program, &mut pieces, &mut notes);
    let mut stages = Vec::new();
    let items = gather(pieces, &mut stages);
    Schedule { program, items, stages, slots: Vec::new(), placed: Default::default(), tallies, notes }
}

impl Flattener<'_> {
    /// `inside` says whether the steps are in a loop or a choice.
    fn expand(&mut self, steps: &[Step], inside: bool, pieces: &mut Vec<Piece>) {
        for step in steps {
            match &step.op {
                Op::Call(body) => {
                    let apart = !self.target.passes.flatten;
                    self.merged_graphs += 1;
                    pieces.extend(apart.then_some(Piece::Boundary));
                    self.expand(&self.program[*body].clone(), inside, pieces);
                    pieces.extend(apart.then_some(Piece::Boundary));
                }
                Op::Repeat(repeat) => self.expand_loop(step, repeat, inside, pieces),
                Op::Switch(switch) => {
                    let cases = switch.cases.iter().map(|case| self.body(*case)).collect();
                    pieces.push(self.control.switch(&mut self.program, &step.site, switch, cases));
                }
                Op::Foreign(foreign) if foreign.kind == ForeignKind::ReadBack => {
                    pieces.push(Piece::Break(step.clone()))
                }
                Op::Foreign(foreign) if foreign.kind == ForeignKind::Break => {
                    pieces.extend(self.control.pause(&mut self.program, step))
                }
                _ => pieces.push(Piece::Step(step.clone())),
            }
        }
    }

    fn body(&mut self, block: BlockId) -> Vec<Piece> {
        let mut pieces = Vec::new();
        self.expand(&self.program[block].clone(), true, &mut pieces);
        pieces
    }

    fn expand_loop(&mut self, step: &Step, repeat: &Repeat, inside: bool, pieces: &mut Vec<Piece>) {
        let body = self.body(repeat.body);
        let size = |piece: &Piece| {
            if let Piece::Step(step) = piece { 1 + step.op.inner_steps().count() as u64 } else { 1 }
        };
        let size: u64 = body.iter().map(size).sum();
        let is_short = |count: &u64| {
            *count <= 1
                || inside
                    && count.saturating_mul(size.max(1)) <= MAX_UNROLLED_LOOP
                    && self.unrolled_steps < MAX_UNROLLED_TOTAL
        };
        let can_unroll =
            self.target.passes.flatten && repeat.stop.is_none() && body.iter().all(Piece::is_straight);
        let Some(count) = repeat.count.count().filter(|count| can_unroll && is_short(count)) else {
            let kept = Loop {
                count: repeat.count.clone(),
                index: repeat.index,
                site: step.site.clone(),
                stop: repeat.stop.clone(),
            };
            return pieces.extend(self.control.repeat(&mut self.program, kept, body, inside));
        };
        self.unrolled_loops += 1;
        self.unrolled_steps += count * size;
        pieces.push(Piece::Unrolled(repeat.index, count));
        for pass in 0..count {
            pieces.extend(body.iter().cloned().map(|mut piece| {
                if let Piece::Step(step) = &mut piece {
                    step.op.substitute(repeat.index, &Expr::int(pass));
                }
                piece
            }));
        }
    }
}
