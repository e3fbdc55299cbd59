//! The loop on a stand-in for capture, in which a step's work is one number and running it logs that.

use std::sync::Mutex;

use graphlaunch_runtime::backend::{Attributes, Graph, NodeId, Stream};
use graphlaunch_runtime::lock;
use graphlaunch_sim::Simulator;

use super::*;
use graphlaunch_sim::testing::Changes;

#[derive(Default)]
struct Log {
    capturing: Option<Vec<u64>>,
    ran: Vec<u64>,
    calls: u64,
}

#[derive(Clone, Default)]
struct Logger(Arc<Mutex<Log>>);

struct Replay(Logger, Vec<u64>);

impl Logger {
    fn capture(&self, capture: &Capture) -> backend::Result<Vec<u64>> {
        lock(&self.0).capturing = Some(Vec::new());
        let called = (capture.enqueue)();
        let work = lock(&self.0).capturing.take().unwrap();
        called.map(|()| work)
    }

    /// Runs a loop whose step `i` has the work `work(i)`.
    fn run(
        &self,
        of: PeriodicLoop,
        work: impl Fn(u64) -> Option<u64> + Send + Sync + 'static,
        pause: Pause<'_>,
    ) -> Result<()> {
        let (context, log) = (Context::open(self.clone().into_backend(), None, true)?, self.0.clone());
        let enqueue = move |step| {
            let (work, log) = (work(step).ok_or("no such step")?, &mut *lock(&log));
            log.calls += 1;
            log.capturing.as_mut().unwrap_or(&mut log.ran).push(work);
            Ok(())
        };
        // SAFETY: the steps touch no memory.
        unsafe { of.replay(&context, context.stream().clone(), Arc::new(enqueue), &|_| None, pause) }
            .map(drop)
    }

    fn ran(&self) -> Vec<u64> {
        lock(&self.0).ran.clone()
    }
}

impl Changes for Logger {
    fn read_capture(&self, _: &Simulator, capture: &Capture) -> backend::Result<captured::Graph> {
        let params = std::iter::once(0..8).collect();
        let kernel = Arc::new(captured::Kernel { symbol: "tick".into(), params, ..Default::default() });
        let mut graph = captured::Graph::default();
        for work in self.capture(capture)? {
            let (kernel, arguments, attributes) =
                (kernel.clone(), work.to_le_bytes().into(), Attributes::default());
            let launch =
                captured::Launch { kernel, grid: [1; 3], block: [1; 3], shared: 0, arguments, attributes };
            graph.add(captured::Work::Launch(launch), []);
        }
        Ok(graph)
    }

    fn instantiate(&self, _: &Simulator, nodes: &[Node]) -> backend::Result<Box<dyn Graph>> {
        let Work::Capture(capture) = &nodes[0].task.work else { panic!("a batch is one capture") };
        Ok(Box::new(Replay(self.clone(), self.capture(capture)?)))
    }
}

impl Graph for Replay {
    fn patch(&mut self, _: NodeId, _: &Task) -> backend::Result<()> {
        panic!("a batch is never patched")
    }

    fn update(&mut self, _: &[Node]) -> backend::Result<()> {
        panic!("a batch is never updated")
    }

    unsafe fn replay(&mut self, _: &dyn Stream) -> backend::Result<()> {
        lock(&self.0.0).ran.extend(&self.1);
        Ok(())
    }
}

fn go_on(_: u64) -> Result<ControlFlow<()>, String> {
    Ok(ControlFlow::Continue(()))
}

fn of(steps: u64, period: u64) -> PeriodicLoop {
    PeriodicLoop { steps, period, check: PeriodCheck::Sample, ..PeriodicLoop::default() }
}

#[test]
fn exactly_the_steps_run_in_order_with_each_pause_in_its_place() {
    for steps in [2, 5, 13, 100, 1001] {
        for period in [1, 2, 3, 7].into_iter().filter(|period| steps / period >= 2) {
            for (pause_every, batch) in
                [(None, None), (None, Some(5)), (Some(1), None), (Some(25), None), (Some(10), Some(4))]
            {
                let (logger, mut pauses) = (Logger::default(), Vec::new());
                let mut pause = |done| {
                    assert_eq!(logger.ran().len() as u64, done);
                    pauses.push(done);
                    go_on(done)
                };
                logger
                    .run(
                        PeriodicLoop { pause_every, batch, ..of(steps, period) },
                        move |i| Some(i % period),
                        &mut pause,
                    )
                    .unwrap();
                assert_eq!(logger.ran(), (0..steps).map(|i| i % period).collect::<Vec<_>>());
                let expected = (1..=steps).filter(|done| pause_every.is_some_and(|every| done % every == 0));
                assert_eq!(pauses, expected.collect::<Vec<_>>());
            }
        }
    }
}

#[test]
fn a_long_loop_calls_the_function_for_few_of_its_steps() {
    for pause_every in [None, Some(501)] {
        let logger = Logger::default();
        logger.run(PeriodicLoop { pause_every, ..of(100_000, 2) }, |i| Some(i % 2), &mut go_on).unwrap();
        assert!(logger.ran().len() == 100_000 && lock(&logger.0).calls < 3000);
    }
}

#[test]
fn a_wrong_period_is_refused_before_any_step_runs() {
    let works: [fn(u64) -> u64; 9] = [
        |i| i,
        |i| i % 3,
        |i| i / 2 % 2,
        |i| (i % 777 == 0).into(),
        |i| ((i + 1) % 250 == 0).into(),
        |i| (i > 0 && i % 64 == 0).into(),
        |i| (i % 14 == 13).into(),
        |i| (i >= 9000).into(),
        |i| (i < 5).into(),
    ];
    for work in works {
        let logger = Logger::default();
        let error = logger.run(of(10_002, 2), move |i| Some(work(i)), &mut go_on).unwrap_err().to_string();
        assert!(error.contains("period of 2") && error.contains("argument 1 of `tick`"), "{error}");
        assert!(logger.ran().is_empty());
    }
}

#[test]
fn a_change_made_by_the_host_is_refused_and_not_replayed_over() {
    let (logger, rate) = (Logger::default(), Arc::new(Mutex::new(1)));
    let read = rate.clone();
    let mut pause = |done| {
        *lock(&rate) = 1 + done / 300;
        go_on(done)
    };
    let paused = PeriodicLoop { pause_every: Some(100), ..of(1000, 1) };
    let error = logger.run(paused, move |_| Some(*lock(&read)), &mut pause).unwrap_err();
    assert!(error.to_string().contains("300 steps have run"), "{error}");
    assert_eq!(logger.ran(), [1; 300]);
}

#[test]
fn the_host_can_end_the_loop_and_a_step_can_fail() {
    let (logger, paused) = (Logger::default(), PeriodicLoop { pause_every: Some(100), ..of(1000, 1) });
    logger
        .run(paused, |_| Some(7), &mut |done| {
            if done < 200 { go_on(done) } else { Ok(ControlFlow::Break(())) }
        })
        .unwrap();
    assert_eq!(logger.ran(), [7; 200]);
    let error = logger.run(paused, |_| None, &mut go_on).unwrap_err();
    assert_eq!(error.to_string(), "capturing step 0: no such step");
}
