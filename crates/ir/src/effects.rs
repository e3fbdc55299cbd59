//! The effects of each operation: what it may read and write. Every edge is derived from them.
//!
//! Each match names every kind of operation, so that a new kind cannot get "no effects" by default.

#![deny(clippy::wildcard_enum_match_arm)]

use std::sync::Arc;

use crate::{Access, Address, Declared, Op, Slice};

impl Op {
    /// What was declared of it, if it is work that the compiler cannot see into.
    pub fn declared(&self) -> Option<&Declared> {
        match self {
            Self::Capture(_, declared) | Self::Callback(_, declared) | Self::Break(_, declared) => {
                Some(declared)
            }
            Self::Formula(formula) => Some(&formula.declared),
            Self::Subgraph(subgraph) => Some(&subgraph.declared),
            Self::Launch(_)
            | Self::Copy { .. }
            | Self::Fill { .. }
            | Self::Swap(..)
            | Self::Call(_)
            | Self::Repeat(_)
            | Self::Switch(_)
            | Self::PitchedCopy(_)
            | Self::PitchedFill(_)
            | Self::Join
            | Self::ReadBack(..)
            | Self::Record(_)
            | Self::Wait(_)
            | Self::Conditional(_) => None,
        }
    }

    /// Calls `visit` on each slice, with what may be done to it. This reaches the bodies of a conditional
    /// node, but not the blocks that a loop, a switch or a call names.
    pub fn each_slice<'a>(&'a self, mut visit: impl FnMut(&'a Slice, Access)) {
        self.visit_slices(&mut visit);
    }

    fn visit_slices<'a>(&'a self, visit: &mut impl FnMut(&'a Slice, Access)) {
        let mut visit_address = |address: &'a Address, access| {
            address.location().into_iter().for_each(|location| visit(&location.slice, access))
        };
        match self {
            Self::Launch(launch) => {
                launch.pointers.iter().for_each(|pointer| visit(&pointer.to.slice, pointer.access));
                launch.also_touches.iter().for_each(|(slice, access)| visit(slice, *access));
                launch.guard.iter().for_each(|guard| visit(guard, Access::READ));
                launch.window.iter().for_each(|window| visit(&window.slice, Access::NONE));
            }
            Self::Copy { from, to } => {
                visit(from, Access::READ);
                visit(to, Access::WRITE);
            }
            Self::PitchedCopy(copy) => {
                visit_address(&copy.from.address, Access::READ);
                visit_address(&copy.to.address, Access::WRITE);
            }
            Self::Fill { to, .. } => visit(to, Access::WRITE),
            Self::PitchedFill(fill) => visit_address(&fill.to, Access::WRITE),
            Self::Repeat(repeat) => repeat.stop.iter().for_each(|stop| visit(&stop.flag, Access::READ)),
            Self::Switch(switch) => visit(&switch.flag, Access::READ),
            Self::ReadBack(_, from) => visit(from, Access::READ),
            Self::Formula(_)
            | Self::Capture(..)
            | Self::Subgraph(_)
            | Self::Callback(..)
            | Self::Break(..) => {
                let operands = self.declared().into_iter().flat_map(|declared| &declared.operands);
                operands.for_each(|(slice, access)| visit(slice, *access));
            }
            Self::Conditional(conditional) => {
                visit(&conditional.flag, Access::READ);
                conditional.tally.iter().for_each(|tally| visit(tally, Access::READ_WRITE));
                self.inner_steps().for_each(|step| step.op.visit_slices(visit));
            }
            // Swaps and calls are gone before edges are derived, which the schedule's verifier checks.
            Self::Swap(..) | Self::Call(_) => {}
            Self::Join | Self::Record(_) | Self::Wait(_) => {}
        }
    }

    /// Why it may touch any memory at all, if it may.
    pub fn unknown_effects(&self) -> Option<&str> {
        let outside =
            |address: &Address| address.location().is_none().then_some("it uses memory that is not a buffer");
        match self {
            Self::Launch(launch) => launch.unknown.as_ref().map(Arc::as_ref),
            Self::PitchedCopy(copy) => outside(&copy.from.address).or(outside(&copy.to.address)),
            Self::PitchedFill(fill) => outside(&fill.to),
            Self::Formula(_)
            | Self::Capture(..)
            | Self::Subgraph(_)
            | Self::Callback(..)
            | Self::Break(..) => self.declared()?.unknown.as_deref(),
            // An event stands for other people's work.
            Self::Record(_) | Self::Wait(_) => Some(Declared::NOTHING_DECLARED),
            Self::Conditional(_) => self.inner_steps().find_map(|step| step.op.unknown_effects()),
            Self::Copy { .. } | Self::Fill { .. } | Self::Swap(..) | Self::Join | Self::ReadBack(..) => None,
            // The steps of their blocks answer for themselves.
            Self::Call(_) | Self::Repeat(_) | Self::Switch(_) => None,
        }
    }

    /// Whether it could tell a renamed swap from one that moved data. Buffers must then be in their own memory.
    pub fn sees_addresses(&self) -> bool {
        self.unknown_effects().is_some()
            || self.any(&|op| matches!(op, Self::Launch(launch) if launch.sees_addresses))
    }

    /// Whether it comes from outside graphlaunch: the user's code, the work that it queued, or the user's
    /// events.
    pub fn is_foreign(&self) -> bool {
        match self {
            Self::Capture(..)
            | Self::Subgraph(_)
            | Self::Callback(..)
            | Self::Break(..)
            | Self::ReadBack(..)
            | Self::Record(_)
            | Self::Wait(_) => true,
            Self::Launch(_)
            | Self::Copy { .. }
            | Self::Fill { .. }
            | Self::Swap(..)
            | Self::Call(_)
            | Self::Repeat(_)
            | Self::Switch(_)
            | Self::Formula(_)
            | Self::PitchedCopy(_)
            | Self::PitchedFill(_)
            | Self::Join
            | Self::Conditional(_) => false,
        }
    }

    /// Whether it has state that no declaration covers: printed output, a library's workspace, or the order
    /// of a communicator's calls. Such operations keep their order among themselves.
    pub fn has_hidden_state(&self) -> bool {
        self.any(&|op| op.is_foreign() || matches!(op, Self::Launch(launch) if launch.prints))
    }
}

impl Declared {
    /// The reason in [`Self::unknown`] when the user has declared nothing.
    pub const NOTHING_DECLARED: &str = "its effects are not declared";
}
