//! Every check of a manifest that needs no device. Loading relies on these, and saving runs them too.
//!
//! - Each position is inside its table, and each entry is in the file.
//! - Contents lie inside their memory, buffers too, and views inside their buffers on every pass.
//! - The graphs form trees of bounded depth and size, so that nothing expands.
//! - Entries have names of their own, and so have the buffers that each variant knows.
//! - A saved file's path cannot leave the folder that it is given.

use std::collections::HashSet;
use std::path::{Component, Path};

use graphlaunch_ir::{MAX_DEPTH, MAX_NODES};

use super::container::{Blob, CodeKind, Kind, Piece};
use super::manifest::{
    Array, Boundary, Formula, FormulaKind, Launch, Manifest, MemoryKind, Name, Op, Operand, Save, VERSION,
    VERSION_WITHOUT_ENTRIES, View,
};
use super::reach::stays_within;
use super::value::{Value, Variables};

/// The most bytes in all the memory.
const MAX_BYTES: u64 = 1 << 40;
const MAX_RANK: usize = 32;

type Checked<T = ()> = Result<T, String>;

/// The bytes of an entry, if the file has it.
pub(crate) type Sizes<'a> = &'a dyn Fn(Kind, &Blob) -> Option<u64>;

pub(crate) struct Verifier<'a> {
    pub manifest: &'a Manifest,
    sizes: Sizes<'a>,
    variables: Variables,
    used_graphs: HashSet<usize>,
    steps: u64,
}

pub(crate) fn verify(manifest: &Manifest, sizes: Sizes<'_>) -> Checked {
    check_version(manifest)?;
    let variables = Variables::new(manifest.parameters.len());
    let mut verifier = Verifier { manifest, sizes, variables, used_graphs: HashSet::new(), steps: 0 };
    manifest.parameters.iter().try_for_each(|parameter| parameter.value.constant().map(drop))?;
    verifier.modules()?;
    verifier.memory()?;
    verifier.buffers()?;
    let shared = verifier.names(&manifest.names)?;
    verifier.entries(&shared)?;
    manifest.captures.iter().try_for_each(|captures| captures.verify(&verifier))?;
    manifest.variants().try_for_each(|variant| verifier.graph(variant.graph, 0))?;
    if let Some(generated) = &manifest.generated {
        verifier.steps = 0;
        verifier.graph(generated.main, 0)?;
        generated
            .modules
            .iter()
            .try_for_each(|module| entry(&manifest.modules, *module, "module").map(drop))?;
        require(
            (1..=1 << 16).contains(&generated.multiprocessors),
            || "no GPU has that many multiprocessors",
        )?;
    }
    require(verifier.used_graphs.len() == manifest.graphs.len(), || "no step runs one of the graphs")
}

fn check_version(manifest: &Manifest) -> Checked {
    let has_constants =
        manifest.captures.iter().flat_map(|captures| &captures.data).any(|data| data.constant);
    match manifest.version {
        VERSION_WITHOUT_ENTRIES => require(
            manifest.main.is_some() && manifest.entries.is_empty() && !has_constants,
            || "version 1 has `main`, and neither `entries` nor `constant`",
        ),
        VERSION => require(
            !manifest.entries.is_empty() && manifest.main.is_none() && manifest.generated.is_none(),
            || "version 2 has `entries`, and neither `main` nor `generated`",
        ),
        other => Err(format!("there is no version {other}")),
    }
}

pub(crate) fn require<S: Into<String>>(holds: bool, cause: impl FnOnce() -> S) -> Checked {
    if holds { Ok(()) } else { Err(cause().into()) }
}

pub(crate) fn entry<'a, T>(table: &'a [T], position: usize, what: &str) -> Checked<&'a T> {
    table.get(position).ok_or_else(|| format!("there is no {what} {position}"))
}

/// The product of the extents. Empty axes are left out of the limit, so that no part of it overflows either.
fn elements(shape: &[usize]) -> Checked<usize> {
    require(shape.len() <= MAX_RANK, || format!("a shape has more axes than the limit of {MAX_RANK}"))?;
    let span = shape.iter().try_fold(1usize, |span, extent| span.checked_mul((*extent).max(1)));
    require(span.is_some_and(|span| span as u64 <= MAX_BYTES), || {
        format!("the shape {shape:?} is too large")
    })?;
    Ok(shape.iter().product())
}

fn check_file_axes(axes: Option<&[usize]>, rank: usize) -> Checked {
    let is_order = |axes: &[usize]| axes.len() == rank && (0..rank).all(|axis| axes.contains(&axis));
    require(axes.is_none_or(is_order), || "`file_axes` must name each axis once")
}

