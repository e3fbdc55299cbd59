//! The shape of a launch.

use graphlaunch_ir::{Expr, Grid, Operator};
use graphlaunch_model::DeviceProfile;

use crate::{Error, Kernel, Result, Value};

/// Up to three extents, x first: made from an integer or an array of them.
#[derive(Clone, Copy, Debug)]
pub struct Extent {
    axes: [i128; 3],
    rank: usize,
}

impl Extent {
    /// `extents` has one to three entries.
    pub(crate) fn new(extents: &[i128]) -> Self {
        Self {
            axes: std::array::from_fn(|axis| extents.get(axis).copied().unwrap_or(1)),
            rank: extents.len(),
        }
    }
}

macro_rules! extents {
    ($($ty:ty),*) => {$(
        impl From<$ty> for Extent {
            fn from(x: $ty) -> Self {
                Self::new(&[x as i128])
            }
        }
        extents!(@arrays $ty: 1 2 3);
    )*};
    (@arrays $ty:ty: $($rank:literal)*) => {$(
        impl From<[$ty; $rank]> for Extent {
            fn from(extents: [$ty; $rank]) -> Self {
                Self::new(&extents.map(|extent| extent as i128))
            }
        }
    )*};
}

extents!(i32, u32, i64, u64, usize);

/// A kernel with the shape to launch it in. [`Kernel::threads`] and [`Kernel::grid`] make one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Launch {
    pub(crate) kernel: Kernel,
    /// Along each axis that was given.
    size: Vec<Expr>,
    size_is_threads: bool,
    block: Option<Extent>,
    shared: usize,
    pub(crate) cooperative: bool,
    cluster: Option<Extent>,
}

impl Kernel {
    /// A launch of at least this many threads along each axis, rounded up to whole blocks.
    pub fn threads(&self, threads: impl Into<Extent>) -> Launch {
        Launch { size_is_threads: true, ..self.grid(threads) }
    }

    /// A launch of this many blocks along each axis.
    pub fn grid(&self, blocks: impl Into<Extent>) -> Launch {
        let Extent { axes, rank } = blocks.into();
        self.sized(axes[..rank].iter().copied().map(Expr::int).collect(), false)
    }

    /// As [`Self::threads`], for one to three extents that may use loop indices and parameters.
    pub fn varying_threads(&self, threads: impl IntoIterator<Item = impl Into<Value>>) -> Launch {
        Launch { size_is_threads: true, ..self.varying_grid(threads) }
    }

    /// As [`Self::grid`], for one to three extents that may use loop indices and parameters. Each must be at
    /// least 1 on every pass. A graph with such a launch cannot be saved.
    pub fn varying_grid(&self, blocks: impl IntoIterator<Item = impl Into<Value>>) -> Launch {
        self.sized(blocks.into_iter().map(|extent| extent.into().0).collect(), false)
    }

    pub(crate) fn sized(&self, size: Vec<Expr>, size_is_threads: bool) -> Launch {
        Launch {
            kernel: self.clone(),
            size,
            size_is_threads,
            block: None,
            shared: 0,
            cooperative: false,
            cluster: None,
        }
    }
}

impl Launch {
    /// Sets the threads of a block. Without this it is 256, 16 x 16 or 8 x 8 x 4, by the launch's rank.
    pub fn block(self, threads: impl Into<Extent>) -> Self {
        Self { block: Some(threads.into()), ..self }
    }

    /// Sets the bytes of dynamic shared memory for each block.
    pub fn shared(self, bytes: usize) -> Self {
        Self { shared: bytes, ..self }
    }

    /// Makes this a cooperative launch: all blocks are resident together, so the kernel can synchronise its
    /// whole grid.
    pub fn cooperative(self) -> Self {
        Self { cooperative: true, ..self }
    }

    /// Groups the blocks into clusters of this many along each axis. It needs compute capability 9.0.
    pub fn cluster(self, blocks: impl Into<Extent>) -> Self {
        Self { cluster: Some(blocks.into()), ..self }
    }

