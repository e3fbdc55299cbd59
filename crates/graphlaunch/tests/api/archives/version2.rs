//! An archive of format version 2, which every release must run, and calls of its entries.

use graphlaunch::fronts_only::{EntryGraph, save_entries};
use graphlaunch::{Archive, Call, Device, Entries, Formula, Graph, Outputs, Result, SaveOptions, f16};
use serde_json::json;

use super::bytes_of;
use super::editing::{edited, manifest, pack, unpack};
use super::version1::VERSION_1;
use crate::support::{assert_mentions, load};

/// Saved from `toy_model`.
const VERSION_2: &[u8] = include_bytes!("version2.glaunch");
/// Its tokens after the prompt 3, 4.
const TOKENS: [i64; 12] = [5, 1, 5, 3, 0, 11, 10, 1, 7, 9, 12, 6];

const STEP: &str =
    "__global__ void step(const long long* ids, int count, const long long* weights, long long* state,
                     long long* token, long long* doubled) {
    for (int i = 0; i < count; i++) {
        *state = (7 * *state + ids[i] * weights[i] + 1) % 1009;
        doubled[i] = 2 * ids[i];
    }
    *token = *state % 13;
}";

/// The entries `prefill`, for 2 and 4 tokens, and `decode`. They share weights and a state.
fn toy_model(device: &Device) -> Result<Vec<u8>> {
    let step = load(device, STEP).kernel("step")?;
    let (weights, state) =
        (device.upload(&[5i64, 3, 8, 2])?.named("weights"), device.upload(&[1i64])?.named("state"));
    let graph = |(entry, count): (&str, usize)| {
        let (ids, token, doubled) =
            (device.zeros::<i64>([1, count])?, device.zeros::<i64>([1, 1])?, device.zeros::<i64>(count)?);
        let mut graph = Graph::new(device);
        launch!(graph, step.grid(1).block(1), (&ids, count as i32, &weights, &state, &token, &doubled))?;
        let ports = SaveOptions::new().input("ids", &ids).output("token", &token).output("doubled", &doubled);
        Ok(EntryGraph { entry: entry.into(), graph, ports })
    };
    let graphs =
        [("prefill", 2), ("decode", 1), ("prefill", 4)].into_iter().map(graph).collect::<Result<Vec<_>>>()?;
    bytes_of(|path| save_entries(&graphs, &SaveOptions::new(), path))
}

fn entries(bytes: impl AsRef<[u8]> + Send + Sync + 'static, device: &Device) -> Result<Entries> {
    // SAFETY: the tests' kernels stay inside their arguments.
    unsafe { Archive::from_bytes(bytes)?.load_entries(device) }
}

fn tokens(outputs: &Outputs) -> Result<Vec<i64>> {
    outputs.buffer("token")?.typed::<i64>()?.to_vec()
}

fn prefill() -> Call<'static> {
    Call::new("prefill").input("ids", [1, 2], &[3i64, 4])
}

fn decode(steps: u64) -> Call<'static> {
    Call::new("decode").steps(steps).feed("token", "ids")
}

