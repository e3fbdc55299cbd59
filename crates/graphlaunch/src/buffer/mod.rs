//! Buffers and views of them.

mod allocation;
mod room;

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, Deref, RangeBounds};
use std::sync::Arc;

use graphlaunch_ir::{Expr, Operator, Site, Storage};

pub(crate) use self::allocation::{Allocation, Owner};
pub(crate) use self::room::Room;
use crate::{Device, Element, ElementType, Error, ErrorKind, Result, Untyped, Value};

/// The extents of a buffer, slowest axis first: made from a length, an array or a slice.
#[derive(Clone, Debug)]
pub struct Shape(pub(crate) Vec<usize>);

impl From<usize> for Shape {
    fn from(len: usize) -> Self {
        Self(vec![len])
    }
}

impl<const N: usize> From<[usize; N]> for Shape {
    fn from(extents: [usize; N]) -> Self {
        Self(extents.into())
    }
}

impl From<&[usize]> for Shape {
    fn from(extents: &[usize]) -> Self {
        Self(extents.into())
    }
}

/// A whole array on a device. It has all the methods of a [`View`].
///
/// A clone is another handle to the same memory, which lives as long as any handle, view or graph
/// that uses it.
pub struct Buffer<T>(pub(crate) View<T>);

/// Consecutive elements of a [`Buffer`]. Its position may depend on a loop's index or a parameter.
pub struct View<T> {
    pub(crate) part: Part,
    element: PhantomData<fn() -> T>,
}

/// A view without its element type.
#[derive(Clone)]
pub(crate) struct Part {
    pub allocation: Arc<Allocation>,
    pub start: Expr,
    pub len: Expr,
    /// None if the length is not constant.
    pub shape: Option<Vec<usize>>,
}

impl<T> Buffer<T> {
    pub(crate) fn over(allocation: Allocation) -> Self {
        Self(View::of(Part::whole(Arc::new(allocation))))
    }

    /// `part` must be all of its allocation, in any shape.
    pub(crate) fn of_whole(part: Part) -> Self {
        Self(View::of(part))
    }

    /// Sets the name that messages and drawings use.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        self.part.allocation.rename(name);
        self
    }

    /// The same memory with other extents.
    #[track_caller]
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Self> {
        self.0.reshape(shape).map(Self)
    }

    /// The extents, slowest axis first.
    pub fn shape(&self) -> &[usize] {
        self.part.shape.as_deref().unwrap_or_default()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.part.allocation.elements()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The same buffer, with its type known only at run time.
    pub fn untyped(&self) -> Buffer<Untyped> {
        Buffer(View::of(self.part.clone()))
    }
}

impl Buffer<Untyped> {
    /// The same buffer, if it holds `T`.
    #[track_caller]
    pub fn typed<T: Element>(&self) -> Result<Buffer<T>> {
        if self.element_type() != T::TYPE {
            return Err(self
                .part
                .error(format!("it holds {}, not {}", self.element_type(), T::TYPE))
                .at(&Site::caller()));
        }
        Ok(Buffer(View::of(self.part.clone())))
    }
}

impl<T> View<T> {
    pub(crate) fn of(part: Part) -> Self {
        Self { part, element: PhantomData }
    }

    /// The device that holds it.
    pub fn device(&self) -> &Device {
        &self.part.allocation.device
    }

    /// The element type.
    pub fn element_type(&self) -> ElementType {
        ElementType::of(self.part.allocation.ty)
    }

    /// Whether it has no value outside a run.
    pub fn is_temporary(&self) -> bool {
        self.part.allocation.storage == Storage::Temporary
    }

    /// Entry `index` along the first axis: a row of a matrix, or one element of a vector.
    #[track_caller]
    pub fn at(&self, index: impl Into<Value>) -> Result<Self> {
        let site = Site::caller();
        self.part.at(index.into().0).map(Self::of).map_err(|error| error.at(&site))
    }

    /// A range of entries along the first axis.
    #[track_caller]
    pub fn slice<I: Into<Value> + Clone>(&self, range: impl RangeBounds<I>) -> Result<Self> {
        let site = Site::caller();
        let value = |index: &I, past: u8| Some((index.clone().into() + past).0);
        let (start, end) = (range.start_bound(), range.end_bound());
        let start = match start {
            Bound::Included(index) => value(index, 0),
            Bound::Excluded(index) => value(index, 1),
            Bound::Unbounded => None,
        };
        let end = match end {
            Bound::Included(index) => value(index, 1),
            Bound::Excluded(index) => value(index, 0),
            Bound::Unbounded => None,
        };
        self.part.slice(start, end).map(Self::of).map_err(|error| error.at(&site))
    }

    /// The same elements with other extents.
    #[track_caller]
    pub fn reshape(&self, shape: impl Into<Shape>) -> Result<Self> {
        let shape = shape.into().0;
        let elements = shape.iter().try_fold(1u64, |elements, extent| elements.checked_mul(*extent as u64));
        if elements.is_none() || elements != self.part.len.count() {
            return Err(self
                .part
                .error(format!("its elements do not make the shape {shape:?}"))
                .at(&Site::caller()));
        }
        Ok(Self::of(Part { shape: Some(shape), ..self.part.clone() }))
    }

    /// The first element's device address, for code that needs a raw pointer.
    ///
    /// A graph does not know of a pointer that it is not given as an argument: keep the buffer alive
    /// with [`Graph::keep_alive`](crate::Graph::keep_alive).
    #[track_caller]
    pub fn address(&self) -> Result<u64> {
        let site = Site::caller();
        self.part.address().map_err(|error| error.at(&site))
    }

