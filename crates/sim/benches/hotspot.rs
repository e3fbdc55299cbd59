//! The cost of the simulator on one core, with every check on: `cargo bench -p graphlaunch-sim`.

use std::error::Error;
use std::time::Instant;

use graphlaunch_runtime::backend::{
    Backend, Claim, Edge, EntityRef, Image, Launch, Node, NodeId, PitchedFill, Space, Task, Work,
};
use graphlaunch_sim::{Options, Simulator};

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/hotspot/hotspot.cu");

fn main() -> Result<(), Box<dyn Error>> {
    let text = std::fs::read_to_string(SOURCE)?;
    let request = graphlaunch_nvrtc::Request {
        name: "hotspot.cu".into(),
        text,
        architecture: 90,
        ..Default::default()
    };
    let compiled = graphlaunch_nvrtc::compile(&request)?;
    let line = seconds_a_step(&compiled, 512, 20, false)?;
    println!("Hotspot 512, a line of nodes: {:.1} ns a thread a step", line * 1e9 / (512.0 * 512.0));
    let branched = seconds_a_step(&compiled, 512, 20, true)?;
    println!(
        "Hotspot 512, with races and temporaries tracked: {:.1} ns a thread a step",
        branched * 1e9 / (512.0 * 512.0)
    );
    println!("Hotspot 4, one warp: {:.2} µs a launch", seconds_a_step(&compiled, 4, 10_000, false)? * 1e6);
    Ok(())
}

/// The best of five replays. With `track_all`, an unordered node and a temporary turn on the dearest checks.
fn seconds_a_step(
    compiled: &graphlaunch_nvrtc::Compiled,
    n: u32,
    steps: usize,
    track_all: bool,
) -> Result<f64, Box<dyn Error>> {
    let simulator = Simulator::new(Options { threads: Some(1), ..Options::default() });
    let function =
        simulator.load("hotspot.cu", Image::Ptx(&compiled.ptx))?.function(&compiled.kernels[0].symbol)?;
    let cells = (n * n) as usize;
    let buffers =
        (0..4).map(|_| simulator.allocate(4 * cells, Space::Device)).collect::<Result<Vec<_>, _>>()?;
    let [temp, next, power, apart] = [0, 1, 2, 3].map(|index| buffers[index].address());
    let task = |work, claims| Task { work, label: "step".into(), claims };
    let fill = |to, value: f32| {
        task(Work::Fill(PitchedFill::contiguous(to, value.to_bits(), 4, cells as u64)), None)
    };
    let step = |index: usize| {
        let (from, to) = if index.is_multiple_of(2) { (temp, next) } else { (next, temp) };
        let mut arguments = [from, power, to].map(u64::to_le_bytes).concat();
        arguments.extend(n.to_le_bytes());
        arguments.extend([0.3f32, 0.1, 0.01, 80.0].map(f32::to_le_bytes).concat());
        let side = n.min(16);
        let launch = Launch {
            attributes: Default::default(),
            moves: None,
            function: function.clone(),
            grid: [n / side, n / side, 1],
            block: [side, side, 1],
            shared: 0,
            arguments,
        };
        let claims = [from, power, to]
            .map(|start| Claim { range: start..start + 4 * cells as u64, writes: start == to });
        let after = index.checked_sub(1).map(|from| Edge::plain(NodeId::new(from)));
        Node {
            parent: None,
            task: task(Work::Launch(launch), Some(claims.into())),
            after: after.into_iter().collect(),
        }
    };
    let mut nodes: Vec<Node> = (0..steps).map(step).collect();
    if track_all {
        buffers[..2].iter().for_each(|buffer| buffer.forget());
        nodes.push(Node { parent: None, task: fill(apart, 0.0), after: Vec::new() });
    }
    let (mut graph, stream) = (simulator.instantiate(&nodes)?, simulator.stream()?);
    let mut best = f64::INFINITY;
    for _ in 0..5 {
        // SAFETY: the buffers outlive the work, which is done when the calls return.
        unsafe {
            stream.submit(&fill(temp, 320.0))?;
            let start = Instant::now();
            graph.replay(&*stream)?;
            best = best.min(start.elapsed().as_secs_f64() / steps as f64);
        }
    }
    Ok(best)
}
