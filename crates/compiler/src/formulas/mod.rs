//! Replaces `map`, `stencil` and `reduce` steps by launches of generated kernels.
//!
//! This runs before the other phases, and gives an ordinary program. `graphlaunch-fusion` writes the
//! kernels; here it is decided which steps go to it together, and which of their results matter.

mod run;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use graphlaunch_fusion::{self as fusion, Action, Argument, Lowered};
use graphlaunch_ir::{
    Access, BlockId, Buffer, BufferId, Callee, Expr, Faults, Formula, Kernel, KernelId, Launch, Note, Number,
    Op, Operator, Parameter, Pointer, Program, Repeat, Scalar, Site, Slice, Step, StepError, Storage, Var,
};
use graphlaunch_model::DeviceProfile;

use self::run::StepGroup;
use crate::aliases::Aliases;

/// How far to go.
#[derive(Clone, Copy)]
pub struct Form<'a> {
    /// Merge nested graphs first.
    pub flatten: bool,
    /// Put neighbouring steps in one kernel.
    pub fuse: bool,
    /// Put several passes of a loop in one kernel.
    pub tile: bool,
    /// Which tilings to keep.
    pub keep: Keep<'a>,
}

/// Chooses which of a loop's tilings to keep, given the loop's passes if known. The one to use comes first.
pub type Keep<'a> = &'a dyn Fn(&[Lowered], Option<u64>) -> Vec<usize>;

/// A program without formulas.
pub struct Generated {
    /// The program. Its kernels end with `kernels`, whose twins are yet to be filled in.
    pub program: Program,
    /// The generated kernels.
    pub kernels: Vec<fusion::Kernel>,
    /// The loops that were tiled.
    pub tiled: Vec<Tiled>,
    /// What fusing and tiling did, or why they did nothing.
    pub notes: Vec<Note>,
}

/// A tiled loop.
pub struct Tiled {
    /// Its index in the recorded program.
    pub index: Var,
    /// Where it was written.
    pub site: Site,
    /// For a loop that a run can resume part-way, the parameter that holds the pass to start at.
    pub resume: Option<Var>,
    /// The block that stands for it, which holds the first candidate's steps.
    pub block: BlockId,
    /// The tilings that were kept.
    pub candidates: Vec<Candidate>,
}

/// One tiling of a loop.
pub struct Candidate {
    /// What the generator made.
    pub lowered: Lowered,
    /// The steps for the whole loop.
    pub steps: Vec<Step>,
    /// The steps of its first repetition, for timing.
    pub trial: Vec<Step>,
}

struct Lowering<'a> {
    form: Form<'a>,
    device: &'a DeviceProfile,
    aliases: Aliases,
    /// How many steps name each temporary, with nested graphs written out.
    uses: BTreeMap<BufferId, usize>,
    has_flags: bool,
    scratch_buffers: usize,
    kernel_ids: HashMap<String, KernelId>,
    notes: BTreeSet<(&'static str, String)>,
    done: Generated,
}

/// Where some steps are.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Depth {
    Top,
    /// In a nested graph that is kept apart, or in a choice.
    Nested,
    InLoop,
}

fn is_formula(op: &Op) -> bool {
    matches!(op, Op::Formula(_))
}

/// Checks a formula as it is recorded.
pub fn check_formula(program: &Program, formula: &Formula, site: &Site) -> Result<(), String> {
    let (run, single) = StepGroup::single(program, None, formula, site);
    fusion::check(&run.arrays, &single)
}

/// Generates the kernels for the formulas of `program`.
pub fn generate(program: Program, form: Form<'_>, device: &DeviceProfile) -> Result<Generated, StepError> {
    graphlaunch_ir::verify_program(&program).map_err(Faults::into_first)?;
    let (main, aliases) = (program.main.clone(), Aliases::new(&program));
    let done = Generated { program, kernels: Vec::new(), tiled: Vec::new(), notes: Vec::new() };
    let (uses, kernel_ids, notes) = Default::default();
    let mut lowering = Lowering {
        form,
        device,
        aliases,
        uses,
        has_flags: false,
        scratch_buffers: 0,
        kernel_ids,
        notes,
        done,
    };
    lowering.count_uses(&main);
    lowering.done.program.main = lowering.steps(&main, Depth::Top)?.into();
    lowering.done.notes = lowering.notes.into_iter().map(|(topic, text)| Note { topic, text }).collect();
    crate::inspection::program("after `generate`", &lowering.done.program);
    Ok(lowering.done)
}

