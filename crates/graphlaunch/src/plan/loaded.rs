//! A plan on a device.

use std::path::Path;

use graphlaunch_arrays::Layout;

use super::code::Code;
use super::lower::Lowering;
use super::outline::MAIN;
use super::output::Output;
use super::{Plan, contents, unknown_buffer};
use crate::{Buffer, Device, Error, Graph, Result, Untyped};

/// A [`Plan`] with its kernels loaded, its buffers filled and its graph recorded.
#[derive(Debug)]
pub struct LoadedPlan {
    name: String,
    graph: Graph,
    buffers: Vec<Entry>,
    notes: Vec<String>,
    output: Output,
}

#[derive(Debug)]
struct Entry {
    name: String,
    buffer: Buffer<Untyped>,
    layout: Layout,
}

impl LoadedPlan {
    pub(super) fn new(plan: &Plan, device: &Device) -> Result<Self> {
        let (values, settled) = plan.settle()?;
        contents::check_room(plan, &settled, device)?;
        let code = Code::load(plan, device)?;
        let (mut notes, mut buffers) = (code.notes().cloned().collect(), Vec::new());
        for settled in settled {
            let buffer = contents::create(plan, &settled, device, &mut notes)?;
            buffers.push(Entry { name: settled.spec.name.text.clone(), buffer, layout: settled.layout });
        }
        let mut graph = Graph::new(device);
        let by_name = buffers.iter().map(|entry| (&*entry.name, &entry.buffer)).collect();
        let file_axes = buffers
            .iter()
            .filter_map(|entry| Some((&*entry.name, entry.layout.file_axes.as_deref()?)))
            .collect();
        let output = Output::default();
        Lowering {
            plan,
            values: &values,
            buffers: by_name,
            file_axes,
            output: output.clone(),
            code,
            loops: Vec::new(),
        }
        .steps(&mut graph, &plan.graphs[MAIN])?;
        Ok(Self { name: plan.document.name().into(), graph, buffers, notes, output })
    }

    /// The graph `main`.
    pub fn graph(&self) -> &Graph {
        &self.graph
    }

    /// Makes `print` and `save` steps read their values and then drop them, for runs that are only
    /// timed or compared.
    pub fn mute(&self, muted: bool) {
        self.output.mute(muted);
    }

    /// The buffer with this name.
    pub fn buffer(&self, name: &str) -> Result<Buffer<Untyped>> {
        Ok(self.entry(name)?.buffer.clone())
    }

    /// Every buffer with its name, in the plan's order.
    pub fn buffers(&self) -> impl Iterator<Item = (&str, &Buffer<Untyped>)> {
        self.buffers.iter().map(|entry| (&*entry.name, &entry.buffer))
    }

    /// What was skipped or rounded in the input files, and the fallbacks taken to compile the sources.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// Fails if [`Self::write`] would, so that a long run is not wasted. It writes nothing.
    pub fn check_output(&self, name: &str, path: impl AsRef<Path>) -> Result<()> {
        self.lasting(name)?;
        graphlaunch_arrays::check_writable(path).map_err(|error| Error::input(error.to_string()))
    }

    /// Writes a buffer in the order of its `file_axes`, whole or not at all: as `.npy` if `path` ends
    /// so, and otherwise as text.
    pub fn write(&self, name: &str, path: impl AsRef<Path>) -> Result<()> {
        let Entry { buffer, layout, .. } = self.lasting(name)?;
        graphlaunch_arrays::write(path, layout, &buffer.part.download()?).map_err(Error::other)
    }

    fn entry(&self, name: &str) -> Result<&Entry> {
        let unknown = || unknown_buffer(&self.name, name, self.buffers().map(|(name, _)| name));
        self.buffers.iter().find(|entry| entry.name == name).ok_or_else(unknown)
    }

    fn lasting(&self, name: &str) -> Result<&Entry> {
        let entry = self.entry(name)?;
        if entry.buffer.is_temporary() {
            return Err(Error::input(format!("`{name}` is temporary, so it has no value after a run")));
        }
        Ok(entry)
    }
}
