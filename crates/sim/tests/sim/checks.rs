//! Each misuse is caught, and its message says where.

use std::sync::LazyLock;

use graphlaunch_runtime::backend::{Backend, Failure, Image, PitchedCopy, PitchedFill, Space, Task, Work};
use graphlaunch_sim::Options;

use crate::support::{Rig, assert_fails_with, compile, launch, task};

const SOURCE: &str = include_str!("checks.cu");
pub static PTX: LazyLock<String> = LazyLock::new(|| compile("checks.cu", SOURCE));

/// The file and line that end with this comment.
pub fn line(comment: &str) -> String {
    let index = SOURCE.lines().position(|line| line.ends_with(&format!("// {comment}"))).unwrap();
    format!("checks.cu:{}", index + 1)
}

#[test]
fn access_past_either_end_of_a_buffer() {
    let rig = Rig::default();
    let (shift, from, to) =
        (rig.kernel(&PTX, "shift"), rig.upload("from", &[7; 128]), rig.upload("to", &[0; 127]));
    let run = |blocks, by: i64| rig.submit(&launch(&shift, blocks, 64, &[from.at(0), to.at(0), by as u64]));
    let store =
        ["`shift`", &line("store"), "block (1, 0, 0), thread (63, 0, 0)", "write at element 127 of `to`"];
    assert_fails_with(run(2, 0), &store);
    assert_fails_with(run(1, -1), &[&line("load"), "read at element -1 of `from`", "out of bounds"]);
    assert_fails_with(run(1, i32::MIN.into()), &["element -2147483648 of `from`"]);
    let error = run(2, 0).unwrap_err();
    assert_eq!((error.kind, error.task.as_deref()), (Failure::Fault, Some("a launch")));
    run(1, 64).unwrap();
    assert_eq!(rig.download(&to)[..64], [8; 64]);
}

#[test]
fn null_freed_and_misaligned_pointers() {
    let rig = Rig::default();
    let (kernel, buffer) = (rig.kernel(&PTX, "wide_load"), rig.upload("data", &[0; 16]));
    let freed = rig.upload("gone", &[0; 16]).at(0);
    let _successor = rig.upload("successor", &[0; 16]);
    let run = |from| rig.submit(&launch(&kernel, 1, 1, &[from, buffer.at(0)]));
    assert_fails_with(run(0), &["null pointer"]);
    assert_fails_with(run(freed), &["freed buffer"]);
    assert_fails_with(run(!15), &["in no buffer"]);
    assert_fails_with(run(buffer.at(2)), &["16-byte read at element 2 of `data`", "misaligned"]);
}

#[test]
fn overruns_of_shared_local_and_constant_memory() {
    let rig = Rig::default();
    let to = rig.upload("to", &[0; 32]);
    let run = |name, threads, arguments: &[u64]| {
        rig.submit(&launch(&rig.kernel(&PTX, name), 1, threads, arguments))
    };
    run("shared_overrun", 32, &[to.at(0), 0]).unwrap();
    let tile = [&line("tile"), "thread (31, 0, 0)", "byte 128 of shared `tile` (128 bytes)"];
    assert_fails_with(run("shared_overrun", 32, &[to.at(0), 1]), &tile);
    run("dynamic_overrun", 1, &[1023]).unwrap();
    assert_fails_with(run("dynamic_overrun", 1, &[1024]), &["byte 4096 of dynamic shared `spare`"]);
    run("local_overrun", 1, &[to.at(0), 7]).unwrap();
    assert_fails_with(run("local_overrun", 1, &[to.at(0), 8]), &["byte 32 of local memory"]);
    assert_fails_with(run("constant_overrun", 1, &[to.at(0), 4]), &["byte 16 of `limits`"]);
}

#[test]
fn access_outside_the_claims() {
    let rig = Rig::default();
    let (shift, data) = (rig.kernel(&PTX, "shift"), rig.upload("data", &[0; 64]));
    let run = |claims| {
        rig.submit(&Task { claims: Some(claims), ..launch(&shift, 1, 32, &[data.at(0), data.at(32), 0]) })
    };
    run(vec![data.claim(0..16, false), data.claim(16..32, false), data.claim(32..64, true)]).unwrap();
    assert_fails_with(
        run(vec![data.claim(0..64, false)]),
        &["write at element 32 of `data`", "outside the effects"],
    );
    let with_a_hole = vec![data.claim(0..9, false), data.claim(10..64, true)];
    assert_fails_with(run(with_a_hole), &["thread (9, 0, 0)", "read at element 9 of `data`"]);
}

