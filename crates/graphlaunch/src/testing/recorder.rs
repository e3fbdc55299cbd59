//! Stream capture on the simulator, for code that queues one kernel.
//!
//! The kernel takes its capture's place in the graph, so the simulator holds it to the declared
//! effects, and finds its races, as it does for any other.

use std::sync::{Arc, Mutex};

use graphlaunch_runtime::backend::{
    Backend, Capture, EntityRef, Event, Graph, Launch, Node, NodeId, Result, Stream, Task, Work, captured,
};
use graphlaunch_runtime::lock;
use graphlaunch_sim::Simulator;
use graphlaunch_sim::testing::Changes;

/// What the runtime has asked of the back end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Calls {
    /// Captures into a graph that never runs.
    pub trials: u64,
    /// Captures into a graph that is built or updated.
    pub captures: u64,
    /// Calls of captured code outside any capture.
    pub plain: u64,
    pub built: u64,
    pub updates: u64,
    pub replays: u64,
}

#[derive(Default)]
struct State {
    calls: Calls,
    /// What has been queued in the capture that is open.
    open: Option<Vec<Task>>,
    last_graph: Vec<Node>,
}

#[derive(Clone, Default)]
pub(super) struct Recorder(Arc<Mutex<State>>);

impl Recorder {
    /// The calls since the last look.
    pub fn take_calls(&self) -> Calls {
        std::mem::take(&mut lock(&self.0).calls)
    }

    /// The nodes that a graph was last built from or updated to, each capture as its kernel.
    pub fn last_graph(&self) -> Vec<Node> {
        lock(&self.0).last_graph.clone()
    }

    fn capture(&self, capture: &Capture) -> Result<Work> {
        assert!(lock(&self.0).open.replace(Vec::new()).is_none(), "captures cannot nest");
        let called = (capture.enqueue)();
        let mut queued = lock(&self.0).open.take().unwrap();
        called?;
        assert_eq!(queued.len(), 1);
        Ok(queued.remove(0).work)
    }

    /// `nodes`, with each capture made.
    fn expand(&self, nodes: &[Node]) -> Result<Vec<Node>> {
        let is_capture = |node: &Node| matches!(node.task.work, Work::Capture(_));
        let mut expanded = nodes.to_vec();
        for node in &mut expanded {
            let mut relaxed = node.after.iter().filter(|edge| edge.is_relaxed());
            assert!(relaxed.all(|edge| !is_capture(node) && !is_capture(&nodes[edge.from.index()])));
            if let Work::Capture(capture) = &node.task.work {
                assert!(node.parent.is_none(), "a conditional body may not hold a capture");
                node.task.work = self.capture(capture).map_err(|error| error.in_task(&node.task))?;
                lock(&self.0).calls.captures += 1;
            }
        }
        lock(&self.0).last_graph.clone_from(&expanded);
        Ok(expanded)
    }
}

impl Changes for Recorder {
    fn read_capture(&self, _: &Simulator, capture: &Capture) -> Result<captured::Graph> {
        lock(&self.0).calls.trials += 1;
        let Work::Launch(launch) = self.capture(capture)? else { panic!("the tests capture kernels") };
        let params = launch.function.info().params.clone();
        let kernel = Arc::new(captured::Kernel { symbol: "captured".into(), params, ..Default::default() });
        let Launch { grid, block, shared, arguments, attributes, .. } = launch;
        let mut graph = captured::Graph::default();
        graph.add(
            captured::Work::Launch(captured::Launch { kernel, grid, block, shared, arguments, attributes }),
            [],
        );
        Ok(graph)
    }

    fn stream(&self, simulator: &Simulator) -> Result<Box<dyn Stream>> {
        Ok(Box::new(Recorded(simulator.stream()?, self.clone())))
    }

    fn instantiate(&self, simulator: &Simulator, nodes: &[Node]) -> Result<Box<dyn Graph>> {
        lock(&self.0).calls.built += 1;
        Ok(Box::new(Recorded(simulator.instantiate(&self.expand(nodes)?)?, self.clone())))
    }
}

/// One of the simulator's streams or graphs.
struct Recorded<T: ?Sized>(Box<T>, Recorder);

impl Stream for Recorded<dyn Stream> {
    unsafe fn submit(&self, task: &Task) -> Result<()> {
        if let Some(open) = &mut lock(&self.1.0).open {
            open.push(task.clone());
            return Ok(());
        }
        let Work::Capture(capture) = &task.work else {
            // SAFETY: the caller's promise is passed on.
            return unsafe { self.0.submit(task) };
        };
        lock(&self.1.0).calls.plain += 1;
        (capture.enqueue)().map_err(|error| error.in_task(task))
    }

    fn synchronize(&self) -> Result<()> {
        self.0.synchronize()
    }

    fn record(&self, event: &dyn Event) -> Result<()> {
        self.0.record(event)
    }

    fn wait(&self, event: &dyn Event) -> Result<()> {
        self.0.wait(event)
    }
}

impl Graph for Recorded<dyn Graph> {
    fn patch(&mut self, node: NodeId, task: &Task) -> Result<()> {
        assert!(!matches!(task.work, Work::Capture(_)), "captured nodes cannot be patched");
        self.0.patch(node, task)
    }

    fn update(&mut self, nodes: &[Node]) -> Result<()> {
        lock(&self.1.0).calls.updates += 1;
        self.0.update(&self.1.expand(nodes)?)
    }

    unsafe fn replay(&mut self, stream: &dyn Stream) -> Result<()> {
        lock(&self.1.0).calls.replays += 1;
        // SAFETY: the caller's promise is passed on.
        unsafe { self.0.replay(stream) }
    }
}
