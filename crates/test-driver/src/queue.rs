//! When queued work runs.
//!
//! Nothing runs until the host waits. Then the awaited work runs first, with only what it depends on. The rest
//! follows, newest first as far as its dependencies allow. So a missing wait gives a wrong result every time.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::{Duration, Instant};

use crate::graph::executable::Program;
use crate::interface::StreamId;
use crate::memory::Allocation;
use crate::stream::Flavour;
use crate::work::Work;
use crate::{Driver, Result};

/// As on a GPU, a host that gets this far ahead has to wait.
const MOST_QUEUED: usize = 1024;
/// The least that a wait for a plain launch takes. A program that times launches then finds a device too slow to
/// measure, and its decisions do not come to depend on the speed of the simulator.
const LAUNCH_LATENCY: Duration = Duration::from_micros(120);

/// A job's place in the order of queueing.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Default)]
pub struct Ticket(u64);

pub enum Job {
    Single(Work),
    Graph(Program),
}

struct Queued {
    job: Job,
    after: Vec<Ticket>,
    /// Whether its stream synchronises with the legacy stream.
    is_blocking: bool,
    /// Memory that is freed once it has run.
    _frees: Vec<Rc<Allocation>>,
}

#[derive(Default)]
pub struct Queue {
    waiting: BTreeMap<Ticket, Queued>,
    newest: Ticket,
    newest_on_legacy: Option<Ticket>,
}

impl Driver {
    /// Queues `job` on a stream that is not being captured, also behind the jobs `after`.
    pub fn enqueue(
        &mut self,
        stream: StreamId,
        job: Job,
        mut after: Vec<Ticket>,
        frees: Vec<Rc<Allocation>>,
    ) -> Ticket {
        if self.queue.waiting.len() >= MOST_QUEUED {
            self.finish_all();
        }
        let (queue, stream) = (&mut self.queue, &mut self.streams[stream]);
        queue.newest.0 += 1;
        let ticket = queue.newest;
        after.extend(stream.last.replace(ticket));
        match stream.flavour {
            Flavour::Legacy => {
                let since = queue.waiting.range(queue.newest_on_legacy.replace(ticket).unwrap_or_default()..);
                after.extend(since.filter(|(_, queued)| queued.is_blocking).map(|(ticket, _)| *ticket));
            }
            Flavour::Blocking => after.extend(queue.newest_on_legacy),
            Flavour::NonBlocking => {}
        }
        let is_blocking = stream.flavour != Flavour::NonBlocking;
        queue.waiting.insert(ticket, Queued { job, after, is_blocking, _frees: frees });
        ticket
    }

    /// Waits for all that has been queued on `stream`.
    pub fn finish(&mut self, stream: StreamId) -> Result {
        // For a default stream, that includes the streams which it synchronises with.
        let mark = self.enqueue(stream, Job::Single(Work::Empty), Vec::new(), Vec::new());
        self.wait_for(Some(mark))
    }

    pub fn wait_for(&mut self, ticket: Option<Ticket>) -> Result {
        let is_launch = |queued: &Queued| matches!(queued.job, Job::Single(Work::Launch(_)));
        let earliest_end =
            self.queue.waiting.values().any(is_launch).then(|| Instant::now() + LAUNCH_LATENCY);
        if let Some(ticket) = ticket {
            self.run_up_to(ticket);
        }
        self.finish_all();
        earliest_end.inspect(|end| std::thread::sleep(end.saturating_duration_since(Instant::now())));
        self.check_fault()
    }

    pub fn finish_all(&mut self) {
        while let Some((&newest, _)) = self.queue.waiting.last_key_value() {
            self.run_up_to(newest);
        }
    }

    /// Runs one job, and before it those that it depends on.
    fn run_up_to(&mut self, last: Ticket) {
        let (mut needed, mut unvisited) = (BTreeSet::new(), vec![last]);
        while let Some(ticket) = unvisited.pop() {
            if let Some(queued) = self.queue.waiting.get(&ticket)
                && needed.insert(ticket)
            {
                unvisited.extend(&queued.after);
            }
        }
        for ticket in needed {
            let queued = self.queue.waiting.remove(&ticket).expect("it was just found");
            if self.fault.is_none() {
                self.fault = self.run(&queued.job).err();
            }
        }
    }
}
