//! Neighbouring steps in the generator's terms, in which two arrays are the same or do not overlap.

use graphlaunch_fusion::{self as fusion, Array, ArrayId, Operand};
use graphlaunch_ir::{
    Expr, Formula, FormulaInput as Input, Op, Operator, Program, Site, Slice, Step, Storage, Var,
};

use crate::aliases::Aliases;

/// Bounds the work of finding overlaps, which is quadratic. The generator cuts kernels far smaller.
const MAX_STEPS: usize = 512;

#[derive(Default)]
pub(super) struct StepGroup {
    pub arrays: Vec<Array>,
    pub steps: Vec<fusion::Step>,
    /// For each array: its memory, and whether the steps read it before they write it.
    pub slices: Vec<Slice>,
    pub reads_first: Vec<bool>,
    /// For one formula alone, whether its output overlaps an input that is not the same array.
    pub overlaps_output: bool,
    written: Vec<bool>,
    /// Whether a formula has given the array its extents. Copies, fills and swaps do not care.
    shaped: Vec<bool>,
}

/// One array of a step. Its reads come before its writes.
struct Use<'a> {
    slice: Slice,
    shape: Option<&'a [usize]>,
    reads: bool,
    writes: bool,
}

fn may_overlap(program: &Program, aliases: &Aliases, one: &Slice, other: &Slice) -> bool {
    if aliases.group(one.buffer) != aliases.group(other.buffer) {
        return false;
    }
    if let (true, Some(offset), Some(one), Some(other)) =
        (one.buffer == other.buffer, other.start.offset_from(&one.start), one.len.count(), other.len.count())
    {
        return offset < one.into() && -offset < other.into();
    }
    let [one, other] = [one, other]
        .map(|slice| (program[slice.buffer].address, slice.hull(program)))
        .map(|(base, hull)| base + hull.start..base + hull.end);
    one.start < other.end && other.start < one.end
}

fn formula_uses(formula: &Formula) -> Vec<Use<'_>> {
    let inputs = formula
        .with
        .iter()
        .filter_map(|(_, input)| if let Input::Array(shape) = input { Some(shape) } else { None });
    let operands = inputs.chain([&formula.shape]).zip(&formula.declared.operands);
    operands
        .map(|(shape, (slice, access))| Use {
            slice: slice.clone(),
            shape: Some(shape),
            reads: access.reads,
            writes: access.writes,
        })
        .collect()
}

fn in_terms_of(formula: &Formula, site: &Site, ids: &[ArrayId]) -> fusion::Formula {
    let (mut arrays, mut values) = (ids.iter(), formula.declared.values.iter());
    let operand = |(name, input): &(String, Input)| {
        let operand = match input {
            Input::Array(_) => Operand::Array(*arrays.next()?),
            Input::Number { is_real } => Operand::Number { value: values.next()?.clone(), is_real: *is_real },
        };
        Some((name.clone(), operand))
    };
    let with = formula.with.iter().filter_map(operand).collect();
    fusion::Formula {
        kind: formula.kind,
        text: formula.text.to_string(),
        site: site.clone(),
        with,
        to: ids[ids.len() - 1],
    }
}

