//! Records the manifest's steps in a graph.

use graphlaunch_archive::manifest::{
    self, Array, Effect, FormulaKind, Launch, Op, Operand, Repeat, Save, View,
};

use graphlaunch_ir::{Boundary, Choice, FormulaKind as Kind, Reduction, Scalar, ScalarType, Site};
use graphlaunch_ptx::ParamWord;

use super::Loader;
use crate::archive::{Saves, invalid_manifest};
use crate::arguments::{Given, Typing};
use crate::buffer::Part;
use crate::graph::Test;
use crate::loaded::File;
use crate::packing::Packed;
use crate::{Access, Argument, Error, Formula, Graph, Result};

impl Loader {
    pub(super) fn steps(&mut self, graph: &mut Graph, position: usize) -> Result<()> {
        for step in &self.manifest.clone().graphs[position] {
            self.step(graph, Site::new(step.file.to_string(), step.line), &step.op)?;
        }
        Ok(())
    }

    fn step(&mut self, graph: &mut Graph, site: Site, op: &Op) -> Result<()> {
        match op {
            Op::Launch(launch) => self.launch(graph, site, launch),
            Op::Copy { from, to } => graph.copy_at(site, &self.part(from)?, &self.part(to)?),
            Op::Fill { value, to } => graph.fill_at(site, self.value(value)?, &self.part(to)?),
            Op::Swap(pair) => {
                // The shapes were compared when it was first recorded, perhaps after a reshape.
                let [one, other] =
                    pair.map(|buffer| Part { shape: None, ..Part::whole(self.buffers[buffer].clone()) });
                graph.swap_at(site, &one, &other)
            }
            Op::Call(body) => graph.nest_at(site, |graph| self.steps(graph, *body)),
            Op::Repeat(repeat) => self.repeat(graph, site, repeat),
            Op::If { flag, then, otherwise } => {
                let cases: Vec<usize> = [*then].into_iter().chain(*otherwise).collect();
                self.choice(graph, site, flag, Choice::If, &cases)
            }
            Op::Switch { flag, cases } => self.choice(graph, site, flag, Choice::Case, cases),
            Op::Formula(formula) => self.formula(graph, site, formula),
            Op::Print { view, label } => self.output.print(graph, site, self.part(view)?, label),
            Op::Save(save) => self.save(graph, site, save),
            Op::Captured(step) => {
                let captures =
                    self.captures.as_ref().ok_or_else(|| invalid_manifest("it has no captures"))?;
                let parts = step.operands.iter().map(|operand| self.part(&operand.view));
                captures.record(graph, site, step, &parts.collect::<Result<Vec<_>>>()?)
            }
        }
    }

    fn launch(&mut self, graph: &mut Graph, site: Site, stored: &Launch) -> Result<()> {
        let mut kernel = self.kernel(stored.kernel)?;
        if let Some(effects) = &stored.effects {
            let access = |effect: &Effect| match effect {
                Effect::Read => Access::Read,
                Effect::Write => Access::Write,
                Effect::ReadWrite => Access::ReadWrite,
            };
            // SAFETY: whoever loads an archive vouches for the effects that it states.
            kernel = unsafe { kernel.with_effects(&effects.iter().map(access).collect::<Vec<_>>()) };
        }
        let places = &kernel.code.loaded.function.info().params;
        if !places
            .iter()
            .map(|place| place.len())
            .eq(stored.arguments.iter().map(|given| given.bytes.0.len()))
        {
            let cause =
                format_args!("{site}: the arguments do not have the sizes that {} takes", kernel.name());
            return Err(invalid_manifest(cause));
        }
        let mut packed =
            Packed { bytes: vec![0; places.last().map_or(0, |last| last.end)], ..Packed::default() };
        for (param, (place, argument)) in places.iter().zip(&stored.arguments).enumerate() {
            packed.bytes[place.clone()].copy_from_slice(&argument.bytes.0);
            for manifest::Pointer { offset, view } in &argument.pointers {
                packed.pointers.push((place.start + offset, self.part(view)?));
                packed.words.push(ParamWord { param, offset: *offset });
            }
            for manifest::Number { offset, ty, value } in &argument.numbers {
                packed.scalars.push(Scalar {
                    offset: place.start + offset,
                    ty: ty.0,
                    value: self.value(value)?,
                });
            }
        }
        let mut launch = kernel.grid(stored.grid).block(stored.block).shared(stored.shared as usize);
        launch.cooperative = stored.cooperative;
        let launch = stored.cluster.into_iter().fold(launch, crate::Launch::cluster);
        graph.packed_launch_at(site, &launch, |_| Ok(packed))
    }

