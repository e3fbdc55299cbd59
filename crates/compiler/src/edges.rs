//! Finds the fewest edges that preserve the meaning of running a list of steps in order.
//!
//! Nodes are assigned to a bounded number of lanes, each a chain. A vector clock then says in constant time
//! whether one node already follows another, so the whole search is linear.

use std::collections::BTreeMap;
use std::ops::Range;

use graphlaunch_ir::{Edge, EntityRef, Hazard, NodeId, Op, Program, Reason, Slice, Step};

use crate::aliases::Aliases;

/// The most branches. The driver runs no more than this side by side.
pub(crate) const LANES: usize = 32;
/// The most pieces that one buffer is tracked in. With more, neighbours are judged together.
const MAX_SEGMENTS: usize = 256;

/// For each lane, one more than the latest node on it that is known to come first; 0 for none.
type Clock = [u32; LANES];

/// A step's place in the graph that has one node for each step.
pub(crate) struct Link {
    pub after: Vec<(Edge, Reason)>,
    pub lane: u8,
}

/// A node's position and its lane, together so that neither costs a look-up.
type Placed = (u32, u8);

/// Who last used a piece of memory.
#[derive(Clone, Default)]
struct Segment {
    writer: Option<Placed>,
    /// The latest reader on each lane since that write.
    readers: Vec<Placed>,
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
    /// By alias group. It has only the groups that the steps use, since a program may have far more.
    memories: BTreeMap<usize, Memory>,
    links: Vec<Link>,
    clocks: Vec<Clock>,
    /// The last node of each lane.
    tails: Vec<usize>,
    last_unknown: Option<Placed>,
    last_with_hidden_state: Option<Placed>,
}

/// Puts `count` steps in one line.
pub(crate) fn in_line(count: usize) -> Vec<Link> {
    let edge =
        |position: usize| position.checked_sub(1).map(|from| (Edge::plain(NodeId::new(from)), Reason::Order));
    (0..count).map(|position| Link { after: edge(position).into_iter().collect(), lane: 0 }).collect()
}

/// Orders only those of `steps` that conflict.
pub(crate) fn from_effects(program: &Program, aliases: &Aliases, steps: &[Step]) -> Vec<Link> {
    let mut memories: BTreeMap<usize, Memory> = BTreeMap::new();
    for step in steps {
        step.op.each_slice(|slice, _| {
            let range = addresses(program, slice);
            memories.entry(aliases.group(slice.buffer)).or_default().cuts.extend([range.start, range.end]);
        });
    }
    memories.values_mut().for_each(Memory::finish_cuts);
    let (links, clocks) = (Vec::with_capacity(steps.len()), Vec::with_capacity(steps.len()));
    let mut inference = Inference {
        program,
        aliases,
        memories,
        links,
        clocks,
        tails: Vec::new(),
        last_unknown: None,
        last_with_hidden_state: None,
    };
    let mut wanted = Vec::with_capacity(LANES + 1);
    for step in steps {
        inference.conflicts(&step.op, &mut wanted);
        let placed = inference.add(&mut wanted);
        inference.remember(&step.op, placed);
    }
    inference.links
}

fn addresses(program: &Program, slice: &Slice) -> Range<u64> {
    let (base, hull) = (program[slice.buffer].address, slice.hull(program));
    base + hull.start..base + hull.end
}

impl Inference<'_> {
    /// Sets `wanted` to the latest node on each lane that `op` must follow.
    fn conflicts(&mut self, op: &Op, wanted: &mut Vec<(Placed, Reason)>) {
        let (mut latest, mut reasons): (Clock, _) = ([0; LANES], [Reason::Order; LANES]);
        let mut follow = |(node, lane): Placed, reason: Reason| {
            let lane = usize::from(lane);
            if latest[lane] <= node {
                (latest[lane], reasons[lane]) = (node + 1, reason);
            }
        };
        op.each_slice(|slice, access| {
            let range = addresses(self.program, slice);
            if range.is_empty() || !access.reads && !access.writes {
                return;
            }
            let conflict = |hazard| Reason::Conflict(slice.buffer, hazard);
            for segment in self.memories.entry(self.aliases.group(slice.buffer)).or_default().touching(&range)
            {
                if let Some(writer) = segment.writer {
                    follow(
                        writer,
                        conflict(if access.reads { Hazard::ReadAfterWrite } else { Hazard::WriteAfterWrite }),
                    );
                }
                if access.writes {
                    segment
                        .readers
                        .iter()
                        .for_each(|reader| follow(*reader, conflict(Hazard::WriteAfterRead)));
                }
            }
        });
        if let Some(earlier) = self.last_with_hidden_state.filter(|_| op.has_hidden_state()) {
            follow(earlier, Reason::HiddenState);
        }
        if op.unknown_effects().is_some() {
            (0..).zip(&self.tails).for_each(|(lane, tail)| follow((*tail as u32, lane), Reason::Unknown));
        }
        self.last_unknown.into_iter().for_each(|unknown| follow(unknown, Reason::Unknown));
        wanted.clear();
        wanted.extend(
            (0..LANES)
                .filter(|lane| latest[*lane] > 0)
                .map(|lane| ((latest[lane] - 1, lane as u8), reasons[lane])),
        );
    }

    /// Transitive reduction: drops the edges that others imply, and gives the clock of a node that follows the
    /// rest.
    fn reduce(&self, wanted: &mut Vec<(Placed, Reason)>) -> Clock {
        wanted.sort_unstable_by_key(|(placed, _)| std::cmp::Reverse(*placed));
        let mut clock = [0; LANES];
        wanted.retain(|((node, lane), _)| {
            let needed = clock[usize::from(*lane)] <= *node;
            if needed {
                clock
                    .iter_mut()
                    .zip(&self.clocks[*node as usize])
                    .for_each(|(own, other)| *own = (*own).max(*other));
            }
            needed
        });
        clock
    }

    fn add(&mut self, wanted: &mut Vec<(Placed, Reason)>) -> Placed {
        let position = self.links.len();
        let mut clock = self.reduce(wanted);
        let lanes = 0..self.tails.len();
        let finished = lanes
            .clone()
            .filter(|lane| clock[*lane] as usize > self.tails[*lane])
            .max_by_key(|lane| self.tails[*lane]);
        let lane = match (finished, lanes.min_by_key(|lane| self.tails[*lane])) {
            (Some(lane), _) => lane,
            (None, Some(oldest)) if self.tails.len() == LANES => {
                wanted.push(((self.tails[oldest] as u32, oldest as u8), Reason::Order));
                clock = self.reduce(wanted);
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
        let after = wanted.iter().map(|((node, _), reason)| (Edge::plain(NodeId::from_u32(*node)), *reason));
        self.links.push(Link { after: after.collect(), lane: lane as u8 });
        (position as u32, lane as u8)
    }

    fn remember(&mut self, op: &Op, placed: Placed) {
        op.each_slice(|slice, access| {
            let range = addresses(self.program, slice);
            if range.is_empty() {
                return;
            }
            for segment in self.memories.entry(self.aliases.group(slice.buffer)).or_default().touching(&range)
            {
                if access.writes {
                    segment.writer = Some(placed);
                    segment.readers.clear();
                } else if access.reads {
                    match segment.readers.iter_mut().find(|(_, lane)| *lane == placed.1) {
                        Some(earlier) => *earlier = placed,
                        None => segment.readers.push(placed),
                    }
                }
            }
        });
        if op.has_hidden_state() {
            self.last_with_hidden_state = Some(placed);
        }
        if op.unknown_effects().is_some() {
            self.last_unknown = Some(placed);
        }
    }
}
