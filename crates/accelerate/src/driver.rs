//! Finds the real driver as the loader would, and reads its symbols. Loading it instead would take longer, and would
//! leave it in this process under the name that the stand-in needs.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use object::read::elf::ElfFile64;
use object::{LittleEndian, Object, ObjectSymbol, ReadCache, SymbolKind, elf};

pub const NAME: &str = "libcuda.so.1";
const LINK_NAME: &str = "libcuda.so";
const SYSTEM_FOLDERS: [&str; 6] =
    ["/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib"];

#[derive(Debug)]
pub struct Driver {
    /// The file, without links.
    pub file: PathBuf,
    /// The other names under which a program may load that file.
    pub aliases: Vec<PathBuf>,
}

impl Driver {
    pub fn find() -> Option<Self> {
        let listed = std::env::var_os("LD_LIBRARY_PATH").filter(|list| !list.is_empty());
        let mut paths: Vec<PathBuf> =
            listed.iter().flat_map(std::env::split_paths).map(|folder| folder.join(NAME)).collect();
        paths.extend(cached_paths(&fs::read("/etc/ld.so.cache").unwrap_or_default()));
        paths.extend(SYSTEM_FOLDERS.map(|folder| Path::new(folder).join(NAME)));
        let file = paths.iter().find(|path| is_for_this_machine(path))?.canonicalize().ok()?;

        let folders = paths.iter().chain([&file]).filter_map(|path| std::path::absolute(path.parent()?).ok());
        let names = [NAME.as_ref(), LINK_NAME.as_ref(), file.file_name()?];
        let mut aliases: Vec<PathBuf> =
            folders.flat_map(|folder| names.map(|name: &OsStr| folder.join(name))).collect();
        aliases.retain(|alias| alias.canonicalize().is_ok_and(|target| target == file));
        aliases.extend([LINK_NAME.into(), file.file_name()?.into()]);
        aliases.retain(|alias| alias != Path::new(NAME));
        aliases.sort();
        aliases.dedup();
        Some(Self { file, aliases })
    }

    /// A path to the file that is none of the aliases, and so loads the real driver.
    pub fn private_path(&self) -> PathBuf {
        let mut path = self.file.with_file_name("./.").into_os_string();
        path.extend(["/".as_ref(), self.file.file_name().unwrap_or_default()]);
        path.into()
    }

    /// The entry points. Other symbols are for debuggers, which find the real driver themselves.
    pub fn entry_points(&self) -> io::Result<Vec<String>> {
        let cache = ReadCache::new(File::open(&self.file)?);
        let library = ElfFile64::<LittleEndian, _>::parse(&cache).map_err(io::Error::other)?;
        let functions = library
            .dynamic_symbols()
            .filter(|symbol| symbol.is_definition() && symbol.kind() == SymbolKind::Text);
        let is_entry_point =
            |name: &&str| name.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase));
        Ok(functions
            .filter_map(|symbol| symbol.name().ok())
            .filter(is_entry_point)
            .map(String::from)
            .collect())
    }
}

/// The loader passes over a 32-bit library too.
fn is_for_this_machine(path: &Path) -> bool {
    let mut header = [0; 20];
    File::open(path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
        && header.starts_with(&elf::ELFMAG)
        && header[4] == elf::ELFCLASS64
        && header[18..] == elf::EM_X86_64.to_le_bytes()
}

/// The driver's paths in the file that `ldconfig` writes, in the loader's order.
fn cached_paths(file: &[u8]) -> Vec<PathBuf> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    const HEADER_BYTES: usize = 48;
    const ENTRY_BYTES: usize = 24;
    // An older format may stand in front.
    let cache = &file[file.windows(MAGIC.len()).position(|bytes| bytes == MAGIC).unwrap_or(file.len())..];
    let number = |at: usize| Some(u32::from_le_bytes(*cache.get(at..)?.first_chunk()?) as usize);
    let text_from = |at: usize| cache.get(number(at)?..);
    let count = number(MAGIC.len()).unwrap_or(0).min(cache.len() / ENTRY_BYTES);
    let entries = (0..count).map(|index| HEADER_BYTES + index * ENTRY_BYTES);
    let is_driver = |key: &[u8]| key.strip_prefix(NAME.as_bytes()).is_some_and(|rest| rest.starts_with(&[0]));
    let ours = entries.filter(|entry| text_from(entry + 4).is_some_and(is_driver));
    ours.filter_map(|entry| text_from(entry + 8)?.split(|byte| *byte == 0).next())
        .map(|path| OsStr::from_bytes(path).into())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_loaders_cache_gives_its_paths_in_order_however_it_is_cut_short() {
        let texts = "/a/libcuda.so.1\0/b/libcuda.so.10\0/c/libcuda.so.1\0";
        let mut cache = [b"glibc-ld.so.cache1.1".as_slice(), &3u32.to_le_bytes(), &[0; 24]].concat();
        for path in [33u32, 16, 0].map(|at| 48 + 3 * 24 + at) {
            cache.extend([0x303, path + 3, path, 0, 0, 0].map(u32::to_le_bytes).concat());
        }
        cache.extend(texts.bytes());
        assert_eq!(cached_paths(&cache), ["/c/libcuda.so.1", "/a/libcuda.so.1"].map(PathBuf::from));
        assert!((0..cache.len()).all(|length| cached_paths(&cache[..length]).len() <= 2));
    }
}
