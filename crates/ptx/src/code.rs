//! Questions about instructions that several analyses and the rewriter ask.

use std::collections::HashMap;

use crate::{Body, Function, Instruction, Module, Operand, Space, Statement, Variable};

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

pub(crate) fn is_non_coherent(instruction: &Instruction) -> bool {
    instruction.opcode == "ldu" || instruction.opcode == "ld" && instruction.has("nc")
}

/// The names in an operand, in order.
pub(crate) fn names_in(operand: &Operand) -> Vec<&str> {
    match operand {
        Operand::Name(name) | Operand::NameOffset(name, _) | Operand::Not(name) => vec![name],
        Operand::Address { base, .. } => base.as_deref().into_iter().collect(),
        Operand::Vector(parts) | Operand::List(parts) => parts.iter().flat_map(names_in).collect(),
        Operand::Pair(first, second) => [names_in(first), names_in(second)].concat(),
        Operand::Other { names, .. } => names.iter().map(String::as_str).collect(),
        Operand::Integer(_) | Operand::F32(_) | Operand::F64(_) => Vec::new(),
    }
}

/// The variables declared in a function that outlive a launch. Shared variables do not.
pub(crate) fn lasting_variables(body: &Body) -> Vec<&Variable> {
    let declared = body.statements.iter().flat_map(|statement| match statement {
        Statement::Variable(variable) if matches!(variable.space, Space::Global | Space::Const) => {
            vec![variable]
        }
        Statement::Scope(body) => lasting_variables(body),
        _ => Vec::new(),
    });
    declared.collect()
}

/// A function's instructions in text order, with its branches resolved.
#[derive(Default)]
pub(crate) struct Listing<'a> {
    pub instructions: Vec<&'a Instruction>,
    /// For each instruction, the position that it branches to. That may be the end.
    pub jumps: Vec<Option<usize>>,
    /// For each position and for the end, whether some branch leads there.
    pub is_target: Vec<bool>,
}

impl<'a> Listing<'a> {
    /// `None` if the target of a branch is not one known label.
    pub fn of(function: &'a Function) -> Option<Self> {
        let mut listing = Self::default();
        let unresolved = listing.add(function.body.as_ref()?);
        listing.is_target = vec![false; listing.instructions.len() + 1];
        listing.jumps.iter().flatten().for_each(|target| listing.is_target[*target] = true);
        unresolved.is_empty().then_some(listing)
    }

    /// Gives the positions of the branches that lead to no label of `body`.
    fn add(&mut self, body: &'a Body) -> Vec<usize> {
        let (mut labels, mut branches) = (HashMap::new(), Vec::new());
        for statement in &body.statements {
            let position = self.instructions.len();
            match statement {
                Statement::Label(label) => drop(labels.insert(label.name.as_str(), position)),
                Statement::Scope(body) => branches.extend(self.add(body)),
                Statement::Instruction(instruction) => {
                    branches.extend(matches!(instruction.opcode.as_str(), "bra" | "brx").then_some(position));
                    self.instructions.push(instruction);
                    self.jumps.push(None);
                }
                Statement::Variable(_) | Statement::Directive(_) => {}
            }
        }
        branches.retain(|&branch| {
            if let [Operand::Name(label)] = &self.instructions[branch].operands[..] {
                self.jumps[branch] = labels.get(label.as_str()).copied();
            }
            self.jumps[branch].is_none()
        });
        branches
    }

    /// Whether the next instruction can follow the one at `position`.
    pub fn falls_through(&self, position: usize) -> bool {
        let instruction = self.instructions[position];
        instruction.guard.is_some() || !matches!(instruction.opcode.as_str(), "bra" | "ret" | "exit")
    }
}
