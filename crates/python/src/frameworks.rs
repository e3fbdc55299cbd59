//! The driver calls that the package makes beside PyTorch and CuPy. None is on a path that a replay waits for.
//!
//! This module is private to the package, which passes only handles and addresses that it holds.

use graphlaunch::fronts_only::{backend_error, frameworks};
use pyo3::prelude::*;

use crate::call::call;

/// A thread's rules of capture, as [`exchange_capture_mode`] gives them.
#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct CaptureMode(frameworks::CaptureMode);

#[pymethods]
impl CaptureMode {
    #[staticmethod]
    fn relaxed() -> Self {
        Self(frameworks::CaptureMode::RELAXED)
    }
}

#[pyfunction]
fn exchange_capture_mode(py: Python<'_>, mode: &CaptureMode) -> PyResult<CaptureMode> {
    call(py, || frameworks::exchange_capture_mode(mode.0).map(CaptureMode).map_err(backend_error))
}

#[pyfunction]
fn device_of(py: Python<'_>, address: u64) -> PyResult<Option<usize>> {
    call(py, || frameworks::device_of(address).map_err(backend_error))
}

#[pyfunction]
fn blocking_stream(py: Python<'_>, ordinal: i32) -> PyResult<usize> {
    call(py, || frameworks::blocking_stream(ordinal).map_err(backend_error))
}

#[pyfunction]
fn capture_status(py: Python<'_>, stream: usize) -> PyResult<Option<u32>> {
    // SAFETY: the package holds the stream.
    call(py, || unsafe { frameworks::capture_status(stream) }.map_err(backend_error))
}

#[pyfunction]
fn begin_capture(py: Python<'_>, stream: usize) -> PyResult<()> {
    // SAFETY: the stream is from `blocking_stream`, so it is never destroyed.
    call(py, || unsafe { frameworks::begin_capture(stream) }.map_err(backend_error))
}

#[pyfunction]
fn end_capture(py: Python<'_>, stream: usize) -> PyResult<Option<usize>> {
    // SAFETY: the stream is from `blocking_stream`, so it is never destroyed.
    call(py, || unsafe { frameworks::end_capture(stream) }.map_err(backend_error))
}

#[pyfunction]
fn node_count(py: Python<'_>, graph: usize) -> PyResult<usize> {
    // SAFETY: the package holds the graph, or PyTorch's object that owns it.
    call(py, || unsafe { frameworks::node_count(graph) }.map_err(backend_error))
}

#[pyfunction]
fn destroy_graph(py: Python<'_>, graph: Option<usize>) -> PyResult<()> {
    let Some(graph) = graph else { return Ok(()) };
    // SAFETY: the graph is from `end_capture`, and the package destroys it once.
    call(py, || unsafe { frameworks::destroy_graph(graph) }.map_err(backend_error))
}

#[pyfunction]
fn queue_copy(py: Python<'_>, to: u64, source: u64, size: usize, stream: usize) -> PyResult<()> {
    // SAFETY: the stream is never destroyed, and the package holds both arrays for as long as their copy can run.
    call(py, || unsafe { frameworks::copy(to, source, size, stream) }.map_err(backend_error))
}

pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<CaptureMode>()?;
    module.add_function(wrap_pyfunction!(exchange_capture_mode, module)?)?;
    module.add_function(wrap_pyfunction!(device_of, module)?)?;
    module.add_function(wrap_pyfunction!(blocking_stream, module)?)?;
    module.add_function(wrap_pyfunction!(capture_status, module)?)?;
    module.add_function(wrap_pyfunction!(begin_capture, module)?)?;
    module.add_function(wrap_pyfunction!(end_capture, module)?)?;
    module.add_function(wrap_pyfunction!(node_count, module)?)?;
    module.add_function(wrap_pyfunction!(destroy_graph, module)?)?;
    module.add_function(wrap_pyfunction!(queue_copy, module)?)
}
