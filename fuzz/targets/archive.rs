//! Opens an archive, loads it on the simulator, and draws and compiles its graph. Nothing runs.
//!
//! | The input starts with | It is |
//! |---|---|
//! | `PK` | the whole file |
//! | `{` | a manifest, which is packed with the entries of the version 1 archive |
//! | anything else | edits to that archive's manifest, four bytes each |

#![no_main]

use std::sync::LazyLock;

use graphlaunch::{Archive, Device, Mode, Options};
use serde_json::{Value, json};

#[allow(dead_code)]
#[path = "../../crates/graphlaunch/tests/api/archives/editing.rs"]
mod editing;

const VERSION_1: &[u8] = include_bytes!("../../crates/graphlaunch/tests/api/archives/version1.glaunch");
/// Loading more is slow, and shows nothing new.
const MAX_MEMORY: u64 = 1 << 24;

/// The manifest, with the JSON pointer of each value in it.
static MANIFEST: LazyLock<(Value, Vec<String>)> = LazyLock::new(|| {
    let (manifest, mut places, mut next) = (editing::manifest(VERSION_1), vec![String::new()], 0);
    while let Some(place) = places.get(next).cloned() {
        match manifest.pointer(&place) {
            Some(Value::Object(fields)) => places.extend(fields.keys().map(|key| format!("{place}/{key}"))),
            Some(Value::Array(items)) => places.extend((0..items.len()).map(|at| format!("{place}/{at}"))),
            _ => {}
        }
        next += 1;
    }
    (manifest, places)
});

fn edited(edits: &[u8]) -> String {
    let (original, places) = &*MANIFEST;
    let mut manifest = original.clone();
    for [low, high, how, operand] in edits.as_chunks().0.iter().copied().take(16) {
        let place = &places[usize::from(u16::from_le_bytes([low, high])) % places.len()];
        let Some(value) = manifest.pointer_mut(place) else { continue };
        let power = 1i128 << (operand % 127);
        match (how % 10, value) {
            (0, value) => *value = json!(operand % 16),
            (1, value) => *value = json!((power as u64).wrapping_sub((operand >> 7).into())),
            (2, value) => *value = json!(-i64::from(operand)),
            (3, value) => *value = json!(format!("{power}")),
            (4, value) => {
                *value = json!(format!("{}0 <={}", ["p", "i"][usize::from(how) / 128], operand % 8))
            }
            (5, value) => {
                *value = json!(format!("p0 {power} {}", ["*", "/", "%", "-"][usize::from(how) / 64]))
            }
            (6, Value::Array(items)) if !items.is_empty() => {
                drop(items.remove(usize::from(operand) % items.len()))
            }
            (7, Value::Array(items)) if !items.is_empty() => {
                items.push(items[usize::from(operand) % items.len()].clone())
            }
            // What another place with the same key holds is likely to be accepted.
            (_, value) => {
                let key = place.rsplit('/').next();
                let alike: Vec<_> = places.iter().filter(|other| other.rsplit('/').next() == key).collect();
                *value =
                    original.pointer(alike[usize::from(operand) % alike.len()]).cloned().unwrap_or_default();
            }
        }
    }
    manifest.to_string()
}

fn is_small(archive: &Archive) -> bool {
    let summary = archive.to_string();
    let bytes = summary.lines().last().and_then(|line| line.split_whitespace().nth(1)?.parse().ok());
    bytes.is_some_and(|bytes: u64| bytes <= MAX_MEMORY)
}

libfuzzer_sys::fuzz_target!(
    // SAFETY: no other thread exists yet.
    init: unsafe { std::env::set_var("GRAPHLAUNCH_NVRTC", "none") },
    |input: &[u8]| {
        let bytes = match input {
            [b'P', b'K', ..] => input.to_vec(),
            [b'{', ..] => editing::with_json(VERSION_1, &String::from_utf8_lossy(input)),
            edits => editing::with_json(VERSION_1, &edited(edits)),
        };
        let mut archive = match Archive::from_bytes(bytes) {
            Ok(archive) => archive,
            Err(error) => return assert!(error.to_string().starts_with("the archive: "), "{error}"),
        };
        archive.drop_saves();
        if archive.check().is_err() || !is_small(&archive) {
            return;
        }
        // SAFETY: nothing runs.
        if let Ok(loaded) = unsafe { archive.load(&Device::cpu().unwrap()) } {
            let _ = loaded.graph().draw().map(|drawing| drawing.to_string());
            let _ = loaded.graph().compile_with(&Options::new().mode(Mode::Plain));
            let _ = loaded.graph().compile_with(&Options::new().wait(true));
        }
    }
);
