//! Errors as exceptions, and exceptions of the user's code on their way through the library.

use std::collections::VecDeque;
use std::sync::Mutex;

use graphlaunch::{Error, ErrorKind};
use pyo3::exceptions::PyException;
use pyo3::prelude::*;

use crate::call::lock;

/// The exceptions that are on their way, each with the text that stands for it in an error's message.
/// A callback raises on a thread of the driver, and any later call may report that.
static RAISED: Mutex<VecDeque<(String, PyErr)>> = Mutex::new(VecDeque::new());
/// Older ones than this were swallowed by a fallback.
const MOST_RAISED: usize = 8;

/// The error that carries an exception of the user's code back to [`exception`].
pub(crate) fn carry(raised: PyErr) -> Error {
    let text = raised.to_string();
    let _swallowed = {
        let mut waiting = lock(&RAISED);
        waiting.push_back((text.clone(), raised));
        (waiting.len() > MOST_RAISED).then(|| waiting.pop_front())
    };
    Error::other(text)
}

/// The exception for `error`: the user's own if it carries one, or else one of the package's.
pub(crate) fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let message = error.to_string();
    if error.kind() == ErrorKind::Interrupted
        && let Err(signal) = py.check_signals()
    {
        return noted(py, signal, &message);
    }
    let carried = {
        let mut waiting = lock(&RAISED);
        waiting.iter().rposition(|(text, _)| message.ends_with(text)).and_then(|found| waiting.remove(found))
    };
    let Some((text, raised)) = carried else { return of_kind(py, error.kind(), message) };
    let context = message[..message.len() - text.len()].trim_end_matches([':', ' ']);
    // More than a line explains why the exception is only a symptom.
    if context.contains('\n') && raised.is_instance_of::<PyException>(py) {
        let explained = of_kind(py, error.kind(), message);
        explained.set_cause(py, Some(raised));
        return explained;
    }
    noted(py, raised, context)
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
pub(crate) fn noted(py: Python<'_>, raised: PyErr, note: &str) -> PyErr {
    // `add_note` needs Python 3.11.
    let value = raised.value(py);
    let mut notes: Vec<String> =
        value.getattr("__notes__").and_then(|notes| notes.extract()).unwrap_or_default();
    notes.push(format!("graphlaunch: {note}"));
    let _ = value.setattr("__notes__", notes);
    raised
}
