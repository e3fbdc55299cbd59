//! A plan or an archive on a device: its graph, its named buffers, and its steps `print` and `save`.

mod output;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use graphlaunch_arrays::{Array, Layout};

pub(crate) use self::output::{File, Output};
use crate::{Buffer, Error, Graph, Result, Untyped};
use graphlaunch_names::suggest;

/// A [`Plan`](crate::Plan) or an [`Archive`](crate::Archive) with its kernels loaded, its buffers filled and its graph recorded.
#[derive(Debug)]
pub struct LoadedPlan {
    name: String,
    graph: Graph,
    buffers: Vec<Named>,
    pub(crate) notes: Vec<String>,
    output: Output,
}

/// A buffer under its name.
#[derive(Clone, Debug)]
pub(crate) struct Named {
    pub name: String,
    pub buffer: Buffer<Untyped>,
    pub layout: Layout,
    pub is_input: bool,
    pub is_output: bool,
}

impl Named {
    pub fn new(name: String, buffer: Buffer<Untyped>, layout: Layout) -> Self {
        Self { name, buffer, layout, is_input: false, is_output: false }
    }

    /// Fills the buffer from an array file, and gives what was skipped or rounded there.
    pub fn read(&self, path: &Path) -> Result<Vec<String>> {
        let loaded = graphlaunch_arrays::read_named(path, &self.name, &self.layout)
            .map_err(|error| Error::input(error.to_string()))?;
        self.buffer.part.write(&loaded.bytes).map(|()| loaded.notes)
    }

    /// The same, for a file that the caller gave.
    pub fn fill_from(&self, path: &Path) -> Result<Vec<String>> {
        self.read(path).map_err(|error| error.within(format_args!("the input of `{}`", self.name)))
    }
}

impl LoadedPlan {
    pub(crate) fn new(
        name: String,
        graph: Graph,
        buffers: Vec<Named>,
        notes: Vec<String>,
        output: Output,
    ) -> Self {
        Self { name, graph, buffers, notes, output }
    }

    pub(crate) fn names(&self) -> &[Named] {
        &self.buffers
    }

    /// Fills the buffers that `files` names.
    pub(crate) fn fill_from(&mut self, files: &BTreeMap<String, PathBuf>) -> Result<()> {
        for named in &self.buffers {
            self.notes.extend(files.get(&named.name).map_or(Ok(Vec::new()), |path| named.fill_from(path))?);
        }
        Ok(())
    }

    /// The outputs or, if none is marked, each buffer that has a value.
    pub(crate) fn results(&self) -> impl Iterator<Item = &Named> {
        let has_outputs = self.outputs().next().is_some();
        self.buffers
            .iter()
            .filter(move |named| if has_outputs { named.is_output } else { !named.buffer.is_temporary() })
    }

    /// One of the [results](Self::results).
    pub(crate) fn result(&self, name: &str) -> Result<&Named> {
        let known = || suggest(name, self.results().map(|named| &*named.name));
        let found = self.results().find(|named| named.name == name);
        found.ok_or_else(|| Error::input(format!("there is no output `{name}`; {}", known())))
    }

    /// An input or, if none is marked, any buffer that has a value.
    pub(crate) fn argument(&self, name: &str) -> Result<&Named> {
        if self.inputs().next().is_some() && self.inputs().all(|input| input != name) {
            return Err(Error::input(format!(
                "there is no input `{name}`; {}",
                suggest(name, self.inputs())
            )));
        }
        self.lasting(name)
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
        Ok(self.named(name)?.buffer.clone())
    }

    /// Every buffer with its name, in the plan's order.
    pub fn buffers(&self) -> impl Iterator<Item = (&str, &Buffer<Untyped>)> {
        self.buffers.iter().map(|named| (&*named.name, &named.buffer))
    }

    /// The names of the buffers that were [saved as inputs](crate::SaveOptions::input). A plan marks none.
    pub fn inputs(&self) -> impl Iterator<Item = &str> {
        self.buffers.iter().filter(|named| named.is_input).map(|named| &*named.name)
    }

    /// The names of those that were [saved as outputs](crate::SaveOptions::output).
    pub fn outputs(&self) -> impl Iterator<Item = &str> {
        self.buffers.iter().filter(|named| named.is_output).map(|named| &*named.name)
    }

    /// The names that [`Executable::set`](crate::Executable::set) takes.
    pub fn parameters(&self) -> impl Iterator<Item = &str> {
        self.graph.program.parameters.iter().map(|parameter| &*parameter.name)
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

    /// Writes a buffer in the order of its `file_axes`, whole or not at all: as `.npy`, `.npz` or `.safetensors`
    /// if `path` ends so, and otherwise as text.
    pub fn write(&self, name: &str, path: impl AsRef<Path>) -> Result<()> {
        self.write_together([(name, path.as_ref())])
    }

    /// Writes each named buffer to its path. No file is replaced unless all could be written.
    pub(crate) fn write_together<'a>(
        &self,
        outputs: impl IntoIterator<Item = (&'a str, &'a Path)>,
    ) -> Result<()> {
        let read = |(name, path)| {
            let named = self.lasting(name)?;
            Ok((path, named, named.buffer.part.download()?))
        };
        let contents = outputs.into_iter().map(read).collect::<Result<Vec<_>>>()?;
        let arrays = contents
            .iter()
            .map(|(path, Named { name, layout, .. }, bytes)| (*path, Array { name, layout, bytes }));
        graphlaunch_arrays::write_together(&arrays.collect::<Vec<_>>()).map_err(Error::other)
    }

    fn named(&self, name: &str) -> Result<&Named> {
        let unknown = || unknown_buffer(&self.name, name, self.buffers().map(|(name, _)| name));
        self.buffers.iter().find(|named| named.name == name).ok_or_else(unknown)
    }

    pub(crate) fn lasting(&self, name: &str) -> Result<&Named> {
        let named = self.named(name)?;
        if named.buffer.is_temporary() {
            return Err(Error::input(format!("`{name}` is temporary, so it has no value after a run")));
        }
        Ok(named)
    }
}

pub(crate) fn unknown_buffer<'a>(plan: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Error {
    Error::input(format!("{plan} has no buffer `{name}`; {}", suggest(name, known)))
}