on_both_devices! {
    fn it_generates_and_can_be_reset(device) {
        for bytes in [VERSION_2.to_vec(), toy_model(device)?] {
            let mut model = entries(bytes, device)?;
            assert!(model.names().eq(["prefill", "decode"]));
            for _ in 0..2 {
                let mut text = tokens(&model.call(&prefill())?)?;
                // The loop is compiled again for more steps, and kept for fewer.
                for steps in [3, 6, 2] {
                    let outputs = model.call(&decode(steps).collect("token"))?;
                    assert_eq!((outputs.buffer("token")?.shape(), outputs.warnings()), (&[steps as usize, 1, 1][..], &[][..]));
                    text.extend(tokens(&outputs)?);
                }
                assert_eq!(text, TOKENS);
                model.reset()?;
            }
        }
    }

    fn steps_stop_on_exactly_the_first_that_gives_the_value(device) {
        let mut model = entries(VERSION_2, device)?;
        for wanted in TOKENS[1..].iter().copied().chain([99]) {
            model.reset()?;
            model.call(&prefill())?;
            let made = TOKENS[1..11].iter().position(|token| *token == wanted).map_or(10, |place| place + 1);
            let outputs = model.call(&decode(10).until("token", wanted).collect("token"))?;
            assert_eq!((outputs.steps(), tokens(&outputs)?), (made as u64, TOKENS[1..=made].to_vec()));
            // No step beyond that has touched the state.
            assert_eq!(tokens(&model.call(&decode(1))?)?, [TOKENS[made + 1]]);
        }
    }

    fn a_call_picks_its_graph_by_the_shapes(device) {
        let (mut model, long) = (entries(VERSION_2, device)?, device.upload(&[1i64, 2, 3, 4])?.reshape([1, 4])?);
        let outputs = model.call(&Call::new("prefill").input_view("ids", &long))?;
        assert_eq!(outputs.buffer("doubled")?.typed::<i64>()?.to_vec()?, [2, 4, 6, 8]);
        assert!(outputs.warnings().is_empty());
        let flat = model.call(&Call::new("prefill").input("ids", 2, &[5i64, 6]))?;
        assert_eq!(flat.buffer("doubled")?.typed::<i64>()?.to_vec()?, [10, 12]);
        assert_eq!(flat.warnings(), ["`prefill`: the input `ids` has the shape [1, 2], but was given as [2]"]);
        assert_mentions(&model.call(&Call::new("decode"))?.warnings()[0], &["`ids` was not given"]);
    }

    fn every_element_must_have_the_value_and_either_zero_is_zero(device) {
        // The last element halves until it is -0. The odd size leaves no word wider than an element.
        let (x, y) = (device.zeros::<f16>(301)?, device.zeros::<f16>(301)?);
        let mut graph = Graph::new(device);
        // SAFETY: the formula uses only its names.
        unsafe { graph.map(Formula::new("(float)x * 0.00390625f").with("x", &x), &y)? };
        let bytes = bytes_of(|path| graph.save_with(path, &SaveOptions::new().input("x", &x).output("y", &y)))?;
        let mut start = [f16::ZERO; 301];
        start[300] = f16::NEG_ONE;
        let call = Call::new("main").input("x", 301, &start).steps(9).feed("y", "x").until("y", 0).collect("y");
        let all = entries(bytes, device)?.call(&call)?.buffer("y")?.typed::<f16>()?.to_vec()?;
        let last: Vec<u16> = all.chunks(301).map(|step| step[300].to_bits()).collect();
        assert_eq!(last, [0x9c00, 0x8100, 0x8001, 0x8000]);
    }

    fn a_version_1_archive_has_one_entry_and_a_reset_restores_its_variables(device) {
        let (mut archive, folder) = (Archive::from_bytes(VERSION_1)?, tempfile::tempdir()?);
        archive.save_into(&folder);
        // SAFETY: the kernels of version1.cu stay inside their arguments.
        let mut model = unsafe { archive.load_entries(device)? };
        let run = |model: &mut Entries| model.call(&Call::new("main"))?.buffer("middle")?.typed::<i32>()?.to_vec();
        assert_eq!(run(&mut model)?, [10, 39]);
        assert_ne!(run(&mut model)?, [10, 39]);
        model.reset()?;
        assert_eq!(run(&mut model)?, [10, 39]);
    }
}

#[test]
fn wrong_calls_are_named_and_change_nothing() -> Result<()> {
    let mut model = entries(VERSION_2, &Device::cpu()?)?;
    let ids = |shape: &[usize]| Call::new("prefill").input("ids", shape, &[0i64; 4]);
    for (call, said) in [
        (Call::new("decoder"), "no entry `decoder`; did you mean `decode`?"),
        (ids(&[2, 2]), "no graph for ids [2, 2]; it was saved for\n  ids: i64[1, 2]\n  ids: i64[1, 4]"),
        (ids(&[4, 1]), "no graph for ids [4, 1]"),
        (ids(&[1, 2]), "it has 2 elements, but the data has 4"),
        (Call::new("prefill"), "several graphs for a call without inputs"),
        (prefill().input("ids", [1, 2], &[0i64; 2]), "`ids` of `prefill` is given twice"),
        (prefill().input("token", 1, &[0i64]), "has no input `token`"),
        (Call::new("decode").input("ids", [1, 1], &[0i32]), "`ids` is i64, but was given as i32"),
        (prefill().steps(0), "at least one step"),
        (prefill().feed("token", "ids"), "`token` is i64[1, 1], so it cannot feed the input `ids`"),
        (decode(2).feed("tokens", "ids"), "no output `tokens`; did you mean `token`?"),
        (decode(2).feed("token", "token"), "no input `token`"),
        (decode(2).feed("doubled", "ids"), "`ids` is fed twice"),
        (decode(2).until("token", 0.5), "0.5 does not fit i64"),
        (decode(2).until("token", f64::NAN), "must be a plain number"),
        (decode(u64::MAX).collect("token"), "larger than the device's memory"),
    ] {
        assert_mentions(model.call(&call).unwrap_err(), &[said]);
    }
    assert_eq!(tokens(&model.call(&prefill())?)?, TOKENS[..1]);
    // SAFETY: nothing runs.
    let loaded = unsafe { Archive::from_bytes(VERSION_2)?.load(&Device::cpu()?) };
    assert_mentions(loaded.unwrap_err(), &["several entries (`prefill`, `decode`)", "load_entries"]);
    Ok(())
}

