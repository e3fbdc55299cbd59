//! `GRAPHLAUNCH_LOG`.

use crate::{COUNTER, Folder, Outcome};

fn logged(level: &str) -> Outcome {
    let folder = Folder::new(COUNTER);
    Outcome::of(folder.command("run --batch 4 --json").env("GRAPHLAUNCH_LOG", level))
}

#[test]
fn debug_shows_each_decision_and_leaves_the_output_alone() {
    let outcome =
        logged("debug").ends(0, &["flatten: ", "overlap: ", "3 x a graph of 4", "built a graph of 4 nodes"]);
    assert!(!outcome.stderr.contains("the schedule after"), "{}", outcome.stderr);
    assert_eq!(outcome.json()["device"], "cpu");
}

#[test]
fn trace_shows_the_form_after_each_phase() {
    let outcome =
        logged("trace").ends(0, &["the region of stage0 for a batch of 4:\nn0 = add(", "leaves x in y"]);
    let phases = ["flatten", "control", "swaps", "moves", "place"];
    let places = phases.map(|phase| outcome.stderr.find(&format!(" after `{phase}`:\n")).expect(phase));
    assert!(places.is_sorted(), "{}", outcome.stderr);
}

#[test]
fn any_other_value_logs_nothing() {
    assert_eq!(logged("off").stderr, logged("").stderr);
    let outcome = logged("loud").ends(0, &["GRAPHLAUNCH_LOG is `loud`", "`debug`", "`trace`"]);
    assert!(!outcome.stderr.contains("flatten"), "{}", outcome.stderr);
}
