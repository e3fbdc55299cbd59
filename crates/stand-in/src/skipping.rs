//! `--skip-waits`: puts waits off as [`Waits`] decides, and watches for the ways in which the host could notice.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{LazyLock, Mutex, MutexGuard};

use graphlaunch_batcher::waits::{Scope, VARIABLE, Waits};
use graphlaunch_sys::driver::*;

use crate::code::images;
use crate::dispatch::{LEGACY, after_queue, place_of};
use crate::driver::{Memory, api, beside_captures, checked, device_attribute, in_context, memory_at};
use crate::entry::Call;
use crate::kernels::Kernel;
use crate::lanes::{self, Place};
use crate::request::{Launch, Request};
use crate::{lock, os, per_thread, process, tallies};

/// A process's mappings lie between these.
const ADDRESSES: std::ops::Range<u64> = 1 << 16..1 << 47;
const MOST_PAGES: usize = 1 << 16;

static IS_ON: LazyLock<AtomicBool> = LazyLock::new(|| process::is_set(VARIABLE).into());
/// Whether the skipping has ended, and nothing is owed.
static HAS_ENDED: AtomicBool = AtomicBool::new(false);
static SKIPPED: AtomicU64 = AtomicU64::new(0);

struct Skipper {
    waits: Waits,
    /// The one thread that has used the GPU. With a second, one could see what the other has not waited for.
    thread: Option<usize>,
    /// The kernels that cannot print.
    kernels: BTreeMap<usize, Kernel>,
    /// Pages that an argument has seemed to point to, and that the host cannot reach.
    harmless_pages: BTreeSet<u64>,
}

static SKIPPER: Mutex<Skipper> = Mutex::new(Skipper {
    waits: Waits::NEW,
    thread: None,
    kernels: BTreeMap::new(),
    harmless_pages: BTreeSet::new(),
});

/// For the library's call, which comes before any call of the driver.
#[unsafe(no_mangle)]
extern "C" fn graphlaunch_stand_in_skip_waits() {
    IS_ON.store(true, Relaxed);
}

pub fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub fn skipped() -> u64 {
    SKIPPED.load(Relaxed)
}

/// The state, while waits may be skipped. Other threads wait here while an owed wait is being made.
fn skipper() -> Option<MutexGuard<'static, Skipper>> {
    if !is_on() || HAS_ENDED.load(Acquire) {
        return None;
    }
    let (mut skipper, thread) = (lock(&SKIPPER), per_thread::own_stream());
    if *skipper.thread.get_or_insert(thread) != thread {
        skipper.keep_all(Some("more than one thread uses the GPU"));
    }
    Some(skipper)
}

/// Makes a wait that was put off.
fn make_up_for(owed: Option<Scope>) {
    let Some(Scope { context, stream }) = owed else { return };
    lanes::cut(lanes::ALL, "a wait that was put off", true);
    let stream = stream.filter(|stream| !per_thread::is_own_stream_of_a_thread(*stream));
    // SAFETY: destroying the context or the stream would have made up for the wait first.
    let wait = || unsafe {
        stream.map_or_else(|| (api().cuCtxSynchronize)(), |stream| (api().cuStreamSynchronize)(stream as _))
    };
    if let Err(status) = checked(in_context(context, || beside_captures(wait))) {
        process::keep_error(status);
    }
}

/// Describes a kernel, or says how its code could reach the host.
fn quiet_kernel(handle: usize) -> Result<Kernel, &'static str> {
    match (Kernel::describe(handle), images::reach_of(handle)) {
        (_, Some(reach)) if reach.prints => Err("a kernel ran whose module uses `printf`"),
        (_, Some(reach)) if reach.has_managed_variables => {
            Err("a kernel ran whose module has managed variables")
        }
        (Some(kernel), Some(_)) => Ok(kernel),
        _ => Err("a kernel ran whose code could not be read, so it may print"),
    }
}

impl Skipper {
    fn keep_all(&mut self, why: Option<&str>) {
        make_up_for(self.waits.keep_all());
        if !HAS_ENDED.swap(true, Release)
            && let Some(why) = why
        {
            tallies::note("", &format!("waits were kept once {why}"));
        }
    }

    /// How the host could see what `launch` does without a call, if it could.
    fn leak_of(&mut self, launch: &Launch<'_>) -> Option<&'static str> {
        let kernel = match self.kernels.entry(launch.function) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => match quiet_kernel(launch.function) {
                Ok(kernel) => slot.insert(kernel),
                Err(why) => return Some(why),
            },
        };
        let mut words = vec![0; launch.packed_bytes().unwrap_or(kernel.argument_bytes()).div_ceil(8)];
        // SAFETY: these are the kernel's parameters, and the launch has succeeded.
        unsafe { launch.copy_arguments(&kernel.parameters, &mut words) };
        let points_to_host =
            words.into_iter().any(|word| ADDRESSES.contains(&word) && !self.is_harmless(word));
        points_to_host.then_some("a kernel was given an address that the host can reach")
    }

    /// Some systems let a kernel use any of the host's memory, with no call that would show it.
    fn is_harmless(&mut self, address: u64) -> bool {
        if self.harmless_pages.contains(&(address >> 12)) {
            return true;
        }
        let is_harmless = match memory_at(address) {
            Memory::Device(_) => true,
            Memory::Shared => false,
            Memory::Unknown => {
                !os::is_mapped(address as usize)
                    || device_attribute(CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS) == Some(0)
            }
        };
        if self.harmless_pages.len() == MOST_PAGES {
            self.harmless_pages.clear();
        }
        self.harmless_pages.extend(is_harmless.then_some(address >> 12));
        is_harmless
    }
}

/// Makes up for any wait, and skips no more.
pub fn keep_all(why: Option<&str>) {
    if is_on() {
        lock(&SKIPPER).keep_all(why);
    }
}

pub fn before_launch(Place { context, stream }: Place) {
    if let Some(mut skipper) = skipper() {
        make_up_for(skipper.waits.before_launch(Scope { context, stream: Some(stream) }));
    }
}

pub fn after_launch(request: &Request<'_>) {
    if let Request::Launch(launch) = request
        && let Some(mut skipper) = skipper()
        && let Some(why) = skipper.leak_of(launch)
    {
        skipper.keep_all(Some(why));
    }
}

pub fn before_call(call: &Call) {
    match skipper() {
        Some(mut skipper) if call.rule.shares_memory => {
            skipper.keep_all(Some(&format!("the program called {}, which can share memory", call.name)));
        }
        Some(mut skipper) => make_up_for(skipper.waits.before_other_call()),
        None => {}
    }
}

pub fn forget_kernels() {
    if let Some(mut skipper) = skipper() {
        skipper.kernels.clear();
    }
}

/// Puts a wait off, or makes it by calling `real`.
pub fn wait(name: &'static str, mut scope: Scope, real: impl FnOnce() -> CUresult) -> CUresult {
    let given = scope.stream.unwrap_or(LEGACY);
    scope.stream = scope.stream.map(|stream| place_of(stream).stream);
    let Some(inside) = process::enter() else { return real() };
    if !process::is_stopped() && skipper().is_some_and(|mut skipper| skipper.waits.puts_off(scope)) {
        SKIPPED.fetch_add(1, Relaxed);
        return process::take_error().err().unwrap_or(CUDA_SUCCESS);
    }
    drop(inside);
    let status = after_queue(name, &[given], real);
    if status == CUDA_SUCCESS
        && let Some(_inside) = process::enter()
        && let Some(mut skipper) = skipper()
    {
        skipper.waits.waited(scope);
    }
    status
}
