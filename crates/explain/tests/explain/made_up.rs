//! Cases that no recorded program shows.

use graphlaunch_explain::{Report, Trace};
use serde_json::{Value, json};

use crate::{assert_says, causes, explain};

/// A trace from a GPU with 46 multiprocessors of 1,536 threads.
struct Program {
    events: Vec<Value>,
    process: u32,
    kernel: &'static str,
}

impl Program {
    fn new() -> Self {
        Self { events: Vec::new(), process: 1, kernel: "k" }
    }

    fn event(&mut self, category: &str, name: &str, (start, length): (u32, u32), arguments: Value) {
        self.events.push(json!({"ph": "X", "cat": category, "name": name, "pid": self.process, "tid": 1,
                                "ts": start, "dur": length, "args": arguments}));
    }

    fn call(&mut self, name: &str, span: (u32, u32)) -> usize {
        let id = self.events.len();
        self.event("cuda_runtime", name, span, json!({ "correlation": id }));
        id
    }

    fn launch(&mut self, at: u32, stream: u32, blocks: u32, span: (u32, u32)) {
        let id = self.call("cudaLaunchKernel", (at, 4));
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
    assert_eq!(report["prediction"], Value::Null);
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
