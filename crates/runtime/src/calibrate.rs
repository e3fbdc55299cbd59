//! Measures a device's launch costs with a tiny kernel, and keeps them on disk.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Instant;

use graphlaunch_ir::Builtin;
use graphlaunch_model::LaunchCosts;

use crate::Context;
use crate::backend::{
    Edge, EdgeKind, EntityRef, Graph, Launch, Memory, Node, NodeId, Result, Space, Task, Work,
};

/// The most microseconds from a launch to its end on a GPU that is neither shared nor instrumented.
const SLOWEST_LAUNCH: f64 = 100.0;

/// The stored costs, or else fresh or usual ones. In any case the driver's graph code has been warmed up.
pub(crate) fn cached(context: &Context, cache: Option<&Path>, may_measure: bool) -> Result<LaunchCosts> {
    let stored = cache.and_then(|cache| {
        serde_json::from_slice::<LaunchCosts>(&std::fs::read(file(context, cache)).ok()?).ok()
    });
    let usual = (!may_measure).then_some(LaunchCosts::H100);
    let Some(costs) = stored.filter(LaunchCosts::is_plausible).or(usual) else {
        return fresh(context, cache);
    };
    let probe = Probe::new(context)?;
    probe.replays(&mut *probe.graph(4, 1, true)?, 1)?;
    Ok(costs)
}

pub(crate) fn fresh(context: &Context, cache: Option<&Path>) -> Result<LaunchCosts> {
    // Figures from a GPU that other processes were using would mislead every later run.
    let Some(costs) = Probe::new(context)?.measure()?.filter(LaunchCosts::is_plausible) else {
        graphlaunch_log::debug!("calibration gave no plausible costs, so those of an H100 are used");
        return Ok(LaunchCosts::H100);
    };
    if let Some(cache) = cache {
        // Without a cache the only loss is measuring again.
        let _ = store(&file(context, cache), &costs);
    }
    Ok(costs)
}

/// Host costs differ between machines that share a home directory, so the name has the host's.
fn file(context: &Context, cache: &Path) -> PathBuf {
    let profile = context.profile();
    let host = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
    let key = format!("{}-{}-{}", host.trim(), profile.name, profile.driver_version.unwrap_or_default());
    cache.join("calibration").join(key.replace(|c: char| !c.is_ascii_alphanumeric(), "-") + ".json")
}

fn store(path: &Path, costs: &LaunchCosts) -> std::io::Result<()> {
    let directory = path.parent().unwrap_or(path);
    std::fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(&serde_json::to_vec_pretty(costs)?)?;
    file.persist(path)?;
    Ok(())
}

struct Probe<'a> {
    context: &'a Context,
    /// A copy of one word: the least that a kernel can do and still have to make its writes visible.
    task: Task,
    _memory: Box<dyn Memory>,
}

fn microseconds(since: Instant) -> f64 {
    since.elapsed().as_secs_f64() * 1e6
}

/// The second smallest sample of each of a trial's figures, since other work can only make them larger.
fn typical<const N: usize>(mut trial: impl FnMut() -> Result<[f64; N]>) -> Result<[f64; N]> {
    let mut trials = (0..7).map(|_| trial()).collect::<Result<Vec<_>>>()?;
    Ok(std::array::from_fn(|figure| {
        trials.sort_by(|one, other| one[figure].total_cmp(&other[figure]));
        trials[1][figure]
    }))
}

impl<'a> Probe<'a> {
    fn new(context: &'a Context) -> Result<Self> {
        let memory = context.backend().allocate(8, Space::Device)?;
        let arguments = [memory.address(), memory.address() + 4, 1, 0].map(u64::to_le_bytes).concat();
        let launch = Launch::new(context.builtin(Builtin::Copy, 4).clone(), [1; 3], [32, 1, 1], arguments);
        Ok(Self { context, task: Task::new(Work::Launch(launch), "calibration"), _memory: memory })
    }

    fn graph(&self, nodes: usize, lanes: usize, relaxed: bool) -> Result<Box<dyn Graph>> {
        let relaxed = relaxed && self.context.profile().has_programmatic_launch();
        let kind = if relaxed { EdgeKind::RELAXED } else { EdgeKind::PLAIN };
        let edge =
            |position: usize| position.checked_sub(lanes).map(|from| Edge { from: NodeId::new(from), kind });
        let nodes: Vec<Node> =
            (0..nodes).map(|position| Node::new(self.task.clone(), edge(position))).collect();
        self.context.backend().instantiate(&nodes)
    }

