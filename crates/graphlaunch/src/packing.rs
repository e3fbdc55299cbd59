//! Checks arguments against a kernel's parameters, and lays them out.

use graphlaunch_compiler::number_bits;
use graphlaunch_ir::{Expr, Program, Scalar, ScalarType};
use graphlaunch_nvrtc::Type;
use graphlaunch_ptx::ParamWord;

use crate::Argument;
use crate::arguments::{Given, Typing};
use crate::buffer::Part;
use crate::code::{KernelCode, Param};

/// A launch's parameters, with gaps for what changes.
#[derive(Default)]
pub(crate) struct Packed {
    pub bytes: Vec<u8>,
    /// Each buffer with its offset in `bytes`.
    pub pointers: Vec<(usize, Part)>,
    /// The same places, as the effect analysis names them.
    pub words: Vec<ParamWord>,
    pub scalars: Vec<Scalar>,
}

struct Packer<'a> {
    done: Packed,
    program: &'a Program,
}

type Checked<T = ()> = Result<T, String>;

/// Packs `arguments` for `kernel`. `program` has the parameters that they may use.
pub(crate) fn pack(kernel: &KernelCode, arguments: &[Argument], program: &Program) -> Checked<Packed> {
    let places = &kernel.loaded.function.info().params;
    if arguments.len() != places.len() {
        let types: Option<Vec<String>> = kernel
            .params
            .iter()
            .map(|param| if let Param::Typed(ty) = param { Some(spelling(ty)) } else { None })
            .collect();
        let types = types.map(|types| format!(" ({})", types.join(", "))).unwrap_or_default();
        return Err(format!(
            "the kernel takes {} arguments{types}, but {} are given",
            places.len(),
            arguments.len()
        ));
    }
    let bytes = vec![0; places.last().map_or(0, |last| last.end)];
    let mut packer = Packer { done: Packed { bytes, ..Packed::default() }, program };
    for (position, ((argument, param), place)) in arguments.iter().zip(&kernel.params).zip(places).enumerate()
    {
        match param {
            Param::Typed(ty) => packer.typed(&argument.0, ty, place.start),
            Param::Untyped { is_float } => packer.untyped(&argument.0, *is_float, place.start, place.len()),
        }
        .map_err(|cause| format!("argument {} of {}: {cause}", position + 1, places.len()))?;
        let packed = &mut packer.done;
        let added = &packed.pointers[packed.words.len()..];
        packed.words.extend(
            added.iter().map(|(offset, _)| ParamWord { param: position, offset: offset - place.start }),
        );
    }
    Ok(packer.done)
}

fn spelling(ty: &Type) -> String {
    match ty {
        Type::Scalar(scalar) => scalar.to_string(),
        Type::Bool => "bool".into(),
        Type::Pointer { spelling, .. } | Type::Struct { spelling, .. } => spelling.clone(),
    }
}

/// The fields of a struct and of the structs inside it.
fn leaves<'a>(fields: &'a [Argument], found: &mut Vec<&'a Given>) {
    for field in fields {
        match &field.0 {
            Given::Fields(inner) => leaves(inner, found),
            leaf => found.push(leaf),
        }
    }
}

/// The size and alignment of an argument as a field of a C struct.
fn layout(given: &Given) -> Checked<(usize, usize)> {
    Ok(match given {
        Given::Memory(_) | Given::Address(_) | Given::Number(_, Typing::Integer) => (8, 8),
        Given::Number(_, Typing::Exact(ty)) => (ty.size(), ty.size()),
        Given::Bool(_) => (1, 1),
        Given::Fields(fields) => {
            let (end, align) = fields.iter().try_fold((0usize, 1), |(end, most), field| {
                layout(&field.0).map(|(size, align)| (end.next_multiple_of(align) + size, most.max(align)))
            })?;
            (end.next_multiple_of(align), align)
        }
        Given::Number(_, Typing::Any) | Given::Bytes(_) => {
            return Err("the struct's layout is not known, so each number in it needs a type".into());
        }
    })
}

