//! The public API, as a user would use it. Most tests run on the simulator and on a GPU.
//!
//! Those that need a GPU are ignored. The GPU bundle runs them, and `make test` runs them on the test driver, but for
//! those whose names end in `real_gpu`.

#[macro_use]
mod support;

mod addresses;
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
mod grids;
mod host_code;
mod libraries;
mod loops;
mod pitfalls;
mod random;
mod random_programs;
mod replays;
mod rounding;
mod saved_captures;
mod simulator_matches_gpu;
mod streams;
mod workloads;
