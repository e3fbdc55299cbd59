//! The form between a program and a schedule: nested graphs written out, stages not yet cut.

use graphlaunch_ir::{Choice, Item, Loop, Slice, Stage, Step, Var};

#[derive(Clone)]
pub(crate) enum Piece {
    Step(Step),
    /// Stands for a loop that was written out, so that its passes can still be reported.
    Unrolled(Var, u64),
    Loop(Loop, Vec<Piece>),
    Switch(Slice, Choice, Vec<Vec<Piece>>),
    Break(Step),
    /// A loop that the host paces.
    Paced(Box<Stage>),
    /// No stage may span this point.
    Boundary,
}

impl Piece {
    pub fn is_straight(&self) -> bool {
        matches!(self, Self::Step(_) | Self::Unrolled(..))
    }
}

/// A stage of the straight ones among `pieces`.
pub(crate) fn straight(pieces: impl IntoIterator<Item = Piece>) -> Stage {
    let mut stage = Stage::default();
    for piece in pieces {
        match piece {
            Piece::Step(step) => stage.steps.push(step),
            Piece::Unrolled(index, count) => stage.unrolled.push((index, count)),
            _ => {}
        }
    }
    stage
}

/// Makes a stage of each straight run of pieces, and of each loop whose body is one such run.
pub(crate) fn gather(pieces: Vec<Piece>, stages: &mut Vec<Stage>) -> Vec<Item> {
    let add = |stages: &mut Vec<Stage>, stage| {
        stages.push(stage);
        Item::Stage(stages.len() - 1)
    };
    let mut items = Vec::new();
    let mut pieces = pieces.into_iter().peekable();
    while pieces.peek().is_some() {
        let stage = straight(std::iter::from_fn(|| pieces.next_if(Piece::is_straight)));
        if !stage.steps.is_empty() || !stage.unrolled.is_empty() {
            items.push(add(stages, stage));
        }
        items.push(match pieces.next() {
            Some(Piece::Loop(repeat, body)) => {
                let body = gather(body, stages);
                match body[..] {
                    [] => add(stages, Stage { repeat: Some(repeat), ..Stage::default() }),
                    [Item::Stage(only)] if stages[only].repeat.is_none() => {
                        stages[only].repeat = Some(repeat);
                        Item::Stage(only)
                    }
                    _ => Item::Loop(repeat, body),
                }
            }
            Some(Piece::Switch(flag, choice, cases)) => {
                Item::Switch(flag, choice, cases.into_iter().map(|case| gather(case, stages)).collect())
            }
            Some(Piece::Break(step)) => Item::Break(step),
            Some(Piece::Paced(stage)) => add(stages, *stage),
            _ => continue,
        });
    }
    items
}
