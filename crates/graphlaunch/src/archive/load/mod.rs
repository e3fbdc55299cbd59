//! Records graphs on a device from a verified manifest. Each step goes through the usual checks of recording.

mod code;
mod memory;
mod state;
mod steps;

use std::sync::Arc;

use graphlaunch_archive::entries::Variant;
use graphlaunch_archive::manifest::{Manifest, Name, View};
use graphlaunch_archive::value::{Value, Variables};
use graphlaunch_ir::{Expr, Parameter};

use self::state::State;
use super::captured;
use super::{Archive, Saves, invalid_manifest};
use crate::buffer::{Allocation, Part};
use crate::loaded::{Named, Output};
use crate::{Buffer, Device, Error, Graph, Kernel, LoadedPlan, Module, Result};

/// An archive's memory on a device, and as much of its code as has been needed.
pub(crate) struct Loader {
    pub archive: Archive,
    manifest: Arc<Manifest>,
    pub device: Device,
    /// The manifest's buffers.
    buffers: Vec<Arc<Allocation>>,
    /// The manifest's modules and kernels, loaded when they are first needed.
    modules: Vec<Option<Module>>,
    kernels: Vec<Option<Kernel>>,
    variables: Variables,
    output: Output,
    notes: Vec<String>,
    captures: Option<captured::CaptureResources>,
    state: State,
}

pub(super) fn load(archive: &Archive, device: &Device) -> Result<LoadedPlan> {
    let variant = archive.chosen_variant()?;
    let mut loader = Loader::new(archive, device, Some(variant))?;
    let mut plan = loader.plan(variant)?;
    if !archive.skips_contents {
        // Check the code that this device did not need too, so that a damaged file fails on every device.
        archive.container.check().map_err(Error::archive)?;
        plan.fill_from(&archive.inputs)?;
        plan.notes.extend(archive.reshaped_inputs());
    }
    Ok(plan)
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

impl Loader {
    /// Makes and fills the memory, and meanwhile loads the captured code of the variant that will run `first`.
    pub fn new(archive: &Archive, device: &Device, first: Option<Variant<'_>>) -> Result<Self> {
        let manifest = &archive.manifest;
        check_saves(archive)?;
        let mut loader = Self {
            archive: archive.clone(),
            manifest: manifest.clone(),
            device: device.clone(),
            buffers: Vec::new(),
            modules: vec![None; manifest.modules.len()],
            kernels: vec![None; manifest.kernels.len()],
            variables: Variables::new(manifest.parameters.len()),
            output: Output::default(),
            notes: Vec::new(),
            captures: None,
            state: State::default(),
        };
        if let Some(captures) = &manifest.captures {
            loader.notes.extend(captured::check_device(captures, device)?);
            let steps = first.map(|first| manifest.captured_steps(first.graph)).unwrap_or_default();
            loader.captures = Some(captured::CaptureResources::new(archive, captures, device, &steps)?);
        }
        let blocks = loader.allocate()?;
        loader.fill(blocks).map(|()| loader)
    }

    /// Loads the code that `variant` needs, and records its graph.
    pub fn plan(&mut self, variant: Variant<'_>) -> Result<LoadedPlan> {
        let graph = self.record(variant.graph)?;
        let named = |name: &Name| {
            let part =
                Part { shape: Some(name.shape.clone()), ..Part::whole(self.buffers[name.buffer].clone()) };
            let named = Named::new(name.name.to_string(), Buffer::of_whole(part), self.archive.layout(name));
            Named { is_input: name.input, is_output: name.output, ..named }
        };
        let names = variant.names().map(named).collect();
        Ok(LoadedPlan::new(self.archive.name.clone(), graph, names, self.notes.clone(), self.output.clone()))
    }

    fn record(&mut self, main: usize) -> Result<Graph> {
        let mut graph = self.graph_of(main)?;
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
        if let Some(captures) = &mut self.captures {
            captures.prepare(&self.archive, &self.manifest.captured_steps(main))?;
        }
        let mut graph = Graph::new(&self.device);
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

    fn value(&self, value: &Value) -> Result<Expr> {
        value.decode(&self.variables).map_err(invalid_manifest)
    }

    fn part(&self, view: &View) -> Result<Part> {
        let (start, len) = (self.value(&view.start)?, self.value(&view.length)?);
        let shape = len.count().map(|len| vec![len as usize]);
        Ok(Part { allocation: self.buffers[view.buffer].clone(), start, len, shape })
    }
}
