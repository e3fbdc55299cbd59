//! The kernels of `tests/kernels`, against values computed on the host.
//!
//! `corpus.cuh` says how they are launched. GPU tests run the same kernels on both devices.

// Not formatted, so that each list of results keeps the shape that it has in its kernel.
#[rustfmt::skip]
mod floats;
#[rustfmt::skip]
mod integers;
#[rustfmt::skip]
mod narrow;
#[rustfmt::skip]
mod threads;

use std::path::Path;

use rand::{Rng, SeedableRng};

use crate::support::{Rig, launch};

const THREADS: usize = 512;
const WORDS: usize = 32 * THREADS;

/// One thread's view of the input, as in `corpus.cuh`.
#[derive(Clone, Copy)]
pub struct Thread<'a> {
    pub input: &'a [u32],
    pub index: usize,
}

impl Thread<'_> {
    pub fn word(self, j: usize) -> u32 {
        self.input[j * THREADS + self.index]
    }

    pub fn wide(self, j: usize) -> u64 {
        u64::from(self.word(j)) | u64::from(self.word(j + 1)) << 32
    }

    pub fn real(self, j: usize) -> f32 {
        f32::from_bits((self.word(j) & 0x87FF_FFFF) + 0x3C00_0000)
    }

    pub fn real64(self, j: usize) -> f64 {
        f64::from_bits((self.wide(j) & 0x80FF_FFFF_FFFF_FFFF) + 0x3F80_0000_0000_0000)
    }

    /// The threads of its aligned group of `size`.
    pub fn group(self, size: usize) -> Vec<Self> {
        (0..size).map(|rank| Self { index: self.index / size * size + rank, ..self }).collect()
    }
}

/// What one result should be.
#[derive(Clone, Copy, Debug)]
pub enum Expected {
    Word(u32),
    Wide(u64),
    /// An `f32` that meets the kernel's tolerance, or is within a few units in the last place.
    Near(f64),
    /// An `f64` within a few units in the last place.
    NearWide(f64),
}

macro_rules! expected_from {
    ($($ty:ty => $convert:expr),* $(,)?) => {$(
        impl From<$ty> for Expected {
            fn from(value: $ty) -> Self {
                let convert: fn($ty) -> Self = $convert;
                convert(value)
            }
        }
    )*};
}

expected_from! {
    u32 => Self::Word,
    i32 => |x| Self::Word(x as u32),
    bool => |x| Self::Word(x.into()),
    u64 => Self::Wide,
    i64 => |x| Self::Wide(x as u64),
    f32 => |x| Self::Word(if x.is_nan() { 0x7FFF_FFFF } else { x.to_bits() }),
    f64 => |x| Self::Wide(x.to_bits()),
}

macro_rules! results {
    ($($value:expr),* $(,)?) => { vec![$($crate::corpus::Expected::from($value)),*] };
}
pub(crate) use results;

/// A kernel's name, and the results of one of its threads. The words after them must stay zero.
pub type Reference = (&'static str, fn(Thread) -> Vec<Expected>);

/// Runs every kernel of a file against its reference.
pub fn check(file: &str, references: &[Reference]) {
    let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/kernels");
    let text = std::fs::read_to_string(directory.join(file)).unwrap();
    let request = graphlaunch_nvrtc::Request {
        name: file.into(),
        text: text.clone(),
        directory: Some(directory),
        options: vec!["--fmad=false".into()],
        architecture: 90,
        ..Default::default()
    };
    let compiled = graphlaunch_nvrtc::compile(&request).unwrap_or_else(|error| panic!("{error}"));
    assert_eq!(text.matches("__global__").count(), references.len(), "each kernel needs a reference");

    let mut random = rand_chacha::ChaCha8Rng::seed_from_u64(4);
    let input: Vec<u32> = (0..WORDS).map(|_| random.random()).collect();
    let rig = Rig::default();
    let (module, uploaded) = (rig.load(&compiled.ptx), rig.upload("in", &input));
    let failures = references.iter().filter_map(|&(name, reference)| {
        let out = rig.upload("out", &[0; WORDS]);
        let run = |kernel| rig.submit(&launch(&kernel, 4, 128, &[uploaded.at(0), out.at(0)]));
        if let Err(error) = module.clone().function(name).and_then(run) {
            return Some(error.message);
        }
        let (output, tolerance) = (rig.download(&out), tolerance(&text, name));
        (0..THREADS).find_map(|index| {
            let expected = reference(Thread { input: &input, index });
            let mismatch = first_mismatch(Thread { input: &output, index }, expected, tolerance)?;
            Some(format!("{name}, thread {index}: {mismatch}"))
        })
    });
    let failures: Vec<_> = failures.collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

/// The absolute and relative tolerance on the line above a kernel.
fn tolerance(text: &str, name: &str) -> Option<(f64, f64)> {
    let (before, _) = text.split_once(&format!("\nextern \"C\" __global__ void {name}("))?;
    let (absolute, relative) = before.lines().last()?.strip_prefix("// tolerance: ")?.split_once(' ')?;
    Some((absolute.parse().unwrap(), relative.parse().unwrap()))
}

fn first_mismatch(output: Thread, expected: Vec<Expected>, tolerance: Option<(f64, f64)>) -> Option<String> {
    let (absolute, relative) = tolerance.unwrap_or((0.0, 3.0 * f64::from(f32::EPSILON)));
    let mut j = 0;
    for expected in expected {
        let (agrees, words) = match expected {
            Expected::Word(word) => (output.word(j) == word, 1),
            Expected::Wide(wide) => (output.wide(j) == wide, 2),
            Expected::Near(x) => {
                ((f64::from(f32::from_bits(output.word(j))) - x).abs() <= absolute + relative * x.abs(), 1)
            }
            Expected::NearWide(x) => (output.wide(j).abs_diff(x.to_bits()) <= 3, 2),
        };
        if !agrees {
            return Some(format!("result {j} is {:x}, not {expected:x?}", output.word(j)));
        }
        j += words;
    }
    (j..WORDS / THREADS).find(|&j| output.word(j) != 0).map(|j| format!("result {j} is not expected"))
}
