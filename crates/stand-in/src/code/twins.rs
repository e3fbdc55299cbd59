//! The waiting twins of one lane: when they are made, and which launches use them.
//!
//! They shorten the GPU's gap between two kernels, so they are made only for a host that outruns the GPU. A thread
//! compiles them. Meanwhile the host keeps just ahead of the GPU, or it would have queued the whole loop without them.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::JoinHandle;

use graphlaunch_batcher::{FastMap, Nanoseconds};
use graphlaunch_sys::driver::*;

use super::branches::{Branches, Sample};
use super::compiler;
use super::twin::{self, Twin};
use crate::dispatch::LEGACY;
use crate::driver::{api, beside_captures, in_context, output};
use crate::kernels::Kernel;
use crate::lanes::Place;
use crate::request::Shape;
use crate::{os, process, tallies};

/// The launches replayed for each kernel, before those get twins. Making one holds the GPU up for about a millisecond,
/// and saves about a quarter of a microsecond for each launch.
const WORTH_TWINS: usize = 6144;
/// The most kernels of a lane that are tried.
const MOST_KERNELS: usize = 32;
/// The host is held back for no longer than plain launches would have taken it.
const PLAIN_LAUNCH: Nanoseconds = 2_500;
/// It looks at the GPU after this many launches, and stays about twice as many ahead. That is enough to keep the GPU
/// busy while the compiling thread has the driver's lock, and makes the events too few to matter.
const LAUNCHES_BETWEEN_EVENTS: usize = 1024;

/// A twin's module lasts as long as its context, since unloading it would mean waiting for the GPU. So there is a
/// limit for the whole process too.
const MOST_MODULES: usize = 256;
static MODULES: AtomicUsize = AtomicUsize::new(0);

/// The one stream that the program has launched kernels on, or one of these.
static ONLY_STREAM: AtomicUsize = AtomicUsize::new(NO_STREAM);
const NO_STREAM: usize = 0;
const SEVERAL_STREAMS: usize = usize::MAX;

/// Takes a launch of kernels on a stream, or on one that is not known. Loading a module may wait for running kernels,
/// and one on another stream may be waiting for a launch that is still to come. So twins are made only while there has
/// been just one.
pub fn note_kernels_on(stream: Option<usize>) {
    let (stream, known) = (stream.unwrap_or(SEVERAL_STREAMS), ONLY_STREAM.load(Relaxed));
    if known != stream
        && known != SEVERAL_STREAMS
        && ONLY_STREAM.compare_exchange(NO_STREAM, stream, Relaxed, Relaxed).is_err()
    {
        ONLY_STREAM.store(SEVERAL_STREAMS, Relaxed);
    }
}

#[derive(Default)]
struct Made {
    /// Each with its kernel's handle.
    twins: Vec<(usize, Twin)>,
    branches: Option<Branches>,
}

struct Job {
    thread: JoinHandle<Made>,
    /// Recorded in turn after the replays, to see how far behind the GPU is.
    events: [Option<usize>; 2],
    /// Those since the last event.
    launches: usize,
}

#[derive(Default)]
pub struct Twins {
    /// By the handle of each kernel that was tried.
    tried: FastMap<usize, Option<Twin>>,
    /// The kernels that have not been, and the launches of the graphs that hold them.
    wanted: Vec<Arc<Kernel>>,
    launches: usize,
    /// What the loop launched when they became worth twins.
    sample: Option<Sample>,
    job: Option<Job>,
    pub branches: Option<Branches>,
}

impl Twins {
    /// The function that a launch can run behind a relaxed edge. Attributes would have to be carried over to it.
    pub fn of(&self, shape: &Shape, kernel: &Kernel, grid: [u32; 3]) -> Option<usize> {
        let twin = (*self.tried.get(&shape.function)?)?;
        let threads = |extents: [u32; 3]| extents.map(u64::from).into_iter().product::<u64>();
        let fits = threads(shape.block) <= twin.most_block_threads
            && threads(shape.block).saturating_mul(threads(grid)) <= twin.most_threads;
        (fits && shape.attributes.is_none() && kernel.settings() == 0).then_some(twin.function)
    }

