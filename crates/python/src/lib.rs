//! The native module `graphlaunch._native`. The Python package around it gives it an idiomatic interface.

mod archive;
mod call;
mod code;
mod device;
mod dlpack;
mod entries;
mod error;
mod executable;
mod export;
mod frameworks;
mod graph;
mod guards;
mod host_code;
mod interrupt;
mod memory;
mod plan;
mod value;

use std::ffi::OsString;
use std::path::PathBuf;

use pyo3::prelude::*;

/// Runs the command-line tool. `launcher` is the program and the arguments that start it again.
#[pyfunction]
fn tool(py: Python<'_>, words: Vec<OsString>, launcher: (OsString, Vec<OsString>)) -> u8 {
    py.detach(|| graphlaunch_cli::main(&words, Some(launcher)))
}

#[pyfunction]
fn search_python_packages(folders: Vec<PathBuf>) {
    graphlaunch::fronts_only::search_python_packages(folders);
}

#[pyfunction]
fn accelerate(py: Python<'_>, skip_waits: bool) -> PyResult<()> {
    graphlaunch::fronts_only::accelerate_with(skip_waits).map_err(|error| error::exception(py, &error))
}

#[pyfunction]
fn is_forced_plain() -> bool {
    graphlaunch::fronts_only::is_forced_plain()
}

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(tool, module)?)?;
    module.add_function(wrap_pyfunction!(search_python_packages, module)?)?;
    module.add_function(wrap_pyfunction!(accelerate, module)?)?;
    module.add_function(wrap_pyfunction!(is_forced_plain, module)?)?;
    module.add_function(wrap_pyfunction!(dlpack::read_dlpack, module)?)?;
    module.add_function(wrap_pyfunction!(archive::save_graph, module)?)?;
    module.add_class::<archive::Archive>()?;
    module.add_function(wrap_pyfunction!(export::export, module)?)?;
    module.add_function(wrap_pyfunction!(export::replay_for_proof, module)?)?;
    graphlaunch::fronts_only::replay_through(export::replayer);
    frameworks::add_to(module)?;
    module.add_class::<guards::Guards>()?;
    module.add_function(wrap_pyfunction!(guards::leaves_matching, module)?)?;
    module.add_class::<code::Kernel>()?;
    module.add_class::<code::Module>()?;
    module.add_class::<code::Source>()?;
    module.add_class::<device::Device>()?;
    module.add_class::<device::Event>()?;
    module.add_class::<device::Stream>()?;
    module.add_class::<entries::Entries>()?;
    module.add_class::<executable::Cache>()?;
    module.add_class::<executable::Executable>()?;
    module.add_class::<executable::Options>()?;
    module.add_class::<executable::RunStats>()?;
    module.add_class::<export::KernelCollector>()?;
    module.add_class::<graph::Body>()?;
    module.add_class::<graph::Drawing>()?;
    module.add_class::<graph::Graph>()?;
    module.add_class::<graph::Snapshot>()?;
    module.add_class::<host_code::Code>()?;
    module.add_class::<host_code::Scope>()?;
    module.add_class::<host_code::Uses>()?;
    module.add_class::<memory::View>()?;
    module.add_class::<plan::LoadedPlan>()?;
    module.add_class::<plan::Plan>()?;
    module.add_class::<value::Argument>()?;
    module.add_class::<value::Value>()?;
    Ok(())
}
