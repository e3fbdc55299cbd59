//! The manifest, as docs/archive-format.md describes it.
//!
//! These types are a stored format. They share none with the IR, and a change to them is a new version.

#![allow(missing_docs, reason = "docs/archive-format.md describes each field")]

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::captured::stored::{Captured, Captures};
use super::container::{Blob, CodeKind, Piece};
pub use super::spellings::{Bytes, Text, Type};
use super::value::Value;
use crate::{Error, Result};

pub const FORMAT: &str = "glaunch";
/// The newest version, which a file has only if it has entries.
pub const VERSION: u64 = 2;
/// The version of a file with one graph.
pub const VERSION_WITHOUT_ENTRIES: u64 = 1;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub format: String,
    pub version: u64,
    pub writer: Text,
    pub parameters: Vec<Parameter>,
    pub names: Vec<Name>,
    pub buffers: Vec<Buffer>,
    pub memory: Vec<Memory>,
    pub modules: Vec<Module>,
    pub kernels: Vec<Kernel>,
    pub graphs: Vec<Vec<Step>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub main: Option<usize>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<Entry>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generated: Option<Generated>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub captures: Option<Captures>,
}

impl Manifest {
    pub(crate) fn parse(json: &[u8]) -> Result<Self> {
        /// What every version has.
        #[derive(Deserialize)]
        struct Head {
            format: Option<String>,
            version: Option<serde_json::Value>,
            writer: Option<Text>,
        }

        let invalid = |error: serde_json::Error| Self::invalid(Text::from(error.to_string()));
        let head: Head = serde_json::from_slice(json).map_err(invalid)?;
        if head.format.as_deref() != Some(FORMAT) {
            return Err(Error::invalid("not a graphlaunch archive: its manifest is of another format"));
        }
        if let Some(version) = head.version.and_then(|version| version.as_u64()).filter(|v| *v > VERSION) {
            let writer = head.writer.map(|writer| format!(" and was saved by {writer}")).unwrap_or_default();
            return Err(Error::invalid(format!(
                "it has format version {version}{writer}, but this release reads up to version {VERSION}; use a newer graphlaunch"
            )));
        }
        serde_json::from_slice(json).map_err(invalid)
    }

    pub fn invalid(cause: impl std::fmt::Display) -> Error {
        Error::invalid(format!("its manifest is invalid: {cause}"))
    }

    /// The paths that `save` steps write to, with `{}` for each number.
    pub fn saved_files(&self) -> BTreeSet<String> {
        self.steps()
            .filter_map(|step| if let Op::Save(save) = &step.op { Some(save.pattern()) } else { None })
            .collect()
    }

    /// Every step, in no set order.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.graphs.iter().flatten()
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Parameter {
    pub name: Text,
    pub value: Value,
}

/// A function of the file, with a graph for each set of shapes.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Entry {
    pub name: Text,
    pub variants: Vec<Variant>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Variant {
    pub graph: usize,
    pub names: Vec<Name>,
}

/// A buffer as its users know it.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Name {
    pub name: Text,
    pub buffer: usize,
    pub shape: Vec<usize>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub file_axes: Option<Vec<usize>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub input: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub output: bool,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Buffer {
    pub label: Text,
    #[serde(rename = "type")]
    pub ty: Type,
    pub shape: Vec<usize>,
    pub memory: usize,
    pub offset: u64,
}

/// A block of memory, which overlaps no other.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Memory {
    pub kind: MemoryKind,
    pub bytes: u64,
    pub contents: Vec<Piece>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum MemoryKind {
    Device,
    Pinned,
    Temporary,
    Variable { module: usize, symbol: Text },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Module {
    pub name: Text,
    pub images: Vec<Image>,
}

/// A module's code for one architecture.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Image {
    pub kind: CodeKind,
    pub architecture: u32,
    pub code: Blob,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Kernel {
    pub name: Text,
    pub module: usize,
    pub symbol: Text,
}

/// What lets formulas run without a compiler.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Generated {
    /// `main` again, with launches in place of its formulas.
    pub main: usize,
    pub modules: Vec<usize>,
    pub device: Text,
    pub multiprocessors: u32,
    pub shared_bytes: u32,
    /// The parameters' values that they were generated for, if those are not the first values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Value>,
    pub tilings: Vec<Tiling>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tiling {
    pub name: Text,
    pub timed: bool,
}

/// Consecutive elements of a buffer.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct View {
    pub buffer: usize,
    pub start: Value,
    pub length: Value,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub file: Text,
    pub line: u32,
    pub op: Op,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", deny_unknown_fields)]
pub enum Op {
    Launch(Box<Launch>),
    Copy { from: View, to: View },
    Fill { value: Value, to: View },
    Swap([usize; 2]),
    Call(usize),
    Repeat(Box<Repeat>),
    If { flag: View, then: usize, otherwise: Option<usize> },
    Switch { flag: View, cases: Vec<usize> },
    Formula(Box<Formula>),
    Print { view: View, label: Text },
    Save(Box<Save>),
    Captured(Box<Captured>),
}

impl Op {
    /// The graphs that it runs.
    pub fn bodies(&self) -> Vec<usize> {
        match self {
            Self::Call(body) => vec![*body],
            Self::Repeat(repeat) => vec![repeat.body],
            Self::If { then, otherwise, .. } => [*then].into_iter().chain(*otherwise).collect(),
            Self::Switch { cases, .. } => cases.clone(),
            Self::Launch(_)
            | Self::Copy { .. }
            | Self::Fill { .. }
            | Self::Swap(_)
            | Self::Formula(_)
            | Self::Print { .. }
            | Self::Save(_)
            | Self::Captured(_) => Vec::new(),
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Launch {
    pub kernel: usize,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    #[serde(default, skip_serializing_if = "is_default")]
    pub shared: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cooperative: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: Option<[u32; 3]>,
    pub arguments: Vec<Argument>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub effects: Option<Vec<Effect>>,
}

/// One parameter of a kernel. Its place among the others is the device's business.
#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Argument {
    pub bytes: Bytes,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pointers: Vec<Pointer>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub numbers: Vec<Number>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pointer {
    pub offset: usize,
    pub view: View,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Number {
    pub offset: usize,
    #[serde(rename = "type")]
    pub ty: Type,
    pub value: Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Effect {
    Read,
    Write,
    ReadWrite,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Repeat {
    pub count: Value,
    pub index: usize,
    pub body: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stop: Option<Stop>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Stop {
    pub test: Test,
    pub flag: View,
    pub every: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Test {
    Until,
    While,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Formula {
    pub kind: FormulaKind,
    pub text: String,
    pub with: Vec<(Text, Operand)>,
    pub to: Array,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FormulaKind {
    Map,
    Stencil(Boundary),
    Sum,
    Min,
    Max,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Boundary {
    Clamp,
    Wrap,
    Value(Value),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Operand {
    Array(Array),
    Integer(Value),
    Real(Value),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Array {
    pub view: View,
    pub shape: Vec<usize>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Save {
    pub view: View,
    /// None if the view's length varies.
    pub shape: Option<Vec<usize>>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub file_axes: Option<Vec<usize>>,
    /// The literal text around the numbers, so there is one more of these than there are numbers.
    pub path: Vec<Text>,
    pub numbers: Vec<Value>,
}

impl Save {
    /// The path, with `{}` for each number.
    pub fn pattern(&self) -> String {
        self.path.iter().map(|text| &**text).collect::<Vec<_>>().join("{}")
    }
}
