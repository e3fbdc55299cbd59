//! The pure phases that turn a graphlaunch graph into a schedule.
//!
//! [`generate`] replaces formulas by kernels. [`compile`] then runs once for a graph. [`Compiled::region`] runs
//! for each batch size that the runtime comes to want. Nothing here knows a driver, a file or a clock.

mod aliases;
mod builtins;
mod control;
mod edges;
mod flatten;
mod formulas;
mod inspection;
mod moves;
mod pieces;
mod place;
mod ranges;
mod region;
mod relax;
pub mod step_kernels;
mod swaps;

use graphlaunch_ir::{Faults, Lowered, Note, Program, Schedule, StepError, verify_program};
use graphlaunch_model::{DeviceProfile, LaunchCosts};

pub use builtins::{builtin_ptx, builtin_symbol, builtins};
pub use formulas::{Candidate, Form, Generated, Keep, Tiled, check_formula, generate};
pub use moves::exchange;
pub use ranges::{affected_by, check_constant, check_copy, check_ranges, number_bits, passed_only_as};

use aliases::Aliases;
use flatten::Flattener;

/// Which optimisations may run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Optimizations {
    /// Merge nested graphs and short inner loops into their parents.
    pub flatten: bool,
    /// Put neighbouring formulas in one kernel.
    pub fuse: bool,
    /// Put several passes of a loop of formulas in one kernel.
    pub tile: bool,
    /// Order only the steps that conflict.
    pub branch: bool,
    /// Relax edges between kernels.
    pub overlap: bool,
    /// Test flags and pass on read-backs without stalling the device.
    pub control: bool,
    /// Turn swaps into renamed arguments. Only the reference of a check does without.
    pub rename: bool,
    /// Let temporaries share memory.
    pub share: bool,
    /// The passes that the user wants in a graph.
    pub batch: Option<u64>,
    /// Whether the host must be able to stop a long loop that has a flag.
    pub interruptible: bool,
}

impl Optimizations {
    /// Every optimisation.
    pub const ALL: Self = Self {
        fuse: true,
        tile: true,
        branch: true,
        overlap: true,
        control: true,
        share: true,
        ..Self::LINE
    };
    /// One line of plain edges.
    pub const LINE: Self = Self {
        flatten: true,
        rename: true,
        fuse: false,
        tile: false,
        branch: false,
        overlap: false,
        control: false,
        share: false,
        batch: None,
        interruptible: false,
    };
}

/// What the phases know of the device, and what they may do.
#[derive(Clone, Debug)]
struct Target {
    optimizations: Optimizations,
    device: DeviceProfile,
    costs: LaunchCosts,
}

/// A schedule, and what it takes to unroll its stages.
#[derive(Clone, Debug)]
pub struct Compiled {
    /// The schedule.
    pub schedule: Schedule,
    aliases: Aliases,
    target: Target,
}

/// Compiles `program` for `device`.
pub fn compile(
    mut program: Program,
    optimizations: Optimizations,
    device: &DeviceProfile,
    costs: &LaunchCosts,
) -> Result<Compiled, StepError> {
    verify_program(&program).map_err(Faults::into_first)?;
    inspection::program("to compile", &program);
    let overlap = optimizations.overlap && device.has_programmatic_launch();
    let optimizations = Optimizations { overlap, ..optimizations };
    let target = Target { optimizations, device: device.clone(), costs: costs.clone() };

    let mut flattener = Flattener::new(optimizations);
    let pieces = flattener.flatten(&program);
    inspection::pieces("flatten", &program, &pieces);

    let controlled = control::lower(&mut program, pieces, &target, &mut flattener);
    let mut schedule = pieces::cut_into_stages(program, controlled.pieces);
    schedule.tallies = controlled.tallies;
    schedule.notes = [flattener.note()].into_iter().chain(controlled.notes).collect();
    inspection::schedule("control", &schedule, Lowered::Staged);

    swaps::rename(&mut schedule, optimizations.rename);
    inspection::schedule("swaps", &schedule, Lowered::Renamed);

    moves::lower(&mut schedule, overlap);
    inspection::schedule("moves", &schedule, Lowered::Renamed);

    place::apart(&mut schedule);
    let mut compiled = Compiled { aliases: Aliases::new(&schedule.program), schedule, target };
    if optimizations.share && compiled.schedule.slots.len() > 1 {
        let shapes = compiled.shapes().collect();
        place::share(&mut compiled.schedule, &shapes, device);
        compiled.aliases = Aliases::new(&compiled.schedule.program);
    }
    inspection::schedule("place", &compiled.schedule, Lowered::Placed);

    if graphlaunch_log::enabled!(DEBUG) {
        compiled.notes().iter().for_each(|note| graphlaunch_log::debug!("{}: {}", note.topic, note.text));
    }
    Ok(compiled)
}

impl Compiled {
    /// What each phase did, or why it did nothing.
    pub fn notes(&self) -> Vec<Note> {
        let note = |topic| move |text| Note { topic, text };
        let edges = self
            .branch_notes()
            .into_iter()
            .map(note("branch"))
            .chain(self.overlap_notes().into_iter().map(note("overlap")));
        self.schedule.notes.iter().cloned().chain(edges).collect()
    }
}

/// `count` and `noun`, in the plural where it belongs.
fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
