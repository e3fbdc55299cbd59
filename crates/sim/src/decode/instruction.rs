//! Instructions to ops. This file has those that work on registers alone.

use graphlaunch_ptx::{Instruction, Operand};

use super::Result;
use super::operand::parts;
use super::routine::{CARRY, Decoder};
use crate::modifiers::Modifiers;
use crate::operation::{Operation, vector};
use crate::program::{Action, Guard, Special};
use crate::registers::Source;
use crate::types::{Kind, Type};

pub fn unsupported() -> String {
    "the simulator lacks this instruction".into()
}

pub fn malformed() -> String {
    "the simulator cannot read its operands".into()
}

impl<'m> Decoder<'_, 'm> {
    pub fn instruction(&mut self, instruction: &'m Instruction) -> Result<()> {
        let mut guard = None;
        if let Some(written) = &instruction.guard {
            guard = Some(Guard { row: self.register(&written.predicate)?.row, negated: written.negated });
        }
        let (opcode, operands) = (instruction.opcode.as_str(), &instruction.operands[..]);
        let modifiers = &mut Modifiers::new(&instruction.modifiers);
        let action = match (opcode, operands) {
            // Kernels run one after another here, and there are no caches to advise.
            ("griddepcontrol" | "prefetch" | "prefetchu" | "applypriority" | "pmevent", _) => return Ok(()),
            ("fence" | "membar", _) => {
                modifiers.ignore(|_| true);
                Action::Fence
            }
            ("nanosleep", _) => modifiers.take_type().map(|_| Action::Sleep).ok_or_else(unsupported)?,
            ("trap" | "brkpt", _) => Action::Trap,
            ("activemask", [result]) if modifiers.take("b32") => {
                Action::Special(self.destination(result)?, Special::ActiveMask)
            }
            ("ld" | "ldu" | "st" | "atom" | "red", _) => self.access(opcode, modifiers, operands)?,
            ("cvta" | "isspacep", [result, address]) => {
                self.address_conversion(opcode, modifiers, result, address)?
            }
            ("bra" | "brx" | "call" | "ret" | "exit", _) => self.jump(opcode, modifiers, operands)?,
            ("bar" | "barrier" | "shfl" | "vote" | "match" | "redux", _) => {
                self.meeting(opcode, modifiers, operands)?
            }
            ("mov", [result, source]) => self.movement(instruction, modifiers, result, source)?,
            _ => self.arithmetic(instruction, modifiers)?,
        };
        if !modifiers.is_empty() {
            return Err(unsupported());
        }
        let may_suspend = matches!(
            action,
            Action::BranchTable { .. }
                | Action::Call(_)
                | Action::Return
                | Action::Exit
                | Action::Collective(_)
                | Action::Barrier(_)
        );
        match guard {
            // The other lanes branch around it, so the interpreter splits lanes in one place only.
            Some(guard) if may_suspend => {
                let past = self.new_label();
                self.emit(Some(Guard { negated: !guard.negated, ..guard }), Action::Branch(past));
                self.emit(None, action);
                self.place_label(past);
            }
            _ => self.emit(guard, action),
        }
        Ok(())
    }

    fn arithmetic(&mut self, instruction: &'m Instruction, modifiers: &mut Modifiers) -> Result<Action> {
        let operation = Operation::of(&instruction.opcode, modifiers).filter(|_| modifiers.is_empty());
        let operation = operation.ok_or_else(unsupported)?;
        let [result, inputs @ ..] = &instruction.operands[..] else { return Err(malformed()) };
        let mut results = self.destinations(result)?;
        if inputs.len() != operation.inputs.len() || results.len() > 1 && operation.output != Type::PREDICATE
        {
            return Err(malformed());
        }
        let sources = inputs.iter().zip(&operation.inputs).map(|(input, &ty)| self.source(input, ty));
        let mut sources = sources.collect::<Result<Vec<_>>>()?;
        sources.extend(operation.reads_carry.then_some(Source::from(CARRY)));
        results.extend(operation.writes_carry.then_some(CARRY));
        let vector = vector::find(&instruction.opcode, &instruction.modifiers, &results, &sources);
        Ok(Action::Compute(vector.unwrap_or_else(|| operation.bind(results, sources))))
    }

    /// `mov` also reads special registers, and packs and unpacks.
    fn movement(
        &mut self,
        instruction: &'m Instruction,
        modifiers: &mut Modifiers,
        result: &'m Operand,
        source: &'m Operand,
    ) -> Result<Action> {
        if let Operand::Name(name) = source
            && let Some(special) = self.special(name)?
        {
            modifiers.take_type();
            return Ok(Action::Special(self.destination(result)?, special));
        }
        let (results, sources) = (parts(result).len(), parts(source).len());
        if !matches!((result, source), (Operand::Vector(_), _) | (_, Operand::Vector(_))) {
            return self.arithmetic(instruction, modifiers);
        }
        let whole = modifiers.take_type().ok_or_else(unsupported)?;
        let ((count @ (1 | 2 | 4), 1) | (1, count @ (2 | 4))) = (results, sources) else {
            return Err(unsupported());
        };
        let piece = Type::new(Kind::Unsigned, whole.bits / count as u32);
        let results = self.destinations(result)?;
        let sources =
            parts(source).into_iter().map(|part| self.source(part, piece)).collect::<Result<Vec<_>>>()?;
        if sources.len() > 1 {
            let pack =
                move |pieces: [u64; 4]| pieces.iter().rev().fold(0, |whole, part| whole << piece.bits | part);
            return Ok(Action::Compute(
                Operation::new(whole, &vec![piece; count], pack).bind(results, sources),
            ));
        }
        Ok(Action::Compute(Box::new(move |registers, mask| {
            let values = registers.get_all(sources[0]);
            for (index, result) in (0..).zip(&results) {
                let pieces = values.map(|value| piece.truncate(value >> (index * piece.bits)));
                registers.set_row(result.row, mask, &pieces.map(|value| value as u32));
                if result.wide {
                    registers.set_row(result.row + 1, mask, &pieces.map(|value| (value >> 32) as u32));
                }
            }
        })))
    }
}
