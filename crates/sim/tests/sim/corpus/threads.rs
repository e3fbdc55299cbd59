//! Memory, and threads that work together.

use half::f16;

use super::{Thread, check, results};

/// The first input word of each thread of the aligned group of `size`.
fn words(t: Thread, size: usize) -> Vec<u32> {
    t.group(size).iter().map(|other| other.word(0)).collect()
}

fn sum<'a>(words: impl IntoIterator<Item = &'a u32>) -> u32 {
    words.into_iter().fold(0, |sum, &word| sum.wrapping_add(word))
}

fn ballot(words: &[u32], test: impl Fn(u32) -> bool) -> u32 {
    words.iter().enumerate().map(|(lane, &word)| u32::from(test(word)) << lane).sum()
}

fn only(words: &[u32], test: impl Fn(u32) -> bool) -> Vec<u32> {
    words.iter().copied().filter(|&word| test(word)).collect()
}

fn max(words: &[u32]) -> u32 {
    *words.iter().max().unwrap()
}

/// The sum of the words without their lowest `shift` bits, which an `f32` holds exactly.
fn float_sum(words: &[u32], shift: u32) -> f32 {
    words.iter().map(|word| word >> shift).sum::<u32>() as f32
}

#[test]
fn memory() {
    check("memory.cu", &[
        ("vector_access", |t| {
            let four = &t.input[4 * t.index..];
            let [low, high] = [0, 2].map(|i| u64::from(four[i]) | u64::from(four[i + 1]) << 32);
            let [x, y, z, w] = t.word(1).to_le_bytes().map(u32::from);
            let stored = |index: usize| t.input[index / 2 * 4 + if index.is_multiple_of(2) { 3 } else { 0 }];
            results![
                four[0] ^ four[3], four[1].wrapping_add(four[2]), low.wrapping_add(high), (x + y) * (z ^ w),
                i32::from(t.word(0) as i16) * (t.word(0) as i32 >> 16), stored(t.index), stored(512 + t.index),
            ]
        }),
        ("shared_memory", |t| {
            let (block, i, k) = (t.group(128), t.index % 128, t.word(0) as usize % 512);
            results![block[i % 8 * 16 + i / 8].word(0), block[127 - i].word(0) & 0xFF, block[k % 128].wide(0) + k as u64]
        }),
        ("local_memory", |t| {
            let mut sorted: Vec<_> = (0..12).map(|j| t.word(j)).collect();
            sorted.sort_unstable();
            sorted.into_iter().map(Into::into).collect()
        }),
        ("module_variables", |t| {
            let a = t.word(0) as usize;
            results![
                [0.5f32, -1.25, 3.0, 0.0][a % 4], [2, 3, 5, 7, 11][a % 5], [-4, 9][a % 2], [3, 11][a % 2],
                u32::from(b"simulate"[a % 8]), t.input[t.index ^ 127],
            ]
        }),
        ("generic_pointers", |t| {
            let (a, space) = (t.word(0), t.word(0) % 3);
            let cell = |index| a + index + u32::from(index == space);
            results![cell(0), cell(1), cell(2), cell(space).wrapping_mul(4) + space]
        }),
        ("global_atomics", |t| {
            if t.index >= 8 {
                return Vec::new();
            }
            let (all, is_mine) = (t.group(512), |a: u32| a as usize % 8 == t.index);
            let mine = only(&words(t, 512), is_mine);
            let count = mine.len() as u32;
            let sparse = all.iter().filter(|t| is_mine(t.word(0))).map(|t| (0..6).fold(!0, |and, j| and & t.word(j)));
            let [ones, tops] = [count as f32, float_sum(&mine, 30)].map(|x| u32::from(f16::from_f32(x).to_bits()));
            let half_of = |wide: u64| wide.unbounded_shr(32 * t.index as u32) as u32;
            results![
                sum(&mine), max(&mine), mine.iter().map(|&a| a as i32).fold(0, i32::min), mine.iter().fold(0, |x, a| x ^ a),
                sparse.fold(0, |or, a| or | a), count % 10, (10 - count % 10) % 10, float_sum(&mine, 24), ones | tops << 16,
                3 * count, half_of(all.iter().map(|t| t.wide(0)).fold(0, u64::wrapping_add)),
                half_of(all.iter().map(|t| f64::from(t.word(0))).sum::<f64>().to_bits()),
            ]
        }),
        ("shared_atomics", |t| {
            let bin = only(&words(t, 128), |a| a as usize % 16 == t.index % 16);
            results![bin.len() as u32, float_sum(&bin, 24), t.word(0), t.word(0) & t.word(1), 7]
        }),
        ("spin_lock", |t| results![sum(&words(t, 128))]),
    ]);
}

