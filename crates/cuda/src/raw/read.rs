//! Reads a graph into plain data. Child graphs are written out.

use std::collections::HashMap;
use std::ffi::CStr;
use std::sync::Arc;

use graphlaunch_runtime::backend::{Capture, Result};

use super::{Edge, Kernel, Launch, Node, Pitched, Work};
use crate::Gpu;
use crate::capture::OwnedGraph;
use crate::context::Context;
use crate::inspect::{DOING, PACKED_SIZE, extra, packed, sorted_nodes};
use crate::module::params;
use crate::sys::{
    AllocationParams, CopyShape, CopySide, FillParams, Handle, KernelParams, MEMORY_ARRAY, MEMORY_HOST, NULL,
    node_type,
};

/// The attributes that a kernel node can have. A driver or a GPU refuses those that it does not know.
const NODE_ATTRIBUTES: [i32; 11] = [1, 2, 4, 5, 8, 9, 10, 11, 13, 14, 16];
/// The attributes of a function that a program can set.
const SETTINGS: [i32; 7] = [8, 9, 11, 12, 13, 14, 15];

impl Gpu {
    /// Captures `capture` into a graph that is never run, and gives all that it holds.
    pub fn read_capture(&self, capture: &Capture) -> Result<Vec<Node>> {
        let mut graph = OwnedGraph::new(self.context.clone())?;
        graph.capture(capture, &[])?;
        let mut reader = Reader { context: &self.context, nodes: Vec::new(), kernels: HashMap::new() };
        reader.graph(graph.handle, &[])?;
        // The join behind a last child orders nothing, and the driver launches a plain line fastest.
        while let [_, .., Node { work: Work::Empty, .. }] = reader.nodes[..] {
            reader.nodes.pop();
        }
        Ok(reader.nodes)
    }
}

struct Reader<'a> {
    context: &'a Context,
    nodes: Vec<Node>,
    kernels: HashMap<usize, Arc<Kernel>>,
}

impl Reader<'_> {
    /// Adds the nodes of `graph`, whose roots follow `before`.
    fn graph(&mut self, graph: Handle, before: &[Edge]) -> Result<()> {
        let (context, mut places) = (self.context, Vec::new());
        for (node, edges) in sorted_nodes(context, graph)? {
            let edge =
                |(from, data): (usize, [u8; 8])| Edge { from: places[from], port: data[0], kind: data[2] };
            let mut after =
                if edges.is_empty() { before.to_vec() } else { edges.into_iter().map(edge).collect() };
            let mut kind = 0;
            // SAFETY: the node is alive, and the pointer is to a local.
            context.call(DOING, |api| unsafe { (api.cuGraphNodeGetType)(node, &mut kind) })?;
            let work = match kind {
                node_type::KERNEL => Work::Launch(self.launch(node)?),
                node_type::COPY => copy(context, node)?,
                node_type::FILL => fill(context, node)?,
                node_type::EMPTY => Work::Empty,
                node_type::CHILD => {
                    let (mut child, first) = (NULL, self.nodes.len());
                    // SAFETY: the node is a live child node, and the pointer is to a local.
                    context.call(DOING, |api| unsafe {
                        (api.cuGraphChildGraphNodeGetGraph)(node, &mut child)
                    })?;
                    self.graph(child, &after)?;
                    if self.nodes.len() > first {
                        after = ends(&self.nodes, first).map(Edge::plain).collect();
                    }
                    Work::Empty
                }
                node_type::ALLOCATE => {
                    let mut params = AllocationParams::default();
                    // SAFETY: the node is a live allocation node, and the pointer is to a local.
                    context.call(DOING, |api| unsafe {
                        (api.cuGraphMemAllocNodeGetParams)(node, &mut params)
                    })?;
                    Work::Allocate(params.address..params.address + params.bytes as u64)
                }
                node_type::FREE => {
                    let mut address = 0;
                    // SAFETY: the node is a live free node, and the pointer is to a local.
                    context.call(DOING, |api| unsafe {
                        (api.cuGraphMemFreeNodeGetParams)(node, &mut address)
                    })?;
                    Work::Free(address)
                }
                node_type::HOST => Work::Other("a host callback"),
                node_type::WAIT => Work::Other("a wait for an event from outside"),
                node_type::RECORD => Work::Other("a mark of an event for outside"),
                node_type::SIGNAL | node_type::AWAIT_SIGNAL => Work::Other("an external semaphore"),
                node_type::MEMORY_OPERATIONS => Work::Other("a stream memory operation"),
                node_type::CONDITIONAL => Work::Other("a conditional node"),
                _ => Work::Other("a kind of node that is newer than this program"),
            };
            places.push(self.nodes.len());
            self.nodes.push(Node { work, after });
        }
        Ok(())
    }

    fn launch(&mut self, node: Handle) -> Result<Launch> {
        // SAFETY: zeros are valid for every field.
        let (context, mut launch) = (self.context, unsafe { std::mem::zeroed::<KernelParams>() });
        // SAFETY: the node is a live kernel node, and the pointers are to locals.
        unsafe {
            context.call(DOING, |api| (api.cuGraphKernelNodeGetParams_v2)(node, &mut launch))?;
            if launch.function == NULL {
                context.call(DOING, |api| (api.cuKernelGetFunction)(&mut launch.function, launch.kernel))?;
            }
        }
        let kernel = match self.kernels.get(&launch.function.0) {
            Some(known) => known.clone(),
            None => Arc::new(describe_kernel(context, launch.function, launch.kernel)?),
        };
        self.kernels.insert(launch.function.0, kernel.clone());
        let declared = kernel.params.iter().map(|param| param.end).max().unwrap_or(0);
        // SAFETY: the node holds each argument at the size that the kernel states, or all of them packed
        // at the size that its list states.
        let arguments = unsafe {
            if launch.params.is_null() {
                let size = extra(&launch, PACKED_SIZE).map_or(declared, |size| *size.cast::<usize>());
                let mut bytes = packed(&launch)
                    .map_or(Vec::new(), |start| std::slice::from_raw_parts(start, size).into());
                bytes.resize(bytes.len().max(declared), 0);
                bytes
            } else {
                let mut bytes = vec![0; declared];
                for (position, param) in kernel.params.iter().enumerate() {
                    let start = (*launch.params.add(position)).cast();
                    bytes[param.clone()].copy_from_slice(std::slice::from_raw_parts(start, param.len()));
                }
                bytes
            }
        };
        let attribute =
            |id| Some((id, node_attribute(context, node, id)?)).filter(|(_, words)| *words != [0; 16]);
        let attributes = NODE_ATTRIBUTES.into_iter().filter_map(attribute).collect();
        Ok(Launch {
            kernel,
            grid: launch.grid,
            block: launch.block,
            shared: launch.shared,
            arguments,
            attributes,
        })
    }
}

