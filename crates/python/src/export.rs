//! Saving captured graphs: collecting their code, PyTorch's export, and the process that proves a file.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use graphlaunch::fronts_only::{Export, Port, Usage, input_error};
use pyo3::prelude::*;

use crate::call::{call, lock};
use crate::device::Device;

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct KernelCollector(Mutex<Option<graphlaunch::KernelCollector>>);

#[pymethods]
impl KernelCollector {
    #[new]
    fn new(py: Python<'_>) -> PyResult<Self> {
        call(py, graphlaunch::KernelCollector::start).map(|collector| Self(Mutex::new(Some(collector))))
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(lock(&self.0).take()));
    }
}

/// A name, an address, an element type and a shape.
type Array = (String, u64, String, Vec<usize>);
/// The first address, the number of bytes, their use, and what to call them.
type Memory = (u64, u64, String, String);

#[pyfunction]
pub(crate) fn export(
    py: Python<'_>,
    device: &Device,
    graph: usize,
    ports: [Vec<Array>; 2],
    memory: Vec<Memory>,
    path: PathBuf,
    verify: bool,
) -> PyResult<()> {
    let port = |(name, address, ty, shape): Array| Ok(Port { name, address, ty: ty.parse()?, shape });
    let region = |(start, bytes, usage, label): Memory| {
        let usage = match &*usage {
            "numbers" => Usage::Numbers,
            "bytes" => Usage::Bytes,
            "scratch" => Usage::Scratch,
            "free" => Usage::Free,
            _ => return Err(input_error(format!("memory has no use `{usage}`"))),
        };
        Ok((start..start + bytes, usage, label))
    };
    call(py, || {
        let [inputs, outputs] =
            ports.map(|arrays| arrays.into_iter().map(port).collect::<graphlaunch::Result<_>>());
        let memory = memory.into_iter().map(region).collect::<graphlaunch::Result<_>>()?;
        // SAFETY: the package holds PyTorch's graph and tensors for this call, and has waited for their work.
        unsafe { Export { graph, inputs: inputs?, outputs: outputs?, memory, verify }.save(&device.0, &path) }
    })
}

#[pyfunction]
pub(crate) fn replay_for_proof(py: Python<'_>) {
    py.detach(|| graphlaunch::fronts_only::replay_for_proof());
}

/// An interpreter that finds the same package, and calls [`replay_for_proof`].
pub(crate) fn replayer() -> Command {
    const PROGRAM: &str =
        "import sys; sys.path[:] = sys.argv[1:]; from graphlaunch import _native; _native.replay_for_proof()";
    let describe = |py: Python<'_>| -> PyResult<(OsString, Vec<OsString>)> {
        let sys = py.import("sys")?;
        let folders = sys.getattr("path")?.try_iter()?.filter_map(|folder| folder.ok()?.extract().ok());
        Ok((sys.getattr("executable")?.extract()?, folders.collect()))
    };
    // An interpreter that does not know its own program gets a command that fails to start, and says so.
    let (program, folders) = Python::try_attach(|py| describe(py).ok()).flatten().unwrap_or_default();
    let mut command = Command::new(program);
    command.args(["-c", PROGRAM]).args(folders);
    command
}
