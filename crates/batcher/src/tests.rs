//! The batcher on a device that only lists what runs.

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::cache::MOST_NODES;
use crate::tally::{Counts, Tally};
use crate::*;

type Launch = (u32, u64);

#[derive(Default)]
struct Lister {
    ran: Vec<Launch>,
    live_nodes: usize,
    /// Decides which requests are refused.
    refusals: Option<ChaCha8Rng>,
}

impl Lister {
    fn agrees(&mut self) -> bool {
        self.refusals.as_mut().is_none_or(|random| !random.random_ratio(1, 50))
    }
}

impl Device for Lister {
    type Graph = Vec<Launch>;

    fn send(&mut self, work: Work<'_>) {
        self.ran.push((work.kind.0, work.words[0]));
    }

    fn build(&mut self, works: &Works) -> Option<Self::Graph> {
        self.agrees().then(|| self.live_nodes += works.len())?;
        Some(works.iter().map(|work| (work.kind.0, work.words[0])).collect())
    }

    fn can_use(&mut self, _: &Self::Graph, _: bool) -> bool {
        self.agrees()
    }

    fn patch(&mut self, graph: &mut Self::Graph, node: usize, work: Work<'_>) -> bool {
        self.agrees().then(|| graph[node].1 = work.words[0]).is_some()
    }

    fn replay(&mut self, graph: &Self::Graph, _: &Works) -> bool {
        self.agrees().then(|| self.ran.extend(graph)).is_some()
    }

    fn destroy(&mut self, graph: Self::Graph) {
        self.live_nodes -= graph.len();
    }
}

/// The clock, the cache, and the thread that sends what was posted.
#[derive(Default)]
struct Sender {
    now: Nanoseconds,
    cache: Cache<Vec<Launch>>,
    device: Lister,
    has_thread: bool,
    posted: Vec<Piece>,
    /// The pieces that the host has sent itself.
    sent_by_host: u64,
}

impl Sender {
    fn send_posted(&mut self) {
        self.posted.drain(..).for_each(|piece| _ = self.cache.send(&piece, &mut self.device));
    }
}

impl Outlet for Sender {
    fn now(&self) -> Nanoseconds {
        self.now
    }

    fn send(&mut self, piece: &Piece) -> Sent {
        self.send_posted();
        self.sent_by_host += 1;
        self.cache.send(piece, &mut self.device)
    }

    fn post(&mut self, piece: &mut Piece) -> bool {
        self.has_thread.then(|| self.posted.push(std::mem::take(piece))).is_some()
    }
}

#[derive(Default)]
struct Program {
    batcher: Batcher,
    sender: Sender,
    asked: Vec<Launch>,
    held: u64,
}

impl Program {
    fn launch(&mut self, kind: u64, argument: u64) {
        let (Self { batcher, sender, .. }, launch) = (&mut *self, (kind as u32, argument));
        if batcher.stands_aside(sender)
            || batcher.offer(Kind(launch.0), 1, |words| words[0] = argument, sender) == Verdict::Direct
        {
            sender.send_posted();
            sender.device.ran.push(launch);
        } else {
            self.held += 1;
        }
        self.asked.push(launch);
        self.pause(200);
    }

    /// Lets time pass, with the timer running.
    fn pause(&mut self, time: Nanoseconds) {
        self.sender.now += time;
        if self.batcher.due().is_some_and(|due| due <= self.sender.now) {
            self.batcher.send_after_pause(&mut self.sender);
            self.sender.send_posted();
        }
    }

    fn wait(&mut self) {
        self.batcher.cut(true, &mut self.sender);
        self.sender.send_posted();
        assert_eq!(self.sender.device.ran.len(), self.asked.len());
    }

    fn finish(mut self) -> Counts {
        self.wait();
        let Sender { mut cache, mut device, .. } = self.sender;
        assert!(device.ran == self.asked && device.live_nodes <= MOST_NODES);
        cache.reset(&mut device);
        assert_eq!(device.live_nodes, 0);
        Counts { launches: self.asked.len() as u64, ..cache.counts }
    }
}

