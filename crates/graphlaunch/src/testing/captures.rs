//! Tests how captures are scheduled, on a back end that stands in for stream capture.

use graphlaunch_runtime::backend::{EntityRef, Launch, Task, Work};

use super::recorder::{Calls, Recorder};
use crate::{
    Buffer, CaptureScope, Device, Error, Graph, Kernel, Mode, Options, Result, Source, Stream, Uses, Value,
    Verdict,
};

const MIX: &str =
    "__global__ void mix(const int* from, int* to, int amount) { *to = (*from * 3 + amount) % 10007; }";

/// What `mix` makes of 1 with these amounts.
fn mixed(amounts: impl IntoIterator<Item = i32>) -> Vec<i32> {
    vec![amounts.into_iter().fold(1, |x, amount| (x * 3 + amount) % 10007)]
}

struct Bench {
    recorder: Recorder,
    device: Device,
    stream: Stream,
    mix: Kernel,
}

impl Bench {
    fn new() -> Result<Self> {
        let recorder = Recorder::default();
        let device = super::device_with(recorder.clone());
        let mix = device.load(Source::cuda("mix.cu", MIX))?.kernel("mix")?;
        Ok(Self { recorder, stream: device.stream()?, device, mix })
    }

    /// Buffers that each hold a 1, and an empty graph.
    fn start<const N: usize>(&self) -> ([Buffer<i32>; N], Graph) {
        (std::array::from_fn(|_| self.device.upload(&[1]).unwrap()), Graph::new(&self.device))
    }

    /// Records `mix` as captured code, whose addresses and amount `arguments` gives.
    fn capture_with(
        &self,
        graph: &mut Graph,
        uses: Uses,
        mut arguments: impl FnMut(&CaptureScope<'_>) -> Result<(u64, u64, i64)> + Send + 'static,
    ) -> Result<()> {
        let function = self.mix.code.loaded.function.clone();
        let code = move |scope: &CaptureScope<'_>| {
            let (from, to, amount) = arguments(scope)?;
            let bytes = [&from.to_le_bytes()[..], &to.to_le_bytes(), &amount.to_le_bytes()[..4]].concat();
            let work = Work::Launch(Launch::new(function.clone(), [1; 3], [1; 3], bytes));
            // SAFETY: the simulator checks every access.
            unsafe { scope.stream().inner().submit(&Task { work, label: "mix".into(), claims: None }) }
                .map_err(Error::backend)
        };
        // SAFETY: the simulator checks every access.
        unsafe { graph.capture(&self.stream, uses, code) }
    }

    /// The same, as code that declares all that it uses and asks its scope for it.
    fn capture(
        &self,
        graph: &mut Graph,
        [from, to]: [&Buffer<i32>; 2],
        amount: impl Into<Value>,
    ) -> Result<()> {
        let (from, to, amount) = (from.clone(), to.clone(), amount.into());
        self.capture_with(graph, Uses::new().reads(&from).writes(&to).value(amount.clone()), move |scope| {
            Ok((scope.address(&from)?, scope.address(&to)?, scope.integer(amount.clone())?))
        })
    }

    /// Records `mix` on `x` as an ordinary step.
    fn launch(&self, graph: &mut Graph, x: &Buffer<i32>, amount: impl Into<Value>) -> Result<()> {
        // SAFETY: the kernel touches one element.
        unsafe { graph.launch(self.mix.grid(1).block(1), (x, x, amount.into())) }
    }

    fn run(&self, graph: &Graph, options: &Options) -> Result<Calls> {
        graph.compile_with(options)?.run()?;
        Ok(self.recorder.take_calls())
    }

    /// For each node of the last graph, those that it follows directly.
    fn edges(&self) -> Vec<Vec<usize>> {
        let nodes = self.recorder.last_graph();
        nodes.iter().map(|node| node.after.iter().rev().map(|edge| edge.from.index()).collect()).collect()
    }
}

