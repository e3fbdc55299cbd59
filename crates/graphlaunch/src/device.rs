//! GPUs and the simulator.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use graphlaunch_cuda::Gpu;
use graphlaunch_model::DeviceProfile;
use graphlaunch_runtime::{Backend, Context, lock};
use graphlaunch_sim::Simulator;

use crate::{Error, ErrorKind, Result};

/// A GPU, or the simulator. Clones, and devices opened by the same name, are the same device.
#[derive(Clone)]
pub struct Device {
    pub(crate) context: Arc<Context>,
    pub(crate) gpu: Option<(usize, Arc<Gpu>)>,
    fallback: Option<Arc<str>>,
}

/// How the simulator runs and what it lets pass.
#[derive(Clone, Debug, Default)]
pub struct SimulatorOptions(graphlaunch_sim::Options);

impl SimulatorOptions {
    /// The defaults: seed 0, every core, and a stray read is an error.
    pub fn new() -> Self {
        Self::default()
    }

    /// Seeds the order in which independent nodes and blocks run.
    #[must_use]
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.seed = seed;
        self
    }

    /// Makes a read outside a kernel's buffers a warning; see [`Device::take_warnings`].
    #[must_use]
    pub fn warn_of_stray_reads(mut self, warn: bool) -> Self {
        self.0.stray_reads_warn = warn;
        self
    }

    /// Sets the number of threads that blocks are spread over.
    #[must_use]
    pub fn threads(mut self, threads: usize) -> Self {
        self.0.threads = Some(threads.max(1));
        self
    }
}

/// The devices that have been opened, the simulator under `None`. Like the CUDA runtime's contexts,
/// they stay open: opening one takes a third of a second.
static OPENED: Mutex<BTreeMap<Option<usize>, Device>> = Mutex::new(BTreeMap::new());

impl Device {
    /// The first GPU if there is one, else the simulator; [`Self::fallback_reason`] then says why.
    pub fn auto() -> Result<Self> {
        match Self::cuda(0) {
            Err(error) if error.kind() == ErrorKind::Unavailable => {
                Ok(Self { fallback: Some(error.to_string().into()), ..Self::cpu()? })
            }
            result => result,
        }
    }

    /// The GPU with this number. Its launch costs are measured on first use, and cached on disk.
    pub fn cuda(ordinal: usize) -> Result<Self> {
        Self::shared(Some(ordinal), || {
            let gpu = Arc::new(Gpu::open(ordinal).map_err(Error::backend)?);
            Self::over(gpu.clone(), Some((ordinal, gpu)))
        })
    }

    /// The simulator, which runs the same graphs on the CPU and checks every access.
    pub fn cpu() -> Result<Self> {
        Self::shared(None, || Self::cpu_with(SimulatorOptions::new()))
    }

    /// A new simulator, apart from all others.
    pub fn cpu_with(options: SimulatorOptions) -> Result<Self> {
        Self::over(Arc::new(Simulator::new(options.0)), None)
    }

    /// The device called `auto`, `cpu`, `cuda` or `cuda:N`.
    pub fn open(name: &str) -> Result<Self> {
        match (name, name.strip_prefix("cuda:").and_then(|ordinal| ordinal.parse().ok())) {
            ("auto", _) => Self::auto(),
            ("cpu", _) => Self::cpu(),
            ("cuda", _) => Self::cuda(0),
            (_, Some(ordinal)) => Self::cuda(ordinal),
            _ => Err(Error::input(format!(
                "there is no device `{name}`; choose from `auto`, `cpu`, `cuda` and `cuda:N`"
            ))),
        }
    }

    fn shared(key: Option<usize>, open: impl FnOnce() -> Result<Self>) -> Result<Self> {
        let mut opened = lock(&OPENED);
        let device = opened.get(&key).cloned().map_or_else(open, Ok)?;
        Ok(opened.entry(key).or_insert(device).clone())
    }

    pub(crate) fn over(backend: Arc<dyn Backend>, gpu: Option<(usize, Arc<Gpu>)>) -> Result<Self> {
        // The stand-in for the driver only queues plain launches, so they would seem nearly free.
        let (cache, may_measure) = (graphlaunch_nvrtc::cache_dir(), !graphlaunch_accelerate::is_loaded());
        let context = Context::open(backend, cache.as_deref(), may_measure).map_err(Error::backend)?;
        Ok(Self { context: Arc::new(context), gpu, fallback: None })
    }

    /// The product name, such as `NVIDIA H100 80GB HBM3`.
    pub fn name(&self) -> &str {
        &self.profile().name
    }

    /// Whether this is the simulator, whose timings say nothing about a GPU.
    pub fn is_simulator(&self) -> bool {
        self.profile().simulated
    }

    /// Why [`Self::auto`] took the simulator, if it did.
    pub fn fallback_reason(&self) -> Option<&str> {
        self.fallback.as_deref()
    }

    /// Takes the warnings that the simulator has gathered since the last call.
    pub fn take_warnings(&self) -> Vec<String> {
        self.backend().take_warnings()
    }

    /// Stops a simulated kernel that is running on another thread, such as one that never ends. A GPU's kernels
    /// cannot be stopped.
    pub fn interrupt(&self) {
        self.backend().interrupt();
    }

    pub(crate) fn backend(&self) -> &dyn Backend {
        &**self.context.backend()
    }

    /// The GPU, which `what` needs.
    pub(crate) fn gpu(&self, what: &str) -> Result<&Gpu> {
        self.gpu
            .as_ref()
            .map(|(_, gpu)| &**gpu)
            .ok_or_else(|| Error::input(format!("the simulator cannot use {what}")))
    }

    pub(crate) fn profile(&self) -> &DeviceProfile {
        self.context.profile()
    }

    /// An error unless `owner`, the device of `what`, is this one.
    pub(crate) fn check_owns(&self, owner: &Self, what: impl fmt::Display) -> Result<()> {
        if self == owner {
            return Ok(());
        }
        Err(Error::input(format!(
            "{what} belongs to another device ({owner}) than the graph ({self}); make it on the graph's device"
        )))
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.context, &other.context)
    }
}

impl Eq for Device {}

/// The name that [`Device::open`] takes: `cpu` or `cuda:N`.
impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.gpu {
            Some((ordinal, _)) => write!(f, "cuda:{ordinal}"),
            None => f.write_str("cpu"),
        }
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Device({self}, {})", self.name())
    }
}
