//! The fresh process that replays a file for its proof, and how it is started.
//!
//! A library has no program of its own to start. So the program that holds this code is started again, and a
//! constructor does the work and ends it before `main`. If a shared library holds the code, that is preloaded
//! into `true`. A front that is loaded by an interpreter names a command instead.

use std::ffi::{CStr, OsStr, OsString, c_void};
use std::io::{BufRead, Read, Write};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Archive, Buffer, Device, Error, ErrorKind, Result, Untyped};

/// It is set in the fresh process, to one of the two values below.
const VARIABLE: &str = "GRAPHLAUNCH_REPLAYER";
const BEFORE_MAIN: &str = "before-main";
const BY_FRONT: &str = "by-front";
/// What stands before the answer, since kernels may print too.
const MARK: &str = "\ngraphlaunch replayed: ";

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub archive: OsString,
    pub device: String,
    /// The addresses to keep free, so that a pointer which was not moved faults.
    pub taken: Vec<Range<u64>>,
    /// The buffers whose contents follow the request, and their sizes.
    pub inputs: Vec<(String, usize)>,
    pub compared: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Answer {
    /// Of the compared buffers, after one run.
    Digests(Vec<String>),
    /// The run went wrong.
    Failed(String),
    /// It did not come to a run, or that lacked memory.
    CannotTry(String),
}

pub(super) fn digest(buffer: &Buffer<Untyped>) -> Result<String> {
    Ok(blake3::hash(&buffer.to_bytes()?).to_string())
}

static FRONT: OnceLock<fn() -> Command> = OnceLock::new();
static HAS_CONSTRUCTOR: AtomicBool = AtomicBool::new(false);

/// Names the command that starts a fresh process which calls [`replay_for_proof`].
pub fn replay_through(command: fn() -> Command) {
    FRONT.get_or_init(|| command);
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn constructor() {
        HAS_CONSTRUCTOR.store(true, Relaxed);
        // A program with more rights than its caller must not load what that names.
        // SAFETY: this has no preconditions.
        let is_privileged = unsafe { libc::getauxval(libc::AT_SECURE) } != 0;
        if !is_privileged && std::env::var_os(VARIABLE).is_some_and(|value| value == BEFORE_MAIN) {
            replay_for_proof();
        }
    }
    constructor
};

/// Answers the request on the standard input, and ends the process.
pub fn replay_for_proof() -> ! {
    let answer = serde_json::to_string(&answer(&mut std::io::stdin().lock())).unwrap_or_default();
    let mut out = std::io::stdout();
    let written = writeln!(out, "{MARK}{answer}").and_then(|()| out.flush());
    // SAFETY: nothing is left to do, and the program's exit handlers belong to a `main` that never ran.
    unsafe { libc::_exit(written.is_err().into()) }
}

fn answer(input: &mut impl BufRead) -> Answer {
    let mut prepare = || {
        let mut line = String::new();
        input.read_line(&mut line)?;
        let request: Request = serde_json::from_str(&line).map_err(Error::other)?;
        let mut contents = Vec::new();
        for (name, size) in &request.inputs {
            let mut bytes = vec![0; *size];
            input.read_exact(&mut bytes)?;
            contents.push((name, bytes));
        }
        request.taken.iter().for_each(keep_free);
        let (mut archive, device) = (Archive::open(&request.archive)?, Device::open(&request.device)?);
        archive.drop_saves();
        // SAFETY: it was saved from a graph that the process which asks has vouched for.
        let loaded = unsafe { archive.load(&device) }?;
        loaded.mute(true);
        contents.iter().try_for_each(|(name, bytes)| loaded.buffer(name)?.write_bytes(bytes))?;
        Ok::<_, Error>((loaded, request.compared))
    };
    let (loaded, compared) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => return Answer::CannotTry(error.to_string()),
    };
    let ran = loaded.graph().compile().and_then(|mut executable| executable.run());
    match ran.and_then(|_| compared.iter().map(|name| digest(&loaded.buffer(name)?)).collect()) {
        Ok(digests) => Answer::Digests(digests),
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Answer::CannotTry(error.to_string()),
        Err(error) => Answer::Failed(error.to_string()),
    }
}

/// A GPU's addresses are the process's own, so the driver cannot use those that are mapped to nothing.
fn keep_free(range: &Range<u64>) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: the address is only a hint, so nothing is replaced.
    unsafe {
        libc::mmap(
            range.start as *mut c_void,
            (range.end - range.start) as usize,
            libc::PROT_NONE,
            flags,
            -1,
            0,
        )
    };
}

fn command() -> Result<Command, String> {
    // Else a program that did not answer, and saves when it starts, would start itself for ever.
    if std::env::var_os(VARIABLE).is_some() {
        return Err(format!("{VARIABLE} is set"));
    }
    let (mut command, how) = match FRONT.get() {
        Some(front) => (front(), BY_FRONT),
        None if !HAS_CONSTRUCTOR.load(Relaxed) => {
            return Err("the program was linked without its constructors".into());
        }
        None => (own_command()?, BEFORE_MAIN),
    };
    command.env(VARIABLE, how);
    Ok(command)
}

