//! Further methods for public types. Where one calls a method of its own name, that is the type's private one.

use std::hash::Hash;
use std::ops::ControlFlow;
use std::path::Path;

use graphlaunch_archive::manifest::Manifest;

use super::{Body, OpenBody, Site};
use crate::arguments::Given;
use crate::{
    Archive, Argument, Buffer, Cache, Element, Executable, Graph, Options, Progress, Result, RunStats,
    Stream, Value, Variable, View,
};

/// For fronts that know element types only at run time.
pub trait ViewExt<T> {
    /// The same view under another type. Its elements keep their own, so as `u8` the host sees their bytes.
    fn cast<U>(&self) -> View<U>;

    /// The view as a buffer, if it is all of one.
    fn whole(&self) -> Option<Buffer<T>>;

    /// The name that messages use.
    fn name(&self) -> String;

    /// The extents, unless the length varies.
    fn extents(&self) -> Option<&[usize]>;
}

impl<T> ViewExt<T> for View<T> {
    fn cast<U>(&self) -> View<U> {
        View::of(self.part.clone())
    }

    fn whole(&self) -> Option<Buffer<T>> {
        let is_whole = self.part.fixed().is_ok_and(|place| place == (0, self.part.allocation.elements()));
        is_whole.then(|| Buffer(self.clone()))
    }

    fn name(&self) -> String {
        self.part.allocation.name().to_string()
    }

    fn extents(&self) -> Option<&[usize]> {
        self.part.shape.as_deref()
    }
}

/// A struct as an argument, byte for byte.
pub fn struct_argument(bytes: Vec<u8>) -> Argument {
    Argument(Given::Bytes(bytes))
}

/// An index for a loop that is yet to be recorded.
pub fn new_index() -> Variable {
    Variable(graphlaunch_ir::Var::fresh())
}

/// Recording from another language: bodies that separate calls open and close, as a `with` block needs.
pub trait GraphExt {
    /// Makes later steps part of a new body.
    fn open_body(&mut self, site: Site) -> Result<OpenBody>;

    /// Takes the steps of the innermost body out of the graph.
    fn close_body(&mut self, body: OpenBody) -> Result<Body>;

    /// Records a loop. `test` is its flag, whether it goes on while that is set, and the passes between tests.
    fn push_loop<T>(
        &mut self,
        site: Site,
        count: Value,
        test: Option<(&View<T>, bool, u64)>,
        index: Variable,
        body: Body,
    ) -> Result<()>;

    /// Records a choice by a flag between one body and nothing, or by number among any.
    fn push_choice<T>(&mut self, site: Site, flag: &View<T>, by_number: bool, cases: Vec<Body>)
    -> Result<()>;

    /// Makes `body` the alternative of the choice by a flag that was just recorded.
    fn push_otherwise(&mut self, site: Site, body: Body) -> Result<()>;

    /// As [`Graph::read_back`], with a reader that can fail.
    #[track_caller]
    fn try_read_back<T: Element>(
        &mut self,
        view: &View<T>,
        reader: impl FnMut(&[T]) -> Result<ControlFlow<()>> + Send + 'static,
    ) -> Result<()>;
}

impl GraphExt for Graph {
    fn open_body(&mut self, site: Site) -> Result<OpenBody> {
        self.open_body(site)
    }

    fn close_body(&mut self, body: OpenBody) -> Result<Body> {
        self.close_body(body)
    }

    fn push_loop<T>(
        &mut self,
        site: Site,
        count: Value,
        test: Option<(&View<T>, bool, u64)>,
        index: Variable,
        body: Body,
    ) -> Result<()> {
        self.push_loop(site, count, test, index, body)
    }

    fn push_choice<T>(
        &mut self,
        site: Site,
        flag: &View<T>,
        by_number: bool,
        cases: Vec<Body>,
    ) -> Result<()> {
        self.push_choice(site, flag, by_number, cases)
    }

    fn push_otherwise(&mut self, site: Site, body: Body) -> Result<()> {
        self.push_otherwise(site, body)
    }

    fn try_read_back<T: Element>(
        &mut self,
        view: &View<T>,
        reader: impl FnMut(&[T]) -> Result<ControlFlow<()>> + Send + 'static,
    ) -> Result<()> {
        self.try_read_back(view, reader)
    }
}

/// For a command that must run nothing.
pub trait OptionsExt {
    /// Chooses among tilings by the model alone, so that compiling runs none of the graph's code.
    #[must_use]
    fn untimed(self) -> Self;

    /// Makes `wait` choose the batches without building their graphs, for an executable that is only drawn.
    fn unbuilt(self) -> Self;
}

impl OptionsExt for Options {
    fn unbuilt(mut self) -> Self {
        self.unbuilt = true;
        self
    }

    fn untimed(mut self) -> Self {
        self.untimed = true;
        self
    }
}

/// For a front that must notice signals during a run on its caller's stream.
pub trait ExecutableExt {
    /// As [`Executable::run_with`], but behind the work on `stream`.
    fn run_on(
        &mut self,
        stream: &Stream,
        observer: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<RunStats>;
}

impl ExecutableExt for Executable {
    fn run_on(
        &mut self,
        stream: &Stream,
        observer: impl FnMut(Progress) -> ControlFlow<()>,
    ) -> Result<RunStats> {
        self.run_on(stream, observer)
    }
}

/// For a front whose handles refer to a cache's entries by key.
pub trait CacheExt<K> {
    /// The executable for `key`, if it is there. This does not count as a use.
    fn peek(&mut self, key: &K) -> Option<&mut Executable>;
}

impl<K: Clone + Eq + Hash> CacheExt<K> for Cache<K> {
    fn peek(&mut self, key: &K) -> Option<&mut Executable> {
        self.peek(key)
    }
}

/// Whether the file at `path` is meant as an archive rather than a plan: by its ending or its first bytes.
pub fn is_archive(path: &Path) -> bool {
    graphlaunch_archive::container::is_archive(path)
}

/// For commands that show, time or check an archive.
pub trait ArchiveExt {
    /// Makes `save` steps read their values and write nothing, unless they have been given a folder.
    fn drop_saves(&mut self);

    /// The part of the summary that programs can rely on. docs/show.md promises these keys.
    fn to_json(&self) -> serde_json::Value;

    /// Its verified manifest.
    fn manifest(&self) -> &Manifest;

    /// The entry that is meant where none is named.
    fn only_entry(&self) -> Result<&str>;

    /// Makes [`Archive::load`] take this entry, in the shapes of the input files.
    fn choose_entry(&mut self, entry: &str);

    /// Warnings of the marked inputs whose files have another shape, and of those that have no file.
    fn input_warnings(&self) -> [Vec<String>; 2];
}

impl ArchiveExt for Archive {
    fn drop_saves(&mut self) {
        self.drop_saves();
    }

    fn to_json(&self) -> serde_json::Value {
        self.summary().to_json()
    }

    fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    fn only_entry(&self) -> Result<&str> {
        self.only_entry().map_err(|error| error.within(&self.name))
    }

    fn choose_entry(&mut self, entry: &str) {
        self.entry = Some(entry.into());
    }

    fn input_warnings(&self) -> [Vec<String>; 2] {
        [self.reshaped_inputs(), self.left_out_inputs()]
    }
}
