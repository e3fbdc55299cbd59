//! Runs the steps that no public call records on the simulator: subgraphs, and launches whose grids vary.
//!
//! The simulator's own kernels stand in for borrowed ones.

use std::sync::Arc;

use graphlaunch_ir::{
    self as ir, Access, Address, Borrowed, Callee, Dag, Declared, Edge, Expr, Grid, Location, Op, Pitched,
    PitchedCopy, PitchedFill, Pointer, Site, Step, Subgraph,
};

use crate::{
    Buffer, Device, ErrorKind, Graph, Kernel, Mode, Options, Result, SimulatorOptions, Source, Value,
};

const KERNELS: &str = "
__global__ void twice(const int* from, int* to) { *to = *from * 2 % 10007; }
__global__ void count(int* blocks) { atomicAdd(blocks, 1); }";

fn all_forms() -> [Options; 4] {
    [Options::new().mode(Mode::Plain), Options::new(), Options::new().batch(1), Options::new().batch(3)]
}

fn kernel(device: &Device, name: &str) -> Result<Kernel> {
    device.load(Source::cuda("kernels.cu", KERNELS))?.kernel(name)
}

/// Word `word` of `buffer`, which must be aligned as an allocation is.
fn location(graph: &mut Graph, buffer: &Buffer<i32>, word: u64) -> Result<Location> {
    Ok(Location { slice: graph.slice(&buffer.part)?, skip: 4 * word, alignment: 16 })
}

/// A launch of `kernel` as if it had been captured.
fn borrowed(graph: &mut Graph, kernel: &Kernel, grid: Grid, pointers: Vec<Location>) -> Op {
    let borrowed = Borrowed { name: kernel.name().into(), kernel: Arc::default() };
    let callee = Callee::Borrowed(graph.resources.borrowed(
        &mut graph.program,
        &borrowed,
        &kernel.code.loaded.function,
    ));
    let mut launch = ir::Launch::new(callee, grid, [1; 3], vec![0; 8 * pointers.len()]);
    let pointer = |(offset, to)| Pointer { offset, to, access: Access::READ_WRITE };
    launch.pointers = (0..).step_by(8).zip(pointers).map(pointer).collect();
    launch.unknown = Some("it is machine code".into());
    Op::Launch(launch.into())
}

/// Two chains that each double a word of `from` twice on its way to `to`, and behind their join a pitched copy
/// of the results and a pitched fill.
fn record_fork(graph: &mut Graph, twice: &Kernel, from: &Buffer<i32>, to: &Buffer<i32>) -> Result<()> {
    let (mut steps, step) = (Dag::default(), |op| Step { op, site: Site::new("fork", 1) });
    let mut ends = Vec::new();
    for word in [0, 1] {
        let [source, target] = [location(graph, from, word)?, location(graph, to, word)?];
        let first = steps.add(step(borrowed(graph, twice, [1; 3].into(), vec![source, target.clone()])), []);
        let second = borrowed(graph, twice, [1; 3].into(), vec![target.clone(), target]);
        ends.push(Edge::plain(steps.add(step(second), [Edge::plain(first)])));
    }
    let join = [Edge::plain(steps.add(step(Op::Join), ends))];
    let mut side = |word, pitch| {
        location(graph, to, word).map(|at| Pitched { address: Address::In(at), pitch, rows: 0 })
    };
    let copy = PitchedCopy { from: side(0, 4)?, to: side(2, 8)?, extent: [4, 2, 1] };
    let fill = PitchedFill { to: side(3, 0)?.address, pitch: 8, value: 7, width: 4, extent: [1, 2] };
    steps.add(step(Op::PitchedCopy(copy.into())), join);
    steps.add(step(Op::PitchedFill(fill.into())), join);
    graph.push(Site::new("fork", 1), Op::Subgraph(Subgraph::new(steps, Declared::default()).into()))
}

