//! Reads the entries. None is handed on before its checksum has been compared.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

use rawzip::{
    CompressionMethod, ReaderAt, ZipArchive, ZipArchiveEntryWayfinder, ZipFileHeaderRecord, ZipLocator,
};

use super::{Blob, CodeKind, Kind, MAGIC, MANIFEST, MAX_ENTRIES, MAX_MANIFEST, Piece, packing};
use crate::manifest::Manifest;
use crate::verify::verify;
use crate::{Error, Result};

/// More threads would only wait for the copy to the device.
const MAX_THREADS: usize = 8;
/// The record that ends a zip file, with the longest comment.
const MAX_END: u64 = 22 + u16::MAX as u64;

/// Whether the file at `path` is meant as an archive: by its ending or its first bytes.
pub fn is_archive(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("glaunch"))
        || path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
            && start == MAGIC
}

/// Where an archive's bytes are.
pub enum Medium {
    /// An open file.
    File(File),
    /// Bytes in memory.
    Memory(Box<dyn AsRef<[u8]> + Send + Sync>),
}

impl ReaderAt for Medium {
    fn read_at(&self, into: &mut [u8], offset: u64) -> io::Result<usize> {
        match self {
            Self::File(file) => std::os::unix::fs::FileExt::read_at(file, into, offset),
            Self::Memory(bytes) => (**bytes).as_ref().read_at(into, offset),
        }
    }
}

/// An open archive's entries.
pub struct Container {
    zip: ZipArchive<Medium>,
    entries: HashMap<(Kind, Blob), ZipArchiveEntryWayfinder>,
    /// Those whose checksums have been found right.
    sound: Mutex<HashSet<(Kind, Blob)>>,
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::invalid(format!("the archive is damaged: {cause}; copy it or save it again"))
}

/// Checks an entry, and takes its bytes from the file's `room`. So the work of reading is bounded by the
/// file's size, even if entries overlap.
fn admit(
    name: &str,
    record: &ZipFileHeaderRecord<'_>,
    limit: u64,
    is_repeat: bool,
    room: &mut u64,
) -> Result<()> {
    let size = record.uncompressed_size_hint();
    if size > limit {
        return Err(Error::invalid(format!("{name} is larger than the limit of {} MiB", limit >> 20)));
    }
    if record.compression_method() != CompressionMethod::STORE {
        return Err(Error::invalid(format!(
            "{name} is compressed, but an archive's entries are stored as they are; pack it with `zip -0`"
        )));
    }
    if is_repeat {
        return Err(damaged(format_args!("it has {name} twice")));
    }
    *room = room.checked_sub(size).ok_or_else(|| damaged("its entries claim more bytes than it has"))?;
    Ok(())
}

impl Container {
    /// Reads the zip's directory, and parses and verifies the manifest. Errors of parsing come before those of
    /// the other entries, for which a newer version may have other rules.
    pub fn open(medium: Medium) -> Result<(Self, Manifest)> {
        let length = match &medium {
            Medium::File(file) => file.metadata().map_err(damaged)?.len(),
            Medium::Memory(bytes) => (**bytes).as_ref().len() as u64,
        };
        let mut start = [0; MAGIC.len()];
        if medium.read_exact_at(&mut start, 0).is_err() || start != MAGIC {
            let what = if length == 0 { "it is empty" } else { "it does not start as a zip file does" };
            return Err(Error::invalid(format!("not a graphlaunch archive: {what}")));
        }
        let mut buffer = vec![0; 4 * MAX_END as usize];
        let zip = ZipLocator::new().max_search_space(MAX_END).locate_in_reader(medium, &mut buffer, length);
        let zip = zip.ok().filter(|zip| zip.end_offset() == length);
        let zip = zip.ok_or_else(|| damaged("it is cut short, or does not end with a zip directory"))?;

        let (mut entries, mut manifest, mut rest) = (HashMap::new(), None, Ok(()));
        let (mut records, mut count, mut room) = (zip.entries(&mut buffer), 0, length);
        while let Some(record) = records.next_entry().map_err(damaged)? {
            count += 1;
            if count > MAX_ENTRIES {
                return Err(Error::invalid(format!("it has more entries than the limit of {MAX_ENTRIES}")));
            }
            let name = String::from_utf8_lossy(record.file_path().as_bytes());
            if name == MANIFEST {
                let is_repeat = manifest.replace((record.wayfinder(), record.crc32())).is_some();
                admit(&name, &record, MAX_MANIFEST, is_repeat, &mut room)?;
            } else if let Some(key) = Kind::of_entry(&name) {
                let is_repeat = entries.insert(key, record.wayfinder()).is_some();
                rest = rest.and_then(|()| admit(&name, &record, key.0.max_bytes(), is_repeat, &mut room));
            }
        }
        let not_ours =
            || Error::invalid(format!("not a graphlaunch archive: it is a zip file without {MANIFEST}"));
        let ((entry, crc), mut bytes) = (manifest.ok_or_else(not_ours)?, Vec::new());
        let container = Self { zip, entries, sound: Mutex::default() };
        container.read(entry, &mut bytes)?;
        if crc32fast::hash(&bytes) != crc {
            return Err(damaged(format_args!("{MANIFEST} fails its checksum")));
        }
        let manifest = Manifest::parse(&bytes)?;
        rest?;
        let packed = |kind: Kind| kind.packed().filter(|_| !manifest.entries.is_empty());
        let size =
            |kind, blob: &Blob| container.size(kind, blob).or_else(|| container.size(packed(kind)?, blob));
        verify(&manifest, &size).map_err(Manifest::invalid)?;
        Ok((container, manifest))
    }