#[test]
fn nothing_is_served_after_a_reset_that_failed() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, VERSION_2)?;
    // SAFETY: the kernel stays inside its arguments.
    let mut model = unsafe { Archive::open(&file)?.load_entries(&Device::cpu()?)? };
    model.call(&prefill())?;
    std::fs::write(&file, "")?;
    assert_mentions(model.reset().unwrap_err(), &["read again for a reset"]);
    assert_mentions(model.call(&prefill()).unwrap_err(), &["a reset has failed"]);
    std::fs::write(&file, VERSION_2)?;
    model.reset()?;
    assert_eq!(tokens(&model.call(&prefill())?)?, TOKENS[..1]);
    Ok(())
}

#[test]
fn shared_memory_and_code_are_stored_once_and_only_entries_make_version_2() -> Result<()> {
    let saved = manifest(&toy_model(&Device::cpu()?)?);
    let names: Vec<_> = saved["names"].as_array().unwrap().iter().map(|name| &name["name"]).collect();
    assert_eq!(
        json!([saved["version"], names, saved["kernels"].as_array().unwrap().len()]),
        json!([2, ["weights", "state"], 1])
    );
    assert_eq!(manifest(&bytes_of(|path| Graph::new(&Device::cpu()?).save(path))?)["version"], 1);
    let summary = Archive::from_bytes(VERSION_2)?.to_string();
    assert_mentions(summary, &["version 2", "prefill(ids: i64[1, 4]) -> token: i64[1, 1], doubled: i64[4]"]);
    Ok(())
}

#[test]
fn entries_that_break_the_formats_rules_are_refused() {
    for (place, value, said) in [
        ("/version", json!(1), "version 1 has `main`"),
        ("/entries", json!([]), "version 2 has `entries`"),
        ("/entries/1/name", json!("prefill"), "two entries are called `prefill`"),
        ("/entries/1/variants", json!([]), "`decode` has no graph"),
        ("/entries/1/variants/0/graph", json!(0), "used twice"),
        ("/entries/1/variants/0/graph", json!(9), "no graph 9"),
        ("/entries/1/variants/0/names/0/name", json!("state"), "two buffers are called `state`"),
        ("/entries/1/variants/0/names/0/buffer", json!(99), "no buffer 99"),
        ("/entries/1/variants/0/names/0/shape", json!([2]), "does not fit its buffer"),
    ] {
        let bytes = edited(VERSION_2, |manifest| *manifest.pointer_mut(place).unwrap() = value);
        assert_mentions(Archive::from_bytes(bytes).unwrap_err(), &[said]);
    }
}

#[test]
fn only_version_2_may_have_a_cubin_packed() {
    let hash = blake3::hash(b"packed");
    let with_packed_cubin = |archive| {
        let image = json!({ "kind": "cubin", "architecture": 61, "code": hash.to_string() });
        let mut entries = unpack(&edited(archive, |manifest| {
            manifest["modules"][0]["images"].as_array_mut().unwrap().push(image)
        }));
        entries.push((format!("code/{hash}.cubin.lz4"), b"packed".into()));
        Archive::from_bytes(pack(&entries))
    };
    assert!(with_packed_cubin(VERSION_2).is_ok());
    assert_mentions(with_packed_cubin(VERSION_1).unwrap_err(), &["is missing"]);
}
