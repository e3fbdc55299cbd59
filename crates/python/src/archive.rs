//! Archives.

use std::path::PathBuf;

use graphlaunch::SaveOptions;
use graphlaunch::fronts_only::ArchiveExt;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;

use crate::call::{Shared, call};
use crate::device::Device;
use crate::entries::Entries;
use crate::graph::Graph;
use crate::memory::View;
use crate::plan::LoadedPlan;

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Archive(Shared<graphlaunch::Archive>);

#[pymethods]
impl Archive {
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        call(py, || graphlaunch::Archive::open(path)).map(|archive| Self(archive.into()))
    }

    #[staticmethod]
    fn from_bytes(py: Python<'_>, data: PyBackedBytes) -> PyResult<Self> {
        call(py, || graphlaunch::Archive::from_bytes(data)).map(|archive| Self(archive.into()))
    }

    fn set(&self, py: Python<'_>, parameter: &str, value: &str) -> PyResult<()> {
        self.0.call(py, |archive| archive.set(parameter, value))
    }

    fn input(&self, py: Python<'_>, buffer: &str, path: PathBuf) -> PyResult<()> {
        self.0.call(py, |archive| archive.input(buffer, path))
    }

    fn check(&self, py: Python<'_>) -> PyResult<()> {
        self.0.call(py, |archive| archive.check())
    }

    fn summary(&self, py: Python<'_>) -> PyResult<String> {
        self.0.call(py, |archive| Ok(archive.to_string()))
    }

    fn load(
        &self,
        py: Python<'_>,
        device: &Device,
        contents: bool,
        save_into: Option<PathBuf>,
    ) -> PyResult<LoadedPlan> {
        let loaded = self.0.call(py, |archive| {
            let mut archive = archive.clone();
            if !contents {
                archive.skip_contents();
            }
            save_into.into_iter().for_each(|folder| archive.save_into(folder));
            // SAFETY: whoever loads an archive vouches for it, as for a shared library.
            unsafe { archive.load(&device.0) }
        });
        loaded.map(|loaded| LoadedPlan(loaded.into()))
    }

    fn reshaped_inputs(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        self.0.call(py, |archive| Ok(archive.input_warnings())).map(|[reshaped, _]| reshaped)
    }

    fn load_entries(&self, py: Python<'_>, device: &Device) -> PyResult<Entries> {
        // SAFETY: whoever loads an archive vouches for it, as for a shared library.
        let entries = self.0.call(py, |archive| unsafe { archive.load_entries(&device.0) })?;
        Ok(Entries { entries: entries.into(), device: graphlaunch::Device::clone(&device.0) })
    }
}

type Ports<'py> = Vec<(String, Bound<'py, View>)>;

#[pyfunction]
pub(crate) fn save_graph(
    py: Python<'_>,
    graph: &Graph,
    path: PathBuf,
    inputs: Ports<'_>,
    outputs: Ports<'_>,
    verify: bool,
) -> PyResult<()> {
    let options = SaveOptions::new().verify(verify);
    let options = inputs.iter().fold(options, |options, (name, view)| options.input(name, &view.get().0));
    let options = outputs.iter().fold(options, |options, (name, view)| options.output(name, &view.get().0));
    graph.0.call(py, move |graph| graph.save_with(path, &options))
}
