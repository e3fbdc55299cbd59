//! What a lane holds: the batcher of one stream, with all that it takes to send its work.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use graphlaunch_batcher::tally::{Counts, Tally, cause};
use graphlaunch_batcher::{Batcher, FastMap, Nanoseconds, Verdict};
use graphlaunch_sys::driver::*;

use crate::dispatch::{LEGACY, PER_THREAD};
use crate::driver::{api, in_context, output};
use crate::forms::{Form, Forms, Lookup};
use crate::kernels::Settings;
use crate::lanes::Place;
use crate::outbox::{Graphs, Outbox, Shared};
use crate::per_thread::{Helper, is_own_stream_of_a_thread};
use crate::request::Request;
use crate::timer::AT_ONCE;
use crate::{process, resting};

/// Counts the calls after which an address may mean other memory. Each lane catches up at its next stretch, so that
/// freeing memory waits for no lane that holds nothing.
pub static MEMORY_CHANGES: AtomicU64 = AtomicU64::new(0);

/// What the caller must do with a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Next {
    Nothing,
    Launch,
    /// Launch it, and call [`Queue::learn`] if that succeeds.
    LaunchAndLearn,
    /// Launch it, and so many more without asking. The lane is no longer open.
    LaunchAndRest(u64),
}

pub struct Queue {
    pub place: Place,
    batcher: Batcher,
    forms: Forms,
    outbox: Outbox,
    /// The sender's own, to be read without its lock.
    has_failed: Arc<AtomicBool>,
    helper: Option<Helper>,
    /// Whether the stream can take held work in this stretch, once that has been asked.
    is_fit: Option<bool>,
    /// Whether the program has set attributes on the stream.
    pub has_attributes: bool,
    memory_changes: u64,
    launches: u64,
    cuts: FastMap<&'static str, u64>,
}

impl Queue {
    pub fn new(place: Place) -> Self {
        let outbox = Outbox::new(place);
        let has_failed = outbox.peek().sender.has_failed.clone();
        Self {
            place,
            batcher: Batcher::default(),
            forms: Forms::default(),
            outbox,
            has_failed,
            helper: None,
            is_fit: None,
            has_attributes: false,
            memory_changes: MEMORY_CHANGES.load(SeqCst),
            launches: 0,
            cuts: FastMap::default(),
        }
    }

    /// Takes a request of the calling thread, whose context is the lane's. `has_timer` starts the timer if need be.
    pub fn offer(&mut self, request: &Request<'_>, has_timer: impl FnOnce() -> bool) -> Next {
        self.launches += 1;
        let next = self.try_to_hold(request, has_timer);
        if next != Next::Nothing {
            self.outbox.drain();
            self.helper.iter_mut().for_each(Helper::hand_back);
        }
        next
    }

    fn try_to_hold(&mut self, request: &Request<'_>, has_timer: impl FnOnce() -> bool) -> Next {
        if self.batcher.stands_aside(&self.outbox) {
            return self.stand_aside(request);
        }
        if process::is_stopped() || self.has_attributes || !self.is_fit() {
            self.batcher.pass(&mut self.outbox);
            return Next::Launch;
        }
        if self.has_failed.load(Relaxed) || self.forms.is_full() {
            self.forget_forms();
        }
        let (kind, words) = match self.forms.look_up(request) {
            Lookup::Known { kind, words } => (kind, words),
            Lookup::New => return self.pass(cause::FIRST_LAUNCH, Next::LaunchAndLearn),
            Lookup::Unsuitable => return self.pass(cause::UNSUITABLE, Next::Launch),
        };
        if self.batcher.is_holding() && !(has_timer() && self.has_stream_for_held_work()) {
            return self.pass(cause::UNSUITABLE, Next::Launch);
        }
        self.forms.take_new().iter().for_each(|form| self.outbox.add_form(form.clone()));
        let write = |words: &mut [u64]| Forms::write(&self.forms[kind], request, words);
        if self.batcher.offer(kind, words, write, &mut self.outbox) == Verdict::Direct {
            return Next::Launch;
        }
        if self.batcher.held().is_empty() && self.batcher.has_fast_host() {
            self.tend_twins();
        }
        Next::Nothing
    }

    fn stand_aside(&mut self, request: &Request<'_>) -> Next {
        let may_lend = matches!(request, Request::Launch(_)) && resting::may_borrow();
        match self.batcher.take_rest(if may_lend { resting::LOAN } else { 0 }) {
            0 => Next::Launch,
            launches => {
                // No cut reaches a lane that is not open.
                self.is_fit = None;
                Next::LaunchAndRest(launches)
            }
        }
    }

    fn pass(&mut self, cause: &'static str, next: Next) -> Next {
        if !self.batcher.held().is_empty() {
            self.count_cut(cause);
        }
        self.batcher.pass(&mut self.outbox);
        next
    }

    pub fn learn(&mut self, request: &Request<'_>) {
        // What cannot be described stays new, and so is never held.
        let _ = self.forms.learn(request);
    }

