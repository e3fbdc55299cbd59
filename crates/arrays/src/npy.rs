//! NumPy's `.npy` format: a Python dictionary of three keys, then the elements.

use std::io::{self, Write};

use graphlaunch_ir::ScalarType;

use crate::layout::transpose;
use crate::value::bits_of;
use crate::{Layout, Loaded, Problem, binary};

pub(crate) const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy's own limit.
const MAX_RANK: usize = 64;

struct Header<'a> {
    descr: &'a str,
    fortran_order: bool,
    shape: Vec<usize>,
}

/// The elements, in the file's axis order.
pub(crate) fn parse(content: &[u8], layout: &Layout) -> Result<Loaded, Problem> {
    let (header, data) =
        split(content).ok_or_else(|| Problem::new("its .npy header is damaged or cut short"))?;
    let from = element_type(header.descr, layout.ty)?;
    let count = binary::accepted_count(&header.shape, layout)?;
    let size = count * from.size();
    if data.len() != size {
        let cause = if data.len() < size { "it is cut short" } else { "something follows the array" };
        return Err(Problem::new(format!("{cause}: it has {} bytes of data, not {size}", data.len())));
    }

    let mut bytes = if header.fortran_order {
        let stored: Vec<_> = header.shape.iter().rev().copied().collect();
        transpose(data, from.size(), &stored, &(0..stored.len()).rev().collect::<Vec<_>>())
    } else {
        data.to_vec()
    };
    if header.descr.starts_with('>') {
        bytes.chunks_exact_mut(from.size()).for_each(<[u8]>::reverse);
    }
    binary::converted(bytes, from, layout.ty)
}

/// The shape in the header at the start of `content`.
pub(crate) fn shape(content: &[u8]) -> Option<Vec<usize>> {
    split(content).map(|(header, _)| header.shape)
}

fn element_type(descr: &str, buffer: ScalarType) -> Result<ScalarType, Problem> {
    match descr.trim_start_matches(['<', '>', '|', '=']) {
        "b1" | "?" => Ok(ScalarType::U8),
        // NumPy has no bfloat16, and saves that of `ml_dtypes` as two raw bytes.
        "V2" if buffer == ScalarType::Bf16 => Ok(buffer),
        code => ScalarType::ALL
            .iter()
            .copied()
            .find(|&ty| ty != ScalarType::Bf16 && type_code(ty) == code)
            .ok_or_else(|| {
                let name: String = descr.chars().take(40).collect();
                Problem::new(format!(
                    "its dtype, {name:?}, is not a plain integer or float: convert it with astype"
                ))
            }),
    }
}

fn type_code(ty: ScalarType) -> String {
    format!("{}{}", &ty.name()[..1], ty.size())
}

/// The header and the data after it.
fn split(content: &[u8]) -> Option<(Header<'_>, &[u8])> {
    let (length, rest) = match content.strip_prefix(MAGIC)? {
        [1, _, rest @ ..] => rest.split_at_checked(2)?,
        [2 | 3, _, rest @ ..] => rest.split_at_checked(4)?,
        _ => return None,
    };
    let (text, data) = rest.split_at_checked(usize::try_from(bits_of(length)).ok()?)?;
    let text = str::from_utf8(text).ok()?;
    let after = |key: &str| {
        let (_, rest) =
            text.split_once(&format!("'{key}'")).or_else(|| text.split_once(&format!("\"{key}\"")))?;
        Some(rest.trim_start().strip_prefix(':')?.trim_start())
    };

    let descr = match after("descr")? {
        fields if fields.starts_with('[') => "structured",
        quoted => quoted.strip_prefix(['\'', '"'])?.split(['\'', '"']).next()?,
    };
    let order = after("fortran_order")?;
    let fortran_order = order.starts_with("True");
    let (extents, _) = after("shape")?.strip_prefix('(')?.split_once(')')?;
    // Python 2 wrote `3L`.
    let extents =
        extents.trim().split_terminator(',').map(|extent| extent.trim().trim_end_matches('L').parse().ok());
    let shape: Vec<usize> = extents.collect::<Option<_>>()?;
    let sound = (fortran_order || order.starts_with("False")) && shape.len() <= MAX_RANK;
    sound.then_some((Header { descr, fortran_order, shape }, data))
}

/// Writes elements that are in the file's axis order already.
pub(crate) fn write(out: &mut dyn Write, layout: &Layout, bytes: &[u8]) -> io::Result<()> {
    let widened = layout.ty == ScalarType::Bf16;
    let code = type_code(if widened { ScalarType::F32 } else { layout.ty });
    let order = if layout.ty.size() == 1 { '|' } else { '<' };
    let extents: Vec<_> = layout.file_shape().iter().map(usize::to_string).collect();
    let shape = extents.join(", ") + if extents.len() == 1 { "," } else { "" };
    let header = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({shape}), }}");

    // The data starts on a multiple of 64 bytes.
    let before = MAGIC.len() + 4;
    let length = (before + header.len() + 1).next_multiple_of(64) - before;
    let field =
        u16::try_from(length).map_err(|_| io::Error::other("the shape has too many axes for .npy"))?;
    out.write_all(&[MAGIC, &[1, 0], &field.to_le_bytes()].concat())?;
    writeln!(out, "{header:<0$}", length - 1)?;
    if widened {
        bytes.chunks_exact(2).try_for_each(|high| out.write_all(&[0, 0, high[0], high[1]]))
    } else {
        out.write_all(bytes)
    }
}
