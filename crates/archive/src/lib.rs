//! The `.glaunch` format: a graph with its code and its data, as one file.
//!
//! This crate reads, writes and verifies the format. It knows no device, graph or plan: `graphlaunch` turns a
//! graph into these types, and records one from them.
//!
//! | Module | Its job |
//! |---|---|
//! | [`container`] | the zip file, and its checksums |
//! | [`manifest`], `spellings`, [`value`] | the stored types |
//! | `verify`, `reach` | every check that needs no device. Opening a file and finishing one both run them |
//! | [`entries`] | which graph a call runs |
//! | [`summary`] | what an archive holds, in words |
//! | [`captured`] | the same for captured steps, and the relocation of their addresses |

pub mod captured;
pub mod container;
pub mod entries;
pub mod manifest;
mod reach;
mod spellings;
pub mod summary;
pub mod value;
mod verify;

/// Why an archive cannot be read or written. The messages call the file "it", so callers put its name first.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The file, or what was to be saved in it, breaks a rule of the format.
    #[error("{0}")]
    Invalid(String),
    /// The output failed.
    #[error("cannot write it: {0}")]
    Unwritable(String),
}

impl Error {
    fn invalid(message: impl Into<String>) -> Self {
        Self::Invalid(message.into())
    }
}

/// The result of reading or writing an archive.
pub type Result<T, E = Error> = std::result::Result<T, E>;
