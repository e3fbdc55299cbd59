//! Sends a lane's work to the driver, plainly or as graphs. The lane's context must be current.

use std::ffi::c_void;
use std::ptr::null;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use graphlaunch_batcher::{Device, FastMap, Kind, Work, Works};
use graphlaunch_sys::driver::*;

use crate::code::branches::{self, Sample};
use crate::code::twins::Twins;
use crate::driver::{api, beside_captures, checked, output};
use crate::forms::{Form, GRID_WORDS, grid_of};
use crate::kernels::Kernel;
use crate::lanes::Place;
use crate::process;
use crate::request::{Extent, Shape};

const RELAXED_EDGE: CUgraphEdgeData = CUgraphEdgeData {
    from_port: CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC as u8,
    to_port: 0,
    type_: CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC as u8,
    reserved: [0; 5],
};

struct Node {
    handle: usize,
    /// The `CUfunction` that it runs in the place of its kernel.
    twin: Option<usize>,
}

/// The last node of a chain that is being built.
struct ChainEnd {
    node: CUgraphNode,
    /// For a kernel, whether it starts early by the program's own wish.
    starts_early: Option<bool>,
}

#[derive(Default)]
pub struct Graph {
    /// A patch names its node in the graph that the executable was made from, so that is kept.
    source: usize,
    executable: usize,
    nodes: Vec<Node>,
    /// How many of those run a twin.
    twins: u64,
    /// Whether it has several chains. The proof for those holds only for the arguments that it was built with.
    is_branched: bool,
    /// Its kernels, each once.
    kernels: Vec<Arc<Kernel>>,
}

#[derive(Default)]
pub struct Sender {
    pub context: usize,
    pub stream: usize,
    /// By their kinds.
    pub forms: Vec<Form>,
    pub twins: Twins,
    /// The launches that ran as twins.
    pub overlapped: u64,
    /// Those that ran in graphs of several chains.
    pub branched: u64,
    /// Set when the driver refuses work that it had accepted before. The context has then probably faulted.
    pub has_failed: Arc<AtomicBool>,
    /// The list that a launch's `kernelParams` or `extra` points to.
    pointers: Vec<usize>,
}

impl Sender {
    pub fn new(Place { context, stream }: Place) -> Self {
        Self { context, stream, ..Self::default() }
    }

    /// Says of a kind whether `test` holds for its form.
    pub fn kinds_where<T: Fn(&Form) -> bool>(&self, test: T) -> impl Fn(Kind) -> bool + use<T> {
        let answers: Vec<bool> = self.forms.iter().map(test).collect();
        move |kind| answers[kind.0 as usize]
    }

    /// The pointers are into `words` and `pointers`.
    fn kernel_params(
        pointers: &mut Vec<usize>,
        (shape, kernel): (&Shape, &Kernel),
        words: &[u64],
        twin: Option<usize>,
    ) -> CUDA_KERNEL_NODE_PARAMS {
        let mut params = CUDA_KERNEL_NODE_PARAMS { sharedMemBytes: shape.shared, ..Default::default() };
        [params.gridDimX, params.gridDimY, params.gridDimZ] = grid_of(words);
        [params.blockDimX, params.blockDimY, params.blockDimZ] = shape.block;
        match twin {
            None if kernel.is_in_library => params.kern = shape.function as _,
            _ => params.func = twin.unwrap_or(shape.function) as _,
        }
        let arguments = words[GRID_WORDS..].as_ptr() as usize;
        pointers.clear();
        if let Some(bytes) = shape.packed_bytes {
            let [buffer, size, end] = [
                CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT,
                CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT,
                CU_LAUNCH_PARAM_END_AS_INT,
            ];
            // The size itself stands behind the list's end.
            pointers.extend([buffer as usize, arguments, size as usize, 0, end as usize, bytes]);
            pointers[3] = pointers.as_ptr() as usize + 5 * size_of::<usize>();
            params.extra = pointers.as_mut_ptr().cast::<*mut c_void>();
        } else if !kernel.parameters.is_empty() {
            pointers.extend(kernel.parameters.iter().map(|parameter| arguments + parameter.start));
            params.kernelParams = pointers.as_mut_ptr().cast::<*mut c_void>();
        }
        params
    }

