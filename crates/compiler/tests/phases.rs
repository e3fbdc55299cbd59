//! Each test gives a program as text, and pins what the phases make of it.
//!
//! A line is `repeat N {`, `until F {`, `when F {`, `nested {`, `capture A`, `}`, `swap A B`, `copy A B`, or a kernel's
//! name and its operands, such as `step r:a w:b[0:4]`. Buffers have 8 words; `alias` overlaps the second half of
//! `a`, and those named `t...` are temporary. The kernels `unknown` and `cubin` are what they say.
//!
//! In `subgraph {` each line is a borrowed kernel, followed by the lines that it waits for: `after:0`, or
//! `early:0` for a relaxed edge. Its effects are unknown unless its name starts with `known`.

use graphlaunch_compiler::{Compiled, Optimizations, compile};
use graphlaunch_ir::{
    Access, Borrowed, Buffer, Callee, CaptureId, Choice, Dag, Declared, Edge, EdgeKind, Expr, Item, Kernel,
    Launch, Lowered, NodeId, Op, Pointer, Program, Region, Repeat, ScalarType, Site, Slice, StageId, Step,
    Stop, Storage, Subgraph, Switch, Var, verify_program, verify_region, verify_schedule,
};
use graphlaunch_model::{DeviceProfile, LaunchCosts};
use insta::assert_snapshot;

fn slice(program: &mut Program, text: &str) -> Slice {
    let (name, range) = text.split_once('[').unwrap_or((text, "0:8]"));
    let (start, end) = range.trim_end_matches(']').split_once(':').unwrap();
    let (start, end): (u32, u32) = (start.parse().unwrap(), end.parse().unwrap());
    let known = program.buffers.iter().find_map(|(id, buffer)| (&*buffer.name == name).then_some(id));
    let buffer = known.unwrap_or_else(|| {
        let (storage, address) = match name {
            "alias" => (Storage::Device, u64::from(b'a') * 4096 + 16),
            _ if name.starts_with('t') => (Storage::Temporary, 0),
            _ => (Storage::Device, u64::from(name.as_bytes()[0]) * 4096),
        };
        program.buffers.push(Buffer {
            name: name.into(),
            ty: ScalarType::U32,
            shape: vec![8],
            storage,
            address,
        })
    });
    Slice { buffer, start: Expr::int(start), len: Expr::int(end - start) }
}

fn launch(program: &mut Program, name: &str, operands: &[&str]) -> Op {
    let twin = if name == "cubin" { Err("it is a cubin".into()) } else { Ok(0) };
    let callee =
        Callee::Kernel(program.kernels.push(Kernel { name: name.into(), twin, writes_whole: false }));
    let pointer = |operand: &&str| {
        let (access, operand) = operand.split_once(':').unwrap();
        Pointer {
            offset: 0,
            to: slice(program, operand).into(),
            access: Access { reads: access.contains('r'), writes: access.contains('w') },
        }
    };
    let (pointers, unknown) =
        (operands.iter().map(pointer).collect(), (name == "unknown").then(|| "it says so".into()));
    Op::Launch(Launch { pointers, unknown, ..Launch::new(callee, [1; 3], [1; 3], vec![0; 8]) }.into())
}

fn subgraph<'a>(program: &mut Program, lines: &mut impl Iterator<Item = &'a str>) -> Op {
    let mut steps = Dag::default();
    for line in lines.take_while(|line| line.trim() != "}") {
        let mut words = line.split_whitespace();
        let name = words.next().unwrap();
        let (edges, operands): (Vec<_>, Vec<_>) = words.partition(|word| word.starts_with(['a', 'e']));
        let Op::Launch(own) = launch(program, name, &operands) else { unreachable!() };
        let callee = Callee::Borrowed(
            program.borrowed.push(Borrowed { name: name.into(), kernel: Default::default() }),
        );
        let unknown = (!name.starts_with("known")).then(|| "it is machine code".into());
        let edge = |word: &&str| {
            let (kind, from) = word.split_once(':').unwrap();
            let kind = if kind == "early" { EdgeKind::RELAXED } else { EdgeKind::PLAIN };
            Edge { from: NodeId::from_u32(from.parse().unwrap()), kind }
        };
        let op = Op::Launch(Launch { callee, unknown, ..(*own).clone() }.into());
        steps.add(Step { op, site: Site::new("test", 1) }, edges.iter().map(edge));
    }
    Op::Subgraph(Subgraph::new(steps, Declared::default()).into())
}

