//! Turns steps into tasks, by filling in addresses and values.

use std::error::Error;
use std::fmt::Write;
use std::sync::Arc;

use graphlaunch_compiler::{check_copy, number_bits};
use graphlaunch_ir::{
    self as ir, Address, Builtin, Callee, KernelId, Location, Op, PrimaryMap, Program, Step, StepError,
};

use crate::attachments::{Attachments, Callbacks};
use crate::backend::{
    BackendError, Claim, Failure, Function, Launch, Move, PitchedCopy, PitchedFill, Task, Work,
};
use crate::bindings::Bindings;
use crate::{Context, RunError};

/// A kernel of the user's, loaded.
#[derive(Clone)]
pub struct LoadedKernel {
    /// The kernel as it was written.
    pub function: Arc<dyn Function>,
    /// Its twin that waits first, for use behind relaxed edges.
    pub twin: Option<Arc<dyn Function>>,
    /// Its twin that also heeds a guard.
    pub guarded: Option<Arc<dyn Function>>,
}

/// All that it takes to make a task of a step.
#[derive(Clone, Copy)]
pub(crate) struct Resolver<'a> {
    pub context: &'a Context,
    pub program: &'a Program,
    pub kernels: &'a PrimaryMap<KernelId, LoadedKernel>,
    pub attachments: &'a Attachments,
    pub callbacks: &'a Callbacks,
}

/// A buffer is not aligned as it was when the kernels that use it were captured.
#[derive(Debug, thiserror::Error)]
#[error("the captured kernels need `{name}` at a multiple of {alignment} bytes")]
struct Misaligned {
    name: Arc<str>,
    alignment: u64,
}

/// Why a step cannot become a task.
type Cause = Box<dyn Error>;

