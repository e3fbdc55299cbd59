//! The programs of `benchmarks/explain`, as traced on an H100 with CUDA 13.0.
//!
//! `check.py --save` records such traces, and `eager_model.py FILE` that of PyTorch's profiler. Keep these
//! files when the format changes: they prove that old traces are still read. `occupancy.txt` is what
//! `occupancy.cu` printed, and `handwritten.jsonl` what `benchmarks/handwritten` did in the same sitting.

use std::time::Duration;

use graphlaunch_explain::{Report, Trace};
use serde_json::Value;

use crate::{assert_says, causes, explain, fixture};

const CAUSES: &str = "launch-bound gpu-bound gpu-full lazy-loading copy-engine pageable-copy host-sync \
                      implicit-sync default-stream same-stream graph-rebuilt graph-too-small";

fn report(name: &str) -> Value {
    explain(&fixture(&format!("{name}.json.gz")))
}

fn lines(name: &str) -> Vec<String> {
    String::from_utf8(fixture(name)).unwrap().lines().map(String::from).collect()
}

#[test]
fn each_program_gets_its_cause_first_and_its_repair_gets_no_fault() {
    for cause in CAUSES.split(' ') {
        assert_eq!(causes(&report(cause)).first(), Some(&cause));
        let allowed = if cause == "gpu-bound" { "launch-bound" } else { "gpu-bound" };
        let repaired = report(&format!("{cause}-fixed"));
        assert!(causes(&repaired).iter().all(|found| *found == allowed), "{cause}: {repaired:#}");
    }
}

/// This trace is from an H200.
#[test]
fn a_lazy_load_is_found_when_a_later_launch_of_the_kernel_starts_first() {
    assert_eq!(causes(&report("lazy-loading-overtaken")), ["lazy-loading"]);
}

/// This trace is from an H200. The loading call returns at once, and the GPU holds the other thread's kernel back.
#[test]
fn a_lazy_load_that_stops_another_thread_is_found() {
    assert_eq!(causes(&report("lazy-threads")), ["lazy-loading"]);
}

/// This trace is from an H200, whose host nearly builds each graph while the last one runs.
#[test]
fn a_rebuilt_graph_is_found_on_a_fast_host() {
    assert_eq!(causes(&report("graph-rebuilt-fast-host")), ["graph-rebuilt"]);
}

#[test]
fn every_remedy_says_what_graphlaunch_can_do() {
    for cause in CAUSES.split(' ') {
        assert_says(&report(cause)["findings"][0]["remedy"], "graphlaunch");
    }
    assert_says(&report("launch-bound")["findings"][0]["remedy"], "`graphlaunch accelerate -- COMMAND`");
    assert_says(&report("pytorch-profiler")["findings"][0]["remedy"], "`graphlaunch.graphed`");
}

#[test]
fn findings_give_their_evidence() {
    for (cause, words) in [
        ("copy-engine", "12 uploads of 4 streams move 48 MiB"),
        ("gpu-full", "holds 8 (100% occupancy, limited by threads), which makes 3.88 waves"),
        ("gpu-full", "only the last wave:"),
        ("lazy-loading", "`solve<double>` was loaded"),
        ("implicit-sync", "cudaFree"),
        ("host-sync", "if their kernels are independent"),
        ("same-stream", "If they are independent"),
        ("default-stream", "\"certainty\":\"likely\""),
    ] {
        assert_says(&report(cause)["findings"][0], words);
    }
}

#[test]
fn measured_speed_ups_lie_within_a_quarter_of_the_predictions() {
    let measured = lines("handwritten.jsonl");
    assert_eq!(measured.len(), 8);
    for line in measured {
        let times: Value = serde_json::from_str(&line).unwrap();
        let real = times["stream_us"].as_f64().unwrap() / times["graph_us"].as_f64().unwrap();
        let name =
            format!("workload-{}-{}-{}", times["workload"].as_str().unwrap(), times["n"], times["steps"]);
        let prediction = &report(&name)["prediction"];
        let [point, low, high] =
            ["speedup", "speedup_low", "speedup_high"].map(|key| prediction[key].as_f64().unwrap());
        assert!(
            (real / point - 1.0).abs() <= 0.25 && (low..=high).contains(&real),
            "{name}: {real} {prediction}"
        );
        let kernels = if times["workload"] == "fdtd" { 2 } else { 1 };
        assert_eq!(prediction["sequence"].as_array().unwrap().len(), kernels);
    }
}

