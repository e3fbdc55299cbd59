//! Stream capture, and the calls that invalidate one.

use std::cell::Cell;
use std::collections::HashSet;
use std::ffi::c_uint;
use std::thread::ThreadId;

use graphlaunch_sys::driver::*;

use crate::graph::{Edge, Graph, Owner};
use crate::interface::{CaptureId, ContextId, GraphId, In, NodeId, Out, StreamId, new_handle};
use crate::stream::Flavour;
use crate::work::Work;
use crate::{Driver, Result, require};

pub struct Capture {
    pub id: CaptureId,
    pub context: ContextId,
    pub graph: GraphId,
    pub is_invalidated: bool,
    origin: StreamId,
    mode: CUstreamCaptureMode,
    thread: ThreadId,
    /// The last nodes of its streams that have been destroyed. They must be joined too.
    orphans: Vec<NodeId>,
}

/// A point in a capture: the nodes that the next work would follow, and by what edges.
#[derive(Clone)]
pub struct Position {
    pub capture: CaptureId,
    nodes: Vec<NodeId>,
    edges: Vec<Edge>,
}

impl Position {
    fn new(capture: CaptureId, after: impl IntoIterator<Item = (NodeId, Edge)>) -> Self {
        let mut position = Self { capture, nodes: Vec::new(), edges: Vec::new() };
        position.add(after);
        position
    }

    fn add(&mut self, after: impl IntoIterator<Item = (NodeId, Edge)>) {
        for (node, edge) in after {
            if !self.nodes.contains(&node) {
                self.nodes.push(node);
                self.edges.push(edge);
            }
        }
    }

    fn after(&self) -> impl Iterator<Item = (NodeId, Edge)> {
        self.nodes.iter().copied().zip(self.edges.iter().copied())
    }
}

thread_local! {
    static MODE: Cell<CUstreamCaptureMode> = const { Cell::new(CU_STREAM_CAPTURE_MODE_GLOBAL) };
}

impl Driver {
    pub fn capture_of(&self, stream: StreamId) -> Option<&Capture> {
        self.streams[stream].capturing.as_ref().map(|position| &self.captures[position.capture])
    }

    /// Invalidates the captures that a call conflicts with, and fails with `status` if there are any.
    pub fn invalidate_captures(&mut self, status: CUresult, conflicts: impl Fn(&Capture) -> bool) -> Result {
        let conflicting = self.captures.0.values_mut().filter(|capture| conflicts(capture));
        require(conflicting.map(|capture| capture.is_invalidated = true).count() == 0, status)
    }

