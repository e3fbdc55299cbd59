//! Makes the waiting twin of a kernel that the program loaded, from the PTX in its binary.
//!
//! `graphlaunch_ptx` promises that a twin rounds as its original does when one assembler compiles both. The program's
//! machine code came from the assembler of its toolkit, and the twin comes from the driver's. So one of these must hold:
//!
//! - the driver compiled the program's PTX itself, with no options;
//! - the driver's assembler makes the same instructions of the original; or
//! - the PTX leaves no rounding to the assembler, and is what the machine code was made from.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;

use graphlaunch_ptx::{LoneTwin, Module, lone_twin};
use graphlaunch_sys::driver::*;

use super::fatbin::Code;
use super::images::{self, Image};
use super::{compiler, cubin};
use crate::driver::{api, checked, device_attribute, output};
use crate::kernels::Kernel;

const FIRST_ARCHITECTURE: usize = 90;
/// More PTX than this takes too long to parse.
const MOST_PTX_BYTES: usize = 8 << 20;
/// A launch of this many threads for each multiprocessor runs for several waves. The fraction of a microsecond that a
/// relaxed edge saves is then not worth the loss of its read-only loads.
const LONG_LAUNCH_THREADS: u64 = 8192;

#[derive(Clone, Copy)]
pub struct Twin {
    pub function: usize,
    /// The largest block that it takes.
    pub most_block_threads: u64,
    /// The largest launch that it pays for.
    pub most_threads: u64,
}

/// The PTX to make a twin from, if the kernel has any. The kernel's context must be current.
pub fn source(kernel: &Kernel) -> Result<(Code, bool), String> {
    if images::architecture().is_none_or(|architecture| architecture < FIRST_ARCHITECTURE) {
        return Err("the GPU has no programmatic dependent launch".into());
    }
    let image = images::of(kernel.handle);
    let code = image.as_deref().and_then(Image::code).ok_or("its code could not be read")?;
    match code.ptx.as_ref().map(String::len) {
        None => Err("its binary has no PTX for this GPU".into()),
        Some(MOST_PTX_BYTES..) => Err("its module's PTX is too large".into()),
        Some(_) => Ok((code, image.is_some_and(|image| image.has_options))),
    }
}

/// Compiles and loads a twin in the current context, and gives it with the PTX of both kernels. The error says why the
/// kernel keeps plain edges.
pub fn make(name: &str, code: &Code, has_options: bool) -> Result<(Twin, String), String> {
    let text = code.ptx.as_deref().unwrap_or("");
    let module = Module::parse(text).map_err(|error| format!("its PTX could not be parsed: {error}"))?;
    let lone = lone_twin(&module, text, name)?;
    let compiled = compiler::using(|| assemble(&lone.ptx)).ok_or("the driver could not compile its PTX")?;
    if !keeps_bits(name, code, has_options, &lone, &compiled) {
        return Err(
            "the driver compiles its PTX to other machine code than the binary has, which could round \
                    differently; write its sums with `fma`, or build it with --fmad=false"
                .into(),
        );
    }
    Ok((load(&compiled, &lone).ok_or("the driver could not load its twin")?, lone.ptx))
}

pub(super) fn keeps_bits(
    name: &str,
    code: &Code,
    has_options: bool,
    lone: &LoneTwin,
    compiled: &[u8],
) -> bool {
    let ours = cubin::instructions(compiled, name);
    match &code.cubins[..] {
        [] => !has_options || lone.fixes_every_rounding,
        cubins => {
            ours.is_some() && cubins.iter().all(|theirs| cubin::instructions(theirs, name) == ours)
                || code.is_one_architecture && lone.fixes_every_rounding
        }
    }
}

fn assemble(ptx: &str) -> Option<Vec<u8>> {
    let ptx = CString::new(ptx).ok()?;
    let (ptx, mut bytes) = (ptx.as_bytes_with_nul(), 0);
    // SAFETY: the text is terminated and only read, and the result is copied before the link that owns it is destroyed.
    unsafe {
        let link = output(|link| (api().cuLinkCreate_v2)(0, null_mut(), null_mut(), link))?;
        let (data, name) = (ptx.as_ptr().cast_mut().cast(), c"twin".as_ptr());
        let added = (api().cuLinkAddData_v2)(
            link,
            CU_JIT_INPUT_PTX,
            data,
            ptx.len(),
            name,
            0,
            null_mut(),
            null_mut(),
        );
        let start = checked(added)
            .ok()
            .and_then(|()| output(|start| (api().cuLinkComplete)(link, start, &mut bytes)));
        let compiled = start.map(|start| std::slice::from_raw_parts(start.cast::<u8>(), bytes).to_vec());
        (api().cuLinkDestroy)(link);
        compiled
    }
}

fn load(compiled: &[u8], lone: &LoneTwin) -> Option<Twin> {
    let symbol = CString::new(lone.twin.symbol.as_str()).ok()?;
    let multiprocessors = device_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)? as u64;
    let most_threads =
        if lone.twin.stripped_loads > 0 { LONG_LAUNCH_THREADS * multiprocessors } else { u64::MAX };
    // SAFETY: it is a whole cubin, the name is terminated, and the pointers are to locals.
    unsafe {
        let module = output(|module| (api().cuModuleLoadData)(module, compiled.as_ptr().cast::<c_void>()))?;
        let twin = output(|found| (api().cuModuleGetFunction)(found, module, symbol.as_ptr())).and_then(
            |function| {
                let most = output(|most| {
                    (api().cuFuncGetAttribute)(most, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, function)
                })?;
                Some(Twin { function: function as usize, most_block_threads: most as u64, most_threads })
            },
        );
        if twin.is_none() {
            (api().cuModuleUnload)(module);
        }
        twin
    }
}
