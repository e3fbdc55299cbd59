//! Turns steps into tasks, by filling in addresses and values.

use std::error::Error;
use std::fmt::Write;
use std::sync::Arc;

use graphlaunch_compiler::{check_copy, number_bits};
use graphlaunch_ir::{Builtin, Callee, Op, Program, Step, StepError};

use crate::Context;
use crate::attachments::Attachments;
use crate::backend::{Claim, Function, Launch, Move, Task, Work};
use crate::bindings::Bindings;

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
    pub kernels: &'a [LoadedKernel],
    pub attachments: &'a Attachments,
}

impl Resolver<'_> {
    fn function(&self, launch: &graphlaunch_ir::Launch, waits: bool) -> Option<&Arc<dyn Function>> {
        match launch.callee {
            Callee::Builtin(builtin, width) => Some(self.context.builtin(builtin, width)),
            Callee::Kernel(kernel) if launch.guard.is_some() => self.kernels[kernel.index()].guarded.as_ref(),
            Callee::Kernel(kernel) if waits => self.kernels[kernel.index()].twin.as_ref(),
            Callee::Kernel(kernel) => Some(&self.kernels[kernel.index()].function),
        }
    }

    /// A task with the parts of `step` that never change. [`Self::fill`] sets the rest.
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
        let work = launch.map_or(Work::Copy { from: 0, to: 0, bytes: 0 }, |(function, launch)| {
            Work::Launch(Launch {
                shared: launch.shared,
                cooperative: launch.cooperative,
                cluster: launch.cluster,
                ..Launch::new(function.clone(), launch.grid, launch.block, launch.bytes.clone())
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
    ) -> Result<(), StepError> {
        self.try_fill(task, &step.op, waits, bindings)
            .map_err(|cause| StepError::new(self.program, step, cause))
    }

    fn try_fill(
        &self,
        task: &mut Task,
        op: &Op,
        waits: bool,
        bindings: &Bindings,
    ) -> Result<(), Box<dyn Error>> {
        let program = self.program;
        match (op, &mut task.work) {
            (Op::Launch(launch), Work::Launch(work)) => {
                let function =
                    self.function(launch, waits).ok_or("internal error: the kernel has no twin")?;
                if !Arc::ptr_eq(function, &work.function) {
                    work.function = function.clone();
                }
                // Guarded twins and built-in kernels take a guard's address after the other parameters.
                let guard = launch
                    .guard
                    .as_ref()
                    .map(|guard| bindings.range(program, guard))
                    .transpose()?
                    .map(|range| range.start);
                if let Some(last) = function.info().params.last().filter(|last| last.end > launch.bytes.len())
                {
                    work.arguments.resize(last.end, 0);
                    work.arguments[last.clone()].copy_from_slice(&guard.unwrap_or(0).to_le_bytes());
                }
                for pointer in &launch.pointers {
                    let address = bindings.range(program, &pointer.slice)?.start;
                    work.arguments[pointer.offset..][..8].copy_from_slice(&address.to_le_bytes());
                }
                for scalar in &launch.scalars {
                    let (bits, size) =
                        (number_bits(bindings.eval(&scalar.value)?, scalar.ty)?, scalar.ty.size());
                    work.arguments[scalar.offset..][..size].copy_from_slice(&bits.to_le_bytes()[..size]);
                }
                if let (Callee::Builtin(builtin @ (Builtin::Copy | Builtin::Exchange), _), [to, from]) =
                    (launch.callee, &launch.pointers[..])
                {
                    let size = program[to.slice.buffer].ty.size() as u64;
                    let (from, to) =
                        (bindings.range(program, &from.slice)?, bindings.range(program, &to.slice)?);
                    check_copy(&from, &to, size)?;
                    work.moves =
                        Some(Move { to, from: from.start, exchange: builtin == Builtin::Exchange, guard });
                }
            }
            (Op::Conditional(conditional), work) => {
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
            (Op::Foreign(foreign), work) => {
                *work = self.attachments.work(foreign, bindings.resolve(program, foreign)?, &task.label)?
            }
            (Op::Copy { from, to }, work) => {
                let size = program[to.buffer].ty.size() as u64;
                let (from, to) = (bindings.range(program, from)?, bindings.range(program, to)?);
                check_copy(&from, &to, size)?;
                *work = Work::Copy { from: from.start, to: to.start, bytes: (to.end - to.start) as usize };
            }
            (Op::Fill { value, to }, work) => {
                let ty = program[to.buffer].ty;
                let (bits, to) = (number_bits(bindings.eval(value)?, ty)?, bindings.range(program, to)?);
                if ty.size() == 8 && bits >> 32 != bits & 0xffff_ffff {
                    return Err("a __constant__ variable of an 8-byte type cannot be filled with this value; copy to it instead".into());
                }
                let width = ty.size().min(4);
                *work = Work::Fill {
                    to: to.start,
                    value: bits as u32,
                    width,
                    count: (to.end - to.start) as usize / width,
                };
            }
            _ => return Err("internal error: the compiler left a step that is not a node".into()),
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
}
