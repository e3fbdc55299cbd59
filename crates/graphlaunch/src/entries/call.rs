//! What a call is given, and what it gives back.

use std::path::Path;

use graphlaunch_ir::Expr;
use graphlaunch_names::suggest;

use super::steps::Wiring;
use crate::buffer::Part;
use crate::loaded::Named;
use crate::{Buffer, Element, ElementType, Error, Result, Shape, Untyped, Value, View};

/// One call of an archive's entry, for [`Entries::call`](crate::Entries::call).
#[derive(Clone)]
#[must_use]
pub struct Call<'a> {
    pub(crate) entry: String,
    pub(crate) inputs: Vec<Input<'a>>,
    pub(crate) steps: u64,
    pub(crate) wiring: Wiring,
}

#[derive(Clone)]
pub(crate) struct Input<'a> {
    pub name: String,
    /// A file's is found when it is needed.
    pub shape: Option<Vec<usize>>,
    pub source: Source<'a>,
}

#[derive(Clone)]
pub(crate) enum Source<'a> {
    Host(ElementType, &'a [u8]),
    Device(Part),
    File(&'a Path),
    /// Only its shape matters.
    Nothing,
}

impl<'a> Call<'a> {
    /// One step of `entry`, with no inputs yet.
    pub fn new(entry: &str) -> Self {
        Self { entry: entry.into(), inputs: Vec::new(), steps: 1, wiring: Wiring::default() }
    }

    /// Gives an input from host memory.
    pub fn input<T: Element>(self, name: &str, shape: impl Into<Shape>, elements: &'a [T]) -> Self {
        self.with(name, Some(shape.into().0), Source::Host(T::TYPE, bytemuck::cast_slice(elements)))
    }

    /// Gives an input that is on the device. It is copied, and so never changed.
    pub fn input_view<T>(self, name: &str, view: &View<T>) -> Self {
        self.with(name, view.part.shape.clone(), Source::Device(view.part.clone()))
    }

    /// Runs the entry `count` times, in a loop on the device.
    pub fn steps(mut self, count: u64) -> Self {
        self.steps = count;
        self
    }

    /// Makes each step's `output` the next step's `input`. Unless that input is given, the first step takes the
    /// output of this name from the call before, which may be of another entry.
    pub fn feed(mut self, output: &str, input: &str) -> Self {
        self.wiring.feeds.push((output.into(), input.into()));
        self
    }

    /// Ends the steps early, after the first in which every element of `output` is `value`.
    pub fn until(mut self, output: &str, value: impl Into<Value>) -> Self {
        self.wiring.until = Some((output.into(), Expr::constant(&value.into().0)));
        self
    }

    /// Keeps `output` from every step, along a new first axis. Other outputs are those of the last step.
    pub fn collect(mut self, output: &str) -> Self {
        self.wiring.collected.insert(output.into());
        self
    }

    pub(crate) fn with(mut self, name: &str, shape: Option<Vec<usize>>, source: Source<'a>) -> Self {
        self.inputs.push(Input { name: name.into(), shape, source });
        self
    }
}

impl std::fmt::Debug for Call<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Call({})", self.entry)
    }
}

/// The results of a [`Call`]. Later calls use the same memory, so read or copy them first.
#[derive(Debug)]
pub struct Outputs {
    pub(crate) arrays: Vec<Named>,
    pub(crate) steps: u64,
    pub(crate) warnings: Vec<String>,
}

impl Outputs {
    /// The output with this name.
    pub fn buffer(&self, name: &str) -> Result<Buffer<Untyped>> {
        let known = || suggest(name, self.buffers().map(|(name, _)| name));
        let found = self.buffers().find(|(own, _)| *own == name).map(|(_, buffer)| buffer.clone());
        found.ok_or_else(|| Error::input(format!("the call has no output `{name}`; {}", known())))
    }

    /// Every output with its name. If the file marks none, each of its named buffers is one.
    pub fn buffers(&self) -> impl Iterator<Item = (&str, &Buffer<Untyped>)> {
        self.arrays.iter().map(|named| (&*named.name, &named.buffer))
    }

    /// The steps that ran, which [`Call::until`] can make fewer than were asked for.
    pub fn steps(&self) -> u64 {
        self.steps
    }

    /// The inputs that were left out, or given in another shape than the graph's.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
