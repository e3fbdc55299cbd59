//! Compiles and loads the kernels of a program's formulas.
//!
//! Compiling touches no device state, so any thread may do it. Loading is the caller's thread's job.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use graphlaunch_compiler::{Form, Generated, Optimizations, Tiled, generate};
use graphlaunch_fusion::Lowered;
use graphlaunch_ir::{Callee, EntityRef, Note, Op, Program, Step};
use graphlaunch_runtime::lock;

use super::stored::{sources_of, tiling_name};
use super::tuning;
use crate::code::{KernelCode, Prepared};
use crate::resources::{Resources, StoredKernels};
use crate::{Device, Error, ErrorKind, Module, Result, Source};

/// How many generated modules stay loaded for graphs that are compiled again.
const KEPT_MODULES: usize = 32;

static LOADED: Mutex<VecDeque<(Device, Arc<str>, Module)>> = Mutex::new(VecDeque::new());

/// How to generate.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub optimizations: Optimizations,
    /// Whether stored timings may be used, whether new ones may be made, and whether to time even a short loop.
    pub may_tune: bool,
    pub may_time: bool,
    pub always_tune: bool,
}

/// Generated kernels, compiled but not loaded.
pub(super) struct Built {
    pub generated: Generated,
    /// The archive whose device and parameter values they were generated for, if not this device and program.
    pub basis: Option<Arc<StoredKernels>>,
    /// The names of the tilings that were chosen because they had won a timing.
    pub winners: Vec<String>,
    source: Arc<str>,
    code: Vec<Code>,
}

/// A module if it is loaded already, or else its code and what to keep it under.
enum Code {
    LoadedKernels(Module),
    Prepared(Arc<str>, Box<Prepared>),
}

/// What an executable keeps of its generated kernels.
#[derive(Default)]
pub(crate) struct LoadedKernels {
    pub kernels: Vec<Arc<KernelCode>>,
    pub source: Arc<str>,
    pub notes: Vec<Note>,
    pub(super) tiled: Vec<Tiled>,
}

/// Generates and compiles. Kernels from an archive are used if they are the very ones that are wanted, if
/// there is nothing to fuse, or if there is no compiler.
pub(super) fn build(
    device: &Device,
    program: Program,
    resources: &Resources,
    request: Request,
) -> Result<Built> {
    let from_archive = |optimizations| {
        for stored in &resources.stored {
            let (generated, winners) = stored.generate_again(&program, optimizations)?;
            if let Some(sources) = sources_of(&resources.stored, &generated, device.profile()) {
                return Built::new(device, generated, winners, Some(sources))
                    .map(|built| Some(Built { basis: Some(stored.clone()), ..built }));
            }
        }
        Ok(None)
    };
    let alone = Optimizations { fuse: false, tile: false, ..request.optimizations };
    if request.optimizations == alone
        && let Some(built) = from_archive(alone)?
    {
        return Ok(built);
    }

    let winners = RefCell::new(Vec::new());
    let keep = |tilings: &[Lowered], passes| {
        let hinted = || resources.stored.iter().find_map(|stored| stored.winner(device, tilings));
        let winner = (request.may_tune && !device.is_simulator())
            .then(|| tuning::winner(device, tilings).or_else(hinted));
        let Some(winner) = winner.flatten() else {
            return tuning::worth_timing(device, tilings, passes, request);
        };
        winners.borrow_mut().push(tiling_name(&tilings[winner]));
        vec![winner]
    };
    let Optimizations { flatten, fuse, tile, .. } = request.optimizations;
    let form = Form { flatten, fuse, tile, keep: &keep };
    let generated = generate(program.clone(), form, device.profile()).map_err(Error::step)?;
    let sources = sources_of(&resources.stored, &generated, device.profile());
    let error = match Built::new(device, generated, winners.into_inner(), sources) {
        Err(error) if error.kind() == ErrorKind::Unavailable => error,
        result => return result,
    };
    for (optimizations, what) in
        [(request.optimizations, "fused kernels"), (alone, "kernel for each formula")]
    {
        if let Some(mut built) = from_archive(optimizations)? {
            let text = format!("using the archive's {what}, since making others needs NVRTC");
            built.generated.notes.extend(["fuse", "tile"].map(|topic| Note { topic, text: text.clone() }));
            return Ok(built);
        }
    }
    Err(error)
}

