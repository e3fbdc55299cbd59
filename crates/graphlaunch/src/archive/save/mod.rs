//! From a graph to an archive. The steps come first, and say which code and memory are needed.

mod addresses;
mod code;
mod entries;
mod memory;
mod options;
mod steps;

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use graphlaunch_archive::container::Writer;
use graphlaunch_archive::manifest::{self, FORMAT, Manifest, VERSION_WITHOUT_ENTRIES};
use graphlaunch_compiler::check_ranges;
use graphlaunch_ir::{BufferId, Expr, Faults, KernelId, PrimaryMap, Program, Storage, Var};

use self::addresses::Addresses;
pub(super) use self::code::is_compilers_own;
pub use self::entries::{EntryGraph, save_entries};
pub use self::options::SaveOptions;
use super::captured;
use crate::buffer::Allocation;
use crate::closure::check_may_wait;
use crate::code::{KernelCode, ModuleCode};
use crate::loaded::Named;
use crate::resources::{ChosenTiling, StoredKernels};
use crate::{Error, Graph, LoadedPlan, Result};

impl Graph {
    /// Saves the graph as an [`Archive`](crate::Archive), with its kernels and what its buffers and their
    /// modules' variables hold now. Each buffer goes by its [name](crate::Buffer::named).
    ///
    /// A file at `path` is replaced whole or not at all. What an archive cannot carry, such as host code or
    /// a raw address, is an error that names it.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        self.save_with(path, &SaveOptions::new())
    }

    /// The same, with named inputs and outputs.
    pub fn save_with(&self, path: impl AsRef<Path>, options: &SaveOptions) -> Result<()> {
        let path = path.as_ref();
        let ports = options.ports(self).map_err(blame(path))?;
        let others = SaveOptions::other_buffers(self, &ports);
        save_alone(self, &[ports, others].concat(), options, path)
    }
}

impl LoadedPlan {
    /// Saves the graph as [`Graph::save`] does, with the buffers under the names that they have here.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        save_alone(self.graph(), self.names(), &SaveOptions::new(), path.as_ref())
    }
}

fn blame(path: &Path) -> impl Fn(Error) -> Error {
    move |error| error.within(format_args!("cannot save {}", path.display()))
}

/// One of the graphs that whoever loads the file can run.
pub(super) struct Callable<'a> {
    /// None in a file without entries.
    pub entry: Option<&'a str>,
    pub graph: &'a Graph,
    /// The buffers that it does not share with the others.
    pub names: Vec<Named>,
    /// What some of its inputs hold for the proof.
    pub examples: &'a [(String, Vec<u8>)],
}

fn save_alone(graph: &Graph, names: &[Named], options: &SaveOptions, path: &Path) -> Result<()> {
    let main = Callable { entry: None, graph, names: Vec::new(), examples: &options.examples };
    save(graph, &[main], names, options, path).map_err(blame(path))
}

/// Saves `graph`, which is the only one of `callables` or calls each of them. They share the buffers `names`.
fn save(
    graph: &Graph,
    callables: &[Callable<'_>],
    names: &[Named],
    options: &SaveOptions,
    path: &Path,
) -> Result<()> {
    check_may_wait("save a graph")?;
    if graph.lockstep.is_some() {
        return Err(Error::input(
            "the graph is marked lockstep, so it needs other processes, which a file cannot hold",
        ));
    }
    let program = graph.finished()?;
    graphlaunch_ir::verify_program(&program).map_err(Faults::into_first).map_err(Error::step)?;
    check_ranges(&program, &program.initial_values()).map_err(Error::step)?;

    let mut draft = graphlaunch_arrays::Draft::new(path).map_err(|error| Error::input(error.to_string()))?;
    let captures = captured::RelocatedCaptures::new(graph, &program, options)?;
    let mut out = std::io::BufWriter::with_capacity(1 << 16, draft.file());
    let has_entries = callables.iter().any(|callable| callable.entry.is_some());
    let saver = Saver::new(graph, &program, options, Writer::new(&mut out, has_entries));
    Saver { captures: captures.as_ref(), ..saver }.write(&program, callables, names)?;
    drop(out);
    if let Some(captures) = captures.filter(|_| !options.skips_proof) {
        captures.prove(draft.path(), callables, names)?;
    }
    draft.commit().map_err(Error::other)
}

/// The things behind a program's tables.
struct Tables<'a> {
    program: &'a Program,
    buffers: &'a PrimaryMap<BufferId, Arc<Allocation>>,
    kernels: &'a PrimaryMap<KernelId, Arc<KernelCode>>,
}

pub(crate) struct Saver<'a> {
    pub graph: &'a Graph,
    pub writer: Writer<'a>,
    pub manifest: Manifest,
    /// The manifest's buffers, each with whether its contents are saved.
    pub buffers: Vec<(Arc<Allocation>, bool)>,
    /// The manifest's modules, each with whether its variables are saved.
    modules: Vec<(Arc<ModuleCode>, bool)>,
    /// The position of each buffer, module and kernel, by its address on the host.
    positions: HashMap<usize, usize>,
    /// Keeps those addresses from being used again.
    kernels: Vec<Arc<KernelCode>>,
    /// The letter and the number of each parameter and loop index.
    variables: HashMap<Var, (char, usize)>,
    addresses: Addresses<'a>,
    captures: Option<&'a captured::RelocatedCaptures<'a>>,
}

