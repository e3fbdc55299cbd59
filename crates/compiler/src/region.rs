//! Unrolls passes of a stage into one graph.

use std::collections::BTreeSet;

use graphlaunch_ir::{Expr, Op, Operator, Region, Renaming};
use graphlaunch_model::PassShape;

use crate::{Compiled, edges};

impl Compiled {
    /// The graph of `passes` passes of a stage, with edges across passes as well as within them.
    pub fn region(&self, stage: usize, passes: u64) -> Region {
        let stage = &self.schedule.stages[stage];
        let mut renaming = Renaming::default();
        let mut steps = Vec::with_capacity(stage.steps.len() * passes as usize);
        for pass in 0..passes {
            let index = stage.repeat.as_ref().filter(|_| pass > 0).map(|repeat| repeat.index);
            let shifted = index.map(|index| (index, Expr::Var(index).binary(Operator::Add, Expr::int(pass))));
            steps.extend(stage.steps.iter().cloned().map(|mut step| {
                step.op.rename(|buffer| renaming.holder(buffer));
                if let Some((index, shifted)) = &shifted {
                    step.op.substitute(*index, shifted);
                }
                step
            }));
            renaming.then(&stage.renaming);
        }
        let mut nodes = if self.passes.branch {
            edges::from_effects(&self.schedule.program, &self.aliases, steps)
        } else {
            edges::in_line(steps)
        };
        self.relax(&mut nodes);
        Region { nodes, renaming }
    }

    pub(crate) fn shape(&self, position: usize) -> Option<PassShape> {
        let stage = &self.schedule.stages[position];
        let nodes = stage.steps.len() as u64;
        let (mut depth, mut lanes) = (nodes, 1);
        if nodes > 1 && self.passes.branch {
            let mut depths: Vec<u64> = Vec::with_capacity(stage.steps.len());
            for node in self.region(position, 1).nodes {
                depths.push(1 + node.after.iter().map(|edge| depths[edge.from]).max().unwrap_or(0));
                lanes = lanes.max(u64::from(node.lane) + 1);
            }
            depth = depths.into_iter().max().unwrap_or(1);
        }
        let count =
            |holds: &dyn Fn(&Op) -> bool| stage.steps.iter().filter(|step| holds(&step.op)).count() as u64;
        let uses_index = |op: &Op| stage.repeat.as_ref().is_some_and(|repeat| op.uses(repeat.index));
        let relaxed = 2 * count(&|op| self.can_relax(op)) > nodes;
        (nodes > 0).then(|| PassShape {
            nodes,
            depth,
            lanes,
            indexed: count(&uses_index),
            period: stage.renaming.period(),
            relaxed,
        })
    }

    pub(crate) fn branch_notes(&self) -> Vec<String> {
        if !self.passes.branch {
            return vec!["disabled: all steps run in one line".into()];
        }
        let summary = match self.shapes.iter().flatten().map(|shape| shape.lanes).max() {
            Some(lanes) if lanes > 1 => format!("independent steps run as up to {lanes} branches"),
            _ => "each step of a pass depends on the one before it".into(),
        };
        let steps = self.schedule.stages.iter().flat_map(|stage| &stage.steps);
        let unknown: BTreeSet<_> = steps
            .filter_map(|step| Some((step.op.unknown_effects()?, self.schedule.program.title(&step.op))))
            .collect();
        let unknown =
            unknown.into_iter().map(|(why, title)| format!("`{title}` is ordered against everything: {why}"));
        std::iter::once(summary).chain(unknown).collect()
    }
}
