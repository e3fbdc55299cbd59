//! Reads the names in a cubin, and makes sure that the file is whole.

use std::ops::Range;

use graphlaunch_runtime::backend::{BackendError, Failure, Result};
use object::elf::FileHeader64;
use object::read::elf::{ElfFile64, FileHeader, ProgramHeader, SectionHeader, Sym};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SymbolKind};

const MACHINE_CUDA: u16 = 190;
/// The bit of `st_other` that marks a kernel.
const ENTRY: u8 = 0x10;

/// The symbols of a cubin.
#[derive(Clone, Debug, Default)]
pub struct CubinContents {
    /// Its kernels.
    pub kernels: Vec<String>,
    /// Its variables, each with whether it is `__constant__`.
    pub variables: Vec<(String, bool)>,
}

/// A variable of a cubin, and what loading puts in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CubinVariable<'a> {
    /// Its mangled name.
    pub symbol: &'a str,
    /// Its size.
    pub bytes: u64,
    /// Its first value, or nothing if that is zeros.
    pub initial: &'a [u8],
    /// The parts of it where loading writes addresses instead.
    pub linked: Vec<Range<u64>>,
}

/// The variables of a cubin that [`inspect_cubin`] accepts.
pub fn cubin_variables(bytes: &[u8]) -> Vec<CubinVariable<'_>> {
    let Ok(file) = ElfFile64::<LittleEndian>::parse(bytes) else { return Vec::new() };
    let variables = file.symbols().filter(|symbol| symbol.size() > 0).filter_map(|symbol| {
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        let name = section.name().ok()?;
        if symbol.kind() == SymbolKind::Section
            || !(name.starts_with(".nv.global") || name == ".nv.constant3")
        {
            return None;
        }
        let place = symbol.address()..symbol.address().checked_add(symbol.size())?;
        let linked = section.relocations().map(|(at, _)| at).filter(|at| place.contains(at));
        Some(CubinVariable {
            symbol: symbol.name().ok()?,
            bytes: symbol.size(),
            initial: section.data().ok()?.get(place.start as usize..place.end as usize).unwrap_or_default(),
            linked: linked.map(|at| at - place.start..(at - place.start).saturating_add(8)).collect(),
        })
    });
    variables.collect()
}

/// The symbols of the cubin called `name`.
pub fn inspect_cubin(name: &str, bytes: &[u8]) -> Result<CubinContents> {
    read(bytes).ok_or_else(|| {
        BackendError::new(
            Failure::BadCode,
            format!("{name} is not a whole cubin; make one with `nvcc -cubin`"),
        )
    })
}

fn read(bytes: &[u8]) -> Option<CubinContents> {
    let file = ElfFile64::<LittleEndian>::parse(bytes).ok()?;
    let header: &FileHeader64<LittleEndian> = file.elf_header();
    let is_inside =
        |(offset, size): (u64, u64)| offset.checked_add(size).is_some_and(|end| end <= bytes.len() as u64);
    let is_whole =
        file.elf_program_headers().iter().all(|segment| is_inside(segment.file_range(LittleEndian)))
            && file
                .elf_section_table()
                .iter()
                .filter_map(|section| section.file_range(LittleEndian))
                .all(is_inside);
    if header.e_machine(LittleEndian) != MACHINE_CUDA || !is_whole {
        return None;
    }
    let mut contents = CubinContents::default();
    for symbol in file.symbols() {
        let section = symbol.section_index().and_then(|index| file.section_by_index(index).ok()?.name().ok());
        let (name, section) = (symbol.name().ok()?.to_owned(), section.unwrap_or_default());
        match symbol.kind() {
            SymbolKind::Text if symbol.elf_symbol().st_other() & ENTRY != 0 => contents.kernels.push(name),
            SymbolKind::Section => {}
            _ if section.starts_with(".nv.global") => contents.variables.push((name, false)),
            _ if section == ".nv.constant3" => contents.variables.push((name, true)),
            _ => {}
        }
    }
    Some(contents)
}
