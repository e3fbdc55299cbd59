//! Every moment at which the GPU had nothing to do, attributed to what the host was doing then.

use super::Loss;
use crate::span::Span;
use crate::timeline::Timeline;
use crate::trace::{Call, Kind, Role, Route};

/// A host that makes no CUDA call for longer is doing work of its own, which no graph removes.
pub const LONGEST_LAUNCH: f64 = 500.0;
/// A launch reaches the GPU within this time of the call's return.
const LATENCY: f64 = 5.0;
/// Smaller copies cost little more than their latency, pinned or not.
pub const LARGE_COPY: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    Launch,
    Replay,
    Rebuild,
    HostSync,
    ImplicitSync,
    PageableCopy,
}

#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub span: Span,
    /// Its length without the tracer's overhead and the host's own work.
    pub lost: f64,
    pub blame: Blame,
    /// The call at fault.
    pub call: usize,
    /// The work that ended it.
    pub next: usize,
}

#[derive(Debug, Default)]
pub struct Idle {
    pub gaps: Vec<Gap>,
    /// Idle while the host did work of its own.
    pub host_work: f64,
    /// Idle although work had long been queued.
    pub stalled: f64,
    /// The same before or inside a replay of a graph.
    pub in_replays: f64,
    /// Idle while a kernel was loaded for its first use.
    pub loading: f64,
    /// Idle during launches that each took far longer than launches do.
    pub slow_launches: f64,
    /// The call that was the slowest of those.
    pub slowest_launch: Option<usize>,
    /// The steady state without those five and the tracer's overhead. Losses are measured against it.
    pub active: f64,
}

impl Idle {
    pub fn of(timeline: &Timeline<'_>) -> Self {
        let mut idle = Self { active: timeline.steady_span.length(), ..Self::default() };
        let mut busy_until = timeline.steady_span.start;
        for (at, work) in timeline.steady_works() {
            if work.span.start > busy_until {
                let span = Span::new(busy_until, work.span.start);
                idle.active -= span.length() - idle.account(timeline, span, at);
            }
            busy_until = busy_until.max(work.span.end);
        }
        idle
    }

    /// Classifies the gap before the work `next`, and returns how much of it counts as active time.
    fn account(&mut self, timeline: &Timeline<'_>, span: Span, next: usize) -> f64 {
        let (costs, calls, work) = (&timeline.costs, &timeline.trace.calls, &timeline.works[next]);
        let length = span.length() - timeline.profiler_stalls.within(span);
        let before = timeline.calls_before(next);
        let Some(own) = before.clone().next_back() else {
            if work.in_graph && length > LONGEST_LAUNCH && timeline.launch(work).end < span.start {
                self.in_replays += length;
                return 0.0;
            }
            return length;
        };
        if timeline.first_use[next] && timeline.loads.within(calls[own].span) > 0.0 {
            self.loading += length;
            return 0.0;
        }

        let mut gap = Gap { span, lost: length, blame: Blame::Launch, call: own, next };
        let mut least = costs.stream_gap();
        let mut tracing = costs.tracing();
        if work.in_graph {
            // A traced replay costs the host time for each node.
            tracing =
                (calls[own].span.length() - costs.replay_launch).max(0.0).min(calls[own].span.overlap(span));
            (gap.blame, least) = (Blame::Replay, costs.replay_gap);
        }
        if calls[own].span.end + LATENCY < span.start {
            // The host was ahead, so the gap is the device's own.
            if length > LONGEST_LAUNCH {
                *(if work.in_graph { &mut self.in_replays } else { &mut self.stalled }) += length;
                return 0.0;
            }
            self.gaps.push(Gap { lost: length.min(least), ..gap });
            return length;
        }

        let suspects = before.clone().filter_map(|call| Some((blame(timeline, &calls[call])?, call)));
        let weight = |(blame, call): &(Blame, usize)| match blame {
            Blame::Rebuild => f64::INFINITY,
            // The wait after a large copy is for that copy.
            Blame::PageableCopy => f64::MAX,
            _ => calls[*call].span.overlap(span),
        };
        if let Some(worst) = suspects.max_by(|a, b| weight(a).total_cmp(&weight(b))) {
            (gap.blame, gap.call) = worst;
        }
        let in_calls: f64 = calls[before].iter().map(|call| call.span.overlap(span)).sum();
        let outside = (span.length() - in_calls).min(length);
        let own_work = if outside > LONGEST_LAUNCH { outside } else { 0.0 };
        self.host_work += own_work;
        let mut slow = calls[own].span.overlap(span).min(length - own_work);
        if gap.blame == Blame::Launch && slow > LONGEST_LAUNCH {
            self.slow_launches += slow;
            let is_slowest = |other: usize| calls[other].span.length() >= calls[own].span.length();
            self.slowest_launch = self.slowest_launch.filter(|&other| is_slowest(other)).or(Some(own));
        } else {
            slow = 0.0;
        }
        gap.lost = (length - own_work - slow - tracing).max(least.min(length));
        self.gaps.push(gap);
        gap.lost
    }

    pub fn loss(&self, keep: impl Fn(&Gap) -> bool) -> Loss {
        let mut loss = Loss::default();
        for gap in self.gaps.iter().filter(|gap| keep(gap)) {
            loss.add(gap.lost, gap.span.tail(gap.lost));
            loss.marks.calls.push(gap.call);
        }
        loss
    }
}

/// The cause to attribute to a call, if the GPU fell idle around it.
pub fn blame(timeline: &Timeline<'_>, call: &Call) -> Option<Blame> {
    match (call.role, call.work.map(|work| timeline.trace.works[work].kind)) {
        (Role::GraphLaunch, _) => None,
        (_, Some(Kind::Copy { pageable: true, bytes: LARGE_COPY.., .. })) => Some(Blame::PageableCopy),
        // A download into pageable memory blocks the host, whatever the call is named.
        (_, Some(Kind::Copy { pageable: true, route: Route::Download, .. }))
        | (Role::BlockingCopy, Some(Kind::Copy { route: Route::Upload | Route::Download, .. }))
        | (Role::Synchronize, _) => Some(Blame::HostSync),
        (Role::Memory, _) => Some(Blame::ImplicitSync),
        (Role::Instantiate, _) => Some(Blame::Rebuild),
        _ => None,
    }
}
