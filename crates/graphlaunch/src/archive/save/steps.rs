//! Steps in the manifest's terms, or the reason why one cannot be carried.

use graphlaunch_archive::manifest::{
    self, Argument, Array, Bytes, Effect, Formula, FormulaKind, Launch, Number, Op, Operand, Pointer, Repeat,
    Save, Step, Stop, Test, Type, View,
};
use graphlaunch_archive::value::Value;
use graphlaunch_ir::{
    self as ir, Boundary, Callee, Choice, Declared, Expr, FormulaInput as Input, FormulaKind as Kind, Grid,
    Reduction, Slice,
};
use graphlaunch_ptx::ParamWord;

use super::{Saver, Tables};
use crate::resources::OutputStep;
use crate::{Error, Kernel, Result};

const NOT_RECORDED: &str = "internal error: the step is one that only the compiler makes";

fn unsaveable(cause: &str) -> Error {
    Error::input(format!(
        "{cause}; save the rest without it. A program can then `call` the loaded graph from one that has this step"
    ))
}

impl Saver<'_> {
    /// Adds a graph of `steps`, after those inside it, and gives its position.
    pub(super) fn graph_of(&mut self, tables: &Tables<'_>, steps: &[ir::Step]) -> Result<usize> {
        let steps = steps.iter().map(|step| self.step(tables, step)).collect::<Result<_>>()?;
        self.manifest.graphs.push(steps);
        Ok(self.manifest.graphs.len() - 1)
    }

    fn step(&mut self, tables: &Tables<'_>, step: &ir::Step) -> Result<Step> {
        if let ir::Op::Repeat(repeat) = &step.op {
            let next = self.variables.len() - self.manifest.parameters.len();
            self.variables.entry(repeat.index).or_insert(('i', next));
        }
        let bodies = step.op.blocks().iter().map(|block| self.graph_of(tables, &tables.program[*block]));
        let bodies = bodies.collect::<Result<_>>()?;
        let op = self
            .op(tables, step, bodies)
            .map_err(|error| error.within(tables.program.title(&step.op)).at(&step.site))?;
        Ok(Step { file: (&**step.site.file).into(), line: step.site.line, op })
    }

    fn op(&mut self, tables: &Tables<'_>, step: &ir::Step, bodies: Vec<usize>) -> Result<Op> {
        Ok(match &step.op {
            ir::Op::Launch(launch) => Op::Launch(Box::new(self.launch(tables, launch)?)),
            ir::Op::Copy { from, to } => {
                Op::Copy { from: self.view(tables, from)?, to: self.view(tables, to)? }
            }
            ir::Op::Fill { value, to } => Op::Fill { value: self.value(value)?, to: self.view(tables, to)? },
            ir::Op::Swap(one, other) => Op::Swap([one, other].map(|id| self.buffer(&tables.buffers[*id]))),
            ir::Op::Call(_) => Op::Call(bodies[0]),
            ir::Op::Repeat(repeat) => {
                let stop = repeat.stop.as_ref().map(|stop| {
                    let test = if stop.while_set { Test::While } else { Test::Until };
                    self.view(tables, &stop.flag).map(|flag| Stop { test, flag, every: stop.every })
                });
                let (count, index) = (self.value(&repeat.count)?, self.variables[&repeat.index].1);
                Op::Repeat(Box::new(Repeat { count, index, body: bodies[0], stop: stop.transpose()? }))
            }
            ir::Op::Switch(switch) => match (switch.choice, self.view(tables, &switch.flag)?) {
                (Choice::If, flag) => Op::If { flag, then: bodies[0], otherwise: bodies.get(1).copied() },
                (Choice::Case, flag) => Op::Switch { flag, cases: bodies },
                (Choice::While, _) => return Err(Error::other(NOT_RECORDED)),
            },
            ir::Op::Formula(formula) => Op::Formula(Box::new(self.formula(tables, formula)?)),
            ir::Op::Capture(..) | ir::Op::Subgraph(_) => self.captured(&step.op)?,
            ir::Op::Break(code, declared) => match self.graph.resources.outputs.get(code) {
                Some(output) => self.output(tables, declared, output)?,
                None => return Err(unsaveable("a `host` step is host code, which an archive cannot hold")),
            },
            ir::Op::Callback(..) => {
                return Err(unsaveable("a host callback is host code, which an archive cannot hold"));
            }
            ir::Op::ReadBack(..) => {
                return Err(unsaveable("a read-back's reader is host code, which an archive cannot hold"));
            }
            ir::Op::Record(_) | ir::Op::Wait(_) => {
                return Err(unsaveable("an event belongs to this process, so an archive cannot hold it"));
            }
            ir::Op::PitchedCopy(_) | ir::Op::PitchedFill(_) | ir::Op::Join | ir::Op::Conditional(_) => {
                return Err(Error::other(NOT_RECORDED));
            }
        })
    }

    pub(super) fn value(&self, expr: &Expr) -> Result<Value> {
        self.addresses.check_value(expr)?;
        let spell = |var| self.variables.get(&var).map(|(letter, number)| format!("{letter}{number}"));
        Value::encode(expr, &|var| spell(var).unwrap_or_default()).map_err(Error::input)
    }

    fn view(&mut self, tables: &Tables<'_>, slice: &Slice) -> Result<View> {
        let buffer = self.buffer(&tables.buffers[slice.buffer]);
        Ok(View { buffer, start: self.value(&slice.start)?, length: self.value(&slice.len)? })
    }

    fn launch(&mut self, tables: &Tables<'_>, launch: &ir::Launch) -> Result<Launch> {
        let Callee::Kernel(id) = launch.callee else { return Err(Error::other(NOT_RECORDED)) };
        let Grid::Fixed(grid) = launch.grid else {
            return Err(unsaveable("its grid changes, which an archive cannot hold"));
        };
        let code = &tables.kernels[id];
        let (places, mut arguments, mut words) =
            (&code.loaded.function.info().params, Vec::new(), Vec::new());
        let mut accesses = Vec::new();
        for (position, (place, param)) in places.iter().zip(&code.params).enumerate() {
            let bytes = &launch.bytes[place.clone()];
            self.addresses.check_argument(bytes, param).map_err(|error| {
                error.within(format_args!("argument {} of {}", position + 1, places.len()))
            })?;
            let mut argument =
                Argument { bytes: Bytes(bytes.into()), pointers: Vec::new(), numbers: Vec::new() };
            for pointer in launch.pointers.iter().filter(|pointer| place.contains(&pointer.offset)) {
                let offset = pointer.offset - place.start;
                argument.pointers.push(Pointer { offset, view: self.view(tables, &pointer.to.slice)? });
                words.push(ParamWord { param: position, offset });
                accesses.push(pointer.access);
            }
            for scalar in launch.scalars.iter().filter(|scalar| place.contains(&scalar.offset)) {
                let (offset, value) = (scalar.offset - place.start, self.value(&scalar.value)?);
                argument.numbers.push(Number { offset, ty: Type(scalar.ty), value });
            }
            arguments.push(argument);
        }
        let found = Kernel { code: code.clone(), declared: None }.effects(&words)?;
        if let Some(hidden) = &found.hidden {
            return Err(Error::input(format!("{hidden}, so its value cannot be saved")));
        }
        let effect = |access: &ir::Access| match (access.reads, access.writes) {
            (_, false) => Effect::Read,
            (false, true) => Effect::Write,
            (true, true) => Effect::ReadWrite,
        };
        Ok(Launch {
            kernel: self.kernel(code),
            grid,
            block: launch.block,
            shared: launch.shared,
            cooperative: launch.attributes.is_cooperative(),
            cluster: launch.attributes.cluster(),
            arguments,
            // Loading finds the effects again, so only those that were stated are saved.
            effects: launch.is_stated.then(|| accesses.iter().map(effect).collect()),
        })
    }

    fn captured(&mut self, op: &ir::Op) -> Result<Op> {
        let captures = self.captures.ok_or_else(|| Error::other(NOT_RECORDED))?;
        let captured = captures.step(op, |part| {
            let (start, length) = (self.value(&part.start)?, self.value(&part.len)?);
            Ok(View { buffer: self.buffer(&part.allocation), start, length })
        });
        captured.map(|captured| Op::Captured(Box::new(captured)))
    }

    fn output(&mut self, tables: &Tables<'_>, declared: &Declared, output: &OutputStep) -> Result<Op> {
        let view = self.view(tables, &declared.operands[0].0)?;
        Ok(match output {
            OutputStep::Print { label } => Op::Print { view, label: label.into() },
            OutputStep::Save { texts, shape, file_axes } => Op::Save(Box::new(Save {
                view,
                shape: shape.clone(),
                file_axes: file_axes.clone(),
                path: texts.iter().map(Into::into).collect(),
                numbers: declared.values.iter().map(|value| self.value(value)).collect::<Result<_>>()?,
            })),
        })
    }

    fn formula(&mut self, tables: &Tables<'_>, formula: &ir::Formula) -> Result<Formula> {
        let declared = &formula.declared;
        let (mut arrays, mut numbers, mut with) = (0, 0, Vec::new());
        let mut array = |saver: &mut Self, shape: &[usize]| {
            arrays += 1;
            saver
                .view(tables, &declared.operands[arrays - 1].0)
                .map(|view| Array { view, shape: shape.into() })
        };
        for (name, input) in formula.with.iter() {
            let operand = match input {
                Input::Array(shape) => Operand::Array(array(self, shape)?),
                Input::Number { is_real } => {
                    numbers += 1;
                    let value = self.value(&declared.values[numbers - 1])?;
                    if *is_real { Operand::Real(value) } else { Operand::Integer(value) }
                }
            };
            with.push((name.into(), operand));
        }
        let kind = match formula.kind {
            Kind::Map => FormulaKind::Map,
            Kind::Stencil(Boundary::Clamp) => FormulaKind::Stencil(manifest::Boundary::Clamp),
            Kind::Stencil(Boundary::Wrap) => FormulaKind::Stencil(manifest::Boundary::Wrap),
            Kind::Stencil(Boundary::Value(number)) => {
                FormulaKind::Stencil(manifest::Boundary::Value(self.value(&Expr::Number(number))?))
            }
            Kind::Reduce(Reduction::Sum) => FormulaKind::Sum,
            Kind::Reduce(Reduction::Min) => FormulaKind::Min,
            Kind::Reduce(Reduction::Max) => FormulaKind::Max,
        };
        Ok(Formula { kind, text: formula.text.to_string(), with, to: array(self, &formula.shape)? })
    }
}
