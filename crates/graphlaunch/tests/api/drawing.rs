//! Drawings of recorded, compiled, captured and adopted graphs.

use cudarc::driver::sys;
use graphlaunch::{Drawing, Format, Graph, Plan, Result, Uses};
use rand::{Rng, SeedableRng};
use serde_json::{Value, json};

use crate::capture::Existing;
use crate::support::{assert_mentions, common, load, simulator};

const HEAD: &str = r#"sources = ["common.cu"]
[buffers]
a = { type = "i32", shape = [64] }
b = { type = "i32", shape = [64] }
c = { type = "i32", shape = [64] }
d = { type = "i32", shape = [64] }
flag = { type = "i32", shape = [1] }
[graphs]
"#;

const BRANCHES: &str = r#"main = [{ fill = 1, to = "a" }, { repeat = 500, do = [
  { launch = "count", threads = 1, block = 1, args = ["a"] },
  { launch = "triple_plus", threads = 64, block = 32, args = ["a", "b", 64, 1] },
  { launch = "triple_plus", threads = 64, block = 32, args = ["a", "c", 64, 2] },
  { launch = "triple_plus", threads = 64, block = 32, args = ["b", "d", 64, 3] },
  { copy = "d", to = "c" },
  { swap = ["a", "c"] },
] }, { print = "a[0]" }]"#;

const FLAGS: &str = r#"main = [{ repeat = 2, do = [{ repeat = 200, until = "flag", do = [
  { launch = "triple_plus", threads = 64, block = 32, args = ["a", "b", 64, 1] },
  { swap = ["a", "b"] },
] }] }, { if = "flag", do = [{ fill = 0, to = "c[1:]" }], else = [{ copy = "a", to = "c" }] }]"#;

fn graph(graphs: &str) -> Graph {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("common.cu"), include_str!("common.cu")).unwrap();
    let plan = Plan::parse(&format!("{HEAD}{graphs}"), "plan.toml", folder.path()).unwrap();
    // SAFETY: nothing is run.
    unsafe { plan.load(&simulator()) }.unwrap().graph().clone()
}

/// The drawing without the compile report, whose wording is not under test here.
fn boxes(drawing: &Drawing) -> String {
    let text = drawing.to_string();
    text[..text.rfind('┘').unwrap() + '┘'.len_utf8()].into()
}

fn data(drawing: &Drawing) -> Value {
    serde_json::from_str(&drawing.render(Format::Json)).unwrap()
}

fn edges(drawing: &Drawing) -> Vec<[u64; 2]> {
    let edges = data(drawing)["edges"].as_array().unwrap().clone();
    let own = edges.iter().filter(|edge| edge["carried"] == false);
    let mut pairs: Vec<_> = own.map(|edge| ["from", "to"].map(|end| edge[end].as_u64().unwrap())).collect();
    pairs.sort_unstable();
    pairs
}

#[test]
fn recorded_graphs_are_drawn_in_order_with_their_loops_folded() -> Result<()> {
    let drawing = graph(FLAGS).draw()?;
    insta::assert_snapshot!("recorded", drawing);
    insta::assert_snapshot!("recorded_dot", drawing.render(Format::Dot));
    Ok(())
}

#[test]
fn compiled_graphs_show_branches_reasons_and_the_critical_path() -> Result<()> {
    let drawing = graph(BRANCHES).compile()?.draw()?;
    insta::assert_snapshot!("branches", boxes(&drawing));
    let data = data(&drawing);
    let mut node = data["nodes"][4].clone();
    assert_eq!(
        node["kernel"]["waves"].take().as_f64().map(|waves| (waves * 132.0 * 32.0).round()),
        Some(2.0)
    );
    let expected = json!({
        "id": 5, "parent": 3, "body": 0, "title": "launch triple_plus", "site": "plan.toml:11", "critical": true,
        "reads": ["a"], "writes": ["b"], "details": [],
        "kernel": { "name": "triple_plus", "grid": [2, 1, 1], "block": [32, 1, 1], "shared": 0, "registers": null, "waves": null },
    });
    assert_eq!(node, expected);
    let edge = json!({ "from": 4, "to": 5, "reason": "reads a", "relaxed": true, "carried": false });
    assert!(data["edges"].as_array().unwrap().contains(&edge));
    Ok(())
}

