//! Buffers and views, whose element type is known only at run time.

use graphlaunch::fronts_only::{BufferExt, ViewExt};
use graphlaunch::{Buffer, ElementType, Untyped};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::call::{Held, call};
use crate::device::Device;
use crate::error::input;
use crate::value::Value;

/// Evaluates `$make`, a typed buffer, with `$T` standing for the element type `$ty`.
macro_rules! of_type {
    ($ty:expr, $T:ident => $make:expr) => {
        of_type!(@each $ty, $T, $make; F16 graphlaunch::f16, Bf16 graphlaunch::bf16, F32 f32, F64 f64,
            I8 i8, U8 u8, I16 i16, U16 u16, I32 i32, U32 u32, I64 i64, U64 u64)
    };
    (@each $ty:expr, $T:ident, $make:expr; $($name:ident $rust:ty),*) => {
        match $ty.parse()? {
            $(graphlaunch::ElementType::$name => {
                type $T = $rust;
                $make.map(|buffer| buffer.untyped())
            })*
            other => Err(graphlaunch::Error::other(format!("Python cannot use the type {other}"))),
        }
    };
}
pub(crate) use of_type;

#[pyclass(frozen, module = "graphlaunch._native")]
pub(crate) struct View(pub Held<graphlaunch::View<Untyped>>);

impl View {
    pub(crate) fn of(buffer: Buffer<Untyped>) -> Self {
        Self(buffer.cast().into())
    }

    fn made(
        py: Python<'_>,
        name: Option<&str>,
        make: impl FnOnce() -> graphlaunch::Result<Buffer<Untyped>> + Send,
    ) -> PyResult<Self> {
        call(py, || make().map(|buffer| name.into_iter().fold(buffer, Buffer::named))).map(Self::of)
    }

    /// The buffer that this view is all of, which `verb` needs.
    pub(crate) fn whole(&self, py: Python<'_>, verb: &str) -> PyResult<Buffer<Untyped>> {
        let refuse =
            || input(py, format!("{verb} needs a whole buffer, but this is a part of `{}`", self.0.name()));
        self.0.whole().ok_or_else(refuse)
    }

    fn cut(
        py: Python<'_>,
        cut: impl FnOnce() -> graphlaunch::Result<graphlaunch::View<Untyped>> + Send,
    ) -> PyResult<Self> {
        call(py, cut).map(|view| Self(view.into()))
    }
}

#[pymethods]
impl View {
    #[staticmethod]
    fn zeros(
        py: Python<'_>,
        device: &Device,
        ty: &str,
        shape: Vec<usize>,
        name: Option<&str>,
    ) -> PyResult<Self> {
        Self::made(py, name, || device.0.zeros_of(ty.parse::<ElementType>()?, &*shape))
    }

    #[staticmethod]
    fn pinned(
        py: Python<'_>,
        device: &Device,
        ty: &str,
        shape: Vec<usize>,
        name: Option<&str>,
    ) -> PyResult<Self> {
        Self::made(py, name, || of_type!(ty, T => device.0.pinned::<T>(&*shape)))
    }

    #[staticmethod]
    fn temporary(
        py: Python<'_>,
        device: &Device,
        ty: &str,
        shape: Vec<usize>,
        name: Option<&str>,
    ) -> PyResult<Self> {
        Self::made(py, name, || of_type!(ty, T => device.0.temporary::<T>(&*shape)))
    }

    #[staticmethod]
    fn borrow(
        py: Python<'_>,
        device: &Device,
        ty: &str,
        shape: Vec<usize>,
        address: u64,
        owner: Py<PyAny>,
    ) -> PyResult<Self> {
        // SAFETY: the array gave its own address and shape, and is kept. The package orders its streams.
        Self::made(py, None, || of_type!(ty, T => unsafe { device.0.borrow::<T>(address, &*shape, owner) }))
    }

    fn inside(&self, py: Python<'_>, base: u64, bytes: usize) -> PyResult<Self> {
        let buffer = self.whole(py, "a storage")?;
        // SAFETY: the array gave its own storage, which it keeps alive.
        Self::made(py, None, || unsafe { buffer.inside(base, bytes) })
    }

    fn name(&self) -> String {
        self.0.name()
    }

    fn rename(&self, py: Python<'_>, name: &str) -> PyResult<()> {
        let buffer = self.whole(py, "a name")?;
        py.detach(|| drop(buffer.named(name)));
        Ok(())
    }

    fn element_type(&self) -> String {
        self.0.element_type().to_string()
    }

    fn shape(&self) -> Option<Vec<usize>> {
        self.0.extents().map(Vec::from)
    }

    fn is_temporary(&self) -> bool {
        self.0.is_temporary()
    }

    fn address(&self, py: Python<'_>) -> PyResult<u64> {
        call(py, || self.0.address())
    }

    fn at(&self, py: Python<'_>, index: &Value) -> PyResult<Self> {
        Self::cut(py, || self.0.at(index.0.clone()))
    }

    fn slice(&self, py: Python<'_>, start: &Value, end: &Value) -> PyResult<Self> {
        Self::cut(py, || self.0.slice(start.0.clone()..end.0.clone()))
    }

    fn reshape(&self, py: Python<'_>, shape: Vec<usize>) -> PyResult<Self> {
        Self::cut(py, || self.0.reshape(&*shape))
    }

    fn read<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyByteArray>> {
        byte_array(py, &call(py, || self.0.to_bytes())?)
    }

    fn write(&self, py: Python<'_>, bytes: &[u8]) -> PyResult<()> {
        call(py, || self.0.write_bytes(bytes))
    }
}

/// A copy of `bytes` that NumPy can own, or a `MemoryError`.
pub(crate) fn byte_array<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyByteArray>> {
    PyByteArray::new_with(py, bytes.len(), |room| {
        room.copy_from_slice(bytes);
        Ok(())
    })
}
