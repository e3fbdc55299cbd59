//! Adds nodes to a `CUgraph`.

use std::sync::{Arc, OnceLock};

use graphlaunch_runtime::backend::{
    BackendError, Choice, Failure, Function, Image, Launch, Module as _, Node, Result, Work,
};

use crate::capture::{OwnedGraph, pointer};
use crate::context::Context;
use crate::module::{Module, attributes, with_kernel_params};
use crate::ours;
use crate::stream::{Event, blame, call_back};
use crate::sys::{
    ConditionalParams, CopyParams, CopyShape, CopySide, EdgeData, FillParams, Handle, HostParams,
    MEMORY_UNIFIED, NULL, NodeParams, PLAIN_EDGE, PROGRAMMATIC_EDGE, node_type,
};

/// Only a kernel can set a conditional node's value. This one sets it from a flag, and counts.
const CHOOSER: &str = "
.version 8.3
.target sm_70
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry graphlaunch_choose(.param .u64 handle, .param .u64 flag, .param .u64 tally, .param .u32 bodies, .param .u32 numbered)
{
    .reg .pred %truth, %zero, %counts;
    .reg .b32 %value, %body, %bodies, %numbered;
    .reg .b64 %handle, %flag, %tally;
    ld.param.u64 %handle, [handle];
    ld.param.u64 %flag, [flag];
    ld.param.u64 %tally, [tally];
    ld.param.u32 %bodies, [bodies];
    ld.param.u32 %numbered, [numbered];
    ld.global.u32 %value, [%flag];
    mov.u32 %body, %value;
    setp.eq.u32 %truth, %numbered, 0;
    setp.eq.u32 %zero, %value, 0;
    @%truth selp.u32 %body, 1, 0, %zero;
    @%truth selp.u32 %value, 0, 1, %zero;
    setp.ne.u64 %counts, %tally, 0;
    setp.lt.and.u32 %counts, %body, %bodies, %counts;
    mad.wide.u32 %tally, %body, 8, %tally;
    @%counts red.global.add.u64 [%tally], 1;
    {
        .param .b64 first;
        .param .b32 second;
        st.param.b64 [first], %handle;
        st.param.b32 [second], %value;
        call.uni cudaGraphSetConditional, (first, second);
    }
    ret;
}
";

/// That kernel, loaded when a device first needs it.
#[derive(Default)]
pub(crate) struct Chooser(OnceLock<Result<Arc<dyn Function>>>);

impl Chooser {
    /// The launch that sets the conditional `handle` as `work` says.
    pub fn launch(&self, context: &Arc<Context>, handle: u64, work: &Work) -> Result<Work> {
        let Work::Conditional { choice, flag, tally, bodies } = *work else {
            return Err(BackendError::new(Failure::Driver, "the node has changed its kind"));
        };
        let load = || {
            Arc::new(Module::load(context.clone(), "the kernel for conditions", Image::Ptx(CHOOSER))?)
                .function("graphlaunch_choose")
        };
        let arguments =
            [handle, flag, tally.unwrap_or(0), bodies as u64 | u64::from(choice == Choice::Case) << 32]
                .map(u64::to_le_bytes)
                .concat();
        Ok(Work::Launch(Launch::new(self.0.get_or_init(load).clone()?, [1; 3], [1; 3], arguments)))
    }
}