impl Built {
    /// `stored` are modules of PTX that have the kernels. Without them, the kernels are compiled.
    fn new(
        device: &Device,
        generated: Generated,
        winners: Vec<String>,
        stored: Option<Vec<&Source>>,
    ) -> Result<Self> {
        let has_flag = |step: &Step| matches!(&step.op, Op::Repeat(repeat) if repeat.stop.is_some());
        let guards = generated.program.all_steps().any(has_flag);
        // The comment keeps the two kinds of module apart among those that are loaded.
        let ending = if guards { "// With guarded twins.\n" } else { "" };
        let sources = generated.kernels.iter().map(|kernel| kernel.source.as_str());
        let source: Arc<str> = sources.chain([ending]).collect::<String>().into();
        let code_of = |key: Arc<str>, prepare: &dyn Fn() -> Result<Prepared>| {
            let known =
                lock(&LOADED).iter().find(|(owner, text, _)| owner == device && *text == key).cloned();
            match known {
                Some((.., module)) => Ok(Code::LoadedKernels(module)),
                None => prepare().map(|prepared| Code::Prepared(key, Box::new(prepared))),
            }
        };
        let of_stored = |module: &Source| {
            let text = module.ptx_text();
            code_of(format!("{text}{ending}").into(), &|| Ok(Prepared::stored(device, module, text, guards)))
        };
        let code = match stored {
            Some(modules) => modules.into_iter().map(of_stored).collect::<Result<_>>()?,
            None => vec![code_of(source.clone(), &|| Prepared::generated(device, &source, guards))?],
        };
        Ok(Self { generated, basis: None, winners, source, code })
    }

    /// Loads the kernels, and gives the program that uses them.
    pub fn load(self, device: &Device) -> Result<(Program, LoadedKernels)> {
        let Generated { mut program, kernels, tiled, notes } = self.generated;
        let load = |code| match code {
            Code::LoadedKernels(module) => Ok(module),
            Code::Prepared(key, prepared) => {
                let (module, mut loaded) = (Prepared::load(*prepared)?, lock(&LOADED));
                loaded.truncate(KEPT_MODULES - 1);
                loaded.push_front((device.clone(), key, module.clone()));
                Ok(module)
            }
        };
        let modules = self.code.into_iter().map(load).collect::<Result<Vec<_>>>()?;
        let find = |name: &str| {
            let holder = modules.iter().find(|module| module.kernel_names().any(|known| known == name));
            holder.unwrap_or(&modules[0]).kernel(name).map(|kernel| kernel.code)
        };
        let kernels = kernels.iter().map(|kernel| find(&kernel.name)).collect::<Result<Vec<_>>>()?;
        let first = program.kernels.len() - kernels.len();
        for (entry, code) in program.kernels.values_mut().skip(first).zip(&kernels) {
            entry.twin = code.twin.clone();
        }
        for step in program.all_steps() {
            // A kernel from an archive was matched by its name alone, so check it.
            if let Op::Launch(launch) = &step.op
                && let Callee::Kernel(id) = launch.callee
                && let Some(code) = id.index().checked_sub(first).map(|position| &kernels[position])
                && code.loaded.function.info().params.last().map_or(0, |last| last.end) != launch.bytes.len()
            {
                return Err(Error::new(
                    ErrorKind::Code,
                    format!("{} does not take its arguments", code.name),
                ));
            }
        }
        Ok((program, LoadedKernels { kernels, source: self.source, notes, tiled }))
    }
}
