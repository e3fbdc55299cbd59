//! The one reader: turns a `CUgraph` into plain data.

use std::collections::{BTreeSet, HashMap};
use std::ffi::CStr;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr::{null, null_mut};
use std::sync::Arc;

use graphlaunch_ir::captured::{Graph, Kernel, Launch, Opaque, Work};
use graphlaunch_ir::{
    Attribute, Edge, EdgeKind, EntityRef, NodeId, Pitched, PitchedCopy, PitchedFill, Setting,
};
use graphlaunch_runtime::backend::Result;

use crate::api::Api;
use crate::context::Context;
use crate::function::{node_attributes, query_info};
use crate::sys::{self, CUDA_SUCCESS, CUfunction, CUgraph, CUgraphNode, CUkernel, CUresult};

const DOING: &str = "read a captured graph";

/// The nodes of a live graph, with its children.
pub(crate) fn read(context: &Context, graph: CUgraph) -> Result<Graph> {
    context.current(|api| {
        Reader { context, api, kernels: HashMap::new(), attributes: Attribute::ALL.into() }.graph(graph)
    })
}

/// The handles of the nodes that [`read`] gives, in the same order.
pub(crate) fn nodes_in_order(context: &Context, graph: CUgraph) -> Result<Vec<CUgraphNode>> {
    context.current(|api| {
        let reader = Reader { context, api, kernels: HashMap::new(), attributes: Vec::new() };
        let nodes = reader.nodes(graph)?;
        Ok(in_order(reader.edges(graph, &nodes)?).into_iter().map(|(position, _)| nodes[position]).collect())
    })
}

/// The little that an update needs to know of a graph, which takes a fraction of the time to read.
pub(crate) struct Outline {
    pub nodes: usize,
    /// A hash of each node's type and cluster.
    pub form: u64,
    /// Whether all its nodes are of types that are safe to update.
    pub is_updatable: bool,
    pub uses_pageable_memory: bool,
}

pub(crate) fn outline(context: &Context, graph: CUgraph) -> Result<Outline> {
    context.current(|api| {
        let mut reader = Reader { context, api, kernels: HashMap::new(), attributes: Vec::new() };
        let nodes = reader.nodes(graph)?;
        let mut outline =
            Outline { nodes: nodes.len(), form: 0, is_updatable: true, uses_pageable_memory: false };
        // This runs for each launch of a loop, so it asks the driver directly and keeps only a hash.
        let (mut has_clusters, mut form) = (true, DefaultHasher::new());
        for (position, node) in nodes.into_iter().enumerate() {
            let (mut kind, mut value) = (0, sys::CUlaunchAttributeValue::default());
            // SAFETY: the node is alive, and the pointer is to a local.
            match unsafe { (api.cuGraphNodeGetType)(node, &mut kind) } {
                CUDA_SUCCESS => {}
                status => reader.check(status)?,
            }
            match kind {
                sys::CU_GRAPH_NODE_TYPE_KERNEL => {
                    // SAFETY: it is a kernel node, and the value is a whole union of initialised bytes.
                    let cluster = unsafe {
                        let id = sys::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
                        has_clusters = has_clusters
                            && (api.cuGraphKernelNodeGetAttribute)(node, id, &mut value) == CUDA_SUCCESS;
                        [value.clusterDim.x, value.clusterDim.y, value.clusterDim.z]
                    };
                    if cluster != [0; 3] {
                        (position, cluster).hash(&mut form);
                    }
                    continue;
                }
                sys::CU_GRAPH_NODE_TYPE_MEMCPY => {
                    outline.uses_pageable_memory |= reader.work(node)?.uses_pageable_memory()
                }
                sys::CU_GRAPH_NODE_TYPE_MEMSET
                | sys::CU_GRAPH_NODE_TYPE_HOST
                | sys::CU_GRAPH_NODE_TYPE_EMPTY => {}
                _ => outline.is_updatable = false,
            }
            (position, kind).hash(&mut form);
        }
        outline.nodes.hash(&mut form);
        Ok(Outline { form: form.finish(), ..outline })
    })
}

