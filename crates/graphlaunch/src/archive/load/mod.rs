//! Records a graph on a device from a verified manifest. Each step goes through the usual checks of recording.

mod code;
mod memory;
mod steps;

use std::sync::Arc;

use graphlaunch_archive::container::Container;
use graphlaunch_archive::manifest::{Manifest, Name, View};
use graphlaunch_archive::value::{Value, Variables};
use graphlaunch_arrays::Layout;
use graphlaunch_ir::{Expr, Parameter};

use super::captured;
use super::{Archive, Saves, invalid_manifest};
use crate::buffer::{Allocation, Part};
use crate::loaded::{Entry, Output};
use crate::{Buffer, Device, Error, Graph, Kernel, LoadedPlan, Module, Result};

pub(crate) struct Loader<'a> {
    pub archive: &'a Archive,
    pub manifest: &'a Manifest,
    pub container: &'a Container,
    pub device: &'a Device,
    /// The manifest's buffers.
    pub buffers: Vec<Arc<Allocation>>,
    /// The manifest's modules and kernels, loaded when they are first needed.
    modules: Vec<Option<Module>>,
    kernels: Vec<Option<Kernel>>,
    variables: Variables,
    output: Output,
    notes: Vec<String>,
    captures: Option<captured::CaptureResources>,
}

pub(super) fn load(archive: &Archive, device: &Device) -> Result<LoadedPlan> {
    let manifest = &*archive.manifest;
    check_saves(archive)?;
    let mut loader = Loader {
        archive,
        manifest,
        container: &archive.container,
        device,
        buffers: Vec::new(),
        modules: vec![None; manifest.modules.len()],
        kernels: vec![None; manifest.kernels.len()],
        variables: Variables::new(manifest.parameters.len()),
        output: Output::default(),
        notes: Vec::new(),
        captures: None,
    };
    if let Some(captures) = &manifest.captures {
        loader.notes.extend(captured::check_device(captures, device)?);
        loader.captures = Some(captured::CaptureResources::new(
            captures,
            loader.container,
            device,
            archive.skips_contents,
        )?);
    }
    let blocks = loader.allocate()?;
    let graph = loader.record()?;
    let entries = loader.entries();
    if !archive.skips_contents {
        let pieces = blocks.iter().zip(&manifest.memory);
        let pieces: Vec<_> = pieces
            .flat_map(|(block, memory)| memory.contents.iter().map(move |piece| (block, piece)))
            .collect();
        loader
            .container
            .read_pieces(&pieces, |block, piece, bytes| block.write(piece.offset as usize, bytes))
            .map_err(Error::archive)??;
        // Check the code that this device did not need too, so that a damaged file fails on every device.
        loader.container.check().map_err(Error::archive)?;
        for (position, path) in &archive.inputs {
            loader.notes.extend(entries[*position].fill_from(path)?);
        }
    }
    Ok(LoadedPlan::new(archive.name.clone(), graph, entries, loader.notes, loader.output))
}

fn check_saves(archive: &Archive) -> Result<()> {
    let files = archive.manifest.saved_files();
    if files.is_empty() || !matches!(archive.saves, Saves::Refused) {
        return Ok(());
    }
    let more = if files.len() > 8 { ", ..." } else { "" };
    Err(Error::input(format!(
        "its steps write files ({}{more}); name a folder for them, with --save-into or `save_into`",
        files.into_iter().take(8).collect::<Vec<_>>().join(", ")
    )))
}

impl Loader<'_> {
    fn record(&mut self) -> Result<Graph> {
        let mut graph = self.graph_of(self.manifest.main)?;
        let Some(generated) = &self.manifest.generated else { return Ok(graph) };
        let stored = Arc::new(self.stored_kernels(generated)?);
        graph.resources.stored.push(stored.clone());
        let has_compiler = || graphlaunch_nvrtc::find(self.device.profile().driver_version).is_ok();
        if stored.covers(&graph)? || has_compiler() {
            return Ok(graph);
        }
        self.notes.push(
            "the formulas run as the plain kernels that were saved with them, since fusing them here needs NVRTC".into(),
        );
        self.graph_of(generated.main)
    }

    fn graph_of(&mut self, main: usize) -> Result<Graph> {
        let mut graph = Graph::new(self.device);
        let known = self.manifest.parameters.iter().zip(&self.variables.parameters).zip(&self.archive.values);
        graph.program.parameters = known
            .map(|((parameter, var), value)| Parameter {
                var: *var,
                name: (*parameter.name).into(),
                value: *value,
            })
            .collect();
        self.steps(&mut graph, main).map(|()| graph)
    }

    fn entries(&self) -> Vec<Entry> {
        let entry = |name: &Name| {
            let part =
                Part { shape: Some(name.shape.clone()), ..Part::whole(self.buffers[name.buffer].clone()) };
            let layout = Layout {
                ty: part.allocation.ty,
                shape: name.shape.clone(),
                file_axes: name.file_axes.clone(),
            };
            let entry = Entry::new(name.name.to_string(), Buffer::of_whole(part), layout);
            Entry { is_input: name.input, is_output: name.output, ..entry }
        };
        self.manifest.names.iter().map(entry).collect()
    }

    pub fn value(&self, value: &Value) -> Result<Expr> {
        value.decode(&self.variables).map_err(invalid_manifest)
    }

    pub fn part(&self, view: &View) -> Result<Part> {
        let (start, len) = (self.value(&view.start)?, self.value(&view.length)?);
        let shape = len.count().map(|len| vec![len as usize]);
        Ok(Part { allocation: self.buffers[view.buffer].clone(), start, len, shape })
    }
}
