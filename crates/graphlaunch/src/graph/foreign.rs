//! Steps that run the user's own code, and events.

use std::ffi::c_void;
use std::ops::ControlFlow;

use graphlaunch_ir::{Declared, EventId, HostCodeId, Op, Site, Storage};
use graphlaunch_runtime::backend::{BackendError, Task, Work};
use graphlaunch_runtime::{CaptureCode, Code};

use crate::foreign::{ClosureKind, wrap};
use crate::{CaptureScope, Element, Error, Event, Graph, HostScope, Result, Stream, Uses, View};

impl Graph {
    /// Makes one step of the work that `enqueue` queues on `stream`: launches, library calls, and
    /// whatever it forks to other streams and joins again.
    ///
    /// `enqueue` is kept, and with it all that it owns. A plain run calls it each time; a graph calls it while
    /// it is built, and replays the result. So it may run more or fewer times than the step, and must only
    /// queue work, which may depend on nothing but what its [`CaptureScope`] gives it. [`Self::check`] finds
    /// code that breaks this rule. Captures keep their order among themselves.
    ///
    /// # Safety
    /// The work must touch nothing but what `uses` declares and memory of its own, unless that is
    /// [`Uses::unknown`], and all of that must be alive whenever the graph runs. While `enqueue` runs, no
    /// other thread may use `stream`, nor, if it came from cudarc, that `CudaContext` value.
    #[track_caller]
    pub unsafe fn capture(
        &mut self,
        stream: &Stream,
        uses: Uses,
        mut enqueue: impl FnMut(&CaptureScope<'_>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let site = Site::caller();
        self.device.check_owns(stream.device(), "the stream").map_err(|error| error.at(&site))?;
        if matches!(stream.inner().raw(), Some(0..=2)) {
            return Err(Error::input(format!(
                "{site}: capture: a default stream cannot be captured; create a stream, and queue the work on that"
            )));
        }
        let own = stream.clone();
        let code = wrap(&uses, ClosureKind::Capture, move |scope| {
            let scope = CaptureScope::new(scope, &own);
            own.while_queueing(|| enqueue(&scope)).and_then(|()| scope.finish()).map(ControlFlow::Continue)
        });
        let declared = self.declare(&site, &uses)?;
        self.push(site, Op::Capture(self.resources.attachments.captures.next_key(), declared))?;
        self.resources.attachments.captures.push(CaptureCode { stream: stream.inner().clone(), code });
        Ok(())
    }

    /// Makes one step of a copy of an existing `CUgraph` or `cudaGraph_t`, which stays the caller's.
    ///
    /// # Safety
    /// It must be a graph of this GPU's primary context. Its nodes must touch nothing but what `uses`
    /// declares, unless that is [`Uses::unknown`], and all that they use must be alive whenever this
    /// graph runs.
    #[track_caller]
    pub unsafe fn adopt(&mut self, graph: *mut c_void, uses: Uses) -> Result<()> {
        let site = Site::caller();
        self.device.gpu("a CUDA graph").map_err(|error| error.at(&site))?;
        // SAFETY: the caller vouches for the graph.
        let adopted = unsafe { self.device.backend().adopt(graph as usize) }
            .map_err(|error| Error::backend(error).at(&site))?;
        let task = Task::new(Work::Adopted(adopted), format!("{site}: capture"));
        // SAFETY: the caller vouches for the memory, and the closure only queues the graph.
        unsafe {
            self.capture(&self.device.stream()?, uses, move |scope| {
                // The runtime names the step, so the task need not.
                scope
                    .stream()
                    .inner()
                    .submit(&task)
                    .map_err(|error| Error::backend(BackendError { task: None, ..error }))
            })
        }
    }

    /// Calls `callback` on one of the driver's threads when the device gets to this step, without
    /// holding up the thread that queues the work.
    ///
    /// It can read and write the pinned buffers in `uses`, and must not call CUDA. An error or a panic
    /// in it is an error of the run, and the run's later callbacks are skipped.
    #[track_caller]
    pub fn callback(
        &mut self,
        uses: Uses,
        mut callback: impl FnMut(&HostScope<'_>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let site = Site::caller();
        if !uses.values.is_empty()
            || uses
                .operands
                .iter()
                .any(|(part, _)| part.allocation.storage != Storage::Pinned || part.fixed().is_err())
        {
            let cause = "it can use only fixed parts of pinned buffers; copy or fill what it needs into one, or use a `host` step";
            return Err(Error::input(format!("{site}: callback: {cause}")));
        }
        let code = wrap(&uses, ClosureKind::Callback, move |scope| {
            callback(&HostScope::new(scope)).map(ControlFlow::Continue)
        });
        let declared = self.declare(&site, &uses)?;
        self.push_host_code(site, code, |id| Op::Callback(id, declared))
    }

    /// A break: waits for the steps so far, and calls `code` on the thread that runs the graph.
    ///
    /// It may do anything: read and write buffers, synchronise, call CUDA. `uses` need only list the
    /// temporaries, moving views and values that it asks its scope for. No CUDA graph can span a break,
    /// so even [`Executable::enqueue`](crate::Executable::enqueue) waits here.
    #[track_caller]
    pub fn host(
        &mut self,
        uses: Uses,
        code: impl FnMut(&HostScope<'_>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        self.host_at(Site::caller(), &uses, code)
    }

    pub(crate) fn host_at(
        &mut self,
        site: Site,
        uses: &Uses,
        mut code: impl FnMut(&HostScope<'_>) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let code = wrap(uses, ClosureKind::Break, move |scope| {
            code(&HostScope::new(scope)).map(ControlFlow::Continue)
        });
        let declared = self.declare(&site, uses)?;
        self.push_host_code(site, code, |id| Op::Break(id, declared))
    }

    /// Hands the contents of `view` to `reader`, in order, on the thread that runs the graph, without
    /// stalling the loop around this step.
    ///
    /// If `reader` breaks it is not called again, and that loop ends. The passes that were already
    /// queued, at most a few dozen, still run; [`Executable::loops`](crate::Executable::loops) counts them.
    #[track_caller]
    pub fn read_back<T: Element>(
        &mut self,
        view: &View<T>,
        mut reader: impl FnMut(&[T]) -> ControlFlow<()> + Send + 'static,
    ) -> Result<()> {
        self.try_read_back(view, move |elements| Ok(reader(elements)))
    }

    /// The same with a reader that can fail.
    #[track_caller]
    pub(crate) fn try_read_back<T: Element>(
        &mut self,
        view: &View<T>,
        mut reader: impl FnMut(&[T]) -> Result<ControlFlow<()>> + Send + 'static,
    ) -> Result<()> {
        let uses = Uses::new().reads(view);
        let code = wrap(&uses, ClosureKind::Reader, move |scope| reader(&scope.download::<T>(0)?));
        let site = Site::caller();
        let from = self.slice(&view.part).map_err(|error| error.at(&site))?;
        self.push_host_code(site, code, |id| Op::ReadBack(id, from))
    }

    /// Records `event` once all the steps so far are done.
    #[track_caller]
    pub fn record(&mut self, event: &Event) -> Result<()> {
        self.event(Site::caller(), Op::Record, event)
    }

    /// Makes all later steps wait for `event`, as it was last recorded when the run is queued.
    #[track_caller]
    pub fn wait(&mut self, event: &Event) -> Result<()> {
        self.event(Site::caller(), Op::Wait, event)
    }

    fn event(&mut self, site: Site, op: fn(EventId) -> Op, event: &Event) -> Result<()> {
        self.device.check_owns(&event.device, "the event").map_err(|error| error.at(&site))?;
        self.push(site, op(self.resources.attachments.events.next_key()))?;
        self.resources.attachments.events.push(event.inner.clone());
        Ok(())
    }

    /// Records the step that `op` makes of `code`. If the step is refused, the code is not kept.
    fn push_host_code(&mut self, site: Site, code: Code, op: impl FnOnce(HostCodeId) -> Op) -> Result<()> {
        self.push(site, op(self.resources.attachments.host_code.next_key()))?;
        self.resources.attachments.host_code.push(code);
        Ok(())
    }

    fn declare(&mut self, site: &Site, uses: &Uses) -> Result<Box<Declared>> {
        let operands = uses.operands.iter().map(|(part, access)| Ok((self.slice(part)?, *access)));
        let operands = operands.collect::<Result<_>>().map_err(|error| error.at(site))?;
        let unknown = uses.is_unknown.then(|| Declared::NOTHING_DECLARED.into());
        Ok(Box::new(Declared { operands, values: uses.values.clone(), unknown }))
    }
}