    /// The host's time for `work`, and the time until the device has done it.
    fn time(&self, work: impl FnOnce() -> Result<()>) -> Result<[f64; 2]> {
        let start = Instant::now();
        work()?;
        let host = microseconds(start);
        self.context.stream().synchronize()?;
        Ok([host, microseconds(start)])
    }

    fn replay(&self, graph: &mut dyn Graph, count: usize) -> Result<()> {
        // SAFETY: the probe's kernel touches only the probe's memory, and every trial waits for it.
        (0..count).try_for_each(|_| unsafe { graph.replay(&**self.context.stream()) })
    }

    fn launch(&self, count: usize) -> Result<()> {
        // SAFETY: the probe's kernel touches only the probe's memory, and every trial waits for it.
        (0..count).try_for_each(|_| unsafe { self.context.stream().submit(&self.task) })
    }

    fn replays(&self, graph: &mut dyn Graph, count: usize) -> Result<[f64; 2]> {
        self.time(|| self.replay(graph, count))
    }

    /// Host and device time for one replay among many.
    fn steady(&self, nodes: usize, lanes: usize, relaxed: bool) -> Result<[f64; 2]> {
        let (mut graph, count) = (self.graph(nodes, lanes, relaxed)?, 1000 / nodes);
        Ok(typical(|| self.replays(&mut *graph, count))?.map(|time| time / count as f64))
    }

    /// Host time to build a line of `nodes` and launch it for the first time.
    fn creation(&self, nodes: usize) -> Result<f64> {
        let trial = || {
            let mut kept = None;
            self.time(|| self.replay(&mut **kept.insert(self.graph(nodes, 1, true)?), 1))
        };
        Ok(typical(trial)?[0])
    }

    /// The costs, unless launches are so slow that measuring would take minutes, as under a sanitizer.
    fn measure(&self) -> Result<Option<LaunchCosts>> {
        const FEW: usize = 8;
        const MANY: usize = 100;
        let slope = |few: f64, many: f64| (many - few) / (MANY - FEW) as f64;

        let [one_host, one_total] = typical(|| self.time(|| self.launch(1)))?;
        if one_total > SLOWEST_LAUNCH {
            return Ok(None);
        }
        let plain_node = slope(self.steady(FEW, 1, false)?[1], self.steady(MANY, 1, false)?[1]);
        let ([replay_launch, few], [_, many]) = (self.steady(FEW, 1, true)?, self.steady(MANY, 1, true)?);
        let relaxed_node = slope(few, many);
        let (create_few, create_many) = (self.creation(FEW)?, self.creation(MANY)?);
        let create_node = slope(create_few, create_many);

        // The device's own time per launch shows only when launches queue up behind other work.
        let mut line = self.graph(MANY, 1, true)?;
        let [_, backlog] = typical(|| self.replays(&mut *line, 15))?;
        let [_, piled] =
            typical(|| self.time(|| self.replay(&mut *line, 15).and_then(|()| self.launch(MANY))))?;
        let patch_all =
            |line: &mut dyn Graph| (0..MANY).try_for_each(|node| line.patch(NodeId::new(node), &self.task));
        let [patched, _] =
            typical(|| self.time(|| patch_all(&mut *line).and_then(|()| self.replay(&mut *line, 1))))?;

        let costs = LaunchCosts {
            plain_launch: typical(|| self.time(|| self.launch(MANY)))?[0] / MANY as f64,
            plain_kernel: (piled - backlog) / MANY as f64,
            node: plain_node,
            relaxed_node,
            replay_launch,
            branch_launch: (self.steady(40, 4, true)?[0] - replay_launch) / 3.0,
            replay_gap: few - relaxed_node * FEW as f64,
            create_graph: create_few - create_node * FEW as f64 - replay_launch,
            create_node,
            patch_node: (patched - replay_launch) / MANY as f64,
            latency: one_total - one_host - plain_node,
        };
        Ok(Some(costs.clamped()))
    }
}
