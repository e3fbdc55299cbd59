//! Fused and tiled forms against the steps one at a time.

use graphlaunch::Device;
use graphlaunch_fusion::{Action, Boundary, Loop, Lowered, Tiling, fuse, tile};
use graphlaunch_ir::ScalarType;
use graphlaunch_model::DeviceProfile;
use rand::Rng;

use crate::for_seeds;
use crate::harness::{Program, compile};
use crate::random::Random;
use crate::workloads::{chain, conjugate_gradients, fdtd, heat, iterated};

on_both_devices!(
    random_runs_fuse,
    random_loops_tile,
    the_models_choices_keep_the_bits,
    usual_programs_fuse_into_few_launches,
    temporaries_vanish_and_long_chains_are_split
);

fn assert_same(device: &Device, program: &Program, form: &Lowered, repetitions: u64, label: &str) {
    let module = compile(device, program.singles().iter().chain([form]));
    let expected = program.run_plain(device, &module, repetitions * form.passes);
    let is_same = program.run(device, &module, form, repetitions) == expected;
    assert!(is_same, "{label}: {}\n{:?}\n{:#?}", form.summary, program.arrays, program.steps);
}

fn fused(program: &Program) -> Lowered {
    fuse(&program.arrays, &program.steps, &DeviceProfile::simulator()).unwrap()
}

fn tiled(program: &Program, passes: u64) -> Result<Vec<Lowered>, String> {
    tile(&program.arrays, &program.steps, program.index, Some(passes), &DeviceProfile::simulator())
}

fn launches(actions: &[Action]) -> usize {
    actions.iter().filter(|action| matches!(action, Action::Launch(_))).count()
}

fn random_runs_fuse(device: &Device) {
    for_seeds(24, |seed| {
        let mut random = Random::new(seed);
        let program = random.program(true);
        // With one multiprocessor, small arrays get the code of large ones.
        let profile =
            DeviceProfile { multiprocessors: random.pick(&[0, 1, 132]), ..DeviceProfile::simulator() };
        assert_same(
            device,
            &program,
            &fuse(&program.arrays, &program.steps, &profile).unwrap(),
            1,
            &format!("seed {seed}"),
        );
    });
}

fn random_loops_tile(device: &Device) {
    let profile = DeviceProfile::simulator();
    let summaries = for_seeds(48, |seed| {
        let mut random = Random::new(seed);
        let program = random.program(false);
        let body = Loop::new(&program.arrays, &program.steps, program.index, &profile).ok()?;
        let rank = program.arrays[0].shape.len();
        let attempt = |_| {
            let mut tiling = Tiling { threads: [1; 3], cells: [1; 3], passes: random.0.random_range(2..5) };
            for axis in 3 - rank..3 {
                tiling.threads[axis] = random.pick(&[1, 2, 3, 4, 5, 8, 8, 16, 32]);
                tiling.cells[axis] = random.pick(if axis == 2 { &[1, 2, 4] } else { &[1, 2, 3] });
            }
            let is_quick =
                body.demand(&tiling).is_some_and(|demand| demand.blocks * demand.warps as f64 <= 4.0);
            is_quick.then(|| body.lower(&tiling).unwrap())
        };
        let form = (0..100).find_map(attempt)?;
        assert_same(device, &program, &form, random.pick(&[1, 2, 3]), &format!("seed {seed}"));
        Some(form.summary)
    });
    let tried = summaries.iter().flatten().count();
    let cut = summaries.iter().flatten().filter(|summary| !summary.ends_with(" 1 block")).count();
    assert!(
        2 * tried > summaries.len() && 2 * cut > tried,
        "{tried} loops were tiled, {cut} in several blocks"
    );
}

fn the_models_choices_keep_the_bits(device: &Device) {
    let maps = iterated(ScalarType::F32, &[50, 41], Boundary::Clamp, "3.7f * t * (1 - t)");
    let ring = iterated(ScalarType::U8, &[16, 32], Boundary::Wrap, "t(-1, 1) + 3 * t(1, 0) + t(0, -1)");
    for program in [heat(&[70, 64]), heat(&[8, 24, 21]), fdtd(12, 11, 5), maps, ring] {
        let forms = tiled(&program, 12).unwrap();
        assert_eq!(launches(forms[0].interior.as_ref().unwrap_or(&forms[0].actions)), 1);
        assert_same(device, &program, &forms[0], 2, "the first choice");
    }
}

fn usual_programs_fuse_into_few_launches(device: &Device) {
    let programs = [
        (chain(140_001, 32), 1),
        (fdtd(12, 11, 9), 2),
        (conjugate_gradients(32), 1),
        (conjugate_gradients(100), 6),
    ];
    for (program, most) in programs {
        let form = fused(&program);
        assert!(launches(&form.actions) <= most, "{}", form.summary);
        assert_same(device, &program, &form, 1, "fused");
    }
}

fn temporaries_vanish_and_long_chains_are_split(device: &Device) {
    let form = fused(&chain(1 << 20, 32));
    let [Action::Launch(launch)] = &form.actions[..] else { panic!("{}", form.summary) };
    let is_array = |argument: &&_| matches!(argument, graphlaunch_fusion::Argument::Array { .. });
    assert_eq!(launch.arguments.iter().filter(is_array).count(), 2);

    let long = chain(3000, 400);
    let form = fused(&long);
    assert!((4..8).contains(&launches(&form.actions)), "{}", form.summary);
    assert_same(device, &long, &form, 1, "split");
}

#[test]
fn loops_that_cannot_gain_say_why() {
    let why = |program: &Program, passes| tiled(program, passes).unwrap_err();
    assert!(why(&conjugate_gradients(64), 100).contains("plan.toml:7 is a reduction"));
    assert!(why(&heat(&[64, 64]), 1).contains("two passes"));
    let stencil = |text| iterated(ScalarType::I32, &[64, 64, 64], Boundary::Clamp, text);
    assert!(why(&stencil("int v = t(0,0,1); while (v > 1) v /= 2; return v;"), 100).contains("has a loop"));
    assert!(why(&stencil("t(0, 0, 40)"), 100).contains("reaches more than"));
    let wide = "t(3,0,0) + t(-3,0,0) + t(0,3,0) + t(0,-3,0) + t(0,0,3) + t(0,0,-3)";
    assert!(why(&stencil(wide), 100).contains("would not pay"));
}
