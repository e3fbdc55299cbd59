//! The fresh process that replays a file for its proof, and how it is started.
//!
//! It is this program again, with [`replay_for_proof`] in place of `main`, so the file goes through the very loader
//! that will read it later. A front that is loaded by an interpreter names a command instead.

use std::ffi::{OsString, c_int, c_void};
use std::io::{BufRead, Read, Write};
use std::ops::Range;
use std::process::{Command, Stdio};
use std::sync::{OnceLock, mpsc};
use std::time::Duration;

use graphlaunch_subprocess::Subprocess;
use serde::{Deserialize, Serialize};

use crate::archive::Loader;
use crate::{Archive, Buffer, Device, Error, ErrorKind, Result, Untyped};

/// An environment variable that is set in the fresh process, only to stop it from starting another.
const INSIDE_PROOF: &str = "GRAPHLAUNCH_INSIDE_PROOF";
/// The marker printed before the answer, which tells it from anything that kernels print.
const MARK: &str = "\ngraphlaunch replayed: ";

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub archive: OsString,
    pub device: String,
    /// The addresses to keep free, so that a pointer which was not relocated faults.
    pub taken: Vec<Range<u64>>,
    /// One for each of the file's graphs.
    pub runs: Vec<Run>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Run {
    /// The buffers whose contents follow the request, and their sizes.
    pub inputs: Vec<(String, usize)>,
    pub compared: Vec<String>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Answer {
    /// Of the compared buffers, each after its run.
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

/// Names the command that starts a fresh process which calls [`replay_for_proof`].
pub fn replay_through(command: fn() -> Command) {
    FRONT.get_or_init(|| command);
}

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
        for (_, size) in request.runs.iter().flat_map(|run| &run.inputs) {
            let mut bytes = vec![0; *size];
            input.read_exact(&mut bytes)?;
            contents.push(bytes);
        }
        request.taken.iter().for_each(keep_free);
        let (mut archive, device) = (Archive::open(&request.archive)?, Device::open(&request.device)?);
        archive.drop_saves();
        let mut loader = Loader::new(&archive, &device, None)?;
        let plans =
            archive.manifest.variants().map(|variant| loader.plan(variant)).collect::<Result<Vec<_>>>()?;
        Ok::<_, Error>((loader, plans, request.runs, contents))
    };
    let (loader, plans, runs, contents) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => return Answer::CannotTry(error.to_string()),
    };
    let replay = || {
        let (mut digests, mut contents) = (Vec::new(), contents.iter());
        for (position, (plan, run)) in plans.iter().zip(&runs).enumerate() {
            if position > 0 {
                loader.reset()?;
            }
            plan.mute(true);
            run.inputs
                .iter()
                .zip(&mut contents)
                .try_for_each(|((name, _), bytes)| plan.buffer(name)?.write_bytes(bytes))?;
            plan.graph().compile()?.run()?;
            digests.extend(
                run.compared.iter().map(|name| digest(&plan.buffer(name)?)).collect::<Result<Vec<_>>>()?,
            );
        }
        Ok::<_, Error>(digests)
    };
    match replay() {
        Ok(digests) => Answer::Digests(digests),
        Err(error) if error.kind() == ErrorKind::OutOfMemory => Answer::CannotTry(error.to_string()),
        Err(error) => Answer::Failed(error.to_string()),
    }
}

/// Reserves host addresses so that the driver cannot allocate there: a GPU shares the process's address space.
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

fn subprocess() -> std::io::Result<Subprocess> {
    extern "C" fn replay() -> c_int {
        replay_for_proof()
    }
    // A constructor or an interpreter's start-up code that saves a graph would otherwise start processes for ever.
    if std::env::var_os(INSIDE_PROOF).is_some() {
        return Err(std::io::Error::other(format!("{INSIDE_PROOF} is set")));
    }
    FRONT.get().map_or_else(|| Subprocess::calling(replay), |front| Ok(front().into()))
}

/// Has a fresh process answer `request`, within `patience`. `inputs` are the contents that it announces.
pub(super) fn ask<'a>(
    request: &Request,
    inputs: impl Iterator<Item = &'a [u8]> + Send,
    patience: Duration,
) -> Answer {
    let exchange = || {
        let mut subprocess = subprocess()?;
        let command = subprocess.command.env(INSIDE_PROOF, "1");
        let (mut said, speaker) = std::io::pipe()?;
        let mut child = command.stdin(Stdio::piped()).stdout(speaker.try_clone()?).stderr(speaker).spawn()?;
        // It holds this side's ends of the pipe.
        drop(subprocess);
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
            runs: vec![Run { inputs: vec![("x".into(), 12)], compared: vec!["y".into()] }],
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
