//! Writes the entries, each once. The same entries give the same file.

use std::collections::HashMap;
use std::io::Write;
use std::ops::Range;

use rawzip::time::UtcDateTime;
use rawzip::{Crc32Option, ZipArchiveWriter};

use super::{Blob, CodeKind, Kind, MANIFEST, MAX_ENTRIES, MAX_MANIFEST, Piece, packing};
use crate::manifest::Manifest;
use crate::verify::verify;
use crate::{Error, Result};

/// Small enough to stay in a core's cache between reading, hashing and uploading it.
const PIECE: u64 = 2 << 20;

/// The second day of 1980, which is a valid date in a zip file in every time zone.
const DATE: i64 = 315_619_200;

/// Writes one archive.
pub struct Writer<'a> {
    zip: ZipArchiveWriter<&'a mut dyn Write>,
    /// The size of each entry so far.
    sizes: HashMap<(Kind, Blob), u64>,
    has_entries: bool,
}

fn unwritable(error: impl std::fmt::Display) -> Error {
    Error::Unwritable(error.to_string())
}

fn check_size(what: &str, bytes: usize, limit: u64) -> Result<()> {
    if bytes as u64 <= limit {
        return Ok(());
    }
    Err(Error::invalid(format!("{what} would pass the limit of {} MiB", limit >> 20)))
}

impl<'a> Writer<'a> {
    /// Starts an archive in `out`. One whose manifest `has_entries` is of version 2, and so has its cubins packed.
    pub fn new(out: &'a mut dyn Write, has_entries: bool) -> Self {
        Self { zip: ZipArchiveWriter::new(out), sizes: HashMap::new(), has_entries }
    }

    /// Stores a module's code.
    pub fn code(&mut self, kind: CodeKind, bytes: &[u8]) -> Result<Blob> {
        let kind = Kind::Code(kind);
        check_size("a module", bytes.len(), kind.max_bytes())?;
        match kind.packed().filter(|_| self.has_entries) {
            Some(packed) => self.blob(packed, &packing::pack(bytes).map_err(unwritable)?),
            None => self.blob(kind, bytes),
        }
    }

    /// Stores the bytes `range` of some memory. `read` fills in a piece from its offset. Pieces of zeros are
    /// left out, unless they are to be kept. The outer error is the file's, and the inner one is `read`'s.
    pub fn pieces<E>(
        &mut self,
        range: Range<u64>,
        keeps_zeros: bool,
        mut read: impl FnMut(u64, &mut [u8]) -> Result<(), E>,
    ) -> Result<Result<Vec<Piece>, E>> {
        let (mut offset, mut pieces, mut bytes) = (range.start, Vec::new(), Vec::new());
        while offset < range.end {
            let end = range.end.min((offset + 1).next_multiple_of(PIECE));
            bytes.resize((end - offset) as usize, 0);
            if let Err(error) = read(offset, &mut bytes) {
                return Ok(Err(error));
            }
            if keeps_zeros || bytes.chunks(4096).any(|page| *page != [0; 4096][..page.len()]) {
                pieces.push(Piece { offset, data: self.blob(Kind::Data, &bytes)? });
            }
            offset = end;
        }
        Ok(Ok(pieces))
    }

    /// Verifies the manifest against the entries, as a reader will, and ends the file with it.
    pub fn finish(mut self, manifest: &Manifest) -> Result<()> {
        let stored = |kind: Kind| kind.packed().filter(|_| self.has_entries).unwrap_or(kind);
        verify(manifest, &|kind, blob| self.sizes.get(&(stored(kind), *blob)).copied())
            .map_err(Error::Invalid)?;
        let json = serde_json::to_vec(manifest).map_err(unwritable)?;
        check_size("the manifest", json.len(), MAX_MANIFEST)?;
        self.entry(MANIFEST, &json)?;
        self.zip.finish().map_err(unwritable)?.flush().map_err(unwritable)
    }

    fn blob(&mut self, kind: Kind, bytes: &[u8]) -> Result<Blob> {
        check_size("a module", bytes.len(), kind.max_bytes())?;
        let blob = Blob::of(bytes);
        if self.sizes.insert((kind, blob), bytes.len() as u64).is_none() {
            if self.sizes.len() >= MAX_ENTRIES {
                return Err(Error::invalid(format!("it would pass the limit of {MAX_ENTRIES} entries")));
            }
            self.entry(&kind.entry_name(&blob), bytes)?;
        }
        Ok(blob)
    }

    fn entry(&mut self, name: &str, bytes: &[u8]) -> Result<()> {
        let file = self.zip.new_file(name).crc32(Crc32Option::Custom(crc32fast::hash(bytes)));
        let (mut entry, config) = file
            .unix_permissions(0o644)
            .last_modified(UtcDateTime::from_unix(DATE))
            .start()
            .map_err(unwritable)?;
        let mut data = config.wrap(&mut entry);
        data.write_all(bytes).map_err(unwritable)?;
        let (_, descriptor) = data.finish().map_err(unwritable)?;
        entry.finish(descriptor).map(drop).map_err(unwritable)
    }
}
