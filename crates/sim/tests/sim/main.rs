//! The simulator, through the traits of a back end.

mod checks;
mod execution;
mod graphs;
mod support;
