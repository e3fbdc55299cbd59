//! What `accelerate` does to any program. `crates/accelerate/tests` has those that use CUDA.

use std::os::unix::process::ExitStatusExt;

use super::*;

/// A folder with a library that passes for a driver. It has one entry point, which gives its arguments' sum.
pub fn with_driver() -> Folder {
    let folder = Folder::new("");
    folder.write(
        "driver.c",
        "int cuFromTheFuture(int a, int b, int c, int d, int e, int f, int g, float h) {
            return a + b + c + d + e + f + g + h;
        }",
    );
    folder.write(
        "program.c",
        "int cuFromTheFuture(int, int, int, int, int, int, int, float);
        int main() { return cuFromTheFuture(1, 2, 3, 4, 5, 6, 7, 8); }",
    );
    let build = "cc -shared -fPIC driver.c -o libcuda.so.1 && cc program.c -L. -l:libcuda.so.1 -o program";
    Outcome::of(&mut folder.in_shell(build)).ends(0, &[]);
    folder
}

fn accelerate(folder: &Folder, rest: &str) -> Command {
    let mut command = folder.in_shell(&format!("exec \"$0\" accelerate {rest}"));
    command.env("LD_LIBRARY_PATH", folder.0.path());
    command
}

#[test]
fn input_output_status_and_signals_are_the_programs() {
    let folder = with_driver();
    folder.write("input", "text");
    for options in ["", "--json report.json"] {
        let script = format!("{options} -- sh -c 'cat; echo \"$1\" >&2; exit 42' sh --json <input");
        let outcome = Outcome::of(&mut accelerate(&folder, &script)).ends(42, &[]);
        assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("text", "--json\n"));
        let killed = accelerate(&folder, &format!("{options} -- sh -c 'kill -TERM $$'")).status().unwrap();
        assert_eq!(killed.signal(), Some(15));
    }
    let report: Value = serde_json::from_str(&folder.read("report.json")).unwrap();
    let expected = "branched cuts graphs launches notes overlapped patched processes refused replayed replays skipped_waits";
    assert_eq!(keys(&report), expected);
}

#[test]
fn an_entry_point_that_is_newer_than_we_know_gets_its_arguments() {
    let folder = with_driver();
    let script = "--report -- sh -c 'grep -q graphlaunch-front /proc/$$/maps && ./program'";
    Outcome::of(&mut accelerate(&folder, script)).ends(36, &["launches    0"]);
}

#[test]
fn the_two_dashes_may_be_left_out() {
    let outcome = Outcome::of(&mut accelerate(&with_driver(), "--skip-waits echo one --report"));
    assert_eq!(outcome.ends(0, &[]).stdout, "one --report\n");
}

#[test]
fn damaged_files_are_written_again_and_an_unusable_cache_is_no_obstacle() {
    let folder = with_driver();
    let run = |cache: &str| {
        let outcome =
            Outcome::of(accelerate(&folder, "-- ./program").env("GRAPHLAUNCH_CACHE_DIR", folder.path(cache)));
        assert_eq!(outcome.ends(36, &[]).stderr, "");
    };
    run("cache");
    Outcome::of(&mut folder.in_shell("truncate -s 100 cache/accelerate/*/*.so")).ends(0, &[]);
    ["cache", "with a space", "driver.c/is/no/folder"].into_iter().for_each(run);
}

#[test]
fn without_a_driver_the_program_runs_as_it_is() {
    let folder = Folder::new("");
    let outcome = Outcome::of(
        &mut folder.in_shell("\"$0\" accelerate --json r.json -- sh -c 'echo \"$LD_PRELOAD\"; exit 3'"),
    );
    let is_loaded = outcome.stdout.contains("graphlaunch");
    assert_eq!(outcome.ends(3, &[]).stderr.contains("runs as it is: no NVIDIA driver"), !is_loaded);
    assert_eq!(folder.read("r.json").contains("no NVIDIA driver"), !is_loaded);
}

#[test]
fn mistakes_are_refused_before_the_program_runs() {
    let folder = with_driver();
    folder.write("train.py", "");
    for (rest, words) in [
        ("", "COMMAND"),
        ("--json -- touch ran", "--json"),
        ("--json missing/report.json -- touch ran", "missing"),
        ("--json train.py -- touch ran ./train.py", "would overwrite train.py, which the command uses"),
        ("--json train.py -- touch ran --reference=train.py", "which the command uses"),
        ("--json ./program touch ran", "which is a program"),
        ("-- ./missing", "cannot run ./missing"),
        ("-- program", "write `./program`"),
        ("-- train.py", "write `python train.py`"),
        ("--skip ./program", "--skip-waits"),
    ] {
        assert_eq!(Outcome::of(&mut accelerate(&folder, rest)).ends(2, &[words]).stdout, "");
    }
    Outcome::of(&mut folder.bare("--json accelerate -- touch ran")).ends(2, &["--json FILE"]);
    assert!(!folder.path("ran").exists());
}
