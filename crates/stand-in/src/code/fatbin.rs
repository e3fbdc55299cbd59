//! Finds, in what the program loaded, the machine code and the PTX that suit a GPU.
//!
//! A fat binary is a header and a row of entries, each a cubin or PTX for one architecture. NVIDIA does not document
//! the layout, so anything unexpected means that the code is unknown.

use std::ffi::{c_char, c_int};

use super::{cubin, number, part};
use crate::os::Library;

pub const MAGIC: [u8; 4] = 0xba55_ed50_u32.to_le_bytes();
pub const HEADER_BYTES: usize = 16;
const PTX: usize = 1;
const CUBIN: usize = 2;
const LZ4: usize = 0x2000;
const ZSTD: usize = 0x8000;
/// An entry that would unpack to more than this is not read.
const MOST_BYTES: usize = 256 << 20;

/// What the driver chooses from.
#[derive(Debug, Default, PartialEq)]
pub struct Code {
    /// The cubins of the best architecture. The driver runs one of them, or else compiles the PTX.
    pub cubins: Vec<Vec<u8>>,
    pub ptx: Option<String>,
    /// Whether those were compiled for one architecture, and so from the same text.
    pub is_one_architecture: bool,
}

struct Entry<'a> {
    kind: usize,
    architecture: usize,
    flags: usize,
    stored: &'a [u8],
    packed_bytes: usize,
    unpacked_bytes: usize,
}

/// The length of the fat binary with this header.
pub fn length(header: &[u8]) -> Option<usize> {
    number::<2>(header, 6)?.checked_add(number::<8>(header, 8)?)
}

fn entries(fatbin: &[u8]) -> Option<Vec<Entry<'_>>> {
    let (mut rest, mut entries) = (fatbin.get(number::<2>(fatbin, 6)?..length(fatbin)?)?, Vec::new());
    while !rest.is_empty() {
        let header = rest.get(..number::<4>(rest, 4)?)?;
        let stored = part(rest, header.len(), number::<8>(header, 8)?)?;
        entries.push(Entry {
            kind: number::<2>(header, 0)?,
            architecture: number::<4>(header, 28)?,
            flags: number::<8>(header, 40)?,
            stored,
            packed_bytes: number::<4>(header, 16)?,
            unpacked_bytes: number::<8>(header, 56)?,
        });
        rest = &rest[header.len() + stored.len()..];
    }
    Some(entries)
}

impl Entry<'_> {
    /// It uses the system's libraries, since this crate can have no outside one.
    fn unpack(&self) -> Option<Vec<u8>> {
        if self.flags & (LZ4 | ZSTD) == 0 {
            return Some(self.stored.into());
        }
        (self.unpacked_bytes <= MOST_BYTES && self.packed_bytes <= MOST_BYTES).then_some(())?;
        let (from, mut to) = (self.stored.get(..self.packed_bytes)?, vec![0u8; self.unpacked_bytes]);
        // SAFETY: neither library has initialisers, these are the functions' types, and both keep to the lengths.
        let written = unsafe {
            if self.flags & ZSTD != 0 {
                type Decompress = unsafe extern "C" fn(*mut u8, usize, *const u8, usize) -> usize;
                let decompress: Decompress = Library::open(c"libzstd.so.1")?.function(c"ZSTD_decompress")?;
                decompress(to.as_mut_ptr(), to.len(), from.as_ptr(), from.len())
            } else {
                type Decompress = unsafe extern "C" fn(*const c_char, *mut c_char, c_int, c_int) -> c_int;
                let decompress: Decompress =
                    Library::open(c"liblz4.so.1")?.function(c"LZ4_decompress_safe")?;
                decompress(
                    from.as_ptr().cast(),
                    to.as_mut_ptr().cast(),
                    from.len() as c_int,
                    to.len() as c_int,
                ) as usize
            }
        };
        (written == to.len()).then_some(to)
    }
}

fn text(bytes: &[u8]) -> Option<String> {
    String::from_utf8(bytes.split(|byte| *byte == 0).next()?.into()).ok()
}

/// The code in a fat binary, a cubin or PTX, for a GPU of an architecture such as 90.
pub fn code_for(image: &[u8], architecture: usize) -> Option<Code> {
    if image.starts_with(cubin::MAGIC) {
        return Some(Code { cubins: vec![image.into()], ..Code::default() });
    } else if !image.starts_with(&MAGIC) {
        return Some(Code { ptx: Some(text(image)?), ..Code::default() });
    }
    let entries = entries(image)?;
    let best = |kind, oldest| {
        let suits =
            |entry: &&Entry<'_>| entry.kind == kind && (oldest..=architecture).contains(&entry.architecture);
        let newest = entries.iter().filter(suits).map(|entry| entry.architecture).max();
        entries
            .iter()
            .filter(|entry| entry.kind == kind && Some(entry.architecture) == newest)
            .collect::<Vec<_>>()
    };
    // Machine code runs only within its major version.
    let (cubins, ptx) = (best(CUBIN, architecture / 10 * 10), best(PTX, 0));
    let code = Code {
        is_one_architecture: matches!((&cubins[..], &ptx[..]), ([cubin], [ptx]) if cubin.architecture == ptx.architecture),
        cubins: cubins.iter().map(|entry| entry.unpack()).collect::<Option<_>>()?,
        // With two, as for sm_90 and sm_90a, we cannot say which the driver takes.
        ptx: if let [entry] = ptx[..] { text(&entry.unpack()?) } else { None },
    };
    (!code.cubins.is_empty() || code.ptx.is_some()).then_some(code)
}
