//! Branches, calls, barriers, and the operations of a whole warp.

use std::ops::Range;

use graphlaunch_ptx::Operand;

use super::instruction::{malformed, unsupported};
use super::routine::{Binding, Decoder};
use super::{Result, source_name};
use crate::modifiers::Modifiers;
use crate::program::{Action, Barrier, Call, Callee, Collective, CollectiveKind, Reduction};
use crate::registers::{Source, predicate};
use crate::types::Type;

impl<'m> Decoder<'_, 'm> {
    pub fn jump(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &'m [Operand],
    ) -> Result<Action> {
        modifiers.take("uni");
        Ok(match (opcode, operands) {
            ("bra", [Operand::Name(target)]) => Action::Branch(self.label(target)?),
            ("brx", [index, Operand::Name(table)]) if modifiers.take("idx") => {
                let Binding::Targets(names) = self.binding(table)? else { return Err(malformed()) };
                let targets = names.iter().map(|name| self.label(name)).collect::<Result<_>>()?;
                Action::BranchTable { index: self.source(index, Type::U32)?, targets }
            }
            ("call", [Operand::List(results), Operand::Name(callee), rest @ ..]) => {
                self.call(results, callee, rest)?
            }
            ("call", [Operand::Name(callee), rest @ ..]) => self.call(&[], callee, rest)?,
            ("ret", []) if !self.is_kernel => Action::Return,
            ("ret" | "exit", []) => Action::Exit,
            _ => return Err(malformed()),
        })
    }

    fn label(&mut self, name: &'m str) -> Result<usize> {
        match self.binding(name)? {
            Binding::Label(label) => Ok(label),
            _ => Err(format!("`{name}` is not a label")),
        }
    }

    fn call(&mut self, results: &'m [Operand], name: &'m str, rest: &'m [Operand]) -> Result<Action> {
        let arguments = match rest.first() {
            Some(Operand::List(arguments)) => self.call_parameters(arguments)?,
            _ => Vec::new(),
        };
        let function = self.linker.symbols.function(self.linker.module, name);
        let callee = match (self.binding(name)?, function) {
            (Binding::Register(pointer), _) => {
                self.linker.link_indirect_targets();
                Callee::Indirect(pointer.into())
            }
            (_, Some(function)) if function.body.is_some() && !function.is_entry => {
                Callee::Routine(self.linker.routine(function))
            }
            _ if name == "vprintf" && arguments.len() == 2 => Callee::Printf,
            _ if name == "__assertfail" && arguments.len() == 5 => Callee::AssertFail,
            _ => return Err(format!("the simulator lacks the function `{}`", source_name(name))),
        };
        Ok(Action::Call(Box::new(Call { callee, arguments, results: self.call_parameters(results)? })))
    }

    fn call_parameters(&mut self, operands: &'m [Operand]) -> Result<Vec<Range<usize>>> {
        let range = |operand: &'m Operand| {
            if let Operand::Name(name) = operand
                && let Binding::Frame(range) = self.binding(name)?
            {
                return Ok(range);
            }
            Err("the simulator passes only `.param` variables to functions".into())
        };
        operands.iter().map(range).collect()
    }

    /// An instruction at which threads wait for one another.
    pub fn meeting(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &'m [Operand],
    ) -> Result<Action> {
        if opcode.starts_with("bar") && !modifiers.take("warp") {
            return self.barrier(opcode, modifiers, operands);
        }
        let ty = modifiers.take_type().unwrap_or(Type::U32);
        let kind = match opcode {
            "shfl" => modifiers.take_any(&["up", "down", "bfly", "idx"]).map(CollectiveKind::Shuffle),
            "vote" => modifiers.take_any(&["all", "any", "uni", "ballot"]).map(CollectiveKind::Vote),
            "match" => {
                modifiers.take_any(&["all", "any"]).map(|mode| CollectiveKind::Match { all: mode == "all" })
            }
            "redux" if ty.format().is_some() => None,
            "redux" => modifiers
                .take_any(&["add", "min", "max", "and", "or", "xor"])
                .map(|op| CollectiveKind::Reduce(op, ty)),
            _ => Some(CollectiveKind::Sync),
        };
        let kind = kind.filter(|_| modifiers.take("sync")).ok_or_else(unsupported)?;
        let (results, values, members) = match (kind, operands) {
            (CollectiveKind::Sync, [members]) => (Vec::new(), &[][..], members),
            (_, [result, values @ .., members]) => (self.destinations(result)?, values, members),
            _ => return Err(malformed()),
        };
        let mut inputs = [Source::ZERO; 3];
        for (input, value) in inputs.iter_mut().zip(values) {
            *input = self.source(value, ty)?;
            if ty.bits < 64 {
                input.high = Source::ZERO.high;
            }
        }
        let members = self.source(members, Type::U32)?;
        Ok(Action::Collective(Box::new(Collective { kind, members, inputs, results })))
    }

    fn barrier(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &'m [Operand],
    ) -> Result<Action> {
        modifiers.take("cta");
        let aligned = modifiers.take("aligned") || opcode == "bar";
        let mode = modifiers.take_any(&["sync", "arrive", "red"]).ok_or_else(unsupported)?;
        let (reduction, operands) = match (mode, operands) {
            ("red", [result, operands @ .., input]) => {
                modifiers.take_type();
                let combine: fn(u32, u32) -> u64 = match modifiers.take_any(&["popc", "and", "or"]) {
                    Some("popc") => |true_for, _| true_for.into(),
                    Some("and") => |true_for, all| predicate(true_for == all),
                    Some(_) => |true_for, _| predicate(true_for > 0),
                    None => return Err(unsupported()),
                };
                let input = self.source(input, Type::PREDICATE)?;
                (Some(Reduction { combine, input, result: self.destination(result)? }), operands)
            }
            _ => (None, operands),
        };
        if !modifiers.is_empty() {
            return Err(unsupported());
        }
        let id = self.source(operands.first().ok_or_else(malformed)?, Type::U32)?;
        let threads = operands.get(1).map(|threads| self.source(threads, Type::U32)).transpose()?;
        Ok(Action::Barrier(Box::new(Barrier { id, threads, aligned, waits: mode != "arrive", reduction })))
    }
}
