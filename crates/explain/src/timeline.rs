//! What one process did on one GPU, with the questions that the causes ask of it.

use std::ops::Range;

use foldhash::{HashSet, HashSetExt};
use graphlaunch_model::{Occupancy, occupancy};

use crate::span::{Cover, Span};
use crate::trace::{Calibration, Call, Device, Kind, Role, Route, Shape, Trace, Work};
use graphlaunch_names::short;

pub struct Timeline<'a> {
    pub trace: &'a Trace,
    pub process: u32,
    pub device: Device,
    pub is_rocm: bool,
    pub costs: Calibration,
    /// In order of start, and never empty.
    pub works: &'a [Work],
    /// Where `works` begin among the trace's.
    pub offset: usize,
    /// For each work, whether it is a kernel's first run.
    pub first_use: Vec<bool>,
    /// The works after start-up, up to the end of the last kernel.
    pub steady: Range<usize>,
    pub steady_span: Span,
    /// When any kernel ran.
    pub kernels: Cover,
    pub loads: Cover,
    pub profiler_stalls: Cover,
}

impl<'a> Timeline<'a> {
    pub fn all(trace: &'a Trace) -> Vec<Self> {
        let mut offset = 0;
        let groups = trace.works.chunk_by(|a, b| (a.process, a.device) == (b.process, b.device));
        let timelines = groups.map(|works| {
            offset += works.len();
            Self::new(trace, works, offset - works.len())
        });
        timelines.collect()
    }

    fn new(trace: &'a Trace, works: &'a [Work], offset: usize) -> Self {
        let Work { process, device: id, .. } = works[0];
        let device = trace.devices.iter().find(|device| device.id == id).cloned();
        let own =
            |spans: &[(u32, Span)]| spans.iter().filter(|own| own.0 == process).map(|own| own.1).collect();
        let mut seen = HashSet::new();
        let mut timeline = Self {
            trace,
            process,
            device: device.unwrap_or(Device { id, ..Device::default() }),
            is_rocm: trace.is_rocm(),
            costs: trace.calibration().unwrap_or(Calibration::TYPICAL),
            works,
            offset,
            first_use: works.iter().map(|work| work.is_kernel() && seen.insert(work.name)).collect(),
            steady: 0..works.len(),
            steady_span: Span::default(),
            kernels: works.iter().filter(|work| work.is_kernel()).map(|work| work.span).collect(),
            loads: own(&trace.loads),
            profiler_stalls: own(&trace.profiler_stalls),
        };
        timeline.find_steady_state();
        timeline
    }

    /// Start-up lasts while new kernels keep appearing, but for at most a quarter of all launches.
    fn find_steady_state(&mut self) {
        let kernels: Vec<usize> = self.steady.clone().filter(|&at| self.works[at].is_kernel()).collect();
        let early = &kernels[..kernels.len().div_ceil(4)];
        let mut end = self.works.iter().map(|work| work.span.end).fold(f64::MIN, f64::max);
        if let (Some(&first), Some(last)) =
            (early.iter().rfind(|&&at| self.first_use[at]), self.kernels.spans.last())
        {
            // Work that was under way when this kernel was launched belongs with it.
            let launched = self.launch(&self.works[first]).start;
            let start = self.works[..first].iter().position(|work| work.span.end > launched).unwrap_or(first);
            end = last.end;
            self.steady = start..self.works.partition_point(|work| work.span.start <= end);
        }
        self.steady_span = Span::new(self.works[self.steady.start].span.start, end);
    }

    /// From the process's first CUDA call to the steady state.
    pub fn start_up(&self) -> Span {
        let calls = self.calls().iter();
        Span::new(
            calls.map(|call| call.span.start).fold(self.works[0].span.start, f64::min),
            self.steady_span.start,
        )
    }

