//! The halo exchange: where a thread finds each neighbouring cell, and so which cells threads must send each
//! other.
//!
//! Patches start at multiples of their size, so which cells of a patch can ever look past a boundary is
//! known here. Only those pay for a test, and no block needs code of its own.

use std::collections::{BTreeMap, BTreeSet};

use super::body::{Axes, Body, Update};
use super::layout::Tiling;
use crate::Boundary;

/// The patches that start at this index along this axis, which a boundary affects.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct AtBoundary {
    pub axis: usize,
    pub start: i64,
}

/// A cell of the patch that lies so many threads away.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Import {
    pub away: Axes<i64>,
    /// A cell of their own that some patches take instead. Choosing the address to load from, once for
    /// all passes, is cheaper than choosing the value.
    pub instead: Option<(AtBoundary, usize)>,
    pub cell: usize,
}

/// Where one input of one cell comes from.
pub(super) enum Source {
    /// This cell of the thread's own patch.
    Own(usize),
    Import(Import),
    /// The boundary value.
    Beyond,
    /// The first source for these patches, and the second for the others.
    Either(AtBoundary, Box<[Source; 2]>),
}

impl Source {
    /// The source for the cell at `place` in its patch of the input of `update` that is `tap`.
    pub fn of(
        body: &Body,
        tiling: &Tiling,
        update: &Update,
        tap: (usize, Axes<i64>),
        place: Axes<usize>,
    ) -> Self {
        let ways = std::array::from_fn(|axis| {
            let extents = [tap.0, update.result].map(|value| body.values[value].extents[axis] as i64);
            NeighbourPosition::new(
                update.operation.boundary,
                extents,
                tiling.cells[axis] as i64,
                place[axis] as i64,
                tap.1[axis],
            )
        });
        Self::choose(tiling, &ways, 0, [0; 3])
    }

    fn choose(tiling: &Tiling, ways: &Axes<NeighbourPosition>, axis: usize, position: Axes<i64>) -> Self {
        if axis == 3 {
            let cells = tiling.cells.map(|cells| cells as i64);
            let away = |axis: usize| {
                if tiling.threads[axis] == 1 { 0 } else { position[axis].div_euclid(cells[axis]) }
            };
            let cell =
                (0..3).fold(0, |cell, axis| cell * cells[axis] + position[axis].rem_euclid(cells[axis]));
            return match std::array::from_fn(away) {
                [0, 0, 0] => Self::Own(cell as usize),
                away => Self::Import(Import { away, instead: None, cell: cell as usize }),
            };
        }
        let follow = |along: Option<i64>| {
            let Some(along) = along else { return Self::Beyond };
            let mut position = position;
            position[axis] = along;
            Self::choose(tiling, ways, axis + 1, position)
        };
        ways[axis].exceptions.iter().fold(follow(ways[axis].usual), |otherwise, &(start, along)| {
            let boundary = AtBoundary { axis, start };
            match (follow(along), otherwise) {
                (Self::Own(own), Self::Import(import))
                    if import.instead.is_none() && !is_shuffled(tiling, import.away) =>
                {
                    Self::Import(Import { instead: Some((boundary, own)), ..import })
                }
                (there, elsewhere) => Self::Either(boundary, Box::new([there, elsewhere])),
            }
        })
    }

    fn visit(&self, visitor: &mut impl FnMut(&Self)) {
        visitor(self);
        if let Self::Either(_, sources) = self {
            sources.iter().for_each(|source| source.visit(visitor));
        }
    }
}

fn is_shuffled(tiling: &Tiling, away: Axes<i64>) -> bool {
    tiling.shuffles() && away[..2] == [0, 0]
}

/// A neighbour's position along one axis, from the patch's start. `None` is the boundary value.
struct NeighbourPosition {
    usual: Option<i64>,
    /// For the patches that start at these indices.
    exceptions: Vec<(i64, Option<i64>)>,
}

impl NeighbourPosition {
    fn new(boundary: Boundary, [input, output]: [i64; 2], patch: i64, place: i64, offset: i64) -> Self {
        let position = place + offset;
        if boundary == Boundary::Wrap || place >= output {
            return Self {
                usual: Some(if place >= output { place } else { position }),
                exceptions: Vec::new(),
            };
        }
        let patches = (output - 1 - place) / patch + 1;
        let starts = || (0..patches).map(|at| at * patch);
        let below = starts().take_while(|start| start + position < 0).map(|start| (start, -start));
        let above = starts()
            .rev()
            .take_while(|start| start + position >= input)
            .map(|start| (start, input - 1 - start));
        let mut exceptions: Vec<_> = below
            .chain(above)
            .map(|(start, nearest)| (start, (boundary == Boundary::Clamp).then_some(nearest)))
            .collect();
        let last = if exceptions.len() as i64 == patches { exceptions.pop() } else { None };
        Self { usual: last.map_or(Some(position), |(_, along)| along), exceptions }
    }
}

