//! The little that is read from a cubin, which is an ELF file. Every read is checked against its length.

use super::{number, part};

pub const MAGIC: &[u8; 4] = b"\x7fELF";
pub const HEADER_BYTES: usize = 64;
const SECTION_BYTES: usize = 64;
const SEGMENT_BYTES: usize = 56;
const SYMBOL_BYTES: usize = 24;
/// The bit of `st_other` that marks a managed variable.
const MANAGED: usize = 4;

/// The length of the file with this header. NVIDIA's tools put the two tables last.
pub fn length(header: &[u8]) -> Option<usize> {
    let segments = number::<8>(header, 32)?.checked_add(number::<2>(header, 56)? * SEGMENT_BYTES)?;
    let sections = number::<8>(header, 40)?.checked_add(number::<2>(header, 60)? * SECTION_BYTES)?;
    Some(segments.max(sections))
}

fn text_at(table: &[u8], at: usize) -> Option<&[u8]> {
    table.get(at..)?.split(|byte| *byte == 0).next()
}

fn section<'a>(cubin: &'a [u8], name: &[u8]) -> Option<&'a [u8]> {
    let table = part(cubin, number::<8>(cubin, 40)?, number::<2>(cubin, 60)? * SECTION_BYTES)?;
    let contents = |header: &[u8]| part(cubin, number::<8>(header, 24)?, number::<8>(header, 32)?);
    let mut headers = table.chunks(SECTION_BYTES);
    let names = contents(headers.clone().nth(number::<2>(cubin, 62)?)?)?;
    contents(headers.find(|header| number::<4>(header, 0).and_then(|at| text_at(names, at)) == Some(name))?)
}

/// Each symbol's name, and whether it is a managed variable.
pub fn symbols(cubin: &[u8]) -> Option<Vec<(&[u8], bool)>> {
    let (table, names) = (section(cubin, b".symtab")?, section(cubin, b".strtab")?);
    let read =
        |symbol| Some((text_at(names, number::<4>(symbol, 0)?)?, number::<1>(symbol, 5)? & MANAGED != 0));
    table.chunks(SYMBOL_BYTES).map(read).collect()
}

/// A kernel's instructions. Each has 128 bits, of which the top 23 only say when it may issue, and are left out: they
/// differ between a linked cubin and one that was compiled whole.
pub fn instructions(cubin: &[u8], kernel: &str) -> Option<Vec<u128>> {
    let (instructions, _) = section(cubin, format!(".text.{kernel}").as_bytes())?.as_chunks();
    Some(instructions.iter().map(|bytes| u128::from_le_bytes(*bytes) << 23).collect())
}
