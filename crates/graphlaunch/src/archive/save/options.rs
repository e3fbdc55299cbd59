//! What to save besides the steps.

use std::collections::HashSet;
use std::sync::Arc;

use graphlaunch_archive::captured::regions::Region;
use graphlaunch_arrays::Layout;
use graphlaunch_ir::Storage;

use crate::buffer::{Allocation, Part};
use crate::loaded::Named;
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
    /// What blank inputs hold for the proof.
    pub(crate) examples: Vec<(String, Vec<u8>)>,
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

    /// Takes in the buffers that `other` names or leaves blank.
    pub(super) fn absorb(&mut self, other: &Self) {
        self.ports.extend_from_slice(&other.ports);
        self.blank.extend_from_slice(&other.blank);
    }

    /// The inputs and outputs.
    pub(super) fn ports(&self, graph: &Graph) -> Result<Vec<Named>> {
        let mut names: Vec<Named> = Vec::new();
        for Port { name, part, is_input } in &self.ports {
            let named = port(graph, name, part).map_err(|error| error.within(format_args!("`{name}`")))?;
            let place = |named: &Named| (named.buffer.part.allocation.address, named.layout.clone());
            let position = names.iter().position(|known| known.name == *name).unwrap_or(names.len());
            match names.get(position) {
                None => names.push(named),
                Some(known) if place(known) == place(&named) => {}
                Some(_) => return Err(Error::input(format!("two different views are called `{name}`"))),
            }
            names[position].is_input |= *is_input;
            names[position].is_output |= !*is_input;
        }
        Ok(names)
    }

    /// The graph's buffers that are not among `ports`, under names that differ from theirs and from each other's.
    pub(super) fn other_buffers(graph: &Graph, ports: &[Named]) -> Vec<Named> {
        let mut taken: HashSet<String> = ports.iter().map(|port| port.name.clone()).collect();
        let ports: HashSet<_> = ports.iter().map(|port| Arc::as_ptr(&port.buffer.part.allocation)).collect();
        let mut names = Vec::new();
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
                names.push(named(name, Part::whole(buffer.clone())));
            }
        }
        names
    }
}

fn port(graph: &Graph, name: &str, part: &Part) -> Result<Named> {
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
    Ok(named(name.into(), Part { shape: Some(shape), ..Part::whole(allocation) }))
}

fn named(name: String, part: Part) -> Named {
    let layout =
        Layout { ty: part.allocation.ty, shape: part.shape.clone().unwrap_or_default(), file_axes: None };
    Named::new(name, Buffer::of_whole(part), layout)
}

impl std::fmt::Debug for SaveOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("SaveOptions")
            .field(&self.ports.iter().map(|port| &port.name).collect::<Vec<_>>())
            .finish()
    }
}
