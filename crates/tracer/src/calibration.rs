//! What launches cost on this machine with and without the tracer, measured by `native/calibrate.c`.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Duration;

use serde_json::Value;

use crate::Tracer;
use crate::native::{self, Native};
use crate::spool::Spools;

/// Measuring takes a second. A result is not kept for long, since the machine's load changes it.
const KEPT_FOR: Duration = Duration::from_secs(600);

/// The calibration as the trace stores it, or why there is none.
pub fn load_or_measure(
    tracer: &Tracer,
    native: &Native,
    spools: &Spools,
    device: u64,
) -> Result<Value, String> {
    // Machines may share a home folder.
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
    let key = blake3::hash(format!("{boot} {device} {}", spools.machine()).as_bytes()).to_hex();
    let path = native.folder.join("calibration.json");
    let age = fs::metadata(&path).and_then(|file| file.modified()).ok().and_then(|time| time.elapsed().ok());
    if age.is_some_and(|age| age < KEPT_FOR)
        && let Ok(bytes) = fs::read(&path)
        && let Ok((for_key, costs)) = serde_json::from_slice::<(String, Value)>(&bytes)
        && for_key == key.as_str()
    {
        return Ok(costs);
    }
    let costs = measure(tracer, native, device).map_err(|error| error.to_string())?;
    // Without the file, the next run only measures again.
    let _ = native::replace(&path, serde_json::json!([key.as_str(), costs]).to_string().as_bytes(), 0o644);
    Ok(costs)
}

fn measure(tracer: &Tracer, native: &Native, device: u64) -> Result<Value, Box<dyn std::error::Error>> {
    let mut command = Command::new(native.calibrator());
    command.arg(native.library()).arg(device.to_string()).stdin(Stdio::null());
    let folder = tracer.prepare(&mut command)?;
    let output = command.output()?;
    if !output.status.success() {
        return Err(format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr).trim()).into());
    }
    let mut costs: serde_json::Map<String, Value> = serde_json::from_slice(&output.stdout)?;
    let small_kernel = Spools::scan(folder.path())?.median_kernel()?.ok_or("its kernels were not traced")?;
    costs.insert("traced_kernel".into(), small_kernel.into());
    Ok(costs.into())
}
