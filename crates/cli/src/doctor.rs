//! `graphlaunch doctor`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use graphlaunch_cuda::Gpu;
use graphlaunch_runtime::Context;
use graphlaunch_runtime::backend::{self, DeviceProfile};
use serde::Serialize;

use crate::failure::Result;
use crate::{Status, console};

/// A header of each family that sources commonly need, and the pip package that has it.
const HEADERS: [(&str, &str); 3] = [
    ("cuda_fp16.h", "nvidia-cuda-runtime"),
    ("cuda/std/type_traits", "nvidia-cuda-cccl"),
    ("cub/version.cuh", "nvidia-cuda-cccl"),
];

#[derive(Default, Serialize)]
struct Findings {
    version: &'static str,
    /// The CUDA version of a driver that works.
    driver: Option<String>,
    devices: Vec<Device>,
    nvrtc: Option<Nvrtc>,
    nvcc: Option<String>,
    cupti: Option<String>,
    cache: Option<String>,
    /// For each thing that is missing or broken, the cause and the remedy.
    advice: BTreeMap<String, String>,
}

#[derive(Serialize)]
struct Device {
    device: String,
    device_name: String,
    architecture: String,
    memory_bytes: u64,
    optimizations: Vec<&'static str>,
    /// None on the simulator, which has none of its own.
    launch_costs_microseconds: Option<BTreeMap<String, f64>>,
}

#[derive(Serialize)]
struct Nvrtc {
    version: String,
    path: String,
    headers: Vec<String>,
}

pub fn doctor(recalibrate: bool) -> Result<Status> {
    let mut findings = Findings { version: env!("CARGO_PKG_VERSION"), ..Findings::default() };
    let cache = graphlaunch_nvrtc::cache_dir();
    let driver = findings.or_advise("driver", graphlaunch_cuda::driver_version());
    findings.driver = driver.map(|version| format!("{}.{}", version / 1000, version % 1000 / 10));
    let gpus = driver.and_then(|_| findings.or_advise("driver", graphlaunch_cuda::device_count()));
    for ordinal in 0..gpus.unwrap_or(0) {
        let name = format!("cuda:{ordinal}");
        let examined = examine_gpu(ordinal, cache.as_deref(), recalibrate);
        if let Some((profile, costs)) = findings.or_advise(&name, examined) {
            findings.add_device(name, &profile, costs);
        }
    }
    if recalibrate && findings.devices.is_empty() {
        console::note("there is no GPU to calibrate");
    }
    findings.add_device("cpu".into(), &DeviceProfile::simulator(), None);
    findings.find_tools(driver);
    findings.check_cache(cache);
    console::result(&findings, || findings.in_words())?;
    Ok(Status::Done)
}

type Costs = Option<BTreeMap<String, f64>>;

fn examine_gpu(
    ordinal: usize,
    cache: Option<&Path>,
    recalibrate: bool,
) -> backend::Result<(DeviceProfile, Costs)> {
    // The stand-in for the driver only queues plain launches, so they would seem nearly free.
    let may_measure = !graphlaunch_accelerate::is_loaded();
    let context = Context::open(Arc::new(Gpu::open(ordinal)?), cache, may_measure)?;
    let costs =
        if recalibrate && may_measure { context.recalibrate(cache)? } else { context.costs().clone() };
    Ok((context.profile().clone(), serde_json::to_value(costs).and_then(serde_json::from_value).ok()))
}

fn shown(path: impl AsRef<Path>) -> String {
    path.as_ref().display().to_string()
}

impl Findings {
    fn advise(&mut self, subject: &str, advice: impl ToString) {
        self.advice.insert(subject.into(), advice.to_string());
    }

    fn or_advise<T>(&mut self, subject: &str, result: std::result::Result<T, impl ToString>) -> Option<T> {
        result.map_err(|error| self.advise(subject, error)).ok()
    }

