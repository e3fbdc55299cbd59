//! Finds, before anything runs, the passes on which an expression would fail.
//!
//! Interval arithmetic proves most loops safe at once. Where it cannot, the range of passes is halved, down to
//! single passes. The runtime checks each value again as it uses it, so the search may stop early without risk.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use graphlaunch_ir::{
    BlockId, Bounds, Expr, Grid, Number, Op, PrimaryMap, Program, ScalarType, Slice, Step, StepError,
    Storage, Var,
};

/// The most steps that are examined for one run.
const EFFORT: u64 = 4_000_000;

/// The bits of `value` as a `ty`.
pub fn number_bits(value: Number, ty: ScalarType) -> Result<u64, String> {
    value.to_bits(ty).ok_or_else(|| format!("{value} does not fit {ty}"))
}

/// Checks the two address ranges of a copy between elements of `size` bytes.
pub fn check_copy(from: &Range<u64>, to: &Range<u64>, size: u64) -> Result<(), String> {
    let lengths = ((from.end - from.start) / size, (to.end - to.start) / size);
    if lengths.0 != lengths.1 {
        return Err(format!("the source has {} elements and the destination {}", lengths.0, lengths.1));
    }
    if from.start < to.end && to.start < from.end {
        return Err("the source and the destination overlap; copy through another buffer".into());
    }
    Ok(())
}

/// The part of `program` that must be checked again when `parameter` changes.
pub fn affected_by(program: &Program, parameter: Var) -> Program {
    let mut part = program.clone();
    let mut pruned: PrimaryMap<BlockId, BlockId> = PrimaryMap::new();
    let prune = |steps: &[Step], part: &Program, pruned: &PrimaryMap<BlockId, BlockId>| -> Vec<Step> {
        let keep = |step: &Step| {
            let mut step = step.clone();
            if step.op.uses(parameter) {
                if let Op::Launch(launch) = &mut step.op {
                    let launch = Arc::make_mut(launch);
                    launch.pointers.retain(|pointer| {
                        pointer.to.slice.start.count().and(pointer.to.slice.len.count()).is_none()
                    });
                    launch.scalars.retain(|scalar| scalar.value.constant().is_none());
                }
                return Some(step);
            }
            step.op.blocks_mut().iter_mut().for_each(|block| *block = pruned[*block]);
            step.op.blocks().iter().any(|block| !part[*block].is_empty()).then_some(step)
        };
        steps.iter().filter_map(keep).collect()
    };
    for block in program.blocks.values() {
        let steps = prune(block, &part, &pruned);
        pruned.push(part.blocks.push(steps.into()));
    }
    part.main = prune(&program.main, &part, &pruned).into();
    part
}

/// The types that `parameter` is given to steps as, if it is used in no other way. Any value that fits
/// them all then needs no other check.
pub fn passed_only_as(program: &Program, parameter: Var) -> Option<Vec<ScalarType>> {
    let mut types = Vec::new();
    for step in program.all_steps() {
        let (before, mut uses) = (types.len(), 0);
        let passed = |value: &Expr, ty| (*value == Expr::Var(parameter)).then_some(ty);
        match &step.op {
            Op::Launch(launch) => {
                types.extend(launch.scalars.iter().filter_map(|scalar| passed(&scalar.value, scalar.ty)))
            }
            Op::Fill { value, to } => types.extend(passed(value, program[to.buffer].ty)),
            _ => {}
        }
        step.op.each_expr(|expr| expr.each_var(&mut |var| uses += usize::from(var == parameter)));
        if before + uses != types.len() {
            return None;
        }
    }
    Some(ScalarType::ALL.iter().copied().filter(|ty| types.contains(ty)).collect())
}

/// Checks every slice, count and number of `program` under these values of its parameters.
pub fn check_ranges(program: &Program, parameters: &BTreeMap<Var, Number>) -> Result<(), StepError> {
    let mut search = Search { program, parameters, scope: Vec::new(), effort: EFFORT };
    search.steps(&program.main).map(drop)
}

/// Checks an operation that depends on no variable, so that it can be refused as it is recorded.
pub fn check_constant(program: &Program, op: &Op) -> Result<(), String> {
    let mut varies = false;
    op.each_expr(|expr| expr.each_var(&mut |_| varies = true));
    if varies {
        Ok(())
    } else {
        Search { program, parameters: &BTreeMap::new(), scope: Vec::new(), effort: 1 }.evaluate(op)
    }
}

