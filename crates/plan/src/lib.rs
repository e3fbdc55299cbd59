//! Reads a plan, which is a graph as a TOML file, and makes every check that needs no device.
//!
//! | Module | Its job |
//! |---|---|
//! | [`document`], `node` | the text and its TOML values, with errors that point into them |
//! | [`expression`] | expressions and slices |
//! | [`constants`], [`buffers`], [`step`] | reading the three tables |
//! | `outline` | what holds across graphs: no cycles, the limits, every index inside its loop |

#![allow(missing_docs, reason = "the types follow docs/plans.md, which describes each key")]

pub mod buffers;
pub mod constants;
pub mod document;
pub mod expression;
mod node;
mod outline;
pub mod step;

use std::collections::{BTreeMap, BTreeSet};

use self::buffers::{BufferSpec, Settled};
use self::constants::{Constants, Values};
use self::document::Document;
use self::expression::Name;
use self::node::Node;
pub use self::outline::MAIN;
use self::step::{Step, StepReader};

/// What is wrong with a plan, or with a change to it, in words.
#[derive(Debug)]
pub struct Error(pub String);

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A plan as it is written.
#[derive(Clone)]
pub struct Plan {
    pub document: Document,
    pub sources: Vec<Name>,
    pub options: Vec<String>,
    /// The template instances that steps launch.
    pub instances: BTreeSet<String>,
    pub constants: Constants,
    pub buffers: Vec<BufferSpec>,
    pub graphs: BTreeMap<String, Vec<Step>>,
}

impl Plan {
    /// Messages call the `text` by `name`.
    pub fn parse(name: &str, text: String) -> Result<Self> {
        let document = Document::new(name, text);
        let root = node::parse(&document)?;
        let top = Node::new(&document, &root).table()?;
        top.allow("a plan", &["sources", "options", "constants", "buffers", "graphs"])?;
        let names = |key| top.get(key).map_or(Ok(Vec::new()), |list| list.one_or_each(Node::name));
        let entries = |key| top.get(key).map_or(Ok(Vec::new()), |table| table.table().map(|t| t.entries()));

        let constants = Constants::read(&document, entries("constants")?)?;
        let buffers =
            entries("buffers")?.into_iter().map(|(name, node)| BufferSpec::read(name, node, &constants));
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let lists = entries("graphs")?;
        let mut reader = StepReader::new(&constants, &buffers, lists.iter().map(|(name, _)| &*name.text));
        let graphs = lists.iter().map(|(name, list)| Ok((name.text.clone(), reader.steps(*list)?)));
        let graphs = graphs.collect::<Result<_>>()?;
        let plan = Self {
            sources: names("sources")?,
            options: names("options")?.into_iter().map(|option| option.text).collect(),
            instances: reader.into_instances(),
            document: document.clone(),
            constants,
            buffers,
            graphs,
        };
        outline::check(&plan)?;
        Ok(plan)
    }

    /// Evaluates the constants, and with them the buffers' shapes and first contents.
    pub fn settle(&self) -> Result<(Values, Vec<Settled<'_>>)> {
        let values = self.constants.evaluate(&self.document)?;
        let buffers = buffers::settle(&self.document, &self.buffers, &values)?;
        Ok((values, buffers))
    }
}