impl StepGroup {
    /// One formula. Without `aliases`, the result serves only to check it.
    pub fn single(
        program: &Program,
        aliases: Option<&Aliases>,
        formula: &Formula,
        site: &Site,
    ) -> (Self, fusion::Formula) {
        let (mut run, uses) = (Self::default(), formula_uses(formula));
        let (output, inputs) = (&uses[uses.len() - 1], &uses[..uses.len() - 1]);
        let is_in_the_way = |input: &Use<'_>| {
            (&input.slice, input.shape) != (&output.slice, output.shape)
                && aliases.is_some_and(|aliases| may_overlap(program, aliases, &input.slice, &output.slice))
        };
        run.overlaps_output = inputs.iter().any(is_in_the_way);
        let mut ids: Vec<ArrayId> = inputs.iter().map(|input| run.intern(program, aliases, input)).collect();
        ids.push(if run.overlaps_output {
            run.add(program, aliases, output)
        } else {
            run.intern(program, aliases, output)
        });
        let formula = in_terms_of(formula, site, &ids);
        (run, formula)
    }

    /// As many of `steps`, from the first, as can go to the generator together.
    pub fn gather(program: &Program, aliases: &Aliases, steps: &[Step]) -> Self {
        let mut run = Self::default();
        for step in steps.iter().take(MAX_STEPS) {
            let plain = |slice: Slice, reads, writes| Use { slice, shape: None, reads, writes };
            let uses = match &step.op {
                Op::Formula(formula) => formula_uses(formula),
                Op::Copy { from, to } => {
                    vec![plain(from.clone(), true, false), plain(to.clone(), false, true)]
                }
                Op::Fill { to, .. } => vec![plain(to.clone(), false, true)],
                Op::Swap(one, other)
                    if aliases.can_rename(program, *one) && aliases.can_rename(program, *other) =>
                {
                    [*one, *other].map(|buffer| plain(Slice::whole(program, buffer), true, true)).into()
                }
                _ => break,
            };
            if !run.admits(program, aliases, &uses) {
                break;
            }
            let ids: Vec<ArrayId> =
                uses.iter().map(|used| run.intern(program, Some(aliases), used)).collect();
            run.steps.push(match &step.op {
                Op::Formula(formula) => fusion::Step::Formula(in_terms_of(formula, &step.site, &ids)),
                Op::Fill { value, .. } => fusion::Step::Fill { value: value.clone(), to: ids[0] },
                Op::Copy { .. } => fusion::Step::Copy { from: ids[0], to: ids[1] },
                _ => fusion::Step::Swap(ids[0], ids[1]),
            });
        }
        run.spread_shapes();
        run
    }

    /// Marks the single elements that move on by one with each pass of `index`. Gives false if another slice moves.
    pub fn mark_tables(&mut self, index: Var) -> bool {
        let next = Expr::Var(index).binary(Operator::Add, Expr::int(1));
        self.slices.iter().zip(&mut self.arrays).all(|(slice, array)| {
            let start = if let Expr::AtMost(checked, _) = &slice.start { &**checked } else { &slice.start };
            let step = start.substitute(index, &next).offset_from(start);
            array.advances = step == Some(1) && slice.len.count() == Some(1);
            array.advances || slice.start.period_in(index) == Some(1)
        })
    }

    /// Gives an array that no formula names the extents of its partner in a copy or a swap.
    fn spread_shapes(&mut self) {
        for step in self.steps.iter().chain(self.steps.iter().rev()) {
            let (fusion::Step::Swap(one, other) | fusion::Step::Copy { from: one, to: other }) = *step else {
                continue;
            };
            for (known, unknown) in [(one.0, other.0), (other.0, one.0)] {
                if self.shaped[known] && !std::mem::replace(&mut self.shaped[unknown], true) {
                    self.arrays[unknown].shape = self.arrays[known].shape.clone();
                }
            }
        }
    }

    fn is_same(&self, position: usize, used: &Use<'_>) -> bool {
        self.slices[position] == used.slice
            && used.shape.is_none_or(|shape| !self.shaped[position] || shape == self.arrays[position].shape)
    }

    /// Whether a step's arrays are each the same as, or harmless to, every other.
    fn admits(&self, program: &Program, aliases: &Aliases, uses: &[Use<'_>]) -> bool {
        uses.iter().all(|used| {
            let clashes = |slice: &Slice, written: bool| {
                (written || used.writes) && may_overlap(program, aliases, slice, &used.slice)
            };
            used.slice.len.count().is_some_and(|len| len > 0)
                && program[used.slice.buffer].storage != Storage::Constant
                && (0..self.slices.len()).all(|position| {
                    self.is_same(position, used) || !clashes(&self.slices[position], self.written[position])
                })
                && uses.iter().all(|other| {
                    (&other.slice, other.shape) == (&used.slice, used.shape)
                        || !clashes(&other.slice, other.writes)
                })
        })
    }

    fn intern(&mut self, program: &Program, aliases: Option<&Aliases>, used: &Use<'_>) -> ArrayId {
        let Some(position) = (0..self.slices.len()).find(|position| self.is_same(*position, used)) else {
            return self.add(program, aliases, used);
        };
        if let Some(shape) = used.shape {
            (self.arrays[position].shape, self.shaped[position]) = (shape.into(), true);
        }
        self.written[position] |= used.writes;
        ArrayId(position)
    }

    fn add(&mut self, program: &Program, aliases: Option<&Aliases>, used: &Use<'_>) -> ArrayId {
        let (buffer, slice) = (&program[used.slice.buffer], &used.slice);
        // A variable's alignment differs from device to device, and an archive takes kernels to others.
        let address = slice
            .start
            .count()
            .filter(|_| buffer.storage != Storage::Variable)
            .map_or(buffer.ty.size() as u64, |start| buffer.address + start * buffer.ty.size() as u64);
        self.arrays.push(Array {
            ty: buffer.ty,
            shape: used.shape.map_or_else(|| vec![slice.len.count().unwrap_or(0) as usize], Vec::from),
            address_alignment: 1 << address.trailing_zeros().min(4),
            live_after: true,
            advances: false,
            can_swap: *slice == Slice::whole(program, slice.buffer)
                && aliases.is_some_and(|aliases| aliases.can_rename(program, slice.buffer)),
        });
        self.slices.push(slice.clone());
        self.reads_first.push(used.reads);
        self.written.push(used.writes);
        self.shaped.push(used.shape.is_some());
        ArrayId(self.arrays.len() - 1)
    }
}
