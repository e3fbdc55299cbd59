//! Drawings of programs and schedules. It works on plain data: the caller says what only a device can tell.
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

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use graphlaunch_compiler::{Compiled, builtin_ptx};
use graphlaunch_ir::{Callee, CaptureId, KernelId, Number, Op, PrimaryMap, Program, Stage, Var, captured};
use graphlaunch_model::DeviceProfile;

use self::sheet::{Sheet, printable};
use self::steps::Drafter;

/// The most notes under a drawing.
const MAX_NOTES: usize = 40;

/// What each capture holds, or why that is not known.
pub type Captures = Result<HashMap<CaptureId, captured::Graph>, &'static str>;

/// What a drawing shows that is not in the program.
pub struct Facts<'a> {
    /// The device that occupancy is worked out for.
    pub device: &'a DeviceProfile,
    /// In the order of the program's kernels.
    pub kernels: PrimaryMap<KernelId, KernelUsage>,
    /// The modules of those kernels, each once.
    pub modules: Vec<Module>,
    /// The insides of its captured steps.
    pub captures: Captures,
}

/// What a kernel takes of a multiprocessor.
#[derive(Clone, Copy, Debug)]
pub struct KernelUsage {
    /// As it was written.
    pub plain: Usage,
    /// As its waiting twin, if it has one.
    pub twin: Option<Usage>,
}

/// What one compiled function takes of a multiprocessor.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The bytes of static shared memory for a block.
    pub static_shared: u32,
    /// The registers of a thread, if they are known.
    pub registers: Option<u32>,
}

/// Some loaded code.
#[derive(Clone, Debug)]
pub struct Module {
    /// The name of its source.
    pub name: String,
    /// None for a cubin.
    pub ptx: Option<Arc<str>>,
}

/// A compiled program that is ready to run.
pub struct Compilation<'a> {
    /// What the compiler made.
    pub compiled: &'a Compiled,
    /// The present values of the parameters, which settle the counts of loops.
    pub parameters: &'a BTreeMap<Var, Number>,
    /// The name of the mode that it was compiled in.
    pub mode: String,
    /// The lines of its report.
    pub notes: Vec<String>,
    /// The CUDA C that was generated for its formulas.
    pub generated: String,
}

/// A picture of a program, with its loops folded.
///
/// Each of its forms ends with a newline. A huge graph is cut short, and says so.
#[derive(Clone, Debug)]
pub struct Drawing {
    title: String,
    sheet: Sheet,
    notes: Vec<String>,
    modules: Vec<Module>,
    /// The generated CUDA C, once the program is compiled.
    generated: Option<String>,
}

impl Drawing {
    /// Draws the steps in recorded order.
    pub fn recorded(program: &Program, facts: Facts<'_>) -> Self {
        let sheet = Drafter::new(program, &facts).recorded(&program.main);
        let title = "the graph as recorded".into();
        Self { title, sheet, notes: Vec::new(), modules: facts.modules, generated: None }
    }

    /// Draws a schedule: the edges with their reasons, the critical path, and whether branches can overlap.
    pub fn compiled(compilation: Compilation<'_>, facts: Facts<'_>) -> Self {
        let schedule = &compilation.compiled.schedule;
        let sheet = Drafter::new(&schedule.program, &facts).items(&compilation, &schedule.items);
        let Compilation { mode, mut notes, generated, .. } = compilation;
        let Facts { device, mut modules, .. } = facts;
        if notes.len() > MAX_NOTES {
            let more = notes.split_off(MAX_NOTES).len();
            notes.push(format!("and {more} more in the compile report"));
        }
        let is_builtin =
            |op: &Op| matches!(op, Op::Launch(launch) if matches!(launch.callee, Callee::Builtin(..)));
        if schedule.stages.values().flat_map(Stage::all_steps).any(|step| is_builtin(&step.op)) {
            modules
                .push(Module { name: "the built-in kernels".into(), ptx: Some(builtin_ptx(device).into()) });
        }
        let title = format!("the graph as compiled in mode {mode} for {}", device.name);
        Self { title, sheet, notes, modules, generated: Some(generated) }
    }

    /// Boxes and arrows for a terminal.
    pub fn text(&self) -> String {
        text::render(self)
    }

    /// Input for Graphviz.
    pub fn dot(&self) -> String {
        dot::render(self)
    }

    /// A self-contained image.
    pub fn svg(&self) -> String {
        svg::render(self)
    }

    /// One JSON object on one line.
    pub fn json(&self) -> String {
        json::render(self)
    }

    /// The CUDA C that the compiler generated.
    pub fn cuda(&self) -> String {
        match self.generated.as_deref() {
            None => "// Code is generated as a graph is compiled; draw its executable.\n".into(),
            Some("") => "// No code was generated: the graph has no map, stencil or reduce step.\n".into(),
            Some(code) => format!("{}\n", code.trim_end()),
        }
    }

    /// The PTX of each module.
    pub fn ptx(&self) -> String {
        if self.modules.is_empty() {
            return "// The graph launches no kernel that graphlaunch loaded.\n".into();
        }
        let section = |Module { name, ptx }: &Module| {
            let ptx = ptx.as_deref().map_or("// A cubin has no PTX.", str::trim_end);
            format!("// ==== {} ====\n{ptx}\n", printable(name))
        };
        self.modules.iter().map(section).collect()
    }
}
