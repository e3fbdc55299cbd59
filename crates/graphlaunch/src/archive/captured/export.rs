//! Saves the graphs that a framework has captured, with what its allocator knows about the memory.

use std::ffi::c_void;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use graphlaunch_archive::captured::regions::{Kind, Region};
use graphlaunch_ir::Storage;

use crate::archive::{EntryGraph, save_entries};
use crate::buffer::{Allocation, Owner};
use crate::{Buffer, Device, ElementType, Graph, Result, SaveOptions, Untyped, Uses};

/// What some of an allocator's memory is.
#[derive(Clone, Copy, Debug)]
pub enum Usage {
    /// Values that a run may read.
    Data {
        /// Whether their type could hold addresses.
        may_hold_addresses: bool,
        /// Whether no run changes them.
        is_constant: bool,
    },
    /// What each run writes before it reads.
    Scratch,
    /// What belongs to nobody.
    Free,
}

/// A contiguous array that the graph reads its input from, or writes its output to.
#[derive(Clone, Debug)]
pub struct Port {
    /// Its name in the file.
    pub name: String,
    /// Its first element.
    pub address: u64,
    /// Its element type.
    pub ty: ElementType,
    /// Its extents.
    pub shape: Vec<usize>,
}

/// A framework's captured graph. The contents of its ports are not saved.
#[derive(Clone, Debug)]
pub struct ExportedGraph {
    /// The entry that it is a graph of. None makes a file without entries, of this graph alone.
    pub entry: Option<String>,
    /// The `CUgraph`.
    pub graph: usize,
    /// Each with what it holds for the proof.
    pub inputs: Vec<(Port, Vec<u8>)>,
    /// Its results.
    pub outputs: Vec<Port>,
}

/// A framework's captured graphs, and the memory that they share.
#[derive(Clone, Debug)]
pub struct Export {
    /// Their ports may overlap those of the others.
    pub graphs: Vec<ExportedGraph>,
    /// Address ranges, each with its use and its name in messages. Where ranges overlap, the first applies.
    pub memory: Vec<(Range<u64>, Usage, String)>,
    /// As [`SaveOptions::verify`].
    pub verify: bool,
}

impl Export {
    /// Saves them as an archive.
    ///
    /// # Safety
    /// The graphs must be of this GPU's primary context. They, the ports and all that they use must be alive,
    /// and nothing else may be using them.
    #[track_caller]
    pub unsafe fn save(self, device: &Device, path: &Path) -> Result<()> {
        let region = |(range, usage, label): (Range<u64>, Usage, String)| {
            let kind = match usage {
                Usage::Data { may_hold_addresses, is_constant } => {
                    Kind::Data { may_hold_addresses, is_constant }
                }
                Usage::Scratch => Kind::Scratch,
                Usage::Free => Kind::Free,
            };
            Region { range, kind, label: label.into() }
        };
        let (mut shared, mut entries) = (SaveOptions::new().verify(self.verify), Vec::new());
        shared.regions = self.memory.into_iter().map(region).collect();
        for ExportedGraph { entry, graph: raw, inputs, outputs } in self.graphs {
            let (mut uses, mut ports) =
                (Uses::new(), if entry.is_some() { SaveOptions::new() } else { shared.clone() });
            let inputs = inputs.into_iter().map(|(port, example)| (port, Some(example)));
            for (port, example) in inputs.chain(outputs.into_iter().map(|port| (port, None))) {
                let buffer = port.buffer(device);
                // A model may change its input in place.
                uses = uses.writes(&buffer);
                ports = if example.is_some() {
                    ports.input(&port.name, &buffer)
                } else {
                    ports.output(&port.name, &buffer)
                };
                ports.examples.extend(example.map(|example| (port.name, example)));
                ports.blank.push(buffer.part.allocation.clone());
            }
            let mut graph = Graph::new(device);
            // SAFETY: the caller vouches for the graph. What it touches besides the ports is its own.
            unsafe { graph.adopt(raw as *mut c_void, uses) }?;
            let Some(entry) = entry else { return graph.save_with(path, &ports) };
            entries.push(EntryGraph { entry, graph, ports });
        }
        save_entries(&entries, &shared, path)
    }
}

impl Port {
    fn buffer(&self, device: &Device) -> Buffer<Untyped> {
        Buffer::over(Allocation {
            enclosing: None,
            device: device.clone(),
            ty: self.ty.scalar(),
            shape: self.shape.clone(),
            storage: Storage::Device,
            address: self.address,
            name: Mutex::new(Arc::from(&*self.name)),
            owner: Owner::Other { _kept: Box::new(()) },
        })
    }
}
