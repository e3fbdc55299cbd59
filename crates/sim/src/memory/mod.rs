//! The simulated address space.
//!
//! The upper bits of a generic address number a region. The first few regions are the windows
//! onto shared, local and parameter memory. Each later one holds one allocation in its middle and
//! is never used again, so a stray or stale pointer lands in no other buffer, and the region
//! tells which buffer was meant. The test driver chooses addresses itself instead, as a [`Placement`].

mod bytes;
mod ranges;
mod views;

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

use graphlaunch_runtime::backend::{BackendError, Failure, Memory, ScalarType};

pub(crate) use bytes::with_cells;
pub use bytes::{Bytes, Cell};
pub use ranges::{RangeLog, RangeSet};
pub use views::{AccessLog, Problem, Rules, View, Views};

const REGION_BITS: u32 = 37;
pub const SHARED_WINDOW: u64 = 1 << REGION_BITS;
pub const LOCAL_WINDOW: u64 = 2 << REGION_BITS;
pub const PARAMETER_WINDOW: u64 = 3 << REGION_BITS;
/// Function addresses, which can be called but not read.
pub const CODE_WINDOW: u64 = 4 << REGION_BITS;
const FIRST_ALLOCATION: u64 = 8;
const REGIONS: u64 = 1 << (63 - REGION_BITS);

/// Away from multiples of 2^32, so that the lanes of an access mostly share their upper word.
const ALLOCATION_START: u64 = (1 << (REGION_BITS - 2)) + (1 << 30);
const MAX_ALLOCATION: u64 = 1 << (REGION_BITS - 1);

/// Shared variables are kept apart in the same way, each in the middle of this many addresses.
pub const SHARED_SLOT: u64 = 1 << 19;

/// The generic address at which the region of `address` starts.
pub fn region(address: u64) -> u64 {
    address >> REGION_BITS << REGION_BITS
}

/// Whether `address` is outside the windows.
pub fn is_global(address: u64) -> bool {
    !matches!(region(address), SHARED_WINDOW | LOCAL_WINDOW | PARAMETER_WINDOW)
}

/// Locks a mutex whose data stays sound if a holder panics.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// What an allocation is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Buffer,
    /// A `__device__` variable.
    Variable,
    /// A `__constant__` variable.
    Constant,
}

/// Memory whose address and storage come from outside the simulator.
///
/// # Safety
/// The storage must be aligned to 8, and its length, rounded up to whole 8-byte words, must stay readable and
/// writable for as long as this lives.
pub unsafe trait Placement: Any + Send + Sync {
    /// The addresses at which kernels see it. They must not overlap those of other live memory.
    fn addresses(&self) -> Range<u64>;
    /// Where its bytes are in the host's memory.
    fn storage(&self) -> NonNull<u8>;
}

/// Finds a place for this many zeroed bytes.
pub type Placer = fn(u64) -> Option<Arc<dyn Placement>>;

/// A buffer or a module's variable.
pub struct Allocation {
    pub addresses: Range<u64>,
    /// The addresses that are attributed to this allocation, whether or not they are in bounds.
    pub territory: Range<u64>,
    pub role: Role,
    pub data: Bytes,
    /// Not zero for each uninitialised byte. Only temporaries have it.
    unwritten: OnceLock<Bytes>,
    /// The name for messages, and the size of an element.
    label: Mutex<Option<(String, u64)>>,
    /// What `data` is borrowed from, if it is.
    pub placement: Option<Arc<dyn Placement>>,
}

impl Allocation {
    pub fn length(&self) -> usize {
        (self.addresses.end - self.addresses.start) as usize
    }

    /// The offset of an address inside the allocation.
    pub fn offset(&self, address: u64) -> usize {
        (address - self.addresses.start) as usize
    }

    pub fn unwritten(&self) -> Option<&Bytes> {
        self.unwritten.get()
    }

    /// Starts to keep track of which bytes have a value. All have one at first.
    pub fn track_unwritten(&self) -> &Bytes {
        self.unwritten.get_or_init(|| Bytes::new(self.length()))
    }

    pub fn mark_written(&self, range: Range<usize>) {
        if let Some(unwritten) = self.unwritten() {
            unwritten.fill(range, 1, 0);
        }
    }

    pub fn set_label(&self, name: &str, element_size: u64) {
        *lock(&self.label) = Some((name.to_owned(), element_size.max(1)));
    }

