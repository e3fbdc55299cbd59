//! Chooses among a loop's tilings by timing them on scratch copies, and remembers the choice.

use std::path::PathBuf;
use std::time::Instant;

use graphlaunch_compiler::{Candidate, Optimizations, compile};
use graphlaunch_fusion::Lowered;
use graphlaunch_ir::{
    Buffer, BufferId, Expr, KernelId, Op, PrimaryMap, Program, Repeat, Site, Slice, Step, Storage, Var,
};
use graphlaunch_runtime::{Executor, LoadedKernel, Policy, Setup};

use super::generate::Request;
use crate::{Device, Error, Result};

/// A loop that the model predicts to take this many microseconds repays compiling and timing several tilings.
const LONG_LOOP: f64 = 2e6;
/// About how many microseconds each tiling is timed for, in each of a few runs.
const TRIAL: f64 = 300.0;

/// Where the choice among these tilings is kept. Kernels are named after their text.
fn file<'a>(device: &Device, tilings: impl Iterator<Item = &'a Lowered>) -> Option<PathBuf> {
    let key = tilings.fold(device.name().to_owned(), |key, tiling| {
        format!("{key} {} {}", tiling.kernels[0].name, tiling.summary)
    });
    Some(graphlaunch_nvrtc::cache_dir()?.join("tuning").join(&blake3::hash(key.as_bytes()).to_hex()[..32]))
}

/// The tiling that won when these were timed on a GPU like `device`, if they have been.
pub(super) fn winner(device: &Device, tilings: &[Lowered]) -> Option<usize> {
    let text = std::fs::read_to_string(file(device, tilings.iter())?).ok()?;
    text.trim().parse().ok().filter(|choice| *choice < tilings.len())
}

/// The tilings to compile if none has won before: all if they are to be timed, or else the model's best.
pub(super) fn worth_timing(
    device: &Device,
    tilings: &[Lowered],
    passes: Option<u64>,
    request: Request,
) -> Vec<usize> {
    let is_long =
        passes.is_some_and(|passes| passes as f64 * tilings[0].predicted_microseconds_a_pass >= LONG_LOOP);
    let may_time = request.may_tune && request.may_time && !device.is_simulator();
    if may_time && (request.always_tune || is_long) { (0..tilings.len()).collect() } else { vec![0] }
}

/// The position of the quickest of `candidates`, which is stored for next time.
pub(super) fn quickest(
    device: &Device,
    program: &Program,
    kernels: &PrimaryMap<KernelId, LoadedKernel>,
    optimizations: Optimizations,
    candidates: &[Candidate],
) -> Result<usize> {
    let times = candidates
        .iter()
        .map(|candidate| microseconds_a_pass(device, program, kernels, optimizations, candidate))
        .collect::<Result<Vec<_>>>()?;
    let best = (0..times.len()).min_by(|one, other| times[*one].total_cmp(&times[*other])).unwrap_or(0);
    // If this fails, the tilings are only timed again. A half-written file is read as missing.
    if let Some(path) = file(device, candidates.iter().map(|candidate| &candidate.lowered)) {
        let _ = path.parent().map(std::fs::create_dir_all).map(|_| std::fs::write(&path, best.to_string()));
    }
    Ok(best)
}

fn microseconds_a_pass(
    device: &Device,
    program: &Program,
    kernels: &PrimaryMap<KernelId, LoadedKernel>,
    optimizations: Optimizations,
    candidate: &Candidate,
) -> Result<f64> {
    let each = candidate.lowered.predicted_microseconds_a_pass * candidate.lowered.passes as f64;
    let repetitions = ((TRIAL / each) as u64).clamp(2, 100).next_multiple_of(2);
    let time = |repetitions: u64| {
        let compiled = compile(
            on_copies(program, &candidate.trial, repetitions),
            optimizations,
            device.profile(),
            device.context.costs(),
        )
        .map_err(Error::step)?;
        let setup = Setup {
            compiled,
            kernels: kernels.clone(),
            attachments: Default::default(),
            pool: Default::default(),
        };
        // SAFETY: the caller holds the buffers, which the trial only copies from.
        let mut executor = unsafe { Executor::new(device.context.clone(), setup) }.map_err(Error::run)?;
        executor.set_policy(Policy::Model).and_then(|()| executor.prepare()).map_err(Error::run)?;
        (0..4).try_fold(f64::INFINITY, |least, _| {
            let start = Instant::now();
            executor
                .enqueue(device.context.stream(), None)
                .and_then(|_| executor.wait())
                .map_err(Error::run)?;
            Ok::<_, Error>(least.min(start.elapsed().as_secs_f64() * 1e6))
        })
    };
    // The difference leaves out the copying.
    Ok((time(2 * repetitions)? - time(repetitions)?) / (repetitions * candidate.lowered.passes) as f64)
}

/// A program that copies the buffers that `steps` use, and repeats the steps on the copies.
fn on_copies(program: &Program, steps: &[Step], repetitions: u64) -> Program {
    let (mut program, mut steps, site) = (program.clone(), steps.to_vec(), Site::new("tuning", 0));
    let mut copies: std::collections::BTreeMap<BufferId, BufferId> = Default::default();
    for step in &steps {
        let mut note = |buffer: BufferId| copies.extend([(buffer, buffer)]);
        step.op.each_slice(|slice, _| note(slice.buffer));
        if let Op::Swap(one, other) = step.op {
            [one, other].into_iter().for_each(note);
        }
    }
    let mut main = Vec::new();
    for (original, copy) in &mut copies {
        let is_temporary = program[*original].storage == Storage::Temporary;
        *copy = program.buffers.push(Buffer {
            storage: Storage::Temporary,
            address: 0,
            ..program[*original].clone()
        });
        let (from, to) = (Slice::whole(&program, *original), Slice::whole(&program, *copy));
        main.push(Step {
            op: if is_temporary { Op::Fill { value: Expr::int(0), to } } else { Op::Copy { from, to } },
            site: site.clone(),
        });
    }
    steps.iter_mut().for_each(|step| step.op.rename(|buffer| copies[&buffer]));
    let body = program.blocks.push(steps.into());
    main.push(Step {
        op: Op::Repeat(Repeat { count: Expr::int(repetitions), index: Var::fresh(), body, stop: None }),
        site,
    });
    Program { main: main.into(), ..program }
}
