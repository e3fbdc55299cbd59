//! Cubins that carry their PTX in the place of machine code.
//!
//! One is an ELF file with the symbols, initial values and relocations that a real cubin has for its kernels and
//! variables, so that a program can inspect it, store it, and load it in another process.

use std::path::Path;

use graphlaunch_ptx::{InitialValue, Module, Space, Variable, type_size};
use object::elf::{self, FileHeader64, Rela64, SectionHeader64, Sym64};
use object::read::elf::{ElfFile64, FileHeader, SectionHeader};
use object::{I64, LittleEndian as LE, Object, ObjectSection, U16, U32, U64, bytes_of};

use crate::interface::list;

const MACHINE_CUDA: u16 = 190;
/// The bit of `st_other` that marks a kernel.
const ENTRY: u8 = 0x10;
const RELOCATION_64: u64 = 2;

/// The sections, in the file's order. Symbols and sections share one table of names.
const SECTIONS: [(&str, u32); 8] = [
    ("", elf::SHT_NULL),
    (".strtab", elf::SHT_STRTAB),
    (".symtab", elf::SHT_SYMTAB),
    (".graphlaunch.ptx", elf::SHT_PROGBITS),
    (".nv.global.init", elf::SHT_PROGBITS),
    (".rela.nv.global.init", elf::SHT_RELA),
    (".nv.constant3", elf::SHT_PROGBITS),
    (".rela.nv.constant3", elf::SHT_RELA),
];
const NAMES: usize = 1;
const SYMBOLS: usize = 2;
const PTX: usize = 3;
/// The relocations of each of these two are in the next section.
const GLOBALS: usize = 4;
const CONSTANTS: usize = 6;

#[derive(Default)]
struct Writer([Vec<u8>; SECTIONS.len()]);

impl Writer {
    fn name(&mut self, name: &str) -> U32<LE> {
        let offset = self.0[NAMES].len() as u32;
        self.0[NAMES].extend(name.bytes().chain([0]));
        U32::new(LE, offset)
    }

    fn symbol(&mut self, name: &str, info: u8, other: u8, section: usize, [value, size]: [usize; 2]) {
        let symbol = Sym64 {
            st_name: self.name(name),
            st_info: info,
            st_other: other,
            st_shndx: U16::new(LE, section as u16),
            st_value: U64::new(LE, value as u64),
            st_size: U64::new(LE, size as u64),
        };
        self.0[SYMBOLS].extend(bytes_of(&symbol));
    }

    fn variable(&mut self, variable: &Variable, mut value: Vec<u8>) {
        let section = if variable.space == Space::Const { CONSTANTS } else { GLOBALS };
        let (start, element) = (self.0[section].len(), type_size(&variable.ty).unwrap_or(1) as usize);
        for initializer in &variable.initializers {
            // An address differs from load to load, so the file has a relocation for it instead.
            if let InitialValue::Address { byte, .. } = initializer.value {
                let offset = initializer.index as usize * element;
                value[offset..offset + element].fill(0);
                let relocation = Rela64 {
                    r_offset: U64::new(LE, (start + offset) as u64),
                    r_info: U64::new(LE, RELOCATION_64),
                    r_addend: I64::new(LE, 0),
                };
                self.0[section + 1].extend(bytes_of(&relocation).iter().filter(|_| byte.unwrap_or(0) == 0));
            }
        }
        self.symbol(&variable.name, elf::STB_GLOBAL << 4 | elf::STT_OBJECT, 0, section, [start, value.len()]);
        self.0[section].extend(value);
    }

