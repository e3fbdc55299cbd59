//! Opens an archive, loads it on the simulator, and draws and compiles its graphs. Nothing runs.
//!
//! | The input starts with | It is |
//! |---|---|
//! | `PK` | the whole file |
//! | `{` | a manifest, which is packed with the members of the tests' archives |
//! | LZ4's magic number | a packed cubin, which only a load on a GPU would unpack |
//! | anything else | edits to a manifest, four bytes each. The length chooses version 1 or 2, with or without a captured step |

#![no_main]

use std::sync::LazyLock;

use graphlaunch::fronts_only::{ArchiveExt, CallExt, EntriesExt};
use graphlaunch::{Archive, Call, Device, Graph, Mode, Options};
use serde_json::{Value, json};

#[allow(dead_code)]
#[path = "../../crates/graphlaunch/tests/api/archives/editing.rs"]
mod editing;
#[allow(dead_code)]
#[path = "../../crates/archive/src/container/packing.rs"]
mod packing;

const VERSION_1: &[u8] = include_bytes!("../../crates/graphlaunch/tests/api/archives/version1.glaunch");
const VERSION_2: &[u8] = include_bytes!("../../crates/graphlaunch/tests/api/archives/version2.glaunch");
/// Loading more is slow, and shows nothing new.
const MAX_MEMORY: u64 = 1 << 24;

const CUBIN: &[u8] = b"only a GPU would load this";

/// Each manifest with its values' JSON pointers.
static MANIFESTS: LazyLock<[(Value, Vec<String>); 4]> = LazyLock::new(|| {
    [
        editing::manifest(VERSION_1),
        with_a_capture(VERSION_1),
        editing::manifest(VERSION_2),
        with_a_capture(VERSION_2),
    ]
    .map(with_places)
});

fn with_a_capture(archive: &[u8]) -> Value {
    let mut manifest = editing::manifest(archive);
    let (pieces, memory) =
        (editing::manifest(VERSION_1)["memory"][0]["contents"].clone(), json!({ "memory": 0 }));
    manifest["captures"] = json!({
        "architecture": 90,
        "multiprocessors": 132,
        "cubins": [blake3::hash(CUBIN).to_string()],
        "kernels": [{ "cubin": 0, "symbol": "_Z1kPi", "settings": { "8": 1 } }],
        "variables": [{ "cubin": 0, "symbol": "v", "bytes": 8, "value": { "address": memory } }],
        "areas": [{ "start": 0, "bytes": 1 << 21 }],
        "data": [{ "at": { "start": 0, "bytes": 64 }, "pieces": pieces }],
    });
    let launch = json!({
        "kernel": 0, "grid": [1, 1, 1], "block": [1, 1, 1], "shared": 0, "arguments": "0000000000000000",
        "pointers": [[0, { "operand": [0, 4] }]], "attributes": { "8": [1] },
    });
    let side = json!({ "at": memory, "pitch": 8, "rows": 2 });
    let fill = json!({ "to": { "variable": [0, 0] }, "pitch": 4, "value": 1, "width": 4, "extent": [1, 2] });
    let captured = json!({
        "operands": [{ "view": { "buffer": 0, "start": 0, "length": 2 }, "writes": true, "alignment": 16 }],
        "unknown": false,
        "nodes": [
            { "work": { "launch": launch }, "after": [] },
            { "work": { "copy": { "from": side, "to": side, "extent": [8, 2, 2] } }, "after": [[0, 0, 0]] },
            { "work": { "fill": fill }, "after": [[1, 0, 0]] },
        ],
    });
    let graph = json!([{ "file": "f", "line": 1, "op": { "captured": captured } }]);
    if archive == VERSION_1 {
        (manifest["graphs"], manifest["main"], manifest["generated"]) =
            (json!([graph]), json!(0), Value::Null);
    } else {
        (manifest["graphs"][0], manifest["captures"]["data"][0]["constant"]) = (graph, json!(true));
    }
    Archive::from_bytes(packed(&manifest.to_string())).expect("the edits start from a valid manifest");
    manifest
}

fn packed(manifest: &str) -> Vec<u8> {
    let mut entries = [VERSION_1, VERSION_2].map(editing::unpack).concat();
    entries.retain(|(name, _)| name != editing::MANIFEST);
    entries.sort();
    entries.dedup();
    entries.push((format!("code/{}.cubin", blake3::hash(CUBIN)), CUBIN.into()));
    entries.push((editing::MANIFEST.into(), manifest.into()));
    editing::pack(&entries)
}

fn with_places(manifest: Value) -> (Value, Vec<String>) {
    let (mut places, mut next) = (vec![String::new()], 0);
    while let Some(place) = places.get(next).cloned() {
        match manifest.pointer(&place) {
            Some(Value::Object(fields)) => places.extend(fields.keys().map(|key| format!("{place}/{key}"))),
            Some(Value::Array(items)) => places.extend((0..items.len()).map(|at| format!("{place}/{at}"))),
            _ => {}
        }
        next += 1;
    }
    (manifest, places)
}

fn edited(edits: &[u8]) -> String {
    let (original, places) = &MANIFESTS[edits.len() % 4];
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

fn compile(graph: &Graph) {
    let _ = graph.draw().map(|drawing| drawing.to_string());
    let _ = graph.compile_with(&Options::new().mode(Mode::Plain));
    let _ = graph.compile_with(&Options::new().wait(true));
}

/// Picks each variant by its own shapes, and compiles it alone and in a loop of steps.
fn prepare_calls(archive: &Archive, device: &Device) {
    // SAFETY: nothing of the archive's runs.
    let Ok(mut entries) = (unsafe { archive.load_entries(device) }) else { return };
    for variant in archive.manifest().variants().take(8) {
        let inputs = || variant.names().filter(|name| name.input);
        let call = inputs()
            .fold(Call::new(variant.entry), |call, input| call.input_shape(&input.name, input.shape.clone()));
        let _ = entries.plan_of(&call).map(|plan| compile(plan.graph()));
        if let Some((output, input)) = variant.results().zip(inputs()).next() {
            let steps =
                call.steps(3).feed(&output.name, &input.name).until(&output.name, 0).collect(&output.name);
            let _ = entries.call_with(&steps, |_| Ok::<_, graphlaunch::Error>(()));
        }
    }
    let _ = entries.reset();
}

libfuzzer_sys::fuzz_target!(
    // SAFETY: no other thread exists yet.
    init: unsafe { std::env::set_var("GRAPHLAUNCH_NVRTC", "none") },
    |input: &[u8]| {
        let bytes = match input {
            [b'P', b'K', ..] => input.to_vec(),
            [b'{', ..] => packed(&String::from_utf8_lossy(input)),
            [0x04, 0x22, 0x4d, 0x18, ..] => return drop(packing::unpack(input, MAX_MEMORY)),
            edits => packed(&edited(edits)),
        };
        let mut archive = match Archive::from_bytes(bytes) {
            Ok(archive) => archive,
            Err(error) => return assert!(error.to_string().starts_with("the archive: "), "{error}"),
        };
        archive.drop_saves();
        if archive.check().is_err() || !is_small(&archive) {
            return;
        }
        let (device, _) = (Device::cpu().unwrap(), archive.to_json());
        // SAFETY: nothing runs.
        if let Ok(loaded) = unsafe { archive.load(&device) } {
            compile(loaded.graph());
        }
        if !archive.manifest().entries.is_empty() {
            prepare_calls(&archive, &device);
        }
    }
);