/// Its context is current, and every handle that its methods are given is alive.
struct Reader<'a> {
    context: &'a Context,
    api: &'a Api,
    kernels: HashMap<CUfunction, Arc<Kernel>>,
    /// The launch attributes that the driver has not refused so far.
    attributes: Vec<Attribute>,
}

impl Reader<'_> {
    fn check(&self, status: CUresult) -> Result<()> {
        self.context.driver.check(status, DOING)
    }

    /// What `getter` says of `node`.
    ///
    /// # Safety
    /// The node must be of a type that `getter` reads.
    unsafe fn get<T: Default>(
        &self,
        getter: unsafe extern "C" fn(CUgraphNode, *mut T) -> CUresult,
        node: CUgraphNode,
    ) -> Result<T> {
        let mut value = T::default();
        // SAFETY: the caller vouches for the node, and the pointer is to a local.
        self.check(unsafe { getter(node, &mut value) }).map(|()| value)
    }

    fn graph(&mut self, graph: CUgraph) -> Result<Graph> {
        let nodes = self.nodes(graph)?;
        let mut read = Graph::default();
        for (position, after) in in_order(self.edges(graph, &nodes)?) {
            read.add(self.work(nodes[position])?, after);
        }
        Ok(read)
    }

    fn nodes(&self, graph: CUgraph) -> Result<Vec<CUgraphNode>> {
        let mut count = 0;
        // SAFETY: a null list asks for the count alone.
        self.check(unsafe { (self.api.cuGraphGetNodes)(graph, null_mut(), &mut count) })?;
        let mut nodes = vec![null_mut(); count];
        if count > 0 {
            // SAFETY: the list has room for `count` nodes.
            self.check(unsafe { (self.api.cuGraphGetNodes)(graph, nodes.as_mut_ptr(), &mut count) })?;
        }
        Ok(nodes)
    }

    /// The edges into each of `nodes`, by positions in that list.
    fn edges(&self, graph: CUgraph, nodes: &[CUgraphNode]) -> Result<Vec<Vec<(usize, EdgeKind)>>> {
        let (get_edges, mut count) = (self.api.cuGraphGetEdges_v2, 0);
        // SAFETY: null lists ask for the count alone.
        self.check(unsafe { get_edges(graph, null_mut(), null_mut(), null_mut(), &mut count) })?;
        let (mut from, mut to) = (vec![null_mut(); count], vec![null_mut(); count]);
        let mut data = vec![sys::CUgraphEdgeData::default(); count];
        if count > 0 {
            // SAFETY: each list has room for `count` entries.
            self.check(unsafe {
                get_edges(graph, from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr(), &mut count)
            })?;
        }
        let positions: HashMap<CUgraphNode, usize> = nodes.iter().copied().zip(0..).collect();
        let mut edges = vec![Vec::new(); nodes.len()];
        for ((from, to), data) in from.iter().zip(to).zip(data) {
            if let (Some(from), Some(to)) = (positions.get(from), positions.get(&to)) {
                edges[*to].push((*from, EdgeKind { port: data.from_port, dependency: data.type_ }));
            }
        }
        Ok(edges)
    }

    fn work(&mut self, node: CUgraphNode) -> Result<Work> {
        let (api, opaque) = (self.api, |kind| Work::Opaque(kind, Vec::new()));
        // SAFETY: each getter is the one for the node's type.
        unsafe {
            Ok(match self.get(api.cuGraphNodeGetType, node)? {
                sys::CU_GRAPH_NODE_TYPE_KERNEL => Work::Launch(self.launch(node)?),
                sys::CU_GRAPH_NODE_TYPE_MEMCPY => self.copy(&self.get(api.cuGraphMemcpyNodeGetParams, node)?),
                sys::CU_GRAPH_NODE_TYPE_MEMSET => {
                    let fill = self.get(api.cuGraphMemsetNodeGetParams, node)?;
                    let (pitch, extent) = (fill.pitch as u64, [fill.width as u64, fill.height as u64]);
                    Work::Fill(PitchedFill {
                        to: fill.dst,
                        pitch,
                        value: fill.value,
                        width: fill.elementSize,
                        extent,
                    })
                }
                sys::CU_GRAPH_NODE_TYPE_EMPTY => Work::Join,
                sys::CU_GRAPH_NODE_TYPE_GRAPH => {
                    Work::Child(self.graph(self.get(api.cuGraphChildGraphNodeGetGraph, node)?)?)
                }
                sys::CU_GRAPH_NODE_TYPE_MEM_ALLOC => {
                    let allocation = self.get(api.cuGraphMemAllocNodeGetParams, node)?;
                    Work::Allocate(allocation.dptr..allocation.dptr + allocation.bytesize as u64)
                }
                sys::CU_GRAPH_NODE_TYPE_MEM_FREE => {
                    Work::Free(self.get(api.cuGraphMemFreeNodeGetParams, node)?)
                }
                sys::CU_GRAPH_NODE_TYPE_HOST => {
                    let host = self.get(api.cuGraphHostNodeGetParams, node)?;
                    let function = host.fn_.map_or(0, |function| function as usize as u64);
                    Work::Opaque(Opaque::Callback, vec![function, host.userData as u64])
                }
                sys::CU_GRAPH_NODE_TYPE_WAIT_EVENT => {
                    Work::Opaque(Opaque::Wait, vec![self.get(api.cuGraphEventWaitNodeGetEvent, node)? as u64])
                }
                sys::CU_GRAPH_NODE_TYPE_EVENT_RECORD => Work::Opaque(
                    Opaque::Record,
                    vec![self.get(api.cuGraphEventRecordNodeGetEvent, node)? as u64],
                ),
                sys::CU_GRAPH_NODE_TYPE_EXT_SEMAS_SIGNAL | sys::CU_GRAPH_NODE_TYPE_EXT_SEMAS_WAIT => {
                    opaque(Opaque::Semaphore)
                }
                sys::CU_GRAPH_NODE_TYPE_BATCH_MEM_OP => opaque(Opaque::MemoryOperations),
                sys::CU_GRAPH_NODE_TYPE_CONDITIONAL => opaque(Opaque::Conditional),
                _ => opaque(Opaque::Unrecognised),
            })
        }
    }

    /// # Safety
    /// `node` must be a kernel node.
    unsafe fn launch(&mut self, node: CUgraphNode) -> Result<Launch> {
        // SAFETY: the caller vouches for the node.
        let mut launch = unsafe { self.get(self.api.cuGraphKernelNodeGetParams_v2, node) }?;
        if launch.func.is_null() {
            // SAFETY: a node without a function has a library's kernel, and the pointer is to a local.
            self.check(unsafe { (self.api.cuKernelGetFunction)(&mut launch.func, launch.kern) })?;
        }
        let kernel = match self.kernels.get(&launch.func) {
            Some(known) => known.clone(),
            None => {
                let kernel = Arc::new(describe_kernel(self.context, launch.func, launch.kern)?);
                self.kernels.insert(launch.func, kernel.clone());
                kernel
            }
        };
        Ok(Launch {
            grid: [launch.gridDimX, launch.gridDimY, launch.gridDimZ],
            block: [launch.blockDimX, launch.blockDimY, launch.blockDimZ],
            shared: launch.sharedMemBytes,
            // SAFETY: the parameters are those of a live node of this kernel.
            arguments: unsafe { arguments(&launch, &kernel) },
            attributes: node_attributes(self.api, node, &mut self.attributes),
            kernel,
        })
    }

    fn copy(&self, copy: &sys::CUDA_MEMCPY3D) -> Work {
        let from = Side {
            memory: copy.srcMemoryType,
            addresses: [copy.srcDevice, copy.srcHost as u64, copy.srcArray as u64],
            origin: [copy.srcXInBytes, copy.srcY, copy.srcZ].map(|offset| offset as u64),
            spacing: [copy.srcPitch as u64, copy.srcHeight as u64],
        };
        let to = Side {
            memory: copy.dstMemoryType,
            addresses: [copy.dstDevice, copy.dstHost as u64, copy.dstArray as u64],
            origin: [copy.dstXInBytes, copy.dstY, copy.dstZ].map(|offset| offset as u64),
            spacing: [copy.dstPitch as u64, copy.dstHeight as u64],
        };
        let extent = [copy.WidthInBytes, copy.Height, copy.Depth].map(|extent| extent as u64);
        let is_pageable = self.is_pageable(&from) || self.is_pageable(&to);
        if [from.memory, to.memory].contains(&sys::CU_MEMORYTYPE_ARRAY) {
            let words = |side: &Side| [side.base()].into_iter().chain(side.origin).chain(side.spacing);
            let identity = words(&from).chain(words(&to)).chain(extent).collect();
            return Work::Opaque(Opaque::ArrayCopy { is_pageable }, identity);
        }
        Work::Copy { copy: PitchedCopy { from: from.pitched(), to: to.pitched(), extent }, is_pageable }
    }

    fn is_pageable(&self, side: &Side) -> bool {
        let mut memory_type: sys::CUmemorytype = 0;
        let attribute = sys::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
        matches!(side.memory, sys::CU_MEMORYTYPE_HOST | sys::CU_MEMORYTYPE_UNIFIED)
            // SAFETY: the pointer is to a local of the attribute's type. The call fails for memory that the driver does not know.
            && unsafe { (self.api.cuPointerGetAttribute)((&raw mut memory_type).cast(), attribute, side.base()) } != CUDA_SUCCESS
    }
}