fn run(launches: u64, launch: impl Fn(u64) -> (u64, u64)) -> Counts {
    let mut program = Program::default();
    (0..launches).map(launch).for_each(|(kind, argument)| program.launch(kind, argument));
    program.finish()
}

#[test]
fn a_steady_loop_needs_no_patching_and_few_graphs() {
    for (kernels, period) in [(1, 1), (1, 2), (2, 2), (1, 3), (2, 6), (7, 7), (13, 13), (41, 41), (300, 300)]
    {
        let counts = run(50_000, |i| (i % kernels, i % period));
        assert!(counts.replayed > 47_000 && counts.patched == 0, "{period}: {counts:?}");
        assert!(counts.graphs < 8 + period / 4, "{period}: {counts:?}");
    }
}

#[test]
fn longer_runs_take_longer_batches() {
    let lengths = [1000, 10_000, 300_000].map(|launches| launches / run(launches, |i| (0, i % 2)).replays);
    assert!(lengths[0] < 20 && (25..64).contains(&lengths[1]) && lengths[2] > 128, "{lengths:?}");
}

#[test]
fn a_longer_batch_is_a_graph_from_the_start() {
    for period in [1, 2, 3, 7] {
        let counts = run(100_000, |i| (i % period, 0));
        assert!(counts.replayed > 100_000 - 64 - 256, "{period}: {counts:?}");
    }
}

#[test]
fn a_slow_host_leaves_the_sending_to_another_thread_even_where_little_repeats() {
    for (pace, posts) in [(0, false), (15_000, true)] {
        let (mut program, mut random) = (Program::default(), ChaCha8Rng::seed_from_u64(3));
        program.sender.has_thread = true;
        for i in 0..10_000 {
            program.launch(if i < 200 { 0 } else { random.random_range(0..8) }, 0);
            program.pause(pace);
        }
        assert_eq!((program.held > 9900, program.sender.sent_by_host < 10), (posts, posts));
        program.finish();
    }
}

#[test]
fn only_the_arguments_that_change_are_patched() {
    let counts = run(20_000, |i| (i % 4, if i % 4 == 0 { i } else { 7 }));
    assert!(
        counts.replayed > 19_000 && counts.patched <= counts.replayed / 4 && counts.graphs < 8,
        "{counts:?}"
    );
}

#[test]
fn arguments_that_come_back_get_graphs_of_their_own() {
    let counts = run(200_000, |i| (i % 20, i % 160));
    assert!(counts.patched < 40_000, "{counts:?}");
}

#[test]
fn arguments_that_come_back_only_after_long_get_none() {
    let counts = run(20 * 32_768, |i| (0, i % 32_768));
    assert!(counts.graphs == 5, "{counts:?}");
}

#[test]
fn chunks_fall_back_into_place_after_an_odd_launch() {
    let (mut program, mut random) = (Program::default(), ChaCha8Rng::seed_from_u64(1));
    for i in 0..100_000 {
        program.launch(i % 500, 0);
        if random.random_ratio(1, 700) {
            program.launch(999, 0);
        }
    }
    let counts = program.finish();
    assert!(counts.replayed > 80_000, "{counts:?}");
}

#[test]
fn the_timer_does_not_move_later_chunks() {
    let mut program = Program::default();
    for i in 0..20_000 {
        program.launch(i % 100, 0);
        program.pause(if i % 997 == 0 { 100_000 } else { 10_000 });
    }
    let counts = program.finish();
    assert!(counts.replayed > 18_000 && counts.graphs < 12, "{counts:?}");
}

