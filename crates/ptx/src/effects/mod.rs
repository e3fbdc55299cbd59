//! What a kernel may read and write, proved from its PTX.
//!
//! [`lower`] turns the kernel, with a copy of each callee for each call, into a few kinds of [`flow`] between
//! nodes. [`solve`] then grows each node's [`value`] until nothing changes. The analysis is flow-insensitive: a
//! register holds everything that is ever assigned to it, which is sound for any PTX and loses little on a
//! compiler's, where few registers are reused.
//!
//! Two things are assumed, because whoever launches a kernel must guarantee them: a pointer plus an integer
//! stays inside what it pointed into, and so does an access to a local array.

mod flow;
mod format;
mod instruction;
mod lower;
mod memory;
mod scope;
mod solve;
mod value;

use crate::Module;
use crate::code::lasting_variables;

/// An 8-byte word of a kernel parameter: a whole parameter, or a field of a struct passed by value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ParamWord {
    /// Which parameter, from 0.
    pub param: usize,
    /// Bytes from the start of that parameter.
    pub offset: usize,
}

/// What a kernel may do to a buffer or variable. Neither is a promise that it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Use {
    /// It may read some of it.
    pub reads: bool,
    /// It may write some of it.
    pub writes: bool,
}

impl Use {
    const READ: Self = Self { reads: true, writes: false };
    const WRITE: Self = Self { reads: false, writes: true };
    const BOTH: Self = Self { reads: true, writes: true };

    fn include(&mut self, other: Self) {
        self.reads |= other.reads;
        self.writes |= other.writes;
    }
}

/// Everything that a launch may do outside its own threads and blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// The use of each buffer, in the order of the words given to [`effects`].
    pub pointers: Vec<Use>,
    /// The `.global` and `.const` variables that it uses, sorted by their PTX names. The compiler's
    /// own tables and strings are among them, as reads.
    pub variables: Vec<(String, Use)>,
    /// A variable that it may write, and that is declared inside a function. Those are not in `variables`, since
    /// their names need not be unique, and the driver cannot be asked for them.
    pub inner_variable: Option<String>,
    /// What it may take the distance between: pointers by their positions, and `None` for any variable.
    pub measured: Vec<Option<usize>>,
    /// Whether it may call `printf`.
    pub prints: bool,
    /// Why it may touch anything, or depend on where a buffer lies. If this is set, every pointer
    /// and variable is marked as read and written, and `prints` is set if the module can print.
    pub unknown: Option<String>,
}

/// Finds what the kernel `entry` may touch, when `pointers` are the words of its parameters that
/// hold addresses of buffers, and every other word is an integer.
///
/// Known effects also mean that the kernel does the same wherever its buffers lie, as long as they
/// overlap alike, have the same alignment, up to 256 bytes, and keep the distances in [`Effects::measured`].
pub fn effects(module: &Module, entry: &str, pointers: &[ParamWord]) -> Effects {
    lower::lower(module, entry, pointers)
        .and_then(|program| solve::solve(module, program, pointers.len()))
        .unwrap_or_else(|reason| anything(module, entry, pointers.len(), reason))
}

fn anything(module: &Module, entry: &str, pointers: usize, reason: String) -> Effects {
    use crate::Space::{Const, Global};
    let in_memory = module.variables.iter().filter(|v| matches!(v.space, Global | Const));
    let mut variables: Vec<_> = in_memory.map(|v| (v.name.clone(), Use::BOTH)).collect();
    variables.sort_by(|a, b| a.0.cmp(&b.0));
    let reachable = module.functions.iter().filter(|function| !function.is_entry || function.name == entry);
    let mut inner = reachable.flat_map(|function| &function.body).flat_map(lasting_variables);
    Effects {
        inner_variable: inner.find(|variable| variable.space == Global).map(|variable| variable.name.clone()),
        measured: Vec::new(),
        pointers: vec![Use::BOTH; pointers],
        variables,
        prints: module.function("vprintf").is_some(),
        unknown: Some(reason),
    }
}