#[test]
fn a_stray_read_can_be_a_warning_but_a_stray_write_cannot() {
    let rig = Rig::with(Options { stray_reads_warn: true, ..Options::default() });
    let (shift, from, to) =
        (rig.kernel(&PTX, "shift"), rig.upload("from", &[5; 3]), rig.upload("to", &[0; 4]));
    let claims = Some(vec![from.claim(0..2, false), to.claim(0..4, true)]);
    for _ in 0..2 {
        rig.submit(&Task { claims: claims.clone(), ..launch(&shift, 1, 4, &[from.at(0), to.at(0), 0]) })
            .unwrap();
    }
    assert_eq!(rig.download(&to), [6, 6, 6, 1]);
    let warnings = rig.simulator.take_warnings();
    assert!(matches!(&warnings[..], [only] if only.contains(&line("load"))), "{warnings:?}");
    assert_fails_with(rig.submit(&launch(&shift, 1, 5, &[from.at(0), to.at(0), 0])), &["write at element 4"]);
}

#[test]
fn a_read_of_a_temporary_that_nothing_wrote() {
    let rig = Rig::default();
    let shift = rig.kernel(&PTX, "shift");
    let [scratch, copied, to] = ["scratch", "copied", "to"].map(|name| rig.upload(name, &[0; 8]));
    let run = |from, to, threads| rig.submit(&launch(&shift, 1, threads, &[from, to, 0]));
    scratch.memory.forget();
    run(to.at(0), scratch.at(0), 3).unwrap();
    rig.submit(&task("fill", Work::Fill(PitchedFill::contiguous(scratch.at(3), 9, 4, 2)))).unwrap();
    rig.submit(&task("copy", Work::Copy(PitchedCopy::contiguous(scratch.at(0), copied.at(0), 32)))).unwrap();
    for (buffer, name) in [(&scratch, "`scratch`"), (&copied, "`copied`")] {
        run(buffer.at(0), to.at(0), 5).unwrap();
        assert_fails_with(
            run(buffer.at(0), to.at(0), 6),
            &[&line("load"), "element 5", name, "nothing wrote"],
        );
    }
    assert_eq!(rig.download(&to)[..5], [2, 2, 2, 10, 10]);
}

#[test]
fn a_barrier_or_shuffle_that_not_all_threads_reach() {
    let rig = Rig::default();
    let (barrier, to) = (rig.kernel(&PTX, "split_barrier"), rig.upload("to", &[0; 64]));
    rig.submit(&launch(&barrier, 1, 64, &[to.at(0), 64])).unwrap();
    for first in [5, 32] {
        let parts = [&line("inner barrier"), &line("outer barrier"), "not all threads"];
        assert_fails_with(rig.submit(&launch(&barrier, 1, 64, &[to.at(0), first])), &parts);
    }
    let shuffle = launch(&rig.kernel(&PTX, "split_shuffle"), 1, 32, &[to.at(0)]);
    assert_fails_with(rig.submit(&shuffle), &[&line("shuffle"), "do not all reach"]);
}

#[test]
fn assertions_traps_and_endless_recursion() {
    let rig = Rig::default();
    let zero = rig.upload("zero", &[0]);
    let run = |name, argument| rig.submit(&launch(&rig.kernel(&PTX, name), 1, 64, &[argument]));
    run("asserts", 64).unwrap();
    assert_fails_with(
        run("asserts", 40),
        &[&line("assert"), "thread (40, 0, 0)", "`threadIdx.x < limit` failed"],
    );
    assert_fails_with(run("traps", 0), &["`traps`", "`trap`"]);
    assert_fails_with(run("bottomless", zero.at(0)), &["stack overflows"]);
}

#[test]
fn what_the_simulator_cannot_do_is_refused_before_it_runs() {
    let rig = Rig::default();
    let module = rig.load(&PTX);
    assert_fails_with(module.clone().function("tensor"), &["movmatrix.sync", &line("tensor"), "lacks"]);
    assert_fails_with(module.clone().function("absent"), &["no kernel `absent`"]);
    assert_eq!(module.function("shared_overrun").unwrap().info().static_shared, 256);
    assert_fails_with(rig.simulator.load("a.cubin", Image::Cubin(b"\x7fELF")), &["a.cubin", "cubin"]);
    assert_eq!(rig.simulator.allocate(1 << 50, Space::Device).err().unwrap().kind, Failure::OutOfMemory);
}