/// One side of a `CUDA_MEMCPY3D`.
struct Side {
    memory: sys::CUmemorytype,
    /// On the device, on the host, and of an array. Only the one that `memory` selects is valid.
    addresses: [u64; 3],
    /// In bytes, rows and layers.
    origin: [u64; 3],
    /// The pitch, and the rows of a layer.
    spacing: [u64; 2],
}

impl Side {
    fn base(&self) -> u64 {
        let [device, host, array] = self.addresses;
        match self.memory {
            sys::CU_MEMORYTYPE_HOST => host,
            sys::CU_MEMORYTYPE_ARRAY => array,
            _ => device,
        }
    }

    fn pitched(&self) -> Pitched<u64> {
        let ([x, y, z], [pitch, rows]) = (self.origin, self.spacing);
        Pitched { address: self.base() + x + (y + z * rows) * pitch, pitch, rows }
    }
}

/// All that the driver knows of a live function. `in_library` is its `CUkernel`, or null.
pub(crate) fn describe_kernel(
    context: &Context,
    function: CUfunction,
    in_library: CUkernel,
) -> Result<Kernel> {
    let (mut name, mut module) = (null(), null_mut());
    // SAFETY: the function is alive, the pointers are to locals, and the name is copied at once.
    let symbol = unsafe {
        context.call(DOING, |api| (api.cuFuncGetModule)(&mut module, function))?;
        context.call(DOING, |api| (api.cuFuncGetName)(&mut name, function))?;
        CStr::from_ptr(name).to_string_lossy().into()
    };
    let setting = |setting: Setting| {
        let mut value = 0;
        // SAFETY: the function is alive, and the pointer is to a local.
        let status =
            context.current(|api| unsafe { (api.cuFuncGetAttribute)(&mut value, setting as _, function) });
        (status == CUDA_SUCCESS).then_some((setting, value))
    };
    let info = query_info(context, function, DOING)?;
    Ok(Kernel {
        symbol,
        params: info.params,
        registers: info.registers.unwrap_or_default(),
        static_shared: info.static_shared,
        max_threads: info.max_threads,
        settings: Setting::ALL.into_iter().filter_map(setting).collect(),
        module: module as usize,
        function: function as usize,
        in_library: in_library as usize,
    })
}

