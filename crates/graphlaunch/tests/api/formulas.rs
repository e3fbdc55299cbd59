//! Maps, stencils and reductions, in every form. The generator's own tests cover its kernels in depth.

use graphlaunch::{
    Buffer, Device, Edge, ErrorKind, Formula, Graph, Mode, Optimization, Options, Plan, Reduction, Result,
    Variable, View,
};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::{all_forms, assert_mentions, common};

fn map<T>(graph: &mut Graph, formula: Formula, to: &View<T>) -> Result<()> {
    // SAFETY: the tests' formulas use nothing but their names.
    unsafe { graph.map(formula, to) }
}

fn stencil<T>(graph: &mut Graph, formula: Formula, edge: Edge, to: &View<T>) -> Result<()> {
    // SAFETY: as above.
    unsafe { graph.stencil(formula, edge, to) }
}

/// Three fields and a temporary of one shape, and a total.
struct Fields {
    buffers: Vec<Buffer<f32>>,
    total: Buffer<f32>,
    shape: Vec<usize>,
}

impl Fields {
    /// Records a few random steps. `simple` ones can be tiled.
    fn record(&self, graph: &mut Graph, random: &mut ChaCha8Rng, step: Variable, simple: bool) -> Result<()> {
        let temporary = &self.buffers[3];
        for _ in 0..random.random_range(1..4) {
            let [one, other] = [(); 2].map(|()| &self.buffers[random.random_range(0..3)]);
            let offsets: Vec<String> =
                self.shape.iter().map(|_| random.random_range(-2..=2).to_string()).collect();
            let neighbours = Formula::new(format!("0.6f * a({}) + 0.3f * b - 0.01f * i0", offsets.join(",")))
                .with("a", one)
                .with("b", other);
            let edge = [Edge::Clamp, Edge::Wrap, Edge::Value(0.5.into())][random.random_range(0..3)].clone();
            let rows = self.shape[0];
            match random.random_range(0..if simple { 4 } else { 7 }) {
                0 => stencil(graph, neighbours, edge, other)?,
                1 => stencil(graph, neighbours, edge, temporary).and_then(|()| graph.swap(one, temporary))?,
                2 => map(graph, Formula::new("a * 0.9f + t * 0.001f").with("a", one).with("t", step), other)?,
                3 => {
                    map(graph, Formula::new("fabsf(a) - 0.25f").with("a", one), temporary)?;
                    map(graph, Formula::new("0.5f * (a + b)").with("a", temporary).with("b", other), other)?;
                }
                4 => {
                    // SAFETY: the formula uses nothing but its names.
                    unsafe {
                        graph.reduce(
                            Formula::new("a * b").with("a", one).with("b", other),
                            Reduction::Sum,
                            &self.total,
                        )
                    }?;
                    map(
                        graph,
                        Formula::new("a / (1 + fabsf(s))").with("a", one).with("s", &self.total),
                        one,
                    )?;
                }
                5 => map(graph, Formula::new("a + 1").with("a", one.slice(1..)?), &one.slice(..rows - 1)?)?,
                _ => graph.copy(&one.at(step % rows)?, &other.at((step + 1) % rows)?)?,
            }
        }
        Ok(())
    }
}

/// Fails unless a random program gives the same bits plain and fused. Says whether a loop was tiled.
fn fuses_alike(device: &Device, seed: u64) -> Result<bool> {
    let random = &mut ChaCha8Rng::seed_from_u64(seed);
    let shape: Vec<usize> =
        [vec![301], vec![5, 9], vec![37, 41], vec![3, 7, 10]][random.random_range(0..4)].clone();
    let mut field = || {
        device
            .upload(&(0..shape.iter().product()).map(|_: usize| random.random::<f32>()).collect::<Vec<_>>())?
            .reshape(&shape[..])
    };
    let buffers = vec![field()?, field()?, field()?, device.temporary(&shape[..])?];
    let (fields, mut graph) = (Fields { buffers, total: device.zeros(1)?, shape }, Graph::new(device));
    graph.repeat(2, |g, outer| {
        fields.record(g, random, outer, false)?;
        g.repeat(random.random_range(5..40), |g, inner| {
            fields.record(g, random, inner, !seed.is_multiple_of(4))
        })
    })?;
    let start = graph.snapshot()?;
    graph.compile_with(&Options::new().mode(Mode::Plain))?.run()?;
    let plain = graph.snapshot()?;
    start.restore()?;
    let mut fused = graph.compile_with(&Options::new().wait(true))?;
    fused.run()?;
    assert!(graph.snapshot()? == plain, "seed {seed}:\n{graph:?}\n{}", fused.report());
    Ok(fused.report().notes().any(|(topic, text)| topic == "tile" && text.starts_with("the loop")))
}