/// The nodes from `first` on that no other waits for completely.
pub(super) fn ends(nodes: &[Node], first: usize) -> impl Iterator<Item = usize> + use<> {
    let mut is_awaited = vec![false; nodes.len()];
    for edge in nodes[first..].iter().flat_map(|node| &node.after) {
        is_awaited[edge.from] |= *edge == Edge::plain(edge.from);
    }
    (first..nodes.len()).filter(move |node| !is_awaited[*node])
}

pub(super) fn node_attribute(context: &Context, node: Handle, id: i32) -> Option<[u32; 16]> {
    let mut value = crate::sys::Attribute::new(id, &[]);
    // SAFETY: the node is a live kernel node, and the value is a whole union.
    let status =
        context.current(|api| unsafe { (api.cuGraphKernelNodeGetAttribute)(node, id, &mut value.value) });
    (status == 0).then_some(value.value)
}

pub(super) fn describe_kernel(context: &Context, function: Handle, in_library: Handle) -> Result<Kernel> {
    let (mut name, mut module) = (std::ptr::null(), NULL);
    // SAFETY: the function is alive, the pointers are to locals, and the name is copied at once.
    let symbol = unsafe {
        context.call(DOING, |api| (api.cuFuncGetModule)(&mut module, function))?;
        context.call(DOING, |api| (api.cuFuncGetName)(&mut name, function))?;
        CStr::from_ptr(name).to_string_lossy().into()
    };
    let setting = |id| {
        let mut value = 0;
        // SAFETY: the function is alive, and the pointer is to a local.
        (context.current(|api| unsafe { (api.cuFuncGetAttribute)(&mut value, id, function) }) == 0)
            .then_some((id, value))
    };
    Ok(Kernel {
        symbol,
        params: params(context, function),
        settings: SETTINGS.into_iter().filter_map(setting).collect(),
        module: module.0,
        function: function.0,
        in_library: in_library.0,
    })
}

fn copy(context: &Context, node: Handle) -> Result<Work> {
    let mut copy = CopyShape::default();
    // SAFETY: the node is a live copy node, and the pointer is to a local.
    context.call(DOING, |api| unsafe { (api.cuGraphMemcpyNodeGetParams)(node, &mut copy) })?;
    if [copy.from.memory_type, copy.to.memory_type].contains(&MEMORY_ARRAY) {
        return Ok(Work::Other("a copy to or from a CUDA array"));
    }
    let side = |side: &CopySide| {
        let base = if side.memory_type == MEMORY_HOST { side.host as u64 } else { side.device };
        let ([x, y, z, _], [.., pitch, rows]) = (side.origin, side.array_and_pitch);
        Pitched {
            address: base + (x + (y + z * rows) * pitch) as u64,
            pitch: pitch as u64,
            rows: rows as u64,
        }
    };
    Ok(Work::Copy {
        from: side(&copy.from),
        to: side(&copy.to),
        extent: copy.extent.map(|extent| extent as u64),
    })
}

fn fill(context: &Context, node: Handle) -> Result<Work> {
    // SAFETY: zeros are valid for every field.
    let mut fill = unsafe { std::mem::zeroed::<FillParams>() };
    // SAFETY: the node is a live fill node, and the driver writes all but the last field of the local.
    context.call(DOING, |api| unsafe { (api.cuGraphMemsetNodeGetParams)(node, &mut fill) })?;
    let extent = [fill.width as u64, fill.height as u64];
    Ok(Work::Fill {
        to: fill.to,
        pitch: fill.pitch as u64,
        value: fill.value,
        width: fill.element_size,
        extent,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_behind_only_a_programmatic_edge_is_still_an_end() {
        let node = |after: &[Edge]| Node { work: Work::Empty, after: after.into() };
        let nodes = [node(&[]), node(&[Edge::plain(0)]), node(&[Edge { from: 1, port: 1, kind: 1 }])];
        assert_eq!(ends(&nodes, 0).collect::<Vec<_>>(), [1, 2]);
        assert_eq!(ends(&nodes, 2).collect::<Vec<_>>(), [2]);
    }
}
