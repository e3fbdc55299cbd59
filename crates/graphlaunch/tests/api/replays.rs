//! The copies around the replay of a framework's graph, which the Python package queues.

use graphlaunch::fronts_only::frameworks::{self, Framed, Move, Primary};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::support::gpu;

const SLOT: usize = 9000;

/// Moves from the slots of one block to those of another, with all alignments, and the target after them.
fn random_moves(
    random: &mut ChaCha8Rng,
    count: usize,
    from: (u64, &[u8]),
    to: (u64, &mut [u8]),
) -> Vec<Move> {
    let mut moves = Vec::new();
    for slot in (0..count).map(|number| number * SLOT) {
        if random.random_range(0..4) == 0 {
            let words = [from.1[slot..][..8].try_into().unwrap(), [0; 8]];
            moves.extend(Move::stores(to.0 + slot as u64, &words));
            to.1[slot..][..16].copy_from_slice(words.as_flattened());
            continue;
        }
        // Every other slot starts half-way through a vector.
        let [source, target] = [(); 2].map(|()| slot + [0, 8, 8, 3][random.random_range(0..4)]);
        let bytes = [0, 1, 16, 31, 4096, 8200][random.random_range(0..6)];
        moves.extend(Move::copy(to.0 + target as u64, from.0 + source as u64, bytes as u64));
        to.1[target..][..bytes].copy_from_slice(&from.1[source..][..bytes]);
    }
    moves
}

#[test]
#[ignore = "needs a GPU"]
fn moves_come_before_and_after_the_graph_whether_or_not_it_holds_them_gpu() {
    let (device, primary, mut random) = (gpu(), Primary::new(0).unwrap(), ChaCha8Rng::seed_from_u64(1));
    let (stream, size) = (frameworks::new_stream(0, false).unwrap(), 40 * SLOT);
    let source: Vec<u8> = (0..size).map(|_| random.random()).collect();
    let blocks = [(); 4].map(|()| device.upload(&source).unwrap());
    let [first, input, output, last] = blocks.each_ref().map(|block| block.address().unwrap());
    let (mut middle, mut expected) = (source.clone(), source.clone());
    // SAFETY: the stream is never destroyed, and each download waits for the work on the blocks.
    unsafe {
        frameworks::begin_capture(stream).unwrap();
        primary.queue_moves(Move::copy(output, input, size as u64).as_slice(), stream).unwrap();
        let graph = frameworks::end_capture(stream).unwrap().unwrap();
        for (has_before, has_after) in [(true, true), (false, true), (true, false)] {
            let mut framed = Framed::new(&primary, graph, has_before, has_after).unwrap();
            for count in [3, 40, 0, 1] {
                let before = random_moves(&mut random, count, (first, &source), (input, &mut middle));
                let after = random_moves(&mut random, 40 - count, (output, &middle), (last, &mut expected));
                framed.launch(&before, &after, stream).unwrap();
                assert!(primary.download(last, size, stream).unwrap() == expected, "{count} moves");
            }
        }
        frameworks::destroy_graph(graph).unwrap();
    }
}
