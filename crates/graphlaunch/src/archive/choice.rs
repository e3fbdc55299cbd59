//! Which of an archive's graphs suits some input files.

use std::path::Path;

use graphlaunch_archive::entries::{Given, Variant};
use graphlaunch_archive::manifest::Name;
use graphlaunch_arrays::Layout;

use crate::{Archive, Error, Result};

impl Archive {
    pub(crate) fn layout(&self, name: &Name) -> Layout {
        let ty = self.manifest.buffers[name.buffer].ty.0;
        Layout { ty, shape: name.shape.clone(), file_axes: name.file_axes.clone() }
    }

    /// The shape of the array that `path` has for the input `name`, if the file tells.
    pub(crate) fn shape_in(&self, entry: &str, name: &str, path: &Path) -> Result<Option<Vec<usize>>> {
        let variants = self.manifest.variants_of(entry).map_err(Error::input)?;
        let layouts: Vec<_> =
            variants.iter().filter_map(|variant| Some(self.layout(variant.fillable(name)?))).collect();
        let shape = match layouts.len() {
            0 => Ok(None),
            1 => graphlaunch_arrays::stated_shape(path, name),
            _ => graphlaunch_arrays::shape_among(path, name, &layouts),
        };
        let shape = shape.map_err(|error| Error::input(format!("the input of `{name}`: {error}")))?;
        let transposed = layouts.into_iter().find(|layout| Some(layout.file_shape()) == shape);
        Ok(transposed.map(|layout| layout.shape).or(shape))
    }

    /// The entry that is meant where none is named.
    pub(crate) fn only_entry(&self) -> Result<&str> {
        match self.manifest.entry_names().collect::<Vec<_>>()[..] {
            [only] => Ok(only),
            ref several => Err(Error::input(format!(
                "it has several entries (`{}`); the tool takes one with --entry, and `graphlaunch.load` in Python or `load_entries` in Rust and C takes them all",
                several.join("`, `")
            ))),
        }
    }

    /// Calls `consider` with the entry that `load` takes, and the shapes of the input files.
    fn with_inputs<T>(&self, consider: impl FnOnce(&str, &[Given<'_>]) -> Result<T>) -> Result<T> {
        let entry = self.entry.as_deref().map_or_else(|| self.only_entry(), Ok)?;
        let shapes = self.inputs.iter().map(|(name, path)| self.shape_in(entry, name, path));
        let shapes = shapes.collect::<Result<Vec<_>>>()?;
        consider(
            entry,
            &self
                .inputs
                .keys()
                .zip(&shapes)
                .map(|(name, shape)| (&**name, shape.as_deref()))
                .collect::<Vec<_>>(),
        )
    }

    /// The graph that `load` takes.
    pub(crate) fn chosen_variant(&self) -> Result<Variant<'_>> {
        match self.manifest.variants().next() {
            Some(main) if self.manifest.entries.is_empty() && self.entry.is_none() => Ok(main),
            _ => self.with_inputs(|entry, given| self.manifest.choose(entry, given).map_err(Error::input)),
        }
    }

    /// A warning for each marked input whose file has another shape.
    pub(crate) fn reshaped_inputs(&self) -> Vec<String> {
        self.with_inputs(|_, given| Ok(self.chosen_variant()?.reshaped(given))).unwrap_or_default()
    }

    /// A warning for each marked input that has no file.
    pub(crate) fn left_out_inputs(&self) -> Vec<String> {
        self.with_inputs(|_, given| Ok(self.chosen_variant()?.left_out(given))).unwrap_or_default()
    }
}
