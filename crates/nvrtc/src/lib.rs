//! Compiles CUDA C++ to PTX and kernel signatures, for graphlaunch.
//!
//! [`compile`] is the entry point. Nothing here needs a GPU, and nothing is needed at build time: NVRTC is found and
//! loaded when a source is first compiled.
//!
//! A request goes through `sources` (which finds the files that it includes), `cache`, the first route that
//! compiles it, and `signature`. The routes are `nvrtc` with stand-in `headers`, `nvcc`, and `nvrtc` again without
//! the `host_code`.

mod cache;
mod compile;
mod declarations;
mod diagnostics;
mod error;
mod fork;
mod headers;
mod host_code;
mod lexer;
mod library;
mod locate;
mod names;
mod nvcc;
mod nvrtc;
mod options;
mod scratch;
mod signature;
mod sources;
mod text;
mod toolchain;

use std::path::PathBuf;

use graphlaunch_ir::ScalarType;

pub use compile::compile;
pub use error::Error;
pub use fork::delaying_forks;
pub use locate::{Installation, cache_dir, find, find_cupti, find_nvcc, search_python_packages};
pub use names::source_name;
pub use scratch::{Scratch, abandon_scratch};
pub use text::decode;

/// An option that refuses a source whose inline PTX is too new for the architecture, which otherwise only loading
/// shows. nvcc is then not tried.
pub const MUST_ASSEMBLE: &str = "--must-assemble";

/// A source to compile.
#[derive(Clone, Debug, Default)]
pub struct Request {
    /// The path or label that messages and line information use.
    pub name: String,
    /// The CUDA C++ text.
    pub text: String,
    /// Where `#include "x"` and relative `-I` options start. Without one, the working directory.
    pub directory: Option<PathBuf>,
    /// Compiler options, such as `-DBLOCK=16` or `--fmad=false`.
    pub options: Vec<String>,
    /// Template instances to compile, such as `scale<float, 4>`.
    pub instances: Vec<String>,
    /// The device's compute capability, such as 90.
    pub architecture: u32,
    /// The driver's CUDA version, such as 13000. A newer compiler is not used, since the driver would refuse its PTX.
    pub driver_version: Option<u32>,
}

/// A compiled source.
#[derive(Clone, Debug, PartialEq)]
pub struct Compiled {
    /// The PTX module.
    pub ptx: String,
    /// Its kernels, in the module's order.
    pub kernels: Vec<KernelSignature>,
    /// The fallbacks taken, in words.
    pub notes: Vec<String>,
}

/// A kernel as its source declares it.
#[derive(Clone, Debug, PartialEq)]
pub struct KernelSignature {
    /// The PTX entry.
    pub symbol: String,
    /// The source spellings by which it can be looked up, the preferred one first. Overloads share all but the one
    /// that lists their parameters, such as `add(float*, int)`.
    pub names: Vec<String>,
    /// The parameters, unless the kernel's type cannot be written in C++, as with a lambda among them.
    pub params: Option<Vec<Type>>,
}

/// The type of a kernel parameter, or of a field of one.
#[derive(Clone, Debug, PartialEq)]
pub enum Type {
    /// A number, `__half`, `__nv_bfloat16`, or an enum as its underlying type.
    Scalar(ScalarType),
    /// `bool`.
    Bool,
    /// A pointer.
    Pointer {
        /// What it points to: `F32` for `float*` and for `float4*`; `None` for `void`, `char`, structs and the rest.
        pointee: Option<ScalarType>,
        /// The C++ spelling.
        spelling: String,
    },
    /// Anything else that is passed by value.
    Struct {
        /// The C++ spelling.
        spelling: String,
        /// The size in bytes.
        size: usize,
        /// Each leaf with its offset, arrays and nested structs flattened. `None` unless it is a plain aggregate.
        fields: Option<Vec<(usize, Type)>>,
    },
}