on_both_devices! {
    fn random_formulas_give_the_bits_of_mode_plain(device) {
        let tiled = std::thread::scope(|threads| {
            let lanes = if device.is_simulator() { 2 } else { 16 };
            let lane = |lane: u64| threads.spawn(move || (lane..16).step_by(lanes).filter(|seed| fuses_alike(device, *seed).unwrap()).count());
            (0..lanes as u64).map(lane).collect::<Vec<_>>().into_iter().map(|thread| thread.join().unwrap()).sum::<usize>()
        });
        assert!(tiled >= 5, "{tiled}");
    }

    fn an_output_may_overlap_an_input(device) {
        for options in all_forms() {
            let (x, mut graph) = (device.upload(&(0..5000).collect::<Vec<i32>>())?, Graph::new(device));
            map(&mut graph, Formula::new("2 * a").with("a", x.slice(..4999)?), &x.slice(1..)?)?;
            map(&mut graph, Formula::new("a - last").with("a", &x).with("last", x.at(4999)?), &x)?;
            graph.compile_with(&options)?.run()?;
            assert!(x.to_vec()?.into_iter().eq((0..5000).map(|cell| 2 * (cell - 1).max(0) - 9996)));
        }
    }

    fn nested_regions_are_two_launches_around_their_break(device) {
        let mut plan = Plan::open("../../examples/nested/plan.toml")?;
        plan.set("n", "1000")?;
        // SAFETY: the example's formulas use nothing but their names.
        let plan = unsafe { plan.load(device) }?;
        plan.mute(true);
        let launches = |options: Options| Ok::<_, graphlaunch::Error>(plan.graph().compile_with(&options.wait(true))?.run()?.launches());
        assert_eq!([launches(Options::new())?, launches(Options::new().disable(Optimization::Flatten))?], [2, 16]);
    }

    fn a_run_switches_to_the_tiled_form_on_the_way(device) {
        let (x, next, counter) = (device.zeros::<u32>(64)?, device.temporary::<u32>(64)?, device.zeros::<i32>(1)?);
        let mut graph = Graph::new(device);
        let passes = graph.parameter("passes", 1u64 << 40)?;
        launch!(graph, common(device, "count").grid(1).block(1), (&counter,))?;
        graph.repeat(passes, |g, _| stencil(g, Formula::new("a(-1) + 1").with("a", &x), Edge::Wrap, &next).and_then(|()| g.swap(&x, &next)))?;
        // The total changes when the fused form takes over, and the run is stopped some time after that.
        let (mut executable, mut first_total, mut looks) = (graph.compile()?, None, 0);
        let stopped = executable.run_with(|progress| {
            looks += u32::from(*first_total.get_or_insert(progress.total()) != progress.total());
            if looks > 3 { std::ops::ControlFlow::Break(()) } else { std::ops::ControlFlow::Continue(()) }
        }).unwrap_err().to_string();
        assert_mentions(executable.report(), &["tile    the loop at"]);
        let made: u64 = stopped.rsplit(' ').next().unwrap().parse().unwrap();
        assert_eq!((x.to_vec()?, counter.to_vec()?), (vec![made as u32; 64], vec![1]));
        executable.set("passes", 1001)?;
        executable.run()?;
        assert_eq!((x.to_vec()?[7], executable.loops()?[0].passes()), (made as u32 + 1001, 1001));
    }

    fn a_tile_reads_the_next_element_of_a_table_in_each_pass(device) {
        let (x, next) = (device.zeros::<u32>(64)?, device.temporary::<u32>(64)?);
        let (terms, mut graph) = ((0..301).map(|pass| pass * pass).collect::<Vec<u32>>(), Graph::new(device));
        let table = device.upload(&terms)?;
        graph.repeat(301, |g, pass| {
            stencil(g, Formula::new("3 * a(-1) + term").with("a", &x).with("term", table.at(pass)?), Edge::Wrap, &next)?;
            g.swap(&x, &next)
        })?;
        let mut executable = graph.compile_with(&Options::new().wait(true))?;
        executable.run()?;
        assert_mentions(executable.report(), &["tile    the loop at"]);
        assert_eq!(x.to_vec()?, vec![terms.iter().fold(0u32, |sum, term| sum.wrapping_mul(3).wrapping_add(*term)); 64]);
    }

    fn an_error_in_a_formula_points_into_its_text(device) {
        let (x, mut graph) = (device.zeros::<f32>(4)?, Graph::new(device));
        assert_mentions(map(&mut graph, Formula::new("a").with("a", device.zeros::<f32>(5)?.slice(0..)?), &x).unwrap_err(), &["formulas.rs:", "map", "[5]"]);
        map(&mut graph, Formula::new("a + speed").with("a", &x), &x)?;
        let error = graph.compile().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Code);
        assert_mentions(error, &["formulas.rs(", "speed"]);
    }
}

#[test]
fn a_formula_must_return_a_value_on_every_path() {
    let device = crate::support::simulator();
    let x = device.upload(&[-5.0f32, 5.0]).unwrap();
    let run = |text: &str| {
        let mut graph = Graph::new(&device);
        // SAFETY: the formulas touch only their own cell.
        unsafe { graph.map(Formula::new(text).with("p", &x), &x) }?;
        graph.compile()?.run()
    };
    for text in
        ["if (p > 0) return 1.f;", "if (p > 0) return; return p;", "for (int k = 0; k < p; k++) return k;"]
    {
        crate::support::assert_mentions(run(text).unwrap_err(), &["formulas.rs", "return"]);
    }
    crate::support::assert_mentions(
        run("if (p > 0) return p;").unwrap_err(),
        &["a path through this formula"],
    );
    crate::support::assert_mentions(run("float d = p * 2; d * d;").unwrap_err(), &["no `return`"]);
    run("if (p > 0) return 1.f; else return 2.f;").unwrap();
    assert_eq!(x.to_vec().unwrap(), [2.0, 1.0]);
}
