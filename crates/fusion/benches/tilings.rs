//! Times generated kernels on a GPU beside the model's predictions, as JSON lines.
//!
//!     cargo bench -p graphlaunch-fusion --bench tilings -- [SHAPES [WORKLOAD...]]
//!
//! Each workload is timed a step at a time, fused, and in the forms that `tile` offers. With SHAPES, so
//! are that many other tilings, each at several depths: the data that the model is fitted to.

#[path = "../tests/fusion/harness.rs"]
mod harness;
#[path = "../tests/fusion/workloads.rs"]
mod workloads;

use std::time::Instant;

use graphlaunch::{Device, Graph, Options};
use graphlaunch_fusion::{Boundary, Loop, Lowered, Rated, Tiling, fuse, tile};
use graphlaunch_ir::ScalarType;
use graphlaunch_model::DeviceProfile;
use harness::{Loaded, Memory, Program, compile};
use workloads::{chain, conjugate_gradients, fdtd, heat, iterated};

/// The repetitions in a graph, and the graphs in a timed run.
const BATCH: u64 = 48;
const BATCHES: u64 = 4;

type Workload = (&'static str, fn() -> Program);

const LIFE: &str = "int n = t(-1,-1) + t(-1,0) + t(-1,1) + t(0,-1) + t(0,1) + t(1,-1) + t(1,0) + t(1,1);
                    return n == 3 || (n == 2 && t);";
const WIDE: &str =
    "0.4 * t + 0.1 * (t(-1,0) + t(1,0) + t(0,-1) + t(0,1)) + 0.05 * (t(-2,0) + t(2,0) + t(0,-2) + t(0,2))";

const WORKLOADS: &[Workload] = &[
    ("heat-64", || heat(&[64, 64])),
    ("heat-256", || heat(&[256, 256])),
    ("heat-512", || heat(&[512, 512])),
    ("heat-1024", || heat(&[1024, 1024])),
    ("heat-2048", || heat(&[2048, 2048])),
    ("heat-8x64", || heat(&[8, 64, 64])),
    ("heat-8x512", || heat(&[8, 512, 512])),
    ("fdtd-25", || fdtd(25, 25, 10)),
    ("fdtd-64", || fdtd(64, 64, 64)),
    ("heat-1001", || heat(&[1001, 1001])),
    ("heat-128x128", || heat(&[128, 128, 128])),
    ("wide-700", || iterated(ScalarType::F64, &[700, 700], Boundary::Clamp, WIDE)),
    ("life-1024", || iterated(ScalarType::U8, &[1024, 1024], Boundary::Wrap, LIFE)),
    ("line-100000", || {
        iterated(ScalarType::F32, &[100_000], Boundary::Wrap, "0.5f * t + 0.25f * (t(-1) + t(1))")
    }),
    ("logistic-1000000", || iterated(ScalarType::F32, &[1_000_000], Boundary::Clamp, "3.7f * t * (1 - t)")),
    ("chain-32", || chain(1 << 20, 32)),
    ("gradients-64", || conjugate_gradients(64)),
    ("gradients-512", || conjugate_gradients(512)),
];

struct Bench<'a> {
    device: &'a Device,
    name: &'a str,
    program: Program,
    memory: Vec<Memory>,
}

fn main() -> graphlaunch::Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with("--")).collect();
    let shapes = arguments.first().map_or(0, |count| count.parse().expect("SHAPES is a count"));
    let device = Device::auto()?;
    let chosen =
        WORKLOADS.iter().filter(|(name, _)| arguments.len() < 2 || arguments.contains(&name.to_string()));
    for (name, make) in chosen {
        let program = make();
        let bench = Bench { device: &device, name, memory: program.allocate(&device), program };
        bench.usual();
        bench.others(shapes).into_iter().for_each(|tiling| bench.depths(tiling));
    }
    Ok(())
}

