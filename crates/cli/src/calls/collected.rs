//! Gathers the outputs of a run's calls, and writes them.

use std::path::Path;

use graphlaunch::fronts_only::{ArchiveExt, OutputsExt};
use graphlaunch::{Archive, ErrorKind, Outputs};
use graphlaunch_arrays::{Array, Layout};
use graphlaunch_names::suggest;

use super::flags::Planned;
use crate::arguments::Assignment;
use crate::failure::{Failure, Result};

/// What one `--output` asks for: an output of every step of the calls that have it.
pub struct Collected<'a> {
    /// As it was given: `NAME` or `ENTRY/NAME`.
    title: &'a str,
    pub name: &'a str,
    path: &'a Path,
    /// The positions of those calls.
    calls: Vec<usize>,
    /// Whether the file has a first axis of steps.
    has_steps: bool,
    /// With that axis, once a call has ended.
    layout: Option<Layout>,
    bytes: Vec<u8>,
}

impl<'a> Collected<'a> {
    pub fn new(
        Assignment { name: title, value }: &'a Assignment,
        archive: &Archive,
        calls: &[Planned<'_>],
    ) -> Result<Self> {
        let outputs = |entry: &str| outputs_of(archive, entry).into_iter();
        let all = || calls.iter().flat_map(|call| outputs(call.entry));
        let (entry, name) = match title.split_once('/') {
            Some((entry, name)) if all().all(|known| known != title) => (Some(entry), name),
            _ => (None, &**title),
        };
        let has_it = |call: &Planned<'_>| {
            entry.is_none_or(|entry| entry == call.entry) && outputs(call.entry).any(|own| own == name)
        };
        let positions: Vec<usize> = (0..calls.len()).filter(|position| has_it(&calls[*position])).collect();
        if positions.is_empty() {
            return Err(Failure::input(format!(
                "no entry that runs has the output `{title}`; {}",
                suggest(title, all())
            )));
        }
        let has_steps = positions.len() > 1 || calls[positions[0]].steps.is_some();
        Ok(Self {
            title,
            name,
            path: Path::new(value),
            calls: positions,
            has_steps,
            layout: None,
            bytes: Vec::new(),
        })
    }

    pub fn is_from(&self, call: usize) -> bool {
        self.calls.contains(&call)
    }

    /// Fails unless a step whose output is `step` can join those so far.
    pub fn check_next(&self, entry: &str, step: &graphlaunch::Buffer<graphlaunch::Untyped>) -> Result<()> {
        let (ty, shape) = (step.element_type().to_string(), step.shape());
        match self.layout.as_ref().filter(|so_far| so_far.ty.name() != ty || so_far.shape[1..] != *shape) {
            Some(Layout { ty: earlier, shape: earlier_shape, .. }) => Err(Failure::input(format!(
                "`{name}` is {earlier}{:?} in one call and {ty}{shape:?} in a later one, so one array cannot hold both; \
                 ask for one entry's, as in --output {entry}/{name}=FILE",
                &earlier_shape[1..],
                name = self.name,
            ))),
            None => Ok(()),
        }
    }

    /// Adds the output of a call, which has collected it if it has `steps`.
    pub fn add(&mut self, outputs: &Outputs, has_steps: bool) -> Result<()> {
        self.bytes.extend(outputs.buffer(self.name)?.to_bytes()?);
        let layout = outputs.layout(self.name).expect("the buffer was found");
        let mut layout = if self.has_steps && !has_steps { layout.stacked(1) } else { layout.clone() };
        if let Some(so_far) = &self.layout {
            layout.shape[0] += so_far.shape[0];
        }
        self.layout = Some(layout);
        Ok(())
    }
}

fn outputs_of<'a>(archive: &'a Archive, entry: &str) -> Vec<&'a str> {
    let variants = archive.manifest().variants().filter(|variant| variant.entry == entry);
    variants.flat_map(|variant| variant.results()).map(|output| &*output.name).collect()
}

/// Writes every file, or none.
pub fn write(all: &[Collected<'_>]) -> Result<()> {
    let arrays = all.iter().filter_map(|one| {
        Some((one.path, Array { name: one.title, layout: one.layout.as_ref()?, bytes: &one.bytes }))
    });
    graphlaunch_arrays::write_together(&arrays.collect::<Vec<_>>())
        .map_err(|error| Failure::new(ErrorKind::Other, error))
}
