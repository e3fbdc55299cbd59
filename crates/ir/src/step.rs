//! One step of a graph.

use std::borrow::Cow;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use crate::{BlockId, BufferId, Expr, KernelId, Program, ScalarType, Var};

/// An operation and the place where the user wrote it.
#[derive(Clone, Debug)]
pub struct Step {
    /// What it does.
    pub op: Op,
    /// Where it was written.
    pub site: Site,
}

/// A line of the user's source or plan.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    /// The file.
    pub file: Arc<Cow<'static, str>>,
    /// The line, from 1.
    pub line: u32,
}

impl Site {
    /// A line of `file`.
    pub fn new(file: impl Into<Cow<'static, str>>, line: u32) -> Self {
        Self { file: Arc::new(file.into()), line }
    }

    /// The line that called into the library.
    #[track_caller]
    pub fn caller() -> Self {
        let location = Location::caller();
        Self::new(location.file(), location.line())
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// The operations.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub enum Op {
    /// Runs a kernel.
    Launch(Box<Launch>),
    /// Copies between slices of one type and length that do not overlap.
    Copy { from: Slice, to: Slice },
    /// Sets every element of a slice.
    Fill { value: Expr, to: Slice },
    /// Exchanges the contents of two whole buffers.
    Swap(BufferId, BufferId),
    /// Runs a nested graph.
    Call(BlockId),
    /// Runs a block several times.
    Repeat(Repeat),
}

/// A loop.
#[derive(Clone, Debug)]
pub struct Repeat {
    /// The number of passes.
    pub count: Expr,
    /// The pass number, from 0.
    pub index: Var,
    /// One pass.
    pub body: BlockId,
}

/// Consecutive elements of a buffer. An expression that could leave the buffer checks its bounds.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    /// The buffer.
    pub buffer: BufferId,
    /// The first element.
    pub start: Expr,
    /// The number of elements.
    pub len: Expr,
}

impl Slice {
    /// All of a buffer.
    pub fn whole(program: &Program, buffer: BufferId) -> Self {
        Self { buffer, start: Expr::int(0), len: Expr::int(program[buffer].elements()) }
    }

    /// The bytes of its buffer that it may cover: all of them if it moves.
    pub fn hull(&self, program: &Program) -> std::ops::Range<u64> {
        let buffer = &program[self.buffer];
        let size = buffer.ty.size() as u64;
        match (self.start.count(), self.len.count()) {
            (Some(start), Some(len)) => start * size..(start + len) * size,
            _ => 0..buffer.bytes() as u64,
        }
    }
}

/// What a step may do to some memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// It may read.
    pub reads: bool,
    /// It may write.
    pub writes: bool,
}

#[allow(missing_docs)]
impl Access {
    pub const NONE: Self = Self { reads: false, writes: false };
    pub const READ: Self = Self { reads: true, writes: false };
    pub const WRITE: Self = Self { reads: false, writes: true };
    pub const READ_WRITE: Self = Self { reads: true, writes: true };
}

/// A kernel launch, with its effects.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The kernel.
    pub callee: Callee,
    /// Blocks, x first.
    pub grid: [u32; 3],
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
    /// The module variables that the kernel reaches by name.
    pub variables: Vec<(Slice, Access)>,
    /// Whether it calls `printf`, whose output keeps its order.
    pub prints: bool,
    /// Why it may touch any memory at all, if it may.
    pub unknown: Option<Arc<str>>,
}

/// Whose kernel a launch runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Callee {
    /// The user's.
    Kernel(KernelId),
    /// Our own, over words of this many bytes.
    Builtin(Builtin, u8),
}

/// The kernels that move data. Each takes three 8-byte parameters, the last a count of words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Builtin {
    /// `(to, from, count)`.
    Copy,
    /// `(to, value, count)`.
    Fill,
    /// `(one, other, count)`.
    Exchange,
}

