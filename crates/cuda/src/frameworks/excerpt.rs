//! Copies nodes of a framework's capture into another capture, so that work of unknown effects can be kept as it is.

use std::ops::Range;
use std::ptr::{null, null_mut};

use graphlaunch_ir::Attribute;
use graphlaunch_runtime::backend::{BackendError, Failure, Result};

use super::replay::Primary;
use crate::api::pointer;
use crate::function::node_attributes;
use crate::params::launch_attribute;
use crate::sys::{self, CUgraphNode, CUgraphNodeParams, CUresult};
use crate::{capture, reader};

const DOING: &str = "copy a captured node";

impl Primary {
    /// Adds the nodes of `graph` that [`Self::read`] gives at `positions`, one behind the other, to the capture that
    /// is open on `stream`.
    ///
    /// # Safety
    /// The stream must be alive. The graph, which may own what its nodes use, must outlive the new graph's runs.
    pub unsafe fn append_nodes(&self, graph: usize, positions: Range<usize>, stream: usize) -> Result<()> {
        let (context, nodes) = (&self.context, reader::nodes_in_order(&self.context, graph as _)?);
        let originals = nodes.get(positions).ok_or_else(|| refusal("the graph has no such nodes"))?;
        let (open, mut after) = capture::position(context, stream as _)?;
        for &original in originals {
            // SAFETY: the caller vouches for the graph, and so for its nodes.
            let (mut params, mut copy) = (unsafe { self.params_of(original) }?, null_mut());
            // SAFETY: the list has the stated length, and the parameters point into a live node.
            context.call(DOING, |api| unsafe {
                (api.cuGraphAddNode_v2)(&mut copy, open, pointer(&after), null(), after.len(), &mut params)
            })?;
            if params.type_ == sys::CU_GRAPH_NODE_TYPE_KERNEL {
                self.copy_attributes(original, copy)?;
            }
            after = vec![copy];
        }
        capture::continue_after(context, stream as _, &after)
    }

    /// # Safety
    /// The node must be alive.
    unsafe fn params_of(&self, node: CUgraphNode) -> Result<CUgraphNodeParams> {
        let (api, mut params) = (&self.context.driver.api, CUgraphNodeParams::default());
        let of = &mut params.__bindgen_anon_1;
        // SAFETY: each getter is the one for the node's type. The third version of a kernel's parameters has the
        // fields of the second.
        unsafe {
            params.type_ = self.get(api.cuGraphNodeGetType, node)?;
            match params.type_ {
                sys::CU_GRAPH_NODE_TYPE_KERNEL => {
                    of.kernel = std::mem::transmute::<
                        sys::CUDA_KERNEL_NODE_PARAMS,
                        sys::CUDA_KERNEL_NODE_PARAMS_v3,
                    >(self.get(api.cuGraphKernelNodeGetParams_v2, node)?)
                }
                sys::CU_GRAPH_NODE_TYPE_MEMCPY => {
                    of.memcpy = sys::CUDA_MEMCPY_NODE_PARAMS {
                        copyCtx: self.context.handle.0,
                        copyParams: self.get(api.cuGraphMemcpyNodeGetParams, node)?,
                        ..Default::default()
                    }
                }
                sys::CU_GRAPH_NODE_TYPE_MEMSET => {
                    let sys::CUDA_MEMSET_NODE_PARAMS { dst, pitch, value, elementSize, width, height } =
                        self.get(api.cuGraphMemsetNodeGetParams, node)?;
                    let ctx = self.context.handle.0;
                    of.memset =
                        sys::CUDA_MEMSET_NODE_PARAMS_v2 { dst, pitch, value, elementSize, width, height, ctx }
                }
                sys::CU_GRAPH_NODE_TYPE_HOST => {
                    let host = self.get(api.cuGraphHostNodeGetParams, node)?;
                    of.host = sys::CUDA_HOST_NODE_PARAMS_v2 { fn_: host.fn_, userData: host.userData }
                }
                sys::CU_GRAPH_NODE_TYPE_GRAPH => {
                    of.graph.graph = self.get(api.cuGraphChildGraphNodeGetGraph, node)?
                }
                sys::CU_GRAPH_NODE_TYPE_WAIT_EVENT => {
                    of.eventWait.event = self.get(api.cuGraphEventWaitNodeGetEvent, node)?
                }
                sys::CU_GRAPH_NODE_TYPE_EVENT_RECORD => {
                    of.eventRecord.event = self.get(api.cuGraphEventRecordNodeGetEvent, node)?
                }
                sys::CU_GRAPH_NODE_TYPE_EMPTY => {}
                _ => return Err(refusal("an allocation, a condition or a semaphore cannot be copied")),
            }
        }
        Ok(params)
    }

    /// # Safety
    /// The node must be alive, and of a type that `getter` reads.
    unsafe fn get<T: Default>(
        &self,
        getter: unsafe extern "C" fn(CUgraphNode, *mut T) -> CUresult,
        node: CUgraphNode,
    ) -> Result<T> {
        let mut value = T::default();
        // SAFETY: the caller vouches for the node, and the pointer is to a local.
        self.context.call(DOING, |_| unsafe { getter(node, &mut value) }).map(|()| value)
    }

    /// Sets only those that differ, since setting a default is not always the same as leaving it.
    fn copy_attributes(&self, original: CUgraphNode, copy: CUgraphNode) -> Result<()> {
        let mut known = Attribute::ALL.into();
        let [wanted, defaults] =
            self.context.current(|api| [original, copy].map(|node| node_attributes(api, node, &mut known)));
        for (attribute, words) in wanted.iter().filter(|(one, words)| defaults.get(*one) != Some(words)) {
            let attribute = launch_attribute(attribute, words);
            // SAFETY: the copy is a live kernel node, and the value is a whole union.
            self.context.call(DOING, |api| unsafe {
                (api.cuGraphKernelNodeSetAttribute)(copy, attribute.id, &attribute.value)
            })?;
        }
        Ok(())
    }
}

fn refusal(message: &str) -> BackendError {
    BackendError::new(Failure::Foreign, message)
}
