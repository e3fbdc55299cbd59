//! What a lane holds: the batcher of one stream, with all that it takes to send its work.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use graphlaunch_batcher::tally::{Tally, cause};
use graphlaunch_batcher::{Batcher, FastMap, Nanoseconds, Verdict};
use graphlaunch_sys::driver::*;

use crate::dispatch::{LEGACY, PER_THREAD};
use crate::driver::{api, in_context, output};
use crate::forms::{Form, Forms, Lookup};
use crate::kernels::Settings;
use crate::lanes::Place;
use crate::per_thread::{Helper, is_own_stream_of_a_thread};
use crate::process;
use crate::request::Request;
use crate::sender::{Graph, Sender};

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
}

pub struct Queue {
    pub place: Place,
    batcher: Batcher<Graph>,
    sender: Sender,
    helper: Option<Helper>,
    /// Whether the stream can take held work in this stretch, once that has been asked.
    is_fit: Option<bool>,
    /// Whether the program has set attributes on the stream.
    pub has_attributes: bool,
    memory_changes: u64,
    cuts: FastMap<&'static str, u64>,
}

impl Queue {
    pub fn new(place: Place) -> Self {
        let mut sender = Sender::default();
        (sender.context, sender.stream) = (place.context, place.stream);
        Self {
            place,
            batcher: Batcher::default(),
            sender,
            helper: None,
            is_fit: None,
            has_attributes: false,
            memory_changes: MEMORY_CHANGES.load(SeqCst),
            cuts: FastMap::default(),
        }
    }

    /// Takes a request of the calling thread, whose context is the lane's. `has_timer` starts the timer if need be.
    pub fn offer(&mut self, request: &Request<'_>, has_timer: impl FnOnce() -> bool) -> Next {
        let next = self.try_to_hold(request, has_timer);
        if next != Next::Nothing
            && let Some(helper) = &mut self.helper
        {
            helper.hand_back();
        }
        next
    }

    fn try_to_hold(&mut self, request: &Request<'_>, has_timer: impl FnOnce() -> bool) -> Next {
        if self.batcher.stands_aside(&self.sender) {
            return Next::Launch;
        }
        if process::is_stopped() || self.has_attributes || !self.is_fit() {
            self.batcher.pass(&mut self.sender);
            return Next::Launch;
        }
        if self.sender.has_failed || self.sender.forms.is_full() {
            self.forget_forms();
        }
        let (kind, words) = match self.sender.forms.look_up(request) {
            Lookup::Known { kind, words } => (kind, words),
            Lookup::New => return self.pass(cause::FIRST_LAUNCH, Next::LaunchAndLearn),
            Lookup::Unsuitable => return self.pass(cause::UNSUITABLE, Next::Launch),
        };
        if self.batcher.is_holding() && !(has_timer() && self.has_stream_for_held_work()) {
            return self.pass(cause::UNSUITABLE, Next::Launch);
        }
        let write = |sender: &Sender, words: &mut [u64]| Forms::write(&sender.forms[kind], request, words);
        let verdict = self.batcher.offer(kind, words, write, &mut self.sender);
        if self.batcher.held().is_empty() {
            self.tend_twins();
        }
        if verdict == Verdict::Taken { Next::Nothing } else { Next::Launch }
    }

    fn pass(&mut self, cause: &'static str, next: Next) -> Next {
        if !self.batcher.held().is_empty() {
            self.count_cut(cause);
        }
        self.batcher.pass(&mut self.sender);
        next
    }

    pub fn learn(&mut self, request: &Request<'_>) {
        // What cannot be described stays new, and so is never held.
        let _ = self.sender.forms.learn(request);
    }

    /// Asked once for a stretch: any call that could change the answer cuts the lane.
    fn is_fit(&mut self) -> bool {
        if self.is_fit.is_none() {
            let changes = MEMORY_CHANGES.load(SeqCst);
            if std::mem::replace(&mut self.memory_changes, changes) != changes
                && self.sender.forms.forget_allocations()
            {
                let transfers = self.sender.forms.select(|form| matches!(form, Form::Transfer(_)));
                self.batcher.drop_graphs(|kind| transfers[kind.0 as usize], &mut self.sender);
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
        }
        self.helper.as_mut().is_some_and(|helper| {
            self.sender.stream = helper.stream;
            helper.take_over()
        })
    }

    fn tend_twins(&mut self) {
        let ready = self.sender.twins.tend(self.place.context, self.batcher.has_fast_host());
        if !ready.is_empty() {
            let has_new_twin =
                |form: &Form| matches!(form, Form::Launch(shape, _) if ready.contains(&shape.function));
            let affected = self.sender.forms.select(has_new_twin);
            self.batcher.renew_graphs(|kind| affected[kind.0 as usize], &mut self.sender);
        }
    }

    fn count_cut(&mut self, cause: &'static str) {
        if process::is_reporting() {
            *self.cuts.entry(cause).or_default() += 1;
        }
    }

    /// Runs `body` with the lane's context current, if anything is held. Any thread may cut a lane.
    fn sending<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        if self.batcher.held().is_empty() {
            body(self)
        } else {
            in_context(self.place.context, || body(self))
        }
    }

    /// Sends what is held, and ends the stretch.
    pub fn cut(&mut self, cause: &'static str, is_wait: bool) {
        self.is_fit = None;
        if self.sending(|queue| queue.batcher.cut(is_wait, &mut queue.sender)) > 0 {
            self.count_cut(cause);
        }
    }

    /// Sends what is held, and lets the stretch go on.
    pub fn send_held(&mut self, cause: &'static str) {
        if !self.batcher.held().is_empty() {
            self.count_cut(cause);
            self.sending(|queue| queue.batcher.send_held(&mut queue.sender));
        }
    }

    /// For the timer: sends what is held if it is due.
    pub fn send_if_due(&mut self, now: Nanoseconds) {
        if self.due().is_some_and(|due| due <= now) {
            self.count_cut(cause::TIMER);
            self.sending(|queue| queue.batcher.send_after_pause(&mut queue.sender));
        }
    }

    /// For the thread that owns the lane's stream, after a cut.
    pub fn hand_back(&mut self) {
        if let Some(helper) = &mut self.helper {
            in_context(self.place.context, || helper.hand_back());
        }
    }

    pub fn due(&self) -> Option<Nanoseconds> {
        self.batcher.due()
    }

    pub fn holds_kernel_with(&self, settings: &Settings) -> bool {
        self.batcher.held().iter().any(|work| {
            matches!(&self.sender.forms[work.kind], Form::Launch(_, kernel) if Arc::ptr_eq(&kernel.settings, settings))
        })
    }

    fn forget_forms(&mut self) {
        self.batcher.reset(&mut self.sender);
        (self.sender.forms, self.sender.has_failed) = (Forms::default(), false);
    }

    /// Waits for the twins that are being compiled.
    pub fn settle(&mut self) {
        self.sender.twins.settle();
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
        let cuts = self.cuts.iter().map(|(cause, count)| (cause.to_string(), *count)).collect();
        let mut tally = Tally { counts: self.batcher.counts, cuts, notes: Vec::new() };
        tally.counts.overlapped = self.sender.overlapped;
        tally
    }
}
