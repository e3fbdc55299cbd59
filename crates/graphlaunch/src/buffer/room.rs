//! Refuses buffers that cannot fit, before any is made. Otherwise the host would overcommit the memory, and
//! then kill the process for using it.

use graphlaunch_ir::Storage;

use crate::{Device, Error, ErrorKind, Result};

pub(crate) struct Room {
    is_simulator: bool,
    /// For the device and for the host: its name, its bytes, and those taken.
    holders: [(&'static str, u64, u64); 2],
}

impl Room {
    pub fn of(device: &Device) -> Self {
        let holders = [("the device", device.profile().memory, 0), ("this machine", host_memory(), 0)];
        Self { is_simulator: device.is_simulator(), holders }
    }

    /// Counts the buffer `name`. Temporaries take memory only inside an executable.
    pub fn take(&mut self, name: &str, storage: Storage, bytes: u64) -> Result<()> {
        let (holder, room, used) =
            &mut self.holders[usize::from(self.is_simulator || storage == Storage::Pinned)];
        *used += if storage == Storage::Temporary { 0 } else { bytes };
        if *used <= *room {
            return Ok(());
        }
        let [needed, had] = [*used, *room].map(|bytes| bytes as f64 / f64::from(1 << 30));
        let cause = format!(
            "with `{name}` the buffers need {needed:.1} GiB of memory, but {holder} has {had:.1} GiB"
        );
        Err(Error::new(ErrorKind::OutOfMemory, cause))
    }
}

fn host_memory() -> u64 {
    let text = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let total = text.lines().find_map(|line| line.strip_prefix("MemTotal:"));
    total
        .and_then(|kib| kib.trim_end_matches("kB").trim().parse::<u64>().ok())
        .map_or(u64::MAX, |kib| kib << 10)
}