    /// The bytes of an entry, if it is there.
    fn size(&self, kind: Kind, blob: &Blob) -> Option<u64> {
        self.entries.get(&(kind, *blob)).map(ZipArchiveEntryWayfinder::uncompressed_size_hint)
    }

    /// A module's code.
    pub fn code(&self, kind: CodeKind, blob: &Blob) -> Result<Vec<u8>> {
        let (kind, mut bytes) = (Kind::Code(kind), Vec::new());
        let Some(packed) = kind.packed().filter(|packed| self.size(*packed, blob).is_some()) else {
            return self.checked(kind, blob, &mut bytes).map(|()| bytes);
        };
        self.checked(packed, blob, &mut bytes)?;
        packing::unpack(&bytes, kind.max_bytes()).map_err(|cause| {
            damaged(format_args!("{} cannot be unpacked ({cause})", packed.entry_name(blob)))
        })
    }

    /// Hands each piece's bytes to `take`, on several threads and in no set order. The outer error is the
    /// file's, and the inner one is `take`'s.
    pub fn read_pieces<T: Sync, E: Send>(
        &self,
        pieces: &[(T, &Piece)],
        take: impl Fn(&T, &Piece, &[u8]) -> Result<(), E> + Sync,
    ) -> Result<Result<(), E>> {
        let size = |(_, piece): &(T, &Piece)| self.size(Kind::Data, &piece.data);
        let done = in_parallel(pieces, pieces.iter().filter_map(size).sum(), |(owner, piece), bytes| {
            self.checked(Kind::Data, &piece.data, bytes).map_err(Stop::File)?;
            take(owner, piece, bytes).map_err(Stop::Taker)
        });
        match done {
            Ok(()) => Ok(Ok(())),
            Err(Stop::Taker(error)) => Ok(Err(error)),
            Err(Stop::File(error)) => Err(error),
        }
    }

    /// Compares the checksum of every entry that has not been read yet.
    pub fn check(&self) -> Result<()> {
        let keys: Vec<_> = self.entries.keys().filter(|key| !self.sound().contains(*key)).collect();
        let total = keys.iter().filter_map(|(kind, blob)| self.size(*kind, blob)).sum();
        in_parallel(&keys, total, |(kind, blob), bytes| self.checked(*kind, blob, bytes))
    }

    fn sound(&self) -> MutexGuard<'_, HashSet<(Kind, Blob)>> {
        self.sound.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn checked(&self, kind: Kind, blob: &Blob, bytes: &mut Vec<u8>) -> Result<()> {
        let refuse = |fault| damaged(format_args!("{} {fault}", kind.entry_name(blob)));
        self.read(*self.entries.get(&(kind, *blob)).ok_or_else(|| refuse("is missing"))?, bytes)?;
        if Blob::of(bytes) != *blob {
            return Err(refuse("fails its checksum"));
        }
        self.sound().insert((kind, *blob));
        Ok(())
    }

    fn read(&self, entry: ZipArchiveEntryWayfinder, bytes: &mut Vec<u8>) -> Result<()> {
        let (start, _) = self.zip.get_entry(entry).map_err(damaged)?.compressed_data_range();
        bytes.resize(entry.uncompressed_size_hint() as usize, 0);
        self.zip.get_ref().read_exact_at(bytes, start).map_err(damaged)
    }
}

/// Why the reading of pieces stopped.
enum Stop<E> {
    File(Error),
    Taker(E),
}

/// Does `work` for each item, with a buffer to reuse. The items have `bytes` in all. The first error stops it.
fn in_parallel<T: Sync, E: Send>(
    items: &[T],
    bytes: u64,
    work: impl Fn(&T, &mut Vec<u8>) -> Result<(), E> + Sync,
) -> Result<(), E> {
    let next = AtomicUsize::new(0);
    let drain = || {
        let mut buffer = Vec::new();
        while let Some(item) = items.get(next.fetch_add(1, Relaxed)) {
            work(item, &mut buffer).inspect_err(|_| next.store(items.len(), Relaxed))?;
        }
        Ok(())
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let others = (cores.min(MAX_THREADS) - 1).min((bytes >> 22) as usize);
    std::thread::scope(|scope| {
        // A thread that cannot start leaves its share to the rest.
        let threads: Vec<_> =
            (0..others).filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, drain).ok()).collect();
        threads.into_iter().fold(drain(), |first, thread| {
            first.and(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    })
}
