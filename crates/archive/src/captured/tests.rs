//! The decisions of saving and the checks of loading, on made-up nodes and memory.

use std::ops::Range;
use std::sync::Arc;

use graphlaunch_ir::captured::{self, Located, Opaque, PAGE, WINDOW};
use graphlaunch_ir::{self as ir, Attribute, Attributes, Edge, EdgeKind, NodeId, PitchedCopy, PitchedFill};
use rand::{Rng, SeedableRng};

use super::layout::Layout;
use super::regions::{AddressMap, Kind, Region};
use super::relocate::{Reached, Relocated, check_portable};
use super::steps::StepBindings;
use super::stored::{Captured, Captures, Place, Span, Work};

/// An allocator's segment, in which are the input, two weights, free memory and another buffer.
const SEGMENT: u64 = 0x7f12_3f60_0000;
const INPUT: Range<u64> = SEGMENT..SEGMENT + 0x400;
const WEIGHTS: Range<u64> = SEGMENT + 0x1000..SEGMENT + 0x30_0000;
const UNUSED: Range<u64> = SEGMENT + 0x40_0000..SEGMENT + 0x40_1000;
const FREE: u64 = SEGMENT + 0x50_0000;
const OTHER: Range<u64> = SEGMENT + 0x60_0000..SEGMENT + 0x60_0100;
const SCRATCH: Range<u64> = 0x7f40_0000_0000..0x7f40_0020_0000;
const TABLE: Range<u64> = 0x7f50_0000_0100..0x7f50_0000_0140;
/// What only the driver knows.
const WORKSPACE: Range<u64> = 0x7f60_0000_0000..0x7f60_0000_1000;
const PINNED: u64 = 0x7f70_0000_0000;
const HOST: u64 = 0x7ffc_1234_5670;

fn address_map() -> AddressMap<'static> {
    let region = |range, kind, label: &str| Region { range, kind, label: label.into() };
    let numbers = Kind::Data { may_hold_addresses: false, is_constant: false };
    let known = vec![
        region(INPUT, Kind::Buffer(0), "`input`"),
        region(OTHER, Kind::Buffer(1), "`other`"),
        region(TABLE, Kind::Variable(7), "the variable table"),
        region(WEIGHTS, numbers, "the weights"),
        region(UNUSED, numbers, "another tensor"),
        region(SCRATCH, Kind::Scratch, "the pool"),
        region(SEGMENT..SEGMENT + 4 * PAGE, Kind::Free, "freed memory"),
    ];
    let allocations = [SEGMENT..SEGMENT + 4 * PAGE, SCRATCH, WORKSPACE];
    AddressMap::new(known, move |address| match address {
        PINNED => Some(Located::Pinned),
        _ => allocations.iter().find(|range| range.contains(&address)).cloned().map(Located::Device),
    })
}

type Node = ir::DagNode<captured::Work>;

fn node(work: captured::Work) -> Node {
    Node { work, after: Vec::new() }
}

/// A launch whose parameters are these bytes, each at a multiple of 8.
fn launch_of(symbol: &str, params: &[&[u8]]) -> captured::Launch {
    let (mut kernel, mut arguments) =
        (captured::Kernel { symbol: symbol.into(), ..Default::default() }, Vec::new());
    for param in params {
        arguments.resize(arguments.len().next_multiple_of(8), 0);
        kernel.params.push(arguments.len()..arguments.len() + param.len());
        arguments.extend(*param);
    }
    captured::Launch {
        kernel: Arc::new(kernel),
        grid: [2, 1, 1],
        block: [32, 1, 1],
        shared: 0,
        arguments,
        attributes: Attributes::default(),
    }
}

fn launch(params: &[&[u8]]) -> Node {
    node(captured::Work::Launch(launch_of("work", params)))
}

fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn copy(from: u64, to: u64, bytes: u64) -> Node {
    node(captured::Work::Copy { copy: PitchedCopy::contiguous(from, to, bytes), is_pageable: false })
}

fn relocate(nodes: &[Node]) -> Result<(Relocated, Reached), String> {
    let mut reached = Reached::default();
    let graph = captured::Graph { nodes: nodes.iter().cloned().collect() };
    check_portable(&graph)?;
    Ok((reached.step(&address_map(), &graph, &[INPUT])?, reached))
}

fn pointers(params: &[&[u8]]) -> Vec<(usize, Place)> {
    match relocate(&[launch(params)]).unwrap().0.nodes.remove(0).work {
        Work::Launch(launch) => launch.pointers,
        other => panic!("{other:?}"),
    }
}

