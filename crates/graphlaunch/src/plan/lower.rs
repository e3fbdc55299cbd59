//! Records a plan's steps in a graph.

use std::collections::HashMap;

use graphlaunch_ir::{Expr, ScalarType};

use super::Plan;
use super::code::Code;
use super::flag::Flag;
use crate::arguments::{Given, Typing};
use crate::buffer::Part;
use crate::graph::Test;
use crate::loaded::{File, Output};
use crate::{Access, Argument, Buffer, Error, Extent, Graph, Launch, Result, Untyped, Variable};
use graphlaunch_names::suggest;
use graphlaunch_plan::constants::Values;
use graphlaunch_plan::expression::{Expression, INNERMOST, Place, Span};
use graphlaunch_plan::step::{self, Body, Kind, Operand, Scalar, Step};

pub(super) struct Lowering<'a> {
    pub plan: &'a Plan,
    pub values: &'a Values,
    pub buffers: HashMap<&'a str, &'a Buffer<Untyped>>,
    pub file_axes: HashMap<&'a str, &'a [usize]>,
    pub output: Output,
    pub code: Code,
    /// The enclosing loops, outermost first, each with its `as`.
    pub loops: Vec<(Option<&'a str>, Variable)>,
}

impl<'a> Lowering<'a> {
    pub fn steps(&mut self, graph: &mut Graph, steps: &'a [Step]) -> Result<()> {
        steps.iter().try_for_each(|step| self.step(graph, step))
    }

    fn step(&mut self, graph: &mut Graph, step: &'a Step) -> Result<()> {
        let (plan, document) = (self.plan, &self.plan.written.document);
        let (site, quote) = (document.site(step.span), |error| plan.quote(step.span, error));
        match &step.kind {
            Kind::Launch(launch) => {
                let arguments = self.arguments(&launch.arguments)?;
                graph.launch_at(site, &self.launch(launch)?, &arguments).map_err(quote)
            }
            Kind::Copy { from, to } => {
                let ty = self.copied_type(from, to)?;
                graph.copy_at(site, &self.place(from, ty)?, &self.place(to, ty)?).map_err(quote)
            }
            Kind::Fill { value, to } => {
                let number = self.number(&value.value)?;
                let ty = self.filled_type(value, &number, to)?;
                graph.fill_at(site, number, &self.place(to, ty)?).map_err(quote)
            }
            Kind::Swap([one, other]) => {
                graph.swap_at(site, &self.buffer(one)?, &self.buffer(other)?).map_err(quote)
            }
            Kind::Do(body) => graph.nest_at(site, |graph| self.body(graph, body)),
            Kind::Switch { flag, choice, cases } => {
                let flag = Flag::new(graph, self.buffer(flag)?)?;
                flag.refresh(graph, &site)?;
                graph.switch_at(site, &flag.word, *choice, cases.len(), |graph, case| {
                    self.body(graph, &cases[case])
                })
            }
            Kind::Cells(cells) => {
                let boundary = cells
                    .boundary
                    .as_ref()
                    .map(|boundary| self.values.number(document, boundary).map_err(Error::plan))
                    .transpose()?;
                let kind = boundary.map_or(cells.kind, |number| {
                    graphlaunch_ir::FormulaKind::Stencil(graphlaunch_ir::Boundary::Value(number))
                });
                let mut formula = crate::Formula::new(&cells.text.text);
                for (name, operand) in &cells.with {
                    formula =
                        formula.with(&name.text, self.arguments(std::slice::from_ref(operand))?.remove(0));
                }
                graph
                    .formula_at(document.site(cells.text.span), kind, formula, &self.buffer(&cells.to)?)
                    .map_err(quote)
            }
            Kind::Print { place, label } => self.output.print(graph, site, self.buffer(place)?, label),
            Kind::Save { place, path } => {
                let numbers = path
                    .expressions
                    .iter()
                    .map(|expression| self.number(expression))
                    .collect::<Result<_>>()?;
                let file =
                    File { directory: Some(self.plan.directory.clone()), texts: path.texts.clone(), numbers };
                let axes = self.file_axes.get(&*place.name.text).copied().filter(|_| place.is_whole());
                self.output.save(graph, site, self.buffer(place)?, axes, file).map_err(quote)
            }
            Kind::Repeat { count, index, test, body } => {
                let flag =
                    test.as_ref().map(|test| Flag::new(graph, self.buffer(&test.flag)?)).transpose()?;
                let every = test
                    .as_ref()
                    .and_then(|test| test.every.as_ref())
                    .map_or(Ok(1), |every| self.size(every, 1))? as u64;
                let test = test.as_ref().zip(flag.as_ref()).map(|(test, flag)| Test {
                    flag: &flag.word,
                    while_set: test.while_set,
                    every,
                });
                let refresh = |graph: &mut Graph| flag.iter().try_for_each(|flag| flag.refresh(graph, &site));
                if test.as_ref().is_some_and(|test| test.while_set) {
                    refresh(graph)?;
                }
                graph.repeat_at(site.clone(), self.passes(count)?, test, |graph, variable| {
                    self.loops.push((index.as_deref(), variable));
                    let recorded = self.body(graph, body);
                    self.loops.pop();
                    recorded.and_then(|()| refresh(graph))
                })
            }
        }
    }

