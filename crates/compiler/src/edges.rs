//! Finds the fewest edges that keep a list of steps meaning the same.
//!
//! Nodes are dealt onto a bounded number of lanes, each a chain. A vector clock then says in constant
//! time whether one node already follows another, so the whole pass is linear.

use std::collections::HashMap;
use std::ops::Range;

use graphlaunch_ir::{Edge, Hazard, Node, Op, Program, Reason, Slice, Step};

use crate::aliases::Aliases;

/// The most branches. The driver runs no more than this side by side.
const LANES: usize = 32;
/// The most pieces that one buffer is tracked in. With more, neighbours are judged together.
const MAX_SEGMENTS: usize = 256;

/// For each lane, one more than the latest node on it that is known to come first; 0 for none.
type Clock = [u32; LANES];

/// Who last used a piece of memory.
#[derive(Clone, Default)]
struct Segment {
    writer: Option<usize>,
    /// The latest reader on each lane since that write.
    readers: Vec<usize>,
}

/// One group of overlapping buffers, cut wherever a slice starts or ends.
#[derive(Default)]
struct Memory {
    cuts: Vec<u64>,
    segments: Vec<Segment>,
}

impl Memory {
    fn finish_cuts(&mut self) {
        self.cuts.sort_unstable();
        self.cuts.dedup();
        self.cuts.pop();
        self.cuts =
            self.cuts.iter().copied().step_by(self.cuts.len().div_ceil(MAX_SEGMENTS).max(1)).collect();
        self.segments = vec![Segment::default(); self.cuts.len()];
    }

    fn touching(&mut self, range: &Range<u64>) -> &mut [Segment] {
        let first = self.cuts.partition_point(|cut| *cut <= range.start) - 1;
        &mut self.segments[first..self.cuts.partition_point(|cut| *cut < range.end)]
    }
}

struct Inference<'a> {
    program: &'a Program,
    aliases: &'a Aliases,
    memories: HashMap<usize, Memory>,
    nodes: Vec<Node>,
    clocks: Vec<Clock>,
    /// The last node of each lane.
    tails: Vec<usize>,
    last_unknown: Option<usize>,
    last_side_effect: Option<usize>,
}

/// Puts `steps` in one line.
pub(crate) fn in_line(steps: Vec<Step>) -> Vec<Node> {
    let edge = |position: usize| {
        position.checked_sub(1).map(|from| Edge { from, reason: Reason::Order, relaxed: false })
    };
    steps
        .into_iter()
        .enumerate()
        .map(|(position, step)| Node {
            step,
            after: edge(position).into_iter().collect(),
            lane: 0,
            parent: None,
        })
        .collect()
}

/// Orders only those of `steps` that conflict.
pub(crate) fn from_effects(program: &Program, aliases: &Aliases, steps: Vec<Step>) -> Vec<Node> {
    let mut memories: HashMap<usize, Memory> = HashMap::new();
    for step in &steps {
        step.op.each_slice(|slice, _| {
            let range = addresses(program, slice);
            memories.entry(aliases.group(slice.buffer)).or_default().cuts.extend([range.start, range.end]);
        });
    }
    memories.values_mut().for_each(Memory::finish_cuts);
    let (nodes, clocks) = (Vec::with_capacity(steps.len()), Vec::with_capacity(steps.len()));
    let mut inference = Inference {
        program,
        aliases,
        memories,
        nodes,
        clocks,
        tails: Vec::new(),
        last_unknown: None,
        last_side_effect: None,
    };
    for step in steps {
        let wanted = inference.conflicts(&step.op);
        inference.add(step, wanted);
    }
    inference.nodes
}

fn addresses(program: &Program, slice: &Slice) -> Range<u64> {
    let (base, hull) = (program[slice.buffer].address, slice.hull(program));
    base + hull.start..base + hull.end
}

/// Whether `op` prints, or runs foreign code, whose own state no declaration covers: a library's
/// workspace, say, or the order of a communicator's calls.
fn has_side_effects(op: &Op) -> bool {
    op.any(&|op| matches!(op, Op::Foreign(_)) || matches!(op, Op::Launch(launch) if launch.prints))
}

