//! Loaded code.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use graphlaunch_ir::{ScalarType, Site, Storage};
use graphlaunch_nvrtc::{Compiled, KernelSignature, source_name};
use graphlaunch_ptx::{InitialValue, Space, Twin};
use graphlaunch_runtime::backend::{self, Image};
use graphlaunch_runtime::lock;

use super::source::Content;
use super::{Kernel, KernelCode, Prepared, Source};
use crate::buffer::{Allocation, Owner};
use crate::{Buffer, Device, Element, Error, ErrorKind, Result};
use graphlaunch_names::suggest;

/// The kernels and variables of one [`Source`] on one device.
#[derive(Clone)]
pub struct Module {
    pub(crate) code: Arc<ModuleCode>,
    kernels: Arc<Mutex<HashMap<String, Kernel>>>,
}

/// What a module's kernels share.
pub(crate) struct ModuleCode {
    pub device: Device,
    pub source: Source,
    pub loaded: Arc<dyn backend::Module>,
    /// The PTX as written, or why there is none to read.
    pub ptx: Result<graphlaunch_ptx::Module, String>,
    /// The PTX that was loaded, twins included. A cubin has none.
    pub loaded_ptx: Option<Arc<str>>,
    /// The same before it got its twins.
    pub written_ptx: Option<Arc<str>>,
    pub signatures: Vec<KernelSignature>,
    /// For each entry, its waiting twin or why there is none.
    pub twins: HashMap<String, Result<Twin, String>>,
    /// The symbols of the variables.
    pub variables: Vec<(String, Storage)>,
    /// What loading put in each variable whose first value holds addresses.
    pub first_values: HashMap<String, Vec<u8>>,
    /// The fallbacks taken while loading, and the compiler's warnings.
    pub notes: Vec<String>,
}

impl Device {
    /// Loads a `.cu`, `.ptx` or `.cubin` file.
    #[track_caller]
    pub fn load_file(&self, path: impl AsRef<Path>) -> Result<Module> {
        let site = Site::caller();
        Source::file(path).and_then(|source| Module::load(self, source)).map_err(|error| error.at(&site))
    }

    /// Compiles `source` if it needs it, and loads it. Compiled code is cached on disk.
    #[track_caller]
    pub fn load(&self, source: Source) -> Result<Module> {
        let site = Site::caller();
        Module::load(self, source).map_err(|error| error.at(&site))
    }
}

fn unsigned(symbol: &str) -> KernelSignature {
    KernelSignature { symbol: symbol.into(), names: vec![source_name(symbol)], params: None }
}

/// The contents of those of the variables `symbols` that the driver exposes.
fn first_values<'a>(
    device: &Device,
    module: &dyn backend::Module,
    symbols: impl Iterator<Item = &'a str>,
) -> Result<HashMap<String, Vec<u8>>> {
    let read = |(symbol, range): (&str, std::ops::Range<u64>)| {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        // SAFETY: the range is a variable of a module that nothing uses yet.
        unsafe { device.backend().read(range.start, &mut bytes) }.map_err(Error::backend)?;
        Ok((symbol.to_owned(), bytes))
    };
    symbols.filter_map(|symbol| Some((symbol, module.variable(symbol).ok()?))).map(read).collect()
}

impl ModuleCode {
    fn from_cubin(device: &Device, source: &Source, bytes: &[u8]) -> Result<Self> {
        let loaded = device.backend().load(&source.name, Image::Cubin(bytes)).map_err(Error::backend)?;
        let contents = graphlaunch_cuda::inspect_cubin(&source.name, bytes).map_err(Error::backend)?;
        let variables = graphlaunch_cuda::cubin_variables(bytes);
        let linked = variables.iter().filter(|variable| !variable.linked.is_empty());
        let storage = |constant| if constant { Storage::Constant } else { Storage::Variable };
        Ok(Self {
            device: device.clone(),
            source: source.clone(),
            first_values: first_values(device, &*loaded, linked.map(|variable| variable.symbol))?,
            loaded,
            ptx: Err("it is a cubin".into()),
            loaded_ptx: None,
            written_ptx: None,
            signatures: contents.kernels.iter().map(|symbol| unsigned(symbol)).collect(),
            twins: HashMap::new(),
            variables: contents
                .variables
                .into_iter()
                .map(|(symbol, constant)| (symbol, storage(constant)))
                .collect(),
            notes: Vec::new(),
        })
    }

