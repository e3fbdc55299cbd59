//! `run` and `check`, and what all commands share.

use std::io::{BufRead, BufReader};
use std::process::{Child, Stdio};

use serde_json::json;

use crate::{COUNTER, Folder, Outcome, keys};

#[test]
fn every_way_to_run_makes_the_passes_asked_for() {
    let folder = Folder::new(COUNTER);
    for options in [
        "",
        "--mode plain",
        "--mode graph",
        "--batch 5",
        "--wait --seed 3",
        "--disable flatten,fuse,tile,branch,overlap",
    ] {
        for steps in [0, 1, 13] {
            assert_eq!(folder.result("x", &format!("{options} --set steps={steps}")), [f64::from(steps); 2]);
        }
    }
}

#[test]
fn a_run_without_outputs_shows_its_buffers() {
    let folder = Folder::new(COUNTER);
    folder.write("x.txt", "0.5\nnan\n");
    let outcome = folder.call("run --input x=x.txt").ends(0, &["12 kernels", "on the simulator"]);
    let table = "\
buffer  type     min  mean   max  NaNs
x       f32[2]  12.5  12.5  12.5     1
y       f32[2]  11.5  11.5  11.5     1
";
    assert_eq!(outcome.stdout, table);
    assert!(folder.call("run --report --batch 4").stdout.contains("3 x a graph of 4 passes"));
}

#[test]
fn a_run_as_json_counts_its_work() {
    let result = Folder::new(COUNTER).call("run --json --batch 4").json();
    assert_eq!(
        keys(&result),
        "compile_seconds device device_name kernels launches loops mode run_seconds simulated"
    );
    assert_eq!([&result["device"], &result["mode"]], ["cpu", "auto"]);
    assert_eq!([&result["kernels"], &result["launches"]], [12, 3]);
    assert_eq!(result["loops"], json!([{ "site": "plan.toml:6", "passes": 12, "stopped": false }]));
}

#[test]
fn what_kernels_print_stays_out_of_json() {
    let folder =
        Folder::new("sources = ['kernels.cu']\ngraphs.main = [{ launch = 'greet', grid = 1, block = 1 }]");
    assert_eq!(folder.call("run").stdout, "hello\n");
    assert_eq!(folder.call("run --json").ends(0, &["hello"]).json()["kernels"], 1);
}

#[test]
fn bad_options_are_refused_before_anything_runs() {
    let folder = Folder::new(COUNTER);
    folder.write("short.txt", "1\n");
    for (options, cause) in [
        ("--mode atuo", "did you mean `auto`?"),
        ("--disable overlab", "did you mean `overlap`?"),
        ("--batch 0", "--batch"),
        ("--fast", "--fast"),
        ("--set steps", "`=`"),
        ("--set stesp=1", "did you mean `steps`?"),
        ("--set steps=1+", "cannot set `steps` to `1+`"),
        ("--set steps=2*steps", "depends on itself"),
        ("--input xx=short.txt", "did you mean `x`?"),
        ("--input x=short.txt", "short.txt"),
        ("--output xx=out", "did you mean `x`?"),
        ("--output y=absent/out", "does not exist"),
        ("--output y=./first", "two outputs"),
    ] {
        let outcome = folder.call(&format!("run --output x=first {options} --json")).ends(2, &[cause]);
        assert_eq!(outcome.json()["error"]["kind"], "input");
        assert!(!folder.path("first").exists());
    }
    Outcome::of(&mut folder.bare("run plan.toml --device gpu")).ends(2, &["`cuda:N`"]);
    Outcome::of(&mut folder.bare("")).ends(2, &["Usage"]);
}

#[test]
fn a_fault_names_the_step_and_writes_nothing() {
    let folder = Folder::new(&COUNTER.replace("block = 2", "block = 3"));
    folder.write("out", "old");
    let outcome = folder.call("run --output x=out --json").ends(1, &["plan.toml:8", "kernels.cu:12"]);
    assert_eq!(outcome.json()["error"]["kind"], "fault");
    assert_eq!(folder.read("out"), "old");
}

