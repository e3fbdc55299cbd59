//! Tests of plans and of the command line, through the binary, on the simulator.

mod accelerate;
mod algorithms;
mod archives;
mod bad_plans;
mod bench;
mod commands;
mod control;
mod entries;
mod explain;
mod files;
mod log;
mod machine;
mod plans;
mod show;
mod tutorial;

use std::path::PathBuf;
use std::process::{Command, Output};

use serde_json::Value;

/// A plan that counts its passes in `x`, through `kernels.cu`.
const COUNTER: &str = r#"sources = ["kernels.cu"]
constants = { steps = 12 }
buffers.x = { type = "f32", shape = [2] }
buffers.y = { type = "f32", shape = [2] }
[graphs]
main = [{ repeat = "steps", do = "step" }]
step = [
  { launch = "add", grid = 1, block = 2, args = ["x", "y", 1] },
  { swap = ["x", "y"] },
]
"#;

/// A working directory with `kernels.cu` and a `plan.toml`.
struct Folder(tempfile::TempDir);

/// What the binary did.
#[derive(Debug)]
struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Folder {
    fn new(plan: &str) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("kernels.cu", include_str!("kernels.cu"));
        folder.write("plan.toml", plan);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// The binary with `words`, which are split at spaces.
    fn bare(&self, words: &str) -> Command {
        self.start(env!("CARGO_BIN_EXE_graphlaunch"), words.split_whitespace())
    }

    /// A shell's `script`, in which `$0` is the binary.
    fn in_shell(&self, script: &str) -> Command {
        self.start("sh", ["-c", script, env!("CARGO_BIN_EXE_graphlaunch")])
    }

    fn start<'a>(&self, program: &str, arguments: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.0).args(arguments);
        command.env("GRAPHLAUNCH_CACHE_DIR", concat!(env!("CARGO_TARGET_TMPDIR"), "/cache"));
        command.env("GRAPHLAUNCH_NVCC", "none");
        command
    }

    /// The same, for `plan.toml` on the simulator.
    fn command(&self, words: &str) -> Command {
        self.bare(&format!("{words} plan.toml --device cpu"))
    }

    fn call(&self, words: &str) -> Outcome {
        Outcome::of(&mut self.command(words))
    }

    /// The values of `buffer` after a run with `options`.
    #[track_caller]
    fn result(&self, buffer: &str, options: &str) -> Vec<f64> {
        self.call(&format!("run --output {buffer}=/dev/stdout {options}")).values()
    }
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        command.output().unwrap().into()
    }

    /// Asserts the exit status, and that standard error has each of `parts`.
    #[track_caller]
    fn ends(self, status: i32, parts: &[&str]) -> Self {
        let has_all = parts.iter().all(|part| self.stderr.contains(part));
        assert!(self.status == Some(status) && has_all, "wanted {status} and {parts:?}, but got {self:#?}");
        self
    }

    #[track_caller]
    fn values(self) -> Vec<f64> {
        self.ends(0, &[]).stdout.lines().map(|line| line.parse().unwrap()).collect()
    }

    #[track_caller]
    fn json(&self) -> Value {
        assert_eq!(self.stdout.lines().count(), 1, "{self:#?}");
        serde_json::from_str(&self.stdout).unwrap()
    }
}

/// An object's keys, sorted.
fn keys(object: &Value) -> String {
    let mut keys: Vec<&str> = object.as_object().unwrap().keys().map(String::as_str).collect();
    keys.sort_unstable();
    keys.join(" ")
}
