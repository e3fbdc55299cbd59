//! Plans on a device: their kernels (`code`), their buffers (`contents`), then their steps (`lower`).
//! `graphlaunch_plan` reads and checks the text.

mod code;
mod contents;
mod flag;
mod lower;

use std::io::Read;
use std::path::{Path, PathBuf};

use graphlaunch_plan::MAIN;
use graphlaunch_plan::buffers::BufferSpec;
use graphlaunch_plan::expression::Span;

use self::code::Code;
use self::lower::Lowering;
use crate::loaded::{Output, unknown_buffer};
use crate::{Device, Error, Graph, LoadedPlan, Result};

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
    written: graphlaunch_plan::Plan,
    directory: PathBuf,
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
        let written =
            graphlaunch_plan::Plan::parse(name, graphlaunch_nvrtc::decode(bytes)).map_err(Error::plan)?;
        Ok(Self { written, directory: directory.into() })
    }

    /// Replaces a constant by a number or an expression. Constants that depend on it are recomputed.
    ///
    /// A real constant stays real, and an integer stays an integer if the new value is whole.
    pub fn set(&mut self, constant: &str, value: &str) -> Result<()> {
        self.written.constants.set(&self.written.document, constant, value).map_err(Error::plan)
    }

    /// Makes a constant a [parameter](crate::Graph::parameter) of the graph, which can be set between runs and
    /// in an [`Archive`](crate::Archive). Constants that depend on it change with it.
    ///
    /// It may then be used wherever a loop's index may, but not in a shape or a buffer's initial contents.
    pub fn keep_as_parameter(&mut self, constant: &str) -> Result<()> {
        self.written.constants.keep_as_parameter(&self.written.document, constant).map_err(Error::plan)
    }

    /// Makes a buffer start with the contents of a file, whatever the plan says. The file is read by
    /// [`Self::load`].
    pub fn input(&mut self, buffer: &str, path: impl AsRef<Path>) -> Result<()> {
        let Some(position) = self.written.buffers.iter().position(|spec| spec.name.text == buffer) else {
            let known = self.written.buffers.iter().map(|spec| &*spec.name.text);
            return Err(unknown_buffer(self.written.document.name(), buffer, known));
        };
        self.written.buffers[position].set_input(path.as_ref()).map_err(Error::plan)
    }

    /// Makes every buffer start as zeros, so that [`Self::load`] reads no array file. That is enough
    /// to [draw](crate::Graph::draw) the plan.
    pub fn skip_contents(&mut self) {
        self.written.buffers.iter_mut().for_each(BufferSpec::skip_contents);
    }

    /// Evaluates the constants and checks the buffers, the only checks that remain without a device.
    pub fn check(&self) -> Result<()> {
        self.written.settle().map(drop).map_err(Error::plan)
    }

    /// Compiles the sources, makes and fills the buffers, and records the graph `main`. Nothing runs.
    ///
    /// # Safety
    /// A plan is a program. Each of its launches must keep to the rules of
    /// [`Graph::launch`](crate::Graph::launch), and any `effects` that it states must be true.
    pub unsafe fn load(&self, device: &Device) -> Result<LoadedPlan> {
        let (values, settled) = self.written.settle().map_err(Error::plan)?;
        contents::check_room(self, &settled, device)?;
        let code = Code::load(self, device)?;
        let (mut notes, mut buffers) = (code.notes().cloned().collect(), Vec::new());
        for settled in settled {
            buffers.push(contents::create(self, &settled, device, &mut notes)?);
        }
        let mut graph = Graph::new(device);
        graph.program.parameters.clone_from(&values.parameters);
        let by_name = buffers.iter().map(|named| (&*named.name, &named.buffer)).collect();
        let file_axes = buffers
            .iter()
            .filter_map(|named| Some((&*named.name, named.layout.file_axes.as_deref()?)))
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
        .steps(&mut graph, &self.written.graphs[MAIN])?;
        Ok(LoadedPlan::new(self.written.document.name().into(), graph, buffers, notes, output))
    }

    /// `error` with the file and line of `span` before it, and the line's text after it.
    fn locate(&self, span: Span, error: Error) -> Error {
        self.quote(span, error.at(&self.written.document.site(span)))
    }

    /// `error`, which names its line already, with that line's text after it.
    fn quote(&self, span: Span, error: Error) -> Error {
        Error::new(error.kind(), self.written.document.quote(span, error))
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Plan({})", self.written.document.name())
    }
}
