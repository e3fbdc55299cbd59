//! The present value of everything that a step can depend on.

use std::collections::BTreeMap;
use std::ops::Range;

use graphlaunch_ir::{
    BufferId, EvalError, Expr, MAX_DEPTH, Number, Op, PrimaryMap, Program, Renaming, Slice, Storage, Var,
};

use crate::Resolved;

pub(crate) struct Bindings {
    /// Each buffer's own memory.
    homes: PrimaryMap<BufferId, u64>,
    renaming: Renaming,
    parameters: BTreeMap<Var, Number>,
    /// The indices of the loops that are running, outermost first.
    pub indices: Vec<(Var, u64)>,
    /// Changes whenever an address or a parameter does, so that an unchanged replay checks nothing.
    version: u64,
}

impl Bindings {
    pub fn new(program: &Program) -> Self {
        let homes = program.buffers.values().map(|buffer| buffer.address).collect();
        let parameters = program.initial_values();
        Self {
            homes,
            renaming: Renaming::default(),
            parameters,
            indices: Vec::with_capacity(MAX_DEPTH + 1),
            version: 0,
        }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn parameters(&self) -> &BTreeMap<Var, Number> {
        &self.parameters
    }

    pub fn set_parameter(&mut self, parameter: Var, value: Number) {
        self.parameters.insert(parameter, value);
        self.version += 1;
    }

    pub fn set_home(&mut self, buffer: BufferId, address: u64) {
        self.homes[buffer] = address;
        self.version += 1;
    }

    pub fn renaming(&self) -> &Renaming {
        &self.renaming
    }

    /// Corrects the record of swaps, when fewer passes took effect than were handed over.
    pub fn set_renaming(&mut self, renaming: Renaming) {
        self.renaming = renaming;
        self.version += 1;
    }

    /// Applies swaps that moved no data.
    pub fn rename(&mut self, swaps: &Renaming) {
        if !swaps.is_identity() {
            self.renaming.then(swaps);
            self.version += 1;
        }
    }

    /// Undoes all renaming, and gives the pairs of memories to exchange so that each buffer is in its own
    /// memory.
    pub fn settle(&mut self) -> Vec<(BufferId, BufferId)> {
        self.version += u64::from(!self.renaming.is_identity());
        self.renaming.settle()
    }

    pub fn set_pass(&mut self, pass: u64) {
        if let Some((_, innermost)) = self.indices.last_mut() {
            *innermost = pass;
        }
    }

    pub fn value(&self, var: Var) -> Option<Number> {
        let index = self.indices.iter().rfind(|(index, _)| *index == var);
        index.map(|(_, pass)| Number::Int((*pass).into())).or_else(|| self.parameters.get(&var).copied())
    }

    pub fn eval(&self, expr: &Expr) -> Result<Number, EvalError> {
        expr.eval(&|var| self.value(var))
    }

    pub fn count(&self, expr: &Expr) -> Result<u64, EvalError> {
        expr.eval_count(&|var| self.value(var))
    }

    /// Where a buffer's contents are now.
    pub fn address(&self, buffer: BufferId) -> u64 {
        self.homes[self.renaming.holder(buffer)]
    }

    /// What the closure of `op` is given.
    pub fn resolve(&self, program: &Program, op: &Op) -> Result<Resolved, EvalError> {
        let mut slices = Vec::new();
        op.each_slice(|slice, _| slices.push(slice));
        let values = op.declared().into_iter().flat_map(|declared| &declared.values);
        Ok(Resolved {
            staged: slices.iter().all(|slice| program[slice.buffer].storage == Storage::Staging),
            ranges: slices.iter().map(|slice| self.range(program, slice)).collect::<Result<_, _>>()?,
            values: values.map(|value| self.eval(value)).collect::<Result<_, _>>()?,
        })
    }

    pub fn range(&self, program: &Program, slice: &Slice) -> Result<Range<u64>, EvalError> {
        let size = program[slice.buffer].ty.size() as u64;
        let start = self.address(slice.buffer) + self.count(&slice.start)? * size;
        Ok(start..start + self.count(&slice.len)? * size)
    }
}
