//! Addresses and storage from the operating system.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use graphlaunch_sim::bare::Placement;
use graphlaunch_sys::driver::*;

use crate::context::MEMORY;
use crate::{Result, require};

/// Addresses behind each allocation that belong to nothing, so that a small overrun faults.
const GAP: u64 = 4096;
/// New memory of up to this size holds rubbish, so that nothing relies on zeros. More would be slow.
const MOST_RUBBISH: u64 = 2 << 20;

static DEVICE_BYTES_IN_USE: AtomicU64 = AtomicU64::new(0);

pub fn free_device_bytes() -> u64 {
    MEMORY - DEVICE_BYTES_IN_USE.load(Relaxed)
}

/// A mapping of the host's.
pub struct Pages {
    pub addresses: Range<u64>,
    /// How much it counts against the device's memory.
    device_bytes: u64,
}

impl Pages {
    fn map(bytes: u64, protection: i32) -> Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: the kernel chooses addresses that nothing has.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes as usize, protection, flags, -1, 0) };
        require(start != libc::MAP_FAILED, CUDA_ERROR_OUT_OF_MEMORY)?;
        Ok(Self { addresses: start as u64..start as u64 + bytes, device_bytes: 0 })
    }

    /// Addresses that the host cannot touch, as it cannot a GPU's.
    pub fn reserve(bytes: u64) -> Result<Self> {
        Self::map(bytes.saturating_add(GAP), libc::PROT_NONE)
    }

    /// Zeroed storage.
    pub fn storage(bytes: u64, kind: Kind) -> Result<Self> {
        require(bytes <= free_device_bytes(), CUDA_ERROR_OUT_OF_MEMORY)?;
        let mut pages = Self::map(bytes + GAP, libc::PROT_READ | libc::PROT_WRITE)?;
        pages.device_bytes = if kind == Kind::Pinned { 0 } else { bytes };
        DEVICE_BYTES_IN_USE.fetch_add(pages.device_bytes, Relaxed);
        Ok(pages)
    }

    pub fn rubbish(bytes: u64, kind: Kind) -> Result<Self> {
        let pages = Self::storage(bytes, kind)?;
        // SAFETY: the pages are new, writable and at least this long.
        unsafe { (pages.addresses.start as *mut u8).write_bytes(0xA5, bytes.min(MOST_RUBBISH) as usize) };
        Ok(pages)
    }

    /// The bytes of storage that were asked for.
    pub fn length(&self) -> u64 {
        self.addresses.end - self.addresses.start - GAP
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        DEVICE_BYTES_IN_USE.fetch_sub(self.device_bytes, Relaxed);
        // SAFETY: the mapping is ours, and whatever uses it holds it.
        unsafe {
            libc::munmap(self.addresses.start as _, (self.addresses.end - self.addresses.start) as usize)
        };
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device,
    Pinned,
    Managed,
}

/// Storage at the addresses where the device sees it.
pub struct Region {
    pub kind: Kind,
    start: u64,
    storage: Arc<Pages>,
    _reservation: Option<Arc<Pages>>,
}

impl Region {
    /// Device memory gets addresses of its own. The host can touch the other kinds, so they stay where they are.
    pub fn new(storage: Pages, kind: Kind) -> Result<Self> {
        let reservation = (kind == Kind::Device).then(|| Pages::reserve(storage.length())).transpose()?;
        let start = reservation.as_ref().unwrap_or(&storage).addresses.start;
        Ok(Self { kind, start, storage: Arc::new(storage), _reservation: reservation.map(Arc::new) })
    }

    pub fn mapped(start: u64, reservation: Arc<Pages>, storage: Arc<Pages>) -> Self {
        Self { kind: Kind::Device, start, storage, _reservation: Some(reservation) }
    }

    /// Where the byte at `address`, which is in this region, is stored.
    pub fn storage_of(&self, address: u64) -> *mut u8 {
        (self.storage.addresses.start + (address - self.start)) as *mut u8
    }
}

// SAFETY: the storage is whole pages that this keeps mapped, and its gap covers the rounding.
unsafe impl Placement for Region {
    fn addresses(&self) -> Range<u64> {
        self.start..self.start + self.storage.length()
    }

    fn storage(&self) -> NonNull<u8> {
        NonNull::new(self.storage_of(self.start)).expect("nothing is mapped at address 0")
    }
}
