//! Checked loads, stores and atomics.
//!
//! The lanes of an access nearly always stay inside one buffer, so the span from their lowest
//! address to their highest is checked once. Only if that fails is each lane taken alone.

use std::ops::Range;
use std::sync::atomic::{Ordering, fence};

use super::block::Context;
use super::group::Group;
use super::{Fault, Faulting};
use crate::memory::{
    Bytes, Cell, LOCAL_WINDOW, PARAMETER_WINDOW, Problem, Role, SHARED_SLOT, SHARED_WINDOW, View, is_global,
    region, with_cells,
};
use crate::program::{Access, Pc, Transfer};
use crate::registers::{LANES, Mask, Registers, lanes};

/// An op of a warp, and the local memory that it can reach.
pub struct Site<'w> {
    pub pc: Pc,
    pub warp: usize,
    pub local: &'w Bytes,
    pub stride: usize,
    /// The end of the running function's frame.
    pub local_end: usize,
}

impl Site<'_> {
    /// Does an access. Gives whether it looks like waiting for another thread.
    #[inline(never)]
    pub fn access(
        &self,
        access: &Access,
        registers: &mut Registers,
        mask: Mask,
        context: &mut Context,
    ) -> Faulting<bool> {
        if access.signals {
            fence(Ordering::SeqCst);
        }
        let mut group = Group::default();
        if group.measure(access, registers, mask)
            && let Ok(polls) = self.access_group(access, &mut group, registers, context)
        {
            return Ok(polls);
        }
        self.access_lane_by_lane(access, registers, mask, context)
    }

    #[inline(never)]
    fn access_lane_by_lane(
        &self,
        access: &Access,
        registers: &mut Registers,
        mask: Mask,
        context: &mut Context,
    ) -> Faulting<bool> {
        let mut polls = false;
        for lane in lanes(mask) {
            let mut group = Group::default();
            group.measure(access, registers, 1 << lane);
            let address = group.span.start;
            match (self.access_group(access, &mut group, registers, context), &access.transfer) {
                (Ok(lane_polls), _) => polls |= lane_polls,
                (Err(problem @ (Problem::OutOfBounds | Problem::Unclaimed)), Transfer::Load(results))
                    if context.worker.launch.host.stray_reads_warn =>
                {
                    if context.worker.strays.insert(self.pc) {
                        let fault = self.fault(access, lane, address, &problem, context);
                        context.worker.warn(context.block, &fault);
                    }
                    // Memory that exists gives its value, as on a GPU. The rest gives zeros.
                    let view = context
                        .worker
                        .views
                        .near(address)
                        .ok()
                        .filter(|_| matches!(problem, Problem::Unclaimed));
                    for (index, &result) in results.iter().enumerate() {
                        let (width, allocation) =
                            (access.ty.bytes(), view.as_ref().map(|view| &view.allocation));
                        let value =
                            allocation.map_or(0, |a| a.data.get(a.offset(address) + index * width, width));
                        registers.set(result, lane, access.ty.extend(value));
                    }
                }
                (Err(problem), _) => return Err(self.fault(access, lane, address, &problem, context)),
            }
        }
        Ok(polls)
    }

    /// Changes nothing unless it succeeds for all lanes.
    #[inline(always)]
    fn access_group(
        &self,
        access: &Access,
        group: &mut Group,
        registers: &mut Registers,
        context: &mut Context,
    ) -> Result<bool, Problem> {
        if !group.is_aligned {
            return Err(Problem::Misaligned);
        }
        let writing = !matches!(access.transfer, Transfer::Load(_));
        let (bytes, start) = if is_global(group.span.start) {
            let view = context.worker.views.near(group.span.start)?;
            view.check(&group.span, writing)?;
            if writing && view.allocation.role == Role::Constant {
                return Err(Problem::ReadOnly);
            }
            observe(view, access, group)?;
            (&view.allocation.data, view.allocation.offset(group.span.start))
        } else {
            match region(group.span.start) {
                PARAMETER_WINDOW if writing => return Err(Problem::ReadOnly),
                LOCAL_WINDOW => group.spread(self.stride),
                _ => {}
            }
            self.locate_in_window(&group.span, context).ok_or(Problem::OutOfBounds)?
        };
        Ok(with_cells!(bytes, access.ty.bytes(), |cells| transfer(cells, start, access, group, registers)))
    }

    /// The storage and offset of a span of shared, local or parameter memory; local as lane 0 sees it.
    #[inline(always)]
    fn locate_in_window<'s>(&'s self, span: &Range<u64>, context: &'s Context) -> Option<(&'s Bytes, usize)> {
        let launch = context.worker.launch;
        let window = region(span.start);
        let mut start = span.start - window;
        let (bytes, storage) = match window {
            LOCAL_WINDOW => (self.local, 0..self.local_end),
            PARAMETER_WINDOW => (&launch.arguments, 0..launch.arguments.capacity()),
            _ => {
                let storage = shared_storage((start / SHARED_SLOT) as usize, context)?;
                start = (start % SHARED_SLOT).checked_sub(SHARED_SLOT / 2)?;
                (context.shared, storage)
            }
        };
        (start + (span.end - span.start) <= storage.len() as u64)
            .then_some((bytes, storage.start + start as usize))
    }

    /// One byte at a generic address, for the strings and arguments of `printf`.
    pub fn peek(&self, lane: usize, address: u64, context: &mut Context) -> Faulting<u8> {
        let span = address..address.saturating_add(1);
        let byte = if is_global(address) {
            let view =
                context.worker.views.near(address).ok().filter(|v| v.allocation.addresses.contains(&address));
            view.map(|view| view.allocation.data.get(view.allocation.offset(address), 1))
        } else {
            let lane_start = if region(address) == LOCAL_WINDOW { lane * self.stride } else { 0 };
            self.locate_in_window(&span, context).map(|(bytes, offset)| bytes.get(lane_start + offset, 1))
        };
        byte.map(|byte| byte as u8).ok_or_else(|| {
            let cause =
                format!("the read of text to print at {} is out of bounds", self.describe(address, context));
            Box::new(Fault { pc: self.pc, thread: self.warp * LANES + lane, cause })
        })
    }

    #[cold]
    fn fault(
        &self,
        access: &Access,
        lane: usize,
        address: u64,
        problem: &Problem,
        context: &Context,
    ) -> Box<Fault> {
        let verb = match access.transfer {
            Transfer::Load(_) => "read",
            Transfer::Store(_) => "write",
            Transfer::Atomic { .. } => "atomic update",
        };
        let cause = format!(
            "the {}-byte {verb} at {} {}",
            access.size,
            self.describe(address, context),
            problem.explain()
        );
        Box::new(Fault { pc: self.pc, thread: self.warp * LANES + lane, cause })
    }

    fn describe(&self, address: u64, context: &Context) -> String {
        let launch = context.worker.launch;
        let offset = address - region(address);
        match region(address) {
            LOCAL_WINDOW => format!("byte {} of local memory ({} bytes)", offset as i32, self.local_end),
            PARAMETER_WINDOW => format!("byte {} of the kernel's parameters", offset as i32),
            SHARED_WINDOW => {
                let slot = (offset / SHARED_SLOT) as usize;
                let Some(storage) = shared_storage(slot, context) else {
                    return format!("shared address {offset:#x}, which is in no variable");
                };
                let (variable, byte) =
                    (&launch.program.shared[slot], (offset % SHARED_SLOT) as i64 - SHARED_SLOT as i64 / 2);
                let kind = if variable.storage.is_some() { "shared" } else { "dynamic shared" };
                format!("byte {byte} of {kind} `{}` ({} bytes)", variable.name, storage.len())
            }
            _ => launch.rules.space.describe(address),
        }
    }
}

