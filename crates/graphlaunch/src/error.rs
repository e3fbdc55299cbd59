//! The one error type.

use std::fmt;
use std::sync::Arc;

use graphlaunch_ir::{Site, StepError};
use graphlaunch_runtime::RunError;
use graphlaunch_runtime::backend::{BackendError, Failure};

/// The result of anything that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, where the user wrote it, and what to do about it.
pub struct Error {
    kind: ErrorKind,
    message: String,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument, a name, a shape or a file is wrong.
    Input,
    /// A kernel's source does not compile, or its code cannot run on this device.
    Code,
    /// The driver, the GPU or the compiler is missing or too old.
    Unavailable,
    /// There is not enough memory.
    OutOfMemory,
    /// A kernel faulted, or the simulator caught it doing wrong.
    Fault,
    /// The run was asked to stop.
    Interrupted,
    /// The driver refused a call.
    Driver,
    /// The caller's own code failed, or did what a graph cannot hold; see [`Error::other`].
    Other,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), source: None }
    }

    pub(crate) fn input(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    /// Wraps an error of the caller's, to return it from a closure that this crate calls.
    ///
    /// The call that reports the failure gives `error` back as its [`source`](std::error::Error::source).
    pub fn other(error: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        let source = error.into();
        Self { kind: ErrorKind::Other, message: source.to_string(), source: Some(source.into()) }
    }

    /// The kind of error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts `context` and a colon before the message.
    pub(crate) fn within(mut self, context: impl fmt::Display) -> Self {
        self.message = format!("{context}: {}", self.message);
        self
    }

    pub(crate) fn at(self, site: &Site) -> Self {
        self.within(site)
    }

    // These are not `From`, which would make the internal crates' types public API.

    pub(crate) fn step(error: StepError) -> Self {
        Self::input(error.to_string())
    }

    pub(crate) fn plan(error: graphlaunch_plan::Error) -> Self {
        Self::input(error.0)
    }

    pub(crate) fn backend(error: BackendError) -> Self {
        Self::run(error.into())
    }

    /// Wraps an error from the caller's closure, so that it crosses the runtime and [`Self::run`] can unwrap
    /// it.
    pub(crate) fn into_backend(self) -> BackendError {
        BackendError { source: self.source, ..BackendError::new(Failure::Foreign, self.message) }
    }

    pub(crate) fn run(error: RunError) -> Self {
        let (error, position) = match error {
            RunError::Step(error) => return Self::step(error),
            RunError::Interrupted(_) => return Self::new(ErrorKind::Interrupted, error.to_string()),
            RunError::Backend { error, position } => (error, position),
        };
        let kind = match error.kind {
            Failure::Unavailable => ErrorKind::Unavailable,
            Failure::OutOfMemory => ErrorKind::OutOfMemory,
            Failure::BadCode => ErrorKind::Code,
            Failure::NotFound => ErrorKind::Input,
            Failure::Fault => ErrorKind::Fault,
            Failure::Interrupted => ErrorKind::Interrupted,
            Failure::Driver => ErrorKind::Driver,
            Failure::Foreign => ErrorKind::Other,
        };
        let parts = [error.task.map(|task| task.to_string()), position, Some(error.message)];
        let message = parts.into_iter().flatten().collect::<Vec<_>>().join(": ");
        Self { kind, message, source: error.source }
    }

    pub(crate) fn archive(error: graphlaunch_archive::Error) -> Self {
        match error {
            graphlaunch_archive::Error::Invalid(message) => Self::input(message),
            graphlaunch_archive::Error::Unwritable(_) => Self::other(error.to_string()),
        }
    }

    pub(crate) fn captured(error: graphlaunch_captured::Error) -> Self {
        match error {
            graphlaunch_captured::Error::Input(message) => Self::input(message),
            graphlaunch_captured::Error::Other(message) => Self::other(message),
            graphlaunch_captured::Error::Backend(error) => Self::backend(error),
            graphlaunch_captured::Error::Archive(error) => Self::archive(error),
        }
    }

    pub(crate) fn compiler(error: graphlaunch_nvrtc::Error) -> Self {
        use graphlaunch_nvrtc::Error::{Compile, UnknownInstance};
        let kind = match error {
            Compile { .. } => ErrorKind::Code,
            UnknownInstance { .. } => ErrorKind::Input,
            _ => ErrorKind::Unavailable,
        };
        Self::new(kind, error.to_string())
    }
}

/// This conversion exists with or without the feature `cudarc`, so that type inference is the same in both
/// cases.
impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::other(error)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&graphlaunch_names::printable(&self.message))
    }
}

/// The message as it is, since this is what `unwrap` and `main` print.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