    /// The pointers are into `work` and `self.pointers`.
    fn node_params(&mut self, work: Work<'_>, twin: Option<usize>) -> CUgraphNodeParams {
        let (mut params, ctx) = (CUgraphNodeParams::default(), self.context as CUcontext);
        let of = &mut params.__bindgen_anon_1;
        params.type_ = match &self.forms[work.kind.0 as usize] {
            Form::Launch(shape, kernel) => {
                let kernel = Self::kernel_params(&mut self.pointers, (shape, kernel), work.words, twin);
                // SAFETY: the third version of this struct has the fields of the second.
                of.kernel = unsafe {
                    std::mem::transmute::<CUDA_KERNEL_NODE_PARAMS, CUDA_KERNEL_NODE_PARAMS_v3>(kernel)
                };
                CU_GRAPH_NODE_TYPE_KERNEL
            }
            Form::Transfer(Extent::Copy { bytes }) => {
                let copy = CUDA_MEMCPY3D {
                    dstMemoryType: CU_MEMORYTYPE_DEVICE,
                    dstDevice: work.words[0],
                    srcMemoryType: CU_MEMORYTYPE_DEVICE,
                    srcDevice: work.words[1],
                    WidthInBytes: *bytes,
                    Height: 1,
                    Depth: 1,
                    ..Default::default()
                };
                of.memcpy = CUDA_MEMCPY_NODE_PARAMS { copyCtx: ctx, copyParams: copy, ..Default::default() };
                CU_GRAPH_NODE_TYPE_MEMCPY
            }
            Form::Transfer(Extent::Fill { width, count }) => {
                of.memset = CUDA_MEMSET_NODE_PARAMS_v2 {
                    dst: work.words[0],
                    pitch: 0,
                    value: work.words[1] as u32,
                    elementSize: *width as u32,
                    width: *count,
                    height: 1,
                    ctx,
                };
                CU_GRAPH_NODE_TYPE_MEMSET
            }
        };
        params
    }

    /// The chain of each launch, if they are proved to fall into several.
    fn chains_of(&self, works: &Works) -> Option<Vec<usize>> {
        let proved = self.twins.branches.as_ref().filter(|_| !branches::is_order_exposed())?;
        let chain_of = |work: Work<'_>| match &self.forms[work.kind.0 as usize] {
            Form::Launch(shape, kernel) => {
                self.twins.of(shape, kernel, grid_of(work.words)).and(proved.chain_of(shape, work.words))
            }
            Form::Transfer(_) => None,
        };
        let chains: Vec<usize> = works.iter().map(chain_of).collect::<Option<_>>()?;
        chains.iter().any(|chain| *chain != chains[0]).then_some(chains)
    }

    /// Adds each launch, copy or fill behind the one before it in its chain, and instantiates the result.
    fn fill_graph(&mut self, graph: &mut Graph, works: &Works) -> Option<()> {
        let chains = self.chains_of(works);
        graph.is_branched = chains.is_some();
        let mut ends: FastMap<usize, ChainEnd> = FastMap::default();
        for (position, work) in works.iter().enumerate() {
            let chain = chains.as_ref().map_or(0, |chains| chains[position]);
            let before = ends.get(&chain).map(|end| end.node);
            let last_starts_early = ends.get(&chain).and_then(|end| end.starts_early);
            let (mut twin, mut attributes, mut starts_early) = (None, None, None);
            if let Form::Launch(shape, kernel) = &self.forms[work.kind.0 as usize] {
                attributes = shape.attributes;
                starts_early = Some(attributes.is_some_and(|given| given.starts_early()));
                // A twin waits only for the kernel in front of it, so that one must not overtake others.
                twin = self
                    .twins
                    .of(shape, kernel, grid_of(work.words))
                    .filter(|_| last_starts_early == Some(false));
                if !graph.kernels.iter().any(|known| Arc::ptr_eq(known, kernel)) {
                    graph.kernels.push(kernel.clone());
                }
            }
            let is_relaxed = last_starts_early.is_some() && (twin.is_some() || starts_early == Some(true));
            let mut params = self.node_params(work, twin);
            let (edge, count) = (if is_relaxed { &RELAXED_EDGE } else { null() }, before.is_some().into());
            let before = before.as_ref().map_or(null(), std::ptr::from_ref);
            // SAFETY: the graph and the node before are live, and the parameters' pointers last for the call.
            let node = output(|node| unsafe {
                (api().cuGraphAddNode_v2)(node, graph.source as _, before, edge, count, &mut params)
            })?;
            for attribute in attributes.iter().flat_map(|given| given.list()) {
                if attribute.id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION {
                    // SAFETY: the node is live, and the value is that of this attribute.
                    checked(unsafe {
                        (api().cuGraphKernelNodeSetAttribute)(node, attribute.id, &attribute.value)
                    })
                    .ok()?;
                }
            }
            ends.insert(chain, ChainEnd { node, starts_early });
            graph.twins += u64::from(twin.is_some());
            graph.nodes.push(Node { handle: node as usize, twin });
        }
        // SAFETY: the graph is live.
        let executable =
            output(|made| unsafe { (api().cuGraphInstantiateWithFlags)(made, graph.source as _, 0) })?;
        graph.executable = executable as usize;
        Some(())
    }

    fn launch_plainly(&mut self, work: Work<'_>) -> CUresult {
        let (stream, words) = (self.stream as CUstream, work.words);
        // SAFETY: this is work that the program asked for, and that the driver would have taken then.
        unsafe {
            match &self.forms[work.kind.0 as usize] {
                Form::Launch(shape, kernel) => {
                    let params = Self::kernel_params(&mut self.pointers, (shape, kernel), words, None);
                    let (function, arguments, extra) =
                        (shape.function as _, params.kernelParams, params.extra);
                    let ([x, y, z], [width, height, depth], shared) =
                        (grid_of(words), shape.block, shape.shared);
                    let Some(attributes) = shape.attributes else {
                        let launch = api().cuLaunchKernel;
                        return launch(
                            function, x, y, z, width, height, depth, shared, stream, arguments, extra,
                        );
                    };
                    let mut attributes: Vec<_> = attributes.list().collect();
                    let mut config =
                        CUlaunchConfig { sharedMemBytes: shared, hStream: stream, ..Default::default() };
                    [config.gridDimX, config.gridDimY, config.gridDimZ] = [x, y, z];
                    [config.blockDimX, config.blockDimY, config.blockDimZ] = shape.block;
                    (config.attrs, config.numAttrs) = (attributes.as_mut_ptr(), attributes.len() as u32);
                    (api().cuLaunchKernelEx)(&config, function, arguments, extra)
                }
                Form::Transfer(Extent::Copy { bytes }) => {
                    (api().cuMemcpyDtoDAsync_v2)(words[0], words[1], *bytes, stream)
                }
                Form::Transfer(Extent::Fill { width, count }) => match width {
                    1 => (api().cuMemsetD8Async)(words[0], words[1] as u8, *count, stream),
                    2 => (api().cuMemsetD16Async)(words[0], words[1] as u16, *count, stream),
                    _ => (api().cuMemsetD32Async)(words[0], words[1] as u32, *count, stream),
                },
            }
        }
    }
}

