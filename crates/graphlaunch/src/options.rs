//! How to compile a graph.

use std::fmt;
use std::str::FromStr;

use graphlaunch_compiler::Optimizations;
use graphlaunch_runtime::Policy;

use crate::{Error, Result};
use graphlaunch_names::suggest;

/// How much is optimised. Every mode gives the same bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mode {
    /// One stream and one launch a step: the reference.
    Plain,
    /// A CUDA graph as one would write it by hand: a chain of about 100 passes with ordinary edges.
    Graph,
    /// Everything.
    #[default]
    Auto,
}

/// An optimisation that can be switched off.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Optimization {
    /// Merging nested graphs and short inner loops into their parents.
    Flatten,
    /// Putting neighbouring maps, stencils and reductions in one kernel.
    Fuse,
    /// Putting several passes of a loop of them in one kernel.
    Tile,
    /// Running independent steps side by side.
    Branch,
    /// Scheduling a kernel while the one before it is finishing (programmatic dependent launch).
    Overlap,
}

macro_rules! spellings {
    ($ty:ident, $noun:literal: $($variant:ident $name:literal),*) => {
        impl fmt::Display for $ty {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(match self { $(Self::$variant => $name,)* })
            }
        }

        impl FromStr for $ty {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self> {
                match name {
                    $($name => Ok(Self::$variant),)*
                    "batch" => Err(Error::input("batching is not switched off by name; use mode `plain`, or a batch of 1")),
                    _ => Err(Error::input(format!("there is no {} `{name}`; {}", $noun, suggest(name, [$($name),*])))),
                }
            }
        }
    };
}

spellings!(Mode, "mode": Plain "plain", Graph "graph", Auto "auto");
spellings!(Optimization, "optimisation": Flatten "flatten", Fuse "fuse", Tile "tile", Branch "branch", Overlap "overlap");

/// Options for [`Graph::compile_with`](crate::Graph::compile_with).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(crate) mode: Mode,
    batch: Option<u64>,
    pub(crate) wait: bool,
    disabled: Vec<Optimization>,
    interruptible: bool,
    pub(crate) untimed: bool,
    pub(crate) unbuilt: bool,
    /// Whether every swap moves data.
    moves_data: bool,
    /// The batch of the graph, if it is marked lockstep.
    pub(crate) lockstep: Option<u64>,
}

impl Options {
    /// The defaults: mode `auto`, in which a CUDA graph is built once it would repay its cost.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets the mode.
    pub fn mode(self, mode: Mode) -> Self {
        Self { mode, ..self }
    }

    /// Puts this many passes of each loop in a graph, instead of what the cost model advises.
    pub fn batch(self, passes: u64) -> Self {
        Self { batch: Some(passes), ..self }
    }

    /// Builds, while compiling, the kernels and CUDA graphs that would otherwise be built over many runs. The
    /// first run then has only to upload its graphs.
    pub fn wait(self, wait: bool) -> Self {
        Self { wait, ..self }
    }

    /// Has the host drive a long loop with a flag, so that
    /// [`Executable::run_with`](crate::Executable::run_with) can stop it. Otherwise it may run on the device
    /// from start to end.
    pub fn interruptible(self, interruptible: bool) -> Self {
        Self { interruptible, ..self }
    }

    /// Switches an optimisation off.
    pub fn disable(mut self, optimization: Optimization) -> Self {
        self.disabled.push(optimization);
        self
    }

    /// What a check compares with: mode `plain`, with swaps that move data, so that it trusts no effects.
    pub(crate) fn reference() -> Self {
        Self { mode: Mode::Plain, moves_data: true, ..Self::default() }
    }

    /// The mode, optimisations and policy that these options and the environment come to.
    pub(crate) fn resolve(&self) -> Result<(Mode, Optimizations, Policy)> {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty() && value != "0");
        let locating = is_set("GRAPHLAUNCH_LOCATE_FAULTS");
        let mode = if locating || is_set("GRAPHLAUNCH_PLAIN") { Mode::Plain } else { self.mode };
        let policy = match (mode, self.lockstep.or(self.batch)) {
            (_, Some(0)) => return Err(Error::input("a batch needs at least one pass")),
            _ if locating => Policy::LocateFaults,
            (Mode::Plain, _) => Policy::Plain,
            (_, Some(size)) if self.lockstep.is_some() => Policy::Lockstep(size),
            (_, Some(size)) => Policy::Batch(size),
            (Mode::Graph, None) => Policy::LikeHandWritten,
            (Mode::Auto, None) => Policy::Model,
        };
        let allowed = if mode == Mode::Auto { Optimizations::ALL } else { Optimizations::LINE };
        let is_on = |optimization| !self.disabled.contains(&optimization);
        let optimizations = Optimizations {
            flatten: allowed.flatten && is_on(Optimization::Flatten),
            fuse: allowed.fuse && is_on(Optimization::Fuse),
            tile: allowed.tile && is_on(Optimization::Tile),
            branch: allowed.branch && is_on(Optimization::Branch),
            overlap: allowed.overlap && is_on(Optimization::Overlap),
            rename: !self.moves_data,
            batch: self.lockstep.or(self.batch),
            interruptible: self.interruptible,
            ..allowed
        };
        Ok((mode, optimizations, policy))
    }
}

/// Whether the environment forces mode `plain`.
pub fn is_forced_plain() -> bool {
    matches!(Options::new().resolve(), Ok((Mode::Plain, ..)))
}
