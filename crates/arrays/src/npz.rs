//! NumPy's `.npz` format: a zip file with an `.npy` file for each array.

use std::io::{self, Read, Write};

use rawzip::{CompressionMethod, ReaderAt, ZipArchiveWriter, ZipLocator};

use crate::{Array, Loaded, Problem, npy, position_of};

pub(crate) fn is_npz(start: &[u8]) -> bool {
    // The second is a zip file with nothing in it.
    start.starts_with(b"PK\x03\x04") || start.starts_with(b"PK\x05\x06")
}

fn damaged(cause: impl std::fmt::Display) -> Problem {
    Problem::new(format!("it is a damaged .npz file: {cause}"))
}

/// The `.npy` file of one array, or its first `limit` bytes if it has more.
pub(crate) fn extract(
    source: impl ReaderAt,
    length: u64,
    name: Option<&str>,
    limit: u64,
) -> Result<Loaded, Problem> {
    let mut buffer = vec![0; rawzip::RECOMMENDED_BUFFER_SIZE];
    let zip = ZipLocator::new().locate_in_reader(source, &mut buffer, length);
    let zip = zip.map_err(|_| damaged("it is cut short, or does not end with a zip directory"))?;
    let (mut names, mut members, mut records) = (Vec::new(), Vec::new(), zip.entries(&mut buffer));
    while let Some(record) = records.next_entry().map_err(damaged)? {
        if let Some(stem) = String::from_utf8_lossy(record.file_path().as_bytes()).strip_suffix(".npy") {
            names.push(stem.to_owned());
            members.push((record.wayfinder(), record.compression_method()));
        }
    }
    if names.is_empty() {
        return Err(Problem::new(
            "it is a zip file without an .npy file; save a file of PyTorch's as .safetensors",
        ));
    }
    let (position, note) = position_of(name, &names)?;
    let (place, method) = members[position];
    let member = zip.get_entry(place).map_err(damaged)?;
    let unpacked: Box<dyn Read> = match method {
        CompressionMethod::STORE => Box::new(member.reader()),
        CompressionMethod::DEFLATE => Box::new(flate2::read::DeflateDecoder::new(member.reader())),
        _ => return Err(Problem::new("it is compressed in a way that NumPy does not use")),
    };
    let mut content = Vec::new();
    member.verifying_reader(unpacked).take(limit).read_to_end(&mut content).map_err(damaged)?;
    Ok(Loaded { bytes: content, notes: note.into_iter().collect() })
}

/// Writes arrays whose elements are in the file's axis order already.
pub(crate) fn write(out: &mut dyn Write, arrays: &[Array<'_>]) -> io::Result<()> {
    let mut zip = ZipArchiveWriter::new(out);
    for Array { name, layout, bytes } in arrays {
        let path = format!("{name}.npy");
        let (mut member, config) = zip.new_file(&path).start().map_err(io::Error::other)?;
        let mut data = config.wrap(&mut member);
        npy::write(&mut data, layout, bytes)?;
        let (_, descriptor) = data.finish().map_err(io::Error::other)?;
        member.finish(descriptor).map_err(io::Error::other)?;
    }
    zip.finish().map(drop).map_err(io::Error::other)
}
