//! The pure passes that turn a graphlaunch graph into a schedule.
//!
//! [`compile`] runs once for a graph. [`Compiled::region`] runs for each batch size that the runtime
//! comes to want. Nothing here knows a driver, a file or a clock.

mod aliases;
mod builtins;
mod edges;
mod flatten;
mod moves;
mod place;
mod ranges;
mod region;
mod relax;
mod swaps;

use graphlaunch_ir::{Note, Program, Schedule, StepError, verify};
use graphlaunch_model::{DeviceProfile, PassShape};

pub use builtins::{builtin_ptx, builtin_symbol, builtins};
pub use moves::exchange;
pub use ranges::{affected_by, check_constant, check_copy, check_ranges, number_bits};

use aliases::Aliases;

/// Which optimisations may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Passes {
    /// Merge nested graphs and short inner loops into their parents.
    pub flatten: bool,
    /// Order only the steps that conflict.
    pub branch: bool,
    /// Relax edges between kernels.
    pub overlap: bool,
}

impl Passes {
    /// Every optimisation.
    pub const ALL: Self = Self { flatten: true, branch: true, overlap: true };
    /// One line of plain edges.
    pub const LINE: Self = Self { flatten: true, branch: false, overlap: false };
}

/// A schedule, and what it takes to unroll its stages.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The schedule.
    pub schedule: Schedule,
    /// The shape of each stage's pass; a stage of swaps alone has none.
    pub shapes: Vec<Option<PassShape>>,
    aliases: Aliases,
    passes: Passes,
    device: DeviceProfile,
}

/// Compiles `program` for `device`.
pub fn compile(program: Program, mut passes: Passes, device: &DeviceProfile) -> Result<Compiled, StepError> {
    verify(&program)?;
    let overlap_refusal = relax::refusal(passes, device);
    passes.overlap = overlap_refusal.is_none();

    let mut schedule = flatten::flatten(program, passes.flatten);
    swaps::rename(&mut schedule);
    moves::lower(&mut schedule, passes.overlap);
    place::place(&mut schedule);

    let aliases = Aliases::new(&schedule.program);
    let mut compiled = Compiled { schedule, shapes: Vec::new(), aliases, passes, device: device.clone() };
    compiled.shapes = (0..compiled.schedule.stages.len()).map(|stage| compiled.shape(stage)).collect();
    let notes =
        [compiled.branch_notes(), overlap_refusal.map_or_else(|| compiled.overlap_notes(), |why| vec![why])];
    for (pass, texts) in ["branch", "overlap"].into_iter().zip(notes) {
        compiled.schedule.notes.extend(texts.into_iter().map(|text| Note { pass, text }));
    }
    Ok(compiled)
}

/// `count` and `noun`, in the plural where it belongs.
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
