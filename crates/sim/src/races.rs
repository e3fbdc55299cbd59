//! Finds nodes of a graph that conflict with no path between them.
//!
//! Nodes run one at a time. Each leaves a record of the bytes that it touched, and may not touch
//! what conflicts with the record of a node that is not its ancestor.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use crate::memory::{AccessLog, Problem, RangeSet};

/// Answers whether a path leads from one node to another.
///
/// The nodes are split into chains, and each node knows its last ancestor in every chain. That
/// takes memory in proportion to the graph's length times its width.
pub struct Ancestry {
    chain_of: Vec<u32>,
    /// For each node, sorted pairs of a chain and the last node of it that leads here.
    reached: Vec<Vec<(u32, u32)>>,
    chains: usize,
}

impl Ancestry {
    /// `predecessors` lists, for each node, earlier ones.
    pub fn new(predecessors: &[Vec<usize>]) -> Self {
        let mut chain_of = Vec::new();
        let mut reached: Vec<Vec<(u32, u32)>> = Vec::new();
        let mut tails: Vec<u32> = Vec::new();
        for (node, before) in (0u32..).zip(predecessors) {
            let mut own: Vec<_> = before.iter().flat_map(|&earlier| &reached[earlier]).copied().collect();
            own.sort_unstable_by_key(|&(chain, last)| (chain, std::cmp::Reverse(last)));
            own.dedup_by_key(|&mut (chain, _)| chain);
            let chain = match own.iter_mut().find(|(chain, last)| tails[*chain as usize] == *last) {
                Some((chain, last)) => {
                    (*last, tails[*chain as usize]) = (node, node);
                    *chain
                }
                None => {
                    let chain = tails.len() as u32;
                    own.push((chain, node));
                    tails.push(node);
                    chain
                }
            };
            own.shrink_to_fit();
            chain_of.push(chain);
            reached.push(own);
        }
        Self { chain_of, reached, chains: tails.len() }
    }

    /// Whether every two nodes are ordered, so that none can race.
    pub fn is_line(&self) -> bool {
        self.chains <= 1
    }

    fn leads(&self, from: usize, to: usize) -> bool {
        let reached = &self.reached[to];
        let found = reached.binary_search_by_key(&self.chain_of[from], |&(chain, _)| chain);
        found.is_ok_and(|index| reached[index].1 as usize >= from)
    }
}

/// What one node did to one allocation.
pub struct Record {
    node: usize,
    name: Arc<str>,
    reads: RangeSet,
    writes: RangeSet,
}

impl Record {
    /// The race that an unordered access to `range` would be.
    pub fn conflict(&self, range: &Range<u64>, writing: bool) -> Option<Problem> {
        let rival_wrote = self.writes.overlaps(range);
        let conflicts = rival_wrote || writing && self.reads.overlaps(range);
        conflicts.then(|| Problem::Race { rival: self.name.clone(), rival_wrote })
    }

    /// Whether all that conflicts with `earlier` conflicts with this too.
    fn covers(&self, earlier: &Self) -> bool {
        self.writes.contains_all(&earlier.writes)
            && earlier
                .reads
                .ranges()
                .iter()
                .all(|range| self.reads.contains(range) || self.writes.contains(range))
    }
}

/// The accesses of one replay so far.
pub struct History<'a> {
    ancestry: &'a Ancestry,
    by_territory: HashMap<u64, Vec<Record>>,
}

impl<'a> History<'a> {
    /// The history of a replay that is about to start.
    pub fn new(ancestry: &'a Ancestry) -> Self {
        Self { ancestry, by_territory: HashMap::new() }
    }

    /// `outer` are the nodes concurrent with the conditional node whose body this is.
    pub fn concurrent_with<'r>(
        &'r self,
        node: usize,
        outer: Option<&'r ConcurrentNodes<'r>>,
    ) -> ConcurrentNodes<'r> {
        ConcurrentNodes { history: self, node, outer }
    }

    /// Keeps what a node touched, and adds that to `whole`.
    pub fn add(&mut self, node: usize, name: &Arc<str>, access_log: AccessLog, whole: &mut AccessLog) {
        for (territory, [reads, writes]) in access_log.0 {
            let record = Record { node, name: name.clone(), reads: reads.finish(), writes: writes.finish() };
            for (log, ranges) in
                whole.0.entry(territory).or_default().iter_mut().zip([&record.reads, &record.writes])
            {
                ranges.ranges().iter().for_each(|range| log.add(range.clone()));
            }
            let records = self.by_territory.entry(territory).or_default();
            // A later node that is not after the old record is not after this one either.
            records.retain(|old| !(self.ancestry.leads(old.node, node) && record.covers(old)));
            records.push(record);
        }
    }
}

/// The nodes that have run and are not ancestors of the one that runs now.
#[derive(Clone, Copy)]
pub struct ConcurrentNodes<'a> {
    history: &'a History<'a>,
    node: usize,
    outer: Option<&'a ConcurrentNodes<'a>>,
}

impl<'a> ConcurrentNodes<'a> {
    pub(crate) fn in_territory(self, territory: u64) -> impl Iterator<Item = &'a Record> {
        std::iter::successors(Some(self), |level| level.outer.copied()).flat_map(move |level| {
            let records = level.history.by_territory.get(&territory).into_iter().flatten();
            records.filter(move |record| !level.history.ancestry.leads(record.node, level.node))
        })
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn ancestry_is_the_transitive_closure() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(3);
        for round in 0..200 {
            let density = f64::from(round % 10) / 30.0;
            let predecessors: Vec<Vec<usize>> =
                (0..40).map(|node| (0..node).filter(|_| random.random_bool(density)).collect()).collect();
            let ancestry = Ancestry::new(&predecessors);
            let mut closure: Vec<u64> = Vec::new();
            for (node, before) in predecessors.iter().enumerate() {
                closure.push(before.iter().fold(1 << node, |set, &earlier| set | closure[earlier]));
                for from in 0..40 {
                    assert_eq!(ancestry.leads(from, node), closure[node] >> from & 1 == 1);
                }
            }
        }
    }
}
