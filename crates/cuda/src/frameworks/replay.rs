//! Reading and replaying a framework's captures. Any thread may do so, even one that has no current context yet.

use std::ptr::null_mut;
use std::sync::Arc;

use graphlaunch_ir::captured::Work;
use graphlaunch_runtime::backend::{Result, Stream as _};

use super::moves::{MOST_MOVES, Move, Mover};
use crate::chooser::Chooser;
use crate::context::Context;
use crate::driver::driver;
use crate::graph::Executable;
use crate::stream::Stream;
use crate::{capture, reader};

/// A GPU's primary context, which the frameworks use too.
#[derive(Clone)]
pub struct Primary {
    pub(super) context: Arc<Context>,
    pub(super) chooser: Arc<Chooser>,
    pub(super) mover: Mover,
}

/// What tells one node of a capture from another.
#[derive(Debug, PartialEq, Eq)]
pub struct Node {
    /// The kernel's symbol, or the kind of node.
    pub name: String,
    /// All else that is no address: a launch's grid, a copy's extents.
    pub shape: String,
    /// The bytes of each argument, or the addresses of a copy or a fill.
    pub arguments: Vec<Vec<u8>>,
    /// False for a copy to or from ordinary host memory, which may be gone by the time of a replay.
    pub is_repeatable: bool,
}

impl From<&Work> for Node {
    fn from(work: &Work) -> Self {
        let (mut name, mut arguments) = (work.kind().to_string(), Vec::new());
        let shape = match work {
            Work::Launch(launch) => {
                name.clone_from(&launch.kernel.symbol);
                let params = launch.kernel.params.iter();
                arguments.extend(params.map(|param| launch.arguments[param.clone()].to_vec()));
                format!("{:?}", (launch.kernel.function, launch.grid, launch.block, launch.shared))
            }
            Work::Copy { copy, .. } => {
                arguments
                    .extend([copy.from.address, copy.to.address].map(|side| side.to_le_bytes().to_vec()));
                format!("{:?}", (copy.extent, [&copy.from, &copy.to].map(|side| (side.pitch, side.rows))))
            }
            Work::Fill(fill) => {
                arguments.push(fill.to.to_le_bytes().to_vec());
                format!("{:?}", (fill.extent, fill.pitch, fill.width, fill.value))
            }
            Work::Child(child) => format!("{:?}", child.work().map(Self::from).collect::<Vec<_>>()),
            Work::Opaque(_, numbers) => format!("{numbers:?}"),
            Work::Join | Work::Allocate(_) | Work::Free(_) => String::new(),
        };
        Self { name, shape, arguments, is_repeatable: !work.uses_pageable_memory() }
    }
}

impl Primary {
    /// That of the GPU with this number.
    pub fn new(ordinal: i32) -> Result<Self> {
        let (driver, mut device) = (driver()?, 0);
        // SAFETY: the pointer is to a local.
        driver.check(unsafe { (driver.api.cuDeviceGet)(&mut device, ordinal) }, "open the GPU")?;
        let context = Arc::new(Context::retain(driver, device)?);
        Ok(Self { mover: Mover::load(context.clone())?, chooser: Arc::default(), context })
    }

    pub(super) fn stream(&self, handle: usize) -> Stream {
        Stream::borrowed(self.context.clone(), self.chooser.clone(), handle as _, None)
    }

    /// The number of nodes in the capture that is open on `stream`.
    ///
    /// # Safety
    /// The stream must be alive.
    pub unsafe fn captured_so_far(&self, stream: usize) -> Result<usize> {
        let ((graph, _), mut count) = (capture::position(&self.context, stream as _)?, 0);
        // SAFETY: an open capture's graph is alive, and a null list asks for the count alone.
        self.context.call("count a capture's nodes", |api| unsafe {
            (api.cuGraphGetNodes)(graph, null_mut(), &mut count)
        })?;
        Ok(count)
    }

    /// The nodes of a captured `CUgraph`, in the order in which they were queued.
    ///
    /// # Safety
    /// The graph must be alive.
    pub unsafe fn read(&self, graph: usize) -> Result<Vec<Node>> {
        Ok(reader::read(&self.context, graph as _)?.work().map(Node::from).collect())
    }

    /// Makes a `CUgraph` ready to launch.
    ///
    /// # Safety
    /// The graph must be alive.
    pub unsafe fn instantiate(&self, graph: usize) -> Result<Replayable> {
        // SAFETY: the caller vouches for the graph.
        unsafe { Executable::of_raw(self.context.clone(), graph as _) }.map(Replayable)
    }

    /// Queues the moves on `stream`.
    ///
    /// # Safety
    /// The stream must be alive, and all that they touch must stay allocated for as long as they can run.
    pub unsafe fn queue_moves(&self, moves: &[Move], stream: usize) -> Result<()> {
        // SAFETY: the caller vouches for the stream and the memory.
        moves
            .chunks(MOST_MOVES)
            .try_for_each(|some| unsafe { self.stream(stream).submit(&self.mover.task(some)) })
    }

    /// Queues a copy from the host.
    ///
    /// # Safety
    /// The stream and the range must be alive. `bytes` must be ordinary memory, which the driver has read when it returns.
    pub unsafe fn upload(&self, to: u64, bytes: &[u8], stream: usize) -> Result<()> {
        // SAFETY: the caller vouches for the stream and both ranges.
        self.context.call("write the GPU's memory", |api| unsafe {
            (api.cuMemcpyAsync)(to, bytes.as_ptr() as u64, bytes.len(), stream as _)
        })
    }

    /// Reads `bytes` behind the work on `stream`.
    ///
    /// # Safety
    /// The stream and the range must be alive.
    pub unsafe fn download(&self, from: u64, bytes: usize, stream: usize) -> Result<Vec<u8>> {
        let mut read = vec![0; bytes];
        // SAFETY: the caller vouches for the source, and a copy to ordinary memory has ended when it returns.
        self.context.call("read the GPU's memory", |api| unsafe {
            (api.cuMemcpyAsync)(read.as_mut_ptr() as u64, from, bytes, stream as _)
        })?;
        Ok(read)
    }
}

/// A framework's graph, instantiated.
pub struct Replayable(Executable);

impl Replayable {
    /// Queues the graph's work.
    ///
    /// # Safety
    /// The stream must be alive, and so must all that the work uses until it has run.
    pub unsafe fn launch(&mut self, stream: usize) -> Result<()> {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.0.launch(stream as _) }
    }
}
