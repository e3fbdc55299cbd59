//! Compiles the stand-in to a library, which the crate embeds since `cargo install` installs only programs.
//!
//! Stable Cargo cannot depend on another crate's library file, so this calls the compiler itself. The stand-in is a
//! build dependency, which fetches its source and runs this again when that changes.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;

fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"))
}

/// The folder of a crate that Cargo compiled in `compiled_in`. Cargo does not compile a checkout again when it has
/// moved, or when another shares its target folder, so in a checkout the crate beside this one counts.
fn folder_of(name: &str, compiled_in: &str) -> PathBuf {
    let package = name.replace('_', "-");
    let beside = Path::new(&variable("CARGO_MANIFEST_DIR")).with_file_name(&package["graphlaunch-".len()..]);
    let manifest = std::fs::read_to_string(beside.join("Cargo.toml")).unwrap_or_default();
    if manifest.contains(&format!("name = \"{package}\"")) { beside } else { compiled_in.into() }
}

fn compile(library: &Path, out: &Path) {
    let (mut uses, last) = (Vec::new(), graphlaunch_stand_in::CRATES.len() - 1);
    for (index, (name, folder)) in graphlaunch_stand_in::CRATES.into_iter().enumerate() {
        // The stand-in's decisions depend on how quickly launches come, so the two crates that each launch passes
        // through are optimised even for a debug build.
        let level =
            if index + 1 >= last { variable("OPT_LEVEL").replace('0', "1") } else { variable("OPT_LEVEL") };
        let (folder, mut command) = (folder_of(name, folder), Command::new(variable("RUSTC")));
        command.arg(folder.join("src/lib.rs")).env("CARGO_MANIFEST_DIR", folder).args(&uses);
        // Panics unwind, so that one in the thread that reads a program's PTX costs only its twins.
        command.args(["--edition", "2024", "--crate-name", name, "--cap-lints", "allow"]);
        command.args(["--target", &variable("TARGET"), "-C", &format!("opt-level={level}")]);
        let output = if index == last {
            command.args(["--crate-type", "cdylib", "-C", "strip=symbols", "-L"]).arg(out);
            command.args(std::env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
            command.args(["-Clto=fat", "-Ccodegen-units=1"].iter().filter(|_| variable("OPT_LEVEL") != "0"));
            library.into()
        } else {
            command.args(["--crate-type", "rlib", "-L"]).arg(out);
            out.join(format!("lib{name}.rlib"))
        };
        let status = command.arg("-o").arg(&output).status().expect("the Rust compiler should start");
        assert!(status.success(), "the Rust compiler could not build {name}");
        uses.extend(["--extern".into(), format!("{name}={}", output.display())]);
    }
}

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(variable("OUT_DIR"));
    let library = out.join("stand-in.so");
    if variable("TARGET") == "x86_64-unknown-linux-gnu" {
        compile(&library, &out);
    } else {
        std::fs::write(&library, []).expect("OUT_DIR is writable");
    }
    // Hashing the library at each start would take longer than all the rest.
    let mut hasher = DefaultHasher::new();
    std::fs::read(&library).expect("it was just written").hash(&mut hasher);
    println!("cargo::rustc-env=STAND_IN_BUILD={:016x}", hasher.finish());
}
