//! Parses PTX, finds a kernel's effects and rewrites it, for graphlaunch.
//!
//! [`Module::parse`] reads the text. [`effects()`] proves which buffers and variables a kernel may touch,
//! [`reach()`] bounds where in them one launch may, and [`add_waiting_twins`] prepares kernels for programmatic
//! dependent launch.

mod ast;
mod code;
mod contraction;
mod effects;
mod loads;
mod lone;
mod parse;
mod reach;
mod twins;

pub use ast::*;
pub use effects::{Effects, ParamWord, Use, effects};
pub use lone::{LoneTwin, lone_twin};
pub use parse::ParseError;
pub use reach::{LaunchFacts, reach};
pub use twins::{Relaxed, Twin, add_guarded_twins, add_waiting_twins};

/// Where this crate's source lies, for the build script that compiles the stand-in for the driver.
pub const FOLDER: &str = env!("CARGO_MANIFEST_DIR");
