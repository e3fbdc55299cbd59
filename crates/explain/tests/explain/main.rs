//! Reports on traces from a real GPU, on made-up ones, and on damaged files.

mod files;
mod made_up;
mod nsight;
mod others;
mod recorded;

use graphlaunch_explain::{Report, Trace};
use serde_json::Value;

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tests/explain/recorded/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

/// The JSON report on a trace file.
fn explain(bytes: &[u8]) -> Value {
    serde_json::to_value(Report::new(&Trace::read(bytes).unwrap())).unwrap()
}

fn causes(report: &Value) -> Vec<&str> {
    report["findings"].as_array().unwrap().iter().map(|finding| finding["cause"].as_str().unwrap()).collect()
}

#[track_caller]
fn assert_says(part: &Value, words: &str) {
    assert!(part.to_string().contains(words), "wanted {words:?} in {part:#}");
}
