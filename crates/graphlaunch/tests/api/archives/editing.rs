//! Takes archives apart and puts them together again, with right checksums.

use std::io::Write;

use rawzip::{CompressionMethod, ZipArchive, ZipArchiveWriter};
use serde_json::Value;

pub const MANIFEST: &str = "manifest.json";

pub type Entries = Vec<(String, Vec<u8>)>;

pub fn unpack(bytes: &[u8]) -> Entries {
    let zip = ZipArchive::from_slice(bytes).unwrap();
    let entry = |record: rawzip::ZipFileHeaderRecord<'_>| {
        let name = String::from_utf8(record.file_path().as_bytes().into()).unwrap();
        (name, zip.get_entry(record.wayfinder()).unwrap().data().into())
    };
    zip.entries().map(Result::unwrap).map(entry).collect()
}

/// The entries are only marked with `method`.
pub fn pack_as(entries: &Entries, method: CompressionMethod) -> Vec<u8> {
    let mut zip = ZipArchiveWriter::new(Vec::new());
    for (name, bytes) in entries {
        let (mut entry, config) = zip.new_file(name.as_str()).compression_method(method).start().unwrap();
        let mut data = config.wrap(&mut entry);
        data.write_all(bytes).unwrap();
        let (_, descriptor) = data.finish().unwrap();
        entry.finish(descriptor).unwrap();
    }
    zip.finish().unwrap()
}

pub fn pack(entries: &Entries) -> Vec<u8> {
    pack_as(entries, CompressionMethod::STORE)
}

pub fn manifest(bytes: &[u8]) -> Value {
    let (_, json) = unpack(bytes).into_iter().find(|(name, _)| name == MANIFEST).unwrap();
    serde_json::from_slice(&json).unwrap()
}

pub fn with_json(bytes: &[u8], json: &str) -> Vec<u8> {
    let mut entries = unpack(bytes);
    entries.retain(|(name, _)| name != MANIFEST);
    entries.push((MANIFEST.into(), json.into()));
    pack(&entries)
}

pub fn edited(bytes: &[u8], edit: impl FnOnce(&mut Value)) -> Vec<u8> {
    let mut manifest = manifest(bytes);
    edit(&mut manifest);
    with_json(bytes, &manifest.to_string())
}
