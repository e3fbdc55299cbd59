//! The invariants of a program, and the limits on its size.
//!
//! - A block runs only earlier blocks, and nests at most [`MAX_DEPTH`] deep.
//! - With nested graphs written out and each loop's body counted once, there are at most
//!   [`MAX_NODES`] steps.
//! - Each variable is a parameter or the index of an enclosing loop.
//! - A swap joins two disjoint buffers of one type and size; a copy, slices of one type.
//! - A flag is one 32-bit integer.
//! - No kernel is given the address of a `__constant__` variable.

use std::collections::BTreeSet;

use crate::{Op, Program, Repeat, ScalarType, Site, Step, Stop, Storage, Switch, Var};

/// How deep graphs and loops may nest.
pub const MAX_DEPTH: usize = 100;
/// How many steps a graph may have once its nested graphs are written out.
pub const MAX_NODES: u64 = 2_000_000;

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

#[derive(Default)]
struct Summary {
    depth: usize,
    nodes: u64,
    /// The indices that the steps use but do not define.
    free: BTreeSet<Var>,
}

/// Checks the invariants.
pub fn verify(program: &Program) -> Result<(), StepError> {
    let parameters: BTreeSet<Var> = program.parameters.iter().map(|parameter| parameter.var).collect();
    let mut blocks = Vec::with_capacity(program.blocks.len());
    for block in &program.blocks {
        blocks.push(summarise(program, block, &blocks, &parameters, false)?);
    }
    summarise(program, &program.main, &blocks, &parameters, true).map(drop)
}

fn summarise(
    program: &Program,
    steps: &[Step],
    blocks: &[Summary],
    parameters: &BTreeSet<Var>,
    is_main: bool,
) -> Result<Summary, StepError> {
    let mut summary = Summary::default();
    for step in steps {
        let fail = |cause: String| StepError::new(program, step, cause);
        program.check_operands(&step.op).map_err(fail)?;
        summary.nodes += 1;
        for id in step.op.blocks() {
            let inner = blocks.get(id.index()).ok_or_else(|| fail("a graph cannot run itself".into()))?;
            summary.depth = summary.depth.max(inner.depth + 1);
            summary.nodes += inner.nodes;
            let bound = if let Op::Repeat(repeat) = &step.op { Some(repeat.index) } else { None };
            summary.free.extend(inner.free.iter().filter(|var| Some(**var) != bound));
        }
        step.op.each_expr(|expr| {
            expr.each_var(&mut |var| summary.free.extend((!parameters.contains(&var)).then_some(var)))
        });
        if summary.depth > MAX_DEPTH {
            return Err(fail(format!("graphs and loops nest deeper than the limit of {MAX_DEPTH}")));
        }
        if summary.nodes > MAX_NODES {
            return Err(fail(format!(
                "with its nested graphs written out, the graph passes the limit of {MAX_NODES} steps; use `repeat` for repeated work"
            )));
        }
        if is_main && !summary.free.is_empty() {
            return Err(fail(
                "it uses a loop's index outside that loop, or a parameter of another graph".into(),
            ));
        }
    }
    Ok(summary)
}

impl Program {
    /// Checks the invariants that concern one operation alone.
    pub fn check_operands(&self, op: &Op) -> Result<(), String> {
        match op {
            Op::Swap(one_id, other_id) => {
                let (one, other) = (&self[*one_id], &self[*other_id]);
                if (one.ty, one.elements()) != (other.ty, other.elements()) {
                    return Err("a swap needs two buffers of one type and size".into());
                }
                let placed = one.storage != Storage::Temporary && other.storage != Storage::Temporary;
                if one_id == other_id
                    || placed && one.address < other.range().end && other.address < one.range().end
                {
                    return Err("a swap needs two buffers that share no memory".into());
                }
                if one.storage == Storage::Constant || other.storage == Storage::Constant {
                    return Err("a __constant__ variable cannot be swapped; copy to it instead".into());
                }
            }
            Op::Copy { from, to } if self[from.buffer].ty != self[to.buffer].ty => {
                let (from, to) = (&self[from.buffer], &self[to.buffer]);
                return Err(format!(
                    "`{}` is {} but `{}` is {}; a copy does not convert",
                    from.name, from.ty, to.name, to.ty
                ));
            }
            Op::Repeat(Repeat { stop: Some(Stop { every: 0, .. }), .. }) => {
                return Err("`every` must be at least 1".into());
            }
            Op::Repeat(Repeat { stop: Some(Stop { flag, .. }), .. }) | Op::Switch(Switch { flag, .. }) => {
                let buffer = &self[flag.buffer];
                if !matches!(buffer.ty, ScalarType::I32 | ScalarType::U32)
                    || flag.len.count() != Some(1)
                    || buffer.storage == Storage::Constant
                {
                    return Err(format!(
                        "a flag is one i32 or u32 element that kernels can write, but this is part of `{}`, which is {}{:?}",
                        buffer.name, buffer.ty, buffer.shape
                    ));
                }
            }
            Op::Launch(launch) => {
                let mut buffers = launch.pointers.iter().map(|pointer| &self[pointer.slice.buffer]);
                if let Some(constant) = buffers.find(|buffer| buffer.storage == Storage::Constant) {
                    return Err(format!(
                        "the __constant__ variable `{}` cannot be an argument; the kernel reads it by name",
                        constant.name
                    ));
                }
            }
            _ => {}
        }
        let mut result = Ok(());
        op.each_slice(|slice, _| {
            if self[slice.buffer].storage == Storage::Constant && slice.len.constant().is_none() {
                result = Err("a slice of a __constant__ variable must have a fixed length".into());
            }
        });
        result
    }
}
