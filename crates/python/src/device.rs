//! Devices, streams and events.

use graphlaunch::SimulatorOptions;
use graphlaunch::fronts_only::{DeviceExt, StreamExt};
use pyo3::prelude::*;

use crate::call::{Held, call};
use crate::code::Kernel;

#[pyclass(frozen, eq, module = "graphlaunch._native")]
#[derive(PartialEq)]
pub(crate) struct Device(pub graphlaunch::Device);

#[pymethods]
impl Device {
    #[new]
    fn new(py: Python<'_>, name: &str) -> PyResult<Self> {
        call(py, || graphlaunch::Device::open(name)).map(Self)
    }

    #[staticmethod]
    fn simulator(py: Python<'_>, seed: u64, threads: Option<usize>, warn: bool) -> PyResult<Self> {
        let options = SimulatorOptions::new().seed(seed).warn_of_stray_reads(warn);
        let options = threads.into_iter().fold(options, SimulatorOptions::threads);
        call(py, || graphlaunch::Device::cpu_with(options)).map(Self)
    }

    fn __str__(&self) -> String {
        self.0.to_string()
    }

    fn name(&self) -> &str {
        self.0.name()
    }

    fn fallback_reason(&self) -> Option<&str> {
        self.0.fallback_reason()
    }

    fn take_warnings(&self, py: Python<'_>) -> Vec<String> {
        py.detach(|| self.0.take_warnings())
    }

    fn interrupt(&self) {
        self.0.interrupt();
    }
}

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Stream(pub Held<graphlaunch::Stream>);

#[pymethods]
impl Stream {
    #[new]
    fn new(py: Python<'_>, device: &Device) -> PyResult<Self> {
        call(py, || device.0.stream()).map(|stream| Self(stream.into()))
    }

    #[staticmethod]
    fn borrow(py: Python<'_>, device: &Device, handle: usize, owner: Py<PyAny>) -> PyResult<Self> {
        // SAFETY: the stream's owner gave the handle, and is kept.
        let borrow = || unsafe { device.0.borrow_stream_of(handle as _, Box::new(owner)) };
        call(py, borrow).map(|stream| Self(stream.into()))
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.synchronize())
    }

    fn record(&self, py: Python<'_>, event: &Event) -> PyResult<()> {
        call(py, || self.0.record(&event.0))
    }

    fn wait(&self, py: Python<'_>, event: &Event) -> PyResult<()> {
        call(py, || self.0.wait(&event.0))
    }

    fn launch(
        &self,
        py: Python<'_>,
        kernel: &Kernel,
        blocks: u32,
        threads: u32,
        addresses: Vec<u64>,
    ) -> PyResult<()> {
        // SAFETY: the package wrote the kernel for this memory, and holds both.
        call(py, || unsafe { self.0.launch_raw(&kernel.0, blocks, threads, &addresses) })
    }

    fn handle(&self) -> Option<usize> {
        self.0.as_raw().map(|handle| handle as usize)
    }
}

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Event(pub Held<graphlaunch::Event>);

#[pymethods]
impl Event {
    #[new]
    fn new(py: Python<'_>, device: &Device) -> PyResult<Self> {
        call(py, || device.0.event()).map(|event| Self(event.into()))
    }

    fn synchronize(&self, py: Python<'_>) -> PyResult<()> {
        call(py, || self.0.synchronize())
    }

    fn handle(&self) -> Option<usize> {
        self.0.as_raw().map(|handle| handle as usize)
    }
}
