//! The kernels and conditional nodes that run a loop with a flag on the device.

use graphlaunch_ir::{
    Access, BufferId, Builtin, Callee, Choice, Expr, Loop, Op, Program, Renaming, ScalarType, Slice, Stage,
    Step, Stop,
};

use super::{conditional, settling};
use crate::Target;
use crate::builtins::{Operand, builtin_launch, loop_state};
use crate::moves::as_kernel;

/// A loop with a flag, and its state on the device.
pub(super) struct FlagLoop<'a> {
    pub repeat: &'a Loop,
    pub stop: &'a Stop,
    pub state: Slice,
    /// The position of the state's first word in its buffer.
    pub first: usize,
    /// The passes after which swapped buffers are back in their own memory.
    pub period: u64,
}

impl FlagLoop<'_> {
    fn word(&self, word: usize) -> Slice {
        Slice { buffer: self.state.buffer, start: Expr::int(self.first + word), len: Expr::int(1) }
    }

    /// The kernel that starts the loop, or that tests it after a pass that ends with `renaming`.
    pub fn step(
        &self,
        program: &Program,
        builtin: Builtin,
        renaming: &Renaming,
        report: Option<BufferId>,
    ) -> Step {
        let flag = Slice { buffer: renaming.holder(self.stop.flag.buffer), ..self.stop.flag.clone() };
        let number = |value: Expr| Operand::Number(value, ScalarType::U64);
        let operands = [
            Operand::Memory(self.state.clone(), Access::READ_WRITE),
            Operand::Memory(flag, Access::READ),
            number(self.repeat.count.clone()),
            number(Expr::int(u8::from(self.stop.while_set))),
            number(Expr::int(self.stop.every)),
            number(Expr::int(self.period)),
            report.map_or(number(Expr::int(0)), |report| {
                Operand::Memory(Slice::whole(program, report), Access::WRITE)
            }),
        ];
        Step { op: builtin_launch(builtin, 8, [1, 1], operands), site: self.repeat.site.clone() }
    }

    /// `step` as a kernel that reads the latch, if it can be one.
    fn with_guard(&self, program: &Program, target: &Target, step: &Step) -> Option<Step> {
        let mut op = as_kernel(program, &step.op).unwrap_or_else(|| step.op.clone());
        let Op::Launch(launch) = &mut op else { return None };
        let launch = std::sync::Arc::make_mut(launch);
        // The guard is part of the waiting twin.
        let has_twin = matches!(launch.callee, Callee::Builtin(..))
            || target.keeps_plain_edges(program, launch).is_none();
        launch.guard = Some(self.word(loop_state::GOING));
        has_twin.then(|| Step { op, site: step.site.clone() })
    }

    fn while_going(&self, choice: Choice, steps: Vec<Step>) -> Step {
        conditional(&self.repeat.site, self.word(loop_state::GOING), choice, None, vec![steps])
    }

    /// `step`, made to do nothing once the loop has ended.
    pub fn guarded(&self, program: &Program, target: &Target, step: Step) -> Step {
        self.with_guard(program, target, &step).unwrap_or_else(|| self.while_going(Choice::If, vec![step]))
    }

    /// The loop as a WHILE node, and the passes in its body.
    pub fn on_device(&self, program: &Program, target: &Target, body: Stage, block: u64) -> (Vec<Step>, u64) {
        let guarded: Option<Vec<Step>> =
            body.steps.iter().map(|step| self.with_guard(program, target, step)).collect();
        // An IF node costs as much as a pass of the WHILE, so without guards a block is one period.
        let block = if guarded.is_some() { block.next_multiple_of(self.period) } else { self.period };
        let (mut steps, mut renaming) = (Vec::new(), Renaming::default());
        for pass in 0..block {
            let mut own = guarded.as_ref().filter(|_| pass > 0).unwrap_or(&body.steps).clone();
            own.push(self.step(program, Builtin::Test, &body.renaming, None));
            own.iter_mut().for_each(|step| step.op.rename(|buffer| renaming.holder(buffer)));
            steps.extend(if pass == 0 || guarded.is_some() {
                own
            } else {
                vec![self.while_going(Choice::If, own)]
            });
            renaming.then(&body.renaming);
        }
        let site = &self.repeat.site;
        let mut all = vec![
            self.step(program, Builtin::Begin, &Renaming::default(), None),
            self.while_going(Choice::While, steps),
        ];
        let settle = |cycle_position| settling(program, body.renaming.repeated(cycle_position), site);
        match self.period {
            1 => {}
            2 => all.push(conditional(
                site,
                self.word(loop_state::CYCLE_POSITION),
                Choice::If,
                None,
                vec![settle(1)],
            )),
            period => all.push(conditional(
                site,
                self.word(loop_state::CYCLE_POSITION),
                Choice::Case,
                None,
                (0..period).map(settle).collect(),
            )),
        }
        (all, block)
    }
}
