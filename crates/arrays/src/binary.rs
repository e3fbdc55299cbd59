//! What the formats that state a shape and a type have in common: fitting those to the buffer's.

use graphlaunch_ir::ScalarType::{self, Bf16, F32, F64};

use crate::layout::element_count;
use crate::value::{bits_of, convert, decode};
use crate::{Layout, Loaded, Problem};

/// The number of elements, if an array of this shape can fill the buffer.
pub(crate) fn accepted_count(shape: &[usize], layout: &Layout) -> Result<usize, Problem> {
    let count = element_count(shape).ok_or_else(|| Problem::new("its header has an impossible shape"))?;
    if !layout.accepts(shape) {
        return Err(Problem::new(layout.mismatch(&format!("{count} values (shape {shape:?})"), shape)));
    }
    Ok(count)
}

/// Little-endian elements as the buffer's type, which must hold each of them.
pub(crate) fn converted(source: Vec<u8>, from: ScalarType, to: ScalarType) -> Result<Loaded, Problem> {
    if from == to {
        return Ok(Loaded { bytes: source, notes: Vec::new() });
    }
    // `f64` is what NumPy makes unless told otherwise, and it cannot make `bf16`, so these roundings are expected.
    let may_round = matches!((from, to), (F64, F32) | (F64 | F32, Bf16));
    let mut bytes = Vec::with_capacity(source.len() / from.size() * to.size());
    for (index, bits) in source.chunks_exact(from.size()).map(bits_of).enumerate() {
        let Some((result, _)) = convert(bits, from, to).filter(|&(_, exact)| exact || may_round) else {
            return Err(Problem::new(format!(
                "element {index} is {}, which the buffer's type, {to}, cannot hold; the file's type is {from}: convert \
                 it with astype, or change the buffer's",
                decode(bits, from)
            )));
        };
        bytes.extend_from_slice(&result.to_le_bytes()[..to.size()]);
    }
    Ok(Loaded {
        bytes,
        notes: may_round.then(|| format!("its {from} values were rounded to {to}")).into_iter().collect(),
    })
}
