//! Saving captured graphs: collecting their code, PyTorch's export, and the process that proves a file.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Mutex;

use graphlaunch::Result;
use graphlaunch::fronts_only::{Export, ExportedGraph, Port, Usage, input_error};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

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
/// An entry's name, a `CUgraph`, its inputs with their examples, and its outputs.
type Graph = (Option<String>, usize, Vec<(Array, PyBackedBytes)>, Vec<Array>);
/// The first address, the number of bytes, their use, what to call them, and whether they are constant.
type Memory = (u64, u64, String, String, bool);

#[pyfunction]
pub(crate) fn export(
    py: Python<'_>,
    device: &Device,
    graphs: Vec<Graph>,
    memory: Vec<Memory>,
    path: PathBuf,
    verify: bool,
) -> PyResult<()> {
    let port = |(name, address, ty, shape): Array| Ok(Port { name, address, ty: ty.parse()?, shape });
    let exported = |(entry, graph, inputs, outputs): Graph| {
        let inputs = inputs.into_iter().map(|(array, example)| Ok((port(array)?, example.to_vec())));
        let outputs = outputs.into_iter().map(port).collect::<Result<_>>()?;
        Ok(ExportedGraph { entry, graph, inputs: inputs.collect::<Result<_>>()?, outputs })
    };
    let region = |(start, bytes, usage, label, is_constant): Memory| {
        let usage = match &*usage {
            "numbers" | "bytes" => Usage::Data { may_hold_addresses: usage == "bytes", is_constant },
            "scratch" => Usage::Scratch,
            "free" => Usage::Free,
            _ => return Err(input_error(format!("memory has no use `{usage}`"))),
        };
        Ok((start..start + bytes, usage, label))
    };
    call(py, || {
        let graphs = graphs.into_iter().map(exported).collect::<Result<_>>()?;
        let memory = memory.into_iter().map(region).collect::<Result<_>>()?;
        // SAFETY: the package holds PyTorch's graphs and tensors for this call, and has waited for their work.
        unsafe { Export { graphs, memory, verify }.save(&device.0, &path) }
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
