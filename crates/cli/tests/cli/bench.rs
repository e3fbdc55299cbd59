//! `bench`. The simulator's timings mean nothing, so these tests are about all the rest.

use serde_json::Value;

use crate::{COUNTER, Folder, Outcome, keys};

fn column(rows: &Value, key: &str) -> Vec<Value> {
    rows.as_array().unwrap().iter().map(|row| row[key].clone()).collect()
}

#[test]
fn each_mode_starts_from_the_same_state() {
    let folder = Folder::new(COUNTER);
    let result =
        folder.call("bench --json --set steps=200 --output x=out").ends(0, &["nothing about a GPU"]).json();
    assert_eq!(keys(&result), "device device_name kernels modes passes runs simulated");
    assert_eq!(
        keys(&result["modes"][0]),
        "bits_agree first_run_seconds first_ten_runs_seconds launches mode pass_microseconds speedup steady_seconds steady_spread"
    );
    assert_eq!(column(&result["modes"], "mode"), ["plain", "graph", "auto"]);
    assert_eq!(column(&result["modes"], "launches")[..2], [200, 2]);
    assert_eq!(column(&result["modes"], "bits_agree"), [true; 3]);
    assert_eq!(
        folder.read("out").lines().map(|line| line.parse().unwrap()).collect::<Vec<f32>>(),
        [200.0; 2]
    );
}

#[test]
fn the_simulator_shows_no_speed_up() {
    let folder = Folder::new(COUNTER);
    assert!(column(&folder.call("bench --json").json()["modes"], "speedup").iter().all(Value::is_null));
    let table = folder.call("bench").stdout;
    assert!(table.contains("first ten") && !table.contains("speed-up"), "{table}");
    assert!(folder.call("bench --sweep --json").json()["auto_over_best"].is_null());
}

#[test]
fn modes_and_runs_can_be_chosen() {
    let result =
        Folder::new(COUNTER).call("bench --json --modes auto,graph,auto --runs 1 --steady-only").json();
    assert_eq!(column(&result["modes"], "mode"), ["auto", "graph"]);
    assert_eq!(result["runs"], 1);
    assert!(result["modes"][0]["first_run_seconds"].is_null());
}

#[test]
fn a_sweep_goes_up_to_the_passes_and_is_drawn() {
    let folder = Folder::new(COUNTER);
    let result = folder.call("bench --sweep --json --plot sweep.svg --set steps=20").json();
    assert_eq!(
        keys(&result),
        "auto auto_over_best auto_prediction_error batches best_batch device device_name kernels passes plain runs simulated step_microseconds"
    );
    assert_eq!(
        keys(&result["batches"][0]),
        "batch bits_agree launches measured_seconds predicted_seconds spread"
    );
    assert_eq!(column(&result["batches"], "batch"), [1, 2, 4, 5, 10, 20]);
    assert_eq!(column(&result["batches"], "launches"), [20, 10, 5, 4, 2, 1]);
    assert!(result["auto"]["predicted_seconds"].is_f64());
    let svg = folder.read("sweep.svg");
    assert_eq!(svg.matches("<circle").count(), 6);
    assert!(svg.contains("nothing about a GPU") && !svg.contains("NaN"));
}

#[test]
fn what_cannot_be_measured_is_refused() {
    let folder = Folder::new(COUNTER);
    folder.call("bench --plot absent/sweep.svg").ends(2, &["does not exist"]);
    folder.call("bench --plot sweep.png").ends(2, &[".svg"]);
    folder.call("bench --runs 0").ends(2, &["--runs"]);
    folder.call("bench --sweep --set steps=0").ends(2, &["`repeat`"]);
    Outcome::of(folder.command("bench").env("GRAPHLAUNCH_PLAIN", "1")).ends(2, &["GRAPHLAUNCH_PLAIN"]);
}

#[test]
fn bits_that_differ_from_mode_plains_fail_and_write_nothing() {
    // The second launch reads what the first writes, which its stated effects hide.
    let folder = Folder::new(
        r#"sources = ["peek.cu"]
buffers.x = { type = "f32", shape = [3] }
graphs.main = [{ repeat = 50, do = [
  { launch = "tick", grid = 1, block = 1, args = ["x[1]"] },
  { launch = "peek", grid = 1, block = 1, args = ["x[0]"], effects = ["read_write"] },
] }]
"#,
    );
    folder.write(
        "peek.cu",
        "__global__ void tick(float* x) { *x += 1; } __global__ void peek(float* x) { *x += x[1]; }",
    );
    let words = "bench --stray-reads warn --batch 50 --steady-only --output x=out";
    let table = folder.call(words).ends(1, &["the bits differ", "graphlaunch check"]).stdout;
    assert!(table.contains("DIFFER"), "{table}");
    let result = folder.call(&format!("{words} --json")).json();
    assert_eq!(column(&result["modes"], "bits_agree"), [true, true, false]);
    assert!(!folder.path("out").exists());
}
