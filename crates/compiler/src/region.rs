//! Unrolls passes of a stage into one graph.

use std::collections::BTreeSet;

use graphlaunch_ir::{
    BodyId, Edge, EntityRef, Expr, Node, NodeId, Op, Operator, PrimaryMap, Reason, Region, Renaming, Stage,
    StageId, Step, Subgraph, common_period,
};
use graphlaunch_model::PassShape;

use crate::{Compiled, edges, inspection};

/// The cost model samples only this many steps of a longer pass, since no batch holds more than two such
/// passes.
const SAMPLED_STEPS: usize = 4096;

/// Whether each step of a subgraph is a node.
#[derive(Clone, Copy)]
enum Subgraphs {
    Opened,
    Closed,
}

impl Compiled {
    /// The graph of `passes` passes of a stage, with edges across passes as well as within them.
    pub fn region(&self, stage: StageId, passes: u64) -> Region {
        let region = self.unroll(stage, passes, Subgraphs::Opened);
        inspection::region(&self.schedule.program, stage, passes, &region);
        region
    }

    /// The same with each subgraph as one node, for drawing.
    pub fn outline(&self, stage: StageId, passes: u64) -> Region {
        self.unroll(stage, passes, Subgraphs::Closed)
    }

    fn unroll(&self, id: StageId, passes: u64, subgraphs: Subgraphs) -> Region {
        let stage = &self.schedule.stages[id];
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
        let mut nodes = PrimaryMap::with_capacity(steps.len());
        self.add_nodes(steps, None, subgraphs, &mut nodes);
        Region { nodes, renaming }
    }

    fn connect(&self, steps: &[Step]) -> Vec<edges::Link> {
        if self.target.optimizations.branch {
            edges::from_effects(&self.schedule.program, &self.aliases, steps)
        } else {
            edges::in_line(steps.len())
        }
    }

    /// Appends the nodes of one body, each conditional node followed by those of its own bodies.
    fn add_nodes(
        &self,
        steps: Vec<Step>,
        parent: Option<BodyId>,
        subgraphs: Subgraphs,
        nodes: &mut PrimaryMap<NodeId, Node>,
    ) {
        let mut links = self.connect(&steps);
        self.relax(&steps, &mut links);
        // The nodes that step `i` ends with are `ends[bounds[i]..bounds[i + 1]]`.
        let (mut ends, mut bounds) = (Vec::with_capacity(steps.len()), vec![0]);
        for (mut step, edges::Link { mut after, .. }) in steps.into_iter().zip(links) {
            for position in 0..after.len() {
                let (edge, reason) = after[position];
                let own: &[NodeId] = &ends[bounds[edge.from.index()]..bounds[edge.from.index() + 1]];
                after[position].0.from = own[0];
                after.extend(own[1..].iter().map(|end| (Edge::plain(*end), reason)));
            }
            if let (Op::Subgraph(subgraph), Subgraphs::Opened) = (&step.op, subgraphs) {
                ends.extend(add_subgraph(subgraph, &after, parent, nodes));
                bounds.push(ends.len());
                continue;
            }
            let bodies = if let Op::Conditional(conditional) = &mut step.op {
                conditional.bodies.iter_mut().map(std::mem::take).collect()
            } else {
                Vec::new()
            };
            let node = nodes.push(Node { step, after, parent, subgraph: None });
            ends.push(node);
            bounds.push(ends.len());
            for (case, steps) in bodies.into_iter().enumerate() {
                self.add_nodes(steps, Some(BodyId { node, case }), subgraphs, nodes);
            }
        }
    }

    pub(crate) fn shapes(&self) -> impl Iterator<Item = Option<PassShape>> {
        self.schedule.stages.values().map(|stage| self.shape_from(stage, &stage.steps))
    }

    /// What the cost model needs to know of a pass. A stage of swaps alone has none.
    pub fn shape(&self, stage: &Stage) -> Option<PassShape> {
        self.shape_from(stage, &stage.steps[..stage.steps.len().min(SAMPLED_STEPS)])
    }

    /// The shape of a pass, with its branches judged by `sample`, its first steps.
    fn shape_from(&self, stage: &Stage, sample: &[Step]) -> Option<PassShape> {
        let steps = stage.node_steps();
        let nodes = steps.len() as u64;
        let (mut depth, mut lanes) = (nodes, 1);
        if nodes > 1 && self.target.optimizations.branch {
            let mut depths: PrimaryMap<NodeId, u64> = PrimaryMap::with_capacity(sample.len());
            for (link, step) in self.connect(sample).into_iter().zip(sample) {
                let (own_depth, width) = depth_and_width(&step.op);
                depths.push(
                    own_depth + link.after.iter().map(|(edge, _)| depths[edge.from]).max().unwrap_or(0),
                );
                lanes = lanes.max(u64::from(link.lane) + width).min(edges::LANES as u64);
            }
            let in_bodies = (stage.all_steps().len() - stage.steps.len()) as u64;
            let deepest = depths.values().copied().max().unwrap_or(1);
            depth = deepest * stage.steps.len() as u64 / sample.len() as u64 + in_bodies;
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
                (Some(own), Op::Capture(..)) => period = common_period(period, own),
                _ => indexed += 1,
            }
        }
        let relaxed = 2 * steps.iter().filter(|step| self.can_relax(&step.op)).count() as u64 > nodes;
        let mut operands = 0;
        stage.steps.iter().flat_map(Step::opened).for_each(|step| step.op.each_slice(|_, _| operands += 1));
        (nodes > 0).then_some(PassShape { nodes, operands, depth, lanes, indexed, period, relaxed })
    }

    pub(crate) fn branch_notes(&self) -> Vec<String> {
        if !self.target.optimizations.branch {
            return vec!["disabled: all steps run in one line".into()];
        }
        let summary = match self.shapes().flatten().map(|shape| shape.lanes).max() {
            Some(lanes) if lanes > 1 => format!("independent steps run as up to {lanes} branches"),
            _ => "each step of a pass depends on the one before it".into(),
        };
        let steps = self.schedule.stages.values().flat_map(|stage| &stage.steps);
        let unknown: BTreeSet<_> = steps
            .filter_map(|step| Some((step.op.unknown_effects()?, self.schedule.program.title(&step.op))))
            .collect();
        let unknown =
            unknown.into_iter().map(|(why, title)| format!("`{title}` is ordered against everything: {why}"));
        std::iter::once(summary).chain(unknown).collect()
    }
}

/// Appends a subgraph's steps with their own edges, and its roots behind `before`. Gives the nodes that it ends with.
fn add_subgraph(
    subgraph: &Subgraph,
    before: &[(Edge, Reason)],
    parent: Option<BodyId>,
    nodes: &mut PrimaryMap<NodeId, Node>,
) -> impl Iterator<Item = NodeId> + use<> {
    let first = nodes.next_key();
    for node in subgraph.steps.nodes.values() {
        let given =
            node.after.iter().map(|edge| (Edge { from: edge.from.offset_by(first), ..*edge }, Reason::Given));
        let after = if node.after.is_empty() { before.to_vec() } else { given.collect() };
        nodes.push(Node { step: node.work.clone(), after, parent, subgraph: Some(first) });
    }
    subgraph.steps.ends().map(move |end| end.offset_by(first))
}

/// The nodes on the longest path through a step, and the most of them that can run side by side.
fn depth_and_width(op: &Op) -> (u64, u64) {
    let Op::Subgraph(subgraph) = op else { return (1, 1) };
    let levels = subgraph.steps.level_sizes();
    (levels.len() as u64, levels.into_iter().max().unwrap_or(1) as u64)
}
