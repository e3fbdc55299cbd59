//! Visiting and rewriting the parts of an operation.
//!
//! These reach the bodies of a conditional node and the steps of a subgraph, which it holds, but not the
//! blocks that a loop, a switch or a call names. Each match names every kind of operation, since a slice or
//! an expression that was missed would not be renamed or patched.

#![deny(clippy::wildcard_enum_match_arm)]

use std::sync::Arc;

use crate::{BlockId, BufferId, Declared, Expr, Op, Repeat, Slice, Step, Var};

/// A part of an operation that a rewrite can change.
enum Part<'a> {
    Slice(&'a mut Slice),
    Number(&'a mut Expr),
    Swapped(&'a mut BufferId),
}

fn declared_parts(declared: &mut Declared, visit: &mut dyn FnMut(Part<'_>)) {
    declared.operands.iter_mut().for_each(|(slice, _)| visit(Part::Slice(slice)));
    declared.values.iter_mut().map(Part::Number).for_each(visit);
}

impl Op {
    /// The steps inside a conditional node.
    pub fn inner_steps(&self) -> impl Iterator<Item = &Step> {
        let bodies = if let Self::Conditional(conditional) = self { &conditional.bodies[..] } else { &[] };
        bodies.iter().flatten()
    }

    /// Whether this operation, or one in the bodies of its conditional node, passes `test`.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.inner_steps().any(|step| step.op.any(test))
    }

    /// Calls `visit` on each expression.
    pub fn each_expr(&self, mut visit: impl FnMut(&Expr)) {
        self.each_slice(|slice, _| {
            visit(&slice.start);
            visit(&slice.len);
        });
        self.visit_numbers(&mut visit);
    }

    /// Calls `visit` on each expression that is not part of a slice.
    fn visit_numbers(&self, visit: &mut impl FnMut(&Expr)) {
        match self {
            Self::Launch(launch) => {
                launch.scalars.iter().for_each(|scalar| visit(&scalar.value));
                launch.grid.exprs().iter().for_each(visit);
            }
            Self::Fill { value, .. } => visit(value),
            Self::Repeat(repeat) => visit(&repeat.count),
            Self::Formula(_) | Self::Capture(..) | Self::Callback(..) | Self::Break(..) => {
                self.declared().into_iter().flat_map(|declared| &declared.values).for_each(visit)
            }
            Self::Subgraph(subgraph) => subgraph.steps.work().for_each(|step| step.op.visit_numbers(visit)),
            Self::Conditional(_) => self.inner_steps().for_each(|step| step.op.visit_numbers(visit)),
            Self::Copy { .. }
            | Self::Swap(..)
            | Self::Call(_)
            | Self::Switch(_)
            | Self::PitchedCopy(_)
            | Self::PitchedFill(_)
            | Self::Join
            | Self::ReadBack(..)
            | Self::Record(_)
            | Self::Wait(_) => {}
        }
    }

    /// Calls `visit` on each part. A launch or a subgraph that `is_affected` rejects stays shared, and is skipped.
    fn rewrite(&mut self, is_affected: &impl Fn(&Self) -> bool, visit: &mut dyn FnMut(Part<'_>)) {
        if matches!(self, Self::Launch(_) | Self::Subgraph(_)) && !is_affected(self) {
            return;
        }
        match self {
            Self::Launch(launch) => {
                let launch = Arc::make_mut(launch);
                launch.pointers.iter_mut().for_each(|pointer| visit(Part::Slice(&mut pointer.to.slice)));
                launch.also_touches.iter_mut().for_each(|(slice, _)| visit(Part::Slice(slice)));
                launch.guard.iter_mut().for_each(|guard| visit(Part::Slice(guard)));
                launch.window.iter_mut().for_each(|window| visit(Part::Slice(&mut window.slice)));
                launch.scalars.iter_mut().for_each(|scalar| visit(Part::Number(&mut scalar.value)));
                launch.grid.exprs_mut().iter_mut().map(Part::Number).for_each(visit);
            }
            Self::Copy { from, to } => [from, to].map(Part::Slice).into_iter().for_each(visit),
            Self::Fill { value, to } => [Part::Number(value), Part::Slice(to)].into_iter().for_each(visit),
            Self::Swap(one, other) => [one, other].map(Part::Swapped).into_iter().for_each(visit),
            Self::Repeat(repeat) => {
                repeat.stop.iter_mut().for_each(|stop| visit(Part::Slice(&mut stop.flag)));
                visit(Part::Number(&mut repeat.count));
            }
            Self::Switch(switch) => visit(Part::Slice(&mut switch.flag)),
            Self::Formula(formula) => declared_parts(&mut formula.declared, visit),
            Self::Capture(_, declared) | Self::Callback(_, declared) | Self::Break(_, declared) => {
                declared_parts(declared, visit)
            }
            Self::Subgraph(subgraph) => {
                let subgraph = Arc::make_mut(subgraph);
                declared_parts(&mut subgraph.declared, visit);
                subgraph.steps.nodes.values_mut().for_each(|node| node.work.op.rewrite(is_affected, visit));
            }
            Self::PitchedCopy(copy) => {
                let sides = [copy.from.address.location_mut(), copy.to.address.location_mut()];
                sides.into_iter().flatten().for_each(|location| visit(Part::Slice(&mut location.slice)));
            }
            Self::PitchedFill(fill) => fill
                .to
                .location_mut()
                .into_iter()
                .for_each(|location| visit(Part::Slice(&mut location.slice))),
            Self::ReadBack(_, from) => visit(Part::Slice(from)),
            Self::Conditional(conditional) => {
                conditional
                    .tally
                    .iter_mut()
                    .chain([&mut conditional.flag])
                    .for_each(|slice| visit(Part::Slice(slice)));
                conditional.bodies.iter_mut().flatten().for_each(|step| step.op.rewrite(is_affected, visit));
            }
            Self::Call(_) | Self::Join | Self::Record(_) | Self::Wait(_) => {}
        }
    }

    /// Whether it depends on `var`.
    pub fn uses(&self, var: Var) -> bool {
        let mut found = false;
        self.each_expr(|expr| expr.each_var(&mut |used| found |= used == var));
        found
    }

    /// Replaces `var` by `with`.
    pub fn substitute(&mut self, var: Var, with: &Expr) {
        let replace = |expr: &mut Expr| {
            if expr.constant().is_none() {
                *expr = expr.substitute(var, with);
            }
        };
        self.rewrite(&|op| op.uses(var), &mut |part| match part {
            Part::Slice(slice) => [&mut slice.start, &mut slice.len].into_iter().for_each(replace),
            Part::Number(number) => replace(number),
            Part::Swapped(_) => {}
        });
    }

    /// Replaces each buffer.
    pub fn rename(&mut self, rename: impl Fn(BufferId) -> BufferId) {
        let is_affected = |op: &Self| {
            let mut changes = false;
            op.each_slice(|slice, _| changes |= rename(slice.buffer) != slice.buffer);
            changes
        };
        self.rewrite(&is_affected, &mut |part| match part {
            Part::Slice(Slice { buffer, .. }) | Part::Swapped(buffer) => *buffer = rename(*buffer),
            Part::Number(_) => {}
        });
    }

    /// The blocks that the operation runs.
    pub fn blocks(&self) -> &[BlockId] {
        if let Self::Call(body) | Self::Repeat(Repeat { body, .. }) = self {
            return std::slice::from_ref(body);
        }
        if let Self::Switch(switch) = self { &switch.cases } else { &[] }
    }

    /// The blocks that the operation runs, to renumber them.
    pub fn blocks_mut(&mut self) -> &mut [BlockId] {
        if let Self::Call(body) | Self::Repeat(Repeat { body, .. }) = self {
            return std::slice::from_mut(body);
        }
        if let Self::Switch(switch) = self { &mut switch.cases } else { &mut [] }
    }
}