fn refusal(nodes: &[Node]) -> String {
    relocate(nodes).map(drop).unwrap_err()
}

const NEW_INPUT: u64 = 0x5555_0000_0200;
const NEW_MEMORY: u64 = 0x6000_0000_0000;

/// The nodes as a process would load them whose addresses are the two above.
fn moved(nodes: &[Node]) -> Vec<Node> {
    let (mut step, reached) = relocate(nodes).unwrap();
    reached.settle(step.nodes.iter_mut().flat_map(|node| node.work.places_mut()));
    let stored: Vec<super::stored::Node> =
        serde_json::from_str(&serde_json::to_string(&step.nodes).unwrap()).unwrap();
    let operand = serde_json::json!({"view": {"buffer": 0, "start": 0, "length": 0x400}, "writes": true, "alignment": 16});
    let step =
        Captured { operands: vec![serde_json::from_value(operand).unwrap()], unknown: false, nodes: stored };
    let mut program = ir::Program::default();
    let borrow = |kernel: &Arc<captured::Kernel>| {
        program.borrowed.push(ir::Borrowed { name: "".into(), kernel: kernel.clone() })
    };
    let kernels = reached.kernels.iter().map(borrow).enumerate().collect();
    let input =
        ir::Slice { buffer: ir::BufferId::from_u32(0), start: ir::Expr::int(0), len: ir::Expr::int(0x400) };
    let loaded = StepBindings {
        operands: &[input],
        private: &[],
        kernels: &kernels,
        variables: &Default::default(),
        memory: NEW_MEMORY,
    };
    let subgraph = step.subgraph(&ir::Site::new("test", 1), &loaded);
    subgraph.to_graph(&program, |_| NEW_INPUT).unwrap().nodes.values().cloned().collect()
}

#[test]
fn each_kind_of_pointer_gets_its_place() {
    let fields = words(&[INPUT.start + 16, 768, WEIGHTS.start, TABLE.start + 4, OTHER.start + 8, HOST, FREE]);
    let expected = [
        (0, Place::Operand(0, 16)),
        (16, Place::Memory(WEIGHTS.start)),
        (24, Place::Variable(0, 4)),
        (32, Place::Operand(1, 8)),
    ];
    assert_eq!(pointers(&[&fields]), expected);
    let (step, reached) = relocate(&[launch(&[&fields])]).unwrap();
    assert_eq!((step.undeclared, reached.variables), (vec![1], vec![7]));
}

#[test]
fn only_live_data_that_a_node_reaches_is_saved() {
    let nodes = [
        launch(&[&words(&[WEIGHTS.start + 8, SCRATCH.start, FREE])]),
        copy(WORKSPACE.start + 8, INPUT.start, 8),
    ];
    let (_, reached) = relocate(&nodes).unwrap();
    assert_eq!(reached.data().map(|region| region.range.clone()).collect::<Vec<_>>(), [WEIGHTS, WORKSPACE]);
    let area = |start, pages| Span { start, bytes: pages * PAGE };
    assert_eq!(reached.settle([]).areas(), [area(SEGMENT % WINDOW, 2), area(WINDOW, 1), area(2 * WINDOW, 1)]);
}

#[test]
fn pointers_are_found_in_packed_structs_but_not_across_parameters() {
    let packed = |before: usize, word: u64| [&vec![1; before][..], &word.to_le_bytes(), &[1; 5]].concat();
    assert_eq!(pointers(&[&packed(4, INPUT.start + 4)]), [(4, Place::Operand(0, 4))]);
    assert_eq!(pointers(&[&packed(1, INPUT.start)]), [(1, Place::Operand(0, 0))]);
    assert_eq!(pointers(&[&packed(1, INPUT.start + 4)]), []);
    let halves = packed(4, INPUT.start);
    assert_eq!(pointers(&[&halves[..8], &halves[8..]]), []);
}

#[test]
fn a_pointer_behind_the_last_element_moves_with_its_array() {
    let expected = [(0, Place::Operand(0, 0x400)), (8, Place::Memory(WEIGHTS.end))];
    assert_eq!(pointers(&[&words(&[INPUT.end, WEIGHTS.end, INPUT.end + 8])]), expected);

    // A view inside a buffer keeps its end, and the next buffer keeps its start.
    let view = OTHER.start..OTHER.start + 16;
    let before = OTHER.start - 16..OTHER.start;
    for (operand, word, place) in
        [(view.clone(), view.end, Place::Operand(0, 16)), (before, OTHER.start, Place::Operand(1, 0))]
    {
        let graph = captured::Graph { nodes: [launch(&[&words(&[word])])].into_iter().collect() };
        let mut step = Reached::default().step(&address_map(), &graph, &[operand]).unwrap();
        assert_eq!(step.nodes[0].work.places_mut(), [&place]);
    }
}

