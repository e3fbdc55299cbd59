//! Shuffles, votes and the other operations that the lanes of a warp do together.

use super::warp::{Path, State, Warp};
use crate::program::{Action, Collective, CollectiveKind, Program};
use crate::registers::{LANES, Mask, Registers, Row, blend, lanes, predicate, row_of};

/// The inputs of the lanes that take part in a collective. They may come from several ops of one kind.
#[derive(Default)]
struct Meeting {
    /// For each lane, those that it names and that have not exited.
    members: Row,
    /// The three inputs, and the upper half of the first.
    inputs: [Row; 4],
}

impl Meeting {
    #[inline(always)]
    fn join(&mut self, op: &Collective, registers: &Registers, mask: Mask, live: Mask) {
        let named = registers.row(op.members.low);
        self.members = blend(mask, &row_of(|lane| named[lane] & live | 1 << lane), &self.members);
        let [a, b, c] = op.inputs;
        for (input, row) in self.inputs.iter_mut().zip([a.low, b.low, c.low, a.high]) {
            *input = blend(mask, registers.row(row), input);
        }
    }

    /// The lanes of `present` whose members are all present.
    #[inline(always)]
    fn complete(&self, present: Mask) -> Mask {
        (0..LANES).fold(0, |mask, lane| mask | u32::from(self.members[lane] & !present == 0) << lane)
            & present
    }

    fn deliver(&self, op: &Collective, registers: &mut Registers, mask: Mask) {
        let [a, b, c, a_high] = &self.inputs;
        let where_true = |test: &dyn Fn(usize) -> bool| {
            (0..LANES).fold(0, |sum, lane| sum | u32::from(test(lane)) << lane)
        };
        let truth =
            if matches!(op.kind, CollectiveKind::Vote(_)) { where_true(&|lane| a[lane] != 0) } else { 0 };
        for lane in lanes(mask).take_while(|_| !op.results.is_empty()) {
            let members = self.members[lane];
            let results: [u64; 2] = match op.kind {
                CollectiveKind::Sync => [0; 2],
                CollectiveKind::Shuffle(mode) => {
                    let source = shuffle_source(mode, lane as i32, b[lane], c[lane]);
                    [a[source.unwrap_or(lane)].into(), predicate(source.is_some())]
                }
                CollectiveKind::Vote("all") => [predicate(truth & members == members), 0],
                CollectiveKind::Vote("any") => [predicate(truth & members != 0), 0],
                CollectiveKind::Vote("uni") => [predicate([0, members].contains(&(truth & members))), 0],
                CollectiveKind::Vote(_) => [(truth & members).into(), 0],
                CollectiveKind::Match { all } => {
                    let alike =
                        members & where_true(&|other| (a[other], a_high[other]) == (a[lane], a_high[lane]));
                    if all && alike != members { [0; 2] } else { [alike.into(), predicate(true)] }
                }
                CollectiveKind::Reduce(operation, ty) => {
                    let values = lanes(members).map(|other| ty.number(a[other].into()));
                    let total = values.reduce(|x, y| match operation {
                        "add" => x + y,
                        "min" => x.min(y),
                        "max" => x.max(y),
                        "and" => x & y,
                        "or" => x | y,
                        _ => x ^ y,
                    });
                    [total.unwrap_or(0) as u64, 0]
                }
            };
            for (&register, value) in op.results.iter().zip(results) {
                registers.set(register, lane, value);
            }
        }
    }
}

/// The lane that `lane` reads, if that is in range. `bounds` packs a segment mask and a limit.
fn shuffle_source(mode: &str, lane: i32, operand: u32, bounds: u32) -> Option<usize> {
    let [operand, limit, segment] = [operand, bounds, bounds >> 8].map(|field| field as i32 & 31);
    let limit = lane & segment | limit & !segment;
    let source = match mode {
        "up" => lane - operand,
        "down" => lane + operand,
        "bfly" => lane ^ operand,
        _ => lane & segment | operand & !segment,
    };
    if mode == "up" { source >= limit } else { source <= limit }.then_some(source as usize)
}

/// Does the operation if the lanes of `mask` need wait for no others.
#[inline(always)]
pub fn try_at_once(op: &Collective, registers: &mut Registers, mask: Mask, live: Mask) -> bool {
    let mut meeting = Meeting::default();
    meeting.join(op, registers, mask, live);
    let is_complete = meeting.complete(mask) == mask;
    if is_complete {
        meeting.deliver(op, registers, mask);
    }
    is_complete
}

fn awaited<'p>(path: &Path, program: &'p Program) -> Option<&'p Collective> {
    match &program.ops[path.pc].action {
        Action::Collective(op) if path.state == State::AtCollective => Some(op),
        _ => None,
    }
}

impl Warp {
    /// Lets through the waiting lanes whose members now all wait too. Gives whether there were any.
    pub fn complete_collectives(&mut self, program: &Program) -> bool {
        let kinds: Vec<_> = self.paths.iter().filter_map(|path| Some(awaited(path, program)?.kind)).collect();
        kinds.into_iter().any(|kind| self.complete_kind(kind, program))
    }

    fn complete_kind(&mut self, kind: CollectiveKind, program: &Program) -> bool {
        let of_kind = |path: &Path| awaited(path, program).filter(|op| op.kind == kind);
        let (mut meeting, mut present) = (Meeting::default(), 0);
        for path in &self.paths {
            if let Some(op) = of_kind(path) {
                let registers =
                    Registers { rows: &mut self.rows[path.frame.first_row..], constants: &program.constants };
                meeting.join(op, &registers, path.mask, self.live);
                present |= path.mask;
            }
        }
        // Lanes meet only those that name the same members: another may first finish in a smaller group.
        let agrees = |&lane: &usize| {
            lanes(meeting.members[lane]).all(|other| meeting.members[other] == meeting.members[lane])
        };
        let complete = lanes(meeting.complete(present)).filter(agrees).fold(0, |mask, lane| mask | 1 << lane);
        for mut path in std::mem::take(&mut self.paths) {
            let done = path.mask & complete;
            if let Some(op) = of_kind(&path).filter(|_| done != 0) {
                let mut registers =
                    Registers { rows: &mut self.rows[path.frame.first_row..], constants: &program.constants };
                meeting.deliver(op, &mut registers, done);
                self.park(Path { pc: path.pc + 1, state: State::Ready, ..path.part(done) });
                path.mask &= !done;
            }
            if path.mask != 0 {
                self.park(path);
            }
        }
        complete != 0
    }
}