/// A buffer's address among a launch's parameters.
#[derive(Clone, Debug)]
pub struct Pointer {
    /// Where in [`Launch::bytes`] it goes.
    pub offset: usize,
    /// The memory.
    pub slice: Slice,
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

impl Op {
    /// Calls `visit` on each slice that the operation itself names.
    pub fn each_slice<'a>(&'a self, mut visit: impl FnMut(&'a Slice, Access)) {
        match self {
            Self::Launch(launch) => {
                launch.pointers.iter().for_each(|pointer| visit(&pointer.slice, pointer.access));
                launch.variables.iter().for_each(|(slice, access)| visit(slice, *access));
            }
            Self::Copy { from, to } => {
                visit(from, Access::READ);
                visit(to, Access::WRITE);
            }
            Self::Fill { to, .. } => visit(to, Access::WRITE),
            Self::Swap(..) | Self::Call(_) | Self::Repeat(_) => {}
        }
    }

    fn each_slice_mut(&mut self, mut visit: impl FnMut(&mut Slice)) {
        match self {
            Self::Launch(launch) => {
                launch.pointers.iter_mut().for_each(|pointer| visit(&mut pointer.slice));
                launch.variables.iter_mut().for_each(|(slice, _)| visit(slice));
            }
            Self::Copy { from, to } => {
                visit(from);
                visit(to);
            }
            Self::Fill { to, .. } => visit(to),
            Self::Swap(..) | Self::Call(_) | Self::Repeat(_) => {}
        }
    }

    /// Calls `visit` on each expression of the operation itself.
    pub fn each_expr(&self, mut visit: impl FnMut(&Expr)) {
        self.each_slice(|slice, _| {
            visit(&slice.start);
            visit(&slice.len);
        });
        match self {
            Self::Launch(launch) => launch.scalars.iter().for_each(|scalar| visit(&scalar.value)),
            Self::Fill { value, .. } => visit(value),
            Self::Repeat(repeat) => visit(&repeat.count),
            Self::Copy { .. } | Self::Swap(..) | Self::Call(_) => {}
        }
    }

    /// Whether the operation itself depends on `var`.
    pub fn uses(&self, var: Var) -> bool {
        let mut found = false;
        self.each_expr(|expr| expr.each_var(&mut |used| found |= used == var));
        found
    }

    /// Replaces `var` by `with` in the operation itself.
    pub fn substitute(&mut self, var: Var, with: &Expr) {
        let replace = |expr: &mut Expr| {
            if expr.constant().is_none() {
                *expr = expr.substitute(var, with);
            }
        };
        self.each_slice_mut(|slice| {
            replace(&mut slice.start);
            replace(&mut slice.len);
        });
        match self {
            Self::Launch(launch) => launch.scalars.iter_mut().for_each(|scalar| replace(&mut scalar.value)),
            Self::Fill { value, .. } => replace(value),
            Self::Repeat(repeat) => replace(&mut repeat.count),
            Self::Copy { .. } | Self::Swap(..) | Self::Call(_) => {}
        }
    }

    /// Replaces each buffer that the operation itself names.
    pub fn rename(&mut self, mut rename: impl FnMut(BufferId) -> BufferId) {
        self.each_slice_mut(|slice| slice.buffer = rename(slice.buffer));
        if let Self::Swap(one, other) = self {
            (*one, *other) = (rename(*one), rename(*other));
        }
    }

    /// The blocks that the operation runs.
    pub fn blocks(&self) -> &[BlockId] {
        match self {
            Self::Call(body) | Self::Repeat(Repeat { body, .. }) => std::slice::from_ref(body),
            _ => &[],
        }
    }

    /// The blocks that the operation runs, to renumber them.
    pub fn blocks_mut(&mut self) -> &mut [BlockId] {
        match self {
            Self::Call(body) | Self::Repeat(Repeat { body, .. }) => std::slice::from_mut(body),
            _ => &mut [],
        }
    }

    /// Why the operation may touch any memory at all, if it may.
    pub fn unknown_effects(&self) -> Option<&Arc<str>> {
        if let Self::Launch(launch) = self { launch.unknown.as_ref() } else { None }
    }
}
