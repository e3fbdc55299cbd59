use std::collections::BTreeSet;
use std::process::Command;

use graphlaunch_ptx::{Function, Instruction, Module, Operand, Relaxed, Twin, add_waiting_twins, effects};

use crate::corpus::{COLLECTIVES, ORDINARY, Source, TRICKY, TRICKY_DEBUG};

fn relax(text: &str) -> Relaxed {
    add_waiting_twins(&Module::parse(text).unwrap(), text)
}

fn twin_of<'a>(relaxed: &'a Relaxed, kernel: &str) -> &'a Result<Twin, String> {
    &relaxed.entries.iter().find(|(name, _)| name == kernel).unwrap().1
}

/// The instructions of a function and of all that it calls.
fn reachable<'a>(module: &'a Module, name: &'a str) -> Vec<&'a Instruction> {
    let (mut seen, mut pending, mut all) = (BTreeSet::from([name]), vec![name], Vec::new());
    while let Some(name) = pending.pop() {
        for instruction in module.function(name).unwrap().instructions() {
            all.push(instruction);
            let names = instruction.operands.iter().filter_map(|operand| match operand {
                Operand::Name(callee) if instruction.opcode == "call" => Some(callee.as_str()),
                _ => None,
            });
            pending.extend(names.filter(|callee| seen.insert(callee)));
        }
    }
    all
}

fn check(source: &Source, refused: &[(&str, &str)]) {
    let relaxed = relax(&source.compiled.ptx);
    let module = Module::parse(&relaxed.ptx).unwrap();
    assert_eq!(module.target, ["sm_90"]);
    assert_eq!(module.variables.len(), source.module.variables.len());
    for original in &source.module.functions {
        let is_kept =
            |f: &Function| relaxed.ptx[f.span.clone()] == source.compiled.ptx[original.span.clone()];
        assert!(module.functions.iter().any(is_kept), "{}", original.name);
    }

    for (kernel, _) in source.expectations() {
        let twin = twin_of(&relaxed, kernel);
        if let Some((_, words)) = refused.iter().find(|(name, _)| *name == kernel) {
            assert!(twin.as_ref().is_err_and(|reason| reason.contains(words)), "{kernel}: {twin:?}");
            continue;
        }
        let twin = twin.as_ref().unwrap();
        let (before, after) = (reachable(&module, kernel), reachable(&module, &twin.symbol));
        assert_eq!(after[0].mnemonic(), "griddepcontrol.wait");
        assert!(after[0].guard.is_none());
        // These load non-coherently only from the tables of the maths library.
        let keeps_loads = ["sines", "powers"].contains(&kernel);
        let as_in_twin =
            |i: &&Instruction| if keeps_loads { i.mnemonic() } else { i.mnemonic().replace(".nc.", ".") };
        let expected: Vec<_> = before.iter().map(as_in_twin).collect();
        assert_eq!(after[1..].iter().map(|i| i.mnemonic()).collect::<Vec<_>>(), expected, "{kernel}");
        assert_eq!(twin.stripped_loads, before.iter().filter(|i| i.has("nc") && !keeps_loads).count());

        let [before, after] = [kernel, &twin.symbol].map(|k| effects(&module, k, &source.pointers(kernel)));
        assert_eq!(before.unknown.is_some(), after.unknown.is_some());
        assert_eq!((before.pointers, before.variables), (after.pointers, after.variables));
    }
}

#[test]
fn twins_wait_first_and_differ_only_in_their_loads() {
    check(&ORDINARY, &[("halves", "round differently")]);
    check(&COLLECTIVES, &[]);
    check(&TRICKY, &[("indirect", "function pointer"), ("textured", "texture"), ("own_trigger", "itself")]);
}

#[test]
fn only_callees_that_reach_a_non_coherent_load_are_copied() {
    let module = Module::parse(&relax(&TRICKY.compiled.ptx).ptx).unwrap();
    let defined =
        |word| module.functions.iter().filter(|f| f.body.is_some() && f.name.contains(word)).count();
    assert_eq!(["staged_load", "twice", "walk", "set_two"].map(defined), [2, 2, 2, 1]);
}

#[test]
fn a_debug_build_is_left_alone() {
    let relaxed = relax(&TRICKY_DEBUG.compiled.ptx);
    assert_eq!(relaxed.ptx, TRICKY_DEBUG.compiled.ptx);
    assert!(twin_of(&relaxed, "raw").as_ref().unwrap_err().contains("-G"));
}

/// Old PTX with a uniform load, a loop at its very start, a name that a twin could want, and a
/// callee whose name also stands in a result and in comments.
const OLD: &str = ".version 6.0\n.target sm_52\n.address_size 64
.global .u32 k_waits;
.func (.reg .u32 v) get() { ldu.global.u32 v, [k_waits]; ret; }
.visible .entry k() {
    .reg .u32 get_result;
again: call (get_result), /* get */ // get
        get, ();
    BODY
    st.global.u32 [k_waits], get_result;
    bra again;
} // no newline";

