//! The invariants of a region. A broken one is a fault of the compiler, never of the user.
//!
//! - Each edge comes from an earlier node of the same body, and no two into a node come from the same one.
//! - A node's parent is an earlier conditional node that has such a body.
//! - A relaxed edge joins two launches. Unless it was captured so, the later has a twin that waits.
//! - A path orders any two nodes that conflict, unless they are of one subgraph, which vouches for its own edges.
//!
//! The last is checked by brute force, with no code in common with the compiler's search, and so only among
//! a region's first [`MAX_COMPARED`] nodes.

use std::ops::Range;

use cranelift_entity::{EntitySet, PrimaryMap};

use super::{Faults, StepError};
use crate::{Callee, Node, NodeId, Op, Program, Reason, Region};

const MAX_COMPARED: usize = 128;

/// Checks the invariants.
pub fn verify_region(program: &Program, region: &Region) -> Result<(), Faults> {
    let mut found = Vec::new();
    let mut fault = |id: NodeId, cause: String| {
        found.push(StepError::new(program, &region.nodes[id].step, format!("as {id}, {cause}")))
    };
    let mut is_well_formed = true;
    for id in region.nodes.keys() {
        for cause in malformations(program, region, id) {
            is_well_formed = false;
            fault(id, cause);
        }
    }
    if is_well_formed {
        races(program, region).into_iter().for_each(|(earlier, later)| {
            fault(later, format!("it conflicts with {earlier}, but no path orders them"))
        });
    }
    Faults::unless_empty(found)
}

fn malformations(program: &Program, region: &Region, id: NodeId) -> Vec<String> {
    let (node, mut causes) = (&region.nodes[id], Vec::new());
    let callee =
        |node: &Node| if let Op::Launch(launch) = &node.step.op { Some(launch.callee) } else { None };
    for (position, (edge, reason)) in node.after.iter().enumerate() {
        let from = edge.from;
        if from >= id || region.nodes[from].parent != node.parent {
            causes.push(format!("its edge from {from} is not from an earlier node of its body"));
        } else if node.after[..position].iter().any(|(other, _)| other.from == from) {
            causes.push(format!("it has two edges from {from}"));
        } else if edge.is_relaxed() && *reason != Reason::Given {
            let waits = match callee(node) {
                Some(Callee::Kernel(kernel)) => program[kernel].twin.is_ok(),
                Some(Callee::Builtin(..)) => true,
                Some(Callee::Borrowed(_)) | None => false,
            };
            if !waits || callee(&region.nodes[from]).is_none() {
                causes.push(format!(
                    "its edge from {from} is relaxed, but is not from a kernel to one that waits"
                ));
            }
        }
    }
    if let Some(body) = node.parent
        && !(body.node < id
            && matches!(&region.nodes[body.node].step.op, Op::Conditional(conditional) if body.case < conditional.bodies.len()))
    {
        causes.push(format!("{} has no body {} for it to be in", body.node, body.case));
    }
    causes
}

/// What a node, with all the nodes inside it, may do.
#[derive(Clone, Default)]
struct Effects {
    /// Addresses, and whether they may be written.
    ranges: Vec<(Range<u64>, bool)>,
    is_unknown: bool,
    has_hidden_state: bool,
}

impl Effects {
    fn add(&mut self, program: &Program, node: &Node) {
        node.step.op.each_slice(|slice, access| {
            let (base, hull) = (program[slice.buffer].address, slice.hull(program));
            if !hull.is_empty() && (access.reads || access.writes) {
                self.ranges.push((base + hull.start..base + hull.end, access.writes));
            }
        });
        // A subgraph's declaration bounds what its steps leave unknown.
        self.is_unknown |= node.subgraph.is_none() && node.step.op.unknown_effects().is_some();
        self.has_hidden_state |= node.subgraph.is_some() || node.step.op.has_hidden_state();
    }

    fn conflict_with(&self, other: &Self) -> bool {
        let clashes = |(own, own_writes): &(Range<u64>, bool)| {
            other.ranges.iter().any(|(range, writes)| {
                (*writes || *own_writes) && own.start < range.end && range.start < own.end
            })
        };
        self.is_unknown
            || other.is_unknown
            || self.has_hidden_state && other.has_hidden_state
            || self.ranges.iter().any(clashes)
    }
}

/// The pairs of nodes that conflict, and that no path orders.
fn races(program: &Program, region: &Region) -> Vec<(NodeId, NodeId)> {
    let compared = || region.nodes.iter().take(MAX_COMPARED);
    let mut effects: PrimaryMap<NodeId, Effects> = compared().map(|_| Effects::default()).collect();
    for (id, node) in compared() {
        for holder in std::iter::successors(Some(id), |inner| Some(region.nodes[*inner].parent?.node)) {
            effects[holder].add(program, node);
        }
    }
    let (mut ancestors, mut races) = (PrimaryMap::<NodeId, EntitySet<NodeId>>::new(), Vec::new());
    for (id, node) in compared() {
        let mut before = EntitySet::new();
        for (edge, _) in &node.after {
            before.extend(ancestors[edge.from].iter().chain([edge.from]));
        }
        let is_rival = |(earlier, other): &(NodeId, &Node)| {
            other.parent == node.parent
                && !before.contains(*earlier)
                && (node.subgraph.is_none() || node.subgraph != other.subgraph)
                && effects[id].conflict_with(&effects[*earlier])
        };
        races.extend(
            compared()
                .take_while(|(earlier, _)| *earlier < id)
                .filter(is_rival)
                .map(|(earlier, _)| (earlier, id)),
        );
        ancestors.push(before);
    }
    races
}
