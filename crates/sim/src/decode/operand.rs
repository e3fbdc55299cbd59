//! Operands to registers and constants.

use graphlaunch_ptx::Operand;

use super::Result;
use super::instruction::malformed;
use super::routine::{Binding, Decoder, FRAME, SINK};
use crate::float::{Exact, Format, Rounding};
use crate::operation::Operation;
use crate::program::{Action, InCluster, Special};
use crate::registers::{LANES, Register, Source, predicate};
use crate::types::{Kind, Type};

/// The shared memory that the system keeps in each block. Tiles wider than a warp meet in it.
const RESERVED_SHARED: usize = 1024;

/// The bits of a literal that is used as a value of `ty`.
pub fn literal_bits(literal: &Operand, ty: Type) -> Option<u64> {
    let nearest = Rounding::NearestEven;
    let (format, bits) = match (literal, ty.kind) {
        (&Operand::Integer(value), Kind::Predicate) => return Some(predicate(value != 0)),
        (&Operand::Integer(value), Kind::Float(format @ (Format::F32 | Format::F64))) => {
            return Some(format.round(Exact::from_integer(value.into()), nearest));
        }
        (&Operand::Integer(value), _) => return Some(value as u64),
        (&Operand::F32(bits), _) => (Format::F32, bits.into()),
        (&Operand::F64(bits), _) => (Format::F64, bits),
        _ => return None,
    };
    Some(
        ty.format()
            .filter(|&wanted| wanted != format)
            .map_or(bits, |wanted| wanted.convert(format, bits, nearest)),
    )
}

/// The parts of a vector or a pair, or else the operand alone.
pub fn parts(operand: &Operand) -> Vec<&Operand> {
    match operand {
        Operand::Vector(items) => items.iter().collect(),
        Operand::Pair(first, second) => vec![first, second],
        single => vec![single],
    }
}

fn special(name: &str) -> Option<Special> {
    let (name, axis) = name.split_once('.').unwrap_or((name, ""));
    let axis = ["x", "y", "z"].iter().position(|&a| a == axis);
    Some(match name {
        "%tid" => Special::Thread(axis?),
        "%ntid" => Special::BlockShape(axis?),
        "%ctaid" => Special::Block(axis?),
        "%nctaid" => Special::GridShape(axis?),
        "%clusterid" => Special::Cluster(InCluster::Index, Some(axis?)),
        "%nclusterid" => Special::Cluster(InCluster::Count, Some(axis?)),
        "%cluster_ctaid" | "%cluster_ctarank" => Special::Cluster(InCluster::Block, axis),
        "%cluster_nctaid" | "%cluster_nctarank" => Special::Cluster(InCluster::Shape, axis),
        "%is_explicit_cluster" => Special::Cluster(InCluster::IsExplicit, None),
        "%warpid" => Special::Warp,
        "%nwarpid" => Special::Lane(|_| 64),
        "%smid" => Special::Processor,
        "%nsmid" => Special::Lane(|_| crate::exec::PROCESSORS),
        "%laneid" => Special::Lane(|lane| lane),
        "%lanemask_eq" => Special::Lane(|lane| 1 << lane),
        "%lanemask_lt" => Special::Lane(|lane| !(!0 << lane)),
        "%lanemask_le" => Special::Lane(|lane| !(!1 << lane)),
        "%lanemask_gt" => Special::Lane(|lane| !1 << lane),
        "%lanemask_ge" => Special::Lane(|lane| !0 << lane),
        "WARP_SZ" => Special::Lane(|_| LANES as u32),
        "%dynamic_smem_size" => Special::DynamicShared,
        "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => Special::Clock,
        "%envreg1" | "%envreg2" => Special::GridBarrier { high: name == "%envreg1" },
        _ => return None,
    })
}

impl<'m> Decoder<'_, 'm> {
    pub fn binding(&mut self, name: &'m str) -> Result<Binding<'m>> {
        self.lookup(name)?.ok_or_else(|| format!("the simulator does not know `{name}`"))
    }

    pub fn register(&mut self, name: &'m str) -> Result<Register> {
        match self.binding(name)? {
            Binding::Register(register) => Ok(register),
            _ => Err(format!("`{name}` is not a register")),
        }
    }

    pub fn destination(&mut self, operand: &'m Operand) -> Result<Register> {
        match operand {
            Operand::Name(name) if name == "_" => Ok(SINK),
            Operand::Name(name) => self.register(name),
            _ => Err(malformed()),
        }
    }

    pub fn destinations(&mut self, operand: &'m Operand) -> Result<Vec<Register>> {
        parts(operand).into_iter().map(|part| self.destination(part)).collect()
    }

    /// An operand to read. What no register holds is first computed into a new one.
    pub fn source(&mut self, operand: &'m Operand, ty: Type) -> Result<Source> {
        match operand {
            Operand::Name(name) if name == "_" => Ok(Source::ZERO),
            Operand::Name(name) => self.named(name, 0),
            Operand::NameOffset(name, offset) => self.named(name, *offset),
            Operand::Not(name) => {
                let source = self.register(name)?.into();
                Ok(self.derived(source, |truth| !truth))
            }
            literal => Ok(self.linker.constant(literal_bits(literal, ty).ok_or_else(malformed)?)),
        }
    }

    /// The special register that a name stands for, unless the user declared the name.
    pub fn special(&mut self, name: &'m str) -> Result<Option<Special>> {
        let Some(special) = special(name) else { return Ok(None) };
        Ok(self.lookup(name)?.is_none().then_some(special))
    }

    fn named(&mut self, name: &'m str, offset: i64) -> Result<Source> {
        if let Some(special) = self.special(name)? {
            let register = self.new_register(true);
            self.emit(None, Action::Special(register, special));
            return Ok(register.into());
        }
        if name == "%reserved_smem_offset_1" && !self.linker.shared_addresses.contains_key(name) {
            let address = self.linker.shared_slot("reserved", Some(RESERVED_SHARED))?;
            self.linker.shared_addresses.insert(name, address);
        }
        let binding = self.binding(name)?;
        Ok(match self.based(&binding, offset)? {
            (base, 0) => base,
            (base, offset) => self.derived(base, move |base| base.wrapping_add_signed(offset)),
        })
    }

    /// The value or address of a name plus `offset`, as something to read and a number to add.
    pub fn based(&mut self, binding: &Binding, offset: i64) -> Result<(Source, i64)> {
        let start = match binding {
            Binding::Register(register) => return Ok(((*register).into(), offset)),
            Binding::Frame(range) if !self.is_kernel => {
                return Ok((FRAME.into(), offset.wrapping_add(range.start as i64)));
            }
            // A kernel's frame is the first.
            Binding::Frame(range) | Binding::Parameter(range) => range.start as u64,
            Binding::Address(address) => *address,
            Binding::Label(_) | Binding::Targets(_) => return Err("a label is not a value".into()),
        };
        Ok((self.linker.constant(start.wrapping_add_signed(offset)), 0))
    }

    /// Computes a function of `source` into a new register.
    fn derived(&mut self, source: Source, function: impl Fn(u64) -> u64 + Send + Sync + 'static) -> Source {
        let register = self.new_register(true);
        let operation = Operation::new(Type::U64, &[Type::U64], move |[value, ..]| function(value));
        self.emit(None, Action::Compute(operation.bind(vec![register], vec![source])));
        register.into()
    }
}
