//! Batching the launches of the whole process.

use crate::{Error, ErrorKind, Result};

/// Batches this process's launches from now on, whichever library makes them, as `graphlaunch accelerate` does.
///
/// Call it before the first CUDA call: it fails if the driver is loaded already. On a machine with no driver, or one
/// that is not x86-64, it does nothing. With `GRAPHLAUNCH_SKIP_WAITS=1` in the environment it also skips waits.
///
/// ```no_run
/// graphlaunch::accelerate()?;
/// # Ok::<(), graphlaunch::Error>(())
/// ```
pub fn accelerate() -> Result<()> {
    accelerate_with(false)
}

/// The same, with the choice of `--skip-waits`.
pub fn accelerate_with(skip_waits: bool) -> Result<()> {
    use graphlaunch_accelerate::Error::{Files, NoDriver, TooLate, Unsupported};
    match graphlaunch_accelerate::load(skip_waits) {
        Ok(()) | Err(NoDriver | Unsupported) => Ok(()),
        Err(error @ TooLate) => Err(Error::input(error.to_string())),
        Err(error @ Files(_)) => Err(Error::new(ErrorKind::Other, error.to_string())),
    }
}
