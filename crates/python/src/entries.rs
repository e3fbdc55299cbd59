//! An archive's entries on a device.

use graphlaunch::fronts_only::{CallExt, EntriesExt};
use graphlaunch::{Call, Graph, Mode, Options};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::call::{Shared, call};
use crate::interrupt::watching;
use crate::memory::View;

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Entries {
    pub entries: Shared<graphlaunch::Entries>,
    pub device: graphlaunch::Device,
}

/// A name, an element type, a shape and the elements.
type HostArray = (String, String, Vec<usize>, PyBackedBytes);
/// The outputs by name, and the warnings.
type Results = (Vec<(String, View)>, Vec<String>);

#[pymethods]
impl Entries {
    fn names(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.entries.call(py, |entries| Ok(entries.names().map(Into::into).collect()))
    }

    /// The element types that the graph for these shapes has for those inputs.
    fn input_types(
        &self,
        py: Python<'_>,
        entry: &str,
        shapes: Vec<(String, Vec<usize>)>,
    ) -> PyResult<Vec<String>> {
        self.entries.call(py, |entries| {
            let call = shapes
                .iter()
                .fold(Call::new(entry), |call, (name, shape)| call.input_shape(name, shape.clone()));
            let plan = entries.plan_of(&call)?;
            shapes.iter().map(|(name, _)| Ok(plan.buffer(name)?.element_type().to_string())).collect()
        })
    }

    fn call(
        &self,
        py: Python<'_>,
        entry: &str,
        on_host: Vec<HostArray>,
        on_device: Vec<(String, Bound<'_, View>)>,
    ) -> PyResult<Results> {
        let call = on_device
            .iter()
            .fold(Call::new(entry), |call, (name, view)| call.input_view(name, &view.get().0));
        self.entries.call(py, |entries| {
            let call = on_host.iter().try_fold(call, |call, (name, ty, shape, bytes)| {
                Ok::<_, graphlaunch::Error>(call.input_bytes(name, ty.parse()?, shape.clone(), bytes))
            })?;
            let outputs = watching(&self.device, || entries.call(&call))?;
            let views = outputs.buffers().map(|(name, buffer)| (name.into(), View::of(buffer.clone())));
            Ok((views.collect(), outputs.warnings().into()))
        })
    }

    /// Copies the first of each pair to the second, and waits.
    fn copy(&self, py: Python<'_>, pairs: Vec<[Bound<'_, View>; 2]>) -> PyResult<()> {
        let pairs: Vec<_> = pairs.iter().map(|pair| pair.each_ref().map(|view| &*view.get().0)).collect();
        call(py, || {
            let mut copies = Graph::new(&self.device);
            pairs.iter().try_for_each(|[from, to]| copies.copy(from, to))?;
            copies.compile_with(&Options::new().mode(Mode::Plain))?.run().map(drop)
        })
    }

    fn reset(&self, py: Python<'_>) -> PyResult<()> {
        self.entries.call(py, graphlaunch::Entries::reset)
    }
}
