//! The memory that temporaries live in.

use std::ops::Range;

use graphlaunch_ir::{EntityRef, PrimaryMap, Schedule, SlotId};

use crate::Context;
use crate::backend::{Memory, Result, Space};

const ALIGNMENT: usize = 256;

/// Room for the slots of a schedule: one allocation, or on the simulator one for each slot, so that
/// its messages can name them and its checks can tell them apart.
#[derive(Default)]
pub(crate) struct Arena {
    blocks: Vec<(Box<dyn Memory>, usize)>,
}

fn block_sizes(context: &Context, slots: &[usize]) -> Vec<usize> {
    if context.profile().simulated || slots.is_empty() {
        return slots.into();
    }
    vec![slots.iter().map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum()]
}

impl Arena {
    /// An arena that has room for `slots`, and for whatever `self` has room for.
    pub fn grown(&self, context: &Context, slots: &[usize]) -> Result<Self> {
        let mut sizes = block_sizes(context, slots);
        sizes.resize(sizes.len().max(self.blocks.len()), 0);
        sizes.iter_mut().zip(&self.blocks).for_each(|(size, (_, own))| *size = (*size).max(*own));
        let allocate = |size: usize| Ok((context.backend().allocate(size, Space::Device)?, size));
        Ok(Self { blocks: sizes.into_iter().map(allocate).collect::<Result<_>>()? })
    }

    pub fn fits(&self, context: &Context, slots: &[usize]) -> bool {
        let sizes = block_sizes(context, slots);
        sizes.len() <= self.blocks.len()
            && sizes.iter().zip(&self.blocks).all(|(size, (_, room))| size <= room)
    }

    pub fn bytes(&self) -> usize {
        self.blocks.iter().map(|(_, size)| size).sum()
    }

    pub fn ranges(&self) -> impl Iterator<Item = Range<u64>> {
        self.blocks.iter().map(|(memory, size)| memory.address()..memory.address() + *size as u64)
    }

    /// The address of each of the schedule's slots.
    pub fn addresses(&self, context: &Context, schedule: &Schedule) -> PrimaryMap<SlotId, u64> {
        if !context.profile().simulated {
            let mut next = self.blocks.first().map_or(0, |(memory, _)| memory.address());
            let take = |bytes: &usize| {
                let address = next;
                next += bytes.next_multiple_of(ALIGNMENT) as u64;
                address
            };
            return schedule.slots.values().map(take).collect();
        }
        for (slot, (memory, _)) in self.blocks.iter().enumerate() {
            let tenants: Vec<_> = schedule
                .placed
                .iter()
                .filter(|(_, own)| own.index() == slot)
                .map(|(buffer, _)| &schedule.program[*buffer])
                .collect();
            if let Some(first) = tenants.first() {
                memory.describe(
                    &tenants.iter().map(|buffer| &*buffer.name).collect::<Vec<_>>().join(" or "),
                    first.ty,
                );
            }
        }
        self.blocks.iter().map(|(memory, _)| memory.address()).collect()
    }

    /// Tells the simulator that this memory is uninitialised.
    pub fn forget(&self) {
        self.blocks.iter().for_each(|(memory, _)| memory.forget());
    }
}
