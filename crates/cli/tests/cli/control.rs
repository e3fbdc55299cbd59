//! The steps that a flag decides, and those that the host carries out.

use crate::Folder;

const FORMS: [&str; 4] = ["--mode plain", "--mode graph", "--mode auto", "--batch 3 --wait"];

/// A plan that runs `steps`. Its graph `halve` halves `x`, and sets `flag` once that is under 1.
fn with_steps(steps: &str) -> Folder {
    Folder::new(&format!(
        "sources = ['kernels.cu']
        constants = {{ most = 1000, every = 1, start = 0 }}
        buffers.x = {{ type = 'f32', shape = 1, fill = 96 }}
        buffers.next = {{ type = 'f32', shape = 1 }}
        buffers.flag = {{ type = 'i32', shape = 1, fill = 'start' }}
        graphs.halve = [
          {{ launch = 'halve', grid = 1, block = 1, args = ['x', 'next', 'flag'] }},
          {{ swap = ['x', 'next'] }},
        ]
        graphs.main = [{steps}]"
    ))
}

/// Asserts that in every form the first loop makes `passes`, and leaves `x` halved that often.
#[track_caller]
fn assert_passes(folder: &Folder, options: &str, passes: i32, stopped: bool) {
    for form in FORMS {
        let outcome = folder.call(&format!("run --json --output x=x.txt {form} {options}")).ends(0, &[]);
        let found = &outcome.json()["loops"][0];
        assert!(found["passes"] == passes && found["stopped"] == stopped, "{form}: {found}");
        assert_eq!(folder.read("x.txt").trim().parse(), Ok(96.0 / 2f32.powi(passes)), "{form}");
        assert_eq!(
            outcome.stderr.contains("warning: the loop at plan.toml:10 made all its passes"),
            !stopped
        );
    }
}

#[test]
fn until_tests_its_flag_after_passes() {
    let folder = with_steps("{ repeat = 'most', do = 'halve', until = 'flag', every = 'every' }");
    assert_passes(&folder, "--set start=1", 7, true);
    assert_passes(&folder, "--set every=5", 10, true);
    assert_passes(&folder, "--set most=7", 7, true);
    assert_passes(&folder, "--set most=6", 6, false);
}

#[test]
fn while_tests_its_flag_before_passes() {
    let folder = with_steps(
        "{ repeat = 'most', while = 'flag', every = 'every', do = [
           { launch = 'halve', grid = 1, block = 1, args = ['x', 'x', 'ignored'] },
           { launch = 'count_down', grid = 1, block = 1, args = ['flag'] },
         ] }",
    );
    folder.write("plan.toml", folder.read("plan.toml") + "\nbuffers.ignored = { type = 'i32', shape = 1 }");
    assert_passes(&folder, "", 0, true);
    assert_passes(&folder, "--set start=3", 3, true);
    // The flag is zero only between two tests.
    assert_passes(&folder, "--set start=3 --set every=2 --set most=9", 9, false);
}

#[test]
fn choices_run_one_body_or_none() {
    let cases = [
        ("{ if = 'flag', do = 'halve' }", [96.0, 48.0, 48.0]),
        ("{ if = 'flag', do = 'halve', else = [{ fill = 5, to = 'x' }] }", [5.0, 48.0, 48.0]),
        ("{ switch = 'flag', cases = [[{ fill = 5, to = 'x' }], 'halve'] }", [5.0, 48.0, 96.0]),
    ];
    for (step, expected) in cases {
        let folder = with_steps(step);
        for mode in ["plain", "auto"] {
            let found =
                [0, 1, -1].map(|flag| folder.result("x", &format!("--mode {mode} --set start={flag}"))[0]);
            assert_eq!(found, expected, "{step} in mode {mode}");
        }
    }
}

const WITH_OUTPUT: &str = "{ repeat = 3, as = 't', do = [{ do = 'halve' }, { print = 'x' }, { save = 'x', to = 'x_{10 * t}.txt' }] }";

#[test]
fn print_and_save_see_each_pass() {
    for form in FORMS {
        let folder = with_steps(WITH_OUTPUT);
        let outcome = folder.call(&format!("run --output x=last.txt {form}")).ends(0, &[]);
        assert_eq!(outcome.stdout, "x = 48.0\nx = 24.0\nx = 12.0\n");
        let saved = [0, 10, 20].map(|t| folder.read(&format!("x_{t}.txt")).trim().parse::<f32>().unwrap());
        assert_eq!(saved, [48.0, 24.0, 12.0]);
    }
}

#[test]
fn print_keeps_out_of_the_way_of_json() {
    let outcome = with_steps(WITH_OUTPUT).call("run --json").ends(0, &["x = 12.0"]);
    assert_eq!(outcome.json()["kernels"], 3);
}

#[test]
fn a_long_print_is_cut_short() {
    let folder =
        Folder::new("buffers.x = { type = 'u8', shape = 1003 }\ngraphs.main = [{ print = 'x[1:]' }]");
    let stdout = folder.call("run").ends(0, &[]).stdout;
    assert_eq!(stdout.lines().next().unwrap(), format!("x[1:] = {}and 2 more", "0 ".repeat(1000)));
}

#[test]
fn muted_runs_neither_print_nor_save() {
    for command in ["bench", "bench --sweep --runs 1", "check", "run --mute"] {
        let folder = with_steps(WITH_OUTPUT);
        let outcome = folder.call(command).ends(0, &[]);
        assert!(!outcome.stdout.contains("x = ") && !folder.path("x_0.txt").exists(), "{outcome:#?}");
    }
}

#[test]
fn launches_may_be_cooperative_or_in_clusters() {
    let folder = with_steps(
        "{ launch = 'total', grid = 1, block = 1, cooperative = true, args = ['x', 'next'] },
         { launch = 'total', grid = [1, 2], block = 1, cluster = [1, 2], args = ['x', 'next'] }",
    );
    assert_eq!(folder.result("next", ""), [288.0]);
    assert!(folder.call("run --report").stdout.contains("it is cooperative"));
}

#[test]
fn a_flag_may_be_one_byte() {
    let folder = Folder::new(
        r#"sources = ["count.cu"]
        buffers.n = { type = "i32", shape = [4] }
        buffers.flags = { type = "u8", shape = [4], fill = 1 }
        graphs.main = [
          { repeat = 50, while = "flags[1]", do = [{ launch = "count", grid = 1, block = 1, args = ["n[0]", "flags[1]", 7, false] }] },
          { repeat = 50, while = "flags[1]", do = [{ fill = -1, to = "n" }] },
          { repeat = 50, until = "flags[2]", do = [{ launch = "count", grid = 1, block = 1, args = ["n[1]", "flags[2]", 9, true] }] },
          { if = "flags[1]", do = [{ fill = 1, to = "n[2]" }], else = [{ fill = 2, to = "n[2]" }] },
          { if = "flags[2]", do = [{ fill = 3, to = "n[3]" }] },
        ]"#,
    );
    folder.write("count.cu", "__global__ void count(int* n, bool* flag, int last, bool at_last) { *flag = (++*n == last) == at_last; }");
    for mode in ["plain", "graph", "auto", "auto --wait"] {
        assert_eq!(folder.result("n", &format!("--mode {mode}")), [7.0, 9.0, 2.0, 3.0], "{mode}");
    }
    folder.call("save -o saved.glaunch").ends(0, &[]);
    let saved = crate::Outcome::of(&mut folder.bare("run saved.glaunch --device cpu --output n=/dev/stdout"));
    assert_eq!(saved.values(), [7.0, 9.0, 2.0, 3.0]);
}
