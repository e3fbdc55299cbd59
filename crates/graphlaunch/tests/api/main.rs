//! The public API, as a user would use it. Most tests run on the simulator and, in the GPU bundle, on a GPU.

#[macro_use]
mod support;

mod arguments;
mod bad_input;
mod check;
mod code;
mod edges;
mod loops;
mod pitfalls;
mod random;
mod random_programs;
mod simulator_matches_gpu;
mod streams;