fn steps<'a>(program: &mut Program, lines: &mut impl Iterator<Item = &'a str>) -> Vec<Step> {
    let mut found = Vec::new();
    while let Some(line) = lines.next().filter(|line| line.trim() != "}") {
        let mut body = |program: &mut Program| {
            let steps = steps(program, lines);
            program.blocks.push(steps.into())
        };
        let op = match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["repeat", count, "{"] => Op::Repeat(Repeat {
                count: Expr::int(count.parse::<u64>().unwrap()),
                index: Var::fresh(),
                body: body(program),
                stop: None,
            }),
            ["until", flag, "{"] => {
                let stop = Some(Stop { flag: slice(program, flag), while_set: false, every: 1 });
                Op::Repeat(Repeat { count: Expr::int(2), index: Var::fresh(), body: body(program), stop })
            }
            ["capture", operand] => {
                let operands = vec![(slice(program, operand), Access::READ_WRITE)];
                Op::Capture(CaptureId::from_u32(0), Box::new(Declared { operands, ..Declared::default() }))
            }
            ["when", flag, "{"] => Op::Switch(Switch {
                flag: slice(program, flag),
                choice: Choice::If,
                cases: vec![body(program)],
            }),
            ["subgraph", "{"] => subgraph(program, lines),
            ["nested", "{"] => Op::Call(body(program)),
            ["swap", one, other] => Op::Swap(slice(program, one).buffer, slice(program, other).buffer),
            ["copy", from, to] => Op::Copy { from: slice(program, from), to: slice(program, to) },
            [name, ref operands @ ..] => launch(program, name, operands),
            [] => continue,
        };
        found.push(Step { op, site: Site::new("test", 1) });
    }
    found
}

fn program(text: &str) -> Program {
    let mut program = Program::default();
    program.main = steps(&mut program, &mut text.split(['\n', ';'])).into();
    program
}

fn first_stage() -> StageId {
    StageId::from_u32(0)
}

fn compiled_for(text: &str, optimizations: Optimizations, device: &DeviceProfile) -> Compiled {
    compile(program(text), optimizations, device, &LaunchCosts::H100).unwrap()
}

fn schedule(text: &str, optimizations: Optimizations) -> String {
    compiled_for(text, optimizations, &DeviceProfile::simulator()).schedule.to_string()
}

/// The graph of some passes of the first stage.
fn region(text: &str, passes: u64) -> String {
    let compiled = compiled_for(text, Optimizations::ALL, &DeviceProfile::simulator());
    compiled.schedule.program.region_text(&compiled.region(first_stage(), passes))
}

