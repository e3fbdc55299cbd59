//! Compiles and loads the kernels of a program's formulas.
//!
//! Compiling touches no device state, so any thread may do it. Loading is the caller's thread's job.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use graphlaunch_compiler::{Form, Formula, Generated, Passes, Tiled, generate};
use graphlaunch_ir::{Note, Op, Program};
use graphlaunch_runtime::lock;

use super::tuning;
use crate::code::{KernelCode, Prepared};
use crate::{Device, Error, Module, Result};

/// How many generated modules stay loaded for graphs that are compiled again.
const KEPT_MODULES: usize = 32;

static LOADED: Mutex<VecDeque<(Device, Arc<str>, Module)>> = Mutex::new(VecDeque::new());

/// How to generate.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub passes: Passes,
    /// Whether tilings may be timed, and whether that is wanted however short the loop is.
    pub may_tune: bool,
    pub always_tune: bool,
}

/// Generated kernels, compiled but not loaded.
pub(super) struct Built {
    pub generated: Generated,
    source: Arc<str>,
    /// The module if it is loaded already, or else its code.
    code: Result<Module, Box<Prepared>>,
}

/// What an executable keeps of its generated kernels.
#[derive(Default)]
pub(crate) struct Loaded {
    pub kernels: Vec<Arc<KernelCode>>,
    pub source: Arc<str>,
    pub notes: Vec<Note>,
    pub(super) tiled: Vec<Tiled>,
}

pub(super) fn build(
    device: &Device,
    program: Program,
    formulas: &[Arc<Formula>],
    request: Request,
) -> Result<Built> {
    let keep = |tilings: &[_], passes| tuning::worth_keeping(device, tilings, passes, request);
    let form = Form {
        flatten: request.passes.flatten,
        fuse: request.passes.fuse,
        tile: request.passes.tile,
        keep: &keep,
    };
    let generated = generate(program, formulas, form, device.profile()).map_err(Error::step)?;
    let mut steps =
        generated.program.blocks.iter().flat_map(|block| block.iter()).chain(generated.program.main.iter());
    let guards = steps.any(|step| matches!(&step.op, Op::Repeat(repeat) if repeat.stop.is_some()));
    // The comment keeps the two kinds of module apart among those that are loaded.
    let sources = generated
        .kernels
        .iter()
        .map(|kernel| kernel.source.as_str())
        .chain(guards.then_some("// With guarded twins.\n"));
    let source: Arc<str> = sources.collect::<String>().into();
    let known = lock(&LOADED)
        .iter()
        .find(|(owner, text, _)| owner == device && *text == source)
        .map(|(.., module)| module.clone());
    let code = match known {
        Some(module) => Ok(module),
        None => Err(Box::new(Prepared::generated(device, &source, guards)?)),
    };
    Ok(Built { generated, source, code })
}

impl Built {
    /// Loads the kernels, and gives the program that uses them.
    pub fn load(self, device: &Device) -> Result<(Program, Loaded)> {
        let Generated { mut program, kernels, tiled, notes } = self.generated;
        let module = self.code.or_else(|prepared| {
            let (module, mut loaded) = (prepared.load()?, lock(&LOADED));
            loaded.truncate(KEPT_MODULES - 1);
            loaded.push_front((device.clone(), self.source.clone(), module.clone()));
            Ok::<_, Error>(module)
        })?;
        let kernels = kernels
            .iter()
            .map(|kernel| module.kernel(&kernel.name).map(|kernel| kernel.code))
            .collect::<Result<Vec<_>>>()?;
        program
            .kernels
            .iter_mut()
            .rev()
            .zip(kernels.iter().rev())
            .for_each(|(entry, code)| entry.twin = code.twin.clone());
        Ok((program, Loaded { kernels, source: self.source, notes, tiled }))
    }
}
