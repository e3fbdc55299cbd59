//! Drawings of graphs. This gathers what only the device can tell, and `graphlaunch_drawing` draws.

use std::collections::{HashMap, HashSet};
use std::str::FromStr;
use std::sync::Arc;

use graphlaunch_drawing::{Captures, Compilation, Facts, KernelUsage, Module, Usage};

use graphlaunch_runtime::backend::FunctionInfo;

use crate::closure::check_may_wait;
use crate::code::KernelCode;
use crate::resources::Resources;
use crate::{Device, Error, Executable, Graph, Mode, Options, Result};
use graphlaunch_names::suggest;

/// A picture of a graph, with its loops folded. It prints as [`Format::Text`].
///
/// ```
/// use graphlaunch::{Device, Format, Graph};
///
/// # fn main() -> graphlaunch::Result<()> {
/// let device = Device::auto()?;
/// let (x, y) = (device.zeros::<f32>(8)?, device.zeros::<f32>(8)?);
/// let mut graph = Graph::new(&device);
/// graph.repeat(100, |g, _| g.copy(&x, &y))?;
/// println!("{}", graph.draw()?);
/// assert!(graph.compile()?.draw()?.render(Format::Svg).starts_with("<svg"));
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
pub struct Drawing(graphlaunch_drawing::Drawing);

/// The forms of a [`Drawing`]. Each parses from its name in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// Boxes and arrows for a terminal.
    #[default]
    Text,
    /// Input for Graphviz.
    Dot,
    /// A self-contained image.
    Svg,
    /// One object on one line.
    Json,
    /// The CUDA C that the compiler generated.
    Cuda,
    /// The PTX that was loaded, with each kernel's waiting twin.
    Ptx,
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let all = [
            ("text", Self::Text),
            ("dot", Self::Dot),
            ("svg", Self::Svg),
            ("json", Self::Json),
            ("cuda", Self::Cuda),
            ("ptx", Self::Ptx),
        ];
        let unknown = || {
            Error::input(format!(
                "there is no format `{name}`; {}",
                suggest(name, all.map(|(known, _)| known))
            ))
        };
        all.iter().find(|(known, _)| *known == name).map(|(_, format)| *format).ok_or_else(unknown)
    }
}

impl Graph {
    /// Draws the steps as they were recorded. Nothing runs, but captured code is called, to see what it queues.
    pub fn draw(&self) -> Result<Drawing> {
        let program = self.finished()?;
        let captures = if has_captures(&self.resources) {
            let mut executable = self.compile_with(&Options::new().mode(Mode::Plain))?;
            inspect(&mut executable)?
        } else {
            Ok(HashMap::new())
        };
        let facts = facts(&self.device, &self.resources, &[], captures);
        Ok(Drawing(graphlaunch_drawing::Drawing::recorded(&program, facts)))
    }
}

impl Executable {
    /// Draws what the compiler made: the edges with their reasons, the critical path, and whether
    /// branches can overlap. Nothing runs, but captured code is called, to see what it queues.
    ///
    /// It draws the form that is in use. For formulas, that is the fused one from the start only with
    /// [`Options::wait`].
    pub fn draw(&mut self) -> Result<Drawing> {
        let captures = inspect(self)?;
        let compilation = Compilation {
            compiled: self.executor.compiled(),
            parameters: self.executor.parameters(),
            mode: self.mode().to_string(),
            notes: self.report().notes().map(|(topic, text)| format!("{topic}: {text}")).collect(),
            generated: self.generated_source(),
        };
        let facts = facts(&self.device, &self.resources, &self.generated.kernels, captures);
        Ok(Drawing(graphlaunch_drawing::Drawing::compiled(compilation, facts)))
    }
}

/// The `generated` kernels follow the user's in the program's table.
fn facts<'a>(
    device: &'a Device,
    resources: &'a Resources,
    generated: &[Arc<KernelCode>],
    captures: Captures,
) -> Facts<'a> {
    let kernels = || resources.kernels.values().chain(generated);
    let usage = |info: &FunctionInfo| Usage { static_shared: info.static_shared, registers: info.registers };
    let usages = kernels().map(|kernel| KernelUsage {
        plain: usage(kernel.loaded.function.info()),
        twin: kernel.loaded.twin.as_ref().map(|twin| usage(twin.info())),
    });
    let mut seen = HashSet::new();
    let modules = kernels()
        .map(|kernel| &kernel.module)
        .filter(|module| seen.insert(Arc::as_ptr(module)))
        .map(|module| Module { name: module.source.name.to_string(), ptx: module.loaded_ptx.clone() });
    Facts { device: device.profile(), kernels: usages.collect(), modules: modules.collect(), captures }
}

fn has_captures(resources: &Resources) -> bool {
    !resources.attachments.captures.is_empty()
}

fn inspect(executable: &mut Executable) -> Result<Captures> {
    if !has_captures(&executable.resources) {
        return Ok(Ok(HashMap::new()));
    }
    if executable.device.is_simulator() {
        return Ok(Err("only a GPU can look inside"));
    }
    if executable.options.lockstep.is_some() {
        return Ok(Err("not opened, as all ranks must capture alike"));
    }
    check_may_wait("draw captured code")?;
    let found = executable.executor.inspect_captures().map_err(Error::run)?;
    // Of the passes of a loop that was written out, the first one stays.
    Ok(Ok(found.into_iter().rev().map(|inspected| (inspected.capture, inspected.graph)).collect()))
}

impl Drawing {
    /// The drawing in `format`. It ends with a newline. A huge graph is cut short, and says so.
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text => self.0.text(),
            Format::Dot => self.0.dot(),
            Format::Svg => self.0.svg(),
            Format::Json => self.0.json(),
            Format::Cuda => self.0.cuda(),
            Format::Ptx => self.0.ptx(),
        }
    }
}

impl std::fmt::Display for Drawing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.render(Format::Text))
    }
}
