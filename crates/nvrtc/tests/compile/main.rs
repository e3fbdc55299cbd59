//! Compiles real sources with the machine's NVRTC, which `scripts/fetch-nvrtc` provides.

mod environment;
mod signatures;
mod sources;

use std::path::Path;
use std::process::Command;

use graphlaunch_nvrtc::{Compiled, KernelSignature, Request, compile, decode};

/// Runs `body` in a process of its own, with an empty cache, no nvcc, and then `variables`.
///
/// The environment cannot safely change while other tests run, so the test binary starts itself for this one test.
fn isolated(variables: &[(&str, &Path)], body: impl FnOnce()) {
    if std::env::var_os("GRAPHLAUNCH_TEST_CHILD").is_some() {
        return body();
    }
    let cache = tempfile::tempdir().unwrap();
    let output = Command::new(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact", "--include-ignored"])
        .envs([("GRAPHLAUNCH_TEST_CHILD", "1"), ("GRAPHLAUNCH_NVCC", "none")])
        .env("GRAPHLAUNCH_CACHE_DIR", cache.path())
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && report.contains(" 1 passed"), "{report}");
}

fn request(text: &str) -> Request {
    Request { name: "test.cu".into(), text: text.into(), architecture: 80, ..Request::default() }
}

fn file(path: &Path) -> Request {
    let name = path.file_name().unwrap().to_string_lossy().into();
    Request {
        name,
        directory: path.parent().map(Into::into),
        ..request(&decode(&std::fs::read(path).unwrap()))
    }
}

fn data(name: &str) -> Request {
    file(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/compile/data").join(name))
}

#[track_caller]
fn compiled(request: &Request) -> Compiled {
    compile(request).unwrap_or_else(|error| panic!("{error}"))
}

#[track_caller]
fn refusal(request: &Request) -> String {
    compile(request).expect_err("it should not compile").to_string()
}

#[track_caller]
fn kernel<'a>(compiled: &'a Compiled, name: &str) -> &'a KernelSignature {
    let found = compiled.kernels.iter().find(|kernel| kernel.names.iter().any(|known| known == name));
    found.unwrap_or_else(|| panic!("no {name} among {:?}", compiled.kernels))
}