    /// For a call that cannot be captured.
    pub fn refuse_if_capturing(&mut self, stream: StreamId) -> Result {
        let own = self.capture_of(stream).map(|capture| capture.id);
        self.invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, |capture| Some(capture.id) == own)
    }

    /// For a call that allocates, frees or waits, which the capture modes govern.
    pub fn refuse_if_unsafe_in_capture(&mut self) -> Result {
        let mode = MODE.get();
        self.invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, |capture| {
            let both_global = [mode, capture.mode] == [CU_STREAM_CAPTURE_MODE_GLOBAL; 2];
            let is_relaxed = [mode, capture.mode].contains(&CU_STREAM_CAPTURE_MODE_RELAXED);
            !is_relaxed && (both_global || capture.thread == std::thread::current().id())
        })
    }

    /// If `stream` is a legacy stream, the captures of the blocking streams that it would wait for.
    pub fn captures_that_block(&self, stream: StreamId) -> Vec<CaptureId> {
        let own = &self.streams[stream];
        if own.flavour != Flavour::Legacy {
            return Vec::new();
        }
        let blocking =
            self.streams.0.values().filter(|s| s.flavour == Flavour::Blocking && s.context == own.context);
        blocking.filter_map(|stream| Some(stream.capturing.as_ref()?.capture)).collect()
    }

    /// Adds a node for `work`. A launch that `may_start_early` gets programmatic edges from other launches.
    pub fn capture_work(&mut self, stream: StreamId, work: Work, may_start_early: bool) -> Result {
        let position = self.streams[stream].capturing.as_ref().expect("the stream is being captured");
        let (capture, mut after) = (position.capture, position.after().collect::<Vec<_>>());
        for (node, edge) in &mut after {
            if may_start_early && matches!(*self.nodes[*node].work, Work::Launch(_)) {
                *edge = Edge::PROGRAMMATIC;
            }
        }
        let added = self.add_node(self.captures[capture].graph, work, after);
        let node = added.inspect_err(|_| self.captures[capture].is_invalidated = true)?;
        self.streams[stream].capturing = Some(Position::new(capture, [(node, Edge::PLAIN)]));
        Ok(())
    }

    /// Makes `stream` wait for an event that was recorded at `position`.
    pub fn join_capture(&mut self, stream: StreamId, position: Position) -> Result {
        let theirs = position.capture;
        require(!self.captures.get(theirs)?.is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)?;
        let stream = &mut self.streams[stream];
        match &mut stream.capturing {
            None if stream.flavour == Flavour::Legacy => {
                return self
                    .invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, |capture| capture.id == theirs);
            }
            None => stream.capturing = Some(position),
            Some(own) if own.capture == theirs => own.add(position.after()),
            Some(own) => {
                let both = [own.capture, theirs];
                return self.invalidate_captures(CUDA_ERROR_STREAM_CAPTURE_MERGE, |capture| {
                    both.contains(&capture.id)
                });
            }
        }
        Ok(())
    }

    /// For a stream that is destroyed at `position`.
    pub fn leave_capture(&mut self, stream: StreamId, position: Position) {
        let capture = &mut self.captures[position.capture];
        capture.orphans.extend(position.nodes);
        if capture.origin == stream {
            let (capture, _) = self.close_capture(position.capture);
            self.destroy_graph(capture.graph);
        }
    }

    fn begin_capture(
        &mut self,
        stream: StreamId,
        graph: Option<GraphId>,
        after: Vec<(NodeId, Edge)>,
        mode: CUstreamCaptureMode,
    ) -> Result {
        let origin = self.stream(stream)?;
        let stream = &self.streams[origin];
        require(mode <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE)?;
        require(stream.flavour != Flavour::Legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED)?;
        require(stream.capturing.is_none(), CUDA_ERROR_ILLEGAL_STATE)?;
        let graph = graph.unwrap_or_else(|| self.graphs.add(Graph::new(Owner::Caller)));
        let (id, context, thread) = (new_handle(), stream.context, std::thread::current().id());
        let orphans = Vec::new();
        self.captures
            .0
            .insert(id, Capture { id, context, graph, is_invalidated: false, origin, mode, thread, orphans });
        self.streams[origin].capturing = Some(Position::new(id, after));
        Ok(())
    }

    /// Takes all streams out of a capture. Gives it, and the nodes that they ended with.
    fn close_capture(&mut self, id: CaptureId) -> (Capture, Vec<NodeId>) {
        let capture = self.captures.remove(id).expect("the capture is open");
        let positions =
            self.streams.0.values_mut().filter_map(|s| s.capturing.take_if(|at| at.capture == id));
        let ends =
            positions.flat_map(|position| position.nodes).chain(capture.orphans.iter().copied()).collect();
        (capture, ends)
    }

    /// `nodes`, and all that have a path to one of them.
    fn with_ancestors(&self, mut nodes: Vec<NodeId>) -> HashSet<NodeId> {
        let mut found = HashSet::new();
        while let Some(node) = nodes.pop() {
            if found.insert(node) {
                nodes.extend(self.nodes[node].after.iter().map(|(from, _)| *from));
            }
        }
        found
    }

    fn capture_status(&mut self, stream: StreamId) -> Result<(StreamId, CUstreamCaptureStatus)> {
        let stream = self.stream(stream)?;
        require(self.captures_that_block(stream).is_empty(), CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)?;
        let status = match self.capture_of(stream) {
            None => CU_STREAM_CAPTURE_STATUS_NONE,
            Some(capture) if capture.is_invalidated => CU_STREAM_CAPTURE_STATUS_INVALIDATED,
            Some(_) => CU_STREAM_CAPTURE_STATUS_ACTIVE,
        };
        Ok((stream, status))
    }
}

