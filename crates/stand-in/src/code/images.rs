//! Which loaded image each handle of a module, a library or a kernel comes from.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_uint};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, OnceLock};

use graphlaunch_sys::driver::*;

use super::cubin;
use super::fatbin::{self, Code};
use crate::driver::device_attribute;
use crate::{lock, os};

/// What nvcc puts in front of a fat binary: this number, a version, and a pointer.
const WRAPPER_MAGIC: [u8; 4] = 0x4662_43b1_u32.to_le_bytes();
/// An image that the program may free is copied if it is no larger than the first, while all copies fit the second.
const MOST_BYTES_EACH: usize = 1 << 20;
const MOST_BYTES: usize = 32 << 20;

static COPIED_BYTES: AtomicUsize = AtomicUsize::new(0);

enum Bytes {
    /// The address of a constant of the program or of one of its libraries.
    Constant(usize),
    Copied(Vec<u8>),
}

pub struct Image {
    bytes: Bytes,
    /// Whether it was loaded with options that change what the driver compiles its PTX to.
    pub has_options: bool,
    reach: OnceLock<Option<Reach>>,
}

impl Drop for Image {
    fn drop(&mut self) {
        if let Bytes::Copied(bytes) = &self.bytes {
            COPIED_BYTES.fetch_sub(bytes.len(), Relaxed);
        }
    }
}

/// How the kernels of an image can reach the host.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Reach {
    pub prints: bool,
    pub has_managed_variables: bool,
}

/// What a handle lasts as long as, unless it is unloaded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Lifetime {
    Context,
    Process,
}

static IMAGES: Mutex<BTreeMap<usize, (Arc<Image>, Lifetime)>> = Mutex::new(BTreeMap::new());

impl Image {
    /// The code for the current context's GPU.
    pub fn code(&self) -> Option<Code> {
        let architecture = architecture()?;
        match &self.bytes {
            Bytes::Copied(bytes) => fatbin::code_for(bytes, architecture),
            Bytes::Constant(start) => {
                // SAFETY: the loader has just said that these bytes are mapped and constant. A library is not closed
                // while its kernels are being launched.
                let bytes = unsafe {
                    std::slice::from_raw_parts(*start as *const u8, os::constant_bytes_from(*start)?)
                };
                let length =
                    if bytes.starts_with(cubin::MAGIC) { cubin::length(bytes)? } else { bytes.len() };
                fatbin::code_for(bytes.get(..length)?, architecture)
            }
        }
    }
}

/// That of the current context's GPU, as 90 for sm_90.
pub fn architecture() -> Option<usize> {
    let major = device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    Some((10 * major + device_attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as usize)
}

/// # Safety
/// The driver must just have loaded the image at `start`.
unsafe fn keep(mut start: *const u8) -> Option<Bytes> {
    // SAFETY: any image that loads is longer than a magic number, and is as long as its header says.
    let bytes = unsafe {
        let first = |start: *const u8, length| std::slice::from_raw_parts(start, length);
        if first(start, 4) == WRAPPER_MAGIC {
            start = start.add(8).cast::<*const u8>().read_unaligned();
            (!start.is_null()).then_some(())?;
        }
        if os::constant_bytes_from(start as usize).is_some() {
            return Some(Bytes::Constant(start as usize));
        }
        match first(start, 4) {
            magic if magic == fatbin::MAGIC => {
                first(start, fatbin::length(first(start, fatbin::HEADER_BYTES))?)
            }
            magic if magic == cubin::MAGIC => first(start, cubin::length(first(start, cubin::HEADER_BYTES))?),
            _ => CStr::from_ptr(start.cast()).to_bytes(),
        }
    };
    (bytes.len() <= MOST_BYTES_EACH && COPIED_BYTES.load(Relaxed) + bytes.len() <= MOST_BYTES)
        .then_some(())?;
    COPIED_BYTES.fetch_add(bytes.len(), Relaxed);
    Some(Bytes::Copied(bytes.into()))
}

/// # Safety
/// The driver must just have loaded the image at `start`.
pub unsafe fn add(handle: usize, start: *const u8, lifetime: Lifetime, has_options: bool) {
    // SAFETY: the caller's promise is passed on.
    let image =
        unsafe { keep(start) }.map(|bytes| Arc::new(Image { bytes, has_options, reach: OnceLock::new() }));
    set(&mut lock(&IMAGES), handle, image, lifetime);
}

/// Notes that a handle comes from the image of another, as a kernel does from its module's.
pub fn add_part(part: usize, whole: usize, lifetime: Lifetime) {
    let mut images = lock(&IMAGES);
    let image = images.get(&whole).map(|(image, _)| image.clone());
    set(&mut images, part, image, lifetime);
}

fn set(
    images: &mut BTreeMap<usize, (Arc<Image>, Lifetime)>,
    handle: usize,
    image: Option<Arc<Image>>,
    lifetime: Lifetime,
) {
    match image {
        Some(image) => images.insert(handle, (image, lifetime)),
        None => images.remove(&handle),
    };
}

/// Forgets the image of a handle that is being unloaded, or else all that may end with a context.
pub fn remove(unloaded: Option<usize>) {
    let mut images = lock(&IMAGES);
    match unloaded.map(|handle| images.remove(&handle)) {
        Some(Some((gone, _))) => images.retain(|_, (image, _)| !Arc::ptr_eq(image, &gone)),
        Some(None) => {}
        None => images.retain(|_, (_, lifetime)| *lifetime == Lifetime::Process),
    }
}

pub fn of(handle: usize) -> Option<Arc<Image>> {
    lock(&IMAGES).get(&handle).map(|(image, _)| image.clone())
}

/// None if the kernel's code is not known.
pub fn reach_of(kernel: usize) -> Option<Reach> {
    let image = of(kernel)?;
    *image.reach.get_or_init(|| reach(&image.code()?))
}

pub(super) fn reach(code: &Code) -> Option<Reach> {
    let ptx = code.ptx.as_deref().unwrap_or("");
    let mut reach =
        Reach { prints: ptx.contains("vprintf"), has_managed_variables: ptx.contains(".managed") };
    for cubin in &code.cubins {
        for (name, is_managed) in cubin::symbols(cubin)? {
            reach.prints |= name == b"vprintf";
            reach.has_managed_variables |= is_managed;
        }
    }
    Some(reach)
}

/// Whether any of the options of a load does more than ask for its log.
///
/// # Safety
/// There must be `count` of them.
pub unsafe fn changes_code(options: *const CUjit_option, count: c_uint) -> bool {
    let is_for_log = |option| (CU_JIT_WALL_TIME..=CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES).contains(&option);
    // SAFETY: the caller vouches for the list.
    !options.is_null() && !(0..count as usize).all(|index| is_for_log(unsafe { *options.add(index) }))
}
