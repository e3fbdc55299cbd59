//! Each kind of bad input gives an error with the step and the user's line.

use graphlaunch::{Device, ErrorKind, Graph, Options, Source};

use crate::support::{assert_mentions, common, gpu, load, simulator};

const HERE: &str = "bad_input.rs:";

on_both_devices! {
    fn a_compile_error(device) {
        let error = device.load(Source::cuda("broken.cu", "\n__global__ void k(int* x) { *x = y; }")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Code);
        assert_mentions(error, &[HERE, "broken.cu(2)", "\"y\""]);
        assert_mentions(device.load(Source::ptx("broken.ptx", "not ptx")).unwrap_err(), &[HERE, "broken.ptx"]);
        assert_mentions(device.load_file("absent.cu").unwrap_err(), &[HERE, "absent.cu"]);
        assert_mentions(load(device, "__global__ void heat() {}").kernel("haet").unwrap_err(), &[HERE, "did you mean `heat`"]);
    }

    fn wrong_arguments(device) {
        let (add, x, whole) = (common(device, "add"), device.zeros::<f32>(4)?, device.zeros::<i32>(4)?.named("whole"));
        let (four, mut graph) = (|| add.threads(4), Graph::new(device));
        assert_mentions(launch!(graph, four(), (&x, 4)).unwrap_err(), &[HERE, "launch add", "takes 3 arguments", "2 are given"]);
        assert_mentions(launch!(graph, four(), (&whole, 4, 1.0)).unwrap_err(), &[HERE, "argument 1 of 3", "float", "`whole`"]);
        assert_mentions(launch!(graph, four(), (&x, 1.0, 4)).unwrap_err(), &[HERE, "argument 2 of 3", "i32", "f64"]);
        assert_mentions(launch!(graph, four(), (&x, 1usize << 40, 1.0)).unwrap_err(), &[HERE, "does not fit i32"]);
        assert_eq!(graph.compile()?.run()?.kernels(), 0);
    }

    fn an_impossible_launch_shape(device) {
        let (count, x, mut graph) = (common(device, "count"), device.zeros::<i32>(1)?, Graph::new(device));
        for (launch, cause) in [
            (count.grid(1).block([64, 64]), "4096 threads"),
            (count.grid(1).block([1, 1, 65]), "65 threads along z"),
            (count.threads(0), "0 blocks along x"),
            (count.grid([1, -2]), "-2 blocks along y"),
            (count.grid([1, 70_000]), "from 1 to 65535"),
            (count.grid(1).shared(1 << 20), "dynamic shared memory"),
        ] {
            assert_mentions(launch!(graph, launch, (&x,)).unwrap_err(), &[HERE, "launch count", cause]);
        }
        let bounded = load(device, "__global__ void __launch_bounds__(64) small() {}").kernel("small")?;
        assert_mentions(launch!(graph, bounded.grid(1).block(128), ()).unwrap_err(), &["at most 64"]);
    }

    fn things_of_another_device(device) {
        let other = simulator();
        let (own, foreign) = (device.zeros::<i32>(1)?, other.zeros::<i32>(1)?.named("foreign"));
        let mut graph = Graph::new(device);
        assert_mentions(launch!(graph, common(device, "count").threads(1), (&foreign,)).unwrap_err(), &[HERE, "launch count", "`foreign`", "another device"]);
        assert_mentions(launch!(graph, common(&other, "count").threads(1), (&own,)).unwrap_err(), &[HERE, "the kernel", "another device"]);
        assert_mentions(graph.copy(&own, &foreign).unwrap_err(), &[HERE, "copy", "another device"]);
        assert_mentions(graph.call(&Graph::new(&other)).unwrap_err(), &[HERE, "another device"]);
        assert_mentions(graph.compile()?.enqueue(&other.stream()?).unwrap_err(), &[HERE, "another device"]);
    }

    fn no_memory(device) {
        for shape in [[1 << 20, 1 << 20], [usize::MAX, 2]] {
            let error = device.zeros::<f64>(shape).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::OutOfMemory);
            assert_mentions(error, &[HERE]);
        }
        assert_eq!(device.upload(&[1u8])?.to_vec()?, [1]);
    }

    fn bad_slices_copies_and_swaps(device) {
        let (x, y, square) = (device.zeros::<u8>(4)?.named("x"), device.zeros::<u8>(4)?.named("y"), device.zeros::<u8>([2, 2])?);
        let mut graph = Graph::new(device);
        assert_mentions(x.at(4).unwrap_err(), &[HERE, "`x`", "from 0 to 3"]);
        assert_mentions(x.slice(2..5).unwrap_err(), &[HERE, "5 is out of range"]);
        assert_mentions(x.write(&[1, 2]).unwrap_err(), &[HERE, "4 elements", "has 2"]);
        assert_mentions(graph.copy(&x.slice(1..)?, &y).unwrap_err(), &[HERE, "copy x to y", "3 elements"]);
        assert_mentions(graph.copy(&x.slice(1..)?, &x.slice(..3)?).unwrap_err(), &[HERE, "overlap"]);
        assert_mentions(graph.fill(256, &x).unwrap_err(), &[HERE, "fill x", "256 does not fit u8"]);
        assert_mentions(graph.swap(&x, &x).unwrap_err(), &[HERE, "share no memory"]);
        assert_mentions(graph.swap(&x, &square).unwrap_err(), &[HERE, "one type and shape"]);
        assert_mentions(device.temporary::<u8>(1)?.to_vec().unwrap_err(), &[HERE, "no value outside a run"]);
    }

    fn an_index_that_leaves_its_range_is_refused_before_anything_runs(device) {
        let x = device.zeros::<u8>(1000)?.named("x");
        let mut graph = Graph::new(device);
        let passes = graph.parameter("passes", 5)?;
        graph.repeat(passes, |g, step| g.fill(step % 200 + 1, &x.at(step * 3)?))?;
        let mut executable = graph.compile()?;
        executable.set("passes", 1u64 << 50)?;
        assert_mentions(executable.run().unwrap_err(), &[HERE, "fill x", "on pass 334", "1002 is out of range"]);
        assert_eq!(x.to_vec()?, [0; 1000]);
        assert_mentions(executable.set("pases", 1).unwrap_err(), &[HERE, "did you mean `passes`"]);
        assert_mentions(executable.set("passes", 1.5).unwrap_err(), &[HERE, "integer"]);
        executable.set("passes", -1)?;
        assert_mentions(executable.run().unwrap_err(), &[HERE, "number of passes"]);
        executable.set("passes", 334)?;
        executable.run()?;
        assert_eq!(x.at(999)?.to_vec()?, [134]);
    }

    fn an_index_outside_its_loop(device) {
        let (x, mut graph, mut escaped) = (device.zeros::<i32>(1)?, Graph::new(device), None);
        graph.repeat(2, |_, step| {
            escaped = Some(step);
            Ok(())
        })?;
        graph.fill(escaped.unwrap(), &x)?;
        assert_mentions(graph.compile().unwrap_err(), &[HERE, "outside that loop"]);
    }
}

