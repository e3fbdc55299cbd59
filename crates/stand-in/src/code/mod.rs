//! The code that the program has loaded. No call of the driver gives it back, so it is noted at each load.

pub mod branches;
pub mod compiler;
mod cubin;
mod fatbin;
pub mod images;
#[cfg(test)]
mod tests;
mod twin;
pub mod twins;

/// A little-endian number of `N` bytes.
fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    let bytes = bytes.get(at..)?.first_chunk::<N>()?;
    Some(bytes.iter().rev().fold(0, |number, byte| number << 8 | usize::from(*byte)))
}

fn part(bytes: &[u8], start: usize, length: usize) -> Option<&[u8]> {
    bytes.get(start..)?.get(..length)
}
