//! Executes graphlaunch schedules over a back end.

pub mod backend;

pub use backend::Backend;
