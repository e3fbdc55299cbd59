//! How Python calls the library: without the interpreter lock, and with errors attributed to the user's line.
//!
//! Nearly any call can wait for the GPU, even a drop, and the GPU can be waiting for a callback that needs
//! the lock. So no call holds it.

use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

use graphlaunch::fronts_only::Site;
use graphlaunch::{Error, Result};
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use pyo3::{ffi, intern};

use crate::error::exception;

/// Runs `work` without the interpreter lock. Its errors become exceptions, and name the user's line.
pub(crate) fn call<T: Send>(py: Python<'_>, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| Site::with_caller(users_line, work)).map_err(|error| exception(py, &error))
}

/// The innermost line of Python that is outside this package.
fn users_line() -> Site {
    let find = |py: Python<'_>| -> PyResult<Site> {
        let mut frame = py.import(intern!(py, "sys"))?.call_method0(intern!(py, "_getframe"))?;
        loop {
            let globals = frame.getattr(intern!(py, "f_globals"))?;
            let module = globals.get_item(intern!(py, "__name__")).map(|name| name.to_string());
            let package = module.as_deref().unwrap_or_default().split('.').next();
            if !matches!(package, Some("graphlaunch" | "contextlib")) {
                let file = frame.getattr(intern!(py, "f_code"))?.getattr(intern!(py, "co_filename"))?;
                return Ok(Site::new(file.to_string(), frame.getattr(intern!(py, "f_lineno"))?.extract()?));
            }
            frame = frame.getattr(intern!(py, "f_back"))?;
        }
    };
    Python::try_attach(|py| find(py).ok()).flatten().unwrap_or_else(|| Site::new("<python>", 1))
}

/// Calls a function of the user's.
///
/// Once the interpreter is shutting down, Python before 3.14 ends any other thread that wants its lock, with
/// `pthread_exit`. Unwinding through the library's frames would abort the process, so the thread waits here for the
/// process to end instead, as later versions make it do.
pub(crate) fn call_users<'py>(
    function: &Bound<'py, PyAny>,
    arguments: impl IntoPyObject<'py, Output = Bound<'py, PyTuple>, Error = PyErr>,
) -> PyResult<Bound<'py, PyAny>> {
    // PyO3 declares this as a function that never unwinds.
    unsafe extern "C-unwind" {
        fn PyObject_CallObject(
            function: *mut ffi::PyObject,
            arguments: *mut ffi::PyObject,
        ) -> *mut ffi::PyObject;
    }
    struct WaitForever;
    impl Drop for WaitForever {
        fn drop(&mut self) {
            loop {
                std::thread::park();
            }
        }
    }
    let arguments = arguments.into_pyobject(function.py())?;
    let if_ended = WaitForever;
    // SAFETY: this thread holds the interpreter lock, both objects are alive, and the second is a tuple.
    let result = unsafe { PyObject_CallObject(function.as_ptr(), arguments.as_ptr()) };
    std::mem::forget(if_ended);
    // SAFETY: the call gives a new reference, or null with an exception set.
    unsafe { Bound::from_owned_ptr_or_err(function.py(), result) }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A value that is dropped without the interpreter lock.
pub(crate) struct Held<T: Send>(Option<T>);

impl<T: Send> From<T> for Held<T> {
    fn from(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T: Send> Deref for Held<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only the drop takes the value")
    }
}

impl<T: Send> Drop for Held<T> {
    fn drop(&mut self) {
        let value = self.0.take();
        Python::try_attach(|py| py.detach(|| drop(value)));
    }
}

/// A value that threads take turns to change.
pub(crate) struct Shared<T: Send> {
    value: Held<Mutex<T>>,
    /// The thread whose turn it is, or 0.
    user: AtomicUsize,
}

impl<T: Send> From<T> for Shared<T> {
    fn from(value: T) -> Self {
        Self { value: Mutex::new(value).into(), user: AtomicUsize::new(0) }
    }
}

impl<T: Send> Shared<T> {
    /// Waits for this thread's turn, so it belongs inside a [`call`].
    pub(crate) fn turn<R>(&self, work: impl FnOnce(&mut T) -> Result<R>) -> Result<R> {
        thread_local!(static MARK: u8 = const { 0 });
        let this_thread = MARK.with(|mark| std::ptr::from_ref(mark) as usize);
        let mut value = match self.value.try_lock() {
            Ok(value) => value,
            Err(TryLockError::WouldBlock) if self.user.load(Relaxed) == this_thread => {
                return Err(Error::other("a graph's own code cannot use the object that is calling it"));
            }
            Err(_) => lock(&self.value),
        };
        self.user.store(this_thread, Relaxed);
        let result = work(&mut value);
        self.user.store(0, Relaxed);
        result
    }

    pub(crate) fn call<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut T) -> Result<R> + Send,
    ) -> PyResult<R> {
        call(py, || self.turn(work))
    }
}
