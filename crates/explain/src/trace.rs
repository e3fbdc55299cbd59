//! A trace as plain data, whoever recorded it.

use foldhash::HashMap;
use serde::Deserialize;

use crate::ranges::Ranges;
use crate::span::Span;

/// What a program did on its GPUs, and the CUDA calls that it made.
#[derive(Debug, Default)]
pub struct Trace {
    /// Readable names, which `name` fields index.
    pub(crate) names: Vec<String>,
    /// In order of process, device and start.
    pub(crate) works: Vec<Work>,
    /// In order of process, thread and start.
    pub(crate) calls: Vec<Call>,
    pub(crate) ranges: Ranges,
    /// With its process, each time that a kernel or its module was loaded on first use.
    pub(crate) loads: Vec<(u32, Span)>,
    /// With its process, each time that the profiler held the program up.
    pub(crate) profiler_stalls: Vec<(u32, Span)>,
    /// By process and stream.
    pub(crate) streams: HashMap<(u32, u32), StreamKind>,
    pub(crate) devices: Vec<Device>,
    pub(crate) driver_version: Option<u32>,
    pub(crate) runtime_version: Option<u32>,
    /// What graphlaunch's tracer adds. Other traces have none.
    pub(crate) recorder: Option<Recorder>,
    pub(crate) profiler: Profiler,
    /// Whether the program is known to be in Python.
    pub(crate) is_python: bool,
    /// The command that was traced, as a shell would take it. No file holds it.
    pub(crate) command: Option<String>,
    /// Whether the profiler read hardware counters, which it does instead of timing the GPU's work.
    pub(crate) has_counters: bool,
    /// Whether a replay of a graph is one work, and its nodes are missing.
    pub(crate) has_whole_graphs: bool,
    /// Whether the file ends early.
    pub(crate) truncated: bool,
    /// The CUDA events that had no usable time.
    pub(crate) unreadable: usize,
}

/// Who recorded a trace.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profiler {
    Graphlaunch,
    /// Or anything else that writes its kind of JSON.
    #[default]
    PyTorch,
    Nsight,
}

/// A kernel, a copy or a fill.
#[derive(Clone, Debug)]
pub struct Work {
    pub span: Span,
    pub name: u32,
    pub process: u32,
    pub device: u32,
    pub stream: u32,
    pub correlation: Option<u64>,
    /// The call that launched it.
    pub call: Option<usize>,
    pub in_graph: bool,
    /// Its graph's number, or 0 if it has none or the trace does not say.
    pub graph: u32,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Kernel(Shape),
    Copy { route: Route, pageable: bool, bytes: u64 },
    Fill,
}

/// A kernel's launch. What the trace does not tell is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Shape {
    pub blocks: u64,
    pub threads: u32,
    pub registers: u32,
    pub shared: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Upload,
    Download,
    Other,
}

impl Work {
    pub fn shape(&self) -> Option<Shape> {
        match self.kind {
            Kind::Kernel(shape) => Some(shape),
            _ => None,
        }
    }

    pub fn is_kernel(&self) -> bool {
        self.shape().is_some()
    }
}

/// A call of the CUDA runtime or driver.
#[derive(Clone, Debug)]
pub struct Call {
    pub span: Span,
    pub name: u32,
    pub process: u32,
    pub thread: u32,
    pub correlation: Option<u64>,
    pub role: Role,
    /// The first work that it launched.
    pub work: Option<usize>,
}

/// What a call can mean for the GPU's waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Synchronize,
    /// A copy that the host waits for.
    BlockingCopy,
    /// Allocating, freeing or pinning.
    Memory,
    Instantiate,
    GraphLaunch,
    /// Makes a stream wait for an event.
    WaitEvent,
    KernelLaunch,
    Other,
}

impl Role {
    pub fn of(name: &str) -> Self {
        let name = ["cuda", "cu", "hip"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| name.starts_with(prefix));
        match name {
            _ if name.contains("Synchronize") => Self::Synchronize,
            _ if name.contains("Async") => Self::Other,
            _ if starts(&["Memcpy"]) => Self::BlockingCopy,
            _ if starts(&["Malloc", "Free", "MemAlloc", "MemFree"]) => Self::Memory,
            _ if starts(&["HostAlloc", "HostRegister", "HostUnregister"]) => Self::Memory,
            _ if starts(&["MemHostAlloc", "MemHostRegister", "MemHostUnregister"]) => Self::Memory,
            _ if starts(&["GraphInstantiate"]) => Self::Instantiate,
            _ if starts(&["GraphLaunch"]) => Self::GraphLaunch,
            _ if starts(&["StreamWaitEvent"]) => Self::WaitEvent,
            _ if name.contains("Launch") && name.contains("Kernel") => Self::KernelLaunch,
            _ => Self::Other,
        }
    }
}

