//! Inlines nested graphs and unrolls short loops ("writes them out"), so that stages are as long as they can
//! be.
//!
//! Relaxed edges and branches stop at a graph's boundary, so nested graphs are written out in their
//! parents, and so are short loops inside other loops. Only breaks, long loops and choices are left to
//! end a stage, and the control phase then moves those that it can to the device.

use graphlaunch_ir::{Expr, Loop, Note, Op, Program, Step};

use crate::pieces::{HostSwitch, Piece};
use crate::{Optimizations, counted};

/// An inner loop is written out if it comes to no more steps than this. A longer one hides the gap
/// between two replays well enough on its own.
const MAX_UNROLLED_LOOP: u64 = 256;
/// Inner loops stay loops once this many steps have been added to the program.
const MAX_UNROLLED_TOTAL: u64 = 100_000;

pub(crate) struct Flattener {
    optimizations: Optimizations,
    merged_graphs: usize,
    unrolled_loops: usize,
    unrolled_steps: u64,
}

impl Flattener {
    pub fn new(optimizations: Optimizations) -> Self {
        Self { optimizations, merged_graphs: 0, unrolled_loops: 0, unrolled_steps: 0 }
    }

    /// The pieces of a whole program.
    pub fn flatten(&mut self, program: &Program) -> Vec<Piece> {
        let mut pieces = Vec::with_capacity(program.main.len());
        self.expand(program, &program.main, false, &mut pieces);
        self.merged_graphs = program.recorded_calls.unwrap_or(self.merged_graphs);
        pieces
    }

    /// What has been written out so far.
    pub fn note(&self) -> Note {
        let text = match (self.optimizations.flatten, self.merged_graphs, self.unrolled_loops) {
            (false, ..) => "disabled: each nested graph runs apart from its parent".into(),
            (true, 0, 0) => "nothing is nested".into(),
            (true, graphs, loops) => {
                format!("merged {} and {}", counted(graphs, "nested graph"), counted(loops, "short loop"))
            }
        };
        Note { topic: "flatten", text }
    }

    /// `is_inner` says whether the steps are in a loop or a choice.
    #[deny(clippy::wildcard_enum_match_arm)]
    fn expand(&mut self, program: &Program, steps: &[Step], is_inner: bool, pieces: &mut Vec<Piece>) {
        for step in steps {
            match &step.op {
                Op::Call(body) => {
                    let apart = !self.optimizations.flatten;
                    self.merged_graphs += 1;
                    pieces.extend(apart.then_some(Piece::Cut));
                    self.expand(program, &program[*body], is_inner, pieces);
                    pieces.extend(apart.then_some(Piece::Cut));
                }
                Op::Repeat(repeat) => {
                    let (count, index, stop) = (repeat.count.clone(), repeat.index, repeat.stop.clone());
                    let kept = Loop { count, index, site: step.site.clone(), stop };
                    let body = self.body(program, &program[repeat.body]);
                    if !self.unroll(&kept, &body, is_inner, pieces) {
                        pieces.push(Piece::Loop(kept, body));
                    }
                }
                Op::Switch(switch) => {
                    let cases = switch.cases.iter().map(|case| self.body(program, &program[*case])).collect();
                    let (flag, choice, site) = (switch.flag.clone(), switch.choice, step.site.clone());
                    pieces.push(Piece::Switch(Box::new(HostSwitch { flag, choice, cases, site })));
                }
                Op::Break(..) | Op::ReadBack(..) => pieces.push(Piece::Break(step.clone())),
                Op::Subgraph(subgraph) if self.optimizations.branch && subgraph.is_transparent() => {
                    let steps = subgraph.steps.work().filter(|step| !matches!(step.op, Op::Join));
                    pieces.extend(steps.cloned().map(Piece::Step));
                }
                Op::Launch(_)
                | Op::Copy { .. }
                | Op::Fill { .. }
                | Op::Swap(..)
                | Op::Formula(_)
                | Op::Capture(..)
                | Op::Subgraph(_)
                | Op::PitchedCopy(_)
                | Op::PitchedFill(_)
                | Op::Join
                | Op::Callback(..)
                | Op::Record(_)
                | Op::Wait(_)
                | Op::Conditional(_) => pieces.push(Piece::Step(step.clone())),
            }
        }
    }

    fn body(&mut self, program: &Program, steps: &[Step]) -> Vec<Piece> {
        let mut pieces = Vec::new();
        self.expand(program, steps, true, &mut pieces);
        pieces
    }

    /// Writes a loop out at the end of `pieces` if it is short and its body is straight. Says whether it did.
    pub fn unroll(&mut self, repeat: &Loop, body: &[Piece], is_inner: bool, pieces: &mut Vec<Piece>) -> bool {
        let size = |piece: &Piece| {
            if let Piece::Step(step) = piece { 1 + step.op.inner_steps().count() as u64 } else { 1 }
        };
        let size: u64 = body.iter().map(size).sum();
        let is_short = |count: &u64| {
            *count <= 1
                || is_inner
                    && count.saturating_mul(size.max(1)) <= MAX_UNROLLED_LOOP
                    && self.unrolled_steps < MAX_UNROLLED_TOTAL
        };
        let can_unroll =
            self.optimizations.flatten && repeat.stop.is_none() && body.iter().all(Piece::is_straight);
        let Some(count) = repeat.count.count().filter(|count| can_unroll && is_short(count)) else {
            return false;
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
        true
    }
}
