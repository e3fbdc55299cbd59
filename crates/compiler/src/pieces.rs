//! The form between a program and a schedule: nested graphs written out, stages not yet cut.

use graphlaunch_ir::{
    Choice, Item, Loop, PrimaryMap, Program, Schedule, Site, Slice, Stage, StageId, Step, Var,
};

#[derive(Clone)]
pub(crate) enum Piece {
    Step(Step),
    /// Stands for a loop that was written out, so that its passes can still be reported.
    Unrolled(Var, u64),
    Loop(Loop, Vec<Piece>),
    Switch(Box<HostSwitch>),
    Break(Step),
    /// A loop that the host paces.
    Paced(Box<Stage>),
    /// No stage may span this point.
    Cut,
}

/// A choice that the host makes.
#[derive(Clone)]
pub(crate) struct HostSwitch {
    pub flag: Slice,
    pub choice: Choice,
    pub cases: Vec<Vec<Piece>>,
    pub site: Site,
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

/// The schedule of `pieces`, in which no temporary is placed yet.
pub(crate) fn cut_into_stages(program: Program, pieces: Vec<Piece>) -> Schedule {
    let mut stages = PrimaryMap::new();
    let items = gather(pieces, &mut stages);
    let (slots, placed, notes) = Default::default();
    Schedule { program, items, stages, slots, placed, tallies: None, notes }
}

/// Makes a stage of each straight run of pieces, and of each loop whose body is one such run.
fn gather(pieces: Vec<Piece>, stages: &mut PrimaryMap<StageId, Stage>) -> Vec<Item> {
    let mut items = Vec::new();
    let mut pieces = pieces.into_iter().peekable();
    while pieces.peek().is_some() {
        let stage = straight(std::iter::from_fn(|| pieces.next_if(Piece::is_straight)));
        if !stage.steps.is_empty() || !stage.unrolled.is_empty() {
            items.push(Item::Stage(stages.push(stage)));
        }
        items.push(match pieces.next() {
            Some(Piece::Loop(repeat, body)) => {
                let body = gather(body, stages);
                match body[..] {
                    [] => Item::Stage(stages.push(Stage { repeat: Some(repeat), ..Stage::default() })),
                    [Item::Stage(only)] if stages[only].repeat.is_none() => {
                        stages[only].repeat = Some(repeat);
                        Item::Stage(only)
                    }
                    _ => Item::Loop(repeat, body),
                }
            }
            Some(Piece::Switch(switch)) => {
                let HostSwitch { flag, choice, cases, .. } = *switch;
                Item::Switch(flag, choice, cases.into_iter().map(|case| gather(case, stages)).collect())
            }
            Some(Piece::Break(step)) => Item::Break(step),
            Some(Piece::Paced(stage)) => Item::Stage(stages.push(*stage)),
            _ => continue,
        });
    }
    items
}
