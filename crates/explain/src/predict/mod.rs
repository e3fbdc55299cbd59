//! Finds the loop among plain launches, and predicts what batching it into graphs would gain.
//!
//! `period` finds the loop, `measure` cuts it into legs at the host's waits and its own long work, and `simulate` follows
//! the host's and the device's clocks through those legs for each way of launching.

mod measure;
mod period;
mod simulate;

use graphlaunch_model::{Demand, LaunchCosts, PassShape, choose_batching};
use serde::Serialize;

use self::measure::Loop;
use self::simulate::{Errors, Way, time_of_pass};
use crate::timeline::Timeline;
use crate::trace::Work;
use crate::units::hundredths;

/// How far the host's and the device's times are trusted. The host's differ by this much between two runs.
const MEASURED_DOUBT: Errors = Errors { host: 0.2, device: 0.15 };
const ASSUMED_DOUBT: Errors = Errors { host: 0.35, device: 0.2 };
/// `accelerate` stands aside where it would lose, which costs a few percent at most. Two runs differ by more.
const STANDING_ASIDE: (f64, f64) = (0.9, 1.1);

#[derive(Clone, Debug, Serialize)]
pub struct Prediction {
    /// The kernels of one pass.
    pub sequence: Vec<String>,
    pub passes: usize,
    /// The passes to put in one graph.
    pub batch: u64,
    /// With graphs that replace the host's code between the launches.
    #[serde(flatten)]
    pub gain: Gain,
    pub accelerated: Accelerated,
    /// A pass as it runs now, untraced.
    #[serde(skip)]
    pub plain: f64,
    #[serde(skip)]
    pub batched: f64,
    #[serde(skip)]
    pub creation: f64,
    /// Whether the host waits for the GPU in the loop.
    #[serde(skip)]
    pub synchronizes: bool,
    /// The share of a pass that is the host's own long work.
    #[serde(skip)]
    pub own_work: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Gain {
    pub speedup: f64,
    pub speedup_low: f64,
    pub speedup_high: f64,
}

/// The gain of the unchanged program under `graphlaunch accelerate`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Accelerated {
    #[serde(flatten)]
    pub gain: Gain,
    pub skip_waits: bool,
}

/// The error says why there is no prediction.
pub fn predict(timeline: &Timeline<'_>) -> Result<Prediction, &'static str> {
    let plain =
        timeline.steady_kernels().map(|(_, work)| work).filter(|work| !work.in_graph && work.call.is_some());
    let mut launches: Vec<&Work> = plain.collect();
    if 2 * launches.len() < timeline.steady_kernels().count() {
        let are_in_graphs =
            timeline.steady_kernels().filter(|(_, work)| work.in_graph).count() > launches.len();
        return Err(if are_in_graphs {
            "most kernels run in graphs already"
        } else {
            "most kernels were launched before the trace began, or by calls that it lacks"
        });
    }
    // Streams run their kernels in any order, but the host launches them in one.
    launches.sort_by(|a, b| timeline.launch(a).start.total_cmp(&timeline.launch(b).start));
    let (period, stretch) = period::find_loop(&launches.iter().map(|work| work.name).collect::<Vec<_>>())
        .ok_or("no sequence of kernels repeats often enough to be a loop")?;
    let passes = stretch.len() / period;
    let launches = &launches[stretch][..passes * period];
    let found = Loop::measure(timeline, launches, period)?;

    let costs = &timeline.costs;
    let model = LaunchCosts {
        plain_launch: costs.plain_launch,
        plain_kernel: costs.plain_kernel,
        node: costs.node,
        relaxed_node: costs.node * LaunchCosts::H100.relaxed_node / LaunchCosts::H100.node,
        replay_launch: costs.replay_launch,
        replay_gap: costs.replay_gap,
        create_graph: costs.create_graph,
        create_node: costs.create_node,
        ..LaunchCosts::H100
    }
    .clamped();
    let nodes = period as u64;
    let shape =
        PassShape { nodes, operands: 0, depth: nodes, lanes: 1, indexed: 0, period: 1, relaxed: false };
    let batch = if found.is_cut {
        (found.launches_in_leg() / period as f64).max(1.0) as u64
    } else {
        let demand = Demand { passes: passes as u64, times: 1, same_count: true, built: &[] };
        let as_traced = LaunchCosts { plain_launch: found.host_time_of_launch(), ..model.clone() }.clamped();
        choose_batching(&as_traced, &shape, &demand).batches.iter().map(|(size, _)| *size).max().unwrap_or(1)
    };

    let doubt = if timeline.trace.calibration().is_some() { MEASURED_DOUBT } else { ASSUMED_DOUBT };
    let time = |way, errors| time_of_pass(&found, &model, way, errors);
    let gain = |ways: [Way; 3]| {
        let errors =
            [Errors::NONE, Errors { host: -doubt.host, ..doubt }, Errors { device: -doubt.device, ..doubt }];
        let [point, low, high] =
            [0, 1, 2].map(|at| time(Way::Plain, errors[at]) / time(ways[at], errors[at]));
        // A slower host also makes its waits longer, which can lessen the gain.
        [point, point.min(low).min(high), point.max(low).max(high)]
    };
    let graphs = Way::Graphs { nodes: (batch * nodes) as f64 };
    let synchronizes = found.synchronizes();
    let skip_waits = synchronizes && timeline.waits_are_needless(found.span);
    // Whether arguments change, and whether the kernels have PTX for relaxed edges, is not in a trace.
    let held = |patched, relaxed| Way::Held { skip_waits, patched, relaxed };
    let [point, low, high] = gain([held(false, false), held(true, false), held(false, true)]);
    let accelerated =
        [point.max(1.0), (low * STANDING_ASIDE.0).max(STANDING_ASIDE.0), high.max(STANDING_ASIDE.1)];
    let rounded = |gain: [f64; 3]| {
        let [speedup, speedup_low, speedup_high] = gain.map(hundredths);
        Gain { speedup, speedup_low, speedup_high }
    };
    let plain = time(Way::Plain, Errors::NONE);
    Ok(Prediction {
        sequence: launches[..period].iter().map(|work| timeline.trace.name(work.name).into()).collect(),
        passes,
        batch,
        gain: rounded(gain([graphs; 3])),
        accelerated: Accelerated { gain: rounded(accelerated), skip_waits },
        plain,
        batched: time(graphs, Errors::NONE),
        creation: model.creation(&shape, batch),
        synchronizes,
        own_work: found.own_work_in_pass() / plain,
    })
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values.get(values.len() / 2).copied().unwrap_or(0.0)
}
