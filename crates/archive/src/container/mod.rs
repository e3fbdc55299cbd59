//! The zip file: a manifest, and code and data under their hashes.
//!
//! The zip compresses nothing, so data goes from the page cache to the device. Only version 2's cubins are packed.

mod packing;
mod read;
mod write;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use self::read::{Container, Medium, is_archive};
pub use self::write::Writer;

/// The first bytes of a zip file that has an entry.
const MAGIC: &[u8] = b"PK\x03\x04";
const MANIFEST: &str = "manifest.json";

const MAX_ENTRIES: usize = 1 << 20;
const MAX_MANIFEST: u64 = 256 << 20;

/// The BLAKE3 hash of an entry, which is both its name and its checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Blob([u8; 32]);

/// What an entry holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Kind {
    Data,
    Code(CodeKind),
    /// Its hash is that of the packed bytes.
    PackedCubin,
}

/// The forms of a module's code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CodeKind {
    /// Text, which the driver assembles.
    Ptx,
    /// Machine code for one architecture.
    Cubin,
}

/// Some consecutive bytes of a block of memory.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Piece {
    /// Where they start in the block.
    pub offset: u64,
    /// The entry that holds them.
    pub data: Blob,
}

impl Blob {
    fn of(bytes: &[u8]) -> Self {
        Self(blake3::hash(bytes).into())
    }

    fn parse(text: &str) -> Option<Self> {
        blake3::Hash::from_hex(text).ok().map(|hash| Self(hash.into()))
    }
}

impl fmt::Display for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        blake3::Hash::from(self.0).fmt(f)
    }
}

impl From<Blob> for String {
    fn from(blob: Blob) -> Self {
        blob.to_string()
    }
}

impl TryFrom<String> for Blob {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("a hash has 64 hexadecimal digits")
    }
}

impl Kind {
    const ALL: [Self; 4] =
        [Self::Data, Self::Code(CodeKind::Ptx), Self::Code(CodeKind::Cubin), Self::PackedCubin];

    /// What stands before and after the hash in an entry's name.
    fn affixes(self) -> (&'static str, &'static str) {
        match self {
            Self::Data => ("data/", ""),
            Self::Code(CodeKind::Ptx) => ("code/", ".ptx"),
            Self::Code(CodeKind::Cubin) => ("code/", ".cubin"),
            Self::PackedCubin => ("code/", ".cubin.lz4"),
        }
    }

    /// What may be stored in the place of this kind.
    fn packed(self) -> Option<Self> {
        (self == Self::Code(CodeKind::Cubin)).then_some(Self::PackedCubin)
    }

    fn entry_name(self, blob: &Blob) -> String {
        let (folder, ending) = self.affixes();
        format!("{folder}{blob}{ending}")
    }

    fn of_entry(name: &str) -> Option<(Self, Blob)> {
        Self::ALL.into_iter().find_map(|kind| {
            let (folder, ending) = kind.affixes();
            Some((kind, Blob::parse(name.strip_prefix(folder)?.strip_suffix(ending)?)?))
        })
    }

    /// An entry is held whole while it is checked.
    fn max_bytes(self) -> u64 {
        if self == Self::Data { 64 << 20 } else { 1 << 30 }
    }
}
