//! What a launch may touch: found from PTX, or stated by the user.

use std::sync::Arc;

use graphlaunch_ir::{self as ir, ScalarType, Storage};
use graphlaunch_ptx::{ParamWord, Use};
use graphlaunch_runtime::lock;

use super::{Kernel, KernelCode};
use crate::buffer::Allocation;
use crate::{Error, Result};

/// What a step may do to a buffer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Access {
    /// It only reads.
    Read,
    /// It only writes, all of it or a part.
    Write,
    /// It does both.
    ReadWrite,
}

impl Access {
    pub(crate) fn bits(self) -> ir::Access {
        ir::Access { reads: self != Self::Write, writes: self != Self::Read }
    }
}

#[derive(Clone)]
pub(crate) struct LaunchEffects {
    /// One for each buffer among the arguments.
    pub pointers: Vec<ir::Access>,
    pub variables: Vec<(Arc<Allocation>, ir::Access)>,
    pub prints: bool,
    pub unknown: Option<Arc<str>>,
    /// The part of `unknown` that remains even if the user states the effects on the arguments.
    pub hidden: Option<Arc<str>>,
}

fn access(used: Use) -> ir::Access {
    ir::Access { reads: used.reads, writes: used.writes }
}

impl Kernel {
    /// The effects of a launch that puts buffers in the parameter words `pointers`.
    pub(crate) fn effects(&self, pointers: &[ParamWord]) -> Result<Arc<LaunchEffects>> {
        let known = lock(&self.code.effects).get(pointers).cloned();
        let found = known.unwrap_or_else(|| {
            let found = Arc::new(self.code.analyse(pointers));
            lock(&self.code.effects).entry(pointers.into()).or_insert(found).clone()
        });
        let Some(declared) = &self.declared else { return Ok(found) };
        if declared.len() != pointers.len() {
            return Err(Error::input(format!(
                "{} effects are stated, but {} of the arguments are buffers",
                declared.len(),
                pointers.len()
            )));
        }
        Ok(Arc::new(LaunchEffects {
            pointers: declared.iter().map(|access| access.bits()).collect(),
            unknown: found.hidden.clone(),
            ..(*found).clone()
        }))
    }
}

impl KernelCode {
    fn analyse(&self, pointers: &[ParamWord]) -> LaunchEffects {
        let module = &self.module;
        let found = module.ptx.as_ref().map(|ptx| graphlaunch_ptx::effects(ptx, &self.symbol, pointers));
        let mut effects = match &found {
            Ok(found) => LaunchEffects {
                pointers: found.pointers.iter().copied().map(access).collect(),
                variables: Vec::new(),
                prints: found.prints,
                hidden: None,
                unknown: found.unknown.as_deref().map(Arc::from),
            },
            Err(why) => LaunchEffects {
                pointers: vec![ir::Access::READ_WRITE; pointers.len()],
                variables: Vec::new(),
                prints: false,
                hidden: None,
                unknown: Some(format!("{why}, and no effects are stated").into()),
            },
        };
        for (symbol, storage) in &module.variables {
            let used = match &found {
                Ok(found) => {
                    found.variables.iter().find(|(name, _)| name == symbol).map(|(_, used)| access(*used))
                }
                Err(_) => Some(ir::Access::READ_WRITE),
            };
            let Some(used) = used else { continue };
            let used = ir::Access { writes: used.writes && *storage != Storage::Constant, ..used };
            match module.variable(symbol, *storage, ScalarType::U8) {
                Ok(allocation) => effects.variables.push((Arc::new(allocation), used)),
                // Only kernels can reach a hidden variable, so ordering its writers is enough.
                Err(_) if used.writes => {
                    effects.hidden = Some(format!("the driver does not expose its variable {symbol}").into())
                }
                Err(_) => {}
            }
        }
        effects.unknown = effects.unknown.take().or(effects.hidden.clone());
        effects
    }
}
