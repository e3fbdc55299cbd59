//! A loaded graph does what the saved one would have done.

use std::path::PathBuf;

use graphlaunch::fronts_only::OptionsExt;
use graphlaunch::{
    Access, Archive, Argument, Device, Formula, Graph, LoadedPlan, Options, Plan, Result, SaveOptions, Source,
};

use super::editing::{manifest, unpack};
use super::{bytes_of, load, reloaded, values};
use crate::random_programs::{Bench, Program};
use crate::support::{self, all_forms, assert_mentions, common, gpu, simulator};

fn examples() -> Vec<PathBuf> {
    let folders = std::fs::read_dir("../../examples").unwrap();
    let files = folders.flat_map(|folder| std::fs::read_dir(folder.unwrap().path()).unwrap());
    let plans =
        files.map(|file| file.unwrap().path()).filter(|path| path.extension().is_some_and(|e| e == "toml"));
    let plans: Vec<_> = plans.collect();
    assert!(plans.len() >= 11);
    plans
}

/// The example, small enough for the simulator if it is to run there.
fn example(path: &PathBuf, device: &Device, is_small: bool) -> Result<LoadedPlan> {
    let mut plan = Plan::open(path)?;
    if is_small {
        plan.set("n", "8")?;
        // One example has no loop.
        plan.set("steps", "7").ok();
    }
    // SAFETY: the examples' kernels stay inside their arguments, which the simulator checks.
    unsafe { plan.load(device) }
}

fn results(plan: &LoadedPlan, options: &Options) -> Result<Vec<(String, Vec<u8>)>> {
    plan.graph().compile_with(options)?.run()?;
    let lasting = plan.buffers().filter(|(_, buffer)| !buffer.is_temporary());
    lasting.map(|(name, buffer)| Ok((name.into(), buffer.to_bytes()?))).collect()
}

