//! The `.safetensors` format: the length of a JSON header, that header, and the elements of each array.

use std::io::{self, Write};

use graphlaunch_ir::ScalarType;
use rawzip::ReaderAt;
use safetensors::tensor::{Dtype, Metadata, TensorView};

use crate::{Array, Layout, Loaded, Problem, binary, position_of};

/// The format's own limit.
const MAX_HEADER: u64 = 100_000_000;

const TYPES: [(ScalarType, Dtype); 13] = [
    (ScalarType::F16, Dtype::F16),
    (ScalarType::Bf16, Dtype::BF16),
    (ScalarType::F32, Dtype::F32),
    (ScalarType::F64, Dtype::F64),
    (ScalarType::I8, Dtype::I8),
    (ScalarType::U8, Dtype::U8),
    (ScalarType::U8, Dtype::BOOL),
    (ScalarType::I16, Dtype::I16),
    (ScalarType::U16, Dtype::U16),
    (ScalarType::I32, Dtype::I32),
    (ScalarType::U32, Dtype::U32),
    (ScalarType::I64, Dtype::I64),
    (ScalarType::U64, Dtype::U64),
];

/// The format has no signature, but no text has the upper half of the header's length: four zero bytes.
pub(crate) fn is_safetensors(start: &[u8]) -> bool {
    start.get(4..9) == Some(b"\0\0\0\0{")
}

fn damaged(cause: impl std::fmt::Display) -> Problem {
    Problem::new(format!("it is a damaged .safetensors file: {cause}"))
}

/// One array of a file.
pub(crate) struct Tensor {
    pub shape: Vec<usize>,
    dtype: Dtype,
    start: u64,
    note: Option<String>,
}

/// Finds an array in the header.
pub(crate) fn find(source: impl ReaderAt, length: u64, name: Option<&str>) -> Result<Tensor, Problem> {
    let mut field = [0; 8];
    source.read_exact_at(&mut field, 0).map_err(damaged)?;
    let size = u64::from_le_bytes(field);
    if size > MAX_HEADER || 8 + size > length {
        return Err(damaged("its header is cut short, or too long"));
    }
    let mut header = vec![0; size as usize];
    source.read_exact_at(&mut header, 8).map_err(damaged)?;
    let header: Metadata = serde_json::from_slice(&header).map_err(damaged)?;
    let (found, wanted) = (length - 8 - size, header.data_len() as u64);
    if found != wanted {
        return Err(damaged(format_args!("it has {found} bytes of data, not {wanted}")));
    }
    let (names, tensors): (Vec<_>, Vec<_>) = header.tensors().into_iter().unzip();
    let (position, note) = position_of(name, &names)?;
    let tensor = tensors[position];
    let start = 8 + size + tensor.data_offsets.0 as u64;
    Ok(Tensor { shape: tensor.shape.clone(), dtype: tensor.dtype, start, note })
}

impl Tensor {
    /// The elements, in the file's axis order.
    pub fn read(&self, source: impl ReaderAt, layout: &Layout) -> Result<Loaded, Problem> {
        let Some((from, _)) = TYPES.into_iter().find(|(_, dtype)| *dtype == self.dtype) else {
            return Err(Problem::new(format!("its dtype, {}, is not a type that a buffer has", self.dtype)));
        };
        let mut bytes = vec![0; binary::accepted_count(&self.shape, layout)? * from.size()];
        source.read_exact_at(&mut bytes, self.start).map_err(damaged)?;
        let Loaded { bytes, notes } = binary::converted(bytes, from, layout.ty)?;
        Ok(Loaded { bytes, notes: self.note.iter().cloned().chain(notes).collect() })
    }
}

/// Writes arrays whose elements are in the file's axis order already.
pub(crate) fn write(out: &mut dyn Write, arrays: &[Array<'_>]) -> io::Result<()> {
    let views = arrays.iter().map(|Array { name, layout, bytes }| {
        let (_, dtype) = TYPES.into_iter().find(|(ty, _)| *ty == layout.ty).expect("each type is listed");
        TensorView::new(dtype, layout.file_shape(), bytes).map(|view| (*name, view))
    });
    let views = views.collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
    if views.iter().any(|(name, _)| *name == "__metadata__") {
        return Err(io::Error::other("the format keeps the name __metadata__ for itself"));
    }
    out.write_all(&safetensors::serialize(views, None).map_err(io::Error::other)?)
}