impl Packer<'_> {
    fn put(&mut self, offset: usize, bytes: &[u8]) {
        self.done.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
    }

    fn number(&mut self, value: &Expr, ty: ScalarType, offset: usize) -> Checked {
        match value.constant() {
            Some(number) => self.put(offset, &number_bits(number, ty)?.to_le_bytes()[..ty.size()]),
            None => self.done.scalars.push(Scalar { offset, ty, value: value.clone() }),
        }
        Ok(())
    }

    fn typed(&mut self, given: &Given, ty: &Type, offset: usize) -> Checked {
        let fits_kind = |typing: &Typing, scalar: &ScalarType| {
            typing.is_float().is_none_or(|is_float| is_float == scalar.is_float())
        };
        match (given, ty) {
            (Given::Memory(part), Type::Pointer { pointee, .. })
                if pointee.is_none_or(|pointee| pointee == part.allocation.ty) =>
            {
                self.done.pointers.push((offset, part.clone()));
            }
            (Given::Address(address), Type::Pointer { .. }) => self.put(offset, &address.to_le_bytes()),
            (Given::Number(value, Typing::Any), Type::Pointer { .. }) if *value == Expr::int(0) => {}
            (Given::Number(value, typing), Type::Scalar(scalar)) if fits_kind(typing, scalar) => {
                self.number(value, *scalar, offset)?
            }
            (Given::Number(value, Typing::Any), Type::Bool) => {
                self.number(&value.clone().at_most(1), ScalarType::U8, offset)?
            }
            (Given::Bool(value), Type::Bool) => self.put(offset, &[u8::from(*value)]),
            (Given::Fields(given), Type::Struct { fields: Some(fields), spelling: name, .. }) => {
                let mut found = Vec::new();
                leaves(given, &mut found);
                if found.len() != fields.len() {
                    let types: Vec<String> = fields.iter().map(|(_, ty)| spelling(ty)).collect();
                    return Err(format!(
                        "`{name}` has {} fields ({}), but {} are given",
                        fields.len(),
                        types.join(", "),
                        found.len()
                    ));
                }
                for (position, (leaf, (inner, ty))) in found.into_iter().zip(fields).enumerate() {
                    self.typed(leaf, ty, offset + inner)
                        .map_err(|cause| format!("field {} of `{name}`: {cause}", position + 1))?;
                }
            }
            (Given::Fields(_) | Given::Bytes(_), Type::Struct { size, .. }) => {
                self.untyped(given, None, offset, *size)?
            }
            (_, Type::Struct { fields: Some(fields), spelling: name, .. }) => {
                let types: Vec<String> = fields.iter().map(|(_, ty)| spelling(ty)).collect();
                return Err(format!(
                    "the kernel takes `{name}`, but this is {}; give its fields ({}) as a list",
                    given.describe(),
                    types.join(", ")
                ));
            }
            _ => {
                return Err(format!("the kernel takes `{}`, but this is {}", spelling(ty), given.describe()));
            }
        }
        Ok(())
    }

    fn untyped(&mut self, given: &Given, is_float: Option<bool>, offset: usize, size: usize) -> Checked {
        let allows =
            |float: bool, width: usize| width == size && is_float.is_none_or(|is_float| is_float == float);
        let mismatch = || {
            let kind = ["an integer or a pointer of ", "a floating-point number of ", ""]
                [is_float.map_or(2, usize::from)];
            format!("the kernel takes {kind}{size} bytes, but this is {}", given.describe())
        };
        match given {
            Given::Memory(part) if allows(false, 8) => self.done.pointers.push((offset, part.clone())),
            Given::Address(address) if allows(false, 8) => self.put(offset, &address.to_le_bytes()),
            Given::Bool(value) if allows(false, 1) => self.put(offset, &[u8::from(*value)]),
            Given::Bytes(bytes) if bytes.len() == size => self.put(offset, bytes),
            Given::Number(value, Typing::Exact(ty)) if allows(ty.is_float(), ty.size()) => {
                self.number(value, *ty, offset)?
            }
            Given::Number(value, typing @ (Typing::Integer | Typing::Any)) => {
                let float = *typing == Typing::Any && is_float.unwrap_or_else(|| self.program.is_real(value));
                // The parameter's signedness is unknown, so a constant may be in the signed or the unsigned
                // range.
                let signed = value.constant().is_none_or(|number| number.as_real() < 0.0);
                let suits = |ty: &&ScalarType| {
                    allows(float, ty.size())
                        && ty.is_float() == float
                        && if float { size >= 4 } else { ty.is_signed_integer() == signed }
                };
                self.number(value, *ScalarType::ALL.iter().find(suits).ok_or_else(mismatch)?, offset)?;
            }
            Given::Fields(fields) => {
                let (own_size, _) = layout(given)?;
                if own_size != size {
                    return Err(format!(
                        "the kernel takes {size} bytes, but these fields make a struct of {own_size}"
                    ));
                }
                let mut end = 0usize;
                for field in fields {
                    let (size, align) = layout(&field.0)?;
                    end = end.next_multiple_of(align) + size;
                    self.untyped(&field.0, None, offset + end - size, size)?;
                }
            }
            _ => return Err(mismatch()),
        }
        Ok(())
    }
}
