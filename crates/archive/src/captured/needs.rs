//! Which of an archive's captured code some steps need, so that only that is loaded.

use std::collections::BTreeSet;

use super::stored::{Captured, Captures, Contents, Place, Work};
use crate::manifest::{Manifest, Op};

impl Captured {
    /// The kernels that it launches.
    pub fn kernels(&self) -> BTreeSet<usize> {
        let kernel = |work: &Work| if let Work::Launch(launch) = work { Some(launch.kernel) } else { None };
        self.nodes.iter().filter_map(|node| kernel(&node.work)).collect()
    }
}

impl Captures {
    /// The cubins that hold the kernels of `steps`, the variables that they point into, and the variables that those
    /// cubins' own variables point into.
    pub fn cubins_of<'a>(&self, steps: impl IntoIterator<Item = &'a Captured>) -> BTreeSet<usize> {
        let holder = |place: &Place| match place {
            Place::Variable(variable, _) => Some(self.variables[*variable].cubin),
            Place::Operand(..) | Place::Memory(_) => None,
        };
        let mut cubins = BTreeSet::new();
        for step in steps {
            cubins.extend(step.kernels().into_iter().map(|kernel| self.kernels[kernel].cubin));
            cubins.extend(step.nodes.iter().flat_map(|node| node.work.places()).filter_map(holder));
        }
        let mut unvisited: Vec<usize> = cubins.iter().copied().collect();
        while let Some(cubin) = unvisited.pop() {
            for variable in self.variables.iter().filter(|variable| variable.cubin == cubin) {
                if let Contents::Address(place) = &variable.value {
                    unvisited.extend(holder(place).filter(|other| cubins.insert(*other)));
                }
            }
        }
        cubins
    }
}

impl Manifest {
    /// The captured steps of a graph, and of the graphs inside it.
    pub fn captured_steps(&self, graph: usize) -> Vec<&Captured> {
        let (mut found, mut unvisited) = (Vec::new(), vec![graph]);
        while let Some(graph) = unvisited.pop() {
            for step in &self.graphs[graph] {
                unvisited.extend(step.op.bodies());
                if let Op::Captured(captured) = &step.op {
                    found.push(&**captured);
                }
            }
        }
        found
    }
}
