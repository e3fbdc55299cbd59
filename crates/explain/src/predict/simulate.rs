//! The time of a pass for each way of launching it.

use graphlaunch_model::LaunchCosts;

use super::measure::{Leg, Loop, Sample};
use super::median;

/// Up to this length, a kernel may run differently in a graph, where caches stay warm.
const SHORT_KERNEL: f64 = 4.0;
/// How much later than a plain kernel a graph's first node starts on an idle GPU. It differs so much between
/// drivers that its doubt is this many times that of the device's other times.
const GRAPH_START: f64 = 2.0;
const GRAPH_START_DOUBT: f64 = 10.0;
/// The host's time for a launch or a wait that `accelerate` only holds, the CUDA runtime's part included.
const HOLD: f64 = 0.5;
/// About how many launches `accelerate` holds before it sends them.
const HELD_LAUNCHES: f64 = 64.0;

#[derive(Clone, Copy)]
pub enum Way {
    Plain,
    /// As graphs of so many nodes, which also replace the host's code between the launches.
    Graphs {
        nodes: f64,
    },
    /// Under `accelerate`, where all of the host's code still runs.
    Held {
        skip_waits: bool,
        patched: bool,
        relaxed: bool,
    },
}

/// By what shares the host and the graph's nodes are slower than the trace suggests.
#[derive(Clone, Copy)]
pub struct Errors {
    pub host: f64,
    pub device: f64,
}

impl Errors {
    pub const NONE: Self = Self { host: 0.0, device: 0.0 };
}

/// What a leg takes in one way of launching.
struct Cost {
    host: f64,
    device: f64,
    /// The host's time before the device can start.
    lead: f64,
    /// The device's time that is left, at least, once the host has launched everything.
    tail: f64,
}

#[derive(Default)]
struct Clocks {
    host: f64,
    device: f64,
    /// How long the device has worked.
    busy: f64,
}

impl Clocks {
    fn launch(&mut self, cost: &Cost) {
        let start = self.device.max(self.host + cost.lead);
        self.host += cost.host;
        self.busy += cost.device;
        self.device = (start + cost.device).max(self.host + cost.tail);
    }

    fn wait(&mut self, leg: &Leg) {
        self.host = self.host.max(self.device - leg.unawaited);
    }
}

pub fn time_of_pass(found: &Loop, model: &LaunchCosts, way: Way, errors: Errors) -> f64 {
    median(found.samples.iter().map(|sample| {
        if found.is_cut {
            return time_of_legs(sample, model, way, errors) / sample.passes;
        }
        // The host and the device work side by side, and the slower sets the pace.
        let cost = cost(&sample.legs[0], model, way, errors, true);
        cost.host.max(cost.device)
    }))
}

fn time_of_legs(sample: &Sample, model: &LaunchCosts, way: Way, errors: Errors) -> f64 {
    let (mut traced, mut clocks) = (Clocks::default(), Clocks::default());
    let skips_waits = matches!(way, Way::Held { skip_waits: true, .. });
    for leg in &sample.legs {
        // What the GPU's work does not explain of a wait is its latency, a read-back, and the host's code around them.
        traced.launch(&cost(leg, model, Way::Plain, Errors::NONE, false));
        let resumed = traced.host + leg.after;
        if leg.ends_in_wait {
            traced.wait(leg);
        }
        let rest = (resumed - traced.host).max(0.0);
        traced.host += rest;

        clocks.launch(&cost(leg, model, way, errors, skips_waits));
        if skips_waits {
            clocks.host += leg.own_work + HOLD;
            continue;
        }
        if leg.ends_in_wait {
            clocks.wait(leg);
        }
        clocks.host += rest;
    }
    // What is still queued overlaps the passes that follow.
    clocks.host.max(clocks.busy)
}

/// With `goes_on`, the next leg follows at once, so a graph can hold launches of both.
fn cost(leg: &Leg, model: &LaunchCosts, way: Way, errors: Errors, goes_on: bool) -> Cost {
    // Long kernels take as long either way, and so does a host that waits for them: only overheads are in doubt.
    let as_nodes = |node: f64| {
        let time = leg.work + leg.in_line * node;
        time + errors.device * time.min(SHORT_KERNEL * leg.in_line)
    };
    let start = model.plain_launch + GRAPH_START * (1.0 + GRAPH_START_DOUBT * errors.device);
    let replays = |nodes: f64| if goes_on { leg.launches / nodes } else { (leg.launches / nodes).ceil() };
    match way {
        Way::Plain => {
            let overhead = (leg.host - leg.work).max(leg.launches * model.plain_launch).min(leg.host);
            let (host, device) =
                (leg.host + errors.host * overhead, leg.work + leg.in_line * model.plain_kernel);
            Cost { host, device, lead: host / leg.launches, tail: device / leg.launches }
        }
        Way::Graphs { nodes } => {
            let replays = if goes_on { replays(nodes) } else { 1.0 };
            let device = as_nodes(model.node) + replays * model.replay_gap;
            Cost { host: replays * model.replay_launch, device, lead: start, tail: 0.0 }
        }
        Way::Held { patched, relaxed, .. } => {
            let replays = replays(HELD_LAUNCHES);
            let each = HOLD + if patched { model.patch_node } else { 0.0 };
            let host = leg.own_code + leg.launches * each + replays * model.replay_launch;
            let device =
                as_nodes(if relaxed { model.relaxed_node } else { model.node }) + replays * model.replay_gap;
            let parts = replays.max(1.0);
            Cost { host, device, lead: host / parts - model.replay_launch + start, tail: device / parts }
        }
    }
}
