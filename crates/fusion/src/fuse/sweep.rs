//! Sweeps: operations that can be done together in one visit to each cell.

use std::collections::BTreeSet;

use crate::operation::{Input, Operation};
use crate::{Array, ArrayId};

/// A thread of a reduction takes this many neighbouring cells at a time. It is part of the reduction's fixed
/// order of summation.
pub(super) const RUN: usize = 4;
/// The threads of a block, unless it is the only one. It too is part of the reduction's fixed order.
pub(super) const BLOCK: usize = 256;
/// One block reduces up to this many cells, which saves a launch.
const ONE_BLOCK_CELLS: usize = 8192;
const MAX_PARTIAL_TOTALS: usize = 1024;

// Bounds on a kernel, for its registers, its parameters and its time to compile.
const MAX_OPERATIONS: usize = 96;
const MAX_INSTRUCTIONS: f64 = 1500.0;
const MAX_PARAMETERS: usize = 256;
const MAX_LOADED_BYTES: usize = 128;

/// The instructions that one multiprocessor gets through in about the time of a launch.
pub(super) const ONE_BLOCK_WORK: f64 = 150_000.0;
/// The instructions that it gets through in the time that it takes to load or store a byte.
pub(super) const INSTRUCTIONS_A_BYTE: f64 = 1.6;

/// How many blocks share a reduction of `cells`, if one is not enough. It must depend on nothing else, since it
/// sets the order of summation.
pub(super) fn partial_totals(cells: usize) -> Option<usize> {
    (cells > ONE_BLOCK_CELLS).then(|| cells.div_ceil(RUN * BLOCK).min(MAX_PARTIAL_TOTALS))
}

/// Whether one kernel may hold all these operations.
pub(super) fn fit_a_kernel<'a>(operations: impl Iterator<Item = &'a Operation>) -> bool {
    let (mut count, mut instructions, mut parameters) = (0, 0.0, 0);
    let mut arrays = BTreeSet::new();
    for operation in operations {
        count += 1;
        instructions += operation.instructions;
        parameters += 1 + operation.inputs.iter().filter(|input| matches!(input, Input::Number(..))).count();
        arrays.extend(operation.reads().chain([operation.to]));
    }
    count <= MAX_OPERATIONS && instructions <= MAX_INSTRUCTIONS && parameters + arrays.len() <= MAX_PARAMETERS
}

/// What these operations on the same cells cost a lone multiprocessor, in instructions.
pub(super) fn one_block_work<'a>(operations: impl Iterator<Item = &'a Operation>, arrays: &[Array]) -> f64 {
    let (mut work, mut loaded, mut stored) = (0.0, BTreeSet::new(), BTreeSet::new());
    for operation in operations {
        work += (operation.instructions + operation.inputs.len() as f64) * operation.cells() as f64;
        loaded.extend(operation.reads().filter(|id| !stored.contains(id)));
        stored.insert(operation.to);
    }
    let bytes: usize =
        loaded.iter().chain(&stored).map(|id| arrays[id.0].cells() * arrays[id.0].ty.size()).sum();
    work + INSTRUCTIONS_A_BYTE * bytes as f64
}

/// Operations over the same cells, in which no cell depends on what is written for another.
pub(super) struct Sweep {
    pub operations: Vec<Operation>,
    /// The arrays whose last value here must reach memory. Reductions always store theirs.
    pub stores: BTreeSet<ArrayId>,
}

impl Sweep {
    pub fn new(operation: Operation) -> Self {
        Self { operations: vec![operation], stores: BTreeSet::new() }
    }

    pub fn cells(&self) -> usize {
        self.operations[0].cells()
    }

    /// The shape of the cells, if anything depends on it.
    pub fn shape(&self) -> Option<&[usize]> {
        self.operations.iter().find(|operation| operation.needs_indices()).map(|found| &*found.shape)
    }

    pub fn reduces(&self) -> bool {
        self.operations.iter().any(|operation| operation.reduction.is_some())
    }

    /// A guess at the instructions for one cell.
    pub fn instructions(&self) -> f64 {
        let each = |operation: &Operation| operation.instructions + 2.0 * operation.reads().count() as f64;
        self.operations.iter().map(each).sum::<f64>() + 2.0
    }

    /// The arrays that are read before anything here writes them.
    pub fn loads(&self) -> BTreeSet<ArrayId> {
        let mut loads = BTreeSet::new();
        for operation in self.operations.iter().rev() {
            loads.remove(&operation.to);
            loads.extend(operation.reads());
        }
        loads
    }

    /// Whether `later` must stay after this sweep.
    pub fn conflicts_with(&self, later: &Operation) -> bool {
        self.operations.iter().any(|earlier| conflict(earlier, later))
    }

    /// Whether `later` can be added to the end.
    pub fn admits(&self, later: &Operation, arrays: &[Array]) -> bool {
        let can_follow = |earlier: &Operation| {
            let is_total = |id| [earlier, later].iter().any(|one| one.reduction.is_some() && one.to == id);
            let touches = |one: &Operation, id| one.to == id || one.reads().any(|read| read == id);
            let is_fine = |writer: &Operation, other: &Operation| match is_total(writer.to) {
                true => !touches(other, writer.to),
                false => !other.reads_elsewhere(writer.to),
            };
            is_fine(earlier, later) && is_fine(later, earlier)
        };
        if later.cells() != self.cells()
            || (later.needs_indices() && self.shape().is_some_and(|shape| shape != later.shape))
            || !self.operations.iter().all(can_follow)
        {
            return false;
        }
        // A small reduction has one block, where heavy maps would lose more than the launch they save.
        let is_confined =
            (self.reduces() || later.reduction.is_some()) && partial_totals(self.cells()).is_none();
        let work = || one_block_work(self.operations.iter().chain([later]), arrays);
        let mut loads = self.loads();
        loads.extend(later.reads().filter(|id| self.operations.iter().all(|earlier| earlier.to != *id)));
        !(is_confined && work() > 2.0 * ONE_BLOCK_WORK)
            && loads.iter().map(|id| arrays[id.0].ty.size().max(4)).sum::<usize>() <= MAX_LOADED_BYTES
            && fit_a_kernel(self.operations.iter().chain([later]))
    }

    /// Decides the stores, and turns `live` from the arrays needed after this sweep to those before.
    pub fn settle_stores(&mut self, live: &mut [bool]) {
        let maps = self.operations.iter().filter(|operation| operation.reduction.is_none());
        self.stores = maps.map(|operation| operation.to).filter(|id| live[id.0]).collect();
        self.operations.iter().for_each(|operation| live[operation.to.0] = false);
        self.loads().iter().for_each(|id| live[id.0] = true);
    }
}

fn conflict(one: &Operation, other: &Operation) -> bool {
    one.to == other.to || one.reads().any(|id| id == other.to) || other.reads().any(|id| id == one.to)
}