#[test]
fn graphs_past_the_limits_are_refused_quickly() {
    let device = simulator();
    let mut graph = Graph::new(&device);
    graph.fill(1, &device.zeros::<u8>(1).unwrap()).unwrap();
    for _ in 0..120 {
        let mut outer = Graph::new(&device);
        outer.call(&graph).unwrap();
        graph = outer;
    }
    assert_mentions(graph.compile().unwrap_err(), &["limit of 100"]);
    assert_mentions(
        Graph::new(&device).compile_with(&Options::new().batch(0)).unwrap_err(),
        &["at least one pass"],
    );
    assert_mentions(Device::open("gpu").unwrap_err(), &["`cuda:N`"]);
    assert_eq!(Device::cuda(9999).unwrap_err().kind(), ErrorKind::Unavailable);
}

/// Two kernels in a loop, of which the second goes wrong on pass 7.
fn fault(device: &Device) -> graphlaunch::Error {
    let module = load(
        device,
        "__global__ void fine(int* x) { *x = 1; }\n__global__ void wild(int* x, int step) { x[(step == 7) * (1ll << 36)] = 1; }",
    );
    let (x, mut graph) = (device.zeros::<i32>(1).unwrap(), Graph::new(device));
    let body = |g: &mut Graph, step| {
        launch!(g, module.kernel("fine")?.grid(1).block(1), (&x,))?;
        launch!(g, module.kernel("wild")?.grid(1).block(1), (&x, step))
    };
    graph.repeat(100, body).unwrap();
    graph.compile().unwrap().run().unwrap_err()
}

#[test]
fn a_kernel_that_faults_cpu() {
    let error = fault(&simulator());
    assert_eq!(error.kind(), ErrorKind::Fault);
    assert_mentions(error, &[HERE, "launch wild", "test.cu:2"]);
}

/// A fault ruins the process's GPU context, so this test runs itself again in child processes.
#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_faults_gpu() {
    const CHILD: &str = "GRAPHLAUNCH_TEST_FAULTING_CHILD";
    if std::env::var_os(CHILD).is_some() {
        return println!("{}", fault(&gpu()));
    }
    let child = |locate: &str| {
        let mut command = std::process::Command::new(std::env::current_exe().unwrap());
        command
            .args(["--ignored", "--nocapture", "a_kernel_that_faults_gpu"])
            .env(CHILD, "1")
            .env("GRAPHLAUNCH_LOCATE_FAULTS", locate);
        String::from_utf8(command.output().unwrap().stdout).unwrap()
    };
    assert_mentions(
        child("0"),
        &[HERE, "not its memory", "launch fine", "launch wild", "GRAPHLAUNCH_LOCATE_FAULTS=1", "1 passed"],
    );
    assert_mentions(child("1"), &[HERE, "launch wild: on pass 7: a kernel read or wrote", "1 passed"]);
}
