//! Random programs with aliasing views, kernels that leave their views or keep addresses, changing grids, swaps,
//! temporaries, nested loops and flags. `generator` makes them, `model` says what they mean, and `bench` runs them.

mod bench;
mod generator;
mod model;

use graphlaunch::Options;

pub use self::bench::Bench;

const BUFFERS: usize = 6;
const TEMPORARIES: usize = 3;
const FLAGS: usize = 3;
const LEN: usize = 48;
const SMALL_BLOCK: usize = 4;
/// The last buffer is pinned, so that it cannot be renamed.
const PINNED: usize = BUFFERS - 1;

/// `len` elements of a buffer from `start`, plus the innermost pass modulo 3 if it `moves`.
#[derive(Clone, Copy, Debug)]
struct Window {
    buffer: usize,
    start: usize,
    len: usize,
    moves: bool,
}

/// A number, plus the indices of all enclosing loops if it `varies`.
#[derive(Clone, Copy, Debug)]
struct Salt {
    base: u32,
    varies: bool,
}

#[derive(Clone, Debug)]
enum Step {
    Mix(Window, Window, Window, Salt),
    Bump(Window, Salt),
    /// The same with one to three blocks, by the innermost pass. Cells beyond them keep their values.
    BumpSome(Window, Salt),
    InStruct(Window, Window, Salt),
    ByStoredPointer(usize, Salt),
    /// The kernel is given the first window without its two ends, and reads all of it.
    WithGhosts(Window, Window, Salt),
    /// The kernel is given one cell, and writes anywhere in its buffer.
    Scatter(Window, Salt),
    /// A kernel with stated effects stores the buffer's address, and another follows that.
    ByKeptAddress(usize, Salt),
    /// The kernel changes the window's first cell only if two buffers are at their own addresses.
    ByDistance(usize, usize, Window, Salt),
    Absorb(Window, Salt),
    Emit(Window, Salt),
    SetTable(Window),
    Copy(Window, Window),
    Fill(Window, Salt),
    Swap(usize, usize),
    Nested(Vec<Step>),
    Repeat(u32, Vec<Step>),
    /// At most this many passes, each ending with a new draw of the flag.
    Flagged {
        most: u32,
        while_set: bool,
        every: u32,
        draw: Draw,
        steps: Vec<Step>,
    },
    /// A draw, then an `if` of one or two cases, or a `switch` of three.
    Choose(Draw, Vec<Vec<Step>>),
    /// Copies a buffer into a temporary, runs steps, then stirs the temporary and copies it to a buffer.
    Through {
        from: usize,
        temporary: usize,
        steps: Vec<Step>,
        to: usize,
    },
    ReadBack(Window),
    /// Host code that adds 1, in a callback if the buffer is pinned.
    Host(Window),
}

/// Sets one of the flags from a cell.
#[derive(Clone, Copy, Debug)]
struct Draw {
    flag: usize,
    from: Window,
    salt: Salt,
}

#[derive(Debug)]
pub struct Program {
    steps: Vec<Step>,
    pub options: Options,
}

fn whole(buffer: usize) -> Window {
    Window { buffer, start: 0, len: LEN, moves: false }
}

/// The plain steps that [`Step::Through`] stands for.
fn through(from: usize, temporary: usize, steps: &[Step], to: usize) -> Vec<Step> {
    let after = [
        Step::Bump(whole(temporary), Salt { base: 1, varies: false }),
        Step::Copy(whole(temporary), whole(to)),
    ];
    [&[Step::Copy(whole(from), whole(temporary))], steps, &after].concat()
}

fn initial(buffer: usize) -> Vec<u32> {
    (0..LEN).map(|cell| (buffer * 1000 + cell) as u32).collect()
}