fn declared_values(op: &Op) -> impl Iterator<Item = &Expr> {
    op.declared().into_iter().flat_map(|declared| &declared.values)
}

struct Search<'a> {
    program: &'a Program,
    parameters: &'a BTreeMap<Var, Number>,
    /// The indices of the enclosing loops.
    scope: Vec<(Var, Bounds)>,
    effort: u64,
}

impl Search<'_> {
    fn bounds_of(&self, var: Var) -> Option<Bounds> {
        let index = self.scope.iter().rfind(|(known, _)| *known == var).map(|(_, bounds)| *bounds);
        index.or_else(|| self.parameters.get(&var).map(|value| (*value, *value)))
    }

    fn bounds(&self, expr: &Expr) -> Option<Bounds> {
        expr.bounds(&|var| self.bounds_of(var))
    }

    fn is_settled(&self, op: &Op) -> bool {
        let mut settled = true;
        op.each_expr(|expr| {
            expr.each_var(&mut |var| settled &= self.bounds_of(var).is_none_or(|(least, most)| least == most))
        });
        settled
    }

    /// Whether the steps are proven right for the whole scope; an error if one is proven wrong.
    fn steps(&mut self, steps: &[Step]) -> Result<bool, StepError> {
        for step in steps {
            self.effort = self.effort.saturating_sub(1);
            if self.scope.is_empty() || self.is_settled(&step.op) {
                self.evaluate(&step.op)
                    .map_err(|cause| StepError::new(self.program, step, self.with_passes(&step.op, cause)))?;
            } else if !self.prove(&step.op) {
                return Ok(false);
            }
            let proven = match &step.op {
                Op::Repeat(repeat) => {
                    let fewest_and_most = self
                        .bounds(&repeat.count)
                        .and_then(|(least, most)| Some((least.as_whole()?, most.as_whole()?)));
                    let (fewest, most) = fewest_and_most.unwrap_or_default();
                    // A fault in a pass that only some outer passes reach is not proven yet.
                    match self.passes(repeat.index, 0..most, &self.program[repeat.body]) {
                        Err(_) if fewest < most => false,
                        result => result?,
                    }
                }
                op => op
                    .blocks()
                    .iter()
                    .try_fold(true, |proven, block| Ok(proven && self.steps(&self.program[*block])?))?,
            };
            if !proven {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn passes(&mut self, index: Var, passes: Range<i128>, body: &[Step]) -> Result<bool, StepError> {
        if passes.is_empty() || self.effort == 0 {
            return Ok(true);
        }
        self.scope.push((index, (Number::Int(passes.start), Number::Int(passes.end - 1))));
        let proven = self.steps(body);
        self.scope.pop();
        if proven? {
            return Ok(true);
        }
        // Outer loops are narrowed first, so that the earliest fault is the one reported.
        if passes.end - passes.start == 1
            || self.scope.iter().any(|(_, (least, most))| least.as_real() < most.as_real())
        {
            return Ok(false);
        }
        let middle = passes.start.midpoint(passes.end);
        Ok(self.passes(index, passes.start..middle, body)? && self.passes(index, middle..passes.end, body)?)
    }

    fn with_passes(&self, op: &Op, cause: String) -> String {
        let mut used = Vec::new();
        op.each_expr(|expr| expr.each_var(&mut |var| used.push(var)));
        let indices = self.scope.iter().filter(|(var, _)| used.contains(var));
        let passes: Vec<String> = indices.map(|(_, (pass, _))| pass.to_string()).collect();
        if passes.is_empty() { cause } else { format!("on pass {}: {cause}", passes.join(", ")) }
    }

    /// Checks an operation whose variables each have one value.
    fn evaluate(&self, op: &Op) -> Result<(), String> {
        let value_of = |var| self.bounds_of(var).map(|(value, _)| value);
        let count = |expr: &Expr| expr.eval_count(&value_of).map_err(|error| error.to_string());
        let fits = |expr: &Expr, ty| {
            number_bits(expr.eval(&value_of).map_err(|error| error.to_string())?, ty).map(drop)
        };
        let addresses = |slice: &Slice| {
            let buffer = &self.program[slice.buffer];
            let in_slice = |cause| format!("in the slice of `{}`, {cause}", buffer.name);
            let (start, len) = (count(&slice.start).map_err(in_slice)?, count(&slice.len).map_err(in_slice)?);
            let size = buffer.ty.size() as u64;
            Ok::<_, String>(buffer.address + start * size..buffer.address + (start + len) * size)
        };
        let mut slices = Ok(());
        op.each_slice(|slice, _| {
            slices = std::mem::replace(&mut slices, Ok(())).and_then(|()| addresses(slice).map(drop))
        });
        slices?;
        match op {
            Op::Launch(launch) => {
                launch.grid.eval(&value_of)?;
                launch.scalars.iter().try_for_each(|scalar| fits(&scalar.value, scalar.ty))
            }
            Op::Subgraph(subgraph) => subgraph.steps.work().try_for_each(|step| self.evaluate(&step.op)),
            Op::Fill { value, to } => fits(value, self.program[to.buffer].ty),
            Op::Repeat(repeat) => {
                count(&repeat.count).map(drop).map_err(|cause| format!("as a number of passes, {cause}"))
            }
            Op::Copy { from, to } => {
                // Temporaries have no address yet; two different ones never overlap in one step.
                let apart = if self.may_overlap(from, to) { 0 } else { 1 << 63 };
                let (from_range, to_range) = (addresses(from)?, addresses(to)?);
                check_copy(
                    &from_range,
                    &(to_range.start ^ apart..to_range.end ^ apart),
                    self.program[to.buffer].ty.size() as u64,
                )
            }
            Op::Formula(_) | Op::Capture(..) | Op::Callback(..) | Op::Break(..) => {
                declared_values(op).try_for_each(|value| fits(value, ScalarType::F64))
            }
            Op::Swap(..)
            | Op::Call(_)
            | Op::Switch(_)
            | Op::PitchedCopy(_)
            | Op::PitchedFill(_)
            | Op::Join
            | Op::ReadBack(..)
            | Op::Record(_)
            | Op::Wait(_)
            | Op::Conditional(_) => Ok(()),
        }
    }

    fn may_overlap(&self, one: &Slice, other: &Slice) -> bool {
        let (first, second) = (&self.program[one.buffer], &self.program[other.buffer]);
        let placed = first.storage != Storage::Temporary && second.storage != Storage::Temporary;
        one.buffer == other.buffer
            || placed && first.address < second.range().end && second.address < first.range().end
    }

    /// Whether bounds alone show that an operation is right.
    fn prove(&self, op: &Op) -> bool {
        let fits = |expr: &Expr, ty: ScalarType| {
            self.bounds(expr).is_some_and(|(least, most)| {
                (ty.is_float() || matches!(least, Number::Int(_)))
                    && least.to_bits(ty).and(most.to_bits(ty)).is_some()
            })
        };
        let mut proven = true;
        op.each_slice(|slice, _| {
            proven &= fits(&slice.start, ScalarType::U64) && fits(&slice.len, ScalarType::U64)
        });
        proven
            && match op {
                Op::Launch(launch) => {
                    let is_valid = |(axis, most): (&Expr, u32)| matches!(self.bounds(axis), Some((Number::Int(low), Number::Int(high))) if low >= 1 && high <= most.into());
                    launch.grid.exprs().iter().zip(Grid::MAX).all(is_valid)
                        && launch.scalars.iter().all(|scalar| fits(&scalar.value, scalar.ty))
                }
                Op::Subgraph(subgraph) => subgraph.steps.work().all(|step| self.prove(&step.op)),
                Op::Fill { value, to } => fits(value, self.program[to.buffer].ty),
                Op::Repeat(repeat) => fits(&repeat.count, ScalarType::U64),
                Op::Copy { from, to } => from.len == to.len && !self.may_overlap(from, to),
                Op::Formula(_) | Op::Capture(..) | Op::Callback(..) | Op::Break(..) => {
                    declared_values(op).all(|value| fits(value, ScalarType::F64))
                }
                Op::Swap(..)
                | Op::Call(_)
                | Op::Switch(_)
                | Op::PitchedCopy(_)
                | Op::PitchedFill(_)
                | Op::Join
                | Op::ReadBack(..)
                | Op::Record(_)
                | Op::Wait(_)
                | Op::Conditional(_) => true,
            }
    }
}
