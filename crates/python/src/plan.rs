//! Plans.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::call::{Held, Shared, call};
use crate::device::Device;
use crate::graph::Graph;
use crate::memory::View;

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Plan(Shared<graphlaunch::Plan>);

#[pymethods]
impl Plan {
    #[staticmethod]
    fn open(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        call(py, || graphlaunch::Plan::open(path)).map(|plan| Self(plan.into()))
    }

    #[staticmethod]
    fn parse(py: Python<'_>, text: &str, name: &str, directory: PathBuf) -> PyResult<Self> {
        call(py, || graphlaunch::Plan::parse(text, name, directory)).map(|plan| Self(plan.into()))
    }

    fn set(&self, py: Python<'_>, constant: &str, value: &str) -> PyResult<()> {
        self.0.call(py, |plan| plan.set(constant, value))
    }

    fn keep_as_parameter(&self, py: Python<'_>, constant: &str) -> PyResult<()> {
        self.0.call(py, |plan| plan.keep_as_parameter(constant))
    }

    fn input(&self, py: Python<'_>, buffer: &str, path: PathBuf) -> PyResult<()> {
        self.0.call(py, |plan| plan.input(buffer, path))
    }

    fn check(&self, py: Python<'_>) -> PyResult<()> {
        self.0.call(py, |plan| plan.check())
    }

    fn load(&self, py: Python<'_>, device: &Device, contents: bool) -> PyResult<LoadedPlan> {
        let loaded = self.0.call(py, |plan| {
            let mut plan = plan.clone();
            if !contents {
                plan.skip_contents();
            }
            // SAFETY: whoever loads a plan vouches for it, as for any program.
            unsafe { plan.load(&device.0) }
        });
        loaded.map(|loaded| LoadedPlan(loaded.into()))
    }
}

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct LoadedPlan(pub Held<graphlaunch::LoadedPlan>);

#[pymethods]
impl LoadedPlan {
    fn graph(&self) -> Graph {
        Graph(self.0.graph().clone().into())
    }

    fn names(&self) -> Vec<&str> {
        self.0.buffers().map(|(name, _)| name).collect()
    }

    fn inputs(&self) -> Vec<&str> {
        self.0.inputs().collect()
    }

    fn outputs(&self) -> Vec<&str> {
        self.0.outputs().collect()
    }

    fn parameters(&self) -> Vec<&str> {
        self.0.parameters().collect()
    }

    fn save(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        call(py, || self.0.save(path))
    }

    fn buffer(&self, py: Python<'_>, name: &str) -> PyResult<View> {
        call(py, || self.0.buffer(name)).map(View::of)
    }

    fn notes(&self) -> Vec<String> {
        self.0.notes().into()
    }

    fn mute(&self, muted: bool) {
        self.0.mute(muted);
    }

    fn check_output(&self, py: Python<'_>, name: &str, path: PathBuf) -> PyResult<()> {
        call(py, || self.0.check_output(name, path))
    }

    fn write(&self, py: Python<'_>, name: &str, path: PathBuf) -> PyResult<()> {
        call(py, || self.0.write(name, path))
    }
}
