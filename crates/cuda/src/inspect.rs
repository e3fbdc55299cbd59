//! Reads what a capture holds.

use std::collections::{BTreeSet, HashMap};
use std::ffi::CStr;

use graphlaunch_runtime::backend::{
    BackendError, Edge, Failure, RecordedKernel, RecordedNode, Recording, Result,
};

use crate::context::Context;
use crate::module::params;
use crate::stream::call_back;
use crate::sys::{
    CopyShape, CopySide, EdgeData, FillParams, Handle, HostParams, KernelParams, MEMORY_ARRAY, MEMORY_HOST,
    MEMORY_UNIFIED, NULL, PLAIN_EDGE, POINTER_MEMORY_TYPE, function_attribute, node_type,
};

pub(crate) const DOING: &str = "read a captured graph";
/// In a launch's `extra` list, the marks before the packed arguments and before their size.
pub(crate) const PACKED_ARGUMENTS: usize = 1;
pub(crate) const PACKED_SIZE: usize = 2;

/// Edges into a node: the earlier node's position, and the edge's data.
type Edges = Vec<(usize, EdgeData)>;

/// The nodes of `graph` and of its children. A copy that a replay could not repeat is refused.
pub(crate) fn describe(context: &Context, graph: Handle) -> Result<Recording> {
    let mut recording = Recording::default();
    for (node, edges) in sorted_nodes(context, graph)? {
        // Every other port or type lets the later node start before the earlier has finished.
        let after =
            edges.into_iter().map(|(from, data)| Edge { from, relaxed: data != PLAIN_EDGE }).collect();
        let mut kind = 0;
        // SAFETY: the node is alive, and the pointer is to a local.
        context.call(DOING, |api| unsafe { (api.cuGraphNodeGetType)(node, &mut kind) })?;
        recording.nodes += 1;
        let operands = operands(context, node, kind)?;
        let mut outline =
            RecordedNode { kind: kind_name(kind), kernel: None, operands, after, inner: Vec::new() };
        match kind {
            node_type::KERNEL => {
                recording.kernels.push(outline.kernel.insert(kernel(context, node)?).clone())
            }
            node_type::CHILD => {
                let mut child = NULL;
                context
                    // SAFETY: the node is a live child node, and the pointer is to a local.
                    .call(DOING, |api| unsafe { (api.cuGraphChildGraphNodeGetGraph)(node, &mut child) })?;
                let inner = describe(context, child)?;
                recording.nodes += inner.nodes;
                recording.kernels.extend(inner.kernels);
                outline.inner = inner.outline;
            }
            _ => {}
        }
        recording.outline.push(outline);
    }
    Ok(recording)
}

fn kind_name(kind: i32) -> &'static str {
    match kind {
        node_type::KERNEL => "launch",
        node_type::COPY => "copy",
        node_type::FILL => "fill",
        node_type::HOST => "callback",
        node_type::CHILD => "child graph",
        node_type::EMPTY => "empty node",
        node_type::WAIT => "wait",
        node_type::RECORD => "record",
        node_type::ALLOCATE => "allocate",
        node_type::FREE => "free",
        node_type::CONDITIONAL => "conditional node",
        _ => "other node",
    }
}

/// The nodes of `graph`, each after those that it has edges from.
pub(crate) fn sorted_nodes(context: &Context, graph: Handle) -> Result<Vec<(Handle, Edges)>> {
    let mut count = 0;
    // SAFETY: the graph is alive, and a null list asks for the count alone.
    context.call(DOING, |api| unsafe { (api.cuGraphGetNodes)(graph, std::ptr::null_mut(), &mut count) })?;
    let mut nodes = vec![NULL; count];
    if count > 0 {
        // SAFETY: the list has room for `count` nodes.
        context.call(DOING, |api| unsafe { (api.cuGraphGetNodes)(graph, nodes.as_mut_ptr(), &mut count) })?;
    }
    let sorted = in_order(edges(context, graph, &nodes)?);
    Ok(sorted.into_iter().map(|(position, edges)| (nodes[position], edges)).collect())
}

