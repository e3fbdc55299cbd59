//! Cases that no recorded program shows.

use graphlaunch_explain::{Report, Trace};
use serde_json::{Value, json};

use crate::{assert_says, causes, explain};

/// A trace from a GPU with 46 multiprocessors of 1,536 threads.
struct Program {
    events: Vec<Value>,
    process: u32,
    thread: u32,
    kernel: &'static str,
}

impl Program {
    fn new() -> Self {
        Self { events: Vec::new(), process: 1, thread: 1, kernel: "k" }
    }

    fn event(&mut self, category: &str, name: &str, (start, length): (u32, u32), arguments: Value) {
        self.events
            .push(json!({"ph": "X", "cat": category, "name": name, "pid": self.process, "tid": self.thread,
                                "ts": start, "dur": length, "args": arguments}));
    }

    fn call(&mut self, name: &str, span: (u32, u32)) -> usize {
        let id = self.events.len();
        self.event("cuda_runtime", name, span, json!({ "correlation": id }));
        id
    }

    fn launch(&mut self, at: u32, stream: u32, blocks: u32, span: (u32, u32)) {
        self.launch_in((at, 4), stream, blocks, span);
    }

    fn read_back(&mut self, call: (u32, u32), at: u32) {
        let arguments = json!({"correlation": self.call("cudaMemcpy", call), "stream": 0, "bytes": 4});
        self.event("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", (at, 2), arguments);
    }

    fn launch_in(&mut self, call: (u32, u32), stream: u32, blocks: u32, span: (u32, u32)) {
        let id = self.call("cudaLaunchKernel", call);
        let arguments =
            json!({"correlation": id, "stream": stream, "grid": [blocks, 1, 1], "block": [256, 1, 1]});
        self.event("kernel", self.kernel, span, arguments);
    }

    fn file(&self) -> Vec<u8> {
        let device = json!({"id": 0, "name": "<i>GPU", "computeMajor": 8, "computeMinor": 6, "numSms": 46});
        let trace = json!({"graphlaunch": {"format": 1, "processes": 1}, "deviceProperties": [device],
                           "traceEvents": self.events});
        trace.to_string().into()
    }

    fn report(&self) -> Value {
        explain(&self.file())
    }
}

#[test]
fn waves_are_counted_for_the_traced_device() {
    let mut program = Program::new();
    (0..4).for_each(|i| program.launch(10 * i, i, 4096, (10 + 2900 * i, 3000)));
    assert_eq!(causes(&program.report())[0], "gpu-full");
    assert_says(&program.report()["findings"][0], "14.84 waves");
}

#[test]
fn an_order_that_the_program_asked_for_is_no_finding() {
    let mut program = Program::new();
    for i in 0..4 {
        program.call("cudaStreamWaitEvent", (10 * i, 1));
        program.launch(10 * i + 2, i, 4096, (10 + 3005 * i, 3000));
    }
    assert_eq!(causes(&program.report()), ["gpu-bound"]);
}

#[test]
fn a_fork_and_the_replays_of_a_branched_graph_are_orders_too() {
    let mut fork = Program::new();
    fork.launch(0, 0, 4096, (10, 3000));
    (1..4).for_each(|i| _ = fork.call("cudaStreamWaitEvent", (5 * i, 1)));
    (1..4).for_each(|i| fork.launch(20 + 5 * i, i, 4, (3015, 500)));
    assert_eq!(causes(&fork.report()), ["gpu-bound"]);

    let mut graph = Program::new();
    for replay in 0..5 {
        let id = graph.call("cudaGraphLaunch", (10 * replay, 5));
        for stream in 0..2 {
            let arguments = json!({"correlation": id, "stream": stream, "grid": [4096], "block": [256]});
            graph.event("kernel", "k", (10 + 1002 * (2 * replay + stream), 1000), arguments);
        }
    }
    assert_eq!(causes(&graph.report()), [""; 0]);
}

#[test]
fn waiting_once_for_each_round_of_overlapping_kernels_is_healthy() {
    let mut program = Program::new();
    for start in (0..10).map(|round| 2050 * round) {
        (0..4).for_each(|i| program.launch(start + 5 * i, i, 4, (start + 8 + 5 * i, 2000)));
        program.call("cudaDeviceSynchronize", (start + 20, 2010));
    }
    assert_eq!(causes(&program.report()), ["gpu-bound"]);
}

#[test]
fn the_hosts_own_work_is_not_blamed_on_launches() {
    let mut program = Program::new();
    (0..30).for_each(|i| program.launch(5000 * i, 0, 4096, (5000 * i + 8, 200)));
    let report = program.report();
    assert!(causes(&report).is_empty());
    assert_says(&report["notes"], "the host did work of its own");
    assert_eq!(report["prediction"]["speedup"], 1.0);
}

