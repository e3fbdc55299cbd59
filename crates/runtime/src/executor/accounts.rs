//! What an executor's last run did, and what its next will.

use std::collections::BTreeMap;
use std::time::Duration;

use graphlaunch_ir::{Counted, Item, Loop, Note, Stage, Var};
use graphlaunch_model::{Batching, Timeline};

use super::Executor;
use crate::error::Result;
use crate::stage::StageRunner;
use crate::{Counts, LoopCounts};

impl Executor {
    /// Calls `visit` on each count that the device kept in the last run, which must have finished.
    fn device_counts(&self, mut visit: impl FnMut(Counted, u64)) -> Result<()> {
        let Some(tallies) = &self.compiled.schedule.tallies else { return Ok(()) };
        for tally in &tallies.counts {
            let mut word = [0; 8];
            // SAFETY: the word is inside the executor's own buffer, and no run is writing it.
            unsafe {
                self.context
                    .backend()
                    .read_pinned(self.bindings.address(tallies.buffer) + 8 * tally.word as u64, &mut word)
            }?;
            tally.means.iter().for_each(|counted| visit(*counted, u64::from_le_bytes(word)));
        }
        Ok(())
    }

    /// Adds the kernels that the device chose to run to the counts of the last run, which has finished.
    pub fn complete(&self, mut counts: Counts) -> Result<Counts> {
        self.device_counts(|counted, times| {
            counts.kernels += if let Counted::Kernels(each) = counted { each * times } else { 0 }
        })?;
        Ok(counts)
    }

    /// What each loop did in the last run, by its index. Waits for that run if the device counted.
    pub fn loops(&self) -> Result<BTreeMap<Var, LoopCounts>> {
        let mut loops = self.loops.clone();
        if self.compiled.schedule.tallies.is_some() {
            self.wait()?;
        }
        self.device_counts(|counted, times| match counted {
            Counted::Passes(index, each) => loops.entry(index).or_default().passes += each * times,
            Counted::Stopped(index) => loops.entry(index).or_default().stopped += times,
            Counted::Exhausted(index) => loops.entry(index).or_default().exhausted += times,
            Counted::Kernels(_) => {}
        })?;
        Ok(loops)
    }

    /// The passes of a loop, if they are known ahead.
    fn passes(&self, repeat: Option<&Loop>) -> Option<u64> {
        repeat.map_or(Some(1), |repeat| {
            self.bindings.count(&repeat.count).ok().filter(|_| repeat.stop.is_none())
        })
    }

    /// The steps of the next run, if they are known ahead.
    pub fn steps(&self) -> Option<u64> {
        self.steps_in(&self.compiled.schedule.items)
    }

    pub(super) fn steps_in(&self, items: &[Item]) -> Option<u64> {
        items.iter().try_fold(0, |sum: u64, item| {
            let (repeat, each) = match item {
                Item::Stage(stage) => {
                    let stage = Some(&self.compiled.schedule.stages[*stage])
                        .filter(|stage| stage.pacing.as_ref().is_none_or(|pacing| pacing.report.is_none()))?;
                    (stage.repeat.as_ref(), stage.steps.len() as u64)
                }
                Item::Loop(repeat, body) => (Some(repeat), self.steps_in(body)?),
                Item::Break(_) => (None, 0),
                Item::Switch(..) => return None,
            };
            sum.checked_add(self.passes(repeat)?.checked_mul(each)?)
        })
    }

    /// The model's time for the next run, creation included, if a step takes `step_time` on average
    /// inside a graph. There is none where the host drives a loop, or a flag decides.
    pub fn predict(&self, step_time: Duration) -> Option<Duration> {
        let (costs, schedule, mut timeline) =
            (self.context.costs(), &self.compiled.schedule, Timeline::default());
        for item in &schedule.items {
            let (Item::Stage(stage), None) = (item, &schedule.tallies) else { return None };
            let passes = self.passes(schedule.stages[*stage].repeat.as_ref())?;
            self.runners[*stage].predict(
                &mut timeline,
                &self.compiled,
                self.policy,
                costs,
                passes,
                step_time.as_secs_f64() * 1e6,
            );
        }
        Duration::try_from_secs_f64(timeline.total(costs) / 1e6).ok()
    }

    /// Each stage with the batching that it last used.
    pub fn batchings(&self) -> impl Iterator<Item = (&Stage, &Batching)> {
        let stages = self.compiled.schedule.stages.values().zip(self.runners.values());
        // A stage that cannot have graphs has a note of its own.
        stages
            .filter(|(_, runner)| !runner.forbids_replays())
            .map(|(stage, runner)| (stage, runner.batching()))
    }

    /// The driver's handles of each graph, where there is a driver.
    pub fn graphs(&self) -> impl Iterator<Item = Option<(usize, usize)>> {
        self.runners.values().flat_map(StageRunner::graphs).map(|graph| graph.raw())
    }

    /// What the compiler did, and the fallbacks taken since.
    pub fn notes(&self) -> impl Iterator<Item = Note> + '_ {
        self.compiled
            .notes()
            .into_iter()
            .chain(self.notes.iter().map(|text| Note { topic: "run", text: text.clone() }))
    }
}
