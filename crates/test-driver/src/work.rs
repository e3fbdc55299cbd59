//! What a stream or a node can do.

use std::ffi::c_void;
use std::rc::Rc;

use graphlaunch_sys::driver::*;

use crate::code::launch::Launch;
use crate::graph::Condition;
use crate::interface::GraphId;
use crate::memory::Allocation;
use crate::memory::transfer::{Copying, Fill};
use crate::stream::Event;

#[derive(Clone)]
pub enum Work {
    Launch(Launch),
    Copy(Copying),
    Fill(Fill),
    Host(unsafe extern "C" fn(*mut c_void), *mut c_void),
    Child(GraphId),
    Empty,
    Wait(Rc<Event>),
    Record(Rc<Event>),
    Allocate(Rc<Allocation>),
    Free(CUdeviceptr),
    Conditional { condition: Rc<Condition>, kind: CUgraphConditionalNodeType, bodies: Rc<[GraphId]> },
}

impl Work {
    pub fn node_type(&self) -> CUgraphNodeType {
        match self {
            Self::Launch(_) => CU_GRAPH_NODE_TYPE_KERNEL,
            Self::Copy(_) => CU_GRAPH_NODE_TYPE_MEMCPY,
            Self::Fill(_) => CU_GRAPH_NODE_TYPE_MEMSET,
            Self::Host(..) => CU_GRAPH_NODE_TYPE_HOST,
            Self::Child(_) => CU_GRAPH_NODE_TYPE_GRAPH,
            Self::Empty => CU_GRAPH_NODE_TYPE_EMPTY,
            Self::Wait(_) => CU_GRAPH_NODE_TYPE_WAIT_EVENT,
            Self::Record(_) => CU_GRAPH_NODE_TYPE_EVENT_RECORD,
            Self::Allocate(_) => CU_GRAPH_NODE_TYPE_MEM_ALLOC,
            Self::Free(_) => CU_GRAPH_NODE_TYPE_MEM_FREE,
            Self::Conditional { .. } => CU_GRAPH_NODE_TYPE_CONDITIONAL,
        }
    }

    /// The graphs that its node owns.
    pub fn inner_graphs(&self) -> &[GraphId] {
        match self {
            Self::Child(graph) => std::slice::from_ref(graph),
            Self::Conditional { bodies, .. } => bodies,
            _ => &[],
        }
    }

    /// Whether a graph that holds it cannot be cloned, be a child, or have two executables at once.
    pub fn is_unique(&self) -> bool {
        matches!(self, Self::Allocate(_) | Self::Free(_) | Self::Conditional { .. })
    }

    pub fn may_be_in_conditional_body(&self) -> bool {
        match self {
            Self::Launch(_) | Self::Fill(_) | Self::Child(_) | Self::Empty | Self::Conditional { .. } => true,
            Self::Copy(copy) => !copy.is_pageable(),
            Self::Host(..) | Self::Wait(_) | Self::Record(_) | Self::Allocate(_) | Self::Free(_) => false,
        }
    }
}
