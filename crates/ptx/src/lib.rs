//! Parses PTX, finds a kernel's effects and rewrites it, for graphlaunch.
//!
//! [`Module::parse`] reads the text. [`effects()`] proves which buffers and variables a kernel may touch, and
//! [`add_waiting_twins`] prepares kernels for programmatic dependent launch.

mod ast;
mod code;
mod effects;
mod parse;
mod twins;

pub use ast::*;
pub use effects::{Effects, ParamWord, Use, effects};
pub use parse::ParseError;
pub use twins::{Relaxed, Twin, add_guarded_twins, add_waiting_twins};
