//! What each opcode does with addresses. An opcode that is not listed here is unknown.

use super::flow::{Access, Flow, Node};
use super::lower::{Lowered, Lowering};
use super::value::{Binary, Origin, Term, Unary};
use crate::{Operand, Space, type_size};

/// Opcodes that compute their first operand from the others, and touch no memory.
#[rustfmt::skip]
const ARITHMETIC: &[&str] = &[
    "abs", "activemask", "add", "addc", "and", "bfe", "bfi", "bfind", "bmsk", "brev", "clz", "cnot",
    "copysign", "cos", "createpolicy", "cvt", "div", "dp2a", "dp4a", "elect", "ex2", "fma", "fns",
    "getctarank", "lg2", "lop3", "mad", "mad24", "madc", "match", "max", "min", "mma", "mov", "movmatrix",
    "mul", "mul24", "neg", "not", "or", "popc", "prmt", "rcp", "redux", "rem", "rsqrt", "sad", "set",
    "shf", "shl", "shr", "sin", "slct", "sqrt", "sub", "subc", "szext", "tanh", "testp", "vabsdiff",
    "vabsdiff2", "vabsdiff4", "vadd", "vadd2", "vadd4", "vavrg2", "vavrg4", "vmad", "vmax", "vmax2",
    "vmax4", "vmin", "vmin2", "vmin4", "vote", "vset", "vset2", "vset4", "vshl", "vshr", "vsub", "vsub2",
    "vsub4", "xor",
];

/// Opcodes that write no register and touch no memory.
#[rustfmt::skip]
const CONTROL: &[&str] = &[
    "bar", "barrier", "brkpt", "exit", "fence", "griddepcontrol", "membar", "nanosleep", "pmevent", "ret",
    "setmaxnreg", "trap",
];

const UNKNOWN: &str = "it has an instruction whose effects are not known";

/// The single operands in one that may be a vector or a pair.
fn elements(operand: &Operand) -> Vec<&Operand> {
    match operand {
        Operand::Vector(elements) => elements.iter().collect(),
        Operand::Pair(first, second) => [elements(first), elements(second)].concat(),
        _ => vec![operand],
    }
}

fn is_integer(ty: &str) -> bool {
    matches!(ty.split_at_checked(1), Some(("b" | "u" | "s", "8" | "16" | "32" | "64")))
}

impl Lowering<'_, '_> {
    pub fn lower(&mut self) -> Lowered {
        let instruction = self.instruction;
        if let Some(guard) = &instruction.guard {
            let predicate = self.named(&guard.predicate)?;
            self.decide_by(predicate);
        }
        let has = |modifier| instruction.has(modifier);
        match (instruction.opcode.as_str(), instruction.operands.as_slice()) {
            ("call", _) => self.call(),
            ("bra" | "prefetch" | "prefetchu", _) => Ok(()),
            ("brx", [index, _]) => self.control([index]),
            ("bar" | "barrier", [to, from @ ..]) if has("red") => self.arithmetic(to, from),
            (opcode, operands) if CONTROL.contains(&opcode) => self.control(operands),

            ("ld" | "ldu", [to, from, hints @ ..]) => self.load(to, from).and_then(|()| self.control(hints)),
            ("st", [to, from, hints @ ..]) if !has("bulk") => {
                self.store(to, from).and_then(|()| self.control(hints))
            }
            ("atom", [old, address, values @ ..]) => self.update(Some(old), address, values),
            ("red", [address, values @ ..]) => self.update(None, address, values),
            ("cp", operands) if has("async") && !has("bulk") => self.asynchronous_copy(operands),
            ("wmma", [to, from @ ..]) if has("mma") => self.arithmetic(to, from),
            ("wmma", [to, from, stride @ ..]) if has("load") => self.load_block(Some(to), from, stride),
            ("wmma", [to, values @ ..]) if has("store") => self.store_block(to, values),
            ("ldmatrix", [to, from]) => self.load_block(Some(to), from, &[]),
            ("stmatrix" | "mbarrier", [to @ Operand::Address { .. }, values @ ..]) => {
                self.store_block(to, values)
            }
            ("mbarrier", [state, address, values @ ..]) => self.update(Some(state), address, values),
            ("tex" | "tld4" | "txq" | "suld" | "sust" | "sured" | "suq", _) => {
                Err("it uses a texture or surface".into())
            }

            (opcode, [to, from @ ..]) => {
                if self.address_arithmetic(to, from)? {
                    Ok(())
                } else if ARITHMETIC.contains(&opcode) {
                    self.arithmetic(to, from)
                } else {
                    Err(UNKNOWN.into())
                }
            }
            _ => Err(UNKNOWN.into()),
        }
    }

