//! Cuts a program into stages that are as long as they can be.
//!
//! Relaxed edges and branches stop at a graph's boundary, so nested graphs are written out in their
//! parents, and so are short loops inside other loops.

use graphlaunch_ir::{Expr, Item, Loop, Note, Op, Program, Renaming, Repeat, Schedule, Stage, Step, Var};

use crate::counted;

/// An inner loop is written out if it comes to no more steps than this. A longer one hides the gap
/// between two replays well enough on its own.
const MAX_UNROLLED_LOOP: u64 = 256;
/// Inner loops stay loops once this many steps have been added to the program.
const MAX_UNROLLED_TOTAL: u64 = 100_000;

#[derive(Clone)]
enum Piece {
    Step(Step),
    /// Stands for a loop that was written out, so that its passes can still be reported.
    Unrolled(Var, u64),
    Loop(Loop, Vec<Piece>),
    Boundary,
}

impl Piece {
    fn is_straight(&self) -> bool {
        matches!(self, Self::Step(_) | Self::Unrolled(..))
    }
}

struct Flattener<'a> {
    program: &'a Program,
    enabled: bool,
    merged_graphs: usize,
    unrolled_loops: usize,
    unrolled_steps: u64,
}

pub(crate) fn flatten(program: Program, enabled: bool) -> Schedule {
    let mut flattener =
        Flattener { program: &program, enabled, merged_graphs: 0, unrolled_loops: 0, unrolled_steps: 0 };
    let mut pieces = Vec::new();
    flattener.expand(&program.main, false, &mut pieces);
    let text = match (enabled, flattener.merged_graphs, flattener.unrolled_loops) {
        (false, ..) => "disabled: each nested graph runs apart from its parent".into(),
        (true, 0, 0) => "nothing is nested".into(),
        (true, graphs, loops) => {
            format!("merged {} and {}", counted(graphs, "nested graph"), counted(loops, "short loop"))
        }
    };
    let mut stages = Vec::new();
    let items = gather(pieces, &mut stages);
    let notes = vec![Note { pass: "flatten", text }];
    Schedule { program, items, stages, slots: Vec::new(), placed: Default::default(), notes }
}

impl Flattener<'_> {
    fn expand(&mut self, steps: &[Step], in_loop: bool, pieces: &mut Vec<Piece>) {
        for step in steps {
            match &step.op {
                Op::Call(body) => {
                    self.merged_graphs += 1;
                    pieces.extend((!self.enabled).then_some(Piece::Boundary));
                    self.expand(&self.program[*body], in_loop, pieces);
                    pieces.extend((!self.enabled).then_some(Piece::Boundary));
                }
                Op::Repeat(repeat) => self.expand_loop(step, repeat, in_loop, pieces),
                _ => pieces.push(Piece::Step(step.clone())),
            }
        }
    }

    fn expand_loop(&mut self, step: &Step, repeat: &Repeat, in_loop: bool, pieces: &mut Vec<Piece>) {
        let mut body = Vec::new();
        self.expand(&self.program[repeat.body], true, &mut body);
        let is_short = |count: &u64| {
            let size = count.saturating_mul(body.len().max(1) as u64);
            *count <= 1 || in_loop && size <= MAX_UNROLLED_LOOP && self.unrolled_steps < MAX_UNROLLED_TOTAL
        };
        let Some(count) = repeat
            .count
            .count()
            .filter(|count| self.enabled && is_short(count) && body.iter().all(Piece::is_straight))
        else {
            let kept = Loop { count: repeat.count.clone(), index: repeat.index, site: step.site.clone() };
            return pieces.push(Piece::Loop(kept, body));
        };
        self.unrolled_loops += 1;
        self.unrolled_steps += count * body.len() as u64;
        pieces.push(Piece::Unrolled(repeat.index, count));
        for pass in 0..count {
            pieces.extend(body.iter().cloned().map(|mut piece| {
                if let Piece::Step(step) = &mut piece {
                    step.op.substitute(repeat.index, &Expr::int(pass));
                }
                piece
            }));
        }
    }
}

/// Makes a stage of each straight run of pieces, and of each loop whose body is one such run.
fn gather(pieces: Vec<Piece>, stages: &mut Vec<Stage>) -> Vec<Item> {
    let mut items = Vec::new();
    let mut pieces = pieces.into_iter().peekable();
    while pieces.peek().is_some() {
        let mut stage = Stage {
            steps: Vec::new(),
            repeat: None,
            unrolled: Vec::new(),
            renaming: Renaming::default(),
            settled: false,
        };
        while let Some(piece) = pieces.next_if(Piece::is_straight) {
            match piece {
                Piece::Step(step) => stage.steps.push(step),
                Piece::Unrolled(index, count) => stage.unrolled.push((index, count)),
                Piece::Loop(..) | Piece::Boundary => {}
            }
        }
        if !stage.steps.is_empty() || !stage.unrolled.is_empty() {
            items.push(Item::Stage(stages.len()));
            stages.push(stage);
        }
        if let Some(Piece::Loop(repeat, body)) = pieces.next() {
            match gather(body, stages) {
                body if body.is_empty() => {
                    items.push(Item::Stage(stages.len()));
                    stages.push(Stage {
                        steps: Vec::new(),
                        repeat: Some(repeat),
                        unrolled: Vec::new(),
                        renaming: Renaming::default(),
                        settled: false,
                    });
                }
                body => match body[..] {
                    [Item::Stage(only)] if stages[only].repeat.is_none() => {
                        stages[only].repeat = Some(repeat);
                        items.push(Item::Stage(only));
                    }
                    _ => items.push(Item::Loop(repeat, body)),
                },
            }
        }
    }
    items
}
