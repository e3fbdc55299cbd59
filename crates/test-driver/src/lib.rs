//! Test scaffolding: a library that stands in for `libcuda.so.1` and CUPTI, over the simulator.
//!
//! It follows the driver's documented behaviour, and is as unhelpful as that allows: work runs late, and in any
//! order that streams, events and edges permit. `docs/test-driver.md` says how to use it and what it lacks.
//!
//! | Module | Its job |
//! |---|---|
//! | `interface` | the C boundary: typed arguments, handles, and the one lock |
//! | `context`, `errors` | the device, contexts, and the texts of errors |
//! | `lookup` | `cuGetProcAddress`, and the launch for per-thread default streams that it can give |
//! | `memory` | allocations, mappings, copies and fills |
//! | `code` | modules, libraries, cubins, launches, and CUPTI's callbacks |
//! | `stream`, `capture` | streams and events, and the rules of capture |
//! | `graph` | graphs, their nodes, and executables |
//! | `queue`, `run` | when queued work runs, and running it on the simulator |

#[macro_use]
mod interface;

mod capture;
mod code;
mod context;
mod errors;
mod graph;
mod lookup;
mod memory;
mod queue;
mod run;
mod stream;
mod work;

use std::collections::HashMap;
use std::rc::Rc;
use std::thread::ThreadId;

use graphlaunch_sim::bare::Machine;
use graphlaunch_sys::driver::{CUDA_VERSION, CUresult};
use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;

use interface::{
    CaptureId, ContextId, EventId, ExecutableId, FunctionId, GraphId, KernelId, LibraryId, LinkId, ModuleId,
    NodeId, StreamId, Table,
};

/// The error is the status that the entry point returns.
type Result<T = ()> = std::result::Result<T, CUresult>;

fn require(condition: bool, otherwise: CUresult) -> Result {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Says what a status code cannot. It goes to the standard error, where a failing test shows it.
fn complain(message: impl std::fmt::Display) {
    eprintln!("graphlaunch test driver: {message}");
}

/// All that the driver knows.
struct Driver {
    /// The CUDA version that it poses as, such as 12040.
    version: u32,
    is_initialised: bool,
    /// The first fault of running work. As on a GPU, it lasts until the process ends.
    fault: Option<CUresult>,
    machine: Rc<Machine>,
    random: ChaCha8Rng,
    queue: queue::Queue,
    memory: memory::Memory,
    subscriber: Option<code::cupti::Subscriber>,

    contexts: Table<ContextId, context::Context>,
    primary: ContextId,
    modules: Table<ModuleId, code::Module>,
    functions: Table<FunctionId, Rc<code::Function>>,
    libraries: Table<LibraryId, code::Library>,
    kernels: Table<KernelId, (LibraryId, std::ffi::CString)>,
    links: Table<LinkId, Vec<u8>>,
    streams: Table<StreamId, stream::Stream>,
    /// The legacy stream of each context, and the default stream of each thread in it.
    default_streams: HashMap<(ContextId, Option<ThreadId>), StreamId>,
    events: Table<EventId, Rc<stream::Event>>,
    captures: Table<CaptureId, capture::Capture>,
    graphs: Table<GraphId, graph::Graph>,
    nodes: Table<NodeId, graph::Node>,
    executables: Table<ExecutableId, graph::executable::Executable>,
}

// SAFETY: its counted references are cloned and dropped only under the one lock, and never leave it. Its raw
// pointers are the caller's, which any thread may use as far as the driver's interface is concerned.
unsafe impl Send for Driver {}

impl Driver {
    fn new() -> Self {
        let version = setting("GRAPHLAUNCH_TEST_DRIVER_VERSION", |text| {
            let (major, minor) = text.split_once('.')?;
            Some(1000 * major.parse::<u32>().ok()? + 10 * minor.parse::<u32>().ok()?)
        });
        let seed = setting("GRAPHLAUNCH_TEST_DRIVER_SEED", |text| text.parse().ok());
        Self {
            version: version.unwrap_or(CUDA_VERSION),
            is_initialised: false,
            fault: None,
            machine: Rc::new(Machine::new(memory::place_variable)),
            random: ChaCha8Rng::seed_from_u64(seed.unwrap_or(0)),
            queue: Default::default(),
            memory: Default::default(),
            subscriber: None,
            contexts: Table::default(),
            primary: ContextId::NULL,
            modules: Table::default(),
            functions: Table::default(),
            libraries: Table::default(),
            kernels: Table::default(),
            links: Table::default(),
            streams: Table::default(),
            default_streams: HashMap::new(),
            events: Table::default(),
            captures: Table::default(),
            graphs: Table::default(),
            nodes: Table::default(),
            executables: Table::default(),
        }
    }
}

/// The value of an environment variable. A wrong one ends the process, so that no test runs as the wrong driver.
fn setting<T>(name: &str, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let text = std::env::var(name).ok()?;
    Some(parse(&text).unwrap_or_else(|| panic!("{name} cannot be `{text}`")))
}
