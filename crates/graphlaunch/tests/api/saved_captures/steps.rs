//! A loaded capture's nodes are steps: they keep their edges, and are drawn, batched and patched.

use std::path::Path;
use std::process::Command;

use cudarc::driver::sys;
use graphlaunch::{Buffer, Executable, Format, Graph, KernelCollector, Options, Result, Uses};
use serde_json::Value;

use super::{alone, ints, load, scratch_file};
use crate::capture::{Existing, mixed};
use crate::support::all_forms;

/// The edges of the fork, by the positions of its six launches.
const FORK: [[u64; 2]; 6] = [[0, 1], [0, 2], [1, 3], [2, 4], [3, 5], [4, 5]];

/// One launch, then two chains of two on two streams, then one behind their join.
fn fork(this: &Existing, passes: u32) -> Result<(Graph, Buffer<i32>)> {
    let (x, side) = (this.device.upload(&[1, 0, 0])?.named("x"), this.own.context().new_stream()?);
    let [start, left, right] = [0, 4, 8].map(|offset| x.address().unwrap() + offset);
    let graph = this.graph(passes, Uses::new().writes(&x), move |this, _| {
        this.mix(start, start, 1)?;
        side.join(&this.own)?;
        this.mix(start, left, 2)?;
        this.mix_on(&side, start, right, 3)?;
        this.mix(left, left, 4)?;
        this.mix_on(&side, right, right, 5)?;
        this.own.join(&side)?;
        this.mix(right, start, 6)
    });
    Ok((graph, x))
}

/// What `x` holds after that many passes.
fn fork_result(passes: usize) -> [i32; 3] {
    let before = mixed(1, [1, 3, 5, 6].repeat(passes - 1));
    [mixed(before, [1, 3, 5, 6]), mixed(before, [1, 2, 4]), mixed(before, [1, 3, 5])]
}

/// The edges among a drawing's launches, by their positions.
fn drawn_edges(json: &str) -> Vec<[u64; 2]> {
    let drawing: Value = serde_json::from_str(json).unwrap();
    let nodes = drawing["nodes"].as_array().unwrap();
    let launches: Vec<&Value> =
        nodes.iter().filter(|node| node["title"] == "launch mix").map(|node| &node["id"]).collect();
    assert_eq!(launches.len(), 6, "{json}");
    let position =
        |id: &Value| launches.iter().position(|launch| *launch == id).map(|position| position as u64);
    let edges = drawing["edges"].as_array().unwrap().iter();
    let mut edges: Vec<_> =
        edges.filter_map(|edge| Some([position(&edge["from"])?, position(&edge["to"])?])).collect();
    edges.sort_unstable();
    edges
}

/// The edges of the one graph that the driver was given, by the positions of its nodes.
fn built_edges(executable: &Executable) -> Result<Vec<[u64; 2]>> {
    let [(graph, _)] = executable.raw_graphs()[..] else { panic!("there should be one graph") };
    let [mut nodes, mut from, mut to] = [[std::ptr::null_mut(); 64]; 3];
    let (mut node_count, mut count) = (nodes.len(), from.len());
    // SAFETY: the executable keeps the graph, and each list has the stated room.
    unsafe {
        sys::cuGraphGetNodes(graph.cast(), nodes.as_mut_ptr(), &mut node_count).result()?;
        sys::cuGraphGetEdges_v2(
            graph.cast(),
            from.as_mut_ptr(),
            to.as_mut_ptr(),
            std::ptr::null_mut(),
            &mut count,
        )
        .result()?;
    }
    let position = |node| nodes.iter().position(|own| *own == node).unwrap() as u64;
    let mut edges: Vec<_> = (0..count).map(|edge| [position(from[edge]), position(to[edge])]).collect();
    edges.sort_unstable();
    Ok(edges)
}

