use std::ops::ControlFlow;

use graphlaunch::{ErrorKind, Graph, Options, Value};

use crate::support::{all_forms, assert_mentions, common};

on_both_devices! {
    fn the_number_of_passes_changes_without_compiling(device) {
        let (kernel, x, y) = (common(device, "triple_plus"), device.zeros::<i32>(1)?, device.zeros::<i32>(1)?);
        let mut graph = Graph::new(device);
        let passes = graph.parameter("passes", 10)?;
        graph.repeat(passes, |g, step| {
            launch!(g, kernel.threads(1).block(1), (&x, &y, 1, step))?;
            g.swap(&x, &y)
        })?;
        let (mut executable, mut expected) = (graph.compile()?, 0);
        for passes in (0..40).map(|round| round * round * 7 % 331).chain([5001, 5001, 3]) {
            executable.set("passes", passes)?;
            assert_eq!(executable.run()?.kernels(), passes as u64);
            assert_eq!(executable.loops()?[0].passes(), passes as u64);
            expected = (0..passes).fold(expected, |x, step| (x * 3 + step) % 10007);
            assert_eq!(x.to_vec()?, [expected]);
        }
    }

    fn a_long_loop_is_batched_and_a_short_one_only_once_it_repeats(device) {
        let (count, counter) = (common(device, "count"), device.zeros::<i32>(1)?);
        let compile = |passes: u32| {
            let mut graph = Graph::new(device);
            graph.repeat(passes, |g, _| launch!(g, count.grid(1).block(1), (&counter,)))?;
            graph.compile()
        };
        assert!(compile(10_000)?.run()?.launches() < 1000);
        let mut short = compile(3)?;
        assert_eq!(short.run()?.launches(), 3);
        assert_mentions(short.report(), &["would not yet repay"]);
        (0..300).try_for_each(|_| short.run().map(drop))?;
        assert_eq!(short.run()?.launches(), 1);
        assert_eq!(counter.to_vec()?, [10_000 + 3 * 302]);
    }

    fn slices_follow_the_index(device) {
        for options in all_forms() {
            let (history, triangle, now) = (device.zeros::<f64>([30, 2])?, device.zeros::<u16>(30)?, device.zeros::<f64>(2)?);
            let mut graph = Graph::new(device);
            graph.repeat(30, |g, step| {
                g.fill(step * 0.1, &now)?;
                g.copy(&now, &history.at(step)?)?;
                g.fill(step, &triangle.slice(..Value::from(29) - step)?)
            })?;
            graph.compile_with(&options)?.run()?;
            assert_eq!(history.to_vec()?, (0..60).map(|cell| f64::from(cell / 2) * 0.1).collect::<Vec<_>>());
            assert_eq!(triangle.to_vec()?, (0..30).map(|cell| 28u16.saturating_sub(cell)).collect::<Vec<_>>());
        }
    }

    fn an_inner_count_may_depend_on_the_outer_index(device) {
        let count = common(device, "count");
        for options in all_forms() {
            let counter = device.zeros::<i32>(1)?;
            let mut graph = Graph::new(device);
            graph.repeat(40, |g, outer| g.repeat(outer, |g, _| g.repeat(3, |g, _| launch!(g, count.grid(1).block(1), (&counter,)))))?;
            let mut executable = graph.compile_with(&options)?;
            executable.run()?;
            assert_eq!(counter.to_vec()?, [2340]);
            assert_eq!(executable.loops()?.iter().map(|stats| stats.passes()).collect::<Vec<_>>(), [40, 780, 2340]);
        }
    }

    fn a_loop_that_is_never_reached_needs_no_valid_count(device) {
        let (x, mut graph) = (device.zeros::<i32>(1)?, Graph::new(device));
        let passes = graph.parameter("passes", 0)?;
        graph.repeat(passes, |g, outer| g.repeat(passes - outer - 1, |g, _| g.fill(1, &x)))?;
        all_forms().iter().try_for_each(|options| graph.compile_with(options)?.run().map(drop))?;
        assert_eq!(x.to_vec()?, [0]);
    }

    fn large_copies_fills_and_swaps_of_every_width(device) {
        const LEN: usize = (1 << 18) + 3;
        for options in all_forms() {
            let (bytes, more_bytes) = (device.zeros::<u8>(1001)?, device.zeros::<u8>(1001)?);
            let (wide, more_wide) = (device.zeros::<i64>(LEN)?, device.zeros::<i64>(LEN)?);
            let mut graph = Graph::new(device);
            graph.fill(200, &bytes.slice(3..)?)?;
            graph.swap(&bytes, &more_bytes)?;
            graph.fill(-1, &wide)?;
            graph.fill(1i64 << 40, &wide.slice(1..)?)?;
            graph.copy(&wide.slice(..LEN - 1)?, &more_wide.slice(1..)?)?;
            graph.compile_with(&options)?.run()?;
            assert_eq!((bytes.to_vec()?, &more_bytes.to_vec()?[1..5]), (vec![0; 1001], &[0, 0, 200, 200][..]));
            let found = more_wide.to_vec()?;
            assert_eq!((&found[..3], found[LEN - 1]), (&[0, -1, 1 << 40][..], 1 << 40));
        }
    }

    fn a_stopped_run_names_its_step_and_leaves_that_state(device) {
        let (kernel, x, y) = (common(device, "triple_plus"), device.zeros::<i32>(1)?, device.zeros::<i32>(1)?);
        let mut graph = Graph::new(device);
        graph.repeat(1u64 << 40, |g, _| {
            launch!(g, kernel.threads(1).block(1), (&x, &y, 1, 1))?;
            g.swap(&x, &y)
        })?;
        let mut done = 0;
        let error = graph.compile_with(&Options::new().batch(3))?.run_with(|progress| {
            done = progress.done();
            assert_eq!(progress.total(), Some(1 << 40));
            if done > 50 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        }).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Interrupted);
        assert_mentions(error, &["launch triple_plus", "loops.rs:", &format!("on pass {done}")]);
        assert_eq!(x.to_vec()?, [(0..done).fold(0, |x, _| (x * 3 + 1) % 10007)]);
    }

    fn a_swapped_temporary_needs_no_value_where_it_is_not_read(device) {
        let kernel = common(device, "triple_plus");
        for (options, passes) in all_forms().into_iter().zip([1, 3, 4, 7]) {
            let (x, next) = (device.upload(&[1, 2])?, device.temporary::<i32>(2)?);
            let mut graph = Graph::new(device);
            graph.repeat(passes, |g, _| {
                launch!(g, kernel.threads(2), (&x, &next, 2, 0))?;
                g.swap(&x, &next)
            })?;
            graph.compile_with(&options)?.run()?;
            assert_eq!(x.to_vec()?, [3i32.pow(passes), 2 * 3i32.pow(passes)]);
        }
    }
}
