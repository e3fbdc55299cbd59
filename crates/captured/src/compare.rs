//! Tells two captures apart.

use graphlaunch_ir::captured::{Graph, Launch, Work};
use graphlaunch_ir::{Attribute, DagNode, EntityRef};
use graphlaunch_nvrtc::source_name;

/// What differs between two captures of one piece of code, in words that follow its name.
pub fn changed(one: &Graph, other: &Graph) -> Option<String> {
    let sizes = |graph: &Graph| (graph.all_work().len(), graph.launches().count());
    if sizes(one) != sizes(other) {
        return Some(format!("it queued {} nodes, and then {}", sizes(one).0, sizes(other).0));
    }
    // A launch says most about where the cause is, so those come first.
    let mut launches = one.launches().zip(other.launches());
    launches.find_map(|(one, other)| changed_launch(one, other)).or_else(|| changed_node(one, other))
}

/// Whether `all` is `one`, `times` over. The edges from one repetition to the next are not compared.
pub(crate) fn repeats(all: &Graph, one: &Graph, times: usize) -> bool {
    let is_same = |(position, (node, own)): (usize, (&DagNode<Work>, &DagNode<Work>))| {
        let start = position - position % one.nodes.len();
        let within =
            node.after.iter().filter_map(|edge| Some((edge.from.index().checked_sub(start)?, edge.kind)));
        changed_work(&own.work, &node.work).is_none()
            && within.eq(own.after.iter().map(|edge| (edge.from.index(), edge.kind)))
    };
    all.nodes.len() == one.nodes.len() * times
        && all.nodes.values().zip(one.nodes.values().cycle()).enumerate().all(is_same)
}

fn changed_launch(one: &Launch, other: &Launch) -> Option<String> {
    let name = || source_name(&one.kernel.symbol);
    if one.kernel.symbol != other.kernel.symbol {
        return Some(format!("it launched `{}`, and then `{}`", name(), source_name(&other.kernel.symbol)));
    }
    if one.kernel.function != other.kernel.function {
        return Some(format!(
            "it launched `{}`, and then a kernel of the same name from another module",
            name()
        ));
    }
    // Only the declared bytes count, since the padding between packed arguments may hold anything.
    let arguments =
        one.kernel.params.iter().map(|param| [one, other].map(|launch| &launch.arguments[param.clone()]));
    if let Some((number, [one, other])) = (1..).zip(arguments).find(|(_, [one, other])| one != other) {
        let byte = one.iter().zip(other).take_while(|(one, other)| one == other).count();
        return Some(if one.len() > 8 {
            format!(
                "argument {number} of `{}`, a struct, changed at byte {byte} (its padding counts too)",
                name()
            )
        } else {
            format!("argument {number} of `{}` was {}, and then {}", name(), scalar(one), scalar(other))
        });
    }
    let [shape, other_shape] = [one, other].map(|launch| [launch.grid, launch.block]);
    let [shared, other_shared] = [one, other].map(|launch| launch.shared + launch.kernel.static_shared);
    // Each node that the device can update has a handle of its own.
    let differs = |attribute: &Attribute| {
        *attribute != Attribute::DeviceUpdatable
            && one.attributes.get(*attribute) != other.attributes.get(*attribute)
    };
    if shape != other_shape {
        Some(format!("the grid and block of `{}` were {shape:?}, and then {other_shape:?}", name()))
    } else if shared != other_shared {
        Some(format!("`{}` had {shared} bytes of shared memory, and then {other_shared}", name()))
    } else {
        Attribute::ALL
            .into_iter()
            .find(differs)
            .map(|attribute| format!("the launch attribute {attribute:?} of `{}` changed", name()))
    }
}

fn scalar(bytes: &[u8]) -> String {
    match bytes.try_into() {
        Ok(word) => format!("{:#x} (as a float, {:?})", u32::from_le_bytes(word), f32::from_le_bytes(word)),
        Err(_) => format!("{:#x}", bytes.iter().rev().fold(0u64, |word, byte| word << 8 | u64::from(*byte))),
    }
}

fn changed_work(one: &Work, other: &Work) -> Option<String> {
    let kind = one.kind();
    match (one, other) {
        _ if kind != other.kind() => {
            Some(format!("it queued a `{kind}` node, and then a `{}` node", other.kind()))
        }
        (Work::Launch(one), Work::Launch(other)) => changed_launch(one, other),
        (Work::Child(one), Work::Child(other)) => changed(one, other),
        // The driver chooses these addresses, and the nodes that use them show any difference.
        (Work::Allocate(_) | Work::Free(_), _) => None,
        _ => (one != other).then(|| format!("a `{kind}` node changed its address, size or value")),
    }
}

fn changed_node(one: &Graph, other: &Graph) -> Option<String> {
    one.nodes.values().zip(other.nodes.values()).find_map(|(one, other)| {
        let waits_for_other = || format!("a `{}` node came to wait for other work", one.work.kind());
        changed_work(&one.work, &other.work).or_else(|| (one.after != other.after).then(waits_for_other))
    })
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use graphlaunch_ir::captured::Kernel;
    use graphlaunch_ir::{Attributes, Edge, PitchedCopy, PitchedFill};

    use super::*;

    fn copy(to: u64) -> Work {
        Work::Copy { copy: PitchedCopy::contiguous(0, to, 4), is_pageable: false }
    }

    fn launch(function: usize, attributes: Attributes) -> Work {
        let kernel = Arc::new(Kernel { symbol: "tick".into(), function, ..Kernel::default() });
        Work::Launch(Launch {
            kernel,
            grid: [2, 1, 1],
            block: [1; 3],
            shared: 0,
            arguments: Vec::new(),
            attributes,
        })
    }

    /// Two nodes, of which the second follows the first or not.
    fn pair(first: Work, second: Work, is_line: bool) -> Graph {
        let mut graph = Graph::default();
        let first = graph.add(first, []);
        graph.add(second, is_line.then_some(Edge::plain(first)));
        graph
    }

    #[test]
    fn a_repetition_may_follow_the_one_before_but_not_differ_from_it() {
        let (twice, mut one) = (|to| pair(copy(8), copy(to), true), Graph::default());
        one.add(copy(8), []);
        assert!(repeats(&twice(8), &one, 2) && !repeats(&twice(16), &one, 2) && !repeats(&twice(8), &one, 3));
    }

    #[test]
    fn every_part_of_a_node_is_compared() {
        let plain = || launch(1, Attributes::default());
        let first = pair(plain(), copy(8), false);
        assert_eq!(changed(&first, &first), None);
        for (other, words) in [
            (pair(plain(), copy(16), false), "changed its address"),
            (pair(plain(), Work::Fill(PitchedFill::contiguous(8, 0, 4, 1)), false), "and then a `fill`"),
            (pair(plain(), copy(8), true), "wait for other work"),
            (pair(launch(2, Attributes::default()), copy(8), false), "from another module"),
            (pair(launch(1, Attributes::new(false, Some([2, 1, 1]))), copy(8), false), "Cluster of `tick`"),
        ] {
            assert!(changed(&first, &other).unwrap().contains(words), "{words}");
        }
    }
}