#[test]
fn a_trial_is_set_beside_the_prediction_for_a_whole_run() {
    let trace = Trace::read(&fixture("launch-bound.json.gz")[..]).unwrap();
    let tried = |plain: u64| {
        let mut report = Report::new(&trace);
        report.add_trial(3, Duration::from_millis(plain), Duration::from_millis(plain / 2));
        assert!(report.text().contains("Measured  2.00x as fast under `graphlaunch accelerate -- COMMAND`"));
        let report = serde_json::to_value(report).unwrap();
        ["predicted_low", "predicted_high"].map(|key| report["tried"][key].as_f64().unwrap())
    };
    // The loop takes some milliseconds, so it is all of the first run and next to nothing of the second.
    let of_loop = ["speedup_low", "speedup_high"]
        .map(|key| report("launch-bound")["prediction"]["accelerated"][key].as_f64().unwrap());
    assert_eq!(tried(2), of_loop);
    assert!(matches!(tried(10_000), [0.8..1.0, 1.0..1.2]));
}

#[test]
fn occupancy_is_the_drivers() {
    let shapes = lines("occupancy.txt");
    let shapes: Vec<Vec<u32>> =
        shapes.iter().map(|line| line.split(' ').map(|n| n.parse().unwrap()).collect()).collect();
    assert!(shapes.len() > 500);
    for shape in shapes {
        let ours = graphlaunch_model::occupancy(90, shape[1], shape[0], shape[2]).unwrap();
        assert_eq!(ours.blocks_per_multiprocessor, shape[3], "{shape:?}");
    }
}

#[test]
fn pytorch_is_explained_from_either_profiler() {
    for name in ["pytorch", "pytorch-profiler"] {
        let report = report(name);
        assert_eq!(causes(&report), ["launch-bound"]);
        assert_eq!(report["prediction"]["sequence"].as_array().unwrap().len(), 3);
        assert_eq!(
            (report["driver_version"].as_str(), report["runtime_version"].as_str()),
            (Some("13.0"), Some("13.0"))
        );
        assert_eq!(report["unanswered"].to_string().contains("default stream"), name == "pytorch-profiler");
    }
}

#[test]
fn start_up_is_kept_apart() {
    let report = report("pytorch");
    assert!(
        report["startup_seconds"].as_f64().unwrap() > 0.5
            && report["steady_seconds"].as_f64().unwrap() < 0.02
    );
}

#[test]
fn mishaps_are_said_plainly() {
    assert_says(&report("mishaps-profiled")["notes"], "another profiler holds CUPTI");
    let crash = report("mishaps-crash");
    assert_says(&crash["notes"], "ended by signal 11");
    assert_eq!(crash["kernels"][0]["launches"], 10);
}

#[test]
fn the_text_fits_a_screen() {
    for name in CAUSES.split(' ').chain(["pytorch-profiler"]) {
        let text = Report::new(&Trace::read(&fixture(&format!("{name}.json.gz"))[..]).unwrap()).text();
        assert!(text.lines().count() <= 32 && text.lines().all(|line| line.chars().count() <= 100), "{text}");
    }
}

#[test]
fn the_json_keys_are_the_documented_ones() {
    let keys = |object: &Value| {
        let mut keys: Vec<_> = object.as_object().unwrap().keys().cloned().collect();
        keys.sort();
        keys.join(" ")
    };
    let report = report("launch-bound");
    assert_eq!(
        keys(&report),
        "device driver_version findings idle_gaps kernel_totals kernels no_prediction notes prediction runtime_version \
         startup_seconds steady_seconds tried unanswered"
    );
    assert_eq!(
        keys(&report["findings"][0]),
        "cause certainty device evidence lost_seconds process remedy summary"
    );
    assert_eq!(
        keys(&report["prediction"]),
        "accelerated batch passes sequence speedup speedup_high speedup_low"
    );
    assert_eq!(keys(&report["prediction"]["accelerated"]), "skip_waits speedup speedup_high speedup_low");
    assert_eq!(keys(&report["kernel_totals"][0]), "launches name seconds");
    assert_eq!(keys(&self::report("graph-rebuilt")["idle_gaps"][0]), "host ranges seconds start_seconds");
    assert_eq!(
        keys(&report["kernels"][0]),
        "blocks blocks_per_multiprocessor launches limiter name registers seconds shared_bytes threads waves"
    );
}