    pub fn steady_works(&self) -> impl Iterator<Item = (usize, &'a Work)> + Clone + use<'a> {
        self.steady.clone().zip(&self.works[self.steady.clone()])
    }

    pub fn steady_kernels(&self) -> impl Iterator<Item = (usize, &'a Work)> + Clone + use<'a> {
        self.steady_works().filter(|(_, work)| work.is_kernel())
    }

    pub fn call(&self, work: &Work) -> Option<&'a Call> {
        work.call.map(|call| &self.trace.calls[call])
    }

    /// When `work` was launched. Without its call, as late as can be.
    pub fn launch(&self, work: &Work) -> Span {
        self.call(work).map_or(Span::new(work.span.start, work.span.start), |call| call.span)
    }

    /// The calls of the thread that launched the work `at`, back from that launch to the one before it.
    ///
    /// Only the first node of a graph has any, so each call is visited for at most two works.
    pub fn calls_before(&self, at: usize) -> Range<usize> {
        let calls = &self.trace.calls;
        let Some(own) = self.works[at].call.filter(|&own| calls[own].work == Some(self.offset + at)) else {
            return 0..0;
        };
        let same_thread =
            |call: &Call| (call.process, call.thread) == (calls[own].process, calls[own].thread);
        let first = match calls[..own].iter().rposition(|call| call.work.is_some() || !same_thread(call)) {
            Some(found) => found + usize::from(!same_thread(&calls[found])),
            None => 0,
        };
        first..own + 1
    }

    /// This process's calls, in order of thread and start.
    pub fn calls(&self) -> &'a [Call] {
        let calls = &self.trace.calls;
        &calls[self.first_call()..calls.partition_point(|call| call.process <= self.process)]
    }

    /// Where [`Self::calls`] begin among the trace's.
    pub fn first_call(&self) -> usize {
        self.trace.calls.partition_point(|call| call.process < self.process)
    }

    /// Whether the host, in `span`, takes nothing from the GPU that its waits could be for. `accelerate --skip-waits`
    /// can then put them off.
    pub fn waits_are_needless(&self, span: Span) -> bool {
        const SHARING: [&str; 6] = ["MallocHost", "AllocHost", "HostAlloc", "HostRegister", "Managed", "Ipc"];
        let shares: Vec<bool> =
            self.trace.names.iter().map(|name| SHARING.iter().any(|part| name.contains(part))).collect();
        let inside = || self.calls().iter().filter(|call| call.span.overlap(span) > 0.0);
        let waits = inside().filter(|call| call.role == Role::Synchronize).count();
        let is_transfer =
            |work: &&Work| matches!(work.kind, Kind::Copy { route: Route::Upload | Route::Download, .. });
        let transfers =
            self.works.iter().filter(|work| work.span.overlap(span) > 0.0).filter(is_transfer).count();
        waits > 10 * transfers && !self.calls().iter().any(|call| shares[call.name as usize])
    }

    pub fn occupancy(&self, shape: Shape) -> Option<Occupancy> {
        let architecture = 10 * u32::from(self.device.compute_major) + u32::from(self.device.compute_minor);
        occupancy(architecture, shape.threads, shape.registers, shape.shared)
            .filter(|_| self.device.num_sms > 0 && !self.is_rocm)
    }

    /// How many times a kernel fills the GPU.
    pub fn waves(&self, work: &Work) -> Option<f64> {
        let shape = work.shape()?;
        Some(self.occupancy(shape)?.waves(shape.blocks, self.device.num_sms))
    }

    /// The share of the multiprocessors that a kernel uses, if it leaves at least half of them free.
    pub fn small_share(&self, work: &Work) -> Option<f64> {
        let share = work.shape()?.blocks as f64 / f64::from(self.device.num_sms);
        (share > 0.0 && share <= 0.5).then_some(share)
    }

    /// A name as it stands in a sentence.
    pub fn name(&self, work: &Work) -> String {
        format!("`{}`", short(self.trace.name(work.name)))
    }
}
