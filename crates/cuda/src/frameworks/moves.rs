//! One kernel that does many copies. A launch of it costs what one of the driver's copies does.

use std::sync::Arc;

use graphlaunch_runtime::backend::{Function, Image, Launch, Module as _, Result, Task, Work};

use crate::context::Context;
use crate::module::Module;

/// The moves that one launch holds.
pub(super) const MOST_MOVES: usize = 32;
const THREADS: u32 = 256;
/// Enough to keep the memory of the largest GPU busy. Each thread loops over what is left.
const MOST_BLOCKS: u64 = 2048;
const VECTOR_BYTES: u64 = 16;

/// Row `y` of the grid does move `y`: in vectors if both sides are aligned, and what remains in bytes.
const KERNEL: &str = "
.version 8.3
.target sm_50
.address_size 64
.visible .entry graphlaunch_move(.param .align 8 .b8 moves[768])
{
    .reg .pred %skip;
    .reg .b16 %byte;
    .reg .b32 %row, %block, %blocks, %thread, %threads;
    .reg .b64 %move, %to, %from, %bytes, %first, %stride, %whole, %at, %source, %target, %low, %high;
    mov.u32 %row, %ctaid.y;
    mov.u64 %move, moves;
    mad.wide.u32 %move, %row, 24, %move;
    ld.param.u64 %to, [%move];
    ld.param.u64 %from, [%move+8];
    ld.param.u64 %bytes, [%move+16];
    mov.u32 %block, %ctaid.x;
    mov.u32 %blocks, %nctaid.x;
    mov.u32 %thread, %tid.x;
    mov.u32 %threads, %ntid.x;
    mad.lo.u32 %thread, %block, %threads, %thread;
    cvt.u64.u32 %first, %thread;
    mul.wide.u32 %stride, %blocks, %threads;
    setp.ne.u64 %skip, %bytes, 0;
    @%skip bra COPY;
    setp.eq.u64 %skip, %to, 0;
    setp.ne.or.u64 %skip, %first, 0, %skip;
    @!%skip st.global.u64 [%to], %from;
    ret;
COPY:
    or.b64 %at, %to, %from;
    and.b64 %at, %at, 15;
    setp.ne.u64 %skip, %at, 0;
    and.b64 %whole, %bytes, -16;
    selp.b64 %whole, 0, %whole, %skip;
    shl.b64 %at, %first, 4;
VECTORS:
    setp.ge.u64 %skip, %at, %whole;
    @%skip bra REST;
    add.u64 %source, %from, %at;
    add.u64 %target, %to, %at;
    ld.global.v2.u64 {%low, %high}, [%source];
    st.global.v2.u64 [%target], {%low, %high};
    mad.lo.u64 %at, %stride, 16, %at;
    bra VECTORS;
REST:
    add.u64 %at, %whole, %first;
BYTES:
    setp.ge.u64 %skip, %at, %bytes;
    @%skip ret;
    add.u64 %source, %from, %at;
    add.u64 %target, %to, %at;
    ld.global.u8 %byte, [%source];
    st.global.u8 [%target], %byte;
    add.u64 %at, %at, %stride;
    bra BYTES;
}
";

/// A copy or a store on the device. Those of one list run at once, so none may write what another touches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Move {
    to: u64,
    /// An address, or the word itself if `bytes` is 0.
    from: u64,
    bytes: u64,
}

impl Move {
    /// A copy, unless it is empty.
    pub fn copy(to: u64, from: u64, bytes: u64) -> Option<Self> {
        (bytes > 0).then_some(Self { to, from, bytes })
    }

    /// The stores that put `words` at `to`, which is a multiple of 8.
    pub fn stores(to: u64, words: &[[u8; 8]]) -> impl Iterator<Item = Self> {
        let store = |(to, word): (u64, &[u8; 8])| Self { to, from: u64::from_le_bytes(*word), bytes: 0 };
        (to..).step_by(8).zip(words).map(store)
    }
}

/// The loaded kernel.
#[derive(Clone)]
pub(super) struct Mover {
    function: Arc<dyn Function>,
    label: Arc<str>,
}

impl Mover {
    pub fn load(context: Arc<Context>) -> Result<Self> {
        let module = Arc::new(Module::load(context, "the kernel for copies", Image::Ptx(KERNEL))?);
        Ok(Self { function: module.function("graphlaunch_move")?, label: "the copies of a replay".into() })
    }

    /// The launch that does at most [`MOST_MOVES`] of them.
    pub fn task(&self, moves: &[Move]) -> Task {
        let mut arguments = Vec::with_capacity(MOST_MOVES * size_of::<Move>());
        for one in moves {
            [one.to, one.from, one.bytes].iter().for_each(|word| arguments.extend(word.to_le_bytes()));
        }
        arguments.resize(MOST_MOVES * size_of::<Move>(), 0);
        let longest = moves.iter().map(|one| one.bytes).max().unwrap_or(0);
        let blocks = longest.div_ceil(u64::from(THREADS) * VECTOR_BYTES).clamp(1, MOST_BLOCKS);
        let grid = [blocks as u32, moves.len().max(1) as u32, 1];
        let launch = Launch::new(self.function.clone(), grid, [THREADS, 1, 1], arguments);
        Task::new(Work::Launch(launch), self.label.clone())
    }
}
