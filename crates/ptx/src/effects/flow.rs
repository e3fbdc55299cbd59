//! A kernel reduced to the ways in which values flow.

use super::memory::Memory;
use super::value::{Binary, Unary, Value};
use crate::{Instruction, Variable};

/// A register, operand or intermediate result: an index into [`Program::nodes`].
#[derive(Clone, Copy, Debug)]
pub struct Node(pub usize);

/// Where a load or store goes.
#[derive(Clone, Copy, Debug)]
pub struct Access {
    pub address: Node,
    /// Bytes; `None` for atomics, copies and matrices, which cannot be followed in private memory.
    pub size: Option<u64>,
    /// Whether the instruction can reach only shared memory, whatever its address.
    pub shared: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Flow {
    Unary { operation: Unary, to: Node, from: Node },
    Binary { operation: Binary, to: Node, left: Node, right: Node },
    Compare { left: Node, right: Node, ordered: bool },
    Load { to: Node, from: Access },
    Store { to: Access, from: Node },
    Print { format: Node, arguments: Node },
}

impl Flow {
    pub fn inputs(self) -> [Node; 2] {
        match self {
            Self::Unary { from, .. } => [from, from],
            Self::Binary { left, right, .. } | Self::Compare { left, right, .. } => [left, right],
            Self::Load { from, .. } => [from.address, from.address],
            Self::Store { to, from } => [to.address, from],
            Self::Print { format, arguments } => [format, arguments],
        }
    }
}

#[derive(Default)]
pub struct Program<'a> {
    pub nodes: Vec<Value>,
    /// Each flow, with the instruction that it came from.
    pub flows: Vec<(Flow, &'a Instruction)>,
    /// What `Origin::Private` indexes.
    pub memories: Vec<Memory>,
    /// What `Origin::Variable` indexes.
    pub variables: Vec<&'a Variable>,
}

impl Program<'_> {
    pub fn node(&mut self, value: impl Into<Value>) -> Node {
        self.nodes.push(value.into());
        Node(self.nodes.len() - 1)
    }

    pub fn empty_node(&mut self) -> Node {
        self.node(Value::default())
    }

    pub fn memory(&mut self, variable: &Variable) -> usize {
        self.memories.push(Memory::new(variable.size, variable.align));
        self.memories.len() - 1
    }
}
