//! The interpreter's inner loop.

use std::sync::atomic::{Ordering, fence};

use super::access::Site;
use super::block::Context;
use super::warp::{Path, State, Warp};
use super::{Faulting, PROCESSORS};
use crate::program::{Action, Op, Special};
use crate::registers::{Mask, Register, Registers, first_lane, lanes, row_of, vectorised};

impl Warp {
    /// Runs a path until it ends, or until another may have to run first.
    pub fn advance(&mut self, path: Path, context: &mut Context) -> Faulting<()> {
        vectorised(
            #[inline(always)]
            || self.interpret(path, context),
        )
    }

    #[inline(always)]
    fn interpret(&mut self, mut path: Path, context: &mut Context) -> Faulting<()> {
        let launch = context.worker.launch;
        let program = launch.program;
        loop {
            let mut registers =
                Registers { rows: &mut self.rows[path.frame.first_row..], constants: &program.constants };
            let (mut pc, mut op) = (path.pc, &program.ops[path.pc]);
            // Most ops are of this kind, and need none of what follows.
            while let Op { guard: None, action: Action::Compute(compute) } = op {
                compute(&mut registers, path.mask);
                pc += 1;
                op = &program.ops[pc];
            }
            context.worker.ops += (pc + 1 - path.pc) as u64;
            path.pc = pc + 1;
            let mut mask = path.mask;
            if let Some(guard) = op.guard {
                mask &= registers.truth(guard.row) ^ if guard.negated { Mask::MAX } else { 0 };
                if mask == 0 {
                    continue;
                }
            }
            match &op.action {
                Action::Compute(compute) => compute(&mut registers, mask),
                &Action::Parameter { result, offset, ty } => {
                    registers.broadcast(result, mask, ty.extend(launch.arguments.get(offset, ty.bytes())));
                }
                &Action::Special(result, special) => {
                    read_special(&mut registers, result, special, self.index, &path, mask, context);
                }
                Action::Access(access) => {
                    let local_end = path.frame.start + program.routines[path.frame.routine].frame_bytes;
                    let site = Site {
                        pc,
                        warp: self.index,
                        local: &self.local,
                        stride: self.local_stride,
                        local_end,
                    };
                    self.polling |= site.access(access, &mut registers, mask, context)?;
                }
                Action::Fence => fence(Ordering::SeqCst),
                Action::Sleep => self.polling = true,
                Action::Trap => return Err(self.fault(pc, first_lane(mask), "it executed `trap`".into())),
                &Action::Branch(target) => {
                    if mask != path.mask {
                        self.park(path.part(path.mask & !mask));
                    }
                    (path.pc, path.mask) = (target, mask);
                    if target <= pc && self.spend(&mut path, program) || !self.paths.is_empty() {
                        break;
                    }
                }
                Action::Label => {
                    if self.is_awaited(&path, pc, context) {
                        path.pc = pc;
                        break;
                    }
                }
                Action::BranchTable { index, targets } => {
                    let indices = *registers.row(index.low);
                    self.spend(&mut path, program);
                    for lane in lanes(mask) {
                        let Some(&target) = targets.get(indices[lane] as usize) else {
                            return Err(self.fault(
                                pc,
                                lane,
                                format!("the branch table has no entry {}", indices[lane]),
                            ));
                        };
                        self.park(Path { pc: target, ..path.part(1 << lane) });
                    }
                    return Ok(());
                }
                Action::Call(call) => return self.call(call, Path { pc, ..path }, context),
                Action::Return => {
                    self.leave(&mut path, program);
                    break;
                }
                Action::Exit => {
                    self.live &= !mask;
                    return Ok(());
                }
                Action::Collective(collective) => {
                    if !super::collective::try_at_once(collective, &mut registers, mask, self.live) {
                        (path.pc, path.state) = (pc, State::AtCollective);
                        break;
                    }
                }
                Action::Barrier(_) => {
                    (path.pc, path.state) = (pc, State::AtBarrier);
                    break;
                }
            }
        }
        self.park(path);
        Ok(())
    }

    /// Whether a path that has come to the label `pc` should let others catch up, or join them.
    #[inline(always)]
    fn is_awaited(&self, path: &Path, pc: usize, context: &Context) -> bool {
        self.paths.iter().any(|other| {
            let is_here = other.pc == pc && other.callers == path.callers;
            is_here
                || other.state == State::Ready
                    && other.is_behind(&path.callers, pc, context.worker.launch.program)
        })
    }
}

#[inline(always)]
fn read_special(
    registers: &mut Registers,
    result: Register,
    special: Special,
    warp: usize,
    path: &Path,
    mask: Mask,
    context: &Context,
) {
    let launch = context.worker.launch;
    let uniform = match special {
        Special::Thread(axis) => {
            return registers.set_words(result, mask, &launch.thread_indices[warp][axis]);
        }
        Special::Lane(function) => {
            return registers.set_words(result, mask, &row_of(|lane| function(lane as u32)));
        }
        Special::BlockShape(axis) => launch.block[axis].into(),
        Special::Block(axis) => context.block[axis].into(),
        Special::GridShape(axis) => launch.grid[axis].into(),
        Special::Cluster(question, axis) => launch.about_cluster(context.block, question, axis),
        Special::GridBarrier { high } => (launch.grid_barrier >> if high { 32 } else { 0 }) & 0xFFFF_FFFF,
        Special::Warp => warp as u64,
        Special::Processor => (context.block[0] % PROCESSORS).into(),
        Special::DynamicShared => launch.dynamic_shared as u64,
        Special::Clock => launch.clock + context.worker.ops,
        Special::ActiveMask => path.mask.into(),
        Special::Frame => path.frame.start as u64,
    };
    registers.broadcast(result, mask, uniform);
}
