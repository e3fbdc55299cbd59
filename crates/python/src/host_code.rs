//! Python functions as steps: what they declare, how they are kept, and what they are given.

use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use graphlaunch::fronts_only::ViewExt;
use graphlaunch::{CaptureScope, Error, HostScope, Result};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyByteArray};
use pyo3::{PyTraverseError, PyVisit};

use crate::call::{Held, call, call_users, lock};
use crate::error::{carry, input};
use crate::memory::{View, byte_array};
use crate::value::Value;

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Uses(pub Held<graphlaunch::Uses>);

#[pymethods]
impl Uses {
    #[new]
    fn new(reads: Vec<Py<View>>, writes: Vec<Py<View>>, values: Vec<Py<Value>>, unknown: bool) -> Self {
        let uses = if unknown { graphlaunch::Uses::unknown() } else { graphlaunch::Uses::new() };
        let uses = reads.iter().fold(uses, |uses, view| uses.reads(&view.get().0));
        let uses = writes.iter().fold(uses, |uses, view| uses.writes(&view.get().0));
        Self(values.iter().fold(uses, |uses, value| uses.value(value.get().0.clone())).into())
    }
}

/// Owns a step's function where the cycle collector can see it, since a function often refers to the
/// object that holds its graph. The package keeps this for as long as the step can run.
#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Code(pub Function);

#[pymethods]
impl Code {
    #[new]
    fn new(function: Py<PyAny>) -> Self {
        Self(Function(Arc::new(Mutex::new(Some(function)))))
    }

    fn __traverse__(&self, visit: PyVisit<'_>) -> std::result::Result<(), PyTraverseError> {
        visit.call(&*lock(&self.0.0))
    }

    fn __clear__(&self) {
        let _function = lock(&self.0.0).take();
    }
}

impl Drop for Code {
    fn drop(&mut self) {
        self.__clear__();
    }
}

/// A step's handle to the function that a [`Code`] owns.
#[derive(Clone)]
pub(crate) struct Function(Arc<Mutex<Option<Py<PyAny>>>>);

impl Function {
    fn with<T>(&self, call: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> Result<T> {
        let called = Python::try_attach(|py| {
            let function = lock(&self.0).as_ref().map(|function| function.bind(py).clone());
            function.map(|function| call(&function).map_err(carry))
        });
        called.flatten().unwrap_or_else(|| Err(Error::other("its Python function is gone")))
    }

    fn call_in(&self, lent: Lent) -> Result<()> {
        self.with(|function| {
            let scope = Bound::new(function.py(), Scope(Mutex::new(Some((thread::current().id(), lent)))))?;
            let called = call_users(function, (&scope,));
            *lock(&scope.get().0) = None;
            called.map(drop)
        })
    }

    pub(crate) fn call_on_host(&self, scope: &HostScope<'_>) -> Result<()> {
        self.call_in(Lent::Host(std::ptr::from_ref(scope).expose_provenance()))
    }

    pub(crate) fn call_in_capture(&self, scope: &CaptureScope<'_>) -> Result<()> {
        self.call_in(Lent::Capture(std::ptr::from_ref(scope).expose_provenance()))
    }

    pub(crate) fn call_as_reader(&self, bytes: &[u8]) -> Result<ControlFlow<()>> {
        self.with(|function| {
            let stops =
                call_users(function, (byte_array(function.py(), bytes)?,))?.cast::<PyBool>()?.is_true();
            Ok(if stops { ControlFlow::Break(()) } else { ControlFlow::Continue(()) })
        })
    }
}

/// The address of the scope of a step whose function is running.
#[derive(Clone, Copy)]
enum Lent {
    Host(usize),
    Capture(usize),
}

enum Open<'a> {
    Host(&'a HostScope<'a>),
    Capture(&'a CaptureScope<'a>),
}

/// What a step's function is given. Python can keep it, so it is emptied when the function returns.
#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Scope(Mutex<Option<(ThreadId, Lent)>>);

impl Scope {
    fn with<T: Send>(&self, py: Python<'_>, work: impl FnOnce(Open<'_>) -> Result<T> + Send) -> PyResult<T> {
        let lent = lock(&self.0).filter(|(thread, _)| *thread == thread::current().id());
        let (_, lent) = lent
            .ok_or_else(|| input(py, "a scope serves only the call that it was given to, on that thread"))?;
        call(py, || {
            // SAFETY: the scope is not emptied yet, so the call that lent it is further up this thread's stack.
            work(unsafe {
                match lent {
                    Lent::Host(scope) => Open::Host(&*std::ptr::with_exposed_provenance(scope)),
                    Lent::Capture(scope) => Open::Capture(&*std::ptr::with_exposed_provenance(scope)),
                }
            })
        })
    }

    fn on_host<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&HostScope<'_>) -> Result<T> + Send,
    ) -> PyResult<T> {
        self.with(py, |open| match open {
            Open::Host(scope) => work(scope),
            Open::Capture(_) => Err(Error::other("captured code cannot read or write from the host")),
        })
    }
}

#[pymethods]
impl Scope {
    fn is_trial(&self) -> bool {
        graphlaunch::fronts_only::is_deciding_trial()
    }

    fn forbid_replays(&self) {
        graphlaunch::fronts_only::forbid_replays();
    }

    fn read<'py>(&self, py: Python<'py>, view: &View) -> PyResult<Bound<'py, PyByteArray>> {
        byte_array(py, &self.on_host(py, |scope| scope.read::<u8>(&view.0.cast()))?)
    }

    fn write(&self, py: Python<'_>, view: &View, bytes: &[u8]) -> PyResult<()> {
        self.on_host(py, |scope| scope.write(&view.0.cast(), bytes))
    }

    fn address(&self, py: Python<'_>, view: &View) -> PyResult<u64> {
        self.with(py, |open| match open {
            Open::Host(_) => Err(Error::other("only captured code is given addresses")),
            Open::Capture(scope) => scope.address(&view.0),
        })
    }

    fn integer(&self, py: Python<'_>, value: &Value) -> PyResult<i64> {
        self.with(py, |open| match open {
            Open::Host(scope) => scope.integer(value.0.clone()),
            Open::Capture(scope) => scope.integer(value.0.clone()),
        })
    }

    fn real(&self, py: Python<'_>, value: &Value) -> PyResult<f64> {
        self.with(py, |open| match open {
            Open::Host(scope) => scope.real(value.0.clone()),
            Open::Capture(scope) => scope.real(value.0.clone()),
        })
    }
}
