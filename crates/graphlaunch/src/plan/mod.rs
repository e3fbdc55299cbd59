//! Plans: graphs as TOML files.
//!
//! | Module | Its job |
//! |---|---|
//! | `document`, `node` | the text and its TOML values, with errors that point into them |
//! | `constants`, `buffers`, `step` | reading the three tables |
//! | `outline` | what holds across graphs: no cycles, the limits, every index inside its loop |
//! | `code`, `contents`, `lower` | loading on a device: kernels, buffers, then steps |

mod buffers;
mod code;
mod constants;
mod contents;
mod document;
mod flag;
mod lower;
mod node;
mod outline;
mod step;

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use self::buffers::{BufferSpec, Settled};
use self::code::Code;
use self::constants::{Constants, Values};
use self::document::Document;
use self::lower::Lowering;
use self::node::Node;
use self::outline::MAIN;
use self::step::{Step, StepReader};
use crate::loaded::{Output, unknown_buffer};
use crate::{Device, Error, Graph, LoadedPlan, Result};
use graphlaunch_expression::Name;

/// The most bytes in a plan.
const MAX_BYTES: usize = 32 << 20;

/// A graph as a TOML file, with its sources, constants and buffers. Reading one needs no device.
///
/// ```
/// use graphlaunch::{Device, Plan};
///
/// # fn main() -> graphlaunch::Result<()> {
/// let text = r#"
///     constants = { n = 2 }
///     buffers.squares = { type = "i32", shape = ["n"] }
///     graphs.main = [{ repeat = "n", as = "i", do = [{ fill = "i * i", to = "squares[i]" }] }]
/// "#;
/// let mut plan = Plan::parse(text, "squares.toml", ".")?;
/// plan.set("n", "4")?;
/// // SAFETY: the plan launches no kernel.
/// let loaded = unsafe { plan.load(&Device::auto()?)? };
/// loaded.graph().compile()?.run()?;
/// assert_eq!(loaded.buffer("squares")?.typed::<i32>()?.to_vec()?, [0, 1, 4, 9]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Plan {
    document: Document,
    directory: PathBuf,
    sources: Vec<Name>,
    options: Vec<String>,
    /// The template instances that steps launch.
    instances: BTreeSet<String>,
    constants: Constants,
    buffers: Vec<BufferSpec>,
    graphs: BTreeMap<String, Vec<Step>>,
}