/// Runs `graphlaunch show`. The command lies one folder above this program, in a build and in the GPU bundle.
fn show(archive: &Path, options: &[&str]) -> Result<String> {
    let tool = std::env::current_exe()?.parent().unwrap().with_file_name("graphlaunch");
    let output = Command::new(tool)
        .arg("show")
        .arg(archive)
        .args(["--device", "cuda", "--format", "json"])
        .args(options)
        .output()?;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

#[test]
#[ignore = "needs a GPU"]
fn a_fork_of_two_chains_keeps_its_edges_through_two_saves_gpu() -> Result<()> {
    let (_alone, _collector, (_folder, path)) = (alone(), KernelCollector::start()?, scratch_file());
    let (graph, _) = fork(&Existing::new(), 4)?;
    assert_eq!(drawn_edges(&graph.draw()?.render(Format::Json)), FORK);
    graph.save(&path)?;
    for _ in 0..2 {
        assert_eq!(drawn_edges(&show(&path, &[])?), FORK);
        assert_eq!(drawn_edges(&show(&path, &["--optimized"])?), FORK);
        for options in all_forms() {
            let loaded = load(&path)?;
            loaded.graph().compile_with(&options)?.run()?;
            assert_eq!(ints(&loaded, "x")?, fork_result(4));
        }
        let loaded = load(&path)?;
        let executable = loaded.graph().compile_with(&Options::new().batch(2).wait(true))?;
        assert!(executable.report().to_string().contains("up to 2 branches"), "{}", executable.report());
        let second_pass = FORK.map(|edge| edge.map(|end| end + 6));
        assert_eq!(built_edges(&executable)?, [&FORK[..], &[[5, 6]], &second_pass].concat());
        loaded.save(&path)?;
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_loaded_fork_can_join_someone_elses_capture_gpu() -> Result<()> {
    let (_alone, _collector, (_folder, path)) = (alone(), KernelCollector::start()?, scratch_file());
    let this = Existing::new();
    fork(&this, 2)?.0.save(&path)?;
    let loaded = load(&path)?;
    let mut executable = loaded.graph().compile()?;
    this.own.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    // SAFETY: the executable outlives the captured graph.
    unsafe { executable.add_to_capture(&this.stream) }?;
    let outer = this
        .own
        .end_capture(sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?
        .unwrap();
    (0..3).try_for_each(|_| outer.launch())?;
    this.own.synchronize()?;
    assert_eq!(ints(&loaded, "x")?, fork_result(6));
    Ok(())
}

/// The driver can patch a launch or a copy of one row, but a copy of several needs a new graph.
#[test]
#[ignore = "needs a GPU"]
fn loaded_copies_and_fills_of_several_rows_follow_a_moving_view_gpu() -> Result<()> {
    let (_alone, _collector, (_folder, path)) = (alone(), KernelCollector::start()?, scratch_file());
    let this = Existing::new();
    let (x, log) = (this.device.upload(&[1, 2])?.named("x"), this.device.zeros::<i32>([5, 8])?.named("log"));
    let mut graph = Graph::new(&this.device);
    graph.repeat(5, |g, step| {
        let (own, source, row) = (this.clone(), x.clone(), log.at(step)?);
        let uses = Uses::new().writes(&x).writes(&row);
        // SAFETY: the code stays inside `x` and the row.
        unsafe {
            g.capture(&this.stream, uses, move |scope| {
                let (from, to, stream) = (scope.address(&source)?, scope.address(&row)?, own.own.cu_stream());
                own.mix(from, from, 1)?;
                super::copy_two_rows(stream, [from, 4], [to, 8])?;
                sys::cuMemsetD2D32Async(to + 4, 8, 7, 1, 2, stream).result()?;
                Ok(sys::cuMemcpyDtoDAsync_v2(to + 16, from, 4, stream).result()?)
            })
        }
    })?;
    graph.save(&path)?;
    let row = |step| [mixed(1, vec![1; step]), 7, 2, 7, mixed(1, vec![1; step]), 0, 0, 0];
    for options in all_forms().into_iter().chain([1, 2].map(|passes| Options::new().batch(passes))) {
        let loaded = load(&path)?;
        loaded.graph().compile_with(&options)?.run()?;
        assert_eq!(ints(&loaded, "log")?, (1..=5).flat_map(row).collect::<Vec<_>>(), "{options:?}");
    }
    Ok(())
}
