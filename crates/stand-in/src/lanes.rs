//! The table of lanes. Each has its own lock and timer, so a thread that the driver blocks on one stream holds up no
//! other stream.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use graphlaunch_batcher::tally::cause;

use crate::dispatch::LEGACY;
use crate::kernels::Settings;
use crate::queue::{Next, Queue};
use crate::request::Request;
use crate::timer::Timer;
use crate::{lock, lock_soon, lock_within, tallies};

/// A set of lanes, with a bit for each. Streams beyond that many are not batched.
pub type Set = u64;
pub const ALL: Set = Set::MAX;

/// A stream as a launch names it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// The current context.
    pub context: usize,
    pub stream: usize,
}

pub struct Lane {
    /// The queue's place, to be read without the lock.
    context: AtomicUsize,
    stream: AtomicUsize,
    queue: Mutex<Option<Box<Queue>>>,
    pub timer: Timer,
}

static LANES: [Lane; Set::BITS as usize] = [const {
    Lane {
        context: AtomicUsize::new(0),
        stream: AtomicUsize::new(0),
        queue: Mutex::new(None),
        timer: Timer::new(),
    }
}; Set::BITS as usize];

/// The lanes that have a queue.
static IN_USE: AtomicU64 = AtomicU64::new(0);
/// Those with a launch since their last cut or rest. A lane leaves this set only once the driver has all its work.
static OPEN: AtomicU64 = AtomicU64::new(0);

fn members(mut set: Set) -> impl Iterator<Item = (Set, &'static Lane)> {
    std::iter::from_fn(move || {
        let index = set.trailing_zeros();
        set &= set.checked_sub(1)?;
        Some((1 << index, &LANES[index as usize]))
    })
}

fn select(among: &AtomicU64, test: impl Fn(Place) -> bool) -> Set {
    let place =
        |lane: &Lane| Place { context: lane.context.load(Relaxed), stream: lane.stream.load(Relaxed) };
    members(among.load(Acquire)).filter(|(_, lane)| test(place(lane))).map(|(bit, _)| bit).sum()
}

pub fn are_all_closed() -> bool {
    OPEN.load(Acquire) == 0
}

pub fn of_stream(stream: usize) -> Set {
    select(&IN_USE, |place| place.stream == stream)
}

/// The open lanes whose work comes before new work at `place`. A stream need not belong to the current context, so it
/// is taken to wait for every legacy stream.
pub fn ordered_before(place: Place) -> Set {
    select(&OPEN, |other| match place.stream {
        LEGACY => other.context == place.context,
        _ => other.stream == place.stream || other.stream == LEGACY,
    })
}

impl Lane {
    /// Runs `body` on the queue, if there is one, and then sets the timer.
    pub fn with<T>(&'static self, body: impl FnOnce(&mut Queue) -> T) -> Option<T> {
        let mut queue = lock_soon(&self.queue);
        let result = body(queue.as_mut()?);
        self.timer.set(queue.as_ref()?.due());
        Some(result)
    }
}

/// The lane of `place`, which is made if there is room.
fn find(place: Place) -> Option<(Set, &'static Lane)> {
    static MAKING: Mutex<()> = Mutex::new(());
    let existing = || members(select(&IN_USE, |other| other == place)).next();
    existing().or_else(|| {
        let _making = lock(&MAKING);
        existing().or_else(|| {
            let (bit, lane) = members(!IN_USE.load(Acquire)).next()?;
            *lock(&lane.queue) = Some(Box::new(Queue::new(place)));
            lane.context.store(place.context, Relaxed);
            lane.stream.store(place.stream, Relaxed);
            IN_USE.fetch_or(bit, Release);
            Some((bit, lane))
        })
    })
}

/// Runs `body` on the queue of `place`, which is made if there is room.
pub fn with_queue<T>(place: Place, body: impl FnOnce(&mut Queue) -> T) -> Option<T> {
    // The lane may have been closed, and even given to another stream, since it was found.
    find(place)?.1.with(|queue| (queue.place == place).then(|| body(queue))).flatten()
}

/// Sends what must run before `request`, and offers it to its lane.
pub fn offer(place: Place, request: &Request<'_>) -> Next {
    let found = find(place);
    let own = found.map_or(0, |(bit, _)| bit);
    if OPEN.load(Acquire) & !own != 0 {
        cut(ordered_before(place) & !own, cause::OTHER_STREAM, false);
    }
    let Some((_, lane)) = found else {
        tallies::note("", "some streams were not batched, since the program uses more than 64");
        return Next::Launch;
    };
    let next = lane.with(|queue| {
        (queue.place == place).then(|| {
            if OPEN.load(Relaxed) & own == 0 {
                OPEN.fetch_or(own, SeqCst);
            }
            let next = queue.offer(request, || lane.timer.start(lane));
            if matches!(next, Next::LaunchAndRest(_)) {
                OPEN.fetch_and(!own, Release);
            }
            next
        })
    });
    next.flatten().unwrap_or(Next::Launch)
}

/// Sends what the lanes hold, and ends their stretches.
pub fn cut(set: Set, cause: &'static str, is_wait: bool) {
    for (bit, lane) in members(set & OPEN.load(Acquire)) {
        lane.with(|queue| {
            queue.cut(cause, is_wait);
            OPEN.fetch_and(!bit, Release);
        });
    }
}

/// The same for lanes of the calling thread's default stream, which then take their work back from their helpers.
pub fn rejoin(set: Set, cause: &'static str, is_wait: bool) {
    cut(set, cause, is_wait);
    members(set).for_each(|(_, lane)| _ = lane.with(Queue::hand_back));
}

pub fn send_those_holding(settings: &Settings) {
    for (_, lane) in members(OPEN.load(Acquire)) {
        lane.with(|queue| queue.send_kernels_with(settings));
    }
}

/// Sends what the lanes hold, and frees them.
pub fn close(set: Set) {
    for (bit, lane) in members(set & IN_USE.load(Acquire)) {
        let mut locked = lock(&lane.queue);
        let Some(queue) = locked.take() else { continue };
        tallies::add(queue.close());
        lane.timer.set(None);
        OPEN.fetch_and(!bit, Release);
        IN_USE.fetch_and(!bit, Release);
    }
}

/// Visits each queue that can be locked within `patience`, and says whether that was all of them.
pub fn visit(patience: Duration, mut visitor: impl FnMut(&mut Queue)) -> bool {
    let mut all = true;
    for (_, lane) in members(IN_USE.load(Acquire)) {
        match lock_within(&lane.queue, patience) {
            Some(mut queue) => queue.as_deref_mut().into_iter().for_each(&mut visitor),
            None => all = false,
        }
    }
    all
}
