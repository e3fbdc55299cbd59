//! Reads the spools that traced processes wrote, and joins them into one trace.

use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, BufWriter, Read, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use serde_json::{Value, json};

/// Raised only when an old reader would misread a new trace. Keys may be added freely.
const FORMAT: u32 = 1;
/// With fewer kernels, no loop is worth a prediction, and so a calibration.
const KERNELS_TO_CALIBRATE: u64 = 16;
const NAME: &str = "{\"name\":\"";
const KERNEL: &str = "\"cat\":\"kernel\"";

#[derive(Debug, Default)]
pub struct Spools {
    files: Vec<PathBuf>,
    /// The last value of each key that needs no more than that.
    facts: BTreeMap<String, String>,
    devices: BTreeMap<u64, Value>,
    problems: Vec<String>,
    dropped: u64,
    unfinished: u64,
    cut_short: u64,
    kernels: u64,
    first_device: Option<u64>,
    pub calibration: Option<Result<Value, String>>,
}

impl Spools {
    /// Reads all but the events.
    pub fn scan(folder: &Path) -> io::Result<Self> {
        let mut files =
            fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
        files.sort();
        let mut spools = Self::default();
        for file in &files {
            let mut ended = false;
            each_line(file, |line| {
                ended |= spools.take(line);
                Ok(())
            })?;
            spools.cut_short += u64::from(!ended);
        }
        Ok(Self { files, ..spools })
    }

    /// Returns whether the line says that no more will come.
    fn take(&mut self, line: &str) -> bool {
        if line.starts_with('{') {
            if line.contains(KERNEL) {
                self.kernels += 1;
                self.first_device = self.first_device.or_else(|| parse(line)["args"]["device"].as_u64());
            }
            return false;
        }
        let (key, value) = line.split_once(' ').unwrap_or((line, ""));
        match key {
            "end" => return true,
            "dropped" => self.dropped += value.parse().unwrap_or(0),
            "unfinished" => self.unfinished += 1,
            "device" => {
                let device = parse(value);
                self.devices.extend(device["id"].as_u64().map(|id| (id, device)));
            }
            "no-cupti" | "busy" | "refused" => {
                let problem = describe_failure(key, value);
                if !self.problems.contains(&problem) {
                    self.problems.push(problem);
                }
                return true;
            }
            _ => drop(self.facts.insert(key.into(), value.into())),
        }
        false
    }

    pub fn device_to_calibrate(&self) -> Option<u64> {
        self.first_device.filter(|_| self.kernels >= KERNELS_TO_CALIBRATE)
    }

    /// What a calibration depends on.
    pub fn machine(&self) -> String {
        format!("{:?} {:?}", self.devices, self.version("driver"))
    }

    pub fn median_kernel(&self) -> io::Result<Option<f64>> {
        let mut times = Vec::new();
        for file in &self.files {
            each_line(file, |line| {
                times.extend(line.contains(KERNEL).then(|| parse(line)["dur"].as_f64()).flatten());
                Ok(())
            })?;
        }
        times.sort_by(f64::total_cmp);
        Ok(times.get(times.len() / 2).copied())
    }

    fn version(&self, key: &str) -> Option<u32> {
        self.facts.get(key)?.parse().ok()
    }

    fn header(&self, status: ExitStatus) -> Value {
        let mut problems = self.problems.clone();
        if let Some(Err(why)) = &self.calibration {
            problems.push(format!("Launch costs could not be measured on this machine ({why})."));
        }
        let runtime = self.version("runtime").or_else(|| toolkit_of(self.facts.get("program")?.as_ref()));
        json!({
            "graphlaunch": {
                "format": FORMAT,
                "processes": self.files.len(),
                "cut_short": self.cut_short,
                "dropped": self.dropped,
                "unfinished": self.unfinished,
                "signal": status.signal(),
                "problems": problems,
                "python": self.facts.get("program").is_some_and(|path| is_python(path)),
                "calibration": self.calibration.as_ref().and_then(|result| result.as_ref().ok()),
            },
            "cuda_driver_version": self.version("driver"),
            "cuda_runtime_version": runtime,
            "cupti_version": self.version("cupti"),
            "deviceProperties": self.devices.values().collect::<Vec<_>>(),
            "displayTimeUnit": "ns",
        })
    }

