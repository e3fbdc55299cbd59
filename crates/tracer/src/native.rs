//! Puts the embedded library and calibration program where they can be loaded and run.

use std::fs::{self, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use graphlaunch_nvrtc::Scratch;
use tempfile::NamedTempFile;

const LIBRARY: (&str, &[u8]) = ("libtracer.so", include_bytes!(concat!(env!("OUT_DIR"), "/libtracer.so")));
const CALIBRATOR: (&str, &[u8]) = ("calibrate", include_bytes!(concat!(env!("OUT_DIR"), "/calibrate")));

pub struct Native {
    pub folder: PathBuf,
    _temporary: Option<Scratch>,
}

impl Native {
    /// Prefers the cache, since nothing may run from the temporary folder on many systems.
    pub fn unpack(cache: Option<&Path>) -> io::Result<Self> {
        let build = blake3::Hasher::new().update(LIBRARY.1).update(CALIBRATOR.1).finalize().to_hex();
        if let Some(cache) = cache
            && let Ok(folder) = std::path::absolute(cache.join("tracer").join(&build[..16]))
            && place(&folder).is_ok()
        {
            return Ok(Self { folder, _temporary: None });
        }
        let temporary = Scratch::new()?;
        place(temporary.path())?;
        Ok(Self { folder: temporary.path().into(), _temporary: Some(temporary) })
    }

    pub fn library(&self) -> PathBuf {
        self.folder.join(LIBRARY.0)
    }

    pub fn calibrator(&self) -> PathBuf {
        self.folder.join(CALIBRATOR.0)
    }
}

fn place(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for (name, bytes) in [LIBRARY, CALIBRATOR] {
        if !fs::read(folder.join(name)).is_ok_and(|there| there == bytes) {
            replace(&folder.join(name), bytes, 0o755)?;
        }
    }
    Ok(())
}

/// Writes a file whole or not at all: another run may be using the old one.
pub fn replace(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    file.write_all(bytes)?;
    file.as_file().set_permissions(Permissions::from_mode(mode))?;
    Ok(file.into_temp_path().persist(path)?)
}
