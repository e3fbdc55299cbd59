//! The C boundary: typed arguments, handles, and the one lock that every call takes.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex};

use graphlaunch_sys::driver::*;

use crate::{Driver, Result, require};

/// Exports functions whose first parameter is the locked [`Driver`], and checks each against the header's type.
/// `#[first(function)]` calls that before the lock is taken.
macro_rules! entry_points {
    ($($(#[first($first:ident)])? fn $name:ident($driver:tt: &mut Driver $(, $argument:ident: $ty:ty)* $(,)?) -> Result $body:block)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: <$ty as $crate::interface::Argument>::Raw),*) -> CUresult {
            // SAFETY: `Argument` promises the same layout, and the caller keeps the header's rules for pointers.
            $(let $argument: $ty = unsafe { std::mem::transmute_copy(&$argument) };)*
            $($first();)?
            $crate::interface::call(|$driver: &mut Driver| $body)
        }
        const _: functions::$name = $name;
    )*};
}

thread_local! {
    /// Whether this thread holds the lock, as it does while it runs a host function.
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Runs the body of an entry point.
pub fn call(body: impl FnOnce(&mut Driver) -> Result) -> CUresult {
    static DRIVER: LazyLock<Mutex<Driver>> = LazyLock::new(|| Mutex::new(Driver::new()));
    if IS_INSIDE.replace(true) {
        return CUDA_ERROR_NOT_PERMITTED;
    }
    let result = body(&mut DRIVER.lock().expect("a panic in an entry point ends the process"));
    IS_INSIDE.set(false);
    result.err().unwrap_or(CUDA_SUCCESS)
}

/// A parameter's type on this side of the boundary.
///
/// # Safety
/// It must have the layout of `Raw`, its type in the header, and every value of that must be valid for it.
pub unsafe trait Argument {
    type Raw;
}

macro_rules! as_in_the_header {
    ($($ty:ty),*) => {$(
        // SAFETY: it is the same type.
        unsafe impl Argument for $ty {
            type Raw = Self;
        }
    )*};
}

as_in_the_header! {
    u8, u16, u32, u64, usize, i32, c_void, CUhostFn, CUlaunchConfig, CUlaunchAttributeValue, CUgraphEdgeData,
    CUgraphNodeParams, CUgraphExecUpdateResultInfo, CUmemAllocationProp, CUmemAccessDesc, CUDA_MEMCPY2D, CUDA_MEMCPY3D,
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMSET_NODE_PARAMS, CUDA_HOST_NODE_PARAMS, CUDA_MEM_ALLOC_NODE_PARAMS
}

// SAFETY: pointers have one layout.
unsafe impl<T> Argument for *const T {
    type Raw = Self;
}
// SAFETY: as above.
unsafe impl<T> Argument for *mut T {
    type Raw = Self;
}

/// A pointer to what the caller gives, or null. Only an entry point's arguments become one.
#[repr(transparent)]
pub struct In<T>(*const T);

/// A pointer to what the driver may also write, or null. Only an entry point's arguments become one.
#[repr(transparent)]
pub struct Out<T>(*mut T);

// SAFETY: it is a pointer, to a type of the same layout.
unsafe impl<T: Argument> Argument for In<T> {
    type Raw = *const T::Raw;
}
// SAFETY: as above.
unsafe impl<T: Argument> Argument for Out<T> {
    type Raw = *mut T::Raw;
}

/// A C string that the caller gives, or null.
#[repr(transparent)]
pub struct Text(*const c_char);

// SAFETY: it is that pointer.
unsafe impl Argument for Text {
    type Raw = *const c_char;
}

impl Text {
    pub fn get(&self) -> Result<&CStr> {
        require(!self.0.is_null(), CUDA_ERROR_INVALID_VALUE)?;
        // SAFETY: the caller of the entry point gave a terminated string.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }
}

/// The `count` entries at `start`, or none if that is null.
///
/// # Safety
/// They must be valid for `'a`.
pub unsafe fn list<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: the caller's promise is passed on.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

impl<T: Copy> In<T> {
    pub fn get(&self) -> Result<T> {
        Out(self.0.cast_mut()).get()
    }

    /// # Safety
    /// `count` must be the length that came with this list.
    pub unsafe fn list(&self, count: usize) -> &[T] {
        // SAFETY: the caller of the entry point gave that many.
        unsafe { list(self.0, count) }
    }
}

impl<T: Copy> Out<T> {
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    pub fn address(&self) -> usize {
        self.0 as usize
    }

    pub fn as_in(&self) -> In<T> {
        In(self.0)
    }

    pub fn get(&self) -> Result<T> {
        require(!self.is_null(), CUDA_ERROR_INVALID_VALUE)?;
        // SAFETY: the caller of the entry point gave a value.
        Ok(unsafe { self.0.read_unaligned() })
    }

    pub fn set(&self, value: T) -> Result {
        require(!self.is_null(), CUDA_ERROR_INVALID_VALUE)?;
        self.set_if_wanted(value);
        Ok(())
    }

    pub fn set_if_wanted(&self, value: T) {
        // SAFETY: the caller of the entry point gave room for one value.
        unsafe { self.fill(1, [value]) }
    }

    /// Writes as many of `values` as fit, unless the list is null.
    ///
    /// # Safety
    /// `room` must be the length that came with this list.
    pub unsafe fn fill(&self, room: usize, values: impl IntoIterator<Item = T>) {
        for (index, value) in (0..if self.is_null() { 0 } else { room }).zip(values) {
            // SAFETY: the index is within the room.
            unsafe { self.0.add(index).write_unaligned(value) };
        }
    }
}

/// A number that names an object. No number is used twice, so a stale handle is an error and not a crash.
pub trait Handle: Copy + Ord {
    /// The error for a handle that names nothing.
    const UNKNOWN: CUresult;

    fn numbered(number: usize) -> Self;
}

macro_rules! handles {
    ($($name:ident: $raw:ty, $unknown:ident;)*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(transparent)]
        pub struct $name(pub usize);

        #[allow(dead_code, reason = "not every kind of handle needs both")]
        impl $name {
            pub const NULL: Self = Self(0);

            pub fn raw(self) -> $raw {
                self.0 as $raw
            }
        }

        impl From<$raw> for $name {
            fn from(raw: $raw) -> Self {
                Self(raw as usize)
            }
        }

        impl Handle for $name {
            const UNKNOWN: CUresult = $unknown;

            fn numbered(number: usize) -> Self {
                Self(number)
            }
        }

        // SAFETY: both are one 64-bit word.
        unsafe impl Argument for $name {
            type Raw = $raw;
        }
    )*};
}

