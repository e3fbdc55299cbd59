//! One executable graph, kept up to date by patching the nodes whose inputs have changed.

use std::collections::BTreeMap;

use graphlaunch_ir::{BufferId, Number, Region, Var};

use crate::backend::{self, Failure, Graph, Task};
use crate::bindings::Bindings;
use crate::error::Result;
use crate::tasks::Resolver;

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
    nodes: Vec<usize>,
}

pub(crate) struct Batch {
    pub size: u64,
    pub region: Region,
    pub graph: Box<dyn Graph>,
    /// Loop indices first: they change without a change of version.
    watched: Vec<Watched>,
    version: u64,
    stale: Vec<usize>,
}

impl Batch {
    /// Builds `region`. `blanks` are the tasks of one pass. A fallback is reported to `notes`.
    pub fn build(
        size: u64,
        mut region: Region,
        resolver: Resolver<'_>,
        blanks: &mut [Task],
        bindings: &Bindings,
        notes: &mut Vec<String>,
    ) -> Result<Self> {
        let mut nodes = Vec::with_capacity(region.nodes.len());
        let mut users: BTreeMap<Input, Vec<usize>> = BTreeMap::new();
        for (position, node) in region.nodes.iter().enumerate() {
            let task = &mut blanks[position % blanks.len()];
            resolver.fill(task, &node.step, node.waits(), bindings)?;
            let after =
                node.after.iter().map(|edge| backend::Edge { from: edge.from, relaxed: edge.relaxed });
            nodes.push(backend::Node { task: task.clone(), after: after.collect() });

            let mut note = |input| users.entry(input).or_default().push(position);
            node.step.op.each_slice(|slice, _| note(Input::Address(slice.buffer)));
            node.step.op.each_expr(|expr| {
                expr.each_var(&mut |var| {
                    note(if bindings.parameters().contains_key(&var) {
                        Input::Parameter(var)
                    } else {
                        Input::Index(var)
                    })
                });
            });
        }
        let backend = resolver.context.backend();
        let graph = match backend.instantiate(&nodes) {
            Err(error)
                if error.kind == Failure::Driver && region.nodes.iter().any(graphlaunch_ir::Node::waits) =>
            {
                notes.push(format!("edges are plain, because the driver refused relaxed ones: {error}"));
                nodes.iter_mut().flat_map(|node| &mut node.after).for_each(|edge| edge.relaxed = false);
                region
                    .nodes
                    .iter_mut()
                    .flat_map(|node| &mut node.after)
                    .for_each(|edge| edge.relaxed = false);
                backend.instantiate(&nodes)
            }
            result => result,
        }?;
        let watched = users
            .into_iter()
            .map(|(input, nodes)| Watched { input, value: input.read(bindings), nodes })
            .collect();
        Ok(Self { size, region, graph, watched, version: bindings.version(), stale: Vec::new() })
    }

    /// Brings the graph up to date, and gives the number of nodes patched. After an error the graph
    /// is half changed and must be dropped.
    pub fn patch(&mut self, resolver: Resolver<'_>, blanks: &mut [Task], bindings: &Bindings) -> Result<u64> {
        let indices_only = self.version == bindings.version();
        self.version = bindings.version();
        self.stale.clear();
        for watched in self
            .watched
            .iter_mut()
            .take_while(|watched| !indices_only || matches!(watched.input, Input::Index(_)))
        {
            let value = watched.input.read(bindings);
            if std::mem::replace(&mut watched.value, value) != value {
                self.stale.extend(&watched.nodes);
            }
        }
        self.stale.sort_unstable();
        self.stale.dedup();
        for &position in &self.stale {
            let (node, task) = (&self.region.nodes[position], &mut blanks[position % blanks.len()]);
            resolver.fill(task, &node.step, node.waits(), bindings)?;
            self.graph.patch(position, task)?;
        }
        Ok(self.stale.len() as u64)
    }
}