    pub(super) fn from_prepared(prepared: Prepared) -> Result<Self> {
        let Prepared { device, source, compiled, ptx, relaxed, assembled } = prepared;
        let load = |text, assembled: Option<_>| {
            let load = |image| device.backend().load(&source.name, image);
            let quickly = assembled.and_then(|cubin| load(Image::Cubin(cubin)).ok());
            quickly
                .map_or_else(|| load(Image::Ptx(text)), Ok)
                .map(|loaded| (loaded, text))
                .map_err(Error::backend)
        };
        let ((loaded, loaded_ptx), twins) = match relaxed
            .as_ref()
            .map(|relaxed| (load(&relaxed.ptx, assembled.as_deref()), &relaxed.entries))
        {
            None => (load(&compiled.ptx, assembled.as_deref())?, HashMap::new()),
            Some((Ok(loaded), entries)) => (loaded, entries.iter().cloned().collect()),
            Some((Err(error), entries)) => {
                let refused = |(entry, _): &(String, _)| {
                    (entry.clone(), Err(format!("its rewritten PTX was refused ({error})")))
                };
                (load(&compiled.ptx, None)?, entries.iter().map(refused).collect())
            }
        };
        let entries = || {
            ptx.iter().flat_map(graphlaunch_ptx::Module::entries).map(|entry| unsigned(&entry.name)).collect()
        };
        let variable = |variable: &graphlaunch_ptx::Variable| match variable.space {
            Space::Global => Some((variable.name.clone(), Storage::Variable)),
            Space::Const => Some((variable.name.clone(), Storage::Constant)),
            _ => None,
        };
        let linked = ptx.iter().flat_map(|ptx| &ptx.variables).filter(|variable| {
            let mut values = variable.initializers.iter().map(|element| &element.value);
            values.any(|value| matches!(value, InitialValue::Address { .. } | InitialValue::Unknown(_)))
        });
        Ok(Self {
            device: device.clone(),
            source: source.clone(),
            first_values: first_values(&device, &*loaded, linked.map(|variable| variable.name.as_str()))?,
            loaded,
            written_ptx: Some(compiled.ptx.as_str().into()),
            signatures: if compiled.kernels.is_empty() { entries() } else { compiled.kernels },
            loaded_ptx: Some(loaded_ptx.into()),
            twins,
            variables: ptx.iter().flat_map(|ptx| &ptx.variables).filter_map(variable).collect(),
            ptx,
            notes: compiled.notes,
        })
    }

    /// The memory of the variable `symbol`, as elements of `ty`.
    pub fn variable(&self, symbol: &str, storage: Storage, ty: ScalarType) -> Result<Allocation> {
        let (range, name) = (self.loaded.variable(symbol).map_err(Error::backend)?, source_name(symbol));
        let bytes = (range.end - range.start) as usize;
        if !bytes.is_multiple_of(ty.size()) || !range.start.is_multiple_of(ty.size() as u64) {
            return Err(Error::input(format!(
                "`{name}` has {bytes} bytes, which do not make elements of {ty}"
            )));
        }
        let (shape, owner) = (vec![bytes / ty.size()], Owner::Other { _kept: Box::new(self.loaded.clone()) });
        Ok(Allocation {
            device: self.device.clone(),
            ty,
            shape,
            storage,
            address: range.start,
            name: Mutex::new(name.into()),
            owner,
            enclosing: None,
        })
    }

    /// The variables that the user declared, by source name. The compiler's own tables are left out.
    fn own_variables(&self) -> impl Iterator<Item = (String, &str, Storage)> {
        let named =
            self.variables.iter().map(|(symbol, storage)| (source_name(symbol), symbol.as_str(), *storage));
        named.filter(|(name, ..)| !name.starts_with('$') && !name.starts_with("__"))
    }
}

impl Module {
    pub(crate) fn load(device: &Device, source: Source) -> Result<Self> {
        match &source.content {
            Content::Cubin(bytes) => ModuleCode::from_cubin(device, &source, bytes).map(Self::over),
            Content::Ptx(text) => Prepared::of_ptx(
                device,
                &source,
                Compiled { ptx: text.clone(), kernels: Vec::new(), notes: Vec::new() },
                true,
            )
            .load(),
            Content::Cuda(text) => Prepared::of_cuda(device, &source, text, true)?.load(),
        }
    }

    pub(super) fn over(code: ModuleCode) -> Self {
        Self { code: Arc::new(code), kernels: Arc::default() }
    }

