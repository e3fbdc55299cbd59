//! The memory that a kernel may reach outside the views that it is given, as a stencil reads its ghost cells.

use std::ops::Range;
use std::sync::Arc;

use graphlaunch_ir::{self as ir, Expr, Grid, Slice};
use graphlaunch_ptx::{LaunchFacts, ParamWord};

use super::Graph;
use crate::Result;
use crate::buffer::{Allocation, Part};
use crate::code::KernelCode;

impl Graph {
    /// What `launch` may touch besides its views `parts`, which are in the parameter words `words`. Its effects
    /// must have been found from PTX.
    pub(super) fn surroundings(
        &mut self,
        code: &KernelCode,
        launch: &ir::Launch,
        parts: &[(usize, Part)],
        words: Vec<ParamWord>,
    ) -> Result<Vec<(Slice, ir::Access)>> {
        let has_surroundings = |part: &Part| {
            part.allocation.enclosing.is_some() || part.len.count() != Some(part.allocation.elements() as u64)
        };
        if !parts.iter().any(|(_, part)| has_surroundings(part)) {
            return Ok(Vec::new());
        }
        let reach = code.reach(facts(code, launch, words));
        let mut found = Vec::new();
        for (((_, part), pointer), bytes) in parts.iter().zip(&launch.pointers).zip(reach.iter()) {
            let own = part.len.count().unwrap_or(0) * part.allocation.ty.size() as u64;
            let stays_inside =
                bytes.as_ref().is_some_and(|bytes| bytes.start >= 0 && bytes.end as u64 <= own);
            if has_surroundings(part) && !stays_inside && pointer.access != ir::Access::NONE {
                let around = self.around(part, bytes.as_ref());
                found.push((self.slice(&around)?, pointer.access));
            }
        }
        Ok(found)
    }

    /// The elements that hold `bytes`, counted from the start of `part`, or all that might.
    fn around(&self, part: &Part, bytes: Option<&Range<i64>>) -> Part {
        let own = &part.allocation;
        let addresses = part.start.count().zip(bytes).map(|(start, bytes)| {
            let base = i128::from(own.address) + i128::from(start) * own.ty.size() as i128;
            base + i128::from(bytes.start)..base + i128::from(bytes.end)
        });
        let is_own = addresses.as_ref().is_some_and(|addresses| {
            let own = own.describe().range();
            addresses.start >= own.start.into() && addresses.end <= own.end.into()
        });
        let holder =
            own.enclosing.as_ref().filter(|_| !is_own).map_or(own, |enclosing| self.first_alike(enclosing));
        let whole = Part::whole(holder.clone());
        let Some(addresses) = addresses else { return whole };
        let (size, elements) = (holder.ty.size() as i128, holder.elements() as i128);
        let element =
            |address: i128| (address - i128::from(holder.address)).div_euclid(size).clamp(0, elements);
        let (first, end) = (element(addresses.start), element(addresses.end + size - 1));
        Part { start: Expr::int(first), len: Expr::int(end - first), shape: None, ..whole }
    }

    /// One allocation for all the borrowed views of a storage, so that it is checked and saved only once.
    fn first_alike<'a>(&'a self, enclosing: &'a Arc<Allocation>) -> &'a Arc<Allocation> {
        let place = |one: &Allocation| (one.address, one.ty, one.elements());
        let mut known = self.resources.buffers.values().filter_map(|buffer| buffer.enclosing.as_ref());
        known.find(|known| place(known) == place(enclosing)).unwrap_or(enclosing)
    }
}

fn facts(code: &KernelCode, launch: &ir::Launch, pointers: Vec<ParamWord>) -> LaunchFacts {
    let mut bytes: Vec<_> = launch.bytes.iter().copied().map(Some).collect();
    launch.pointers.iter().for_each(|pointer| bytes[pointer.offset..][..8].fill(None));
    launch.scalars.iter().for_each(|scalar| bytes[scalar.offset..][..scalar.ty.size()].fill(None));
    let places = &code.loaded.function.info().params;
    LaunchFacts {
        grid: if let Grid::Fixed(blocks) = launch.grid { Some(blocks) } else { None },
        block: launch.block,
        pointers,
        params: places.iter().map(|place| bytes[place.clone()].to_vec()).collect(),
    }
}
