//! Puts the stand-in for the CUDA driver into a program: into a command that is about to start, or into this process.
//!
//! | Module | Its job |
//! |---|---|
//! | `driver` | finds the real driver and reads its symbols, without loading it |
//! | `front` | writes the small libraries that bear the driver's names |
//! | `files` | keeps those and the stand-in where they can be loaded |
//! | `report` | what the stand-in did, with a remedy for each cause of short batches |

mod driver;
mod files;
mod front;
mod report;

use std::ffi::{CStr, CString, OsString, c_int, c_void};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;
use std::process::Command;

use graphlaunch_batcher::{calls, tally, waits};
use tempfile::TempDir;

use crate::driver::Driver;
use crate::files::Files;
pub use crate::report::{Cut, Note, Report};

/// Why a program runs as it is.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The machine has no driver.
    #[error("no NVIDIA driver was found (libcuda.so.1)")]
    NoDriver,
    /// The stand-in was not built for this machine.
    #[error("batching an unchanged program needs x86-64 Linux with the GNU C library")]
    Unsupported,
    /// This process has loaded the real driver, so its calls already go there.
    #[error(
        "the CUDA driver is loaded already. Call this before the first CUDA call, and before loading a library that \
         links to libcuda, such as PyTorch; or run the program under `graphlaunch accelerate --`"
    )]
    TooLate,
    /// The stand-in's files could not be written or loaded.
    #[error(
        "cannot use the stand-in's files: {0}. Set GRAPHLAUNCH_CACHE_DIR to a folder that may hold programs"
    )]
    Files(#[from] io::Error),
}

/// What a command is prepared for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Options {
    /// Put off waits that the host could not notice.
    pub skip_waits: bool,
    /// Count for a [`Report`].
    pub report: bool,
}

/// What must last while a prepared command runs.
#[derive(Debug)]
pub struct Prepared {
    files: Files,
    tallies: Option<TempDir>,
}

impl Prepared {
    /// Whether something must be removed or read afterwards. If not, the command may take this process's place.
    pub fn must_outlive_command(&self) -> bool {
        self.files.are_temporary() || self.tallies.is_some()
    }

    /// What the command's processes have done so far.
    pub fn report(&self) -> io::Result<Report> {
        self.tallies.as_ref().map_or_else(|| Ok(Report::default()), |folder| Report::read(folder.path()))
    }
}

/// Whether a program would find a driver to load.
pub fn has_driver() -> bool {
    Driver::find().is_some()
}

fn unpack() -> Result<Files, Error> {
    if files::STAND_IN.is_empty() {
        return Err(Error::Unsupported);
    }
    Ok(Files::unpack(&Driver::find().ok_or(Error::NoDriver)?, graphlaunch_nvrtc::cache_dir().as_deref())?)
}

/// Makes `command`, and the processes that it starts, load the stand-in. On an error it is left as it was.
pub fn prepare(command: &mut Command, options: Options) -> Result<Prepared, Error> {
    let files = unpack()?;
    let tallies = options.report.then(tempfile::tempdir).transpose()?;
    if let Some(folder) = &tallies {
        command.env(tally::FOLDER_VARIABLE, std::path::absolute(folder.path())?);
    }
    if options.skip_waits {
        command.env(waits::VARIABLE, "1");
    }
    command.env("LD_PRELOAD", preloading(std::env::var_os("LD_PRELOAD").unwrap_or_default(), &files.front()));
    // AddressSanitizer refuses to start behind any preloaded library. Later options win, so the user's are kept.
    let mut sanitizer = OsString::from("verify_asan_link_order=0");
    sanitizer.extend(std::env::var_os("ASAN_OPTIONS").into_iter().flat_map(|own| [":".into(), own]));
    command.env("ASAN_OPTIONS", sanitizer);
    Ok(Prepared { files, tallies })
}

/// The list of libraries to preload, with `front` last and in the place of any other stand-in.
fn preloading(list: OsString, front: &Path) -> OsString {
    let others = list.as_bytes().split(|byte| b" :".contains(byte));
    let kept = others.filter(|path| !path.is_empty() && !path.ends_with(files::FRONT.as_bytes()));
    OsString::from_vec(kept.chain([front.as_os_str().as_bytes()]).collect::<Vec<_>>().join(&b':'))
}

/// The library that this process knows as the driver, if it has loaded one.
fn loaded_driver() -> Option<*mut c_void> {
    open(c"libcuda.so.1", libc::RTLD_NOLOAD).ok()
}

fn open(name: &CStr, flags: c_int) -> io::Result<*mut c_void> {
    // SAFETY: the name is terminated, and our libraries have no initialisers. The message is copied at once.
    unsafe {
        let library = libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags);
        if !library.is_null() {
            return Ok(library);
        }
        let message =
            libc::dlerror().as_ref().map(|text| CStr::from_ptr(text).to_string_lossy().into_owned());
        Err(io::Error::other(message.unwrap_or_default()))
    }
}

fn symbol(library: *mut c_void, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the library is open and the name is terminated. Reading the loader's error clears it.
    let address = unsafe { (libc::dlsym(library, name.as_ptr()), libc::dlerror()).0 };
    (!address.is_null()).then_some(address)
}

/// Whether this process's calls of the driver go through the stand-in.
pub fn is_loaded() -> bool {
    loaded_driver().is_some_and(|library| symbol(library, calls::DRIVER_PATH_SYMBOL).is_some())
}

/// Loads the stand-in into this process, unless it is there. Whatever loads the driver afterwards gets the stand-in.
pub fn load(skip_waits: bool) -> Result<(), Error> {
    let library = match loaded_driver() {
        Some(library) if is_loaded() => library,
        Some(_) => return Err(Error::TooLate),
        None => {
            let files = unpack()?;
            open(&CString::new(files.front().into_os_string().into_vec()).map_err(io::Error::other)?, 0)?
        }
    };
    if skip_waits && let Some(switch) = symbol(library, waits::SWITCH_SYMBOL) {
        // SAFETY: that is the function's type.
        unsafe { std::mem::transmute::<*mut c_void, extern "C" fn()>(switch)() };
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn other_preloaded_libraries_stay_first_and_an_older_stand_in_goes() {
        let front = Path::new("/new").join(files::FRONT);
        let list = format!("/a.so /old/{}:b.so", files::FRONT);
        assert_eq!(preloading(list.into(), &front), *format!("/a.so:b.so:{}", front.display()));
        assert_eq!(preloading(OsString::new(), &front), front);
    }
}
