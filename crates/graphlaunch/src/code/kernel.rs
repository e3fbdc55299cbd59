//! A kernel, with what is known of its parameters.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use graphlaunch_nvrtc::{KernelSignature, Type};
use graphlaunch_ptx::{Function, LaunchFacts, ParamWord};
use graphlaunch_runtime::LoadedKernel;

use super::effects::Reach;
use super::module::ModuleCode;
use super::{Access, LaunchEffects};
use crate::{Error, Result};

/// A kernel that is ready to launch. It keeps its module loaded.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) code: Arc<KernelCode>,
    pub(crate) declared: Option<Arc<[Access]>>,
}

/// What is known of one parameter.
pub(crate) enum Param {
    /// Its C++ type.
    Typed(Type),
    /// Only whether it is a floating-point number, and from a cubin not even that.
    Untyped { is_float: Option<bool> },
}

pub(crate) struct KernelCode {
    pub module: Arc<ModuleCode>,
    pub name: Arc<str>,
    pub symbol: String,
    pub loaded: LoadedKernel,
    pub params: Vec<Param>,
    /// The number of non-coherent loads that the waiting twin makes ordinary, or why there is no twin.
    pub twin: Result<usize, Arc<str>>,
    /// The effects for each set of parameter words that launches have filled with buffers.
    pub effects: Mutex<HashMap<Vec<ParamWord>, Arc<LaunchEffects>>>,
    /// The reach of some recent launches.
    pub reaches: Mutex<HashMap<LaunchFacts, Reach>>,
}

impl KernelCode {
    pub fn load(module: &Arc<ModuleCode>, signature: &KernelSignature) -> Result<Self> {
        let load = |symbol: &str| module.loaded.clone().function(symbol).map_err(Error::backend);
        let function = load(&signature.symbol)?;
        let twin = match (module.twins.get(&signature.symbol), &module.ptx) {
            (Some(Ok(twin)), _) => {
                let (waiting, guarded) =
                    (load(&twin.symbol)?, twin.guarded.as_deref().map(load).transpose()?);
                let fits = guarded
                    .iter()
                    .chain([&waiting])
                    .all(|twin| twin.info().max_threads >= function.info().max_threads);
                fits.then_some(((waiting, guarded), twin.stripped_loads))
                    .ok_or("waiting first would cost it too many registers")
            }
            (Some(Err(why)), _) | (None, Err(why)) => Err(why.as_str()),
            (None, Ok(_)) => Err("this GPU cannot relax edges"),
        };
        let count = function.info().params.len();
        let entry = module.ptx.as_ref().ok().and_then(|ptx| ptx.function(&signature.symbol));
        let params = match signature.params.as_ref().filter(|params| params.len() == count) {
            Some(types) => types.iter().cloned().map(Param::Typed).collect(),
            None => (0..count)
                .map(|position| Param::Untyped {
                    is_float: entry.and_then(|entry| is_float(entry, position)),
                })
                .collect(),
        };
        Ok(Self {
            module: module.clone(),
            name: signature.names.first().unwrap_or(&signature.symbol).as_str().into(),
            symbol: signature.symbol.clone(),
            params,
            twin: twin.as_ref().map(|(_, stripped)| *stripped).map_err(|why| (*why).into()),
            loaded: match twin {
                Ok(((twin, guarded), _)) => LoadedKernel { function, twin: Some(twin), guarded },
                Err(_) => LoadedKernel { function, twin: None, guarded: None },
            },
            effects: Mutex::default(),
            reaches: Mutex::default(),
        })
    }

    /// The kernel's PTX, if there is any.
    pub fn entry(&self) -> Option<&Function> {
        self.module.ptx.as_ref().ok()?.function(&self.symbol)
    }

    /// Whether it, or a device function of its module, adds floating-point numbers atomically.
    pub fn has_float_atomics(&self) -> bool {
        let functions = self.module.ptx.iter().flat_map(|ptx| &ptx.functions);
        let mut instructions = functions
            .filter(|function| !function.is_entry || function.name == self.symbol)
            .flat_map(Function::instructions);
        instructions.any(|instruction| {
            let is_float =
                |modifier: &String| ["f16", "bf16", "f32", "f64"].iter().any(|ty| modifier.starts_with(ty));
            matches!(instruction.opcode.as_str(), "atom" | "red")
                && instruction.has("add")
                && instruction.modifiers.iter().any(is_float)
        })
    }
}

fn is_float(entry: &Function, position: usize) -> Option<bool> {
    let param = entry.params.get(position).filter(|param| !param.is_array && !param.ty.starts_with('b'))?;
    Some(param.ty.starts_with('f'))
}

impl Kernel {
    pub(crate) fn new(code: KernelCode) -> Self {
        Self { code: Arc::new(code), declared: None }
    }

    /// The source name.
    pub fn name(&self) -> &str {
        &self.code.name
    }

    /// The same kernel with its effects stated, one for each buffer among its arguments, in order.
    ///
    /// Effects are found from PTX, so this is for cubins, and for kernels whose
    /// [`Report`](crate::Report) says that they are ordered against everything. It also promises that the
    /// kernel stays inside its views, where its PTX does not show that.
    ///
    /// # Safety
    /// Apart from its module's variables, the kernel must touch no other memory, do no more to each
    /// buffer than is stated, and, if it is a cubin, neither keep nor compare the addresses of buffers.
    #[must_use]
    pub unsafe fn with_effects(&self, effects: &[Access]) -> Self {
        Self { code: self.code.clone(), declared: Some(effects.into()) }
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Kernel({})", self.name())
    }
}
