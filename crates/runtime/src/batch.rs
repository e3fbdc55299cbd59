//! One executable graph, kept up to date by patching the nodes whose inputs have changed.

use std::collections::BTreeMap;

use graphlaunch_ir::{BufferId, EdgeKind, EntityRef, NodeId, Number, Op, Region, Var};

use crate::Resolved;
use crate::backend::{self, Failure, Graph, Task};
use crate::bindings::Bindings;
use crate::error::Result;
use crate::run::Run;

/// Something that nodes depend on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Input {
    Index(Var),
    Parameter(Var),
    Address(BufferId),
}

impl Input {
    /// The present value, in a form that compares bit for bit.
    fn read(self, bindings: &Bindings) -> (bool, i128) {
        match self {
            Self::Address(buffer) => (false, bindings.address(buffer).into()),
            Self::Index(var) | Self::Parameter(var) => match bindings.value(var) {
                Some(Number::Int(value)) => (false, value),
                real => (true, real.map_or(0, |real| real.as_real().to_bits().into())),
            },
        }
    }
}

struct Watched {
    input: Input,
    /// The value that the graph holds.
    value: (bool, i128),
    nodes: Vec<NodeId>,
}

pub(crate) struct Batch {
    pub size: u64,
    pub region: Region,
    pub graph: Box<dyn Graph>,
    /// Loop indices come first, because they change without a new version of the bindings.
    watched: Vec<Watched>,
    /// What each node that cannot be patched was last given. Updating the whole graph is expensive, so it is
    /// done only for a real change.
    unpatchable: BTreeMap<NodeId, Resolved>,
    version: u64,
    stale: Vec<NodeId>,
}

/// The nodes of `region` under the run's bindings. `blanks` are the tasks of one pass.
pub(crate) fn nodes(run: &Run<'_, '_>, region: &Region, blanks: &mut [Task]) -> Result<Vec<backend::Node>> {
    let mut nodes = Vec::with_capacity(region.nodes.len());
    for (id, node) in &region.nodes {
        let task = &mut blanks[id.index() % blanks.len()];
        run.resolver.fill(task, &node.step, node.waits(), run.bindings)?;
        let after = node.after.iter().map(|(edge, _)| *edge);
        nodes.push(backend::Node { task: task.clone(), after: after.collect(), parent: node.parent });
    }
    Ok(nodes)
}

/// What `op` is given now, if it is other people's work, whose nodes cannot be patched.
fn if_unpatchable(run: &Run<'_, '_>, op: &Op) -> Option<Resolved> {
    op.is_foreign().then(|| run.bindings.resolve(run.resolver.program, op).ok()).flatten()
}

impl Batch {
    pub fn build(run: &mut Run<'_, '_>, size: u64, mut region: Region, blanks: &mut [Task]) -> Result<Self> {
        let context = run.resolver.context;
        let (graph, refusal) = match run.pool.graph(context, &nodes(run, &region, blanks)?) {
            Err(error)
                if error.kind == Failure::Driver
                    && run.may_fall_back()
                    && region.nodes.values().any(graphlaunch_ir::Node::waits) =>
            {
                region
                    .nodes
                    .values_mut()
                    .flat_map(|node| &mut node.after)
                    .for_each(|(edge, _)| edge.kind = EdgeKind::PLAIN);
                let built = run.pool.graph(context, &nodes(run, &region, blanks)?)?;
                run.add_note(format!("edges are plain, because the driver refused relaxed ones: {error}"));
                built
            }
            result => result?,
        };
        if let Some(why) = refusal {
            run.add_note(format!("a graph was built anew, because the old one could not be updated: {why}"));
        }

        let bindings = &*run.bindings;
        let mut users: BTreeMap<Input, Vec<NodeId>> = BTreeMap::new();
        for (id, node) in &region.nodes {
            let mut watch = |input| users.entry(input).or_default().push(id);
            node.step.op.each_slice(|slice, _| watch(Input::Address(slice.buffer)));
            node.step.op.each_expr(|expr| {
                expr.each_var(&mut |var| {
                    watch(if bindings.parameters().contains_key(&var) {
                        Input::Parameter(var)
                    } else {
                        Input::Index(var)
                    })
                });
            });
        }
        let watched = users
            .into_iter()
            .map(|(input, nodes)| Watched { input, value: input.read(bindings), nodes })
            .collect();
        let unpatchable = region
            .nodes
            .iter()
            .filter_map(|(id, node)| Some((id, if_unpatchable(run, &node.step.op)?)))
            .collect();
        Ok(Self { size, region, graph, watched, unpatchable, version: bindings.version(), stale: Vec::new() })
    }

    /// Brings the graph up to date, and gives the number of nodes patched. After an error the graph
    /// is half changed and must be dropped.
    pub fn patch(&mut self, run: &Run<'_, '_>, blanks: &mut [Task]) -> Result<u64> {
        let indices_only = self.version == run.bindings.version();
        self.version = run.bindings.version();
        self.stale.clear();
        for watched in self
            .watched
            .iter_mut()
            .take_while(|watched| !indices_only || matches!(watched.input, Input::Index(_)))
        {
            let value = watched.input.read(run.bindings);
            if std::mem::replace(&mut watched.value, value) != value {
                self.stale.extend(&watched.nodes);
            }
        }
        self.stale.sort_unstable();
        self.stale.dedup();

        let mut must_update = false;
        self.stale.retain(|id| {
            let Some(held) = self.unpatchable.get_mut(id) else { return true };
            let now = if_unpatchable(run, &self.region.nodes[*id].step.op);
            must_update |= now.as_ref() != Some(held);
            now.into_iter().for_each(|now| *held = now);
            false
        });
        if must_update {
            graphlaunch_log::debug!(
                "updating the graph of {} passes, since a node that cannot be patched has changed",
                self.size
            );
            self.graph.update(&nodes(run, &self.region, blanks)?)?;
            return Ok(self.region.nodes.len() as u64);
        }
        for &id in &self.stale {
            let (node, task) = (&self.region.nodes[id], &mut blanks[id.index() % blanks.len()]);
            run.resolver.fill(task, &node.step, node.waits(), run.bindings)?;
            self.graph.patch(id, task)?;
        }
        if !self.stale.is_empty() {
            graphlaunch_log::trace!(
                "patched {} nodes of the graph of {} passes",
                self.stale.len(),
                self.size
            );
        }
        Ok(self.stale.len() as u64)
    }
}
