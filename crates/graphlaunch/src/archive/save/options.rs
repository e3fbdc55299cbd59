//! What to save besides the steps.

use std::collections::HashSet;
use std::sync::Arc;

use graphlaunch_archive::captured::regions::Region;
use graphlaunch_arrays::Layout;
use graphlaunch_ir::Storage;

use crate::buffer::{Allocation, Part};
use crate::loaded::Entry;
use crate::{Buffer, Error, Graph, Result, View};

/// Options for [`Graph::save_with`].
#[derive(Clone, Default)]
#[must_use]
pub struct SaveOptions {
    ports: Vec<Port>,
    /// The graph's buffers whose contents are not saved.
    pub(crate) blank: Vec<Arc<Allocation>>,
    /// What an allocator knows of the memory that captured steps use.
    pub(crate) regions: Vec<Region>,
    pub(crate) skips_proof: bool,
}

#[derive(Clone)]
struct Port {
    name: String,
    part: Part,
    is_input: bool,
}

impl SaveOptions {
    /// The defaults: no inputs or outputs are marked, and each buffer goes by its own name.
    pub fn new() -> Self {
        Self::default()
    }

    /// Marks a buffer, or a view at a fixed position, as an input, which whoever loads the archive is meant to
    /// fill.
    pub fn input<T>(mut self, name: &str, view: &View<T>) -> Self {
        self.ports.push(Port { name: name.into(), part: view.part.clone(), is_input: true });
        self
    }

    /// Marks a buffer or a view as an output. The same view may be an input too, under the same name.
    pub fn output<T>(mut self, name: &str, view: &View<T>) -> Self {
        self.ports.push(Port { name: name.into(), part: view.part.clone(), is_input: false });
        self
    }

    /// Whether to verify a file that has [captured](Graph::capture) steps. It is on by default. The graph is run
    /// once and its memory put back; then a fresh process runs the file at other addresses, and must get the same
    /// bits.
    pub fn verify(mut self, verify: bool) -> Self {
        self.skips_proof = !verify;
        self
    }

    /// The buffers that the inputs and outputs are in.
    pub(crate) fn named(&self) -> impl Iterator<Item = &Arc<Allocation>> {
        self.ports.iter().map(|port| &port.part.allocation)
    }

    /// The inputs and outputs, and then the graph's other buffers under names that differ.
    pub(super) fn entries(&self, graph: &Graph) -> Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = Vec::new();
        for Port { name, part, is_input } in &self.ports {
            let entry = port(graph, name, part).map_err(|error| error.within(format_args!("`{name}`")))?;
            let place = |entry: &Entry| (entry.buffer.part.allocation.address, entry.layout.clone());
            let position = entries.iter().position(|known| known.name == *name).unwrap_or(entries.len());
            match entries.get(position) {
                None => entries.push(entry),
                Some(known) if place(known) == place(&entry) => {}
                Some(_) => return Err(Error::input(format!("two different views are called `{name}`"))),
            }
            entries[position].is_input |= *is_input;
            entries[position].is_output |= !*is_input;
        }
        let ports: HashSet<_> =
            entries.iter().map(|entry| Arc::as_ptr(&entry.buffer.part.allocation)).collect();
        let mut taken: HashSet<String> = entries.iter().map(|entry| entry.name.clone()).collect();
        for buffer in graph.resources.buffers.values().filter(|buffer| !buffer.is_private()) {
            if matches!(buffer.storage, Storage::Device | Storage::Pinned)
                && !ports.contains(&Arc::as_ptr(buffer))
            {
                let mut name = buffer.name().to_string();
                // Starting the suffix at the number of names taken keeps this quick when many buffers have one
                // name.
                while !taken.insert(name.clone()) {
                    name = format!("{name}#{}", taken.len());
                }
                entries.push(entry(name, Part::whole(buffer.clone())));
            }
        }
        Ok(entries)
    }
}

fn port(graph: &Graph, name: &str, part: &Part) -> Result<Entry> {
    let whole = &part.allocation;
    graph.device.check_owns(&whole.device, "it")?;
    if whole.storage == Storage::Temporary {
        return Err(Error::input("a temporary has no value outside a run"));
    }
    let ((start, len), shape) = (part.fixed()?, part.shape.clone().unwrap_or_default());
    let allocation = match len == whole.elements() {
        true => whole.clone(),
        false => Arc::new(whole.alias(name, (start * whole.ty.size()) as u64, whole.ty, shape.clone())),
    };
    Ok(entry(name.into(), Part { shape: Some(shape), ..Part::whole(allocation) }))
}

fn entry(name: String, part: Part) -> Entry {
    let layout =
        Layout { ty: part.allocation.ty, shape: part.shape.clone().unwrap_or_default(), file_axes: None };
    Entry::new(name, Buffer::of_whole(part), layout)
}

impl std::fmt::Debug for SaveOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SaveOptions")
            .field(&self.ports.iter().map(|port| &port.name).collect::<Vec<_>>())
            .finish()
    }
}