#[test]
fn a_loop_on_the_device_shows_one_pass_of_its_block() -> Result<()> {
    let options = graphlaunch::Options::new().batch(6);
    let graph = graph(&FLAGS.replace("repeat = 2,", "if = \"flag\","));
    insta::assert_snapshot!("flags", boxes(&graph.compile_with(&options)?.draw()?));
    Ok(())
}

#[test]
fn occupancy_says_whether_branches_can_overlap() -> Result<()> {
    for (blocks, verdict) in [
        (264, "2, 3 can overlap: together they need 50% of the device"),
        (792, "2, 3 can overlap in part: together they need 1.50 times the device"),
        (4096, "2, 3 can hardly overlap: 2 fills the device (3.88 waves, limited by threads)"),
    ] {
        let step = |to| {
            format!("{{ launch = 'triple_plus', grid = {blocks}, block = 256, args = ['a', '{to}', 64, 1] }}")
        };
        let drawing = graph(&format!("main = [{}, {}]", step("b"), step("c"))).compile()?.draw()?;
        assert_mentions(&data(&drawing)["notes"][0], &[verdict, "registers are not known"]);
    }
    Ok(())
}

#[test]
fn ptx_is_what_was_loaded() -> Result<()> {
    let graph = graph(BRANCHES);
    for drawing in [graph.draw()?, graph.compile()?.draw()?] {
        assert_mentions(
            drawing.render(Format::Ptx),
            &["common.cu ====", "triple_plus", "griddepcontrol.wait"],
        );
    }
    Ok(())
}

#[test]
fn formulas_show_their_text_and_their_generated_code() -> Result<()> {
    let graph = graph(
        "main = [{ map = 'x * 31', with = { x = 'a' }, to = 'b' }, { map = 'x + 47', with = { x = 'b' }, to = 'c' }]",
    );
    assert_mentions(graph.draw()?, &["1. map", "x * 31", "2. map", "x + 47"]);
    let drawing = graph.compile_with(&graphlaunch::Options::new().wait(true))?.draw()?;
    let nodes = data(&drawing)["nodes"].take();
    let [_, fused] = &nodes.as_array().unwrap()[..] else { panic!("{drawing}") };
    let name = fused["kernel"]["name"].as_str().unwrap();
    assert_mentions(drawing.render(Format::Cuda), &["__global__", name, "x * 31", "x + 47"]);
    assert_mentions(drawing.render(Format::Ptx), &[&format!(".entry {name}")]);
    Ok(())
}

#[test]
fn counts_follow_the_present_parameters() -> Result<()> {
    let device = simulator();
    let (x, mut graph) = (device.zeros::<i32>(1)?, Graph::new(&device));
    let passes = graph.parameter("passes", 300)?;
    graph.repeat(passes, |g, _| g.fill(1, &x))?;
    assert_mentions(graph.draw()?, &["repeat passes"]);
    let mut executable = graph.compile()?;
    assert_mentions(executable.draw()?, &["repeat 300"]);
    executable.set("passes", 0)?;
    assert_mentions(executable.draw()?, &["no steps"]);
    Ok(())
}

#[test]
fn names_stay_text() -> Result<()> {
    let device = simulator();
    let kernel =
        load(&device, "template <class T> __global__ void put(T* x) { *x = 1; }").kernel("put<int>")?;
    let (x, mut graph) = (device.zeros::<i32>(1)?.named("</text>&\"\\\x1b[2J"), Graph::new(&device));
    launch!(graph, kernel.threads(1), (&x,))?;
    let drawing = graph.draw()?;
    assert_mentions(drawing.render(Format::Svg), &["put&lt;int&gt;", "&lt;/text&gt;&amp;\"\\\u{fffd}[2J"]);
    assert_mentions(drawing.render(Format::Dot), &["put<int>", "</text>&amp;\\\"\\\\\u{fffd}[2J"]);
    assert_mentions(&drawing, &["put<int>", "\\\u{fffd}[2J", "drawing.rs:"]);
    Ok(())
}