#[test]
fn a_number_below_the_stale_half_of_a_pointer_keeps_its_value() {
    let word = SEGMENT & !(WINDOW - 1) | u64::from(1.0f32.to_bits());
    assert!(WEIGHTS.contains(&word));
    let captured::Work::Launch(loaded) = moved(&[launch(&[&words(&[word, 0])])]).remove(0).work else {
        panic!()
    };
    assert_eq!(loaded.arguments[..4], 1.0f32.to_le_bytes());
}

#[test]
fn loading_gives_the_same_nodes_at_the_new_addresses() {
    let nodes = |input: u64, weights: u64, scratch: u64| {
        let mut first = launch_of("first", &[&words(&[input + 8]), &[7], &words(&[3, weights, HOST])]);
        first
            .attributes
            .set(Attribute::AccessWindow, &[weights as u32, (weights >> 32) as u32, 64, 0, 1, 2, 1]);
        first.attributes.set(Attribute::Cluster, &[2, 1, 1]);
        let fill = captured::Work::Fill(PitchedFill {
            to: scratch + 4,
            pitch: 64,
            value: 9,
            width: 4,
            extent: [3, 2],
        });
        let [n0, n1] = [0, 1].map(NodeId::from_u32);
        vec![
            node(captured::Work::Launch(first)),
            Node { after: vec![Edge { from: n0, kind: EdgeKind::RELAXED }], ..launch(&[&words(&[scratch])]) },
            Node { work: fill, after: vec![Edge::plain(n0), Edge::plain(n1)] },
            copy(scratch, input, 0x400),
        ]
    };
    let expected = nodes(NEW_INPUT, NEW_MEMORY + WEIGHTS.start % WINDOW, NEW_MEMORY + WINDOW);
    assert_eq!(moved(&nodes(INPUT.start, WEIGHTS.start, SCRATCH.start)), expected);
}

#[test]
fn allocation_nodes_become_scratch() {
    let own = 0xa_0200_0000..0xa_0200_0100;
    let nodes = [
        node(captured::Work::Allocate(own.clone())),
        copy(INPUT.start, own.start, 0x100),
        node(captured::Work::Free(own.start)),
    ];
    assert_eq!(
        moved(&nodes),
        [
            node(captured::Work::Join),
            copy(NEW_INPUT, NEW_MEMORY + 0x200_0000, 0x100),
            node(captured::Work::Join)
        ]
    );
    assert_eq!(relocate(&nodes).unwrap().1.data().count(), 0);
}

#[test]
fn what_cannot_be_carried_is_refused_by_name() {
    let callback = node(captured::Work::Opaque(Opaque::Callback, Vec::new()));
    let collective = node(captured::Work::Launch(launch_of("ncclDevKernel_AllReduce_Sum_f32_RING_LL", &[])));
    let mut updatable = launch_of("work", &[]);
    updatable.attributes.set(Attribute::DeviceUpdatable, &[1]);
    for (nodes, said) in [
        (vec![callback.clone()], "it holds a host callback"),
        (vec![callback, collective], "NCCL is tied to"),
        (vec![node(captured::Work::Launch(updatable))], "work can be updated from the device"),
        (vec![node(captured::Work::Free(SCRATCH.start))], "frees memory that it did not allocate"),
        (vec![copy(HOST, INPUT.start, 4)], "copies from unknown memory"),
        (vec![copy(INPUT.start, PINNED, 4)], "copies to pinned host memory"),
        (vec![copy(FREE, INPUT.start, 4)], "copies from freed memory"),
        (vec![copy(WEIGHTS.start, INPUT.start, 0x401)], "copies to memory beyond the end of `input`"),
        (vec![launch(&[&[0], &words(&[PINNED])])], "argument 2 of work points to pinned host memory"),
        (vec![launch(&[&words(&[FREE])])], "argument 1 of work points to freed memory"),
    ] {
        assert!(refusal(&nodes).contains(said), "{}", refusal(&nodes));
    }
    let (_, reached) = relocate(&[launch(&[&words(&[0, PINNED])])]).unwrap();
    assert!(reached.doubts[0].starts_with("argument 1 of work points to pinned"));
}

#[test]
fn stored_pointers_are_found_unless_they_are_stale() {
    let found = |contents: &[u64]| {
        address_map().stored_address(&words(contents)).map(|(at, region)| (at, region.label))
    };
    assert_eq!(found(&[1, HOST, FREE, 50_000 << 32 | 7]), None);
    assert_eq!(found(&[1, FREE, WEIGHTS.start + 2]), Some((16, "the weights".into())));
}

