//! Loaded modules and their kernels.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use graphlaunch_runtime::backend::{
    BackendError, Failure, Function, FunctionInfo, Image, Module, Result, Work,
};

use crate::decode::{Symbols, decode, source_name};
use crate::memory::AddressSpace;
use crate::program::Program;

/// Parsed PTX and its variables. A kernel is decoded only when it is fetched.
pub struct LoadedModule {
    name: String,
    syntax: graphlaunch_ptx::Module,
    symbols: Symbols,
}

impl LoadedModule {
    pub fn new(name: &str, image: Image<'_>, space: &Arc<AddressSpace>) -> Result<Self> {
        let refusal = |cause: &str| BackendError::new(Failure::BadCode, format!("{name}: {cause}"));
        let Image::Ptx(text) = image else {
            return Err(refusal(
                "the simulator cannot run a cubin: give the CUDA source or PTX, or use a GPU",
            ));
        };
        let syntax = graphlaunch_ptx::Module::parse(text).map_err(|error| refusal(&error.to_string()))?;
        if syntax.address_size != 64 {
            return Err(refusal("the simulator needs PTX with `.address_size 64`"));
        }
        let symbols = Symbols::new(&syntax, space)
            .map_err(|error| BackendError::new(error.kind, format!("{name}: {}", error.message)))?;
        Ok(Self { name: name.to_owned(), syntax, symbols })
    }

    fn not_found(&self, kind: &str, symbol: &str) -> BackendError {
        BackendError::new(Failure::NotFound, format!("{} has no {kind} `{symbol}`", self.name))
    }
}

impl Module for LoadedModule {
    fn function(self: Arc<Self>, symbol: &str) -> Result<Arc<dyn Function>> {
        let entry = self.symbols.function(&self.syntax, symbol).filter(|f| f.is_entry && f.body.is_some());
        let entry = entry.ok_or_else(|| self.not_found("kernel", symbol))?;
        let (program, info) = decode(&self.syntax, &self.symbols, entry).map_err(|cause| {
            let message = format!("kernel `{}` of {} needs a GPU: {cause}", source_name(symbol), self.name);
            BackendError::new(Failure::BadCode, message)
        })?;
        let first = entry.instructions().next();
        let waits_first =
            first.is_some_and(|i| i.opcode == "griddepcontrol" && i.has("wait") && i.guard.is_none());
        let required_block = entry.reqntid();
        Ok(Arc::new(Kernel { program, info, waits_first, required_block, _module: self }))
    }

    fn variable(&self, symbol: &str) -> Result<Range<u64>> {
        let variable = self.symbols.variable(symbol).ok_or_else(|| self.not_found("variable", symbol))?;
        Ok(variable.addresses.clone())
    }
}

/// A decoded kernel.
pub struct Kernel {
    pub program: Program,
    pub info: FunctionInfo,
    /// Whether it waits for earlier kernels before all else, so that a relaxed edge orders it.
    pub waits_first: bool,
    pub required_block: Option<[u32; 3]>,
    /// Keeps the variables alive.
    _module: Arc<LoadedModule>,
}

impl Kernel {
    /// The kernel that `work` launches, if it launches one that a simulator loaded.
    pub fn of(work: &Work) -> Option<&Self> {
        match work {
            Work::Launch(launch) => (&*launch.function as &dyn Any).downcast_ref(),
            _ => None,
        }
    }
}

impl Function for Kernel {
    fn info(&self) -> &FunctionInfo {
        &self.info
    }
}
