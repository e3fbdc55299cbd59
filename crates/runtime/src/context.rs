//! What all the graphs of one device share.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use graphlaunch_compiler::{builtin_ptx, builtin_symbol, builtins};
use graphlaunch_ir::Builtin;
use graphlaunch_model::{DeviceProfile, LaunchCosts};

use crate::backend::{Backend, Function, Image, Result, Stream};
use crate::calibrate;
use crate::ordering::Ordering;

/// A back end with its calibration, built-in kernels and queued runs.
pub struct Context {
    backend: Arc<dyn Backend>,
    costs: LaunchCosts,
    builtins: HashMap<(Builtin, u8), Arc<dyn Function>>,
    stream: Arc<dyn Stream>,
    pub(crate) ordering: Ordering,
}

impl Context {
    /// Prepares `backend`, so that no later call pays a first-use cost. A GPU's launch costs are read
    /// from `cache`, or else, if it `may_measure`, measured and stored there.
    pub fn open(backend: Arc<dyn Backend>, cache: Option<&Path>, may_measure: bool) -> Result<Self> {
        let module = backend.load("the built-in kernels", Image::Ptx(&builtin_ptx(backend.profile())))?;
        let load = |(builtin, width)| {
            Ok(((builtin, width), module.clone().function(&builtin_symbol(builtin, width))?))
        };
        let builtins = builtins().map(load).collect::<Result<_>>()?;
        let stream = backend.stream()?.into();
        let mut context =
            Self { backend, costs: LaunchCosts::H100, builtins, stream, ordering: Ordering::default() };
        if !context.profile().simulated {
            context.costs = calibrate::cached(&context, cache, may_measure)?;
        }
        graphlaunch_log::debug!("opened {}, with {:?}", context.profile().name, context.costs);
        Ok(context)
    }

    /// Measures the launch costs again and stores them in `cache`, for contexts opened later.
    pub fn recalibrate(&self, cache: Option<&Path>) -> Result<LaunchCosts> {
        if self.profile().simulated { Ok(self.costs.clone()) } else { calibrate::fresh(self, cache) }
    }

    /// The back end.
    pub fn backend(&self) -> &Arc<dyn Backend> {
        &self.backend
    }

    /// What the device is.
    pub fn profile(&self) -> &DeviceProfile {
        self.backend.profile()
    }

    /// What launching costs on it.
    pub fn costs(&self) -> &LaunchCosts {
        &self.costs
    }

    /// The stream of blocking runs.
    pub fn stream(&self) -> &Arc<dyn Stream> {
        &self.stream
    }

    pub(crate) fn builtin(&self, builtin: Builtin, width: u8) -> &Arc<dyn Function> {
        &self.builtins[&(builtin, width)]
    }

    /// Calls `access`, which reads or writes `range` from the host, when no run conflicts with that.
    pub fn with_memory<T>(&self, range: &Range<u64>, writes: bool, access: impl FnOnce() -> T) -> Result<T> {
        self.ordering.with_memory(range, writes, access)
    }

    /// Waits for all work on `stream`, and forgets the runs that were queued there.
    pub fn synchronize(&self, stream: &Arc<dyn Stream>) -> Result<()> {
        self.ordering.wait_for_stream(stream)
    }
}
