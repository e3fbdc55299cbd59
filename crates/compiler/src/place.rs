//! Places temporaries in slots of one arena. Those whose values never live at once may share a slot.
//!
//! PTX shows only what a kernel may write, so a value lives from a temporary's first use to its last,
//! and across the passes of every loop around it, unless each pass starts by overwriting all of it.

use std::collections::BTreeMap;
use std::ops::Range;

use graphlaunch_ir::{
    BufferId, Builtin, Callee, Item, Note, Op, PrimaryMap, Program, Schedule, Slice, SlotId, StageId, Storage,
};
use graphlaunch_model::{DeviceProfile, PassShape};

/// Internal buffers get placeholder addresses from here up while compiling. No real allocation has them.
const ARENA: u64 = 1 << 62;
/// Kernels over this much memory fill the device, so chaining their branches costs little.
const LARGE_BYTES: usize = 16 << 20;

/// Gives each temporary that a step uses a slot of its own.
pub(crate) fn apart(schedule: &mut Schedule) {
    if schedule.program.buffers.values().any(|buffer| buffer.storage.is_internal()) {
        let used = Lifetimes::of(schedule).uses.into_keys().map(|buffer| vec![buffer]).collect();
        assign(schedule, used);
    }
}

fn assign(schedule: &mut Schedule, slots: PrimaryMap<SlotId, Vec<BufferId>>) {
    let buffers = &mut schedule.program.buffers;
    schedule.slots = slots
        .values()
        .map(|slot| slot.iter().map(|buffer| buffers[*buffer].bytes()).max().unwrap_or(0))
        .collect();
    schedule.placed =
        slots.iter().flat_map(|(slot, tenants)| tenants.iter().map(move |buffer| (*buffer, slot))).collect();
    let mut next = ARENA;
    let mut take = |bytes: usize| {
        let address = next;
        next += (bytes as u64 + 1).next_multiple_of(256);
        address
    };
    let addresses: PrimaryMap<SlotId, u64> = schedule.slots.values().map(|bytes| take(*bytes)).collect();
    for (id, buffer) in buffers.iter_mut().filter(|(_, buffer)| buffer.storage.is_internal()) {
        buffer.address =
            schedule.placed.get(&id).map_or_else(|| take(buffer.bytes()), |slot| addresses[*slot]);
    }
}

/// Lets temporaries share slots. `shapes` are the stages' without sharing.
pub(crate) fn share(
    schedule: &mut Schedule,
    shapes: &PrimaryMap<StageId, Option<PassShape>>,
    device: &DeviceProfile,
) {
    let (lives, before) = (Lifetimes::of(schedule), schedule.slots.values().sum::<usize>());
    let is_tight = before as u64 > device.memory / 4;
    let mut spans: Vec<(BufferId, Range<usize>)> =
        lives.uses.iter().map(|(buffer, uses)| (*buffer, lives.span(uses))).collect();
    spans.sort_by_key(|(_, span)| span.start);

    // Each slot with its size, and the end of the lifetime of the last temporary in it.
    let mut slots: Vec<(Vec<BufferId>, usize, usize)> = Vec::new();
    for (buffer, span) in spans {
        let bytes = schedule.program[buffer].bytes();
        let is_free = |(_, size, end): &&mut (Vec<BufferId>, usize, usize)| {
            let chains_branches = || {
                let stage = lives.stage_at[span.start];
                stage == lives.stage_at[*end - 1]
                    && stage.and_then(|stage| shapes[stage]).is_some_and(|shape| shape.lanes > 1)
            };
            *end <= span.start && (is_tight || bytes.min(*size) >= LARGE_BYTES || !chains_branches())
        };
        match slots.iter_mut().filter(is_free).min_by_key(|(_, size, _)| size.abs_diff(bytes)) {
            Some((tenants, size, end)) => {
                tenants.push(buffer);
                (*size, *end) = (bytes.max(*size), span.end);
            }
            None => slots.push((vec![buffer], bytes, span.end)),
        }
    }
    if slots.len() < schedule.slots.len() {
        assign(schedule, slots.into_iter().map(|(tenants, ..)| tenants).collect());
        let text =
            format!("temporaries of {before} bytes share {} bytes", schedule.slots.values().sum::<usize>());
        schedule.notes.push(Note { topic: "place", text });
    }
}

struct Use {
    position: usize,
    /// The loops and the cases around it, outermost first.
    scopes: Vec<usize>,
    overwrites: bool,
    /// Whether the buffer may be reached at other times too: through a swap, or a pointer that was kept.
    escapes: bool,
}