    fn body(&mut self, graph: &mut Graph, body: &'a Body) -> Result<()> {
        match body {
            Body::Graph(name) => self.steps(graph, &self.plan.written.graphs[&name.text]),
            Body::Steps(steps) => self.steps(graph, steps),
        }
    }

    fn error(&self, span: Span, cause: impl std::fmt::Display) -> Error {
        Error::plan(self.plan.written.document.error(span, cause))
    }

    fn size(&self, expression: &Expression, least: usize) -> Result<usize> {
        self.values.size(&self.plan.written.document, expression, least).map_err(Error::plan)
    }

    fn number(&self, expression: &Expression) -> Result<Expr> {
        let meaning = |name: &str| {
            let index = self.loops.iter().rfind(|(own, _)| name == INNERMOST || *own == Some(name));
            index.map(|(_, variable)| Expr::Var(variable.0)).or_else(|| self.values.get(name))
        };
        expression.resolve(&meaning).map_err(|cause| self.error(expression.span, cause))
    }

    fn passes(&self, expression: &Expression) -> Result<Expr> {
        let count = self.number(expression)?;
        match count.eval_count(&|_| None) {
            Err(cause) if count.constant().is_some() => {
                Err(self.error(expression.span, format_args!("as a number of passes, {cause}")))
            }
            _ => Ok(count),
        }
    }

    fn launch(&mut self, launch: &step::Launch) -> Result<Launch> {
        let kernel = self.code.kernel(&launch.kernel.text);
        let mut kernel = kernel.map_err(|error| self.plan.locate(launch.kernel.span, error))?;
        if let Some(effects) = &launch.effects {
            let effects: Vec<_> = effects.iter().copied().map(Access::of).collect();
            // SAFETY: whoever loads a plan vouches for the effects that it states.
            kernel = unsafe { kernel.with_effects(&effects) };
        }
        let extent = |expressions: &[Expression]| {
            let axes = expressions.iter().map(|expression| Ok(self.size(expression, 1)? as i128));
            axes.collect::<Result<Vec<_>>>().map(|axes| Extent::new(&axes))
        };
        let size = launch.size.iter().map(|expression| match self.number(expression)? {
            size if size.constant().is_some() => self.size(expression, 1).map(Expr::int),
            varying => Ok(varying),
        });
        let mut shaped = kernel.sized(size.collect::<Result<_>>()?, launch.size_is_threads);
        if let Some(block) = &launch.block {
            shaped = shaped.block(extent(block)?);
        }
        if let Some(bytes) = &launch.shared {
            shaped = shaped.shared(self.size(bytes, 0)?);
        }
        if let Some(cluster) = &launch.cluster {
            shaped = shaped.cluster(extent(cluster)?);
        }
        Ok(if launch.cooperative { shaped.cooperative() } else { shaped })
    }

    fn arguments(&self, operands: &[Operand]) -> Result<Vec<Argument>> {
        let given = |operand: &Operand| {
            Ok(match operand {
                Operand::Buffer(place) => Given::Memory(self.buffer(place)?),
                Operand::Number(Scalar { value, ty }) => {
                    Given::Number(self.number(value)?, ty.map_or(Typing::Any, Typing::Exact))
                }
                Operand::Bool(value) => Given::Bool(*value),
                Operand::Struct(fields) => Given::Fields(self.arguments(fields)?),
            })
        };
        operands.iter().map(|operand| given(operand).map(Argument)).collect()
    }

