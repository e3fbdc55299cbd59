//! A kernel's twins must round as the kernel does, though the assembler may contract any `a * b + c` in each.

use graphlaunch::{Device, Graph, Kernel, Mode, Options, Result};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{assert_mentions, is_simulated, load};

const CELLS: usize = 512;

/// Writes kernels of sums and products over loads, with loops and branches.
struct Writer {
    random: ChaCha8Rng,
    uses_ldg: bool,
    /// The values so far that are in scope.
    values: Vec<String>,
}

impl Writer {
    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.random.random_range(0..choices.len())]
    }

    fn operand(&mut self) -> String {
        if self.random.random_bool(0.4) {
            return self.values[self.random.random_range(0..self.values.len())].clone();
        }
        let address =
            format!("{} + {}", self.pick(&["x", "y"]), self.pick(&["0", "1", "i", "i", "i + 1", "n - i"]));
        if self.uses_ldg && self.random.random_bool(0.7) {
            format!("__ldg({address})")
        } else {
            format!("*({address})")
        }
    }

    fn expression(&mut self, depth: u32) -> String {
        if depth == 0 {
            return self.operand();
        }
        let depths = [depth - 1, self.random.random_range(0..depth)];
        let [left, right] = depths.map(|depth| self.expression(depth));
        match self.random.random_range(0..13) {
            0 => format!("({left} > c ? {right} : {})", self.operand()),
            1 => format!("({left} / (2 + {}))", self.operand()),
            12 => format!("({left} * sin({right}))"),
            2..7 => format!("({left} * {right})"),
            7..9 => format!("({left} + {right})"),
            _ => format!("({left} - {right})"),
        }
    }

    /// Statements that end by changing `sum`. At depth 0 they have no loop, branch or store.
    fn block(&mut self, depth: u32) -> String {
        let (outer, mut text) = (self.values.len(), String::new());
        for _ in 0..self.random.random_range(1..4) {
            let (size, name) = (self.random.random_range(1..4), format!("v{}", self.values.len()));
            text += &format!("const real {name} = {};\n", self.expression(size));
            self.values.push(name.clone());
            text += &match self.random.random_range(0..8) {
                _ if depth == 0 => continue,
                0 => format!("for (int pass = 0; pass < n % 7; pass++) {{\n{}}}\n", self.block(depth - 1)),
                1 => format!("for (int i = threadIdx.x; i < n; i += 200) {{\n{}}}\n", self.block(depth - 1)),
                2 => format!("if ({name} > c) {{\n{}}}\n", self.block(depth - 1)),
                3 => format!("if (i % 3) {{\n{}}} else {{\n{}}}\n", self.block(depth - 1), self.block(0)),
                4 => format!("extra[thread] = {name};\n"),
                _ => continue,
            };
        }
        let last = self.values[self.values.len() - 1].clone();
        text += &format!("sum = {last} + {} - sum * c;\n", self.expression(1));
        self.values.truncate(outer);
        text
    }
}

fn kernel_text(seed: u64, real: &str) -> String {
    let mut random = ChaCha8Rng::seed_from_u64(seed);
    let (uses_ldg, depth) = (random.random(), random.random_range(0..3));
    let mut writer = Writer { random, uses_ldg, values: vec!["c".into(), "sum".into()] };
    let (only, body) = (writer.pick(&["", "__restrict__"]), writer.block(depth));
    format!(
        "__global__ void k{seed}(const {real}* {only} x, const {real}* {only} y, {real}* {only} out,
             {real}* {only} extra, {real} c, int n) {{
         using real = {real};
         const int thread = blockIdx.x * blockDim.x + threadIdx.x, i = thread;
         if (i >= n) return;
         real sum = 0;
         {body}
         out[thread] = sum;
         }}\n"
    )
}

