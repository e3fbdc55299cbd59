//! Runs one launch, copy or fill.

use std::sync::Arc;

use graphlaunch_runtime::backend::{
    BackendError, Choice, DeviceProfile, Failure, Launch, Move, PitchedCopy, PitchedFill, Result, Task, Work,
};

use super::Device;
use super::module::Kernel;
use crate::exec;
use crate::memory::{AccessLog, Allocation, Bytes, Problem, Rules, Views, lock};
use crate::races::ConcurrentNodes;

impl Device {
    /// Gives what the task touched, if there are concurrent nodes to check it against.
    pub(super) fn run(
        &self,
        task: &Task,
        concurrent: Option<ConcurrentNodes>,
        interrupts_at_start: u64,
    ) -> Result<AccessLog> {
        let rules = Rules { space: &self.space, claims: None, concurrent };
        let mut views = Views::new(rules);
        let done = match task.work {
            Work::Launch(Launch { moves: Some(ref moves), .. }) if self.may_lack_values(moves) => {
                self.carry(&mut views, moves)
            }
            Work::Launch(ref launch) => {
                let kernel = Kernel::of(&task.work).ok_or("it belongs to another device");
                let kernel =
                    kernel.and_then(|kernel| self.check_launch(kernel, launch)).map_err(|cause| {
                        BackendError::new(Failure::Driver, format!("the kernel cannot be launched: {cause}"))
                            .in_task(task)
                    })?;
                let rules = Rules { claims: task.claims.as_deref(), ..rules };
                let mut random = lock(&self.random);
                let launch = exec::Launch::new(
                    &self.host,
                    &kernel.program,
                    launch,
                    rules,
                    &mut *random,
                    interrupts_at_start,
                );
                drop(random);
                return launch.run().map_err(|error| error.in_task(task));
            }
            Work::Copy(ref copy) => self.copy_rows(&mut views, copy),
            Work::Fill(ref fill) => self.fill_rows(&mut views, fill),
            Work::Callback(ref callback) => {
                (callback.0)();
                Ok(())
            }
            Work::Join | Work::Record(_) | Work::Wait(_) => Ok(()),
            Work::Capture(_) | Work::Adopted(_) => Err(super::no_captures()),
            Work::Conditional { .. } => {
                Err(BackendError::new(Failure::Driver, "a conditional node needs a graph"))
            }
        };
        done.map_err(|error| error.in_task(task))?;
        let mut access_log = AccessLog::default();
        views.add_to(&mut access_log);
        Ok(access_log)
    }

