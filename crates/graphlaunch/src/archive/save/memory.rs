//! Lays buffers out in blocks of memory, and stores the contents.
//!
//! Buffers that overlap share a block. Each keeps its alignment, since a kernel's bits can depend on that.

use std::ops::Range;
use std::sync::Arc;

use graphlaunch_archive::container::Piece;
use graphlaunch_archive::manifest::{Buffer, Memory, MemoryKind, Type};
use graphlaunch_ir::{ScalarType, Storage};

use super::Saver;
use super::code::is_compilers_own;
use crate::buffer::Allocation;
use crate::{Error, Result};

/// Every allocation is aligned to this.
const ALIGNMENT: u64 = 256;

struct Member {
    allocation: Arc<Allocation>,
    role: Role,
}

enum Role {
    /// With its position in the manifest, and whether its contents are saved.
    Buffer(usize, bool),
    /// With the position of its module, and its symbol.
    Variable(usize, String),
}

impl Member {
    fn range(&self) -> Range<u64> {
        self.allocation.describe().range()
    }
}

impl Saver<'_> {
    pub(super) fn write_memory(&mut self) -> Result<()> {
        let mut members = Vec::new();
        for (position, (module, _)) in
            self.modules.iter().enumerate().filter(|(_, (_, has_state))| *has_state)
        {
            for (symbol, storage) in module.variables.iter().filter(|(symbol, _)| !is_compilers_own(symbol)) {
                // A launch that writes a variable that the driver hides has been refused.
                let Ok(variable) = module.variable(symbol, *storage, ScalarType::U8) else { continue };
                members.push(Member {
                    allocation: Arc::new(variable),
                    role: Role::Variable(position, symbol.clone()),
                });
            }
        }
        let variables = members.len();
        for (position, (allocation, has_contents)) in self.buffers.iter().enumerate() {
            members
                .push(Member { allocation: allocation.clone(), role: Role::Buffer(position, *has_contents) });
            self.manifest.buffers.push(Buffer {
                label: allocation.name().into(),
                ty: Type(allocation.ty),
                shape: allocation.shape.clone(),
                memory: 0,
                offset: 0,
            });
        }
        for block in blocks(&members) {
            let variable = block.iter().find(|member| **member < variables).map(|member| &members[*member]);
            let block: Vec<&Member> = block.into_iter().map(|member| &members[member]).collect();
            let memory = self.block(&block, variable)?;
            self.manifest.memory.push(memory);
        }
        Ok(())
    }

    /// `members` are in the order of their addresses.
    fn block(&mut self, members: &[&Member], variable: Option<&Member>) -> Result<Memory> {
        let start =
            variable.map_or(members[0].range().start / ALIGNMENT * ALIGNMENT, |one| one.range().start);
        let end = members.iter().map(|member| member.range().end).max().unwrap_or(start);
        for member in members {
            if let Role::Buffer(position, _) = member.role {
                let buffer = &mut self.manifest.buffers[position];
                (buffer.memory, buffer.offset) =
                    (self.manifest.memory.len(), member.range().start.wrapping_sub(start));
            }
        }
        if let Some(Member { allocation, role: Role::Variable(module, symbol) }) = variable {
            let kind = MemoryKind::Variable { module: *module, symbol: symbol.into() };
            let contents = self.variable_contents(allocation, *module, symbol)?;
            return Ok(Memory { kind, bytes: allocation.elements() as u64, contents });
        }
        let has = |storage| members.iter().any(|member| member.allocation.storage == storage);
        if has(Storage::Temporary) {
            return Ok(Memory { kind: MemoryKind::Temporary, bytes: end - start, contents: Vec::new() });
        }
        let (mut contents, mut done) = (Vec::new(), start);
        for member in members.iter().filter(|member| matches!(member.role, Role::Buffer(_, true))) {
            let range = member.range();
            contents.extend(self.contents(
                &member.allocation,
                start,
                range.start.max(done)..range.end,
                false,
            )?);
            done = done.max(range.end);
        }
        let kind = if has(Storage::Pinned) { MemoryKind::Pinned } else { MemoryKind::Device };
        Ok(Memory { kind, bytes: end - start, contents })
    }

    /// Loading a module writes the addresses in its variables' initial values, so those bytes must not be
    /// overwritten.
    fn variable_contents(
        &mut self,
        variable: &Arc<Allocation>,
        module: usize,
        symbol: &str,
    ) -> Result<Vec<Piece>> {
        let (start, module) = (variable.address, self.modules[module].0.clone());
        let Some(first) = module.first_values.get(symbol) else {
            return self.contents(variable, start, variable.describe().range(), true);
        };
        let mut now = vec![0; first.len()];
        variable.read(0, &mut now)?;
        let changed: Vec<bool> =
            now.chunks(8).zip(first.chunks(8)).map(|(now, first)| now != first).collect();
        let (mut contents, mut from) = (Vec::new(), start);
        for run in changed.chunk_by(|one, next| one == next) {
            let to = (from + 8 * run.len() as u64).min(start + now.len() as u64);
            if run[0] {
                contents.extend(self.contents(variable, start, from..to, true)?);
            }
            from = to;
        }
        Ok(contents)
    }

    /// Stores the addresses `range` of `buffer`, as pieces of a block that starts at `start`.
    fn contents(
        &mut self,
        buffer: &Arc<Allocation>,
        start: u64,
        range: Range<u64>,
        keeps_zeros: bool,
    ) -> Result<Vec<Piece>> {
        let (name, whole) = (buffer.name(), buffer.as_bytes());
        self.writer
            .pieces(range.start - start..range.end - start, keeps_zeros, |offset, bytes| {
                whole.read((start + offset - buffer.address) as usize, bytes)?;
                self.addresses.check_contents(&name, buffer.address, start + offset, bytes)
            })
            .map_err(Error::archive)?
    }
}

/// The positions of the members of each block, by address. The blocks are in the order of their first
/// positions, so that the file does not depend on where memory happens to lie.
fn blocks(members: &[Member]) -> Vec<Vec<usize>> {
    let mut order: Vec<usize> = (0..members.len()).collect();
    order.sort_by_key(|position| members[*position].allocation.address);
    let (mut blocks, mut end) = (Vec::<Vec<usize>>::new(), 0);
    // Temporaries have no address, so they come first.
    for position in order {
        let (range, storage) = (members[position].range(), members[position].allocation.storage);
        match blocks.last_mut() {
            Some(block) if range.start < end => block.push(position),
            _ => blocks.push(vec![position]),
        }
        if storage != Storage::Temporary {
            end = end.max(range.end);
        }
    }
    blocks.sort_by_cached_key(|block| block.iter().min().copied());
    blocks
}
