//! Calls of entries, for fronts whose arrays are files, raw memory or another language's objects.

use std::path::Path;

use graphlaunch_arrays::Layout;
use graphlaunch_ir::Expr;

use crate::entries::Source;
use crate::{
    Archive, Call, Device, ElementType, Entries, Error, Executable, LoadedPlan, Options, Outputs, Result,
    Value,
};

/// Other kinds of input.
pub trait CallExt<'a> {
    /// The little-endian elements in host memory.
    fn input_bytes(self, name: &str, ty: ElementType, shape: Vec<usize>, bytes: &'a [u8]) -> Self;

    /// An array file, whose shape is the input's.
    fn input_file(self, name: &str, path: &'a Path) -> Self;

    /// An input without contents, which is enough for [`EntriesExt::plan_of`].
    fn input_shape(self, name: &str, shape: Vec<usize>) -> Self;
}

impl<'a> CallExt<'a> for Call<'a> {
    fn input_bytes(self, name: &str, ty: ElementType, shape: Vec<usize>, bytes: &'a [u8]) -> Self {
        self.with(name, Some(shape), Source::Host(ty, bytes))
    }

    fn input_file(self, name: &str, path: &'a Path) -> Self {
        self.with(name, None, Source::File(path))
    }

    fn input_shape(self, name: &str, shape: Vec<usize>) -> Self {
        self.with(name, Some(shape), Source::Nothing)
    }
}

/// As [`Call::until`], with the value as a plan would write it. An error is what is wrong with that text.
pub fn until_text<'a>(call: Call<'a>, output: &str, value: &str) -> Result<Call<'a>, String> {
    Ok(call.until(output, Value(Expr::Number(graphlaunch_plan::expression::parse_number(value)?))))
}

/// A call in parts.
pub trait EntriesExt: Sized {
    /// As [`Archive::load_entries`], but graphs are compiled with `options`, and the code of the `first` call is
    /// loaded while the weights are.
    ///
    /// # Safety
    /// As for [`Archive::load`].
    unsafe fn load_for(
        archive: &Archive,
        device: &Device,
        first: &Call<'_>,
        options: Options,
    ) -> Result<Self>;

    /// The graph that `call` would run, with its buffers. This loads its code.
    fn plan_of(&mut self, call: &Call<'_>) -> Result<&LoadedPlan>;

    /// As [`Entries::call`], but `run` runs the executable, and must wait for it.
    fn call_with<E: From<Error>>(
        &mut self,
        call: &Call<'_>,
        run: impl FnOnce(&mut Executable) -> Result<(), E>,
    ) -> Result<Outputs, E>;
}

impl EntriesExt for Entries {
    unsafe fn load_for(
        archive: &Archive,
        device: &Device,
        first: &Call<'_>,
        options: Options,
    ) -> Result<Self> {
        let mut entries = archive.entries_for(device, Some(first))?;
        entries.options = options;
        Ok(entries)
    }

    fn plan_of(&mut self, call: &Call<'_>) -> Result<&LoadedPlan> {
        self.plan_of(call)
    }

    fn call_with<E: From<Error>>(
        &mut self,
        call: &Call<'_>,
        run: impl FnOnce(&mut Executable) -> Result<(), E>,
    ) -> Result<Outputs, E> {
        self.call_with(call, run)
    }
}

/// For writing outputs to files.
pub trait OutputsExt {
    /// The type, shape and axis order of an output.
    fn layout(&self, name: &str) -> Option<&Layout>;
}

impl OutputsExt for Outputs {
    fn layout(&self, name: &str) -> Option<&Layout> {
        self.arrays.iter().find(|named| named.name == name).map(|named| &named.layout)
    }
}
