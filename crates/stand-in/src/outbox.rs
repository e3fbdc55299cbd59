//! The way from a lane's batcher to the driver. A slow host posts its pieces here, and the lane's thread sends them
//! while the host goes on, so that the host pays for no launch, patch or graph.
//!
//! A posted piece is taken only by a thread that has locked the [`Graphs`]. So pieces go out in order, and whoever has
//! that lock and finds none knows that the driver has them all.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use graphlaunch_batcher::{Cache, Nanoseconds, Outlet, Piece, Sent};

use crate::driver::in_context;
use crate::forms::Form;
use crate::lanes::Place;
use crate::sender::{Graph, Sender};
use crate::{lock, lock_soon, os};

/// With this many pieces waiting, the thread has fallen behind or the driver is blocking it, and the host takes over.
const MOST_POSTED: usize = 8;

/// A lane's graphs, with all that it takes to send its work.
pub struct Graphs {
    pub cache: Cache<Graph>,
    pub sender: Sender,
}

#[derive(Default)]
struct Posted {
    pieces: VecDeque<Piece>,
    /// Pieces that have been sent, whose memory is used again.
    spare: Vec<Piece>,
    /// The forms that the sender does not have yet.
    forms: Vec<Form>,
}

/// What the host and the lane's thread share.
pub struct Shared {
    context: usize,
    posted: Mutex<Posted>,
    graphs: Mutex<Graphs>,
}

impl Shared {
    /// Sends the pieces that were posted, and gives the graphs.
    pub fn send_posted(&self) -> MutexGuard<'_, Graphs> {
        let (mut graphs, mut sent) = (lock_soon(&self.graphs), None);
        loop {
            let Graphs { cache, sender } = &mut *graphs;
            let mut posted = lock(&self.posted);
            posted.spare.extend(sent);
            sender.forms.append(&mut posted.forms);
            let Some(piece) = posted.pieces.pop_front() else { return graphs };
            drop(posted);
            in_context(self.context, || cache.send(&piece, sender));
            sent = Some(piece);
        }
    }
}

/// The host's end.
pub struct Outbox {
    shared: Arc<Shared>,
    /// With one processor, the thread could only run in the host's place.
    may_post: bool,
    /// Whether a piece was posted since the host last saw them all sent, and since the thread last came for them.
    may_hold_pieces: bool,
    pub awaits_thread: bool,
}

impl Outbox {
    pub fn new(place: Place) -> Self {
        let graphs = Mutex::new(Graphs { cache: Cache::default(), sender: Sender::new(place) });
        Self {
            shared: Arc::new(Shared { context: place.context, posted: Mutex::default(), graphs }),
            may_post: os::Processors::allowed().count() > 1,
            may_hold_pieces: false,
            awaits_thread: false,
        }
    }

    /// Gives the next kind its form.
    pub fn add_form(&self, form: Form) {
        lock(&self.shared.posted).forms.push(form);
    }

    /// Sends the pieces that were posted, and gives the graphs.
    pub fn graphs(&mut self) -> MutexGuard<'_, Graphs> {
        (self.may_hold_pieces, self.awaits_thread) = (false, false);
        self.shared.send_posted()
    }

    /// Gives the graphs as they are, for a thread that must not call the driver.
    pub fn peek(&self) -> MutexGuard<'_, Graphs> {
        lock(&self.shared.graphs)
    }

    /// Returns once the driver has every piece.
    pub fn drain(&mut self) {
        if self.may_hold_pieces {
            drop(self.graphs());
        }
    }

    /// For the lane's thread, which must send the pieces once it has unlocked the lane.
    pub fn collect(&mut self) -> Option<Arc<Shared>> {
        std::mem::take(&mut self.awaits_thread).then(|| self.shared.clone())
    }
}

impl Outlet for Outbox {
    fn now(&self) -> Nanoseconds {
        os::now()
    }

    fn send(&mut self, piece: &Piece) -> Sent {
        let context = self.shared.context;
        let Graphs { cache, sender } = &mut *self.graphs();
        in_context(context, || cache.send(piece, sender))
    }

    fn post(&mut self, piece: &mut Piece) -> bool {
        let mut posted = lock(&self.shared.posted);
        if !self.may_post || posted.pieces.len() == MOST_POSTED {
            return false;
        }
        let spare = posted.spare.pop().unwrap_or_default();
        posted.pieces.push_back(std::mem::replace(piece, spare));
        (self.may_hold_pieces, self.awaits_thread) = (true, true);
        true
    }
}
