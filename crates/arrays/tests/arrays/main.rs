//! Array files, through the public interface.

mod files;
mod named;
mod npy;
mod text;

use graphlaunch_arrays::{Layout, parse};
use graphlaunch_ir::ScalarType;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

fn layout(ty: ScalarType, shape: &[usize]) -> Layout {
    Layout { ty, shape: shape.into(), file_axes: None }
}

fn floats(values: &[f32]) -> Vec<u8> {
    values.iter().flat_map(|value| value.to_le_bytes()).collect()
}

#[track_caller]
fn loaded(content: impl AsRef<[u8]>, layout: &Layout) -> Vec<u8> {
    let content = content.as_ref();
    parse(content, "in", layout)
        .unwrap_or_else(|error| panic!("{error}\nfor {}", content.escape_ascii()))
        .bytes
}

#[track_caller]
fn assert_refused(content: impl AsRef<[u8]>, layout: &Layout, expected: &str) {
    let result = parse(content.as_ref(), "in", layout).map_err(|error| error.to_string());
    assert!(
        result.as_ref().is_err_and(|message| message.contains(expected)),
        "{result:?} lacks {expected:?}"
    );
}

#[test]
fn damaged_files_are_refused_or_fill_the_buffer() {
    let seeds = [
        b"title\n# c\n0\t1,5\n1\t-2D3\n2\tnan(0x1)\n3\t1.0-100\n4 .5\n5 inf".to_vec(),
        b",0,1,2\r\n0,\"1\",2,3\r\n1,4e1,5,6;\r\n".to_vec(),
        npy::file(">i2", true, "2, 3", &[1; 12]),
        npy::file("<f8", false, "6,", &[0x7f; 48]),
    ];
    let pieces = [
        "",
        "\n",
        ",",
        ";",
        " ",
        "\"",
        "-",
        "−",
        "e",
        ".",
        "0",
        "1",
        "#",
        "(",
        ")",
        "]",
        "é",
        "99999999999999999999",
    ];
    let mut random = ChaCha8Rng::seed_from_u64(1);
    let mut accepted = 0;
    for _ in 0..40_000 {
        let mut content = seeds[random.random_range(0..seeds.len())].clone();
        for _ in 0..random.random_range(0..4) {
            let start = random.random_range(0..=content.len());
            let end = content.len().min(start + random.random_range(0..3));
            let byte = [random.random()];
            let piece = pieces
                .get(random.random_range(0..pieces.len() + 4))
                .map_or(&byte[..], |piece| piece.as_bytes());
            content.splice(start..end, piece.iter().copied());
        }
        let ty = ScalarType::ALL[random.random_range(0..ScalarType::ALL.len())];
        let shape = [&[6][..], &[2, 3], &[], &[0, 3]][random.random_range(0..4)];
        if let Ok(result) = parse(&content, "in", &layout(ty, shape)) {
            assert_eq!(result.bytes.len(), ty.size() * shape.iter().product::<usize>());
            accepted += 1;
        }
    }
    assert!(accepted > 1000, "only {accepted} reached the end of the reader");
}
