//! Tells two captures apart.

use graphlaunch_nvrtc::source_name;
use graphlaunch_runtime::backend::{RecordedKernel, RecordedNode, Recording};

/// What differs between two recordings of one piece of code.
pub(crate) fn changed(one: &Recording, other: &Recording) -> Option<String> {
    if (one.nodes, one.kernels.len()) != (other.nodes, other.kernels.len()) {
        return Some(format!("it queued {} nodes, and then {}", one.nodes, other.nodes));
    }
    let kernels = one.kernels.iter().zip(&other.kernels).find(|(one, other)| one != other);
    kernels
        .map(|(one, other)| changed_launch(one, other))
        .or_else(|| changed_node(&one.outline, &other.outline))
}

/// Whether `all` is `one`, `times` over.
pub(crate) fn repeats(all: &Recording, one: &Recording, times: usize) -> bool {
    let is_same = |(position, (node, own)): (usize, (&RecordedNode, &RecordedNode))| {
        let start = position - position % one.outline.len();
        let within = node.after.iter().filter_map(|edge| Some((edge.from.checked_sub(start)?, edge.relaxed)));
        (node.kind, &node.operands) == (own.kind, &own.operands)
            && within.eq(own.after.iter().map(|edge| (edge.from, edge.relaxed)))
            && changed_node(&node.inner, &own.inner).is_none()
    };
    (all.nodes, all.kernels.len()) == (one.nodes * times, one.kernels.len() * times)
        && all.kernels.iter().zip(one.kernels.iter().cycle()).all(|(kernel, own)| kernel == own)
        && all.outline.iter().zip(one.outline.iter().cycle()).enumerate().all(is_same)
}

fn changed_launch(one: &RecordedKernel, other: &RecordedKernel) -> String {
    let name = source_name(&one.symbol);
    if one.symbol != other.symbol {
        return format!("it launched `{name}`, and then `{}`", source_name(&other.symbol));
    }
    match (1..).zip(one.arguments.iter().zip(&other.arguments)).find(|(_, (one, other))| one != other) {
        Some((number, (one, other))) if one.len() > 8 => {
            let byte = one.iter().zip(other).take_while(|(one, other)| one == other).count();
            format!(
                "argument {number} of `{name}`, a struct, changed at byte {byte} (its padding counts too)"
            )
        }
        Some((number, (one, other))) => {
            format!("argument {number} of `{name}` was {}, and then {}", scalar(one), scalar(other))
        }
        None if one.shape == other.shape => {
            format!("`{name}` had {} bytes of shared memory, and then {}", one.shared, other.shared)
        }
        None => format!("the grid and block of `{name}` were {:?}, and then {:?}", one.shape, other.shape),
    }
}

fn scalar(bytes: &[u8]) -> String {
    match bytes.try_into() {
        Ok(word) => format!("{:#x} (as a float, {:?})", u32::from_le_bytes(word), f32::from_le_bytes(word)),
        Err(_) => format!("{:#x}", bytes.iter().rev().fold(0u64, |word, byte| word << 8 | u64::from(*byte))),
    }
}

fn changed_node(one: &[RecordedNode], other: &[RecordedNode]) -> Option<String> {
    one.iter().zip(other).find_map(|(one, other)| {
        if one.kind != other.kind {
            Some(format!("it queued a `{}` node, and then a `{}` node", one.kind, other.kind))
        } else if one.operands != other.operands {
            Some(format!("a `{}` node changed its address, size or value", one.kind))
        } else if one.after != other.after {
            Some(format!("a `{}` node came to wait for other work", one.kind))
        } else {
            changed_node(&one.inner, &other.inner)
        }
    })
}

#[cfg(test)]
mod tests {
    use graphlaunch_runtime::backend::Edge;

    use super::*;

    fn one_node(kind: &'static str, operand: u64, after: &[Edge]) -> Recording {
        let node =
            RecordedNode { kind, kernel: None, operands: vec![operand], after: after.into(), inner: vec![] };
        Recording { nodes: 1, kernels: Vec::new(), outline: vec![node] }
    }

    #[test]
    fn a_repetition_may_follow_the_one_before_but_not_differ_from_it() {
        let twice = |operand| {
            let second = one_node("copy", operand, &[Edge { from: 0, relaxed: false }]);
            Recording {
                nodes: 2,
                outline: [one_node("copy", 8, &[]).outline, second.outline].concat(),
                ..second
            }
        };
        let one = one_node("copy", 8, &[]);
        assert!(repeats(&twice(8), &one, 2) && !repeats(&twice(16), &one, 2) && !repeats(&twice(8), &one, 3));
    }

    #[test]
    fn nodes_that_are_not_kernels_are_compared_too() {
        let (copy, edge) = (one_node("copy", 8, &[]), Edge { from: 0, relaxed: false });
        assert_eq!(changed(&copy, &copy), None);
        for (other, words) in [
            (one_node("copy", 16, &[]), "changed its address"),
            (one_node("fill", 8, &[]), "and then a `fill`"),
            (one_node("copy", 8, &[edge]), "wait for other work"),
        ] {
            assert!(changed(&copy, &other).unwrap().contains(words));
        }
    }
}