/// The edges into each of `nodes`.
fn edges(context: &Context, graph: Handle, nodes: &[Handle]) -> Result<Vec<Edges>> {
    let (mut count, none) = (0, std::ptr::null_mut());
    context
        // SAFETY: the graph is alive, and null lists ask for the count alone.
        .call(DOING, |api| unsafe { (api.cuGraphGetEdges_v2)(graph, none, none, none.cast(), &mut count) })?;
    let (mut from, mut to, mut data) = (vec![NULL; count], vec![NULL; count], vec![PLAIN_EDGE; count]);
    if count > 0 {
        // SAFETY: each list has room for `count` entries.
        context.call(DOING, |api| unsafe {
            (api.cuGraphGetEdges_v2)(graph, from.as_mut_ptr(), to.as_mut_ptr(), data.as_mut_ptr(), &mut count)
        })?;
    }
    let positions: HashMap<usize, usize> = nodes.iter().map(|node| node.0).zip(0..).collect();
    let mut edges = vec![Vec::new(); nodes.len()];
    for ((from, to), data) in from.iter().zip(to).zip(data) {
        if let (Some(from), Some(to)) = (positions.get(&from.0), positions.get(&to.0)) {
            edges[*to].push((*from, data));
        }
    }
    Ok(edges)
}

/// Sorts nodes so that edges lead forwards, which the driver's list does not promise. Gives each node's
/// old position, and its edges by the new ones.
fn in_order<T>(mut edges: Vec<Vec<(usize, T)>>) -> Vec<(usize, Vec<(usize, T)>)> {
    let mut waiting: Vec<usize> = edges.iter().map(Vec::len).collect();
    let mut followers = vec![Vec::new(); edges.len()];
    for (node, after) in edges.iter().enumerate() {
        after.iter().for_each(|(from, _)| followers[*from].push(node));
    }
    let mut ready: BTreeSet<usize> = (0..edges.len()).filter(|node| waiting[*node] == 0).collect();
    let (mut sorted, mut places) = (Vec::new(), vec![0; edges.len()]);
    while let Some(node) = ready.pop_first() {
        places[node] = sorted.len();
        let mut after = std::mem::take(&mut edges[node]);
        after.iter_mut().for_each(|(from, _)| *from = places[*from]);
        sorted.push((node, after));
        for follower in &followers[node] {
            waiting[*follower] -= 1;
            ready.extend((waiting[*follower] == 0).then_some(*follower));
        }
    }
    sorted
}

fn kernel(context: &Context, node: Handle) -> Result<RecordedKernel> {
    // SAFETY: zeros are valid for every field.
    let (mut launch, mut name) = (unsafe { std::mem::zeroed::<KernelParams>() }, std::ptr::null());
    // SAFETY: the node is a live kernel node, and the pointers are to locals.
    let symbol = unsafe {
        context.call(DOING, |api| (api.cuGraphKernelNodeGetParams_v2)(node, &mut launch))?;
        if launch.function == NULL {
            context.call(DOING, |api| (api.cuKernelGetFunction)(&mut launch.function, launch.kernel))?;
        }
        context.call(DOING, |api| (api.cuFuncGetName)(&mut name, launch.function))?;
        CStr::from_ptr(name).to_string_lossy().into()
    };
    // SAFETY: the node holds its arguments either one by one or packed, each of the size that the kernel states.
    let argument = |(position, place): (usize, std::ops::Range<usize>)| unsafe {
        let start = if launch.params.is_null() {
            packed(&launch)?.add(place.start)
        } else {
            (*launch.params.add(position)).cast()
        };
        Some(std::slice::from_raw_parts(start, place.len()).to_vec())
    };
    let arguments = params(context, launch.function).into_iter().enumerate().filter_map(argument).collect();
    let attribute = |attribute| {
        let mut value = 0;
        // SAFETY: the function is alive, and the pointer is to a local.
        context
            .call(DOING, |api| unsafe { (api.cuFuncGetAttribute)(&mut value, attribute, launch.function) })
            .map(|()| value as u32)
    };
    let registers = attribute(function_attribute::REGISTERS)?;
    let shared = attribute(function_attribute::STATIC_SHARED)? + launch.shared;
    Ok(RecordedKernel { symbol, shape: [launch.grid, launch.block], registers, shared, arguments })
}