#[test]
fn a_stray_read_can_be_a_warning() {
    let folder = Folder::new(&COUNTER.replace(r#"args = ["x""#, r#"args = ["x[1:]""#));
    folder.call("run").ends(1, &["error: "]);
    folder.call("run --stray-reads warn").ends(0, &["warning: "]);
}

#[test]
fn a_closed_pipe_is_no_error() {
    let folder = Folder::new(COUNTER);
    for words in ["run", "run --json", "check", "bench", "run --help"] {
        let (_, closed) = std::io::pipe().unwrap();
        let status = folder.command(words).stdout(closed.try_clone().unwrap()).stderr(closed).status();
        assert_eq!(status.unwrap().code(), Some(0), "{words}");
    }
}

#[test]
fn check_passes_a_sound_plan_and_warns_of_nans() {
    let folder = Folder::new(COUNTER);
    folder.write("x.txt", "1\nnan\n");
    let result = folder
        .call("check --json --input x=x.txt --output x=out")
        .ends(0, &["warning: `x` ends with NaN"])
        .json();
    assert_eq!(keys(&result), "device device_name difference message simulated verdict warnings");
    assert_eq!(result["verdict"], "same");
    assert!(folder.read("out").starts_with("13"));
}

#[test]
fn float_atomics_pass_check_and_bench_with_a_reason() {
    let folder = Folder::new(
        "sources = ['kernels.cu']
        buffers.x = { type = 'f32', shape = 500, random = [-1e6, 1e6] }
        buffers.sums = { type = 'f32', shape = 8 }
        graphs.main = [{ repeat = 8, do = [{ launch = 'total', grid = 500, block = 1, args = ['x', 'sums[$step]'] }] }]",
    );
    let result = folder.call("check --json").ends(0, &[]).json();
    assert_eq!([&result["verdict"], &result["difference"]["buffer"]], ["not_deterministic", "sums"]);
    let result = folder.call("bench --json --steady-only").ends(0, &["not deterministic"]).json();
    assert_eq!(result["modes"][2]["bits_agree"], false);
    let table = folder.call("bench --sweep").ends(0, &["not deterministic"]).stdout;
    assert!(table.contains("vary") && !table.contains("DIFFER"), "{table}");
}

/// Starts a run of `step` without end, and returns once it is under way.
fn start_endless(step: &str) -> (Folder, Child) {
    let folder = Folder::new(&format!(
        "sources = ['kernels.cu']
        buffers.x = {{ type = 'f32', shape = 1 }}
        graphs.main = [{step}]"
    ));
    let mut command = folder.command("run --output x=out --batch 10");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut greeting = String::new();
    BufReader::new(child.stdout.as_mut().unwrap()).read_line(&mut greeting).unwrap();
    assert_eq!(greeting, "hello\n");
    (folder, child)
}

fn press_ctrl_c(child: &Child) {
    // SAFETY: the child has not been waited for, so the number is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as i32, libc::SIGINT) }, 0);
}

#[test]
fn ctrl_c_stops_between_batches_and_names_the_step() {
    let (folder, child) = start_endless(
        "{ launch = 'greet', grid = 1, block = 1 },
         { repeat = 1e15, do = [{ launch = 'add', grid = 1, block = 1, args = ['x', 'x', 1] }] }",
    );
    press_ctrl_c(&child);
    Outcome::from(child.wait_with_output().unwrap())
        .ends(1, &["stopped before", "add", "plan.toml:4, on pass"]);
    assert!(!folder.path("out").exists());
}

#[test]
fn a_second_ctrl_c_stops_a_kernel_that_never_ends() {
    let (folder, mut child) = start_endless("{ launch = 'spin', grid = 1, block = 1, args = ['x'] }");
    press_ctrl_c(&child);
    let mut note = String::new();
    BufReader::new(child.stderr.as_mut().unwrap()).read_line(&mut note).unwrap();
    assert!(note.contains("again"), "{note}");
    press_ctrl_c(&child);
    Outcome::from(child.wait_with_output().unwrap()).ends(1, &["plan.toml:3", "spin"]);
    assert!(!folder.path("out").exists());
}

/// A release once let this variable make any program that links the library skip its `main`.
#[test]
fn the_environment_cannot_put_the_replayer_in_place_of_main() {
    let folder = Folder::new(COUNTER);
    for (variable, value) in [("GRAPHLAUNCH_REPLAYER", "before-main"), ("GRAPHLAUNCH_INSIDE_PROOF", "1")] {
        let mut command = folder.command("run --output x=/dev/stdout");
        assert_eq!(Outcome::of(command.env(variable, value)).values(), [12.0; 2], "{variable}");
    }
}
