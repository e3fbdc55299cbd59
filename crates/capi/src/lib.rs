//! The C library. `include/graphlaunch.h` is generated from it, comments included, so those are written for C
//! programmers.

// The header states the requirements on each pointer in C terms, so a "Safety" section would only repeat them.
#![allow(clippy::missing_safety_doc)]

mod accelerate;
mod batched_loop;
mod entries;
mod executable;
mod plan;
mod pointers;
mod status;
