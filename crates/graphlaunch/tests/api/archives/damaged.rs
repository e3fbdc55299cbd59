//! Files that are cut short, corrupted, too large, too new or out of bounds are refused before anything runs.

use graphlaunch::{Archive, ErrorKind, Graph, Result};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use serde_json::{Value, json};

use super::editing::{MANIFEST, edited, pack, pack_as, unpack, with_json};
use super::version1::VERSION_1;
use super::{bytes_of, load, values};
use crate::support::{assert_mentions, common, simulator};

/// Adds 1.5 to x[1:3] three times. The loop's body is graph 0.
fn small() -> Vec<u8> {
    let device = simulator();
    let (x, mut graph) = (device.upload(&[1.0f32, 2.0, 3.0, 4.0]).unwrap().named("x"), Graph::new(&device));
    let add = common(&device, "add").grid(1).block(2);
    graph.repeat(3, |g, _| launch!(g, add, (x.slice(1..3)?, 2, 1.5))).unwrap();
    bytes_of(|path| graph.save(path)).unwrap()
}

#[track_caller]
fn assert_not_opened(bytes: Vec<u8>, cause: &str) {
    let error = Archive::from_bytes(bytes).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Input, "{error}");
    assert_mentions(error, &[cause]);
}

#[test]
fn every_truncation_is_refused() {
    let bytes = small();
    for length in (4..bytes.len()).step_by(13).chain(bytes.len() - 30..bytes.len()) {
        assert_not_opened(bytes[..length].into(), "cut short");
    }
    assert_not_opened(Vec::new(), "it is empty");
    assert_not_opened([&bytes[..], b"more"].concat(), "does not end with");
    assert_not_opened(b"sources = []".into(), "not a graphlaunch archive");
    assert_not_opened(pack(&vec![("x.npy".into(), vec![1])]), "without manifest.json");
    assert_not_opened(with_json(&bytes, r#"{"name": "an extension"}"#), "another format");
}

#[test]
fn a_flipped_bit_is_refused_or_changes_nothing() -> Result<()> {
    let (bytes, device, mut random) = (small(), simulator(), ChaCha8Rng::seed_from_u64(1));
    let mut refused = 0;
    for position in (0..bytes.len()).step_by(7) {
        let mut flipped = bytes.clone();
        flipped[position] ^= 1 << random.random_range(0..8);
        let checked = Archive::from_bytes(flipped.clone()).and_then(|archive| archive.check());
        match load(flipped, &device) {
            Ok(loaded) => {
                loaded.graph().compile()?.run()?;
                assert_eq!(values::<f32>(&loaded, "x")?, [1.0, 6.5, 7.5, 4.0], "byte {position}");
                checked?;
            }
            Err(error) => {
                assert!(error.kind() == ErrorKind::Input && checked.is_err(), "byte {position}: {error}");
                refused += 1;
            }
        }
    }
    assert!(refused > bytes.len() / 8);
    Ok(())
}

#[test]
fn a_newer_version_is_named_whatever_else_it_holds() {
    let newer = r#"{"format": "glaunch", "version": 3, "writer": "graphlaunch 9.0", "shiny": []}"#;
    let mut entries = unpack(&with_json(&small(), newer));
    entries.push(entries[0].clone());
    assert_not_opened(pack(&entries), "format version 3 and was saved by graphlaunch 9.0");
}

#[test]
fn entries_cannot_expand_repeat_or_be_missing() {
    let (bytes, entries) = (small(), unpack(&small()));
    assert_not_opened(pack_as(&entries, rawzip::CompressionMethod::DEFLATE), "is compressed");
    assert_not_opened(pack(&[&entries[..], &entries[..1]].concat()), "twice");
    assert_not_opened(pack(&entries[1..].into()), "is missing");
    // The size in the directory's record of the manifest, whose name is 46 bytes into it.
    let size = bytes.windows(MANIFEST.len()).rposition(|name| name == MANIFEST.as_bytes()).unwrap() - 46 + 24;
    for (claimed, cause) in [(1u32 << 31, "larger than the limit"), (1 << 24, "claim more bytes")] {
        let mut lying = bytes.clone();
        lying[size..size + 4].copy_from_slice(&claimed.to_le_bytes());
        assert_not_opened(lying, cause);
    }
}

#[test]
fn other_entries_and_other_orders_do_no_harm() -> Result<()> {
    let mut entries = unpack(&small());
    entries.extend([("data/".into(), Vec::new()), ("../README".into(), b"hello".into())]);
    entries.reverse();
    assert_eq!(values::<f32>(&load(pack(&entries), &simulator())?, "x")?, [1.0, 2.0, 3.0, 4.0]);
    Ok(())
}

#[test]
fn places_outside_their_tables_and_buffers_are_refused() {
    let (bytes, launch) = (small(), "/graphs/0/0/op/launch");
    let view = format!("{launch}/arguments/0/pointers/0/view");
    for (place, value, cause) in [
        (format!("{view}/start"), json!(3), "outside the 4 elements of `x`"),
        (format!("{view}/start"), json!(-1), "outside the 4 elements"),
        (format!("{view}/length"), json!(i64::MAX), "outside the 4 elements"),
        (format!("{view}/start"), json!("i0"), "outside the 4 elements"),
        (format!("{view}/start"), json!("i0 <=3"), "outside the 4 elements"),
        (format!("{view}/start"), json!("i1 <=1"), "not an expression"),
        (format!("{view}/buffer"), json!(1), "no buffer 1"),
        (format!("{launch}/arguments/0/pointers/0/offset"), json!(1), "outside its argument"),
        (format!("{launch}/arguments/0/pointers/0/offset"), json!(u64::MAX), "outside its argument"),
        (format!("{launch}/kernel"), json!(1), "no kernel 1"),
        ("/kernels/0/module".into(), json!(1), "no module 1"),
        ("/memory/0/contents/0/offset".into(), json!(1), "outside its 16 bytes"),
        ("/memory/0/contents/0/offset".into(), json!(u64::MAX), "outside its 16 bytes"),
        ("/memory/0/bytes".into(), json!(1u64 << 50), "1 TiB"),
        ("/memory/0/kind".into(), json!("temporary"), "a temporary has contents"),
        ("/buffers/0/offset".into(), json!(4), "outside the 16 of its memory"),
        ("/buffers/0/shape".into(), json!([5]), "outside the 16 of its memory"),
        ("/buffers/0/shape".into(), json!([1u64 << 40, 1u64 << 40, 0]), "too large"),
        ("/buffers/0/type".into(), json!("f8"), "no type `f8`"),
        ("/names/0/shape".into(), json!([2, 3]), "does not fit"),
        ("/graphs/1/0/op/repeat/body".into(), json!(1), "used twice"),
        ("/graphs/1/0/op".into(), json!({ "exec": "rm" }), "unknown variant `exec`"),
        ("/main".into(), json!(2), "no graph 2"),
        ("/version".into(), json!(0), "no version 0"),
    ] {
        assert_not_opened(edited(&bytes, |manifest| *manifest.pointer_mut(&place).unwrap() = value), cause);
    }
    assert_not_opened(edited(&bytes, |manifest| manifest["surprise"] = json!(1)), "unknown field `surprise`");
}

#[test]
fn what_only_a_device_can_judge_is_refused_by_loading() {
    let bytes = small();
    for (place, value, cause) in [
        ("/graphs/0/0/op/launch/block", json!([2048, 1, 1]), "the block has 2048 threads"),
        ("/graphs/0/0/op/launch/arguments/1/bytes", json!("00"), "the sizes that add takes"),
        ("/kernels/0/symbol", json!("other"), "no kernel `other`"),
        ("/memory/0/bytes", json!(1u64 << 39), "512.0 GiB"),
        ("/memory/0/kind", json!({ "variable": { "module": 0, "symbol": "v" } }), "no variable v"),
        ("/modules/0/images/0/architecture", json!(120), "needs a GPU of sm_120 or later"),
    ] {
        let bytes = edited(&bytes, |manifest| *manifest.pointer_mut(place).unwrap() = value);
        assert_mentions(load(bytes, &simulator()).unwrap_err(), &[cause]);
    }
}

#[test]
fn depth_is_bounded() {
    let call = |graph: usize| json!([{ "file": "deep", "line": 1, "op": { "call": graph } }]);
    let chain = edited(&small(), |manifest| {
        manifest["graphs"] = [json!([])].into_iter().chain((0..10_000).map(call)).collect::<Value>();
        manifest["main"] = json!(10_000);
    });
    assert_not_opened(chain, "deeper than the limit of 100");
    let nested = format!(r#"{{"format": "glaunch", "version": 1, "graphs": {}"#, "[".repeat(1_000_000));
    assert_not_opened(with_json(&small(), &nested), "its manifest is invalid");
}

#[test]
fn saved_files_stay_in_the_folder_that_is_given() {
    assert_mentions(
        load(VERSION_1.into(), &simulator()).unwrap_err(),
        &["write files (grid_{}.txt)", "save_into"],
    );
    for start in ["../", "/tmp/", "a/../../"] {
        let json =
            super::editing::manifest(VERSION_1).to_string().replace("\"grid_\"", &format!("\"{start}\""));
        assert_not_opened(with_json(VERSION_1, &json), "must be relative");
    }
}

#[test]
fn names_cannot_steer_a_terminal() -> Result<()> {
    let bytes = edited(&small(), |manifest| manifest["names"][0]["name"] = json!("\u{1b}[2Jx"));
    assert_mentions(Archive::from_bytes(bytes)?, &["\u{fffd}[2Jx"]);
    Ok(())
}