/// # Safety
/// `launch.extra` must be null, or a list of marks and values that ends with null.
pub(crate) unsafe fn packed(launch: &KernelParams) -> Option<*const u8> {
    // SAFETY: the caller's promise is passed on.
    unsafe { extra(launch, PACKED_ARGUMENTS) }
}

/// The value behind `mark`.
///
/// # Safety
/// As for [`packed`].
pub(crate) unsafe fn extra(launch: &KernelParams, mark: usize) -> Option<*const u8> {
    let mut entry = launch.extra;
    // SAFETY: the walk stops at the list's end.
    unsafe {
        while !entry.is_null() && !(*entry).is_null() {
            if *entry as usize == mark {
                return Some((*entry.add(1)).cast());
            }
            entry = entry.add(2);
        }
    }
    None
}

fn operands(context: &Context, node: Handle, kind: i32) -> Result<Vec<u64>> {
    let mut event = NULL;
    // SAFETY: the node is alive and of the type that each call reads, and the pointers are to locals.
    unsafe {
        Ok(match kind {
            node_type::COPY => {
                let mut copy = CopyShape::default();
                context.call(DOING, |api| (api.cuGraphMemcpyNodeGetParams)(node, &mut copy))?;
                check_copy(context, &copy)?;
                let side = |side: CopySide| {
                    let [array, _, pitch, height] = side.array_and_pitch;
                    let place = match side.memory_type {
                        MEMORY_HOST => side.host,
                        MEMORY_ARRAY => array,
                        _ => side.device as usize,
                    };
                    [place, pitch, height].into_iter().chain(side.origin)
                };
                side(copy.from).chain(side(copy.to)).chain(copy.extent).map(|word| word as u64).collect()
            }
            node_type::FILL => {
                let mut fill = std::mem::zeroed::<FillParams>();
                context.call(DOING, |api| (api.cuGraphMemsetNodeGetParams)(node, &mut fill))?;
                let [pitch, width, height] = [fill.pitch, fill.width, fill.height].map(|word| word as u64);
                vec![fill.to, fill.value.into(), fill.element_size.into(), pitch, width, height]
            }
            node_type::HOST => {
                let mut host = HostParams { function: call_back, data: std::ptr::null() };
                context.call(DOING, |api| (api.cuGraphHostNodeGetParams)(node, &mut host))?;
                vec![host.function as usize as u64, host.data as u64]
            }
            node_type::RECORD => {
                context.call(DOING, |api| (api.cuGraphEventRecordNodeGetEvent)(node, &mut event))?;
                vec![event.0 as u64]
            }
            node_type::WAIT => {
                context.call(DOING, |api| (api.cuGraphEventWaitNodeGetEvent)(node, &mut event))?;
                vec![event.0 as u64]
            }
            _ => Vec::new(),
        })
    }
}

fn check_copy(context: &Context, copy: &CopyShape) -> Result<()> {
    let is_pageable = |side: &CopySide| {
        let address = match side.memory_type {
            MEMORY_HOST => side.host as u64,
            MEMORY_UNIFIED => side.device,
            _ => return false,
        };
        let mut kind = 0;
        // SAFETY: the pointer is to a local. The call fails for memory that the driver does not know.
        context.current(|api| unsafe { (api.cuPointerGetAttribute)(&mut kind, POINTER_MEMORY_TYPE, address) })
            != 0
    };
    if is_pageable(&copy.from) || is_pageable(&copy.to) {
        let message = "the code copies to or from ordinary host memory, which every replay would use again, long after it is gone. \
                       To copy now, write the buffer before recording; to copy on every run, use a pinned buffer";
        return Err(BackendError::new(Failure::Foreign, message));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nodes_are_sorted_so_that_edges_lead_forwards() {
        let edge = |from, relaxed| (from, relaxed);
        let sorted = in_order(vec![vec![edge(2, true), edge(1, false)], vec![], vec![edge(1, false)]]);
        assert_eq!(
            sorted,
            [(1, vec![]), (2, vec![edge(0, false)]), (0, vec![edge(1, true), edge(0, false)])]
        );
    }
}
