//! Archives of graphs. The format itself is in `graphlaunch_archive`.
//!
//! | Module | Its job |
//! |---|---|
//! | `save`, `load` | from a graph to the stored types, and back by recording its steps again |
//! | `choice` | which of its graphs suits some input files |
//! | `captured` | the same for captured steps, and the proof that they were saved right |

pub(crate) mod captured;
mod choice;
mod load;
mod save;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use graphlaunch_archive::container::{Container, Medium};
use graphlaunch_archive::manifest::{Manifest, MemoryKind};
use graphlaunch_archive::summary::Summary;
use graphlaunch_ir::Number;

pub use self::captured::KernelCollector;
pub(crate) use self::load::Loader;
pub use self::save::{EntryGraph, SaveOptions, save_entries};
use crate::loaded::unknown_buffer;
use crate::{Device, Error, LoadedPlan, Result};
use graphlaunch_names::suggest;
use graphlaunch_plan::expression::parse_number;

/// A `.glaunch` file: a graph with its kernels and the contents of its buffers. Opening one needs no
/// device, and loading one needs no compiler.
///
/// ```
/// use graphlaunch::{Archive, Device, Graph};
///
/// # fn main() -> graphlaunch::Result<()> {
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("squares.glaunch");
/// let device = Device::auto()?;
/// let squares = device.zeros::<i32>(4)?.named("squares");
/// let mut graph = Graph::new(&device);
/// graph.repeat(4, |g, i| g.fill(i * i, &squares.at(i)?))?;
/// graph.save(&path)?;
///
/// // SAFETY: the archive launches no kernel.
/// let loaded = unsafe { Archive::open(&path)?.load(&device)? };
/// loaded.graph().compile()?.run()?;
/// assert_eq!(loaded.buffer("squares")?.typed::<i32>()?.to_vec()?, [0, 1, 4, 9]);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Archive {
    pub(crate) name: String,
    container: Arc<Container>,
    pub(crate) manifest: Arc<Manifest>,
    /// One for each parameter.
    values: Vec<Number>,
    /// The files that buffers start with, by the buffers' names.
    pub(crate) inputs: BTreeMap<String, PathBuf>,
    /// The entry that `load` takes, if a command has named one.
    pub(crate) entry: Option<String>,
    skips_contents: bool,
    saves: Saves,
}

/// What becomes of the files of an archive's `save` steps.
#[derive(Clone)]
enum Saves {
    Refused,
    Dropped,
    Into(PathBuf),
}

