//! The call that batches the launches of the whole process.

use graphlaunch::fronts_only::{accelerate_with, input_error};

use crate::status::{Status, guard};

/// What else graphlaunch_accelerate can do. Zero is each field's default. Later releases add fields at the end.
#[repr(C)]
pub struct AccelerateOptions {
    /// Set this to sizeof(graphlaunch_accelerate_options).
    pub size: u32,
    /// If not 0, put off waits that the program could not notice. Its own timers then read wrong.
    pub skip_waits: u32,
}

/// Batches this process's launches from now on, as `graphlaunch accelerate` does. `options` may be NULL.
///
/// Call it before the first CUDA call. It fails if the driver is loaded already, as it is in a program that links to
/// libcuda itself. On a machine with no driver it does nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn graphlaunch_accelerate(options: *const AccelerateOptions) -> Status {
    // SAFETY: the caller vouches for the options.
    guard("graphlaunch_accelerate", || match unsafe { options.as_ref() } {
        Some(AccelerateOptions { size, .. }) if *size as usize != size_of::<AccelerateOptions>() => {
            Err(input_error(format!(
                "`options->size` is {size}; set it to sizeof(graphlaunch_accelerate_options), from a header no newer than the library"
            )))
        }
        options => accelerate_with(options.is_some_and(|options| options.skip_waits != 0)),
    })
}
