//! Generated kernels that came in an archive, so that formulas run where there is no compiler.
//!
//! A kernel's name is a hash of its text. So the generator runs as usual, and a stored kernel with the name
//! that it asks for is the same kernel.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use graphlaunch_compiler::{Form, Generated, Optimizations, generate};
use graphlaunch_fusion::Lowered;
use graphlaunch_ir::{Number, Op, Program, Var};
use graphlaunch_model::DeviceProfile;

use super::generate::{self, Request};
use crate::code::KernelCode;
use crate::resources::{ChosenTiling, Resources, StoredKernels};
use crate::{Device, Error, Graph, Result, Source};

/// What an archive keeps of a graph's formulas.
pub(crate) struct Forms {
    /// The graph with launches in place of its formulas. Its kernels end with `alone`.
    pub program: Program,
    pub alone: Vec<Arc<KernelCode>>,
    pub fused: Vec<Arc<KernelCode>>,
    pub profile: DeviceProfile,
    pub values: BTreeMap<Var, Number>,
    pub tilings: Vec<ChosenTiling>,
}

pub(super) fn tiling_name(tiling: &Lowered) -> String {
    format!("{}: {}", tiling.kernels[0].name, tiling.summary)
}

/// A request for a kernel for each formula, which leaves the graph's structure as it is.
const ALONE: Request =
    Request { optimizations: Optimizations { flatten: false, ..Optimizations::LINE }, ..FUSED };
const FUSED: Request =
    Request { optimizations: Optimizations::ALL, may_tune: true, may_time: false, always_tune: false };

impl StoredKernels {
    pub fn new(
        profile: DeviceProfile,
        values: BTreeMap<Var, Number>,
        tilings: Vec<ChosenTiling>,
        sources: Vec<Source>,
    ) -> Self {
        let with_names = |source: Source| {
            let names = source.ptx_text().split(".entry ").skip(1).filter_map(|rest| rest.split('(').next());
            let names = names.map(String::from).collect();
            (source, names)
        };
        Self { profile, values, tilings, modules: sources.into_iter().map(with_names).collect() }
    }

    /// Makes the kernels for an archive, with the tuning that has been found so far. Nothing is timed.
    pub fn generate(device: &Device, program: &Program, resources: &Resources) -> Result<Forms> {
        let (lowered, alone) = generate::build(device, program.clone(), resources, ALONE)?.load(device)?;
        let built = generate::build(device, program.clone(), resources, FUSED)?;
        let names = built.generated.tiled.iter().map(|tiled| tiling_name(&tiled.candidates[0].lowered));
        let tilings = names.map(|name| ChosenTiling { timed: built.winners.contains(&name), name }).collect();
        let (mut profile, mut values) = (device.profile().clone(), program.initial_values());
        if let Some(basis) = &built.basis {
            profile.clone_from(&basis.profile);
            values
                .iter_mut()
                .for_each(|(var, value)| *value = basis.values.get(var).copied().unwrap_or(*value));
        }
        let (_, fused) = built.load(device)?;
        Ok(Forms { program: lowered, alone: alone.kernels, fused: fused.kernels, profile, values, tilings })
    }

    /// Whether there is a kernel for each of the graph's formulas. There is not if another release made them.
    pub fn covers(self: &Arc<Self>, graph: &Graph) -> Result<bool> {
        let (generated, _) = self.generate_again(&graph.finished()?, ALONE.optimizations)?;
        Ok(sources_of(std::slice::from_ref(self), &generated, graph.device.profile()).is_some())
    }

    fn has(&self, tiling: &Lowered, timed: bool) -> bool {
        self.tilings.contains(&ChosenTiling { name: tiling_name(tiling), timed })
    }

    /// Which of a loop's tilings won when they were timed on a GPU like `device`.
    pub(super) fn winner(&self, device: &Device, tilings: &[Lowered]) -> Option<usize> {
        tilings.iter().position(|tiling| self.profile.name == device.name() && self.has(tiling, true))
    }

    /// Generates as was done when saving, so as to ask for the same kernels. It also gives the names of the
    /// tilings that had won a timing.
    pub(super) fn generate_again(
        &self,
        program: &Program,

        optimizations: Optimizations,
    ) -> Result<(Generated, Vec<String>)> {
        let winners = RefCell::new(Vec::new());
        let keep = |tilings: &[Lowered], _| {
            let chosen = tilings.iter().position(|tiling| self.has(tiling, true) || self.has(tiling, false));
            let winner = chosen.map(|chosen| &tilings[chosen]).filter(|tiling| self.has(tiling, true));
            winners.borrow_mut().extend(winner.map(tiling_name));
            vec![chosen.unwrap_or(0)]
        };
        let mut as_saved = program.clone();
        for parameter in &mut as_saved.parameters {
            parameter.value = self.values.get(&parameter.var).copied().unwrap_or(parameter.value);
        }
        let Optimizations { flatten, fuse, tile, .. } = optimizations;
        let form = Form { flatten, fuse, tile, keep: &keep };
        let mut generated = generate(as_saved, form, &self.profile).map_err(Error::step)?;
        generated.program.parameters[..program.parameters.len()].clone_from_slice(&program.parameters);
        Ok((generated, winners.into_inner()))
    }
}

/// The stored modules that have the kernels of `generated`, if all are there and `device` can launch them.
pub(super) fn sources_of<'a>(
    stored: &'a [Arc<StoredKernels>],
    generated: &Generated,
    device: &DeviceProfile,
) -> Option<Vec<&'a Source>> {
    let fits = |op: &Op| !matches!(op, Op::Launch(launch) if launch.shared > device.max_shared_per_block);
    if stored.is_empty() || !generated.program.all_steps().all(|step| fits(&step.op)) {
        return None;
    }
    let (mut wanted, mut sources) =
        (generated.kernels.iter().map(|kernel| &kernel.name).collect::<Vec<_>>(), Vec::new());
    while !wanted.is_empty() {
        let modules = stored.iter().flat_map(|stored| &stored.modules);
        let share = |names: &HashSet<String>| wanted.iter().filter(|name| names.contains(**name)).count();
        // Of those that have the most, the smallest is the quickest to load.
        let best = modules.max_by_key(|(_, names)| (share(names), std::cmp::Reverse(names.len())));
        let (source, names) = best.filter(|(_, names)| share(names) > 0)?;
        wanted.retain(|name| !names.contains(*name));
        sources.push(source);
    }
    Some(sources)
}
