//! PTX that parses but makes no sense must get an answer, never a panic.

use graphlaunch_ptx::{Module, add_waiting_twins, effects};
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::corpus::TRICKY;

const EXTREMES: [&str; 4] = ["0", "-1", "9223372036854775807", "-9223372036854775808"];

#[test]
fn swapped_words_cause_no_panic() {
    let is_boundary = |c: char| c.is_whitespace() || ",;[]{}()+".contains(c);
    let pieces: Vec<_> = TRICKY.compiled.ptx.split_inclusive(is_boundary).collect();
    let word = |index: usize| pieces[index].trim_end_matches(is_boundary);
    let places: Vec<_> = (0..pieces.len()).filter(|&index| !word(index).is_empty()).collect();
    let kind =
        |index: usize| word(index).chars().next().map(|c| (c.is_ascii_digit(), c.is_alphabetic(), c == '%'));

    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(1);
    let mut parsed = 0;
    for _ in 0..40 {
        let mut mutant: Vec<_> = pieces.iter().map(|&piece| piece.to_owned()).collect();
        for _ in 0..60 {
            let [to, from] = [(); 2].map(|()| *places.choose(&mut random).unwrap());
            let new = if to > 0 && pieces[to - 1].ends_with('+') {
                EXTREMES[random.random_range(0..EXTREMES.len())]
            } else if kind(to) == kind(from) && !word(to).starts_with('.') && !word(from).starts_with('.') {
                word(from)
            } else {
                continue;
            };
            mutant[to] = pieces[to].replacen(word(to), new, 1);
        }
        let text = mutant.concat();
        let Ok(module) = Module::parse(&text) else { continue };
        parsed += 1;
        for (kernel, _) in TRICKY.expectations() {
            let words = TRICKY.pointers(kernel);
            assert_eq!(effects(&module, kernel, &words).pointers.len(), words.len());
        }
        assert!(Module::parse(&add_waiting_twins(&module, &text).ptx).is_ok());
    }
    assert!(parsed >= 5, "only {parsed} mutants parsed");
}
