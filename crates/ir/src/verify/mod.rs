//! The invariants of programs, schedules and regions. Each verifier reports all the faults that it finds.

mod program;
mod region;
mod schedule;

use std::fmt;

pub use self::program::{MAX_DEPTH, MAX_NODES, verify_program};
pub use self::region::verify_region;
pub use self::schedule::{Lowered, verify_schedule};
use crate::{Program, Site, Step};

/// A fault in one step.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{site}: {step}: {cause}")]
pub struct StepError {
    /// The step in a few words.
    pub step: String,
    /// Where it was written.
    pub site: Site,
    /// What is wrong.
    pub cause: String,
}

impl StepError {
    /// A fault in `step`.
    pub fn new(program: &Program, step: &Step, cause: impl ToString) -> Self {
        Self { step: program.title(&step.op), site: step.site.clone(), cause: cause.to_string() }
    }
}

/// All that a verifier found, which is at least one fault. It prints as one line each.
#[derive(Clone, Debug)]
pub struct Faults(Vec<StepError>);

impl Faults {
    fn unless_empty(found: Vec<StepError>) -> Result<(), Self> {
        if found.is_empty() { Ok(()) } else { Err(Self(found)) }
    }

    /// The faults, in the order in which they were found.
    pub fn all(&self) -> &[StepError] {
        &self.0
    }

    /// The first fault, which is the one that a user is told of.
    pub fn into_first(mut self) -> StepError {
        self.0.swap_remove(0)
    }
}

impl fmt::Display for Faults {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|fault| writeln!(f, "{fault}"))
    }
}