impl Verifier<'_> {
    pub fn code(&self, kind: CodeKind, blob: &Blob) -> Checked {
        require((self.sizes)(Kind::Code(kind), blob).is_some(), || format!("the code {blob} is missing"))
    }

    /// Checks that the pieces are there, and lie in order inside `bytes`.
    pub fn pieces(&self, pieces: &[Piece], bytes: u64) -> Checked {
        let mut end = 0;
        for Piece { offset, data } in pieces {
            let size = (self.sizes)(Kind::Data, data).ok_or_else(|| format!("the data {data} is missing"))?;
            require(*offset >= end, || "its pieces overlap, or are out of order")?;
            end = offset.saturating_add(size);
            require(end <= bytes, || {
                format!("{size} bytes at offset {offset} lie outside its {bytes} bytes")
            })?;
        }
        Ok(())
    }

    pub fn buffer_bytes(&self, position: usize) -> Checked<u64> {
        let buffer = entry(&self.manifest.buffers, position, "buffer")?;
        Ok((elements(&buffer.shape)? * buffer.ty.0.size()) as u64)
    }

    pub fn value(&self, value: &Value) -> Checked {
        value.decode(&self.variables).map(drop)
    }

    pub fn view(&self, view: &View) -> Checked {
        let buffer = entry(&self.manifest.buffers, view.buffer, "buffer")?;
        let (start, length) = (view.start.decode(&self.variables)?, view.length.decode(&self.variables)?);
        let elements = elements(&buffer.shape)?;
        require(stays_within(&start, &length, elements), || {
            format!("a view can reach outside the {elements} elements of `{}`", buffer.label)
        })
    }

    /// Checks a view, and gives its bytes unless its length varies.
    pub fn view_bytes(&self, view: &View) -> Checked<Option<u64>> {
        self.view(view)?;
        let size = self.manifest.buffers[view.buffer].ty.0.size() as u64;
        Ok(view.length.decode(&self.variables)?.count().map(|length| length.saturating_mul(size)))
    }

    fn modules(&self) -> Checked {
        for module in &self.manifest.modules {
            require(!module.images.is_empty(), || format!("the module {} has no code", module.name))?;
            module.images.iter().try_for_each(|image| self.code(image.kind, &image.code))?;
        }
        let mut kernels = self.manifest.kernels.iter();
        kernels.try_for_each(|kernel| entry(&self.manifest.modules, kernel.module, "module").map(drop))
    }

    fn memory(&self) -> Checked {
        let mut total = 0u64;
        for (position, memory) in self.manifest.memory.iter().enumerate() {
            total = total.saturating_add(memory.bytes);
            require(total <= MAX_BYTES, || "its memory passes the limit of 1 TiB")?;
            self.pieces(&memory.contents, memory.bytes)
                .map_err(|cause| format!("memory {position}: {cause}"))?;
            match &memory.kind {
                MemoryKind::Variable { module, .. } => {
                    entry(&self.manifest.modules, *module, "module").map(drop)?
                }
                MemoryKind::Temporary => require(memory.contents.is_empty(), || "a temporary has contents")?,
                MemoryKind::Device | MemoryKind::Pinned => {}
            }
        }
        Ok(())
    }

    fn buffers(&self) -> Checked {
        let mut temporaries = HashSet::new();
        for (position, buffer) in self.manifest.buffers.iter().enumerate() {
            let (label, offset, bytes) = (&buffer.label, buffer.offset, self.buffer_bytes(position)?);
            let memory = entry(&self.manifest.memory, buffer.memory, "memory")?;
            require(offset.saturating_add(bytes) <= memory.bytes, || {
                format!(
                    "`{label}` has {bytes} bytes at offset {offset}, outside the {} of its memory",
                    memory.bytes
                )
            })?;
            require(offset.is_multiple_of(buffer.ty.0.size() as u64), || {
                format!("`{label}` is not aligned")
            })?;
            let is_alone = || bytes == memory.bytes && temporaries.insert(buffer.memory);
            require(memory.kind != MemoryKind::Temporary || { is_alone }(), || {
                format!("the temporary `{label}` does not have its memory to itself")
            })?;
        }
        Ok(())
    }

    fn entries(&self, shared: &HashSet<&str>) -> Checked {
        let mut seen = HashSet::new();
        for entry in &self.manifest.entries {
            require(seen.insert(&*entry.name), || format!("two entries are called `{}`", entry.name))?;
            require(!entry.variants.is_empty(), || format!("the entry `{}` has no graph", entry.name))?;
            for variant in &entry.variants {
                if let Some(name) = self.names(&variant.names)?.into_iter().find(|name| shared.contains(name))
                {
                    return Err(format!("two buffers are called `{name}`"));
                }
            }
        }
        Ok(())
    }

    fn names<'n>(&self, names: &'n [Name]) -> Checked<HashSet<&'n str>> {
        let mut seen = HashSet::new();
        for name in names {
            require(seen.insert(&*name.name), || format!("two buffers are called `{}`", name.name))?;
            let buffer = entry(&self.manifest.buffers, name.buffer, "buffer")?;
            require(elements(&name.shape)? == elements(&buffer.shape)?, || {
                format!("the shape of `{}` does not fit its buffer", name.name)
            })?;
            check_file_axes(name.file_axes.as_deref(), name.shape.len())?;
        }
        Ok(seen)
    }

    fn graph(&mut self, position: usize, depth: usize) -> Checked {
        let steps = entry(&self.manifest.graphs, position, "graph")?;
        require(self.used_graphs.insert(position), || format!("graph {position} is used twice"))?;
        require(depth <= MAX_DEPTH, || {
            format!("graphs and loops nest deeper than the limit of {MAX_DEPTH}")
        })?;
        self.steps += steps.len() as u64;
        require(self.steps <= MAX_NODES, || format!("it passes the limit of {MAX_NODES} steps"))?;
        for step in steps {
            self.operands(&step.op)
                .map_err(|cause| format!("the step from {}:{}: {cause}", step.file, step.line))?;
            if let Op::Repeat(repeat) = &step.op {
                self.variables.enter(repeat.index)?;
            }
            step.op.bodies().into_iter().try_for_each(|body| self.graph(body, depth + 1))?;
            if let Op::Repeat(_) = &step.op {
                self.variables.leave();
            }
        }
        Ok(())
    }

    fn operands(&self, op: &Op) -> Checked {
        match op {
            Op::Launch(launch) => self.launch(launch),
            Op::Copy { from, to } => self.view(from).and_then(|()| self.view(to)),
            Op::Fill { value, to } => self.value(value).and_then(|()| self.view(to)),
            Op::Swap(pair) => pair.iter().try_for_each(|buffer| self.buffer_bytes(*buffer).map(drop)),
            Op::Call(_) => Ok(()),
            Op::Repeat(repeat) => {
                self.value(&repeat.count)?;
                repeat.stop.iter().try_for_each(|stop| self.view(&stop.flag))
            }
            Op::If { flag: view, .. } | Op::Switch { flag: view, .. } | Op::Print { view, .. } => {
                self.view(view)
            }
            Op::Formula(formula) => self.formula(formula),
            Op::Save(save) => self.save(save),
            Op::Captured(captured) => captured.verify(self),
        }
    }

    fn launch(&self, launch: &Launch) -> Checked {
        entry(&self.manifest.kernels, launch.kernel, "kernel")?;
        for argument in &launch.arguments {
            argument.pointers.iter().try_for_each(|pointer| self.view(&pointer.view))?;
            argument.numbers.iter().try_for_each(|number| self.value(&number.value))?;
            let pointers = argument.pointers.iter().map(|pointer| (pointer.offset, 8));
            let numbers = argument.numbers.iter().map(|number| (number.offset, number.ty.0.size()));
            let (mut fields, mut end) = (pointers.chain(numbers).collect::<Vec<_>>(), 0);
            fields.sort_unstable();
            for (offset, size) in fields {
                require(offset >= end, || "two fields of an argument overlap")?;
                end = offset.saturating_add(size);
                require(end <= argument.bytes.0.len(), || {
                    format!("offset {offset} is outside its argument")
                })?;
            }
        }
        Ok(())
    }

    fn shaped(&self, view: &View, shape: &[usize]) -> Checked {
        self.view(view)?;
        let is_its_shape = view.length.decode(&self.variables)?.count() == Some(elements(shape)? as u64);
        require(is_its_shape, || format!("a view's elements do not make the shape {shape:?}"))
    }

    fn formula(&self, formula: &Formula) -> Checked {
        if let FormulaKind::Stencil(Boundary::Value(value)) = &formula.kind {
            value.constant()?;
        }
        for (_, operand) in &formula.with {
            match operand {
                Operand::Array(Array { view, shape }) => self.shaped(view, shape)?,
                Operand::Integer(value) | Operand::Real(value) => self.value(value)?,
            }
        }
        self.shaped(&formula.to.view, &formula.to.shape)
    }

    fn save(&self, save: &Save) -> Checked {
        save.shape.as_ref().map_or_else(|| self.view(&save.view), |shape| self.shaped(&save.view, shape))?;
        check_file_axes(save.file_axes.as_deref(), save.shape.as_ref().map_or(1, Vec::len))?;
        save.numbers.iter().try_for_each(|number| self.value(number))?;
        require(save.path.len() == save.numbers.len() + 1, || "a path's texts and numbers do not alternate")?;
        // A number contains no slash and is never only dots, so inserting one cannot change this.
        let pattern = save.pattern();
        let mut parts = Path::new(&pattern).components();
        require(parts.all(|part| matches!(part, Component::Normal(_) | Component::CurDir)), || {
            format!("it saves to {pattern}, but an archive's paths must be relative, and have no `..`")
        })
    }
}
