//! The parts of the C interfaces of the CUDA driver and CUPTI that graphlaunch uses.
//!
//! `scripts/generate-bindings` makes the `types.rs` and `functions.rs` files from NVIDIA's headers. Nothing here
//! links to a library. Each function is given as the type of a pointer to it, under the name of its symbol, so
//! that it can be loaded at run time.
//!
//! Enumerations are plain integers, because newer drivers return values that older headers lack. The `Default`
//! of a struct is all zeros.

#![no_std]
// The names and the code are bindgen's.
#![allow(missing_docs, non_camel_case_types, non_snake_case, non_upper_case_globals)]
#![allow(clippy::undocumented_unsafe_blocks)]

/// The driver: the types and constants of CUDA 13.0, and functions that CUDA 12.4 has.
pub mod driver {
    use core::ffi::*;

    pub mod functions;
    mod types;

    pub use types::*;

    // bindgen cannot translate macros that cast a number to a pointer.
    pub const CU_STREAM_LEGACY: CUstream = core::ptr::without_provenance_mut(1);
    pub const CU_STREAM_PER_THREAD: CUstream = core::ptr::without_provenance_mut(2);

    // These are as a C compiler lays them out on 64-bit Linux.
    const _: () = {
        assert!(size_of::<CUgraphNodeParams>() == 256 && size_of::<CUgraphEdgeData>() == 8);
        assert!(size_of::<CUDA_KERNEL_NODE_PARAMS>() == 72 && size_of::<CUDA_MEMCPY_NODE_PARAMS>() == 216);
        assert!(
            size_of::<CUDA_MEMSET_NODE_PARAMS_v2>() == 48 && size_of::<CUDA_MEM_ALLOC_NODE_PARAMS>() == 120
        );
        assert!(size_of::<CUlaunchAttribute>() == 72 && size_of::<CUlaunchConfig>() == 56);
    };
}

/// CUPTI's callback interface.
pub mod cupti {
    use core::ffi::*;

    pub mod functions;
    mod types;

    pub use types::*;

    const _: () = assert!(size_of::<CUpti_CallbackData>() == 72 && size_of::<CUpti_ResourceData>() == 24);
}

/// Where this crate's source lies, for the build script that compiles the stand-in for the driver.
pub const FOLDER: &str = env!("CARGO_MANIFEST_DIR");
