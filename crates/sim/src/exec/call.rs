//! Calls and returns, and the two functions that the system provides.

use std::io::Write;
use std::ops::Range;

use super::access::Site;
use super::block::Context;
use super::warp::{Frame, Path, Warp};
use super::{Faulting, MAX_LOCAL_BYTES, printf};
use crate::memory::lock;
use crate::program::{Action, Call, Callee, Program};
use crate::registers::{Mask, Registers, first_lane, lanes};

const MAX_CALL_DEPTH: usize = 1024;
const MAX_ROWS: usize = 1 << 20;

impl Warp {
    /// Does the call that `path` is at.
    pub fn call(&mut self, call: &Call, mut path: Path, context: &mut Context) -> Faulting<()> {
        let program = context.worker.launch.program;
        match call.callee {
            Callee::Routine(routine) => self.enter(call, routine, path, program),
            Callee::Indirect(pointer) => {
                let registers =
                    Registers { rows: &mut self.rows[path.frame.first_row..], constants: &program.constants };
                let addresses = registers.get_all(pointer);
                for lane in lanes(path.mask) {
                    let Some(&routine) = program.routine_at.get(&addresses[lane]) else {
                        let cause = format!("it calls address {:#x}, where no function is", addresses[lane]);
                        return Err(self.fault(path.pc, lane, cause));
                    };
                    self.enter(call, routine, path.part(1 << lane), program)?;
                }
                Ok(())
            }
            Callee::Printf | Callee::AssertFail => {
                lanes(path.mask).try_for_each(|lane| self.call_system(call, &path, lane, context))?;
                path.pc += 1;
                self.park(path);
                Ok(())
            }
        }
    }

    fn enter(&mut self, call: &Call, routine: usize, mut path: Path, program: &Program) -> Faulting<()> {
        let (caller, callee) = (&program.routines[path.frame.routine], &program.routines[routine]);
        let frame = Frame {
            routine,
            first_row: path.frame.first_row + caller.rows,
            start: path.frame.start + caller.frame_bytes,
        };
        let (rows, local_bytes) = (frame.first_row + callee.rows, frame.start + callee.frame_bytes);
        if path.callers.len() >= MAX_CALL_DEPTH || rows > MAX_ROWS || local_bytes > MAX_LOCAL_BYTES {
            let cause = format!("its stack overflows, {} calls deep", path.callers.len());
            return Err(self.fault(path.pc, first_lane(path.mask), cause));
        }
        self.reserve(rows, local_bytes);
        self.pass(path.mask, (path.frame, &call.arguments), (frame, &callee.parameters));
        path.callers.push((path.pc, path.frame));
        (path.pc, path.frame) = (callee.entry, frame);
        self.spend(&mut path, program);
        self.park(path);
        Ok(())
    }

    /// Takes `path` back to its caller.
    pub fn leave(&self, path: &mut Path, program: &Program) {
        let (pc, frame) = path.callers.pop().expect("only a function that was called returns");
        if let Action::Call(call) = &program.ops[pc].action {
            self.pass(
                path.mask,
                (path.frame, &program.routines[path.frame.routine].results),
                (frame, &call.results),
            );
        }
        (path.pc, path.frame) = (pc + 1, frame);
    }

    /// Copies values from one frame to another.
    fn pass(&self, mask: Mask, from: (Frame, &[Range<usize>]), to: (Frame, &[Range<usize>])) {
        for (source, target) in from.1.iter().zip(to.1) {
            for lane_start in lanes(mask).map(|lane| lane * self.local_stride) {
                let start = lane_start + from.0.start + source.start;
                let range = start..start + source.len().min(target.len());
                self.local.copy_from(lane_start + to.0.start + target.start, &self.local, range);
            }
        }
    }

    fn call_system(&self, call: &Call, path: &Path, lane: usize, context: &mut Context) -> Faulting<()> {
        let launch = context.worker.launch;
        let local_end = path.frame.start + launch.program.routines[path.frame.routine].frame_bytes;
        let site =
            Site { pc: path.pc, warp: self.index, local: &self.local, stride: self.local_stride, local_end };
        let frame = lane * self.local_stride + path.frame.start;
        let argument = |index: usize| {
            let (range, mut bytes) = (&call.arguments[index], [0; 8]);
            self.local.read(frame + range.start, &mut bytes[..range.len().min(8)]);
            u64::from_le_bytes(bytes)
        };
        let peek = &mut |address| site.peek(lane, address, context);
        if matches!(call.callee, Callee::AssertFail) {
            let condition = printf::string(argument(0), usize::MAX, peek)?;
            return Err(self.fault(
                path.pc,
                lane,
                format!("assertion `{}` failed", String::from_utf8_lossy(&condition)),
            ));
        }
        let (text, count) = printf::format(argument(0), argument(1), peek)?;
        // As on a GPU, output that cannot be written is lost silently.
        let _ = match &mut *lock(&launch.host.output) {
            Some(output) => output.write_all(&text),
            None => std::io::stdout().write_all(&text),
        };
        if let Some(result) = call.results.first() {
            self.local.write(frame + result.start, &count.to_le_bytes()[..result.len().min(4)]);
        }
        Ok(())
    }
}
