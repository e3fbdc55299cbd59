//! What one instruction does to the registers, and which bytes it touches.

use super::LaunchFacts;
use super::span::{Integer, Span};
use super::state::{Limit, State, Value};
use crate::code::{Call, names_in};
use crate::{Instruction, Operand, ParamWord, Space, type_size};

/// What a name stands for.
#[derive(Clone, Copy)]
pub enum Name {
    Register(usize),
    /// One of the kernel's, by its position.
    Parameter(usize),
    Variable,
    /// `%tid.x` and the like.
    Special,
}

pub struct Stepper<'a> {
    pub instruction: &'a Instruction,
    pub names: &'a [(&'a str, Name)],
    pub facts: &'a LaunchFacts,
    pub state: &'a mut State,
}

impl Stepper<'_> {
    /// The guard's register, and the value with which the instruction runs.
    pub fn guard(&self) -> Option<(usize, bool)> {
        let guard = self.instruction.guard.as_ref()?;
        Some((self.register(&guard.predicate)?, !guard.negated))
    }

    /// Adds its accesses to `touched`, and changes the state. `None` if it may reach anywhere.
    pub fn step(&mut self, touched: &mut [Option<Span>]) -> Option<()> {
        let instruction = self.instruction;
        match instruction.opcode.as_str() {
            "call" => return (Call::direct(instruction)?.target == "__assertfail").then_some(()),
            "prefetch" | "prefetchu" => return Some(()),
            _ => instruction.operands.iter().try_for_each(|operand| self.access(operand, touched))?,
        }
        let Some((to, from)) = instruction.operands.split_first() else { return Some(()) };
        if matches!(to, Operand::Address { .. }) {
            return Some(());
        }
        let limits = self.limits(to, from).unwrap_or_default();
        let results = names_in(to).into_iter().enumerate().filter_map(|(element, name)| {
            let value = match instruction.address() {
                Some(address) => self.loaded(address, element),
                None => self.computed(to, from),
            };
            Some((self.register(name)?, value))
        });
        for (register, value) in results.collect::<Vec<_>>() {
            let old = if instruction.guard.is_some() { self.state.registers[register] } else { Value::Unset };
            self.state.write(register, value.or(old));
        }
        self.state.remember(limits);
        Some(())
    }

    fn meaning(&self, name: &str) -> Name {
        self.names.iter().find(|(known, _)| *known == name).map_or(Name::Variable, |(_, meaning)| *meaning)
    }

    fn register(&self, name: &str) -> Option<usize> {
        if let Name::Register(register) = self.meaning(name) { Some(register) } else { None }
    }

    fn register_of(&self, operand: &Operand) -> Option<usize> {
        if let Operand::Name(name) = operand { self.register(name) } else { None }
    }

    fn named(&self, name: &str) -> Value {
        match self.meaning(name) {
            Name::Register(register) if self.state.registers[register] == Value::Unset => Value::ANY_NUMBER,
            Name::Register(register) => self.state.registers[register],
            Name::Parameter(_) | Name::Variable => Value::Variable,
            Name::Special => Value::Number(self.special(name).unwrap_or(Span::ANY)),
        }
    }

    fn special(&self, name: &str) -> Option<Span> {
        let (name, axis) = name.split_once('.')?;
        let axis = ["x", "y", "z"].iter().position(|known| *known == axis)?;
        let extent = i128::from(match name {
            "%tid" | "%ntid" => self.facts.block[axis],
            "%ctaid" | "%nctaid" => self.facts.grid?[axis],
            _ => return None,
        });
        Some(if name.starts_with("%n") { Span::exactly(extent) } else { Span::new(0, extent - 1) })
    }

    fn value(&self, operand: &Operand) -> Value {
        let bytes = |offset: &i64| Value::Number(Span::exactly(*offset));
        match operand {
            Operand::Name(name) => self.named(name),
            Operand::NameOffset(name, offset) | Operand::Address { base: Some(name), offset } => {
                self.named(name).plus(bytes(offset))
            }
            Operand::Integer(number) => bytes(number),
            _ if names_in(operand).into_iter().all(|name| matches!(self.named(name), Value::Number(_))) => {
                Value::ANY_NUMBER
            }
            _ => Value::Unknown,
        }
    }

    fn number(&self, operand: &Operand) -> Option<Span> {
        if let Value::Number(span) = self.value(operand) { Some(span) } else { None }
    }

    fn spaces(&self) -> impl Iterator<Item = Space> {
        self.instruction.modifiers.iter().filter_map(|modifier| Space::from_name(modifier))
    }

    fn element_size(&self) -> Option<u64> {
        self.instruction.modifiers.iter().find_map(|modifier| type_size(modifier))
    }

    /// The bytes of its access, if it is a plain one.
    fn access_size(&self) -> Option<u64> {
        let instruction = self.instruction;
        let elements =
            instruction.modifiers.iter().find_map(|modifier| modifier.strip_prefix('v')?.parse::<u8>().ok());
        let is_plain = matches!(instruction.opcode.as_str(), "ld" | "ldu" | "st" | "atom" | "red");
        Some(self.element_size().filter(|_| is_plain)? * u64::from(elements.unwrap_or(1)))
    }

    fn access(&self, operand: &Operand, touched: &mut [Option<Span>]) -> Option<()> {
        if !matches!(operand, Operand::Address { .. }) {
            return Some(());
        }
        match self.value(operand) {
            Value::Pointer(pointer, offset) => {
                let within = self.access_size().map_or(Span::ANY, |size| Span::new(0, i128::from(size) - 1));
                let bytes = offset.read_as(Integer::S64).plus(within);
                touched[pointer] = Some(touched[pointer].map_or(bytes, |known| known.hull(bytes)));
                Some(())
            }
            Value::Variable => Some(()),
            _ => {
                let is_on_chip = |space| matches!(space, Space::Shared | Space::Local | Space::Param);
                (self.spaces().next().is_some() && self.spaces().all(is_on_chip)).then_some(())
            }
        }
    }

    fn last_type(&self) -> Option<Integer> {
        Integer::named(self.instruction.modifiers.last()?)
    }

    /// One element of what it reads from `address`.
    fn loaded(&self, address: &Operand, element: usize) -> Value {
        let any = self.last_type().map_or(Span::ANY, Integer::all);
        if let Operand::Address { base: Some(base), offset } = address
            && let Name::Parameter(param) = self.meaning(base)
        {
            return self.argument(param, *offset, element, any).unwrap_or(Value::Unknown);
        }
        // Only private memory can hold an address, or the effects would be unknown.
        let is_public = matches!(self.value(address), Value::Pointer(..))
            || self.spaces().any(|space| matches!(space, Space::Global | Space::Shared | Space::Const));
        if is_public { Value::Number(any) } else { Value::Unknown }
    }

    fn argument(&self, param: usize, offset: i64, element: usize, any: Span) -> Option<Value> {
        let size = self.element_size()? as usize;
        let offset = usize::try_from(offset).ok()?.checked_add(element * size)?;
        let bytes = self.facts.params.get(param)?.get(offset..offset.checked_add(size)?)?;
        let overlaps =
            |word: &ParamWord| word.param == param && word.offset < offset + size && offset < word.offset + 8;
        if let Some(pointer) = self.facts.pointers.iter().position(overlaps) {
            let is_whole = (self.facts.pointers[pointer].offset, size) == (offset, 8);
            return is_whole.then_some(Value::Pointer(pointer, Span::exactly(0)));
        }
        let fixed = self.last_type().and_then(|ty| {
            let bits =
                bytes.iter().rev().try_fold(0, |bits: i128, byte| Some(bits << 8 | i128::from((*byte)?)))?;
            Some(Span::exactly(bits).read_as(ty))
        });
        Some(Value::Number(fixed.unwrap_or(any)))
    }

    fn computed(&self, to: &Operand, from: &[Operand]) -> Value {
        let followed = matches!(to, Operand::Name(_)).then(|| self.followed(from)).flatten();
        let is_of_numbers = || from.iter().all(|operand| self.number(operand).is_some());
        followed.unwrap_or_else(|| if is_of_numbers() { Value::ANY_NUMBER } else { Value::Unknown })
    }

    /// The result, for the instructions that indices and addresses pass through.
    fn followed(&self, from: &[Operand]) -> Option<Value> {
        let ty = self.last_type()?;
        let (_, modifiers) = self.instruction.modifiers.split_last()?;
        let modifiers: Vec<&str> = modifiers.iter().map(String::as_str).collect();
        let product = |half: &str, a, b| {
            let (a, b) = (self.number(a)?, self.number(b)?);
            Some(Value::Number(if half == "wide" { a.read_as(ty).times(b.read_as(ty)) } else { a.times(b) }))
        };
        Some(match (self.instruction.opcode.as_str(), &modifiers[..], from) {
            ("mov", [], [a]) | ("cvta", ["global"] | ["to", "global"], [a]) => self.value(a),
            ("cvta", _, [a]) => {
                Some(self.value(a)).filter(|value| *value == Value::Variable).unwrap_or(Value::Unknown)
            }
            ("add", [], [a, b]) => self.value(a).plus(self.value(b)),
            ("sub", [], [a, b]) => self.value(a).plus(Value::Number(self.number(b)?.negated())),
            ("neg", [], [a]) => Value::Number(self.number(a)?.negated()),
            ("not", [], [a]) => Value::Number(self.number(a)?.negated().plus(Span::exactly(-1))),
            ("mul", [half @ ("lo" | "wide")], [a, b]) => product(half, a, b)?,
            ("mad", [half @ ("lo" | "wide")], [a, b, c]) => product(half, a, b)?.plus(self.value(c)),
            ("selp", [], [a, b, _]) => self.value(a).or(self.value(b)),
            ("cvt", [new], [a]) => Value::Number(self.number(a)?.read_as(ty).read_as(Integer::named(new)?)),
            (opcode, [], [a, b]) => Value::Number(self.number(a)?.operate(opcode, ty, self.number(b)?)),
            _ => return None,
        })
    }

    /// What the predicate that it writes says of other registers.
    fn limits(&self, to: &Operand, from: &[Operand]) -> Option<Vec<Limit>> {
        let instruction = self.instruction;
        let predicate = self.register_of(to).filter(|_| instruction.guard.is_none())?;
        let inherited = |outcome: bool, becomes: bool| {
            let parts: Vec<usize> = from.iter().filter_map(|operand| self.register_of(operand)).collect();
            let limits = self.state.limits.iter();
            let limits =
                limits.filter(move |limit| limit.outcome == outcome && parts.contains(&limit.predicate));
            limits.map(move |limit| Limit { predicate, outcome: becomes, ..*limit })
        };
        match (instruction.opcode.as_str(), &instruction.modifiers[..], from) {
            ("and", [ty], _) if ty == "pred" => Some(inherited(true, true).collect()),
            ("or", [ty], _) if ty == "pred" => Some(inherited(false, false).collect()),
            ("not", [ty], _) if ty == "pred" => {
                Some(inherited(true, false).chain(inherited(false, true)).collect())
            }
            ("setp", [relation, ty], [a, b]) => {
                self.compared(predicate, relation, Integer::named(ty)?, [a, b])
            }
            _ => None,
        }
    }

    fn compared(
        &self,
        predicate: usize,
        relation: &str,
        ty: Integer,
        [a, b]: [&Operand; 2],
    ) -> Option<Vec<Limit>> {
        // Each relation is `low < high`, or its opposite.
        let (low, high, is_less) = match relation {
            "lt" => (a, b, true),
            "gt" => (b, a, true),
            "ge" => (a, b, false),
            "le" => (b, a, false),
            _ => return None,
        };
        let (lows, highs, all) = (self.number(low)?.read_as(ty), self.number(high)?.read_as(ty), ty.all());
        let limits = [
            (is_less, low, Span { most: highs.most - 1, ..all }),
            (is_less, high, Span { least: lows.least + 1, ..all }),
            (!is_less, low, Span { least: highs.least, ..all }),
            (!is_less, high, Span { most: lows.most, ..all }),
        ];
        let limit = |(outcome, operand, span)| {
            Some(Limit { predicate, outcome, register: self.register_of(operand)?, ty, span })
        };
        Some(limits.into_iter().filter_map(limit).collect())
    }
}
