//! `graphlaunch explain`, with programs that need no GPU.

use crate::{Folder, Outcome};

const TRACE: &[u8] = include_bytes!("../../../explain/tests/explain/recorded/copy-engine.json.gz");

#[test]
fn a_trace_gives_text_json_and_a_page() {
    let folder = Folder::new("");
    folder.write("t.json.gz", TRACE);
    let text = Outcome::of(&mut folder.bare("explain t.json.gz --html t.html")).ends(0, &[]).stdout;
    assert!(text.contains("1. copy-engine (proven") && folder.read("t.html").contains("1. copy-engine"));
    let report = Outcome::of(&mut folder.bare("explain --json t.json.gz")).json();
    assert_eq!(report["findings"][0]["cause"], "copy-engine");
}

#[test]
fn output_and_status_pass_through() {
    let folder = Folder::new("");
    let run = |options: &str, script: &str| {
        Outcome::of(folder.bare(&format!("explain {options} -- sh -c")).arg(script))
    };
    let plain = run("", "echo hello; exit 7").ends(7, &[]);
    assert!(plain.stdout.starts_with("hello\n") && plain.stdout.contains("never used CUDA"));
    run("", "kill -TERM $$").ends(143, &[]);

    let live = run("--json --trace t.json.gz", "echo hello").ends(0, &["hello"]).json();
    assert_eq!(Outcome::of(&mut folder.bare("explain --json t.json.gz")).json(), live);
}

#[test]
fn a_report_of_nsight_is_exported_or_the_command_is_given() {
    let folder = Folder::new("");
    folder.write("my run.nsys-rep", "NVIDIA Tegra Profiler Report 2024");
    folder.write("t.json.gz", TRACE);
    let explain = |script: &str| {
        Outcome::of(&mut folder.in_shell(&format!("{script} PATH=. $0 explain 'my run.nsys-rep'")))
    };
    explain("")
        .ends(2, &["not on PATH", "`nsys export --type sqlite --output 'my run.sqlite' 'my run.nsys-rep'`"]);
    folder.write("nsys", "#!/bin/sh\ntest -f \"$6\" && /bin/cp t.json.gz \"$5\"");
    assert!(explain("chmod +x nsys;").ends(0, &[]).stdout.contains("1. copy-engine"));
    folder.write("nsys", "#!/bin/sh\nprintf '[=5%%]\\rtoo new\\n' >&2; exit 1");
    explain("").ends(2, &["`nsys export` failed (too new)"]);
}

#[test]
fn a_trial_runs_the_program_again_plainly_and_accelerated() {
    let folder = crate::accelerate::with_driver();
    folder.write("kernel", "{\"name\":\"k\",\"ph\":\"X\",\"cat\":\"kernel\",\"ts\":1,\"dur\":2}\nend 1\n");
    folder.write("input", "word\n");
    // It leaves the record that the tracer would, and notes how it was run.
    folder.write(
        "program.sh",
        r#"read line || exit 3; echo printed
        if [ "$GRAPHLAUNCH_TRACER_SPOOL" ]; then cp kernel "$GRAPHLAUNCH_TRACER_SPOOL"; echo traced >> runs
        elif [ "$LD_PRELOAD" ]; then echo accelerated >> runs; else echo plain >> runs; fi"#,
    );
    let run = |script: &str| {
        Outcome::of(folder.in_shell(script).env("LD_LIBRARY_PATH", folder.0.path()).env_remove("LD_PRELOAD"))
    };
    let outcome = run("$0 explain --json --try -- sh program.sh < input").ends(0, &[]);
    assert!(outcome.stderr.starts_with("note: --try runs the program again"), "{outcome:?}");
    let tried = &outcome.json()["tried"];
    assert!(tried["speedup"].as_f64().unwrap() > 0.0 && tried["predicted_low"].is_null());
    let runs = "plain\naccelerated\n".repeat(tried["runs"].as_u64().unwrap() as usize);
    assert_eq!(
        (folder.read("runs"), outcome.stderr.matches("printed").count()),
        (format!("traced\n{runs}"), 1)
    );

    run("cat input | $0 explain --try -- sh program.sh")
        .ends(0, &["the plain run ended with exit status: 3", "from a file"]);
    run("$0 explain --try -- sh program.sh < /dev/null").ends(3, &["measured nothing: the traced run ended"]);
    run("$0 explain --try -- true").ends(0, &["no GPU work"]);
    run("$0 explain --try input").ends(2, &["cannot be used with"]);
}

#[test]
fn mistakes_are_refused_before_anything_runs() {
    let folder = Folder::new("");
    folder.write("t.json.gz", TRACE);
    for (words, reason) in [
        ("explain", "TRACE"),
        ("explain missing.json", "cannot read missing.json"),
        ("explain python3 train.py", "put `--` before it"),
        ("explain t.json.gz --json out.json", "takes no file here"),
        ("explain --json out.json -- touch ran", "takes no file here"),
        ("explain --trace kernels.cu -- touch ran ./kernels.cu", "--trace would overwrite kernels.cu"),
        ("explain --html kernels.cu -- touch ran kernels.cu", "--html would overwrite kernels.cu"),
        ("explain kernels.cu", "not a trace"),
        ("explain t.json.gz --html ./t.json.gz", "would overwrite"),
        ("explain t.json.gz -- touch ran", "cannot be used with"),
        ("explain --html nowhere/t.html -- touch ran", "does not exist"),
        ("explain -- ./missing", "cannot run ./missing"),
    ] {
        Outcome::of(&mut folder.bare(words)).ends(2, &[reason]);
    }
    Outcome::of(folder.bare("explain -- touch ran").env("CUDA_INJECTION64_PATH", "other.so"))
        .ends(1, &["another profiler"]);
    assert!(!folder.path("ran").exists());
}
