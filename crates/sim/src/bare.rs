//! The interpreter and its checks without the runtime's traits, for the test driver.
//!
//! The caller chooses the address of all memory, moves the bytes of copies and fills itself, and decides the
//! order of all work.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use graphlaunch_runtime::backend::FunctionInfo;
use rand::RngCore;

use crate::decode::{Symbols, decode};
use crate::exec::{self, Host};
pub use crate::exec::{MAX_RESIDENT, Request};
pub use crate::memory::{AccessLog, Placement, Placer};
use crate::memory::{AddressSpace, Owner, Role, Rules, Views};
use crate::program::Program;
pub use crate::races::{Ancestry, ConcurrentNodes, History};

/// An address space, and the means to run kernels in it on the calling thread. Errors are messages.
pub struct Machine {
    space: Arc<AddressSpace>,
    host: Host,
}

/// Keeps memory reachable.
pub struct Attached {
    _owner: Owner,
}

/// The variables of a loaded module.
pub struct Variables(Symbols);

/// A decoded kernel. Its module's [`Variables`] must be alive when it runs.
pub struct Kernel {
    program: Program,
    /// Its parameters and limits.
    pub info: FunctionInfo,
}

impl Machine {
    /// `placer` places the variables of modules.
    pub fn new(placer: Placer) -> Self {
        let host = Host {
            threads: crate::exec::Threads::new(Some(1)),
            stray_reads_warn: false,
            warnings: Mutex::default(),
            output: Mutex::default(),
            interrupts: AtomicU64::new(0),
        };
        Self { space: Arc::new(AddressSpace::placed_by(placer)), host }
    }

    /// Lets work reach this memory.
    pub fn attach(&self, placement: Arc<dyn Placement>) -> Attached {
        Attached { _owner: self.space.attach(placement, Role::Buffer) }
    }

    /// The reachable memory that holds `address`.
    pub fn find(&self, address: u64) -> Option<Arc<dyn Placement>> {
        self.space.near(address)?.placement.clone()
    }

    /// Allocates and initialises the variables of `module`.
    pub fn load(&self, module: &graphlaunch_ptx::Module) -> Result<Variables, String> {
        Symbols::new(module, &self.space).map(Variables).map_err(|error| error.message)
    }

    /// Runs a launch whose shape is within the device's limits. Gives what it touched, given `concurrent` nodes.
    pub fn launch(
        &self,
        kernel: &Kernel,
        request: Request<'_>,
        concurrent: Option<ConcurrentNodes<'_>>,
        random: &mut impl RngCore,
    ) -> Result<AccessLog, String> {
        let rules = Rules { space: &self.space, claims: None, concurrent };
        let launch = exec::Launch::new(&self.host, &kernel.program, request, rules, random, 0);
        launch.run().map_err(|error| error.message)
    }

    /// Checks an access by anything but a kernel, and adds it to `access_log` if there are `concurrent` nodes.
    pub fn touch(
        &self,
        range: Range<u64>,
        writing: bool,
        concurrent: Option<ConcurrentNodes<'_>>,
        access_log: &mut AccessLog,
    ) -> Result<(), String> {
        let mut views = Views::new(Rules { space: &self.space, claims: None, concurrent });
        let view = views.near(range.start).and_then(|view| view.check(&range, writing).map(|()| view));
        let view = view.map_err(|problem| {
            let (verb, place) = (if writing { "write" } else { "read" }, self.space.describe(range.start));
            format!("the {}-byte {verb} at {place} {}", range.end - range.start, problem.explain())
        })?;
        if let Some(log) = view.log(writing) {
            log.add(range);
        }
        views.add_to(access_log);
        Ok(())
    }
}

impl Variables {
    /// The addresses of a `__device__` or `__constant__` variable.
    pub fn addresses(&self, symbol: &str) -> Option<Range<u64>> {
        self.0.variable(symbol).map(|variable| variable.addresses.clone())
    }

    /// Decodes `entry`, a kernel of the `module` that these variables were made for.
    pub fn kernel(
        &self,
        module: &graphlaunch_ptx::Module,
        entry: &graphlaunch_ptx::Function,
    ) -> Result<Kernel, String> {
        decode(module, &self.0, entry).map(|(program, info)| Kernel { program, info })
    }
}
