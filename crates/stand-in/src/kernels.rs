//! What the driver says about a kernel, and the attributes that the program has set on it.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_int};
use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use graphlaunch_batcher::hash_of;
use graphlaunch_sys::driver::*;

use crate::driver::{api, output};
use crate::{lanes, lock, process};

/// The attributes that are set on all kernels of one name, as a hash; 0 while there is none. It goes by the name since
/// one kernel can have two handles, a `CUfunction` and a `CUkernel`, and either takes attributes.
pub type Settings = Arc<AtomicU64>;

pub struct Kernel {
    pub handle: usize,
    /// Whether the handle is a `CUkernel`, which a node takes in another field.
    pub is_in_library: bool,
    pub name: CString,
    /// Where each argument lies among the bytes of all.
    pub parameters: Vec<Range<usize>>,
    pub settings: Settings,
}

/// The name of a kernel, and whether its handle is a `CUkernel`.
fn identify(handle: usize) -> Option<(CString, bool)> {
    (handle != 0).then_some(())?;
    // SAFETY: the program gave the handle as one or the other, and the driver tells them apart. A name is terminated.
    unsafe {
        let of_function = output(|name| (api().cuFuncGetName)(name, handle as _));
        let name = of_function.or_else(|| output(|name| (api().cuKernelGetName)(name, handle as _)))?;
        (!name.is_null()).then(|| (CStr::from_ptr(name).into(), of_function.is_none()))
    }
}

impl Kernel {
    /// Describes a kernel that has just been launched.
    pub fn describe(handle: usize) -> Option<Self> {
        let (name, is_in_library) = identify(handle)?;
        let mut parameters = Vec::new();
        // The driver has no count, so ask until the index is refused.
        loop {
            let (index, mut start, mut size) = (parameters.len(), 0, 0);
            // SAFETY: the handle is of this kind, and the pointers are to locals.
            let status = unsafe {
                if is_in_library {
                    (api().cuKernelGetParamInfo)(handle as _, index, &mut start, &mut size)
                } else {
                    (api().cuFuncGetParamInfo)(handle as _, index, &mut start, &mut size)
                }
            };
            match status {
                CUDA_SUCCESS => parameters.push(start..start + size),
                CUDA_ERROR_INVALID_VALUE => break,
                _ => return None,
            }
        }
        let settings = lock(&KNOWN).by_name.entry(name.clone()).or_default().clone();
        Some(Self { handle, is_in_library, name, parameters, settings })
    }

    pub fn argument_bytes(&self) -> usize {
        self.parameters.iter().map(|parameter| parameter.end).max().unwrap_or(0)
    }

    pub fn settings(&self) -> u64 {
        self.settings.load(Acquire)
    }

    /// An attribute of the kernel in the current context.
    pub fn attribute(&self, attribute: CUfunction_attribute) -> Option<c_int> {
        // SAFETY: the handle is of this kind, and the pointers are to locals.
        unsafe {
            let function = match self.is_in_library {
                true => output(|function| (api().cuKernelGetFunction)(function, self.handle as _))?,
                false => self.handle as _,
            };
            output(|value| (api().cuFuncGetAttribute)(value, attribute, function))
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Setting {
    pub function: usize,
    pub attribute: c_int,
    pub device: CUdevice,
}

struct Known {
    by_name: BTreeMap<CString, Settings>,
    values: BTreeMap<Setting, c_int>,
}

static KNOWN: Mutex<Known> = Mutex::new(Known { by_name: BTreeMap::new(), values: BTreeMap::new() });

/// Sets an attribute by calling `real`. Libraries set the same value before each launch, which cuts nothing. A change
/// sends the lanes that hold the kernel, and gives its launches new forms, so the next of each is made at its own call.
pub fn set(setting: Setting, value: c_int, real: impl FnOnce() -> CUresult) -> CUresult {
    let Some(_inside) = process::enter() else { return real() };
    if lock(&KNOWN).values.get(&setting) == Some(&value) {
        return real();
    }
    let Some((name, _)) = identify(setting.function) else {
        lanes::cut(lanes::ALL, "cuFuncSetAttribute", false);
        return real();
    };
    let settings = lock(&KNOWN).by_name.entry(name).or_default().clone();
    lanes::send_those_holding(&settings);
    let status = real();
    if status == CUDA_SUCCESS {
        let mut known = lock(&KNOWN);
        let before = known.values.insert(setting, value).map_or(0, |old| hash_of((setting, old)));
        settings.fetch_add(hash_of((setting, value)).wrapping_sub(before), Release);
    }
    status
}

/// Forgets the values, since their handles may come to mean other kernels. A kernel that lives on keeps its hash, which
/// so still shows that it has attributes.
pub fn forget_settings() {
    let mut known = lock(&KNOWN);
    known.values.clear();
    known.by_name.retain(|_, settings| settings.load(Acquire) != 0 || Arc::strong_count(settings) > 1);
}
