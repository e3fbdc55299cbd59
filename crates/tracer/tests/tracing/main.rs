//! The real injected library, against a fake CUPTI.

use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::LazyLock;

use graphlaunch_tracer::{Error, Tracer};
use serde_json::{Value, json};

static CUPTI: LazyLock<PathBuf> = LazyLock::new(|| build("fake_cupti", &["-shared", "-fPIC"]));
static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| build("fake_program", &[]));

fn build(name: &str, flags: &[&str]) -> PathBuf {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/tracing/{name}.c"));
    let output = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let mut compiler = Command::new("cc");
    compiler.args(flags).arg(source).args(["-pthread", "-ldl", "-o"]).arg(&output);
    assert!(compiler.status().unwrap().success());
    output
}

fn tracer() -> Tracer {
    // Both are built before any run: a program cannot start while it is open for writing.
    LazyLock::force(&PROGRAM);
    Tracer { cupti: Some(CUPTI.clone()), cache: Some(env!("CARGO_TARGET_TMPDIR").into()) }
}

/// Traces a shell script in which `$0` is the fake program.
fn trace_with(tracer: &Tracer, script: &str) -> (ExitStatus, Value) {
    let mut command = Command::new("sh");
    command.arg("-c").arg(format!("ulimit -c 0; {script}")).arg(&*PROGRAM);
    let recording = tracer.run(command).unwrap();
    let mut text = Vec::new();
    recording.write(&mut text).unwrap();
    (recording.status, serde_json::from_slice(&text).unwrap())
}

fn trace(script: &str) -> (ExitStatus, Value) {
    trace_with(&tracer(), script)
}

fn kernels(trace: &Value) -> Vec<&Value> {
    trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] == "kernel").collect()
}

#[test]
fn records_become_events_and_the_exit_status_is_kept() {
    let (status, trace) = trace("exec $0 start launch fail");
    assert_eq!(status.code(), Some(7));
    assert_eq!((&trace["graphlaunch"]["format"], &trace["graphlaunch"]["cut_short"]), (&json!(1), &json!(0)));
    assert_eq!(trace["cupti_version"], 130_001);
    let [call, kernel] = &trace["traceEvents"].as_array().unwrap()[..] else { panic!("{trace}") };
    assert_eq!((&call["name"], &call["args"]["correlation"]), (&json!("cudaLaunchKernel"), &json!(9)));
    assert_eq!((&kernel["name"], &kernel["dur"]), (&json!("solve<double>"), &json!(2.5)));
    assert_eq!(
        kernel["args"],
        json!({"grid": [4, 0, 0], "block": [256, 0, 0], "registers per thread": 40, "shared memory": 48,
               "device": 0, "stream": 7, "correlation": 9})
    );
}

#[test]
fn nvtx_ranges_are_kept_from_the_start_of_cuda() {
    let (status, trace) = trace("$0 ranges && $0 ranges start ranges");
    let events = trace["traceEvents"].as_array().unwrap();
    assert!(status.success() && events.iter().all(|event| event["cat"] == "user_annotation"));
    let names: Vec<_> = events.iter().map(|event| &event["name"]).collect();
    assert_eq!(names, ["Schritt ?fünf?", "registered", "wide"]);
    assert_eq!(trace["graphlaunch"]["processes"], 1);
}

#[test]
fn child_processes_are_traced_and_a_fork_repeats_nothing() {
    let (_, trace) = trace("$0 start launch fork; $0 start launch launch");
    assert_eq!((kernels(&trace).len(), &trace["graphlaunch"]["processes"]), (3, &json!(2)));
}

#[test]
fn a_crash_keeps_what_was_traced() {
    let (status, trace) = trace("exec $0 start launch crash");
    assert_eq!((status.signal(), kernels(&trace).len()), (Some(libc::SIGSEGV), 1));
    assert_eq!(trace["graphlaunch"]["signal"], libc::SIGSEGV);
}

#[test]
fn a_signal_to_the_tracer_ends_the_program_instead() {
    let (status, trace) = trace("exec $0 start launch terminate-parent");
    assert_eq!((status.signal(), kernels(&trace).len()), (Some(libc::SIGTERM), 1));
}

#[test]
fn losses_are_counted() {
    assert_eq!(trace("$0 start launch drop").1["graphlaunch"]["dropped"], 5);
    assert_eq!(trace("exec $0 start launch kill").1["graphlaunch"]["cut_short"], 1);
}

#[test]
fn a_process_that_cannot_be_traced_runs_on_and_says_why() {
    let without_cupti = Tracer { cupti: Some("no-such-library".into()), cache: None };
    for ((status, trace), why) in [
        (trace("$0 subscribe start launch"), "another profiler holds CUPTI"),
        (trace_with(&without_cupti, "$0 start"), "no-such-library"),
    ] {
        assert!(status.success() && kernels(&trace).is_empty());
        assert!(trace["graphlaunch"]["problems"][0].as_str().unwrap().contains(why), "{trace}");
    }
}

#[test]
fn a_program_without_cuda_leaves_an_empty_trace() {
    let (_, trace) = trace("true");
    assert_eq!((&trace["graphlaunch"]["processes"], &trace["traceEvents"]), (&json!(0), &json!([])));
}

#[test]
fn a_missing_program_is_an_error() {
    assert!(matches!(tracer().run(Command::new("no such program")), Err(Error::Start { .. })));
}