impl Resolver<'_> {
    fn function(&self, launch: &ir::Launch, waits: bool) -> Option<&Arc<dyn Function>> {
        match launch.callee {
            Callee::Builtin(builtin, width) => Some(self.context.builtin(builtin, width)),
            Callee::Borrowed(kernel) => Some(&self.attachments.borrowed[kernel]),
            Callee::Kernel(kernel) if launch.guard.is_some() => self.kernels[kernel].guarded.as_ref(),
            Callee::Kernel(kernel) if waits => self.kernels[kernel].twin.as_ref(),
            Callee::Kernel(kernel) => Some(&self.kernels[kernel].function),
        }
    }

    /// A "blank": a task with only the parts of `step` that never change. [`Self::fill`] sets the rest.
    pub fn blank(&self, step: &Step) -> Task {
        self.labelled_blank(step, self.label(step))
    }

    /// The blank of each step. Neighbours from one line of a host loop share their label.
    pub fn blanks(&self, steps: &[&Step]) -> Vec<Task> {
        let are_alike = |one: &&Step, other: &&Step| {
            matches!((&one.op, &other.op), (Op::Launch(a), Op::Launch(b)) if a.callee == b.callee)
                && one.site == other.site
        };
        let mut blanks = Vec::with_capacity(steps.len());
        for alike in steps.chunk_by(are_alike) {
            let label = self.label(alike[0]);
            blanks.extend(alike.iter().map(|step| self.labelled_blank(step, label.clone())));
        }
        blanks
    }

    fn label(&self, step: &Step) -> Arc<str> {
        let mut label = String::with_capacity(128);
        let _ = write!(label, "{}: {}", step.site, self.program.title(&step.op));
        label.into()
    }

    fn labelled_blank(&self, step: &Step, label: Arc<str>) -> Task {
        let launch = if let Op::Launch(launch) = &step.op {
            self.function(launch, false).zip(Some(launch))
        } else {
            None
        };
        let work = launch.map_or(Work::Join, |(function, launch)| {
            Work::Launch(Launch {
                shared: launch.shared,
                attributes: launch.attributes.clone(),
                ..Launch::new(function.clone(), [1; 3], launch.block, launch.bytes.clone())
            })
        });
        let checked = self.context.profile().simulated && step.op.unknown_effects().is_none();
        Task { work, label, claims: checked.then(Vec::new) }
    }

    /// Makes `task`, a blank of any pass of the same step, the task of `step` under `bindings`.
    pub fn fill(
        &self,
        task: &mut Task,
        step: &Step,
        waits: bool,
        bindings: &Bindings,
    ) -> Result<(), RunError> {
        self.try_fill(task, &step.op, waits, bindings).map_err(|cause| {
            if cause.is::<Misaligned>() {
                BackendError::new(Failure::Foreign, cause.to_string()).in_task(task).into()
            } else {
                StepError::new(self.program, step, cause).into()
            }
        })
    }

    #[deny(clippy::wildcard_enum_match_arm)]
    fn try_fill(&self, task: &mut Task, op: &Op, waits: bool, bindings: &Bindings) -> Result<(), Cause> {
        let (program, work) = (self.program, &mut task.work);
        match op {
            Op::Launch(launch) => {
                let Work::Launch(work) = work else {
                    return Err("internal error: the kernel has no twin".into());
                };
                self.fill_launch(work, launch, waits, bindings)?;
            }
            Op::Conditional(conditional) => {
                let address = |slice| bindings.range(program, slice).map(|range| range.start);
                let (flag, tally) =
                    (address(&conditional.flag)?, conditional.tally.as_ref().map(address).transpose()?);
                *work = Work::Conditional {
                    choice: conditional.choice,
                    flag,
                    tally,
                    bodies: conditional.bodies.len(),
                };
            }
            Op::Copy { from, to } => {
                let size = program[to.buffer].ty.size() as u64;
                let (from, to) = (bindings.range(program, from)?, bindings.range(program, to)?);
                check_copy(&from, &to, size)?;
                *work = Work::Copy(PitchedCopy::contiguous(from.start, to.start, to.end - to.start));
            }
            Op::Fill { value, to } => {
                let ty = program[to.buffer].ty;
                let (bits, to) = (number_bits(bindings.eval(value)?, ty)?, bindings.range(program, to)?);
                if ty.size() == 8 && bits >> 32 != bits & 0xffff_ffff {
                    return Err("a __constant__ variable of an 8-byte type cannot be filled with this value; copy to it instead".into());
                }
                let width = ty.size().min(4) as u32;
                let count = (to.end - to.start) / u64::from(width);
                *work = Work::Fill(PitchedFill::contiguous(to.start, bits as u32, width, count));
            }
            Op::PitchedCopy(copy) => {
                *work = Work::Copy(copy.try_map(|address| self.address(address, bindings))?)
            }
            Op::PitchedFill(fill) => *work = Work::Fill(fill.at(self.address(&fill.to, bindings)?)),
            Op::Join => *work = Work::Join,
            Op::Capture(id, _) => {
                *work = Work::Capture(self.attachments.captures[*id].bind(bindings.resolve(program, op)?))
            }
            Op::Callback(id, _) => {
                let (code, resolved) = (&self.attachments.host_code[*id], bindings.resolve(program, op)?);
                *work = Work::Callback(self.callbacks.get(*id, code, resolved, &task.label));
            }
            Op::Record(event) => *work = Work::Record(self.attachments.events[*event].clone()),
            Op::Wait(event) => *work = Work::Wait(self.attachments.events[*event].clone()),
            Op::Swap(..)
            | Op::Call(_)
            | Op::Repeat(_)
            | Op::Switch(_)
            | Op::Formula(_)
            | Op::Subgraph(_)
            | Op::Break(..)
            | Op::ReadBack(..) => {
                return Err("internal error: the compiler left a step that is not a node".into());
            }
        }
        if let Some(claims) = &mut task.claims {
            claims.clear();
            op.each_slice(|slice, access| {
                let range = bindings.range(program, slice).ok().filter(|_| access.reads || access.writes);
                claims.extend(range.map(|range| Claim { range, writes: access.writes }));
            });
        }
        Ok(())
    }

    fn fill_launch(
        &self,
        work: &mut Launch,
        launch: &ir::Launch,
        waits: bool,
        bindings: &Bindings,
    ) -> Result<(), Cause> {
        let program = self.program;
        let function = self.function(launch, waits).ok_or("internal error: the kernel has no twin")?;
        if !Arc::ptr_eq(function, &work.function) {
            work.function = function.clone();
        }
        work.grid = launch.grid.eval(&|var| bindings.value(var))?;
        // Guarded twins and built-in kernels take a guard's address after the other parameters.
        let guard = launch
            .guard
            .as_ref()
            .map(|guard| bindings.range(program, guard))
            .transpose()?
            .map(|range| range.start);
        if let Some(last) = function.info().params.last().filter(|last| last.end > launch.bytes.len()) {
            work.arguments.resize(last.end, 0);
            work.arguments[last.clone()].copy_from_slice(&guard.unwrap_or(0).to_le_bytes());
        }
        for pointer in &launch.pointers {
            let address = self.locate(&pointer.to, bindings)?;
            work.arguments[pointer.offset..][..8].copy_from_slice(&address.to_le_bytes());
        }
        for scalar in &launch.scalars {
            let (bits, size) = (number_bits(bindings.eval(&scalar.value)?, scalar.ty)?, scalar.ty.size());
            work.arguments[scalar.offset..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
        }
        if let Some(window) = &launch.window {
            work.attributes.set_window_start(self.locate(window, bindings)?);
        }
        if let (Callee::Builtin(builtin @ (Builtin::Copy | Builtin::Exchange), _), [to, from]) =
            (launch.callee, &launch.pointers[..])
        {
            let (from, to) = (&from.to.slice, &to.to.slice);
            let size = program[to.buffer].ty.size() as u64;
            let (from, to) = (bindings.range(program, from)?, bindings.range(program, to)?);
            check_copy(&from, &to, size)?;
            work.moves = Some(Move { to, from: from.start, exchange: builtin == Builtin::Exchange, guard });
        }
        Ok(())
    }

    #[inline]
    fn locate(&self, location: &Location, bindings: &Bindings) -> Result<u64, Cause> {
        let (start, alignment) = (bindings.range(self.program, &location.slice)?.start, location.alignment);
        if start & (alignment - 1) != 0 {
            return Err(
                Misaligned { name: self.program[location.slice.buffer].name.clone(), alignment }.into()
            );
        }
        Ok(start + location.skip)
    }

    fn address(&self, address: &Address, bindings: &Bindings) -> Result<u64, Cause> {
        match address {
            Address::In(location) => self.locate(location, bindings),
            Address::Fixed(address) => Ok(*address),
        }
    }
}