#[test]
fn a_loop_of_captures_is_batched() -> Result<()> {
    let bench = Bench::new()?;
    let ([x], mut graph) = bench.start();
    graph.repeat(2000, |g, _| bench.capture(g, [&x, &x], 5))?;

    let plain = bench.run(&graph, &Options::new().mode(Mode::Plain))?;
    assert_eq!(plain, Calls { plain: 2000, ..Calls::default() });
    let fixed = bench.run(&graph, &Options::new().batch(10))?;
    assert_eq!(fixed, Calls { trials: 1, captures: 10, built: 1, replays: 200, ..Calls::default() });
    let modelled = bench.run(&graph, &Options::new())?;
    assert!(modelled.captures + modelled.plain + modelled.replays < 500, "{modelled:?}");
    assert_eq!(x.to_vec()?, mixed([5; 6000]));
    Ok(())
}

#[test]
fn a_swap_renames_the_addresses_that_a_capture_is_given() -> Result<()> {
    let bench = Bench::new()?;
    for (batch, passes) in [1, 2, 3, 5].into_iter().flat_map(|batch| [0, 1, 12, 13].map(|n| (batch, n))) {
        let ([x, y], mut graph) = bench.start();
        graph.repeat(passes, |g, _| bench.capture(g, [&x, &y], 5).and_then(|()| g.swap(&x, &y)))?;
        let calls = bench.run(&graph, &Options::new().batch(batch))?;
        assert_eq!(x.to_vec()?, mixed(vec![5; passes]), "{passes} passes in batches of {batch}");
        assert_eq!(y.to_vec()?, mixed(vec![5; passes.saturating_sub(1)]));
        if (batch, passes) == (2, 12) {
            assert_eq!((calls.captures, calls.updates, bench.edges().len()), (2, 0, 2));
        }
    }
    Ok(())
}

#[test]
fn the_error_of_captured_code_is_the_source() -> Result<()> {
    let bench = Bench::new()?;
    let ([x], mut graph) = bench.start();
    graph.repeat(4, |g, _| {
        bench.capture_with(g, Uses::new().writes(&x), |_| Err(Error::other(std::fmt::Error)))
    })?;
    for options in [Options::new().mode(Mode::Plain), Options::new().batch(1), Options::new().wait(true)] {
        let error = bench.run(&graph, &options).unwrap_err();
        assert!(
            std::error::Error::source(&error).is_some_and(|source| source.is::<std::fmt::Error>()),
            "{error}"
        );
    }
    Ok(())
}

#[test]
fn code_that_ignores_a_swap_is_refused() -> Result<()> {
    let bench = Bench::new()?;
    let ([x, y], mut graph) = bench.start();
    let address = x.address()?;
    graph.repeat(4, |g, _| {
        bench.capture_with(g, Uses::new().writes(&x), move |_| Ok((address, address, 5)))?;
        g.swap(&x, &y)
    })?;
    for options in [Options::new().mode(Mode::Plain), Options::new().batch(1), Options::new().wait(true)] {
        let error = bench.run(&graph, &options).unwrap_err().to_string();
        assert!(error.contains("did not ask its scope"), "{error}");
    }
    Ok(())
}

#[test]
fn a_value_that_alternates_is_not_captured_again() -> Result<()> {
    let bench = Bench::new()?;
    for options in [Options::new(), Options::new().mode(Mode::Graph), Options::new().batch(4)] {
        let ([x], mut graph) = bench.start();
        graph.repeat(2001, |g, step| bench.capture(g, [&x, &x], step % 2))?;
        let calls = bench.run(&graph, &options)?;
        assert!(calls.updates == 0 && calls.replays > calls.built, "{calls:?}");
        assert_eq!(x.to_vec()?, mixed((0..2001).map(|step| step % 2)));
    }
    Ok(())
}

