//! Traces an unmodified CUDA program, and the processes that it starts, into Chrome trace JSON.
//!
//! CUDA loads the library built from `native/` into every process that has `CUDA_INJECTION64_PATH` set.
//! Each writes a spool file as it goes, so that a crash loses little. When the program has ended, the
//! spools are joined into one trace. `docs/explain.md` describes its format.

mod calibration;
mod child;
mod native;
mod spool;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::{Command, ExitStatus};
use std::time::{SystemTime, UNIX_EPOCH};

use graphlaunch_nvrtc::Scratch;

pub use crate::child::run as run_to_end;
use crate::native::Native;
use crate::spool::Spools;

const INJECTION: &str = "CUDA_INJECTION64_PATH";
const NVTX_INJECTION: &str = "NVTX_INJECTION64_PATH";

/// Why a program was not traced.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The program could not be started.
    #[error("cannot run {program}: {source}")]
    Start {
        /// The program as it was named.
        program: String,
        /// The system's reason.
        source: io::Error,
    },
    /// Another tool is being injected already.
    #[error(
        "another profiler is at work: {INJECTION} is {0}, and CUDA loads only one. \
         Run graphlaunch outside that profiler, or unset the variable"
    )]
    OtherProfiler(String),
    /// The tracer's own files could not be written or read.
    #[error("cannot use the tracer's files: {0}. Set TMPDIR to a folder with room")]
    Files(#[from] io::Error),
}

/// What tracing needs from this machine.
#[derive(Clone, Debug)]
pub struct Tracer {
    /// CUPTI. Without it, only a program that loads its own is traced, as PyTorch does.
    pub cupti: Option<PathBuf>,
    /// Where to keep the injected library and the calibration. Without it they are made for each run.
    pub cache: Option<PathBuf>,
}

impl Tracer {
    /// Finds CUPTI and the cache folder.
    pub fn find() -> Self {
        Self { cupti: graphlaunch_nvrtc::find_cupti(), cache: graphlaunch_nvrtc::cache_dir() }
    }

    /// Runs `command` to its end. Meanwhile Ctrl-C and requests to terminate go to it, not to this process.
    pub fn run(&self, mut command: Command) -> Result<Recording, Error> {
        if let Some(other) = std::env::var_os(INJECTION).filter(|path| !path.is_empty()) {
            return Err(Error::OtherProfiler(other.to_string_lossy().into_owned()));
        }
        let native = Native::unpack(self.cache.as_deref())?;
        let folder = self.prepare(&mut command)?;
        if std::env::var_os(NVTX_INJECTION).is_none_or(|path| path.is_empty()) {
            command.env(NVTX_INJECTION, native.library());
        }
        let status = child::run(command.env(INJECTION, native.library())).map_err(|source| Error::Start {
            program: command.get_program().display().to_string(),
            source,
        })?;
        let mut spools = Spools::scan(folder.path())?;
        if let Some(device) = spools.device_to_calibrate() {
            spools.calibration = Some(calibration::load_or_measure(self, &native, &spools, device));
        }
        Ok(Recording { status, spools, _folder: folder })
    }

    /// Makes a folder for spools, and tells the tracer in `command` about it.
    fn prepare(&self, command: &mut Command) -> io::Result<Scratch> {
        let folder = Scratch::new()?;
        let epoch = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
        command.env("GRAPHLAUNCH_TRACER_SPOOL", folder.path());
        command.env("GRAPHLAUNCH_TRACER_EPOCH", epoch.to_string());
        if let Some(cupti) = &self.cupti {
            // The program may change its working directory.
            command.env("GRAPHLAUNCH_TRACER_CUPTI", std::path::absolute(cupti)?);
        }
        Ok(folder)
    }
}

/// What a traced program left behind.
#[derive(Debug)]
pub struct Recording {
    /// How the program ended.
    pub status: ExitStatus,
    spools: Spools,
    _folder: Scratch,
}

impl Recording {
    /// Writes the trace.
    pub fn write(&self, out: impl Write) -> io::Result<()> {
        self.spools.join(self.status, out)
    }
}