    /// The elements' bytes, once the queued runs that write them have finished.
    #[track_caller]
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let site = Site::caller();
        self.part.download().map_err(|error| error.at(&site))
    }

    /// Overwrites the elements with bytes, once the queued runs that use them have finished.
    #[track_caller]
    pub fn write_bytes(&self, bytes: &[u8]) -> Result<()> {
        let site = Site::caller();
        self.part.write(bytes).map_err(|error| error.at(&site))
    }
}

impl<T: Element> View<T> {
    /// The elements, once the queued runs that write them have finished.
    #[track_caller]
    pub fn to_vec(&self) -> Result<Vec<T>> {
        let site = Site::caller();
        self.part.download().map_err(|error| error.at(&site))
    }

    /// Overwrites the elements now, once the queued runs that use them have finished.
    #[track_caller]
    pub fn write(&self, data: &[T]) -> Result<()> {
        self.write_bytes(bytemuck::cast_slice(data))
    }
}

impl Part {
    pub fn whole(allocation: Arc<Allocation>) -> Self {
        Self {
            start: Expr::int(0),
            len: Expr::int(allocation.elements()),
            shape: Some(allocation.shape.clone()),
            allocation,
        }
    }

    fn error(&self, cause: impl fmt::Display) -> Error {
        Error::input(format!("`{}`: {cause}", self.allocation.name()))
    }

    /// The first element and the number of them, if they are constant.
    pub fn fixed(&self) -> Result<(usize, usize)> {
        let place =
            self.start.count().zip(self.len.count()).map(|(start, len)| (start as usize, len as usize));
        place.ok_or_else(|| {
            self.error("the host cannot use a view that depends on a loop's index or a parameter")
        })
    }

    pub fn address(&self) -> Result<u64> {
        if self.allocation.storage == Storage::Temporary {
            return Err(self.error("a temporary has no address of its own"));
        }
        Ok(self.allocation.address + (self.fixed()?.0 * self.allocation.ty.size()) as u64)
    }

    fn first_axis(&self) -> Result<(usize, &[usize])> {
        let shape = self
            .shape
            .as_ref()
            .ok_or_else(|| self.error("a view whose length varies cannot be cut further"))?;
        shape
            .split_first()
            .map(|(extent, inner)| (*extent, inner))
            .ok_or_else(|| self.error("there are more indices than axes"))
    }

    /// `value`, checked to be from 0 to `limit`: now if it is constant, else before each run.
    fn bounded(&self, value: Expr, limit: i128) -> Result<Expr> {
        let checked = value.at_most(limit);
        let mut varies = false;
        checked.each_var(&mut |_| varies = true);
        match checked.eval(&|_| None) {
            Err(cause) if !varies => Err(self.error(cause)),
            _ => Ok(checked),
        }
    }

    fn cut(&self, first: Expr, count: Expr, inner: &[usize], shape: Option<Vec<usize>>) -> Self {
        let scaled =
            |entries: Expr| entries.binary(Operator::Multiply, Expr::int(inner.iter().product::<usize>()));
        Self {
            allocation: self.allocation.clone(),
            start: self.start.clone().binary(Operator::Add, scaled(first)),
            len: scaled(count),
            shape,
        }
    }

    pub fn at(&self, index: Expr) -> Result<Self> {
        let (extent, inner) = self.first_axis()?;
        Ok(self.cut(self.bounded(index, extent as i128 - 1)?, Expr::int(1), inner, Some(inner.into())))
    }

    pub fn slice(&self, start: Option<Expr>, end: Option<Expr>) -> Result<Self> {
        let (extent, inner) = self.first_axis()?;
        let (start, end) = (start.unwrap_or(Expr::int(0)), end.unwrap_or(Expr::int(extent)));
        let (first, count) = match end.offset_from(&start) {
            // A window of fixed length, which may move.
            Some(count) => {
                self.bounded(end, extent as i128)?;
                if count < 0 {
                    return Err(self.error("the slice ends before it starts"));
                }
                (self.bounded(start, extent as i128 - count)?, Expr::int(count))
            }
            None => {
                let (start, end) = (self.bounded(start, extent as i128)?, self.bounded(end, extent as i128)?);
                (start.clone(), end.binary(Operator::Subtract, start).at_most(extent))
            }
        };
        let shape = count.count().map(|count| [&[count as usize], inner].concat());
        Ok(self.cut(first, count, inner, shape))
    }

    pub fn download<T: bytemuck::Pod>(&self) -> Result<Vec<T>> {
        let (start, len) = self.fixed()?;
        let bytes = len * self.allocation.ty.size();
        let no_room = |()| {
            Error::new(ErrorKind::OutOfMemory, format!("the host has no room for a copy of {bytes} bytes"))
        };
        let mut data = bytemuck::try_zeroed_vec(bytes / size_of::<T>()).map_err(no_room)?;
        self.allocation.read(start, bytemuck::cast_slice_mut(&mut data))?;
        Ok(data)
    }

    pub fn write(&self, bytes: &[u8]) -> Result<()> {
        let ((start, len), size) = (self.fixed()?, self.allocation.ty.size());
        if bytes.len() != len * size {
            return Err(self.error(format!(
                "it has {len} elements, but the data has {}",
                bytes.len() as f64 / size as f64
            )));
        }
        self.allocation.write(start, bytes)
    }
}

impl<T> Deref for Buffer<T> {
    type Target = View<T>;

    fn deref(&self) -> &View<T> {
        &self.0
    }
}

impl<T> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for View<T> {
    fn clone(&self) -> Self {
        Self::of(self.part.clone())
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({}: {}{:?})", self.part.allocation.name(), self.element_type(), self.shape())
    }
}

impl<T> fmt::Debug for View<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "View({}: {})", self.part.allocation.name(), self.element_type())
    }
}