/// The arguments of a launch, packed.
///
/// # Safety
/// `launch` must be the parameters of a live node of `kernel`.
unsafe fn arguments(launch: &sys::CUDA_KERNEL_NODE_PARAMS, kernel: &Kernel) -> Vec<u8> {
    let declared = kernel.params.iter().map(|param| param.end).max().unwrap_or(0);
    // SAFETY: the node holds each argument at the size that the kernel states, or all of them packed at the size
    // that its `extra` list states.
    unsafe {
        if launch.kernelParams.is_null() {
            let size = extra(launch, sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT)
                .map_or(declared, |size| *size.cast::<usize>());
            let start = extra(launch, sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT);
            let mut bytes = start.map_or(Vec::new(), |start| std::slice::from_raw_parts(start, size).into());
            bytes.resize(bytes.len().max(declared), 0);
            return bytes;
        }
        let mut bytes = vec![0; declared];
        for (position, param) in kernel.params.iter().enumerate() {
            let start = (*launch.kernelParams.add(position)).cast();
            bytes[param.clone()].copy_from_slice(std::slice::from_raw_parts(start, param.len()));
        }
        bytes
    }
}

/// The value behind `key` in a launch's `extra` list.
///
/// # Safety
/// `launch.extra` must be null, or a list of keys and values that ends with null.
unsafe fn extra(launch: &sys::CUDA_KERNEL_NODE_PARAMS, key: u32) -> Option<*const u8> {
    let mut entry = launch.extra;
    // SAFETY: the walk stops at the list's end.
    unsafe {
        while !entry.is_null() && !(*entry).is_null() {
            if *entry as usize == key as usize {
                return Some((*entry.add(1)).cast());
            }
            entry = entry.add(2);
        }
    }
    None
}

