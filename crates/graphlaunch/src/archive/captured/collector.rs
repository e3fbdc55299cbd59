//! Collects the machine code of captured kernels, so that they can be saved.

use graphlaunch_cuda::Collector;

use crate::{Error, Result};

/// Keeps the machine code of the kernels that the process loads or launches, so that
/// [captured](crate::Graph::capture) steps that use them can be [saved](crate::Graph::save).
///
/// It is needed only for modules from `cuModuleLoad` and its like, such as cudarc's, NVRTC's and Triton's.
/// Start it before they are loaded, or before a plain launch of their kernels, and keep it until the graph
/// is saved. Kernels built by nvcc, cuBLAS's and cuDNN's among them, are found without one.
///
/// It uses CUPTI, so no profiler can work while one lives. Several may live at once.
#[derive(Debug)]
#[must_use = "it collects only while it lives"]
pub struct KernelCollector {
    _collector: Collector,
}

impl KernelCollector {
    /// Starts collecting. It uses the CUPTI that the process has loaded, or else the one that
    /// `GRAPHLAUNCH_CUPTI` names, or else looks in the same places as for NVRTC.
    pub fn start() -> Result<Self> {
        graphlaunch_captured::start_collector()
            .map(|collector| Self { _collector: collector })
            .map_err(Error::captured)
    }
}