/// The uses of temporaries, with all steps numbered in order.
struct Lifetimes<'a> {
    program: &'a Program,
    uses: BTreeMap<BufferId, Vec<Use>>,
    /// Each scope's steps, and whether it is a loop.
    scopes: Vec<(Range<usize>, bool)>,
    open: Vec<usize>,
    stage_at: Vec<Option<StageId>>,
}

/// Whether `op` writes all of each slice that it may write.
fn writes_whole(program: &Program, op: &Op) -> bool {
    match op {
        Op::Launch(launch) if launch.guard.is_none() => match launch.callee {
            Callee::Builtin(builtin, _) => matches!(builtin, Builtin::Copy | Builtin::Fill),
            Callee::Kernel(kernel) => program[kernel].writes_whole,
            Callee::Borrowed(_) => false,
        },
        op => matches!(op, Op::Copy { .. } | Op::Fill { .. }),
    }
}

impl<'a> Lifetimes<'a> {
    fn of(schedule: &'a Schedule) -> Self {
        let mut lives = Self {
            program: &schedule.program,
            uses: BTreeMap::new(),
            scopes: Vec::new(),
            open: Vec::new(),
            stage_at: Vec::new(),
        };
        lives.items(schedule, &schedule.items);
        lives
    }

    fn add_use(&mut self, buffer: BufferId, overwrites: bool, escapes: bool) {
        if self.program[buffer].storage == Storage::Temporary {
            let position = self.stage_at.len() - 1;
            self.uses.entry(buffer).or_default().push(Use {
                position,
                scopes: self.open.clone(),
                overwrites,
                escapes,
            });
        }
    }

    fn step(&mut self, op: &Op, stage: Option<StageId>) {
        self.stage_at.push(stage);
        let (program, mut read) = (self.program, Vec::new());
        op.each_slice(|slice, access| read.extend(access.reads.then_some(slice.buffer)));
        op.each_slice(|slice, access| {
            let is_whole = *slice == Slice::whole(program, slice.buffer) && writes_whole(program, op);
            self.add_use(
                slice.buffer,
                is_whole && access.writes && !read.contains(&slice.buffer),
                op.sees_addresses(),
            );
        });
    }

    fn flag(&mut self, flag: Option<&Slice>) {
        self.stage_at.push(None);
        flag.into_iter().for_each(|flag| self.add_use(flag.buffer, false, false));
    }

    fn scope(&mut self, is_loop: bool, inside: impl FnOnce(&mut Self)) {
        let (scope, start) = (self.scopes.len(), self.stage_at.len());
        self.scopes.push((start..start, is_loop));
        self.open.push(scope);
        inside(self);
        self.open.pop();
        self.scopes[scope].0.end = self.stage_at.len();
    }

    fn items(&mut self, schedule: &Schedule, items: &[Item]) {
        for item in items {
            match item {
                Item::Break(step) => self.step(&step.op, None),
                Item::Switch(flag, _, cases) => {
                    self.flag(Some(flag));
                    cases.iter().for_each(|case| self.scope(false, |lives| lives.items(schedule, case)));
                }
                Item::Loop(repeat, body) => self.scope(true, |lives| {
                    lives.flag(repeat.stop.as_ref().map(|stop| &stop.flag));
                    lives.items(schedule, body);
                }),
                Item::Stage(position) => {
                    let stage = &schedule.stages[*position];
                    let body = |lives: &mut Self| {
                        lives.flag(
                            stage
                                .repeat
                                .as_ref()
                                .and_then(|repeat| repeat.stop.as_ref())
                                .map(|stop| &stop.flag),
                        );
                        stage.renaming.displaced().for_each(|(buffer, _)| lives.add_use(buffer, false, true));
                        stage.steps.iter().for_each(|step| lives.step(&step.op, Some(*position)));
                    };
                    if stage.repeat.is_some() { self.scope(true, body) } else { body(self) }
                }
            }
        }
    }

    /// The steps during which a temporary with these uses has a value.
    fn span(&self, uses: &[Use]) -> Range<usize> {
        if uses.iter().any(|used| used.escapes) {
            return 0..self.stage_at.len();
        }
        let first = &uses[0];
        let is_fresh = first.overwrites && uses.iter().all(|used| used.scopes.starts_with(&first.scopes));
        let widened = |used: &Use| {
            let mut carrying = used.scopes[if is_fresh { first.scopes.len() } else { 0 }..]
                .iter()
                .map(|scope| &self.scopes[*scope]);
            carrying
                .find(|(_, is_loop)| *is_loop)
                .map_or(used.position..used.position + 1, |(steps, _)| steps.clone())
        };
        widened(first).start..uses.iter().map(|used| widened(used).end).max().unwrap_or(0)
    }
}