/// Cells of a value that one instruction takes from another thread.
pub(super) struct Transfer {
    pub value: usize,
    pub imports: Vec<Import>,
    /// Which of the stage's slots holds them, unless a shuffle brings them.
    pub slot: Option<usize>,
    /// Which slot of their own the patches at a boundary load instead.
    pub instead: Option<(AtBoundary, usize)>,
}

/// Shared memory in which every thread leaves some cells of a value.
pub(super) struct Slot {
    pub value: usize,
    pub cells: Vec<usize>,
    /// The bytes for each thread in all the slots before it.
    pub offset: usize,
}

/// What happens before a stage's updates.
#[derive(Default)]
pub(super) struct Handover {
    pub slots: Vec<Slot>,
    pub transfers: Vec<Transfer>,
}

/// What one pass costs a thread besides the formulas.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Traffic {
    pub barriers: usize,
    /// Shared loads and stores, and shuffles.
    pub moves: usize,
    /// The 32-bit words that they move.
    pub words: usize,
    /// The most words that one stage takes in.
    pub most_taken: usize,
    pub selections: usize,
    /// The bytes of all slots.
    pub slot_bytes: usize,
}

impl Traffic {
    /// Whether passes alternate between two sets of slots (double buffering). With a second barrier they would
    /// not need to.
    pub fn alternates(&self) -> bool {
        self.barriers == 1
    }

    /// The bytes of one set of slots.
    pub fn set_bytes(&self, tiling: &Tiling) -> usize {
        self.slot_bytes * slot_threads(tiling)
    }

    pub fn shared_bytes(&self, tiling: &Tiling) -> usize {
        self.set_bytes(tiling) * (1 + usize::from(self.alternates()))
    }
}

/// The threads that a slot has room for, which keeps every slot aligned.
pub(super) fn slot_threads(tiling: &Tiling) -> usize {
    tiling.block().next_multiple_of(16)
}

/// It depends on the patch, on which axes have a single thread, and on whether rows can shuffle.
pub(super) struct Exchange {
    /// One for each stage.
    pub handovers: Vec<Handover>,
    pub traffic: Traffic,
}

impl Exchange {
    pub fn new(body: &Body, tiling: &Tiling) -> Self {
        let mut traffic = Traffic::default();
        let handovers =
            body.stages.iter().map(|stage| Handover::new(body, tiling, stage, &mut traffic)).collect();
        Self { handovers, traffic }
    }
}

impl Handover {
    fn new(body: &Body, tiling: &Tiling, stage: &[Update], traffic: &mut Traffic) -> Self {
        let words = |value: usize, cells: usize| (body.values[value].ty.size() * cells).div_ceil(4);
        let mut wanted: BTreeMap<_, BTreeSet<Import>> = BTreeMap::new();
        for update in stage {
            for (&tap, place) in
                update.taps.iter().flatten().flat_map(|tap| tiling.places().map(move |at| (tap, at)))
            {
                Source::of(body, tiling, update, tap, place).visit(&mut |source| match source {
                    Source::Own(_) | Source::Beyond => {}
                    Source::Import(import) => {
                        let boundary = import.instead.map(|(boundary, _)| boundary);
                        wanted.entry((tap.0, import.away, boundary)).or_default().insert(*import);
                    }
                    Source::Either(..) => traffic.selections += words(tap.0, 1),
                });
            }
        }
        let (mut handover, mut taken) = (Self::default(), 0);
        for ((value, away, boundary), imports) in wanted {
            let size = body.values[value].ty.size();
            let is_shuffled = is_shuffled(tiling, away);
            let mut rest: Vec<Import> = imports.into_iter().collect();
            while !rest.is_empty() {
                let width = if is_shuffled { 1 } else { (1 << rest.len().ilog2()).min(16 / size.max(4)) };
                let imports: Vec<Import> = rest.drain(..width).collect();
                let mut slot_for = |cells: Vec<usize>| {
                    let known =
                        handover.slots.iter().position(|slot| slot.value == value && slot.cells == cells);
                    known.unwrap_or_else(|| {
                        handover.slots.push(Slot { value, cells, offset: traffic.slot_bytes });
                        traffic.slot_bytes += size * width;
                        traffic.moves += 1;
                        traffic.words += words(value, width);
                        handover.slots.len() - 1
                    })
                };
                let slot =
                    (!is_shuffled).then(|| slot_for(imports.iter().map(|import| import.cell).collect()));
                let own = imports.iter().filter_map(|import| Some(import.instead?.1));
                let instead = boundary.map(|boundary| (boundary, slot_for(own.collect())));
                traffic.moves += if is_shuffled { words(value, 1) } else { 1 };
                taken += words(value, width);
                handover.transfers.push(Transfer { value, imports, slot, instead });
            }
        }
        traffic.words += taken;
        traffic.most_taken = traffic.most_taken.max(taken);
        traffic.barriers += usize::from(!handover.slots.is_empty());
        handover
    }
}