/// A command whose process runs the constructor.
fn own_command() -> Result<Command, String> {
    let holder = |address: *const c_void| {
        // SAFETY: zeros are valid for every field, and any address may be asked about.
        unsafe {
            let mut info = std::mem::zeroed::<libc::Dl_info>();
            (libc::dladdr(address, &mut info) != 0)
                .then_some(info)
                .ok_or("the file that holds this code is unknown")
        }
    };
    // SAFETY: this has no preconditions.
    let (own, program) =
        (holder((&raw const CONSTRUCTOR).cast())?, holder(unsafe { libc::getauxval(libc::AT_PHDR) } as _)?);
    if own.dli_fbase == program.dli_fbase {
        return Ok(Command::new("/proc/self/exe"));
    }
    let mut command = Command::new("true");
    // SAFETY: the name lasts as long as the library is loaded, and this code is in it.
    command.env("LD_PRELOAD", OsStr::from_bytes(unsafe { CStr::from_ptr(own.dli_fname) }.to_bytes()));
    Ok(command)
}

/// Has a fresh process answer `request`, within `patience`. `inputs` are the contents that it announces.
pub(super) fn ask<'a>(
    request: &Request,
    inputs: impl Iterator<Item = &'a [u8]> + Send,
    patience: Duration,
) -> Answer {
    let exchange = || {
        let mut command = command().map_err(std::io::Error::other)?;
        let (mut said, speaker) = std::io::pipe()?;
        let mut child = command.stdin(Stdio::piped()).stdout(speaker.try_clone()?).stderr(speaker).spawn()?;
        // It holds this side's ends of the pipe.
        drop(command);
        let (mut stdin, line) = (child.stdin.take().expect("it is piped"), serde_json::to_string(request)?);
        let (sender, receiver) = mpsc::channel();
        let output = std::thread::scope(|scope| {
            // If it does not read, what it says tells why.
            scope.spawn(move || {
                writeln!(stdin, "{line}")
                    .and_then(|()| { inputs }.try_for_each(|bytes| stdin.write_all(bytes)))
            });
            scope.spawn(move || {
                let mut output = Vec::new();
                sender.send(said.read_to_end(&mut output).map(|_| output))
            });
            receiver.recv_timeout(patience).inspect_err(|_| _ = child.kill())
        });
        let status = child.wait();
        let Ok(output) = output else {
            return Ok(Answer::Failed(format!("it has not ended after {} s", patience.as_secs())));
        };
        let output = String::from_utf8_lossy(&output?).into_owned();
        let answer = output
            .rsplit_once(MARK)
            .and_then(|(_, answer)| serde_json::from_str(answer.lines().next()?).ok());
        Ok(answer.unwrap_or_else(|| {
            let status = status.map_or_else(|error| error.to_string(), |status| status.to_string());
            Answer::CannotTry(
                format!("it gave no answer ({status}) {}", output.lines().last().unwrap_or_default())
                    .trim_end()
                    .into(),
            )
        }))
    };
    exchange().unwrap_or_else(|error: std::io::Error| Answer::CannotTry(error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Graph, SaveOptions};

    const TAKEN: Range<u64> = 0x7f60_0000_0000..0x7f60_0000_1000;

    #[test]
    fn a_fresh_process_replays_a_file_with_the_inputs_that_it_is_sent() -> crate::Result<()> {
        let (device, folder) = (Device::cpu()?, tempfile::tempdir()?);
        let (x, y, path) =
            (device.zeros::<i32>(3)?, device.zeros::<i32>(3)?, folder.path().join("copy.glaunch"));
        let mut graph = Graph::new(&device);
        graph.copy(&x, &y)?;
        graph.save_with(&path, &SaveOptions::new().input("x", &x).output("y", &y))?;

        let sent = device.upload(&[4, 5, 6])?.untyped();
        let mut request = Request {
            archive: path.into(),
            device: "cpu".into(),
            taken: vec![TAKEN],
            inputs: vec![("x".into(), 12)],
            compared: vec!["y".into()],
        };
        let bytes = sent.to_bytes()?;
        let answer =
            |request: &Request, seconds| ask(request, [&bytes[..]].into_iter(), Duration::from_secs(seconds));
        assert_eq!(answer(&request, 600), Answer::Digests(vec![digest(&sent)?]));
        assert_eq!(answer(&request, 0), Answer::Failed("it has not ended after 0 s".into()));
        request.archive = folder.path().join("missing").into();
        assert!(matches!(answer(&request, 600), Answer::CannotTry(cause) if cause.contains("cannot read")));
        Ok(())
    }
}
