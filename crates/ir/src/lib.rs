//! Graphs and schedules as plain data, for graphlaunch.

mod scalar;

pub use scalar::{Number, ScalarType};