impl<'a> Saver<'a> {
    fn new(graph: &'a Graph, program: &Program, options: &SaveOptions, writer: Writer<'a>) -> Self {
        let writer_name = concat!("graphlaunch ", env!("CARGO_PKG_VERSION")).into();
        let parameters = program.parameters.iter().enumerate();
        let mut saver = Self {
            graph,
            writer,
            manifest: Manifest {
                format: FORMAT.into(),
                version: VERSION_WITHOUT_ENTRIES,
                writer: writer_name,
                ..Default::default()
            },
            buffers: Vec::new(),
            modules: Vec::new(),
            positions: HashMap::new(),
            kernels: Vec::new(),
            variables: parameters.map(|(number, parameter)| (parameter.var, ('p', number))).collect(),
            addresses: Addresses::new(graph, program),
            captures: None,
        };
        for buffer in &options.blank {
            saver.blank_buffer(buffer);
        }
        // Each launch has its own buffers for the variables that it reaches, and loading makes those again.
        let is_own =
            |buffer: &&Arc<Allocation>| !matches!(buffer.storage, Storage::Variable | Storage::Constant);
        for buffer in graph.resources.buffers.values().filter(is_own).filter(|buffer| !buffer.is_private()) {
            saver.buffer(buffer);
        }
        saver
    }

    fn write(mut self, program: &Program, callables: &[Callable<'_>], names: &[Named]) -> Result<()> {
        let resources = &self.graph.resources;
        for parameter in &program.parameters {
            let value = self.value(&Expr::Number(parameter.value));
            let value =
                value.map_err(|error| error.within(format_args!("the parameter `{}`", parameter.name)))?;
            self.manifest.parameters.push(manifest::Parameter { name: (&parameter.name).into(), value });
        }
        let tables = Tables { program, buffers: &resources.buffers, kernels: &resources.kernels };
        self.manifest.main = Some(self.graph_of(&tables, &program.main)?);
        if callables.iter().any(|callable| callable.entry.is_some()) {
            self.list_entries(callables);
        }
        if resources.has_formulas {
            self.manifest.generated = Some(self.generated(program)?);
        }
        self.manifest.names = self.names(names);
        self.write_modules()?;
        self.write_memory()?;
        let has_entries = !self.manifest.entries.is_empty();
        self.manifest.captures =
            self.captures.map(|captures| captures.write(&mut self.writer, has_entries)).transpose()?;
        self.writer.finish(&self.manifest).map_err(Error::archive)
    }

    fn names(&mut self, names: &[Named]) -> Vec<manifest::Name> {
        let name = |Named { name, buffer, layout, is_input, is_output }: &Named| manifest::Name {
            name: name.into(),
            buffer: self.buffer(&buffer.part.allocation),
            shape: layout.shape.clone(),
            file_axes: layout.file_axes.clone(),
            input: *is_input,
            output: *is_output,
        };
        names.iter().map(name).collect()
    }

    /// The kernels of the formulas, alone and fused, and the graph again as launches of the former.
    fn generated(&mut self, program: &Program) -> Result<manifest::Generated> {
        let (device, resources) = (&self.graph.device, &self.graph.resources);
        let forms = StoredKernels::generate(device, program, resources)?;
        let mut modules = Vec::new();
        for kernel in forms.alone.iter().chain(&forms.fused) {
            let module = self.module(&kernel.module, false);
            if !modules.contains(&module) {
                modules.push(module);
            }
        }
        let mut buffers = resources.buffers.clone();
        for scratch in forms.program.buffers.values().skip(buffers.len()) {
            let made =
                device.allocate::<u8>(&scratch.name, scratch.ty, scratch.shape.clone(), scratch.storage)?;
            buffers.push(made.part.allocation.clone());
        }
        let kernels = resources.kernels.values().chain(&forms.alone).cloned().collect();
        let tables = Tables { program: &forms.program, buffers: &buffers, kernels: &kernels };
        let tiling = |ChosenTiling { name, timed }| manifest::Tiling { name: name.into(), timed };
        let values = program.parameters.iter().filter(|_| forms.values != program.initial_values());
        let values = values.map(|parameter| self.value(&Expr::Number(forms.values[&parameter.var])));
        Ok(manifest::Generated {
            values: values.collect::<Result<_>>()?,
            main: self.graph_of(&tables, &forms.program.main)?,
            modules,
            device: forms.profile.name.into(),
            multiprocessors: forms.profile.multiprocessors,
            shared_bytes: forms.profile.max_shared_per_block,
            tilings: forms.tilings.into_iter().map(tiling).collect(),
        })
    }

    /// The position of a buffer whose contents are saved, unless it was added as blank before.
    pub fn buffer(&mut self, allocation: &Arc<Allocation>) -> usize {
        self.add_buffer(allocation, true)
    }

    /// The position of a buffer whose contents are saved only where another buffer overlaps it.
    pub fn blank_buffer(&mut self, allocation: &Arc<Allocation>) -> usize {
        self.add_buffer(allocation, false)
    }

    fn add_buffer(&mut self, allocation: &Arc<Allocation>, has_contents: bool) -> usize {
        *self.positions.entry(Arc::as_ptr(allocation) as usize).or_insert_with(|| {
            self.buffers.push((allocation.clone(), has_contents));
            self.buffers.len() - 1
        })
    }

    fn module(&mut self, module: &Arc<ModuleCode>, has_state: bool) -> usize {
        *self.positions.entry(Arc::as_ptr(module) as usize).or_insert_with(|| {
            self.modules.push((module.clone(), has_state));
            self.modules.len() - 1
        })
    }

    fn kernel(&mut self, code: &Arc<KernelCode>) -> usize {
        let module = self.module(&code.module, true);
        *self.positions.entry(Arc::as_ptr(code) as usize).or_insert_with(|| {
            self.kernels.push(code.clone());
            let (name, symbol) = ((&code.name).into(), (&code.symbol).into());
            self.manifest.kernels.push(manifest::Kernel { name, module, symbol });
            self.manifest.kernels.len() - 1
        })
    }
}