    /// Takes a replay on `stream`.
    pub fn replayed(&mut self, kernels: &[Arc<Kernel>], nodes: usize, stream: usize) {
        if let Some(job) = &mut self.job {
            return job.keep_pace(nodes, stream);
        }
        let mut untried = kernels.iter().filter(|kernel| !self.tried.contains_key(&kernel.handle)).peekable();
        if self.tried.len() + kernels.len() <= MOST_KERNELS && untried.peek().is_some() {
            self.launches += nodes;
            for kernel in untried {
                if self.wanted.len() < MOST_KERNELS
                    && !self.wanted.iter().any(|known| known.handle == kernel.handle)
                {
                    self.wanted.push(kernel.clone());
                }
            }
        }
    }

    /// Calls `take` if the wanted kernels have just become worth twins.
    pub fn offer_sample(&mut self, take: impl FnOnce() -> Sample) {
        if self.sample.is_none() && self.launches >= WORTH_TWINS * self.wanted.len().max(1) {
            self.sample = Some(take());
        }
    }

    /// Starts or ends the compiling when it is time, and gives the kernels that have just got twins.
    pub fn tend(&mut self, place: Place) -> Vec<usize> {
        if self.job.as_ref().is_some_and(|job| job.thread.is_finished()) {
            return self.settle();
        }
        if let Some(sample) = self.sample.take() {
            self.start(place, sample);
        }
        Vec::new()
    }

    fn start(&mut self, place: Place, sample: Sample) {
        self.launches = 0;
        compiler::watch_thread();
        let kernels = std::mem::take(&mut self.wanted);
        self.tried.extend(kernels.iter().map(|kernel| (kernel.handle, None)));
        let thread = os::spawn(move || {
            let _inside = process::enter();
            in_context(place.context, || beside_captures(|| compile(&kernels, sample, place.stream)))
        });
        // SAFETY: the pointer is to a local.
        let new_event = || output(|event| unsafe { (api().cuEventCreate)(event, CU_EVENT_DISABLE_TIMING) });
        let events = || [(); 2].map(|()| new_event().map(|event| event as usize));
        self.job = thread.map(|thread| Job { thread, events: events(), launches: 0 });
    }

    /// Waits for the compiling, and gives the kernels that have got twins.
    pub fn settle(&mut self) -> Vec<usize> {
        let Some(Job { thread, events, .. }) = self.job.take() else { return Vec::new() };
        // SAFETY: the events are ours.
        events.into_iter().flatten().for_each(|event| _ = unsafe { (api().cuEventDestroy_v2)(event as _) });
        let Made { twins, branches } = thread.join().unwrap_or_default();
        self.branches = branches.or(self.branches.take());
        self.tried.extend(twins.iter().map(|(handle, twin)| (*handle, Some(*twin))));
        twins.into_iter().map(|(handle, _)| handle).collect()
    }
}

impl Job {
    /// Takes a replay, and now and then waits until the GPU has reached the event before last.
    fn keep_pace(&mut self, nodes: usize, stream: usize) {
        self.launches += nodes;
        if self.launches < LAUNCHES_BETWEEN_EVENTS {
            return;
        }
        self.events.swap(0, 1);
        let Some(event) = self.events[0] else { return };
        let end = os::now() + PLAIN_LAUNCH * std::mem::take(&mut self.launches) as u64;
        // SAFETY: the event is ours, and the stream has just taken a replay.
        beside_captures(|| unsafe {
            while (api().cuEventQuery)(event as _) == CUDA_ERROR_NOT_READY && os::now() < end {
                std::thread::yield_now();
            }
            (api().cuEventRecord)(event as _, stream as _);
        });
    }
}

fn compile(kernels: &[Arc<Kernel>], sample: Sample, stream: usize) -> Made {
    let (mut twins, mut texts) = (Vec::new(), FastMap::default());
    for kernel in kernels.iter().filter(|_| !process::is_stopped()) {
        let name = kernel.name.to_string_lossy();
        match twin_of(kernel, &name) {
            Ok((twin, text)) => {
                twins.push((kernel.handle, twin));
                texts.insert(kernel.handle, text);
            }
            Err(why) => tallies::note(&name, &format!("keeps plain edges: {why}")),
        }
    }
    Made { twins, branches: sample.prove(&texts, stream == LEGACY) }
}

fn twin_of(kernel: &Kernel, name: &str) -> Result<(Twin, String), String> {
    let (code, has_options) = twin::source(kernel)?;
    if ONLY_STREAM.load(Relaxed) == SEVERAL_STREAMS {
        return Err("the program runs kernels on several streams".into());
    }
    if MODULES.fetch_add(1, Relaxed) >= MOST_MODULES {
        return Err(format!("the process has {MOST_MODULES} twins already"));
    }
    twin::make(name, &code, has_options)
}
