//! The few functions of the C library that `std` does not wrap. They are declared here because this crate is compiled
//! without Cargo, and so without the `libc` crate.

use std::ffi::{CStr, c_char, c_int, c_long, c_ulong, c_void};
use std::sync::LazyLock;
use std::thread::JoinHandle;
use std::time::Instant;

use graphlaunch_batcher::Nanoseconds;

const RTLD_LAZY: c_int = 1;
const RTLD_NOLOAD: c_int = 4;
const SIG_SETMASK: c_int = 2;
const PR_SET_TIMERSLACK: c_int = 29;
const SYS_GETTID: c_long = 186;
const PT_LOAD: u32 = 1;
const PF_W: u32 = 2;

type SignalSet = [u64; 16];

/// The start of `struct dl_phdr_info`.
#[repr(C)]
struct LoadedObject {
    base: usize,
    name: *const c_char,
    segments: *const Segment,
    count: u16,
}

/// `Elf64_Phdr`.
#[repr(C)]
struct Segment {
    kind: u32,
    flags: u32,
    offset: usize,
    address: usize,
    physical_address: usize,
    file_size: usize,
    memory_size: usize,
    alignment: usize,
}

type Visitor = unsafe extern "C" fn(*const LoadedObject, usize, *mut c_void) -> c_int;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dlerror() -> *const c_char;
    fn dl_iterate_phdr(visitor: Visitor, data: *mut c_void) -> c_int;
    fn pthread_sigmask(how: c_int, new: *const SignalSet, old: *mut SignalSet) -> c_int;
    fn prctl(option: c_int, ...) -> c_int;
    fn mincore(page: usize, length: usize, residence: *mut u8) -> c_int;
    fn sched_getaffinity(thread: c_int, bytes: usize, set: *mut Processors) -> c_int;
    fn sched_setaffinity(thread: c_int, bytes: usize, set: *const Processors) -> c_int;
    fn syscall(number: c_long, ...) -> c_long;
    pub safe fn sched_getcpu() -> c_int;
    pub safe fn atexit(handler: extern "C" fn()) -> c_int;
    pub safe fn pthread_atfork(
        prepare: Option<extern "C" fn()>,
        parent: Option<extern "C" fn()>,
        child: Option<extern "C" fn()>,
    ) -> c_int;
}

/// A loaded library. It is never closed.
#[derive(Clone, Copy)]
pub struct Library(usize);

impl Library {
    /// # Safety
    /// The library's initialisers must be safe to run.
    pub unsafe fn open(name: &CStr) -> Option<Self> {
        // SAFETY: the name is terminated, and the caller vouches for the rest.
        found(unsafe { dlopen(name.as_ptr(), RTLD_LAZY) }).map(Self)
    }

    pub fn already_loaded(name: &CStr) -> Option<Self> {
        // SAFETY: the name is terminated, and nothing is loaded.
        found(unsafe { dlopen(name.as_ptr(), RTLD_LAZY | RTLD_NOLOAD) }).map(Self)
    }

    pub fn symbol(self, name: &CStr) -> Option<usize> {
        // SAFETY: the library is open, and the name is terminated.
        found(unsafe { dlsym(self.0 as *mut c_void, name.as_ptr()) })
    }

    /// # Safety
    /// `F` must be the type of a pointer to that function.
    pub unsafe fn function<F>(self, name: &CStr) -> Option<F> {
        // SAFETY: the caller vouches for the type.
        self.symbol(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }
}

/// Clears the loader's error after a failure, so that the program does not take it for one of its own.
fn found(address: *mut c_void) -> Option<usize> {
    if address.is_null() {
        dlerror();
    }
    (!address.is_null()).then_some(address as usize)
}

pub fn now() -> Nanoseconds {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_nanos() as Nanoseconds
}

/// Starts a thread that gets none of the program's signals, and whose sleeps end on time.
pub fn spawn<T: Send + 'static>(body: impl FnOnce() -> T + Send + 'static) -> Option<JoinHandle<T>> {
    let mut before = [0; 16];
    // SAFETY: both sets have the size of a `sigset_t`. The new thread inherits the mask.
    unsafe { pthread_sigmask(SIG_SETMASK, &[u64::MAX; 16], &mut before) };
    let thread = std::thread::Builder::new().name("graphlaunch".into()).spawn(|| {
        // SAFETY: this option takes one number: nanoseconds, where the default is 50,000.
        unsafe { prctl(PR_SET_TIMERSLACK, 1000 as c_ulong) };
        body()
    });
    // SAFETY: as above.
    unsafe { pthread_sigmask(SIG_SETMASK, &before, std::ptr::null_mut()) };
    thread.ok()
}

pub fn is_main_thread() -> bool {
    // SAFETY: this call takes no arguments. Older C libraries have no function for it.
    unsafe { syscall(SYS_GETTID) == c_long::from(std::process::id()) }
}

/// A `cpu_set_t`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Processors([u64; 16]);

impl Processors {
    /// Those that the calling thread may run on, or none if the system will not say.
    pub fn allowed() -> Self {
        let mut set = Self([0; 16]);
        // SAFETY: the set has this size.
        unsafe { sched_getaffinity(0, size_of::<Self>(), &mut set) };
        set
    }

    pub fn count(&self) -> u32 {
        self.0.iter().map(|word| word.count_ones()).sum()
    }

    /// Lets the calling thread run on all of these but one, if that leaves any.
    pub fn keep_off(mut self, processor: c_int) {
        let Some(word) = usize::try_from(processor).ok().and_then(|index| self.0.get_mut(index / 64)) else {
            return;
        };
        *word &= !(1 << (processor % 64));
        if self.0 != [0; 16] {
            // SAFETY: the set has this size.
            unsafe { sched_setaffinity(0, size_of::<Self>(), &self) };
        }
    }
}

/// Whether the process has mapped the page at `address`.
pub fn is_mapped(address: usize) -> bool {
    // SAFETY: one page needs one byte of output, and the page itself is not touched.
    unsafe { mincore(address & !0xfff, 1, &mut 0) == 0 }
}

/// The bytes from `address` to the end of its segment, if that is a read-only one of a loaded program or library.
pub fn constant_bytes_from(address: usize) -> Option<usize> {
    unsafe extern "C" fn visit(object: *const LoadedObject, _: usize, data: *mut c_void) -> c_int {
        // SAFETY: the loader describes one object, and `data` is the pair below.
        let (base, segments, (address, length)) = unsafe {
            let LoadedObject { base, segments, count, .. } = *object;
            (
                base,
                std::slice::from_raw_parts(segments, count.into()),
                &mut *data.cast::<(usize, Option<usize>)>(),
            )
        };
        let constant = segments.iter().filter(|segment| segment.kind == PT_LOAD && segment.flags & PF_W == 0);
        let mut ranges =
            constant.map(|segment| base + segment.address..base + segment.address + segment.file_size);
        *length = ranges.find(|range| range.contains(address)).map(|range| range.end - *address);
        length.is_some().into()
    }
    let mut search = (address, None::<usize>);
    // SAFETY: the visitor takes this pair.
    unsafe { dl_iterate_phdr(visit, (&raw mut search).cast()) };
    search.1
}
