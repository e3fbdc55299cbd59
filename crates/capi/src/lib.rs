//! The C library. `include/graphlaunch.h` is generated from it, comments included, so those speak C.

// The header states each pointer's terms in the words of C, where a section "Safety" would be noise.
#![allow(clippy::missing_safety_doc)]

mod batched_loop;
mod executable;
mod plan;
mod pointers;
mod status;