#[test]
fn a_value_that_counts_is_captured_again_into_the_same_graph() -> Result<()> {
    let bench = Bench::new()?;
    let ([x], mut graph) = bench.start();
    graph.repeat(20, |g, step| bench.capture(g, [&x, &x], step).and_then(|()| bench.launch(g, &x, step)))?;
    let calls = bench.run(&graph, &Options::new().batch(5))?;
    assert_eq!(calls, Calls { trials: 1, captures: 20, plain: 0, built: 1, updates: 3, replays: 4 });
    assert_eq!(x.to_vec()?, mixed((0..20).flat_map(|step| [step; 2])));
    Ok(())
}

#[test]
fn only_a_change_that_a_capture_declared_captures_it_again() -> Result<()> {
    let bench = Bench::new()?;
    let ([x, other], mut graph) = bench.start();
    let (captured, launched) = (graph.parameter("captured", 1)?, graph.parameter("launched", 2)?);
    bench.capture(&mut graph, [&x, &x], captured)?;
    bench.launch(&mut graph, &x, launched)?;
    let mut executable = graph.compile_with(&Options::new().batch(1))?;
    for (name, value, captures) in
        [("captured", 1, 1), ("launched", 3, 0), ("captured", 4, 1), ("captured", 4, 0)]
    {
        executable.set(name, value)?;
        executable.run()?;
        assert_eq!(bench.recorder.take_calls().captures, captures, "{name} = {value}");
    }
    // SAFETY: both buffers have one element.
    unsafe { executable.rebind(&x, &other) }?;
    executable.run()?;
    assert_eq!(
        bench.recorder.take_calls(),
        Calls { captures: 1, updates: 1, replays: 1, ..Calls::default() }
    );
    assert_eq!((x.to_vec()?, other.to_vec()?), (mixed([1, 2, 1, 3, 4, 3, 4, 3]), mixed([4, 3])));
    Ok(())
}

#[test]
fn captures_keep_their_order_and_run_beside_independent_steps() -> Result<()> {
    let bench = Bench::new()?;
    let ([x, y, z], mut graph) = bench.start();
    bench.capture(&mut graph, [&x, &x], 1)?;
    bench.launch(&mut graph, &z, 2)?;
    bench.capture(&mut graph, [&y, &y], 3)?;
    bench.launch(&mut graph, &x, 4)?;
    bench.capture(&mut graph, [&z, &y], 5)?;
    bench.run(&graph, &Options::new().batch(1))?;
    assert_eq!(bench.edges(), [vec![], vec![], vec![0], vec![0], vec![1, 2]]);
    assert_eq!((x.to_vec()?, y.to_vec()?), (mixed([1, 4]), mixed([2, 5])));
    Ok(())
}

#[test]
fn unknown_effects_order_everything() -> Result<()> {
    let bench = Bench::new()?;
    let ([x, y], mut graph) = bench.start();
    let both = |g: &mut Graph| [&x, &y].into_iter().try_for_each(|buffer| bench.launch(g, buffer, 1));
    let address = x.address()?;
    both(&mut graph)?;
    bench.capture_with(&mut graph, Uses::unknown(), move |_| Ok((address, address, 2)))?;
    both(&mut graph)?;
    bench.run(&graph, &Options::new().batch(1))?;
    assert_eq!(bench.edges(), [vec![], vec![], vec![0, 1], vec![2], vec![2]]);
    assert_eq!(x.to_vec()?, mixed([1, 2, 1]));
    assert!(graph.compile()?.report().to_string().contains("is ordered against everything"));
    Ok(())
}

#[test]
fn unknown_effects_find_swapped_buffers_in_their_own_memory() -> Result<()> {
    let bench = Bench::new()?;
    let ([x, y], mut graph) = bench.start();
    let (from, to) = (x.address()?, y.address()?);
    graph.repeat(13, |g, _| {
        bench.capture_with(g, Uses::unknown(), move |_| Ok((from, to, 5))).and_then(|()| g.swap(&x, &y))
    })?;
    assert_eq!(bench.run(&graph, &Options::new().batch(3))?.updates, 0);
    assert_eq!(x.to_vec()?, mixed([5; 13]));
    Ok(())
}

