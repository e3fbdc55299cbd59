//! The driver calls that the package makes beside PyTorch and CuPy.
//!
//! This module is private to the package, which passes only handles and addresses that it holds.

use graphlaunch::fronts_only::{backend_error, frameworks};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyList};

use crate::call::{Held, Shared, call};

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
fn new_stream(py: Python<'_>, ordinal: i32, is_blocking: bool) -> PyResult<usize> {
    call(py, || frameworks::new_stream(ordinal, is_blocking).map_err(backend_error))
}

#[pyfunction]
fn capture_status(py: Python<'_>, stream: usize) -> PyResult<Option<u32>> {
    // SAFETY: the package holds the stream.
    call(py, || unsafe { frameworks::capture_status(stream) }.map_err(backend_error))
}

#[pyfunction]
fn begin_capture(py: Python<'_>, stream: usize) -> PyResult<()> {
    // SAFETY: the stream is from `new_stream`, so it is never destroyed.
    call(py, || unsafe { frameworks::begin_capture(stream) }.map_err(backend_error))
}

#[pyfunction]
fn end_capture(py: Python<'_>, stream: usize) -> PyResult<Option<usize>> {
    // SAFETY: the stream is from `new_stream`, so it is never destroyed.
    call(py, || unsafe { frameworks::end_capture(stream) }.map_err(backend_error))
}

#[pyfunction]
fn destroy_graph(py: Python<'_>, graph: Option<usize>) -> PyResult<()> {
    let Some(graph) = graph else { return Ok(()) };
    // SAFETY: the graph is from `end_capture`, and the package destroys it once.
    call(py, || unsafe { frameworks::destroy_graph(graph) }.map_err(backend_error))
}

/// A GPU's primary context.
#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Primary(Held<frameworks::Primary>);

/// A node's name, its shape, its arguments, and whether a replay could repeat it.
type Node<'py> = (String, String, Vec<Bound<'py, PyBytes>>, bool);

#[pymethods]
impl Primary {
    #[new]
    fn new(py: Python<'_>, ordinal: i32) -> PyResult<Self> {
        call(py, || frameworks::Primary::new(ordinal).map_err(backend_error)).map(|own| Self(own.into()))
    }

    fn captured_so_far(&self, py: Python<'_>, stream: usize) -> PyResult<usize> {
        // SAFETY: the stream is from `new_stream`, so it is never destroyed.
        call(py, || unsafe { self.0.captured_so_far(stream) }.map_err(backend_error))
    }

    fn read<'py>(&self, py: Python<'py>, graph: usize) -> PyResult<Vec<Node<'py>>> {
        // SAFETY: the package holds the graph, or PyTorch's object that owns it.
        let nodes = call(py, || unsafe { self.0.read(graph) }.map_err(backend_error))?;
        let convert = |node: frameworks::Node| {
            let arguments = node.arguments.iter().map(|argument| PyBytes::new(py, argument)).collect();
            (node.name, node.shape, arguments, node.is_repeatable)
        };
        Ok(nodes.into_iter().map(convert).collect())
    }

    fn append_nodes(
        &self,
        py: Python<'_>,
        graph: usize,
        first: usize,
        end: usize,
        stream: usize,
    ) -> PyResult<()> {
        // SAFETY: the stream is from `new_stream`, and a recording holds its first graphs for as long as its others.
        call(py, || unsafe { self.0.append_nodes(graph, first..end, stream) }.map_err(backend_error))
    }

    fn instantiate(&self, py: Python<'_>, graph: usize) -> PyResult<Replayable> {
        // SAFETY: the package holds the graph, or PyTorch's object that owns it.
        call(py, || unsafe { self.0.instantiate(graph) }.map_err(backend_error))
            .map(|own| Replayable(own.into()))
    }

    fn framed(&self, py: Python<'_>, graph: usize, has_before: bool, has_after: bool) -> PyResult<Framed> {
        call(py, || {
            // SAFETY: the package holds the graph, or PyTorch's object that owns it.
            unsafe { frameworks::Framed::new(&self.0, graph, has_before, has_after) }.map_err(backend_error)
        })
        .map(|own| Framed(own.into()))
    }

    fn queue_moves(&self, py: Python<'_>, moves: Moves, stream: usize) -> PyResult<()> {
        // SAFETY: the package holds the stream, and the arrays' memory is freed in that stream's order.
        call(py, || unsafe { self.0.queue_moves(&moves.0, stream) }.map_err(backend_error))
    }

    fn upload(&self, py: Python<'_>, to: u64, bytes: &[u8], stream: usize) -> PyResult<()> {
        // SAFETY: as for `queue_moves`.
        call(py, || unsafe { self.0.upload(to, bytes, stream) }.map_err(backend_error))
    }

    fn download<'py>(
        &self,
        py: Python<'py>,
        source: u64,
        size: usize,
        stream: usize,
    ) -> PyResult<Bound<'py, PyBytes>> {
        // SAFETY: the package holds the stream and the array.
        let bytes = call(py, || unsafe { self.0.download(source, size, stream) }.map_err(backend_error))?;
        Ok(PyBytes::new(py, &bytes))
    }
}

/// From a list in which each is a target, a source and a size, or else a target and whole words of bytes.
struct Moves(Vec<frameworks::Move>);

impl FromPyObject<'_, '_> for Moves {
    type Error = PyErr;

    fn extract(list: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        let mut moves = Vec::new();
        for one in list.cast::<PyList>()?.iter() {
            if one.len()? == 3 {
                let (to, from, bytes) = one.extract()?;
                moves.extend(frameworks::Move::copy(to, from, bytes));
            } else {
                let (to, bytes): (u64, Bound<'_, PyBytes>) = one.extract()?;
                moves.extend(frameworks::Move::stores(to, bytes.as_bytes().as_chunks().0));
            }
        }
        Ok(Self(moves))
    }
}

/// An instantiated graph.
#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Replayable(Shared<frameworks::Replayable>);

#[pymethods]
impl Replayable {
    fn launch(&self, py: Python<'_>, stream: usize) -> PyResult<()> {
        // SAFETY: the package holds the stream, and all the memory that the graph uses.
        self.0.call(py, |own| unsafe { own.launch(stream) }.map_err(backend_error))
    }
}

/// An instantiated graph with moves before and after its work.
#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Framed(Shared<frameworks::Framed>);

#[pymethods]
impl Framed {
    fn launch(&self, py: Python<'_>, before: Moves, after: Moves, stream: usize) -> PyResult<()> {
        // SAFETY: as for `Replayable::launch` and `Primary::queue_moves`.
        self.0.call(py, |own| unsafe { own.launch(&before.0, &after.0, stream) }.map_err(backend_error))
    }
}

pub(crate) fn add_to(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<CaptureMode>()?;
    module.add_class::<Framed>()?;
    module.add_class::<Primary>()?;
    module.add_class::<Replayable>()?;
    module.add_function(wrap_pyfunction!(exchange_capture_mode, module)?)?;
    module.add_function(wrap_pyfunction!(device_of, module)?)?;
    module.add_function(wrap_pyfunction!(new_stream, module)?)?;
    module.add_function(wrap_pyfunction!(capture_status, module)?)?;
    module.add_function(wrap_pyfunction!(begin_capture, module)?)?;
    module.add_function(wrap_pyfunction!(end_capture, module)?)?;
    module.add_function(wrap_pyfunction!(destroy_graph, module)?)
}
