//! What a closure is given.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::Arc;

use graphlaunch_ir::Number;
use graphlaunch_runtime::Resolved;

use super::{ClosureKind, Uses};
use crate::buffer::Part;
use crate::{Element, Error, Result, Stream, Value, View};

/// One execution of a foreign step.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub uses: &'a Uses,
    pub resolved: &'a Resolved,
    pub place: ClosureKind,
}

impl Scope<'_> {
    /// The position of `part` among the operands.
    fn operand(&self, part: &Part, writes: bool) -> Result<usize> {
        let is_same = |own: &Part| {
            Arc::ptr_eq(&own.allocation, &part.allocation)
                && (&own.start, &own.len) == (&part.start, &part.len)
        };
        let found =
            self.uses.operands.iter().position(|(own, access)| is_same(own) && (access.writes || !writes));
        let verb = if writes { "writes" } else { "reads or writes" };
        found.ok_or_else(|| {
            Error::input(format!(
                "this view of `{}` is not among what the step's `Uses` {verb}; add it there, even to `Uses::unknown()`",
                part.allocation.name()
            ))
        })
    }

    fn number(&self, value: Value) -> Result<Number> {
        let found = self.uses.values.iter().position(|own| *own == value.0);
        found
            .map(|position| self.resolved.values[position])
            .ok_or_else(|| Error::input("this value is not declared; add it with `Uses::value`"))
    }

    fn integer(&self, value: Value) -> Result<i64> {
        let number = self.number(value)?;
        number
            .as_whole()
            .and_then(|whole| whole.try_into().ok())
            .ok_or_else(|| Error::input(format!("{number} does not fit i64")))
    }

    fn is_on_host(&self) -> bool {
        self.place == ClosureKind::Callback || self.resolved.staged
    }

    pub fn download<T: bytemuck::Pod>(&self, operand: usize) -> Result<Vec<T>> {
        let (range, backend) =
            (&self.resolved.ranges[operand], self.uses.operands[operand].0.allocation.device.backend());
        let mut data = bytemuck::zeroed_vec((range.end - range.start) as usize / size_of::<T>());
        let bytes = bytemuck::cast_slice_mut(&mut data);
        // SAFETY: the runtime resolved the range, and the steps that write it have finished.
        unsafe {
            if self.is_on_host() {
                backend.read_pinned(range.start, bytes)
            } else {
                backend.read(range.start, bytes)
            }
        }
        .map_err(Error::backend)?;
        Ok(data)
    }
}

/// What captured code may depend on.
pub struct CaptureScope<'a> {
    scope: Scope<'a>,
    stream: &'a Stream,
    /// The addresses that the code has asked for.
    asked: RefCell<Vec<u64>>,
}

impl<'a> CaptureScope<'a> {
    pub(crate) fn new(scope: Scope<'a>, stream: &'a Stream) -> Self {
        Self { scope, stream, asked: RefCell::default() }
    }

    /// The stream to queue the work on.
    pub fn stream(&self) -> &Stream {
        self.stream
    }

    pub(crate) fn range(&self, part: &Part) -> Result<Range<u64>> {
        let range = self.scope.resolved.ranges[self.scope.operand(part, false)?].clone();
        self.asked.borrow_mut().push(range.start);
        Ok(range)
    }

    /// Where a declared view's contents are for this pass. Swaps and rebinding move them.
    pub fn address<T>(&self, view: &View<T>) -> Result<u64> {
        self.range(&view.part).map(|range| range.start)
    }

    /// A declared value that is an integer.
    pub fn integer(&self, value: impl Into<Value>) -> Result<i64> {
        self.scope.integer(value.into())
    }

    /// A declared value.
    pub fn real(&self, value: impl Into<Value>) -> Result<f64> {
        self.scope.number(value.into()).map(Number::as_real)
    }

    /// Refuses code that never asked for an operand's current address, and so cannot have used the right
    /// memory.
    pub(crate) fn finish(&self) -> Result<()> {
        let asked = self.asked.borrow();
        let is_missed = |((part, _), range): &(&(Part, _), &Range<u64>)| {
            part.address().ok() != Some(range.start) && !asked.contains(&range.start)
        };
        let Some(((part, _), _)) =
            self.scope.uses.operands.iter().zip(&self.scope.resolved.ranges).find(is_missed)
        else {
            return Ok(());
        };
        Err(Error::input(format!(
            "`{}` is swapped, rebound or temporary, but the code did not ask its scope for the address; do that, or declare `Uses::unknown()`",
            part.allocation.name()
        )))
    }
}

/// The memory and values that the closure of a callback or a break can use.
pub struct HostScope<'a>(pub(crate) Scope<'a>);

impl<'a> HostScope<'a> {
    pub(crate) fn new(scope: Scope<'a>) -> Self {
        Self(scope)
    }

    /// The contents of a declared view at this step.
    pub fn read<T: Element>(&self, view: &View<T>) -> Result<Vec<T>> {
        self.0.download(self.0.operand(&view.part, false)?)
    }

    /// Overwrites a view that is declared as written.
    pub fn write<T: Element>(&self, view: &View<T>, data: &[T]) -> Result<()> {
        let (range, bytes) =
            (&self.0.resolved.ranges[self.0.operand(&view.part, true)?], bytemuck::cast_slice::<T, u8>(data));
        let (backend, len) = (view.device().backend(), (range.end - range.start) as usize / size_of::<T>());
        if len != data.len() {
            return Err(Error::input(format!(
                "`{}` has {len} elements, but the data has {}",
                view.part.allocation.name(),
                data.len()
            )));
        }
        // SAFETY: the runtime resolved the range, and no other step is using it.
        unsafe {
            if self.0.is_on_host() {
                backend.write_pinned(range.start, bytes)
            } else {
                backend.write(range.start, bytes)
            }
        }
        .map_err(Error::backend)
    }

    /// A declared value that is an integer.
    pub fn integer(&self, value: impl Into<Value>) -> Result<i64> {
        self.0.integer(value.into())
    }

    /// A declared value.
    pub fn real(&self, value: impl Into<Value>) -> Result<f64> {
        self.0.number(value.into()).map(Number::as_real)
    }
}
