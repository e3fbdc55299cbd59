//! Captured steps in archives: other people's kernels, as machine code with relocated arguments.
//!
//! | Module | Its job |
//! |---|---|
//! | [`stored`], `verify`, `summary` | the stored types, their checks, and what they hold in words |
//! | [`regions`] | what each address of the saving process belongs to |
//! | [`relocate`] | which words of a node are pointers |
//! | [`steps`] | the way back: stored nodes as steps of the IR |
//! | `needs` | which cubins some steps need |
//! | [`layout`] | where the memory that they reach goes in the file |

pub mod layout;
mod needs;
pub mod regions;
pub mod relocate;
pub mod steps;
pub mod stored;
mod summary;
#[cfg(test)]
mod tests;
mod verify;
