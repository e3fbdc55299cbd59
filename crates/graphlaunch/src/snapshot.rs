//! A copy of all that a graph can change.

use std::sync::Arc;

use graphlaunch_ir::Storage;

use crate::buffer::{Allocation, Part};
use crate::{Graph, Result};

/// The contents of a graph's buffers and module variables, on the host. Two are equal if all their
/// bits are.
#[derive(Clone)]
pub struct Snapshot {
    pub(crate) contents: Vec<(Arc<Allocation>, Vec<u8>)>,
}

impl Graph {
    /// Copies every buffer that the graph names or [keeps alive](Self::keep_alive), temporaries apart.
    pub fn snapshot(&self) -> Result<Snapshot> {
        let lasting = self.resources.buffers.values().filter(|buffer| buffer.storage != Storage::Temporary);
        let contents = lasting.map(|buffer| Ok((buffer.clone(), Part::whole(buffer.clone()).download()?)));
        Ok(Snapshot { contents: contents.collect::<Result<_>>()? })
    }
}

impl Snapshot {
    /// Writes the contents back.
    pub fn restore(&self) -> Result<()> {
        self.contents.iter().try_for_each(|(buffer, bytes)| buffer.write(0, bytes))
    }
}

impl PartialEq for Snapshot {
    fn eq(&self, other: &Self) -> bool {
        self.contents.iter().map(|(_, bytes)| bytes).eq(other.contents.iter().map(|(_, bytes)| bytes))
    }
}

impl Eq for Snapshot {}

impl std::fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Snapshot")
            .field(&self.contents.iter().map(|(buffer, _)| buffer.name()).collect::<Vec<_>>())
            .finish()
    }
}