#[test]
fn reading_a_value_back_in_every_pass_is_a_host_sync_and_keeps_the_batch_at_one() {
    let mut program = Program::new();
    for start in (0..50).map(|pass| 30 * pass) {
        program.launch(start, 0, 4, (start + 7, 2));
        let id = program.call("cudaMemcpyAsync", (start + 5, 22));
        let arguments = json!({"correlation": id, "stream": 0, "bytes": 4});
        program.event("gpu_memcpy", "Memcpy DtoH (Device -> Pageable)", (start + 14, 2), arguments);
    }
    let report = program.report();
    assert_eq!((causes(&report), &report["prediction"]["batch"]), (vec!["host-sync"], &json!(1)));
}

#[test]
fn a_read_back_in_every_pass_stays_in_the_predicted_time() {
    let mut program = Program::new();
    for start in (0..50).map(|pass| 30 * pass) {
        (0..2).for_each(|i| program.launch(start + 5 * i, 0, 4, (start + 5 * i + 7, 1)));
        program.read_back((start + 10, 19), start + 20);
    }
    let prediction = &program.report()["prediction"];
    assert!((0.9..1.1).contains(&prediction["speedup"].as_f64().unwrap()), "{prediction}");
    assert_eq!(prediction["accelerated"]["skip_waits"], false);
}

#[test]
fn a_wait_for_one_stream_does_not_wait_for_the_other() {
    // A pass takes 2 ms. Its first wait is for a short kernel, and its second for the long one and then an unseen cause.
    let mut program = Program::new();
    for start in (0..40).map(|pass| 2000 * pass) {
        program.kernel = "long";
        program.launch(start, 1, 1, (start + 10, 1000));
        program.kernel = "short";
        program.launch(start + 10, 2, 1, (start + 20, 10));
        program.call("cudaStreamSynchronize", (start + 15, 20));
        program.launch(start + 40, 2, 1, (start + 50, 10));
        program.call("cudaDeviceSynchronize", (start + 45, 1950));
    }
    let text = Report::new(&Trace::read(&program.file()[..]).unwrap()).text();
    assert!(text.contains("a pass from 1.99 ms") || text.contains("a pass from 2.00 ms"), "{text}");
}

#[test]
fn waits_can_be_skipped_unless_the_host_shares_memory_with_the_gpu() {
    let mut program = Program::new();
    for start in (0..50).map(|pass| 10 + 14 * pass) {
        program.launch(start, 0, 4, (start + 7, 1));
        program.call("cudaDeviceSynchronize", (start + 5, 8));
    }
    let report = program.report();
    assert_says(&report["findings"][0]["remedy"], "`graphlaunch accelerate --skip-waits -- COMMAND`");
    assert!(report["prediction"]["accelerated"]["speedup_low"].as_f64().unwrap() > 2.5, "{report:#}");
    program.call("cudaMallocManaged", (0, 5));
    assert!(!program.report().to_string().contains("--skip-waits"));
    assert_eq!(program.report()["prediction"]["accelerated"]["skip_waits"], false);
}

#[test]
fn the_hosts_own_work_in_a_long_pass_bounds_the_prediction() {
    let mut program = Program::new();
    for start in (0..10).map(|pass| 12_000 * pass) {
        for i in 0..200 {
            program.kernel = if i == 0 { "first" } else { "k" };
            program.launch(start + 10 * i, 0, 4, (start + 10 * i + 7, 1));
        }
    }
    let speedup = program.report()["prediction"]["speedup_high"].as_f64().unwrap();
    assert!((1.1..1.25).contains(&speedup), "{speedup}");
}

#[test]
fn a_loop_without_a_prediction_gets_the_reason() {
    let mut program = Program::new();
    for start in (0..50).map(|pass| 50 * pass) {
        program.launch(start, 0, 4, (start + 7, 1));
        program.call("cudaFree", (start + 5, 40));
    }
    assert_says(&program.report()["no_prediction"], "allocates or frees");
}

#[test]
fn a_graph_rebuilt_behind_the_last_one_is_found_though_the_gap_lies_in_its_launch() {
    let mut program = Program::new();
    for start in (0..20).map(|pass| 290 * pass) {
        program.call("cudaGraphInstantiate", (start + 60, 75));
        let id = program.call("cudaGraphLaunch", (start + 140, 150));
        program.event("kernel", "k", (start + 290, 140), json!({"correlation": id, "stream": 0}));
    }
    assert_eq!(causes(&program.report()), ["graph-rebuilt"]);
}

#[test]
fn one_slow_launch_does_not_make_a_program_launch_bound() {
    let mut program = Program::new();
    (0..40).for_each(|i| program.launch(110 * i, 0, 4096, (110 * i + 8, 102)));
    program.launch_in((4400, 6500), 0, 4096, (10_905, 100));
    let report = program.report();
    assert!(!causes(&report).contains(&"launch-bound"));
    assert_says(&report["notes"], "one cudaLaunchKernel took 6.50 ms");
}

#[test]
fn a_kernel_is_blamed_for_a_wait_only_while_it_runs() {
    let mut program = Program::new();
    program.launch(0, 0, 4096, (40_000, 20));
    program.launch(10, 1, 4, (40_025, 10));
    program.launch(0, 2, 4, (5, 10));
    let finding = &program.report()["findings"][0];
    assert_eq!([&finding["cause"], &finding["lost_seconds"]], [&json!("gpu-full"), &json!(20e-6)]);
}

