//! Unrolls passes of a stage into one graph.

use std::collections::BTreeSet;

use graphlaunch_ir::{Expr, Node, Op, Operator, Region, Renaming, Stage, Step, common_period};
use graphlaunch_model::PassShape;

use crate::{Compiled, edges};

/// The cost model judges a longer pass by its beginning, since no batch holds more than two of them.
const SAMPLED_STEPS: usize = 4096;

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
        let mut nodes = Vec::with_capacity(steps.len());
        self.add_nodes(steps, None, &mut nodes);
        Region { nodes, renaming }
    }

    fn connect(&self, steps: &[Step]) -> Vec<edges::Link> {
        if self.target.passes.branch {
            edges::from_effects(&self.schedule.program, &self.aliases, steps)
        } else {
            edges::in_line(steps.len())
        }
    }

    /// Appends the nodes of one body, each conditional node followed by those of its own bodies.
    fn add_nodes(&self, steps: Vec<Step>, parent: Option<(usize, usize)>, nodes: &mut Vec<Node>) {
        let links = self.connect(&steps).into_iter();
        let mut own: Vec<Node> = links
            .zip(steps)
            .map(|(link, step)| Node { step, after: link.after, lane: link.lane, parent })
            .collect();
        self.relax(&mut own);
        let mut positions = Vec::with_capacity(own.len());
        for mut node in own {
            let position = nodes.len();
            positions.push(position);
            node.after.iter_mut().for_each(|edge| edge.from = positions[edge.from]);
            let bodies = if let Op::Conditional(conditional) = &mut node.step.op {
                conditional.bodies.iter_mut().map(std::mem::take).collect()
            } else {
                Vec::new()
            };
            nodes.push(node);
            for (body, steps) in bodies.into_iter().enumerate() {
                self.add_nodes(steps, Some((position, body)), nodes);
            }
        }
    }

    pub(crate) fn shapes(&self) -> impl Iterator<Item = Option<PassShape>> {
        self.schedule.stages.iter().map(|stage| self.shape_from(stage, &stage.steps))
    }

    /// What the cost model needs to know of a pass. A stage of swaps alone has none.
    pub fn shape(&self, stage: &Stage) -> Option<PassShape> {
        self.shape_from(stage, &stage.steps[..stage.steps.len().min(SAMPLED_STEPS)])
    }

    /// The shape of a pass, with its branches judged by `sample`, its first steps.
    fn shape_from(&self, stage: &Stage, sample: &[Step]) -> Option<PassShape> {
        let steps = stage.all_steps();
        let nodes = steps.len() as u64;
        let (mut depth, mut lanes) = (nodes, 1);
        if stage.steps.len() > 1 && self.target.passes.branch {
            let mut depths: Vec<u64> = Vec::with_capacity(sample.len());
            for node in self.connect(sample) {
                depths.push(1 + node.after.iter().map(|edge| depths[edge.from]).max().unwrap_or(0));
                lanes = lanes.max(u64::from(node.lane) + 1);
            }
            let (deepest, outer) = (depths.into_iter().max().unwrap_or(1), stage.steps.len() as u64);
            depth = deepest * outer / sample.len() as u64 + nodes - outer;
        }
        let (mut indexed, mut period) = (0, stage.renaming.period());
        for (step, repeat) in steps.iter().filter_map(|step| Some((step, stage.repeat.as_ref()?))) {
            let mut own = Some(1);
            step.op.each_expr(|expr| {
                own = own.zip(expr.period_in(repeat.index)).map(|(one, other)| common_period(one, other))
            });
            // Captured code that merely alternates need not be captured again, if batches are whole periods.
            match (own, &step.op) {
                (Some(1), _) | (_, Op::Conditional(_)) => {}
                (Some(own), Op::Foreign(_)) => period = common_period(period, own),
                _ => indexed += 1,
            }
        }
        let relaxed = 2 * steps.iter().filter(|step| self.can_relax(&step.op)).count() as u64 > nodes;
        let mut operands = 0;
        stage.steps.iter().for_each(|step| step.op.each_slice(|_, _| operands += 1));
        (nodes > 0).then_some(PassShape { nodes, operands, depth, lanes, indexed, period, relaxed })
    }

    pub(crate) fn branch_notes(&self) -> Vec<String> {
        if !self.target.passes.branch {
            return vec!["disabled: all steps run in one line".into()];
        }
        let summary = match self.shapes().flatten().map(|shape| shape.lanes).max() {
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
