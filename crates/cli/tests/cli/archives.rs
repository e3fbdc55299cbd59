//! `save`, and the other commands on archives.

use std::process::Stdio;

use crate::{COUNTER, Folder, Outcome, keys};

/// A tiled loop of formulas.
const HEAT: &str = r#"constants = { steps = 40, rate = 0.125 }
buffers.t = { type = "f32", shape = [16, 16], random = [0, 1] }
buffers.u = { type = "f32", shape = [16, 16] }
graphs.main = [{ repeat = "steps", do = [
  { stencil = "t + r * (t(0,1) + t(1,0) - 2 * t)", with = { t = "t", r = "rate" }, to = "u", edge = "clamp" },
  { swap = ["t", "u"] },
] }]
"#;

impl Folder {
    fn save(&self, options: &str) {
        self.call(&format!("save -o a.glaunch {options}")).ends(0, &["saved a.glaunch"]);
    }

    /// The binary for `a.glaunch` on the simulator, with no compiler and nothing cached.
    fn on_archive(&self, words: &str) -> Outcome {
        let mut command = self.bare(&format!("{words} a.glaunch --device cpu"));
        Outcome::of(
            command.env("GRAPHLAUNCH_NVRTC", "nowhere").env("GRAPHLAUNCH_CACHE_DIR", self.path("cache")),
        )
    }
}

#[test]
fn an_archive_needs_neither_its_sources_nor_a_compiler() {
    let folder = Folder::new(COUNTER);
    folder.write("start.txt", "1 2");
    folder.write("other.txt", "100 200");
    let outcome =
        folder.call("save -o a.glaunch --set steps=5 --input x=start.txt --json").ends(0, &[]).json();
    assert_eq!(keys(&outcome), "bytes device device_name path simulated");
    for name in ["plan.toml", "kernels.cu", "start.txt"] {
        std::fs::remove_file(folder.path(name)).unwrap();
    }
    assert_eq!(folder.on_archive("run --output x=/dev/stdout").values(), [6.0, 7.0]);
    assert_eq!(folder.on_archive("run --input x=other.txt --output x=/dev/stdout").values(), [105.0, 205.0]);
    assert_eq!(folder.on_archive("check --json").ends(0, &[]).json()["verdict"], "same");
    assert_eq!(folder.on_archive("bench --json").ends(0, &[]).json()["kernels"], 5);
    folder.on_archive("run --set steps=1").ends(2, &["no parameter `steps`", "kept as parameters"]);
    folder.on_archive("run --input z=other.txt").ends(2, &["a.glaunch has no buffer `z`"]);

    std::fs::rename(folder.path("a.glaunch"), folder.path("renamed")).unwrap();
    Outcome::of(&mut folder.bare("run renamed --device cpu")).ends(0, &["5 kernels"]);
}

#[test]
fn formulas_stay_fused_and_tiled_without_a_compiler() {
    let folder = Folder::new(HEAT);
    folder.save("--parameters steps,rate");
    let text = String::from_utf8_lossy(&std::fs::read(folder.path("a.glaunch")).unwrap()).into_owned();
    assert!(!text.contains("\"/"), "the working directory is in the archive");
    for options in
        ["", "--wait", "--mode plain", "--wait --disable tile", "--wait --set steps=7 --set rate=0.25"]
    {
        let found = folder.on_archive(&format!("run --output t=/dev/stdout {options}")).values();
        assert_eq!(found, folder.result("t", options), "{options}");
    }
    let kernels = |options| folder.on_archive(options).ends(0, &[]).json()["kernels"].as_u64().unwrap();
    assert_eq!(folder.call("run --json --wait").json()["kernels"], kernels("run --json --wait"));
    assert!(kernels("run --json --wait --set steps=80") < 20);

    // Saved again, it still has them.
    folder.on_archive("save -o a.glaunch --set steps=80").ends(0, &[]);
    assert!(kernels("run --json --wait") < 20);
    assert_eq!(
        folder.on_archive("run --output t=/dev/stdout").values(),
        folder.result("t", "--set steps=80")
    );
}

#[test]
fn constants_that_depend_on_a_parameter_follow_it() {
    let plan = r#"constants = { n = 2, a = 3, b = "a * n", c = "b + 0.5" }
        buffers.x = { type = "f32", shape = ["n"] }
        graphs.main = [{ fill = "c", to = "x" }]"#;
    let folder = Folder::new(plan);
    folder.save("--parameters a");
    assert_eq!(folder.on_archive("run --set a=10 --output x=/dev/stdout").values(), [20.5; 2]);
    folder.call("save -o a.glaunch --parameters n").ends(2, &["plan.toml:2", "`n` is kept as a parameter"]);
    folder.call("save -o a.glaunch --parameters m").ends(2, &["no constant `m`"]);
}

