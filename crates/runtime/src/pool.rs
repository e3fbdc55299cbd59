//! What executors can share or hand on: the arena of temporaries, and graphs that are no longer needed.

use std::sync::{Arc, Mutex};

use crate::arena::Arena;
use crate::backend::{Failure, Graph, Node, Result};
use crate::{Context, lock};

/// Shared by the executors of one cache, or of one executable before and after an update.
#[derive(Default)]
pub struct Pool(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    arena: Arc<Arena>,
    /// Each with its number of nodes.
    spares: Vec<(usize, Box<dyn Graph>)>,
    counts: PoolCounts,
}

/// How the graphs of a pool came to be.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PoolCounts {
    /// Instantiated anew.
    pub built: u64,
    /// Made by updating a spare one.
    pub updated: u64,
    /// Why a graph was last instantiated although there was a spare one.
    pub last_refusal: Option<String>,
}

impl Pool {
    /// The counts so far.
    pub fn counts(&self) -> PoolCounts {
        lock(&self.0).counts.clone()
    }

    /// The bytes of the arena.
    pub fn bytes(&self) -> usize {
        lock(&self.0).arena.bytes()
    }

    /// The arena, grown if it has no room for `slots`. Those who use the old one move at their next run.
    pub(crate) fn arena(&self, context: &Context, slots: &[usize]) -> Result<Arc<Arena>> {
        let arena = &mut lock(&self.0).arena;
        if !arena.fits(context, slots) {
            *arena = Arc::new(arena.grown(context, slots)?);
        }
        Ok(arena.clone())
    }

    pub(crate) fn has_arena(&self, arena: &Arc<Arena>) -> bool {
        Arc::ptr_eq(&lock(&self.0).arena, arena)
    }

    /// Replaces the spare graphs, which keeps their number bounded.
    pub(crate) fn set_spares(&self, spares: Vec<(usize, Box<dyn Graph>)>) {
        lock(&self.0).spares = spares;
    }

    /// A graph of `nodes`: a spare one updated, or else a new one, with the reason if there was a spare.
    pub(crate) fn graph(
        &self,
        context: &Context,
        nodes: &[Node],
    ) -> Result<(Box<dyn Graph>, Option<String>)> {
        let spare = {
            let spares = &mut lock(&self.0).spares;
            let nearest = (0..spares.len()).min_by_key(|spare| spares[*spare].0.abs_diff(nodes.len()));
            nearest.map(|spare| spares.swap_remove(spare).1)
        };
        let refusal = match spare.map(|mut spare| spare.update(nodes).map(|()| spare)) {
            Some(Ok(updated)) => {
                graphlaunch_log::debug!("updated a spare graph to {} nodes", nodes.len());
                lock(&self.0).counts.updated += 1;
                return Ok((updated, None));
            }
            Some(Err(error)) if error.kind != Failure::Driver => return Err(error),
            Some(Err(error)) => Some(error.message),
            None => None,
        };
        let graph = context.backend().instantiate(nodes)?;
        graphlaunch_log::debug!("built a graph of {} nodes", nodes.len());
        let counts = &mut lock(&self.0).counts;
        counts.built += 1;
        counts.last_refusal = refusal.clone().or(counts.last_refusal.take());
        Ok((graph, refusal))
    }
}