#[inline(always)]
fn shared_storage(slot: usize, context: &Context) -> Option<Range<usize>> {
    let launch = context.worker.launch;
    let dynamic = launch.program.dynamic_start..launch.program.dynamic_start + launch.dynamic_shared;
    Some(launch.program.shared.get(slot)?.storage.clone().unwrap_or(dynamic))
}

/// Records an access to global memory: which bytes are initialised, and which task touched them.
#[inline(always)]
fn observe(view: &mut View, access: &Access, group: &Group) -> Result<(), Problem> {
    let (reads, writes) =
        (!matches!(access.transfer, Transfer::Store(_)), !matches!(access.transfer, Transfer::Load(_)));
    if let Some(unwritten) = view.allocation.unwritten() {
        let (start, width) = (view.allocation.offset(group.span.start), access.size.min(8));
        for piece in (start..start + access.size).step_by(width) {
            with_cells!(unwritten, width, |cells| {
                if !reads {
                    group.scatter(cells, piece, [&[0; LANES]; 2]);
                } else if group.any_set(cells, piece) {
                    return Err(Problem::Unwritten);
                }
            });
        }
    }
    if let Some(log) = view.log(writes) {
        group.for_each_run(access.size, |run| log.add(run));
    }
    Ok(())
}

/// Moves the data of a group that starts at byte `start`. Gives whether it looks like waiting.
#[inline(always)]
fn transfer<C: Cell>(
    cells: &[C],
    start: usize,
    access: &Access,
    group: &Group,
    registers: &mut Registers,
) -> bool {
    let element_start = |element: usize| start + element * size_of::<C>();
    match &access.transfer {
        Transfer::Load(results) => {
            for (element, &result) in results.iter().enumerate() {
                group.gather(cells, element_start(element), access.ty, result, registers);
            }
            if access.signals {
                fence(Ordering::Acquire);
            }
            access.signals
        }
        Transfer::Store(sources) => {
            for (element, source) in sources.iter().enumerate() {
                group.scatter(
                    cells,
                    element_start(element),
                    [registers.row(source.low), registers.row(source.high)],
                );
            }
            false
        }
        Transfer::Atomic { update, operands, results } => {
            let (global, mut changed) = (is_global(group.span.start), false);
            for lane in lanes(group.mask) {
                for (element, sources) in operands.iter().enumerate() {
                    let (cell, values) = (
                        group.cell(cells, element_start(element), lane),
                        sources.map(|s| registers.get(s, lane)),
                    );
                    let old = cell.modify(|old| update(old, values, global));
                    changed |= cell.get() != old;
                    if let Some(&result) = results.get(element) {
                        registers.set(result, lane, access.ty.extend(old));
                    }
                }
            }
            !changed
        }
    }
}