#[test]
fn an_archive_writes_files_only_where_it_is_told_to() {
    let plan = |path| {
        format!(
            r#"buffers.x = {{ type = "i32", shape = [1], fill = 4 }}
            graphs.main = [{{ print = "x" }}, {{ repeat = 2, as = "t", do = [{{ save = "x", to = "{path}" }}] }}]"#
        )
    };
    let folder = Folder::new(&plan("x_{t}.txt"));
    folder.save("");
    assert!(folder.on_archive("run").ends(2, &["x_{}.txt", "--save-into"]).stdout.is_empty());
    for words in ["bench", "check", "show"] {
        folder.on_archive(words).ends(0, &[]);
    }
    folder.on_archive("run --save-into out").ends(2, &["does not exist"]);
    folder.write("out/other", "");
    assert!(folder.on_archive("run --save-into out").ends(0, &[]).stdout.starts_with("x = 4\n"));
    assert_eq!(folder.read("out/x_1.txt"), "4\n");
    assert!(!folder.path("x_1.txt").exists());

    folder.write("plan.toml", plan("out/../x.txt"));
    folder.call("save -o b.glaunch").ends(2, &["plan.toml:2", "out/../x.txt", "must be relative"]);
}

#[test]
fn show_runs_none_of_the_code() {
    let plan = r#"sources = ["kernels.cu"]
        buffers.x = { type = "f32", shape = [1] }
        graphs.main = [{ launch = "spin", grid = 1, block = 1, args = ["x"] }]"#;
    let folder = Folder::new(plan);
    folder.save("");
    for words in ["show", "show --optimized"] {
        let shown = folder.on_archive(words).ends(0, &[]).stdout;
        assert!(shown.starts_with("a.glaunch: format version 1") && shown.contains("launch spin"), "{shown}");
        assert!(!shown.contains("hello"));
    }
    for words in ["show --json", "show --format json"] {
        let shown = folder.on_archive(words).ends(0, &[]).json();
        assert_eq!(shown["nodes"][0]["kernel"]["name"], "spin");
        assert_eq!(keys(&shown["archive"]), "buffers entries parameters version writes");
        assert_eq!(keys(&shown["archive"]["buffers"][0]), "input name output shape type");
    }
}

#[test]
fn version_1_runs_without_a_compiler() {
    let folder = Folder::new("");
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/../graphlaunch/tests/api/archives/version1.glaunch");
    std::fs::copy(fixture, folder.path("a.glaunch")).unwrap();
    let printed =
        folder.on_archive("run --wait --save-into . --output middle=/dev/stdout").ends(0, &[]).stdout;
    assert_eq!(printed, "totals = 31.0 0.5 10.0\n10\n39\n");
}

#[test]
fn a_damaged_archive_is_bad_input_for_every_command() {
    let folder = Folder::new(HEAT);
    folder.save("");
    let mut bytes = std::fs::read(folder.path("a.glaunch")).unwrap();
    let data = bytes.windows(5).position(|name| name == b"data/").unwrap();
    bytes[data + 200] ^= 1;
    for (bytes, cause) in [(&bytes[..], "fails its checksum"), (&bytes[..999], "cut short"), (&[], "empty")] {
        folder.write("a.glaunch", bytes);
        for words in ["run", "bench", "check", "show", "save -o b.glaunch"] {
            folder.on_archive(words).ends(2, &["a.glaunch", cause]);
        }
    }
}

#[test]
fn save_refuses_a_bad_destination() {
    let folder = Folder::new(COUNTER);
    folder.call("save -o nowhere/a.glaunch").ends(2, &["does not exist"]);
    folder.call("save -o /dev/stdout").ends(2, &["not a regular file"]);
    assert_eq!(folder.read("plan.toml"), COUNTER);
}

#[test]
fn killing_a_save_leaves_the_old_file_whole() {
    let folder = Folder::new(COUNTER);
    folder.save("");
    let old = std::fs::read(folder.path("a.glaunch")).unwrap();
    folder.write(
        "plan.toml",
        "buffers.x = { type = \"u64\", shape = [8e6], random = [0, 9] }\ngraphs.main = []",
    );
    let mut child = folder.command("save -o a.glaunch").stderr(Stdio::null()).spawn().unwrap();
    let is_draft = |file: std::fs::DirEntry| file.metadata().is_ok_and(|found| found.len() > 1 << 20);
    while !std::fs::read_dir(folder.path("")).unwrap().flatten().any(is_draft) {
        assert!(child.try_wait().unwrap().is_none(), "the save ended without a draft");
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    // On a busy machine the save may have finished first.
    let is_old = std::fs::read(folder.path("a.glaunch")).unwrap() == old;
    let shown = folder.on_archive("show").ends(0, &[]).stdout;
    assert_eq!(shown.contains("launch add"), is_old);
    assert_eq!(shown.contains("u64[8000000]"), !is_old);
}

#[test]
fn no_output_replaces_a_plan_its_sources_or_an_archive() {
    let folder = Folder::new(COUNTER);
    folder.save("");
    let contents =
        || ["plan.toml", "kernels.cu", "a.glaunch"].map(|name| std::fs::read(folder.path(name)).unwrap());
    let before = contents();
    for file in ["./plan.toml", "kernels.cu"] {
        folder.call(&format!("save -o {file}")).ends(2, &["is not an archive"]);
        folder.call(&format!("run --output x={file}")).ends(2, &["must not replace"]);
    }
    folder.on_archive("run --output x=a.glaunch").ends(2, &["must not replace"]);
    assert!(contents() == before);
}
