//! Shows that the random programs can fail: a back end that drops an edge, or the waits, is caught.

#[path = "../../tests/api/random_programs/mod.rs"]
#[allow(dead_code)]
mod random_programs;

use std::sync::Arc;

use graphlaunch_runtime::backend::{Backend, Graph, Image, Module, Node, Result};
use graphlaunch_sim::Simulator;
use graphlaunch_sim::testing::Changes;

use self::random_programs::{Bench, Program};
use crate::Options;

#[derive(Clone, Copy, PartialEq)]
enum Damage {
    None,
    /// The middle edge of each graph.
    Edge,
    /// The wait of the twin at this position in the module.
    Wait(usize),
}

impl Changes for Damage {
    fn load(&self, simulator: &Simulator, name: &str, image: Image<'_>) -> Result<Arc<dyn Module>> {
        const WAIT: &str = "griddepcontrol.wait;";
        let (Image::Ptx(text), Damage::Wait(twin), true) = (image, *self, name.ends_with(".cu")) else {
            return simulator.load(name, image);
        };
        let (start, _) = text.match_indices(WAIT).nth(twin).unwrap();
        simulator.load(name, Image::Ptx(&[&text[..start], &text[start + WAIT.len()..]].concat()))
    }

    fn instantiate(&self, simulator: &Simulator, nodes: &[Node]) -> Result<Box<dyn Graph>> {
        let mut nodes = nodes.to_vec();
        let middle = nodes.len() / 2;
        if let Some(node) =
            nodes[middle..].iter_mut().find(|node| *self == Damage::Edge && !node.after.is_empty())
        {
            node.after.pop();
        }
        simulator.instantiate(&nodes)
    }
}

/// How many of 40 programs fail or differ.
fn caught(damage: Damage) -> usize {
    let device = super::device_with(damage);
    let bench = Bench::new(&device).unwrap();
    let is_caught =
        |program: &Program| bench.run(program, &Options::new().batch(4), 1).ok() != Some(program.meaning(1));
    (0..40).map(Program::new).filter(is_caught).count()
}

#[test]
fn an_honest_back_end_passes() {
    assert_eq!(caught(Damage::None), 0);
}

#[test]
fn one_dropped_edge_is_caught() {
    let caught = caught(Damage::Edge);
    assert!(caught >= 30, "{caught}");
}

#[test]
fn one_dropped_wait_is_caught() {
    for twin in 0..6 {
        assert!(caught(Damage::Wait(twin)) > 0, "twin {twin}");
    }
}
