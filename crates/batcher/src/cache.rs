//! The graphs of one stream: when one is built, which one is patched, and which are dropped.
//!
//! A graph is built once the time that it would have saved so far equals its cost. Whatever the program does next,
//! building then loses at most as much as launching plainly already has.

use crate::COSTS;
use crate::batcher::Device;
use crate::hash::FastMap;
use crate::tally::Counts;
use crate::work::{Kind, Works};

/// The most nodes in all graphs together.
pub(crate) const MOST_NODES: usize = 16_384;
/// The most pieces that are remembered without having a graph.
const MOST_SIGHTINGS: usize = 16_384;
/// The most graphs of the same kinds, each with other arguments.
const MOST_VARIANTS: usize = 32;
/// A graph makes room for another only after this many launches without it. Otherwise a loop that is longer than the
/// cache would build every graph again in each round.
const STALE_AFTER: u64 = 8 * MOST_NODES as u64;

/// What a piece is looked up by.
#[derive(Clone, Copy, Default)]
pub(crate) struct Key {
    /// The hash of its kinds.
    pub kinds: u64,
    /// The hash of its kinds and words.
    pub content: u64,
}

/// What became of a piece.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// It was never seen before, and is still to be sent.
    New,
    /// It is still to be sent.
    Plain,
    Replayed,
}

struct Variant<G> {
    graph: G,
    /// What the graph holds now.
    works: Works,
    content: u64,
}

struct Family<G> {
    /// The first is the one that is patched. The others keep their arguments.
    variants: Vec<Variant<G>>,
    last_used: u64,
}

impl<G> Family<G> {
    fn nodes(&self) -> usize {
        self.variants.iter().map(|variant| variant.works.len()).sum()
    }
}

pub(crate) struct Cache<G> {
    families: FastMap<u64, Family<G>>,
    /// By the hash of a piece's kinds, or of its content: the microseconds that a graph of its own would have saved.
    missed: FastMap<u64, f64>,
    nodes: usize,
    /// The launches that have been offered, which is the cache's clock.
    launches: u64,
}

impl<G> Default for Cache<G> {
    fn default() -> Self {
        Self { families: FastMap::default(), missed: FastMap::default(), nodes: 0, launches: 0 }
    }
}

pub(crate) fn creation_cost(nodes: usize) -> f64 {
    COSTS.create_graph + COSTS.create_node * nodes as f64
}

/// The host time that one replay saves.
fn saving(nodes: usize) -> f64 {
    (COSTS.plain_launch - COSTS.patch_node) * nodes as f64 - COSTS.replay_launch
}

impl<G> Cache<G> {
    /// Notes a piece that has gone out plainly, and says whether it was seen before.
    pub fn has_seen(&mut self, kinds: u64, nodes: usize) -> bool {
        let is_known = self.families.contains_key(&kinds) || self.missed.contains_key(&kinds);
        self.add_missed(kinds, saving(nodes));
        is_known
    }

    fn add_missed(&mut self, key: u64, time: f64) -> f64 {
        if self.missed.len() >= MOST_SIGHTINGS {
            self.missed.clear();
        }
        let missed = self.missed.entry(key).or_default();
        *missed += time;
        *missed
    }

