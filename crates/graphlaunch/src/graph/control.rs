//! Loops and choices that a flag on the device decides.

use graphlaunch_ir::{Choice, Expr, Op, Repeat, Site, Stop, Switch, Var};

use crate::buffer::Part;
use crate::{Element, Graph, Result, Value, Variable, View};

/// A type that a flag can have: `i32` or `u32`.
pub trait Flag: Element {}

impl Flag for i32 {}
impl Flag for u32 {}

/// How a loop's flag is tested.
#[derive(Clone, Copy)]
pub(crate) struct Test<'a> {
    pub flag: &'a Part,
    pub while_set: bool,
    pub every: u64,
}

impl Graph {
    /// Repeats `body` at most `most` times, and stops when `flag` is not zero after a pass. The flag is tested
    /// once every `every` passes.
    ///
    /// It stops on exactly the pass that a plain loop would. The flag is never cleared for you.
    /// [`Executable::loops`](crate::Executable::loops) says how the loop ended.
    #[track_caller]
    pub fn repeat_until<F: Flag>(
        &mut self,
        most: impl Into<Value>,
        flag: &View<F>,
        every: u64,
        body: impl FnOnce(&mut Self, Variable) -> Result<()>,
    ) -> Result<()> {
        self.repeat_at(
            Site::caller(),
            most.into().0,
            Some(Test { flag: &flag.part, while_set: false, every }),
            body,
        )
    }

    /// Repeats `body` at most `most` times, and stops when `flag` is zero before a pass whose index is
    /// a multiple of `every`.
    #[track_caller]
    pub fn repeat_while<F: Flag>(
        &mut self,
        most: impl Into<Value>,
        flag: &View<F>,
        every: u64,
        body: impl FnOnce(&mut Self, Variable) -> Result<()>,
    ) -> Result<()> {
        self.repeat_at(
            Site::caller(),
            most.into().0,
            Some(Test { flag: &flag.part, while_set: true, every }),
            body,
        )
    }

    /// Runs the steps of `then` if `flag` is not zero.
    #[track_caller]
    pub fn when<F: Flag>(
        &mut self,
        flag: &View<F>,
        then: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let mut then = Some(then);
        self.switch_at(Site::caller(), &flag.part, Choice::If, 1, |graph, _| {
            then.take().map_or(Ok(()), |then| then(graph))
        })
    }

    /// Runs the steps of `then` if `flag` is not zero, and else those of `otherwise`.
    #[track_caller]
    pub fn when_else<F: Flag>(
        &mut self,
        flag: &View<F>,
        then: impl FnOnce(&mut Self) -> Result<()>,
        otherwise: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let (mut then, mut otherwise) = (Some(then), Some(otherwise));
        self.switch_at(Site::caller(), &flag.part, Choice::If, 2, |graph, _| match then.take() {
            Some(then) => then(graph),
            None => otherwise.take().map_or(Ok(()), |otherwise| otherwise(graph)),
        })
    }

    /// Runs the case whose number `selector` holds, or none if there is no such case. `case` is called
    /// now for each number below `cases`, to record it.
    #[track_caller]
    pub fn switch<F: Flag>(
        &mut self,
        selector: &View<F>,
        cases: usize,
        case: impl FnMut(&mut Self, usize) -> Result<()>,
    ) -> Result<()> {
        self.switch_at(Site::caller(), &selector.part, Choice::Case, cases, case)
    }

    pub(crate) fn repeat_at(
        &mut self,
        site: Site,
        count: Expr,
        test: Option<Test<'_>>,
        body: impl FnOnce(&mut Self, Variable) -> Result<()>,
    ) -> Result<()> {
        let index = Var::fresh();
        self.repeat_as(site, count, index, test, |graph| body(graph, Variable(index)))
    }

    pub(crate) fn repeat_as(
        &mut self,
        site: Site,
        count: Expr,
        index: Var,
        test: Option<Test<'_>>,
        body: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        let stop = |Test { flag, while_set, every }| {
            self.operands(&site, "repeat", [flag]).map(|[flag]| Stop { flag, while_set, every })
        };
        let stop = test.map(stop).transpose()?;
        let body = self.body(&site, body)?;
        self.push(site, Op::Repeat(Repeat { count, index, body, stop }))
    }

    pub(crate) fn switch_at(
        &mut self,
        site: Site,
        flag: &Part,
        choice: Choice,
        cases: usize,
        mut case: impl FnMut(&mut Self, usize) -> Result<()>,
    ) -> Result<()> {
        let [flag] = self.operands(&site, "choice", [flag])?;
        let cases =
            (0..cases).map(|number| self.body(&site, |graph| case(graph, number))).collect::<Result<_>>()?;
        self.push(site, Op::Switch(Switch { flag, choice, cases }))
    }
}