#[test]
fn old_ptx_is_raised() {
    let relaxed = relax(&OLD.replace("BODY", ""));
    let module = Module::parse(&relaxed.ptx).unwrap();
    assert_eq!((module.version, module.target[0].as_str()), ((7, 8), "sm_90"));
    assert_eq!(
        twin_of(&relaxed, "k"),
        &Ok(Twin { symbol: "k_waits_".into(), guarded: None, stripped_loads: 1 })
    );
    let mnemonics: Vec<_> = reachable(&module, "k_waits_").iter().map(|i| i.mnemonic()).collect();
    assert_eq!(mnemonics, ["griddepcontrol.wait", "call", "st.global.u32", "bra", "ld.global.u32", "ret"]);
}

#[test]
fn a_newer_header_is_kept() {
    let text = OLD.replace("BODY", "").replace("6.0", "8.7").replace("sm_52", "sm_100a");
    assert!(relax(&text).ptx.starts_with(&text));
}

#[test]
fn what_a_twin_would_break_is_refused() {
    for (body, words) in [
        ("shfl.down.b32 get_result, get_result, 1, 31;", "run in step"),
        (".shared .u32 s; ld.volatile.shared.u32 get_result, [s];", "run in step"),
        (".global .u32 calls;", "would not share"),
        ("call cudaLaunchDeviceV2;", "launches kernels"),
        ("call elsewhere;", "`elsewhere`"),
    ] {
        let text = OLD.replace("BODY", body);
        let relaxed = relax(&text);
        assert!(twin_of(&relaxed, "k").as_ref().is_err_and(|reason| reason.contains(words)), "{body}");
        assert_eq!(relaxed.ptx, text);
    }
}

#[test]
fn a_load_that_may_be_from_a_table_or_from_elsewhere_is_stripped() {
    for (other, stripped) in
        [("add.u64 p, p, 4;", 0), ("@q ld.param.u64 p, [x];", 1), ("@q mov.u64 p, mine;", 1)]
    {
        let text = format!(
            ".version 8.0\n.target sm_90\n.address_size 64\n.global .u32 __cudart_table[2], mine;
             .entry k(.param .u64 x) {{ .reg .u32 a; .reg .u64 p, at; .reg .pred q;
                 mov.u64 p, __cudart_table; {other} add.u64 at, p, 0; ld.global.nc.u32 a, [at]; }}"
        );
        assert_eq!(twin_of(&relax(&text), "k").as_ref().unwrap().stripped_loads, stripped, "{other}");
    }
}

#[test]
fn a_kernel_gets_a_twin_only_if_the_assembler_has_the_same_choices_in_both() {
    const LOAD: &str = "ld.global.nc.f32 a, [p];";
    const PRODUCT: &str = "mul.f32 b, a, a;";
    const SUM: &str = "sub.f32 c, b, a;";
    const STORE: &str = "st.global.f32 [p+4], c;";
    let cases: [(&[&str], bool); 13] = [
        (&[LOAD, PRODUCT, SUM, STORE], true),
        (&["@q bra end;", LOAD, PRODUCT, "neg.f32 b, b;", SUM, STORE, "end:"], true),
        (&["again:", "ld.global.f32 a, [p];", PRODUCT, SUM, STORE, "@q bra again;"], true),
        (&["again:", LOAD, "mul.rn.f32 b, a, a;", SUM, STORE, "@q bra again;"], true),
        (&["again:", LOAD, PRODUCT, "fma.rn.f32 c, a, a, b;", STORE, "@q bra again;"], true),
        (&["again:", LOAD, PRODUCT, SUM, STORE, "@q bra again;"], false),
        (&["again:", LOAD, "div.approx.f32 b, a, c;", SUM, STORE, "@q bra again;"], false),
        (&[LOAD, PRODUCT, SUM, STORE, LOAD], false),
        (&[LOAD, PRODUCT, STORE, SUM], false),
        (&[LOAD, PRODUCT, "bar.sync 0;", SUM], false),
        (&[LOAD, PRODUCT, "@q bra end;", SUM, "end:"], false),
        (&[LOAD, "mul.f32 c, a, a;", STORE, "ld.global.f32 b, [p+4];", SUM], false),
        (&["call load;", PRODUCT, SUM], false),
    ];
    for (body, has_twin) in cases {
        let registers = ".reg .f32 a, b, c; .reg .u64 p; .reg .pred q;";
        let text = format!(
            ".version 8.0\n.target sm_90\n.address_size 64\n.func load() {{ {registers} {LOAD} ret; }}
             .entry k() {{ {registers} {} ret; }}",
            body.join("\n")
        );
        match twin_of(&relax(&text), "k") {
            Ok(_) => assert!(has_twin, "{body:?}"),
            Err(why) => assert!(!has_twin && why.contains("round differently"), "{body:?}: {why}"),
        }
    }
}

#[test]
#[ignore = "needs ptxas"]
fn twins_assemble_with_ptxas() {
    let directory = tempfile::tempdir().unwrap();
    let old = OLD.replace("BODY", "");
    for text in [&ORDINARY.compiled.ptx, &COLLECTIVES.compiled.ptx, &TRICKY.compiled.ptx, &old] {
        let twins = graphlaunch_ptx::add_guarded_twins(&Module::parse(text).unwrap(), text);
        std::fs::write(directory.path().join("twins.ptx"), twins.ptx).unwrap();
        let mut command = Command::new("ptxas");
        let output =
            command.args(["-arch=sm_90", "-lineinfo", "twins.ptx"]).current_dir(&directory).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