#[test]
fn cooperation() {
    check("cooperation.cu", &[
        ("shuffles", |t| {
            let (warp, lane) = (words(t, 32), t.index % 32);
            let up = |by, width| warp[if lane % width >= by { lane - by } else { lane }];
            let down = |by, width| warp[if lane % width + by < width { lane + by } else { lane }];
            results![
                warp[t.word(1) as usize % 32], up(3, 32), down(5, 32), warp[lane ^ 9], warp[lane / 8 * 8 + 2], up(1, 4),
                down(2, 16), t.group(32)[lane ^ 1].wide(0),
            ]
        }),
        ("votes", |t| {
            let (warp, own) = (words(t, 32), t.word(0));
            let none = ballot(&warp, |a| a % 32 == 0) == 0;
            results![
                ballot(&warp, |a| a & 1 == 1), !none, none, none, ballot(&warp, |a| a % 5 == own % 5),
                ballot(&warp, |a| a % 3 == own % 3), -i32::from(none), sum(&warp),
                warp.iter().map(|&a| a as i32).min().unwrap(), max(&warp), warp.iter().fold(0, |x, a| x ^ a),
            ]
        }),
        ("diverged_warps", |t| {
            let (warp, is_odd) = (words(t, 32), t.word(0) & 1 == 1);
            let side = only(&warp, |a| (a & 1 == 1) == is_odd);
            let neighbour = t.input[t.index ^ if is_odd { 1 } else { 2 }];
            let posted = if neighbour & 1 == 1 { neighbour } else { !neighbour };
            results![if is_odd { sum(&side) } else { max(&side) }, posted, warp.iter().map(|a| a % 8).max().unwrap()]
        }),
        ("barriers", |t| {
            let (block, i) = (words(t, 128), t.index % 128);
            let any = block.iter().any(|a| a % 128 == 0);
            results![only(&block, |a| a & 1 == 1).len() as u32, !any, any, sum(&block), if i < 64 { 0 } else { block[i - 64] }]
        }),
        ("early_exits", |t| results![69usize.checked_sub(t.index % 128).map_or(0, |i| words(t, 128)[i])]),
        ("group_tiles", |t| {
            let (eight, alike) = (words(t, 8), only(&words(t, 32), |a| a % 3 == t.word(0) % 3));
            results![
                sum(&words(t, 32)), float_sum(&eight, 16), sum(&eight[..=t.index % 8]), eight[3],
                ballot(&eight, |a| a & 1 == 1), alike.len() as u32, max(&alike), sum(&words(t, 64)),
            ]
        }),
    ]);
}

#[test]
fn cub() {
    check("cub.cu", &[
        ("cub_sums", |t| {
            let (block, i) = (words(t, 128), t.index % 128);
            let total = if i == 0 { block.iter().map(|&a| f64::from(a)).sum() } else { 0.0 };
            results![total, sum(&block[..i]), float_sum(&words(t, 32)[..=i % 32], 16)]
        }),
        ("cub_sort", |t| {
            let mut keys = t.input[t.index / 128 * 512..][..512].to_vec();
            keys.sort_unstable();
            keys[t.index % 128 * 4..][..4].iter().map(|&key| key.into()).collect()
        }),
    ]);
}
