//! Makes the blocks of memory, and the buffers in them.

use std::sync::Arc;

use graphlaunch_archive::manifest::{Buffer, Manifest, Memory, MemoryKind};
use graphlaunch_ir::{ScalarType, Storage};

use super::Loader;
use crate::archive::invalid_manifest;
use crate::buffer::{Allocation, Room};
use crate::{Error, Result, Untyped};

fn storage(memory: &Memory) -> Storage {
    match memory.kind {
        MemoryKind::Device => Storage::Device,
        MemoryKind::Pinned => Storage::Pinned,
        MemoryKind::Temporary => Storage::Temporary,
        MemoryKind::Variable { .. } => Storage::Variable,
    }
}

fn fills(buffer: &Buffer, memory: &Memory) -> bool {
    (buffer.shape.iter().product::<usize>() * buffer.ty.0.size()) as u64 == memory.bytes
}

impl Loader {
    /// Makes the buffers, and gives each block as bytes.
    pub(super) fn allocate(&mut self) -> Result<Vec<Arc<Allocation>>> {
        let manifest = self.manifest.clone();
        let Manifest { memory, buffers, .. } = &*manifest;
        // A buffer that fills its block is the allocation itself, so the simulator's messages name it.
        let mut owners = vec![None; memory.len()];
        for (position, buffer) in buffers.iter().enumerate() {
            let block = &memory[buffer.memory];
            if storage(block) != Storage::Variable && fills(buffer, block) {
                owners[buffer.memory].get_or_insert(position);
            }
        }
        let label = |block: usize| {
            owners[block].map_or_else(|| format!("memory {block}"), |owner| buffers[owner].label.to_string())
        };
        let mut room = Room::of(&self.device);
        for (position, block) in memory.iter().enumerate() {
            room.take(&label(position), storage(block), block.bytes)?;
        }

        let mut blocks = Vec::new();
        for (position, block) in memory.iter().enumerate() {
            let (ty, shape) = match owners[position] {
                Some(owner) => (buffers[owner].ty.0, buffers[owner].shape.clone()),
                None => (ScalarType::U8, vec![block.bytes as usize]),
            };
            blocks.push(match &block.kind {
                MemoryKind::Variable { module, symbol } => {
                    Arc::new(self.variable(*module, symbol, block.bytes)?)
                }
                _ => self
                    .device
                    .allocate::<Untyped>(&label(position), ty, shape, storage(block))?
                    .part
                    .allocation
                    .clone(),
            });
        }
        for (position, Buffer { label, ty, shape, memory, offset }) in buffers.iter().enumerate() {
            let block = &blocks[*memory];
            if !block.address.is_multiple_of(ty.0.size() as u64) {
                return Err(Error::input(format!("the variable `{label}` is not aligned for {}", ty.0)));
            }
            self.buffers.push(match owners[*memory] == Some(position) {
                true => block.clone(),
                false => Arc::new(block.alias(label, *offset, ty.0, shape.clone())),
            });
        }
        Ok(blocks.iter().map(|block| Arc::new(block.as_bytes())).collect())
    }

    fn variable(&mut self, module: usize, symbol: &str, bytes: u64) -> Result<Allocation> {
        let code = self.module(module)?.code;
        let storage = code.variables.iter().find(|(known, _)| known == symbol).map(|(_, storage)| *storage);
        let variable = storage.map(|storage| code.variable(symbol, storage, ScalarType::U8)).transpose()?;
        variable.filter(|variable| variable.elements() as u64 == bytes).ok_or_else(|| {
            invalid_manifest(format_args!("{} has no variable {symbol} of {bytes} bytes", code.source.name))
        })
    }
}