impl Lowering<'_> {
    fn program(&self) -> &Program {
        &self.done.program
    }

    fn temporaries_of(&self, op: &Op) -> BTreeSet<BufferId> {
        let mut named =
            if let Op::Swap(one, other) = op { BTreeSet::from([*one, *other]) } else { BTreeSet::new() };
        op.each_slice(|slice, _| named.extend([slice.buffer]));
        named.retain(|buffer| self.program()[*buffer].storage == Storage::Temporary);
        named
    }

    fn count_uses(&mut self, steps: &[Step]) {
        for step in steps {
            *self.done.program.recorded_calls.get_or_insert(0) += usize::from(matches!(step.op, Op::Call(_)));
            self.has_flags |= matches!(step.op, Op::Switch(_) | Op::Repeat(Repeat { stop: Some(_), .. }));
            self.temporaries_of(&step.op)
                .into_iter()
                .for_each(|buffer| *self.uses.entry(buffer).or_default() += 1);
            step.op.blocks().iter().for_each(|block| self.count_uses(&self.program()[*block].clone()));
        }
    }

    /// `steps`, with nested graphs written out if that is allowed.
    fn inlined(&self, steps: &[Step], all: &mut Vec<Step>) {
        for step in steps {
            match step.op {
                Op::Call(body) if self.form.flatten => self.inlined(&self.program()[body], all),
                _ => all.push(step.clone()),
            }
        }
    }

    fn steps(&mut self, steps: &[Step], depth: Depth) -> Result<Vec<Step>, StepError> {
        let (mut all, mut lowered) = (Vec::new(), Vec::new());
        self.inlined(steps, &mut all);
        let mut rest = &all[..];
        while let Some(step) = rest.first() {
            let run = if self.form.fuse { self.gather(rest, depth) } else { StepGroup::default() };
            let taken = &rest[..run.steps.len().max(1)];
            rest = &rest[taken.len()..];
            let fused = (taken.len() > 1 && taken.iter().any(|step| is_formula(&step.op)))
                .then(|| fusion::fuse(&run.arrays, &run.steps, self.device));
            match fused {
                Some(Ok(fused)) => {
                    self.notes.insert(("fuse", format!("from {}: {}", step.site, fused.summary)));
                    let arrays = self.with_scratch(&run, &fused);
                    lowered.extend(self.actions(&arrays, &fused, &fused.actions, &step.site));
                }
                refusal => {
                    self.notes.extend(
                        refusal
                            .and_then(Result::err)
                            .map(|why| ("fuse", format!("not from {}: {why}", step.site))),
                    );
                    taken.iter().try_for_each(|step| self.alone(step, depth, &mut lowered))?;
                }
            }
        }
        Ok(lowered)
    }

    /// The longest prefix of `steps` that the generator can take, with what is needed after it.
    fn gather(&self, steps: &[Step], depth: Depth) -> StepGroup {
        let mut run = StepGroup::gather(self.program(), &self.aliases, steps);
        let mut uses: BTreeMap<BufferId, usize> = BTreeMap::new();
        steps[..run.steps.len()]
            .iter()
            .flat_map(|step| self.temporaries_of(&step.op))
            .for_each(|buffer| *uses.entry(buffer).or_default() += 1);
        for (position, slice) in run.slices.iter().enumerate() {
            let is_only_user = uses.get(&slice.buffer).is_some_and(|own| *own == self.uses[&slice.buffer]);
            // In a loop, a value can come back to these steps: if they read it first, or through another slice.
            let may_return = depth == Depth::InLoop
                && (run.reads_first[position] || *slice != Slice::whole(self.program(), slice.buffer));
            run.arrays[position].live_after = !is_only_user || may_return;
        }
        run
    }

    fn alone(&mut self, step: &Step, depth: Depth, lowered: &mut Vec<Step>) -> Result<(), StepError> {
        match &step.op {
            Op::Formula(formula) => {
                let (run, formula) =
                    StepGroup::single(self.program(), Some(&self.aliases), formula, &step.site);
                let single = fusion::single(&run.arrays, &formula, self.device)
                    .map_err(|cause| StepError::new(self.program(), step, cause))?;
                let mut arrays = self.with_scratch(&run, &single);
                // An output that overlaps an input is written to scratch memory first.
                let detour = run.overlaps_output.then(|| self.scratch(&run.arrays[formula.to.0]));
                let copy = detour.map(|scratch| Op::Copy {
                    from: scratch.clone(),
                    to: std::mem::replace(&mut arrays[formula.to.0], scratch),
                });
                lowered.extend(self.actions(&arrays, &single, &single.actions, &step.site));
                lowered.extend(copy.map(|op| Step { op, site: step.site.clone() }));
            }
            Op::Repeat(repeat) if self.tile(step, repeat, depth, lowered)? => {}
            op => {
                let mut step = step.clone();
                let inner = if depth == Depth::InLoop || matches!(op, Op::Repeat(_)) {
                    Depth::InLoop
                } else {
                    Depth::Nested
                };
                for block in step.op.blocks_mut() {
                    let steps = self.steps(&self.program()[*block].clone(), inner)?;
                    *block = self.done.program.blocks.push(steps.into());
                }
                lowered.push(step);
            }
        }
        Ok(())
    }

    /// Tiles a loop, and says whether it did.
    fn tile(
        &mut self,
        step: &Step,
        repeat: &Repeat,
        depth: Depth,
        lowered: &mut Vec<Step>,
    ) -> Result<bool, StepError> {
        let mut body = Vec::new();
        self.inlined(&self.program()[repeat.body], &mut body);
        if !self.form.tile || !body.iter().any(|step| is_formula(&step.op)) {
            return Ok(false);
        }
        let (mut run, passes) = (
            self.gather(&body, Depth::InLoop),
            repeat.count.eval_count(&|var| self.program().initial_values().get(&var).copied()).ok(),
        );
        let stays = run.mark_tables(repeat.index);
        let tilings = match body.get(run.steps.len()) {
            _ if repeat.stop.is_some() => Err("a flag is tested between its passes".into()),
            Some(other) => {
                Err(format!("the step at {} is not a formula, or overlaps another's memory", other.site))
            }
            None if !stays => Err("a slice moves from pass to pass".into()),
            None => fusion::tile(&run.arrays, &run.steps, repeat.index, passes, self.device),
        };
        let tilings = match tilings {
            Ok(tilings) => tilings,
            Err(why) => {
                self.notes.insert(("tile", format!("not the loop at {}: {why}", step.site)));
                return Ok(false);
            }
        };

        // Another form can take over between passes if no temporary holds a value there.
        let is_dead = |buffer: &BufferId| {
            run.slices
                .iter()
                .zip(&run.arrays)
                .any(|(slice, array)| slice.buffer == *buffer && !array.live_after)
        };
        let resume =
            (depth == Depth::Top && !self.has_flags && self.uses.keys().all(is_dead)).then(Var::fresh);
        self.done.program.parameters.extend(resume.map(|var| Parameter {
            var,
            name: "first pass".into(),
            value: Number::Int(0),
        }));
        let untiled = self.steps(&body, Depth::InLoop)?;
        let kept = (self.form.keep)(&tilings, passes).into_iter().map(|position| tilings[position].clone());
        let candidates: Vec<Candidate> = kept
            .collect::<Vec<_>>()
            .into_iter()
            .map(|tiling| self.candidate(step, repeat, resume, &run, tiling, &untiled))
            .collect();

        // The loop itself stays, empty, so that its passes are reported and a run can resume here.
        let (empty, block) = (
            self.done.program.blocks.push([].into()),
            self.done.program.blocks.push(candidates[0].steps.as_slice().into()),
        );
        lowered.extend(
            [Op::Repeat(Repeat { body: empty, ..repeat.clone() }), Op::Call(block)]
                .map(|op| Step { op, site: step.site.clone() }),
        );
        self.done.tiled.push(Tiled {
            index: repeat.index,
            site: step.site.clone(),
            resume,
            block,
            candidates,
        });
        Ok(true)
    }

    /// The loop as whole tiles, one last tile that also leaves what the others skip, and untiled passes.
    fn candidate(
        &mut self,
        step: &Step,
        repeat: &Repeat,
        resume: Option<Var>,
        run: &StepGroup,
        lowered: Lowered,
        untiled: &[Step],
    ) -> Candidate {
        use Operator::{Add, Divide, Max, Multiply, Subtract};
        let (mut arrays, depth) = (self.with_scratch(run, &lowered), Expr::int(lowered.passes));
        let tables = arrays.iter_mut().zip(&run.arrays).filter(|(_, array)| array.advances);
        tables.for_each(|(slice, _)| slice.len = depth.clone());
        let interior =
            lowered.interior.as_ref().map(|actions| self.actions(&arrays, &lowered, actions, &step.site));
        let full = self.actions(&arrays, &lowered, &lowered.actions, &step.site);
        let mut trial = interior.as_ref().unwrap_or(&full).clone();
        trial.iter_mut().for_each(|step| step.op.substitute(repeat.index, &Expr::int(0)));

        let (mut first, mut steps) = (resume.map_or(Expr::int(0), Expr::Var), Vec::new());
        let parts =
            [(interior, depth.clone(), 1), (Some(full), depth, 0), (Some(untiled.to_vec()), Expr::int(1), 0)];
        for (body, stride, kept_back) in parts {
            let Some(mut body) = body else { continue };
            let left =
                repeat.count.clone().binary(Subtract, first.clone()).binary(Subtract, Expr::int(kept_back));
            let (count, index) =
                (left.binary(Max, Expr::int(0)).binary(Divide, stride.clone()), Var::fresh());
            let pass = first.clone().binary(Add, Expr::Var(index).binary(Multiply, stride.clone()));
            body.iter_mut().for_each(|step| step.op.substitute(repeat.index, &pass));
            self.done.program.tiled_passes.push((index, pass));
            first = first.binary(Add, count.clone().binary(Multiply, stride));
            let body = self.done.program.blocks.push(body.into());
            steps.push(Step {
                op: Op::Repeat(Repeat { count, index, body, stop: None }),
                site: step.site.clone(),
            });
        }
        Candidate { lowered, steps, trial }
    }

    fn scratch(&mut self, array: &fusion::Array) -> Slice {
        self.scratch_buffers += 1;
        let buffer = Buffer {
            name: format!("scratch{}", self.scratch_buffers).into(),
            ty: array.ty,
            shape: array.shape.clone(),
            storage: Storage::Temporary,
            address: 0,
        };
        let buffer = self.done.program.buffers.push(buffer);
        Slice::whole(self.program(), buffer)
    }

    /// The memory of each of the generator's arrays.
    fn with_scratch(&mut self, run: &StepGroup, lowered: &Lowered) -> Vec<Slice> {
        run.slices.iter().cloned().chain(lowered.scratch.iter().map(|array| self.scratch(array))).collect()
    }

    fn actions(&mut self, arrays: &[Slice], lowered: &Lowered, actions: &[Action], site: &Site) -> Vec<Step> {
        let mut op = |action: &Action| match action {
            Action::Swap(one, other) => Op::Swap(arrays[one.0].buffer, arrays[other.0].buffer),
            Action::Copy { from, to } => Op::Copy { from: arrays[from.0].clone(), to: arrays[to.0].clone() },
            Action::Launch(launch) => {
                Op::Launch(self.launch(arrays, &lowered.kernels[launch.kernel], launch).into())
            }
        };
        actions.iter().map(|action| Step { op: op(action), site: site.clone() }).collect()
    }

    fn launch(&mut self, arrays: &[Slice], kernel: &fusion::Kernel, given: &fusion::Launch) -> Launch {
        let id = *self.kernel_ids.entry(kernel.name.clone()).or_insert_with(|| {
            self.done.kernels.push(kernel.clone());
            self.done.program.kernels.push(Kernel {
                name: kernel.name.as_str().into(),
                twin: Err("it is not loaded".into()),
                writes_whole: true,
            })
        });
        let mut launch = Launch {
            shared: given.shared,
            ..Launch::new(Callee::Kernel(id), given.grid, given.block, Vec::new())
        };
        for argument in &given.arguments {
            let size = if let Argument::Number(_, ty) = argument { ty.size() } else { 8 };
            let offset = launch.bytes.len().next_multiple_of(size);
            launch.bytes.resize(offset + size, 0);
            match *argument {
                Argument::Array { id, reads, writes } => launch.pointers.push(Pointer {
                    offset,
                    to: arrays[id.0].clone().into(),
                    access: Access { reads, writes },
                }),
                Argument::Number(ref value, ty) => {
                    match value.constant().and_then(|number| number.to_bits(ty)) {
                        Some(bits) => launch.bytes[offset..].copy_from_slice(&bits.to_le_bytes()[..size]),
                        None => launch.scalars.push(Scalar { offset, ty, value: value.clone() }),
                    }
                }
            }
        }
        launch
    }
}
