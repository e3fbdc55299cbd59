//! Gives each temporary a slot of memory.

use graphlaunch_ir::{BufferId, Schedule, Storage};

/// Temporaries are compiled at addresses from here up, which no real allocation has.
const ARENA: u64 = 1 << 62;

pub(crate) fn place(schedule: &mut Schedule) {
    let mut address = ARENA;
    for (position, buffer) in schedule.program.buffers.iter_mut().enumerate() {
        if buffer.storage == Storage::Temporary {
            schedule.placed.insert(BufferId(position as u32), schedule.slots.len());
            schedule.slots.push(buffer.bytes());
            buffer.address = address;
            address += (buffer.bytes() as u64 + 1).next_multiple_of(256);
        }
    }
}
