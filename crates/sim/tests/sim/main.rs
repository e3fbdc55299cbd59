//! The simulator, through the traits of a back end.

mod checks;
mod corpus;
mod execution;
mod graphs;
mod support;
