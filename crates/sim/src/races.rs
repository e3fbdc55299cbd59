//! Finds nodes of a graph that conflict with no path between them.
//!
//! Nodes run one at a time. Each leaves a record of the bytes that it touched, and may not touch
//! what conflicts with the record of a node that is not its ancestor.

use std::collections::{BTreeMap, HashMap};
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

/// A node's accesses to an allocation get a record for each range, up to this many. More share one record.
const MAX_SEPARATE_RANGES: usize = 8;

/// Some addresses of one allocation that one node read, or that it wrote.
pub struct Record {
    node: usize,
    name: Arc<str>,
    wrote: bool,
    addresses: RangeSet,
}

impl Record {
    /// The race that an unordered access to `range` would be.
    pub fn conflict(&self, range: &Range<u64>, writing: bool) -> Option<Problem> {
        let conflicts = (self.wrote || writing) && self.addresses.overlaps(range);
        conflicts.then(|| Problem::Race { rival: self.name.clone(), rival_wrote: self.wrote })
    }
}

/// Where a record is filed: the first address that it spans, and a number that rises with each record.
type Key = (u64, usize);

/// Records that can be found by address, so that a node's check does not grow with the graph.
///
/// They are grouped by their span, rounded up to a power of two. One that reaches an address then starts at most that
/// far before it.
#[derive(Default)]
struct Records(BTreeMap<u64, BTreeMap<Key, Record>>);

/// The keys of the records that may meet `range`, among those that span at most `span` bytes.
fn keys_near(range: &Range<u64>, span: u64) -> Range<Key> {
    (range.start.saturating_sub(span - 1), 0)..(range.end, 0)
}

impl Records {
    fn insert(&mut self, number: usize, record: Record) {
        let hull = record.addresses.hull();
        let span = (hull.end - hull.start).next_power_of_two();
        self.0.entry(span).or_default().insert((hull.start, number), record);
    }

    /// At least those that meet `range`, each with its number.
    fn near<'a>(&'a self, range: &Range<u64>) -> impl Iterator<Item = (usize, &'a Record)> {
        let found = self.0.iter().flat_map(|(&span, group)| group.range(keys_near(range, span)));
        found.map(|(&(_, number), record)| (number, record))
    }

    /// Forgets those inside `addresses` whose nodes are `superseded`.
    fn forget_inside(&mut self, addresses: &RangeSet, superseded: impl Fn(usize) -> bool) {
        let hull = addresses.hull();
        for group in self.0.values_mut() {
            let is_covered =
                |_: &Key, old: &mut Record| superseded(old.node) && addresses.contains_all(&old.addresses);
            group.extract_if((hull.start, 0)..(hull.end, 0), is_covered).for_each(drop);
        }
    }
}

#[derive(Default)]
struct Territory {
    reads: Records,
    writes: Records,
}

/// The accesses of one replay so far.
pub struct History<'a> {
    ancestry: &'a Ancestry,
    by_territory: HashMap<u64, Territory>,
    records_made: usize,
}

impl<'a> History<'a> {
    /// The history of a replay that is about to start.
    pub fn new(ancestry: &'a Ancestry) -> Self {
        Self { ancestry, by_territory: HashMap::new(), records_made: 0 }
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
        for (start, [reads, writes]) in access_log.0 {
            let territory = self.by_territory.entry(start).or_default();
            // A later node that is not after an ancestor of this one is not after this one either.
            let is_ancestor = |old: usize| old != node && self.ancestry.leads(old, node);
            // Writes come first, so that a race with both is reported as one with the write.
            for (wrote, touched) in [(true, writes.finish()), (false, reads.finish())] {
                let log = &mut whole.0.entry(start).or_default()[usize::from(wrote)];
                touched.ranges().iter().for_each(|range| log.add(range.clone()));
                let parts = match touched.ranges() {
                    few if few.len() <= MAX_SEPARATE_RANGES => {
                        few.iter().map(|range| RangeSet::new(vec![range.clone()])).collect()
                    }
                    _ => vec![touched],
                };
                for addresses in parts {
                    territory.reads.forget_inside(&addresses, is_ancestor);
                    if wrote {
                        territory.writes.forget_inside(&addresses, is_ancestor);
                    }
                    let records = if wrote { &mut territory.writes } else { &mut territory.reads };
                    records.insert(self.records_made, Record { node, name: name.clone(), wrote, addresses });
                    self.records_made += 1;
                }
            }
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
    /// Their records that conflict with reading `readable` or writing `writable`, in the territory that starts at
    /// `start`. The oldest come first.
    pub(crate) fn rivals(self, start: u64, readable: &RangeSet, writable: &RangeSet) -> Vec<&'a Record> {
        let mut rivals = Vec::new();
        for level in std::iter::successors(Some(self), |level| level.outer.copied()) {
            let Some(Territory { reads, writes }) = level.history.by_territory.get(&start) else { continue };
            let mut found = BTreeMap::new();
            for (records, addresses) in [(writes, readable), (writes, writable), (reads, writable)] {
                for range in addresses.ranges() {
                    found.extend(records.near(range).filter(|(_, record)| {
                        !level.history.ancestry.leads(record.node, level.node)
                            && record.addresses.overlaps(range)
                    }));
                }
            }
            rivals.extend(found.into_values());
        }
        rivals
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_history_finds_just_the_races_that_a_full_search_does() {
        let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(5);
        let mut races = 0;
        for _ in 0..100 {
            let predecessors: Vec<Vec<usize>> =
                (0..30).map(|node| (0..node).filter(|_| random.random_bool(0.3)).collect()).collect();
            let ancestry = Ancestry::new(&predecessors);
            let (mut history, mut all) = (History::new(&ancestry), Vec::<(usize, bool, Range<u64>)>::new());
            for node in 0..30 {
                let mut log = AccessLog::default();
                let longest = 1 << random.random_range(0..8);
                for _ in 0..random.random_range(0..24) {
                    let (start, writing) = (random.random_range(0..300), random.random_bool(0.5));
                    let range = start..start + random.random_range(1..=longest);
                    let expected = all.iter().any(|(earlier, wrote, old)| {
                        (*wrote || writing)
                            && old.start < range.end
                            && range.start < old.end
                            && !ancestry.leads(*earlier, node)
                    });
                    let (own, none) = (RangeSet::new(vec![range.clone()]), RangeSet::default());
                    let rivals = history.concurrent_with(node, None).rivals(
                        0,
                        &own,
                        if writing { &own } else { &none },
                    );
                    assert_eq!(
                        rivals.iter().any(|rival| rival.conflict(&range, writing).is_some()),
                        expected
                    );
                    races += usize::from(expected);
                    log.0.entry(0).or_default()[usize::from(writing)].add(range.clone());
                    all.push((node, writing, range));
                }
                history.add(node, &"node".into(), log, &mut AccessLog::default());
            }
        }
        assert!(races > 1000, "{races}");
    }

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
