//! The invariants of a program, and the limits on its size.
//!
//! - A block runs only earlier blocks, and nests at most [`MAX_DEPTH`] deep.
//! - With nested graphs written out and each loop's body counted once, there are at most
//!   [`MAX_NODES`] steps.
//! - Each variable is a parameter or the index of an enclosing loop.
//! - A swap joins two disjoint buffers of one type and size; a copy, slices of one type.
//! - A flag is one 32-bit integer.
//! - No kernel is given the address of a `__constant__` variable.
//! - A subgraph has at least one step. Its steps are launches, pitched copies and fills, and joins. Its edges
//!   come from different earlier steps, and its declaration covers the slices that they name.

use std::collections::BTreeSet;

use cranelift_entity::PrimaryMap;

use super::{Faults, StepError};
use crate::{BlockId, Callee, Op, Program, Repeat, ScalarType, Step, Stop, Storage, Subgraph, Switch, Var};

/// How deep graphs and loops may nest.
pub const MAX_DEPTH: usize = 100;
/// How many steps a graph may have once its nested graphs are written out.
pub const MAX_NODES: u64 = 2_000_000;

#[derive(Default)]
struct Summary {
    depth: usize,
    nodes: u64,
    /// The indices that the steps use but do not define.
    free: BTreeSet<Var>,
}

/// Checks the invariants.
pub fn verify_program(program: &Program) -> Result<(), Faults> {
    let parameters = program.parameters.iter().map(|parameter| parameter.var).collect();
    let mut verifier = Verifier { program, parameters, blocks: PrimaryMap::new(), found: Vec::new() };
    for block in program.blocks.values() {
        let summary = verifier.block(block, false);
        verifier.blocks.push(summary);
    }
    verifier.block(&program.main, true);
    Faults::unless_empty(verifier.found)
}

struct Verifier<'a> {
    program: &'a Program,
    parameters: BTreeSet<Var>,
    /// The blocks so far.
    blocks: PrimaryMap<BlockId, Summary>,
    found: Vec<StepError>,
}

impl Verifier<'_> {
    /// After each fault the summary forgets its cause, so that later steps are not blamed for it too.
    fn block(&mut self, steps: &[Step], is_main: bool) -> Summary {
        let mut summary = Summary::default();
        for step in steps {
            let mut fail = |cause: String| self.found.push(StepError::new(self.program, step, cause));
            self.program.check_operands(&step.op).unwrap_or_else(&mut fail);
            summary.nodes += step.opened().count() as u64;
            for id in step.op.blocks() {
                let Some(inner) = self.blocks.get(*id) else {
                    fail("a graph cannot run itself".into());
                    continue;
                };
                summary.depth = summary.depth.max(inner.depth + 1);
                summary.nodes += inner.nodes;
                let bound = if let Op::Repeat(repeat) = &step.op { Some(repeat.index) } else { None };
                summary.free.extend(inner.free.iter().filter(|var| Some(**var) != bound));
            }
            step.op.each_expr(|expr| {
                expr.each_var(&mut |var| {
                    summary.free.extend((!self.parameters.contains(&var)).then_some(var))
                })
            });
            if summary.depth > MAX_DEPTH {
                fail(format!("graphs and loops nest deeper than the limit of {MAX_DEPTH}"));
                summary.depth = 0;
            }
            if summary.nodes > MAX_NODES {
                fail(format!(
                    "with its nested graphs written out, the graph passes the limit of {MAX_NODES} steps; use `repeat` for repeated work"
                ));
                summary.nodes = 0;
            }
            if is_main && !summary.free.is_empty() {
                fail("it uses a loop's index outside that loop, or a parameter of another graph".into());
                summary.free.clear();
            }
        }
        summary
    }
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
                let mut buffers = launch.pointers.iter().map(|pointer| &self[pointer.to.slice.buffer]);
                if let Some(constant) = buffers.find(|buffer| buffer.storage == Storage::Constant) {
                    return Err(format!(
                        "the __constant__ variable `{}` cannot be an argument; the kernel reads it by name",
                        constant.name
                    ));
                }
            }
            Op::Subgraph(subgraph) => self.check_subgraph(subgraph)?,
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

    fn check_subgraph(&self, subgraph: &Subgraph) -> Result<(), String> {
        if subgraph.steps.nodes.is_empty() {
            return Err("it has no nodes".into());
        }
        for (id, node) in &subgraph.steps.nodes {
            let (op, mut is_covered) = (&node.work.op, true);
            op.each_slice(|slice, access| {
                let mut operands = subgraph.declared.operands.iter();
                is_covered &= operands.any(|(own, allowed)| own == slice && allowed.or(access) == *allowed);
            });
            let is_node = match op {
                Op::Launch(launch) => !matches!(launch.callee, Callee::Builtin(..)),
                op => matches!(op, Op::PitchedCopy(_) | Op::PitchedFill(_) | Op::Join),
            };
            let checked = if !is_node {
                Err("captured work cannot hold it".into())
            } else if node.after.iter().any(|edge| edge.from >= id) {
                Err("an edge does not come from an earlier node".into())
            } else if node.after.iter().map(|edge| edge.from).collect::<BTreeSet<_>>().len()
                < node.after.len()
            {
                Err("two edges come from one node".into())
            } else if !is_covered {
                Err("it uses memory in a way that is not declared".into())
            } else {
                self.check_operands(op)
            };
            checked.map_err(|cause: String| format!("{id}, {}: {cause}", self.title(op)))?;
        }
        Ok(())
    }
}