    /// The kernel with this source name, such as `heat`, `solver::step` or `scale<float, 4>`, or with
    /// this mangled one. It is loaded completely, so its first launch waits for nothing.
    #[track_caller]
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        let site = Site::caller();
        self.find_or_instantiate(name).map_err(|error| error.at(&site))
    }

    /// The source names of the kernels. A template has one only for each instance that was compiled.
    pub fn kernel_names(&self) -> impl Iterator<Item = &str> {
        self.code
            .signatures
            .iter()
            .map(|signature| signature.names.first().unwrap_or(&signature.symbol).as_str())
    }

    /// The `__device__` or `__constant__` variable with this name, as a one-dimensional buffer.
    #[track_caller]
    pub fn variable<T: Element>(&self, name: &str) -> Result<Buffer<T>> {
        let site = Site::caller();
        let unknown = || {
            let names = self.variable_names();
            Error::input(format!(
                "{} has no variable `{name}`; {}",
                self.code.source.name,
                suggest(name, names.iter().map(String::as_str))
            ))
        };
        self.find_variable(name, T::TYPE.scalar())
            .and_then(|found| found.ok_or_else(unknown))
            .map_err(|error| error.at(&site))
    }

    pub(crate) fn variable_names(&self) -> Vec<String> {
        self.code.own_variables().map(|(name, ..)| name).collect()
    }

    pub(crate) fn find_variable<T>(&self, name: &str, ty: ScalarType) -> Result<Option<Buffer<T>>> {
        let found =
            self.code.variables.iter().find(|(symbol, _)| symbol == name || source_name(symbol) == name);
        found.map(|(symbol, storage)| self.code.variable(symbol, *storage, ty).map(Buffer::over)).transpose()
    }

    /// The kernel called `name`, if it has been compiled.
    pub(crate) fn find_kernel(&self, name: &str) -> Result<Option<Kernel>> {
        if let Some(kernel) = lock(&self.kernels).get(name) {
            return Ok(Some(kernel.clone()));
        }
        let squeezed = |text: &str| text.split_whitespace().collect::<String>();
        let answers = |signature: &&KernelSignature| {
            signature.symbol == name || signature.names.iter().any(|known| squeezed(known) == squeezed(name))
        };
        let code = match self.code.signatures.iter().filter(answers).collect::<Vec<_>>()[..] {
            [only] => KernelCode::load(&self.code, only)?,
            // PTX that we cannot read may still be fine for the driver.
            [] if self.code.signatures.is_empty() && self.code.ptx.is_err() => {
                return Ok(KernelCode::load(&self.code, &unsigned(name)).ok().map(Kernel::new));
            }
            [] => return Ok(None),
            ref several => {
                let is_unique = |spelling: &&String| {
                    several.iter().filter(|other| other.names.contains(spelling)).count() == 1
                };
                let choices: Vec<&str> = several
                    .iter()
                    .map(|one| one.names.iter().find(is_unique).unwrap_or(&one.symbol).as_str())
                    .collect();
                return Err(Error::input(format!(
                    "{} has several kernels called `{name}`; choose from `{}`",
                    self.code.source.name,
                    choices.join("`, `")
                )));
            }
        };
        Ok(Some(lock(&self.kernels).entry(name.into()).or_insert(Kernel::new(code)).clone()))
    }

    fn find_or_instantiate(&self, name: &str) -> Result<Kernel> {
        if let Some(kernel) = self.find_kernel(name)? {
            return Ok(kernel);
        }
        let source = &self.code.source;
        if name.contains('<') && matches!(source.content, Content::Cuda(_)) {
            let again = Self::load(&self.code.device, source.clone().instantiate(name))?;
            if let Some((variable, ..)) = self.code.own_variables().next() {
                let message = format!(
                    "compiling `{name}` apart would give it its own copy of the variable `{variable}`; load {} with `Source::instantiate(\"{name}\")`",
                    source.name
                );
                return Err(Error::new(ErrorKind::Code, message));
            }
            if let Some(kernel) = again.find_kernel(name)? {
                return Ok(lock(&self.kernels).entry(name.into()).or_insert(kernel).clone());
            }
        }
        Err(Error::input(format!(
            "{} has no kernel `{name}`; {}",
            source.name,
            suggest(name, self.kernel_names())
        )))
    }
}

impl std::fmt::Debug for Module {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Module({})", self.code.source.name)
    }
}
