//! The route through nvcc, for sources that NVRTC refuses.

use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};

use crate::Error;
use crate::locate::driver_release;
use crate::scratch::Scratch;
use crate::sources::Sources;
use crate::text::labelled;
use crate::toolchain::{Built, Failure, Goal, Toolchain, kernel_label};

/// The start of the names of variables that make nvcc instantiate a kernel and print its symbol.
const POINTER: &str = "graphlaunch_kernel_pointer_";

pub(crate) struct Nvcc<'a> {
    program: &'a Path,
    sources: &'a Sources,
    architecture: u32,
}

impl<'a> Nvcc<'a> {
    /// Fails if `program` does not run, or would write PTX that the driver refuses.
    pub fn new(
        program: &'a Path,
        sources: &'a Sources,
        device: u32,
        driver: Option<u32>,
    ) -> Result<Self, Error> {
        let mut nvcc = Self { program, sources, architecture: device };
        let version = nvcc.ask("--version")?;
        let release = version.split_once("release ").and_then(|(_, rest)| {
            let (major, minor) = rest.split(',').next()?.split_once('.')?;
            Some((major.parse().ok()?, minor.parse().ok()?))
        });
        let (major, minor) = release.ok_or_else(|| nvcc.broken("it does not give its version"))?;
        if driver.is_some_and(|driver| (major, minor) > driver_release(driver)) {
            return Err(nvcc.broken(format!("version {major}.{minor} is newer than the driver")));
        }
        let listed = nvcc.ask("--list-gpu-arch")?;
        let known = listed.lines().filter_map(|line| line.trim().strip_prefix("compute_")?.parse().ok());
        nvcc.architecture = known.filter(|&known| known <= device).max().unwrap_or(device);
        Ok(nvcc)
    }

    fn ask(&self, option: &str) -> Result<String, Error> {
        let output = Command::new(self.program).arg(option).stdin(Stdio::null()).output();
        Ok(String::from_utf8_lossy(&output.map_err(|error| self.broken(error))?.stdout).into_owned())
    }

    fn broken(&self, reason: impl ToString) -> Error {
        Error::Tool { tool: self.program.display().to_string(), reason: reason.to_string() }
    }
}

impl Toolchain for Nvcc<'_> {
    fn build(&self, appendix: &str, kernels: &[String], goal: Goal) -> Result<Built, Failure> {
        let main = self.sources.main();
        let mut text = labelled(&main.label, &main.text) + appendix;
        for (index, kernel) in kernels.iter().enumerate() {
            text +=
                &labelled(&kernel_label(index), &format!("__device__ auto {POINTER}{index} = &{kernel};"));
        }
        let scratch = Scratch::new().map_err(|error| self.broken(error))?;
        let (input, output) = (scratch.path().join("graphlaunch.cu"), scratch.path().join("graphlaunch.ptx"));
        fs::write(&input, text).map_err(|error| self.broken(error))?;

        let mut command = Command::new(self.program);
        command
            .args(["-ptx", "--expt-relaxed-constexpr", "--extended-lambda"])
            .args(&self.sources.options.host);
        let beside = main.path.parent().map(|directory| format!("-I{}", directory.display()));
        let options = self.sources.options.common(self.architecture, goal != Goal::Module);
        // nvcc reads a bare comma as the end of one value and the start of the next.
        command.args(beside.into_iter().chain(options).map(|option| match option.split_at_checked(2) {
            Some(("-D", _)) => option.replace(',', "\\,"),
            Some(("-I", directory)) => format!("-I\"{directory}\""),
            _ => option,
        }));
        command.arg("-o").args([&output, &input]).env("TMPDIR", scratch.path()).stdin(Stdio::null());
        let run = command.output().map_err(|error| self.broken(error))?;
        if !run.status.success() {
            return Err(Failure::Refused(
                String::from_utf8_lossy(&[run.stderr, run.stdout].concat()).into_owned(),
            ));
        }

        let ptx = fs::read(&output).map_err(|error| self.broken(error))?;
        let ptx = String::from_utf8_lossy(&ptx);
        let symbols = (0..kernels.len()).map(|index| {
            let (_, rest) = ptx.split_once(&format!(" {POINTER}{index} = "))?;
            rest.split(';').next().map(str::to_owned)
        });
        let symbols =
            symbols.collect::<Option<_>>().ok_or_else(|| self.broken("its PTX lacks a requested kernel"))?;
        Ok(Built {
            ptx: ptx.split_inclusive('\n').filter(|line| !line.contains(POINTER)).collect(),
            symbols,
            log: String::from_utf8_lossy(&run.stderr).into_owned(),
        })
    }
}
