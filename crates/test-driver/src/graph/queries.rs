//! Reading a graph back.

use graphlaunch_sys::driver::*;

use super::Edge;
use crate::code::launch::Launch;
use crate::interface::{EventId, GraphId, NodeId, Out};
use crate::work::Work;
use crate::{Driver, Result, require};

/// Binds the parts of a node's work, or fails if the node is of another type.
macro_rules! expect_work {
    ($pattern:pat = $driver:ident[$node:ident]) => {
        let $pattern = &*$driver.nodes.get($node)?.work else { return Err(CUDA_ERROR_INVALID_VALUE) };
    };
}

impl Driver {
    pub(super) fn launch_in(&self, node: NodeId) -> Result<&Launch> {
        expect_work!(Work::Launch(launch) = self[node]);
        Ok(launch)
    }
}

/// Answers a query for a list. With no room given, it is for the length alone. Spare room is set to null.
///
/// # Safety
/// `count` must have come with `to`.
unsafe fn answer(to: &Out<NodeId>, count: &Out<usize>, nodes: &[NodeId]) -> Result {
    if to.is_null() {
        return count.set(nodes.len());
    }
    let room = count.get()?;
    require(room > 0, CUDA_ERROR_INVALID_VALUE)?;
    // SAFETY: the caller vouches for the room.
    unsafe { to.fill(room, nodes.iter().copied().chain(std::iter::repeat(NodeId::NULL))) };
    count.set(room.min(nodes.len()))
}

entry_points!(
    fn cuGraphGetNodes(driver: &mut Driver, graph: GraphId, nodes: Out<NodeId>, count: Out<usize>) -> Result {
        // SAFETY: the count came with the list.
        unsafe { answer(&nodes, &count, &driver.graphs.get(graph)?.nodes) }
    }

    fn cuGraphGetEdges_v2(
        driver: &mut Driver,
        graph: GraphId,
        from: Out<NodeId>,
        to: Out<NodeId>,
        data: Out<CUgraphEdgeData>,
        count: Out<usize>,
    ) -> Result {
        let (mut sources, mut targets, mut edges) = (Vec::new(), Vec::new(), Vec::<Edge>::new());
        for node in &driver.graphs.get(graph)?.nodes {
            for (source, edge) in &driver.nodes[*node].after {
                sources.push(*source);
                targets.push(*node);
                edges.push(*edge);
            }
        }
        require(
            from.is_null() == to.is_null() && (data.is_null() || !from.is_null()),
            CUDA_ERROR_INVALID_VALUE,
        )?;
        let is_lossy = !from.is_null() && data.is_null() && !edges.iter().all(|edge| edge.is_plain());
        require(!is_lossy, CUDA_ERROR_LOSSY_QUERY)?;
        // SAFETY: the count came with the lists, and each answer can only lower it.
        unsafe {
            answer(&from, &count, &sources)?;
            to.fill(count.get()?, targets);
            data.fill(count.get()?, edges.into_iter().map(Edge::data));
        }
        Ok(())
    }

    fn cuGraphNodeGetType(driver: &mut Driver, node: NodeId, node_type: Out<CUgraphNodeType>) -> Result {
        node_type.set(driver.nodes.get(node)?.work.node_type())
    }

    fn cuGraphKernelNodeGetParams_v2(
        driver: &mut Driver,
        node: NodeId,
        params: Out<CUDA_KERNEL_NODE_PARAMS>,
    ) -> Result {
        let node = driver.nodes.get_mut(node)?;
        let Work::Launch(launch) = &*node.work else { return Err(CUDA_ERROR_INVALID_VALUE) };
        params.set(launch.node_params(&mut node.argument_list))
    }

    fn cuGraphKernelNodeGetAttribute(
        driver: &mut Driver,
        node: NodeId,
        id: CUkernelNodeAttrID,
        value: Out<CUkernelNodeAttrValue>,
    ) -> Result {
        let mut found = value.get()?;
        driver.launch_in(node)?.get_attribute(id, &mut found, driver.version)?;
        value.set(found)
    }

    fn cuGraphMemcpyNodeGetParams(driver: &mut Driver, node: NodeId, params: Out<CUDA_MEMCPY3D>) -> Result {
        expect_work!(Work::Copy(copy) = driver[node]);
        params.set(*copy.given)
    }

    fn cuGraphMemsetNodeGetParams(
        driver: &mut Driver,
        node: NodeId,
        params: Out<CUDA_MEMSET_NODE_PARAMS>,
    ) -> Result {
        expect_work!(Work::Fill(fill) = driver[node]);
        params.set(fill.given)
    }

    fn cuGraphHostNodeGetParams(
        driver: &mut Driver,
        node: NodeId,
        params: Out<CUDA_HOST_NODE_PARAMS>,
    ) -> Result {
        expect_work!(Work::Host(function, data) = driver[node]);
        params.set(CUDA_HOST_NODE_PARAMS { fn_: Some(*function), userData: *data })
    }

    fn cuGraphChildGraphNodeGetGraph(driver: &mut Driver, node: NodeId, graph: Out<GraphId>) -> Result {
        expect_work!(Work::Child(child) = driver[node]);
        graph.set(*child)
    }

    fn cuGraphEventRecordNodeGetEvent(driver: &mut Driver, node: NodeId, event: Out<EventId>) -> Result {
        expect_work!(Work::Record(recorded) = driver[node]);
        event.set(recorded.handle)
    }

    fn cuGraphEventWaitNodeGetEvent(driver: &mut Driver, node: NodeId, event: Out<EventId>) -> Result {
        expect_work!(Work::Wait(awaited) = driver[node]);
        event.set(awaited.handle)
    }

    fn cuGraphMemAllocNodeGetParams(
        driver: &mut Driver,
        node: NodeId,
        params: Out<CUDA_MEM_ALLOC_NODE_PARAMS>,
    ) -> Result {
        expect_work!(Work::Allocate(allocation) = driver[node]);
        let (addresses, mut found) = (&allocation.addresses, CUDA_MEM_ALLOC_NODE_PARAMS::default());
        found.poolProps.allocType = CU_MEM_ALLOCATION_TYPE_PINNED;
        found.poolProps.location.type_ = CU_MEM_LOCATION_TYPE_DEVICE;
        (found.dptr, found.bytesize) = (addresses.start, (addresses.end - addresses.start) as usize);
        params.set(found)
    }

    fn cuGraphMemFreeNodeGetParams(driver: &mut Driver, node: NodeId, address: Out<CUdeviceptr>) -> Result {
        expect_work!(Work::Free(freed) = driver[node]);
        address.set(*freed)
    }
);