/// Calls `call` with the driver's form of `work`, whose pointers last for that call only.
pub(crate) fn with_node_params(
    context: &Context,
    work: &Work,
    call: impl FnOnce(&mut NodeParams) -> Result<()>,
) -> Result<()> {
    let mut params = NodeParams::new(node_type::KERNEL);
    match *work {
        Work::Launch(ref launch) => {
            return with_kernel_params(launch, |kernel| {
                params.of.kernel = kernel;
                call(&mut params)
            });
        }
        Work::Copy { from, to, bytes } => {
            let side = |device| CopySide { memory_type: MEMORY_UNIFIED, device, ..CopySide::default() };
            let shape = CopyShape { from: side(from), to: side(to), extent: [bytes, 1, 1] };
            (params.node_type, params.of.copy) =
                (node_type::COPY, CopyParams { flags: [0; 2], context: context.handle, shape });
        }
        Work::Fill { to, value, width, count } => {
            let fill = FillParams {
                to,
                pitch: 0,
                value,
                element_size: width as u32,
                width: count,
                height: 1,
                context: context.handle,
            };
            (params.node_type, params.of.fill) = (node_type::FILL, fill);
        }
        Work::Callback(ref callback) => {
            (params.node_type, params.of.host) =
                (node_type::HOST, HostParams { function: call_back, data: Arc::as_ptr(callback).cast() })
        }
        Work::Record(ref event) => {
            (params.node_type, params.of.handle) = (node_type::RECORD, ours::<Event>(&**event)?.handle)
        }
        Work::Wait(ref event) => {
            (params.node_type, params.of.handle) = (node_type::WAIT, ours::<Event>(&**event)?.handle)
        }
        Work::Conditional { .. } | Work::Capture(_) => {
            return Err(BackendError::new(Failure::Driver, "the step is more than one node"));
        }
    }
    call(&mut params)
}

/// What one of our nodes became.
pub(crate) enum Added {
    Node(Handle),
    /// The nodes that a capture ends with, and the size of the graph after it.
    Captured(Vec<Handle>, usize),
    /// A conditional node, its value's handle, the kernels that set that, and its bodies.
    Conditional {
        node: Handle,
        value: u64,
        choosers: Vec<Handle>,
        bodies: Vec<Handle>,
        work: Work,
    },
}

impl Added {
    fn ends(&self) -> &[Handle] {
        match self {
            Self::Node(node) | Self::Conditional { node, .. } => std::slice::from_ref(node),
            Self::Captured(ends, _) => ends,
        }
    }
}

pub(crate) struct Builder<'a> {
    context: &'a Arc<Context>,
    chooser: &'a Chooser,
    graph: Handle,
    /// What the nodes that have no edges follow.
    roots: Vec<Handle>,
    added: Vec<Added>,
    /// Each node's parent, until another node follows it.
    leaves: Vec<Option<Option<(usize, usize)>>>,
    before: (Vec<Handle>, Vec<EdgeData>),
}

impl<'a> Builder<'a> {
    pub fn new(context: &'a Arc<Context>, chooser: &'a Chooser, graph: Handle, roots: Vec<Handle>) -> Self {
        Self {
            context,
            chooser,
            graph,
            roots,
            added: Vec::new(),
            leaves: Vec::new(),
            before: Default::default(),
        }
    }

    /// Adds `node`. Captured code needs the graph's `owner`, since a failed capture destroys the graph.
    pub fn add(&mut self, node: &Node, owner: Option<&mut OwnedGraph>) -> Result<()> {
        let (handles, edges) = &mut self.before;
        handles.clear();
        edges.clear();
        handles.extend(self.roots.iter().filter(|_| node.after.is_empty() && node.parent.is_none()));
        for edge in &node.after {
            edges.resize(handles.len(), PLAIN_EDGE);
            handles.extend(self.added[edge.from].ends());
            edges.resize(handles.len(), if edge.relaxed { PROGRAMMATIC_EDGE } else { PLAIN_EDGE });
            self.leaves[edge.from] = None;
        }
        edges.resize(handles.len(), PLAIN_EDGE);
        let graph = match node.parent.map(|(parent, body)| (&self.added[parent], body)) {
            Some((Added::Conditional { bodies, .. }, body)) => bodies[body],
            _ => self.graph,
        };
        let added = match (&node.task.work, owner) {
            (Work::Capture(capture), Some(owner)) => owner
                .capture(capture, &self.before.0)
                .and_then(|ends| Ok(Added::Captured(ends, owner.node_count()?))),
            (work @ Work::Conditional { choice, bodies, .. }, _) => {
                self.conditional(graph, work, *choice, *bodies)
            }
            (work, _) => self.simple(graph, work).map(Added::Node),
        };
        self.added.push(added.map_err(|error| blame(error, &node.task))?);
        self.leaves.push(Some(node.parent));
        Ok(())
    }

