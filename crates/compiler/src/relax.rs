//! Relaxes edges between kernels: programmatic dependent launch for code not written for it.
//!
//! The later kernel is scheduled as the earlier one's blocks finish. It runs as its "twin", a copy whose first
//! instruction waits for the earlier one's writes. Since every such kernel waits before it can end, an edge
//! that a path implies stays implied. No kernel triggers its dependents early: that can be much slower.

use std::collections::BTreeSet;

use graphlaunch_ir::{Callee, EdgeKind, EntityRef, Grid, Launch, Op, Program, Stage, Step};

use crate::edges::Link;
use crate::{Compiled, Target, counted};

/// A launch of this many threads for each multiprocessor runs for several waves. The fraction of a
/// microsecond that a relaxed edge saves is then not worth the loss of its read-only loads.
const LONG_LAUNCH_THREADS: u64 = 8192;

impl Target {
    /// Why `launch` cannot use its waiting twin, if it cannot.
    pub(crate) fn keeps_plain_edges<'a>(&self, program: &'a Program, launch: &Launch) -> Option<&'a str> {
        let kernel = match launch.callee {
            Callee::Kernel(kernel) => kernel,
            Callee::Borrowed(_) => return Some("it is machine code, so it has no twin"),
            Callee::Builtin(..) => return None,
        };
        // A grid that varies may be of any size.
        let threads = launch
            .grid
            .eval(&|_| None)
            .unwrap_or(Grid::MAX)
            .iter()
            .chain(&launch.block)
            .fold(1u64, |threads, extent| threads.saturating_mul((*extent).into()));
        match &program[kernel].twin {
            Err(why) => Some(why),
            Ok(_) if launch.attributes.is_cooperative() => {
                Some("it is cooperative, and its twin might not fit the device")
            }
            Ok(stripped)
                if *stripped > 0
                    && threads > LONG_LAUNCH_THREADS * u64::from(self.device.multiprocessors) =>
            {
                Some("it is long, and would lose its read-only loads")
            }
            Ok(_) => None,
        }
    }
}

impl Compiled {
    pub(crate) fn can_relax(&self, op: &Op) -> bool {
        self.target.optimizations.overlap
            && matches!(op, Op::Launch(launch) if self.target.keeps_plain_edges(&self.schedule.program, launch).is_none())
    }

    /// Relaxes each edge between two of `steps` that can have it.
    pub(crate) fn relax(&self, steps: &[Step], links: &mut [Link]) {
        let able: Vec<bool> = steps.iter().map(|step| self.can_relax(&step.op)).collect();
        for (link, _) in links.iter_mut().zip(&able).filter(|(_, able)| **able) {
            let edges = link.after.iter_mut().filter(|(edge, _)| able[edge.from.index()]);
            edges.for_each(|(edge, _)| edge.kind = EdgeKind::RELAXED);
        }
    }

    pub(crate) fn overlap_notes(&self) -> Vec<String> {
        let device = &self.target.device;
        if !device.has_programmatic_launch() {
            let (major, minor) = (device.architecture / 10, device.architecture % 10);
            return vec![format!(
                "all edges are plain: relaxing them needs compute capability 9.0, and this GPU has {major}.{minor}"
            )];
        }
        if !self.target.optimizations.overlap {
            return vec!["disabled: all edges are plain".into()];
        }
        let (mut relaxed, mut plain) = (0, BTreeSet::new());
        for step in self.schedule.stages.values().flat_map(Stage::all_steps) {
            let Op::Launch(launch) = &step.op else { continue };
            match self.target.keeps_plain_edges(&self.schedule.program, launch) {
                Some(why) => drop(plain.insert((self.schedule.program.callee_name(launch.callee), why))),
                None => relaxed += 1,
            }
        }
        let plain = plain.into_iter().map(|(name, why)| format!("`{name}` keeps plain edges: {why}"));
        std::iter::once(format!("{} can start behind relaxed edges", counted(relaxed, "step")))
            .chain(plain)
            .collect()
    }
}
