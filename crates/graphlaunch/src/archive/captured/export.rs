//! Saves a graph that a framework has captured, with what its allocator knows about the memory.

use std::ffi::c_void;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};

use graphlaunch_archive::captured::regions::{Kind, Region};
use graphlaunch_ir::Storage;

use crate::buffer::{Allocation, Owner};
use crate::{Buffer, Device, ElementType, Graph, Result, SaveOptions, Untyped, Uses};

/// What some of an allocator's memory is.
#[derive(Clone, Copy, Debug)]
pub enum Usage {
    /// Numbers that a run may read.
    Numbers,
    /// The same, but of a type that could hold addresses.
    Bytes,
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

/// A framework's captured graph.
#[derive(Clone, Debug)]
pub struct Export {
    /// The `CUgraph`.
    pub graph: usize,
    /// Their contents are used for the proof, and not saved.
    pub inputs: Vec<Port>,
    /// Their contents are not saved either.
    pub outputs: Vec<Port>,
    /// Address ranges, each with its use and its name in messages. Where ranges overlap, the first applies.
    pub memory: Vec<(Range<u64>, Usage, String)>,
    /// As [`SaveOptions::verify`].
    pub verify: bool,
}

impl Export {
    /// Saves it as an archive of one step.
    ///
    /// # Safety
    /// The graph must be one of this GPU's primary context. It, the ports and all that it uses must be alive,
    /// and nothing else may be using them.
    #[track_caller]
    pub unsafe fn save(&self, device: &Device, path: &Path) -> Result<()> {
        let (mut uses, mut options) = (Uses::new(), SaveOptions::new().verify(self.verify));
        for (position, Port { name, address, ty, shape }) in
            self.inputs.iter().chain(&self.outputs).enumerate()
        {
            let buffer = Buffer::<Untyped>::over(Allocation {
                enclosing: None,
                device: device.clone(),
                ty: ty.scalar(),
                shape: shape.clone(),
                storage: Storage::Device,
                address: *address,
                name: Mutex::new(Arc::from(&**name)),
                owner: Owner::Other { _kept: Box::new(()) },
            });
            // A model may change its input in place.
            uses = uses.writes(&buffer);
            options = if position < self.inputs.len() {
                options.input(name, &buffer)
            } else {
                options.output(name, &buffer)
            };
            options.blank.push(buffer.part.allocation.clone());
        }
        options.regions.extend(self.memory.iter().map(|(range, usage, label)| {
            let kind = match usage {
                Usage::Numbers => Kind::Data { may_hold_addresses: false },
                Usage::Bytes => Kind::Data { may_hold_addresses: true },
                Usage::Scratch => Kind::Scratch,
                Usage::Free => Kind::Free,
            };
            Region { range: range.clone(), kind, label: label.as_str().into() }
        }));
        let mut graph = Graph::new(device);
        // SAFETY: the caller vouches for the graph. What it touches besides the ports is its own.
        unsafe { graph.adopt(self.graph as *mut c_void, uses) }?;
        graph.save_with(path, &options)
    }
}
