//! Loads, stores, atomics, and conversions between address spaces.

use graphlaunch_ptx::{Operand, Space};

use super::Result;
use super::instruction::{malformed, unsupported};
use super::operand::parts;
use super::routine::{Binding, Decoder};
use crate::float::{Format, Rounding};
use crate::memory::{LOCAL_WINDOW, PARAMETER_WINDOW, SHARED_WINDOW, is_global, region};
use crate::modifiers::Modifiers;
use crate::operation::{Operation, vector};
use crate::program::{Access, Action, Transfer, Update};
use crate::registers::{Source, predicate};
use crate::types::Type;

/// Whether a modifier only advises the caches, or names the threads that must see the access.
fn is_hint(word: &str) -> bool {
    let plain =
        ["nc", "ca", "cg", "cs", "lu", "wb", "wt", "weak", "mmio", "noftz", "cta", "cluster", "gpu", "sys"];
    plain.contains(&word)
        || (word.starts_with("L1::") || word.starts_with("L2::")) && word != "L2::cache_hint"
}

impl<'m> Decoder<'_, 'm> {
    /// The window of a space that has its own 32-bit addresses.
    fn window(&self, space: Option<Space>) -> Option<u64> {
        match space? {
            Space::Shared => Some(SHARED_WINDOW),
            Space::Param if self.is_kernel => Some(PARAMETER_WINDOW),
            Space::Local | Space::Param => Some(LOCAL_WINDOW),
            _ => None,
        }
    }

    pub fn access(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        operands: &'m [Operand],
    ) -> Result<Action> {
        let space = modifiers.take_with(Space::from_name);
        let ty = modifiers.take_type().ok_or_else(unsupported)?;
        let count =
            modifiers.take_with(|word| [("v2", 2), ("v4", 4), ("v8", 8)].into_iter().find(|v| v.0 == word));
        let count = count.map_or(1, |(_, count)| count);
        let signals =
            modifiers.take_any(&["volatile", "relaxed", "acquire", "release", "acq_rel", "cv"]).is_some();
        modifiers.ignore(is_hint);

        let (results, address, values) = match (opcode, operands) {
            ("st" | "red", [address, values @ ..]) => (Vec::new(), address, values),
            (_, [result, address, values @ ..]) => (self.destinations(result)?, address, values),
            _ => return Err(malformed()),
        };
        let values: Vec<Vec<Source>> =
            values.iter().map(|value| self.elements(value, ty, count)).collect::<Result<_>>()?;
        if !matches!(opcode, "st" | "red") && results.len() != count {
            return Err(malformed());
        }
        let &Operand::Address { ref base, offset } = address else { return Err(malformed()) };
        let binding = base.as_ref().map_or(Ok(Binding::Address(0)), |name| self.binding(name))?;
        let transfer = match (opcode, &values[..]) {
            ("ld" | "ldu", []) => {
                if let (Binding::Parameter(range), &[result], Ok(offset)) =
                    (&binding, &results[..], usize::try_from(offset))
                    && offset.saturating_add(ty.bytes()) <= range.len()
                    && (range.start + offset).is_multiple_of(ty.bytes())
                {
                    return Ok(Action::Parameter { result, offset: range.start + offset, ty });
                }
                Transfer::Load(results)
            }
            ("st", [values]) => Transfer::Store(values.clone()),
            ("atom" | "red", [first] | [first, _]) => {
                self.linker.program.has_atomics = true;
                let operands = first.iter().zip(&values[values.len() - 1]).map(|(&a, &b)| [a, b]).collect();
                Transfer::Atomic { update: update(ty, modifiers).ok_or_else(unsupported)?, operands, results }
            }
            _ => return Err(malformed()),
        };
        let window = match binding {
            Binding::Frame(_) => Some(LOCAL_WINDOW),
            Binding::Parameter(_) => Some(PARAMETER_WINDOW),
            // A shared variable's name may stand in a generic access too.
            Binding::Address(address) if base.is_some() && region(address) == 0 => Some(SHARED_WINDOW),
            _ => self.window(space),
        };
        let (base, offset) = self.based(&binding, offset)?;
        Ok(Action::Access(Box::new(Access {
            window,
            base,
            offset,
            ty,
            size: count * ty.bytes(),
            signals,
            transfer,
        })))
    }

    fn elements(&mut self, operand: &'m Operand, ty: Type, count: usize) -> Result<Vec<Source>> {
        let parts = parts(operand);
        if parts.len() != count {
            return Err(malformed());
        }
        parts.into_iter().map(|part| self.source(part, ty)).collect()
    }

    /// `cvta` and `isspacep`.
    pub fn address_conversion(
        &mut self,
        opcode: &str,
        modifiers: &mut Modifiers,
        result: &'m Operand,
        address: &'m Operand,
    ) -> Result<Action> {
        let space = modifiers.take_with(Space::from_name).ok_or_else(unsupported)?;
        let window = self.window(Some(space));
        let (results, address) = (vec![self.destination(result)?], self.source(address, Type::U64)?);
        if opcode == "isspacep" {
            let is_inside = move |address| match window {
                Some(window) => region(address) == window,
                None => space == Space::Global && is_global(address),
            };
            let operation =
                Operation::new(Type::PREDICATE, &[Type::U64], move |[a, ..]| predicate(is_inside(a)));
            return Ok(Action::Compute(operation.bind(results, vec![address])));
        }
        let to_space = modifiers.take("to");
        modifiers.take_type();
        // Only the upper word changes, so a move from the right two rows does it.
        let high = match window {
            None => address.high,
            Some(_) if to_space => Source::ZERO.high,
            Some(window) => self.linker.constant(window).high,
        };
        let ty = if results[0].wide { "b64" } else { "b32" };
        let compute = vector::find("mov", &[ty.to_owned()], &results, &[Source { high, ..address }]);
        compute.map(Action::Compute).ok_or_else(malformed)
    }
}

fn update(ty: Type, modifiers: &mut Modifiers) -> Option<Update> {
    let operation =
        modifiers.take_any(&["add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas"])?;
    let simple = |function: fn(Type, u64, u64) -> u64| -> Update {
        Box::new(move |old, [a, _], _| function(ty, old, ty.truncate(a)))
    };
    Some(match (operation, ty.format()) {
        ("exch", _) => simple(|_, _, a| a),
        ("cas", _) => {
            Box::new(move |old, [expected, new], _| if old == ty.truncate(expected) { new } else { old })
        }
        ("add", Some(f)) => Box::new(move |old, [a, _], is_global| {
            // The adder beside global memory flushes subnormal numbers; shared memory keeps them.
            let flush = |x| f.flush(x, is_global && f == Format::F32);
            ty.each([old, ty.truncate(a)], |[x, y]| flush(f.add(flush(x), flush(y), Rounding::NearestEven)))
        }),
        (_, Some(_)) => return None,
        ("add", _) => simple(|_, old, a| old.wrapping_add(a)),
        ("min", _) => simple(|ty, old, a| ty.number(old).min(ty.number(a)) as u64),
        ("max", _) => simple(|ty, old, a| ty.number(old).max(ty.number(a)) as u64),
        ("inc", _) => simple(|_, old, limit| if old >= limit { 0 } else { old + 1 }),
        ("dec", _) => simple(|_, old, limit| if old == 0 || old > limit { limit } else { old - 1 }),
        ("and", _) => simple(|_, old, a| old & a),
        ("or", _) => simple(|_, old, a| old | a),
        _ => simple(|_, old, a| old ^ a),
    })
}
