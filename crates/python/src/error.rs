//! Errors as exceptions, and exceptions of the user's code on their way through the library.

use std::fmt;
use std::sync::Mutex;

use graphlaunch::{Error, ErrorKind};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::call::lock;

/// An exception of the user's code, as the source of an [`Error`].
#[derive(Debug)]
struct Raised {
    /// Made at once, since an error is formatted on threads that must not take the interpreter lock.
    text: String,
    /// Taken out when it is raised again. An executable keeps its callback's error, and the traceback often
    /// refers to that executable: a cycle that Python's collector could not see.
    exception: Mutex<Option<PyErr>>,
}

impl fmt::Display for Raised {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl std::error::Error for Raised {}

/// The error that carries an exception of the user's code back to [`exception`].
pub(crate) fn carry(raised: PyErr) -> Error {
    Error::other(Raised { text: raised.to_string(), exception: Mutex::new(Some(raised)) })
}

/// The exception that `error` carries, with its text.
fn take_carried(error: &Error) -> Option<(&str, PyErr)> {
    let raised: &Raised = std::error::Error::source(error)?.downcast_ref()?;
    Some((&raised.text, lock(&raised.exception).take()?))
}

/// The exception for `error`: the user's own if it carries one, or else one of the package's.
pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let message = error.to_string();
    if error.kind() == ErrorKind::Interrupted
        && let Err(signal) = py.check_signals()
    {
        return with_exception_note(py, signal, &message);
    }
    let Some((text, raised)) = take_carried(error) else { return of_kind(py, error.kind(), message) };
    // The note need not repeat what the exception says.
    let context = message.strip_suffix(text).unwrap_or(&message).trim_end_matches([':', ' ']);
    // A message of several lines explains why the exception is only a symptom.
    if context.contains('\n') && raised.is_instance_of::<PyException>(py) {
        let explained = of_kind(py, error.kind(), message);
        explained.set_cause(py, Some(raised));
        return explained;
    }
    with_exception_note(py, raised, context)
}

fn of_kind(py: Python<'_>, kind: ErrorKind, message: String) -> PyErr {
    let name = match kind {
        ErrorKind::Input => "InputError",
        ErrorKind::Code => "CodeError",
        ErrorKind::Unavailable => "UnavailableError",
        ErrorKind::OutOfMemory => "OutOfMemoryError",
        ErrorKind::Fault => "FaultError",
        ErrorKind::Interrupted => "Interrupted",
        ErrorKind::Driver => "DriverError",
        _ => "Error",
    };
    let made = py.import("graphlaunch._errors").and_then(|errors| errors.call_method1(name, (message,)));
    made.map_or_else(|failure| failure, PyErr::from_value)
}

pub(crate) fn input(py: Python<'_>, message: impl Into<String>) -> PyErr {
    of_kind(py, ErrorKind::Input, message.into())
}

/// `raised`, with a note that its traceback shows.
pub(crate) fn with_exception_note(py: Python<'_>, raised: PyErr, note: &str) -> PyErr {
    // `add_note` needs Python 3.11.
    let value = raised.value(py);
    let mut notes: Vec<String> =
        value.getattr("__notes__").and_then(|notes| notes.extract()).unwrap_or_default();
    notes.push(format!("graphlaunch: {note}"));
    let _ = value.setattr("__notes__", notes);
    raised
}