    fn add_device(&mut self, device: String, profile: &DeviceProfile, costs: Costs) {
        let mut optimizations = vec!["batch", "flatten", "fuse", "tile", "branch"];
        if profile.has_programmatic_launch() {
            optimizations.push("overlap");
        } else {
            self.advise(&device, "overlap needs sm_90 or later, so this GPU keeps plain edges");
        }
        self.devices.push(Device {
            device,
            device_name: profile.name.clone(),
            architecture: format!("sm_{}", profile.architecture),
            memory_bytes: profile.memory,
            optimizations,
            launch_costs_microseconds: costs,
        });
    }

    fn find_tools(&mut self, driver: Option<u32>) {
        let suffix = if driver.is_some_and(|version| version < 13_000) { "-cu12" } else { "" };
        if let Some(found) = self.or_advise("nvrtc", graphlaunch_nvrtc::find(driver)) {
            if let Some((header, package)) = HEADERS.iter().find(|(header, _)| found.header(header).is_none())
            {
                let remedy = format!("run scripts/fetch-nvrtc, or `pip install {package}{suffix}`");
                self.advise("headers", format!("sources that need <{header}> will not compile; {remedy}"));
            }
            self.nvrtc = Some(Nvrtc {
                version: format!("{}.{}", found.version.0, found.version.1),
                path: shown(&found.path),
                headers: found.include_dirs.iter().map(shown).collect(),
            });
        }
        let nvcc = graphlaunch_nvrtc::find_nvcc().map(shown).ok_or(
            "only sources that NVRTC refuses need it; install the CUDA toolkit, or set GRAPHLAUNCH_NVCC",
        );
        self.nvcc = self.or_advise("nvcc", nvcc);
        let cupti = graphlaunch_nvrtc::find_cupti().map(shown).ok_or(format!(
            "only tracing a program and saving captured code need it; install the CUDA toolkit, or `pip install nvidia-cuda-cupti{suffix}`"
        ));
        self.cupti = self.or_advise("cupti", cupti);
    }

    fn check_cache(&mut self, cache: Option<PathBuf>) {
        let writable = match &cache {
            Some(folder) => std::fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder)),
            None => Err(std::io::Error::other("there is no home folder")),
        };
        if let Err(error) = writable {
            let remedy = "set GRAPHLAUNCH_CACHE_DIR to a writable folder";
            self.advise("cache", format!("every run will compile and calibrate anew ({error}); {remedy}"));
        }
        self.cache = cache.map(shown);
    }

    fn in_words(&self) -> String {
        let mut text = format!("graphlaunch {}\n", self.version);
        let mut entry = |subject: &str, found: Option<String>| {
            let found = found.unwrap_or_else(|| "not available".into());
            let advice = self.advice.get(subject).into_iter().flat_map(|advice| advice.lines());
            for (number, line) in found.lines().chain(advice).enumerate() {
                text += &format!("{:<9}{line}\n", if number == 0 { subject } else { "" });
            }
        };
        entry("driver", self.driver.as_ref().map(|version| format!("CUDA {version}")));
        let is_listed = |name: &&String| self.devices.iter().any(|device| device.device == **name);
        for broken in self.advice.keys().filter(|name| name.starts_with("cuda:") && !is_listed(name)) {
            entry(broken, None);
        }
        self.devices.iter().for_each(|device| entry(&device.device, Some(device.in_words())));
        entry("nvrtc", self.nvrtc.as_ref().map(|nvrtc| format!("{}, {}", nvrtc.version, nvrtc.path)));
        if let Some(nvrtc) = &self.nvrtc {
            entry("headers", Some(nvrtc.headers.join("\n")).filter(|folders| !folders.is_empty()));
        }
        entry("nvcc", self.nvcc.clone());
        entry("cupti", self.cupti.clone());
        entry("cache", self.cache.clone());
        text
    }
}

impl Device {
    fn in_words(&self) -> String {
        let mut text = format!("{}, {}", self.device_name, self.architecture);
        if self.launch_costs_microseconds.is_some() {
            text += &format!(", {} GiB", self.memory_bytes >> 30);
        }
        text += &format!("\noptimisations: {}", self.optimizations.join(", "));
        if let Some(costs) = &self.launch_costs_microseconds {
            text += "\nlaunch costs:";
            costs.iter().for_each(|(name, cost)| text += &format!("\n  {name:<14}{cost:>7.2} µs"));
        }
        text
    }
}
