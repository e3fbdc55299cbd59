//! Finds the stretch of launches that repeats.

use std::ops::Range;

const FEWEST_PASSES: usize = 3;
const FEWEST_LAUNCHES: usize = 16;

/// The period and the extent of the longest stretch that repeats, from among those around a few places.
pub fn find_loop(names: &[u32]) -> Option<(usize, Range<usize>)> {
    let mut best: Option<(usize, Range<usize>)> = None;
    for from in (0..8).map(|eighth| names.len() * eighth / 8) {
        let matches = prefix_matches(&names[from..]);
        let repeats = (1..matches.len()).filter(|&period| matches[period] >= (FEWEST_PASSES - 1) * period);
        // Multiples of a period reach exactly as far, so the least is taken.
        let Some(period) = repeats.min_by_key(|&period| std::cmp::Reverse(period + matches[period])) else {
            continue;
        };
        let start = (0..from).rev().take_while(|&at| names[at] == names[at + period]).last().unwrap_or(from);
        let stretch = start..from + period + matches[period];
        if best.as_ref().is_none_or(|(_, longest)| stretch.len() > longest.len()) {
            best = Some((period, stretch));
        }
    }
    best.filter(|(_, stretch)| stretch.len() >= FEWEST_LAUNCHES)
}

/// For each place, how far the names from there repeat those from the start: the Z algorithm.
fn prefix_matches(names: &[u32]) -> Vec<usize> {
    let mut matches = vec![0; names.len()];
    let mut known = 0..0;
    for at in 1..names.len() {
        let mut length = if at < known.end { matches[at - known.start].min(known.end - at) } else { 0 };
        while names.get(at + length) == Some(&names[length]) {
            length += 1;
        }
        matches[at] = length;
        if at + length > known.end {
            known = at..at + length;
        }
    }
    matches
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loop_is_found_between_other_launches() {
        let names = [vec![7, 8, 9], [1, 1, 2].repeat(20), vec![5, 6]].concat();
        assert_eq!(find_loop(&names), Some((3, 3..63)));
    }

    #[test]
    fn an_outer_loop_wins_over_its_inner_one() {
        let names = [vec![1; 30], vec![2]].concat().repeat(5);
        assert_eq!(find_loop(&names), Some((31, 0..155)));
    }

    #[test]
    fn launches_that_do_not_repeat_are_no_loop() {
        assert_eq!(find_loop(&(0..100).collect::<Vec<_>>()), None);
        assert_eq!(find_loop(&[]), None);
    }
}