    /// Asked once for a stretch: any call that could change the answer cuts the lane.
    fn is_fit(&mut self) -> bool {
        if self.is_fit.is_none() {
            let changes = MEMORY_CHANGES.load(SeqCst);
            if std::mem::replace(&mut self.memory_changes, changes) != changes
                && self.forms.forget_allocations()
            {
                let Graphs { cache, sender } = &mut *self.outbox.graphs();
                cache.drop_graphs(sender.kinds_where(|form| matches!(form, Form::Transfer(_))), sender);
            }
            self.is_fit = Some(self.ask_about_stream());
        }
        self.is_fit == Some(true)
    }

    /// The question about capture also fails for a bad handle, and after a kernel has faulted.
    fn ask_about_stream(&self) -> bool {
        let Place { context, stream } = self.place;
        let stream = if is_own_stream_of_a_thread(stream) { PER_THREAD } else { stream };
        // SAFETY: the program has just given this stream to a launch, and the pointers are to locals.
        unsafe {
            output(|status| (api().cuStreamIsCapturing)(stream as _, status))
                == Some(CU_STREAM_CAPTURE_STATUS_NONE)
                && ([LEGACY, PER_THREAD].contains(&stream)
                    || output(|own| (api().cuStreamGetCtx)(stream as _, own)) == Some(context as _))
        }
    }

    fn has_stream_for_held_work(&mut self) -> bool {
        if !is_own_stream_of_a_thread(self.place.stream) {
            return true;
        }
        if self.helper.is_none() {
            self.helper = Helper::new();
            self.helper.iter().for_each(|helper| self.outbox.graphs().sender.stream = helper.stream);
        }
        self.helper.as_mut().is_some_and(Helper::take_over)
    }

    fn tend_twins(&mut self) {
        let Graphs { cache, sender } = &mut *self.outbox.graphs();
        let ready = sender.twins.tend(self.place);
        if !ready.is_empty() {
            let has_new_twin =
                |form: &Form| matches!(form, Form::Launch(shape, _) if ready.contains(&shape.function));
            cache.renew_graphs(sender.kinds_where(has_new_twin), sender);
        }
    }

    fn count_cut(&mut self, cause: &'static str) {
        if process::is_reporting() {
            *self.cuts.entry(cause).or_default() += 1;
        }
    }

    /// Sends what is held, and ends the stretch.
    pub fn cut(&mut self, cause: &'static str, is_wait: bool) {
        self.is_fit = None;
        if self.batcher.cut(is_wait, &mut self.outbox) > 0 {
            self.count_cut(cause);
        }
        self.outbox.drain();
    }

    /// Sends what is held, and lets the stretch go on.
    pub fn send_held(&mut self, cause: &'static str) {
        if !self.batcher.held().is_empty() {
            self.count_cut(cause);
            self.batcher.send_held(&mut self.outbox);
        }
        self.outbox.drain();
    }

    /// The same, as far as it takes to send every launch of the kernels with these settings.
    pub fn send_kernels_with(&mut self, settings: &Settings) {
        let has_them =
            |form: &Form| matches!(form, Form::Launch(_, kernel) if Arc::ptr_eq(&kernel.settings, settings));
        if self.batcher.held().iter().any(|work| has_them(&self.forms[work.kind])) {
            self.send_held("cuFuncSetAttribute");
        }
        self.outbox.drain();
    }

    /// For the timer: passes on what is held if it is due, and gives the outbox if it has pieces to send.
    pub fn send_if_due(&mut self, now: Nanoseconds) -> Option<Arc<Shared>> {
        if self.batcher.due().is_some_and(|due| due <= now) {
            self.count_cut(cause::TIMER);
            self.batcher.send_after_pause(&mut self.outbox);
        }
        self.outbox.collect()
    }

    /// For the thread that owns the lane's stream, after a cut.
    pub fn hand_back(&mut self) {
        if let Some(helper) = &mut self.helper {
            in_context(self.place.context, || helper.hand_back());
        }
    }

    /// When the timer must call [`Self::send_if_due`].
    pub fn due(&self) -> Option<Nanoseconds> {
        if self.outbox.awaits_thread { Some(AT_ONCE) } else { self.batcher.due() }
    }

    fn forget_forms(&mut self) {
        std::mem::take(&mut self.batcher).pass(&mut self.outbox);
        let Graphs { cache, sender } = &mut *self.outbox.graphs();
        cache.reset(sender);
        (self.forms, sender.forms) = Default::default();
        self.has_failed.store(false, Relaxed);
    }

    /// Waits for the twins that are being compiled.
    pub fn settle(&mut self) {
        self.outbox.graphs().sender.twins.settle();
    }

    /// Sends what is held, and frees all that the lane has made.
    pub fn close(mut self) -> Tally {
        in_context(self.place.context, || {
            self.forget_forms();
            self.settle();
            self.helper.take().into_iter().for_each(|helper| helper.destroy(self.place.stream));
        });
        self.tally()
    }

    pub fn tally(&self) -> Tally {
        let Graphs { cache, sender } = &*self.outbox.peek();
        let counts = Counts {
            launches: self.launches,
            overlapped: sender.overlapped,
            branched: sender.branched,
            ..cache.counts
        };
        let cuts = self.cuts.iter().map(|(cause, count)| (cause.to_string(), *count)).collect();
        Tally { counts, cuts, notes: Vec::new() }
    }
}
