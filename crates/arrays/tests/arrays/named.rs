//! The formats that hold arrays by name: `.npz` and `.safetensors`.

use std::io::Write;

use graphlaunch_arrays::{Array, Layout, parse, read_named, shape_among, stated_shape, write_together};
use graphlaunch_ir::ScalarType::{self, Bf16, F32, I64, U8};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{assert_refused, floats, layout, loaded, npy};

const ENDINGS: [&str; 2] = ["npz", "safetensors"];

fn safetensors(header: &str, data: &[u8]) -> Vec<u8> {
    [&(header.len() as u64).to_le_bytes(), header.as_bytes(), data].concat()
}

fn compressed_npz(name: &str, content: &[u8]) -> Vec<u8> {
    let mut zip = rawzip::ZipArchiveWriter::new(Vec::new());
    let (mut member, config) =
        zip.new_file(name).compression_method(rawzip::CompressionMethod::DEFLATE).start().unwrap();
    let mut data = config.wrap(flate2::write::DeflateEncoder::new(&mut member, Default::default()));
    data.write_all(content).unwrap();
    let (encoder, descriptor) = data.finish().unwrap();
    encoder.finish().unwrap();
    member.finish(descriptor).unwrap();
    zip.finish().unwrap()
}

#[test]
fn arrays_of_every_type_share_a_file_and_come_back_by_name() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), ChaCha8Rng::seed_from_u64(0));
    let array = |ty: &ScalarType| {
        let bytes: Vec<u8> = (0..6 * ty.size()).map(|_| random.random::<u8>() & 0x3f).collect();
        (Layout { file_axes: Some(vec![1, 0]), ..layout(*ty, &[2, 3]) }, bytes)
    };
    let arrays: Vec<_> = ScalarType::ALL.iter().map(array).collect();
    for path in ENDINGS.map(|ending| folder.path().join("all").with_extension(ending)) {
        let outputs =
            arrays.iter().map(|(layout, bytes)| (&*path, Array { name: layout.ty.name(), layout, bytes }));
        write_together(&outputs.collect::<Vec<_>>()).unwrap();
        for (layout, bytes) in &arrays {
            assert_eq!(read_named(&path, layout.ty.name(), layout).unwrap().bytes, *bytes);
        }
        assert_eq!(stated_shape(&path, "f32").unwrap(), Some(vec![3, 2]));
        let missing = read_named(&path, "f33", &arrays[0].0).unwrap_err().to_string();
        assert!(missing.ends_with("it has no array `f33`; did you mean `f32`?"), "{missing}");
    }
}

#[test]
fn a_small_array_is_read_from_beside_one_that_passes_its_limit() {
    let (folder, small, large) = (tempfile::tempdir().unwrap(), layout(F32, &[1]), layout(U8, &[17 << 20]));
    for path in ENDINGS.map(|ending| folder.path().join("weights").with_extension(ending)) {
        let one = Array { name: "small", layout: &small, bytes: &floats(&[1.5]) };
        let other = Array { name: "large", layout: &large, bytes: &vec![7; 17 << 20] };
        write_together(&[(&path, other), (&path, one)]).unwrap();
        assert_eq!(read_named(&path, "small", &small).unwrap().bytes, one.bytes);
        assert!(read_named(&path, "large", &small).is_err());
    }
}

#[test]
fn safetensors_follow_the_rules_of_npy() {
    let one = |dtype, shape, data: &[u8]| {
        let entry = format!(r#""dtype": "{dtype}", "shape": {shape}, "data_offsets": [0, {}]"#, data.len());
        safetensors(&format!(r#"{{"__metadata__": {{"format": "pt"}}, "x": {{{entry}}}}}  "#), data)
    };
    assert_eq!(
        loaded(one("BF16", "[2]", &[0x80, 0x3f, 0, 0xc0]), &layout(F32, &[1, 2])),
        floats(&[1.0, -2.0])
    );
    assert_eq!(loaded(one("BOOL", "[]", &[1]), &layout(I64, &[1])), 1i64.to_le_bytes());
    assert_refused(one("F32", "[1]", &floats(&[1.0001])), &layout(ScalarType::F16, &[1]), "cannot hold");
    let rounded = parse(&one("F32", "[1]", &floats(&[1.001])), "in", &layout(Bf16, &[1])).unwrap();
    assert_eq!(
        (rounded.bytes, rounded.notes),
        (vec![0x80, 0x3f], vec!["in: its f32 values were rounded to bf16".into()])
    );
    assert_refused(one("U8", "[3, 2]", &[0; 6]), &layout(U8, &[2, 3]), "it looks transposed");
    assert_refused(
        one("F8_E5M2", "[1]", &[0]),
        &layout(U8, &[1]),
        "F8_E5M2, is not a type that a buffer has",
    );
    assert_refused(one("F32", "[2]", &[0; 4]), &layout(F32, &[2]), "damaged .safetensors");
    assert_refused(
        one("U8", "[2]", &[0; 2]).split_last().unwrap().1,
        &layout(U8, &[2]),
        "1 bytes of data, not 2",
    );
}

#[test]
fn a_compressed_npz_is_checked_and_cannot_expand_without_limit() {
    let (content, wanted) = (npy::file("<f4", false, "2,", &floats(&[1.0, 2.0])), layout(F32, &[2]));
    let file = compressed_npz("arr_0.npy", &content);
    assert_eq!(loaded(&file, &wanted), floats(&[1.0, 2.0]));
    assert_refused(compressed_npz("notes.txt", &content), &wanted, "without an .npy file");
    assert_refused(compressed_npz("x.npy", &vec![0; 17 << 20]), &wanted, "far too much");
    assert_refused(compressed_npz("x.npy", b"1 2"), &wanted, "header is damaged");
    for place in 0..file.len() {
        let mut damaged = file.clone();
        damaged[place] ^= 0x10;
        assert!(
            parse(&damaged, "in", &wanted).map_or(true, |read| read.bytes == floats(&[1.0, 2.0])),
            "at {place}"
        );
        assert!(parse(&file[..place], "in", &wanted).is_err(), "cut at {place}");
    }
}

#[test]
fn text_has_the_only_shape_that_it_can_be_read_for() {
    let (folder, layouts) =
        (tempfile::tempdir().unwrap(), [[1, 2], [1, 3], [1, 4], [2, 2]].map(|shape| layout(I64, &shape)));
    let shape_of = |text: &str| {
        std::fs::write(folder.path().join("ids"), text).unwrap();
        shape_among(&folder.path().join("ids"), "ids", &layouts).map_err(|error| error.cause)
    };
    assert_eq!(
        ["7 8 9", "2\n8\n9", "5\n6\n7\n8"].map(shape_of),
        [Some(vec![1, 3]), Some(vec![1, 3]), None].map(Ok)
    );
    assert!(
        shape_of("7")
            .unwrap_err()
            .starts_with("it fits none of the shapes [1, 2], [1, 3], [1, 4], [2, 2]; for the first")
    );
}