#[test]
fn a_subgraph_is_batched_and_follows_swaps_and_nesting() -> Result<()> {
    for (seed, options) in (0..).zip(all_forms()) {
        let device = Device::cpu_with(SimulatorOptions::new().seed(seed).threads(1))?;
        let (x, y) = (device.upload(&[1, 3, 0, 0, 0, 0])?, device.zeros::<i32>(6)?);
        let (mut inner, mut graph) = (Graph::new(&device), Graph::new(&device));
        record_fork(&mut inner, &kernel(&device, "twice")?, &x, &y)?;
        // The outer graph has tables of its own, so the inner one's ids move.
        let (blocks, count) = (device.zeros::<i32>(1)?, kernel(&device, "count")?);
        let at = location(&mut graph, &blocks, 0)?;
        let launch = borrowed(&mut graph, &count, [2, 1, 1].into(), vec![at]);
        graph.push(Site::new("outer", 1), launch)?;
        graph.repeat(5, |g, _| g.call(&inner).and_then(|()| g.swap(&x, &y)))?;
        graph.compile_with(&options)?.run()?;
        assert_eq!(
            (x.to_vec()?, blocks.to_vec()?),
            (vec![1024, 3072, 1024, 7, 3072, 7], vec![2]),
            "{options:?}"
        );
    }
    Ok(())
}

#[test]
fn rebinding_reaches_a_subgraph_and_keeps_to_its_alignment() -> Result<()> {
    let device = Device::cpu_with(SimulatorOptions::new())?;
    let (x, y, other) =
        (device.upload(&[1, 3])?.named("x"), device.zeros::<i32>(6)?, device.upload(&[5, 6, 0])?);
    let mut graph = Graph::new(&device);
    record_fork(&mut graph, &kernel(&device, "twice")?, &x, &y)?;
    let mut executable = graph.compile_with(&Options::new().batch(1))?;
    executable.run()?;
    // SAFETY: the kernels read two words of it.
    unsafe { executable.rebind(&x, &other.slice(..2)?) }?;
    assert_eq!(executable.run()?.patches(), 2);
    assert_eq!(y.to_vec()?, [20, 24, 20, 7, 24, 7]);

    // SAFETY: as above.
    let misaligned =
        unsafe { executable.rebind(&x, &other.slice(1..)?) }.and_then(|()| executable.run()).unwrap_err();
    assert_eq!(misaligned.kind(), ErrorKind::Other);
    assert!(misaligned.to_string().contains("need `x` at a multiple of 16 bytes"), "{misaligned}");
    Ok(())
}

/// A graph of `passes` launches that count their blocks, of which each has `blocks(index, parameter)`.
fn counting(device: &Device, passes: u32, blocks: fn(Value, Value) -> Value) -> Result<(Graph, Buffer<i32>)> {
    let (total, count, mut graph) = (device.zeros::<i32>(1)?, kernel(device, "count")?, Graph::new(device));
    let extra = graph.parameter("extra", 1)?;
    graph.repeat(passes, |g, index| {
        let grid =
            Grid::Varying(Box::new([blocks(index.into(), extra.into()).0, Expr::int(2), Expr::int(1)]));
        let at = location(g, &total, 0)?;
        let launch = borrowed(g, &count, grid, vec![at]);
        g.push(Site::new("counting", 1), launch)
    })?;
    Ok((graph, total))
}

#[test]
fn a_grid_that_varies_is_patched_like_an_argument() -> Result<()> {
    for (options, is_batched) in all_forms().into_iter().zip([false, false, true, true]) {
        let (graph, total) =
            counting(&Device::cpu_with(SimulatorOptions::new())?, 9, |index, extra| index + extra)?;
        let mut executable = graph.compile_with(&options)?;
        executable.run()?;
        assert_eq!(total.to_vec()?, [2 * (1..=9).sum::<i32>()]);
        executable.set("extra", 3)?;
        let patches = executable.run()?.patches();
        assert_eq!(total.to_vec()?, [2 * (1..=9).chain(3..=11).sum::<i32>()]);
        assert!(!is_batched || patches == 9, "{patches}");
    }
    Ok(())
}

#[test]
fn a_grid_that_would_be_empty_is_refused_before_anything_runs() -> Result<()> {
    let (graph, total) =
        counting(&Device::cpu_with(SimulatorOptions::new())?, 9, |index, extra| extra * 9 - index)?;
    let mut executable = graph.compile()?;
    executable.set("extra", 0)?;
    let error = executable.run().unwrap_err().to_string();
    assert!(error.contains("on pass 0: the grid has 0 blocks along x"), "{error}");
    assert_eq!(total.to_vec()?, [0]);
    Ok(())
}