    fn add_node(&self, graph: Handle, params: &mut NodeParams) -> Result<Handle> {
        let ((before, edges), mut node) = (&self.before, NULL);
        // SAFETY: both lists have the stated length, and the driver copies all that it is given.
        self.context.call("add the step to a graph", |api| unsafe {
            (api.cuGraphAddNode_v2)(&mut node, graph, pointer(before), pointer(edges), before.len(), params)
        })?;
        Ok(node)
    }

    fn simple(&self, graph: Handle, work: &Work) -> Result<Handle> {
        let mut node = NULL;
        with_node_params(self.context, work, |params| {
            self.add_node(graph, params).map(|added| node = added)
        })?;
        for attribute in if let Work::Launch(launch) = work { attributes(launch) } else { Vec::new() } {
            // SAFETY: the node is a live kernel node, and the value is a whole union.
            self.context.call("set a launch's attribute", |api| unsafe {
                (api.cuGraphKernelNodeSetAttribute)(node, attribute.id, &attribute.value)
            })?;
        }
        Ok(node)
    }

    fn conditional(&mut self, graph: Handle, work: &Work, choice: Choice, bodies: usize) -> Result<Added> {
        let (context, mut value) = (self.context, 0);
        // SAFETY: the graph is alive, and the pointer is to a local.
        context.call("create a condition", |api| unsafe {
            (api.cuGraphConditionalHandleCreate)(&mut value, graph, context.handle, 0, 0)
        })?;
        let chooser = self.simple(graph, &self.chooser.launch(context, value, work)?)?;
        self.before = (vec![chooser], vec![PLAIN_EDGE]);
        let kind = match choice {
            Choice::If => 0,
            Choice::While => 1,
            Choice::Case => 2,
        };
        let mut params = NodeParams::new(node_type::CONDITIONAL);
        params.of.conditional = ConditionalParams {
            handle: value,
            kind,
            bodies: bodies as u32,
            graphs: std::ptr::null(),
            context: context.handle,
        };
        let node = self.add_node(graph, &mut params)?;
        // SAFETY: the driver has set `graphs` to a list of the node's bodies.
        let bodies = unsafe { std::slice::from_raw_parts(params.of.conditional.graphs, bodies) }.into();
        Ok(Added::Conditional { node, value, choosers: vec![chooser], bodies, work: work.clone() })
    }

    /// Ends each loop's body with a new test. Gives what the nodes became, and the ones that the graph ends with.
    pub fn finish(mut self) -> Result<(Vec<Added>, Vec<Handle>)> {
        let mut leaves = std::collections::HashMap::<_, Vec<Handle>>::new();
        for (added, parent) in self.added.iter().zip(&self.leaves) {
            parent.iter().for_each(|parent| leaves.entry(*parent).or_default().extend(added.ends()));
        }
        let mut all = std::mem::take(&mut self.added);
        for (position, added) in all.iter_mut().enumerate() {
            if let Added::Conditional {
                value,
                choosers,
                bodies,
                work: work @ Work::Conditional { choice: Choice::While, .. },
                ..
            } = added
            {
                let ends = leaves.remove(&Some((position, 0))).unwrap_or_default();
                self.before = (ends.clone(), vec![PLAIN_EDGE; ends.len()]);
                choosers.push(self.simple(bodies[0], &self.chooser.launch(self.context, *value, work)?)?);
            }
        }
        Ok((all, leaves.remove(&None).unwrap_or(self.roots)))
    }
}
