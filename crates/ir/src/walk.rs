//! Visiting and rewriting the parts of an operation.
//!
//! These reach the bodies of a conditional node, which it holds, but not the blocks that a loop, a
//! switch or a call names.

use std::sync::Arc;

use crate::{Access, BlockId, BufferId, Expr, Op, Repeat, Slice, Step, Var};

impl Op {
    /// The steps inside a conditional node.
    pub fn inner_steps(&self) -> impl Iterator<Item = &Step> {
        let bodies = if let Self::Conditional(conditional) = self { &conditional.bodies[..] } else { &[] };
        bodies.iter().flatten()
    }

    /// The steps inside a conditional node, to change them.
    pub fn inner_steps_mut(&mut self) -> impl Iterator<Item = &mut Step> {
        let bodies =
            if let Self::Conditional(conditional) = self { &mut conditional.bodies[..] } else { &mut [] };
        bodies.iter_mut().flatten()
    }

    /// Whether this operation, or one inside it, passes `test`.
    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.inner_steps().any(|step| step.op.any(test))
    }

    /// Calls `visit` on each slice.
    pub fn each_slice<'a>(&'a self, mut visit: impl FnMut(&'a Slice, Access)) {
        self.visit_slices(&mut visit);
    }

    fn visit_slices<'a>(&'a self, visit: &mut impl FnMut(&'a Slice, Access)) {
        match self {
            Self::Launch(launch) => {
                launch.pointers.iter().for_each(|pointer| visit(&pointer.slice, pointer.access));
                launch.variables.iter().for_each(|(slice, access)| visit(slice, *access));
                launch.guard.iter().for_each(|guard| visit(guard, Access::READ));
            }
            Self::Copy { from, to } => {
                visit(from, Access::READ);
                visit(to, Access::WRITE);
            }
            Self::Fill { to, .. } => visit(to, Access::WRITE),
            Self::Repeat(repeat) => repeat.stop.iter().for_each(|stop| visit(&stop.flag, Access::READ)),
            Self::Switch(switch) => visit(&switch.flag, Access::READ),
            Self::Foreign(foreign) => {
                foreign.operands.iter().for_each(|(slice, access)| visit(slice, *access))
            }
            Self::Conditional(conditional) => {
                visit(&conditional.flag, Access::READ);
                conditional.tally.iter().for_each(|tally| visit(tally, Access::READ_WRITE));
                self.inner_steps().for_each(|step| step.op.visit_slices(visit));
            }
            Self::Swap(..) | Self::Call(_) => {}
        }
    }

    fn each_own_slice_mut(&mut self, mut visit: impl FnMut(&mut Slice)) {
        match self {
            Self::Launch(launch) => {
                let launch = Arc::make_mut(launch);
                launch.pointers.iter_mut().for_each(|pointer| visit(&mut pointer.slice));
                launch.variables.iter_mut().for_each(|(slice, _)| visit(slice));
                launch.guard.iter_mut().for_each(visit);
            }
            Self::Copy { from, to } => [from, to].into_iter().for_each(visit),
            Self::Fill { to, .. } => visit(to),
            Self::Repeat(repeat) => repeat.stop.iter_mut().for_each(|stop| visit(&mut stop.flag)),
            Self::Switch(switch) => visit(&mut switch.flag),
            Self::Foreign(foreign) => foreign.operands.iter_mut().for_each(|(slice, _)| visit(slice)),
            Self::Conditional(conditional) => {
                conditional.tally.iter_mut().chain([&mut conditional.flag]).for_each(visit)
            }
            Self::Swap(..) | Self::Call(_) => {}
        }
    }

    /// Calls `visit` on each expression.
    pub fn each_expr(&self, mut visit: impl FnMut(&Expr)) {
        self.each_slice(|slice, _| {
            visit(&slice.start);
            visit(&slice.len);
        });
        self.visit_numbers(&mut visit);
    }

    fn visit_numbers(&self, visit: &mut impl FnMut(&Expr)) {
        match self {
            Self::Launch(launch) => launch.scalars.iter().for_each(|scalar| visit(&scalar.value)),
            Self::Fill { value, .. } => visit(value),
            Self::Repeat(repeat) => visit(&repeat.count),
            Self::Foreign(foreign) => foreign.values.iter().for_each(visit),
            _ => self.inner_steps().for_each(|step| step.op.visit_numbers(visit)),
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
        if matches!(self, Self::Launch(_)) && !self.uses(var) {
            return;
        }
        let replace = |expr: &mut Expr| {
            if expr.constant().is_none() {
                *expr = expr.substitute(var, with);
            }
        };
        self.each_own_slice_mut(|slice| {
            replace(&mut slice.start);
            replace(&mut slice.len);
        });
        match self {
            Self::Launch(launch) => {
                Arc::make_mut(launch).scalars.iter_mut().for_each(|scalar| replace(&mut scalar.value))
            }
            Self::Fill { value, .. } => replace(value),
            Self::Repeat(repeat) => replace(&mut repeat.count),
            Self::Foreign(foreign) => foreign.values.iter_mut().for_each(replace),
            _ => self.inner_steps_mut().for_each(|step| step.op.substitute(var, with)),
        }
    }

    /// Replaces each buffer.
    pub fn rename(&mut self, rename: impl Fn(BufferId) -> BufferId + Copy) {
        let mut changes = !matches!(self, Self::Launch(_));
        self.each_slice(|slice, _| changes |= rename(slice.buffer) != slice.buffer);
        if !changes {
            return;
        }
        self.each_own_slice_mut(|slice| slice.buffer = rename(slice.buffer));
        if let Self::Swap(one, other) = self {
            (*one, *other) = (rename(*one), rename(*other));
        }
        self.inner_steps_mut().for_each(|step| step.op.rename(rename));
    }

    /// The blocks that the operation runs.
    pub fn blocks(&self) -> &[BlockId] {
        match self {
            Self::Call(body) | Self::Repeat(Repeat { body, .. }) => std::slice::from_ref(body),
            Self::Switch(switch) => &switch.cases,
            _ => &[],
        }
    }

    /// The blocks that the operation runs, to renumber them.
    pub fn blocks_mut(&mut self) -> &mut [BlockId] {
        match self {
            Self::Call(body) | Self::Repeat(Repeat { body, .. }) => std::slice::from_mut(body),
            Self::Switch(switch) => &mut switch.cases,
            _ => &mut [],
        }
    }

    /// Why it may touch any memory at all, if it may.
    pub fn unknown_effects(&self) -> Option<&Arc<str>> {
        match self {
            Self::Launch(launch) => launch.unknown.as_ref(),
            Self::Foreign(foreign) => foreign.unknown.as_ref(),
            _ => self.inner_steps().find_map(|step| step.op.unknown_effects()),
        }
    }
}