/// The kinds of stream that synchronise with each other implicitly.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StreamKind {
    LegacyDefault,
    Blocking,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Device {
    pub id: u32,
    pub name: String,
    pub compute_major: u8,
    pub compute_minor: u8,
    pub num_sms: u32,
}

/// The `graphlaunch` key of a trace. It is a stored format: see `docs/explain.md`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Recorder {
    pub processes: usize,
    pub cut_short: usize,
    pub dropped: usize,
    pub unfinished: usize,
    pub signal: Option<i32>,
    pub problems: Vec<String>,
    pub python: bool,
    pub calibration: Option<Calibration>,
}

/// Costs on the machine that was traced. Most are those of [`graphlaunch_model::LaunchCosts`].
#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Calibration {
    pub plain_launch: f64,
    /// `plain_launch` under the tracer.
    pub traced_launch: f64,
    /// How long the calibration's small kernel lasts in a trace.
    pub traced_kernel: f64,
    pub plain_kernel: f64,
    pub node: f64,
    pub replay_launch: f64,
    pub replay_gap: f64,
    pub create_graph: f64,
    pub create_node: f64,
}

impl Calibration {
    /// Round figures from an H100, for traces that bring none.
    pub const TYPICAL: Self = Self {
        plain_launch: 3.7,
        traced_launch: 5.3,
        traced_kernel: 0.86,
        plain_kernel: 1.9,
        node: 0.96,
        replay_launch: 1.8,
        replay_gap: 1.0,
        create_graph: 8.0,
        create_node: 2.9,
    };

    /// The host time that tracing adds to a launch.
    pub fn tracing(&self) -> f64 {
        (self.traced_launch - self.plain_launch).max(0.0)
    }

    /// The device time between two kernels of a full stream that a graph saves.
    pub fn stream_gap(&self) -> f64 {
        (self.plain_kernel - self.node).max(0.0)
    }
}

impl Trace {
    /// Says which command was traced, so that remedies can repeat it.
    pub fn set_command(&mut self, command: String) {
        self.command = Some(command);
    }

    /// Whether it is from an AMD GPU, whose calls PyTorch files under CUDA's categories.
    pub(crate) fn is_rocm(&self) -> bool {
        self.calls.first().is_some_and(|call| self.name(call.name).starts_with("hip"))
    }

    pub(crate) fn name(&self, index: u32) -> &str {
        &self.names[index as usize]
    }

    pub(crate) fn calibration(&self) -> Option<Calibration> {
        let plausible = |c: &Calibration| {
            [c.plain_launch, c.traced_launch, c.traced_kernel, c.plain_kernel, c.node, c.replay_launch]
                .iter()
                .all(|cost| (0.05..1e4).contains(cost))
        };
        self.recorder.as_ref()?.calibration.filter(plausible)
    }

    /// Sorts the events, and ties each work to the call that launched it.
    pub(crate) fn link(&mut self) {
        self.works.sort_by(|a, b| {
            (a.process, a.device).cmp(&(b.process, b.device)).then(a.span.start.total_cmp(&b.span.start))
        });
        self.calls.sort_by(|a, b| {
            (a.process, a.thread).cmp(&(b.process, b.thread)).then(a.span.start.total_cmp(&b.span.start))
        });
        self.ranges.link();
        // Backwards, so that a runtime call wins over the driver call inside it.
        let by_correlation: HashMap<_, _> = (self.calls.iter().enumerate().rev())
            .filter_map(|(index, call)| Some(((call.process, call.correlation?), index)))
            .collect();
        for (index, work) in self.works.iter_mut().enumerate() {
            work.call = work.correlation.and_then(|id| by_correlation.get(&(work.process, id)).copied());
            if let Some(call) = work.call.map(|call| &mut self.calls[call]) {
                call.work.get_or_insert(index);
                work.in_graph |= call.role == Role::GraphLaunch;
            }
        }
    }
}
