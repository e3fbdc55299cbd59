//! Shows that the random programs can fail: a back end that drops an edge, or the waits, is caught.

#[path = "../tests/api/random_programs.rs"]
#[allow(dead_code)]
mod random_programs;

use std::sync::Arc;

use graphlaunch_runtime::backend::{
    Backend, Capture, DeviceProfile, Event, Graph, Image, Memory, Module, Node, Recording, Result, Space,
    Stream,
};
use graphlaunch_sim::Simulator;

use self::random_programs::{Bench, Program};
use crate::{Device, Options};

#[derive(Clone, Copy, PartialEq)]
enum Damage {
    None,
    /// The middle edge of each graph.
    Edge,
    /// The wait of the twin at this position in the module.
    Wait(usize),
}

struct Saboteur(Simulator, Damage);

impl Backend for Saboteur {
    fn profile(&self) -> &DeviceProfile {
        self.0.profile()
    }

    fn allocate(&self, bytes: usize, space: Space) -> Result<Box<dyn Memory>> {
        self.0.allocate(bytes, space)
    }

    unsafe fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.0.read(address, into) }
    }

    unsafe fn write(&self, address: u64, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.0.write(address, from) }
    }

    fn load(&self, name: &str, image: Image<'_>) -> Result<Arc<dyn Module>> {
        const WAIT: &str = "griddepcontrol.wait;";
        let (Image::Ptx(text), Damage::Wait(twin), true) = (image, self.1, name.ends_with(".cu")) else {
            return self.0.load(name, image);
        };
        let (start, _) = text.match_indices(WAIT).nth(twin).unwrap();
        self.0.load(name, Image::Ptx(&[&text[..start], &text[start + WAIT.len()..]].concat()))
    }

    fn inspect(&self, capture: &Capture) -> Result<Recording> {
        self.0.inspect(capture)
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        self.0.stream()
    }

    fn event(&self) -> Result<Box<dyn Event>> {
        self.0.event()
    }

    fn instantiate(&self, nodes: &[Node]) -> Result<Box<dyn Graph>> {
        let mut nodes = nodes.to_vec();
        let middle = nodes.len() / 2;
        if let Some(node) =
            nodes[middle..].iter_mut().find(|node| self.1 == Damage::Edge && !node.after.is_empty())
        {
            node.after.pop();
        }
        self.0.instantiate(&nodes)
    }
}

/// How many of 40 programs fail or differ.
fn caught(damage: Damage) -> usize {
    let device = Device::over(Arc::new(Saboteur(Simulator::new(Default::default()), damage)), None).unwrap();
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
