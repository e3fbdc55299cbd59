//! Logs and verifies the intermediate form after each phase.
//!
//! The verifiers run in debug builds, and whenever the form is logged. A fault that they find is the compiler's
//! own, so it panics: a wrong schedule must not run.

use graphlaunch_ir::{Lowered, Program, Region, Schedule, StageId, verify_region, verify_schedule};
use graphlaunch_log::{enabled, trace};

use crate::pieces::{Piece, cut_into_stages};

fn is_wanted() -> bool {
    cfg!(debug_assertions) || enabled!(TRACE)
}

pub(crate) fn program(when: &str, program: &Program) {
    trace!("the program {when}:\n{program}");
}

pub(crate) fn pieces(phase: &str, program: &Program, pieces: &[Piece]) {
    if is_wanted() {
        schedule(phase, &cut_into_stages(program.clone(), pieces.to_vec()), Lowered::Staged);
    }
}

pub(crate) fn schedule(phase: &str, schedule: &Schedule, lowered: Lowered) {
    trace!("the schedule after `{phase}`:\n{schedule}");
    if is_wanted()
        && let Err(faults) = verify_schedule(schedule, lowered)
    {
        panic!("internal error: the phase `{phase}` left a wrong schedule:\n{faults}");
    }
}

pub(crate) fn region(program: &Program, stage: StageId, passes: u64, region: &Region) {
    trace!("the region of {stage} for a batch of {passes}:\n{}", program.region_text(region));
    if is_wanted()
        && let Err(faults) = verify_region(program, region)
    {
        panic!("internal error: the region of {stage} for a batch of {passes} is wrong:\n{faults}");
    }
}
