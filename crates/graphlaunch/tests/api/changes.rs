//! Parameters, rebinding and whole-graph updates.

use graphlaunch::{Graph, Options};

use crate::support::{assert_mentions, common};

on_both_devices! {
    fn a_parameter_patches_only_the_nodes_that_use_it(device) {
        let (add, x, mut graph) = (common(device, "add"), device.zeros::<f32>(1)?, Graph::new(device));
        let amount = graph.parameter("amount", 1.0)?;
        for node in 0..100 {
            launch!(graph, add.threads(1), (&x, 1, if node % 25 == 0 { amount.into() } else { graphlaunch::Value::from(0) }))?;
        }
        let mut executable = graph.compile_with(&Options::new().wait(true))?;
        assert_eq!(executable.run()?.patches(), 0);
        executable.set("amount", 10)?;
        assert_eq!([executable.run()?.patches(), executable.run()?.patches()], [4, 0]);
        assert_eq!(x.to_vec()?, [84.0]);
    }

    fn a_value_that_does_not_fit_is_refused_before_any_step_runs(device) {
        let (x, byte, cells) = (device.zeros::<i32>(1)?, device.zeros::<u8>(1)?, device.zeros::<i32>(4)?);
        for (also_a_place, bad) in [(false, 256), (true, 4)] {
            let mut graph = Graph::new(device);
            let value = graph.parameter("value", 0)?;
            graph.fill(value, &x)?;
            graph.fill(value, &byte)?;
            if also_a_place {
                graph.fill(value, &cells.at(value)?)?;
            }
            let mut executable = graph.compile_with(&Options::new().mode(graphlaunch::Mode::Plain))?;
            for good in [3, 2] {
                executable.set("value", good)?;
                executable.run()?;
                executable.set("value", bad)?;
                assert!(executable.run().is_err());
                assert_eq!(x.to_vec()?, [good]);
            }
        }
    }

    fn repeated_runs_follow_each_change_between_them(device) {
        let (add, x, other) = (common(device, "add"), device.zeros::<f32>(1)?, device.zeros::<f32>(1)?);
        let mut graph = Graph::new(device);
        let (steps, amount) = (graph.parameter("steps", 4)?, graph.parameter("amount", 1.0)?);
        graph.repeat(steps, |g, step| launch!(g, add.threads(1), (&x, 1, amount * step)))?;
        for options in [Options::new(), Options::new().wait(true), Options::new().batch(3)] {
            let (mut executable, mut now, mut expected) = (graph.compile_with(&options)?, (4, 1, 0), [0, 0]);
            x.write(&[0.0]).and(other.write(&[0.0]))?;
            for run in 1..=200 {
                match run % 40 {
                    10 => now.0 = 3 + run % 3,
                    20 => now.1 += 1,
                    30 => now.2 = 1 - now.2,
                    _ => {}
                }
                if run % 10 == 0 {
                    executable.set("steps", now.0).and(executable.set("amount", now.1))?;
                    // SAFETY: the kernel touches one element of either.
                    unsafe { executable.rebind(&x, [&x, &other][now.2]) }?;
                }
                assert_eq!((executable.run()?.kernels(), executable.loops()?[0].passes()), (now.0, now.0));
                expected[now.2] += now.1 * now.0 * (now.0 - 1) / 2;
            }
            assert_eq!([x.to_vec()?[0], other.to_vec()?[0]], expected.map(|sum| sum as f32));
        }
    }

    fn a_rebound_buffer_is_patched_in_unless_it_overlaps(device) {
        let (kernel, count) = (common(device, "triple_plus"), common(device, "count"));
        let (input, output, pair) = (device.upload(&[1])?, device.zeros::<i32>(1)?, device.zeros::<i32>(2)?);
        let mut graph = Graph::new(device);
        graph.repeat(4, |g, _| launch!(g, count.grid(1).block(1), (pair.at(1)?,)))?;
        launch!(graph, kernel.threads(1), (&input, &output, 1, 0))?;
        launch!(graph, count.grid(1).block(1), (pair.at(1)?,))?;
        let (mut executable, stream) = (graph.compile_with(&Options::new().wait(true))?, device.stream()?);
        for value in 2..100 {
            let fresh = device.upload(&[value])?;
            // SAFETY: the kernel reads one element of whatever it is given.
            unsafe { executable.rebind(&input, &fresh) }?;
            assert_eq!(executable.enqueue(&stream)?.patches(), 1);
        }
        assert_eq!(output.to_vec()?, [297]);

        // SAFETY: as above.
        unsafe { executable.rebind(&input, &pair.at(1)?) }?;
        executable.run()?;
        assert_eq!(output.to_vec()?, [3 * (98 * 5 + 4)]);
        // SAFETY: it is refused.
        assert_mentions(unsafe { executable.rebind(&input, &pair) }.unwrap_err(), &["changes.rs:", "the length"]);
    }

    fn an_update_reuses_graphs_of_the_same_form_and_says_why_not(device) {
        let (add, x) = (common(device, "add"), device.zeros::<f32>(1000)?);
        let graph_of = |len: usize, steps: usize| {
            let mut graph = Graph::new(device);
            (0..steps).try_for_each(|_| launch!(graph, add.threads(len), (&x, len, 1.0))).map(|()| graph)
        };
        let mut executable = graph_of(10, 3)?.compile_with(&Options::new().wait(true))?;
        executable.run()?;
        let handles = executable.raw_graphs();
        executable.update(&graph_of(1000, 3)?)?;
        assert_eq!(executable.run()?.launches(), 1);
        assert!(executable.raw_graphs() == handles && !executable.report().to_string().contains("built anew"));
        executable.update(&graph_of(500, 4)?)?;
        assert_eq!(executable.run()?.launches(), 1);
        assert_mentions(executable.report(), &["built anew", "nodes"]);
        let found = x.to_vec()?;
        assert_eq!([found[0], found[10], found[500]], [10.0, 7.0, 3.0]);
    }
}
