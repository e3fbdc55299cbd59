//! Numbers that a graph works out, and the arguments of kernels.

use graphlaunch::fronts_only::struct_argument;
use pyo3::prelude::*;
use pyo3::types::PyInt;

use crate::call::{Held, call};
use crate::error::input;
use crate::memory::View;

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Value(pub graphlaunch::Value);

/// An `int` or a `float` as a value.
pub(crate) fn number(number: &Bound<'_, PyAny>) -> PyResult<graphlaunch::Value> {
    if !number.is_instance_of::<PyInt>() {
        return Ok(number.extract::<f64>()?.into());
    }
    let whole = number.extract::<i64>().map(Into::into).or_else(|_| number.extract::<u64>().map(Into::into));
    whole.map_err(|_| input(number.py(), format!("{number} does not fit 64 bits")))
}

#[pymethods]
impl Value {
    #[new]
    fn new(given: &Bound<'_, PyAny>) -> PyResult<Self> {
        number(given).map(Self)
    }

    /// Arithmetic as in C.
    fn apply(&self, py: Python<'_>, operator: &str, other: &Self) -> PyResult<Self> {
        let (left, right) = (self.0.clone(), other.0.clone());
        Ok(Self(match operator {
            "+" => left + right,
            "-" => left - right,
            "*" => left * right,
            "/" => left / right,
            "%" => left % right,
            "min" => left.min(right),
            "max" => left.max(right),
            _ => return Err(input(py, format!("there is no operator `{operator}`"))),
        }))
    }

    fn sqrt(&self) -> Self {
        Self(self.0.clone().sqrt())
    }
}

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct Argument(pub Held<graphlaunch::Argument>);

impl Argument {
    fn of(argument: impl Into<graphlaunch::Argument>) -> Self {
        Self(argument.into().into())
    }

    pub(crate) fn list(arguments: &[Py<Self>]) -> Vec<graphlaunch::Argument> {
        arguments.iter().map(|argument| argument.get().0.clone()).collect()
    }
}

#[pymethods]
impl Argument {
    #[staticmethod]
    fn memory(view: &View) -> Self {
        Self::of(&*view.0)
    }

    #[staticmethod]
    fn number(value: &Value) -> Self {
        Self::of(value.0.clone())
    }

    #[staticmethod]
    fn typed(py: Python<'_>, value: &Value, ty: &str) -> PyResult<Self> {
        call(py, || Ok(graphlaunch::Argument::typed(value.0.clone(), ty.parse()?))).map(Self::of)
    }

    #[staticmethod]
    fn boolean(value: bool) -> Self {
        Self::of(value)
    }

    #[staticmethod]
    fn address(address: u64) -> Self {
        Self::of(graphlaunch::Argument::address(address))
    }

    #[staticmethod]
    fn bytes(bytes: &[u8]) -> Self {
        Self::of(struct_argument(bytes.into()))
    }

    #[staticmethod]
    fn fields(fields: Vec<Py<Self>>) -> Self {
        Self::of(graphlaunch::Argument::fields(Self::list(&fields)))
    }
}
