//! `doctor`, and machines that lack something.

use std::process::Command;

use crate::{COUNTER, Folder, Outcome, keys};

/// Checks each command with the folder's `libcuda.so.1` in place of any real driver.
fn falls_back(folder: &Folder, cause: &str) {
    let call = |words| Outcome::of(folder.bare(words).env("LD_LIBRARY_PATH", folder.path("")));
    let refused = call("run plan.toml --device cuda --json").ends(1, &[cause, "550"]).json();
    assert_eq!(refused["error"]["kind"], "unavailable");
    assert_eq!(
        call("run plan.toml --json").ends(0, &["using the CPU simulator", cause]).json()["device"],
        "cpu"
    );
    let findings = call("doctor --json --recalibrate").ends(0, &["no GPU"]).json();
    assert!(findings["driver"].is_null() && findings["advice"]["driver"].as_str().unwrap().contains(cause));
    assert!(call("doctor").stdout.contains(cause));
}

#[test]
fn without_a_driver_auto_takes_the_simulator() {
    let folder = Folder::new(COUNTER);
    // The loader stops at a library that it cannot read, so this hides a real one.
    folder.write("libcuda.so.1", "");
    falls_back(&folder, "no NVIDIA driver");
}

#[test]
fn an_old_driver_is_named_with_its_version() {
    let folder = Folder::new(COUNTER);
    folder.write("driver.c", "int cuDriverGetVersion(int* version) { *version = 11080; return 0; }");
    let mut cc = Command::new("cc");
    cc.current_dir(folder.path("")).args(["-shared", "-fPIC", "-o", "libcuda.so.1", "driver.c"]);
    Outcome::of(&mut cc).ends(0, &[]);
    falls_back(&folder, "CUDA 11.8");
}

#[test]
fn doctor_lists_what_it_finds() {
    let findings = Outcome::of(&mut Folder::new("").bare("doctor --json")).ends(0, &[]).json();
    assert_eq!(keys(&findings), "advice cache cupti devices driver nvcc nvrtc version");
    assert!(findings["nvrtc"]["path"].as_str().unwrap().contains("libnvrtc"));
    let simulator = findings["devices"].as_array().unwrap().last().unwrap();
    assert_eq!(simulator["device"], "cpu");
    assert!(simulator["optimizations"].as_array().unwrap().contains(&"overlap".into()));
}

#[test]
fn a_missing_compiler_and_a_broken_cache_come_with_remedies() {
    let folder = Folder::new(COUNTER);
    let call = |words| {
        let mut command = folder.bare(words);
        command
            .env("GRAPHLAUNCH_NVRTC", folder.path(""))
            .env("GRAPHLAUNCH_CACHE_DIR", folder.path("plan.toml"));
        Outcome::of(&mut command)
    };
    call("run plan.toml --device cpu").ends(1, &["plan.toml:1", "GRAPHLAUNCH_NVRTC"]);
    let text = call("doctor").ends(0, &[]).stdout;
    assert!(text.contains("GRAPHLAUNCH_NVRTC") && text.contains("set GRAPHLAUNCH_CACHE_DIR"), "{text}");
}
