//! Errors, and the exit status that each leads to.

use graphlaunch::ErrorKind;
use serde_json::json;

use crate::{Status, console};

pub type Result<T> = std::result::Result<T, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub kind: ErrorKind,
    pub message: String,
}

impl Failure {
    pub fn new(kind: ErrorKind, message: impl ToString) -> Self {
        Self { kind, message: message.to_string() }
    }

    pub fn input(message: impl ToString) -> Self {
        Self::new(ErrorKind::Input, message)
    }

    /// Tells the user, and gives the status to exit with.
    pub fn report(&self) -> Status {
        let (kind, status) = match self.kind {
            ErrorKind::Input => ("input", Status::BadInput),
            ErrorKind::Code => ("code", Status::BadInput),
            ErrorKind::Unavailable => ("unavailable", Status::Failed),
            ErrorKind::OutOfMemory => ("out_of_memory", Status::Failed),
            ErrorKind::Fault => ("fault", Status::Failed),
            ErrorKind::Interrupted => ("interrupted", Status::Failed),
            ErrorKind::Driver => ("driver", Status::Failed),
            _ => ("other", Status::Failed),
        };
        console::remark("error", &self.message);
        // The message has gone to standard error already.
        let _ = console::result(&json!({ "error": { "kind": kind, "message": self.message } }), String::new);
        status
    }
}

impl From<graphlaunch::Error> for Failure {
    fn from(error: graphlaunch::Error) -> Self {
        Self::new(error.kind(), error)
    }
}