    /// Replays `piece` if it has a graph or has earned one.
    pub fn replay<D: Device<Graph = G>>(
        &mut self,
        piece: &Works,
        key: Key,
        device: &mut D,
        counts: &mut Counts,
    ) -> Outcome {
        let nodes = piece.len();
        self.launches += nodes as u64;
        if !self.families.contains_key(&key.kinds) {
            let is_new = !self.missed.contains_key(&key.kinds);
            let missed = self.add_missed(key.kinds, saving(nodes));
            if is_new {
                return Outcome::New;
            }
            if missed < creation_cost(nodes) || !self.build(piece, key, device, counts) {
                return Outcome::Plain;
            }
            self.missed.remove(&key.kinds);
        }
        let Some(family) = self.families.get_mut(&key.kinds) else { return Outcome::Plain };
        family.last_used = self.launches;
        let exact = family.variants.iter().position(|variant| variant.content == key.content);
        let has_room = family.variants.len() < MOST_VARIANTS;
        let variant = &mut family.variants[exact.unwrap_or(0)];
        if !variant.works.has_kinds_of(piece) {
            return Outcome::Plain;
        }
        let Some(patched) = patch(variant, piece, device).filter(|_| device.replay(&variant.graph)) else {
            counts.failures += 1;
            self.remove(key.kinds, device);
            self.missed.insert(key.kinds, f64::NEG_INFINITY);
            return Outcome::Plain;
        };
        counts.replays += 1;
        counts.replayed += nodes as u64;
        counts.patched += patched as u64;
        if patched > 0 {
            variant.works.take_words_of(piece);
            variant.content = key.content;
            // Arguments that keep coming back get a graph of their own.
            if has_room
                && self.add_missed(key.content, COSTS.patch_node * patched as f64) >= creation_cost(nodes)
            {
                self.missed.remove(&key.content);
                self.build(piece, key, device, counts);
            }
        }
        Outcome::Replayed
    }

    fn build<D: Device<Graph = G>>(
        &mut self,
        piece: &Works,
        key: Key,
        device: &mut D,
        counts: &mut Counts,
    ) -> bool {
        while self.nodes + piece.len() > MOST_NODES {
            let oldest = self.families.iter().min_by_key(|(_, family)| family.last_used);
            match oldest.filter(|(_, family)| self.launches - family.last_used > STALE_AFTER) {
                Some((&kinds, _)) => self.remove(kinds, device),
                None => {
                    // It asks again only after earning its cost once more, since the search is slow.
                    self.missed.insert(key.kinds, -creation_cost(piece.len()));
                    return false;
                }
            }
        }
        let Some(graph) = device.build(piece) else {
            counts.failures += 1;
            self.missed.insert(key.kinds, f64::NEG_INFINITY);
            return false;
        };
        counts.graphs += 1;
        self.nodes += piece.len();
        let family = Family { variants: Vec::new(), last_used: self.launches };
        let variant = Variant { graph, works: piece.clone(), content: key.content };
        self.families.entry(key.kinds).or_insert(family).variants.push(variant);
        true
    }

    fn remove<D: Device<Graph = G>>(&mut self, kinds: u64, device: &mut D) {
        if let Some(family) = self.families.remove(&kinds) {
            self.nodes -= family.nodes();
            family.variants.into_iter().for_each(|variant| device.destroy(variant.graph));
        }
    }

    /// Drops the graphs that hold a kind for which `is_affected` is true. With `rebuild`, each is built again when it
    /// is next needed. Without it, each must first earn its cost again.
    pub fn drop_graphs<D: Device<Graph = G>>(
        &mut self,
        is_affected: impl Fn(Kind) -> bool,
        rebuild: bool,
        device: &mut D,
    ) {
        let holds_one =
            |family: &Family<G>| family.variants[0].works.iter().any(|work| is_affected(work.kind));
        let affected = self.families.iter().filter(|(_, family)| holds_one(family));
        for kinds in affected.map(|(kinds, _)| *kinds).collect::<Vec<_>>() {
            self.remove(kinds, device);
            if rebuild {
                self.missed.insert(kinds, f64::INFINITY);
            }
        }
    }

    /// The nodes of all graphs.
    pub fn nodes(&self) -> usize {
        self.nodes
    }
}

/// Gives `variant`'s graph the words of `piece`, and says how many nodes that changed.
fn patch<D: Device>(variant: &mut Variant<D::Graph>, piece: &Works, device: &mut D) -> Option<usize> {
    let mut patched = 0;
    for (node, (old, new)) in variant.works.iter().zip(piece.iter()).enumerate() {
        if old.words != new.words {
            device.patch(&mut variant.graph, node, new).then_some(())?;
            patched += 1;
        }
    }
    Some(patched)
}