impl Plan {
    /// Reads the plan at `path`. The paths in it are relative to its folder.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let (name, mut bytes) = (path.display().to_string(), Vec::new());
        if path.is_dir() {
            let example = path.join("plan.toml");
            return Err(Error::input(format!(
                "{name} is a folder; name a plan, such as {}",
                example.display()
            )));
        }
        if path.extension().is_some_and(|ending| ["cu", "ptx", "cubin"].iter().any(|code| ending == *code)) {
            return Err(Error::input(format!(
                "{name} is device code, not a plan; list it under `sources` in a TOML plan that says how to launch it"
            )));
        }
        if graphlaunch_archive::container::is_archive(path) {
            return Err(Error::input(format!("{name} is an archive, not a plan; open it as an `Archive`")));
        }
        std::fs::File::open(path)
            .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
            .map_err(|error| Error::input(format!("cannot read {name}: {error}")))?;
        Self::from_bytes(&bytes, &name, path.parent().unwrap_or(Path::new("")))
    }

    /// Reads a plan's `text`. Messages call it `name`, and its paths are relative to `directory`.
    pub fn parse(text: &str, name: &str, directory: impl AsRef<Path>) -> Result<Self> {
        Self::from_bytes(text.as_bytes(), name, directory.as_ref())
    }

    fn from_bytes(bytes: &[u8], name: &str, directory: &Path) -> Result<Self> {
        if bytes.len() > MAX_BYTES {
            return Err(Error::input(format!(
                "{name} is larger than the limit of {} MiB for a plan; use `repeat` for repeated work",
                MAX_BYTES >> 20
            )));
        }
        let document = Document::new(name, graphlaunch_nvrtc::decode(bytes));
        let root = node::parse(&document)?;
        let top = Node::new(&document, &root).table()?;
        top.allow("a plan", &["sources", "options", "constants", "buffers", "graphs"])?;
        let names = |key| top.get(key).map_or(Ok(Vec::new()), |list| list.one_or_each(Node::name));
        let entries = |key| top.get(key).map_or(Ok(Vec::new()), |table| table.table().map(|t| t.entries()));

        let constants = Constants::read(&document, entries("constants")?)?;
        let buffers =
            entries("buffers")?.into_iter().map(|(name, node)| BufferSpec::read(name, node, &constants));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let lists = entries("graphs")?;
        let mut reader = StepReader::new(&constants, &buffers, lists.iter().map(|(name, _)| &*name.text));
        let graphs = lists.iter().map(|(name, list)| Ok((name.text.clone(), reader.steps(*list)?)));
        let graphs = graphs.collect::<Result<_>>()?;
        let plan = Self {
            sources: names("sources")?,
            options: names("options")?.into_iter().map(|option| option.text).collect(),
            instances: reader.into_instances(),
            directory: directory.into(),
            document: document.clone(),
            constants,
            buffers,
            graphs,
        };
        outline::check(&plan)?;
        Ok(plan)
    }

    /// Replaces a constant by a number or an expression. Constants that depend on it are recomputed.
    ///
    /// A real constant stays real, and an integer stays an integer if the new value is whole.
    pub fn set(&mut self, constant: &str, value: &str) -> Result<()> {
        self.constants.set(&self.document, constant, value)
    }

    /// Makes a constant a [parameter](crate::Graph::parameter) of the graph, which can be set between runs and
    /// in an [`Archive`](crate::Archive). Constants that depend on it change with it.
    ///
    /// It may then be used wherever a loop's index may, but not in a shape or a buffer's initial contents.
    pub fn keep_as_parameter(&mut self, constant: &str) -> Result<()> {
        self.constants.keep_as_parameter(&self.document, constant)
    }

    /// Makes a buffer start with the contents of a file, whatever the plan says. The file is read by
    /// [`Self::load`].
    pub fn input(&mut self, buffer: &str, path: impl AsRef<Path>) -> Result<()> {
        let Some(position) = self.buffers.iter().position(|spec| spec.name.text == buffer) else {
            let known = self.buffers.iter().map(|spec| &*spec.name.text);
            return Err(unknown_buffer(self.document.name(), buffer, known));
        };
        self.buffers[position].set_input(path.as_ref())
    }

    /// Makes every buffer start as zeros, so that [`Self::load`] reads no array file. That is enough
    /// to [draw](crate::Graph::draw) the plan.
    pub fn skip_contents(&mut self) {
        self.buffers.iter_mut().for_each(BufferSpec::skip_contents);
    }

    /// Evaluates the constants and checks the buffers, the only checks that remain without a device.
    pub fn check(&self) -> Result<()> {
        self.settle().map(drop)
    }

    fn settle(&self) -> Result<(Values, Vec<Settled<'_>>)> {
        let values = self.constants.evaluate(&self.document)?;
        let buffers = buffers::settle(&self.document, &self.buffers, &values)?;
        Ok((values, buffers))
    }

    /// Compiles the sources, makes and fills the buffers, and records the graph `main`. Nothing runs.
    ///
    /// # Safety
    /// A plan is a program. Each of its launches must keep to the rules of
    /// [`Graph::launch`](crate::Graph::launch), and any `effects` that it states must be true.
    pub unsafe fn load(&self, device: &Device) -> Result<LoadedPlan> {
        let (values, settled) = self.settle()?;
        contents::check_room(self, &settled, device)?;
        let code = Code::load(self, device)?;
        let (mut notes, mut buffers) = (code.notes().cloned().collect(), Vec::new());
        for settled in settled {
            buffers.push(contents::create(self, &settled, device, &mut notes)?);
        }
        let mut graph = Graph::new(device);
        graph.program.parameters.clone_from(&values.parameters);
        let by_name = buffers.iter().map(|entry| (&*entry.name, &entry.buffer)).collect();
        let file_axes = buffers
            .iter()
            .filter_map(|entry| Some((&*entry.name, entry.layout.file_axes.as_deref()?)))
            .collect();
        let output = Output::default();
        Lowering {
            plan: self,
            values: &values,
            buffers: by_name,
            file_axes,
            output: output.clone(),
            code,
            loops: Vec::new(),
        }
        .steps(&mut graph, &self.graphs[MAIN])?;
        Ok(LoadedPlan::new(self.document.name().into(), graph, buffers, notes, output))
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Plan({})", self.document.name())
    }
}
