//! Follows a loop one block behind the device, to deliver its read-backs and to see it end.

use std::ops::{ControlFlow, Range};

use graphlaunch_ir::{BufferId, Op, Pacing, Stage};

use crate::Resolved;
use crate::error::Result;
use crate::run::{EXPECTED_BLOCKS, Run};
use crate::stage::StageRunner;

struct Follower<'a> {
    pacing: &'a Pacing,
    /// The passes whose read-backs have been delivered.
    delivered: u64,
    cancelled: bool,
}

impl Run<'_, '_> {
    /// Runs a paced stage. Gives the passes that took effect, and whether a reader cancelled the rest.
    pub fn paced(
        &mut self,
        stage: &Stage,
        pacing: &Pacing,
        runner: &mut StageRunner,
        passes: u64,
        times: u64,
    ) -> Result<(u64, bool)> {
        let (backend, before) = (self.resolver.context.backend(), self.bindings.renaming().clone());
        let mut follower = Follower { pacing, delivered: 0, cancelled: false };
        let mut marks = [backend.event()?, backend.event()?];
        let mut queued = 0;
        let mut follow = || -> Result<()> {
            while queued < passes && !follower.cancelled && self.ended(pacing.report)?.is_none() {
                let block = queued..passes.min(queued + pacing.block);
                let blocks_left = (passes - queued).div_ceil(pacing.block).min(EXPECTED_BLOCKS);
                runner.run(self, block.clone(), times.saturating_mul(blocks_left))?;
                queued = block.end;
                self.stream.record(&*marks[0])?;
                marks.swap(0, 1);
                marks[0].synchronize()?;
                follower.deliver(self, block.start)?;
            }
            Ok(())
        };
        let followed = follow();
        // Whatever happened, the device's own count says which memory holds each swapped buffer.
        self.stream.synchronize()?;
        let ended = self.ended(pacing.report)?;
        if let (Some(made), Some(report)) = (ended, pacing.report) {
            let mut renaming = before;
            renaming.then(&stage.renaming.repeated(made));
            self.bindings.set_renaming(renaming);
            // SAFETY: the word is the executor's, and the stream is idle.
            unsafe { backend.write_pinned(self.bindings.address(report), &[0; 8]) }?;
        }
        followed?;
        let made = ended.unwrap_or(queued);
        follower.deliver(self, made)?;
        // A loop with a flag counts its own passes, but only when it comes to its end.
        Ok((made, follower.cancelled && ended.is_none()))
    }

    /// The passes of a loop with a flag, once it has ended.
    fn ended(&self, report: Option<BufferId>) -> Result<Option<u64>> {
        let (Some(report), mut word) = (report, [0; 8]) else { return Ok(None) };
        // SAFETY: the word is the executor's. The device writes it once, in one aligned store.
        unsafe { self.resolver.context.backend().read_pinned(self.bindings.address(report), &mut word) }?;
        Ok(u64::from_le_bytes(word).checked_sub(1))
    }
}

impl Follower<'_> {
    /// Hands over the entries of the passes before `end`, which the device has finished.
    fn deliver(&mut self, run: &Run<'_, '_>, end: u64) -> Result<()> {
        let end = end.min(run.ended(self.pacing.report)?.unwrap_or(end));
        for pass in self.delivered..end {
            for reader in &self.pacing.readers {
                let (&Op::ReadBack(code, _), false) = (&reader.step.op, self.cancelled) else { continue };
                let ring = &run.resolver.program[reader.ring];
                let bytes = (ring.bytes() / ring.shape[0]) as u64;
                let start = run.bindings.address(reader.ring) + pass % ring.shape[0] as u64 * bytes;
                let resolved = Resolved {
                    ranges: vec![Range { start, end: start + bytes }],
                    values: Vec::new(),
                    staged: true,
                };
                self.cancelled = run.call(&reader.step, code, &resolved)? == ControlFlow::Break(());
            }
        }
        self.delivered = self.delivered.max(end);
        Ok(())
    }
}