handles! {
    ContextId: CUcontext, CUDA_ERROR_INVALID_CONTEXT;
    ModuleId: CUmodule, CUDA_ERROR_INVALID_HANDLE;
    FunctionId: CUfunction, CUDA_ERROR_INVALID_HANDLE;
    LibraryId: CUlibrary, CUDA_ERROR_INVALID_HANDLE;
    KernelId: CUkernel, CUDA_ERROR_INVALID_HANDLE;
    LinkId: CUlinkState, CUDA_ERROR_INVALID_HANDLE;
    PhysicalId: CUmemGenericAllocationHandle, CUDA_ERROR_INVALID_VALUE;
    StreamId: CUstream, CUDA_ERROR_INVALID_HANDLE;
    EventId: CUevent, CUDA_ERROR_INVALID_HANDLE;
    CaptureId: cuuint64_t, CUDA_ERROR_INVALID_VALUE;
    GraphId: CUgraph, CUDA_ERROR_INVALID_VALUE;
    NodeId: CUgraphNode, CUDA_ERROR_INVALID_VALUE;
    ExecutableId: CUgraphExec, CUDA_ERROR_INVALID_VALUE;
}

/// The live objects of one kind. `get` is for the caller's handles, and indexing for the driver's own.
pub struct Table<H, T>(pub BTreeMap<H, T>);

impl<H, T> Default for Table<H, T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

/// A handle that nothing has had.
pub fn new_handle<H: Handle>() -> H {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    H::numbered(NEXT.fetch_add(16, Relaxed))
}

impl<H: Handle, T> Table<H, T> {
    pub fn add(&mut self, object: T) -> H {
        let handle = new_handle();
        self.0.insert(handle, object);
        handle
    }

    pub fn get(&self, handle: H) -> Result<&T> {
        self.0.get(&handle).ok_or(H::UNKNOWN)
    }

    pub fn get_mut(&mut self, handle: H) -> Result<&mut T> {
        self.0.get_mut(&handle).ok_or(H::UNKNOWN)
    }

    pub fn remove(&mut self, handle: H) -> Result<T> {
        self.0.remove(&handle).ok_or(H::UNKNOWN)
    }
}

impl<H: Handle, T> Index<H> for Table<H, T> {
    type Output = T;

    fn index(&self, handle: H) -> &T {
        &self.0[&handle]
    }
}

impl<H: Handle, T> IndexMut<H> for Table<H, T> {
    fn index_mut(&mut self, handle: H) -> &mut T {
        self.0.get_mut(&handle).expect("the driver's own handles are live")
    }
}

/// Writes as much of `text` as fits, and a zero byte.
///
/// # Safety
/// There must be `room` bytes at `to`, and at least one.
pub unsafe fn write_text(text: &str, to: *mut c_char, room: usize) {
    let bytes = text.bytes().take(room - 1).chain([0]);
    // SAFETY: the caller vouches for the room.
    unsafe { Out(to.cast::<u8>()).fill(room, bytes) }
}
