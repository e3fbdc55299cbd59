//! A command that fails or is stopped leaves the old files as they were, and no others.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use crate::{COUNTER, Folder, Outcome};

fn names(folder: &Folder) -> BTreeSet<OsString> {
    std::fs::read_dir(&folder.0).unwrap().map(|entry| entry.unwrap().file_name()).collect()
}

/// Sends `signal` to `command` once it has written to a temporary file.
fn signal_while_writing(folder: &Folder, mut command: Command, signal: i32) -> Output {
    let before = names(folder);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let has_content =
        |name: &OsString| folder.0.path().join(name).metadata().is_ok_and(|file| file.len() > 0);
    while !names(folder).difference(&before).any(has_content) {
        assert!(child.try_wait().unwrap().is_none(), "{:?}", child.wait_with_output());
        std::thread::sleep(Duration::from_millis(1));
    }
    // SAFETY: the child has not been waited for, so the id is still its own.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
    let output = child.wait_with_output().unwrap();
    assert_eq!(names(folder), before);
    output
}

#[test]
fn a_signal_while_outputs_are_written_keeps_the_old_ones() {
    let folder = Folder::new(COUNTER);
    folder.write("x.txt", "old");
    // Nothing reads the pipe, so the command stays between its two outputs.
    assert!(Command::new("mkfifo").arg(folder.path("pipe")).status().unwrap().success());
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let output =
            signal_while_writing(&folder, folder.command("run --output x=x.txt --output y=pipe"), signal);
        if signal == libc::SIGINT {
            Outcome::from(output).ends(1, &["stopped by Ctrl-C"]);
        } else {
            assert_eq!(output.status.signal(), Some(signal));
        }
        assert_eq!(folder.read("x.txt"), "old");
    }
}

#[test]
fn ctrl_c_while_an_archive_is_written_keeps_the_old_one() {
    let folder = Folder::new(
        "buffers.x = { type = 'f32', shape = [60_000_000], fill = 1 }\ngraphs.main = [{ print = 'x[0]' }]",
    );
    folder.write("a.glaunch", "old");
    let output = signal_while_writing(&folder, folder.command("save -o a.glaunch"), libc::SIGINT);
    Outcome::from(output).ends(1, &["stopped by Ctrl-C"]);
    assert_eq!(folder.read("a.glaunch"), "old");
}

#[test]
fn one_output_that_fails_keeps_all_the_old_ones() {
    let folder = Folder::new(COUNTER);
    folder.write("x.txt", "old");
    let before = names(&folder);
    folder.call("run --output x=x.txt --output y=/dev/full").ends(1, &["No space left"]);
    assert_eq!((folder.read("x.txt"), names(&folder)), ("old".into(), before));
}

#[test]
fn a_page_that_cannot_be_written_keeps_the_old_one() {
    let folder = Folder::new("");
    let kernel = r#"{"ph":"X","cat":"kernel","name":"k","pid":0,"tid":7,"ts":1,"dur":2,"args":{"stream":7}}"#;
    folder.write("trace.json", format!(r#"{{"traceEvents":[{kernel}]}}"#));
    folder.write("page.html", "old");
    let before = names(&folder);
    let script = r#"trap "" XFSZ; ulimit -f 1; exec "$0" explain trace.json --html page.html"#;
    Outcome::of(&mut folder.in_shell(script)).ends(1, &["cannot write page.html"]);
    assert_eq!((folder.read("page.html"), names(&folder)), ("old".into(), before));
}

#[test]
fn a_file_name_cannot_steer_the_terminal() {
    let folder = Folder::new("");
    folder.write("a\x1b[2Jb.toml", COUNTER);
    for words in ["run --report", "show", "run --set absent=1"] {
        let Outcome { stdout, stderr, .. } =
            Outcome::of(&mut folder.bare(&format!("{words} a\x1b[2Jb.toml --device cpu")));
        let printed = stdout + &stderr;
        assert!(printed.contains("[2Jb.toml") && !printed.contains('\x1b'), "{printed:?}");
    }
}

#[test]
fn a_label_cannot_steer_the_terminal() {
    let folder = Folder::new(&COUNTER.replace(r#"{ swap = ["x", "y"] }"#, r#"{ print = "x[\u000b0]" }"#));
    let printed = folder.call("run --set steps=1").ends(0, &[]).stdout;
    assert!(printed.contains("x[\u{fffd}0] = 0"), "{printed:?}");
}

#[test]
fn a_signal_while_kernels_compile_leaves_no_scratch_files() {
    let folder = Folder::new(COUNTER);
    // The compiler waits for ever at a header that is a pipe. A macro hides it from the search for included files.
    folder.write("kernels.cu", "#define HEADER \"pipe\"\n#include HEADER\n");
    assert!(Command::new("mkfifo").arg(folder.path("pipe")).status().unwrap().success());
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let (scratch, mut command) = (Folder::new(""), folder.command("run"));
        command.env("TMPDIR", scratch.0.path());
        assert!(!signal_while_writing(&scratch, command, signal).status.success());
    }
}