#[test]
fn the_host_tests_the_flag_of_a_loop_with_a_capture_and_says_why() -> Result<()> {
    let bench = Bench::new()?;
    let ([x, done], mut graph) = bench.start();
    graph.repeat_until(1000, &done, 4, |g, step| {
        bench.capture(g, [&x, &x], 5).and_then(|()| g.fill(step / 9, &done))
    })?;
    let mut executable = graph.compile_with(&Options::new().wait(true))?;
    executable.run()?;
    let stats = &executable.loops()?[0];
    assert_eq!((stats.passes(), stats.stopped(), x.to_vec()?), (12, true, mixed([5; 12])));
    let report = executable.report().to_string();
    assert!(report.contains("waits for the host: it holds the capture at"), "{report}");
    Ok(())
}

#[test]
fn lockstep_makes_only_the_graph_that_it_is_told_to() -> Result<()> {
    let bench = Bench::new()?;
    let ([x], mut graph) = bench.start();
    graph.lockstep(10);
    graph.repeat(49, |g, _| bench.capture(g, [&x, &x], 5))?;
    let mut executable = graph.compile_with(&Options::new().batch(7))?;
    assert_eq!(bench.recorder.take_calls(), Calls::default());

    // However often it runs, the remainder never earns a graph.
    let each_run = Calls { plain: 9, replays: 4, ..Calls::default() };
    for run in 0..40 {
        executable.run()?;
        let expected = if run == 0 { Calls { captures: 10, built: 1, ..each_run } } else { each_run };
        assert_eq!(bench.recorder.take_calls(), expected);
    }
    assert_eq!(x.to_vec()?, mixed([5; 40 * 49]));
    Ok(())
}

#[test]
fn the_check_names_a_frozen_argument() -> Result<()> {
    let bench = Bench::new()?;
    let ([x], mut graph) = bench.start();
    let (address, mut calls) = (x.address()?, 0);
    graph.repeat(10, |g, _| {
        bench.capture_with(g, Uses::new().writes(&x), move |_| {
            calls += 1;
            Ok((address, address, calls))
        })
    })?;
    let check = graph.check(&Options::new())?;
    assert_eq!(check.verdict(), Verdict::Frozen);
    assert!(check.to_string().contains("argument 3 of `captured` was 0x1"), "{check}");
    assert_eq!(x.to_vec()?, [1]);
    Ok(())
}

#[test]
fn an_evicted_key_leaves_nothing_of_its_code_or_buffers_to_the_next() -> Result<()> {
    use rand::{Rng, SeedableRng};

    let (bench, mut random) = (Bench::new()?, rand_chacha::ChaCha8Rng::seed_from_u64(0));
    let (buffers, _) = bench.start::<2>();
    let (mut cache, mut amounts) =
        (crate::Cache::new(&bench.device, 3, Options::new()), [Vec::new(), Vec::new()]);
    let held = std::sync::Arc::new(());
    for _ in 0..500 {
        let key: i32 = random.random_range(0..12);
        let (which, held) = (usize::from(key > 8), held.clone());
        let (x, address) = (&buffers[which], buffers[which].address()?);
        let arguments = move |_: &CaptureScope<'_>| Ok((address, address, key.into()));
        let executable =
            cache.get(key, |g| bench.capture_with(g, Uses::new().writes(x).keeps(held), arguments))?;
        executable.enqueue(&bench.stream)?;
        amounts[which].push(key);
    }
    assert_eq!([buffers[0].to_vec()?, buffers[1].to_vec()?], amounts.map(mixed));
    drop(cache);
    assert_eq!(std::sync::Arc::strong_count(&held), 1);
    Ok(())
}