#[test]
fn a_layout_keeps_low_bits_order_and_distances() {
    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(8);
    for _ in 0..500 {
        let mut range = || {
            let near = (0x7f00 + 3 * random.random_range(0..4u64)) * WINDOW - 8 * PAGE;
            let start = near + random.random_range(0..64) * PAGE / 4;
            start..start + random.random_range(1..12) * PAGE / 4
        };
        let ranges: Vec<_> = (0..6).map(|_| range()).collect();
        let (layout, captures) = (Layout::of(ranges.clone()), Layout::of(ranges.clone()).areas());
        assert!(captures.windows(2).all(|pair| pair[0].range().end <= pair[1].start));
        assert!(captures.iter().all(|area| area.range().end <= 8 * WINDOW));
        for range in ranges {
            let (start, end) = (layout.offset(range.start), layout.offset(range.end));
            assert_eq!((start % WINDOW, end - start), (range.start % WINDOW, range.end - range.start));
            assert!(captures.iter().any(|area| area.start <= start && end <= area.range().end));
        }
    }
}

#[test]
fn offsets_outside_their_memory_are_refused() {
    let captures: Captures = serde_json::from_str(
        r#"{"architecture": 90, "multiprocessors": 1, "cubins": [], "kernels": [{"cubin": 0, "symbol": "k", "settings": {}}],
            "variables": [{"cubin": 0, "symbol": "v", "bytes": 4, "value": "initial"}],
            "areas": [{"start": 2097152, "bytes": 2097152}], "data": []}"#,
    )
    .unwrap();
    let check = |work: &str| {
        let step =
            format!(r#"{{"operands": [], "unknown": false, "nodes": [{{"work": {work}, "after": []}}]}}"#);
        captures.check_nodes(&[64], &serde_json::from_str::<Captured>(&step).unwrap())
    };
    let launch = |pointers: &str| {
        format!(
            r#"{{"launch": {{"kernel": 0, "grid": [1, 1, 1], "block": [1, 1, 1], "shared": 0, "attributes": {{}},
                "arguments": "{}", "pointers": [{pointers}]}}}}"#,
            "00".repeat(16)
        )
    };
    let fill = |to: &str, pitch: u64, extent: [u64; 2]| {
        format!(
            r#"{{"fill": {{"to": {to}, "pitch": {pitch}, "value": 0, "width": 4, "extent": {extent:?}}}}}"#
        )
    };
    let copy = |pitch: u64, rows: u64, extent: [u64; 3]| {
        let side = |at| format!(r#"{{"at": {at}, "pitch": {pitch}, "rows": {rows}}}"#);
        format!(
            r#"{{"copy": {{"from": {}, "to": {}, "extent": {extent:?}}}}}"#,
            side(r#"{"memory": 2097152}"#),
            side(r#"{"operand": [0, 0]}"#)
        )
    };
    for (work, is_valid) in [
        (launch(r#"[0, {"operand": [0, 64]}], [8, {"memory": 4194304}]"#), true),
        (launch(r#"[0, {"operand": [0, 65]}]"#), false),
        (launch(r#"[0, {"operand": [1, 0]}]"#), false),
        (launch(r#"[0, {"variable": [0, 5]}]"#), false),
        (launch(r#"[0, {"memory": 0}]"#), false),
        (launch(r#"[0, {"memory": 4194305}]"#), false),
        (launch(r#"[9, {"operand": [0, 0]}]"#), false),
        (launch(r#"[0, {"operand": [0, 0]}], [4, {"operand": [0, 0]}]"#), false),
        (fill(r#"{"operand": [0, 0]}"#, 48, [4, 2]), true),
        (fill(r#"{"operand": [0, 4]}"#, 48, [4, 2]), false),
        (fill(r#"{"operand": [0, 0]}"#, 0, [16, 2]), false),
        (fill(r#"{"operand": [0, 0]}"#, 0, [1 << 62, 1]), false),
        (fill(r#"{"variable": [0, 0]}"#, 0, [2, 1]), false),
        (copy(16, 2, [16, 2, 2]), true),
        (copy(16, 3, [16, 2, 2]), false),
        (copy(0, 0, [64, 2, 1]), false),
        (copy(u64::MAX, 0, [1, 3, 1]), false),
        (copy(0, 0, [0, 1, 1]), false),
    ] {
        assert_eq!(check(&work).is_ok(), is_valid, "{work}: {:?}", check(&work));
    }
}
