//! Questions about instructions that both the effect analysis and the rewriter ask.

use std::collections::HashMap;

use crate::{Function, Instruction, Module, Operand};

/// The parts of a `call` instruction.
pub(crate) struct Call<'a> {
    pub results: &'a [Operand],
    /// A function, or the register of an indirect call.
    pub target: &'a str,
    pub arguments: &'a [Operand],
}

impl<'a> Call<'a> {
    /// `None` for an indirect call, which ends with a prototype or a list of targets.
    pub fn direct(instruction: &'a Instruction) -> Option<Self> {
        use Operand::{List, Name};
        let (results, target, arguments): (&[_], _, &[_]) = match instruction.operands.as_slice() {
            [Name(target)] => (&[], target, &[]),
            [Name(target), List(arguments)] => (&[], target, arguments),
            [List(results), Name(target)] => (results, target, &[]),
            [List(results), Name(target), List(arguments)] => (results, target, arguments),
            _ => return None,
        };
        Some(Self { results, target, arguments })
    }
}

/// The functions that have a body, by name.
pub(crate) fn definitions(module: &Module) -> HashMap<&str, &Function> {
    module.functions.iter().filter(|f| f.body.is_some()).map(|f| (f.name.as_str(), f)).collect()
}

/// A reason, followed by the instruction and where the user wrote it.
pub(crate) fn blame(module: &Module, instruction: &Instruction, reason: &str) -> String {
    // The innermost place of inlined code is often a header; the outermost is the user's own.
    let source = instruction.source.as_ref().and_then(|source| {
        let point = source.inlined_at.last().unwrap_or(&source.point);
        let file = module.files.get(&point.file).filter(|_| point.line > 0)?;
        Some(format!("{file}:{}", point.line))
    });
    let place = source.unwrap_or_else(|| format!("line {} of the PTX", instruction.line));
    format!("{reason} (`{}` at {place})", instruction.mnemonic())
}
