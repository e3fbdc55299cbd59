//! `graphlaunch show`.

use crate::{COUNTER, Folder, Outcome};

#[test]
fn show_reads_no_array_and_runs_no_step() {
    let plan = COUNTER.replacen("shape = [2]", "shape = [2], file = \"absent.npy\"", 1);
    let folder = Folder::new(&plan.replace("main = [", "main = [{ save = \"x\", to = \"x.npy\" }, "));
    for (options, part) in [
        ("--set steps=700", "repeat 700"),
        ("--set steps=700 --optimized", "reads x, relaxed"),
        ("--set steps=700 --disable overlap", "all edges are plain"),
        ("--set steps=700 --batch 10", "70 x a graph of 10 passes"),
        ("--mode plain", "mode plain"),
        ("--format dot", "digraph {"),
        ("--format svg", "</svg>"),
        ("--format cuda", "No code was generated"),
        ("--format ptx", "griddepcontrol.wait"),
    ] {
        let drawn = folder.call(&format!("show {options}")).ends(0, &[]).stdout;
        assert!(drawn.contains(part), "{options}:\n{drawn}");
    }
    assert_eq!(folder.call("show --json").stdout, folder.call("show --format json").ends(0, &[]).stdout);
    assert!(!folder.path("x.npy").exists());
}

#[test]
fn show_refuses_what_it_cannot_do() {
    let folder = Folder::new(COUNTER);
    folder.call("show --format svgg").ends(2, &["no format `svgg`", "svg"]);
    folder.call("show --output x=x.npy").ends(2, &["runs nothing"]);
    folder.call("show --set stepz=1").ends(2, &["steps"]);
    assert_eq!(folder.call("show --json --format dot").status, Some(2));
}

#[test]
fn a_huge_batch_is_drawn_without_being_built() {
    let folder = Folder::new(crate::COUNTER);
    // Building that graph takes more than the gigabyte that is allowed here.
    let script =
        r#"ulimit -d 1000000; exec "$0" show plan.toml --device cpu --set steps=2000000 --batch 2000000"#;
    let text = crate::Outcome::of(&mut folder.in_shell(script)).ends(0, &[]).stdout;
    assert!(text.contains("1 x a graph of 2000000 passes"), "{text}");
}

#[test]
fn compiled_examples_count_their_nesting_and_name_every_edge_and_scratch_buffer() {
    let show = |plan: &str, format: &str| {
        let mut command = Folder::new("").bare(&format!("show --optimized --device cpu --set n=16 {format}"));
        let plan = format!("{}/../../examples/{plan}.toml", env!("CARGO_MANIFEST_DIR"));
        Outcome::of(command.current_dir(env!("CARGO_TARGET_TMPDIR")).arg(plan)).ends(0, &[])
    };
    assert!(show("nested/plan", "").stdout.contains("merged 7 nested graphs"));
    let tiled = show("fdtd/stencil", "").stdout;
    assert!(tiled.contains("merged 3 nested graphs") && tiled.contains("scratch2"), "{tiled}");
    for plan in ["nested/plan", "fdtd/plan"] {
        let drawing = show(plan, "--json").json();
        assert!(
            drawing["edges"].as_array().unwrap().iter().all(|edge| edge["reason"].is_string()),
            "{drawing}"
        );
    }
}
