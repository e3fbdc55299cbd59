//! The manifest's types for captured steps. `docs/export.md` describes them.

#![allow(missing_docs, reason = "docs/export.md describes each field")]

use std::collections::BTreeMap;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::container::{Blob, Piece};
use crate::manifest::{Bytes, Text, View, is_default};

/// What all the captured steps of an archive share.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Captures {
    pub architecture: u32,
    /// Libraries size their grids by this.
    pub multiprocessors: u32,
    pub cubins: Vec<Blob>,
    pub kernels: Vec<Kernel>,
    pub variables: Vec<Variable>,
    /// The parts of the private memory that exist.
    pub areas: Vec<Span>,
    /// The parts of those that have a value before a run.
    pub data: Vec<Data>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kernel {
    pub cubin: usize,
    pub symbol: Text,
    pub settings: BTreeMap<i32, i32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variable {
    pub cubin: usize,
    pub symbol: Text,
    pub bytes: u64,
    pub value: Contents,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Contents {
    /// What loading the cubin gives it.
    Initial,
    Pieces(Vec<Piece>),
    Address(Place),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Span {
    pub start: u64,
    pub bytes: u64,
}

impl Span {
    pub fn range(self) -> Range<u64> {
        self.start..self.start.saturating_add(self.bytes)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    pub at: Span,
    pub pieces: Vec<Piece>,
    /// Whether no run changes it, so that a reset can leave it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub constant: bool,
}

/// One captured step.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Captured {
    pub operands: Vec<Operand>,
    /// Whether it may touch any memory at all.
    pub unknown: bool,
    pub nodes: Vec<Node>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Operand {
    pub view: View,
    pub writes: bool,
    /// Libraries choose kernels by how an address is aligned.
    pub alignment: u64,
}

/// An address, as an offset in something that loading gives an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Operand(usize, u64),
    Variable(usize, u64),
    Memory(u64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Node {
    pub work: Work,
    /// Each edge's earlier node, port and type.
    pub after: Vec<(usize, u8, u8)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Work {
    Launch(Launch),
    Copy { from: Pitched, to: Pitched, extent: [u64; 3] },
    Fill { to: Place, pitch: u64, value: u32, width: u32, extent: [u64; 2] },
    Empty,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pitched {
    pub at: Place,
    pub pitch: u64,
    pub rows: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launch {
    pub kernel: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    /// With zeros where the pointers go.
    pub arguments: Bytes,
    pub pointers: Vec<(usize, Place)>,
    /// The words of each, without the zeros at the end.
    pub attributes: BTreeMap<i32, Vec<u32>>,
    /// Where the access policy window starts, and the other words of that attribute.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub window: Option<(Place, [u32; 5])>,
}

impl Work {
    pub fn places(&self) -> Vec<&Place> {
        match self {
            Self::Launch(Launch { pointers, window, .. }) => pointers
                .iter()
                .map(|(_, place)| place)
                .chain(window.as_ref().map(|(place, _)| place))
                .collect(),
            Self::Copy { from, to, .. } => vec![&from.at, &to.at],
            Self::Fill { to, .. } => vec![to],
            Self::Empty => Vec::new(),
        }
    }

    pub fn places_mut(&mut self) -> Vec<&mut Place> {
        match self {
            Self::Launch(Launch { pointers, window, .. }) => pointers
                .iter_mut()
                .map(|(_, place)| place)
                .chain(window.as_mut().map(|(place, _)| place))
                .collect(),
            Self::Copy { from, to, .. } => vec![&mut from.at, &mut to.at],
            Self::Fill { to, .. } => vec![to],
            Self::Empty => Vec::new(),
        }
    }
}
