//! Scaffolding for other crates' tests: the simulator, with some of its calls changed.

use std::any::Any;
use std::sync::Arc;

use graphlaunch_runtime::backend::{
    AdoptedGraph, Backend, Capture, DeviceProfile, Event, Function, Graph, Image, Memory, Module, Node,
    Result, Space, Stream, captured,
};

use crate::Simulator;

/// The calls of a [`Backend`] that a test can change. Each is the simulator's own by default.
#[allow(missing_docs)]
pub trait Changes: Sized + Send + Sync + 'static {
    fn load(&self, simulator: &Simulator, name: &str, image: Image<'_>) -> Result<Arc<dyn Module>> {
        simulator.load(name, image)
    }

    fn read_capture(&self, simulator: &Simulator, capture: &Capture) -> Result<captured::Graph> {
        simulator.read_capture(capture)
    }

    fn stream(&self, simulator: &Simulator) -> Result<Box<dyn Stream>> {
        simulator.stream()
    }

    fn instantiate(&self, simulator: &Simulator, nodes: &[Node]) -> Result<Box<dyn Graph>> {
        simulator.instantiate(nodes)
    }

    /// A new simulator with these changes.
    fn into_backend(self) -> Arc<dyn Backend> {
        Arc::new(Wrapper(Simulator::default(), self))
    }
}

struct Wrapper<C>(Simulator, C);

impl<C: Changes> Backend for Wrapper<C> {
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

    fn event(&self) -> Result<Box<dyn Event>> {
        self.0.event()
    }

    fn load(&self, name: &str, image: Image<'_>) -> Result<Arc<dyn Module>> {
        self.1.load(&self.0, name, image)
    }

    fn read_capture(&self, capture: &Capture) -> Result<captured::Graph> {
        self.1.read_capture(&self.0, capture)
    }

    unsafe fn borrow(
        &self,
        kernel: &captured::Kernel,
        owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Arc<dyn Function>> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.0.borrow(kernel, owner) }
    }

    unsafe fn adopt(&self, graph: usize) -> Result<Arc<dyn AdoptedGraph>> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.0.adopt(graph) }
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        self.1.stream(&self.0)
    }

    fn instantiate(&self, nodes: &[Node]) -> Result<Box<dyn Graph>> {
        self.1.instantiate(&self.0, nodes)
    }
}
