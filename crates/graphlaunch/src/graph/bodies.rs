//! Bodies that are opened and closed by separate calls, as a `with` block needs.

use graphlaunch_ir::{BlockId, Choice, MAX_DEPTH, Op, Repeat, Site, Step, Stop, Switch};

use crate::{Error, Graph, Result, Value, Variable, View};

/// A body that is being recorded.
pub struct OpenBody {
    site: Site,
    start: usize,
    depth: usize,
}

/// The steps of a body that has been closed. Dropping it leaves them out of the graph.
#[derive(Default)]
pub struct Body(Vec<Step>);

impl Body {
    /// The number of its steps.
    pub fn steps(&self) -> usize {
        self.0.len()
    }
}

impl Graph {
    /// Makes later steps part of a new body.
    pub(crate) fn open_body(&mut self, site: Site) -> Result<OpenBody> {
        let (start, depth) = (self.steps.len(), self.open_bodies);
        if depth == MAX_DEPTH {
            return Err(Error::input(format!(
                "{site}: graphs and loops nest deeper than the limit of {depth}"
            )));
        }
        self.open_bodies += 1;
        Ok(OpenBody { site, start, depth })
    }

    /// Takes the steps of the innermost body out of the graph.
    pub(crate) fn close_body(&mut self, OpenBody { site, start, depth }: OpenBody) -> Result<Body> {
        if self.open_bodies != depth + 1 {
            return Err(Error::input(format!(
                "{site}: the body replaced its graph, or went on after a panic"
            )));
        }
        self.open_bodies = depth;
        Ok(Body(self.steps.split_off(start)))
    }

    pub(super) fn add_body(&mut self, body: Body) -> BlockId {
        self.program.blocks.push(body.0.into())
    }

    /// Records a loop. `test` is its flag, whether it goes on while that is set, and the passes between tests.
    pub(crate) fn push_loop<T>(
        &mut self,
        site: Site,
        count: Value,
        test: Option<(&View<T>, bool, u64)>,
        index: Variable,
        body: Body,
    ) -> Result<()> {
        let stop = |(flag, while_set, every): (&View<T>, _, _)| {
            self.operands(&site, "repeat", [&flag.part]).map(|[flag]| Stop { flag, while_set, every })
        };
        let (stop, body) = (test.map(stop).transpose()?, self.add_body(body));
        self.push(site, Op::Repeat(Repeat { count: count.0, index: index.0, body, stop }))
    }

    /// Records a choice by a flag between one body and nothing, or by number among any.
    pub(crate) fn push_choice<T>(
        &mut self,
        site: Site,
        flag: &View<T>,
        by_number: bool,
        cases: Vec<Body>,
    ) -> Result<()> {
        let [flag] = self.operands(&site, "choice", [&flag.part])?;
        let cases = cases.into_iter().map(|body| self.add_body(body)).collect();
        self.push(
            site,
            Op::Switch(Switch { flag, choice: if by_number { Choice::Case } else { Choice::If }, cases }),
        )
    }

    /// Makes `body` the alternative of the choice by a flag that was just recorded.
    pub(crate) fn push_otherwise(&mut self, site: Site, body: Body) -> Result<()> {
        let body = self.add_body(body);
        match self.steps.last_mut().map(|step| &mut step.op) {
            Some(Op::Switch(Switch { choice: Choice::If, cases, .. })) if cases.len() == 1 => {
                *cases = [cases[0], body].into();
                Ok(())
            }
            _ => Err(Error::input(format!("{site}: `otherwise` must come straight after a `when`"))),
        }
    }
}
