//! Each test gives a program as text, and pins what the passes make of it.
//!
//! A line is `repeat N {`, `until F {`, `nested {`, `capture A`, `}`, `swap A B`, `copy A B`, or a kernel's name and its
//! operands, such as `step r:a w:b[0:4]`. Buffers have 8 words; `alias` overlaps the second half of
//! `a`, and those named `t...` are temporary. The kernels `unknown` and `cubin` are what they say.

use graphlaunch_compiler::{Compiled, Passes, compile};
use graphlaunch_ir::{
    Access, Buffer, BufferId, Callee, Expr, Foreign, ForeignKind, Kernel, Launch, Op, Pointer, Program,
    Repeat, ScalarType, Site, Slice, Step, Stop, Storage, Var,
};
use graphlaunch_model::{DeviceProfile, LaunchCosts};
use insta::assert_snapshot;

fn slice(program: &mut Program, text: &str) -> Slice {
    let (name, range) = text.split_once('[').unwrap_or((text, "0:8]"));
    let (start, end) = range.trim_end_matches(']').split_once(':').unwrap();
    let (start, end): (u32, u32) = (start.parse().unwrap(), end.parse().unwrap());
    let known = program
        .buffers
        .iter()
        .position(|buffer| &*buffer.name == name)
        .map(|position| BufferId(position as u32));
    let buffer = known.unwrap_or_else(|| {
        let (storage, address) = match name {
            "alias" => (Storage::Device, u64::from(b'a') * 4096 + 16),
            _ if name.starts_with('t') => (Storage::Temporary, 0),
            _ => (Storage::Device, u64::from(name.as_bytes()[0]) * 4096),
        };
        program.add_buffer(Buffer {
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
    let callee = Callee::Kernel(program.add_kernel(Kernel { name: name.into(), twin, writes_whole: false }));
    let pointer = |operand: &&str| {
        let (access, operand) = operand.split_once(':').unwrap();
        Pointer {
            offset: 0,
            slice: slice(program, operand),
            access: Access { reads: access.contains('r'), writes: access.contains('w') },
        }
    };
    let (pointers, unknown) =
        (operands.iter().map(pointer).collect(), (name == "unknown").then(|| "it says so".into()));
    Op::Launch(Launch { pointers, unknown, ..Launch::new(callee, [1; 3], [1; 3], vec![0; 8]) }.into())
}

fn steps<'a>(program: &mut Program, lines: &mut impl Iterator<Item = &'a str>) -> Vec<Step> {
    let mut found = Vec::new();
    while let Some(line) = lines.next().filter(|line| line.trim() != "}") {
        let mut body = |program: &mut Program| {
            let steps = steps(program, lines);
            program.add_block(steps.into())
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
                Op::Foreign(Box::new(Foreign {
                    id: 0,
                    kind: ForeignKind::Capture,
                    operands,
                    values: Vec::new(),
                    unknown: None,
                }))
            }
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

fn compiled_for(text: &str, passes: Passes, device: &DeviceProfile) -> Compiled {
    let mut program = Program::default();
    program.main = steps(&mut program, &mut text.split(['\n', ';'])).into();
    compile(program, passes, device, &LaunchCosts::H100).unwrap()
}

fn schedule(text: &str, passes: Passes) -> String {
    compiled_for(text, passes, &DeviceProfile::simulator()).schedule.to_string()
}

/// The graph of some passes of the first stage.
fn region(text: &str, passes: u64) -> String {
    let compiled = compiled_for(text, Passes::ALL, &DeviceProfile::simulator());
    compiled.schedule.program.region_text(&compiled.region(0, passes))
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
    assert_snapshot!(schedule("repeat 9 {; step r:a w:b; swap a b; unknown; }", Passes::ALL), @r"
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
        Passes::ALL,
        &DeviceProfile { architecture: 86, ..DeviceProfile::simulator() },
    );
    assert!(!compiled.region(0, 1).nodes[1].waits());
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
    assert_snapshot!(schedule(text, Passes::ALL), @r"
    host loop 9 as i0
      stage
        first(writes a)
        short(updates a)
        short(updates a)
      stage 999 as i1
        long(updates a)
    ");
    assert_snapshot!(schedule(text, Passes { flatten: false, ..Passes::ALL }), @r"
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
    let compiled = compiled_for(&"look r:a;".repeat(100), Passes::ALL, &DeviceProfile::simulator());
    assert_eq!(compiled.region(0, 1).nodes.iter().filter(|node| node.after.is_empty()).count(), 32);
}

#[test]
fn a_loop_with_a_flag_is_a_block_of_guarded_passes() {
    assert_snapshot!(schedule("until f[0:1] {; step r:a w:b w:f; swap a b; }", Passes::ALL), @r"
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
    assert_snapshot!(schedule("until f[0:1] {; cubin r:a w:b w:f; swap a b; }", Passes::ALL), @r"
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
    assert_snapshot!(schedule("until f[0:1] {; capture f; }", Passes::ALL), @r"
    stage 2 as i0 until f[0 +: 1] every 1
      capture(updates f)
    ");
}

#[test]
fn temporaries_share_a_slot_only_if_their_values_and_their_branches_allow() {
    let slots = |text| compiled_for(text, Passes::ALL, &DeviceProfile::simulator()).schedule.slots.len();
    assert_eq!(slots("repeat 9 {; copy a t1; copy t1 a; copy a t2; copy t2 a; }"), 1);
    // A kernel may write only a part, so the rest lives on from the last pass.
    assert_eq!(slots("repeat 9 {; step r:a w:t1; copy t1 a; copy a t2; copy t2 a; }"), 2);
    assert_eq!(slots("step r:a w:t1; copy t1 a; copy a t2; copy t2 a"), 1);
    assert_eq!(slots("copy a t1; copy t1 a; copy b t2; copy t2 b"), 2);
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
