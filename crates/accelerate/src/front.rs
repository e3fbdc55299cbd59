//! Writes the small libraries that bear the driver's names.
//!
//! The loader gives a program the first loaded library that has the name it asks for. The *front* is named
//! `libcuda.so.1`, and has exactly the real driver's entry points, even those newer than this release. Each is a jump
//! into the stand-in. An *alias* has another of the driver's names and needs the front, so its symbols are the front's.
//!
//! They are written here because the symbols are known only on the user's machine, which may have no linker.

use graphlaunch_batcher::calls::{DRIVER_PATH_SYMBOL, ENTRY_SYMBOL};
use object::elf::*;

use crate::driver::NAME;

const PAGE: usize = 4096;
const HEADER_BYTES: usize = 64;
const SEGMENTS: usize = 4;
const SEGMENT_BYTES: usize = 56;
const SYMBOL_BYTES: usize = 24;
const RELOCATION_BYTES: usize = 24;
const STUB_BYTES: usize = 32;
/// The loader only tells defined symbols from undefined and absolute ones, so the file needs no sections.
const ANY_SECTION: u16 = 1;

/// Appends little-endian numbers.
macro_rules! put {
    ($bytes:expr; $($value:expr),* $(,)?) => {{ $($bytes.extend($value.to_le_bytes());)* }};
}

/// The front. `needed` are the paths of the stand-in and the aliases.
pub fn front(entry_points: &[String], real_driver: &[u8], needed: &[&[u8]]) -> Vec<u8> {
    library(NAME.as_bytes(), needed, Some((entry_points, real_driver)))
}

pub fn alias(name: &[u8]) -> Vec<u8> {
    library(name, &[NAME.as_bytes()], None)
}

/// The file is mapped as it lies, in two parts. The first can be written: the headers, the address of the stand-in's
/// entry, and the dynamic table. The second can be run: the text, the stubs, and the loader's tables.
fn library(name: &[u8], needed: &[&[u8]], contents: Option<(&[String], &[u8])>) -> Vec<u8> {
    let entry_address = HEADER_BYTES + SEGMENTS * SEGMENT_BYTES;
    let dynamic = entry_address + 8;
    // There are fewer than 16 entries beside those for the needed libraries.
    let texts = (dynamic + 16 * (needed.len() + 16)).next_multiple_of(PAGE);
    let mut file = vec![0; texts + 1];
    let add_text = |file: &mut Vec<u8>, text: &[u8]| {
        file.extend(text.iter().chain(&[0]));
        file.len() - text.len() - 1 - texts
    };

    let mut tags = vec![(DT_SONAME, add_text(&mut file, name)), (DT_STRTAB, texts)];
    tags.extend(needed.iter().map(|path| (DT_NEEDED, add_text(&mut file, path))));
    // Each symbol's name, where that lies among the texts, its type, and its address or 0.
    let mut symbols: Vec<(&[u8], usize, u8, usize)> = vec![(b"", 0, STT_NOTYPE, 0)];
    if let Some((entry_points, real_driver)) = contents {
        let path = texts + add_text(&mut file, real_driver);
        let own = [(ENTRY_SYMBOL.as_bytes(), STT_FUNC, 0), (DRIVER_PATH_SYMBOL.to_bytes(), STT_OBJECT, path)];
        let all = own.into_iter().chain(entry_points.iter().map(|name| (name.as_bytes(), STT_FUNC, 0)));
        symbols.extend(all.map(|(name, kind, address)| (name, add_text(&mut file, name), kind, address)));
    }
    tags.push((DT_STRSZ, file.len() - texts));

    for (slot, (_, text, _, address)) in symbols.iter_mut().skip(3).enumerate() {
        file.resize(file.len().next_multiple_of(STUB_BYTES), 0);
        *address = file.len();
        add_stub(&mut file, slot as u32, texts + *text, entry_address);
    }

    file.resize(file.len().next_multiple_of(8), 0);
    tags.extend([(DT_SYMTAB, file.len()), (DT_SYMENT, SYMBOL_BYTES)]);
    file.extend([0; SYMBOL_BYTES]);
    for &(_, text, kind, address) in &symbols[1..] {
        let section = if address == 0 { SHN_UNDEF } else { ANY_SECTION };
        put!(file; text as u32, STB_GLOBAL << 4 | kind, STV_DEFAULT, section, address as u64, 0u64);
    }
    if contents.is_some() {
        tags.extend([(DT_RELA, file.len()), (DT_RELASZ, RELOCATION_BYTES), (DT_RELAENT, RELOCATION_BYTES)]);
        // The entry is symbol 1.
        put!(file; entry_address as u64, R_X86_64_GLOB_DAT, 1u32, 0u64);
    }
    tags.push((DT_HASH, file.len()));
    add_hash_table(&mut file, &symbols.iter().map(|(name, ..)| *name).collect::<Vec<_>>());

    let mut start = headers(dynamic, 16 * (tags.len() + 1), texts, file.len());
    put!(start; 0u64);
    tags.into_iter().for_each(|(tag, value)| put!(start; u64::from(tag), value as u64));
    file[..start.len()].copy_from_slice(&start);
    file
}

/// `mov r11d, slot; lea r10, [name]; jmp [entry]`
fn add_stub(file: &mut Vec<u8>, slot: u32, name: usize, entry_address: usize) {
    file.extend([0x41, 0xbb]);
    put!(file; slot);
    for (opcode, target) in [([0x4c, 0x8d, 0x15].as_slice(), name), (&[0xff, 0x25], entry_address)] {
        file.extend(opcode);
        let distance = target as i32 - (file.len() + 4) as i32;
        put!(file; distance);
    }
}

/// With as many buckets as symbols.
fn add_hash_table(file: &mut Vec<u8>, names: &[&[u8]]) {
    let (mut buckets, mut chains) = (vec![0u32; names.len()], vec![0u32; names.len()]);
    for (index, name) in names.iter().enumerate().skip(1) {
        chains[index] = std::mem::replace(&mut buckets[hash(name) as usize % names.len()], index as u32);
    }
    put!(file; names.len() as u32, names.len() as u32);
    buckets.iter().chain(&chains).for_each(|entry| put!(file; entry));
}

fn headers(dynamic: usize, dynamic_bytes: usize, second_part: usize, end: usize) -> Vec<u8> {
    let mut bytes = [&ELFMAG[..], &[ELFCLASS64, ELFDATA2LSB, EV_CURRENT], &[0; 9]].concat();
    put!(bytes; ET_DYN, EM_X86_64, u32::from(EV_CURRENT), 0u64, HEADER_BYTES as u64, 0u64, 0u32);
    put!(bytes; HEADER_BYTES as u16, SEGMENT_BYTES as u16, SEGMENTS as u16, 0u16, 0u16, 0u16);
    let segments: [_; SEGMENTS] = [
        (PT_LOAD, PF_R | PF_W, 0, second_part, PAGE),
        (PT_LOAD, PF_R | PF_X, second_part, end - second_part, PAGE),
        (PT_DYNAMIC, PF_R | PF_W, dynamic, dynamic_bytes, 8),
        // Without this the loader would make every stack executable.
        (PT_GNU_STACK, PF_R | PF_W, 0, 0, 16),
    ];
    for (kind, flags, start, length, alignment) in segments {
        let (start, length) = (start as u64, length as u64);
        put!(bytes; kind, flags, start, start, start, length, length, alignment as u64);
    }
    bytes
}
