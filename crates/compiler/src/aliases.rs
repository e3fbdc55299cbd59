//! Which buffers share memory.

use graphlaunch_ir::{BufferId, Program, SecondaryMap, Storage};

/// Buffers grouped so that two groups never overlap.
#[derive(Clone, Debug)]
pub(crate) struct Aliases {
    group: SecondaryMap<BufferId, usize>,
    members: Vec<usize>,
}

impl Aliases {
    pub fn new(program: &Program) -> Self {
        let mut by_address: Vec<BufferId> = program.buffers.keys().collect();
        by_address.sort_by_key(|buffer| program.buffers[*buffer].address);
        let mut aliases = Self { group: SecondaryMap::with_capacity(by_address.len()), members: Vec::new() };
        let mut end = 0;
        for id in by_address {
            let buffer = &program.buffers[id];
            let unplaced = buffer.storage.is_internal() && buffer.address == 0;
            if unplaced || buffer.address >= end {
                aliases.members.push(0);
            }
            if !unplaced {
                end = end.max(buffer.range().end);
            }
            let group = aliases.members.len() - 1;
            aliases.group[id] = group;
            aliases.members[group] += 1;
        }
        aliases
    }

    pub fn group(&self, buffer: BufferId) -> usize {
        self.group[buffer]
    }

    /// Whether a swap of this buffer can be done by renaming. It cannot if the memory can be reached under a
    /// second name, which renaming would miss, or if it is aligned differently, since a kernel may choose its
    /// path by alignment.
    pub fn can_rename(&self, program: &Program, buffer: BufferId) -> bool {
        let is_plain = matches!(program[buffer].storage, Storage::Device | Storage::Temporary);
        is_plain && self.members[self.group(buffer)] == 1 && program[buffer].address.is_multiple_of(256)
    }
}
