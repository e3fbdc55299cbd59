//! The ways in which users of CUDA Graphs get hurt, each made impossible or loud. Those that concern
//! captures, flags, caches and libraries are with the other tests of those.

use graphlaunch::{Graph, Options};

use crate::support::{all_forms, common};

on_both_devices! {
    fn replay_never_writes_to_freed_memory(device) {
        const LEN: usize = 1 << 18;
        let mut graph = Graph::new(device);
        let scratch = device.zeros::<f32>(LEN)?;
        launch!(graph, common(device, "add").threads(LEN), (&scratch, LEN, 1.0))?;
        let mut executable = graph.compile_with(&Options::new().wait(true))?;
        drop((scratch, graph));

        let others = (0..20).map(|_| device.upload(&[7.0f32; LEN])).collect::<Result<Vec<_>, _>>()?;
        executable.run()?;
        for other in others {
            assert!(other.to_vec()?.iter().all(|value| *value == 7.0));
        }
    }

    fn temporaries_do_not_add_up(device) {
        let len = if device.is_simulator() { 4 << 20 } else { 64 << 20 };
        let (out, mut graph) = (device.zeros::<f32>(3)?, Graph::new(device));
        for number in 0..3 {
            let scratch = device.temporary::<f32>(len)?;
            graph.fill(number + 1, &scratch)?;
            graph.copy(&scratch.at(len - 1)?, &out.at(number)?)?;
        }
        let mut executable = graph.compile_with(&Options::new().wait(true))?;
        executable.run()?;
        assert_eq!((executable.footprint(), out.to_vec()?), (4 * len, vec![1.0, 2.0, 3.0]));
    }

    fn a_scalar_is_not_frozen(device) {
        let add = common(device, "add");
        for options in all_forms() {
            let (x, mut expected) = (device.zeros::<f32>(1)?, 0.0f32);
            let mut graph = Graph::new(device);
            let (rate, first) = (graph.parameter("rate", 1.0)?, graph.parameter("first", 0)?);
            graph.repeat(5, |g, step| launch!(g, add.threads(1), (&x, 1, rate * (first + step))))?;
            let mut executable = graph.compile_with(&options)?;
            for round in 0..40 {
                let rate = 0.3 / f64::from(1 << (round % 20));
                executable.set("rate", rate)?;
                executable.set("first", 5 * round)?;
                executable.run()?;
                (0..5).for_each(|step| expected += (rate * f64::from(5 * round + step)) as f32);
            }
            assert_eq!(x.to_vec()?, [expected]);
        }
    }

    fn swapped_buffers_with_an_odd_count(device) {
        let kernel = common(device, "triple_plus");
        for (batch, total) in [1, 2, 3, 5].into_iter().flat_map(|batch| [0, 1, 12, 13].map(|total| (batch, total))) {
            let (x, y) = (device.upload(&[1])?, device.upload(&[-1])?);
            let mut graph = Graph::new(device);
            graph.repeat(total, |g, _| {
                launch!(g, kernel.threads(1), (&x, &y, 1, 2))?;
                g.swap(&x, &y)
            })?;
            let stats = graph.compile_with(&Options::new().batch(batch))?.run()?;
            let expected = (0..total).fold((1, -1), |(x, _), _| ((x * 3 + 2) % 10007, x));
            assert_eq!((x.to_vec()?[0], y.to_vec()?[0]), expected, "batch {batch} of {total}");
            assert_eq!(stats.kernels(), total);
            assert_eq!(stats.launches(), total.min(total / batch.min(total.max(1)) + total % batch.min(total.max(1))));
        }
    }

    fn warm_up_does_not_advance_the_simulation(device) {
        let count = common(device, "count");
        for (options, steps) in all_forms().into_iter().flat_map(|options| [0, 1, 2, 100].map(|steps| (options.clone(), steps))) {
            let counter = device.zeros::<i32>(1)?;
            let mut graph = Graph::new(device);
            graph.repeat(steps, |g, _| launch!(g, count.grid(1).block(1), (&counter,)))?;
            let mut executable = graph.compile_with(&options)?;
            graph.check(&options)?;
            assert_eq!(counter.to_vec()?, [0]);
            executable.run()?;
            assert_eq!(counter.to_vec()?, [steps]);
        }
    }
}
