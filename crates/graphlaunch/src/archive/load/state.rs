//! Gives memory its saved contents: when loading, and again for a reset.

use std::sync::Arc;

use graphlaunch_archive::container::Piece;
use graphlaunch_archive::manifest::MemoryKind;
use graphlaunch_ir::{Expr, Site};

use super::Loader;
use crate::buffer::{Allocation, Part};
use crate::{Error, Graph, Mode, Options, Result, Snapshot};

/// All that a run can change, apart from the variables of captured code.
#[derive(Default)]
pub(super) struct State {
    /// Bytes that start as zeros with these pieces written over them.
    memory: Vec<(Arc<Allocation>, Vec<Piece>)>,
    /// The file has only what differs from a module's own values, so these are kept as they were after loading.
    variables: Vec<(Arc<Allocation>, Vec<u8>)>,
}

impl Loader {
    /// Writes the contents of the manifest's `blocks`, which are new.
    pub(super) fn fill(&mut self, blocks: Vec<Arc<Allocation>>) -> Result<()> {
        if self.archive.skips_contents {
            return Ok(());
        }
        let contents = self.manifest.memory.iter().map(|memory| memory.contents.clone());
        let blocks: Vec<_> = blocks.into_iter().zip(contents).collect();
        self.write_pieces(&blocks)?;
        for ((block, pieces), memory) in blocks.into_iter().zip(&self.manifest.memory) {
            match memory.kind {
                MemoryKind::Device | MemoryKind::Pinned => self.state.memory.push((block, pieces)),
                MemoryKind::Variable { .. } => {
                    self.state.variables.push((block.clone(), Part::whole(block).download()?))
                }
                MemoryKind::Temporary => {}
            }
        }
        if let Some((resources, captures)) = self.captures.as_ref().zip(self.manifest.captures.as_ref()) {
            let changing = captures.data.iter().filter(|data| !data.constant);
            self.state.memory.extend(changing.map(|data| (resources.bytes_at(data.at), data.pieces.clone())));
        }
        Ok(())
    }

    fn write_pieces(&self, memory: &[(Arc<Allocation>, Vec<Piece>)]) -> Result<()> {
        let pieces = memory.iter().flat_map(|(bytes, pieces)| pieces.iter().map(move |piece| (bytes, piece)));
        let write = |memory: &&Arc<Allocation>, piece: &Piece, bytes: &[u8]| {
            memory.write(piece.offset as usize, bytes)
        };
        self.archive.container.read_pieces(&pieces.collect::<Vec<_>>(), write).map_err(Error::archive)?
    }

    /// Makes all that runs can change as it was after loading.
    #[track_caller]
    pub fn reset(&self) -> Result<()> {
        let mut zeroing = Graph::new(&self.device);
        for (bytes, _) in &self.state.memory {
            zeroing.fill_at(Site::caller(), Expr::int(0), &Part::whole(bytes.clone()))?;
        }
        zeroing.compile_with(&Options::new().mode(Mode::Plain))?.run()?;
        self.write_pieces(&self.state.memory)?;
        Snapshot { contents: self.state.variables.clone() }.restore()?;
        self.captures.iter().try_for_each(|captures| captures.reset_variables(&self.archive))
    }
}