impl Bench<'_> {
    /// Prints `fields` and the least time of a few runs of what `record` records, which makes `passes`.
    fn time(&self, fields: &str, passes: u64, record: impl Fn(&mut Graph)) {
        let mut graph = Graph::new(self.device);
        let body = |graph: &mut Graph, _| {
            record(graph);
            Ok(())
        };
        graph.repeat(BATCH * BATCHES, body).unwrap();
        let mut executable = graph.compile_with(&Options::new().batch(BATCH).wait(true)).unwrap();
        let run = |_| {
            let start = Instant::now();
            executable.run().unwrap();
            start.elapsed().as_secs_f64() * 1e6
        };
        let microseconds = (0..4).map(run).fold(f64::MAX, f64::min) / (BATCH * BATCHES * passes) as f64;
        println!("{{\"workload\": \"{}\", {fields}, \"microseconds_a_pass\": {microseconds:.4}}}", self.name);
    }

    fn time_form(&self, fields: &str, module: &graphlaunch::Module, form: &Lowered) {
        let loaded = Loaded::new(self.device, module, form, &self.memory);
        let actions = form.interior.as_ref().unwrap_or(&form.actions);
        let predicted = form.predicted_microseconds_a_pass;
        let fields = format!("{fields}, \"summary\": \"{}\", \"predicted\": {predicted:.4}", form.summary);
        self.time(&fields, form.passes, |graph| loaded.record(graph, actions, 0).unwrap());
    }

    /// The forms that a user meets. The best of them is also compared with the steps one at a time.
    fn usual(&self) {
        let (program, profile) = (&self.program, DeviceProfile::simulator());
        let fused = fuse(&program.arrays, &program.steps, &profile).unwrap();
        let tiled = tile(&program.arrays, &program.steps, program.index, None, &profile).unwrap_or_default();
        let module = compile(self.device, program.singles().iter().chain([&fused]).chain(&tiled));
        let best = tiled.first().unwrap_or(&fused);
        let is_same = program.run(self.device, &module, best, 2)
            == program.run_plain(self.device, &module, 2 * best.passes);
        assert!(is_same, "{}: {} changes the result", self.name, best.summary);

        let singles = program.load_singles(self.device, &module, &self.memory);
        self.time("\"form\": \"single\"", 1, |graph| program.record_plain(graph, &self.memory, &singles, 0));
        self.time_form("\"form\": \"fused\"", &module, &fused);
        for (rank, form) in tiled.iter().enumerate() {
            self.time_form(&format!("\"form\": \"tiled\", \"rank\": {rank}"), &module, form);
        }
    }

    /// The best few tilings of each patch by the model, up to `count`.
    fn others(&self, count: usize) -> Vec<Tiling> {
        let (program, profile) = (&self.program, DeviceProfile::simulator());
        let Ok(tiled) = Loop::new(&program.arrays, &program.steps, program.index, &profile) else {
            return Vec::new();
        };
        let mut chosen: Vec<Rated> = Vec::new();
        for next in tiled.rate(None) {
            let is_akin = |known: &&Rated| known.tiling.cells == next.tiling.cells;
            let is_twin = |known: &Rated| {
                (known.demand.resident, known.demand.warps.ilog2())
                    == (next.demand.resident, next.demand.warps.ilog2())
                    && known.demand.words == next.demand.words
            };
            let akin = || chosen.iter().filter(is_akin);
            if chosen.len() < count && akin().count() < count.div_ceil(8) && !akin().any(is_twin) {
                chosen.push(next);
            }
        }
        chosen.iter().map(|rated| rated.tiling).collect()
    }

    /// A tiling at its own depth and at the others that its kernel can do.
    fn depths(&self, tiling: Tiling) {
        let (program, profile) = (&self.program, DeviceProfile::simulator());
        let tiled = Loop::new(&program.arrays, &program.steps, program.index, &profile).unwrap();
        let own = tiled.lower(&tiling).unwrap();
        let module = compile(self.device, [&own]);
        let mut depths = [2, 3, 4, 5, 6].map(|quarters| tiling.passes * quarters / 4).to_vec();
        depths.dedup();
        for tiling in depths.into_iter().map(|passes| Tiling { passes, ..tiling }) {
            let form = tiled.lower(&tiling).ok().filter(|form| form.kernels == own.kernels);
            let Some((form, demand)) = form.zip(tiled.demand(&tiling)) else { continue };
            let shape = format!("\"threads\": {:?}, \"cells\": {:?}", tiling.threads, tiling.cells);
            self.time_form(
                &format!("\"form\": \"swept\", {shape}, \"demand\": \"{demand:?}\""),
                &module,
                &form,
            );
        }
    }
}
