//! How tiles cover the grid.

use std::fmt;

use graphlaunch_model::DeviceProfile;

use super::body::{Axes, Body};

/// The most cells that one load or store moves.
pub(super) const MAX_PACK: usize = 4;
const MAX_PATCH: usize = 64;
/// Numbers that change with the pass are parameters, one for each pass.
const MAX_VARYING_PARAMETERS: usize = 128;

/// The shape of a tile, slowest axis first, with 1 for the axes that a grid lacks at the front.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Tiling {
    /// The threads of a block.
    pub threads: [usize; 3],
    /// The patch of cells that a thread holds. The last extent is a power of two.
    pub cells: [usize; 3],
    /// The passes in a launch, at least 2.
    pub passes: u64,
}

impl Tiling {
    pub(super) fn block(&self) -> usize {
        self.threads.iter().product()
    }

    pub(super) fn patch(&self) -> usize {
        self.cells.iter().product()
    }

    /// Each cell's place in the patch, in the order of their numbers.
    pub(super) fn places(&self) -> impl Iterator<Item = Axes<usize>> + use<> {
        let [_, rows, columns] = self.cells;
        (0..self.patch()).map(move |cell| [cell / columns / rows, cell / columns % rows, cell % columns])
    }

    /// Whether every row of threads lies within a whole warp, so that it can shuffle.
    pub(super) fn shuffles(&self) -> bool {
        32usize.is_multiple_of(self.threads[2]) && self.block().is_multiple_of(32)
    }
}

impl fmt::Display for Tiling {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tile: Axes<usize> =
            std::array::from_fn(|axis| self.threads[axis].saturating_mul(self.cells[axis]));
        let first = tile[..2].iter().take_while(|extent| **extent == 1).count();
        let shape =
            |axes: Axes<usize>| axes[first..].iter().map(usize::to_string).collect::<Vec<_>>().join("x");
        write!(
            f,
            "{} passes a launch on tiles of {} cells, {} a thread",
            self.passes,
            shape(tile),
            shape(self.cells)
        )
    }
}

/// The tiles along one axis. Tile `n` starts at `n * stride - shift`, a multiple of the patch.
///
/// It stores `stride` cells from its cell `low` on; the first and the last store up to the grid's ends.
#[derive(Clone, Copy, Debug)]
pub(super) struct Cover {
    pub tiles: usize,
    pub stride: usize,
    pub low: usize,
    pub shift: usize,
    /// Whether some cell is in two places.
    overlaps: bool,
}

impl Cover {
    pub fn new(body: &Body, axis: usize, threads: usize, cells: usize, passes: u64) -> Option<Self> {
        let (extent, size, wraps) = (body.domain[axis], threads * cells, body.wraps[axis]);
        // Boundaries are found by where a patch starts, which must then survive wrapping around.
        if wraps && body.ends[axis] && !extent.is_multiple_of(cells) {
            return None;
        }
        // The neighbour of a tile's last thread is its first, so a tile that fits exactly wraps by itself.
        if size == extent || size > extent && !wraps {
            return Some(Self { tiles: 1, stride: size, low: 0, shift: 0, overlaps: false });
        }
        let [low, high] = body.margins(passes)?[axis];
        let pack = if axis == 2 { cells.min(MAX_PACK) } else { 1 };
        let low = low.next_multiple_of(if wraps { cells } else { pack });
        let stride = Some(size.checked_sub(low + high)? / cells * cells).filter(|stride| *stride > 0)?;
        let tiles = if wraps { extent.div_ceil(stride) } else { (extent - size).div_ceil(stride) + 1 };
        Some(Self {
            tiles,
            stride,
            low,
            shift: if wraps { low } else { 0 },
            overlaps: wraps || stride < size,
        })
    }
}

/// A tiling on a body's grid.
pub(super) struct Layout {
    pub tiling: Tiling,
    pub covers: Axes<Cover>,
}

impl Layout {
    pub fn new(body: &Body, tiling: &Tiling) -> Option<Self> {
        let is_within = |axes: Axes<usize>, most| {
            axes.iter().all(|extent| (1..=most).contains(extent)) && axes.iter().product::<usize>() <= most
        };
        let is_valid = is_within(tiling.threads, DeviceProfile::MAX_THREADS as usize)
            && is_within(tiling.cells, MAX_PATCH)
            && tiling.cells[2].is_power_of_two()
            && (2..=Self::most_passes(body)).contains(&tiling.passes);
        if !is_valid {
            return None;
        }
        let cover =
            |axis: usize| Cover::new(body, axis, tiling.threads[axis], tiling.cells[axis], tiling.passes);
        let covers = [cover(0)?, cover(1)?, cover(2)?];
        let fits_grid = (0..3).all(|axis| covers[axis].tiles <= DeviceProfile::MAX_GRID[2 - axis] as usize);
        fits_grid.then_some(Self { tiling: *tiling, covers })
    }

    pub fn most_passes(body: &Body) -> u64 {
        MAX_VARYING_PARAMETERS
            .checked_div(body.varying_numbers)
            .map_or(super::body::MAX_PASSES, |most| most as u64)
    }

    pub fn blocks(&self) -> usize {
        self.covers.iter().map(|cover| cover.tiles).product()
    }

    pub fn overlaps(&self) -> bool {
        self.covers.iter().any(|cover| cover.overlaps)
    }

    /// How many cells of `value` one load or store can move.
    pub fn pack(&self, body: &Body, value: usize) -> usize {
        let value = &body.values[value];
        let widest = self.tiling.cells[2].min(MAX_PACK).min(16 / value.ty.size());
        widest.min(1 << value.extents[2].trailing_zeros())
    }
}