    /// The header comes first, so that a file which loses its end can still be read.
    pub fn join(&self, status: ExitStatus, out: impl Write) -> io::Result<()> {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        let header = self.header(status).to_string();
        write!(out, "{},\"traceEvents\":[", &header[..header.len() - 1])?;
        let mut separator = "\n";
        let mut names = HashMap::<String, String>::new();
        for file in &self.files {
            each_line(file, |line| {
                let Some((symbol, rest)) = line.strip_prefix(NAME).and_then(|line| line.split_once('"'))
                else {
                    return Ok(());
                };
                if !rest.contains(KERNEL) {
                    return write!(out, "{}{line}", std::mem::replace(&mut separator, ",\n"));
                }
                if !names.contains_key(symbol) {
                    names.insert(
                        symbol.into(),
                        Value::from(graphlaunch_nvrtc::source_name(symbol)).to_string(),
                    );
                }
                write!(out, "{}{{\"name\":{}{rest}", std::mem::replace(&mut separator, ",\n"), names[symbol])
            })?;
        }
        out.write_all(b"\n]}\n")?;
        out.flush()
    }
}

fn is_python(program: &str) -> bool {
    program.rsplit('/').next().is_some_and(|name| name.starts_with("python"))
}

fn parse(text: &str) -> Value {
    serde_json::from_str(text).unwrap_or_default()
}

/// Visits the whole lines. A process that was killed, or still runs, may have written half of one.
fn each_line(path: &Path, mut visit: impl FnMut(&str) -> io::Result<()>) -> io::Result<()> {
    let file = File::open(path)?;
    let length = file.metadata()?.len();
    let mut reader = BufReader::with_capacity(1 << 16, file.take(length));
    let mut line = Vec::new();
    while reader.read_until(b'\n', &mut line)? > 0 && line.pop() == Some(b'\n') {
        visit(&String::from_utf8_lossy(&line))?;
        line.clear();
    }
    Ok(())
}

fn describe_failure(key: &str, detail: &str) -> String {
    let remedy = "Install the CUDA toolkit or `pip install nvidia-cuda-cupti` (`nvidia-cuda-cupti-cu12` for \
                  a CUDA 12 driver), or set GRAPHLAUNCH_CUPTI to a libcupti.so.";
    match key {
        "busy" => "A process was not traced: another profiler holds CUPTI, which serves one at a time. \
                   Run the program without Nsight, cuda-gdb or a profiler of its own."
            .into(),
        "refused" => format!(
            "A process was not traced: CUPTI refused ({detail}). It must suit the GPU and its driver. {remedy}"
        ),
        _ => format!("A process was not traced: CUPTI could not be loaded ({detail}). {remedy}"),
    }
}

/// A static runtime cannot be asked for its version, but it came with the compiler that signed the program.
fn toolkit_of(program: &Path) -> Option<u32> {
    const SIGNATURE: &[u8] = b"Cuda compilation tools, release ";
    const OVERLAP: usize = SIGNATURE.len() + 8;
    let mut file = File::open(program).ok()?;
    let mut bytes = Vec::new();
    while (&mut file).take(1 << 22).read_to_end(&mut bytes).ok()? > 0 {
        let found = memchr::memmem::find_iter(&bytes, SIGNATURE).find_map(|at| {
            let text = String::from_utf8_lossy(bytes.get(at + SIGNATURE.len()..at + OVERLAP)?);
            let (major, minor) = text.split_once(',')?.0.split_once('.')?;
            Some(u32::from(major.parse::<u8>().ok()?) * 1000 + u32::from(minor.parse::<u8>().ok()?) * 10)
        });
        if found.is_some() {
            return found;
        }
        bytes.drain(..bytes.len().saturating_sub(OVERLAP));
    }
    None
}