#[test]
fn a_load_that_stalls_another_thread_is_lazy_loading() {
    let mut program = Program::new();
    program.launch(0, 0, 4, (10, 30_000));
    program.kernel = "late";
    program.launch_in((5000, 25_100), 2, 4, (30_105, 10));
    program.event("overhead", "Lazy Function Loading", (5010, 25_050), json!({}));
    (program.thread, program.kernel) = (2, "k");
    (1..17).for_each(|i| program.launch(310 * i, 1, 4, (310 * i + 7, 300)));
    program.launch_in((5300, 24_810), 1, 4, (30_115, 300));
    let report = program.report();
    assert_eq!(causes(&report), ["lazy-loading"]);
    assert_says(&report["findings"][0], "`late` was loaded on first use, which stopped other threads");
}

#[test]
fn a_load_that_waits_on_the_gpu_is_found_however_long_the_calls_take() {
    for (loading, launching) in [(130, 15), (900, 15), (130, 23_900), (900, 23_900)] {
        let mut program = Program::new();
        program.launch(0, 0, 4, (10, 30_000));
        program.kernel = "late";
        program.launch_in((5000, loading), 2, 4, (30_019, 10));
        program.event("overhead", "Lazy Function Loading", (5010, loading - 20), json!({}));
        (program.thread, program.kernel) = (2, "k");
        (1..17).for_each(|i| program.launch(310 * i, 1, 4, (310 * i + 7, 300)));
        program.launch_in((6120, launching), 1, 4, (30_025, 300));
        program.call("cudaStreamSynchronize", (6121 + launching, 24_210 - launching));
        assert_eq!(causes(&program.report()), ["lazy-loading"], "{loading} and {launching}");
    }
}

#[test]
fn another_thread_that_waits_for_its_own_long_kernel_is_not_stalled_by_a_load() {
    let mut program = Program::new();
    program.launch(0, 0, 4, (10, 30_000));
    program.kernel = "late";
    program.launch(5000, 2, 4, (30_015, 10));
    program.event("overhead", "Lazy Function Loading", (5001, 2), json!({}));
    (program.thread, program.kernel) = (2, "k");
    program.launch(4900, 1, 4, (4910, 26_000));
    program.call("cudaStreamSynchronize", (5100, 25_820));
    assert!(!causes(&program.report()).contains(&"lazy-loading"));
}

#[test]
fn gaps_and_findings_have_the_users_names() {
    let mut program = Program::new();
    program.event("user_annotation", "solve", (0, 2000), json!({}));
    program.event("user_annotation", "write a frame", (305, 390), json!({}));
    (0..30).chain(70..100).for_each(|i| program.launch(10 * i, 0, 4, (10 * i + 7, 1)));
    let report = program.report();
    assert_eq!(report["idle_gaps"][0]["ranges"], json!(["solve", "write a frame"]));
    assert_eq!(report["idle_gaps"][0]["seconds"], 409e-6);
    assert_says(&report["findings"][0]["evidence"], "inside `solve`");
}

#[test]
fn a_v100_is_known_and_an_older_gpu_is_named() {
    let mut program = Program::new();
    program.launch(0, 0, 4096, (10, 100));
    let on = |major: &str| {
        let text = String::from_utf8(program.file()).unwrap();
        explain(
            text.replace("Major\":8", &format!("Major\":{major}"))
                .replace("Minor\":6", "Minor\":0")
                .as_bytes(),
        )
    };
    assert_eq!(on("7")["kernels"][0]["blocks_per_multiprocessor"], 8);
    assert_says(&on("6")["unanswered"], "compute capability 6.0 is not modelled");
}

#[test]
fn each_process_is_judged_alone_and_findings_are_ranked_together() {
    let mut program = Program::new();
    (0..20).for_each(|i| program.launch(10 * i, 0, 4, (10 * i + 7, 1)));
    program.process = 2;
    (0..4).for_each(|i| program.launch(5 * i, 0, 4, (10 + 1001 * i, 1000)));
    let report = program.report();
    assert_eq!(causes(&report), ["same-stream", "launch-bound"]);
    assert_eq!(report["findings"][0]["process"], 2);
}

#[test]
fn names_stay_text() {
    let mut program = Program { kernel: "</script><img src=\"x\">\x1b[2J", ..Program::new() };
    (0..20).for_each(|i| program.launch(10 * i, i % 4, 4096, (10 + 2900 * i, 3000)));
    let trace = Trace::read(&program.file()[..]).unwrap();
    let (page, text) = (Report::new(&trace).html(), Report::new(&trace).text());
    assert!(page.contains("&lt;img") && !page.contains("<img") && !page.contains("<i>GPU"));
    assert_eq!(page.matches("</script>").count(), 2);
    assert!(!page.contains("://"), "the page must not need a network");
    assert!(text.contains("</script>") && !text.contains('\x1b'));
}