impl Inference<'_> {
    /// The latest node on each lane that `op` must follow.
    fn conflicts(&mut self, op: &Op) -> Vec<Edge> {
        let mut wanted: Vec<Edge> = Vec::new();
        let nodes = &self.nodes;
        let mut follow = |from: usize, reason: Reason| {
            let edge = Edge { from, reason, relaxed: false };
            match wanted.iter_mut().find(|known| nodes[known.from].lane == nodes[from].lane) {
                Some(known) if known.from < from => *known = edge,
                Some(_) => {}
                None => wanted.push(edge),
            }
        };
        op.each_slice(|slice, access| {
            let range = addresses(self.program, slice);
            let Some(memory) = self.memories.get_mut(&self.aliases.group(slice.buffer)) else { return };
            if range.is_empty() || !access.reads && !access.writes {
                return;
            }
            let conflict = |hazard| Reason::Conflict(slice.buffer, hazard);
            for segment in memory.touching(&range) {
                if let Some(writer) = segment.writer {
                    follow(
                        writer,
                        conflict(if access.reads { Hazard::ReadAfterWrite } else { Hazard::WriteAfterWrite }),
                    );
                }
                for reader in segment.readers.iter().filter(|_| access.writes) {
                    follow(*reader, conflict(Hazard::WriteAfterRead));
                }
            }
        });
        if let Some(earlier) = self.last_side_effect.filter(|_| has_side_effects(op)) {
            follow(earlier, Reason::Output);
        }
        let everything = self.tails.iter().filter(|_| op.unknown_effects().is_some());
        everything.chain(&self.last_unknown).for_each(|node| follow(*node, Reason::Unknown));
        wanted
    }

    /// Drops the edges that others imply, and gives the clock of a node behind the rest.
    fn reduce(&self, edges: &mut Vec<Edge>) -> Clock {
        edges.sort_unstable_by_key(|edge| std::cmp::Reverse(edge.from));
        let mut clock = [0; LANES];
        edges.retain(|edge| {
            let needed = clock[usize::from(self.nodes[edge.from].lane)] as usize <= edge.from;
            if needed {
                clock
                    .iter_mut()
                    .zip(&self.clocks[edge.from])
                    .for_each(|(own, other)| *own = (*own).max(*other));
            }
            needed
        });
        clock
    }

    fn add(&mut self, step: Step, mut after: Vec<Edge>) {
        let position = self.nodes.len();
        let mut clock = self.reduce(&mut after);
        let lanes = 0..self.tails.len();
        let finished = lanes
            .clone()
            .filter(|lane| clock[*lane] as usize > self.tails[*lane])
            .max_by_key(|lane| self.tails[*lane]);
        let lane = match (finished, lanes.min_by_key(|lane| self.tails[*lane])) {
            (Some(lane), _) => lane,
            (None, Some(oldest)) if self.tails.len() == LANES => {
                after.push(Edge { from: self.tails[oldest], reason: Reason::Order, relaxed: false });
                clock = self.reduce(&mut after);
                oldest
            }
            (None, _) => {
                self.tails.push(position);
                self.tails.len() - 1
            }
        };
        self.tails[lane] = position;
        clock[lane] = position as u32 + 1;
        self.clocks.push(clock);
        self.nodes.push(Node { step, after, lane: lane as u8, parent: None });
        self.remember(position);
    }

    fn remember(&mut self, position: usize) {
        let nodes = &self.nodes;
        let op = &nodes[position].step.op;
        op.each_slice(|slice, access| {
            let range = addresses(self.program, slice);
            let Some(memory) =
                self.memories.get_mut(&self.aliases.group(slice.buffer)).filter(|_| !range.is_empty())
            else {
                return;
            };
            for segment in memory.touching(&range) {
                if access.writes {
                    segment.writer = Some(position);
                    segment.readers.clear();
                } else if access.reads {
                    segment.readers.retain(|reader| nodes[*reader].lane != nodes[position].lane);
                    segment.readers.push(position);
                }
            }
        });
        if has_side_effects(op) {
            self.last_side_effect = Some(position);
        }
        if op.unknown_effects().is_some() {
            self.last_unknown = Some(position);
        }
    }
}
