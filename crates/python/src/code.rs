//! Sources, modules and kernels.

use std::path::PathBuf;

use graphlaunch::Access;
use graphlaunch::fronts_only::{COMPILER_OPTIONS, LIFTING_PRELUDE, PRELUDE};
use pyo3::prelude::*;

use crate::call::{Held, call};
use crate::device::Device;
use crate::memory::{View, of_type};

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Source(graphlaunch::Source);

#[pymethods]
impl Source {
    /// Kernels that may call what a formula may, and are compiled as formulas are.
    #[staticmethod]
    fn generated(name: &str, text: &str) -> Self {
        let source = graphlaunch::Source::cuda(name, format!("{PRELUDE}{LIFTING_PRELUDE}{text}"));
        Self(COMPILER_OPTIONS.iter().fold(source, |source, option| source.option(*option)))
    }

    #[staticmethod]
    fn file(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        call(py, || graphlaunch::Source::file(path)).map(Self)
    }

    #[staticmethod]
    fn cuda(name: &str, text: &str) -> Self {
        Self(graphlaunch::Source::cuda(name, text))
    }

    #[staticmethod]
    fn ptx(name: &str, text: &str) -> Self {
        Self(graphlaunch::Source::ptx(name, text))
    }

    #[staticmethod]
    fn cubin(name: &str, bytes: &[u8]) -> Self {
        Self(graphlaunch::Source::cubin(name, bytes))
    }
}

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Module(Held<graphlaunch::Module>);

#[pymethods]
impl Module {
    #[new]
    fn new(
        py: Python<'_>,
        device: &Device,
        source: &Source,
        options: Vec<String>,
        instances: Vec<String>,
    ) -> PyResult<Self> {
        let source = options.into_iter().fold(source.0.clone(), graphlaunch::Source::option);
        let source = instances.into_iter().fold(source, graphlaunch::Source::instantiate);
        call(py, || device.0.load(source)).map(|module| Self(module.into()))
    }

    fn kernel(&self, py: Python<'_>, name: &str) -> PyResult<Kernel> {
        call(py, || self.0.kernel(name)).map(|kernel| Kernel(kernel.into()))
    }

    fn kernel_names(&self) -> Vec<&str> {
        self.0.kernel_names().collect()
    }

    fn variable(&self, py: Python<'_>, name: &str, ty: &str) -> PyResult<View> {
        call(py, || of_type!(ty, T => self.0.variable::<T>(name))).map(View::of)
    }
}

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Kernel(pub Held<graphlaunch::Kernel>);

#[pymethods]
impl Kernel {
    fn name(&self) -> &str {
        self.0.name()
    }

    /// Each effect is whether the kernel reads, and whether it writes.
    fn with_effects(&self, effects: Vec<(bool, bool)>) -> Self {
        let access = |effect| match effect {
            (_, false) => Access::Read,
            (false, true) => Access::Write,
            (true, true) => Access::ReadWrite,
        };
        // SAFETY: the package's documentation has its user vouch for the effects.
        Self(unsafe { self.0.with_effects(&effects.into_iter().map(access).collect::<Vec<_>>()) }.into())
    }
}