impl Device for Sender {
    type Graph = Graph;

    fn send(&mut self, work: Work<'_>) {
        if let Err(status) = checked(self.launch_plainly(work)) {
            self.has_failed.store(true, Relaxed);
            process::keep_error(status);
        }
    }

    fn build(&mut self, works: &Works) -> Option<Graph> {
        beside_captures(|| {
            // SAFETY: the pointer is to a local, and the flags must be 0.
            let source = output(|graph| unsafe { (api().cuGraphCreate)(graph, 0) })? as usize;
            let mut graph = Graph { source, ..Graph::default() };
            match self.fill_graph(&mut graph, works) {
                Some(()) => return Some(graph),
                None => self.destroy(graph),
            }
            None
        })
    }

    fn can_use(&mut self, graph: &Graph, needs_patches: bool) -> bool {
        let is_stale = graph.is_branched && (needs_patches || branches::is_order_exposed());
        if is_stale {
            self.twins.branches = None;
        }
        !is_stale
    }

    fn patch(&mut self, graph: &mut Graph, node: usize, work: Work<'_>) -> bool {
        let (executable, Node { handle, twin }) = (graph.executable as CUgraphExec, &graph.nodes[node]);
        // SAFETY: the executable and its source are live, and the parameters' pointers last for the call.
        let status = unsafe {
            if let Form::Launch(shape, kernel) = &self.forms[work.kind.0 as usize] {
                let params = Self::kernel_params(&mut self.pointers, (shape, kernel), work.words, *twin);
                (api().cuGraphExecKernelNodeSetParams_v2)(executable, *handle as _, &params)
            } else {
                (api().cuGraphExecNodeSetParams)(executable, *handle as _, &mut self.node_params(work, None))
            }
        };
        status == CUDA_SUCCESS
    }

    fn replay(&mut self, graph: &Graph, works: &Works) -> bool {
        // SAFETY: the graph holds work that the program asked for on this stream.
        if unsafe { (api().cuGraphLaunch)(graph.executable as _, self.stream as _) } != CUDA_SUCCESS {
            return false;
        }
        self.overlapped += graph.twins;
        self.branched += if graph.is_branched { works.len() as u64 } else { 0 };
        self.twins.replayed(&graph.kernels, works.len(), self.stream);
        self.twins.offer_sample(|| Sample::of(works.iter(), &self.forms));
        true
    }

    fn destroy(&mut self, graph: Graph) {
        // SAFETY: both are ours, and the driver lets replays in flight finish.
        beside_captures(|| unsafe {
            if graph.executable != 0 {
                (api().cuGraphExecDestroy)(graph.executable as _);
            }
            (api().cuGraphDestroy)(graph.source as _);
        });
    }
}
