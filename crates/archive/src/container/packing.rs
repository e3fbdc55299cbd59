//! Cubins as LZ4 frames. A library's cubin holds hundreds of kernels that are much alike, and a file needs a few.

use std::io::{self, Read, Write};

use lz4_flex::frame::{FrameDecoder, FrameEncoder};

pub fn pack(bytes: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = FrameEncoder::new(Vec::new());
    encoder.write_all(bytes)?;
    Ok(encoder.finish()?)
}

/// It fails as soon as the result passes `limit` bytes.
pub fn unpack(packed: &[u8], limit: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    FrameDecoder::new(packed).take(limit + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(io::Error::other(format!("it unpacks to more than {} MiB", limit >> 20)));
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_packed_comes_back_unless_it_is_too_large_or_no_frame() {
        let bytes: Vec<u8> = (0..300_000u32).flat_map(|word| (word % 1000).to_le_bytes()).collect();
        let (packed, length) = (pack(&bytes).unwrap(), bytes.len() as u64);
        assert!(packed.len() < bytes.len() / 4);
        assert_eq!(unpack(&packed, length).unwrap(), bytes);
        assert!(unpack(&packed, length - 1).is_err() && unpack(&bytes, length).is_err());
    }
}
