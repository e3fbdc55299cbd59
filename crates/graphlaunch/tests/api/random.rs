use graphlaunch::{Mode, Options};

use crate::random_programs::{Bench, Program};

on_both_devices! {
    fn five_hundred_random_graphs_mean_their_steps_in_order(device) {
        let bench = Bench::new(device)?;
        for seed in 0..500 {
            let program = Program::new(seed);
            let meaning = program.meaning(2);
            for options in [&Options::new().mode(Mode::Plain), &program.options] {
                let found = bench.run(&program, options, 2).unwrap_or_else(|error| panic!("seed {seed}: {error}\n{program:#?}"));
                assert!(found == meaning, "seed {seed} differs under {options:?}:\n{program:#?}");
            }
        }
    }
}