entry_points!(
    fn cuThreadExchangeStreamCaptureMode(_: &mut Driver, mode: Out<CUstreamCaptureMode>) -> Result {
        require(mode.get()? <= CU_STREAM_CAPTURE_MODE_RELAXED, CUDA_ERROR_INVALID_VALUE)?;
        mode.set(MODE.replace(mode.get()?))
    }

    fn cuStreamBeginCapture_v2(driver: &mut Driver, stream: StreamId, mode: CUstreamCaptureMode) -> Result {
        driver.begin_capture(stream, None, Vec::new(), mode)
    }

    fn cuStreamBeginCaptureToGraph(
        driver: &mut Driver,
        stream: StreamId,
        graph: GraphId,
        nodes: In<NodeId>,
        edges: In<CUgraphEdgeData>,
        count: usize,
        mode: CUstreamCaptureMode,
    ) -> Result {
        // SAFETY: the count came with the lists.
        let after = unsafe { driver.dependencies(graph, &nodes, &edges, count) }?;
        driver.begin_capture(stream, Some(graph), after, mode)
    }

    fn cuStreamEndCapture(driver: &mut Driver, stream: StreamId, graph: Out<GraphId>) -> Result {
        graph.set_if_wanted(GraphId::NULL);
        let stream = driver.stream(stream)?;
        let position = driver.streams[stream].capturing.clone().ok_or(CUDA_ERROR_ILLEGAL_STATE)?;
        let capture = &mut driver.captures[position.capture];
        if capture.origin != stream {
            capture.is_invalidated = true;
            return Err(CUDA_ERROR_STREAM_CAPTURE_UNMATCHED);
        }
        let (capture, ends) = driver.close_capture(position.capture);
        let is_own =
            capture.mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture.thread == std::thread::current().id();
        let ended = require(is_own, CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD)
            .and(require(!capture.is_invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED))
            .and_then(|()| {
                // Most captures have no fork, and need no search.
                let forks: Vec<_> = ends.into_iter().filter(|end| !position.nodes.contains(end)).collect();
                let joined =
                    driver.with_ancestors(if forks.is_empty() { Vec::new() } else { position.nodes });
                require(forks.iter().all(|end| joined.contains(end)), CUDA_ERROR_STREAM_CAPTURE_UNJOINED)
            });
        match ended {
            Ok(()) => graph.set_if_wanted(capture.graph),
            // The real driver does this even to a graph that the caller gave it.
            Err(_) => driver.destroy_graph(capture.graph),
        }
        ended
    }

    fn cuStreamIsCapturing(
        driver: &mut Driver,
        stream: StreamId,
        status: Out<CUstreamCaptureStatus>,
    ) -> Result {
        status.set(driver.capture_status(stream)?.1)
    }

    fn cuStreamGetCaptureInfo_v3(
        driver: &mut Driver,
        stream: StreamId,
        status: Out<CUstreamCaptureStatus>,
        id: Out<CaptureId>,
        graph: Out<GraphId>,
        nodes: Out<*const CUgraphNode>,
        edges: Out<*const CUgraphEdgeData>,
        count: Out<usize>,
    ) -> Result {
        let (stream, found) = driver.capture_status(stream)?;
        status.set(found)?;
        if let Some(position) = &driver.streams[stream].capturing
            && found == CU_STREAM_CAPTURE_STATUS_ACTIVE
        {
            let is_lossy =
                !nodes.is_null() && edges.is_null() && !position.edges.iter().all(|edge| edge.is_plain());
            require(!is_lossy, CUDA_ERROR_LOSSY_QUERY)?;
            id.set_if_wanted(position.capture);
            graph.set_if_wanted(driver.captures[position.capture].graph);
            nodes.set_if_wanted(position.nodes.as_ptr().cast());
            edges.set_if_wanted(position.edges.as_ptr().cast());
            count.set_if_wanted(position.nodes.len());
        }
        Ok(())
    }

    fn cuStreamUpdateCaptureDependencies_v2(
        driver: &mut Driver,
        stream: StreamId,
        nodes: Out<NodeId>,
        edges: In<CUgraphEdgeData>,
        count: usize,
        flags: c_uint,
    ) -> Result {
        let stream = driver.stream_for_work(stream)?;
        let capture = driver.capture_of(stream).ok_or(CUDA_ERROR_ILLEGAL_STATE)?;
        // SAFETY: the count came with the lists.
        let (id, after) =
            (capture.id, unsafe { driver.dependencies(capture.graph, &nodes.as_in(), &edges, count) }?);
        match (flags, &mut driver.streams[stream].capturing) {
            (CU_STREAM_ADD_CAPTURE_DEPENDENCIES, Some(position)) => position.add(after),
            (CU_STREAM_SET_CAPTURE_DEPENDENCIES, position) => *position = Some(Position::new(id, after)),
            _ => return Err(CUDA_ERROR_INVALID_VALUE),
        }
        Ok(())
    }
);
