//! The graphs of one stream: when one is built, which one is patched, and which are dropped.
//!
//! A graph is built once the time that it would have saved so far equals its cost. Whatever the program does next,
//! building then loses at most as much as launching plainly already has.

use crate::COSTS;
use crate::hash::FastMap;
use crate::savings::Savings;
use crate::tally::Counts;
use crate::work::{Key, Kind, Piece, Work, Works};

/// The most nodes in all graphs together.
pub(crate) const MOST_NODES: usize = 16_384;
/// The most graphs of the same kinds, each with other arguments.
const MOST_VARIANTS: usize = 32;
/// A graph makes room for another only after this many launches without it. Otherwise a loop that is longer than the
/// cache would build every graph again in each round.
const STALE_AFTER: u64 = 8 * MOST_NODES as u64;

/// Carries out a [`Cache`]'s decisions on one stream. After a refusal, the work is sent plainly.
pub trait Device {
    /// An executable graph.
    type Graph;

    /// Makes one launch, copy or fill plainly.
    fn send(&mut self, work: Work<'_>);
    /// Makes a graph, unless the driver refuses.
    fn build(&mut self, works: &Works) -> Option<Self::Graph>;
    /// Whether a graph can still be used, after patches if it needs them. If not, another is built in its place.
    fn can_use(&mut self, graph: &Self::Graph, needs_patches: bool) -> bool;
    /// Changes one node for later replays, and says whether the driver agreed.
    fn patch(&mut self, graph: &mut Self::Graph, node: usize, work: Work<'_>) -> bool;
    /// Launches a graph that holds `works`, and says whether the driver agreed.
    fn replay(&mut self, graph: &Self::Graph, works: &Works) -> bool;
    /// Frees a graph. Replays in flight finish.
    fn destroy(&mut self, graph: Self::Graph);
}

/// What it took to send a piece.
pub struct Sent {
    pub(crate) outcome: Outcome,
    pub(crate) nodes_built: usize,
}

/// What became of a piece.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outcome {
    /// It was never seen before, and goes out plainly.
    New,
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

/// Sends the pieces of one stream, as graphs where that pays.
pub struct Cache<G> {
    families: FastMap<u64, Family<G>>,
    /// What a graph would have saved, by the hash of a piece's kinds.
    missed: Savings,
    /// What one that needs no patches would have, by the hash of a piece's content.
    patching: Savings,
    nodes: usize,
    /// The launches that have been offered, which is the cache's clock.
    launches: u64,
    /// What has become of the pieces. The launches themselves are not counted here.
    pub counts: Counts,
}

impl<G> Default for Cache<G> {
    fn default() -> Self {
        Self {
            families: FastMap::default(),
            missed: Savings::new(STALE_AFTER),
            patching: Savings::new(MOST_NODES as u64),
            nodes: 0,
            launches: 0,
            counts: Counts::default(),
        }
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
    /// Sends a piece, or notes one that was only watched.
    pub fn send<D: Device<Graph = G>>(&mut self, piece: &Piece, device: &mut D) -> Sent {
        let nodes = self.nodes;
        let outcome = match piece.length {
            0 | 1 => Outcome::Plain,
            _ if piece.works.is_empty() => self.note_watched(piece),
            _ => self.replay(piece, device),
        };
        if outcome != Outcome::Replayed {
            piece.works.iter().for_each(|work| device.send(work));
        }
        Sent { outcome, nodes_built: self.nodes.saturating_sub(nodes) }
    }

    fn note_watched(&mut self, piece: &Piece) -> Outcome {
        let is_known = self.missed.add(piece.key.kinds, saving(piece.length), self.launches).is_some();
        if is_known || self.families.contains_key(&piece.key.kinds) { Outcome::Plain } else { Outcome::New }
    }

    /// Replays `piece` if it has a graph or has earned one.
    fn replay<D: Device<Graph = G>>(&mut self, piece: &Piece, device: &mut D) -> Outcome {
        let Piece { works: ref piece, key, is_paid_for, .. } = *piece;
        let nodes = piece.len();
        self.launches += nodes as u64;
        if !self.families.contains_key(&key.kinds) {
            let missed = match self.missed.add(key.kinds, saving(nodes), self.launches) {
                Some(missed) => missed,
                None if is_paid_for => 0.0,
                None => return Outcome::New,
            };
            let cost = if is_paid_for { 0.0 } else { creation_cost(nodes) };
            if missed < cost || !self.build(piece, key, device) {
                return Outcome::Plain;
            }
            self.missed.remove(key.kinds);
        }
        let Some(family) = self.families.get_mut(&key.kinds) else { return Outcome::Plain };
        family.last_used = self.launches;
        let exact = family.variants.iter().position(|variant| variant.content == key.content);
        let has_room = family.variants.len() < MOST_VARIANTS;
        let variant = &mut family.variants[exact.unwrap_or(0)];
        if !variant.works.has_kinds_of(piece) {
            return Outcome::Plain;
        }
        if !device.can_use(&variant.graph, !variant.works.has_words_of(piece)) {
            self.renew(key.kinds, device);
            return Outcome::Plain;
        }
        let Some(patched) = patch(variant, piece, device).filter(|_| device.replay(&variant.graph, piece))
        else {
            self.counts.failures += 1;
            self.remove(key.kinds, device);
            self.missed.set(key.kinds, f64::NEG_INFINITY, self.launches);
            return Outcome::Plain;
        };
        self.counts.replays += 1;
        self.counts.replayed += nodes as u64;
        self.counts.patched += patched as u64;
        if patched > 0 {
            variant.works.take_words_of(piece);
            variant.content = key.content;
            // Arguments that keep coming back get a graph of their own.
            let spent = self.patching.add(key.content, COSTS.patch_node * patched as f64, self.launches);
            if has_room && spent.is_some_and(|spent| spent >= creation_cost(nodes)) {
                self.patching.remove(key.content);
                self.build(piece, key, device);
            }
        }
        Outcome::Replayed
    }

    fn build<D: Device<Graph = G>>(&mut self, piece: &Works, key: Key, device: &mut D) -> bool {
        while self.nodes + piece.len() > MOST_NODES {
            let oldest = self.families.iter().min_by_key(|(_, family)| family.last_used);
            match oldest.filter(|(_, family)| self.launches - family.last_used > STALE_AFTER) {
                Some((&kinds, _)) => self.remove(kinds, device),
                None => {
                    // It asks again only after earning its cost once more, since the search is slow.
                    self.missed.set(key.kinds, -creation_cost(piece.len()), self.launches);
                    return false;
                }
            }
        }
        let Some(graph) = device.build(piece) else {
            self.counts.failures += 1;
            self.missed.set(key.kinds, f64::NEG_INFINITY, self.launches);
            return false;
        };
        self.counts.graphs += 1;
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

    /// Drops the graphs with work of an affected kind, which can no longer be trusted. Each must earn its cost again.
    pub fn drop_graphs<D: Device<Graph = G>>(&mut self, is_affected: impl Fn(Kind) -> bool, device: &mut D) {
        self.kinds_with(is_affected).into_iter().for_each(|kinds| self.remove(kinds, device));
    }

    /// The same, where the device can now build them better. Each is built again when it is next needed.
    pub fn renew_graphs<D: Device<Graph = G>>(&mut self, is_affected: impl Fn(Kind) -> bool, device: &mut D) {
        self.kinds_with(is_affected).into_iter().for_each(|kinds| self.renew(kinds, device));
    }

    fn renew<D: Device<Graph = G>>(&mut self, kinds: u64, device: &mut D) {
        self.remove(kinds, device);
        self.missed.set(kinds, f64::INFINITY, self.launches);
    }

    /// Forgets all but the counts, so that the device may give its kinds new meanings.
    pub fn reset<D: Device<Graph = G>>(&mut self, device: &mut D) {
        self.drop_graphs(|_| true, device);
        *self = Self { counts: self.counts, ..Self::default() };
    }

    fn kinds_with(&self, is_affected: impl Fn(Kind) -> bool) -> Vec<u64> {
        let holds_one =
            |family: &Family<G>| family.variants[0].works.iter().any(|work| is_affected(work.kind));
        self.families.iter().filter(|(_, family)| holds_one(family)).map(|(kinds, _)| *kinds).collect()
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
