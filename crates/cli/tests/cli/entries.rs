//! `run` and the other commands on an archive's entries.

use serde_json::json;

use crate::{COUNTER, Folder, Outcome, keys};

/// `prefill` takes 2 or 4 `ids`, and `decode` one. Both give a `token`, and the `doubled` ids.
const MODEL: &[u8] = include_bytes!("../../../graphlaunch/tests/api/archives/version2.glaunch");
/// Its tokens after the prompt 3, 4.
const TOKENS: [f64; 8] = [5.0, 1.0, 5.0, 3.0, 0.0, 11.0, 10.0, 1.0];
const GENERATE: &str = "run --entry prefill --input ids=prompt.txt --entry decode --steps 7 --feed token=ids";

fn folder() -> Folder {
    let folder = Folder::new(COUNTER);
    folder.write("model.glaunch", MODEL);
    folder.write("prompt.txt", "3 4");
    folder.write("long.txt", "1 2 3 4");
    folder
}

impl Folder {
    fn on_model(&self, words: &str) -> Outcome {
        Outcome::of(
            self.bare(&format!("{words} model.glaunch --device cpu")).env("GRAPHLAUNCH_NVRTC", "none"),
        )
    }

    fn shape_of(&self, file: &str, array: &str) -> Vec<usize> {
        graphlaunch_arrays::stated_shape(&self.path(file), array).unwrap().unwrap()
    }
}

#[test]
fn entries_in_a_row_generate_into_one_file() {
    let folder = folder();
    let generated = folder.on_model(&format!("{GENERATE} --output token=/dev/stdout"));
    assert!(!generated.stderr.contains("warning"), "{generated:?}");
    assert_eq!(generated.values(), TOKENS);
    assert_eq!(
        folder.on_model(&format!("{GENERATE} --until token=0 --output token=/dev/stdout")).values(),
        TOKENS[..5]
    );
    assert_eq!(
        folder.on_model(&format!("{GENERATE} --output decode/token=/dev/stdout")).values(),
        TOKENS[1..]
    );
    let early = "run --input ids=prompt.txt --entry prefill --entry decode --feed token=ids --output token=/dev/stdout";
    assert_eq!(folder.on_model(early).values(), TOKENS[..2]);

    let outcome = folder.on_model(&format!("{GENERATE} --until token=3 --json --report")).ends(0, &[]).json();
    assert_eq!(keys(&outcome), "calls device device_name load_seconds simulated");
    assert_eq!(keys(&outcome["calls"][1]), "entry report run_seconds steps");
    assert_eq!(json!([outcome["calls"][1]["entry"], outcome["calls"][1]["steps"]]), json!(["decode", 3]));
}

#[test]
fn each_call_has_its_own_inputs_and_outputs_share_a_file_with_names() {
    let folder = folder();
    for file in ["all.npz", "all.safetensors"] {
        folder
            .on_model(&format!("{GENERATE} --output token={file} --output prefill/doubled={file}"))
            .ends(0, &[]);
        assert_eq!(
            [folder.shape_of(file, "token"), folder.shape_of(file, "prefill/doubled")],
            [&[8, 1, 1][..], &[2]]
        );
    }
    let twice = "run --entry prefill --input ids=prompt.txt --entry prefill --input ids=long.txt";
    assert!(folder.on_model(twice).ends(0, &["1 step of prefill"]).stdout.contains("i64[4]"));
    folder
        .on_model(&format!("{twice} --output doubled=d.npy"))
        .ends(2, &["i64[2] in one call and i64[4] in a later"]);

    folder.on_model("run --entry prefill --input ids=prompt.txt --output doubled=flat.npz").ends(0, &[]);
    let reshaped = folder.on_model("run --entry prefill --input ids=flat.npz --output doubled=/dev/stdout");
    assert_eq!(
        reshaped
            .ends(
                0,
                &[
                    "warning: `prefill`: the input `ids` has the shape [1, 2]",
                    "its only one, `doubled`, was read"
                ]
            )
            .values(),
        [12.0, 16.0]
    );
}

#[test]
fn wrong_calls_are_named_and_write_nothing() {
    let folder = folder();
    folder.write("three.txt", "7 8 9");
    for (words, said) in [
        ("run", "several entries (`prefill`, `decode`); the tool takes one with --entry"),
        ("run --entry prefil", "no entry `prefil`; did you mean `prefill`?"),
        ("run --entry prefill --input ids=three.txt", "three.txt: it fits none of the shapes [1, 2], [1, 4]"),
        ("run --entry decode --input idz=prompt.txt", "no input `idz`"),
        ("run --entry decode --input ids=missing.npy", "missing.npy: cannot read it"),
        ("run --entry decode --until token=2", "--until needs --steps"),
        ("run --entry decode --steps 2 --until token=end", "--until token=end"),
        ("run --steps 2 --entry prefill --entry decode", "behind the --entry that they are for"),
        ("run --entry decode --output tokens=t.npy", "did you mean `token`?"),
        ("run --entry decode --output doubled=t.npy", "two outputs go to t.npy"),
        ("check --entry prefill --entry decode", "only `run` takes more than one"),
    ] {
        folder.on_model(&format!("{words} --output token=t.npy")).ends(2, &[said]);
    }
    assert!(!folder.path("t.npy").exists());
    folder.on_model("save -o again.glaunch").ends(2, &["has entries, and cannot be saved again"]);
    folder.call("run --steps 3").ends(2, &["are for archives"]);
    folder.call("run --entry main").ends(2, &["is for archives"]);
}

#[test]
fn the_other_commands_take_one_variant() {
    let folder = folder();
    assert!(folder.on_model("show").ends(0, &["--entry"]).stdout.contains("decode(ids: i64[1, 1]) -> token"));
    let entries = &folder.on_model("show --json").json()["archive"]["entries"];
    assert_eq!(
        json!([entries[0]["name"], entries[0]["variants"][1][0]["shape"]]),
        json!(["prefill", [1, 4]])
    );
    assert!(folder.on_model("show --entry decode").ends(0, &[]).stdout.contains("launch step"));
    assert_eq!(
        folder.on_model("check --json --entry prefill --input ids=long.txt").json()["verdict"],
        "same"
    );
    folder.on_model("bench --entry decode").ends(0, &["warning: the input `ids` was not given"]);
}

#[test]
fn a_file_with_one_graph_warns_of_its_marked_inputs() {
    let folder = folder();
    folder.write("old.glaunch", include_bytes!("../../../graphlaunch/tests/api/archives/version1.glaunch"));
    let run = |words: &str| {
        Outcome::of(&mut folder.bare(&format!("run old.glaunch --device cpu --save-into . {words}")))
    };
    run("").ends(0, &["warning: the input `x` was not given"]);
    assert!(!run("--input x=long.txt").ends(0, &[]).stderr.contains("warning"));
    let square =
        graphlaunch_arrays::Layout { ty: graphlaunch_ir::ScalarType::U8, shape: vec![2, 2], file_axes: None };
    graphlaunch_arrays::write(folder.path("square.npy"), &square, &[1, 2, 3, 4]).unwrap();
    run("--input x=square.npy")
        .ends(0, &["warning: the input `x` has the shape [4], but was given as [2, 2]"]);
    run("--input x=long.txt --steps 2 --output middle=both.npy").ends(0, &["2 steps of main"]);
    assert_eq!(folder.shape_of("both.npy", "middle"), [2, 2]);
}