    /// Names the place of `address`, which may lie outside the allocation.
    pub fn describe(&self, address: u64) -> String {
        let offset = address.wrapping_sub(self.addresses.start) as i64;
        let length = self.length() as u64;
        let Some((name, size)) = lock(&self.label).clone() else {
            return format!("byte {offset} of an unnamed buffer ({length} bytes)");
        };
        if size == 1 {
            return format!("byte {offset} of `{name}` ({length} bytes)");
        }
        let element =
            format!("element {} of `{name}` ({} elements)", offset.div_euclid(size as i64), length / size);
        match offset.rem_euclid(size as i64) {
            0 => element,
            byte => format!("byte {byte} of {element}"),
        }
    }
}

/// All live allocations of one simulator.
#[derive(Default)]
pub struct AddressSpace {
    /// By the start of each territory.
    live: Mutex<BTreeMap<u64, Arc<Allocation>>>,
    allocated: AtomicU64,
    /// Where allocations go, if not in a region each.
    placer: Option<Placer>,
}

impl AddressSpace {
    pub fn placed_by(placer: Placer) -> Self {
        Self { placer: Some(placer), ..Self::default() }
    }

    pub fn allocate(self: &Arc<Self>, length: u64, role: Role) -> Result<Owner, BackendError> {
        let refusal = |cause: &str| {
            BackendError::new(
                Failure::OutOfMemory,
                format!("the simulator cannot allocate {length} bytes: {cause}"),
            )
        };
        let too_much = || refusal("this machine has too little memory; try a smaller problem");
        if let Some(placer) = self.placer {
            return Ok(self.attach(placer(length).ok_or_else(too_much)?, role));
        }
        let data = usize::try_from(length).ok().filter(|_| length <= MAX_ALLOCATION).and_then(Bytes::try_new);
        let data = data.ok_or_else(too_much)?;
        let number = FIRST_ALLOCATION + self.allocated.fetch_add(1, Ordering::Relaxed);
        if number >= REGIONS {
            return Err(refusal("it has used up its addresses; create a new device"));
        }
        let start = (number << REGION_BITS) + ALLOCATION_START;
        let territory = region(start)..region(start) + (1 << REGION_BITS);
        Ok(self.insert(start..start + length, territory, role, data, None))
    }

    pub fn attach(self: &Arc<Self>, placement: Arc<dyn Placement>, role: Role) -> Owner {
        let Range { start, end } = placement.addresses();
        // SAFETY: a placement vouches for its storage, and the allocation keeps it alive.
        let data = unsafe { Bytes::borrowed(placement.storage(), (end - start) as usize) };
        self.insert(start..end, start..end.max(start + 1), role, data, Some(placement))
    }

    fn insert(
        self: &Arc<Self>,
        addresses: Range<u64>,
        territory: Range<u64>,
        role: Role,
        data: Bytes,
        placement: Option<Arc<dyn Placement>>,
    ) -> Owner {
        let allocation = Arc::new(Allocation {
            addresses,
            territory,
            placement,
            role,
            data,
            unwritten: OnceLock::new(),
            label: Mutex::new(None),
        });
        lock(&self.live).insert(allocation.territory.start, allocation.clone());
        Owner { allocation, space: self.clone() }
    }

    /// The live allocation whose territory holds `address`.
    pub fn near(&self, address: u64) -> Option<Arc<Allocation>> {
        let live = lock(&self.live);
        let (_, below) = live.range(..=address).next_back()?;
        below.territory.contains(&address).then(|| below.clone())
    }

    /// Names the place of any global address.
    pub fn describe(&self, address: u64) -> String {
        let allocated = FIRST_ALLOCATION..FIRST_ALLOCATION + self.allocated.load(Ordering::Relaxed);
        match self.near(address) {
            Some(allocation) => allocation.describe(address),
            None if allocated.contains(&(address >> REGION_BITS)) => {
                format!("address {address:#x}, in a freed buffer")
            }
            None if address < 1 << 16 => format!("address {address:#x}, through a null pointer"),
            None => format!("address {address:#x}, which is in no buffer"),
        }
    }
}

/// Keeps an allocation alive.
pub struct Owner {
    pub allocation: Arc<Allocation>,
    space: Arc<AddressSpace>,
}

impl Drop for Owner {
    fn drop(&mut self) {
        lock(&self.space.live).remove(&self.allocation.territory.start);
    }
}

impl Memory for Owner {
    fn address(&self) -> u64 {
        self.allocation.addresses.start
    }

    fn describe(&self, name: &str, ty: ScalarType) {
        self.allocation.set_label(name, ty.size() as u64);
    }

    fn forget(&self) {
        let unwritten = self.allocation.track_unwritten();
        unwritten.fill(0..unwritten.capacity(), 1, 0xFF);
    }
}