    fn repeat(&mut self, graph: &mut Graph, site: Site, repeat: &Repeat) -> Result<()> {
        let flag = repeat.stop.as_ref().map(|stop| self.part(&stop.flag)).transpose()?;
        let test = repeat.stop.as_ref().zip(flag.as_ref()).map(|(stop, flag)| Test {
            flag,
            while_set: stop.test == manifest::Test::While,
            every: stop.every,
        });
        let count = self.value(&repeat.count)?;
        let index = self.variables.enter(repeat.index).map_err(invalid_manifest)?;
        graph.repeat_as(site, count, index, test, |graph| self.steps(graph, repeat.body))?;
        self.variables.leave();
        Ok(())
    }

    fn choice(
        &mut self,
        graph: &mut Graph,
        site: Site,
        flag: &View,
        choice: Choice,
        cases: &[usize],
    ) -> Result<()> {
        graph.switch_at(site, &self.part(flag)?, choice, cases.len(), |graph, case| {
            self.steps(graph, cases[case])
        })
    }

    fn formula(&self, graph: &mut Graph, site: Site, stored: &manifest::Formula) -> Result<()> {
        let array = |Array { view, shape }: &Array| {
            Ok::<_, Error>(Part { shape: Some(shape.clone()), ..self.part(view)? })
        };
        let mut formula = Formula::new(&stored.text);
        for (name, operand) in &stored.with {
            let given = match operand {
                Operand::Array(cells) => Given::Memory(array(cells)?),
                Operand::Integer(value) => Given::Number(self.value(value)?, Typing::Integer),
                Operand::Real(value) => Given::Number(self.value(value)?, Typing::Exact(ScalarType::F64)),
            };
            formula = formula.with(name, Argument(given));
        }
        let kind = match &stored.kind {
            FormulaKind::Map => Kind::Map,
            FormulaKind::Stencil(manifest::Boundary::Clamp) => Kind::Stencil(Boundary::Clamp),
            FormulaKind::Stencil(manifest::Boundary::Wrap) => Kind::Stencil(Boundary::Wrap),
            FormulaKind::Stencil(manifest::Boundary::Value(value)) => {
                Kind::Stencil(Boundary::Value(value.constant().map_err(invalid_manifest)?))
            }
            FormulaKind::Sum => Kind::Reduce(Reduction::Sum),
            FormulaKind::Min => Kind::Reduce(Reduction::Min),
            FormulaKind::Max => Kind::Reduce(Reduction::Max),
        };
        graph.formula_at(site, kind, formula, &array(&stored.to)?)
    }

    fn save(&self, graph: &mut Graph, site: Site, save: &Save) -> Result<()> {
        let file = File {
            directory: if let Saves::Into(folder) = &self.archive.saves {
                Some(folder.clone())
            } else {
                None
            },
            texts: save.path.iter().map(ToString::to_string).collect(),
            numbers: save.numbers.iter().map(|number| self.value(number)).collect::<Result<_>>()?,
        };
        let part = Part { shape: save.shape.clone(), ..self.part(&save.view)? };
        self.output.save(graph, site, part, save.file_axes.as_deref(), file)
    }
}
