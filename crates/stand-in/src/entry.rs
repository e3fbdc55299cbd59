//! Decides where each of the program's calls goes: straight to the driver, to a hook, or to the driver after the queue.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char};
use std::sync::atomic::Ordering::Release;
use std::sync::{Mutex, OnceLock};

use graphlaunch_batcher::calls::{self, KNOWN_ENDINGS, MOST_SYMBOLS, Rule};
use graphlaunch_sys::driver::{CUDA_ERROR_NOT_INITIALIZED, CUresult};

use crate::driver::{API, LIBRARY};
use crate::stubs::{SHORTCUTS, SLOTS, spare_stub};
use crate::{dispatch, hooks, lock, process, tallies};

/// An entry point that is not harmless.
#[derive(Clone, Copy)]
pub struct Call {
    /// As the header has it.
    pub name: &'static str,
    pub rule: Rule,
}

enum Target {
    /// Nothing need be done before jumping there.
    Direct(usize),
    AfterQueue(usize, Call),
}

static TARGETS: [OnceLock<Target>; SLOTS] = [const { OnceLock::new() }; SLOTS];

fn target(symbol: &'static str, real: usize) -> Target {
    if API.is_none() {
        tallies::note("", "nothing was batched, since the driver is older than CUDA 12.4");
        return Target::Direct(real);
    }
    match (hooks::find(symbol), calls::rule(symbol)) {
        (Some(hook), _) => Target::Direct(hook),
        (None, Some(rule)) => Target::AfterQueue(real, Call { name: calls::base_name(symbol), rule }),
        (None, None) => Target::Direct(real),
    }
}

extern "C" fn without_driver() -> CUresult {
    CUDA_ERROR_NOT_INITIALIZED
}

/// Does what must come before the call in `slot`, and gives the address to jump to.
///
/// # Safety
/// Unless the slot is a spare one, `symbol` must be its name and last for ever.
pub unsafe extern "C" fn route(slot: u32, symbol: *const c_char, arguments: &[usize; 6]) -> usize {
    // Not `get_or_init`: loading the driver may lead back here.
    let known = &TARGETS[slot as usize];
    if known.get().is_none() {
        // SAFETY: a spare slot has its target before it is handed out, so this is one of the others.
        let symbol = unsafe { CStr::from_ptr(symbol) };
        let (Some(real), Ok(symbol)) = (LIBRARY.and_then(|library| library.symbol(symbol)), symbol.to_str())
        else {
            return without_driver as *const () as usize;
        };
        let _ = known.set(target(symbol, real));
    }
    match known.wait() {
        Target::Direct(address) => {
            SHORTCUTS[slot as usize].store(*address, Release);
            *address
        }
        Target::AfterQueue(real, call) => match dispatch::before_call(call, arguments) {
            Ok(()) => *real,
            Err(status) => process::function_that_returns(status),
        },
    }
}

/// What to hand out in the place of `real`, which `cuGetProcAddress` found for `name`.
pub fn in_place_of(name: &CStr, real: usize) -> usize {
    /// By the real address; and the number of spare slots in use.
    static HANDED_OUT: Mutex<(BTreeMap<usize, usize>, usize)> = Mutex::new((BTreeMap::new(), 0));
    if let Some(known) = lock(&HANDED_OUT).0.get(&real) {
        return *known;
    }
    // Outside the lock, since it takes the loader's.
    let target = target(symbol_of(&name.to_string_lossy(), real).leak(), real);
    let (handed_out, used) = &mut *lock(&HANDED_OUT);
    *handed_out.entry(real).or_insert_with(|| match target {
        Target::Direct(address) => address,
        Target::AfterQueue(..) if MOST_SYMBOLS + *used == SLOTS => {
            dispatch::stop("the program uses more of the driver's functions than there is room for");
            real
        }
        Target::AfterQueue(..) => {
            let slot = MOST_SYMBOLS + *used;
            *used += 1;
            let _ = TARGETS[slot].set(target);
            spare_stub(slot)
        }
    })
}

/// The symbol at `real`, as far as it matters: its ending says which arguments it takes.
fn symbol_of(name: &str, real: usize) -> String {
    let is_real = |symbol: &String| {
        CString::new(symbol.as_str()).ok().zip(*LIBRARY).and_then(|(symbol, library)| library.symbol(&symbol))
            == Some(real)
    };
    let unknown = format!("{name}_unknown");
    let ending_matters = hooks::has_one_for(name) || calls::rule(name) != calls::rule(&unknown);
    let endings = KNOWN_ENDINGS.iter().filter(|_| ending_matters);
    endings.map(|ending| format!("{name}{ending}")).find(is_real).unwrap_or(unknown)
}
