//! PTX that is ready to load: compiled, parsed, and extended with each kernel's waiting twin (see
//! `graphlaunch_ptx`).

use graphlaunch_nvrtc::Compiled;
use graphlaunch_ptx::Relaxed;

use super::module::ModuleCode;
use super::{Module, Source};
use crate::{Device, Error, ErrorKind, Result};

/// All the slow work of a load. None of it touches the device's state, so any thread may do it.
pub(crate) struct Prepared {
    pub(super) device: Device,
    pub(super) source: Source,
    /// For PTX as given, there are no signatures.
    pub(super) compiled: Compiled,
    pub(super) ptx: Result<graphlaunch_ptx::Module, String>,
    pub(super) relaxed: Option<Relaxed>,
    /// The machine code of `relaxed`, or else of the plain text.
    pub(super) assembled: Option<Vec<u8>>,
}

impl Prepared {
    pub(super) fn of_ptx(device: &Device, source: &Source, mut compiled: Compiled, guards: bool) -> Self {
        compiled.ptx.truncate(compiled.ptx.trim_end_matches('\0').len());
        let ptx = graphlaunch_ptx::Module::parse(&compiled.ptx)
            .map_err(|error| format!("its PTX could not be read ({error})"));
        let relaxable = ptx.as_ref().ok().filter(|_| device.profile().has_programmatic_launch());
        let add_twins =
            if guards { graphlaunch_ptx::add_guarded_twins } else { graphlaunch_ptx::add_waiting_twins };
        let relaxed = relaxable.map(|ptx| add_twins(ptx, &compiled.ptx));
        Self { device: device.clone(), source: source.clone(), compiled, ptx, relaxed, assembled: None }
    }

    pub(super) fn of_cuda(device: &Device, source: &Source, text: &str, guards: bool) -> Result<Self> {
        let request = source.request(text, device.profile().architecture, device.profile().driver_version);
        Ok(Self::of_ptx(
            device,
            source,
            graphlaunch_nvrtc::compile(&request).map_err(Error::compiler)?,
            guards,
        ))
    }

    /// Compiles generated CUDA C all the way to machine code, so that loading it is quick.
    /// Only a program that has a loop with a flag needs `guards`.
    pub fn generated(device: &Device, text: &str, guards: bool) -> Result<Self> {
        let options = graphlaunch_fusion::COMPILER_OPTIONS.iter().copied();
        let source = options.fold(Source::cuda("a formula", text), Source::option);
        Self::of_cuda(device, &source, text, guards).map(Self::assembled).map_err(|error| {
            // The compiler would name and quote only generated code.
            let message = error.to_string();
            let place = message.lines().find_map(|line| line.split_once(": error: missing return statement"));
            let advice = "a path through this formula returns nothing; end it with a `return`";
            place.map_or(error, |(place, _)| Error::new(ErrorKind::Code, format!("{place}: {advice}")))
        })
    }

    /// The same for generated code that is PTX already.
    pub fn stored(device: &Device, source: &Source, text: &str, guards: bool) -> Self {
        let compiled = Compiled { ptx: text.into(), kernels: Vec::new(), notes: Vec::new() };
        Self::of_ptx(device, source, compiled, guards).assembled()
    }

    fn assembled(mut self) -> Self {
        let ptx = self.relaxed.as_ref().map_or(&self.compiled.ptx, |relaxed| &relaxed.ptx);
        // If this fails, loading the PTX itself falls back, or says why it cannot.
        self.assembled = self.device.backend().assemble(ptx).ok().flatten();
        self
    }

    pub fn load(self) -> Result<Module> {
        ModuleCode::from_prepared(self).map(Module::over)
    }
}
