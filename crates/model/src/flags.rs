//! Choosing how to run a loop that a flag ends.

use crate::LaunchCosts;

/// The passes that such a loop is taken to make, if its limit allows as many.
const EXPECTED_PASSES: u64 = 100;
/// A pass of a WHILE node costs about as much as this many nodes behind plain edges.
const WHILE_PASS_IN_NODES: f64 = 4.4;

/// Who decides to go on with such a loop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// A WHILE node.
    Device,
    /// The host, which replays blocks of passes and checks the flag one block behind.
    Host,
}

/// The best number of passes for a block under `driver`, and the microseconds that the loop then
/// loses: to the gaps between blocks, and to the passes past its end, which still start their kernels.
pub fn flag_loop_block(costs: &LaunchCosts, driver: Driver, nodes: u64, most_passes: u64) -> (u64, f64) {
    let (gap, surplus_blocks, ending) = match driver {
        Driver::Device => (WHILE_PASS_IN_NODES * costs.node, 0.5, 0.0),
        Driver::Host => (2.0 * costs.replay_gap, 1.5, costs.latency + costs.replay_launch),
    };
    let (passes, idle_pass) =
        (most_passes.clamp(1, EXPECTED_PASSES) as f64, nodes as f64 * costs.relaxed_node);
    let block = (passes * gap / (surplus_blocks * idle_pass)).sqrt().round().clamp(1.0, passes);
    (block as u64, passes / block * gap + surplus_blocks * block * idle_pass + ending)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_faster_driver_depends_on_the_costs() {
        let lost = |costs: &LaunchCosts, driver| flag_loop_block(costs, driver, 6, 1000).1;
        assert!(lost(&LaunchCosts::H100, Driver::Device) < lost(&LaunchCosts::H100, Driver::Host));
        let quick_host = LaunchCosts { replay_gap: 0.1, latency: 1.0, ..LaunchCosts::H100 };
        assert!(lost(&quick_host, Driver::Host) < lost(&quick_host, Driver::Device));
    }

    #[test]
    fn longer_passes_take_shorter_blocks() {
        let block = |nodes| flag_loop_block(&LaunchCosts::H100, Driver::Device, nodes, 1000).0;
        assert!(block(2) > block(20) && block(5000) == 1);
    }
}
