//! The simulator as a back end of the runtime. All work is done at once, by the call that queues it.

mod graph;
mod module;
mod task;

use std::any::Any;
use std::io::Write;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use graphlaunch_runtime::backend::{
    AdoptedGraph, Backend, BackendError, Capture, DeviceProfile, Event, Failure, Function, Graph, Image,
    Memory, Module, Node, Result, Space, Stream, Task, captured,
};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use crate::exec::Host;
use crate::memory::{AddressSpace, Allocation, Role, lock};

/// How the simulator runs.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Decides the order of a graph's ready nodes, and of each launch's blocks.
    pub seed: u64,
    /// Makes a read that is out of bounds, or outside its task's claims, a warning and not a fault.
    pub stray_reads_warn: bool,
    /// The most host threads that one launch uses; `None` for one for each core.
    pub threads: Option<usize>,
}

/// The `cpu` device: runs PTX on the host, and checks it as it runs.
pub struct Simulator(Arc<Device>);

/// What the simulator and all its handles share.
struct Device {
    profile: DeviceProfile,
    space: Arc<AddressSpace>,
    host: Host,
    random: Mutex<ChaCha8Rng>,
}

impl Simulator {
    /// A simulator with no memory in use.
    pub fn new(options: Options) -> Self {
        let host = Host {
            threads: crate::exec::Threads::new(options.threads),
            stray_reads_warn: options.stray_reads_warn,
            warnings: Mutex::default(),
            output: Mutex::default(),
            interrupts: AtomicU64::new(0),
        };
        let random = Mutex::new(ChaCha8Rng::seed_from_u64(options.seed));
        Self(Arc::new(Device { profile: DeviceProfile::simulator(), space: Arc::default(), host, random }))
    }

    /// Sends what kernels print to `output`, in place of standard output.
    pub fn print_to(&self, output: Box<dyn Write + Send>) {
        *lock(&self.0.host.output) = Some(output);
    }

    /// The allocation that holds `length` bytes at `address`, and their offset in it.
    fn host_range(&self, address: u64, length: usize) -> Result<(Arc<Allocation>, usize)> {
        let space = &self.0.space;
        let holds = |a: &Arc<Allocation>| {
            a.addresses.start <= address && address.saturating_add(length as u64) <= a.addresses.end
        };
        let allocation = space.near(address).filter(holds).ok_or_else(|| {
            let place = space.describe(address);
            BackendError::new(
                Failure::Fault,
                format!("the host's copy of {length} bytes at {place} is out of bounds"),
            )
        })?;
        let offset = allocation.offset(address);
        Ok((allocation, offset))
    }
}

impl Default for Simulator {
    fn default() -> Self {
        Self::new(Options::default())
    }
}

impl Backend for Simulator {
    fn profile(&self) -> &DeviceProfile {
        &self.0.profile
    }

    fn allocate(&self, bytes: usize, _space: Space) -> Result<Box<dyn Memory>> {
        Ok(Box::new(self.0.space.allocate(bytes as u64, Role::Buffer)?))
    }

    unsafe fn read(&self, address: u64, into: &mut [u8]) -> Result<()> {
        let (allocation, offset) = self.host_range(address, into.len())?;
        allocation.data.read(offset, into);
        Ok(())
    }

    unsafe fn write(&self, address: u64, from: &[u8]) -> Result<()> {
        let (allocation, offset) = self.host_range(address, from.len())?;
        allocation.data.write(offset, from);
        allocation.mark_written(offset..offset + from.len());
        Ok(())
    }

    fn is_allocated(&self, address: u64) -> bool {
        self.0
            .space
            .near(address)
            .is_some_and(|near| (near.addresses.start..=near.addresses.end).contains(&address))
    }

    fn load(&self, name: &str, image: Image<'_>) -> Result<Arc<dyn Module>> {
        Ok(Arc::new(module::LoadedModule::new(name, image, &self.0.space)?))
    }

    fn stream(&self) -> Result<Box<dyn Stream>> {
        Ok(Box::new(ImmediateStream(self.0.clone())))
    }

    fn event(&self) -> Result<Box<dyn Event>> {
        Ok(Box::new(ReachedEvent))
    }

    fn instantiate(&self, nodes: &[Node]) -> Result<Box<dyn Graph>> {
        Ok(Box::new(graph::ShuffledGraph::new(self.0.clone(), nodes)?))
    }

    fn read_capture(&self, _capture: &Capture) -> Result<captured::Graph> {
        Err(no_captures())
    }

    unsafe fn borrow(
        &self,
        _kernel: &captured::Kernel,
        _owner: Arc<dyn Any + Send + Sync>,
    ) -> Result<Arc<dyn Function>> {
        Err(no_captures())
    }

    unsafe fn adopt(&self, _graph: usize) -> Result<Arc<dyn AdoptedGraph>> {
        Err(no_captures())
    }

    fn take_warnings(&self) -> Vec<String> {
        std::mem::take(&mut lock(&self.0.host.warnings).pending)
    }

    fn interrupt(&self) {
        self.0.host.interrupts.fetch_add(1, Relaxed);
    }
}

fn no_captures() -> BackendError {
    BackendError::new(
        Failure::Unavailable,
        "captured code calls CUDA itself, so it needs a GPU; the simulator runs recorded steps only",
    )
}

/// A stream that is always empty, since it runs each task as it gets it.
struct ImmediateStream(Arc<Device>);

impl Stream for ImmediateStream {
    unsafe fn submit(&self, task: &Task) -> Result<()> {
        self.0.run(task, None, self.0.host.interrupts.load(Relaxed)).map(drop)
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn record(&self, _event: &dyn Event) -> Result<()> {
        Ok(())
    }

    fn wait(&self, _event: &dyn Event) -> Result<()> {
        Ok(())
    }
}

/// Any point of such a stream has been reached.
struct ReachedEvent;

impl Event for ReachedEvent {
    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}
