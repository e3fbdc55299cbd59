//! What the routes from source to PTX have in common.

use crate::Error;

/// A compiler, set up for one source.
pub(crate) trait Toolchain {
    /// Compiles the source followed by `appendix`, and instantiates `kernels`, which are C++ names.
    fn build(&self, appendix: &str, kernels: &[String], goal: Goal) -> Result<Built, Failure>;
}

/// The label of the line that names the kernel at `index`, where a route has to write one.
pub(crate) fn kernel_label(index: usize) -> String {
    format!("<instance {index}>")
}

/// What a build is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Goal {
    /// The PTX that will run.
    Module,
    /// Only the symbols of the kernels named.
    Symbols,
    /// Those symbols, and the initial values of variables.
    Data,
}

pub(crate) struct Built {
    pub ptx: String,
    /// The symbol of each kernel that was named.
    pub symbols: Vec<String>,
    /// What the compiler said, such as warnings.
    pub log: String,
}

pub(crate) enum Failure {
    /// The compiler ran and left this log.
    Refused(String),
    /// It did not run.
    Broken(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Broken(error)
    }
}
