use graphlaunch::{Graph, Options};

use crate::support::common;

on_both_devices! {
    fn queued_runs_are_ordered_against_each_other_and_the_host(device) {
        let (slow, counter) = (common(device, "slow_count"), device.zeros::<i32>(2)?);
        let rounds = if crate::support::is_simulated(device) { 10 } else { 200_000 };
        let mut graph = Graph::new(device);
        graph.repeat(2, |g, _| launch!(g, slow.grid(1).block(1), (&counter, rounds)))?;
        let streams = [device.stream()?, device.stream()?, device.stream()?];
        let mut executables = [graph.compile()?, graph.compile_with(&Options::new().wait(true))?];
        for turn in 0..6 {
            executables[turn % 2].enqueue(&streams[turn % 3])?;
        }
        assert_eq!(counter.to_vec()?[0], 12);
        executables[0].enqueue(&streams[1])?;
        counter.write(&[100, 0])?;
        executables[1].enqueue(&streams[2])?;
        drop((executables, graph, slow, streams));
        assert_eq!(counter.to_vec()?[0], 102);
    }

    fn pinned_buffers_are_read_and_written_on_every_run(device) {
        let (input, output, x) = (device.pinned::<f32>(3)?, device.pinned::<f32>(3)?, device.zeros::<f32>(3)?);
        let mut graph = Graph::new(device);
        graph.copy(&input, &x)?;
        launch!(graph, common(device, "add").threads(3), (&x, 3, 0.5))?;
        graph.copy(&x, &output)?;
        let (mut executable, stream) = (graph.compile_with(&Options::new().wait(true))?, device.stream()?);
        for value in [1.0, 2.0] {
            input.write(&[value; 3])?;
            executable.enqueue(&stream)?;
            assert_eq!(output.to_vec()?, [value + 0.5; 3]);
        }
    }

    fn threads_take_turns_on_shared_buffers(device) {
        let (kernel, x, y) = (common(device, "triple_plus"), device.upload(&[1])?, device.zeros::<i32>(1)?);
        let mut graph = Graph::new(device);
        graph.repeat(101, |g, _| launch!(g, kernel.threads(1).block(1), (&x, &y, 1, 1)).and_then(|()| g.swap(&x, &y)))?;
        let states: Vec<i32> = std::iter::successors(Some(1), |x| Some((0..101).fold(*x, |x, _| (x * 3 + 1) % 10007))).take(41).collect();
        let work = |mut executable: graphlaunch::Executable| {
            for _ in 0..20 {
                executable.run().unwrap();
                assert!(states.contains(&x.to_vec().unwrap()[0]));
            }
        };
        let executables = [graph.compile()?, graph.compile_with(&Options::new().batch(3))?];
        std::thread::scope(|threads| executables.into_iter().for_each(|executable| drop(threads.spawn(|| work(executable)))));
        assert_eq!(x.to_vec()?, [states[40]]);
    }

    fn threads_share_a_device(device) {
        let count = common(device, "count");
        let work = || -> graphlaunch::Result<Vec<i32>> {
            let counter = device.zeros::<i32>(1)?;
            for passes in 0..30 {
                let mut graph = Graph::new(device);
                graph.repeat(passes, |g, _| launch!(g, count.grid(1).block(1), (&counter,)))?;
                graph.compile_with(&Options::new().batch(4))?.run()?;
            }
            counter.to_vec()
        };
        std::thread::scope(|scope| {
            for thread in [(); 4].map(|()| scope.spawn(work)) {
                assert_eq!(thread.join().unwrap().unwrap(), [435]);
            }
        });
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_borrowed_stream_runs_graphs_gpu() {
    let device = crate::support::gpu();
    let (owner, x) = (device.stream().unwrap(), device.zeros::<u8>(4).unwrap());
    // SAFETY: the owner outlives the borrower.
    let borrowed = unsafe { device.borrow_stream(owner.as_raw().unwrap()) }.unwrap();
    let mut graph = Graph::new(&device);
    graph.fill(9, &x).unwrap();
    graph.compile().unwrap().enqueue(&borrowed).unwrap();
    drop(borrowed);
    assert_eq!(x.to_vec().unwrap(), [9; 4]);
}