/// Whether the kernel has twins, and whether they all give its bits.
fn compare<T: graphlaunch::Element + From<f32>>(device: &Device, kernel: &Kernel) -> Result<(bool, bool)> {
    let mut random = ChaCha8Rng::seed_from_u64(0);
    let mut cells = || (0..=CELLS).map(|_| T::from(random.random_range(0.1..1.3))).collect::<Vec<_>>();
    let (x, y) = (device.upload(&cells())?, device.upload(&cells())?);
    let (out, extra, never) = (device.zeros::<T>(CELLS)?, device.zeros::<T>(CELLS)?, device.zeros::<i32>(1)?);
    let pass = |graph: &mut Graph, _| {
        let c = graphlaunch::Value::from(0.7);
        launch!(graph, kernel.threads(CELLS).block(128), (&x, &y, &out, &extra, c, CELLS - 1))
    };
    let (mut waiting, mut guarded) = (Graph::new(device), Graph::new(device));
    waiting.repeat(4, pass)?;
    guarded.repeat_until(4, &never, 1, pass)?;
    let run = |graph: &Graph, options: Options| {
        let mut executable = graph.compile_with(&options)?;
        executable.run()?;
        let is_relaxed = executable.report().to_string().contains("1 step can start behind relaxed edges");
        Ok::<_, graphlaunch::Error>((is_relaxed, [out.to_bytes()?, extra.to_bytes()?]))
    };
    let (_, plain) = run(&waiting, Options::new().mode(Mode::Plain))?;
    let (is_relaxed, waited) = run(&waiting, Options::new().batch(4))?;
    Ok((is_relaxed, waited == plain && run(&guarded, Options::new().batch(4))?.1 == plain))
}

#[test]
#[ignore = "needs a GPU"]
fn generated_kernels_keep_their_bits_behind_relaxed_edges_gpu() {
    let device = crate::support::gpu();
    let (modules, each) = if is_simulated(&device) { (2, 6) } else { (16, 15) };
    let seeds = |module: u64| module * each..(module + 1) * each;
    let real = |module: u64| if module % 4 == 1 { "double" } else { "float" };
    let loaded: Vec<_> = std::thread::scope(|scope| {
        let text = |module| seeds(module).map(|seed| kernel_text(seed, real(module))).collect::<String>();
        let device = &device;
        let threads: Vec<_> =
            (0..modules).map(text).map(|text| scope.spawn(move || load(device, &text))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    let (mut relaxed, mut differing) = (0, Vec::new());
    for (number, module) in (0..).zip(&loaded) {
        for seed in seeds(number) {
            let compare = if real(number) == "double" { compare::<f64> } else { compare::<f32> };
            let (is_relaxed, is_same) =
                compare(&device, &module.kernel(&format!("k{seed}")).unwrap()).unwrap();
            relaxed += u64::from(is_relaxed);
            differing.extend((!is_same).then_some((seed, real(number))));
        }
    }
    println!("{relaxed} of {} kernels have relaxed edges", modules * each);
    if let Some(&(seed, real)) = differing.first() {
        panic!("{} kernels differ: {differing:?}, such as\n{}", differing.len(), kernel_text(seed, real));
    }
    assert!(relaxed >= modules * each / 4, "only {relaxed} kernels have relaxed edges");
}

const INVARIANT_SUM: &str = "
    __global__ void spread(const float* x, float* out, float c, int n) {
        const float square = __ldg(x) * __ldg(x);
        for (int i = threadIdx.x; i < n; i += blockDim.x) out[i] = square + __ldg(x + 1) + c * c;
    }
    __global__ void curl(const float* __restrict__ x, float* __restrict__ out, float c, int n) {
        if (threadIdx.x < n) out[threadIdx.x] = x[0] * c - x[1] * x[1];
    }";

on_both_devices! {
    fn a_kernel_whose_twin_could_round_differently_keeps_plain_edges(device) {
        let (module, x, out) = (load(device, INVARIANT_SUM), device.upload(&[1.7f32, 1.396_639])?, device.zeros::<f32>(128)?);
        for (name, note) in [("spread", "`spread` keeps plain edges: a twin could round differently"), ("curl", "1 step can start")] {
            let (kernel, mut graph) = (module.kernel(name)?, Graph::new(device));
            graph.repeat(20, |g, _| launch!(g, kernel.grid(1).block(32), (&x, &out, 0.1f32, 128)))?;
            assert_mentions(graph.compile()?.report(), &[note]);
            assert_eq!(graph.check(&Options::new())?.verdict(), graphlaunch::Verdict::Same);
        }
    }
}
