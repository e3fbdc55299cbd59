//! Runs one launch, copy or fill.

use std::sync::Arc;

use graphlaunch_runtime::backend::{BackendError, DeviceProfile, Failure, Launch, Result, Task, Work};

use super::Device;
use super::module::Kernel;
use crate::exec;
use crate::memory::{Allocation, Footprint, Problem, Rules, Views, lock};
use crate::races::Rivals;

impl Device {
    /// Gives what the task touched, if it has rivals to be held against.
    pub(super) fn run(
        &self,
        task: &Task,
        rivals: Option<Rivals>,
        interrupts_at_start: u64,
    ) -> Result<Footprint> {
        let rules = Rules { space: &self.space, claims: None, rivals };
        let mut views = Views::new(rules);
        let done = match task.work {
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
            Work::Copy { from, to, bytes } => self.copy(&mut views, from, to, bytes),
            Work::Fill { to, value, width, count } => self.fill(&mut views, to, value, width, count),
        };
        done.map_err(|error| error.in_task(task))?;
        let mut footprint = Footprint::default();
        views.add_to(&mut footprint);
        Ok(footprint)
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

    /// Checks and notes one side of a copy or fill, and gives its allocation and offset.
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