    fn finish(mut self) -> Vec<u8> {
        let names = SECTIONS.map(|(name, _)| self.name(name));
        let (mut file, mut table) = (vec![0; size_of::<FileHeader64<LE>>()], Vec::new());
        for (index, contents) in self.0.iter().enumerate() {
            let (link, info, entry_size) = match SECTIONS[index].1 {
                elf::SHT_SYMTAB => (NAMES, 1, size_of::<Sym64<LE>>()),
                elf::SHT_RELA => (SYMBOLS, index - 1, size_of::<Rela64<LE>>()),
                _ => (0, 0, 0),
            };
            table.extend_from_slice(bytes_of(&SectionHeader64 {
                sh_name: names[index],
                sh_type: U32::new(LE, SECTIONS[index].1),
                sh_flags: U64::new(LE, 0),
                sh_addr: U64::new(LE, 0),
                sh_offset: U64::new(LE, file.len() as u64),
                sh_size: U64::new(LE, contents.len() as u64),
                sh_link: U32::new(LE, link as u32),
                sh_info: U32::new(LE, info as u32),
                sh_addralign: U64::new(LE, 8),
                sh_entsize: U64::new(LE, entry_size as u64),
            }));
            file.extend(contents);
            file.resize(file.len().next_multiple_of(8), 0);
        }
        let table_offset = file.len() as u64;
        let (header, _) =
            object::from_bytes_mut::<FileHeader64<LE>>(&mut file).expect("there is room for it");
        let ident = &mut header.e_ident;
        (ident.magic, ident.class, ident.data, ident.version) =
            (elf::ELFMAG, elf::ELFCLASS64, elf::ELFDATA2LSB, elf::EV_CURRENT);
        header.e_type.set(LE, elf::ET_EXEC);
        header.e_machine.set(LE, MACHINE_CUDA);
        header.e_flags.set(LE, crate::context::ARCHITECTURE);
        header.e_shoff.set(LE, table_offset);
        header.e_ehsize.set(LE, size_of::<FileHeader64<LE>>() as u16);
        header.e_shentsize.set(LE, size_of::<SectionHeader64<LE>>() as u16);
        header.e_shnum.set(LE, SECTIONS.len() as u16);
        header.e_shstrndx.set(LE, NAMES as u16);
        file.extend(table);
        file
    }
}

/// The cubin of `ptx`, which parses as `module`. `initial` gives the first value of a variable that it stores.
pub fn write(ptx: &str, module: &Module, initial: impl Fn(&Variable) -> Option<Vec<u8>>) -> Vec<u8> {
    let mut writer = Writer::default();
    writer.symbol("", 0, 0, 0, [0; 2]);
    writer.0[PTX].extend_from_slice(ptx.as_bytes());
    for entry in module.entries() {
        writer.symbol(&entry.name, elf::STB_GLOBAL << 4 | elf::STT_FUNC, ENTRY, PTX, [0, ptx.len()]);
    }
    for variable in &module.variables {
        initial(variable).into_iter().for_each(|value| writer.variable(variable, value));
    }
    writer.finish()
}

pub fn has_symbol(cubin: &[u8], name: &std::ffi::CStr) -> bool {
    ElfFile64::<LE>::parse(cubin).is_ok_and(|file| file.symbol_by_name_bytes(name.to_bytes()).is_some())
}

/// The PTX of a cubin. For real machine code, that is in a file named after its hash, in a folder of the tests'.
pub fn ptx_of(cubin: &[u8]) -> Result<String, String> {
    let file = ElfFile64::<LE>::parse(cubin).map_err(|error| error.to_string())?;
    if let Some(section) = file.section_by_name(SECTIONS[PTX].0) {
        return Ok(String::from_utf8_lossy(section.data().map_err(|error| error.to_string())?).into());
    }
    let folder = std::env::var_os("GRAPHLAUNCH_TEST_DRIVER_PTX").unwrap_or_default();
    let path = Path::new(&folder).join(format!("{}.ptx", blake3::hash(cubin)));
    std::fs::read_to_string(&path).map_err(|error| {
        format!("machine code cannot be simulated, and {} does not open: {error}", path.display())
    })
}

/// The ELF file at `start`, if there is one. The driver is given no length, so this goes by the file's tables.
///
/// # Safety
/// `start` must be terminated text, or a whole ELF file.
pub unsafe fn at<'a>(start: *const u8) -> Option<&'a [u8]> {
    // SAFETY: the comparison stops at the first byte that differs, so at the latest at the text's end. Everything
    // else that is read is part of the file.
    unsafe {
        (0..elf::ELFMAG.len()).all(|index| *start.add(index) == elf::ELFMAG[index]).then_some(())?;
        let header = FileHeader64::<LE>::parse(list(start, size_of::<FileHeader64<LE>>())).ok()?;
        let section_table =
            header.e_shoff(LE) + u64::from(header.e_shnum(LE)) * u64::from(header.e_shentsize(LE));
        let segment_table =
            header.e_phoff(LE) + u64::from(header.e_phnum(LE)) * u64::from(header.e_phentsize(LE));
        let sections = header.section_headers(LE, list(start, section_table as usize)).ok()?;
        let ends =
            sections.iter().filter_map(|section| section.file_range(LE)).map(|(offset, size)| offset + size);
        Some(list(start, ends.fold(section_table.max(segment_table), u64::max) as usize))
    }
}
