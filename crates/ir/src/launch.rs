//! A kernel launch.

use std::sync::Arc;

use crate::{Access, Attributes, BorrowedId, Expr, KernelId, Location, Number, ScalarType, Slice, Var};

/// A kernel launch, with its effects.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The kernel.
    pub callee: Callee,
    /// The blocks.
    pub grid: Grid,
    /// Threads a block, x first.
    pub block: [u32; 3],
    /// The bytes of dynamic shared memory.
    pub shared: u32,
    /// The packed parameters, with gaps where `pointers` and `scalars` go.
    pub bytes: Vec<u8>,
    /// The buffer addresses among the parameters.
    pub pointers: Vec<Pointer>,
    /// The numbers among the parameters that are not constant.
    pub scalars: Vec<Scalar>,
    /// What else the kernel may touch: module variables by name, and memory around the slices of `pointers`.
    pub also_touches: Vec<(Slice, Access)>,
    /// A 32-bit word in memory. While it is zero, the kernel does nothing.
    pub guard: Option<Slice>,
    /// Its attributes.
    pub attributes: Attributes,
    /// Where its access policy window starts, if that is in a buffer.
    pub window: Option<Box<Location>>,
    /// Whether it calls `printf`, whose output keeps its order.
    pub prints: bool,
    /// Why it may touch any memory at all, if it may.
    pub unknown: Option<Arc<str>>,
    /// Whether it may keep an address, follow a kept one, or depend on the distance between two buffers, although
    /// its effects are known.
    pub sees_addresses: bool,
    /// Whether the user stated its effects.
    pub is_stated: bool,
}

impl Launch {
    /// A launch that touches nothing so far.
    pub fn new(callee: Callee, grid: impl Into<Grid>, block: [u32; 3], bytes: Vec<u8>) -> Self {
        let (pointers, scalars, also_touches) = Default::default();
        Self {
            callee,
            grid: grid.into(),
            block,
            shared: 0,
            bytes,
            pointers,
            scalars,
            also_touches,
            guard: None,
            attributes: Attributes::default(),
            window: None,
            prints: false,
            unknown: None,
            sees_addresses: false,
            is_stated: false,
        }
    }
}

/// Whose kernel a launch runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    /// The user's, which graphlaunch loaded.
    Kernel(KernelId),
    /// Someone else's, known only by its handle.
    Borrowed(BorrowedId),
    /// Our own, over words of this many bytes.
    Builtin(Builtin, u8),
}

/// Our own kernels. Every parameter has 8 bytes, and a guard's address follows those listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// `(to, from, count)`.
    Copy,
    /// `(to, value, count)`.
    Fill,
    /// `(one, other, count)`.
    Exchange,
    /// `(state, flag, most, while_set, every, period, report)`: starts a loop that has a flag.
    Begin,
    /// The same parameters: counts a pass of that loop, and tests its flag.
    Test,
}

/// A buffer's address among a launch's parameters.
#[derive(Clone, Debug)]
pub struct Pointer {
    /// Where in [`Launch::bytes`] it goes.
    pub offset: usize,
    /// What it points to.
    pub to: Location,
    /// What the kernel may do through it.
    pub access: Access,
}

/// A changing number among a launch's parameters.
#[derive(Clone, Debug)]
pub struct Scalar {
    /// Where in [`Launch::bytes`] it goes.
    pub offset: usize,
    /// The parameter's type.
    pub ty: ScalarType,
    /// The value.
    pub value: Expr,
}

/// The blocks of a launch, x first.
#[derive(Clone, Debug, PartialEq)]
pub enum Grid {
    /// The same on every pass and run.
    Fixed([u32; 3]),
    /// Depends on indices or parameters, and is patched like an argument.
    Varying(Box<[Expr; 3]>),
}

impl From<[u32; 3]> for Grid {
    fn from(blocks: [u32; 3]) -> Self {
        Self::Fixed(blocks)
    }
}

impl Grid {
    /// The most blocks along each axis, on every supported device.
    pub const MAX: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];

    /// The blocks, given the values of the variables.
    #[inline]
    pub fn eval(&self, value_of: &impl Fn(Var) -> Option<Number>) -> Result<[u32; 3], String> {
        let axes = match self {
            Self::Fixed(blocks) => return Ok(*blocks),
            Self::Varying(axes) => axes,
        };
        let mut blocks = [0; 3];
        for (axis, most) in Self::MAX.into_iter().enumerate() {
            let count = axes[axis].eval_count(value_of).map_err(|cause| match axes[axis].eval(value_of) {
                Ok(count) => format!(
                    "the grid has {count} blocks along {}, but must have a whole number from 1 to {most}",
                    ["x", "y", "z"][axis]
                ),
                Err(_) => format!("in the grid, {cause}"),
            })?;
            blocks[axis] =
                u32::try_from(count).ok().filter(|count| (1..=most).contains(count)).ok_or_else(|| {
                    format!(
                        "the grid has {count} blocks along {}, but must have from 1 to {most}",
                        ["x", "y", "z"][axis]
                    )
                })?;
        }
        Ok(blocks)
    }

    /// The expressions that it depends on.
    pub fn exprs(&self) -> &[Expr] {
        if let Self::Varying(axes) = self { &axes[..] } else { &[] }
    }

    pub(crate) fn exprs_mut(&mut self) -> &mut [Expr] {
        if let Self::Varying(axes) = self { &mut axes[..] } else { &mut [] }
    }
}