/// Sorts nodes so that edges lead forwards, which the driver's list does not promise. Gives each node's
/// old position, and its edges by the new ones.
fn in_order(edges: Vec<Vec<(usize, EdgeKind)>>) -> Vec<(usize, Vec<Edge>)> {
    let mut waiting: Vec<usize> = edges.iter().map(Vec::len).collect();
    let mut followers = vec![Vec::new(); edges.len()];
    for (node, after) in edges.iter().enumerate() {
        after.iter().for_each(|(from, _)| followers[*from].push(node));
    }
    let mut ready: BTreeSet<usize> = (0..edges.len()).filter(|node| waiting[*node] == 0).collect();
    let (mut sorted, mut places) = (Vec::new(), vec![0; edges.len()]);
    while let Some(node) = ready.pop_first() {
        places[node] = sorted.len();
        let after = edges[node].iter().map(|&(from, kind)| Edge { from: NodeId::new(places[from]), kind });
        sorted.push((node, after.collect()));
        for follower in &followers[node] {
            waiting[*follower] -= 1;
            ready.extend((waiting[*follower] == 0).then_some(*follower));
        }
    }
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_sorted_so_that_edges_lead_forwards() {
        let (plain, relaxed) = (EdgeKind::PLAIN, EdgeKind::RELAXED);
        let edge = |from, kind| Edge { from: NodeId::new(from), kind };
        let sorted = in_order(vec![vec![(2, relaxed), (1, plain)], vec![], vec![(1, plain)]]);
        assert_eq!(
            sorted,
            [(1, vec![]), (2, vec![edge(0, plain)]), (0, vec![edge(1, relaxed), edge(0, plain)])]
        );
    }
}
