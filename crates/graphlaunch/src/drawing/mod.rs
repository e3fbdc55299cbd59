//! Drawings of graphs.
//!
//! | Module | Its job |
//! |---|---|
//! | `sheet` | a drawing as plain data: nodes, edges, and the sheets inside loops and captures |
//! | `steps`, `schedule` | making sheets: of recorded and captured steps, and of what the compiler made |
//! | `analysis` | the critical path, and whether branches can overlap |
//! | `layout` | placing boxes and wires on a grid of characters |
//! | `text`, `svg` | painting that layout |
//! | `dot`, `json` | writing sheets for other programs |

mod analysis;
mod dot;
mod json;
mod layout;
mod schedule;
mod sheet;
mod steps;
mod svg;
mod text;

use std::collections::{HashMap, HashSet};
use std::str::FromStr;
use std::sync::Arc;

use graphlaunch_compiler::builtin_ptx;
use graphlaunch_ir::{Callee, Op, Stage};
use graphlaunch_runtime::Attachment;

use self::sheet::{Sheet, printable};
use self::steps::{Captures, Drafter};
use crate::foreign::check_may_wait;
use crate::names::suggest;
use crate::resources::Resources;
use crate::{Error, Executable, Graph, Mode, Options, Result};

/// The most notes under a drawing.
const MAX_NOTES: usize = 40;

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
pub struct Drawing {
    title: String,
    sheet: Sheet,
    notes: Vec<String>,
    /// Each module's name, and its PTX unless it is a cubin.
    modules: Vec<(String, Option<Arc<str>>)>,
    /// The generated CUDA C, once the graph is compiled.
    generated: Option<String>,
}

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
        let mut drafter = Drafter::new(&program, &self.resources, self.device.profile(), &captures);
        let sheet = drafter.recorded(&program.main);
        Ok(Drawing::new("the graph as recorded".into(), sheet, Vec::new(), &self.resources))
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
        let (compiled, device) = (self.executor.compiled(), self.device.profile());
        // Generated kernels follow the user's in the program's table.
        let mut resources = self.resources.clone();
        resources.kernels.extend(self.generated.kernels.iter().cloned());
        let mut drafter = Drafter::new(&compiled.schedule.program, &resources, device, &captures);
        let sheet = drafter.items(&self.executor, &compiled.schedule.items);
        let title = format!("the graph as compiled in mode {} for {}", self.mode(), device.name);
        let notes = self.report().notes().map(|(topic, text)| format!("{topic}: {text}")).collect();
        let mut drawing = Drawing::new(title, sheet, notes, &resources);

        let is_builtin =
            |op: &Op| matches!(op, Op::Launch(launch) if matches!(launch.callee, Callee::Builtin(..)));
        if compiled.schedule.stages.iter().flat_map(Stage::all_steps).any(|step| is_builtin(&step.op)) {
            drawing.modules.push(("the built-in kernels".into(), Some(builtin_ptx(device).into())));
        }
        drawing.generated = Some(self.generated_source());
        Ok(drawing)
    }
}

fn has_captures(resources: &Resources) -> bool {
    resources.attachments.iter().any(|attachment| matches!(attachment, Attachment::Capture(..)))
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
    Ok(Ok(found.into_iter().rev().map(|(id, _, recording)| (id, recording.outline)).collect()))
}

impl Drawing {
    fn new(title: String, sheet: Sheet, mut notes: Vec<String>, resources: &Resources) -> Self {
        if notes.len() > MAX_NOTES {
            let more = notes.split_off(MAX_NOTES).len();
            notes.push(format!("and {more} more in the compile report"));
        }
        let mut seen = HashSet::new();
        let modules = resources.kernels.iter().map(|kernel| &kernel.module);
        let modules = modules
            .filter(|module| seen.insert(Arc::as_ptr(module)))
            .map(|module| (printable(&module.source.name), module.loaded_ptx.clone()));
        Self { title, sheet, notes, modules: modules.collect(), generated: None }
    }

    /// The drawing in `format`. It ends with a newline. A huge graph is cut short, and says so.
    pub fn render(&self, format: Format) -> String {
        match format {
            Format::Text => text::render(self),
            Format::Dot => dot::render(self),
            Format::Svg => svg::render(self),
            Format::Json => json::render(self),
            Format::Cuda => match self.generated.as_deref() {
                None => "// Code is generated as a graph is compiled; draw its executable.\n".into(),
                Some("") => {
                    "// No code was generated: the graph has no map, stencil or reduce step.\n".into()
                }
                Some(code) => format!("{}\n", code.trim_end()),
            },
            Format::Ptx if self.modules.is_empty() => {
                "// The graph launches no kernel that graphlaunch loaded.\n".into()
            }
            Format::Ptx => {
                let section = |(name, ptx): &(String, Option<Arc<str>>)| {
                    format!(
                        "// ==== {name} ====\n{}\n",
                        ptx.as_deref().map_or("// A cubin has no PTX.", str::trim_end)
                    )
                };
                self.modules.iter().map(section).collect()
            }
        }
    }
}

impl std::fmt::Display for Drawing {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.render(Format::Text))
    }
}
