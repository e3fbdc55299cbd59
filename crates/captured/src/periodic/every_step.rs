//! The loop whose function is its body: called once for each step, in order.
//!
//! Each batch of steps is captured, which costs a third of launching them, and put into the executable of an earlier
//! batch by an update. Batches are sized by the costs that the stand-in for the driver uses.

use std::collections::HashMap;
use std::ops::Range;

use graphlaunch_batcher::batch_length;
use graphlaunch_cuda::{BatchGraph, BatchStream, CapturedBatch};

use super::faults::{self, Attempt};
use super::{Enqueue, PeriodicLoop, in_words};
use crate::{Error, Result};

/// A shorter loop cannot repay a graph, nor a batch of fewer nodes its capture.
const FEWEST_STEPS: u64 = 64;
const FEWEST_NODES: u64 = 6;
/// A longer period is not worth keeping to, and its first run need not be plain.
const LONGEST_PERIOD: u64 = 32;
/// The graphs that are kept, and also how many may be built before any has been used again.
const MOST_GRAPHS: u64 = 8;

pub(super) struct EveryStep<'a> {
    of: &'a PeriodicLoop,
    stream: &'a BatchStream,
    enqueue: &'a Enqueue,
    period: u64,
    /// Known from the first batch on.
    nodes_in_a_step: Option<u64>,
    /// By their forms.
    graphs: HashMap<u64, BatchGraph>,
    built: u64,
    updated: u64,
    is_batching: bool,
}

impl<'a> EveryStep<'a> {
    pub fn new(
        of: &'a PeriodicLoop,
        stream: &'a BatchStream,
        enqueue: &'a Enqueue,
        use_graphs: bool,
    ) -> Self {
        Self {
            of,
            stream,
            enqueue,
            period: if of.period <= LONGEST_PERIOD { of.period } else { 1 },
            nodes_in_a_step: None,
            graphs: HashMap::new(),
            built: 0,
            updated: 0,
            is_batching: use_graphs && (of.steps >= FEWEST_STEPS || of.batch.is_some()),
        }
    }

    /// The first batch is short, since a step may hold any number of nodes.
    fn steps_in_a_batch(&self) -> u64 {
        self.nodes_in_a_step
            .map_or(FEWEST_NODES, |nodes| batch_length(self.of.steps.saturating_mul(nodes)).div_ceil(nodes))
    }

    /// # Safety
    /// All that the steps touch must stay alive until they have run.
    pub unsafe fn queue(&mut self, mut steps: Range<u64>) -> Result<()> {
        while !steps.is_empty() {
            let wanted = self.of.batch.unwrap_or_else(|| self.steps_in_a_batch());
            let length =
                wanted.div_ceil(self.period).saturating_mul(self.period).min(steps.end - steps.start);
            // The first period runs plainly, so that libraries can set themselves up.
            if self.is_batching
                && steps.start >= self.period
                && length.saturating_mul(self.nodes_in_a_step.unwrap_or(1)) >= FEWEST_NODES
            {
                // SAFETY: the caller's promise is passed on.
                unsafe { self.queue_batch(steps.start..steps.start + length) }?;
                steps.start += length;
            } else {
                (self.enqueue)(steps.start).map_err(Error::Other)?;
                steps.start += 1;
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Self::queue`].
    unsafe fn queue_batch(&mut self, steps: Range<u64>) -> Result<()> {
        let Attempt { steps, called, batch } = faults::capture(self.stream, self.enqueue, steps)?;
        let batch = batch.map_err(|fault| {
            let (ran, dropped) = (steps.start, in_words(&steps));
            Error::Other(format!("{fault}. {ran} steps have run; the work of {dropped} was dropped"))
        })?;
        // What was queued before a step failed runs, as in the plain loop.
        // SAFETY: the caller's promise is passed on.
        unsafe { self.launch(&batch, steps.end - steps.start) }?;
        called.map_err(Error::Other)
    }

    /// # Safety
    /// As for [`Self::queue`].
    unsafe fn launch(&mut self, batch: &CapturedBatch, steps: u64) -> Result<()> {
        if batch.nodes == 0 {
            return Ok(());
        }
        self.nodes_in_a_step = Some((batch.nodes as u64).div_ceil(steps));
        let known = batch.form.and_then(|form| self.graphs.remove(&form));
        let mut graph =
            match known.and_then(|mut graph| self.stream.update(&mut graph, batch).then_some(graph)) {
                Some(graph) => {
                    self.updated += 1;
                    graph
                }
                None => {
                    self.built += 1;
                    self.stream.instantiate(batch)?
                }
            };
        // SAFETY: the caller's promise is passed on.
        unsafe { self.stream.launch(&mut graph) }?;
        if self.graphs.len() as u64 == MOST_GRAPHS {
            self.graphs.clear();
        }
        self.graphs.extend(batch.form.map(|form| (form, graph)));
        if batch.form.is_none() || self.built > MOST_GRAPHS + self.updated / 2 {
            graphlaunch_log::debug!(
                "loop: the batches cannot be updated, so the remaining steps run plainly"
            );
            self.is_batching = false;
        }
        Ok(())
    }
}