#[test]
fn nothing_is_held_for_long() {
    let mut program = Program::default();
    (0..100).for_each(|_| program.launch(0, 0));
    assert!(program.sender.device.ran.len() < 100);
    program.pause(100_000);
    assert_eq!(program.sender.device.ran.len(), 100);
    for _ in 0..1000 {
        program.launch(0, 0);
        program.pause(65_000);
        assert!(program.asked.len() - program.sender.device.ran.len() <= 16);
    }
}

#[test]
fn it_stands_aside_where_graphs_gain_nothing() {
    let mut random = ChaCha8Rng::seed_from_u64(2);
    let (mut waiting, mut long, mut irregular) = <(Program, Program, Program)>::default();
    for _ in 0..1000 {
        waiting.launch(0, 0);
        waiting.wait();
        (0..10).for_each(|kind| long.launch(kind, 0));
        long.wait();
        long.pause(5_000_000);
        (0..10).for_each(|_| irregular.launch(random.random_range(0..8), 0));
    }
    for program in [waiting, long, irregular] {
        assert!(program.held < 30 && program.finish().graphs <= 1);
    }
}

#[test]
fn a_host_that_polls_after_a_few_launches_seldom_waits_for_the_timer() {
    let mut program = Program::default();
    for _ in 0..2000 {
        (0..5).for_each(|kind| program.launch(kind, 0));
        while program.batcher.due().is_some() {
            program.pause(1000);
        }
    }
    assert!(program.held < 300, "{}", program.held);
}

#[test]
fn a_short_stretch_between_waits_is_one_graph_unless_the_host_is_slow() {
    for (pace, replays_each) in [(0, 1), (10_000, 3)] {
        let mut program = Program::default();
        for _ in 0..1000 {
            for kind in 0..12 {
                program.launch(kind, 0);
                program.pause(pace);
            }
            program.wait();
        }
        assert_eq!((program.finish().replays + 100) / 1000, replays_each);
    }
}

#[test]
fn a_loop_longer_than_the_cache_does_not_keep_building() {
    let period = 40 * 1024;
    let counts = run(12 * period, |i| (i % period, 0));
    assert!(counts.graphs < 1000 && counts.replayed > 2 * period, "{counts:?}");
}

#[test]
fn random_programs_run_in_order_whatever_the_device_refuses() {
    for seed in 0..200 {
        let (mut program, mut random) = (Program::default(), ChaCha8Rng::seed_from_u64(seed));
        program.sender.device.refusals = (seed % 2 == 0).then(|| random.clone());
        program.sender.has_thread = seed % 5 != 0;
        for _ in 0..12 {
            let (kinds, values, pace) =
                (random.random_range(1..9), random.random_range(1..5), 20 << (seed % 12));
            for i in 0..random.random_range(0..600) {
                program.launch(i % kinds, if values == 4 { i } else { i % values });
                program.pause(pace);
                let Program { batcher, sender, .. } = &mut program;
                match random.random_range(0..600) {
                    0 => drop(batcher.cut(false, sender)),
                    1 => batcher.pass(sender),
                    2 => sender.cache.drop_graphs(|kind| kind.0 == 3, &mut sender.device),
                    3 => sender.cache.renew_graphs(|kind| kind.0 == 1, &mut sender.device),
                    4 => batcher.send_held(sender),
                    5..20 => sender.send_posted(),
                    _ => {}
                }
            }
            program.wait();
        }
        assert!(program.finish().replayed > 0, "{seed}");
    }
}

#[test]
fn tallies_survive_their_text_and_add_up() {
    let mut tally = Tally { counts: run(1000, |i| (0, i)), ..Tally::default() };
    tally.cuts.insert("cuCtxSynchronize".into(), 3);
    tally.note("k", "two\nlines\tand a tab");
    let mut sum = Tally::from_text(&tally.to_text());
    assert_eq!(sum, tally);
    sum.add(tally);
    assert_eq!((sum.counts.launches, sum.cuts["cuCtxSynchronize"], sum.notes.len()), (2000, 6, 1));
}
