//! The checking CPU simulator back end of graphlaunch.
//!
//! [`Simulator`] runs the PTX that a GPU would get, a warp at a time, and checks every access.
//!
//! | Module | Its job |
//! |---|---|
//! | `backend` | the traits of the runtime: modules, streams and graphs |
//! | [`bare`] | the same interpreter and checks without those traits, for the test driver |
//! | `decode` | a kernel's syntax tree to a `program`, once |
//! | `operation`, `float` | what arithmetic instructions compute |
//! | `exec` | launches, blocks and warps |
//! | `memory`, `races` | the address space, and what a task may touch in it |

#[cfg(target_endian = "big")]
compile_error!("the simulator stores values in the host's byte order, which must be the GPU's");

mod backend;
pub mod bare;
mod decode;
mod exec;
mod float;
mod memory;
mod modifiers;
mod operation;
mod program;
mod races;
mod registers;
pub mod testing;
mod types;

pub use backend::{Options, Simulator};
