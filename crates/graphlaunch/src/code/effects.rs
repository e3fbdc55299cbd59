//! What a launch may touch: found from PTX, or stated by the user.

use std::ops::Range;
use std::sync::Arc;

use graphlaunch_ir::{self as ir, ScalarType, Storage};
use graphlaunch_ptx::{LaunchFacts, ParamWord, Use};
use graphlaunch_runtime::lock;

use super::{Kernel, KernelCode};
use crate::buffer::Allocation;
use crate::{Error, Result};

/// How many launches of one kernel have their reach remembered.
const KEPT_REACHES: usize = 256;

/// For each pointer of a launch, the bytes from it that the kernel may touch, if there is a bound.
pub(crate) type Reach = Arc<[Option<Range<i64>>]>;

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
    pub(crate) fn of(bits: ir::Access) -> Self {
        match (bits.reads, bits.writes) {
            (_, false) => Self::Read,
            (false, true) => Self::Write,
            (true, true) => Self::ReadWrite,
        }
    }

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
    /// What it may take the distance between: pointers by their positions, and `None` for any variable.
    pub measured: Vec<Option<usize>>,
    /// Whether its PTX has an address that cannot be followed. Stated effects do not say what becomes of that.
    pub loses_addresses: bool,
}

impl LaunchEffects {
    /// Whether a launch on the buffers `pointers` could tell a renamed swap from one that moved data.
    pub fn sees_addresses(&self, pointers: &[ir::Pointer]) -> bool {
        let buffer = |measured: &Option<usize>| measured.map(|position| pointers[position].to.slice.buffer);
        self.loses_addresses || self.measured.windows(2).any(|pair| buffer(&pair[0]) != buffer(&pair[1]))
    }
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
    /// How far a launch whose effects are known can reach.
    pub(crate) fn reach(&self, facts: LaunchFacts) -> Reach {
        let mut known = lock(&self.reaches);
        if known.len() >= KEPT_REACHES {
            known.clear();
        }
        let find = |facts: &LaunchFacts| match self.entry() {
            Some(entry) => graphlaunch_ptx::reach(entry, facts).into(),
            None => vec![None; facts.pointers.len()].into(),
        };
        known.entry(facts).or_insert_with_key(find).clone()
    }

    fn analyse(&self, pointers: &[ParamWord]) -> LaunchEffects {
        let module = &self.module;
        let found = module.ptx.as_ref().map(|ptx| graphlaunch_ptx::effects(ptx, &self.symbol, pointers));
        let mut effects = match &found {
            Ok(found) => LaunchEffects {
                pointers: found.pointers.iter().copied().map(access).collect(),
                variables: Vec::new(),
                prints: found.prints,
                hidden: found.inner_variable.as_ref().map(|name| {
                    format!("its variable {name} is declared inside a function, where the driver does not expose it").into()
                }),
                measured: found.measured.clone(),
                loses_addresses: found.unknown.is_some(),
                unknown: found.unknown.as_deref().map(Arc::from),
            },
            Err(why) => LaunchEffects {
                pointers: vec![ir::Access::READ_WRITE; pointers.len()],
                variables: Vec::new(),
                prints: false,
                measured: Vec::new(),
                loses_addresses: false,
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