    /// The cluster, if the device can make them of `grid`.
    pub(crate) fn checked_cluster(&self, device: &DeviceProfile, grid: &Grid) -> Result<Option<[u32; 3]>> {
        const MOST_BLOCKS: u32 = 8;
        let Some(cluster) = self.cluster else { return Ok(None) };
        let cluster = within(cluster.axes, [MOST_BLOCKS; 3], "cluster", "blocks")?;
        if device.architecture < 90 {
            return Err(Error::input("clusters need compute capability 9.0"));
        }
        let Grid::Fixed(grid) = grid else {
            return Err(Error::input("a launch with clusters needs a grid that does not vary"));
        };
        if cluster.iter().product::<u32>() > MOST_BLOCKS
            || grid.iter().zip(cluster).any(|(blocks, each)| blocks % each != 0)
        {
            return Err(Error::input(format!(
                "the cluster {cluster:?} must divide the grid {grid:?}, and have at most {MOST_BLOCKS} blocks"
            )));
        }
        Ok(Some(cluster))
    }

    /// The grid, the block and the dynamic shared memory, if the device can launch them.
    pub(crate) fn checked(&self, device: &DeviceProfile) -> Result<(Grid, [u32; 3], u32)> {
        let code = &self.kernel.code;
        let info = code.loaded.function.info();
        let default_block = match self.size.len() {
            1 => [256, 1, 1],
            2 => [16, 16, 1],
            3 => [8, 8, 4],
            rank => return Err(Error::input(format!("a launch has one to three extents, not {rank}"))),
        };
        let block = within(
            self.block.map_or(default_block, |block| block.axes),
            DeviceProfile::MAX_BLOCK,
            "block",
            "threads",
        )?;
        let threads: u32 = block.iter().product();
        if threads > info.max_threads {
            let reason = if threads > DeviceProfile::MAX_THREADS {
                ""
            } else {
                ", because of its registers or its __launch_bounds__"
            };
            return Err(Error::input(format!(
                "the block {block:?} has {threads} threads, but this kernel can have at most {}{reason}",
                info.max_threads
            )));
        }
        if let Some(required) =
            code.entry().and_then(graphlaunch_ptx::Function::reqntid).filter(|required| *required != block)
        {
            return Err(Error::input(format!(
                "the block is {block:?}, but this kernel was compiled for {required:?}"
            )));
        }
        let grid = self.checked_grid(block)?;
        let room = device.max_shared_per_block.saturating_sub(info.static_shared);
        let shared = u32::try_from(self.shared).ok().filter(|shared| *shared <= room);
        let too_much = || {
            Error::input(format!(
                "it asks for {} bytes of dynamic shared memory, but a block has room for {room}",
                self.shared
            ))
        };
        Ok((grid, block, shared.ok_or_else(too_much)?))
    }

    /// Axes that vary are checked for every pass before a run.
    fn checked_grid(&self, block: [u32; 3]) -> Result<Grid> {
        let (mut fixed, mut axes) = ([1; 3], [1; 3].map(Expr::int));
        for (axis, size) in self.size.iter().enumerate() {
            let each = if self.size_is_threads { i128::from(block[axis]) } else { 1 };
            axes[axis] = if let Some(number) = size.constant() {
                let not_whole =
                    || Error::input(format!("a launch's extents are whole numbers, not {number}"));
                let whole = number.as_whole().ok_or_else(not_whole)?;
                fixed[axis] = if whole > 0 { (whole - 1) / each + 1 } else { whole };
                Expr::int(fixed[axis])
            } else {
                size.clone()
                    .binary(Operator::Add, Expr::int(each - 1))
                    .binary(Operator::Divide, Expr::int(each))
            };
        }
        let fixed = within(fixed, DeviceProfile::MAX_GRID, "grid", "blocks")?;
        let varies = axes.iter().any(|axis| axis.constant().is_none());
        Ok(if varies { Grid::Varying(Box::new(axes)) } else { Grid::Fixed(fixed) })
    }
}

fn within(extents: [i128; 3], limits: [u32; 3], what: &str, unit: &str) -> Result<[u32; 3]> {
    match (0..3).find(|axis| !(1..=limits[*axis].into()).contains(&extents[*axis])) {
        Some(axis) => Err(Error::input(format!(
            "the {what} has {} {unit} along {}, but it must have from 1 to {}",
            extents[axis],
            ["x", "y", "z"][axis],
            limits[axis]
        ))),
        None => Ok(extents.map(|extent| extent as u32)),
    }
}
