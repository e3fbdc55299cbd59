//! Parses PTX, finds a kernel's effects and rewrites it, for graphlaunch.

mod ast;
mod parse;

pub use ast::*;
pub use parse::ParseError;