impl Archive {
    /// Reads and checks the manifest of the archive at `path`. The file stays open, and the rest of it is
    /// read by [`Self::load`].
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        let (path, name) = (path.as_ref(), path.as_ref().display().to_string());
        // Opening a pipe would wait for its writer.
        if path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(Error::input(format!("cannot read {name}: an archive must be a regular file")));
        }
        let file = std::fs::File::open(path)
            .map_err(|error| Error::input(format!("cannot read {name}: {error}")))?;
        Self::read(Medium::File(file), name)
    }

    /// The same for an archive in memory, such as a `Vec<u8>` or what `include_bytes!` gives. It is not copied.
    pub fn from_bytes(bytes: impl AsRef<[u8]> + Send + Sync + 'static) -> Result<Self> {
        Self::read(Medium::Memory(Box::new(bytes)), "the archive".into())
    }

    fn read(medium: Medium, name: String) -> Result<Self> {
        let read = || {
            let (container, manifest) = Container::open(medium)?;
            let values: Result<_, _> =
                manifest.parameters.iter().map(|known| known.value.constant()).collect();
            Ok((container, manifest, values.map_err(Manifest::invalid)?))
        };
        let (container, manifest, values) = read().map_err(|error| Error::archive(error).within(&name))?;
        Ok(Self {
            name,
            container: Arc::new(container),
            manifest: Arc::new(manifest),
            values,
            inputs: BTreeMap::new(),
            entry: None,
            skips_contents: false,
            saves: Saves::Refused,
        })
    }

    /// Changes a parameter's initial value to a number, or arithmetic on numbers. It stays an integer or a real
    /// number.
    pub fn set(&mut self, parameter: &str, value: &str) -> Result<()> {
        let known = || self.manifest.parameters.iter().map(|known| &*known.name);
        if known().all(|name| name != parameter) {
            return Err(Error::input(format!(
                "{} has no parameter `{parameter}`; {}. A plan's constants are fixed when it is saved, unless they are kept as parameters",
                self.name,
                suggest(parameter, known())
            )));
        }
        let refuse = |cause: &str| Error::input(format!("cannot set `{parameter}` to `{value}`: {cause}"));
        let given = parse_number(value).map_err(|cause| refuse(&cause))?;
        // Nested graphs may each have a parameter of this name.
        let changed = known().zip(&self.values).map(|(name, old)| match old {
            _ if name != parameter => Ok(*old),
            Number::Int(_) => given.as_whole().map(Number::Int).ok_or_else(|| refuse("it is an integer")),
            Number::Real(_) => Ok(Number::Real(given.as_real())),
        });
        self.values = changed.collect::<Result<_>>()?;
        Ok(())
    }

    /// Makes a buffer start with the contents of an array file, which is read by [`Self::load`].
    pub fn input(&mut self, buffer: &str, path: impl AsRef<Path>) -> Result<()> {
        let Manifest { buffers, memory, .. } = &*self.manifest;
        let names = || self.manifest.variants().flat_map(|variant| variant.names());
        let Some(name) = names().find(|name| &*name.name == buffer) else {
            return Err(unknown_buffer(&self.name, buffer, names().map(|name| &*name.name)));
        };
        if memory[buffers[name.buffer].memory].kind == MemoryKind::Temporary {
            return Err(Error::input(format!("`{buffer}` is temporary, so it takes no input")));
        }
        self.inputs.insert(buffer.into(), path.as_ref().into());
        Ok(())
    }

    /// Lets the `save` steps of a saved plan write their files, which stay inside `folder`. Without this,
    /// [`Self::load`] refuses an archive that has such a step.
    pub fn save_into(&mut self, folder: impl AsRef<Path>) {
        self.saves = Saves::Into(folder.as_ref().into());
    }

    /// Makes `save` steps read their values and write nothing, unless they have been given a folder.
    pub(crate) fn drop_saves(&mut self) {
        if matches!(self.saves, Saves::Refused) {
            self.saves = Saves::Dropped;
        }
    }

    /// Makes [`Self::load`] leave the buffers as zeros, and read no data. That is enough to
    /// [draw](crate::Graph::draw) the graph.
    pub fn skip_contents(&mut self) {
        self.skips_contents = true;
    }

    /// Verifies every checksum, the only check that remains without a device. Loading verifies them too.
    pub fn check(&self) -> Result<()> {
        self.container.check().map_err(|error| Error::archive(error).within(&self.name))
    }

    /// Loads the kernels, makes and fills the buffers, and records the graph. Nothing runs. Each load has
    /// its own buffers and module variables. An archive with several entries needs [`Self::load_entries`].
    ///
    /// # Safety
    /// An archive holds GPU code, and is to be trusted like a shared library. Each of its launches must keep
    /// to the rules of [`Graph::launch`](crate::Graph::launch), and the effects that it states must be true.
    pub unsafe fn load(&self, device: &Device) -> Result<LoadedPlan> {
        load::load(self, device).map_err(|error| error.within(&self.name))
    }

    pub(crate) fn summary(&self) -> Summary<'_> {
        Summary { name: &self.name, manifest: &self.manifest, values: &self.values }
    }
}

/// An error for a fault of a manifest that shows only once its code is loaded or its steps are recorded.
fn invalid_manifest(cause: impl std::fmt::Display) -> Error {
    Error::archive(Manifest::invalid(cause))
}

/// The inputs, outputs, parameters and code, and the files that a run would write.
impl std::fmt::Display for Archive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.summary().fmt(f)
    }
}

impl std::fmt::Debug for Archive {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Archive({})", self.name)
    }
}
