//! Traces that other people recorded, which are not part of the project. `TRACES_DIR` names their folder.

use serde_json::{Value, json};

use crate::{assert_says, causes, explain};

fn report(name: &str) -> Value {
    let folder = std::env::var("TRACES_DIR").expect("TRACES_DIR must name the traces' folder");
    explain(&std::fs::read(format!("{folder}/{name}.gz")).unwrap())
}

#[test]
#[ignore = "needs TRACES_DIR"]
fn the_longest_gap_of_a_training_step_is_named() {
    let report = report("training.json");
    assert_eq!(
        report["idle_gaps"][0]["seconds"].as_f64().map(|seconds| (seconds * 1e5).round()),
        Some(233.0)
    );
    assert_says(&report["idle_gaps"][0]["host"], "inside `BinaryCrossEntropyWithLogitsBackward");
    assert_eq!(report["kernel_totals"][0]["launches"], 42);
    assert_says(&report["notes"], "NCCL's kernels ran");
    assert!(causes(&report).is_empty() && report["prediction"]["speedup_high"].as_f64().unwrap() < 1.2);
}

#[test]
#[ignore = "needs TRACES_DIR"]
fn a_short_kernel_is_not_blamed_for_a_long_wait() {
    let report = report("short-kernel-blamed.json");
    assert!(causes(&report).is_empty());
    assert_says(&report["idle_gaps"][0]["host"], "was queued already");
    assert_says(&report["notes"], "the program's own CUDA graphs");
}

#[test]
#[ignore = "needs TRACES_DIR"]
fn one_slow_launch_is_told_as_that() {
    let report = report("one-slow-launch.json");
    assert!(causes(&report).is_empty());
    assert_says(&report["notes"], "one hipLaunchKernel took 6.54 ms");
    assert_says(&report["notes"], "AMD");
}

#[test]
#[ignore = "needs TRACES_DIR"]
fn calls_without_work_are_counted() {
    let report = report("calls-only.json");
    assert_says(&report["notes"], "1862 CUDA calls, with 77 launches");
    assert_says(&report["notes"], "hardware counters");
}

#[test]
#[ignore = "needs TRACES_DIR"]
fn an_export_of_two_gpus_without_a_device_table_is_read() {
    let report = report("two-gpus.sqlite");
    let totals = report["kernel_totals"].as_array().unwrap();
    assert_eq!(totals.iter().map(|kernel| kernel["launches"].as_u64().unwrap()).sum::<u64>(), 1721);
    assert_says(&report["notes"], "mostly in `Memcpy HtoD`, which moves 2");
    assert_says(&report["idle_gaps"][0]["host"], "`aten::to`");
    assert_says(&report["unanswered"], "does not describe the device");
}

#[test]
#[ignore = "needs TRACES_DIR"]
fn an_export_of_two_first_launches_is_read() {
    let report = report("two-kernels.sqlite");
    assert_eq!(
        [&report["device"], &report["kernels"][0]["limiter"]],
        [&json!("NVIDIA GeForce RTX 3080"), &json!("blocks")]
    );
    assert_says(&report["notes"], "loaded for their first use");
}
