//! Graphs: the order of nodes, and races between them.

use std::collections::HashSet;

use graphlaunch_runtime::backend::{Backend, Edge, EdgeKind, EntityRef, Node, NodeId, PitchedFill, Work};
use graphlaunch_sim::Options;

use crate::checks::{PTX, line};
use crate::execution::Printed;
use crate::support::{Rig, assert_fails_with, compile, launch, node, task};

#[test]
fn conflicting_nodes_need_a_path_whatever_the_seed() {
    for seed in 0..8 {
        let rig = Rig::with(Options { seed, ..Options::default() });
        let shift = rig.kernel(&PTX, "shift");
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|name| rig.upload(name, &[0; 32]));
        let step = |from, to| launch(&shift, 1, 32, &[from, to, 0]);
        let graph = |last: &[usize]| {
            let [a, b, c, d] = [&a, &b, &c, &d].map(|buffer| buffer.at(0));
            [node(step(a, b), &[]), node(step(b, c), &[0]), node(step(b, d), &[0]), node(step(a, b), last)]
        };
        rig.replay(&graph(&[1, 2])).unwrap();
        assert_eq!(rig.download(&d), [2; 32]);
        assert_fails_with(
            rig.replay(&graph(&[1])),
            &["`shift`", "checks.cu:", "element 0 of `b`", "races with"],
        );
    }
}

#[test]
fn races_are_judged_by_the_bytes_touched() {
    let rig = Rig::default();
    let (strided, data) = (rig.kernel(&PTX, "strided"), rig.upload("data", &[0; 66]));
    let every_other = |first| node(launch(&strided, 1, 32, &[data.at(first), 2]), &[]);
    let fill = |word| node(task("a fill", Work::Fill(PitchedFill::contiguous(data.at(word), 1, 4, 1))), &[]);
    rig.replay(&[every_other(0), every_other(1), fill(64)]).unwrap();
    assert_fails_with(
        rig.replay(&[every_other(0), fill(62)]),
        &["element 62 of `data`", "races with a write"],
    );
}

#[test]
fn a_race_on_a_module_variable() {
    let rig = Rig::default();
    let count = launch(&rig.kernel(&PTX, "count"), 1, 1, &[]);
    assert_fails_with(
        rig.replay(&[node(count.clone(), &[]), node(count, &[])]),
        &["`counter`", "races with"],
    );
}

#[test]
fn a_relaxed_edge_orders_only_a_kernel_that_waits() {
    let rig = Rig::default();
    let module = graphlaunch_ptx::Module::parse(&PTX).unwrap();
    let mut ptx = PTX.clone();
    let first = module.function("waiting_shift").unwrap().instructions().next().unwrap();
    ptx.insert_str(first.span.start, "griddepcontrol.wait;\n");
    let [a, b, c] = ["a", "b", "c"].map(|name| rig.upload(name, &[0; 32]));
    let graph = |second| {
        let task = launch(&rig.kernel(&ptx, second), 1, 32, &[b.at(0), c.at(0), 0]);
        let first = launch(&rig.kernel(&ptx, "shift"), 1, 32, &[a.at(0), b.at(0), 0]);
        [
            node(first, &[]),
            Node { parent: None, task, after: vec![Edge { from: NodeId::new(0), kind: EdgeKind::RELAXED }] },
        ]
    };
    rig.replay(&graph("waiting_shift")).unwrap();
    assert_eq!(rig.download(&c), [2; 32]);
    let message = rig.replay(&graph("shift")).unwrap_err().message;
    assert!(message.contains("races with") && ["load", "store"].iter().any(|l| message.contains(&line(l))));
}

#[test]
fn ready_nodes_run_in_an_order_that_the_seed_decides() {
    let ptx = compile("say.cu", r#"extern "C" __global__ void say(int n) { printf("%d", n); }"#);
    let order = |seed| {
        let rig = Rig::with(Options { seed, ..Options::default() });
        let (printed, say) = (Printed::by(&rig), rig.kernel(&ptx, "say"));
        let nodes: Vec<_> = (0..5)
            .map(|n| node(launch(&say, 1, 1, &[n]), if n == 4 { &[0, 1, 2, 3] } else { &[] }))
            .collect();
        rig.replay(&nodes).unwrap();
        printed.text()
    };
    assert_eq!(order(1), order(1));
    let orders: HashSet<_> = (0..16).map(order).collect();
    assert!(
        orders.len() > 4 && orders.iter().all(|order| order.len() == 5 && order.ends_with('4')),
        "{orders:?}"
    );
}

#[test]
fn a_patch_changes_later_replays() {
    let rig = Rig::default();
    let data = rig.upload("data", &[0; 2]);
    let fill = |word, value| task("a fill", Work::Fill(PitchedFill::contiguous(data.at(word), value, 2, 2)));
    let (mut graph, stream) =
        (rig.simulator.instantiate(&[node(fill(0, 1), &[])]).unwrap(), rig.simulator.stream().unwrap());
    for _ in 0..2 {
        // SAFETY: the simulator checks every access.
        unsafe { graph.replay(&*stream) }.unwrap();
        graph.patch(NodeId::new(0), &fill(1, 2)).unwrap();
    }
    assert_eq!(rig.download(&data), [0x1_0001, 0x2_0002]);
}
