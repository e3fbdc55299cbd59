//! Which launches of a stream have nothing to do with each other, and so can run side by side.
//!
//! Launches that conflict, directly or through others, form one *chain*, which keeps their order. No edge joins two
//! chains, so a graph of several is never slower for waiting across them.

use std::ops::Range;

/// More chains than this share, since the GPU runs only so many at once.
const MOST_CHAINS: usize = 16;

/// Addresses that a launch may read, or also write.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Touch {
    /// The addresses.
    pub bytes: Range<u64>,
    /// Whether it may write them.
    pub writes: bool,
}

impl Touch {
    fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes)
            && self.bytes.start.max(other.bytes.start) < self.bytes.end.min(other.bytes.end)
    }
}

/// Takes all that each launch touches, and gives the number of its chain. None if there is only one.
pub fn chains(launches: &[Vec<Touch>]) -> Option<Vec<usize>> {
    // Each launch is labelled with the first one of its chain.
    let mut labels: Vec<usize> = (0..launches.len()).collect();
    for (later, touches) in launches.iter().enumerate() {
        for (earlier, others) in launches[..later].iter().enumerate() {
            if touches.iter().any(|touch| others.iter().any(|other| touch.conflicts_with(other))) {
                let (kept, merged) = (labels[earlier].min(labels[later]), labels[earlier].max(labels[later]));
                labels.iter_mut().filter(|label| **label == merged).for_each(|label| *label = kept);
            }
        }
    }
    let number = |label: &usize| (0..*label).filter(|first| labels[*first] == *first).count() % MOST_CHAINS;
    labels.iter().any(|label| *label > 0).then(|| labels.iter().map(number).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(reads: Range<u64>, writes: Range<u64>) -> Vec<Touch> {
        vec![Touch { bytes: reads, writes: false }, Touch { bytes: writes, writes: true }]
    }

    #[test]
    fn launches_that_only_read_the_same_bytes_are_apart() {
        let launches =
            [launch(0..8, 8..16), launch(0..8, 16..24), launch(15..16, 30..31), launch(0..8, 12..12)];
        assert_eq!(chains(&launches), Some(vec![0, 1, 0, 2]));
    }

    #[test]
    fn a_later_launch_joins_the_chains_that_it_conflicts_with() {
        let launches = [launch(0..0, 0..8), launch(0..0, 8..16), launch(0..0, 16..24), launch(8..9, 23..30)];
        assert_eq!(chains(&launches), Some(vec![0, 1, 1, 1]));
        assert_eq!(chains(&[&launches[..], &[launch(7..9, 40..41)]].concat()), None);
    }

    #[test]
    fn many_launches_share_chains() {
        let found = chains(&Vec::from_iter((0..40).map(|i| launch(0..0, i..i + 1)))).unwrap();
        assert_eq!(found, Vec::from_iter((0..40).map(|i| i % MOST_CHAINS)));
    }
}
