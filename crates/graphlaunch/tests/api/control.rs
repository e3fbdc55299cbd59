use graphlaunch::{Argument, Graph, Options};

use crate::support::{all_forms, assert_mentions, common, load};

const HALVE: &str = "
    __global__ void halve(const float* x, float* next, int* done) { *next = *x / 2; *done = !(*next >= 1); }";

on_both_devices! {
    fn a_loop_stops_on_the_pass_that_a_plain_one_would(device) {
        let halve = load(device, HALVE).kernel("halve")?;
        let forms = all_forms().into_iter().chain([Options::new().interruptible(true), Options::new().batch(3)]);
        for (options, (start, every, passes)) in forms.flat_map(|options| [(1.5, 1, 1), (5.0, 1, 3), (1e30, 1, 100), (1e30, 7, 105), (f32::NAN, 1, 1)].map(|case| (options.clone(), case))) {
            let (x, next, done) = (device.upload(&[start])?, device.zeros::<f32>(1)?, device.zeros::<i32>(1)?);
            let mut graph = Graph::new(device);
            graph.repeat_until(1_000_000, &done, every, |g, _| {
                launch!(g, halve.grid(1).block(1), (&x, &next, &done))?;
                g.swap(&x, &next)
            })?;
            let mut executable = graph.compile_with(&options)?;
            assert_eq!(executable.run()?.kernels(), passes);
            let stats = &executable.loops()?[0];
            assert_eq!((stats.passes(), stats.stopped(), stats.exhausted()), (passes, true, false), "{options:?}");
            assert!(start.is_nan() || (x.to_vec()?, next.to_vec()?) == (vec![start / 2f32.powi(passes as i32)], vec![start / 2f32.powi(passes as i32 - 1)]));
        }
    }

    fn a_loop_that_does_not_converge_says_so(device) {
        let count = common(device, "count");
        for (options, (set, passes)) in all_forms().into_iter().flat_map(|options| [(0, 0), (1, 400)].map(|case| (options.clone(), case))) {
            let (flag, counter) = (device.upload(&[set])?, device.zeros::<i32>(1)?);
            let mut graph = Graph::new(device);
            graph.repeat_while(400, &flag, 1, |g, _| launch!(g, count.grid(1).block(1), (&counter,)))?;
            let mut executable = graph.compile_with(&options)?;
            executable.run()?;
            executable.enqueue(&device.stream()?)?;
            let stats = &executable.loops()?[0];
            assert_eq!((stats.passes(), stats.exhausted(), counter.to_vec()?), (passes, set == 1, vec![2 * passes as i32]));
        }
    }

    fn content_that_a_device_loop_forbids_is_hoisted_or_runs_on_the_host(device) {
        let halve = load(device, HALVE).kernel("halve")?;
        for with_callback in [false, true] {
            let (x, next, done, seen) = (device.upload(&[100.0f32])?, device.temporary::<f32>(1)?, device.zeros::<i32>(1)?, device.pinned::<f32>(1)?);
            let mut graph = Graph::new(device);
            graph.repeat_until(50, &done, 1, |g, _| {
                launch!(g, halve.grid(1).block(1), (&x, &next, &done))?;
                g.copy(&next, &x)?;
                g.copy(&x, &seen)?;
                if with_callback { g.callback(graphlaunch::Uses::new(), |_| Ok(())) } else { Ok(()) }
            })?;
            let mut executable = graph.compile()?;
            executable.run()?;
            assert_eq!(seen.to_vec()?, [0.78125]);
            assert_mentions(executable.report(), if with_callback { &["waits for the host", "callback at"] } else { &["runs on the device"] });
        }
    }

    fn a_flag_must_be_one_element(device) {
        let flags = device.zeros::<u32>(2)?.named("flags");
        assert_mentions(Graph::new(device).when(&flags, |_| Ok(())).unwrap_err(), &["control.rs:", "one i32 or u32 element", "`flags`"]);
        assert_mentions(Graph::new(device).repeat_until(5, &flags.at(0)?, 0, |_, _| Ok(())).unwrap_err(), &["at least 1"]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn cooperative_and_cluster_launches_gpu() {
    let device = crate::support::gpu();
    let text = "
        #include <cooperative_groups.h>
        __global__ void rotate(int* x) {
            auto grid = cooperative_groups::this_grid();
            int next = x[(blockIdx.x + 1) % gridDim.x];
            grid.sync();
            x[blockIdx.x] = next;
        }
        __global__ void rank(int* x, const int* none) { x[blockIdx.x] += 10 * cooperative_groups::this_cluster().block_rank(); }";
    let module = load(&device, text);
    let (rotate, rank) = (module.kernel("rotate").unwrap(), module.kernel("rank").unwrap());
    for options in all_forms() {
        let (x, mut graph) = (device.upload(&[0, 1, 2, 3]).unwrap(), Graph::new(&device));
        graph.repeat(101, |g, _| launch!(g, rotate.grid(4).block(1).cooperative(), (&x,))).unwrap();
        graph
            .repeat(50, |g, _| launch!(g, rank.grid(4).block(1).cluster(2), (&x, Argument::address(0))))
            .unwrap();
        assert_mentions(
            launch!(graph, rank.grid(4).cluster(3), (&x, Argument::address(0))).unwrap_err(),
            &["must divide"],
        );
        graph.compile_with(&options).unwrap().run().unwrap();
        assert_eq!(x.to_vec().unwrap(), [1, 502, 3, 500]);
    }
}
