//! The public API, as a user would use it. Most tests run on the simulator and, in the GPU bundle, on a GPU.

#[macro_use]
mod support;

mod archives;
mod arguments;
mod bad_input;
mod cache;
mod capture;
mod changes;
mod check;
mod code;
mod control;
mod drawing;
mod edges;
mod formulas;
mod host_code;
mod libraries;
mod loops;
mod pitfalls;
mod random;
mod random_programs;
mod saved_captures;
mod simulator_matches_gpu;
mod streams;
mod workloads;
