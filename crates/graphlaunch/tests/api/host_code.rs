use std::ops::ControlFlow;
use std::sync::mpsc::channel;

use graphlaunch::{ErrorKind, Graph, Options, Uses};

use crate::support::{all_forms, assert_mentions, common};

on_both_devices! {
    fn a_callback_sees_each_pass(device) {
        for options in all_forms() {
            let (counter, seen, (sender, received)) = (device.zeros::<i32>(1)?, device.pinned::<i32>(1)?, channel());
            let (count, mut graph) = (common(device, "count"), Graph::new(device));
            graph.repeat(30, |g, _| {
                launch!(g, count.grid(1).block(1), (&counter,))?;
                g.copy(&counter, &seen)?;
                g.callback(Uses::new().reads(&seen), move |scope| sender.send(scope.read(&seen)?[0]).map_err(graphlaunch::Error::other))
            })?;
            graph.compile_with(&options)?.run()?;
            assert!(received.try_iter().eq(1..=30));
        }
    }

    fn a_panic_in_a_callback_is_an_error_of_the_run(device) {
        let (mut graph, mut calls) = (Graph::new(device), 0);
        graph.callback(Uses::new(), move |_| {
            calls += 1;
            assert!(calls % 2 == 0, "call {calls}");
            Ok(())
        })?;
        let (mut executable, stream) = (graph.compile_with(&Options::new().wait(true))?, device.stream()?);
        let error = executable.run().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Other);
        assert_mentions(error, &["host_code.rs:", "callback", "panicked: call 1"]);
        executable.run()?;
        executable.enqueue(&stream)?;
        assert_mentions(stream.synchronize().unwrap_err(), &["call 3"]);
        executable.run()?;
    }

    fn the_error_of_a_closure_is_the_source_of_the_runs(device) {
        let fail = || Err(graphlaunch::Error::other(std::fmt::Error));
        for options in all_forms() {
            let [mut callback, mut host] = std::array::from_fn(|_| Graph::new(device));
            callback.repeat(3, |g, _| g.callback(Uses::new(), move |_| fail()))?;
            host.repeat(3, |g, _| g.host(Uses::new(), move |_| fail()))?;
            for graph in [callback, host] {
                let error = graph.compile_with(&options)?.run().unwrap_err();
                assert!(std::error::Error::source(&error).is_some_and(|source| source.is::<std::fmt::Error>()), "{error}");
            }
        }
    }

    fn a_callback_cannot_call_cuda(device) {
        let (x, mut graph) = (device.zeros::<i32>(1)?, Graph::new(device));
        assert_mentions(graph.callback(Uses::new().reads(&x), |_| Ok(())).unwrap_err(), &["pinned"]);
        graph.callback(Uses::new(), move |_| x.to_vec().map(drop))?;
        assert_mentions(graph.compile()?.run().unwrap_err(), &["host_code.rs:", "inside a callback"]);
    }

    fn a_read_back_sees_each_pass_and_can_cancel_the_loop(device) {
        for options in all_forms() {
            let (counter, after, (sender, received)) = (device.zeros::<i32>(1)?, device.zeros::<i32>(1)?, channel());
            let (count, mut graph) = (common(device, "count"), Graph::new(device));
            graph.repeat(1u64 << 40, |g, _| {
                launch!(g, count.grid(1).block(1), (&counter,))?;
                g.read_back(&counter, move |value| {
                    sender.send(value[0]).unwrap();
                    if value[0] == 200 { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
                })
            })?;
            graph.copy(&counter, &after)?;
            let mut executable = graph.compile_with(&options)?;
            executable.run()?;
            assert!(received.try_iter().eq(1..=200));
            let stats = &executable.loops()?[0];
            assert!(stats.stopped() && (200..240).contains(&stats.passes()));
            assert_eq!(after.to_vec()?, [stats.passes() as i32]);
        }
    }

    fn a_break_can_do_anything_with_swapped_buffers(device) {
        let kernel = common(device, "triple_plus");
        for options in all_forms() {
            let (x, y, (sender, received)) = (device.upload(&[1])?, device.zeros::<i32>(1)?, channel());
            let mut graph = Graph::new(device);
            graph.repeat(3, |g, step| {
                launch!(g, kernel.threads(1), (&x, &y, 1, 0))?;
                g.swap(&x, &y)?;
                g.host(Uses::new().value(step), move |scope| {
                    sender.send((scope.integer(step)?, x.to_vec()?[0])).unwrap();
                    x.write(&[x.to_vec()?[0] + 1])
                })
            })?;
            graph.compile_with(&options)?.run()?;
            assert!(received.try_iter().eq([(0, 3), (1, 12), (2, 39)]));
        }
    }

    fn events_order_a_graph_against_other_streams(device) {
        let (slow, counter, event) = (common(device, "slow_count"), device.zeros::<i32>(2)?, device.event()?);
        let rounds = if crate::support::is_simulated(device) { 10 } else { 500_000 };
        let (seen, mut first, mut second) = (device.pinned::<i32>(2)?, Graph::new(device), Graph::new(device));
        launch!(first, slow.grid(1).block(1), (&counter, rounds))?;
        first.record(&event)?;
        second.wait(&event)?;
        second.copy(&counter, &seen)?;
        let streams = [device.stream()?, device.stream()?];
        for (options, expected) in all_forms().iter().zip(1..) {
            let mut executables = [first.compile_with(options)?, second.compile_with(options)?];
            executables.iter_mut().zip(&streams).try_for_each(|(executable, stream)| executable.enqueue(stream).map(drop))?;
            event.synchronize()?;
            assert_eq!(seen.to_vec()?[0], expected);
        }
    }
}
