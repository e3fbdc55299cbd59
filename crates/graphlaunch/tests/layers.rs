//! Holds the layout that ARCHITECTURE.md describes: which modules and crates may use which.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

/// This crate's modules, lowest first. A module may name only those in the rows before its own.
const LAYERS: &[&[&str]] = &[
    &["error", "value"],
    &["accelerate", "closure", "device", "element", "event_tracking", "options"],
    &["buffer", "stream"],
    &["arguments", "code", "foreign"],
    &["cudarc", "launch", "packing", "resources"],
    &["graph"],
    &["executable", "loaded", "snapshot"],
    &["archive", "cache", "check", "drawing", "plan", "report"],
    &["entries"],
    &["fronts_only"],
];

/// The crates that can reach a device or run a schedule.
const RUNNING: &[&str] = &["cuda", "graphlaunch", "runtime", "sim", "sys"];

/// What each crate must not depend on, directly or through others.
const FORBIDDEN: &[(&str, &[&[&str]])] = &[
    ("ir", &[RUNNING, &["compiler", "model"]]),
    ("model", &[RUNNING, &["ir"]]),
    ("ptx", &[RUNNING, &["ir"]]),
    ("nvrtc", &[RUNNING]),
    ("compiler", &[RUNNING, &["nvrtc"]]),
    ("fusion", &[RUNNING, &["compiler", "nvrtc"]]),
    ("runtime", &[&["cuda", "graphlaunch", "sim", "sys"]]),
    ("cuda", &[&["graphlaunch", "sim"]]),
    ("sim", &[&["cuda", "graphlaunch", "sys"]]),
    ("test-driver", &[&["cuda", "graphlaunch"]]),
    ("arrays", &[RUNNING]),
    ("archive", &[RUNNING, &["nvrtc"]]),
    ("captured", &[&["graphlaunch", "sim"]]),
    ("drawing", &[RUNNING, &["nvrtc"]]),
    ("plan", &[RUNNING]),
    ("log", &[RUNNING, &["ir"]]),
    ("names", &[RUNNING, &["ir"]]),
    ("subprocess", &[RUNNING, &["archive"]]),
    ("explain", &[RUNNING, &["tracer"]]),
    ("tracer", &[&["explain"]]),
    ("batcher", &[RUNNING, &["ir"]]),
    ("stand-in", &[&["cuda", "graphlaunch", "runtime", "sim"]]),
    ("accelerate", &[RUNNING]),
    ("graphlaunch", &[&["cli"]]),
];

fn crates() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) => {
            path.extension().filter(|ending| *ending == "rs").map(|_| path.into()).into_iter().collect()
        }
    }
}

/// A file without its comments and its closing module of tests.
fn code(path: &Path) -> String {
    let text = std::fs::read_to_string(path).unwrap();
    let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines();
    lines.filter(|line| !line.trim_start().starts_with("//")).collect::<Vec<_>>().join("\n")
}

fn first_word(text: &str) -> &str {
    text.trim_start().split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()
}

/// The first names in what follows a `::`, such as `a` and `B` in `{a::{c, d}, B}`.
fn first_names(path: &str) -> Vec<&str> {
    if !path.starts_with('{') {
        return vec![first_word(path)];
    }
    let (mut names, mut depth) = (Vec::new(), 0);
    for (at, c) in path.char_indices() {
        depth += i32::from(c == '{') - i32::from(c == '}');
        match (depth, c) {
            (0, _) => break,
            (1, '{' | ',') => names.push(first_word(&path[at + 1..])),
            _ => {}
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

#[test]
fn a_module_names_only_those_below_it() {
    let source = crates().join("graphlaunch/src");
    let root = code(&source.join("lib.rs"));
    let mut homes = HashMap::new();
    for (module, names) in root.split("pub use ").skip(1).filter_map(|rest| rest.split_once("::")) {
        homes.extend(first_names(names).into_iter().map(|name| (name, module)));
    }
    let layer = |module: &str| LAYERS.iter().position(|row| row.contains(&module));
    let mut faults = Vec::new();
    for file in rust_files(&source) {
        let path = file.strip_prefix(&source).unwrap();
        let module = first_word(path.to_str().unwrap());
        if module == "lib"
            || path.ends_with("tests.rs")
            || root.contains(&format!("#[cfg(test)]\nmod {module};"))
        {
            continue;
        }
        let own = layer(module).unwrap_or_else(|| panic!("give the module `{module}` a row in LAYERS"));
        let depth = path.components().count() - usize::from(path.ends_with("mod.rs"));
        let text = code(&file).replace(&"super::".repeat(depth), "crate::");
        for name in text.split("crate::").skip(1).flat_map(first_names) {
            let other = homes.get(name).copied().unwrap_or(name);
            if other != module && layer(other).is_none_or(|other| other >= own) {
                faults.push(format!(
                    "{} names `{name}`, but `{other}` is not below `{module}`",
                    path.display()
                ));
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// The folders of the workspace's crates that the one in `folder` is built from.
fn dependencies(folder: &str) -> BTreeSet<String> {
    let manifest = std::fs::read_to_string(crates().join(folder).join("Cargo.toml")).unwrap();
    let table = manifest.lines().skip_while(|line| *line != "[dependencies]").skip(1);
    let names =
        table.take_while(|line| !line.starts_with('[')).filter_map(|line| line.split(['.', ' ']).next());
    let direct = names
        .filter(|name| name.starts_with("graphlaunch"))
        .map(|name| name.trim_start_matches("graphlaunch-"));
    direct.flat_map(|name| dependencies(name).into_iter().chain([name.into()])).collect()
}

#[test]
fn no_crate_depends_on_what_it_must_never_know() {
    assert!(dependencies("capi").contains("ir"), "dependencies are no longer read from the manifests");
    for (name, forbidden) in FORBIDDEN {
        let found = dependencies(name);
        let known: Vec<_> = forbidden.concat().into_iter().filter(|other| found.contains(*other)).collect();
        assert!(known.is_empty(), "`{name}` depends on {known:?}");
    }
}

#[test]
fn the_fronts_module_is_the_only_hidden_item() {
    let files = rust_files(&crates().join("graphlaunch/src"));
    assert_eq!(files.iter().map(|file| code(file).matches("doc(hidden)").count()).sum::<usize>(), 1);
}

#[test]
fn nothing_that_a_program_links_runs_before_main() {
    for name in dependencies("capi") {
        for file in rust_files(&crates().join(&name).join("src")) {
            assert!(!code(&file).contains("link_section"), "{} may add a constructor", file.display());
        }
    }
}
