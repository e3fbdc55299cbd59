//! What launching costs, and how long a run takes as a result.
//!
//! This follows the kernel-batching model of Ekelund, Markidis and Peng (arXiv 2501.09398): creating a graph is
//! linear in its nodes, and each replay adds a gap. It also tracks the host's and the device's time separately,
//! since either can be the one that is waited for. All times are microseconds.

/// Our own host time to work out a node's edges and arguments, for each of its operands. Calibration
/// sees only the driver's share of creation.
const CREATE_OPERAND: f64 = 0.85;

/// The measured overheads of one device and its host.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct LaunchCosts {
    /// Host time to launch one kernel.
    pub plain_launch: f64,
    /// Device time for an empty kernel in a stream that is full.
    pub plain_kernel: f64,
    /// Device time for an empty kernel behind a plain edge.
    pub node: f64,
    /// Device time for an empty kernel behind a relaxed edge.
    pub relaxed_node: f64,
    /// Host time to replay a graph that is one line.
    pub replay_launch: f64,
    /// Further host time to replay, for each further branch.
    pub branch_launch: f64,
    /// Device time lost between two replays.
    pub replay_gap: f64,
    /// Host time to create and upload a graph, apart from its nodes.
    pub create_graph: f64,
    /// Host time to create and upload one node.
    pub create_node: f64,
    /// Host time to change one node's arguments.
    pub patch_node: f64,
    /// Time for a launch to reach the device and its end to reach the host.
    pub latency: f64,
}

impl LaunchCosts {
    /// Round figures for an H100, with which the simulator makes a GPU's decisions.
    pub const H100: Self = Self {
        plain_launch: 3.0,
        plain_kernel: 1.4,
        node: 1.0,
        relaxed_node: 0.7,
        replay_launch: 2.0,
        branch_launch: 1.5,
        replay_gap: 1.1,
        create_graph: 15.0,
        create_node: 3.5,
        patch_node: 0.4,
        latency: 5.0,
    };

    /// The costs with each brought into a plausible range. Noise can make a difference of two
    /// measurements negative.
    #[must_use]
    pub fn clamped(mut self) -> Self {
        let Self {
            plain_launch,
            plain_kernel,
            node,
            relaxed_node,
            replay_launch,
            branch_launch,
            replay_gap,
            create_graph,
            create_node,
            patch_node,
            latency,
        } = &mut self;
        for cost in [
            plain_launch,
            plain_kernel,
            node,
            relaxed_node,
            replay_launch,
            branch_launch,
            replay_gap,
            create_graph,
            create_node,
            patch_node,
            latency,
        ] {
            *cost = cost.clamp(0.05, 1e4);
        }
        self
    }

    /// Whether these can be the costs of a GPU that nothing else was using. Sharing a GPU adds whole time
    /// slices to the device's figures at random, which also distorts their ratios.
    pub fn is_plausible(&self) -> bool {
        let in_proportion =
            |cost: f64, least: f64, most: f64| (least * self.node..=most * self.node).contains(&cost);
        self.clone().clamped() == *self
            && (0.2..=6.0).contains(&self.node)
            && in_proportion(self.relaxed_node, 0.4, 1.15)
            && in_proportion(self.replay_gap, 0.2, 8.0)
            && in_proportion(self.plain_kernel, 0.5, 8.0)
            && self.latency < 100.0
    }

    /// The least device time for a pass: that of empty kernels.
    pub fn least_pass_time(&self, shape: &PassShape) -> f64 {
        // The device starts the kernels of several branches only about four times as fast as one's.
        self.node_time(shape) * (shape.depth as f64).max(shape.nodes as f64 / 4.0)
    }

    fn node_time(&self, shape: &PassShape) -> f64 {
        if shape.relaxed { self.relaxed_node } else { self.node }
    }

    /// Host time to create a graph of `size` passes.
    pub fn creation(&self, shape: &PassShape, size: u64) -> f64 {
        self.create_graph * (1.0 + 0.5 * (shape.lanes - 1) as f64)
            + (self.create_node * shape.nodes as f64 + CREATE_OPERAND * shape.operands as f64) * size as f64
    }

    /// Host and device time for one replay of `size` passes that each take `pass_time`.
    pub fn replay(&self, shape: &PassShape, size: u64, pass_time: f64) -> (f64, f64) {
        let branches = (shape.lanes - 1) as f64;
        let host =
            self.replay_launch + self.branch_launch * branches + self.patch_node * shape.patches(size) as f64;
        (host, self.replay_gap * (1.0 + 0.5 * branches) + pass_time * size as f64)
    }
}

/// What the model needs to know about one pass of a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PassShape {
    /// The number of nodes, at least 1.
    pub nodes: u64,
    /// The buffers and views that the nodes are given, each counted for every node.
    pub operands: u64,
    /// The nodes on the longest path.
    pub depth: u64,
    /// The number of branches, at least 1.
    pub lanes: u64,
    /// The nodes that use a loop index, and so change on every replay.
    pub indexed: u64,
    /// The number of passes after which swapped buffers are back in their own memory.
    pub period: u64,
    /// Whether most edges are relaxed.
    pub relaxed: bool,
}

impl PassShape {
    fn patches(&self, size: u64) -> u64 {
        size * if size.is_multiple_of(self.period) { self.indexed } else { self.nodes }
    }
}

/// How to run some passes: graphs first, in this order, then plain launches.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batching {
    /// For each graph, the passes in it and how often it is replayed.
    pub batches: Vec<(u64, u64)>,
    /// The passes left over.
    pub plain: u64,
}

/// When the host and the device will be done with the work so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timeline {
    host: f64,
    device: f64,
}

impl Timeline {
    /// Adds `batching`, creating each graph whose size is not `built`.
    pub fn add(
        &mut self,
        costs: &LaunchCosts,
        shape: &PassShape,
        batching: &Batching,
        pass_time: f64,
        built: impl Fn(u64) -> bool,
    ) {
        for &(size, replays) in &batching.batches {
            if !built(size) {
                self.host += costs.creation(shape, size);
            }
            self.launch(costs.replay(shape, size, pass_time), replays);
        }
        let in_line = (pass_time / shape.nodes as f64).max(costs.node_time(shape));
        let kernel = in_line + (costs.plain_kernel - costs.node_time(shape)).max(0.0);
        self.launch((costs.plain_launch, kernel), batching.plain.saturating_mul(shape.nodes));
    }

    fn launch(&mut self, (host, device): (f64, f64), count: u64) {
        if count > 0 {
            let first_starts = self.device.max(self.host + host);
            self.host += host * count as f64;
            self.device = (first_starts + device * count as f64).max(self.host + device);
        }
    }

    /// The time until the host knows that all is done.
    pub fn total(&self, costs: &LaunchCosts) -> f64 {
        self.device + costs.latency
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_costs_of_a_shared_gpu_are_not_plausible() {
        assert!(LaunchCosts::H100.is_plausible());
        assert!(!LaunchCosts { latency: 2000.0, ..LaunchCosts::H100 }.is_plausible());
        assert!(!LaunchCosts { replay_gap: 19.0, ..LaunchCosts::H100 }.is_plausible());
        assert!(!LaunchCosts { relaxed_node: 0.05, ..LaunchCosts::H100 }.is_plausible());
    }
}
