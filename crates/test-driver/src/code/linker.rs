//! The linker, which only assembles one text of PTX.
//!
//! A real driver loads its compiler on first use, and crashes if that library's exit handlers run during a link.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use graphlaunch_sys::driver::*;

use crate::interface::{LinkId, Out};
use crate::{Driver, require};

const COMPILING_TIME: Duration = Duration::from_millis(100);

static IS_COMPILING: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    safe fn atexit(handler: extern "C" fn()) -> c_int;
}

extern "C" fn unload_compiler() {
    assert!(!IS_COMPILING.load(SeqCst), "the process ended while the compiler was at work");
}

fn take_the_compilers_time() {
    static LOADED: Once = Once::new();
    LOADED.call_once(|| _ = atexit(unload_compiler));
    IS_COMPILING.store(true, SeqCst);
    std::thread::sleep(COMPILING_TIME);
    IS_COMPILING.store(false, SeqCst);
}

entry_points!(
    fn cuLinkCreate_v2(
        driver: &mut Driver,
        _count: c_uint,
        _options: *mut CUjit_option,
        _values: *mut *mut c_void,
        link: Out<LinkId>,
    ) -> Result {
        driver.context().and_then(|_| link.set(driver.links.add(Vec::new())))
    }

    #[first(take_the_compilers_time)]
    fn cuLinkAddData_v2(
        driver: &mut Driver,
        link: LinkId,
        kind: CUjitInputType,
        data: *mut c_void,
        _bytes: usize,
        _name: *const c_char,
        _count: c_uint,
        _options: *mut CUjit_option,
        _values: *mut *mut c_void,
    ) -> Result {
        require(kind == CU_JIT_INPUT_PTX && driver.links.get(link)?.is_empty(), CUDA_ERROR_NOT_SUPPORTED)?;
        // SAFETY: the header demands that PTX is terminated.
        driver.links[link] = unsafe { driver.assemble(data) }?;
        Ok(())
    }

    fn cuLinkComplete(
        driver: &mut Driver,
        link: LinkId,
        cubin: Out<*mut c_void>,
        bytes: Out<usize>,
    ) -> Result {
        let linked = driver.links.get_mut(link)?;
        bytes.set_if_wanted(linked.len());
        cubin.set(linked.as_mut_ptr().cast())
    }

    fn cuLinkDestroy(driver: &mut Driver, link: LinkId) -> Result {
        driver.links.remove(link).map(drop)
    }
);
