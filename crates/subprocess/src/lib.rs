//! Runs one function of the present program in a fresh process.
//!
//! A library has no program of its own to start, and a forked process cannot use a GPU. So the program that holds
//! the function is started again with a small helper preloaded, `native/helper.c`, which calls the function in
//! place of `main`. If a shared library holds the function, the helper loads that library into `true`.
//!
//! The helper is only data in the program, until [`Subprocess::calling`] copies it to a file in memory. So no
//! variable, argument or input can make the program do anything but its own `main`.
//!
//! The loader skips a preload that it cannot use, and the program's own `main` would then run a second time.
//! That must never happen, so the preload is checked first, without running the program.

use std::ffi::{OsStr, OsString, c_int, c_void};
use std::fs::File;
use std::io::{Error, Result, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

const HELPER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/helper.so"));
/// The name that the process is started under. The helper acts only in a process of this name.
const NAME: &str = "graphlaunch-subprocess";

/// A command that is ready to be spawned, with the file that it needs until then.
#[derive(Debug)]
pub struct Subprocess {
    /// The caller may set its streams and add variables, but no arguments.
    pub command: Command,
    _helper: Option<File>,
}

impl Subprocess {
    /// A process that runs the program's constructors and then `function`, whose result is its exit status.
    pub fn calling(function: extern "C" fn() -> c_int) -> Result<Self> {
        Self::at(function as *const c_void)
    }

    fn at(function: *const c_void) -> Result<Self> {
        let start = object_start(function)?;
        let is_in_program = start == object_start(auxiliary(libc::AT_PHDR) as *const c_void)?;
        let (helper, library) = (helper_file()?, (!is_in_program).then(|| mapped_file(start)).transpose()?);
        let path = format!("/proc/self/fd/{}", helper.as_raw_fd());
        let command = || {
            let mut command = Command::new(if is_in_program { "/proc/self/exe" } else { "true" });
            command.arg0(NAME).arg((function as usize - start).to_string()).args(&library);
            // Ours comes last, since a sanitizer's runtime insists on being first.
            let mut preload = std::env::var_os("LD_PRELOAD").unwrap_or_default();
            preload.push(format!(" {path}"));
            command.env("LD_PRELOAD", preload);
            command
        };
        if is_in_program {
            check_preload(command(), &path)?;
        }
        Ok(Self { command: command(), _helper: Some(helper) })
    }
}

/// A command that needs no helper, such as an interpreter's.
impl From<Command> for Subprocess {
    fn from(command: Command) -> Self {
        Self { command, _helper: None }
    }
}

fn auxiliary(key: libc::c_ulong) -> libc::c_ulong {
    // SAFETY: this has no preconditions.
    unsafe { libc::getauxval(key) }
}

/// The first address of the program or shared library that holds `address`.
fn object_start(address: *const c_void) -> Result<usize> {
    // SAFETY: zeros are valid for every field, and any address may be asked about.
    let start = unsafe {
        let mut info = std::mem::zeroed::<libc::Dl_info>();
        (libc::dladdr(address, &mut info) != 0).then_some(info.dli_fbase as usize)
    };
    start.ok_or_else(|| Error::other("the file that holds this code is unknown"))
}

/// The path of the file that is mapped from `start`. The loader's own name for it may be relative, or may stand for
/// another file by now. The kernel marks a replaced file as deleted, so loading this path fails instead.
fn mapped_file(start: usize) -> Result<OsString> {
    let (maps, prefix) = (std::fs::read("/proc/self/maps")?, format!("{start:08x}-"));
    let line = maps.split(|byte| *byte == b'\n').find(|line| line.starts_with(prefix.as_bytes()));
    let path = line.and_then(|line| Some(&line[line.iter().position(|byte| *byte == b'/')?..]));
    path.map(|path| OsStr::from_bytes(path).into())
        .ok_or_else(|| Error::other("the library that holds this code has no file"))
}

/// The helper as a file in memory, under a descriptor that children inherit.
fn helper_file() -> Result<File> {
    let own = |descriptor: c_int| match descriptor {
        -1 => Err(Error::last_os_error()),
        // SAFETY: both calls below give a new descriptor, which nothing else owns.
        _ => Ok(unsafe { File::from_raw_fd(descriptor) }),
    };
    // SAFETY: the name is a C string. The system call is used because older C libraries have no wrapper.
    let made = unsafe { libc::syscall(libc::SYS_memfd_create, c"helper.so".as_ptr(), libc::MFD_CLOEXEC) };
    let mut file = own(made as c_int)?;
    file.write_all(HELPER)?;
    // The copy stays open across `exec`, and is none of the three standard streams, which the child gets anew.
    // SAFETY: the descriptor is open.
    own(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_DUPFD, 3) })
}

/// Fails unless the loader would preload `helper` into this program when `command` starts it again.
fn check_preload(mut command: Command, helper: &str) -> Result<()> {
    // SAFETY: these have no preconditions.
    let has_other_rights = unsafe { libc::getuid() != libc::geteuid() || libc::getgid() != libc::getegid() };
    if has_other_rights || auxiliary(libc::AT_SECURE) != 0 {
        return Err(Error::other("the program has more rights than its caller, so nothing can be preloaded"));
    }
    if !cfg!(target_env = "gnu") || auxiliary(libc::AT_BASE) == 0 {
        return Err(Error::other("the program was not started through glibc's dynamic loader"));
    }
    // As for `ldd`, that loader now lists what it has loaded, and runs none of it.
    let listing = command.env("LD_TRACE_LOADED_OBJECTS", "1").output()?;
    if String::from_utf8_lossy(&listing.stdout).split_whitespace().any(|word| word == helper) {
        return Ok(());
    }
    let said = String::from_utf8_lossy(&listing.stderr);
    Err(Error::other(format!("the helper cannot be preloaded ({})", said.lines().last().unwrap_or_default())))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

    use super::*;

    #[test]
    fn a_function_of_the_program_runs_in_place_of_main_with_fresh_memory() -> Result<()> {
        static STATUS: AtomicI32 = AtomicI32::new(7);
        extern "C" fn function() -> c_int {
            println!("only this");
            STATUS.load(Relaxed)
        }
        STATUS.store(9, Relaxed);
        let output = Subprocess::calling(function)?.command.output()?;
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(7), &b"only this\n"[..]));
        Ok(())
    }

    #[test]
    fn a_function_of_a_shared_library_runs_too() -> Result<()> {
        let mut subprocess = Subprocess::at(libc::getpid as *const c_void)?;
        assert_eq!(subprocess.command.get_program(), "true");
        let mut child = subprocess.command.spawn()?;
        assert_eq!(child.wait()?.code(), Some(child.id() as i32 % 256));
        Ok(())
    }

    #[test]
    fn programs_that_the_function_starts_keep_their_main() -> Result<()> {
        extern "C" fn function() -> c_int {
            Command::new("sh").args(["-c", "exit 5"]).status().unwrap().code().unwrap()
        }
        assert_eq!(Subprocess::calling(function)?.command.status()?.code(), Some(5));
        Ok(())
    }

    #[test]
    fn a_preload_that_the_loader_would_skip_is_an_error() {
        let mut command = Command::new("/proc/self/exe");
        command.arg("--list").env("LD_PRELOAD", "/dev/null");
        let error = check_preload(command, "/dev/null").unwrap_err().to_string();
        assert!(error.starts_with("the helper cannot be preloaded (ERROR: ld.so"), "{error}");
    }
}
