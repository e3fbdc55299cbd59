//! Decides which of a program's launches go out as graphs. It is the pure half of `graphlaunch accelerate`: it
//! knows no driver, thread or clock.
//!
//! The launches of one stream pass through a [`Batcher`]. They fall into *stretches*, each ended by a *cut*: a call
//! that the queue must go out before. A stretch is divided into *chunks* by what it holds, so that repeated work is
//! divided alike each time. A chunk goes out as one *piece*, or as several if the timer or the start of a stretch
//! splits it. A [`Cache`] sends the pieces, and replays one as a graph once its kernels have been seen often enough, in
//! this order. A slow host only *posts* its pieces, and goes on while another thread sends them.
//!
//! | Module | Its job |
//! |---|---|
//! | `batcher` | the queue of one stream |
//! | `chunks` | where a chunk ends |
//! | `cache`, `savings` | when to build a graph, which one to patch, and which to drop |
//! | `habits` | when to stand aside, and how long chunks should be |
//! | [`chains`] | which launches can run side by side |
//! | [`calls`] | what each entry point of the driver means for the queue |
//! | [`waits`] | which waits `--skip-waits` may put off |
//! | [`tally`] | what is counted for the report |

mod batcher;
mod cache;
pub mod calls;
pub mod chains;
mod chunks;
mod habits;
mod hash;
mod savings;
pub mod tally;
#[cfg(test)]
mod tests;
pub mod waits;
mod work;

pub use batcher::{Batcher, Outlet, QUIET, Verdict};
pub use cache::{Cache, Device, Sent};
pub use habits::{Nanoseconds, batch_length};
pub use hash::{FastMap, hash_of};
pub use work::{Kind, Piece, Work, Works};

/// Where the source of this crate and of the one that it uses lies, for the build script that compiles the stand-in.
pub const FOLDERS: [(&str, &str); 2] =
    [("graphlaunch_model", graphlaunch_model::FOLDER), ("graphlaunch_batcher", env!("CARGO_MANIFEST_DIR"))];

/// The costs that decisions rest on. Only their ratios matter, and measuring them would launch kernels in the
/// user's process.
const COSTS: graphlaunch_model::LaunchCosts = graphlaunch_model::LaunchCosts::H100;