    /// A place that is known to be in one of the plan's buffers.
    fn buffer(&self, place: &Place) -> Result<Part> {
        self.slice(self.buffers[&*place.name.text].part.clone(), place)
    }

    /// A place in a buffer, or else in a variable, whose elements are then taken to be `ty`.
    fn place(&mut self, place: &Place, ty: ScalarType) -> Result<Part> {
        if self.buffer_type(place).is_some() {
            return self.buffer(place);
        }
        match self.code.variable(&place.name.text, ty) {
            Ok(Some(variable)) => self.slice(variable.part.clone(), place),
            Ok(None) => {
                let (name, variables) = (&place.name.text, self.code.variable_names());
                let hint =
                    suggest(name, self.buffers.keys().copied().chain(variables.iter().map(String::as_str)));
                Err(self
                    .error(place.name.span, format_args!("there is no buffer or variable `{name}`; {hint}")))
            }
            Err(error) => Err(self.plan.locate(place.name.span, error)),
        }
    }

    fn slice(&self, mut part: Part, place: &Place) -> Result<Part> {
        let locate = |error| self.plan.locate(place.name.span, error);
        for index in &place.indices {
            part = part.at(self.number(index)?).map_err(locate)?;
        }
        let Some([start, end]) = &place.range else { return Ok(part) };
        let bound =
            |expression: &Option<Expression>| expression.as_ref().map(|bound| self.number(bound)).transpose();
        part.slice(bound(start)?, bound(end)?).map_err(locate)
    }

    fn buffer_type(&self, place: &Place) -> Option<ScalarType> {
        self.buffers.get(&*place.name.text).map(|buffer| buffer.element_type().scalar())
    }

    /// Refuses a variable that is not there, so that a misspelt name is not blamed on its type.
    fn check_exists(&mut self, place: &Place) -> Result<()> {
        self.place(&Place { name: place.name.clone(), indices: Vec::new(), range: None }, ScalarType::U8)
            .map(drop)
    }

    /// The type that a copy's variables are taken to hold: that of the buffer at its other end.
    fn copied_type(&mut self, from: &Place, to: &Place) -> Result<ScalarType> {
        let Some(ty) = self.buffer_type(from).or(self.buffer_type(to)) else {
            self.check_exists(from).and_then(|()| self.check_exists(to))?;
            let cause = "the type of a variable's slice is not known; copy through a buffer";
            let is_whole = from.is_whole() && to.is_whole();
            return if is_whole { Ok(ScalarType::U8) } else { Err(self.error(to.name.span, cause)) };
        };
        for place in [from, to].into_iter().filter(|place| self.buffer_type(place).is_none()) {
            self.check_variable_type(place, ty)?;
        }
        Ok(ty)
    }

    fn check_variable_type(&self, place: &Place, ty: ScalarType) -> Result<()> {
        match self.code.variable_type(&place.name.text) {
            Some(own) if (own.size(), own.is_float()) != (ty.size(), ty.is_float()) => {
                let cause = format!("the variable `{}` holds {own}, not {ty}", place.name.text);
                Err(self.error(place.name.span, cause))
            }
            _ => Ok(()),
        }
    }

    /// The type that a fill writes.
    fn filled_type(&mut self, value: &Scalar, number: &Expr, to: &Place) -> Result<ScalarType> {
        let (name, stated) = (&to.name.text, value.ty);
        match (self.buffer_type(to), stated) {
            (Some(ty), Some(stated)) if ty != stated => {
                return Err(self.error(value.value.span, format_args!("`{name}` holds {ty}, not {stated}")));
            }
            (Some(ty), _) => return Ok(ty),
            (None, Some(stated)) => return self.check_variable_type(to, stated).map(|()| stated),
            (None, None) => self.check_exists(to)?,
        }
        // PTX does not keep an integer's signedness, so a constant may be in the signed or the unsigned range.
        let is_signed = number.constant().is_none_or(|number| number.as_real() < 0.0);
        let signed = |ty: ScalarType| ScalarType::from_name(&ty.name().replace('u', "i")).unwrap_or(ty);
        match self.code.variable_type(name) {
            Some(ty) => Ok(if is_signed { signed(ty) } else { ty }),
            None if to.is_whole() && *number == Expr::int(0) => Ok(ScalarType::U8),
            None => {
                let cause = format!(
                    "the type of the variable `{name}` is not known; give it, as in fill = {{ f32 = 1.0 }}"
                );
                Err(self.error(value.value.span, cause))
            }
        }
    }
}