    /// Lowers the instructions that an address can pass through. False for any other.
    fn address_arithmetic(&mut self, to: &Operand, from: &[Operand]) -> Lowered<bool> {
        let instruction = self.instruction;
        let modifiers: Vec<_> = instruction.modifiers.iter().map(String::as_str).collect();
        match (instruction.opcode.as_str(), modifiers.as_slice(), to, from) {
            ("mov", ["b64"], Operand::Vector(halves), [whole]) if halves.len() == 2 => {
                self.unary(Unary::Truncate(4), &halves[0], whole)?;
                self.unary(Unary::HighHalf, &halves[1], whole)?;
            }
            ("mov", ["b64"], _, [Operand::Vector(halves)]) if halves.len() == 2 => {
                let low = self.source(&halves[0])?;
                self.binary(Binary::Pack, to, low, &halves[1])?;
            }
            ("mov", _, Operand::Vector(_), _) | ("mov", _, _, [Operand::Vector(_)]) => return Ok(false),
            ("cvta", ["to", space, _], _, [from]) if space.starts_with("shared") => {
                self.unary(Unary::ToShared, to, from)?;
            }
            ("cvta", [space, _], _, [from]) if space.starts_with("shared") => {
                self.control([from])?;
                self.assign(to, Term::Pointer(Origin::Shared, None))?;
            }
            ("mov" | "cvta", _, _, [from]) => self.unary(Unary::Copy, to, from)?,
            ("mapa" | "shfl", _, _, [from, choice @ ..]) => {
                let [to, valid @ ..] = &elements(to)[..] else { return Ok(false) };
                self.unary(Unary::Copy, to, from)?;
                valid.iter().try_for_each(|valid| self.assign(valid, Term::Offset))?;
                self.control(choice)?;
            }
            ("cvt", [new, old], _, [from]) if is_integer(new) && is_integer(old) => {
                let size = type_size(new).min(type_size(old)).unwrap_or(1);
                self.unary(Unary::Truncate(size), to, from)?;
            }
            ("selp", _, _, [a, b, predicate]) => {
                self.either(to, a, b)?;
                self.control([predicate])?;
            }
            ("min" | "max", ["u64" | "s64"], _, [a, b]) => {
                self.either(to, a, b)?;
                self.compare(a, b, true)?;
            }
            ("setp", _, _, [a, b, predicate @ ..]) => {
                self.compare(a, b, !instruction.has("eq") && !instruction.has("ne"))?;
                self.control(predicate)?;
                self.assign(to, Term::Offset)?;
            }
            ("isspacep", _, _, [_]) => self.assign(to, Term::Offset)?,
            ("neg" | "not", [ty], _, [from]) if is_integer(ty) => {
                let (negated, minus_one) = (self.negated(from)?, Operand::Integer(-1));
                let addend = if instruction.opcode == "not" { &minus_one } else { &Operand::Integer(0) };
                self.binary(Binary::Add, to, negated, addend)?;
            }
            ("sub", [ty], _, [a, b]) if is_integer(ty) => {
                let negated = match b {
                    Operand::Integer(b) => self.term(Term::Constant(b.wrapping_neg())),
                    _ => self.negated(b)?,
                };
                self.binary(Binary::Add, to, negated, a)?;
            }
            ("mad", ["lo" | "wide", ty], _, [_, _, addend]) if is_integer(ty) => {
                let product = self.opaque(&from[..2])?;
                self.binary(Binary::Add, to, product, addend)?;
            }
            (opcode, [ty], _, [a, b]) if is_integer(ty) => {
                let operation = match opcode {
                    "add" => Binary::Add,
                    "and" => Binary::And,
                    "or" => Binary::Or,
                    "xor" => Binary::Xor,
                    _ => return Ok(false),
                };
                let a = self.source(a)?;
                self.binary(operation, to, a, b)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn assign(&mut self, to: &Operand, term: Term) -> Lowered {
        let from = self.term(term);
        self.copy_to_all(to, from)
    }

    fn copy_to_all(&mut self, to: &Operand, from: Node) -> Lowered {
        elements(to).into_iter().try_for_each(|to| self.destination(to).map(|to| self.copy(to, from)))
    }

    fn unary(&mut self, operation: Unary, to: &Operand, from: &Operand) -> Lowered {
        let (to, from) = (self.destination(to)?, self.source(from)?);
        self.emit(Flow::Unary { operation, to, from });
        Ok(())
    }

    fn binary(&mut self, operation: Binary, to: &Operand, left: Node, right: &Operand) -> Lowered {
        let (to, right) = (self.destination(to)?, self.source(right)?);
        self.emit(Flow::Binary { operation, to, left, right });
        Ok(())
    }

    fn either(&mut self, to: &Operand, a: &Operand, b: &Operand) -> Lowered {
        self.unary(Unary::Copy, to, a)?;
        self.unary(Unary::Copy, to, b)
    }

    fn negated(&mut self, operand: &Operand) -> Lowered<Node> {
        let (to, from) = (self.temporary(), self.source(operand)?);
        self.emit(Flow::Unary { operation: Unary::Negate, to, from });
        Ok(to)
    }

    fn compare(&mut self, left: &Operand, right: &Operand, ordered: bool) -> Lowered {
        let (left, right) = (self.source(left)?, self.source(right)?);
        self.emit(Flow::Compare { left, right, ordered });
        Ok(())
    }

    fn decide_by(&mut self, left: Node) {
        let right = self.term(Term::Integer);
        self.emit(Flow::Compare { left, right, ordered: true });
    }

    /// Operands that steer the instruction without flowing into a result.
    fn control<'o>(&mut self, operands: impl IntoIterator<Item = &'o Operand>) -> Lowered {
        operands.into_iter().try_for_each(|operand| self.source(operand).map(|node| self.decide_by(node)))
    }

    /// The number that this instruction computes from these operands.
    fn opaque(&mut self, operands: &[Operand]) -> Lowered<Node> {
        let instruction = self.instruction;
        let narrow = instruction.modifiers.iter().filter_map(|m| type_size(m)).all(|size| size <= 4);
        let scales_an_index = matches!(
            (instruction.opcode.as_str(), operands),
            ("shl", [_, Operand::Integer(1..=12)]) | ("mul" | "mad", [_, Operand::Integer(2..=4096)])
        );
        let to = self.term(if narrow || scales_an_index { Term::Offset } else { Term::Integer });
        for operand in operands.iter().flat_map(elements) {
            let from = self.source(operand)?;
            self.emit(Flow::Unary { operation: Unary::Opaque, to, from });
        }
        Ok(to)
    }

    fn arithmetic(&mut self, to: &Operand, from: &[Operand]) -> Lowered {
        let (result, carry) = (self.opaque(from)?, self.carry());
        if matches!(self.instruction.opcode.as_str(), "addc" | "subc" | "madc") {
            self.emit(Flow::Unary { operation: Unary::Opaque, to: result, from: carry });
        }
        if self.instruction.has("cc") {
            self.copy(carry, result);
        }
        self.copy_to_all(to, result)
    }

    /// The access to the `index`th element of `size` bytes from an address operand.
    fn access(&mut self, address: &Operand, index: usize, size: Option<u64>) -> Lowered<Access> {
        let Operand::Address { base, offset } = address else { return Err(UNKNOWN.into()) };
        let base = match base {
            Some(name) => self.named(name)?,
            None => self.term(Term::Integer),
        };
        let address = self.plus(base, offset.wrapping_add((index as u64 * size.unwrap_or(0)) as i64));
        let instruction = self.instruction;
        let shared = matches!(instruction.opcode.as_str(), "ldmatrix" | "stmatrix" | "mbarrier")
            || instruction.modifiers.iter().any(|m| Space::from_name(m) == Some(Space::Shared));
        Ok(Access { address, size, shared })
    }

    fn element_size(&self) -> Lowered<Option<u64>> {
        Ok(Some(self.instruction.modifiers.iter().find_map(|m| type_size(m)).ok_or(UNKNOWN)?))
    }

    fn load(&mut self, to: &Operand, address: &Operand) -> Lowered {
        for (index, to) in elements(to).into_iter().enumerate() {
            let (to, from) = (self.destination(to)?, self.access(address, index, self.element_size()?)?);
            self.emit(Flow::Load { to, from });
        }
        Ok(())
    }

    fn store(&mut self, address: &Operand, from: &Operand) -> Lowered {
        for (index, from) in elements(from).into_iter().enumerate() {
            let (to, from) = (self.access(address, index, self.element_size()?)?, self.source(from)?);
            self.emit(Flow::Store { to, from });
        }
        Ok(())
    }

    fn load_block(&mut self, to: Option<&Operand>, address: &Operand, control: &[Operand]) -> Lowered {
        let (loaded, from) = (self.temporary(), self.access(address, 0, None)?);
        self.emit(Flow::Load { to: loaded, from });
        // Such a load never reaches private memory, so it gives a plain number of the opcode's type.
        let result = self.opaque(&[])?;
        to.into_iter().try_for_each(|to| self.copy_to_all(to, result))?;
        self.control(control)
    }

    fn store_block(&mut self, address: &Operand, values: &[Operand]) -> Lowered {
        let (to, from) = (self.access(address, 0, None)?, self.term(Term::Integer));
        for value in values.iter().flat_map(elements) {
            let value = self.source(value)?;
            self.copy(from, value);
        }
        self.emit(Flow::Store { to, from });
        Ok(())
    }

    fn update(&mut self, old: Option<&Operand>, address: &Operand, values: &[Operand]) -> Lowered {
        self.load_block(old, address, &[])?;
        self.store_block(address, values)
    }

    /// `cp.async`, which copies from global to shared memory, and the instructions that wait for it.
    fn asynchronous_copy(&mut self, operands: &[Operand]) -> Lowered {
        match operands {
            [barrier] if self.instruction.has("mbarrier") => self.store_block(barrier, &[]),
            [to, from, sizes @ ..] => {
                self.store_block(to, &[])?;
                let (to, from) = (self.temporary(), Access { shared: false, ..self.access(from, 0, None)? });
                self.emit(Flow::Load { to, from });
                self.control(sizes)
            }
            _ => self.control(operands),
        }
    }
}