#[test]
fn swaps_become_renamed_arguments() {
    assert_snapshot!(region("repeat 9 {; step r:a w:b; swap a b; }", 3), @r"
    n0 = step(reads a, writes b)
    n1 = step(reads b, writes a); n0 ~> reads b
    n2 = step(reads a, writes b); n1 ~> reads a
    leaves a in b, b in a
    ");
}

#[test]
fn a_step_of_unknown_effect_sees_swapped_data_in_place() {
    assert_snapshot!(schedule("repeat 9 {; step r:a w:b; swap a b; unknown; }", Optimizations::ALL), @r"
    settled stage 9 as i0
      step(reads a, writes b)
      swap(updates a, updates b)
      unknown(may touch anything)
    ");
}

#[test]
fn buffers_that_overlap_conflict_and_are_never_renamed() {
    assert_snapshot!(region("low w:a[0:4]; high w:a[4:8]; other r:alias[0:2]; swap a b", 1), @r"
    n0 = low(writes a[0 +: 4])
    n1 = high(writes a[4 +: 4])
    n2 = other(reads alias[0 +: 2]); n1 ~> reads alias
    n3 = swap(updates a, updates b); n2 ~> overwrites a; n0 ~> reads a
    ");
}

#[test]
fn independent_chains_stay_apart_across_passes() {
    assert_snapshot!(region("repeat 9 {; one r:c rw:a; other r:c rw:b; }", 2), @r"
    n0 = one(reads c, updates a)
    n1 = other(reads c, updates b)
    n2 = one(reads c, updates a); n0 ~> reads a
    n3 = other(reads c, updates b); n1 ~> reads b
    ");
}

#[test]
fn implied_edges_are_dropped() {
    assert_snapshot!(region("first w:a; left r:a w:b; right r:a w:c; join r:b r:c rw:a; unknown; last w:d", 1), @r"
    n0 = first(writes a)
    n1 = left(reads a, writes b); n0 ~> reads a
    n2 = right(reads a, writes c); n0 ~> reads a
    n3 = join(reads b, reads c, updates a); n2 ~> reads c; n1 ~> reads b
    n4 = unknown(may touch anything); n3 ~> unknown effects
    n5 = last(writes d); n4 ~> unknown effects
    ");
}

#[test]
fn a_cubin_keeps_plain_edges_and_a_small_copy_becomes_a_kernel() {
    assert_snapshot!(region("step rw:a; cubin rw:a; step rw:a; copy a b", 1), @r"
    n0 = step(updates a)
    n1 = cubin(updates a); n0 -> reads a
    n2 = step(updates a); n1 -> reads a
    n3 = copy(writes b, reads a); n2 ~> reads a
    ");
}

#[test]
fn an_older_gpu_keeps_plain_edges_and_says_why() {
    let compiled = compiled_for(
        "step rw:a; step rw:a",
        Optimizations::ALL,
        &DeviceProfile { architecture: 86, ..DeviceProfile::simulator() },
    );
    assert!(!compiled.region(first_stage(), 1).nodes[NodeId::from_u32(1)].waits());
    assert!(
        compiled
            .notes()
            .iter()
            .any(|note| note.text.contains("needs compute capability 9.0, and this GPU has 8.6"))
    );
}

#[test]
fn nested_graphs_and_short_loops_are_flattened() {
    let text = "repeat 9 {; nested {; first w:a; }; repeat 2 {; short rw:a; }; repeat 999 {; long rw:a; }; }";
    assert_snapshot!(schedule(text, Optimizations::ALL), @r"
    host loop 9 as i0
      stage
        first(writes a)
        short(updates a)
        short(updates a)
      stage 999 as i1
        long(updates a)
    ");
    assert_snapshot!(schedule(text, Optimizations { flatten: false, ..Optimizations::ALL }), @r"
    host loop 9 as i0
      stage
        first(writes a)
      stage 2 as i1
        short(updates a)
      stage 999 as i2
        long(updates a)
    ");
}

#[test]
fn branches_are_bounded() {
    let compiled = compiled_for(&"look r:a;".repeat(100), Optimizations::ALL, &DeviceProfile::simulator());
    assert_eq!(
        compiled.region(first_stage(), 1).nodes.values().filter(|node| node.after.is_empty()).count(),
        32
    );
}

#[test]
fn a_loop_with_a_flag_is_a_block_of_guarded_passes() {
    assert_snapshot!(schedule("until f[0:1] {; step r:a w:b w:f; swap a b; }", Optimizations::ALL), @r"
    stage
      fill(writes control)
      start of the loop(updates control, reads f[0 +: 1])
      device while control[0 +: 1]
        step(reads a, writes b, writes f)
        test of the flag(updates control, reads f[0 +: 1])
        step(reads b, writes a, writes f, reads control[0 +: 1], guarded)
        test of the flag(updates control, reads f[0 +: 1])
      device if control[1 +: 1]
        swap(updates a, updates b)
      copy(writes counts, reads control)
    ");
}

#[test]
fn a_step_that_cannot_be_guarded_goes_in_an_if() {
    assert_snapshot!(schedule("until f[0:1] {; cubin r:a w:b w:f; swap a b; }", Optimizations::ALL), @r"
    stage
      fill(writes control)
      start of the loop(updates control, reads f[0 +: 1])
      device while control[0 +: 1]
        cubin(reads a, writes b, writes f)
        test of the flag(updates control, reads f[0 +: 1])
        device if control[0 +: 1]
          cubin(reads b, writes a, writes f)
          test of the flag(updates control, reads f[0 +: 1])
      device if control[1 +: 1]
        swap(updates a, updates b)
      copy(writes counts, reads control)
    ");
}

#[test]
fn captures_keep_their_order_but_run_beside_other_steps() {
    assert_snapshot!(region("capture a; step rw:c; capture b; step rw:a", 1), @r"
    n0 = capture(updates a)
    n1 = step(updates c)
    n2 = capture(updates b); n0 -> side effects
    n3 = step(updates a); n0 -> reads a
    ");
}

#[test]
fn a_capture_keeps_its_loop_on_the_host() {
    assert_snapshot!(schedule("until f[0:1] {; capture f; }", Optimizations::ALL), @r"
    stage 2 as i0 until f[0 +: 1] every 1
      capture(updates f)
    ");
}

#[test]
fn temporaries_share_a_slot_only_if_their_values_and_their_branches_allow() {
    let slots =
        |text| compiled_for(text, Optimizations::ALL, &DeviceProfile::simulator()).schedule.slots.len();
    assert_eq!(slots("repeat 9 {; copy a t1; copy t1 a; copy a t2; copy t2 a; }"), 1);
    // A kernel may write only a part, so the rest lives on from the last pass.
    assert_eq!(slots("repeat 9 {; step r:a w:t1; copy t1 a; copy a t2; copy t2 a; }"), 2);
    assert_eq!(slots("step r:a w:t1; copy t1 a; copy a t2; copy t2 a"), 1);
    assert_eq!(slots("copy a t1; copy t1 a; copy b t2; copy t2 b"), 2);
}

const FORK: &str = "subgraph {; start rw:a; left r:a rw:b after:0; right r:a rw:c after:0; left rw:b after:1; right rw:c early:2; }";

#[test]
fn a_captured_fork_keeps_its_two_chains_and_its_edges() {
    assert_snapshot!(region(&format!("before w:a; beside rw:d; {FORK}; later r:b"), 1), @r"
    n0 = before(writes a)
    n1 = beside(updates d)
    n2 = start(updates a, may touch anything); n0 -> reads a
    n3 = left(reads a, updates b, may touch anything); n2 -> captured
    n4 = right(reads a, updates c, may touch anything); n2 -> captured
    n5 = left(updates b, may touch anything); n3 -> captured
    n6 = right(updates c, may touch anything); n4 ~> captured
    n7 = later(reads b); n4 -> reads b; n5 -> reads b; n6 -> reads b
    ");
    let compiled = compiled_for(FORK, Optimizations::ALL, &DeviceProfile::simulator());
    let shape = compiled.shape(&compiled.schedule.stages[first_stage()]).unwrap();
    assert_eq!((shape.nodes, shape.depth, shape.lanes), (5, 3, 2));
}

#[test]
fn subgraphs_follow_swaps_and_keep_their_order() {
    assert_snapshot!(region("repeat 9 {; subgraph {; one r:a w:b; other w:c; }; swap a b; }", 2), @r"
    n0 = one(reads a, writes b, may touch anything)
    n1 = other(writes c, may touch anything)
    n2 = one(reads b, writes a, may touch anything); n0 -> reads b; n1 -> reads b
    n3 = other(writes c, may touch anything); n0 -> reads b; n1 -> reads b
    ");
}

#[test]
fn captured_steps_whose_effects_are_all_known_lose_the_edges_that_they_do_not_need() {
    let line = |middle| format!("subgraph {{; known rw:a; {middle} rw:b after:0; known r:a w:c after:1; }}");
    assert_snapshot!(region(&line("known"), 1), @r"
    n0 = known(updates a)
    n1 = known(updates b)
    n2 = known(reads a, writes c); n0 -> reads a
    ");
    assert_snapshot!(region(&line("opaque"), 1), @r"
    n0 = known(updates a)
    n1 = opaque(updates b, may touch anything); n0 -> captured
    n2 = known(reads a, writes c); n1 -> captured
    ");
}

#[test]
fn a_short_loop_is_written_out_once_the_device_makes_its_choice() {
    let text = "repeat 1000 {; repeat 2 {; when f[0:1] {; step rw:a; }; }; }";
    assert_snapshot!(schedule(text, Optimizations::ALL), @r"
    stage
      fill(writes control)
    stage 1000 as i0
      device if f[0 +: 1]
        step(updates a)
      device if f[0 +: 1]
        step(updates a)
    stage
      copy(writes counts, reads control)
    ");
    assert!(schedule(text, Optimizations { control: false, ..Optimizations::ALL }).contains("host if"));
}

#[test]
fn the_verifier_of_programs_reports_every_fault() {
    let mut broken = program("swap a a; step rw:a; subgraph {; one rw:a after:0; }; when b {; }");
    let stray = Step {
        op: Op::Fill { value: Expr::Var(Var::fresh()), to: slice(&mut broken, "a") },
        site: Site::new("test", 2),
    };
    broken.main = [&[stray][..], &broken.main].concat().into();
    assert_snapshot!(verify_program(&broken).unwrap_err(), @r"
    test:2: fill a: it uses a loop's index outside that loop, or a parameter of another graph
    test:1: swap a, a: a swap needs two buffers that share no memory
    test:1: capture: n0, launch one: an edge does not come from an earlier node
    test:1: if: a flag is one i32 or u32 element that kernels can write, but this is part of `b`, which is u32[8]
    ");
}

#[test]
fn the_verifier_of_schedules_reports_every_fault() {
    let text = "step w:t; unknown r:t; until f[0:1] {; step w:f; }";
    let mut schedule = compiled_for(text, Optimizations::ALL, &DeviceProfile::simulator()).schedule;
    verify_schedule(&schedule, Lowered::Placed).unwrap();
    let (t, f) = (slice(&mut schedule.program, "t").buffer, slice(&mut schedule.program, "f").buffer);
    schedule.placed.remove(&t);
    schedule.items.push(Item::Stage(StageId::from_u32(7)));
    let stage = &mut schedule.stages[first_stage()];
    stage.steps.push(Step { op: Op::Swap(t, f), site: Site::new("test", 2) });
    stage.renaming.set(t, f);
    assert_snapshot!(verify_schedule(&schedule, Lowered::Placed).unwrap_err(), @r"
    test:1: launch step: the temporary `t` has no slot of its size
    test:1: launch unknown: the temporary `t` has no slot of its size
    test:2: swap t, f: it cannot be a node
    the schedule:0: stage0: its renaming is not a permutation
    test:1: launch unknown: it sees addresses, but swapped buffers may be out of place
    the schedule:0: stage7: there is no such stage
    ");
}

#[test]
fn the_verifier_of_regions_finds_each_dropped_edge_and_each_bad_one() {
    let text = format!("first w:a; cubin r:a w:b; right r:a w:c; {FORK}; unknown; capture d; last w:a");
    let compiled = compiled_for(&text, Optimizations::ALL, &DeviceProfile::simulator());
    let (program, whole) = (&compiled.schedule.program, compiled.region(first_stage(), 1));
    let faults = |change: &dyn Fn(&mut Region)| {
        let mut region = whole.clone();
        change(&mut region);
        verify_region(program, &region).err().map(|faults| faults.to_string()).unwrap_or_default()
    };
    assert_eq!(faults(&|_| ()), "");
    for (id, node) in whole.nodes.iter().filter(|(_, node)| node.subgraph.is_none() && !node.after.is_empty())
    {
        assert!(
            faults(&|region| region.nodes[id].after.clear()).contains("no path orders them"),
            "{id} {node:?}"
        );
    }
    let [cubin, right] = [1, 2].map(NodeId::from_u32);
    assert_snapshot!(faults(&|region| {
        region.nodes[cubin].after[0].0.kind = EdgeKind::RELAXED;
        region.nodes[right].after[0].0.from = right;
    }), @r"
    test:1: launch cubin: as n1, its edge from n0 is relaxed, but is not from a kernel to one that waits
    test:1: launch right: as n2, its edge from n2 is not from an earlier node of its body
    ");
}

#[test]
#[ignore = "needs ptxas"]
fn the_built_in_kernels_for_old_and_new_gpus_assemble_with_ptxas() {
    for architecture in [75, 90] {
        let ptx =
            graphlaunch_compiler::builtin_ptx(&DeviceProfile { architecture, ..DeviceProfile::simulator() });
        let mut ptxas = std::process::Command::new("ptxas");
        let status = ptxas
            .args([&format!("-arch=sm_{architecture}"), "-o", "/dev/null", "--input-as-string", &ptx])
            .status();
        assert!(status.unwrap().success());
    }
}