    fn check_launch<'k>(
        &self,
        kernel: &'k Kernel,
        launch: &Launch,
    ) -> std::result::Result<&'k Kernel, &'static str> {
        let fits = |shape: [u32; 3], limits: [u32; 3]| {
            shape.iter().zip(limits).all(|(n, limit)| (1..=limit).contains(n))
        };
        if !fits(launch.grid, DeviceProfile::MAX_GRID) || !fits(launch.block, DeviceProfile::MAX_BLOCK) {
            Err("its grid or block is empty, or past the device's limits")
        } else if launch.block.iter().product::<u32>() > kernel.info.max_threads {
            Err("its block has more threads than the kernel allows")
        } else if kernel.required_block.is_some_and(|block| block != launch.block) {
            Err("its block is not of the shape that the kernel requires")
        } else if launch.shared.saturating_add(kernel.info.static_shared) > self.profile.max_shared_per_block
        {
            Err("it asks for more shared memory than a block can have")
        } else if kernel.info.params.last().is_some_and(|last| launch.arguments.len() < last.end) {
            Err("its arguments are shorter than its parameters")
        } else {
            Ok(kernel)
        }
    }

    fn copy_rows(&self, views: &mut Views, copy: &PitchedCopy<u64>) -> Result<()> {
        let [bytes, rows, layers] = copy.extent;
        (0..layers).flat_map(|layer| (0..rows).map(move |row| (layer, row))).try_for_each(|(layer, row)| {
            let [from, to] =
                [copy.from, copy.to].map(|side| side.address + (layer * side.rows + row) * side.pitch);
            self.copy(views, from, to, bytes as usize)
        })
    }

    fn fill_rows(&self, views: &mut Views, fill: &PitchedFill<u64>) -> Result<()> {
        let [count, rows] = fill.extent;
        (0..rows).try_for_each(|row| {
            self.fill(views, fill.to + row * fill.pitch, fill.value, fill.width as usize, count as usize)
        })
    }

    fn copy(&self, views: &mut Views, from: u64, to: u64, bytes: usize) -> Result<()> {
        let (source, start) = self.touch(views, "copy's", from, bytes, false)?;
        let (target, offset) = self.touch(views, "copy's", to, bytes, true)?;
        target.data.copy_from(offset, &source.data, start..start + bytes);
        match source.unwritten() {
            Some(unwritten) => target.track_unwritten().copy_from(offset, unwritten, start..start + bytes),
            None => target.mark_written(offset..offset + bytes),
        }
        Ok(())
    }

    fn may_lack_values(&self, moves: &Move) -> bool {
        [moves.from, moves.to.start]
            .iter()
            .any(|address| self.space.near(*address).is_some_and(|found| found.unwritten().is_some()))
    }

    /// Does a built-in kernel's move as a copy would, so that uninitialised bytes may be moved.
    fn carry(&self, views: &mut Views, moves: &Move) -> Result<()> {
        let bytes = (moves.to.end - moves.to.start) as usize;
        if bytes == 0 || moves.guard.map(|guard| self.flag(views, guard)).transpose()? == Some(0) {
            return Ok(());
        }
        let (target, offset) = self.touch(views, "copy's", moves.to.start, bytes, true)?;
        let keep = |from: &Bytes| {
            let kept = Bytes::new(bytes);
            kept.copy_from(0, from, offset..offset + bytes);
            kept
        };
        let displaced = moves.exchange.then(|| (keep(&target.data), keep(target.track_unwritten())));
        self.copy(views, moves.from, moves.to.start, bytes)?;
        if let Some((data, unwritten)) = displaced {
            let (source, start) = self.touch(views, "swap's", moves.from, bytes, true)?;
            source.data.copy_from(start, &data, 0..bytes);
            source.track_unwritten().copy_from(start, &unwritten, 0..bytes);
        }
        Ok(())
    }

    fn flag(&self, views: &mut Views, address: u64) -> Result<u32> {
        let (holder, offset) = self.touch(views, "flag's", address, 4, false)?;
        if holder.unwritten().is_some_and(|unwritten| unwritten.get(offset, 4) != 0) {
            let place = self.space.describe(address);
            return Err(BackendError::new(
                Failure::Fault,
                format!("the flag at {place} is a temporary that nothing has written"),
            ));
        }
        Ok(holder.data.get(offset, 4) as u32)
    }

    /// The body that a conditional node's flag selects, which is counted.
    pub(super) fn select(
        &self,
        choice: Choice,
        flag: u64,
        tally: Option<u64>,
        bodies: usize,
        concurrent: Option<ConcurrentNodes>,
        touched: &mut AccessLog,
    ) -> Result<Option<usize>> {
        let mut views = Views::new(Rules { space: &self.space, claims: None, concurrent });
        let body = Some(choice.select(self.flag(&mut views, flag)?)).filter(|body| *body < bodies);
        if let Some((body, tally)) = body.zip(tally) {
            let (holder, offset) = self.touch(&mut views, "count's", tally + 8 * body as u64, 8, true)?;
            holder.data.set(offset, 8, holder.data.get(offset, 8) + 1);
        }
        views.add_to(touched);
        Ok(body)
    }

    fn fill(&self, views: &mut Views, to: u64, value: u32, width: usize, count: usize) -> Result<()> {
        let bytes = width.saturating_mul(count);
        if !matches!(width, 1 | 2 | 4) || !to.is_multiple_of(width as u64) {
            return Err(self.fault("fill's", to, bytes, true, &Problem::Misaligned));
        }
        let (target, offset) = self.touch(views, "fill's", to, bytes, true)?;
        target.data.fill(offset..offset + bytes, width, value.into());
        target.mark_written(offset..offset + bytes);
        Ok(())
    }

    /// Checks and records one side of a copy or fill, and gives its allocation and offset.
    fn touch(
        &self,
        views: &mut Views,
        whose: &str,
        address: u64,
        bytes: usize,
        writing: bool,
    ) -> Result<(Arc<Allocation>, usize)> {
        let range = address..address.saturating_add(bytes as u64);
        let view = views.near(address).and_then(|view| view.check(&range, writing).map(|()| view));
        let view = view.map_err(|problem| self.fault(whose, address, bytes, writing, &problem))?;
        if let Some(log) = view.log(writing) {
            log.add(range);
        }
        Ok((view.allocation.clone(), view.allocation.offset(address)))
    }

    fn fault(
        &self,
        whose: &str,
        address: u64,
        bytes: usize,
        writing: bool,
        problem: &Problem,
    ) -> BackendError {
        let (verb, place) = (if writing { "write" } else { "read" }, self.space.describe(address));
        BackendError::new(
            Failure::Fault,
            format!("the {whose} {bytes}-byte {verb} at {place} {}", problem.explain()),
        )
    }
}