/// Saves each example on one device, and compares its archive with its plan on another.
fn examples_keep_their_bits(saved_on: &Device, run_on: &Device) -> Result<()> {
    let is_small = support::is_simulated(run_on);
    for path in examples() {
        let bytes = bytes_of(|to| example(&path, saved_on, is_small)?.save(to))?;
        let expected = results(&example(&path, run_on, is_small)?, &Options::new())?;
        for options in [Options::new(), Options::new().wait(true).untimed()] {
            assert!(results(&load(bytes.clone(), run_on)?, &options)? == expected, "{}", path.display());
        }
    }
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn examples_saved_on_the_simulator_give_their_plans_bits_gpu() -> Result<()> {
    examples_keep_their_bits(&simulator(), &gpu())
}

#[test]
#[ignore = "needs a GPU"]
fn an_archive_from_a_gpu_runs_on_the_simulator_gpu() -> Result<()> {
    for path in examples().iter().filter(|path| path.starts_with("../../examples/hotspot")) {
        let (bytes, device) = (bytes_of(|to| example(path, &gpu(), true)?.save(to))?, simulator());
        let expected = results(&example(path, &device, true)?, &Options::new())?;
        assert!(results(&load(bytes, &device)?, &Options::new())? == expected, "{}", path.display());
    }
    Ok(())
}

/// The PTX of the first module, for each architecture.
fn architectures(device: &Device, text: &str) -> Result<Vec<u64>> {
    let (mut graph, x) = (Graph::new(device), device.zeros::<u32>(1)?);
    launch!(graph, support::load(device, text).kernel("k")?.grid(1).block(32), (&x,))?;
    let images = manifest(&bytes_of(|path| graph.save(path))?)["modules"][0]["images"].take();
    Ok(images.as_array().unwrap().iter().map(|image| image["architecture"].as_u64().unwrap()).collect())
}

#[test]
fn ptx_is_for_the_lowest_architecture_that_compiles_it() -> Result<()> {
    let of =
        |body: &str| architectures(&simulator(), &format!("__global__ void k(unsigned* x) {{\n{body}\n}}"));
    let lowest = of("*x = 1;")?;
    assert!(matches!(lowest[..], [..=75]));
    assert_eq!(of("*x = __reduce_add_sync(~0u, *x);")?, [80]);
    assert_eq!(of(r#"asm("redux.sync.add.u32 %0, %0, -1;" : "+r"(*x));"#)?, [80]);
    assert_eq!(of(r#"asm volatile("griddepcontrol.wait;");"#)?, [90]);
    assert_eq!(of("#if __CUDA_ARCH__ >= 900\n*x = 9;\n#else\n*x = 7;\n#endif")?, [lowest[0], 90]);
    Ok(())
}

#[test]
fn equal_graphs_give_equal_files_without_zeros_or_repeats() -> Result<()> {
    let save = || {
        let (device, data) = (simulator(), (0..1 << 20).collect::<Vec<u32>>());
        let (one, other, zeros) =
            (device.upload(&data)?, device.upload(&data)?, device.zeros::<u32>(1 << 22)?);
        let mut graph = Graph::new(&device);
        graph.swap(&one, &other).and_then(|()| graph.keep_alive(&zeros))?;
        bytes_of(|path| graph.save(path))
    };
    let bytes = save()?;
    assert!(bytes == save()? && bytes.len() < (4 << 20) + 4096);
    let loaded = load(bytes, &simulator())?;
    assert_eq!(loaded.buffers().count(), 3, "buffers that were made on one line have names of their own");
    for (_, buffer) in loaded.buffers().take(2) {
        assert!(buffer.typed::<u32>()?.to_vec()?.into_iter().eq(0..1 << 20));
    }
    Ok(())
}

#[test]
fn a_header_that_changed_after_loading_does_not_reach_the_archive() -> Result<()> {
    let (device, folder) = (simulator(), tempfile::tempdir()?);
    std::fs::write(folder.path().join("k.cu"), "#include \"n.h\"\n__global__ void k(int* x) { *x = N; }")?;
    std::fs::write(folder.path().join("n.h"), "#define N 1234")?;
    let (mut graph, x) = (Graph::new(&device), device.zeros::<i32>(1)?);
    launch!(graph, device.load_file(folder.path().join("k.cu"))?.kernel("k")?.grid(1).block(1), (&x,))?;
    std::fs::write(folder.path().join("n.h"), "#define N 5678")?;
    let entries = unpack(&bytes_of(|path| graph.save(path))?);
    let code: Vec<_> = entries.iter().filter(|(name, _)| name.starts_with("code/")).collect();
    assert!(matches!(code[..], [(_, ptx)] if String::from_utf8_lossy(ptx).contains("1234")));
    Ok(())
}

#[test]
#[ignore = "needs a GPU and nvcc"]
fn a_cubin_keeps_its_variables_and_is_tied_to_its_architecture_gpu() -> Result<()> {
    let (device, folder) = (gpu(), tempfile::tempdir()?);
    std::fs::write(folder.path().join("k.cubin"), support::cubin(&device, LINKED))?;
    let bytes = linked_variables_follow_their_module(&device, Source::file(folder.path().join("k.cubin"))?)?;
    assert_mentions(Archive::from_bytes(bytes.clone())?, &["a cubin, tied to sm_"]);
    assert_mentions(
        load(bytes, &simulator()).unwrap_err(),
        &["k.cubin needs a GPU of sm_", "not the simulator"],
    );
    Ok(())
}

const LINKED: &str = "__device__ int cells[2] = {1, 2};
    __device__ struct { int* second; int calls; } state = {cells + 1, 0};
    __global__ void k(int* x) { *x = (*state.second += 10) * 100 + ++state.calls; }";

fn linked_variables_follow_their_module(device: &Device, source: Source) -> Result<Vec<u8>> {
    let (module, x) = (device.load(source)?, device.zeros::<i32>(1)?.named("x"));
    let mut graph = Graph::new(device);
    launch!(graph, module.kernel("k")?.grid(1).block(1), (&x,))?;
    graph.compile()?.run()?;
    let bytes = bytes_of(|path| graph.save(path))?;
    let loaded = load(bytes.clone(), device)?;
    loaded.graph().compile()?.run()?;
    assert_eq!(values::<i32>(&loaded, "x")?, [2202]);
    assert_eq!(module.variable::<i32>("cells")?.to_vec()?, [1, 12]);
    Ok(bytes)
}

on_both_devices! {
    fn every_example_keeps_its_bits(device) {
        examples_keep_their_bits(device, device)?;
    }

    fn random_programs_keep_their_meaning(device) {
        let bench = Bench::new(device)?;
        // The other seeds have steps that an archive refuses, or that depend on where buffers lie.
        for seed in (0..130u64).filter(|seed| !seed.is_multiple_of(3) && !seed.is_multiple_of(4) && seed % 5 >= 2) {
            let program = Program::new(seed);
            let (graph, outputs) = bench.prepare(&program)?;
            graph.compile()?.run()?;
            let named = outputs.iter().enumerate();
            let options = named.fold(SaveOptions::new(), |options, (at, buffer)| options.output(&at.to_string(), buffer));
            let loaded = reloaded(&graph, &options)?;
            loaded.graph().compile_with(&program.options)?.run()?;
            let found = loaded.outputs().map(|name| values::<u32>(&loaded, name)).collect::<Result<Vec<_>>>()?;
            assert_eq!(found, program.meaning(2)[..outputs.len()], "seed {seed}");
        }
    }

    fn saving_drops_no_work_silently(device) {
        let text = "__constant__ int table[4];
            struct Span { int n; int* values; };
            __global__ void look_up(Span span) { span.values[threadIdx.x] += span.n * table[threadIdx.x]; }";
        let (module, x) = (support::load(device, text), device.upload(&[1, 2, 3, 4, 5, 6])?.named("x"));
        module.variable::<i32>("table")?.write(&[10, 20, 30, 40])?;
        // SAFETY: the four elements are inside `x`, which is kept.
        let tail = unsafe { device.borrow::<i32>(x.address()? + 8, 4, x.clone())? }.named("tail");
        let mut graph = Graph::new(device);
        for view in [x.slice(..4)?, (*tail).clone()] {
            launch!(graph, module.kernel("look_up")?.grid(1).block(4), (Argument::fields((2, view)),))?;
        }
        let loaded = reloaded(&graph, &SaveOptions::new())?;
        assert_eq!(loaded.buffer("tail")?.address()?, loaded.buffer("x")?.address()? + 8);
        loaded.graph().compile()?.run()?;
        assert_eq!(values::<i32>(&loaded, "x")?, [21, 42, 83, 124, 65, 86]);

        graph.callback(graphlaunch::Uses::new(), |_| Ok(()))?;
        assert_mentions(bytes_of(|path| graph.save(path)).unwrap_err(), &["round_trips.rs", "host callback"]);
    }

    fn a_variable_that_starts_with_an_address_points_into_its_new_module(device) {
        linked_variables_follow_their_module(device, Source::cuda("k.cu", LINKED))?;
    }

    fn a_variable_that_was_cleared_stays_clear(device) {
        let module = support::load(device, "__device__ int v = 5; __global__ void k(int* x) { *x = v + 1; }");
        module.variable::<i32>("v")?.write(&[0])?;
        let mut graph = Graph::new(device);
        launch!(graph, module.kernel("k")?.grid(1).block(1), (&device.zeros::<i32>(1)?.named("x"),))?;
        let loaded = reloaded(&graph, &SaveOptions::new())?;
        loaded.graph().compile()?.run()?;
        assert_eq!(values::<i32>(&loaded, "x")?, [1]);
    }

    fn each_device_gets_the_code_that_its_source_gives_it(device) {
        let text = "__global__ void k(int* x) { *x = __CUDA_ARCH__; }";
        let (mut graph, x) = (Graph::new(device), device.zeros::<i32>(1)?.named("x"));
        launch!(graph, support::load(device, text).kernel("k")?.grid(1).block(1), (&x,))?;
        let once = reloaded(&graph, &SaveOptions::new())?;
        let twice = bytes_of(|path| once.save(path))?;
        assert_eq!(manifest(&twice)["modules"][0]["images"].as_array().unwrap().len(), 2);
        let twice = load(twice, device)?;
        graph.compile()?.run().and_then(|_| twice.graph().compile()?.run())?;
        assert_eq!(values::<i32>(&twice, "x")?, x.to_vec()?);
    }

    fn parameters_and_views_of_changing_length_are_kept(device) {
        let x = device.zeros::<f32>([4, 2])?;
        let mut graph = Graph::new(device);
        let (first, last, rate) = (graph.parameter("first", 0)?, graph.parameter("last", 1)?, graph.parameter("rate", 0.5)?);
        graph.fill(rate * 2, &x.slice(first..=last)?)?;
        let options = SaveOptions::new().input("x", &x).output("x", &x).output("row", &x.at(2)?);
        let mut archive = Archive::from_bytes(bytes_of(|path| graph.save_with(path, &options))?)?;
        archive.set("rate", "3 * 2")?;
        assert_mentions(archive.set("last", "1.5").unwrap_err(), &["`last`", "an integer"]);
        assert_mentions(archive.set("rat", "1").unwrap_err(), &["did you mean `rate`"]);
        // SAFETY: the archive launches no kernel.
        let loaded = unsafe { archive.load(device)? };
        assert!(loaded.inputs().eq(["x"]) && loaded.outputs().eq(["x", "row"]));
        assert_eq!(loaded.buffer("x")?.shape(), [4, 2]);
        let mut executable = loaded.graph().compile()?;
        executable.set("first", 1).and_then(|()| executable.set("last", 2))?;
        executable.run()?;
        assert_eq!(values::<f32>(&loaded, "x")?, [0.0, 0.0, 12.0, 12.0, 12.0, 12.0, 0.0, 0.0]);
        assert_eq!(values::<f32>(&loaded, "row")?, [12.0; 2]);
        executable.set("last", 4)?;
        assert_mentions(executable.run().unwrap_err(), &["out of range"]);
    }

    fn stated_effects_are_kept(device) {
        let text = "__global__ void k(int* x) { *(int*)((long long)x / 4 * 4) += 1; }";
        let (found, x) = (support::load(device, text).kernel("k")?, device.zeros::<i32>(1)?);
        // SAFETY: the kernel updates the first element of its buffer.
        for (kernel, is_unknown) in [(unsafe { found.with_effects(&[Access::ReadWrite]) }, false), (found, true)] {
            let mut graph = Graph::new(device);
            graph.repeat(3, |g, _| launch!(g, kernel.grid(1).block(1), (&x,)))?;
            let report = reloaded(&graph, &SaveOptions::new())?.graph().compile()?.report().to_string();
            assert_eq!(report.contains("ordered against everything"), is_unknown, "{report}");
        }
    }

    fn a_loaded_graph_nests_in_another_and_is_saved_with_it(device) {
        let (x, counter) = (device.upload(&[1.0f32, 2.0])?.named("x"), device.zeros::<i32>(1)?.named("counter"));
        let mut graph = Graph::new(device);
        // SAFETY: the formula uses only its name.
        graph.repeat(2, |g, _| unsafe { g.map(Formula::new("x * 3").with("x", &x), &x) })?;
        let inner = reloaded(&graph, &SaveOptions::new())?;
        let mut outer = Graph::new(device);
        outer.call(inner.graph())?;
        launch!(outer, common(device, "count").grid(1).block(1), (&counter,))?;
        outer.call(inner.graph())?;
        for options in all_forms() {
            let loaded = reloaded(&outer, &SaveOptions::new())?;
            let mut executable = loaded.graph().compile_with(&options)?;
            executable.run()?;
            assert_eq!((values(&loaded, "x")?, values(&loaded, "counter")?), (vec![81.0f32, 162.0], vec![1]));
            assert_eq!(executable.loops()?.len(), 1);
        }
    }
}