#[test]
fn huge_graphs_are_cut_short_and_say_so() -> Result<()> {
    let device = simulator();
    let (x, mut long, mut deep) = (device.zeros::<i32>(1)?, Graph::new(&device), Graph::new(&device));
    (0..10_500).try_for_each(|value| long.fill(value, &x))?;
    assert_eq!(data(&long.draw()?)["omitted"], 500);
    deep.fill(0, &x)?;
    for _ in 0..60 {
        let inner = std::mem::replace(&mut deep, Graph::new(&device));
        deep.call(&inner)?;
    }
    for drawing in [long.draw()?, long.compile()?.draw()?, deep.draw()?] {
        let text = drawing.to_string();
        assert_mentions(&text, &["more, not drawn"]);
        assert!(text.lines().count() < 600 && text.lines().all(|line| line.chars().count() <= 110), "{text}");
    }
    assert_mentions(Graph::new(&device).draw()?, &["no steps"]);
    Ok(())
}

#[test]
fn wires_never_damage_a_box_of_a_tangled_graph() -> Result<()> {
    let (device, mut random) = (simulator(), rand_chacha::ChaCha8Rng::seed_from_u64(1));
    let kernel = common(&device, "triple_plus");
    for count in 2..30 {
        let buffers = (0..count).map(|_| device.zeros::<i32>(1)).collect::<Result<Vec<_>>>()?;
        let mut graph = Graph::new(&device);
        for _ in 0..50 {
            let [from, to] = [(); 2].map(|()| &buffers[random.random_range(0..count)]);
            launch!(graph, kernel.threads(1), (from, to, 1, 0))?;
        }
        let text = graph.compile()?.draw()?.to_string();
        assert_eq!(text.matches(". launch triple_plus ").count(), 50, "{text}");
        assert_eq!(text.matches(" drawing.rs:").count(), 50, "{text}");
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn captured_and_adopted_graphs_show_their_kernels_and_edges_gpu() -> Result<()> {
    let this = Existing::new();
    let x = this.device.upload(&[1, 0, 0])?;
    let (address, side) = (x.address()?, this.own.context().new_stream()?);
    let diamond = move |this: &Existing| {
        this.mix(address, address, 1)?;
        side.join(&this.own)?;
        this.mix(address, address + 4, 2)?;
        this.mix_on(&side, address, address + 8, 3)?;
        this.own.join(&side)?;
        this.mix(address + 4, address, 4)
    };
    this.own.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
    diamond(&this)?;
    let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
    let (foreign, mut adopted) = (this.own.end_capture(flags)?.unwrap(), Graph::new(&this.device));
    // SAFETY: the graph touches `x` alone, and its kernel stays loaded.
    adopted.repeat(500, |g, _| unsafe { g.adopt(foreign.cu_graph().cast(), Uses::new().writes(&x)) })?;
    let captured = this.graph(500, Uses::new().writes(&x), move |this, _| diamond(this));

    // The loop and the capture come first, and an adopted graph is a child graph within that.
    for (graph, first) in [(captured, 3), (adopted, 4)] {
        for drawing in [graph.draw()?, graph.compile()?.draw()?] {
            println!("{drawing}");
            let expected = [[0, 1], [0, 2], [1, 3], [2, 3]].map(|edge| edge.map(|end| first + end));
            assert_eq!(edges(&drawing), expected);
            let data = data(&drawing);
            let kernel = &data["nodes"][first as usize - 1]["kernel"];
            assert!(kernel["name"] == "mix" && kernel["registers"].as_u64() > Some(0), "{kernel}");
            assert_mentions(&data["notes"], &["critical path, 3 of 4 nodes", "can overlap"]);
        }
    }
    assert_eq!(x.to_vec()?, [1, 0, 0]);

    let mut own = Graph::new(&this.device);
    launch!(own, common(&this.device, "count").threads(1), (&x,))?;
    assert!(data(&own.draw()?)["nodes"][0]["kernel"]["registers"].as_u64() > Some(0));
    Ok(())
}
